"""Loops over every pair of two runs of rows, which fill a tile of a kernel matrix.

Each row's positions must be in rising order.
"""

import numpy as np

from bigridge.kernels.jit import kernel

# Below this a value is as good as zero, and exp would take its slow path for underflow.
_LEAST_EXPONENT = -200.0
# An RBF value may be wrong by about this many units of rounding before it is worked out again.
_MOST_ROUNDINGS = 64.0
_ROUNDING_OF_A_SUM = 1e-12  # generous, over the sum of its terms' sizes

Entries = tuple[np.ndarray, np.ndarray, np.ndarray]


@kernel
def split_rows(
    rows: Entries, full: np.ndarray, shifts: np.ndarray
) -> tuple[np.ndarray, Entries, np.ndarray]:
    """The `full` columns less their shifts, other entries as (column, row, value), and ‖x‖²."""
    indptr, indices, values = rows
    dense, squares = np.empty((indptr.size - 1, full.size)), np.zeros(indptr.size - 1)
    most = indptr[-1] - indptr[0]
    columns, row_of, rest = np.empty(most, np.int32), np.empty(most, np.int32), np.empty(most)
    count = 0
    for i in range(len(dense)):
        for slot in range(full.size):  # assigning a whole row would take seconds more to compile
            dense[i, slot] = -shifts[slot]
        slot = 0
        for entry in range(indptr[i], indptr[i + 1]):
            while slot < full.size and full[slot] < indices[entry]:
                slot += 1
            if slot < full.size and full[slot] == indices[entry]:
                dense[i, slot] += values[entry]
            else:
                columns[count], row_of[count], rest[count] = indices[entry], i, values[entry]
                squares[i] += rest[count] ** 2
                count += 1
        for slot in range(full.size):
            squares[i] += dense[i, slot] ** 2
    return dense, (columns[:count], row_of[:count], rest[:count]), squares


@kernel
def add_products(left: Entries, right: Entries, tile: np.ndarray) -> None:
    """tile += X Zᵀ, by merging two lists of (column, row, value) that are in order of column."""
    columns, row_of, values = right
    start = 0
    for entry in range(left[0].size):
        column, row, value = left[0][entry], tile[left[1][entry]], left[2][entry]
        while start < columns.size and columns[start] < column:
            start += 1
        other = start
        while other < columns.size and columns[other] == column:
            row[np.uint32(row_of[other])] += value * values[other]
            other += 1


@kernel
def to_polynomial(tile: np.ndarray, gamma: float, coef0: float, degree: int) -> None:
    """x·z becomes (γ x·z + coef0)^degree."""
    for row in tile:
        for j in range(row.size):
            row[j] = (gamma * row[j] + coef0) ** degree


@kernel
def to_exponents(
    tile: np.ndarray,
    gamma: float,
    left: Entries,
    left_squares: np.ndarray,
    right: Entries,
    right_squares: np.ndarray,
) -> None:
    """x·z becomes −γ‖x − z‖².

    ‖x‖² + ‖z‖² − 2x·z cancels when two rows are close together and far from the origin. Where the
    loss would show in the kernel's value, the distance is taken from the stored rows instead.
    """
    longest = right_squares.max()
    for i in range(len(tile)):
        row, square = tile[i], left_squares[i]
        roundings = gamma * (square + longest)
        if roundings <= _MOST_ROUNDINGS:
            for j in range(row.size):
                exponent = gamma * (2 * row[j] - square - right_squares[j])
                row[j] = max(min(exponent, 0.0), _LEAST_EXPONENT)
            continue
        negligible = -np.log(roundings / _MOST_ROUNDINGS)
        for j in range(row.size):
            size = gamma * (square + right_squares[j])
            exponent = 2 * gamma * row[j] - size
            if size > _MOST_ROUNDINGS and not exponent + _ROUNDING_OF_A_SUM * size < negligible:
                exponent = -gamma * _squared_distance(left, i, right, j)
            row[j] = max(min(exponent, 0.0), _LEAST_EXPONENT)


@kernel
def _squared_distance(left: Entries, i: int, right: Entries, j: int) -> float:
    a, a_stop, b, b_stop = left[0][i], left[0][i + 1], right[0][j], right[0][j + 1]
    total = 0.0
    while a < a_stop or b < b_stop:
        in_left = b == b_stop or (a < a_stop and left[1][a] <= right[1][b])
        in_right = a == a_stop or (b < b_stop and right[1][b] <= left[1][a])
        x = np.float64(left[2][a]) if in_left else 0.0
        z = np.float64(right[2][b]) if in_right else 0.0
        total += (x - z) ** 2
        a, b = a + in_left, b + in_right
    return total
