"""Passes that multiply by B, the matrix whose rows are the lines of some blocks.

Several vectors are the rows of one array, and share the pass.
"""

from bisect import bisect_right

import numpy as np

from bigridge.core.block import Axis, Block
from bigridge.engine.passes import Blocks, Engine, Sliced
from bigridge.kernels import products as kernels
from bigridge.operators import tiles


def gram_times(blocks: Blocks, vectors: np.ndarray, weights: Sliced | None) -> np.ndarray:
    """Bᵀ diag(weights) B v for each v."""
    packed = tiles.pack(vectors)
    total = blocks.sum("gram-product", _add_gram_product, packed.shape, packed, weights)
    return tiles.unpack(total, len(vectors))


def _add_gram_product(
    block: Block, total: np.ndarray, packed: np.ndarray, weights: np.ndarray | None
) -> None:
    for tile, out in zip(packed, total, strict=True):
        tiles.gather_scatter(block, weights, tile, out)


def pass_bytes(blocks: Blocks, count: int) -> int:
    """The memory of a pass that takes and gives `count` vectors as long as the blocks are wide."""
    return 8 * blocks.width * (tiles.padded(count) * (1 + blocks.sums_held) + count)


def gram_matrices(
    blocks: Blocks, weights: Sliced | None, counts: Sliced | None, n: int
) -> np.ndarray:
    """Bᵀ diag(weights·c) B, dense, for each of the n rows c of `counts`."""
    shape = (n, blocks.width, blocks.width)
    grams = blocks.sum("gram-matrix", _add_half_grams, shape, weights, counts)
    for gram in grams:
        gram += gram.T
    return grams


def _add_half_grams(
    block: Block, total: np.ndarray, weights: np.ndarray | None, counts: np.ndarray | None
) -> None:
    for index, out in enumerate(total):
        own = weights if counts is None else counts[index] * (1.0 if weights is None else weights)
        kernels.half_gram(*block.arrays, own, out)


def gram_diagonal(blocks: Blocks, weights: Sliced | None) -> np.ndarray:
    return blocks.sum("gram-diagonal", _add_gram_diagonal, (blocks.width,), weights)


def _add_gram_diagonal(block: Block, total: np.ndarray, weights: np.ndarray | None) -> None:
    kernels.gram_diagonal(*block.arrays, weights, total)


def multiply(engine: Engine, vectors: np.ndarray, out_axis: Axis, purpose: str) -> np.ndarray:
    """X v for each v if `out_axis` is the rows, else Xᵀv, in as few passes as memory allows.

    The memory reserved includes `vectors` and the result.
    """
    blocks = engine.along(out_axis if engine.can_read(out_axis) else out_axis.other)
    gathers = blocks.axis is out_axis
    count, length = len(vectors), engine.shape[out_axis]

    def needed(batch: int) -> int:
        if gathers:
            passing = 8 * blocks.width * tiles.padded(batch) + blocks.collect_bytes(batch)
        else:
            passing = pass_bytes(blocks, batch)
        return vectors.nbytes + 8 * count * length + passing

    batch = max(1, bisect_right(range(1, count + 1), blocks.free_bytes, key=needed))
    blocks.reserve(needed(batch), purpose, resident=batch < count)
    out = np.empty((count, length))
    for start in range(0, count, batch):
        some, part = vectors[start : start + batch], out[start : start + batch]
        if gathers:
            blocks.collect("product", tiles.gather_all, part, tiles.pack(some), len(some))
        else:
            shape = tiles.tiled_shape(len(some), length)
            total = blocks.sum("product", _add_transposed_product, shape, blocks.sliced(some))
            part[:] = tiles.unpack(total, len(some))
    return out


def _add_transposed_product(block: Block, total: np.ndarray, vectors: np.ndarray) -> None:
    for tile, out in zip(tiles.pack(vectors), total, strict=True):
        tiles.scatter(block, tile, out)
