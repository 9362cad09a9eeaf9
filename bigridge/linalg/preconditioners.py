"""Cheap inverses: of matrices that are diagonal but for a small block, or a term of low rank.

Each function gives M⁻¹r for several residuals, and each residual may have an M of its own.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import scipy.linalg
from scipy.linalg.blas import dtrsv

Product = Callable[[np.ndarray], np.ndarray]


class Cholesky:
    """The factor of A + diag(shift), which it builds in A's memory."""

    def __init__(self, A: np.ndarray, shift: np.ndarray) -> None:
        A.flat[:: len(A) + 1] += shift
        self._L, _ = scipy.linalg.cho_factor(A.T, lower=True, overwrite_a=True, check_finite=False)

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        """For one vector, these routines are twice as fast as LAPACK's, and start no threads."""
        if rhs.size == 0:
            return rhs
        return dtrsv(self._L, dtrsv(self._L, rhs, lower=True), lower=True, trans=True)


def block_jacobi(
    residuals: np.ndarray,
    diagonals: Iterable[np.ndarray | float],
    block: np.ndarray,
    factors: Iterable[Cholesky | None],
) -> np.ndarray:
    """M is diagonal, except among the unknowns in `block`, where it has a factor if any."""
    out = np.empty_like(residuals)
    for r, z, diagonal, factor in zip(residuals, out, diagonals, factors, strict=True):
        np.divide(r, diagonal, out=z)
        if factor is not None:
            z[block] = factor.solve(r[block])
    return out


def woodbury(
    residuals: np.ndarray,
    inverses: Sequence[Product],
    times_U: Product,
    times_U_transposed: Product,
    capacitances: Sequence[Cholesky],
) -> np.ndarray:
    """M = E + U Λ Uᵀ, so M⁻¹r = E⁻¹(r − U C⁻¹UᵀE⁻¹r), with the capacitance C = Λ⁻¹ + UᵀE⁻¹U."""
    out = np.empty_like(residuals)
    for r, z, over_E in zip(residuals, out, inverses, strict=True):
        z[:] = over_E(r)
    small = times_U_transposed(out)
    for vector, C in zip(small, capacitances, strict=True):
        vector[:] = C.solve(vector)
    np.subtract(residuals, times_U(small), out=out)
    for z, over_E in zip(out, inverses, strict=True):
        z[:] = over_E(z)
    return out
