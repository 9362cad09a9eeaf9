"""The passes of matrix completion: with one factor matrix fixed, solve for the other.

Each is a float32 table that also holds the biases. A row of the rows' is [g, 1, a, 0…], and one of
the columns' is [1, h, b, 0…], so that one dot product gives g + h + a·b. For clicks a
row holds the factors alone.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bigridge.core.aligned import aligned_zeros
from bigridge.core.block import Axis, Block
from bigridge.core.errors import DataError
from bigridge.engine.passes import Blocks, Sliced
from bigridge.engine.plan import Span
from bigridge.kernels import completion as kernels
from bigridge.kernels.factor_rows import LANES

MAX_RANK = 1022  # a row is compiled as one value
_FIRST_FACTOR = 2
_LARGEST_SPREAD = 1e12  # sums of its squares must fit in float32


class Penalty(NamedTuple):
    alpha: float
    count_power: float
    bias_alpha: float | None  # None for a model without biases
    confidence: float | None = None  # for clicks


@dataclass(frozen=True)
class FactorMatrix:
    """The biases and factors of the rows, or of the columns."""

    axis: Axis
    rank: int
    table: np.ndarray
    first: int = _FIRST_FACTOR

    @classmethod
    def zeros(
        cls, axis: Axis, height: int, rank: int, *, has_biases: bool = True
    ) -> "FactorMatrix":
        if not has_biases:
            return cls(axis, rank, _zero_table(height, table_width(rank - _FIRST_FACTOR)), 0)
        table = _zero_table(height, table_width(rank))
        table[:, axis.other] = 1
        return cls(axis, rank, table)

    @property
    def biases(self) -> np.ndarray:
        return self.table[:, self.axis]

    @property
    def factors(self) -> np.ndarray:
        return self.table[:, self.first : self.first + self.rank]


def table_width(rank: int) -> int:
    return -(-(_FIRST_FACTOR + rank) // LANES) * LANES


def _zero_table(height: int, width: int) -> np.ndarray:
    return aligned_zeros((height, width), np.float32)


@dataclass(frozen=True)
class Holdout:
    """A random fraction of the entries, which are scored and not trained on."""

    fraction: float = 0.0
    seed: int = 0

    def along(self, axis: Axis) -> tuple[int, int, int]:
        return self.seed, int(self.fraction * 2**32), int(axis)

    def mask(self, block: Block, axis: Axis, positions: np.ndarray) -> np.ndarray:
        """Which entries are held out, in a block whose rows have these positions."""
        return kernels.held_out_mask(block.indptr, block.indices, positions, self.along(axis))

    def left_out(self, block: Block, axis: Axis, span: Span) -> Block:
        """The block without them."""
        positions = np.arange(span.start, span.stop) if isinstance(span, slice) else span
        return block.where(~self.mask(block, axis, positions))


class HalfSweeps:
    """Passes over the rows, or over the columns."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks, self._positions = blocks, Sliced(np.arange(blocks.height))

    def tally(self, mean: float, holdout: Holdout) -> np.ndarray:
        """Four rows: the count of entries, of those to train on, Σ(x − mean) and Σ(x − mean)²."""
        out = np.empty((4, self._blocks.height))
        return self._blocks.collect("tally", _tally, out, *self._entries(mean, holdout))

    def solve_biases(
        self, fixed: np.ndarray, penalties: np.ndarray, mean: float, holdout: Holdout
    ) -> tuple[np.ndarray, np.ndarray]:
        """The biases at 16 penalties, given the other axis's, and each penalty's held-out loss."""
        biases, losses = (_zero_table(self._blocks.height, LANES) for _ in range(2))
        arguments = (*self._entries(mean, holdout), penalties.astype(np.float32)[None], fixed)
        self._blocks.collect("biases", _solve_biases, (biases.T, losses.T), *arguments)
        return biases, losses.sum(axis=0, dtype=np.float64)

    def solve_factors(
        self,
        unknown: FactorMatrix,
        fixed: FactorMatrix,
        penalty: Penalty,
        steps: int,
        mean: float,
        holdout: Holdout,
        shared: np.ndarray | float = 0.0,
    ) -> np.ndarray:
        """Improve `unknown` in place. Returns the losses on the training and held-out entries.

        For clicks, `shared` is the Gram matrix of the fixed factors, which must be diagonal.
        """
        roles = np.zeros((3, unknown.table.shape[1]), np.float32)
        lanes = slice(unknown.first, unknown.first + unknown.rank)
        roles[0, lanes], roles[2, lanes] = 1, shared
        roles[1, unknown.axis] = penalty.bias_alpha is not None
        penalties = (float(penalty.alpha), float(penalty.count_power), penalty.bias_alpha or 0.0)
        losses, start = np.empty((2, len(unknown.table))), Sliced(unknown.table.T)
        problem = penalties, roles, steps, penalty.confidence, fixed.table
        arguments = start, *self._entries(mean, holdout), *problem
        self._blocks.collect("half-sweep", _solve_factors, (unknown.table.T, losses), *arguments)
        return losses.sum(axis=1)

    def _entries(self, mean: float, holdout: Holdout) -> tuple:
        return self._positions, float(mean), holdout.along(self._blocks.axis)


