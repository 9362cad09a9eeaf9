"""The passes of matrix completion: with one factor matrix fixed, solve for the other.

Each is a float32 table that also holds the biases. A row of the rows' is [g, 1, a, 0…], and one of
the columns' is [1, h, b, 0…], so that one dot product gives g + h + a·b. For clicks a
row holds the factors alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from bigridge.core.block import Axis, Block
from bigridge.core.errors import DataError
from bigridge.engine import vec
from bigridge.engine.exchange import Across
from bigridge.engine.passes import Blocks, Sliced
from bigridge.engine.plan import Span
from bigridge.kernels import completion as kernels
from bigridge.kernels.factor_rows import LANES
from bigridge.operators.tables import column_of, mapped, slabs, summed, update, upright, zero_table

MAX_RANK = 1022  # a row is compiled as one value
_FIRST_FACTOR = 2
_OWN_POSITIONS = np.empty(0, np.int64)  # for a block whose indices are the matrix's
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
    table: Any  # as in `tables`
    first: int = _FIRST_FACTOR

    @classmethod
    def zeros(
        cls, axis: Axis, rank: int, zeros: Callable[[int], Any], *, has_biases: bool = True
    ) -> "FactorMatrix":
        """`zeros` makes a table of a given width."""
        if not has_biases:
            return cls(axis, rank, zeros(table_width(rank - _FIRST_FACTOR)), 0)
        update(partial(_set_ones, axis.other), table := zeros(table_width(rank)))
        return cls(axis, rank, table)

    @property
    def lanes(self) -> slice:
        """The table's columns that are factors. That of the biases is `axis`."""
        return slice(self.first, self.first + self.rank)

    @property
    def width(self) -> int:
        return table_width(self.lanes.stop - _FIRST_FACTOR)

    def biases(self) -> np.ndarray:
        return np.concatenate([*slabs(partial(column_of, self.axis), self.table)])

    def factors_at(self, positions: np.ndarray) -> np.ndarray:
        return self.table.T[:, positions].T[:, self.lanes]


