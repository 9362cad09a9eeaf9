"""Inexact Newton's method for Σ w deviance(η) + α‖γ‖², where η = offset + Aγ + Fᵀθ.

Each step is solved by conjugate gradients, only as exactly as it needs (Dembo, Eisenstat and
Steihaug 1982). The scores Aγ are kept, so the line search takes no pass, and nor does finding the
best θ after it. With that θ, √(f − f*) ≤ ‖½∇f‖/√α. Where there is no such bound, or rounding keeps
it from falling, the size of the last whole step stands in for it.

Cost: a pass for the gradient, one for each inner iteration, and one for the step's scores.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from bigridge.core import progress
from bigridge.core.checkpoint import Checkpoint
from bigridge.fitting.iteration import Outcome, Settings
from bigridge.fitting.linear.losses import Loss
from bigridge.fitting.linear.newton_steps import NewtonSystem, Steps
from bigridge.fitting.linear.systems import PerSystem
from bigridge.linalg.cg import BySystem, CGState, conjugate_gradients
from bigridge.operators.curvature import BasisFit, curved, spanned
from bigridge.operators.heavy import HeavyColumns

_LOOSEST, _TIGHTEST = 0.2, 1e-8  # the gain that is asked of an inner solve
_MARGIN = 0.3  # A last step aims this far under `tol`.
_MOST_INNER = 2000
_MOST_IDLE = 3  # steps that gain nothing above rounding
_MOST_BASIS_STEPS, _LINEAR = 100, 1e-8
_SUFFICIENT, _MOST_HALVINGS = 1e-4, 1100  # Enough halvings bring back any finite step.
_ROUNDING = 1e-14  # of the objective


@dataclass(frozen=True)
class Objective:
    """The deviance as a function of the scores, for the rows' weights in one system."""

    loss: Loss
    offset: np.ndarray
    F: np.ndarray
    weights: np.ndarray

    def eta(self, scores: np.ndarray | float, coordinates: np.ndarray) -> np.ndarray:
        return spanned(coordinates, self.F) + self.offset + scores

    def deviance(self, eta: np.ndarray) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            return float(np.einsum("n,n", self.weights, self.loss.deviances(eta)))

    def derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        g, h = self.loss.derivatives(eta)
        return g * self.weights, h * self.weights

    def fit_basis(
        self, scores: np.ndarray | float, coordinates: np.ndarray, enough: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Bring θ to its best in place. Returns g and h there, and what is left to gain."""
        last = np.inf
        for steps_left in reversed(range(_MOST_BASIS_STEPS)):
            eta = self.eta(scores, coordinates)
            g, h = self.derivatives(eta)
            step = -BasisFit(self.F, h + _ROUNDING * np.abs(g)).solve(g)
            direction = spanned(step, self.F)
            gain = abs(float(np.einsum("kn,kn", g, direction)))
            if gain <= enough or last / 2 < gain < _ROUNDING * np.abs(g).sum() or not steps_left:
                break
            coordinates += self.line_search(eta, direction, -gain)[0] * step
            last = gain
        # Columns with large means would magnify even this last step, which is too small to curve.
        if np.abs(direction).max(initial=0) < _LINEAR:
            coordinates += step
            return g + curved(h, direction), h, 0.0
        return g, h, gain

    def line_search(
        self,
        eta: np.ndarray,
        direction: np.ndarray,
        slope: float,
        penalty_change: Callable[[float], float] = lambda length: 0.0,
    ) -> tuple[float, bool]:
        """A length with sufficient decrease, and whether the decrease is more than rounding.

        `slope` is half the objective's.
        """
        start, length = self.deviance(eta), 1.0
        noise = _ROUNDING * (start + float(np.einsum("n,kn->", self.weights, np.abs(eta))))
        for _ in range(_MOST_HALVINGS if slope < noise else 0):
            change = self.deviance(eta + length * direction) - start + penalty_change(length)
            if change <= 2 * _SUFFICIENT * length * slope + noise:
                return length, change < -noise
            length /= 2
        return 0.0, False


@dataclass
class Points(PerSystem):
    x: np.ndarray  # (systems, scores, the form's size)
    scores: np.ndarray  # Aγ
    coordinates: np.ndarray  # θ


class Step(NamedTuple):
    """One system's."""

    x: np.ndarray
    scores: np.ndarray
    slope: float  # of half the objective
    is_whole: bool  # whether its solve met its goal


@dataclass
class NewtonState:
    """For each system. Errors are over the root of the null deviance."""

    bounds: np.ndarray
    errors: np.ndarray
    step_sizes: np.ndarray  # of the last step, if it was whole
    caution: np.ndarray  # a factor on the inner solve's goal, which falls when a step fails
    idle: np.ndarray
    steps: int = 0

    @classmethod
    def starting(cls, count: int) -> "NewtonState":
        bounds, errors, sizes = (np.full(count, np.inf) for _ in range(3))
        return cls(bounds, errors, sizes, np.ones(count), np.zeros(count, int))


@dataclass(frozen=True)
class Newton:
    objectives: list[Objective]
    steps: Steps
    heavy: Callable[[], HeavyColumns]
    alpha: float
    scale: float  # the root of the null deviance
    settings: Settings

    def minimise(self, points: Points, checkpoint: Checkpoint) -> Outcome:
        """It moves the points in place."""
        state = checkpoint.keep("newton", NewtonState.starting, len(points))
        while True:
            with checkpoint.part(f"step {state.steps}") as part:
                active, h, gradients = part.keep("derivatives", self._evaluate, points, state)
                if active.size == 0 or state.steps == self.settings.max_iter:
                    cause = "limit" if active.size else "rounding"
                    return Outcome(float(state.errors.max()), state.steps, "cg", cause)
                system = self.steps.system(gradients, h, self.alpha, self.heavy())
                x, is_whole = self._solve(system, state, active, part)
                del system
                scores = self.steps.scores(x)
                for k, index in enumerate(active):
                    slope = self.steps.inner(gradients[k], x[k], scores[k])
                    step = Step(x[k], scores[k], slope, is_whole[k])
                    self._move(points[index], step, h[k], state, index)
                del h, gradients, x, scores
            state.steps += 1
            checkpoint.offer()

    def _unfinished(self, state: NewtonState) -> np.ndarray:
        return (state.errors > self.settings.tol) & (state.idle < _MOST_IDLE)

    def _evaluate(self, points: Points, state: NewtonState) -> tuple[np.ndarray, ...]:
        """Judge the points. Returns those that need another step, and their h and gradients."""
        active = np.flatnonzero(self._unfinished(state))
        g, h = np.empty((2, active.size, *points.scores.shape[1:]))
        left, enough = np.empty(active.size), (1e-3 * self.settings.tol * self.scale) ** 2
        for k, index in enumerate(active):
            where = points.scores[index], points.coordinates[index]
            g[k], h[k], left[k] = self.objectives[index].fit_basis(*where, enough)
        gradients, norms = self.steps.gradients(points.x[active], g, self.alpha)

        has_bound = self.alpha > 0 and self.steps.form.problem.design.columns.penalised is None
        bounds = norms / math.sqrt(self.alpha) if has_bound else np.where(norms > 0, np.inf, 0)
        bounds = (bounds + np.sqrt(left) + self.steps.rounding(points.x[active], h)) / self.scale
        has_fallen = bounds < state.bounds[active] / 2
        state.idle[active[has_fallen]] = 0
        # While the bound falls it is worth waiting for.
        estimates = np.where(has_fallen, np.inf, state.step_sizes[active])
        state.bounds[active], state.errors[active] = bounds, np.minimum(bounds, estimates)
        self._report(state)
        goes_on = self._unfinished(state)[active]
        found = active, h, gradients
        return found if goes_on.all() else tuple(array[goes_on] for array in found)

    def _solve(
        self, system: NewtonSystem, state: NewtonState, active: np.ndarray, checkpoint: Checkpoint
    ) -> tuple[np.ndarray, np.ndarray]:
        """The steps in x, and whether each met its goal."""
        everyone, shape, errors = np.arange(active.size), system.rhs.shape, state.errors[active]

        def on_rows(function: BySystem) -> BySystem:
            return lambda v, k: function(v.reshape(-1, *shape[1:]), k).reshape(k.size, -1)

        # Each of these is at least the size of the exact step.
        sizes = np.minimum(system.norms(system.rhs, everyone), np.minimum(errors, 1) * self.scale)
        relative = sizes / self.scale
        to_lower = np.where(np.isfinite(state.bounds[active]), state.bounds[active], relative)
        needed = _MARGIN * self.settings.tol / np.maximum(to_lower, 1e-300)
        gains = np.clip(np.maximum(np.sqrt(relative), needed), _TIGHTEST, _LOOSEST)
        goals = np.maximum(state.caution[active] * gains * sizes, 1e-300)

        def distance(residuals: np.ndarray, which: np.ndarray) -> np.ndarray:
            return system.norms(residuals.reshape(-1, *shape[1:]), which) / goals[which]

        cg = checkpoint.keep("cg", CGState.at_zero, system.rhs.reshape(active.size, -1))
        product, precondition = on_rows(system.product), on_rows(system.precondition)
        for _ in islice(conjugate_gradients(product, precondition, distance, cg), _MOST_INNER):
            self._report(state)
            checkpoint.offer()
        return cg.x.reshape(shape)[..., : self.steps.form.size], distance(cg.r, everyone) <= 1

    def _move(
        self, point: Points, step: Step, h: np.ndarray, state: NewtonState, index: int
    ) -> None:
        objective, (x, scores, slope, is_whole) = self.objectives[index], step
        coordinates = -BasisFit(objective.F, h).coordinates(scores)
        direction = scores + spanned(coordinates, objective.F)
        penalised = map(self.steps.form.penalised, (point.x, x))
        linear, square = (self.alpha * self.steps.inner(v, x, scores) for v in penalised)
        eta = objective.eta(point.scores, point.coordinates)
        length, has_gained = objective.line_search(
            eta, direction, slope, lambda t: t * (2 * linear + t * square)
        )
        point.x += length * x
        point.scores += length * scores
        point.coordinates += length * coordinates

        size = math.sqrt(abs(slope)) / self.scale
        state.idle[index] += not (has_gained or size < state.step_sizes[index] / 2 < np.inf)
        # A small dual step can hide a large error, so the dual is only ever judged by its bound.
        state.step_sizes[index] = size if is_whole and self.steps.form.is_primal else np.inf
        state.caution[index] *= 0.03 if length == 0 else 1

    def _report(self, state: NewtonState) -> None:
        error, tol = float(state.errors.max()), max(self.settings.tol, 1e-16)
        fraction = math.log(np.clip(error, tol, 1)) / math.log(tol)
        measure = progress.Measure("error", error)
        progress.report(self.settings.phase, fraction, f"Newton step {state.steps + 1}", measure)
