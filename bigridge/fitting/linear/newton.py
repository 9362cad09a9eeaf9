"""Newton's method: the one outer loop, which says how good its answer is.

Take a fresh gradient. If the bound that it gives misses `tol`, solve for a step and repeat. A
quadratic loss takes one step, and any more are iterative refinement. Other losses, and searches for
α, solve each step only as exactly as it needs (Dembo, Eisenstat and Steihaug 1982).

The primal may have no bound, or rounding may keep it from falling. Then the size of the last step
stands in for it, as that is the error of the point before it. But an error along a tiny singular
value hardly shows in the gradient. So a step counts as such evidence only if it is exact, which
means that its solve left nothing but rounding.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bigridge.core.checkpoint import Work
from bigridge.fitting.iteration import Iterations, Outcome, Settings
from bigridge.fitting.linear.objective import TINY, Objective, Points, Quadratic, y_norms
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.systems import Solutions, Systems
from bigridge.linalg.cg import CGState
from bigridge.linalg.vectors import EPSILON, norms

MARGIN = 0.95  # A step aims a little under `tol`, so that the fresh gradient meets it too.
_CURVED_MARGIN = 0.3  # The same where the Hessian changes along the step.
# An updated residual drifts from the true one, so after this gain a fresh one is taken.
MOST_GAIN = 1e-10
_GAIN = 0.1  # that is asked of each step of a search, and at least of any other
_FORCING = 0.75  # The gain that is asked of a step is its size to this power.
_MOST_INNER = 2000  # iterations for one step, on a loss that curves
_SHORT_STEP = 0.3  # a multiple of Newton's, after which a small change in a loss says nothing
_MOST_IDLE = 2  # steps that gain nothing above rounding

# Given some systems, their held-out losses and their errors, which of them are known well enough.
# A loss is NaN if there is no news of it.
Judge = Callable[[Systems, np.ndarray, np.ndarray], np.ndarray]
Receive = Callable[[Solutions, Outcome], None]


class Request(NamedTuple):
    """A solve may end at either of these."""

    goals: np.ndarray  # for the residual's norm
    gains: np.ndarray  # in that norm, once columns have unit length


class Steps(NamedTuple):
    x: np.ndarray
    squares: np.ndarray  # of their norms under the Hessian
    is_exact: np.ndarray
    was_cut_short: bool = False


@dataclass
class Newton:
    """The state of a batch. Systems leave it as they finish."""

    points: Points
    iterations: Iterations  # of the inner solver
    most_steps: int | None  # None for a quadratic loss, whose limit is on those iterations
    steps: int = 0
    cg: CGState | None = None  # within a step

    @classmethod
    def at(
        cls, objective: Objective, points: Points, settings: Settings, used: int = 0
    ) -> "Newton":
        # A descent from zero is never further from the fit than zero is.
        points.solutions.errors = np.minimum(points.bounds, 1 if objective.is_primal else np.inf)
        if objective.problem.loss is None:
            return cls(points, Iterations.of_cg(settings, used), None)
        return cls(points, Iterations(settings.phase, _MOST_INNER, settings.tol), settings.max_iter)

    @property
    def is_over(self) -> bool:
        if self.most_steps is None:
            return self.iterations.is_over
        return self.steps >= self.most_steps


Inner = Callable[[Quadratic, Systems, Request, Newton], Work[Steps]]


def minimise(
    objective: Objective, inner: Inner, state: Newton, receive: Receive, judge: Judge | None = None
) -> Work[None]:
    """Hand over each system as it finishes. Any that meet the limit stay in `state`."""
    if state.steps == 0 and state.cg is None:
        _hand_over_finished(state, receive, judge, is_moving=False)
    while len(points := state.points) and (state.cg or not state.is_over):
        quadratic, systems = objective.quadratic(points)
        request = _request(objective, quadratic, systems, points, judge is not None)
        steps = yield from inner(quadratic, systems, request, state)
        sizes = _sizes(objective, quadratic, systems, points, steps)
        del quadratic
        state.points, lengths, has_fallen = objective.after(points, steps.x)
        # A rough step need not show a gain, until so many would have left only rounding.
        is_loose = (request.gains ** (1 + state.steps) > MOST_GAIN) & (state.most_steps is None)
        _assess(state.points, points, sizes, steps, has_fallen | is_loose)
        del points, steps
        state.steps += 1
        if state.most_steps is not None:
            state.iterations.limit = state.iterations.used + _MOST_INNER
        _hand_over_finished(state, receive, judge, is_moving=lengths > _SHORT_STEP)
        yield


def _request(
    objective: Objective, quadratic: Quadratic, systems: Systems, points: Points, is_search: bool
) -> Request:
    is_curved = objective.problem.loss is not None
    allowed = (_CURVED_MARGIN if is_curved else MARGIN) * np.maximum(points.goals, EPSILON)
    goals = np.maximum(norms(points.residuals) * allowed / points.bounds, TINY)
    if is_search or not is_curved:
        is_rough = is_search & (points.idle == 0)
        return Request(goals, np.where(is_rough, search_gain(objective.problem), MOST_GAIN))
    sizes = scaled_norms(points.residuals, scales_of(quadratic, systems))
    sizes = np.minimum(sizes / y_norms(objective.problem, points.systems), points.solutions.errors)
    # After a step that gained nothing or hardly moved, only an exact one can show more.
    is_last = (points.idle > 0) | (points.sizes < points.goals)
    return Request(goals, np.where(is_last, MOST_GAIN, np.clip(sizes**_FORCING, 1e-8, _GAIN)))


def search_gain(problem: Problem) -> float:
    """With the Gram matrix at hand, iterations take no pass and only a fresh gradient does."""
    return _GAIN if problem.held_gram is None else _GAIN**2


def scales_of(quadratic: Quadratic, systems: Systems) -> list[Any]:
    """For each system, the weights of a norm in which each entry has the same rounding."""
    if not quadratic.is_primal:
        return [None] * len(systems)
    if isinstance(quadratic, Objective):  # Its folds share one diagonal.
        return [1 / quadratic.diagonal(systems.alpha.min())] * len(systems)
    return [1 / diagonal for diagonal in map(quadratic.diagonal, systems.alpha, systems.fold)]


def scaled_norms(vectors: np.ndarray, scales: list[Any]) -> np.ndarray:
    if scales[0] is None:
        return norms(vectors)
    return np.sqrt([np.einsum("m,m,m", v, v, w) for v, w in zip(vectors, scales, strict=True)])


def _sizes(
    objective: Objective, quadratic: Quadratic, systems: Systems, points: Points, steps: Steps
) -> np.ndarray:
    """Of the steps. In the primal, what can hide under a gradient's rounding is added.

    That is the rounding over the least singular value. Coefficients that are large beside y show
    how small that value is.
    """
    scales = y_norms(objective.problem, points.systems)
    sizes = np.sqrt(steps.squares) / scales
    if objective.is_primal and objective.problem.loss is None:
        x = points.solutions.x + steps.x
        growth = np.sqrt(np.einsum("sm,sm,m->s", x, x, quadratic.diagonal(0))) / scales
        sizes += quadratic.floors(systems) / scales * np.maximum(growth, 1)
    return sizes


def _assess(
    points: Points, before: Points, sizes: np.ndarray, steps: Steps, has_gained: np.ndarray
) -> None:
    """Find the errors after a step, and whether it was of any use."""
    bound_fell = points.bounds < before.bounds / 2
    # A small dual step can hide a large error, so the dual is only ever judged by its bound.
    if points.solutions.is_primal[0]:
        # While the bound falls it is worth waiting for. Short of evidence, the last error stands.
        estimates = np.where(steps.is_exact & ~bound_fell, sizes, before.solutions.errors)
        points.solutions.errors = np.minimum(points.bounds, estimates)
    has_gained = has_gained | bound_fell | (sizes < before.sizes / 2) | steps.was_cut_short
    points.sizes, points.idle = sizes, before.idle + ~has_gained


def _hand_over_finished(
    state: Newton, receive: Receive, judge: Judge | None, *, is_moving: np.ndarray | bool
) -> None:
    points = state.points
    if not len(points):
        return
    found = points.solutions
    is_met = found.errors <= points.goals
    if judge is not None:
        is_met |= judge(points.systems, found.losses, found.errors) & is_moving
    if (is_finished := is_met | (points.idle >= _MOST_IDLE)).any():
        state.points = points[~is_finished]
        # The residuals are long, and are not worth copying.
        finished = replace(points, residuals=points.bounds).where(is_finished)
        hand_over(state, finished, receive, is_met[is_finished])


def hand_over(
    state: Newton, points: Points, receive: Receive, is_met: np.ndarray | bool = False
) -> None:
    """The outcome is of those whose error the user is told, or that fell short."""
    found, systems = points.solutions, points.systems
    errors = found.errors + points.rounding
    counted = np.where(systems.is_certified | ~np.asarray(is_met), errors, 0)
    worst = counted.argmax()
    is_rounded = points.rounding[worst] > max(found.errors[worst], systems.tol[worst] / 2, 1e-12)
    if state.most_steps is None:
        used, cause = state.iterations.used, state.iterations.cause
    else:
        used, cause = state.steps, "limit" if state.is_over else "rounding"
    outcome = Outcome(float(counted[worst]), used, "cg", "predictions" if is_rounded else cause)
    receive(replace(found, errors=errors), outcome)
