"""xᵀM x for each row x of a block, and for a tile of symmetric matrices M at once.

A tile holds the matrices' lower triangles row after row, one matrix a column.
"""

import numpy as np
from numpy import ndarray, uint32, uint64

from bigridge.kernels import simd
from bigridge.kernels.jit import kernel


@kernel
def pack_triangle(matrix: ndarray, scale: ndarray, tile: ndarray, lane: int) -> None:
    """Of diag(scale) matrix diag(scale). An entry off the diagonal stands for two."""
    position = 0
    for i in range(len(matrix)):
        for j in range(i + 1):
            tile[position, lane] = scale[i] * matrix[i, j] * scale[j] * (1.0 if i == j else 2.0)
            position += 1


@kernel
def quadratic_forms(
    indptr: ndarray, indices: ndarray, values: ndarray, tile: ndarray, out: ndarray, width: tuple
) -> None:
    zero = simd.zeros(width)
    for row in range(indptr.size - 1):
        start, total = uint64(indptr[row]), zero
        for a in range(start, uint64(indptr[row + 1])):
            i, value = uint64(uint32(indices[a])), np.float64(values[a])
            for b in range(start, a + uint64(1)):
                j = uint64(uint32(indices[b]))
                high, low = max(i, j), min(i, j)
                entry = simd.load(tile, (high * (high + uint64(1)) >> uint64(1)) + low, zero)
                total = simd.multiply_add(value * values[b], entry, total)
        simd.store(out, row, total)
