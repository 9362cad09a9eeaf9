"""Every loss and penalty, from the textbook, and their minimum by SciPy's L-BFGS-B.

Scores and targets have the shape (rows, scores). Classes are written as 0 and 1 in a column each.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import expit, log_softmax, xlogy
from threadpoolctl import ThreadpoolController

_THREADS = ThreadpoolController()

# Each loss returns the deviances, and half of their gradient in the scores.


def squared(eta, y):
    return (eta - y) ** 2, eta - y


def binomial(eta, y):
    saturated = xlogy(y, y) + xlogy(1 - y, 1 - y)
    return 2 * (np.logaddexp(0, eta) - y * eta + saturated), expit(eta) - y


def multinomial(eta, y):
    logs = log_softmax(eta, axis=1)
    return -2 * y * logs, np.exp(logs) - y


def poisson(eta, y):
    return 2 * (xlogy(y, y) - y * eta - y + np.exp(eta)), np.exp(eta) - y


def gamma(eta, y):
    ratios = y / np.exp(eta)
    return 2 * (ratios - np.log(ratios) - 1), 1 - ratios


def tweedie(eta, y, power=1.3):
    mean, a, b = np.exp(eta), 1 - power, 2 - power
    return 2 * (y**b / (a * b) - y * mean**a / a + mean**b / b), (mean - y) * mean**a


@dataclass(frozen=True)
class Dense:
    """Σ w deviance(offset + b + Xβ) + α Σ c((1 − ρ)β² + 2ρ|β|), over B = [b, β] for each score."""

    loss: Callable
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    alpha: float = 0.0
    l1_ratio: float = 0.0
    factors: np.ndarray | float = 1.0

    def at_rows(self, rows):
        names = "X", "y", "weights", "offset"
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def scores(self, B):
        return self.offset + B[:, 0] + self.X @ B[:, 1:].T

    def deviance(self, B):
        return np.sum(self.weights @ self.loss(self.scores(B), self.y)[0])

    def null_deviance(self):
        null = replace(self, X=self.X[:, :0], factors=1.0)
        return null.deviance(null.minimiser())

    def value(self, B):
        beta, ratio = B[:, 1:], self.l1_ratio
        penalty = self.factors * ((1 - ratio) * beta**2 + 2 * ratio * np.abs(beta))
        return self.deviance(B) + self.alpha * penalty.sum()

    @_THREADS.wrap(limits=1)  # On matrices this small, more threads only spin.
    def minimiser(self):
        """With B = U − V, where neither is negative, the objective is smooth."""
        A = np.c_[np.ones(len(self.X)), self.X]
        shape = 2, self.y.shape[1], A.shape[1]
        strengths = self.alpha * np.r_[0, np.broadcast_to(self.factors, self.X.shape[1])]
        l1, l2 = self.l1_ratio * strengths, (1 - self.l1_ratio) * strengths

        def half_value_and_gradient(x):
            U, V = x.reshape(shape)
            B = U - V
            deviances, slopes = self.loss(self.offset + A @ B.T, self.y)
            value = np.sum(self.weights @ deviances) / 2 + np.sum(l2 * B**2 / 2 + l1 * (U + V))
            gradient = slopes.T * self.weights @ A + l2 * B
            return value, np.ravel([l1 + gradient, l1 - gradient])

        found = minimize(
            half_value_and_gradient,
            np.zeros(shape).ravel(),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(0),
            options={"ftol": 0, "gtol": 1e-9},
        )
        U, V = found.x.reshape(shape)
        return U - V
