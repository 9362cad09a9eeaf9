"""Choosing α: the held-out error along a grid, and a grid that finds its own range."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bigridge.core.checkpoint import record
from bigridge.operators.problem import Problem, System
from bigridge.solvers.refinement import Solutions
from bigridge.solvers.ridge import Settings, solve

_PER_DECADE = 4
_REACH = 2 * _PER_DECADE  # on each side of the data's own scale, and in each extension
_MOST_EXTENSIONS = 6
_FLAT = 1e-4  # a relative gain over the last decade that is not worth another extension


@record
@dataclass(frozen=True)
class Curve:
    alphas: np.ndarray
    errors: np.ndarray  # (alphas, targets): the weighted mean squared held-out residual
    solver_error: float  # the worst of the fits behind it
    iterations: int  # the most of any of them

    @classmethod
    def joined(cls, parts: list["Curve"]) -> "Curve":
        return cls(
            np.concatenate([part.alphas for part in parts]),
            np.concatenate([part.errors for part in parts]),
            max(part.solver_error for part in parts),
            max(part.iterations for part in parts),
        )

    def criteria(self, per_target: bool) -> np.ndarray:
        """A column to be minimised for each α that is to be chosen."""
        return self.errors if per_target else self.errors.mean(axis=1, keepdims=True)

    def best(self, per_target: bool) -> np.ndarray:
        """Positions of the best α. A tie goes to the larger, whose model is simpler."""
        falling = np.argsort(self.alphas)[::-1]
        return falling[self.criteria(per_target)[falling].argmin(axis=0)]


def gcv_errors(squares: np.ndarray, mean_slack: np.ndarray) -> np.ndarray:
    """Σ w r²/(1 − tr(H)/n)², which is infinite for a fit that leaves no slack."""
    slack = mean_slack[:, None]
    return np.divide(squares, slack**2, np.full_like(squares, np.inf), where=slack > 0)


def fold_curve(problem: Problem, alphas: np.ndarray, settings: Settings) -> Curve:
    """The error on held-out rows, pooled over the problem's folds."""

    def add(sums: np.ndarray, system: System, found: Solutions) -> None:
        np.add.at(sums, (found.lanes.position, found.lanes.target), found.squares)

    every = np.repeat(alphas[:, None], len(problem.targets), axis=1)
    solved = solve(problem, every, settings, np.zeros(every.shape), add)
    return Curve(alphas, solved.totals / problem.held_out_weight(), solved.error, solved.iterations)


def grid_around(scale: float) -> np.ndarray:
    """Round values, so that data of about the same scale gets the very same penalties."""
    return _alphas_at(_steps_around(scale))


def _steps_around(scale: float) -> np.ndarray:
    return round(_PER_DECADE * np.log10(scale)) + np.arange(-_REACH, _REACH + 1)


def _alphas_at(steps: np.ndarray) -> np.ndarray:
    return 10.0 ** (steps / _PER_DECADE)


def search(
    curve_at: Callable[[np.ndarray], Curve], scale: float, per_target: bool, tol: float
) -> tuple[Curve, bool]:
    """A curve around `scale`, extended while its best α is at an edge and still improving.

    Also returns whether that came to an end by itself.
    """
    steps = _steps_around(scale)
    curve = curve_at(_alphas_at(steps))
    for extension in range(_MOST_EXTENSIONS + 1):
        criteria, best = curve.criteria(per_target), curve.best(per_target)
        more = []
        for edge, outward in ((0, -1), (steps.size - 1, 1)):
            noise = tol * criteria.max(axis=0, initial=0, where=np.isfinite(criteria))
            worthwhile = (
                criteria[edge - outward * _PER_DECADE] > (1 + _FLAT) * criteria[edge] + noise
            )
            if np.any((best == edge) & worthwhile):
                more.append(steps[edge] + outward * np.arange(1, _REACH + 1))
        if not more or extension == _MOST_EXTENSIONS:
            break
        curve = Curve.joined([curve, curve_at(_alphas_at(np.concatenate(more)))])
        steps = np.concatenate([steps, *more])
        order = np.argsort(steps)
        steps = steps[order]
        curve = replace(curve, alphas=curve.alphas[order], errors=curve.errors[order])
    return curve, not more
