"""Passes that multiply by B, the matrix that some blocks hold: X along rows, or Xᵀ along columns.

Several vectors are the rows of one array, and share the pass.
"""

from typing import Any

import numpy as np

from bigridge.core.block import Block
from bigridge.core.dense_block import AnyBlock, DenseBlock, takes_dense
from bigridge.engine.column_copy import selected
from bigridge.engine.exchange import Totals
from bigridge.engine.passes import Blocks, Sliced
from bigridge.kernels import products as kernels
from bigridge.operators import tiles

_LEAST_DENSITY, _NARROWEST_PANEL, _PANEL_ROWS = 0.2, 64, 256


def times(blocks: Blocks, vectors: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """B v for each v."""
    out = blocks.zeros(len(vectors)) if out is None else out
    return blocks.collect("product", tiles.gather_all, out, tiles.across(vectors), len(vectors))


def times_stored(blocks: Blocks, values: Any, count: int) -> np.ndarray:
    """B v for vectors that lie end to end in a store. A block reads only the entries it needs."""
    return blocks.collect("product", _times_stored, np.empty((count, blocks.height)), values, count)


def _times_stored(block: Block, values: Any, count: int) -> np.ndarray:
    sums = []
    for start in np.arange(count) * block.width:
        terms = block._replace(values=values[start + block.indices] * block.values)
        sums.append(terms.to_scipy().sum(axis=1))
    return np.stack(sums)


def transpose_times(blocks: Blocks, vectors: np.ndarray) -> np.ndarray:
    """Bᵀv for each v."""
    totals = tiles.totals(len(vectors))
    return blocks.sum_across("product", _add_transposed_product, totals, Sliced(vectors))


@takes_dense
def _add_transposed_product(block: AnyBlock, total: np.ndarray, vectors: np.ndarray) -> None:
    for tile, out in zip(tiles.pack(vectors), total, strict=True):
        tiles.scatter(block, tile, out)


def gram_times(blocks: Blocks, vectors: np.ndarray, weights: Sliced | None) -> np.ndarray:
    """Bᵀ diag(weights) B v for each v."""
    # BLAS gains from taking all the vectors at once.
    if blocks.are_dense and blocks.held_width and not blocks.are_packed:
        return blocks.sum("gram-product", _add_dense_gram_product, vectors.shape, vectors, weights)
    arguments = tiles.totals(len(vectors)), tiles.across(vectors), weights
    return blocks.sum_across("gram-product", _add_gram_product, *arguments)


@takes_dense
def _add_gram_product(
    block: AnyBlock, total: np.ndarray, packed: np.ndarray, weights: np.ndarray | None
) -> None:
    for tile, out in zip(packed, total, strict=True):
        tiles.gather_scatter(block, weights, tile, out)


@takes_dense
def _add_dense_gram_product(
    block: DenseBlock, total: np.ndarray, vectors: np.ndarray, weights: np.ndarray | None
) -> None:
    for span, panel in block.panels():
        products = vectors @ panel.T
        if weights is not None:
            products *= weights[span]
        for start in range(0, len(vectors), len(panel)):  # No temporary outgrows the panel.
            total[start : start + len(panel)] += products[start : start + len(panel)] @ panel


def gram_matrices(
    blocks: Blocks, weights: Sliced | None, counts: Sliced | None, among: np.ndarray | None = None
) -> np.ndarray:
    """Bᵀ diag(weights·c) B, dense, for each row c of `counts`, and `among` some of B's columns."""
    size = blocks.width if among is None else among.size
    shape = (1 if counts is None else len(counts.array), size, size)
    grams = blocks.sum("gram-matrix", _add_half_grams, shape, weights, counts, among)
    for gram in grams:
        kernels.add_transpose(gram)
    return grams


@takes_dense
def _add_half_grams(
    block: AnyBlock,
    total: np.ndarray,
    weights: np.ndarray | None,
    counts: np.ndarray | None,
    among: np.ndarray | None,
) -> None:
    if among is not None:
        block = block.within(among) if isinstance(block, DenseBlock) else selected(block, among)
    for index, out in enumerate(total):
        product = weights
        if counts is not None:
            product = counts[index] * (1.0 if weights is None else weights)
        if isinstance(block, DenseBlock) or is_dense_enough(
            block.indices.size, block.height, block.width
        ):
            _add_by_panels(block, np.ones(block.height) if product is None else product, out)
        else:
            kernels.half_gram(*block.arrays, product, out)


def is_dense_enough(nnz: float, height: int, width: int) -> bool:
    """Whether BLAS on dense panels forms a Gram matrix faster than a loop over the entries."""
    return width >= _NARROWEST_PANEL and nnz > _LEAST_DENSITY * height * width


def _add_by_panels(block: AnyBlock, weights: np.ndarray, out: np.ndarray) -> None:
    rows = np.flatnonzero(weights)
    for start in range(0, rows.size, _PANEL_ROWS):
        some = rows[start : start + _PANEL_ROWS]
        panel = block.rows(some).astype(float, copy=False)
        halves = panel * (weights[some, None] / 2)
        # As many rows of the result at a time, so that no second matrix is needed.
        for top in range(0, block.width, _PANEL_ROWS):
            own = slice(top, top + _PANEL_ROWS)
            strip = halves[:, own].T @ panel[:, : own.stop]
            strip[:, :top] *= 2
            out[own, : own.stop] += strip


def gram_diagonal(blocks: Blocks, weights: Sliced | None) -> np.ndarray:
    """Of Bᵀ diag(weights) B."""
    return blocks.sum_across("gram-diagonal", _add_gram_diagonal, Totals.table(1), weights)[0]


@takes_dense
def _add_gram_diagonal(block: AnyBlock, total: np.ndarray, weights: np.ndarray | None) -> None:
    if isinstance(block, Block):
        kernels.gram_diagonal(*block.arrays, weights, total.ravel())
    else:
        weights = np.ones(block.height) if weights is None else weights
        tiles.scatter(squared(block), weights[:, None], total)


def squared(block: AnyBlock) -> AnyBlock:
    if isinstance(block, DenseBlock):
        return block.squared()
    return block._replace(values=np.square(block.values, dtype=np.float64))


def outer_diagonal(blocks: Blocks, weights: np.ndarray) -> np.ndarray:
    """The diagonal of B diag(weights) Bᵀ."""
    return blocks.collect("outer-diagonal", _outer_diagonal, blocks.zeros(), weights)


@takes_dense
def _outer_diagonal(block: AnyBlock, weights: np.ndarray) -> np.ndarray:
    return tiles.gather(squared(block), weights[:, None])[:, 0]
