"""The held-out error along a grid of penalties, and a grid that ends once the best is inside."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bigridge.fitting.iteration import Outcome

PER_DECADE = 4
_FLAT = 1e-4  # a relative gain over the last decade that is not worth another
_CLEARLY_WORSE = 1.05  # than the best, well past it
_LEVEL, _WIDEST_PLATEAU = 1.005, 3  # times the best error, and in decades
_MOST_DECADES = 12  # beyond those planned


@dataclass(frozen=True)
class Curve:
    alphas: np.ndarray
    errors: np.ndarray  # (alphas, targets): the weighted mean held-out loss
    outcome: Outcome  # of the fits behind it
    accuracy: float = 0.0  # relative, of the errors near the best
    tol: float = 0.0  # what `outcome` must meet, if that is more than the model's
    has_room: bool = False  # whether the weakest penalty leaves most columns unselected

    def joined(self, other: "Curve") -> "Curve":
        """With falling penalties."""
        outcome = replace(self.outcome)
        outcome.include(other.outcome)
        alphas, errors = np.r_[self.alphas, other.alphas], np.r_[self.errors, other.errors]
        order = np.argsort(-alphas)
        weakest = other if order[-1] >= self.alphas.size else self
        return replace(weakest, alphas=alphas[order], errors=errors[order], outcome=outcome)

    def at(self, alphas: np.ndarray) -> "Curve":
        """In the order of these, as far as it has them."""
        alphas = alphas[np.isin(alphas, self.alphas)]
        places = {alpha: place for place, alpha in enumerate(self.alphas)}
        return replace(self, alphas=alphas, errors=self.errors[[places[x] for x in alphas]])

    def criteria(self, per_target: bool) -> np.ndarray:
        """A column to be minimised for each α that is to be chosen."""
        return self.errors if per_target else self.errors.mean(axis=1, keepdims=True)

    def best(self, per_target: bool) -> np.ndarray:
        """Positions of the best α. A tie goes to the larger, whose model is simpler."""
        falling = np.argsort(self.alphas)[::-1]
        return falling[self.criteria(per_target)[falling].argmin(axis=0)]


class Grid(NamedTuple):
    """The penalties of a search, in rounds whose fits share their passes."""

    planned: np.ndarray  # falling
    at_once: int
    per_decade: float | None = None  # None for the user's, which is neither cut short nor extended
    can_rise: bool = True
    creeps: bool = False  # one α a round once the error rises, as each costs more than the last

    def following(self, curve: Curve | None, per_target: bool) -> np.ndarray:
        """The next round, which is empty when the search is over."""
        done = 0 if curve is None else curve.alphas.size
        if curve is None or self.per_decade is None:
            return self.planned[done : done + self.at_once]
        if self.is_past_best(curve, per_target) or self.is_exhausted(curve):
            return np.empty(0)
        if done < self.planned.size:
            criteria = curve.criteria(per_target)
            is_rising = np.all(criteria[-1] > _LEVEL * criteria.min(axis=0))
            return self.planned[done : done + (1 if self.creeps and is_rising else self.at_once)]
        return self._extension(curve, per_target, self.per_decade)

    def is_past_best(self, curve: Curve, per_target: bool) -> bool:
        """Whether weaker penalties are clearly losing, and stronger ones too."""
        criteria, best = curve.criteria(per_target), curve.best(per_target)
        is_worse = criteria[-1] > _CLEARLY_WORSE * criteria.min(axis=0)
        is_far = curve.alphas[best] > 10 ** (0.3 if self.creeps else 0.5) * curve.alphas[-1]
        return bool(np.all(is_worse & is_far & ((best > 0) | (not self.can_rise))))

    def is_exhausted(self, curve: Curve) -> bool:
        return curve.alphas.size >= self.planned.size + _MOST_DECADES * (self.per_decade or 0)

    def _is_on_a_plateau(self, curve: Curve, criteria: np.ndarray) -> bool:
        """Beside scaled numbers, an ℓ1 penalty selects rare levels only when it is far weaker."""
        is_near = curve.alphas.size < self.planned.size + _WIDEST_PLATEAU * (self.per_decade or 0)
        return (
            curve.has_room
            and is_near
            and bool(np.any(criteria[-1] < _LEVEL * criteria.min(axis=0)))
        )

    def _extension(self, curve: Curve, per_target: bool, per_decade: float) -> np.ndarray:
        """A round past each edge at which the best α is still gaining."""
        criteria, decade = curve.criteria(per_target), min(round(per_decade), curve.alphas.size - 1)
        noise = curve.tol * criteria.max(axis=0, initial=0, where=np.isfinite(criteria))
        steps, exponents = (1 + np.arange(min(self.at_once, decade))) / per_decade, []
        for edge, outward in ((-1, -1), (0, 1))[: 1 + self.can_rise]:
            is_best = criteria[edge] <= (1 + curve.accuracy / 10) * criteria.min(axis=0)
            enough = (1 + max(_FLAT, curve.accuracy)) * criteria[edge] + noise
            is_gaining = np.any(is_best & (criteria[edge + outward * decade] > enough))
            if is_gaining or (outward < 0 and self._is_on_a_plateau(curve, criteria)):
                exponents.extend(np.log10(curve.alphas[edge]) + outward * steps)
        return -np.sort(-(10.0 ** np.round(exponents, 12)))


def grid_around(scale: float, above: float = 2, below: float = 2) -> np.ndarray:
    """So many decades, falling. Values are round, so that similar data gets the very same ones."""
    steps = np.arange(above * PER_DECADE, -below * PER_DECADE - 1, -1)
    return 10.0 ** ((round(PER_DECADE * np.log10(scale)) + steps) / PER_DECADE)


def gcv_errors(squares: np.ndarray, mean_complements: np.ndarray) -> np.ndarray:
    """Σ w r²/(1 − tr(H)/n)², which is infinite for a fit that interpolates."""
    divisors = mean_complements[:, None]
    return np.divide(squares, divisors**2, np.full_like(squares, np.inf), where=divisors > 0)
