"""Hashes of rows, as sums over their entries, so that the entries' order does not matter."""

import numpy as np
from numpy import ndarray, uint32, uint64

from bigridge.kernels.jit import kernel


@kernel
def add_hashes(
    indptr: ndarray, indices: ndarray, values: ndarray, first_column: int, out: ndarray
) -> None:
    """For a block of columns from `first_column` on, or of rows if that is negative.

    A stored zero adds nothing, and a value adds the same as its nearest float32.
    """
    for line in range(indptr.size - 1):
        for k in range(uint64(indptr[line]), uint64(indptr[line + 1])):
            row = line if first_column < 0 else indices[k]
            column = indices[k] if first_column < 0 else first_column + line
            rounded = np.float32(values[k])
            bits = uint64(uint32(column)) << uint64(32) | uint64(np.float32(rounded).view(uint32))
            for odd in (uint64(0x9E3779B97F4A7C15), uint64(0xBF58476D1CE4E5B9)):
                bits *= odd
                bits ^= bits >> uint64(32)
            out[uint32(row)] += bits * uint64(rounded != 0)
