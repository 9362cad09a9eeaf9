"""A = P S X D, as in `design`, on vectors that are split. P removes the intercept alone.

Every array here is one vector. Each product takes one pass, even that with the Gram matrix.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bigridge.core.block import Axis, Block
from bigridge.core.limits import check_scale
from bigridge.engine.split import Split, column_of
from bigridge.engine.split_matrix import CompactBlock, SplitMatrix
from bigridge.kernels.moments import N_MOMENTS, N_SUMS, moments_from_sums, row_block_sums
from bigridge.operators.columns import column_sizes
from bigridge.operators.design import Options

# For each row of a split array. The columns' sums are twice as wide, but need no temporaries.
ROW_BYTES = 16


class SplitColumns(NamedTuple):
    """What the weights and the options make of the matrix."""

    roots: Split  # of the rows' weights: S
    total_weight: float
    means: Split | None  # for the primal. Without an intercept they are zero.
    scale: Split  # D
    diagonal: Split  # about that of the Gram matrix


@dataclass(frozen=True)
class SplitDesign:
    """The Gram matrix is AᵀA if the blocks are of rows, and else A Aᵀ."""

    matrix: SplitMatrix
    fit_intercept: bool
    columns: SplitColumns

    @property
    def is_primal(self) -> bool:
        return self.matrix.axis is Axis.ROWS

    def centre(self, values: Split) -> float:
        """Subtract the weighted mean, if there is an intercept, and return it."""
        if not self.fit_intercept:
            return 0.0
        mean = values.sum(_weighted_sum, self.columns.roots) / self.columns.total_weight
        values.update(partial(_subtract, mean))
        return float(mean)

    def weighted(self, values: Split) -> Split:
        """S v."""
        return values.map(np.multiply, self.columns.roots)

    def scaled(self, vector: Split) -> Split:
        """D v."""
        return vector.map(np.multiply, self.columns.scale)

    def predictions(self, coefficients: Split) -> Split:
        """X β."""
        return self.matrix.along(Axis.ROWS, "product", _times, coefficients)

    def transpose_times(self, vector: Split) -> Split:
        """Aᵀu."""
        multipliers = self._multipliers(vector)
        return self.scaled(self.matrix.along(Axis.COLUMNS, "product", _transposed, multipliers))

    def gram_times(self, vector: Split) -> Split:
        roots, _, means, scale, _ = self.columns
        if means is not None:
            coefficients = self.scaled(vector)
            kernel = partial(there_and_back, coefficients.sum(_dot, means))
            return self.scaled(self.matrix.along(Axis.COLUMNS, "gram", kernel, coefficients, roots))
        kernel, multipliers = partial(there_and_back, 0.0), self._multipliers(vector)
        self.centre(predictions := self.matrix.along(Axis.ROWS, "gram", kernel, multipliers, scale))
        return self.weighted(predictions)

    def _multipliers(self, vector: Split) -> Split:
        """S P u."""
        roots, total_weight = self.columns.roots, self.columns.total_weight
        along = vector.sum(_dot, roots) / total_weight if self.fit_intercept else 0.0
        return vector.map(partial(_projected_and_weighted, along), roots)


def measure_columns(
    matrix: SplitMatrix, weights: np.ndarray | None, options: Options
) -> SplitColumns:
    """It takes two passes, and one more for the dual."""
    n_rows = matrix.shape[0]
    total = float(n_rows if weights is None else weights.sum())
    n_weighted = n_rows if weights is None else int(np.count_nonzero(weights))
    w = _or_ones(matrix, Axis.ROWS, weights)
    centres = matrix.along(Axis.COLUMNS, "column-means", _transposed, w).map(partial(_over, total))
    sums = matrix.along(Axis.COLUMNS, "column-variances", _sums_about, w, centres)
    moments = sums.map(partial(_moments, total, n_weighted), centres)
    del sums, centres
    size, column = max(moments.results(partial(_largest, total), moments.layout.spans))
    check_scale(size, f"X, column {column}")

    factors = _or_ones(matrix, Axis.COLUMNS, options.penalty_factor)
    scale = moments.map(partial(_scale, total, options), factors, moments.layout.spans)

    means = None
    if matrix.axis is Axis.ROWS:
        means = moments.map(partial(column_of, 0) if options.fit_intercept else _zeros_for)
        diagonal = moments.map(partial(_squared_norms, total), means, scale)
    else:
        diagonal = matrix.along(Axis.ROWS, "gram-diagonal", _row_squares, scale).map(np.multiply, w)
    return SplitColumns(w.map(np.sqrt), total, means, scale, diagonal)


def _or_ones(matrix: SplitMatrix, axis: Axis, values: np.ndarray | None) -> Split:
    return (
        matrix.made(axis, partial(_filled, 1.0)) if values is None else matrix.split(axis, values)
    )


# The kernels.


def _times(block: CompactBlock, vector: np.ndarray) -> np.ndarray:
    return block.along(Axis.ROWS) @ vector


def _transposed(block: CompactBlock, vector: np.ndarray) -> np.ndarray:
    return block.along(Axis.COLUMNS) @ vector


def there_and_back(
    shift: float, block: CompactBlock, vector: np.ndarray, roots: np.ndarray
) -> np.ndarray:
    """Bᵀ diag(roots²)(B v − shift)."""
    B = block.along(block.axis)
    return B.T @ ((B @ vector - shift) * roots**2)


def _sums_about(block: CompactBlock, weights: np.ndarray, centres: np.ndarray) -> np.ndarray:
    sums = np.zeros((centres.size, N_SUMS))
    row_block_sums(*Block.from_scipy(block.along(Axis.ROWS).tocsr()).arrays, weights, centres, sums)
    return sums


def _row_squares(block: CompactBlock, scale: np.ndarray) -> np.ndarray:
    return _times(block.with_values(np.square(block.block.values, dtype=np.float64)), scale**2)


# The arithmetic on each part.


def _filled(value: float, span: slice) -> np.ndarray:
    return np.full(span.stop - span.start, value)


def _zeros_for(rows: np.ndarray) -> np.ndarray:
    return np.zeros(len(rows))


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    return np.einsum("m,m", a, b)


def _weighted_sum(values: np.ndarray, roots: np.ndarray) -> float:
    return np.einsum("m,m,m", values, roots, roots)


def _subtract(amount: float, values: np.ndarray) -> None:
    values -= amount


def _over(divisor: float, values: np.ndarray) -> np.ndarray:
    return values / divisor


def _projected_and_weighted(along: float, vector: np.ndarray, roots: np.ndarray) -> np.ndarray:
    return (vector - along * roots) * roots


def _moments(total: float, n_weighted: int, sums: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Three columns: the mean, the sum of squares about it, and the count of numbers."""
    moments_from_sums(sums, centres, total, n_weighted, out := np.empty((N_MOMENTS, centres.size)))
    return out[[0, 1, 3]].T.copy()


def _largest(total: float, moments: np.ndarray, span: slice) -> tuple[float, int]:
    sizes = column_sizes(moments[:, 0], moments[:, 1], total)
    return np.nan_to_num(sizes.max(), nan=np.inf), span.start + int(sizes.argmax())


def _scale(
    total: float, options: Options, moments: np.ndarray, factors: np.ndarray, span: slice
) -> np.ndarray:
    means, squares, n_numbers = moments.T
    squared_norms = squares + total * means**2
    standardized = options.standardized(n_numbers, span.start)
    penalties, matters = options.penalties(squares, squared_norms, total, standardized, factors)
    return np.divide(1, np.sqrt(penalties), np.zeros(means.size), where=matters)


def _squared_norms(
    total: float, moments: np.ndarray, removed: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    means, squares, _ = moments.T
    return (squares + total * (means - removed) ** 2) * scale**2
