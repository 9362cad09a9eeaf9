"""A direct solve of (G + αI)x = r, with G dense, for a small short side m.

Cholesky's method serves where α keeps the matrix safely positive definite. Elsewhere an
eigendecomposition gives the solution of least norm. Both are blind to the scale of each unknown.
Cost: one pass; m³/3 operations for each α and fold; about three more m × m arrays.
"""

import numpy as np
import scipy.linalg

from bigridge.core import progress
from bigridge.operators.problem import Lanes, System
from bigridge.solvers.accuracy import Accuracy, Correction, gram_rounding
from bigridge.solvers.loop import Allowance

MATRICES = 4


def correct_directly(
    system: System, lanes: Lanes, residuals: np.ndarray, accuracy: Accuracy, allowance: Allowance
) -> Correction:
    steps, sizes, done = np.empty_like(residuals), np.empty(len(lanes)), 0
    cutoff = gram_rounding(system)
    folds = np.unique(lanes.fold)
    progress.report(allowance.phase, 0.0, "forming the Gram matrix")
    for fold, gram in zip(folds, system.dense(folds), strict=True):
        for alpha in np.unique(lanes.alpha[lanes.fold == fold]):
            own = np.flatnonzero((lanes.fold == fold) & (lanes.alpha == alpha))
            penalty, scale = (
                system.penalty(lanes[own[:1]])[0],
                system.diagonal(lanes[own[:1]])[0] ** -0.5,
            )
            matrix = scale[:, None] * gram
            matrix *= scale
            matrix.flat[:: system.size + 1] += penalty * scale**2
            if np.min(penalty * scale**2) > 100 * cutoff:
                steps[own], sizes[own] = _by_cholesky(matrix, scale, residuals[own])
            else:
                noise = accuracy.noise(lanes[own])
                steps[own], sizes[own] = _least_norm(matrix, scale, residuals[own], cutoff, noise)
            done += own.size
            progress.report(allowance.phase, done / len(lanes), "factorising")
    allowance.used += 1
    return Correction(steps, sizes)


def _by_cholesky(matrix: np.ndarray, scale: np.ndarray, residuals: np.ndarray) -> Correction:
    factor = scipy.linalg.cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    steps = scipy.linalg.cho_solve(factor, (residuals * scale).T, check_finite=False).T * scale
    return Correction(steps, np.sqrt(np.abs(np.sum(steps * residuals, axis=1))))


def _least_norm(
    matrix: np.ndarray, scale: np.ndarray, residuals: np.ndarray, cutoff: float, noise: np.ndarray
) -> Correction:
    values, vectors = scipy.linalg.eigh(
        matrix.T, overwrite_a=True, check_finite=False, driver="evd"
    )
    cutoff *= max(1.0, values[-1])
    n_null = int(np.searchsorted(values, cutoff))
    null, kept = vectors[:, :n_null], vectors[:, n_null:]
    # The least norm is meant in the unscaled unknowns, so the null space is orthogonalised there.
    orthogonal = scipy.linalg.qr(scale[:, None] * null, mode="economic", check_finite=False)[0]

    def outside_null_space(vectors: np.ndarray) -> np.ndarray:
        return vectors - (vectors @ orthogonal) @ orthogonal.T

    parts = (outside_null_space(residuals) * scale) @ kept
    steps = outside_null_space((parts / values[n_null:]) @ kept.T * scale)
    # A residual above noise in a dropped direction means that the direction is real, but too
    # slight to resolve. The error that it leaves counts, so that the fit is not called converged.
    unresolved = np.maximum(np.abs((residuals * scale) @ null) - noise[:, None], 0)
    squares = np.sum(parts**2 / values[n_null:], axis=1) + np.sum(unresolved**2, axis=1) / cutoff
    return Correction(steps, np.sqrt(squares))
