"""Between the solvers' layout of several vectors, one a row, and the kernels' tiles."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bigridge.core.aligned import aligned_zeros
from bigridge.core.dense_block import AnyBlock, DenseBlock, takes_dense
from bigridge.engine.exchange import Across, Totals
from bigridge.kernels import products
from bigridge.kernels.vectors import deinterleave, interleave

WIDEST = 8  # float64 values in a cache line


def tiled_shape(count: int, length: int) -> tuple[int, int, int]:
    """(tiles, length, width) for `count` vectors."""
    width = min(WIDEST, 1 << (count - 1).bit_length())
    return -(-count // width), length, width


def padded(count: int) -> int:
    """How many vectors' worth of memory `count` vectors take as tiles."""
    tiles, _, width = tiled_shape(count, 0)
    return tiles * width


def spans(count: int) -> Iterator[slice]:
    """The vectors in each tile."""
    return (slice(start, min(start + WIDEST, count)) for start in range(0, count, WIDEST))


def pack(vectors: np.ndarray) -> np.ndarray:
    if len(vectors) == 1:
        return np.require(vectors, np.float64, ["C", "W"]).reshape(1, vectors.shape[1], 1)
    tiles = aligned_zeros(tiled_shape(*vectors.shape))
    for tile, span in zip(tiles, spans(len(vectors)), strict=True):
        interleave(np.require(vectors[span], np.float64, ["C", "W"]), tile)
    return tiles


def unpack(tiles: np.ndarray, count: int) -> np.ndarray:
    if count == 1:
        return tiles[..., 0]
    vectors = np.empty((count, tiles.shape[1]))
    for tile, span in zip(tiles, spans(count), strict=True):
        deinterleave(tile, vectors[span])
    return vectors


def across(vectors: Any) -> Across:
    """As the argument of a pass whose kernel takes them packed."""
    return Across(vectors, pack)


def totals(count: int, extra: int = 0) -> Totals:
    """For a pass whose kernel adds to tiles."""
    return Totals(count, partial(tiled_shape, count), partial(unpack, count=count), extra)


def gather(block: AnyBlock, tile: np.ndarray) -> np.ndarray:
    """B tile."""
    if isinstance(block, DenseBlock):
        return block.gather(tile[: block.width])
    out = np.empty((block.height, tile.shape[1]))
    products.gather(*block.arrays, tile, out, width_of(tile))
    return out


@takes_dense
def gather_all(block: AnyBlock, packed: np.ndarray, count: int) -> np.ndarray:
    """B v for each of `count` packed vectors, as rows."""
    out = np.empty((count, block.height))
    for tile, span in zip(packed, spans(count), strict=True):
        deinterleave(gather(block, tile), out[span])
    return out


def scatter(block: AnyBlock, tile: np.ndarray, out: np.ndarray) -> None:
    """out += Bᵀ tile."""
    if isinstance(block, DenseBlock):
        block.scatter(tile, out[: block.width])
    else:
        products.scatter(*block.arrays, tile, out, width_of(tile))


def gather_scatter(
    block: AnyBlock, weights: np.ndarray | None, tile: np.ndarray, out: np.ndarray
) -> None:
    """out += Bᵀ diag(weights) B tile."""
    if isinstance(block, DenseBlock):
        gathered = gather(block, tile)
        scatter(block, gathered if weights is None else gathered * weights[:, None], out)
    else:
        products.gather_scatter(*block.arrays, weights, tile, out, width_of(tile))


def width_of(tile: np.ndarray) -> tuple[int, ...]:
    return (0,) * tile.shape[1]
