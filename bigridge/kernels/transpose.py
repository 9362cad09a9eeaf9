"""The two counting sorts of a transpose in bounded memory. Both keep rows in order."""

from numpy import ndarray, uint32, uint64

from bigridge.kernels.jit import kernel


@kernel
def has_sorted_indices(indptr: ndarray, indices: ndarray) -> bool:
    descents = 0
    for row in range(indptr.size - 1):
        for k in range(uint64(indptr[row] + 1), uint64(indptr[row + 1])):
            descents += indices[k] < indices[k - uint64(1)]
    return descents == 0


@kernel
def count_positions(indices: ndarray, counts: ndarray) -> None:
    for index in indices:
        counts[uint32(index)] += 1


@kernel
def count_by_panel(indices: ndarray, panel_of_column: ndarray, counts: ndarray) -> None:
    for index in indices:
        counts[uint32(panel_of_column[uint32(index)])] += 1


@kernel
def sort_by_panel(
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    first_row: int,
    panel_of_column: ndarray,
    cursors: ndarray,
    out: ndarray,
) -> None:
    """Write each entry as a record (column, row, value) at its panel's cursor."""
    for row in range(indptr.size - 1):
        for k in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            panel = uint32(panel_of_column[uint32(indices[k])])
            record = out[uint64(cursors[panel])]
            record.key, record.index, record.value = indices[k], first_row + row, values[k]
            cursors[panel] += 1


@kernel
def sort_by_column(
    records: ndarray, first_column: int, cursors: ndarray, rows: ndarray, values: ndarray
) -> None:
    """Write each record's row and value at its column's cursor."""
    for record in records:
        column = uint32(record.key - first_column)
        k = uint64(cursors[column])
        rows[k], values[k] = record.index, record.value
        cursors[column] += 1
