"""The objective Σ w deviance(η) + α‖γ‖², where η = offset + Aγ + Fᵀθ, for a loss that curves.

With the loss's gradient g and Hessian W in the scores, a Newton step is weighted ridge:

Primal: x is γ, and the step solves ([A, Fᵀ]ᵀW[A, Fᵀ] + αI)δ = −(Aᵀg + αγ, 0).
Dual: γ = Aᵀa, and with S² = W the step in a is S P u, where (P S K S P + αI)u = −P S⁻¹(g + αa).

The scores Aγ are kept, so the line search takes no pass, and nor does finding the best θ after it.
With that θ, √(f − f*) ≤ ‖½∇f‖/√α. Cost of a step, beside its solve: a pass for its scores, and one
for the gradient.
"""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bigridge.core.block import Axis
from bigridge.engine import vec
from bigridge.engine.passes import Sliced
from bigridge.fitting.linear.forms import Dual, Form, Primal
from bigridge.fitting.linear.objective import Moved, Objective, Points, Quadratic, stacked, y_norms
from bigridge.fitting.linear.rounding import gradient_noise
from bigridge.fitting.linear.systems import Solutions, Systems
from bigridge.linalg.vectors import EPSILON, dots, norms
from bigridge.operators.curvature import Curvature, gradients_and_diagonals, hessian_times

_LEAST_CURVATURE = 1e-10  # over a row's weight. The dual divides by it.
_WITHIN_TOL = 1e-3  # how nearly θ is brought to its best


