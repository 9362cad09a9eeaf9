"""Choosing α for a model that has no way of its own to do so."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import mean_squared_error

from bigridge.core import progress
from bigridge.engine.dataset import Dataset
from bigridge.fitting.linear.baselines import constant_errors
from bigridge.fitting.linear.problem import Regression
from bigridge.models.facts import fold_facts
from bigridge.models.job import targets_and_weights
from bigridge.models.splits import ShuffledFolds
from bigridge.operators.design import Options
from bigridge.operators.weights import Folds


class AlphaSearch:
    """Cross-validation by a whole fit for each fold and penalty.

    Attributes:
        facts: What `best` found, as fields of a model's `Facts`.
    """

    def __init__(self, alphas: list[float], folds: ShuffledFolds) -> None:
        self._alphas, self._folds = alphas, folds
        self.facts: dict[str, Any] = {}

    def best(self, estimator: Any, data: Dataset) -> float:
        sums, total = np.zeros(len(self._alphas)), 0.0
        held_out_by = np.zeros((self._folds.n_splits, len(data)), bool)
        splits = self._folds.split(np.empty((len(data), 0)), None, data.groups)
        for fold, (train, test) in enumerate(splits):
            held_out, weights = data[test], data[test].sample_weight
            weight = len(test) if weights is None else weights.sum()
            held_out_by[fold, test], total = True, total + weight
            for position, alpha in enumerate(self._alphas if weight else []):
                progress.report(f"Fold {fold + 1} at alpha {alpha:g}", None)
                predicted = (
                    clone(estimator).set_params(alpha=alpha).fit(data[train]).predict(held_out)
                )
                sums[position] += weight * mean_squared_error(
                    held_out.y, predicted, sample_weight=weights
                )
        folds = Folds.of(list(~held_out_by), list(held_out_by))
        regression = Regression(*targets_and_weights(data, None, None), Options())
        self.facts = fold_facts(constant_errors(regression, folds).mean(), folds)
        self.facts["search"] = np.array([self._alphas, sums / total])
        best = self._alphas[int(sums.argmin())]
        if len(set(self._alphas)) > 1 and best in (min(self._alphas), max(self._alphas)):
            warnings.warn(
                f"The best alpha, {best:g}, is at the edge of the grid. Widen it with --alphas.",
                stacklevel=1,
            )
        return best
