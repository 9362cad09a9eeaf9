"""Preconditioners that treat the heaviest columns exactly, and the rest by their diagonal.

Sparse data is ill-conditioned because a few of its columns, H, are heavy.
Dual: M = E + U Λ Uᵀ, where U is H beside the unpenalised basis, whose part of Λ is infinite. E is α
plus the squared row norms of the other columns. Woodbury's identity inverts it.
Primal: M is the block of G + αI among H, and its diagonal elsewhere.

A Newton step on another loss has the same, with that loss's curvature as the weights.
"""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from bigridge.core import progress
from bigridge.core.blas import blas_threads_at_most
from bigridge.engine import vec
from bigridge.fitting.linear.forms import Dual, Primal
from bigridge.fitting.linear.inner import Preconditioner
from bigridge.fitting.linear.likelihood import Hessian, balanced
from bigridge.fitting.linear.objective import Quadratic
from bigridge.fitting.linear.systems import Systems
from bigridge.linalg.preconditioners import Cholesky, block_jacobi, woodbury
from bigridge.operators.curvature import effective_rows
from bigridge.operators.heavy import HeavyColumns

# A block's diagonal is raised by so many times its rounding, which keeps it positive definite.
_SAFETY = 100
_NEGLIGIBLE_ALPHA = 1e-3  # over the typical eigenvalue of a wide matrix
_ONE_THREAD = range(64, 3000)  # sizes at which BLAS would start threads, and lose by them


def preconditioner_for(
    n_heavy: int, heavy: Callable[[], HeavyColumns], quadratic: Quadratic, systems: Systems
) -> Preconditioner:
    """`heavy` gives the copy of the columns, for the forms that read one."""
    if isinstance(quadratic, Dual):
        return _DualPreconditioner(quadratic, systems, heavy())
    columns = quadratic.problem.design.columns.heavy[:n_heavy]
    if isinstance(quadratic, Hessian):
        systems = replace(systems, fold=_lenders(systems))
        grams = (heavy().gram(quadratic.curvature[fold]) for fold in np.unique(systems.fold))
        return _PrimalPreconditioner(quadratic, systems, quadratic.positions_of(columns), grams)
    assert isinstance(quadratic, Primal)
    return primal_preconditioner(quadratic, systems, n_heavy)


def _lenders(systems: Systems) -> np.ndarray:
    """Fits at nearby penalties curve alike, so the middle one lends its block to the others."""
    anchors = systems.anchors()
    keys = list(zip(systems.split, systems.target, anchors, strict=True))
    furthest_first = np.argsort(-np.abs(systems.alpha - anchors), kind="stable")
    lenders = {keys[k]: systems.fold[k] for k in furthest_first}
    return np.array([lenders[key] for key in keys])


def primal_preconditioner(form: Primal, systems: Systems, n_heavy: int) -> Preconditioner:
    """Building it takes one pass, unless it is only the diagonal or the Gram matrix is held."""
    design = form.problem.design
    # Only the plain iteration stays in the row space. Without a penalty to speak of, nothing
    # would bring the solution back to it, where the least norm is.
    least_alpha = _NEGLIGIBLE_ALPHA * design.columns.typical_eigenvalue * design.is_wide
    block, systems = np.sort(design.columns.heavy[:n_heavy]), systems[systems.alpha > least_alpha]
    grams = form.gram.dense(np.unique(systems.fold), block) if block.size and len(systems) else []
    return _PrimalPreconditioner(form, systems, block, grams, least_alpha)


def _factor(gram: np.ndarray, shift: np.ndarray) -> Cholesky:
    with blas_threads_at_most(1) if len(gram) in _ONE_THREAD else nullcontext():
        return Cholesky(gram, shift)


