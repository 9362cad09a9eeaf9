"""One system's deviance, as a function of η = offset + Aγ + Fᵀθ. Nothing here takes a pass."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from bigridge.core.errors import DataError
from bigridge.engine import vec
from bigridge.fitting.linear.losses import Loss
from bigridge.operators.curvature import basis_gram, basis_inverse, curved
from bigridge.operators.design import Unpenalised
from bigridge.operators.weights import spanned

_MOST_BASIS_STEPS, _LINEAR = 100, 1e-8
_SHORT = 0.1  # A step that moves no score by this much hardly changes the curvature, so it is safe.
_SAFE = 0.2  # Over so short a step the curvature hardly changes, so Newton's length is good.
_SUFFICIENT, _MOST_HALVINGS = 1e-4, 1100  # Enough halvings bring back any finite step.
_ROUNDING = 1e-14  # of the objective
_CLEAR, _WELL_OFF = 1e4, 0.1
_LARGEST = 1e100


class Derivatives(NamedTuple):
    """With the rows' weights, where θ is at its best."""

    both: Any  # g and h
    left: float  # what θ could still gain


@dataclass(frozen=True)
class Deviance:
    loss: Loss
    y: Any  # Like all else that has an entry for each row, it is an array or a `Vec`.
    offset: Any
    unpenalised: Unpenalised
    weights: Any

    def eta(self, scores: Any, coordinates: np.ndarray) -> Any:
        theta, F = coordinates.copy(), self.unpenalised.basis
        return vec.mapped(lambda F, b, s: spanned(theta, F) + b + s, F, self.offset, scores)

    @cached_property
    def _least_costs(self) -> Any:
        return vec.mapped(lambda y: self.loss.least_costs(y) + np.zeros(y.shape), self.y)

    def _of_part(self, eta: np.ndarray, y: np.ndarray, least: Any, weights: np.ndarray) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            return 2 * float(np.einsum("n,n", weights, self.loss.costs(eta, y) - least))

    def at(self, eta: Any, weights: Any = None) -> float:
        """With the rows' own weights, or with others."""
        weights = self.weights if weights is None else weights
        return vec.summed(self._of_part, eta, self.y, self._least_costs, weights)

    def derivatives(self, eta: Any) -> Any:
        """g and h, in one array."""

        def weighted(eta: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
            both = np.stack(self.loss.derivatives(eta, y))
            return np.multiply(both, weights, out=both)

        return vec.mapped(weighted, eta, self.y, self.weights)

    def _spanned(self, coordinates: np.ndarray) -> Any:
        return vec.mapped(partial(spanned, coordinates), self.unpenalised.basis)

    def residualised(self, direction: Any, h: Any) -> tuple[Any, np.ndarray]:
        """A direction less its fit by F under the curvature h, and that fit's coordinates."""

        def sums(F: np.ndarray, h: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return basis_gram(F, h), np.einsum("fn,kn->kf", F, curved(h, v))

        gram, products = vec.summed(sums, self.unpenalised.basis, h, direction)
        coordinates = (basis_inverse(gram) @ products.ravel()).reshape(products.shape)
        return vec.mapped(np.subtract, direction, self._spanned(coordinates)), coordinates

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
            both = self.derivatives(eta)
            gram, gradient, size = vec.summed(_basis_sums, self.unpenalised.basis, both)
            step = -(basis_inverse(gram) @ gradient.ravel()).reshape(gradient.shape)
            direction, gain = self._spanned(step), abs(float(np.sum(gradient * step)))
            reach = np.abs(vec.extremes(direction)).max()
            if gain <= enough or last / 2 < gain < _ROUNDING * size or not steps_left:
                break
            length = 1.0 if reach < _SAFE else self.line_search(eta, direction, -gain)[0]
            coordinates += length * step
            last = gain
        # Columns with large means would magnify even this last step, which is too small to curve.
        if reach < _LINEAR:
            coordinates += step
            return Derivatives(vec.mapped(_moved, both, direction), 0.0)
        return Derivatives(both, gain)

    def line_search(
        self,
        eta: Any,
        direction: Any,
        slope: float,
        penalty_change: Callable[[float], float] = lambda length: 0.0,
    ) -> tuple[float, bool]:
        """A length with sufficient decrease, and whether the decrease is more than rounding.

        `slope` is half the objective's.
        """
        start, length = self.at(eta), 1.0
        size = vec.summed(lambda w, eta: np.einsum("n,kn->", w, np.abs(eta)), self.weights, eta)
        noise = _ROUNDING * (start + float(size))

        def change_at(length: float) -> float:
            moved = vec.mapped(lambda eta, step: eta + length * step, eta, direction)
            return self.at(moved) - start + penalty_change(length)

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


def _basis_sums(F: np.ndarray, both: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The Hessian and the gradient in θ, and the size of the terms of that gradient."""
    g, h = both
    sizes = np.abs(g)
    return basis_gram(F, h + _ROUNDING * sizes), np.einsum("fn,kn->kf", F, g), sizes.sum()


def _moved(both: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """The derivatives after a step, to first order. It overwrites them."""
    both[0] += curved(both[1], direction)
    return both