def table_width(rank: int) -> int:
    return -(-(_FIRST_FACTOR + rank) // LANES) * LANES


def _set_ones(lane: int, table: np.ndarray) -> None:
    table[:, lane] = 1


@dataclass(frozen=True)
class Holdout:
    """A random fraction of the entries, which are scored and not trained on."""

    fraction: float = 0.0
    seed: int = 0

    def left_out(self, block: Block, axis: Axis, span: Span) -> Block:
        """The block without them."""
        positions = np.arange(span.start, span.stop) if isinstance(span, slice) else span
        return block.where(~Entries(0.0, self, axis).are_held_out(block, positions, _OWN_POSITIONS))


class Entries(NamedTuple):
    """What a pass makes of a block's values: they are less the mean, and some are held out.

    Its methods take the positions of the block's rows, and those that its indices stand for.
    """

    mean: float
    holdout: Holdout
    axis: Axis

    def for_kernel(self, rows: np.ndarray, columns: np.ndarray) -> tuple:
        seed, threshold = self.holdout.seed, int(self.holdout.fraction * 2**32)
        return rows, float(self.mean), (seed, threshold, int(self.axis), columns)

    def are_held_out(self, block: Block, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        _, _, holdout = self.for_kernel(rows, columns)
        return kernels.held_out_mask(block.indptr, block.indices, rows, holdout)


def positions_of(blocks: Blocks) -> tuple[Sliced, Any]:
    """The two arguments of a pass that `Entries` takes."""
    rows = np.arange(blocks.height) if blocks.held_height else vec.positions(blocks.height)
    columns = _OWN_POSITIONS if blocks.held_width else Across(vec.positions(blocks.width))
    return Sliced(rows), columns


class Effort(NamedTuple):
    """How far conjugate gradients take each row."""

    steps: int  # at most
    enough: float = kernels.SOLVED  # of the first squared gradient, at which a row stops
    relaxation: float = 1.0  # multiplies the whole move. Below 2, that still lowers the objective.


class RowProblem(NamedTuple):
    """What the regressions of a half-sweep share, as the kernel `solve_factors` takes it."""

    penalties: tuple[float, float, float]
    roles: np.ndarray
    effort: Effort
    confidence: float | None

    @classmethod
    def of(
        cls, unknown: FactorMatrix, penalty: Penalty, effort: Effort, shared: np.ndarray | float
    ) -> "RowProblem":
        """For clicks, `shared` is the Gram matrix of the fixed factors, which must be diagonal."""
        roles = np.zeros((3, unknown.width), np.float32)
        roles[0, unknown.lanes], roles[2, unknown.lanes] = 1, shared
        roles[1, unknown.axis] = penalty.bias_alpha is not None
        penalties = float(penalty.alpha), float(penalty.count_power), penalty.bias_alpha or 0.0
        return cls(penalties, roles, effort, penalty.confidence)

    @property
    def is_free(self) -> np.ndarray:
        return self.roles[0] + self.roles[1]

    def ridge(self, counts: np.ndarray) -> np.ndarray:
        """What is added to the diagonal, for rows with these counts of entries."""
        (alpha, count_power, bias_alpha), (is_factor, is_bias, shared) = self.penalties, self.roles
        alphas = (alpha * counts[:, None] ** count_power).astype(np.float32)
        return alphas * is_factor + (bias_alpha * is_bias + shared)


class HalfSweeps:
    """For the axis that some blocks run along. Each row is solved within its block."""

    def __init__(self, blocks: Blocks) -> None:
        self.blocks, self._positions = blocks, positions_of(blocks)

    def zeros(self, width: int) -> np.ndarray:
        return zero_table(self.blocks.height, width, in_parts=not self.blocks.held_height)

    def tally(self, mean: float, holdout: Holdout) -> np.ndarray:
        """Four columns: the count of entries, of those to train on, Σ(x − mean), Σ(x − mean)²."""
        out = self.blocks.zeros(4)
        return self.blocks.collect("tally", _tally, out, *self._entries(mean, holdout)).T

    def solve_biases(
        self,
        fixed: np.ndarray,
        counts: np.ndarray,
        penalties: np.ndarray,
        mean: float,
        holdout: Holdout,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The biases at 16 penalties, given the other axis's, and each penalty's held-out loss."""
        biases, losses = self.zeros(LANES), self.zeros(LANES)
        arguments = (
            *self._entries(mean, holdout),
            penalties.astype(np.float32)[None],
            across(fixed),
        )
        self.blocks.collect("biases", _solve_biases, (biases.T, losses.T), *arguments)
        return biases, summed(partial(np.sum, axis=0, dtype=np.float64), losses)

    def solve_factors(
        self,
        unknown: FactorMatrix,
        fixed: FactorMatrix,
        counts: np.ndarray | None,
        problem: RowProblem,
        mean: float,
        holdout: Holdout,
        *,
        measures: bool,
    ) -> np.ndarray | None:
        """Improve `unknown` in place. If it `measures`, return the training and held-out losses."""
        losses, start = self.blocks.zeros(2), Sliced(unknown.table.T)
        arguments = *self._entries(mean, holdout), start, *problem, across(fixed.table)
        self.blocks.collect("half-sweep", _solve_factors, (unknown.table.T, losses), *arguments)
        return vec.summed(partial(np.sum, axis=1), losses) if measures else None

    def _entries(self, mean: float, holdout: Holdout) -> tuple:
        return Entries(mean, holdout, self.blocks.axis), *self._positions


def across(table: Any) -> Across:
    return Across(table.T, upright)


def _tally(block: Block, entries: Entries, *positions: np.ndarray) -> np.ndarray:
    out = np.zeros((4, block.height))
    kernels.tally(out, *block.arrays, *entries.for_kernel(*positions))
    return out


def _solve_biases(
    block: Block, entries: Entries, rows: np.ndarray, columns: np.ndarray, *arguments: Any
) -> tuple[np.ndarray, np.ndarray]:
    table, losses = np.empty((2, block.height, LANES), np.float32)
    kernels.solve_biases(
        table, losses, *block.arrays, *entries.for_kernel(rows, columns), *arguments
    )
    return table.T, losses.T


def _solve_factors(
    block: Block,
    entries: Entries,
    rows: np.ndarray,
    columns: np.ndarray,
    start: np.ndarray,
    *arguments: Any,
) -> tuple[np.ndarray, ...]:
    table, losses = np.array(start.T, order="C"), np.empty((2, block.height))
    width, own = (0,) * (table.shape[1] // LANES), entries.for_kernel(rows, columns)
    kernels.solve_factors(table, losses, width, *block.arrays, *own, *arguments)
    return table.T, losses


@dataclass(frozen=True)
class Ratings:
    """The observed entries less their mean, by rows and by columns, with some held out."""

    passes: list[Any]
    holdout: Holdout
    mean: float
    spread: float  # the root mean square about that mean
    counts: list[Any]  # of the entries to train on, in each row and each column
    all_counts: list[Any]

    def whole(self) -> "Ratings":
        """The same with nothing held out."""
        return replace(self, holdout=Holdout(), counts=self.all_counts)

    @cached_property
    def n_trained(self) -> int:
        return int(summed(np.sum, self.counts[Axis.COLUMNS]))

    @cached_property
    def n_held_out(self) -> int:
        return int(summed(np.sum, self.all_counts[Axis.COLUMNS])) - self.n_trained

    def extremes(self) -> tuple[float, float]:
        """The lowest and the highest entry. It takes one pass."""
        found: list[float] = []
        self.passes[Axis.ROWS].blocks.each("range", _extremes, lambda span, x: found.extend(x), 0)
        return min(found), max(found)

    def zero_factors(self, rank: int, *, has_biases: bool = True) -> list[FactorMatrix]:
        return [
            FactorMatrix.zeros(axis, rank, self.passes[axis].zeros, has_biases=has_biases)
            for axis in Axis
        ]

    def half_sweep(
        self,
        unknown: FactorMatrix,
        fixed: FactorMatrix,
        penalty: Penalty,
        effort: Effort,
        shared: np.ndarray | float = 0.0,
    ) -> Any:
        """The columns' half ends a sweep, and returns the training and held-out losses."""
        axis, problem = unknown.axis, RowProblem.of(unknown, penalty, effort, shared)
        arguments = unknown, fixed, self.counts[axis], problem, self.mean, self.holdout
        return self.passes[axis].solve_factors(*arguments, measures=axis is Axis.COLUMNS)

    def biases_alone(self, penalties: np.ndarray, sweeps: int) -> np.ndarray:
        """The held-out loss of a model without factors at 16 penalties, which share the passes."""
        biases = self.passes[Axis.COLUMNS].zeros(LANES)
        for axis in [*Axis] * sweeps:
            arguments = biases, self.counts[axis], penalties, self.mean, self.holdout
            biases, losses = self.passes[axis].solve_biases(*arguments)
        return losses


def _extremes(block: Block) -> list[float]:
    return [float(block.values.min()), float(block.values.max())] if block.values.size else []


def summarise(
    passes: list[Any], holdout: Holdout, centre: bool
) -> tuple[float, float, list[Any], list[Any]]:
    """The last four fields of `Ratings`, in two passes."""
    by_row = passes[Axis.ROWS].tally(0.0, holdout)
    nnz, _, total, _ = summed(partial(np.sum, axis=0), by_row)
    mean = total / nnz if centre else 0.0
    by_column = passes[Axis.COLUMNS].tally(mean, holdout)
    spread = np.sqrt(summed(partial(np.sum, axis=0), by_column)[3] / nnz)
    if not spread < _LARGEST_SPREAD:
        raise DataError(
            f"The ratings vary by about {spread:.0e}, which is too much for float32 factors.\n"
            "Divide them by a constant."
        )
    all_counts, counts = (
        [mapped(partial(column_of, k), tally) for tally in (by_row, by_column)] for k in range(2)
    )
    return float(mean), float(spread), counts, all_counts
