"""The command `fit`."""

import time
import warnings
from collections.abc import Sequence
from typing import Any

from sklearn.base import is_regressor

from bigridge.cli.inputs import READING_OPTIONS, RawFiles, StoredData, find_data
from bigridge.cli.outputs import check_place, is_already_done, job_of
from bigridge.cli.results import Result
from bigridge.cli.stores import info
from bigridge.core.errors import DataError
from bigridge.core.stopping import Supervisor, supervisor
from bigridge.models import options
from bigridge.models.ridge import Ridge
from bigridge.models.ridge_cv import RidgeCV
from bigridge.models.saving import save_model
from bigridge.models.splits import ShuffledFolds
from bigridge.store import location
from bigridge.store.container import fingerprint_of


def fit(
    sources: Sequence[str],
    out: str,
    model: str,
    memory_limit: str | None,
    checkpoint: str | None,
    overwrite: bool,
    **settings: Any,
) -> Result:
    reading = {name: settings.pop(name) for name in READING_OPTIONS if name in settings}
    estimator = _ridge(**settings).set_params(memory_limit=memory_limit, checkpoint=checkpoint)
    source = find_data(sources, "svmlight", **reading)
    return fit_once(estimator, source, [model, settings], out, overwrite=overwrite)


def fit_once(
    estimator: Any, source: RawFiles | StoredData, settings: object, out: str, *, overwrite: bool
) -> Result:
    """Fit and save, unless the output already holds the fit of this data with these settings."""
    started = time.monotonic()
    check_place(out, source.paths)
    job = job_of(source.identity, settings)
    reused = is_already_done(out, "model", job, overwrite=overwrite)
    kept = _place_for_data(estimator.checkpoint, source, out) if estimator.checkpoint else None
    if not reused:
        with source.opened(estimator.memory_limit, keep_at=kept) as data:
            if data.y is None and is_regressor(estimator):
                raise DataError(f"{data._name} has no targets, so there is nothing to fit.")
            estimator.fit(data)
            # While the data is open, because a completion saves which pairs are rated.
            save_model(estimator, out, overwrite=overwrite, job=job)
    if kept is not None:
        location.remove(kept)
    for remove in (supervisor.get() or Supervisor()).removers:
        remove()

    seconds = round(time.monotonic() - started, 2)
    result = info(out) | source.facts | {"reused": reused, "seconds": seconds}
    if reused:
        result["passes"] = 0
        if not result["converged"]:
            message = f"{out} holds this fit, which did not converge. Raise --max-iter or --tol."
            warnings.warn(message, stacklevel=1)
    return result


def _place_for_data(checkpoint: str, source: RawFiles | StoredData, out: str) -> str:
    """Where raw files are converted to, so that a resumed command need not read them again."""
    name = fingerprint_of([source.identity, location.resolve(out)])[:16]
    place = f"{location.resolve(checkpoint)}/data-{name}"
    check_place(place, [*source.paths, out])
    return place


def _ridge(
    alpha: float | None,
    alphas: list[float] | None,
    cv: str | int | None,
    alpha_per_target: bool,
    seed: int,
    no_intercept: bool,
    standardize: bool,
    solver: str,
    tol: float,
    max_iter: int | None,
) -> Ridge | RidgeCV:
    # An estimator checks its options only when it has data, which may take long to convert.
    options.solver_settings(solver, tol, max_iter, seed)
    shared: dict[str, Any] = {
        "fit_intercept": not no_intercept,
        "standardize": standardize,
        "solver": solver,
        "tol": tol,
        "max_iter": max_iter,
        "random_state": seed,
    }
    if alpha is not None:
        options.non_negative(alpha, "--alpha")
        return Ridge(alpha, **shared)
    if alphas is not None:
        options.non_negative(alphas, "--alphas")
    folds = ShuffledFolds(cv, seed) if isinstance(cv, int) else cv or "auto"
    return RidgeCV(alphas, cv=folds, alpha_per_target=alpha_per_target, **shared)
