"""What `tol` promises: fitted values within tol·‖y‖ of the exact fit's."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bigridge.operators.problem import Equations, Lanes, dots

EPSILON = float(np.finfo(np.float64).eps)
_TINY = 1e-150  # stands in for a goal of zero, so that goals can be divided by
# Iterations aim a little under `tol`, so that the fresh residual meets it too.
_MARGIN = 0.95


def gram_rounding(system: Equations) -> float:
    """The share of the dense G's largest eigenvalue below which one is lost in its rounding."""
    return 8 * EPSILON * max(system.size, system.problem.design.n_rows**0.5)


class Correction(NamedTuple):
    """An approximate solution d of (G + αI)d = r."""

    steps: np.ndarray
    sizes: np.ndarray  # √(dᵀr), which estimates the error that it removes; infinite if cut short


@dataclass(frozen=True)
class Accuracy:
    system: Equations
    tol: float

    def _norms(self, lanes: Lanes) -> np.ndarray:
        return np.maximum(self.system.problem.norms[lanes.fold, lanes.target], _TINY)

    def allowed(self, lanes: Lanes) -> np.ndarray:
        """The error allowed in each lane's fitted values."""
        return self.tol * self._norms(lanes)

    def noise(self, lanes: Lanes) -> np.ndarray:
        """The rounding error in one entry of a residual, once columns have unit length."""
        return EPSILON * (16 + self.system.problem.design.n_rows**0.5) * self._norms(lanes)

    def residual_goals(self, lanes: Lanes) -> np.ndarray:
        """The norm of a residual at which the bound meets `tol`."""
        allowed = _MARGIN * max(self.tol, EPSILON) * self._norms(lanes)
        return np.maximum(allowed / self.system.bound_factors(lanes), _TINY)

    def bounds(self, residual_norms: np.ndarray, lanes: Lanes) -> np.ndarray:
        """Bounds on the error over ‖y‖: infinite where none exists, unless the residual is zero."""
        factors = np.where(residual_norms > 0, self.system.bound_factors(lanes), 0)
        return factors * residual_norms / self._norms(lanes)

    def sharp_bounds(self, residuals: np.ndarray, lanes: Lanes) -> np.ndarray:
        """`bounds`, tightened by one pass that shows where in G's spectrum each residual lies.

        The squared error is rᵀg(G)r, with g(λ) = 1/(λ + α) in the primal and λ/(λ + α) in the dual.
        Gauss–Radau quadrature bounds the first from above, and Jensen's inequality the second.
        """
        products = self.system.multiply(residuals, lanes.fold)
        squares = np.maximum(dots(residuals, residuals), _TINY)
        mean = np.maximum(dots(residuals, products) / squares, _TINY)
        if self.system.is_primal:
            node = np.maximum(dots(products, products) / squares / mean, mean)
            share = 1 - mean / (node + lanes.alpha)
        else:
            share = mean / (mean + lanes.alpha)
        return self.bounds(np.sqrt(squares * np.maximum(share, EPSILON)), lanes)

    def estimates(self, sizes: np.ndarray, residuals: np.ndarray, lanes: Lanes) -> np.ndarray:
        """Estimates of the error over ‖y‖, from the last correction and the residual after it.

        A small dual residual can hide a large error, so the dual is only ever judged by its bound.
        """
        if not self.system.is_primal:
            return np.full(len(lanes), np.inf)
        left = np.sqrt(dots(residuals, residuals / self.system.diagonal(lanes)) / self.system.size)
        return np.maximum(sizes, left) / self._norms(lanes)
