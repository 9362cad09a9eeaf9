"""Passes that look at columns: their means and variances, and a few of them in full."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from bigridge.core.block import Axis, Block
from bigridge.core.limits import check_scale
from bigridge.engine.passes import Blocks, Sliced
from bigridge.kernels.moments import column_block_sums, moments_from_sums, row_block_sums


class Moments(NamedTuple):
    """Weighted statistics of each column."""

    means: np.ndarray
    squares: np.ndarray  # Σ w (x − mean)²
    counts: np.ndarray  # of stored entries in rows that have weight


def column_moments(blocks: Blocks, weights: np.ndarray | None) -> Moments:
    """One pass over blocks of columns, or two over blocks of rows.

    Squares are summed about the mean. Subtracting the squared mean afterwards would cancel every
    digit of a column such as a timestamp.
    """
    by_rows = blocks.axis is Axis.ROWS
    n, p = (blocks.height, blocks.width) if by_rows else (blocks.width, blocks.height)
    total = float(n if weights is None else weights.sum())
    n_weighted = n if weights is None else int(np.count_nonzero(weights))
    passing = 8 * p * (4 * blocks.sums_held + 1) if by_rows else blocks.collect_bytes(3)
    blocks.reserve(8 * 3 * p + max(passing, 8 * 2 * p), "Measuring the columns")

    out = np.empty((3, p))
    if by_rows:
        own = blocks.sliced(weights)
        centres = blocks.sum("column-means", _add_sums, (p, 4), own, None)[:, 2] / total
        sums = blocks.sum("column-variances", _add_sums, (p, 4), own, centres)
        moments_from_sums(sums, centres, total, n_weighted, out)
    else:
        blocks.collect("column-moments", block_moments, out, weights, total, n_weighted)
    moments = Moments(*out)
    with np.errstate(over="ignore", invalid="ignore"):
        sizes = np.sqrt(moments.squares / total)
        sizes += np.abs(moments.means)
    check_scale(sizes.max(), f"X, column {sizes.argmax()}")
    return moments


def _add_sums(
    block: Block, total: np.ndarray, weights: np.ndarray | None, centres: np.ndarray | None
) -> None:
    row_block_sums(*block.arrays, weights, centres, total)


def block_moments(
    block: Block, weights: np.ndarray | None, total: float, n_weighted: int
) -> np.ndarray:
    centres, sums = np.empty(block.height), np.empty((block.height, 4))
    column_block_sums(*block.arrays, weights, total, centres, sums)
    out = np.empty((3, block.height))
    moments_from_sums(sums, centres, total, n_weighted, out)
    return out


def dense_columns(blocks: Blocks, columns: np.ndarray) -> np.ndarray:
    """The given columns, in rising order, as the rows of a dense array."""
    if blocks.axis is Axis.ROWS:
        out = np.empty((columns.size, blocks.height))
        return blocks.collect("pick-columns", _columns_of_rows, out, columns)
    shape = (columns.size, blocks.width)
    return blocks.sum("pick-columns", _add_columns, shape, slots_of(blocks, columns))


def column_products(blocks: Blocks, columns: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each vector's inner products with the given columns, from blocks of columns."""
    shape = (len(vectors), columns.size)
    return blocks.sum("pick-columns", _add_products, shape, slots_of(blocks, columns), vectors)


def slots_of(blocks: Blocks, columns: np.ndarray) -> Sliced | None:
    """Each column's place among the given ones, or −1."""
    slots = np.full(blocks.height, -1, np.min_scalar_type(-columns.size - 1))
    slots[columns] = np.arange(columns.size)
    return blocks.sliced(slots)


def _columns_of_rows(block: Block, columns: np.ndarray) -> np.ndarray:
    return block.to_scipy()[:, columns].toarray().T


def _add_columns(block: Block, total: np.ndarray, slots: np.ndarray) -> None:
    for slot, rows, values in _picked(block, slots):
        total[slot, rows] = values


def _add_products(block: Block, total: np.ndarray, slots: np.ndarray, vectors: np.ndarray) -> None:
    for slot, rows, values in _picked(block, slots):
        total[:, slot] = [np.einsum("k,k", vector[rows], values) for vector in vectors]


def _picked(block: Block, slots: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    for line in np.flatnonzero(slots >= 0):
        entries = slice(block.indptr[line], block.indptr[line + 1])
        yield slots[line], block.indices[entries], block.values[entries]


@dataclass(frozen=True)
class Offsets:
    """Means that are subtracted from a few nearly full columns as their blocks are read.

    Centring after a product is exact on paper, but loses the digits by which a column's mean
    exceeds its spread. Such a column has few absent entries, so filling them in costs little.
    """

    means: sp.csr_array  # (1, columns)
    has_weight: np.ndarray  # (rows,) bool; other rows play no part, and stay sparse

    def __call__(self, block: Block, axis: Axis, lines: Any) -> Block:
        if axis is Axis.ROWS:
            along, across = sp.csr_array(self.has_weight[lines, None]), self.means
        else:
            along, across = self.means[:, lines].T.tocsr(), sp.csr_array(self.has_weight[None])
        if along.nnz == 0:
            return block
        # The difference is a view of a larger buffer, which a copy lets go.
        return Block.from_scipy((block.to_scipy() - along @ across).copy())
