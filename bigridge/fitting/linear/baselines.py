"""The held-out error of a constant, beside any offset, on the splits that a model was judged on.

It needs the targets alone, and so takes no pass.
"""

from collections.abc import Iterator

import numpy as np

from bigridge.fitting.linear.losses import Loss
from bigridge.fitting.linear.newton import Objective
from bigridge.fitting.linear.problem import Regression
from bigridge.operators.weights import Folds

_ROWS_AT_ONCE = 2**13
_ENOUGH = 1e-12  # of the weights' sum: what may be left to gain in the intercept


def constant_error(regression: Regression, folds: Folds | None) -> float:
    """The mean squared error, averaged over targets. Without folds, each row is left out."""
    targets = range(regression.n_targets)
    if folds is None:
        return float(np.mean([_left_out_error(regression, target) for target in targets]))
    return float(np.mean([_fold_error(regression, target, folds) for target in targets]))


def constant_deviance(regression: Regression, loss: Loss, folds: Folds) -> float:
    """The mean deviance of the intercept alone."""
    shape = loss.n_scores, len(regression.y)
    offset = np.zeros((1, 1)) if regression.offset is None else regression.offset
    ones, deviance, total = np.ones((1, shape[1])), 0.0, 0.0
    for counts in zip(folds.train, folds.test, strict=True):
        train, test = (regression.row_weights * times for times in counts)
        first = loss.first_intercept(np.broadcast_to(offset, shape), train)
        intercepts = np.full((loss.n_scores, 1), first)
        Objective(loss, offset, ones, train).fit_basis(0.0, intercepts, _ENOUGH * train.sum())
        held_out = Objective(loss, offset, ones, test)
        deviance += held_out.deviance(held_out.eta(0.0, intercepts))
        total += test.sum()
    return float(deviance / total)


def _left_out_error(regression: Regression, target: int) -> float:
    """A row's leverage on the mean is its share of the weight."""
    (mean, total), squares = _mean(regression, target, None), 0.0
    for y, weights in _runs(regression, target, None):
        residuals, complements = y - mean, 1 - weights / total
        np.divide(residuals, complements, out=residuals, where=complements > 0)
        squares += weights @ residuals**2
    return squares / total


def _fold_error(regression: Regression, target: int, folds: Folds) -> float:
    squares, total = 0.0, 0.0
    for train, test in zip(folds.train, folds.test, strict=True):
        mean, _ = _mean(regression, target, train)
        for y, weights in _runs(regression, target, test):
            squares += weights @ (y - mean) ** 2
            total += weights.sum()
    return squares / total


def _mean(regression: Regression, target: int, counts: np.ndarray | None) -> tuple[float, float]:
    """The weighted mean, and the sum of the weights."""
    runs = _runs(regression, target, counts)
    weighted, total = np.sum([(weights @ y, weights.sum()) for y, weights in runs], axis=0)
    return weighted / total, total


def _runs(
    regression: Regression, target: int, counts: np.ndarray | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A target less its offset, with its weights times the counts.

    A few rows come at a time, as the matrix's blocks may fill the rest of the memory.
    """
    y, weights, offset = regression.y, regression.weights, regression.offset
    y = y if y.ndim == 1 else y[:, target]
    for start in range(0, y.size, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        some = y[rows] if offset is None else y[rows] - offset[target % len(offset), rows]
        factors = np.ones(some.size) if weights is None else weights[rows]
        yield some, factors if counts is None else factors * counts[rows]
