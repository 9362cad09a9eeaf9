"""The held-out error of a constant, beside any offset, on the splits that a model was judged on.

It needs the targets alone, and so takes no pass.
"""

from collections.abc import Iterator

import numpy as np

from bigridge.fitting.linear.deviance import Deviance
from bigridge.fitting.linear.problem import Regression, offset_of
from bigridge.operators.design import Unpenalised
from bigridge.operators.weights import Folds

_ROWS_AT_ONCE = 2**13
_ENOUGH = 1e-12  # of the weights' sum: what may be left to gain in the intercept


def constant_errors(regression: Regression, folds: Folds | None) -> np.ndarray:
    """Each target's mean loss. Without folds, each row is left out."""
    targets = range(regression.n_targets)
    if folds is None:
        return np.array([_left_out_error(regression, target) for target in targets])
    error = _fold_error if regression.loss is None else _fold_deviance
    return np.array([error(regression, target, folds) for target in targets])


def _fold_deviance(regression: Regression, target: int, folds: Folds) -> float:
    assert regression.loss is not None
    y, ones = (
        regression.y.reshape(len(regression.y), -1),
        Unpenalised.ones(True, regression.row_weights),
    )
    offset, sums, total = offset_of(regression.offset, target, regression.n_targets), 0.0, 0.0
    for counts in zip(folds.train[1:], folds.test[1:], strict=True):
        train, test = (regression.row_weights * times for times in counts)
        deviance = Deviance(regression.loss, y[:, target], offset, ones, train)
        coordinates = deviance.first_coordinates()
        deviance.fit_basis(0.0, coordinates, _ENOUGH * train.sum())
        sums += deviance.at(deviance.eta(0.0, coordinates), test)
        total += test.sum()
    return float(sums / total)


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
    for train, test in zip(folds.train[1:], folds.test[1:], strict=True):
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
