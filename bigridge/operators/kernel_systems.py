"""Kernel ridge as (G + αI)x = b, exactly and in the Nyström form.

Both offer the part of `System` that conjugate gradients and refinement use. As in `design`, S holds
the roots of the weights, and P projects out the intercept, which centres the kernel.
"""

from typing import NamedTuple

import numpy as np

from bigridge.core import checkpoint
from bigridge.engine.passes import Engine
from bigridge.operators.design import Design
from bigridge.operators.kernel_centres import CentreColumns
from bigridge.operators.kernel_matrix import KernelMatrix
from bigridge.operators.problem import Check, Lanes, Problem

# The preconditioner subtracts along each eigenvector, and would lose a smaller shift in rounding.
_LEAST_SHIFT = 1e-11


class RowDesign(Design):
    """The weights and the intercept, which are all that a `Problem` needs. It takes no pass."""

    def __init__(self, engine: Engine, weights: np.ndarray | None, fit_intercept: bool) -> None:
        self.engine, self.budget, self.n_rows = engine, engine.budget, engine.shape[0]
        self.weights, self.fit_intercept = weights, fit_intercept
        self.total_weight = float(self.n_rows if weights is None else weights.sum())
        self.budget.hold(3 * 8 * self.n_rows, "Weighting the rows")
        self.row_weights = np.ones(self.n_rows) if weights is None else weights
        self.roots = np.sqrt(self.row_weights)
        self.unpenalised = self._span_of(np.empty(0, np.intp), np.empty(0))

    def project(self, vectors: np.ndarray) -> np.ndarray:
        """P v for each v, in place. Returns the intercept that each loses."""
        means = vectors @ self.roots * (self.fit_intercept / self.total_weight)
        for vector, mean in zip(vectors, means, strict=True):
            vector -= mean * self.roots
        return means


@checkpoint.record
class Approximation(NamedTuple):
    """G ≈ FᵀF + remainder·I, where the rows of F are orthogonal."""

    factor: np.ndarray  # F
    eigenvalues: np.ndarray  # the rows' squared lengths
    remainder: float


class ExactSystem:
    """(P S K S P + αI)u = P S y, and the dual coefficients are S P u."""

    is_primal = False

    def __init__(
        self, problem: Problem, design: RowDesign, matrix: KernelMatrix, low_rank: Approximation
    ) -> None:
        self.problem, self.size = problem, matrix.size
        self._design, self._matrix, self._low_rank = design, matrix, low_rank

    def dual_coefficients(self, solutions: np.ndarray) -> np.ndarray:
        coefficients = solutions.copy()
        self._design.project(coefficients)
        coefficients *= self._design.roots
        return coefficients

    def multiply(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        products = self._matrix.times(self.dual_coefficients(vectors)) * self._design.roots
        self._design.project(products)
        return products

    def check(self, solutions: np.ndarray, lanes: Lanes) -> Check:
        residuals = self.problem.targets[lanes.target]
        if solutions.any():
            residuals -= self._matrix.times(self.dual_coefficients(solutions))
        residuals *= self._design.roots
        intercepts = self._design.project(residuals)
        residuals -= self.penalty(lanes) * solutions
        return _check(residuals, intercepts)

    def penalty(self, lanes: Lanes) -> np.ndarray:
        return lanes.alpha[:, None]

    def bound_factors(self, lanes: Lanes) -> np.ndarray:
        return np.ones(len(lanes))

    def diagonal(self, lanes: Lanes) -> np.ndarray:
        return np.ones((len(lanes), 1))  # residuals are in the target's units as they are

    def precondition(self, residuals: np.ndarray, diagonal: np.ndarray, lanes: Lanes) -> np.ndarray:
        """By the Woodbury identity."""
        factor, eigenvalues, remainder = self._low_rank
        least = _LEAST_SHIFT * eigenvalues.max(initial=0)
        shifts = np.maximum(self.penalty(lanes) + remainder, least)
        scaled = (residuals - (residuals @ factor.T / (eigenvalues + shifts)) @ factor) / shifts
        self._design.project(scaled)
        return scaled


@checkpoint.record
class Features(NamedTuple):
    """Φ = (C − means)Tᵀ, where C is the kernel between the rows and the centres.

    The features are orthonormal functions under the penalty, and nearly orthogonal over the rows.
    """

    transform: np.ndarray  # T
    means: np.ndarray  # of C's columns, or zeros without an intercept
    squares: np.ndarray  # about the diagonal of ΦᵀS²Φ


class NystromSystem:
    """(ΦᵀS²Φ + αI)β = ΦᵀS²y: plain ridge on the features. The centres' coefficients are Tᵀβ."""

    is_primal = True

    def __init__(self, problem: Problem, columns: CentreColumns, features: Features) -> None:
        self.problem, self.size = problem, len(features.transform)
        self._columns, self._features = columns, features

    def dual_coefficients(self, solutions: np.ndarray) -> np.ndarray:
        return solutions @ self._features.transform

    def _gradients(self, vectors: np.ndarray, targets: np.ndarray | None) -> np.ndarray:
        """ΦᵀS²(y − Φv), where y is zero without targets."""
        transform, means, _ = self._features
        coefficients = self.dual_coefficients(vectors)
        return self._columns.times_misfits(coefficients, means, targets) @ transform.T

    def multiply(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        return -self._gradients(vectors, None)

    def check(self, solutions: np.ndarray, lanes: Lanes) -> Check:
        residuals = self._gradients(solutions, self.problem.targets[lanes.target])
        residuals -= self.penalty(lanes) * solutions
        return _check(residuals, -self.dual_coefficients(solutions) @ self._features.means)

    def penalty(self, lanes: Lanes) -> np.ndarray:
        return lanes.alpha[:, None]

    def bound_factors(self, lanes: Lanes) -> np.ndarray:
        return lanes.alpha**-0.5

    def diagonal(self, lanes: Lanes) -> np.ndarray:
        return self._features.squares + self.penalty(lanes)

    def precondition(self, residuals: np.ndarray, diagonal: np.ndarray, lanes: Lanes) -> np.ndarray:
        return residuals / diagonal


def _check(residuals: np.ndarray, intercepts: np.ndarray) -> Check:
    """Its coordinates are the intercepts for the centred targets. Norms are not reported."""
    return Check(residuals, intercepts, *np.empty((2, len(residuals), 0)))
