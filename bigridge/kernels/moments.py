"""Weighted sums over the stored entries of each column, from blocks of rows or of columns."""

import numpy as np
from numpy import ndarray, uint32, uint64

from bigridge.kernels.jit import kernel

N_SUMS, N_MOMENTS = 5, 4  # of each column


@kernel
def row_block_sums(
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    weights: ndarray | None,
    centres: ndarray | None,
    out: ndarray,
) -> None:
    """out[j] += the sums of 1, w, w·d and w·d² over entries with w > 0, for d = x − centres[j].

    The fifth sum counts the values that are neither 0 nor 1.
    """
    for row in range(indptr.size - 1):
        weight = 1.0 if weights is None else weights[row]
        if weight == 0:
            continue
        for k in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            j = uint32(indices[k])
            deviation = np.float64(values[k]) - (0.0 if centres is None else centres[j])
            out[j, 0] += 1.0
            out[j, 1] += weight
            out[j, 2] += weight * deviation
            out[j, 3] += weight * deviation * deviation
            out[j, 4] += (values[k] != 0) & (values[k] != 1)


@kernel
def column_block_sums(
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    weights: ndarray | None,
    total_weight: float,
    centres: ndarray,
    out: ndarray,
) -> None:
    """The same sums, about centres that it first sets to each column's mean."""
    for j in range(indptr.size - 1):
        start, stop = uint64(indptr[j]), uint64(indptr[j + 1])
        centre = 0.0
        for k in range(start, stop):
            centre += (1.0 if weights is None else weights[uint32(indices[k])]) * values[k]
        centre /= total_weight
        count = stored_weight = first = second = numbers = 0.0
        for k in range(start, stop):
            weight = 1.0 if weights is None else weights[uint32(indices[k])]
            deviation = values[k] - centre
            count += weight > 0
            stored_weight += weight
            first += weight * deviation
            second += weight * deviation * deviation
            numbers += (weight > 0) & (values[k] != 0) & (values[k] != 1)
        centres[j] = centre
        out[j, 0], out[j, 1], out[j, 2], out[j, 3] = count, stored_weight, first, second
        out[j, 4] = numbers


@kernel
def panel_sums(panel: ndarray, weights: ndarray, centres: ndarray, out: ndarray) -> None:
    """The same sums over the nonzeros of some dense columns, given as rows, with no branch."""
    for j in range(len(panel)):
        count = numbers = 0
        stored_weight = first = second = 0.0
        for i in range(weights.size):
            value = panel[j, i]
            weight, deviation = weights[i] * (value != 0), value - centres[j]
            count += weight > 0
            stored_weight += weight
            first += weight * deviation
            second += weight * deviation * deviation
            numbers += (weight > 0) & (value != 1)
        out[j, 0], out[j, 1], out[j, 2], out[j, 3] = count, stored_weight, first, second
        out[j, 4] = numbers


@kernel
def moments_from_sums(
    sums: ndarray, centres: ndarray, total_weight: float, n_weighted: int, out: ndarray
) -> None:
    """out[:, j] = column j's mean, its sum of squares about that, and its two counts.

    This is the corrected two-pass formula of Chan, Golub and LeVeque (1983), with the absent
    entries added in one term.
    """
    for j in range(centres.size):
        count, stored_weight, first, second, numbers = sums[j]
        # A full column has exactly no absent weight, however the sum of its weights was rounded.
        absent = 0.0 if count == n_weighted else max(total_weight - stored_weight, 0.0)
        first -= absent * centres[j]
        second += absent * centres[j] ** 2
        squares = second - first * first / total_weight
        # In a constant column the two terms are equal but for rounding.
        out[0, j] = centres[j] + first / total_weight
        out[1, j] = 0.0 if squares < 1e-6 * second else squares
        out[2, j], out[3, j] = count, numbers


@kernel
def log_squares(squares: ndarray, counts: ndarray) -> tuple[float, float]:
    """The number of entries, and the sum over them of log(their column's mean square)."""
    entries = logarithms = 0.0
    for j in range(squares.size):
        if squares[j] > 0:
            entries += counts[j]
            logarithms += counts[j] * np.log(squares[j] / counts[j])
    return entries, logarithms
