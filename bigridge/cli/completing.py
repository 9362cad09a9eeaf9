"""The commands `complete` and `recommend`, and `predict` for their models."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from contextvars import Context
from typing import Any

import numpy as np

import bigridge
from bigridge.cli.fitting import fit_once
from bigridge.cli.flags import flag_of
from bigridge.cli.inputs import READING_OPTIONS, find_data
from bigridge.cli.results import Result
from bigridge.cli.tables import Slice, TableFile, rows_at_once
from bigridge.core.memory import MemoryBudget
from bigridge.formats.triplets.pairs import Pairs
from bigridge.models import options
from bigridge.store.container import Container

_PREDICTIONS, _RECOMMENDATIONS = ("row", "column", "prediction"), ("row", "column", "score")


def is_completion(model_path: str) -> bool:
    return Container(model_path, "model").description["class"] == "MatrixCompletion"


def complete(
    sources: Sequence[str],
    out: str,
    memory_limit: str | None,
    checkpoint: str | None,
    overwrite: bool,
    no_biases: bool,
    seed: int,
    **settings: Any,
) -> Result:
    reading = {name: settings.pop(name) for name in READING_OPTIONS if name in settings}
    # An estimator checks its options only when it has data, which may take long to convert.
    for name in ("alpha", "count_power", "bias_alpha", "tol"):
        if settings[name] != "auto":
            options.non_negative(settings[name], flag_of(name))
    settings |= {"fit_biases": not no_biases, "random_state": seed}
    model = bigridge.MatrixCompletion(**settings, memory_limit=memory_limit, checkpoint=checkpoint)
    source = find_data(sources, "triplets", **reading)
    return fit_once(model, source, ["completion", settings], out, overwrite=overwrite)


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
    inputs = [model_path, *source.paths]
    output = TableFile(out, inputs, [",".join(_PREDICTIONS)], overwrite=overwrite)
    model = bigridge.load_model(model_path).set_params(memory_limit=memory_limit)
    budget.hold(model.row_factors_.nbytes + model.column_factors_.nbytes, "Holding the model")
    counts = {"pairs": 0, "unseen": 0, "rated": 0}
    squared_errors = []

    def slices(batches: Iterable[Pairs]) -> Iterator[Slice]:
        for rows, columns, ratings in batches:
            # In a context without listeners, or the bar would start again for each batch.
            predictions, unseen = Context().run(model._predict_counting_unseen, rows, columns)
            errors = (ratings - predictions.astype(np.float64))[~np.isnan(ratings)]
            squared_errors.append(errors @ errors)
            counts["pairs"] += len(rows)
            counts["unseen"] += int(unseen)
            counts["rated"] += errors.size
            yield rows, columns, predictions

    with closing(source.pairs(model, rows_at_once(3, budget), budget)) as batches:
        output.write_table(_PREDICTIONS, slices(batches))
    scores = {"rmse": math.sqrt(sum(squared_errors) / counts["rated"])} if counts["rated"] else {}
    return output.result(counts | scores, started)


def recommend(
    model_path: str, top: int, out: str, memory_limit: str | None, overwrite: bool
) -> Result:
    started, step = time.monotonic(), rows_at_once(3, MemoryBudget(memory_limit))
    if not is_completion(model_path):
        raise ValueError(
            f"{model_path} does not complete a matrix, so it has nothing to recommend.\n"
            "Give a model that `bigridge complete` wrote."
        )
    output = TableFile(out, [model_path], [",".join(_RECOMMENDATIONS)], overwrite=overwrite)
    model = bigridge.load_model(model_path).set_params(memory_limit=memory_limit)
    counts = {"rows": len(model.row_factors_), "recommendations": 0}

    def slices() -> Iterator[Slice]:
        for table in model._recommend_in_blocks(k=top):
            counts["recommendations"] += len(table)
            for start in range(0, len(table), step):
                yield [table[name].to_numpy()[start : start + step] for name in _RECOMMENDATIONS]

    output.write_table(_RECOMMENDATIONS, slices())
    return output.result(counts, started)
