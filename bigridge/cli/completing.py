"""The command `complete`, `predict` for a recommender, and `evaluate` for a model of ratings."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

import click
from click.core import ParameterSource

import bigridge
from bigridge import load_model
from bigridge.cli.fitting import fit_once
from bigridge.cli.flags import flag_of, given_flags
from bigridge.cli.inputs import READING_OPTIONS, RawFiles, StoredData, find_data
from bigridge.cli.model_flags import FLAGS_OF_RECOMMENDER
from bigridge.cli.outputs import check_place
from bigridge.cli.results import Result
from bigridge.cli.stores import class_of
from bigridge.cli.tables import Slice, TableFile, rows_at_once
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.models import options
from bigridge.models.scores import RatingTally
from bigridge.store.container import Container

_NUMBERS = {"alpha", "count_power", "bias_alpha", "confidence", "row_power", "column_power", "tol"}
_MODELS: dict[str, Any] = {
    "ratings": bigridge.MatrixCompletion,
    "implicit": bigridge.ImplicitALS,
    "ease": bigridge.EASE,
}


def complete(
    sources: Sequence[str],
    out: str,
    model: str | None,
    start: str | None,
    memory_limit: str | None,
    checkpoint: str | None,
    overwrite: bool,
    seed: int,
    **flags: Any,
) -> Result:
    model = _kind_of_model(model, start)
    reading = {name: flags.pop(name) for name in READING_OPTIONS if name in flags}
    source_of = click.get_current_context().get_parameter_source
    # The estimators differ in their defaults.
    typed = {name: x for name, x in flags.items() if source_of(name) != ParameterSource.DEFAULT}
    given = given_flags(typed, model, FLAGS_OF_RECOMMENDER[model])
    # An estimator checks its options only when it has data, which may take long to convert.
    for name in given.keys() & _NUMBERS:
        if given[name] != "auto":
            options.non_negative(given[name], flag_of(name))
    if given.pop("no_biases", False):
        given["fit_biases"] = False
    if given.pop("no_picks", False):
        given["fit_picks"] = False
    if given.get("half_life") == "none":
        given["half_life"] = None
    if given.get("n_neighbors") == "all":
        given["n_neighbors"] = None
    estimator = _MODELS[model](**given, random_state=seed)
    # Those that do not change the result stay out of the job's identity.
    settings = estimator.get_params()
    del settings["memory_limit"], settings["checkpoint"], settings["verbose"]
    estimator.set_params(memory_limit=memory_limit, checkpoint=checkpoint)
    source = find_data(sources, "triplets", estimator._values, **reading)
    earlier = None
    if start is not None:
        check_place(out, [start])
        settings["start"] = Container(start, "model").fingerprint
        earlier = estimator._earlier(start)
    return fit_once(estimator, source, [model, settings], out, overwrite=overwrite, start=earlier)


def _kind_of_model(given: str | None, start: str | None) -> str:
    if given is None and start is not None:
        kinds = {kind.__name__: name for name, kind in _MODELS.items()}
        given = kinds.get(class_of(start))
    return given or "ratings"


def predict(
    model_path: str,
    sources: Sequence[str],
    out: str,
    memory_limit: str | None,
    overwrite: bool,
    **reading: Any,
) -> Result:
    started, budget = time.monotonic(), MemoryBudget(memory_limit)
    source = find_data(sources, "triplets", **reading)
    model = load_model(model_path, memory_limit=budget.limit)
    names = ("row", "column", "prediction" if model._values == "ratings" else "score")
    output = TableFile(out, [model_path, *source.paths], [",".join(names)], overwrite=overwrite)
    tally = RatingTally()
    with closing(_predictions(model, source, budget, tally)) as slices:
        output.write_table(names, slices)
    if model._values != "ratings":
        return output.result({"pairs": tally.pairs, "unseen": tally.unseen}, started)
    scores = {"rmse": tally.scores()["rmse"]} if tally.rated else {}
    return output.result(tally.counts() | scores, started)


def evaluate(
    model_path: str, sources: Sequence[str], memory_limit: str | None, **reading: Any
) -> Result:
    source, tally = find_data(sources, "triplets", **reading), RatingTally()
    model = load_model(model_path, memory_limit=memory_limit)
    for _ in _predictions(model, source, MemoryBudget(memory_limit), tally):
        pass
    if not tally.rated:
        raise DataError(f"{source.paths[0]} has no ratings, so there is nothing to score.")
    return tally.counts() | tally.scores() | tally.by_kind_of_row()


def _predictions(
    model: Any, source: RawFiles | StoredData, budget: MemoryBudget, tally: RatingTally
) -> Generator[Slice]:
    budget.hold(model._nbytes(), "Holding the model")
    with closing(source.pairs(model, rows_at_once(3, budget), budget)) as batches:
        for rows, columns, ratings in batches:
            yield rows, columns, tally.predict(model, rows, columns, ratings)