class _DualPreconditioner:
    """Building it takes one pass, the first time, and some readings of the heavy columns."""

    def __init__(self, form: Dual, systems: Systems, heavy: HeavyColumns) -> None:
        self._heavy, self._weights, keys = heavy, form.problem.weights, systems.preconditioners()
        light = vec.settled(np.maximum(form.row_squares() - heavy.row_squares(), 0))
        built: dict[tuple[int, float], tuple[Callable, Cholesky]] = {}
        for fold, alpha in dict.fromkeys(keys):
            if heavy.scale.size and form.problem.loss is None:
                progress.report("Preconditioning", len(built) / len(set(keys)))
            w = self._weights.of(fold).reshape(-1, light.size)
            E = vec.settled(alpha + light * w)
            capacitance = self._capacitance(w / E, _SAFETY * form.resolution)
            built[fold, alpha] = self._weights.dividing_by(E.ravel(), fold), capacitance
        self._of_system = dict(zip(systems.index, map(built.__getitem__, keys), strict=True))

    def _capacitance(self, weights: np.ndarray, rounding: float) -> Cholesky:
        gram, n_heavy = self._heavy.gram(weights), self._heavy.scale.size
        sizes = np.abs(gram.diagonal()).reshape(len(weights), -1)
        shift = 1 + rounding * sizes
        # Not quite zero, as a fold may not see all of the unpenalised basis.
        shift[:, n_heavy:] = rounding * sizes[:, n_heavy:].max(initial=0) or 1.0
        return _factor(gram, shift.ravel())

    def __call__(self, residuals: np.ndarray, systems: Systems) -> np.ndarray:
        inverses, capacitances = zip(*map(self._of_system.__getitem__, systems.index), strict=True)
        heavy, weights, count = self._heavy, self._weights, len(systems)

        def times(coefficients: np.ndarray) -> np.ndarray:
            values = heavy.times(coefficients.reshape(count * weights.n_scores, -1))
            return weights.weigh(values.reshape(count, -1), systems.fold)

        def transpose_times(vectors: np.ndarray) -> np.ndarray:
            weighted = weights.weigh(vectors, systems.fold).reshape(count * weights.n_scores, -1)
            return heavy.transpose_times(weighted).reshape(count, -1)

        return woodbury(residuals, inverses, times, transpose_times, capacitances)


class _PrimalPreconditioner:
    """`grams` are among the unknowns in `block`, for each fold in rising order, or none at all."""

    def __init__(
        self,
        form: Quadratic,
        systems: Systems,
        block: np.ndarray,
        grams: Iterable[np.ndarray],
        least_alpha: float = -1.0,
    ) -> None:
        self._form, self._block, self._least_alpha = form, block, least_alpha
        keys, built = systems.preconditioners(), {}
        for fold, gram in zip(np.unique(systems.fold), grams, strict=False):
            for alpha in {alpha for its_fold, alpha in keys if its_fold == fold}:
                rounding = form.resolution * form.diagonal(alpha, fold)
                shift = form.penalised(alpha) + _SAFETY * rounding
                built[fold, alpha] = _factor(gram.copy(), shift[block])
        self._factors = dict(zip(systems.index, map(built.get, keys), strict=True))
        self._floors: dict[int, float] = {}

    def _floor(self, fold: int) -> float:
        """For the diagonal.

        A wide matrix has the eigenvalue α at least p − n times over. Scaling all columns would
        scatter that cluster, so only the largest are brought down.
        """
        problem = self._form.problem
        n_columns, n_rows = problem.design.n_columns, problem.weights.n_weighted
        if isinstance(self._form, Hessian):  # Rows that are fitted with confidence hardly count.
            n_rows = min(n_rows, effective_rows(self._form.curvature[fold]))
        if n_columns <= n_rows:
            return 0.0
        diagonal = self._form.diagonal(1e-300, fold)
        sample = vec.thinned(diagonal)
        rank = problem.n_scores * (n_columns - 1 - n_rows // 10) * sample.size // diagonal.size
        return float(np.partition(sample, rank)[rank])

    def _diagonal(self, alpha: float, fold: int) -> np.ndarray | float:
        if alpha <= self._least_alpha:
            return 1.0
        if fold not in self._floors:
            self._floors[fold] = self._floor(fold)
        return np.maximum(self._form.diagonal(alpha, fold), self._floors[fold])

    def __call__(self, residuals: np.ndarray, systems: Systems) -> np.ndarray:
        diagonals = map(self._diagonal, systems.alpha, systems.fold)
        factors = map(self._factors.get, systems.index)
        solved = block_jacobi(residuals, diagonals, self._block, factors)
        return balanced(solved, self._form.problem.n_scores)
