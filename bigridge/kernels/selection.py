"""Picking some columns out of a block of rows."""

import numpy as np
from numpy import ndarray, uint32, uint64

from bigridge.kernels.jit import kernel


@kernel
def select_columns(
    indptr: ndarray, indices: ndarray, values: ndarray, slots: ndarray
) -> tuple[ndarray, ndarray, ndarray]:
    """The block with column j moved to slots[j], or left out if that is negative."""
    new_indptr = np.zeros(indptr.size, np.int32)
    new_indices, new_values = np.empty_like(indices), np.empty_like(values)
    end = uint64(0)
    for row in range(indptr.size - 1):
        for k in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            # Each entry is written, and then kept or overwritten, as a branch would be a toss-up.
            slot = slots[uint32(indices[k])]
            new_indices[end], new_values[end] = slot, values[k]
            end += uint64(slot >= 0)
        new_indptr[row + 1] = end
    return new_indptr, new_indices[:end].copy(), new_values[:end].copy()
