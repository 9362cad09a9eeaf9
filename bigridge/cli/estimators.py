"""From the flags of `fit` to an estimator."""

from typing import Any

import bigridge
from bigridge.cli.flags import flag_of, given_flags
from bigridge.cli.model_flags import FLAGS_OF_MODEL, SCALING_FLAGS
from bigridge.models import options
from bigridge.models.splits import ShuffledFolds

# For each model, the estimator at a given penalty, and its settings. Its twin ends in "CV".
_ESTIMATORS: dict[str, tuple[str, dict[str, float]]] = {
    "ridge": ("Ridge", {}),
    "lasso": ("ElasticNet", {"l1_ratio": 1.0}),
    "elastic-net": ("ElasticNet", {}),
    "logistic": ("LogisticRidge", {}),
    "ridge-classifier": ("RidgeClassifier", {}),
    "poisson": ("PoissonRidge", {}),
    "gamma": ("TweedieRidge", {"power": 2.0}),
    "tweedie": ("TweedieRidge", {}),
    "kernel": ("KernelRidge", {}),
}
_STANDARDIZE = {"standardize": True, "standardize_numbers": "numbers", "no_standardize": False}


def regressor(
    model: str, seed: int, no_intercept: bool, tol: float, max_iter: int | None, **flags: Any
) -> Any:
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
        return bigridge.DropoutRidge(**given)
    if model == "lasso" and "alpha" in given:
        return bigridge.Lasso(**given)
    name, settings = _ESTIMATORS[model]
    given = settings | given
    if "alpha" in given:
        return getattr(bigridge, name)(**given)
    cv = given.pop("cv", "auto")
    if isinstance(cv, str) and cv != "auto" and model not in ("ridge", "ridge-classifier"):
        raise ValueError(f"--cv {cv} is only for ridge and its classifier. Give a number of folds.")
    if not isinstance(cv, str):
        cv = ShuffledFolds(cv, seed, stratified=model in ("logistic", "ridge-classifier"))
    return getattr(bigridge, f"{name}CV")(cv=cv, **given)
