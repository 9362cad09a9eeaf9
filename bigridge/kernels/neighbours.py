"""A small ridge regression for each of some target columns, on its neighbours.

Target t has the neighbours `indices[indptr[t]:indptr[t + 1]]`. Its equations are `packed[t]`, the
lower triangle of their Gram matrix row after row, and its entries of `rhs`.
"""

import numpy as np
from numpy import ndarray, uint32, uint64

from bigridge.kernels.jit import kernel


@kernel
def fill_equations(
    gram: tuple,
    first: int,
    uses: tuple,
    indptr: ndarray,
    indices: ndarray,
    targets: ndarray,
    packed: ndarray,
    rhs: ndarray,
) -> None:
    """Copy what the equations need from a Gram matrix's lower triangle, from row `first` on.

    `uses` has a row for each column, with the targets that use it and its place in their lists.
    The targets are consecutive, and each one's neighbours rise.
    """
    (starts, columns, values), (use_starts, users, places) = gram, uses
    row = np.zeros(use_starts.size - 1, packed.dtype)
    for i in range(starts.size - 1):
        own = first + i - targets[0]
        is_target = 0 <= own < targets.size
        if use_starts[first + i] == use_starts[first + i + 1] and not is_target:
            continue
        for k in range(uint64(starts[i]), uint64(starts[i + 1])):
            row[uint32(columns[k])] = values[k]
        for use in range(use_starts[first + i], use_starts[first + i + 1]):
            t, a = users[use], places[use]
            neighbours, out = indices[indptr[t] :], packed[t, a * (a + 1) // 2 :]
            for b in range(uint64(a + 1)):
                out[b] = row[uint32(neighbours[b])]
            if t < own:
                rhs[indptr[t] + a] = row[targets[t]]
        if is_target:
            for k in range(indptr[own], indptr[own + 1]):
                if indices[k] < first + i:
                    rhs[k] = row[indices[k]]
        for k in range(uint64(starts[i]), uint64(starts[i + 1])):
            row[uint32(columns[k])] = 0


@kernel
def solve_equations(indptr: ndarray, packed: ndarray, penalties: ndarray, rhs: ndarray) -> None:
    """`rhs` becomes the solutions. Like it, `penalties` has an entry for each neighbour."""
    for t in range(indptr.size - 1):
        x = rhs[indptr[t] : indptr[t + 1]]
        if x.size == 0:
            continue
        matrix, position = np.empty((x.size, x.size)), 0
        for a in range(x.size):
            for b in range(a + 1):
                matrix[a, b] = matrix[b, a] = packed[t, position]
                position += 1
            matrix[a, a] += penalties[indptr[t] + a]
        R = np.linalg.cholesky(matrix).T
        for a in range(x.size):
            x[a] /= R[a, a]
            for b in range(a + 1, x.size):
                x[b] -= R[a, b] * x[a]
        for a in range(x.size - 1, -1, -1):
            total = x[a]
            for b in range(a + 1, x.size):
                total -= R[a, b] * x[b]
            x[a] = total / R[a, a]
