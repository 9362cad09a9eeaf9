"""The commands `complete` and `recommend`, and `predict` and `evaluate` for their models."""

import math
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from contextvars import Context
from dataclasses import dataclass
from typing import Any

import numpy as np

import bigridge
from bigridge.cli.fitting import fit_once
from bigridge.cli.flags import flag_of
from bigridge.cli.inputs import READING_OPTIONS, RawFiles, StoredData, find_data
from bigridge.cli.results import Result
from bigridge.cli.tables import Slice, TableFile, rows_at_once
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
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
    tally = _Tally()
    with closing(_predictions(model_path, source, budget, tally)) as slices:
        output.write_table(_PREDICTIONS, slices)
    scores = {"rmse": tally.scores()["rmse"]} if tally.rated else {}
    return output.result(tally.counts() | scores, started)


def evaluate(
    model_path: str, sources: Sequence[str], memory_limit: str | None, **reading: Any
) -> Result:
    source, tally = find_data(sources, "triplets", **reading), _Tally()
    for _ in _predictions(model_path, source, MemoryBudget(memory_limit), tally):
        pass
    if not tally.rated:
        raise DataError(f"{source.paths[0]} has no ratings, so there is nothing to score.")
    return tally.counts() | tally.scores()


@dataclass
class _Tally:
    pairs: int = 0
    unseen: int = 0
    rated: int = 0
    squared_errors: float = 0.0
    # Of the ratings' distances from the model's mean, about which no digits cancel.
    total: float = 0.0
    squares: float = 0.0

    def counts(self) -> Result:
        return {"pairs": self.pairs, "unseen": self.unseen, "rated": self.rated}

    def scores(self) -> Result:
        about_mean = max(self.squares - self.total**2 / self.rated, 0)
        return {
            "r2": 1 - self.squared_errors / about_mean if about_mean else None,
            "constant_r2": 0.0,
            "rmse": math.sqrt(self.squared_errors / self.rated),
            "constant_rmse": math.sqrt(about_mean / self.rated),
        }


def _predictions(
    model_path: str, source: RawFiles | StoredData, budget: MemoryBudget, tally: _Tally
) -> Generator[Slice]:
    model = bigridge.load_model(model_path).set_params(memory_limit=budget.limit)
    budget.hold(model.row_factors_.nbytes + model.column_factors_.nbytes, "Holding the model")
    with closing(source.pairs(model, rows_at_once(3, budget), budget)) as batches:
        for rows, columns, ratings in batches:
            # In a context without listeners, or the bar would start again for each batch.
            predictions, unseen = Context().run(model._predict_counting_unseen, rows, columns)
            is_rated = ~np.isnan(ratings)
            known = ratings[is_rated].astype(np.float64)
            tally.pairs += len(rows)
            tally.unseen += int(unseen)
            tally.rated += known.size
            tally.squared_errors += float(np.sum((known - predictions[is_rated]) ** 2))
            tally.total += float(np.sum(known - model.mean_))
            tally.squares += float(np.sum((known - model.mean_) ** 2))
            yield rows, columns, predictions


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
