"""From the flags of `fit` to an estimator."""

from functools import partial
from typing import Any

import bigridge
from bigridge.cli.flags import flag_of, given_flags
from bigridge.cli.model_flags import FLAGS_OF_MODEL, SCALING_FLAGS
from bigridge.models import options
from bigridge.models.alpha_search import AlphaSearch
from bigridge.models.splits import AUTOMATIC_FOLDS, ShuffledFolds

_AT_ONE_PENALTY: dict[str, Any] = {
    "ridge": bigridge.Ridge,
    "lasso": bigridge.Lasso,
    "elastic-net": bigridge.ElasticNet,
    "kernel": bigridge.KernelRidge,
    "logistic": bigridge.LogisticRidge,
    "poisson": bigridge.PoissonRidge,
}
_TUNED: dict[str, Any] = {
    "ridge": bigridge.RidgeCV,
    "lasso": partial(bigridge.ElasticNetCV, l1_ratio=1.0),
    "elastic-net": bigridge.ElasticNetCV,
    "logistic": bigridge.LogisticRidgeCV,
    "poisson": bigridge.PoissonRidgeCV,
}
_STANDARDIZE = {"standardize": True, "standardize_numbers": "numbers", "no_standardize": False}
_KERNEL_ALPHAS = [1e-3, 1e-2, 1e-1, 1.0, 10.0]  # an RBF kernel's diagonal is 1


def regressor(
    model: str, seed: int, no_intercept: bool, tol: float, max_iter: int | None, **flags: Any
) -> tuple[Any, AlphaSearch | None]:
    """The estimator and, if it has no way of its own to choose its penalty, a search for that."""
    given = given_flags(flags, model, FLAGS_OF_MODEL[model])
    if "alpha" in given and given.keys() & {"alphas", "cv", "alpha_per_target"}:
        raise ValueError(
            "--alpha fixes the penalty, so it cannot go with --alphas, --cv or --alpha-per-target."
        )
    if len(scaling := [name for name in SCALING_FLAGS if given.pop(name, False)]) > 1:
        raise ValueError(f"Give only one of {' and '.join(map(flag_of, scaling))}.")
    if scaling:
        given["standardize"] = _STANDARDIZE[scaling[0]]
    # An estimator checks its options only when it has data, which may take long to convert.
    for name in given.keys() & {"alpha", "alphas"}:
        options.non_negative(given[name], f"--{name}")
    given |= {"fit_intercept": not no_intercept, "tol": tol, "max_iter": max_iter}
    given["random_state"] = seed
    options.solver_settings(given)

    if model == "dropout":
        return bigridge.DropoutRidge(**given), None
    if "alpha" in given:
        return _AT_ONE_PENALTY[model](**given), None
    cv = given.pop("cv", "auto")
    if isinstance(cv, str) and model == "ridge":
        return bigridge.RidgeCV(cv=cv, **given), None
    if isinstance(cv, str) and cv != "auto":
        raise ValueError(f"--cv {cv} is only for --model ridge. Give a number of folds.")
    folds = ShuffledFolds(AUTOMATIC_FOLDS if cv == "auto" else cv, seed, model == "logistic")
    if model == "kernel":
        search = AlphaSearch(given.pop("alphas", _KERNEL_ALPHAS), folds)
        return bigridge.KernelRidge(**given), search
    return _TUNED[model](cv=folds, **given), None
