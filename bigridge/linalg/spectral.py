"""Decompositions of a dense A that make (A + αC)⁻¹ almost free at every α, for a diagonal C.

(A + αC)⁻¹ = Vᵀ diag(1/(λ + αc)) V. With C = I, V holds A's eigenvectors. Otherwise, and where
unknowns differ wildly in scale, V diagonalises A and C together. Cost: about 10m³ operations.
"""

import numpy as np
import scipy.linalg


def eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rising eigenvalues, and eigenvectors as rows, in the matrix's own memory."""
    values, vectors = scipy.linalg.eigh(
        matrix.T, overwrite_a=True, check_finite=False, driver="evd"
    )
    return values, vectors.T


def joint_eigh(
    A: np.ndarray, C: np.ndarray, diagonal: np.ndarray, resolution: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """c and V such that V A Vᵀ = diag(1 − c) and V diag(C) Vᵀ = diag(c), and a condition number
    that multiplies the rounding of c.

    Scaling by `diagonal`, which is about that of A + diag(C), keeps the digits of small unknowns.
    Directions in which the scaled sum is below `resolution` are left out.
    """
    scale = diagonal**-0.5
    matrix = A * np.outer(scale, scale)
    matrix.flat[:: len(A) + 1] += C * scale**2
    values, whitening = eigh(matrix)
    kept = values > resolution * max(1.0, values[-1])
    whitening = whitening[kept] / np.sqrt(values[kept, None]) * scale
    del matrix
    c, rotation = eigh((whitening * C) @ whitening.T)
    return (
        np.clip(c, 0, 1),
        rotation @ whitening,
        values[-1] / values.min(initial=np.inf, where=kept),
    )


def interpolative_decomposition(rows: np.ndarray, tol: float) -> tuple[np.ndarray, np.ndarray]:
    """A few of the rows, and W such that Wᵀ rows[few] is within `tol` of `rows` in each entry."""
    Q, R, order = scipy.linalg.qr(rows.T, mode="economic", pivoting=True)
    count = 1
    while np.abs(Q[:, count:] @ R[count:]).max() > tol:
        count += 1
    W = scipy.linalg.solve_triangular(R[:count, :count], R[:count])
    return order[:count], W[:, np.argsort(order)]
