"""Coordinate descent for the elastic net, on sparse columns or on a packed Gram matrix.

A packed matrix is symmetric, and holds its lower triangle row after row.
"""

import numpy as np
from numpy import ndarray, uint32, uint64

from bigridge.kernels.jit import kernel


@kernel
def _minimiser(gradient: float, hessian: float, l1: float, l2: float, positive: bool) -> float:
    """Of ½(hessian + l2)β² − gradient·β + l1|β|, among β ≥ 0 if `positive`."""
    excess = (gradient if positive else abs(gradient)) - l1
    return np.copysign(excess, gradient) / (hessian + l2) if excess > 0 and hessian > 0 else 0.0


@kernel
def _column_dot(indptr: ndarray, indices: ndarray, values: ndarray, j: int, x: ndarray) -> float:
    total = 0.0
    for k in range(uint64(indptr[j]), uint64(indptr[j + 1])):
        total += values[k] * x[uint32(indices[k])]
    return total


@kernel
def column_dots(
    indptr: ndarray, indices: ndarray, values: ndarray, columns: ndarray, vector: ndarray
) -> ndarray:
    """B[columns] vector."""
    out = np.empty(columns.size)
    for slot, j in enumerate(columns):
        out[slot] = _column_dot(indptr, indices, values, j, vector)
    return out


@kernel
def column_squares(indptr: ndarray, indices: ndarray, values: ndarray, weights: ndarray) -> ndarray:
    """The diagonal of B diag(weights) Bᵀ."""
    out = np.zeros(indptr.size - 1)
    for j in range(out.size):
        for k in range(uint64(indptr[j]), uint64(indptr[j + 1])):
            out[j] += np.float64(values[k]) ** 2 * weights[uint32(indices[k])]
    return out


@kernel
def add_columns(
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    columns: ndarray,
    amounts: ndarray,
    out: ndarray,
) -> None:
    """out += B[columns]ᵀ amounts."""
    for slot, j in enumerate(columns):
        amount = amounts[slot]
        if amount != 0:
            for k in range(uint64(indptr[j]), uint64(indptr[j + 1])):
                out[uint32(indices[k])] += amount * values[k]


@kernel
def sweep_columns(
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    weights: ndarray,
    means: ndarray,
    residuals: ndarray,
    diagonal: ndarray,
    l1: ndarray,
    l2: ndarray,
    positive: bool,
    iterates: ndarray,
) -> None:
    """Fill each row of `iterates` by one sweep from the row before.

    `residuals` are those of the first row, centred and weighted. Centring them after a step would
    touch every row, so their sum is carried instead. The weights add up to 1.
    """
    total = 0.0
    for sweep in range(1, len(iterates)):
        for j in range(means.size):
            old = iterates[sweep - 1, j]
            gradient = _column_dot(indptr, indices, values, j, residuals) - means[j] * total
            new = _minimiser(gradient + diagonal[j] * old, diagonal[j], l1[j], l2[j], positive)
            iterates[sweep, j] = new
            step = new - old
            if step != 0:
                total -= step * means[j]
                for k in range(uint64(indptr[j]), uint64(indptr[j + 1])):
                    i = uint32(indices[k])
                    residuals[i] -= step * values[k] * weights[i]


@kernel
def sweep_scores(
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    h: ndarray,
    shares: ndarray | None,
    residuals: ndarray,
    shifts: ndarray,
    diagonal: ndarray,
    l1: ndarray,
    l2: ndarray,
    beta: ndarray,
) -> None:
    """One sweep in place, over coefficients of shape (scores, columns), with the curvature h.

    A step in one of several scores moves the others' residuals too. That part is the same multiple
    of h for all of them, so it is carried in `shifts`. `shares` is h over its sum in each row.
    """
    for score in range(len(beta)):
        weights, own = h[score], residuals[score]
        for j in range(indptr.size - 1):
            start, stop, old = uint64(indptr[j]), uint64(indptr[j + 1]), beta[score, j]
            gradient = diagonal[score, j] * old
            for k in range(start, stop):
                i = uint32(indices[k])
                gradient += values[k] * (own[i] + weights[i] * shifts[i])
            new = _minimiser(gradient, diagonal[score, j], l1[score, j], l2[score, j], False)
            beta[score, j], step = new, new - old
            for k in range(start, stop if step != 0 else start):
                i = uint32(indices[k])
                own[i] -= step * values[k] * weights[i]
                if shares is not None:
                    shifts[i] += step * values[k] * shares[score, i]


@kernel
def _left_of_diagonal(packed: ndarray, j: int) -> ndarray:
    start = j * (j + 1) // 2
    return packed[start : start + j]


@kernel
def _dot(row: ndarray, vector: ndarray) -> float:
    total = 0.0
    for i in range(row.size):
        total += row[i] * vector[i]
    return total


@kernel
def _add_multiple(row: ndarray, amount: float, out: ndarray) -> None:
    if amount != 0:
        for i in range(row.size):
            out[i] += amount * row[i]


@kernel
def sweep_packed(
    packed: ndarray,
    correlations: ndarray,
    diagonal: ndarray,
    l1: ndarray,
    l2: ndarray,
    positive: bool,
    iterates: ndarray,
) -> None:
    """The same sweeps from the Gram matrix, reading its triangle once for each."""
    later = np.zeros(l1.size)  # for each j, Σ Gᵢⱼβᵢ over i > j
    for j in range(l1.size):
        _add_multiple(_left_of_diagonal(packed, j), iterates[0, j], later)
    for beta in iterates[1:]:
        for j in range(l1.size):
            row = _left_of_diagonal(packed, j)
            gradient = correlations[j] - _dot(row, beta) - later[j]
            beta[j], later[j] = _minimiser(gradient, diagonal[j], l1[j], l2[j], positive), 0.0
            _add_multiple(row, beta[j], later)


@kernel
def packed_times(packed: ndarray, diagonal: ndarray, columns: ndarray, vector: ndarray) -> ndarray:
    """G[columns, columns] vector, with the given diagonal."""
    whole, out = np.zeros(diagonal.size), np.zeros(diagonal.size)
    for slot, j in enumerate(columns):
        whole[j] = vector[slot]
    for j in columns:
        row = _left_of_diagonal(packed, j)
        out[j] += _dot(row, whole) + diagonal[j] * whole[j]
        _add_multiple(row, whole[j], out)
    return out[columns]
