"""Iterative refinement, which ends every solve and says how good the answer is.

`tol` promises fitted values within tol·‖y‖ of the exact fit's. Take a residual afresh; if its bound
misses that, solve for a correction and repeat. In the dual that is all.

The primal may have no bound, or rounding may keep it from falling. Then the size of the last
correction stands in for it, as that is the error of the solution before it. But an error along a
tiny singular value hardly shows in the residual. So a correction counts as such evidence only if
it is whole, which means that it left nothing but rounding.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bigridge.core import progress
from bigridge.core.checkpoint import Checkpoint
from bigridge.fitting.iteration import Iterations, Outcome, iterate
from bigridge.fitting.linear.forms import Equations, Evaluation, Form
from bigridge.fitting.linear.rounding import gradient_noise
from bigridge.fitting.linear.systems import PerSystem, Systems
from bigridge.linalg.cg import CGState, conjugate_gradients
from bigridge.linalg.direct import Solution, solve_dense
from bigridge.linalg.vectors import EPSILON, axpy, norms, take, zeros

Preconditioner = Callable[[np.ndarray, Systems], np.ndarray]

TINY = 1e-150  # stands in for a norm or a goal of zero, so that it can be divided by
MARGIN = 0.95  # iterations aim a little under `tol`, so that the fresh residual meets it too
# An updated residual drifts from the true one, so after this gain a fresh one is taken.
MOST_GAIN = 1e-10
_MOST_IDLE = 2  # outer iterations in which neither the bound nor the correction is halved


@dataclass
class Solutions(PerSystem):
    systems: Systems
    x: np.ndarray
    coordinates: np.ndarray  # see `Evaluation` for these three
    norms: np.ndarray
    squares: np.ndarray
    errors: np.ndarray  # of the fitted values, over ‖y‖


@dataclass
class Refinement:
    """The state between corrections. Errors, and what they are made of, are over ‖y‖."""

    systems: Systems
    tol: float
    x: np.ndarray
    evaluation: Evaluation
    bounds: np.ndarray
    corrections: np.ndarray  # the size of the last one
    rounding: np.ndarray  # of the predictions
    errors: np.ndarray
    idle: np.ndarray
    outer_iterations: int = 0

    @property
    def goals(self) -> np.ndarray:
        """What rounding leaves of `tol`. If that is nothing, β is still worth getting right."""
        return np.where(self.rounding < self.tol, self.tol - self.rounding, self.tol)

    @property
    def unfinished(self) -> np.ndarray:
        return np.flatnonzero((self.errors > self.goals) & (self.idle < _MOST_IDLE))

    def solutions(self) -> Solutions:
        found, errors = self.evaluation, self.errors + self.rounding
        return Solutions(
            self.systems, self.x, found.coordinates, found.norms, found.squares, errors
        )

    def outcome(self, iterations: Iterations, solver: str) -> Outcome:
        worst = np.argmax(self.errors + self.rounding)
        error, rounding = self.errors[worst], self.rounding[worst]
        cause = "predictions" if rounding > max(error, self.tol / 2, 1e-12) else iterations.cause
        return Outcome(float(error + rounding), iterations.used, solver, cause)


def y_norms(equations: Equations, systems: Systems) -> np.ndarray:
    return np.maximum(equations.problem.y_norms[systems.fold, systems.target], TINY)


def error_bounds(equations: Equations, systems: Systems, residual_norms: np.ndarray) -> np.ndarray:
    """Infinite where there is no bound, unless the residual is zero."""
    factors = np.where(residual_norms > 0, equations.bound_factors(systems.alpha), 0)
    return factors * residual_norms / y_norms(equations, systems)


def residual_goals(equations: Equations, systems: Systems, tol: np.ndarray | float) -> np.ndarray:
    """The norm of a residual at which its bound meets `tol`."""
    allowed = MARGIN * np.maximum(tol, EPSILON) * y_norms(equations, systems)
    return np.maximum(allowed / equations.bound_factors(systems.alpha), TINY)


def begin(
    equations: Equations, systems: Systems, start: np.ndarray | None, tol: float
) -> Refinement:
    """From `start`, which corrections then improve in place, or from zero."""
    count = len(systems)
    if start is None:
        distinct, rhs_of = systems.distinct_rhs()
        x, evaluation = zeros(count, equations.size), equations.evaluate(None, distinct)[rhs_of]
        rounding = np.zeros(count)
    else:
        x, evaluation = start, equations.evaluate(start, systems)
        rounding = _rounding(equations, x, evaluation, systems)
    bounds = error_bounds(equations, systems, norms(evaluation.residuals))
    # A descent from zero is never further from the fit than zero is.
    errors = np.minimum(bounds, 1.0 if equations.is_primal else np.inf)
    unknown, idle = np.full(count, np.inf), np.zeros(count, int)
    return Refinement(systems, tol, x, evaluation, bounds, unknown, rounding, errors, idle)


def refine_by_cg(
    equations: Equations,
    state: Refinement,
    precondition: Preconditioner,
    iterations: Iterations,
    checkpoint: Checkpoint,
) -> Iterations:
    while state.unfinished.size:
        with checkpoint.part(f"correction {state.outer_iterations}") as part:
            correction, is_finished = _correct_by_cg(
                equations, state, precondition, iterations, part
            )
        _apply(equations, state, correction, was_cut_short=not is_finished)
        del correction
        if iterations.is_over:
            break
        checkpoint.offer()
    return iterations


def _correct_by_cg(
    equations: Equations,
    state: Refinement,
    precondition: Preconditioner,
    iterations: Iterations,
    checkpoint: Checkpoint,
) -> tuple[Solution, bool]:
    """Iterate until the bound would meet `tol`, or the residual is down to its rounding."""
    active = state.unfinished
    systems, residuals = state.systems[active], state.evaluation.residuals
    goals, floors = residual_goals(equations, systems, state.goals[active]), np.zeros(active.size)
    scales = np.ones(equations.size)
    if equations.is_primal:
        scales = 1 / equations.diagonal(systems.alpha.min())
        floors = _floors(equations, systems)

    def scaled_norms(r: np.ndarray) -> np.ndarray:
        """Norms in which each entry has the same rounding."""
        return np.sqrt(np.einsum("sm,sm,m->s", r, r, scales))

    stops = np.maximum(np.maximum(floors, MOST_GAIN * scaled_norms(residuals)[active]), TINY)

    def distance(r: np.ndarray, which: np.ndarray) -> np.ndarray:
        scaled = scaled_norms(r)
        plain = norms(r) if equations.is_primal else scaled
        return np.minimum(plain / goals[which], scaled / stops[which])

    def product(p: np.ndarray, which: np.ndarray) -> np.ndarray:
        products = equations.times(p, systems.fold[which])
        axpy(systems.alpha[which], equations.penalised(p), products, np.arange(which.size))
        return products

    cg = checkpoint.keep("cg", lambda: CGState.at_zero(residuals[active]))
    steps = conjugate_gradients(product, lambda r, k: precondition(r, systems[k]), distance, cg)
    is_finished = iterate(steps, iterations, checkpoint)
    is_whole = (norms(cg.r) <= goals) | (scaled_norms(cg.r) <= floors)
    return Solution(cg.x, cg.xb, is_whole), is_finished


def refine_directly(
    form: Form, state: Refinement, iterations: Iterations, checkpoint: Checkpoint
) -> Iterations:
    if not state.unfinished.size:
        return iterations
    progress.report(iterations.phase, 0.0, "forming the Gram matrix")
    gram_of = form.dense(np.unique(state.systems.fold[state.unfinished]))
    while state.unfinished.size and not iterations.is_over:
        correction = _correct_directly(form, state, gram_of, iterations.phase)
        _apply(form, state, correction, was_cut_short=False)
        iterations.used += 1
        checkpoint.offer()
    return iterations


def _correct_directly(
    form: Form, state: Refinement, gram_of: Callable[[int], np.ndarray], phase: str
) -> Solution:
    active, done = state.unfinished, 0
    systems = state.systems[active]
    x = zeros(active.size, form.size)
    xb, is_whole = np.zeros(active.size), np.zeros(active.size, bool)
    for fold in np.unique(systems.fold):
        gram = gram_of(fold)
        for alpha in np.unique(systems.alpha[systems.fold == fold]):
            same = np.flatnonzero((systems.fold == fold) & (systems.alpha == alpha))
            x[same], xb[same], is_whole[same] = solve_dense(
                gram,
                form.penalised(alpha),
                state.evaluation.residuals[active[same]],
                diagonal=form.diagonal(alpha),
                resolution=form.resolution,
                noise=_noise(form, systems[same]),
            )
            done += same.size
            progress.report(phase, done / active.size, "factorising")
    return Solution(x, xb, is_whole)


def _apply(
    equations: Equations, state: Refinement, correction: Solution, *, was_cut_short: bool
) -> None:
    """Add the correction, and judge the result by a fresh residual."""
    active = state.unfinished
    axpy(np.ones(active.size), correction.x, state.x, active)
    systems, x = state.systems[active], take(state.x, active)
    state.evaluation[active] = evaluation = equations.evaluate(x, systems)
    bounds = error_bounds(equations, systems, norms(evaluation.residuals))
    sizes = np.sqrt(correction.xb) / y_norms(equations, systems)

    bound_fell = bounds < state.bounds[active] / 2
    errors = bounds
    # A small dual residual can hide a large error, so the dual is only ever judged by its bound.
    if equations.is_primal:
        sizes += _unseen(equations, x, systems)
        # While the bound falls it is worth waiting for. Short of evidence, the last error stands.
        is_evidence = correction.is_whole & ~bound_fell
        errors = np.minimum(bounds, np.where(is_evidence, sizes, state.errors[active]))
    has_gained = bound_fell | (sizes < state.corrections[active] / 2) | was_cut_short
    state.bounds[active], state.corrections[active], state.errors[active] = bounds, sizes, errors
    state.rounding[active] = _rounding(equations, x, evaluation, systems)
    state.idle[active] += ~has_gained
    state.outer_iterations += 1


def _rounding(
    equations: Equations, x: np.ndarray, evaluation: Evaluation, systems: Systems
) -> np.ndarray:
    """Over ‖y‖. A constant target is predicted exactly."""
    scales = equations.problem.y_norms[systems.fold, systems.target]
    rounding = equations.rounding(x, evaluation.coordinates, systems)
    return np.divide(rounding, scales, np.zeros(len(systems)), where=scales > 0)


def _unseen(equations: Equations, x: np.ndarray, systems: Systems) -> np.ndarray:
    """The error, over ‖y‖, that can hide under a residual's rounding.

    It is that rounding over the least singular value. Coefficients that are large beside y show
    how small that value is.
    """
    scales = y_norms(equations, systems)
    growth = np.sqrt(np.einsum("sm,sm,m->s", x, x, equations.diagonal(0))) / scales
    return _floors(equations, systems) / scales * np.maximum(growth, 1)


def _floors(equations: Equations, systems: Systems) -> np.ndarray:
    """The rounding error in the norm of a residual, once columns have unit length."""
    return _noise(equations, systems) * (1 + equations.problem.design.entries_a_row) ** 0.5


def _noise(equations: Equations, systems: Systems) -> np.ndarray:
    """The rounding error in one entry of a residual, once columns have unit length."""
    return gradient_noise(equations.problem.design.n_rows) * y_norms(equations, systems)
