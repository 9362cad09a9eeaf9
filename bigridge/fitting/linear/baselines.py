"""The held-out error of a constant, beside any offset, on the splits that a model was judged on.

It needs the targets alone, and so takes no pass.
"""

from functools import partial
from typing import Any

import numpy as np

from bigridge.fitting.linear.deviance import Deviance
from bigridge.fitting.linear.problem import Regression, offset_of
from bigridge.operators.design import Unpenalised
from bigridge.operators.weights import Folds, Weights

_ENOUGH = 1e-12  # of the weights' sum: what may be left to gain in the intercept


def constant_errors(regression: Regression, folds: Folds | None) -> np.ndarray:
    """Each target's mean loss. Without folds, each row is left out."""
    if regression.gaps is not None:
        return np.concatenate([constant_errors(one, folds) for one in regression.each_target()])
    ones = Unpenalised.ones(True, regression.row_weights)
    weights = Weights(ones, regression.weights, folds)
    if regression.loss is not None:
        targets = range(regression.n_targets)
        return np.array([_fold_deviance(regression, target, weights) for target in targets])
    y, offset = regression.targets, 0.0 if regression.offset is None else regression.offset
    sums = weights.summed(lambda w, F, y, b: np.einsum("kn,tn->kt", w, y - b), y, offset)
    means = sums / weights.totals[:, None]

    def left_out(w: np.ndarray, F: np.ndarray, y: np.ndarray, offset: Any) -> np.ndarray:
        """A row's leverage on the mean is its share of the weight."""
        residuals, complements = y - offset - means.T, 1 - w[0] / weights.totals[0]
        np.divide(residuals, complements, out=residuals, where=complements > 0)
        return np.einsum("n,tn->t", w[0], residuals**2)

    def held_out(w: np.ndarray, F: np.ndarray, y: np.ndarray, offset: Any) -> np.ndarray:
        squares = ((y - offset - mean[:, None]) ** 2 for mean in means[1:])
        return np.sum(list(map(partial(np.einsum, "n,tn->t"), w[1:], squares)), axis=0)

    if folds is None:
        return weights.summed(left_out, y, offset) / weights.totals[0]
    return weights.summed(held_out, y, offset, held_out=True) / weights.held_out_totals[1:].sum()


def _fold_deviance(regression: Regression, target: int, weights: Weights) -> float:
    assert regression.loss is not None
    y, total = regression.targets[target], 0.0
    offset = offset_of(regression.offset, target, regression.n_targets)
    for fold in range(1, weights.n_folds):
        deviance = Deviance(regression.loss, y, offset, weights.unpenalised, weights.of(fold))
        coordinates = deviance.first_coordinates()
        deviance.fit_basis(0.0, coordinates, _ENOUGH * weights.totals[fold])
        total += deviance.at(deviance.eta(0.0, coordinates), weights.of(fold, held_out=True))
    return float(total / weights.held_out_totals[1:].sum())
