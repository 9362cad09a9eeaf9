"""Passes that look at columns: their means and variances, and a few of them in full."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from bigridge.core.block import Axis, Block
from bigridge.core.dense_block import AnyBlock, DenseBlock, takes_dense
from bigridge.core.limits import MAX_VALUE, check_scale
from bigridge.engine import vec
from bigridge.engine.exchange import Across, Totals
from bigridge.engine.genotypes import GenotypeBlock
from bigridge.engine.passes import Blocks, Sliced, sliced
from bigridge.kernels.moments import (
    N_MOMENTS,
    N_SUMS,
    column_block_sums,
    moments_from_sums,
    panel_sums,
    row_block_sums,
)
from bigridge.operators import tiles

_LEAST_SHARE = 0.01  # of a column's squares that its spread makes up, if one pass is to do


class Moments(NamedTuple):
    """Weighted statistics of each column."""

    means: np.ndarray
    squares: np.ndarray  # Σ w (x − mean)²
    counts: np.ndarray  # of stored entries in rows that have weight
    has_numbers: np.ndarray  # whether any of those is neither 0 nor 1

    @classmethod
    def of(cls, table: np.ndarray) -> "Moments":
        return cls(table[0].copy(), table[1].copy(), table[2].astype(np.int32), table[3] > 0)


def weight_sums(weights: Any) -> tuple[float, int]:
    """The rows' total weight, and how many have any."""
    total, count = vec.summed(lambda w: (w.sum(), np.count_nonzero(w)), weights)
    return float(total), int(count)


def column_moments(blocks: Blocks, weights: np.ndarray | None) -> Moments:
    """One pass, or two over blocks of rows if some column's mean is far above its spread.

    Squares are summed about the mean. Subtracting the squared mean afterwards would cancel every
    digit of a column such as a timestamp.
    """
    by_rows = blocks.axis is Axis.ROWS
    n = blocks.height if by_rows else blocks.width
    total, n_weighted = (float(n), n) if weights is None else weight_sums(weights)

    if by_rows:
        moments = _from_rows(blocks, sliced(weights), total, n_weighted)
    else:
        moments = Moments(*(blocks.zeros(dtype=dtype) for dtype in (float, float, np.int32, bool)))
        across = None if weights is None else Across(weights)
        blocks.collect("column-moments", _moments_of, tuple(moments), across, total, n_weighted)
    sizes = vec.mapped(partial(column_sizes, total_weight=total), moments.means, moments.squares)
    if not 1 / MAX_VALUE <= sizes.max() <= MAX_VALUE:
        [worst] = vec.largest(np.where(np.isnan(sizes), np.inf, sizes), 1)
        check_scale(sizes[worst], f"X, column {worst}")
    return moments


def _from_rows(blocks: Blocks, weights: Sliced | None, total: float, n_weighted: int) -> Moments:
    def table(sums: np.ndarray, centres: np.ndarray | float) -> np.ndarray:
        out, centres = np.empty((N_MOMENTS, sums.shape[1])), centres + np.zeros(sums.shape[1])
        moments_from_sums(np.ascontiguousarray(sums.T), centres, total, n_weighted, out)
        return out

    def n_cancelled(sums: np.ndarray) -> int:
        is_sound = np.isfinite(sums[3]) & (table(sums, 0.0)[1] >= _LEAST_SHARE * sums[3])
        return int(np.count_nonzero(~is_sound))

    totals, centres = Totals.table(N_SUMS), 0.0
    sums = blocks.sum_across("column-means", _add_sums, totals, weights, None)
    if vec.summed(n_cancelled, sums):
        centres = sums[2] / total
        del sums
        sums = blocks.sum_across("column-variances", _add_sums, totals, weights, Across(centres))
    found = vec.settled(vec.mapped(table, sums, centres))
    del sums
    return Moments.of(found)


def column_sizes(means: np.ndarray, squares: np.ndarray, total_weight: float) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        sizes = squares / total_weight
        np.sqrt(sizes, out=sizes)
        sizes += np.abs(means)
    return sizes


def _add_sums(
    block: Block, total: np.ndarray, weights: np.ndarray | None, centres: np.ndarray | None
) -> None:
    row_block_sums(*block.arrays, weights, centres, total)


