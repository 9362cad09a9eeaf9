"""The driver for logistic and Poisson ridge: one fit, or folds along a path of warm starts."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bigridge.core.checkpoint import Checkpoint
from bigridge.core.errors import DataError
from bigridge.engine.passes import Engine
from bigridge.fitting.iteration import Outcome, Settings
from bigridge.fitting.linear.curve import Curve, steps_from
from bigridge.fitting.linear.losses import Loss
from bigridge.fitting.linear.newton import Newton, Objective, Points
from bigridge.fitting.linear.newton_steps import DualSteps, PrimalSteps, Steps
from bigridge.fitting.linear.plan import LEAST_DUAL_ALPHA, plan_newton
from bigridge.fitting.linear.problem import Regression, make_problem, prior_scores
from bigridge.operators.curvature import diagonal
from bigridge.operators.design import Unpenalised
from bigridge.operators.heavy import HeavyColumns
from bigridge.operators.weights import Folds, Weights

_WEAKEST_EXPECTED = 1e-2  # over the data's scale: the α that a default grid must be able to reach
_PATIENCE = 3  # penalties past the best, at which a default grid ends
_FLAT = 1e-4  # a gain over the last decade, over the null deviance, that is not worth another
_DECADE, _LEAST_WALK, _LONGEST_WALK = 4, 9, 56
_LARGEST_DEVIANCE = 1e100


class GLMFit(NamedTuple):
    coefficients: np.ndarray  # (scores, columns)
    intercepts: np.ndarray
    outcome: Outcome


class GLM:
    """A loss on a matrix. `alphas` are those that it will be fitted at, if they are known."""

    def __init__(
        self,
        engine: Engine,
        regression: Regression,
        loss: Loss,
        alphas: np.ndarray | None,
        checkpoint: Checkpoint,
    ) -> None:
        self._loss, self._prior_mean, self._budget = loss, regression.prior_mean, engine.budget
        self._offset = np.zeros((1, 1)) if regression.offset is None else regression.offset
        self._weights = weights = regression.row_weights
        self._shape = loss.n_scores, weights.size
        self._budget.hold(8 * (3 + loss.n_scores) * weights.size, "Holding the rows' weights")
        self._budget.require(8 * 8 * loss.n_scores * weights.size, "Fitting the intercept")
        ones = Unpenalised.ones(regression.options.fit_intercept, weights)
        _, null_deviance, h = self._fit_without_columns(ones)
        # A constant target leaves only rounding to be relative to.
        self._scale = float(np.sqrt(max(null_deviance, 1e-14 * h.sum(), 1e-300)))
        self._curvature = float(diagonal(h).mean(axis=0).sum() / weights.sum()) or 1.0

        if self._prior_mean is not None:
            self._offset = self._offset + prior_scores(engine, self._prior_mean, checkpoint)
        without_targets = regression._replace(y=np.empty((weights.size, 0)))
        problem = make_problem(engine, without_targets, checkpoint)
        self._design, columns = problem.design, problem.design.columns
        self.columns = columns
        self._data_scale = columns.typical_eigenvalue * self._curvature
        self._least_alpha = LEAST_DUAL_ALPHA * columns.squared_norms.max() * self._curvature
        weakest = _WEAKEST_EXPECTED * self._data_scale if alphas is None else alphas.min()
        self._steps: Steps = PrimalSteps(problem)
        if self._design.is_wide and weakest > self._least_alpha:
            self._steps = DualSteps(problem, checkpoint.keep("dual", dict))
        self._heavy = HeavyColumns(Weights(self._design.unpenalised, None))

    def _fit_without_columns(self, basis: Unpenalised) -> tuple[np.ndarray, float, np.ndarray]:
        """θ, the deviance and the Hessian weights."""
        objective = Objective(self._loss, self._offset, basis.basis, self._weights)
        coordinates = np.zeros((self._shape[0], len(basis.basis)))
        if basis.has_intercept:
            first = self._loss.first_intercept(
                np.broadcast_to(self._offset, self._shape), self._weights
            )
            coordinates[:, 0] = first / basis.to_coefficients[0, 0]
        if not objective.deviance(objective.eta(0.0, coordinates)) < _LARGEST_DEVIANCE:
            raise DataError(
                "The offset or the prior mean gives scores so large that the deviance overflows.\n"
                "An offset is added to the logarithm of the mean, so give log(exposure)."
            )
        _, h, _ = objective.fit_basis(0.0, coordinates, 0.0)
        return coordinates, objective.deviance(objective.eta(0.0, coordinates)), h

    def _points_at_zero(self, count: int) -> Points:
        coordinates, *_ = self._fit_without_columns(self._design.unpenalised)
        x = np.zeros((count, self._shape[0], self._steps.form.size))
        return Points(x, np.zeros((count, *self._shape)), np.tile(coordinates, (count, 1, 1)))

    def _hold_points(self, count: int) -> None:
        nbytes = 8 * count * self._shape[0] * (self._shape[1] + self._steps.form.size)
        self._budget.hold(nbytes, "Keeping the solutions")

    def _objective(self, weights: np.ndarray) -> Objective:
        return Objective(self._loss, self._offset, self._design.unpenalised.basis, weights)

    def fit(
        self, alpha: float, start: Points | None, settings: Settings, checkpoint: Checkpoint
    ) -> GLMFit:
        self._hold_points(1)
        self._budget.require(2 * 8 * self._shape[0] * self._design.n_columns, "The coefficients")
        points = checkpoint.keep("points", lambda: start or self._points_at_zero(1))
        arguments = points, alpha, None, settings
        outcome = checkpoint.run("newton", self._minimise, *arguments)
        self._heavy = HeavyColumns(self._heavy.weights)

        columns, [coordinates] = self._design.columns, points.coordinates
        if self._shape[0] > 1:  # Only the differences between classes are determined.
            coordinates = coordinates - coordinates.mean(axis=0)
        coefficients = self._steps.coefficients(points.x[0])
        unpenalised = coordinates @ self._design.unpenalised.to_coefficients
        coefficients[:, columns.free] = unpenalised[:, 1:]
        intercepts = unpenalised[:, 0] - coefficients[:, columns.centred] @ columns.centred_means
        if self._prior_mean is not None:
            coefficients += self._prior_mean
        return GLMFit(coefficients, intercepts, outcome)

    def _minimise(
        self,
        points: Points,
        alpha: float,
        folds: Folds | None,
        settings: Settings,
        checkpoint: Checkpoint,
    ) -> Outcome:
        """Each point on its fold's rows, in batches that fit in memory."""
        form, outcome = self._steps.form, checkpoint.keep("outcome", Outcome)
        plan = plan_newton(form, self._shape[0], len(points), alpha, self._curvature, settings.tol)
        plan.begin(form.blocks, "Newton's method")
        heavy = partial(self._heavy_columns, plan.rank, plan.workspace["columns"])
        done = checkpoint.keep("done", np.zeros, len(points), bool)
        for batch in (batch.index for batch in plan.batches if not done[batch.index].all()):
            counts = [1] if folds is None else folds.train[batch]
            objectives = [self._objective(self._weights * times) for times in counts]
            newton = Newton(objectives, self._steps, heavy, alpha, self._scale, settings)
            with checkpoint.part(f"{batch.tolist()}, {plan.rank}") as part:
                outcome.include(newton.minimise(points[batch[0] : batch[-1] + 1], part))
            done[batch] = True
        return outcome

    def _heavy_columns(self, count: int, resident_bytes: int) -> HeavyColumns:
        if count != self._heavy.scale.size:
            self._heavy = HeavyColumns(weights := self._heavy.weights)  # Two copies may not fit.
            if count:
                self._heavy = HeavyColumns.of(self._design, weights, count, resident_bytes)
        return self._heavy

    def cross_validate(
        self, alphas: np.ndarray | None, folds: Folds, settings: Settings, checkpoint: Checkpoint
    ) -> tuple[Curve, bool, Points]:
        """The mean held-out deviances, whether the grid reaches far enough, and a start."""
        settings = replace(settings, phase="Cross-validating")
        errors: dict[float, float] = {}
        held_out = Weights(self._design.unpenalised, self._weights, folds)
        flat = _FLAT * self._scale**2 / self._weights.sum()
        with self._budget.temporarily():
            self._hold_points(len(folds.train) + 1)
            points = checkpoint.keep("points", self._points_at_zero, len(folds.train))
            outcome = checkpoint.keep("outcome", Outcome)

            def error_at(alpha: float, part: Checkpoint) -> float:
                outcome.include(self._minimise(points, alpha, folds, settings, part))
                error = self._held_out_deviance(points, held_out)
                if error < min(errors.values(), default=np.inf) or not errors:
                    means = (array.mean(axis=0, keepdims=True) for array in vars(points).values())
                    checkpoint.state["best"] = Points(*means)
                return error

            def walk(grid: Iterator[float], *, ends_early: bool) -> bool:
                """Returns whether it ended early, past the best penalty or where gains are flat."""
                walked: list[float] = []
                for alpha in grid:
                    errors[alpha] = checkpoint.run(f"alpha {alpha!r}", error_at, alpha)
                    walked.append(errors[alpha])
                    checkpoint.offer()
                    if ends_early and len(walked) >= _LEAST_WALK and _is_past_best(walked, flat):
                        return True
                return False

            if alphas is not None:
                walk(iter(np.unique(alphas)[::-1].tolist()), ends_early=False)
                is_settled = len(errors) == 1
            else:
                least = 0 if self._steps.form.is_primal else self._least_alpha
                strongest = 100 * self._data_scale
                falling = (x for x in steps_from(strongest, -_LONGEST_WALK) if x > least)
                is_settled = walk(falling, ends_early=True)
                if errors[max(errors)] == min(errors.values()):
                    is_settled = walk(iter(steps_from(strongest, _LONGEST_WALK)), ends_early=True)
                alphas = np.sort(list(errors))
        curve = Curve(alphas, np.array([[errors[alpha]] for alpha in alphas.tolist()]), outcome)
        return curve, is_settled, checkpoint.state["best"]

    def _held_out_deviance(self, points: Points, weights: Weights) -> float:
        total = 0.0
        for fold in range(len(points)):
            objective = self._objective(weights.of(fold, held_out=True))
            total += objective.deviance(
                objective.eta(points.scores[fold], points.coordinates[fold])
            )
        return total / weights.held_out_total()


def _is_past_best(errors: list[float], flat: float) -> bool:
    is_flat = abs(errors[-1 - _DECADE] - errors[-1]) < flat
    return is_flat or int(np.argmin(errors)) < len(errors) - _PATIENCE