def _tally(block: Block, *entries: Any) -> np.ndarray:
    out = np.zeros((4, block.height))
    kernels.tally(out, *block.arrays, *entries)
    return out


def _solve_biases(block: Block, *arguments: Any) -> tuple[np.ndarray, np.ndarray]:
    table, losses = np.empty((2, block.height, LANES), np.float32)
    kernels.solve_biases(table, losses, *block.arrays, *arguments)
    return table.T, losses.T


def _solve_factors(block: Block, start: np.ndarray, *arguments: Any) -> tuple[np.ndarray, ...]:
    table, losses = np.array(start.T, order="C"), np.empty((2, block.height))
    kernels.solve_factors(
        table, losses, (0,) * (table.shape[1] // LANES), *block.arrays, *arguments
    )
    return table.T, losses


@dataclass(frozen=True)
class Ratings:
    """The observed entries less their mean, by rows and by columns, with some held out."""

    passes: list[HalfSweeps]
    holdout: Holdout
    mean: float
    spread: float  # the root mean square about that mean
    counts: list[np.ndarray]  # of the entries to train on, in each row and each column
    all_counts: list[np.ndarray]

    def whole(self) -> "Ratings":
        """The same with nothing held out."""
        return replace(self, holdout=Holdout(), counts=self.all_counts)

    @property
    def n_trained(self) -> int:
        return int(self.counts[Axis.COLUMNS].sum())

    @property
    def n_held_out(self) -> int:
        return int(self.all_counts[Axis.COLUMNS].sum()) - self.n_trained

    def half_sweep(
        self,
        unknown: FactorMatrix,
        fixed: FactorMatrix,
        penalty: Penalty,
        steps: int,
        shared: np.ndarray | float = 0.0,
    ) -> np.ndarray:
        passes = self.passes[unknown.axis]
        return passes.solve_factors(unknown, fixed, penalty, steps, self.mean, self.holdout, shared)

    def biases_alone(self, penalties: np.ndarray, sweeps: int) -> np.ndarray:
        """The held-out loss of a model without factors at 16 penalties, which share the passes."""
        biases = _zero_table(self.counts[Axis.COLUMNS].size, LANES)
        for passes in self.passes * sweeps:
            biases, losses = passes.solve_biases(biases, penalties, self.mean, self.holdout)
        return losses


def summarise(
    passes: list[HalfSweeps], holdout: Holdout, centre: bool
) -> tuple[float, float, list[np.ndarray], list[np.ndarray]]:
    """The last four fields of `Ratings`, in two passes."""
    by_row = passes[Axis.ROWS].tally(0.0, holdout)
    nnz = by_row[0].sum()
    mean = by_row[2].sum() / nnz if centre else 0.0
    by_column = passes[Axis.COLUMNS].tally(mean, holdout)
    spread = np.sqrt(by_column[3].sum() / nnz)
    if not spread < _LARGEST_SPREAD:
        raise DataError(
            f"The ratings vary by about {spread:.0e}, which is too much for float32 factors.\n"
            "Divide them by a constant."
        )
    all_counts, counts = ([by_row[i].copy(), by_column[i].copy()] for i in range(2))
    return float(mean), float(spread), counts, all_counts
