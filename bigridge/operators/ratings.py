"""The passes of matrix completion: with one side's factors fixed, solve for the other's.

A side's unknowns are a float32 table with a row a line. The rows' is [g, 1, a, 0…] and the
columns' [1, h, b, 0…], so that one dot product gives g + h + a·b.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bigridge.core.aligned import aligned_zeros
from bigridge.core.block import Axis, Block
from bigridge.core.checkpoint import record, remembered, safe_point
from bigridge.core.errors import DataError
from bigridge.engine.passes import Blocks, Engine
from bigridge.kernels import completion as kernels
from bigridge.kernels.factor_rows import LANES

MAX_RANK = 1022  # a row is compiled as one value
_FIRST_FACTOR = 2
_LARGEST_SPREAD = 1e12  # sums of its squares must fit in float32
_BYTES_A_LINE = 100  # counts, losses and positions


@record
class Penalty(NamedTuple):
    alpha: float
    count_power: float
    bias_alpha: float | None  # None for a model without biases


@record
@dataclass(frozen=True)
class Side:
    """The biases and factors of the rows, or of the columns."""

    axis: Axis
    rank: int
    table: np.ndarray

    @classmethod
    def zeros(cls, axis: Axis, n_lines: int, rank: int) -> "Side":
        table = _zero_table(n_lines, _width(rank))
        table[:, axis.other] = 1
        return cls(axis, rank, table)

    @property
    def biases(self) -> np.ndarray:
        return self.table[:, self.axis]

    @property
    def factors(self) -> np.ndarray:
        return self.table[:, _FIRST_FACTOR : _FIRST_FACTOR + self.rank]


def _width(rank: int) -> int:
    return -(-(_FIRST_FACTOR + rank) // LANES) * LANES


def _zero_table(n_lines: int, width: int) -> np.ndarray:
    return aligned_zeros((n_lines, width), np.float32)


def factor_bytes(n_lines: int, rank: int) -> int:
    """The memory for tables of so many lines, and for one copy: a pass's results or the model's.

    The search for the biases' penalty, which comes first, needs five narrow tables at most.
    """
    return n_lines * (4 * max(2 * _width(rank), 5 * LANES) + _BYTES_A_LINE)


@dataclass(frozen=True)
class Holdout:
    """A random share of the entries, which are scored and not trained on."""

    share: float = 0.0
    seed: int = 0

    def along(self, axis: Axis) -> tuple[int, int, int]:
        return self.seed, int(self.share * 2**32), int(axis)


class LineSolver:
    """Passes over the rows, or over the columns. The caller holds `factor_bytes` for them."""

    def __init__(self, blocks: Blocks, rank: int, *, resident: bool = True) -> None:
        self._blocks = blocks
        sent = 4 * _width(rank) * (blocks.height + blocks.width) if blocks.is_remote else 0
        blocks.reserve(sent, "Updating the factors", resident=resident)
        self._lines = blocks.sliced(np.arange(blocks.height))

    def tally(self, mean: float, holdout: Holdout) -> np.ndarray:
        """Each line's entries, those to train on, Σ(x − mean) and Σ(x − mean)², as four rows."""
        out = np.empty((4, self._blocks.height))
        return self._blocks.collect("tally", _tally, out, *self._entries(mean, holdout))

    def solve_biases(
        self, other: np.ndarray, penalties: np.ndarray, mean: float, holdout: Holdout
    ) -> tuple[np.ndarray, np.ndarray]:
        """The biases at 16 penalties, given the other side's, and each penalty's held-out loss."""
        own, losses = (_zero_table(self._blocks.height, LANES) for _ in range(2))
        arguments = (*self._entries(mean, holdout), penalties.astype(np.float32)[None], other)
        self._blocks.collect("biases", _solve_biases, (own.T, losses.T), *arguments)
        return own, losses.sum(axis=0, dtype=np.float64)

    def solve_factors(
        self, own: Side, other: Side, penalty: Penalty, steps: int, mean: float, holdout: Holdout
    ) -> np.ndarray:
        """Improve `own` in place. Returns the losses on the training and the held-out entries."""
        roles = np.zeros((2, own.table.shape[1]), np.float32)
        roles[0, _FIRST_FACTOR : _FIRST_FACTOR + own.rank] = 1
        roles[1, own.axis] = penalty.bias_alpha is not None
        penalties = (float(penalty.alpha), float(penalty.count_power), penalty.bias_alpha or 0.0)
        losses, start = np.empty((2, len(own.table))), self._blocks.sliced(own.table.T)
        arguments = (start, *self._entries(mean, holdout), penalties, roles, steps, other.table)
        self._blocks.collect("half-sweep", _solve_factors, (own.table.T, losses), *arguments)
        return losses.sum(axis=1)

    def _entries(self, mean: float, holdout: Holdout) -> tuple:
        return self._lines, float(mean), holdout.along(self._blocks.axis)


