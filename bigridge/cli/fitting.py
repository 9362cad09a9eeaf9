"""The command `fit`."""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from bigridge.cli.estimators import regressor
from bigridge.cli.inputs import READING_OPTIONS, Kept, RawFiles, StoredData, find_data
from bigridge.cli.outputs import check_place, is_already_done, job_of
from bigridge.cli.results import Result
from bigridge.cli.running import importing
from bigridge.cli.stores import info
from bigridge.core import progress
from bigridge.core.errors import DataError
from bigridge.core.stopping import Supervisor, supervisor
from bigridge.engine.dataset import Dataset
from bigridge.inputs.resuming import conversion_folder
from bigridge.models.evaluation import rows_to_score
from bigridge.models.linear import Linear
from bigridge.models.saving import load_model, save_model
from bigridge.models.starting import check_can_start
from bigridge.store import location
from bigridge.store.checkpoints import folder_name
from bigridge.store.container import Container, fingerprint_of


def fit(
    sources: Sequence[str],
    out: str,
    memory_limit: str | None,
    checkpoint: str | None,
    overwrite: bool,
    start: str | None,
    **settings: Any,
) -> Result:
    reading = {name: settings.pop(name) for name in READING_OPTIONS if name in settings}
    with importing():  # of that model alone
        estimator = regressor(**settings)
    estimator.set_params(memory_limit=memory_limit, checkpoint=checkpoint)
    source = find_data(sources, "table", **reading)

    earlier = {}
    if start is not None:
        if not isinstance(estimator, Linear):
            raise ValueError(f"--start is for linear models, not for --model {settings['model']}.")
        check_place(out, [start])
        settings["start"] = Container(start, "model").fingerprint
        earlier["start"] = model = load_model(start, memory_limit=memory_limit)
        check_can_start(model, estimator)

    def prepare(data: Dataset) -> dict[str, Any]:
        if data.y is None:
            raise DataError(
                f"{data._name} has no targets, so there is nothing to fit.\n"
                "Name them with --target, or give --target-file."
            )
        facts = {}
        if not data._columns.targets and reading.get("target"):  # in AnnData's obs
            facts["targets"] = reading["target"].split(",")
        return facts

    return fit_once(
        estimator, source, settings, out, overwrite=overwrite, prepare=prepare, **earlier
    )


def fit_once(
    estimator: Any,
    source: RawFiles | StoredData,
    settings: object,
    out: str,
    *,
    overwrite: bool,
    prepare: Callable[[Dataset], dict[str, Any]] = lambda data: {},
    **for_fit: Any,
) -> Result:
    """Fit and save, unless the output already holds the fit of this data with these settings.

    `prepare` returns any facts for the report that the estimator cannot know.
    """
    started = time.monotonic()
    check_place(out, source.paths)
    job = job_of(source.identity, settings)
    reused = is_already_done(out, "model", job, overwrite=overwrite)
    kept = _place_for_data(estimator.checkpoint, source, out) if estimator.checkpoint else None
    if not reused:
        with source.opened(estimator.memory_limit, kept=kept) as data:
            facts = prepare(data)
            # People without any trait would only slow each pass.
            estimator.fit(rows_to_score(data) if data._columns.variants else data, **for_fit)
            estimator._facts_ = replace(estimator._facts_, **facts)
            if kept is not None:
                for name in (supervisor.get() or Supervisor()).finished:
                    location.touch(f"{_list_of_finished(kept, job)}/{name}")
            progress.report("Saving", None)
            # While the data is open, because a completion saves which pairs are rated.
            save_model(estimator, out, overwrite=overwrite, job=job)
    if kept is not None:
        location.remove(kept.store)
        for name in location.names_in(finished := _list_of_finished(kept, job)):
            location.remove(f"{location.resolve(estimator.checkpoint)}/{name}")
        location.remove(finished)

    seconds = round(time.monotonic() - started, 2)
    result = info(out) | source.facts | {"reused": reused, "seconds": seconds}
    if reused:
        result["passes"] = 0
        if not result["converged"]:
            message = f"{out} holds this fit, which did not converge. Raise --max-iter or --tol."
            warnings.warn(message, stacklevel=1)
    return result


def _list_of_finished(kept: Kept, job: str | None) -> str:
    """A folder with an empty file for each checkpoint to remove, should a kill follow the save."""
    return f"{kept.store}-finished-{fingerprint_of(job)[:16]}"


def _place_for_data(checkpoint: str, source: RawFiles | StoredData, out: str) -> Kept:
    name = folder_name(fingerprint_of([source.identity, location.resolve(out)]))
    place = f"{location.resolve(checkpoint)}/data-{name}"
    check_place(place, [*source.paths, out])
    can_resume = source.identity is not None and location.is_local(place)
    return Kept(place, conversion_folder(checkpoint, out) if can_resume else None)
