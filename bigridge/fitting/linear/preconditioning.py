"""Preconditioners that treat the heaviest columns exactly, and the rest by their diagonal.

Sparse data is ill-conditioned because a few of its columns, H, are heavy.
Dual: M = E + U Λ Uᵀ, where U is H beside the unpenalised basis, whose part of Λ is infinite. E is α
plus the squared row norms of the other columns. Woodbury's identity inverts it.
Primal: M is the block of G + αI among H, and its diagonal elsewhere.
"""

from contextlib import nullcontext
from functools import partial

import numpy as np

from bigridge.core import progress
from bigridge.core.blas import blas_threads_at_most
from bigridge.fitting.linear.forms import Dual, Primal
from bigridge.fitting.linear.systems import Systems
from bigridge.linalg.preconditioners import Cholesky, block_jacobi, woodbury
from bigridge.operators.heavy import HeavyColumns

# A block's diagonal is raised by so many times its rounding, which keeps it positive definite.
SAFETY = 100
_NEGLIGIBLE_ALPHA = 1e-3  # over the typical eigenvalue of a wide matrix
_ONE_THREAD = range(64, 3000)  # sizes at which BLAS would start threads, and lose by them


def factor(gram: np.ndarray, shift: np.ndarray) -> Cholesky:
    with blas_threads_at_most(1) if len(gram) in _ONE_THREAD else nullcontext():
        return Cholesky(gram, shift)


def least_diagonal(squared_norms: np.ndarray, n_rows: int) -> np.ndarray | float:
    """A floor for the primal's diagonal, along the last axis.

    A wide matrix has the eigenvalue α at least p − n times over. Scaling all columns would scatter
    that cluster, so only the largest are brought down.
    """
    if (n_columns := squared_norms.shape[-1]) <= n_rows:
        return 0.0
    rank = n_columns - 1 - n_rows // 10
    return np.partition(squared_norms, rank)[..., [rank]]


class DualPreconditioner:
    """Building it takes one pass, the first time, and some sweeps over the heavy columns."""

    def __init__(self, form: Dual, systems: Systems, heavy: HeavyColumns) -> None:
        self._heavy, keys = heavy, systems.preconditioners()
        light = np.maximum(form.row_squares() - heavy.row_squares(), 0)
        built: dict[tuple[int, float], tuple[np.ndarray, Cholesky]] = {}
        for fold, alpha in dict.fromkeys(keys):
            if heavy.scale.size:
                progress.report("Preconditioning", len(built) / len(set(keys)))
            E = alpha + light * form.problem.weights.of(fold)
            built[fold, alpha] = E, self._capacitance(E, fold, SAFETY * form.resolution)
        self._of_system = dict(zip(systems.index, map(built.__getitem__, keys), strict=True))

    def _capacitance(self, E: np.ndarray, fold: int, rounding: float) -> Cholesky:
        gram, n_heavy = self._heavy.gram(1 / E, fold), self._heavy.scale.size
        shift = 1 + rounding * gram.diagonal()
        # Not quite zero, as a fold may not see all of the unpenalised basis.
        shift[n_heavy:] = rounding * gram.diagonal()[n_heavy:].max(initial=0) or 1.0
        return factor(gram, shift)

    def __call__(self, residuals: np.ndarray, systems: Systems) -> np.ndarray:
        diagonals, capacitances = zip(*map(self._of_system.__getitem__, systems.index), strict=True)
        times = partial(self._heavy.times, folds=systems.fold)
        transpose_times = partial(self._heavy.transpose_times, folds=systems.fold)
        return woodbury(residuals, diagonals, times, transpose_times, capacitances)


class PrimalPreconditioner:
    """Building it takes one pass, unless it is only the diagonal."""

    def __init__(self, form: Primal, systems: Systems, n_heavy: int) -> None:
        design, n = form.problem.design, form.problem.weights.n_weighted
        self._form, self._block = form, np.sort(design.columns.heavy[:n_heavy])
        # Only the plain iteration stays in the row space. Without a penalty to speak of, nothing
        # would bring the solution back to it, where the least norm is.
        self._least_alpha = _NEGLIGIBLE_ALPHA * design.columns.typical_eigenvalue * design.is_wide
        self._floor = least_diagonal(design.columns.squared_norms, n)
        systems = systems[systems.alpha > self._least_alpha]
        self._factors = self._factorise(systems) if n_heavy and len(systems) else {}

    def _factorise(self, systems: Systems) -> dict[int, Cholesky]:
        progress.report("Preconditioning", None)
        form, folds, keys = self._form, np.unique(systems.fold), systems.preconditioners()
        grams, built = dict(zip(folds, form.gram.dense(folds, self._block), strict=True)), {}
        for fold, alpha in dict.fromkeys(keys):
            shift = form.penalised(alpha) + SAFETY * form.resolution * form.diagonal(alpha)
            built[fold, alpha] = factor(grams[fold].copy(), shift[self._block])
        return {index: built[key] for index, key in zip(systems.index, keys, strict=True)}

    def _diagonal(self, alpha: float) -> np.ndarray | float:
        is_plain = alpha <= self._least_alpha
        return 1.0 if is_plain else np.maximum(self._form.diagonal(alpha), self._floor)

    def __call__(self, residuals: np.ndarray, systems: Systems) -> np.ndarray:
        diagonals = map(self._diagonal, systems.alpha)
        factors = map(self._factors.get, systems.index)
        return block_jacobi(residuals, diagonals, self._block, factors)
