"""One system's deviance, as a function of η = offset + Aγ + Fᵀθ. Nothing here takes a pass."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bigridge.core.errors import DataError
from bigridge.fitting.linear.losses import Loss
from bigridge.operators.curvature import Curvature, curved
from bigridge.operators.design import Unpenalised
from bigridge.operators.weights import spanned

_MOST_BASIS_STEPS, _LINEAR = 100, 1e-8
_SHORT = 0.1  # A step that moves no score by this much hardly changes the curvature, so it is safe.
_SUFFICIENT, _MOST_HALVINGS = 1e-4, 1100  # Enough halvings bring back any finite step.
_ROUNDING = 1e-14  # of the objective
_CLEAR, _WELL_OFF = 1e4, 0.1
_LARGEST = 1e100


class Derivatives(NamedTuple):
    """With the rows' weights, where θ is at its best."""

    g: np.ndarray
    h: np.ndarray
    left: float  # what θ could still gain


@dataclass(frozen=True)
class Deviance:
    loss: Loss
    y: np.ndarray
    offset: np.ndarray | float
    unpenalised: Unpenalised
    weights: np.ndarray

    def eta(self, scores: np.ndarray | float, coordinates: np.ndarray) -> np.ndarray:
        return spanned(coordinates, self.unpenalised.basis) + self.offset + scores

    @cached_property
    def _least_costs(self) -> np.ndarray | float:
        return self.loss.least_costs(self.y)

    def at(self, eta: np.ndarray, weights: np.ndarray | None = None) -> float:
        """With the rows' own weights, or with others."""
        with np.errstate(over="ignore", invalid="ignore"):
            costs = self.loss.costs(eta, self.y) - self._least_costs
            return 2 * float(np.einsum("n,n", self.weights if weights is None else weights, costs))

    def derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        g, h = self.loss.derivatives(eta, self.y)
        return g * self.weights, h * self.weights

    def curvature(self, h: np.ndarray) -> Curvature:
        return Curvature(self.unpenalised, None, h=h[None])

    def first_coordinates(self) -> np.ndarray:
        """A θ from which `fit_basis` can start while the scores are zero."""
        coordinates = np.zeros((self.loss.n_scores, len(self.unpenalised.basis)))
        if self.unpenalised.has_intercept:
            first = self.loss.first_intercept(self.eta(0.0, coordinates), self.y, self.weights)
            coordinates[:, 0] = first / self.unpenalised.to_coefficients[0, 0]
        if not self.at(self.eta(0.0, coordinates)) < _LARGEST:
            raise DataError(
                "The offset or the prior mean gives scores so large that the deviance overflows.\n"
                "An offset is added to the logarithm of the mean, so give an exposure as such."
            )
        return coordinates

    def fit_basis(
        self, scores: np.ndarray | float, coordinates: np.ndarray, enough: float
    ) -> Derivatives:
        """Bring θ to its best in place, by Newton's method."""
        last = np.inf
        for steps_left in reversed(range(_MOST_BASIS_STEPS)):
            eta = self.eta(scores, coordinates)
            g, h = self.derivatives(eta)
            curvature = self.curvature(h + _ROUNDING * np.abs(g))
            step = -curvature.coordinates(g, 0).reshape(coordinates.shape)
            direction = spanned(step, self.unpenalised.basis)
            gain = abs(float(np.einsum("kn,kn", g, direction)))
            if gain <= enough or last / 2 < gain < _ROUNDING * np.abs(g).sum() or not steps_left:
                break
            is_short = np.abs(direction).max() < _SHORT
            coordinates += step if is_short else self.line_search(eta, direction, -gain)[0] * step
            last = gain
        # Columns with large means would magnify even this last step, which is too small to curve.
        if np.abs(direction).max(initial=0) < _LINEAR:
            coordinates += step
            return Derivatives(g + curved(h, direction), h, 0.0)
        return Derivatives(g, h, gain)

    def line_search(
        self,
        eta: np.ndarray,
        direction: np.ndarray,
        slope: float,
        penalty_change: Callable[[float], float] = lambda length: 0.0,
    ) -> tuple[float, bool]:
        """A length with sufficient decrease, and whether the decrease is more than rounding.

        `slope` is half the objective's.
        """
        start, length = self.at(eta), 1.0
        noise = _ROUNDING * (start + float(np.einsum("n,kn->", self.weights, np.abs(eta))))

        def change_at(length: float) -> float:
            return self.at(eta + length * direction) - start + penalty_change(length)

        for _ in range(_MOST_HALVINGS if slope < noise else 0):
            if (change := change_at(length)) <= 2 * _SUFFICIENT * length * slope + noise:
                break
            length /= 2
        else:
            return 0.0, False
        # Far from the minimum, Newton's length can be well off. A parabola finds a better one.
        curving = change - 2 * length * slope
        if curving > _CLEAR * noise and abs(slope * length / curving + 1) > _WELL_OFF:
            other = length * float(np.clip(-slope * length / curving, 1 / 4, 3))
            if change_at(other) < change:
                length = other
        return length, change < -noise
