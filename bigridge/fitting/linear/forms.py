"""Least squares as (G + αI)x = b, in the primal or the dual: its residuals, and what they prove.

Primal: (AᵀA + αI)γ = Aᵀy, and β = Dγ. Fitted values are within ‖residual‖/√α of the exact fit's.
Dual: (A Aᵀ + αI)u = y, and β = D Aᵀu. They are within ‖residual‖.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from bigridge.core.block import Axis
from bigridge.engine.passes import Blocks
from bigridge.fitting.linear.objective import Moved, Objective, Points, Quadratic, stacked
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.rounding import prediction_rounding
from bigridge.fitting.linear.systems import PerSystem, Solutions, Systems
from bigridge.fitting.multiply import multiply
from bigridge.linalg.vectors import EPSILON, dots, norms
from bigridge.operators import products
from bigridge.operators.columns import column_products
from bigridge.operators.dual import DualGram
from bigridge.operators.primal import PrimalGram


@dataclass
class Evaluation(PerSystem):
    """What a fresh pass says about each system's solution. `Solutions` explains the last three."""

    residuals: np.ndarray  # b − (G + αI)x
    coordinates: np.ndarray
    norms: np.ndarray
    losses: np.ndarray


class LeastSquares(Objective, Quadratic):
    """An objective that is its own Newton step. This much holds for any G, such as a kernel's."""

    @abstractmethod
    def evaluate(self, x: np.ndarray | None, systems: Systems) -> Evaluation:
        """Of some solutions, or of zeros, in one pass."""

    def at(self, systems: Systems, starts: list[Solutions | None]) -> Points:
        x = stacked(starts, self.size, in_parts=not self.held_size)
        if any(starts):
            return self._points(systems, x, self.evaluate(x, systems))
        distinct, rhs_of = systems.distinct_rhs()
        return self._points(systems, x, self.evaluate(None, distinct)[rhs_of])

    def quadratic(self, points: Points) -> tuple[Quadratic, Systems]:
        return self, points.systems

    def after(self, points: Points, steps: np.ndarray) -> Moved:
        x = points.solutions.x
        x += steps
        return Moved(self._points(points.systems, x, self.evaluate(x, points.systems)))

    def _points(self, systems: Systems, x: np.ndarray, found: Evaluation) -> Points:
        count, bounds = len(systems), self.bounds(systems, norms(found.residuals))
        kept = found.coordinates, np.empty((count, 0)), found.norms, found.losses
        solutions = Solutions(systems, np.full(count, self.is_primal), x, *kept, bounds)
        # A constant target is predicted exactly.
        rounding, scales = np.zeros(count), self.problem.y_norms[systems.fold, systems.target]
        if (is_wanted := systems.is_certified & (scales > 0) & (found.norms > 0)).any():
            rounding[is_wanted] = self.rounding(solutions.where(is_wanted)) / scales[is_wanted]
        return Points.of(solutions, found.residuals, bounds, rounding)

    def bound_factors(self, alphas: np.ndarray) -> np.ndarray:
        return super().bound_factors(alphas) if self.is_primal else np.ones(alphas.size)

    def rounding(self, found: Solutions) -> np.ndarray:
        """The error that predicting from these solutions in fold 0 adds to their fitted values."""
        intercepts = self.problem.intercepts(found.coordinates, found.systems.target)
        return EPSILON * np.sqrt(self.problem.weights.totals[0]) * np.abs(intercepts)


