"""What Newton's method asks of an objective, and its inner solver of each step's equations."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bigridge.engine import vec
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.rounding import gradient_noise
from bigridge.fitting.linear.systems import PerSystem, Solutions, Systems

TINY = 1e-150  # stands in for a norm or a goal of zero, so that it can be divided by


@dataclass
class Points(PerSystem):
    """Where some systems stand, by a fresh pass. Errors are relative, as `tol` is."""

    solutions: Solutions  # whose errors leave out `rounding`
    residuals: np.ndarray  # the right-hand sides of the next step
    bounds: np.ndarray  # on the errors, or infinity
    rounding: np.ndarray  # of the predictions
    # For a loss that is not quadratic: the Hessian's weights and, in the primal, its diagonal.
    curvature: np.ndarray
    diagonals: np.ndarray
    # Of the steps that led here: the last one's size, and how many gained nothing.
    sizes: np.ndarray
    idle: np.ndarray

    @classmethod
    def of(
        cls,
        solutions: Solutions,
        residuals: np.ndarray,
        bounds: np.ndarray,
        rounding: np.ndarray,
        *hessian: np.ndarray,
    ) -> "Points":
        count = len(solutions)
        curvature, diagonals = hessian or np.empty((2, count, 0))
        history = np.full(count, np.inf), np.zeros(count, int)
        return cls(solutions, residuals, bounds, rounding, curvature, diagonals, *history)

    @property
    def systems(self) -> Systems:
        return self.solutions.systems

    @property
    def goals(self) -> np.ndarray:
        """What rounding leaves of `tol`. If that is nothing, β is still worth getting right."""
        tol = self.systems.tol
        return np.where(self.rounding < tol, tol - self.rounding, tol)


class Moved(NamedTuple):
    points: Points
    # By any line search: the multiples of the steps that were taken, and whether they gained.
    lengths: np.ndarray | float = 1.0
    has_fallen: np.ndarray | bool = False


class Quadratic(ABC):
    """(G + αI)x = b, where each fold has a G."""

    is_primal: bool

    def __init__(self, problem: Problem, size: int) -> None:
        self.problem, self.size = problem, size
        self.held_size = size  # of a vector in memory, which is 0 if it is in parts

    @abstractmethod
    def times(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """G v, in one pass."""

    def diagonal(self, alpha: float, fold: int = 0) -> np.ndarray:
        """About that of G + αI, and positive. Each entry's rounding is relative to it."""
        return np.ones(self.size)

    def penalised(self, values: Any) -> Any:
        """A number or some vectors, made zero at the unknowns that have no penalty."""
        mask = self.problem.design.columns.penalised
        return values if mask is None else values * mask

    @property
    def resolution(self) -> float:
        """The fraction of the dense G's largest eigenvalue below which one is lost in rounding."""
        return 8 * np.finfo(float).eps * max(self.size, self.problem.design.n_rows**0.5)

    def noise(self, systems: Systems) -> np.ndarray:
        """The rounding error in one entry of b, once columns have unit length."""
        return gradient_noise(self.problem.design.n_rows) * y_norms(self.problem, systems)

    def floors(self, systems: Systems) -> np.ndarray:
        """The same in the norm of b. The dual has no use for it."""
        return self.noise(systems) * (1 + self.problem.design.entries_a_row) ** 0.5


class Objective(ABC):
    """A loss and a penalty, as a function of x in the primal or the dual."""

    problem: Problem
    is_primal: bool

    @abstractmethod
    def at(self, systems: Systems, starts: list[Solutions | None]) -> Points:
        """A system without a start is at zero."""

    @abstractmethod
    def quadratic(self, points: Points) -> tuple[Quadratic, Systems]:
        """The equations of the next step, and the systems as they know them."""

    @abstractmethod
    def after(self, points: Points, steps: np.ndarray) -> Moved:
        """Where the steps lead. It may overwrite the old points' arrays."""

    def bound_factors(self, alphas: np.ndarray) -> np.ndarray:
        """What turns a gradient's norm into a bound on √(f − f*), or infinity."""
        has_bound = (alphas > 0) & (self.problem.design.columns.penalised is None)
        return np.divide(1, np.sqrt(alphas), np.full(alphas.size, np.inf), where=has_bound)

    def bounds(self, systems: Systems, norms: np.ndarray) -> np.ndarray:
        """Infinite where there is no bound, unless the norm is zero."""
        factors = np.where(norms > 0, self.bound_factors(systems.alpha), 0)
        return factors * norms / y_norms(self.problem, systems)


def y_norms(problem: Problem, systems: Systems) -> np.ndarray:
    return np.maximum(problem.y_norms[systems.fold, systems.target], TINY)


def stacked(starts: list[Solutions | None], size: int, *, in_parts: bool = False) -> np.ndarray:
    """The starts' x, with zeros where there is no start."""
    out = vec.zeros((len(starts), size), in_parts=in_parts)
    for row, start in zip(out, starts, strict=True):
        if start is not None:
            row[:] = start.x[0]
    return out