def block_moments(
    block: AnyBlock, weights: np.ndarray | None, total: float, n_weighted: int
) -> np.ndarray:
    centres, sums = np.empty(block.height), np.empty((block.height, N_SUMS))
    if isinstance(block, GenotypeBlock):
        centres, sums = _genotype_sums(block, weights, total)
    elif isinstance(block, DenseBlock):
        weights = np.ones(block.width) if weights is None else weights
        for span, panel in block.panels():
            centres[span] = panel @ weights / total
            panel_sums(
                np.require(panel, requirements=["C", "W"]), weights, centres[span], sums[span]
            )
    else:
        column_block_sums(*block.arrays, weights, total, centres, sums)
    out = np.empty((N_MOMENTS, block.height))
    moments_from_sums(sums, centres, total, n_weighted, out)
    return out


def _genotype_sums(
    block: GenotypeBlock, weights: np.ndarray | None, total: float
) -> tuple[np.ndarray, np.ndarray]:
    """The centres, and the sums of `panel_sums`, from each code's weight and count."""
    weights, values = np.ones(block.width) if weights is None else weights, block.values
    by_code = block.sums_by_code(np.column_stack([weights, weights > 0]))
    masses, counts = np.moveaxis(by_code * (values != 0)[..., None], -1, 0)
    centres = np.sum(masses * values, axis=1) / total
    deviations = values - centres[:, None]
    terms = counts, masses, masses * deviations, masses * deviations**2, counts * (values != 1)
    return centres, np.column_stack([term.sum(axis=1) for term in terms])


@takes_dense
def _moments_of(
    block: AnyBlock, weights: np.ndarray | None, total: float, n_weighted: int
) -> Moments:
    return Moments.of(block_moments(block, weights, total, n_weighted))


def column_counts(blocks: Blocks) -> np.ndarray:
    """The stored entries of each column, from blocks of rows."""
    return blocks.sum("column-counts", _count_entries, (blocks.width,))


def _count_entries(block: Block, total: np.ndarray) -> None:
    total += np.bincount(block.indices, minlength=block.width)


def sliced_slots(blocks: Blocks, columns: np.ndarray) -> Sliced:
    """For blocks of columns: each one's position among the given ones, or −1."""
    order = np.argsort(columns)
    return Sliced(vec.read_by(blocks.height, partial(_slots_in, columns[order], order)))


def _slots_in(columns: np.ndarray, slots: np.ndarray, span: slice) -> np.ndarray:
    out = np.full(span.stop - span.start, -1, np.int32)
    run = slice(*np.searchsorted(columns, [span.start, span.stop]))
    out[columns[run] - span.start] = slots[run]
    return out


@takes_dense
def pick(block: AnyBlock, slots: np.ndarray) -> tuple[np.ndarray, Block]:
    """The slots that a block of columns fills, and its entries for them."""
    places = np.flatnonzero(slots >= 0)
    return slots[places].astype(np.intp), block.pick(places)


def fetch(blocks: Blocks, columns: np.ndarray, nbytes: float) -> sp.csr_array:
    """X[:, columns]ᵀ, which takes at most `nbytes`, from blocks of columns."""
    parts: list[tuple[np.ndarray, Block]] = []
    slots = sliced_slots(blocks, columns)
    blocks.each("pick-columns", pick, lambda span, part: parts.append(part), nbytes, slots)
    order = np.argsort(np.concatenate([filled for filled, _ in parts]))
    stacked = sp.vstack([entries.to_scipy() for _, entries in parts], "csr")
    parts.clear()
    return stacked[order]


def dense_columns(blocks: Blocks, columns: np.ndarray) -> np.ndarray:
    """X[:, columns]ᵀ, from blocks along either axis."""
    if blocks.axis is Axis.COLUMNS:
        return fetch(blocks, columns, 12 * columns.size * blocks.width).astype(float).toarray()
    out = np.empty((columns.size, blocks.height))
    return blocks.collect("pick-columns", _columns_of_rows, out, columns)


def _columns_of_rows(block: Block, columns: np.ndarray) -> np.ndarray:
    return block.to_scipy()[:, columns].toarray().T


def column_products(blocks: Blocks, columns: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """X[:, columns]ᵀv for each v, from blocks of columns."""
    arguments = sliced_slots(blocks, columns), tiles.across(vectors)
    return blocks.sum("pick-columns", _add_products, (len(vectors), columns.size), *arguments)


@takes_dense
def _add_products(
    block: AnyBlock, total: np.ndarray, slots: np.ndarray, packed: np.ndarray
) -> None:
    filled, entries = pick(block, slots)
    total[:, filled] = tiles.gather_all(entries, packed, len(total))