class Form(LeastSquares):
    """The equations of a linear model, and the way back from x to β."""

    name: str
    axis: Axis  # of the blocks that its passes read
    is_held: bool  # whether the Gram matrix is in memory

    @property
    def blocks(self) -> Blocks:
        return self.problem.design.blocks(self.axis)

    @abstractmethod
    def dense(self, folds: np.ndarray) -> Callable[[int], np.ndarray]:
        """A function that gives G for any of these folds. Making it takes one pass."""

    @abstractmethod
    def scores(self, x: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """X β without the unpenalised columns, for all rows, in one pass."""

    # The rest is for solutions in split 0.

    @abstractmethod
    def row_residuals(self, x: np.ndarray, systems: Systems) -> np.ndarray:
        """S(y − ŷ)."""

    @abstractmethod
    def coefficients(self, x: np.ndarray, folds: np.ndarray, purpose: str) -> np.ndarray:
        """β, with zeros for projected columns. It may overwrite x."""

    @abstractmethod
    def coefficients_at(self, x: np.ndarray, folds: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The same at a few columns, without the memory for the rest."""

    def rounding(self, found: Solutions) -> np.ndarray:
        design, x = self.problem.design, found.x
        free = found.coordinates @ design.unpenalised.to_coefficients[:, 1:]
        centred = self.coefficients_at(x, found.systems.fold, design.columns.centred)
        _, here, there = np.intersect1d(
            design.columns.centred, design.columns.free, return_indices=True
        )
        centred[:, here] = free[:, there]
        intercepts = self.problem.intercepts(found.coordinates, found.systems.target)
        terms = np.sum((free * design.unpenalised.norms) ** 2, axis=1)
        # The dual's residual goes through β and then X β, so it shows the other columns' part.
        if self.is_primal:
            terms += np.einsum("sm,sm,m->s", x, x, design.columns.squared_norms)
        return prediction_rounding(self.problem, intercepts, centred, np.sqrt(terms))


class Primal(Form):
    name, axis, is_primal = "primal", Axis.ROWS, True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, problem.design.n_columns)
        self.held_size = problem.design.held_columns
        held = None if problem.design.is_wide else problem.held_gram
        self.gram = PrimalGram(problem.design, problem.weights, problem.measures.C, held)
        self.is_held = held is not None

    def times(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        return self.gram.times(vectors, folds)

    def evaluate(self, x: np.ndarray | None, systems: Systems) -> Evaluation:
        folds, targets = systems.fold, systems.target
        y, y_fits = self.problem.sliced_y, self.problem.y_coordinates[folds, targets]
        gradients, coordinates, squares = self.gram.misfits(x, folds, y, targets, y_fits)
        if x is None:
            return Evaluation(gradients, coordinates, np.zeros(len(systems)), squares)
        penalised = self.penalised(x)
        gradients -= systems.alpha[:, None] * penalised
        return Evaluation(gradients, coordinates, norms(penalised), squares)

    def diagonal(self, alpha: float, fold: int = 0) -> np.ndarray:
        diagonal = self.problem.design.columns.squared_norms + self.penalised(alpha)
        diagonal[diagonal == 0] = 1
        return diagonal

    def dense(self, folds: np.ndarray) -> Callable[[int], np.ndarray]:
        return dict(zip(folds, self.gram.dense(folds), strict=True)).__getitem__

    def scores(self, x: np.ndarray, folds: np.ndarray) -> np.ndarray:
        return products.times(self.blocks, self.problem.design.scaled(x))

    def fitted(self, x: np.ndarray, purpose: str) -> np.ndarray:
        """A x, over all rows."""
        values = multiply(self.blocks, self.problem.design.scaled(x), Axis.ROWS, purpose)
        return self.problem.weights.project_rows(values)

    def row_residuals(self, x: np.ndarray, systems: Systems) -> np.ndarray:
        residuals = self.problem.weights.project_rows(self.problem.y[systems.target])
        residuals -= self.fitted(x, "Computing residuals")
        return residuals

    def coefficients(self, x: np.ndarray, folds: np.ndarray, purpose: str) -> np.ndarray:
        if (scale := self.problem.design.columns.scale) is not None:
            x *= scale
        return x

    def coefficients_at(self, x: np.ndarray, folds: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return x[:, columns] * self.problem.design.scale_at(columns)


def evaluate_dual(
    gram: DualGram, y: np.ndarray, u: np.ndarray | None, systems: Systems
) -> Evaluation:
    weights, folds = gram.weights, systems.fold
    misfits, squared_norms = y[systems.target], np.zeros(len(systems))
    if u is not None:
        multipliers = gram.multipliers(u, folds)
        predictions = gram.scores(multipliers)
        squared_norms = np.maximum(dots(multipliers, predictions), 0)
        misfits -= predictions
    coordinates = weights.residualise(misfits, folds)
    parts = map(weights.held_out_part, misfits, folds)
    squares = np.array(list(map(weights.held_out_squares, parts, folds)))
    weights.weigh(misfits, folds)
    if u is not None:
        misfits -= systems.alpha[:, None] * u
    return Evaluation(misfits, coordinates, np.sqrt(squared_norms), squares)


class Dual(Form):
    name, axis, is_primal = "dual", Axis.COLUMNS, False

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, problem.design.n_rows * problem.weights.n_scores)
        self.held_size = problem.design.held_rows * problem.weights.n_scores
        self.gram = DualGram(partial(_times_K, problem), problem.weights)
        self.is_held = problem.held_gram is not None

    def times(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        return self.gram.times(vectors, folds)

    def evaluate(self, x: np.ndarray | None, systems: Systems) -> Evaluation:
        return evaluate_dual(self.gram, self.problem.y, x, systems)

    def row_squares(self) -> np.ndarray:
        """The diagonal of K, which takes a pass unless K has been formed."""
        measures = self.problem.measures
        if measures.row_squares is None:
            squared_scale = self.problem.design.squared_scale
            measures.row_squares = products.gram_diagonal(self.blocks, squared_scale)
        return measures.row_squares

    def diagonal(self, alpha: float, fold: int = 0) -> np.ndarray:
        diagonal = self.row_squares() * self.problem.weights.of() + alpha
        diagonal[diagonal == 0] = 1
        return diagonal

    def dense(self, folds: np.ndarray) -> Callable[[int], np.ndarray]:
        if self.problem.held_gram is not None:
            K = self.problem.held_gram.dense(0)
        else:
            [K] = products.gram_matrices(self.blocks, self.problem.design.squared_scale, None)
        if self.problem.measures.row_squares is None:
            self.problem.measures.row_squares = K.diagonal().copy()
        return partial(self.gram.dense, K)

    def scores(self, x: np.ndarray, folds: np.ndarray) -> np.ndarray:
        return self.gram.scores(self.gram.multipliers(x, folds))

    def row_residuals(self, x: np.ndarray, systems: Systems) -> np.ndarray:
        return systems.alpha[:, None] * x

    def coefficients(self, x: np.ndarray, folds: np.ndarray, purpose: str) -> np.ndarray:
        multipliers = self.gram.multipliers(x, folds)
        coefficients = multiply(self.blocks, multipliers, Axis.COLUMNS, purpose)
        if (squared_scale := self.problem.design.squared_scale) is not None:
            coefficients *= squared_scale.array
        return coefficients

    def coefficients_at(self, x: np.ndarray, folds: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if columns.size == 0:
            return np.empty((len(x), 0))
        multipliers = self.gram.multipliers(x, folds)
        squared_scale = self.problem.design.scale_at(columns) ** 2
        return column_products(self.blocks, columns, multipliers) * squared_scale


def _times_K(problem: Problem, vectors: np.ndarray) -> np.ndarray:
    """Blocks of columns hold B = Xᵀ, so K = Bᵀ D² B."""
    design = problem.design
    return products.gram_times(design.blocks(Axis.COLUMNS), vectors, design.squared_scale)


def short_form(problem: Problem) -> Dual | Primal:
    """The one with the shorter vectors, which then stay in the processor's cache."""
    return (Dual if problem.design.is_wide else Primal)(problem)