class Likelihood(Objective):
    """`form` is that of least squares on the same problem, and gives x its meaning."""

    def __init__(self, form: Form) -> None:
        self.form, self.problem, self.is_primal = form, form.problem, form.is_primal
        self._n_scores = form.problem.n_scores

    def _by_score(self, vectors: np.ndarray) -> np.ndarray:
        """Of shape (systems, scores, entries)."""
        return vectors.reshape(len(vectors), self._n_scores, -1)

    def _each_score(self, function: Any, vectors: np.ndarray, systems: Systems) -> np.ndarray:
        """Apply a function of vectors and their folds that knows only one score."""
        each = vectors.reshape(len(vectors) * self._n_scores, -1)
        return function(each, systems.fold.repeat(self._n_scores)).reshape(len(vectors), -1)

    def _zeros(self, *counts: int) -> Any:
        """With two further axes, for the scores and the rows."""
        return self.problem.design.engine.zeros(Axis.ROWS, *counts, self._n_scores)

    def _scores(self, x: np.ndarray, systems: Systems) -> Any:
        each = x.reshape(len(x) * self._n_scores, -1)
        scores = self.form.scores(each, systems.fold.repeat(self._n_scores))
        return scores.reshape(len(x), self._n_scores, -1)

    def _deviances(self, systems: Systems) -> Any:
        return map(self.problem.deviance, systems.fold, systems.target)

    def at(self, systems: Systems, starts: list[Solutions | None]) -> Points:
        x = stacked(starts, self._n_scores * self.form.size)
        if all(start is None or start.scores.size for start in starts):
            scores = self._zeros(len(systems))
            for k, start in enumerate(starts):
                if start is not None:
                    scores[k] = start.scores[0]
        else:
            scores = self._scores(x, systems)
        coordinates = [
            deviance.first_coordinates().ravel() if start is None else start.coordinates[0]
            for deviance, start in zip(self._deviances(systems), starts, strict=True)
        ]
        return self._points(systems, x, np.array(coordinates), scores, np.ones(len(x)))

    def _points(
        self,
        systems: Systems,
        x: np.ndarray,
        coordinates: np.ndarray,
        scores: Any,
        errors: np.ndarray,
    ) -> Points:
        """`errors` are those from before the step."""
        count, scales = len(systems), y_norms(self.problem, systems)
        derivatives = self._zeros(2, count)
        left, deviances, losses = np.empty((3, count))
        # A search needs θ only a little more exactly than its next step will find the rest.
        tols = np.maximum(
            np.minimum(systems.tol, 1e-3), ~systems.is_certified * errors.clip(0, 0.1) / 10
        )
        enough = (_WITHIN_TOL * tols * scales) ** 2
        for k, deviance in enumerate(self._deviances(systems)):
            where = scores[k], self._by_score(coordinates)[k]
            derivatives[:, k], left[k] = deviance.fit_basis(*where, enough[k])
            held_out = self.problem.weights.of(systems.fold[k], held_out=True)
            losses[k] = deviances[k] = deviance.at(deviance.eta(*where), held_out)
        g, h = derivatives
        squared_norms = np.maximum(self._inner(x, x, scores, systems), 0)
        residuals, bounds, *hessian = self._gradients(systems, x, g, h)

        bounds += np.sqrt(left) / scales
        # The minimum is not negative, which bounds the error of a fit that is nearly perfect.
        values = np.sqrt(np.abs(deviances + systems.alpha * squared_norms)) / scales
        bounds = np.where(systems.split == 0, np.minimum(bounds, values), bounds)
        kept = x, coordinates, scores, np.sqrt(squared_norms), losses, bounds
        solutions = Solutions(systems, np.full(count, self.is_primal), *kept)
        rounding = self._rounding(x, h, systems) / scales
        return Points.of(solutions, residuals, bounds, rounding, *hessian)

    def after(self, points: Points, steps: np.ndarray) -> Moved:
        systems, found = points.systems, points.solutions
        steps, scores, slopes = self._along(points, steps)
        linear, square = (
            systems.alpha * self._inner(v, steps, scores, systems) for v in (found.x, steps)
        )
        lengths, has_fallen = np.zeros(len(systems)), np.zeros(len(systems), bool)
        for k, deviance in enumerate(self._deviances(systems)):
            direction, followed = deviance.residualised(scores[k], points.curvature[k])
            eta = deviance.eta(found.scores[k], self._by_score(found.coordinates)[k])
            penalty_change = np.polynomial.Polynomial([0, 2 * linear[k], square[k]])
            lengths[k], has_fallen[k] = deviance.line_search(
                eta, direction, slopes[k], penalty_change
            )
            del eta, direction
            found.x[k] += lengths[k] * steps[k]
            found.scores[k] = vec.mapped(partial(_after, lengths[k]), found.scores[k], scores[k])
            found.coordinates[k] -= lengths[k] * followed.ravel()
        del steps, scores
        moved = self._points(systems, found.x, found.coordinates, found.scores, found.errors)
        return Moved(moved, lengths, has_fallen)

    @abstractmethod
    def _inner(
        self, x: np.ndarray, other: np.ndarray, its_scores: np.ndarray, systems: Systems
    ) -> np.ndarray:
        """The penalty's inner product of two points."""

    @abstractmethod
    def _gradients(
        self, systems: Systems, x: np.ndarray, g: np.ndarray, h: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The `residuals`, `bounds`, `curvature` and `diagonals` of `Points`."""

    @abstractmethod
    def _along(self, points: Points, solved: np.ndarray) -> tuple[np.ndarray, ...]:
        """From the inner solver's results: the steps in x, their scores, and half the slopes."""

    def _rounding(self, x: np.ndarray, h: np.ndarray, systems: Systems) -> np.ndarray:
        """About how far rounding leaves the coefficients' scores from those that are kept."""
        return np.zeros(len(x))


class Hessian(Quadratic):
    """The primal step's equations, for γ and θ together. Each system counts as a fold.

    Projecting θ out, as least squares does, would take a vector for each pair of classes.
    """

    is_primal = True

    def __init__(self, form: Form, points: Points) -> None:
        problem, self.curvature = form.problem, points.curvature
        super().__init__(problem, points.residuals.shape[1])
        self._diagonals = points.diagonals
        self._sliced = (Sliced(problem.weights.F), Sliced(self.curvature))
        mask = form.penalised(np.ones(form.size, bool))
        self._mask = np.tile(np.pad(mask, (0, len(problem.weights.F))), problem.n_scores)
        # A gradient is a difference of terms as large as the curvature.
        squares = vec.summed(lambda h: h.sum(axis=(1, 2)), self.curvature)
        squares += y_norms(problem, points.systems) ** 2
        self._noise = gradient_noise(problem.design.n_rows) * np.sqrt(squares)

    def times(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        by_score = vectors.reshape(len(vectors), self.problem.n_scores, -1)
        products = hessian_times(self.problem.design, *self._sliced, by_score, folds)
        return products.reshape(vectors.shape)

    def diagonal(self, alpha: float, fold: int = 0) -> np.ndarray:
        diagonal = self._diagonals[fold] + self.penalised(alpha)
        diagonal[diagonal <= 0] = 1
        return diagonal

    def penalised(self, values: Any) -> Any:
        return values * self._mask

    def noise(self, systems: Systems) -> np.ndarray:
        return self._noise[systems.fold]

    def positions_of(self, columns: np.ndarray) -> np.ndarray:
        """Of their unknowns and then F's, for each score."""
        each = self.size // self.problem.n_scores
        places = np.r_[columns, self.problem.design.n_columns : each]
        return np.add.outer(np.arange(0, self.size, each), places).ravel()


def balanced(vectors: np.ndarray, n_scores: int) -> np.ndarray:
    """The classes' best coefficients add up to zero, and other directions converge slowly."""
    if n_scores > 1:
        by_score = vectors.reshape(len(vectors), n_scores, -1)
        by_score -= by_score.mean(axis=1, keepdims=True)
    return vectors


class PrimalLikelihood(Likelihood):
    def _inner(
        self, x: np.ndarray, other: np.ndarray, its_scores: np.ndarray, systems: Systems
    ) -> np.ndarray:
        return dots(self.form.penalised(self._by_score(x)).reshape(x.shape), other)

    def _gradients(
        self, systems: Systems, x: np.ndarray, g: np.ndarray, h: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        gradients, diagonals = gradients_and_diagonals(
            self.problem.design, g, h, self.problem.weights.F
        )
        p = self.form.size
        gradients[..., :p] += systems.alpha[:, None, None] * self.form.penalised(self._by_score(x))
        gradients[..., p:] = 0  # θ is at its best already.
        gradients = gradients.reshape(len(x), -1)
        bounds = self.bounds(systems, norms(gradients))
        return balanced(-gradients, self._n_scores), bounds, h, diagonals.reshape(len(x), -1)

    def quadratic(self, points: Points) -> tuple[Quadratic, Systems]:
        return Hessian(self.form, points), _each_a_fold(points.systems)

    def _along(self, points: Points, solved: np.ndarray) -> tuple[np.ndarray, ...]:
        steps = self._by_score(solved)[..., : self.form.size].reshape(len(solved), -1)
        return steps, self._scores(steps, points.systems), -dots(points.residuals, solved)


class DualLikelihood(Likelihood):
    """x is a over the roots of the rows' weights, as it is for least squares."""

    form: Dual

    def _multipliers(self, x: np.ndarray, systems: Systems) -> np.ndarray:
        return self._each_score(self.problem.weights.weigh, x.copy(), systems)

    def _inner(
        self, x: np.ndarray, other: np.ndarray, its_scores: np.ndarray, systems: Systems
    ) -> np.ndarray:
        return dots(self._multipliers(x, systems), its_scores.reshape(x.shape))

    def _curvature(self, h: np.ndarray) -> Curvature:
        return Curvature(self.problem.design.unpenalised, None, h=h)

    def _gradients(
        self, systems: Systems, x: np.ndarray, g: np.ndarray, h: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        gradients = g.reshape(x.shape)
        gradients += systems.alpha[:, None] * self._multipliers(x, systems)
        for weights, fold in zip(h, systems.fold, strict=True):
            np.maximum(weights, _LEAST_CURVATURE * self.problem.weights.of(fold), out=weights)
        curvature, own = self._curvature(h), np.arange(len(x))
        residuals = curvature.project(curvature.unweigh(-gradients, own), own)
        # The residual bounds only the next step. A proof takes a pass, which a search can spare.
        bounds = norms(residuals) / y_norms(self.problem, systems)
        if (proven := systems.is_certified).any():
            squares = dots(gradients[proven], self.form.gram.scores(gradients[proven]))
            bounds[proven] = self.bounds(systems[proven], np.sqrt(np.abs(squares)))
        return residuals, bounds, h, np.empty((len(x), 0))

    def quadratic(self, points: Points) -> tuple[Quadratic, Systems]:
        weighted = replace(self.problem, weights=self._curvature(points.curvature))
        return Dual(weighted), _each_a_fold(points.systems)

    def _along(self, points: Points, solved: np.ndarray) -> tuple[np.ndarray, ...]:
        curvature, own = self._curvature(points.curvature), np.arange(len(solved))
        multipliers = curvature.weigh(curvature.project(solved, own), own)
        scores = self.form.gram.scores(multipliers)
        slopes = -dots(curvature.weigh(points.residuals, own), scores)
        steps = self._each_score(self.problem.weights.unweigh, multipliers, points.systems)
        return steps, self._by_score(scores), slopes

    def _rounding(self, x: np.ndarray, h: np.ndarray, systems: Systems) -> np.ndarray:
        weights = self.problem.weights.of()
        largest = self.problem.design.columns.squared_norms.max() / weights.mean()
        sizes = norms(self._multipliers(x, systems)) * np.sqrt(h.mean(axis=(1, 2)))
        return EPSILON * largest * sizes * systems.is_certified


def _after(length: float, start: np.ndarray, step: np.ndarray) -> np.ndarray:
    return start + length * step


def _each_a_fold(systems: Systems) -> Systems:
    return replace(systems, fold=np.arange(len(systems)))


def objective_in(form: Form) -> Objective:
    if form.problem.loss is None:
        return form
    return (PrimalLikelihood if isinstance(form, Primal) else DualLikelihood)(form)
