"""Picking some columns out of a block of rows.

The columns are found in a hash table with linear probing, as an entry for every column of the
matrix might not fit. Each row of the table is a column and its slot, or two of −1.
"""

import numpy as np
from numpy import ndarray, uint32, uint64

from bigridge.kernels.jit import kernel


@kernel
def _row_for(table: ndarray, column: int) -> uint64:
    """The one that holds the column, or else the empty one that would."""
    mask = uint64(len(table) - 1)
    row = (uint64(uint32(column)) * uint64(0x9E3779B97F4A7C15) >> uint64(32)) & mask
    while (table[row, 0] != column) & (table[row, 0] >= 0):
        row = (row + uint64(1)) & mask
    return row


@kernel
def fill_table(columns: ndarray, table: ndarray) -> None:
    """Its length must be a power of two, above the number of columns."""
    table[:] = -1
    for slot, column in enumerate(columns):
        row = _row_for(table, column)
        table[row, 0], table[row, 1] = column, slot


@kernel
def select_columns(
    indptr: ndarray, indices: ndarray, values: ndarray, table: ndarray
) -> tuple[ndarray, ndarray, ndarray]:
    """The block with each column moved to its slot, or left out if it has none."""
    new_indptr = np.zeros(indptr.size, np.int32)
    new_indices, new_values = np.empty_like(indices), np.empty_like(values)
    end = uint64(0)
    for row in range(indptr.size - 1):
        for k in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            # Each entry is written, and then kept or overwritten, as a branch would be a toss-up.
            slot = table[_row_for(table, indices[k]), 1]
            new_indices[end], new_values[end] = slot, values[k]
            end += uint64(slot >= 0)
        new_indptr[row + 1] = end
    return new_indptr, new_indices[:end].copy(), new_values[:end].copy()
