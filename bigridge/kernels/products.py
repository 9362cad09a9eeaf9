"""Products of a compressed sparse block B with a tile of 1, 2, 4 or 8 vectors.

B is in CSR form, and its rows are some of X's rows or some of its columns. A tile is a C-ordered
float64 array with one vector a column, so a nonzero touches one cache line of it.
`width` is a tuple as long as the tile is wide. Sums are float64 whatever the type of the values.
"""

import numpy as np
from numpy import ndarray, uint32, uint64

from bigridge.kernels import simd
from bigridge.kernels.jit import kernel

# Positions are cast to unsigned types throughout, which spares Numba's test for negative ones.

_AHEAD = 160  # entries; about what a fetch from memory takes
_CACHED = 400_000  # values; in a smaller tile, fetching ahead costs more than it saves


@kernel
def _later(indices: ndarray, k: int) -> uint32:
    """A row to prefetch: the processor cannot guess rows that come from indices."""
    return uint32(indices[min(k + uint64(_AHEAD), uint64(indices.size - 1))])


@kernel
def gather(
    indptr: ndarray, indices: ndarray, values: ndarray, tile: ndarray, out: ndarray, width: tuple
) -> None:
    """out = B tile."""
    for row in range(indptr.size - 1):
        total = simd.zeros(width)
        for k in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            if tile.size > _CACHED:
                simd.prefetch(tile, _later(indices, k), simd.zeros(width))
            total = simd.multiply_add(values[k], simd.load(tile, uint32(indices[k]), total), total)
        simd.store(out, row, total)


@kernel
def scatter(
    indptr: ndarray, indices: ndarray, values: ndarray, tile: ndarray, out: ndarray, width: tuple
) -> None:
    """out += Bᵀ tile."""
    for row in range(indptr.size - 1):
        multiplier = simd.load(tile, row, simd.zeros(width))
        for k in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            if out.size > _CACHED:
                simd.prefetch(out, _later(indices, k), simd.zeros(width))
            i = uint32(indices[k])
            simd.store(
                out, i, simd.multiply_add(values[k], multiplier, simd.load(out, i, multiplier))
            )


@kernel
def gather_scatter(
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    weights: ndarray | None,
    tile: ndarray,
    out: ndarray,
    width: tuple,
) -> None:
    """out += Bᵀ diag(weights) B tile, using each row twice while it is in the cache."""
    zero = simd.zeros(width)
    for row in range(indptr.size - 1):
        start, stop = uint64(indptr[row]), uint64(indptr[row + 1])
        total = zero
        for k in range(start, stop):
            if tile.size > _CACHED:
                simd.prefetch(tile, _later(indices, k), simd.zeros(width))
            total = simd.multiply_add(values[k], simd.load(tile, uint32(indices[k]), zero), total)
        if weights is not None:
            total = simd.multiply_add(weights[row], total, zero)
        for k in range(start, stop):
            if out.size > _CACHED:
                simd.prefetch(out, _later(indices, k), simd.zeros(width))
            i = uint32(indices[k])
            simd.store(out, i, simd.multiply_add(values[k], total, simd.load(out, i, zero)))


@kernel
def half_gram(
    indptr: ndarray, indices: ndarray, values: ndarray, weights: ndarray | None, out: ndarray
) -> None:
    """out += H, where H + Hᵀ = Bᵀ diag(weights) B."""
    for row in range(indptr.size - 1):
        weight = 1.0 if weights is None else weights[row]
        if weight == 0:
            continue
        start, stop = uint64(indptr[row]), uint64(indptr[row + 1])
        for a in range(start, stop):
            sums = out[uint32(indices[a])]
            weighted = weight * np.float64(values[a])
            for b in range(start, a):
                sums[uint32(indices[b])] += weighted * values[b]
            sums[uint32(indices[a])] += 0.5 * weighted * values[a]


@kernel
def gram_diagonal(
    indptr: ndarray, indices: ndarray, values: ndarray, weights: ndarray | None, out: ndarray
) -> None:
    """out += the diagonal of Bᵀ diag(weights) B."""
    for row in range(indptr.size - 1):
        weight = 1.0 if weights is None else weights[row]
        for k in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            out[uint32(indices[k])] += weight * np.float64(values[k]) ** 2


@kernel
def add_transpose(matrix: ndarray) -> None:
    """matrix += matrixᵀ, by squares that fit in the cache, and with no copy."""
    for top in range(0, len(matrix), 64):
        for left in range(0, top + 1, 64):
            for i in range(top, min(top + 64, len(matrix))):
                for j in range(left, min(left + 64, i + 1)):
                    matrix[i, j] = matrix[j, i] = matrix[i, j] + matrix[j, i]
