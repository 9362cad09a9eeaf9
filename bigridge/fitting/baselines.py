"""The held-out error of a constant, beside any offset, on the splits that a model was judged on.

It needs the targets alone, and so takes no pass.
"""

from collections.abc import Iterator

import numpy as np

from bigridge.fitting.losses import Loss
from bigridge.fitting.newton import Objective
from bigridge.fitting.problem import Regression
from bigridge.operators.weights import Folds

_ENOUGH = 1e-12  # of the weights' sum: what may be left to gain in the intercept


def constant_error(regression: Regression, folds: Folds | None) -> float:
    """The mean squared error, averaged over targets. Without folds, each row is left out."""
    y, weights = np.atleast_2d(regression.y.T), regression.row_weights
    offsets = np.broadcast_to(0.0 if regression.offset is None else regression.offset, y.shape)
    targets = (target - offset for target, offset in zip(y, offsets, strict=True))
    if folds is None:
        return float(np.mean([_left_out_error(target, weights) for target in targets]))
    return float(np.mean([_fold_error(target, weights, folds) for target in targets]))


def constant_deviance(regression: Regression, loss: Loss, folds: Folds) -> float:
    """The mean deviance of the intercept alone."""
    shape = loss.n_scores, len(regression.y)
    offset = np.zeros((1, 1)) if regression.offset is None else regression.offset
    ones, deviance, total = np.ones((1, shape[1])), 0.0, 0.0
    for train, test in _weights_by_fold(regression.row_weights, folds):
        first = loss.first_intercept(np.broadcast_to(offset, shape), train)
        intercepts = np.full((loss.n_scores, 1), first)
        Objective(loss, offset, ones, train).fit_basis(0.0, intercepts, _ENOUGH * train.sum())
        held_out = Objective(loss, offset, ones, test)
        deviance += held_out.deviance(held_out.eta(0.0, intercepts))
        total += test.sum()
    return float(deviance / total)


def _left_out_error(y: np.ndarray, weights: np.ndarray) -> float:
    """A row's leverage on the mean is its share of the weight."""
    complements = 1 - weights / weights.sum()
    residuals = y - np.average(y, weights=weights)
    np.divide(residuals, complements, out=residuals, where=complements > 0)
    return _squares(residuals, weights) / weights.sum()


def _fold_error(y: np.ndarray, weights: np.ndarray, folds: Folds) -> float:
    squares, total = 0.0, 0.0
    for train, test in _weights_by_fold(weights, folds):
        squares += _squares(y - np.average(y, weights=train), test)
        total += test.sum()
    return squares / total


def _squares(residuals: np.ndarray, weights: np.ndarray) -> float:
    return float(np.einsum("n,n,n", residuals, residuals, weights))


def _weights_by_fold(weights: np.ndarray, folds: Folds) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for train, test in zip(folds.train, folds.test, strict=True):
        yield weights * train, weights * test
