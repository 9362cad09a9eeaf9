"""From the flags of `fit` to an estimator."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import mean_squared_error

import bigridge
from bigridge.cli.model_flags import FLAGS_OF_MODEL
from bigridge.core import progress
from bigridge.engine.dataset import Dataset
from bigridge.models import options
from bigridge.models.splits import AUTOMATIC_FOLDS, ShuffledFolds

_AT_ONE_PENALTY = {
    "ridge": bigridge.Ridge,
    "lasso": bigridge.Lasso,
    "elastic-net": bigridge.ElasticNet,
    "kernel": bigridge.KernelRidge,
}
_KERNEL_ALPHAS = [1e-3, 1e-2, 1e-1, 1.0, 10.0]  # an RBF kernel's diagonal is 1


def regressor(
    model: str, seed: int, no_intercept: bool, tol: float, max_iter: int | None, **flags: Any
) -> tuple[Any, "AlphaSearch | None"]:
    """The estimator and, if it has no way of its own to choose its penalty, a search for that."""
    given = {
        name: value for name, value in flags.items() if value is not None and value is not False
    }
    for name in given.keys() - set(FLAGS_OF_MODEL[model]):
        raise ValueError(f"--{name.replace('_', '-')} is not for --model {model}. Leave it out.")
    if "alpha" in given and given.keys() & {"alphas", "cv", "alpha_per_target"}:
        raise ValueError(
            "--alpha fixes the penalty, so it cannot go with --alphas, --cv or --alpha-per-target."
        )
    # An estimator checks its options only when it has data, which may take long to convert.
    options.solver_settings("auto", tol, max_iter, seed)
    for name in given.keys() & {"alpha", "alphas"}:
        options.non_negative(given[name], f"--{name}")
    given |= {"fit_intercept": not no_intercept, "tol": tol, "max_iter": max_iter}
    given["random_state"] = seed

    if model == "dropout":
        return bigridge.DropoutRidge(**given), None
    if "alpha" in given:
        return _AT_ONE_PENALTY[model](**given), None
    cv = given.pop("cv", "auto")
    if isinstance(cv, str) and model == "ridge":
        return bigridge.RidgeCV(cv=cv, **given), None
    if isinstance(cv, str) and cv != "auto":
        raise ValueError(f"--cv {cv} is only for --model ridge. Give a number of folds.")
    folds = ShuffledFolds(AUTOMATIC_FOLDS if cv == "auto" else cv, seed)
    if model == "kernel":
        search = AlphaSearch(given.pop("alphas", _KERNEL_ALPHAS), folds)
        return bigridge.KernelRidge(**given), search
    if model == "lasso":
        given["l1_ratio"] = 1.0
    tuned = bigridge.RidgeCV if model == "ridge" else bigridge.ElasticNetCV
    return tuned(cv=folds, **given), None


class AlphaSearch:
    """Cross-validation by a whole fit for each fold and penalty."""

    def __init__(self, alphas: list[float], folds: ShuffledFolds) -> None:
        self._alphas, self._folds = alphas, folds

    def best(self, estimator: Any, data: Dataset) -> float:
        sums = np.zeros(len(self._alphas))
        splits = self._folds.split(np.empty((len(data), 0)), None, data.groups)
        for fold, (train, test) in enumerate(splits):
            held_out, weights = data[test], data[test].sample_weight
            weight = len(test) if weights is None else weights.sum()
            for position, alpha in enumerate(self._alphas if weight else []):
                progress.report(f"Fold {fold + 1} at alpha {alpha:g}", None)
                predicted = (
                    clone(estimator).set_params(alpha=alpha).fit(data[train]).predict(held_out)
                )
                sums[position] += weight * mean_squared_error(
                    held_out.y, predicted, sample_weight=weights
                )
        best = self._alphas[int(sums.argmin())]
        if len(set(self._alphas)) > 1 and best in (min(self._alphas), max(self._alphas)):
            warnings.warn(
                f"The best alpha, {best:g}, is at the edge of the grid. Widen it with --alphas.",
                stacklevel=1,
            )
        return best