def _tally(block: Block, *entries: Any) -> np.ndarray:
    out = np.zeros((4, block.height))
    kernels.tally(out, *block.arrays, *entries)
    return out


def _solve_biases(block: Block, *arguments: Any) -> tuple[np.ndarray, np.ndarray]:
    own, losses = np.empty((2, block.height, LANES), np.float32)
    kernels.solve_biases(own, losses, *block.arrays, *arguments)
    return own.T, losses.T


def _solve_factors(block: Block, start: np.ndarray, *arguments: Any) -> tuple[np.ndarray, ...]:
    own, losses = np.array(start.T, order="C"), np.empty((2, block.height))
    kernels.solve_factors(own, losses, (0,) * (own.shape[1] // LANES), *block.arrays, *arguments)
    return own.T, losses


@dataclass(frozen=True)
class Ratings:
    """The observed entries less their mean, by rows and by columns, with a share held out."""

    solvers: list[LineSolver]
    holdout: Holdout
    mean: float
    spread: float  # the root mean square about that mean
    counts: list[np.ndarray]  # of the entries to train on, in each row and each column
    all_counts: list[np.ndarray]

    @classmethod
    def of(cls, engine: Engine, rank: int, holdout: Holdout, *, centre: bool) -> "Ratings":
        """Takes two passes."""
        solvers = [LineSolver(blocks, rank) for blocks in engine.along_both()]
        summary = remembered("ratings", lambda: _summarise(solvers, holdout, centre))
        safe_point()
        return cls(solvers, holdout, *summary)

    def whole(self) -> "Ratings":
        """The same with nothing held out."""
        return replace(self, holdout=Holdout(), counts=self.all_counts)

    @property
    def n_trained(self) -> int:
        return int(self.counts[Axis.COLUMNS].sum())

    @property
    def n_held_out(self) -> int:
        return int(self.all_counts[Axis.COLUMNS].sum()) - self.n_trained

    def half_sweep(self, own: Side, other: Side, penalty: Penalty, steps: int) -> np.ndarray:
        solver = self.solvers[own.axis]
        return solver.solve_factors(own, other, penalty, steps, self.mean, self.holdout)

    def biases_alone(self, penalties: np.ndarray, sweeps: int) -> np.ndarray:
        """The held-out loss of a model without factors at 16 penalties, which share the passes."""
        biases = _zero_table(self.counts[Axis.COLUMNS].size, LANES)
        for solver in self.solvers * sweeps:
            biases, losses = solver.solve_biases(biases, penalties, self.mean, self.holdout)
        return losses


def _summarise(
    solvers: list[LineSolver], holdout: Holdout, centre: bool
) -> tuple[float, float, list[np.ndarray], list[np.ndarray]]:
    by_row = solvers[Axis.ROWS].tally(0.0, holdout)
    nnz = by_row[0].sum()
    mean = by_row[2].sum() / nnz if centre else 0.0
    by_column = solvers[Axis.COLUMNS].tally(mean, holdout)
    spread = np.sqrt(by_column[3].sum() / nnz)
    if not spread < _LARGEST_SPREAD:
        raise DataError(
            f"The ratings vary by about {spread:.0e}, which is too much for float32 factors.\n"
            "Divide them by a constant."
        )
    all_counts, counts = ([by_row[i].copy(), by_column[i].copy()] for i in range(2))
    return float(mean), float(spread), counts, all_counts


def fold_in(engine: Engine, columns: Side, penalty: Penalty, mean: float) -> Side:
    """The rows' ridge regressions on fixed columns, solved to the end in one pass."""
    rows = Side.zeros(Axis.ROWS, engine.shape[0], columns.rank)
    solver = LineSolver(engine.along(Axis.ROWS), columns.rank, resident=False)
    steps = 4 * (columns.rank + 1)  # a quarter would do but for rounding; a solved row stops early
    solver.solve_factors(rows, columns, penalty, steps, mean, Holdout())
    return rows
