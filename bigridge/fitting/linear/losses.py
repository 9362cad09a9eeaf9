"""Deviances, as functions of the linear predictor η, which has the shape (scores, rows).

Derivatives are those of half the deviance, without the rows' weights. With several scores the
second derivative is diag(h) − h hᵀ/Σh, as in `operators.curvature`.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit, log_softmax, logsumexp, softmax, xlogy

LARGEST_EXPONENT = 700.0


class Loss(ABC):
    n_scores = 1

    @abstractmethod
    def deviances(self, eta: np.ndarray) -> np.ndarray:
        """Of each row."""

    @abstractmethod
    def derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient μ − y, and the Hessian weights h."""

    def first_intercept(self, offset: np.ndarray, weights: np.ndarray) -> float:
        """One from which Newton's method can find the best."""
        return -float(np.average(offset.mean(axis=0), weights=weights))


class Binomial(Loss):
    def __init__(self, labels: np.ndarray) -> None:
        self._signs = (1 - 2 * labels).astype(np.int8)  # A row's deviance grows with sign·η.

    def deviances(self, eta: np.ndarray) -> np.ndarray:
        margins = self._signs * eta[0]
        return 2 * (np.maximum(margins, 0) + np.log1p(np.exp(-np.abs(margins))))

    def derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        wrong = expit(self._signs * eta)
        return self._signs * wrong, wrong * (1 - wrong)


class Multinomial(Loss):
    def __init__(self, labels: np.ndarray, n_classes: int) -> None:
        self._cells, self.n_scores = (labels, np.arange(labels.size)), n_classes

    def deviances(self, eta: np.ndarray) -> np.ndarray:
        return -2 * log_softmax(eta, axis=0)[self._cells]

    def derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        probabilities = softmax(eta, axis=0)
        gradient = probabilities.copy()
        # As minus the sum of the others, it keeps its digits where the probability is nearly 1.
        gradient[self._cells] = 0
        gradient[self._cells] = -gradient.sum(axis=0)
        return gradient, probabilities


class Poisson(Loss):
    def __init__(self, counts: np.ndarray) -> None:
        self._counts, self._saturated = counts, xlogy(counts, counts) - counts

    def deviances(self, eta: np.ndarray) -> np.ndarray:
        return 2 * (self._saturated - self._counts * eta[0] + expected_counts(eta[0]))

    def derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means = expected_counts(eta)
        return means - self._counts, means

    def first_intercept(self, offset: np.ndarray, weights: np.ndarray) -> float:
        total = np.einsum("n,n", weights, self._counts)
        return float(np.log(total) - logsumexp(offset[0], b=weights)) if total else 0.0


def expected_counts(eta: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(eta, LARGEST_EXPONENT))
