"""Deviances, as functions of the scores η, which have the shape (scores, rows).

Derivatives are those of half the deviance, without the rows' weights. With several scores the
second derivative is diag(h) − h hᵀ/Σh, as in `operators.curvature`. The squared error needs none
of this, as one Newton step minimises it: where a `Loss` is optional, None stands for that one.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import entr, expit, kl_div, log_softmax, logsumexp, softmax, xlogy

from bigridge.engine import vec

_LARGEST_EXPONENT = 700.0


class Loss(ABC):
    n_scores = 1

    @abstractmethod
    def costs(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Half of each row's deviance, plus its `least_costs`."""

    def least_costs(self, y: np.ndarray) -> np.ndarray | float:
        return 0.0

    def deviances(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 2 * (self.costs(eta, y) - self.least_costs(y))

    @abstractmethod
    def derivatives(self, eta: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient g, and the Hessian weights h."""

    @abstractmethod
    def slacks(self, eta: np.ndarray, y: np.ndarray, scaling: float) -> np.ndarray:
        """What each row adds to the duality gap if the dual point is g times `scaling`."""

    def first_intercept(self, offset: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        """One from which Newton's method can find the best."""
        sums = vec.summed(lambda b, w: (np.sum(b.mean(axis=0) * w), w.sum()), offset, weights)
        return -float(sums[0] / sums[1])


@dataclass(frozen=True)
class Binomial(Loss):
    """y is 0 or 1, or a rate between them."""

    def costs(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return ((eta[0] > 0) - y) * eta[0] + np.log1p(np.exp(-np.abs(eta[0])))

    def least_costs(self, y: np.ndarray) -> np.ndarray | float:
        return entr(y) + entr(1 - y) if np.any(y * (1 - y)) else 0.0

    def first_intercept(self, offset: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        ones, zeros = vec.summed(lambda y, w: (np.sum(w * y), np.sum(w * (1 - y))), y, weights)
        odds = ones / zeros if ones and zeros else 1.0
        return float(np.log(odds)) + super().first_intercept(offset, y, weights)

    def derivatives(self, eta: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # The smaller of the two probabilities keeps its digits.
        odds = np.exp(-np.abs(eta))
        smaller = odds / (1 + odds)
        return ~np.signbit(eta) - y - np.copysign(smaller, eta), smaller * (1 - smaller)

    def slacks(self, eta: np.ndarray, y: np.ndarray, scaling: float) -> np.ndarray:
        return self.deviances(eta, np.clip(y + scaling * (expit(eta[0]) - y), 0, 1)) / 2


@dataclass(frozen=True)
class Multinomial(Loss):
    """y is the class's position."""

    n_scores: int

    def costs(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -log_softmax(eta, axis=0)[_cells(y)]

    def derivatives(self, eta: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        probabilities, cells = softmax(eta, axis=0), _cells(y)
        gradient = probabilities.copy()
        # As minus the sum of the others, it keeps its digits where the probability is nearly 1.
        gradient[cells] = 0
        gradient[cells] = -gradient.sum(axis=0)
        return gradient, probabilities

    def slacks(self, eta: np.ndarray, y: np.ndarray, scaling: float) -> np.ndarray:
        logs = log_softmax(eta, axis=0)
        mixed = scaling * np.exp(logs)
        mixed[_cells(y)] += 1 - scaling
        return -np.sum(entr(mixed) + mixed * logs, axis=0)


def _cells(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return y.astype(np.intp), np.arange(y.size)


@dataclass(frozen=True)
class Tweedie(Loss):
    """The mean is exp(η), and the variance grows as its `power`: 1 for Poisson, 2 for Gamma.

    The gradient is μ^(2 − power) − y μ^(1 − power): a rising term less a falling one.
    """

    power: float

    def _terms(self, eta: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        falling = y if self.power == 1 else y * bounded_exp((1 - self.power) * eta)
        return bounded_exp((2 - self.power) * eta), falling

    def costs(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        rising, falling = self._terms(eta[0], y)
        rising = eta[0] if self.power == 2 else rising / (2 - self.power)
        return rising + (-y * eta[0] if self.power == 1 else falling / (self.power - 1))

    def least_costs(self, y: np.ndarray) -> np.ndarray:
        if self.power == 1:
            return y - xlogy(y, y)
        if self.power == 2:
            return np.log(y) + 1
        return y ** (2 - self.power) / ((2 - self.power) * (self.power - 1))

    def derivatives(self, eta: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rising, falling = self._terms(eta, y)
        return rising - falling, (2 - self.power) * rising + (self.power - 1) * falling

    def pearson_squares(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """(y − μ)²/μ^power, whose expectation is the dispersion."""
        rising, falling = self._terms(eta, y)
        return (rising - falling) ** 2 / np.maximum(rising, np.finfo(float).tiny)

    def slacks(self, eta: np.ndarray, y: np.ndarray, scaling: float) -> np.ndarray:
        """Either term can take up the change in the gradient, and each gives a bound."""
        rising, falling = self._terms(eta[0], y)
        change = (1 - scaling) * (rising - falling)
        terms = (rising, -change, 2 - self.power), (falling, change, self.power - 1)
        bounds = [kl_div(np.abs(term + by), term) / rate for term, by, rate in terms if rate]
        return np.min(bounds, axis=0)

    def first_intercept(self, offset: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        def logs(offset: np.ndarray, y: np.ndarray, w: np.ndarray) -> list[float]:
            terms = (1 - self.power, w * y), (2 - self.power, w)
            return [logsumexp(rate * offset[0], b=b) if b.any() else -np.inf for rate, b in terms]

        falling, rising = logsumexp(list(vec.results(logs, offset, y, weights)), axis=0)
        return float(falling - rising) if falling > -np.inf else 0.0


def bounded_exp(values: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(values, _LARGEST_EXPONENT))
