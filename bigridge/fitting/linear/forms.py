"""Ridge as (G + αI)x = b, in the primal or the dual: its residuals, and what they prove.

Primal: (AᵀA + αI)γ = Aᵀy, and β = Dγ. Fitted values are within ‖residual‖/√α of the exact fit's.
Dual: (A Aᵀ + αI)u = y, and β = D Aᵀu. They are within ‖residual‖.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bigridge.core.block import Axis
from bigridge.engine.passes import Blocks
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.rounding import prediction_rounding
from bigridge.fitting.linear.systems import PerSystem, Systems
from bigridge.fitting.multiply import multiply
from bigridge.linalg.vectors import EPSILON, dots, norms
from bigridge.operators import products
from bigridge.operators.columns import column_products
from bigridge.operators.dual import DualGram
from bigridge.operators.primal import PrimalGram


@dataclass
class Evaluation(PerSystem):
    """What a fresh pass says about each system's solution."""

    residuals: np.ndarray  # b − (G + αI)x
    coordinates: np.ndarray  # of the fit's unpenalised part, in the basis F
    norms: np.ndarray  # √(Σ cβ²)
    squares: np.ndarray  # Σ w r² over the fold's held-out rows or, without folds, over all


class Equations(ABC):
    """What refinement needs. This much holds for any G, such as that of a kernel."""

    is_primal: bool

    def __init__(self, problem: Problem, size: int) -> None:
        self.problem, self.size = problem, size

    @abstractmethod
    def times(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """G v, in one pass."""

    @abstractmethod
    def evaluate(self, x: np.ndarray | None, systems: Systems) -> Evaluation:
        """Of some solutions, or of zeros, in one pass."""

    def diagonal(self, alpha: float) -> np.ndarray:
        """About that of G + αI, and positive. Each entry's rounding is relative to it."""
        return np.ones(self.size)

    def penalised(self, values: Any) -> Any:
        """A number or some vectors, made zero at the unknowns that have no penalty."""
        mask = self.problem.design.columns.penalised
        return values if mask is None else values * mask

    def bound_factors(self, alphas: np.ndarray) -> np.ndarray:
        """What turns a residual's norm into a bound on the fitted values' error, or infinity."""
        if not self.is_primal:
            return np.ones(alphas.size)
        has_bound = (alphas > 0) & (self.problem.design.columns.penalised is None)
        return np.divide(1, np.sqrt(alphas), np.full(alphas.size, np.inf), where=has_bound)

    def rounding(self, x: np.ndarray, coordinates: np.ndarray, systems: Systems) -> np.ndarray:
        """The error that predicting from these solutions adds to their fitted values."""
        intercepts = self.problem.intercepts(coordinates, systems.target)
        return EPSILON * np.sqrt(self.problem.weights.of().sum()) * np.abs(intercepts)


class Form(Equations):
    """The equations of a linear model, and the way back from x to β."""

    name: str
    axis: Axis  # of the blocks that its passes read

    @property
    def blocks(self) -> Blocks:
        return self.problem.design.blocks(self.axis)

    @property
    def resolution(self) -> float:
        """The fraction of the dense G's largest eigenvalue below which one is lost in rounding."""
        return 8 * EPSILON * max(self.size, self.problem.design.n_rows**0.5)

    @abstractmethod
    def dense(self, folds: np.ndarray) -> Callable[[int], np.ndarray]:
        """A function that gives G for any of these folds. Making it takes one pass."""

    # The rest is for solutions on all rows.

    @abstractmethod
    def row_residuals(self, x: np.ndarray, systems: Systems) -> np.ndarray:
        """S(y − ŷ)."""

    @abstractmethod
    def coefficients(self, x: np.ndarray, purpose: str) -> np.ndarray:
        """β, with zeros for projected columns. It may overwrite x."""

    @abstractmethod
    def _penalised_at(self, x: np.ndarray, columns: np.ndarray) -> np.ndarray: ...

    def coefficients_at(
        self, x: np.ndarray, coordinates: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """β at a few columns, penalised or not, without the memory for the rest."""
        design = self.problem.design
        out = self._penalised_at(x, columns) if columns.size else np.empty((len(x), 0))
        _, here, there = np.intersect1d(columns, design.columns.free, return_indices=True)
        out[:, here] = coordinates @ design.unpenalised.to_coefficients[:, 1 + there]
        return out

    def rounding(self, x: np.ndarray, coordinates: np.ndarray, systems: Systems) -> np.ndarray:
        design = self.problem.design
        if self.problem.weights.folds is not None:  # nothing is predicted from a fold's fit
            return np.zeros(len(systems))
        free = coordinates @ design.unpenalised.to_coefficients[:, 1:]
        centred = self.coefficients_at(x, coordinates, design.columns.centred)
        intercepts = self.problem.intercepts(coordinates, systems.target)
        terms = np.sum((free * design.unpenalised.norms) ** 2, axis=1)
        # The dual's residual goes through β and then X β, so it shows the other columns' part.
        if self.is_primal:
            terms += np.einsum("sm,sm,m->s", x, x, design.columns.squared_norms)
        return prediction_rounding(self.problem, intercepts, centred, np.sqrt(terms))


class Primal(Form):
    name, axis, is_primal = "primal", Axis.ROWS, True

    def __init__(self, problem: Problem, cache: dict | None = None) -> None:
        """`cache` keeps what a pass finds out about G, for later systems or a checkpoint."""
        super().__init__(problem, problem.design.n_columns)
        self.gram = PrimalGram(problem.design, problem.weights, {} if cache is None else cache)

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

    def diagonal(self, alpha: float) -> np.ndarray:
        diagonal = self.problem.design.columns.squared_norms + self.penalised(alpha)
        diagonal[diagonal == 0] = 1
        return diagonal

    def dense(self, folds: np.ndarray) -> Callable[[int], np.ndarray]:
        return dict(zip(folds, self.gram.dense(folds), strict=True)).__getitem__

    def fitted(self, x: np.ndarray, purpose: str) -> np.ndarray:
        """A x, over all rows."""
        values = multiply(self.blocks, self.problem.design.scaled(x), Axis.ROWS, purpose)
        return self.problem.weights.project_rows(values)

    def row_residuals(self, x: np.ndarray, systems: Systems) -> np.ndarray:
        residuals = self.problem.weights.project_rows(self.problem.y[systems.target])
        residuals -= self.fitted(x, "Computing residuals")
        return residuals

    def coefficients(self, x: np.ndarray, purpose: str) -> np.ndarray:
        if (scale := self.problem.design.columns.scale) is not None:
            x *= scale
        return x

    def _penalised_at(self, x: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return x[:, columns] * self.problem.design.scale_at(columns)


def evaluate_dual(
    gram: DualGram, y: np.ndarray, u: np.ndarray | None, systems: Systems
) -> Evaluation:
    weights, folds = gram.weights, systems.fold
    misfits, squared_norms = y[systems.target], np.zeros(len(systems))
    if u is not None:
        multipliers = gram.multipliers(u, folds)
        predictions = gram.times_K(multipliers)
        squared_norms = np.maximum(dots(multipliers, predictions), 0)
        misfits -= predictions
    coordinates = weights.residualise(misfits, folds)
    if weights.folds is None:
        squares = dots(weights.weigh(misfits, folds), misfits)
    else:
        squares = weights.held_out_squares(weights.held_out_part(misfits, folds), folds)
        weights.weigh(misfits, folds)
    if u is not None:
        misfits -= systems.alpha[:, None] * u
    return Evaluation(misfits, coordinates, np.sqrt(squared_norms), squares)


class Dual(Form):
    name, axis, is_primal = "dual", Axis.COLUMNS, False

    def __init__(self, problem: Problem, cache: dict | None = None) -> None:
        super().__init__(problem, problem.design.n_rows)
        self.gram = DualGram.of(problem.design, problem.weights)
        self._cache = {} if cache is None else cache

    def times(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        return self.gram.times(vectors, folds)

    def evaluate(self, x: np.ndarray | None, systems: Systems) -> Evaluation:
        return evaluate_dual(self.gram, self.problem.y, x, systems)

    def row_squares(self) -> np.ndarray:
        """The diagonal of K, which takes a pass unless K has been formed."""
        if "row squares" not in self._cache:
            squared_scale = self.problem.design.squared_scale
            self._cache["row squares"] = products.gram_diagonal(self.blocks, squared_scale)
        return self._cache["row squares"]

    def diagonal(self, alpha: float) -> np.ndarray:
        diagonal = self.row_squares() * self.problem.weights.of() + alpha
        diagonal[diagonal == 0] = 1
        return diagonal

    def dense(self, folds: np.ndarray) -> Callable[[int], np.ndarray]:
        [K] = products.gram_matrices(self.blocks, self.problem.design.squared_scale, None)
        self._cache.setdefault("row squares", K.diagonal().copy())
        return partial(self.gram.dense, K)

    def row_residuals(self, x: np.ndarray, systems: Systems) -> np.ndarray:
        return systems.alpha[:, None] * x

    def coefficients(self, x: np.ndarray, purpose: str) -> np.ndarray:
        return self.combination_of_rows(self.gram.multipliers(x, np.zeros(len(x), int)), purpose)

    def combination_of_rows(self, multipliers: np.ndarray, purpose: str) -> np.ndarray:
        """D²Xᵀa."""
        design = self.problem.design
        coefficients = multiply(self.blocks, multipliers, Axis.COLUMNS, purpose)
        if design.squared_scale is not None:
            coefficients *= design.squared_scale.array
        return coefficients

    def _penalised_at(self, x: np.ndarray, columns: np.ndarray) -> np.ndarray:
        multipliers = self.gram.multipliers(x, np.zeros(len(x), int))
        squared_scale = self.problem.design.scale_at(columns) ** 2
        return column_products(self.blocks, columns, multipliers) * squared_scale


def short_form(problem: Problem, cache: dict | None = None) -> Dual | Primal:
    """The one with the shorter vectors, which then stay in the processor's cache."""
    return (Dual if problem.design.is_wide else Primal)(problem, cache)
