"""The held-out error along a grid of penalties, and a grid that widens until the best is inside."""

from dataclasses import dataclass, replace

import numpy as np

from bigridge.fitting.iteration import Outcome

_PER_DECADE = 4
_REACH = 2 * _PER_DECADE  # above and below the data's scale
_FLAT = 1e-4  # a relative gain over the last decade that is not worth another


@dataclass(frozen=True)
class Curve:
    alphas: np.ndarray
    errors: np.ndarray  # (alphas, targets): the weighted mean squared held-out residual
    outcome: Outcome  # of the fits behind it

    def joined(self, other: "Curve") -> "Curve":
        outcome = replace(self.outcome)
        outcome.include(other.outcome)
        return Curve(np.r_[self.alphas, other.alphas], np.r_[self.errors, other.errors], outcome)

    def rising(self) -> "Curve":
        order = np.argsort(self.alphas)
        return Curve(self.alphas[order], self.errors[order], self.outcome)

    def criteria(self, per_target: bool) -> np.ndarray:
        """A column to be minimised for each α that is to be chosen."""
        return self.errors if per_target else self.errors.mean(axis=1, keepdims=True)

    def best(self, per_target: bool) -> np.ndarray:
        """Positions of the best α. A tie goes to the larger, whose model is simpler."""
        falling = np.argsort(self.alphas)[::-1]
        return falling[self.criteria(per_target)[falling].argmin(axis=0)]

    def extension(self, per_target: bool, tol: float) -> np.ndarray:
        """For a rising default grid, a decade past each edge at which the best α is still gaining.

        One at a time, as each decade of weaker penalties costs about as much as all before it.
        """
        criteria, best = self.criteria(per_target), self.best(per_target)
        steps: list[int] = []
        noise = tol * criteria.max(axis=0, initial=0, where=np.isfinite(criteria))
        for edge, outward in ((0, -1), (self.alphas.size - 1, 1)):
            decade_before = criteria[edge - outward * _PER_DECADE]
            is_gaining = decade_before > (1 + _FLAT) * criteria[edge] + noise
            if np.any((best == edge) & is_gaining):
                steps.extend(_step_of(self.alphas[edge]) + outward * (1 + np.arange(_PER_DECADE)))
        return 10.0 ** (np.array(steps) / _PER_DECADE)


def grid_around(scale: float) -> np.ndarray:
    """Round values, so that data of about the same scale gets the very same penalties."""
    return 10.0 ** ((_step_of(scale) + np.arange(-_REACH, _REACH + 1)) / _PER_DECADE)


def steps_from(alpha: float, count: int) -> list[float]:
    """So many round values, rising, or falling if `count` is negative."""
    steps = _step_of(alpha) + np.arange(0, count, np.sign(count))
    return (10.0 ** (steps / _PER_DECADE)).tolist()


def _step_of(alpha: float) -> int:
    return round(_PER_DECADE * np.log10(alpha))


def gcv_errors(squares: np.ndarray, mean_complements: np.ndarray) -> np.ndarray:
    """Σ w r²/(1 − tr(H)/n)², which is infinite for a fit that interpolates."""
    divisors = mean_complements[:, None]
    return np.divide(squares, divisors**2, np.full_like(squares, np.inf), where=divisors > 0)
