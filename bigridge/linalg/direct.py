"""A direct solve of (A + diag(shift))x = b, for a dense and positive semidefinite A.

Cholesky's method serves where the shift keeps the matrix safely definite. Elsewhere an
eigendecomposition gives the solution of least norm. Both are blind to the scale of each unknown.
Cost: m³/3 operations, or about 10m³; one more m × m array, or four.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from bigridge.linalg.spectral import eigh
from bigridge.linalg.vectors import dots


class Solution(NamedTuple):
    x: np.ndarray
    xb: np.ndarray  # xᵀb, which is also the square of x's norm under the matrix
    is_whole: np.ndarray  # whether all that is left of b is rounding


def solve_dense(
    A: np.ndarray,
    shift: np.ndarray,
    rhs: np.ndarray,
    *,
    diagonal: np.ndarray,
    resolution: float,
    noise: np.ndarray,
) -> Solution:
    """Unknowns are first scaled so that `diagonal`, which is about the matrix's, becomes 1.

    After that scaling, an eigenvalue below `resolution` times the largest is lost in rounding, and
    so is a component of a right-hand side that is below its `noise`.
    """
    scale = diagonal**-0.5
    matrix = scale[:, None] * A
    matrix *= scale
    matrix.flat[:: len(A) + 1] += shift * scale**2
    if np.min(shift * scale**2) <= 100 * resolution:
        return _least_norm(matrix, scale, rhs, resolution, noise)
    factor = scipy.linalg.cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    x = scipy.linalg.cho_solve(factor, (rhs * scale).T, check_finite=False).T * scale
    return Solution(x, np.abs(dots(x, rhs)), np.ones(len(rhs), bool))


def _least_norm(
    matrix: np.ndarray, scale: np.ndarray, rhs: np.ndarray, resolution: float, noise: np.ndarray
) -> Solution:
    values, vectors = eigh(matrix)
    n_null = int(np.searchsorted(values, resolution * max(1.0, values[-1])))
    null, kept, values = vectors[:n_null], vectors[n_null:], values[n_null:]
    # The least norm is meant in the unscaled unknowns, so the null space is orthogonalised there.
    orthogonal = scipy.linalg.qr((null * scale).T, mode="economic", check_finite=False)[0]

    def outside_null_space(vectors: np.ndarray) -> np.ndarray:
        return vectors - (vectors @ orthogonal) @ orthogonal.T

    components = (outside_null_space(rhs) * scale) @ kept.T
    x = outside_null_space((components / values) @ kept * scale)
    # A component above the noise in a dropped direction means that the direction is real. Its
    # eigenvalue may be any amount below the resolution, so nothing bounds what x lacks there.
    is_whole = np.abs((rhs * scale) @ null.T).max(axis=1, initial=0) <= noise
    return Solution(x, dots(components, components / values), is_whole)
