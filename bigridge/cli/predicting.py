"""The commands `predict` and `evaluate`, for models that predict from a row's features."""

import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bigridge import load_model
from bigridge.cli.inputs import RawFiles, StoredData, find_data
from bigridge.cli.results import Result
from bigridge.cli.tables import Slice, TableFile
from bigridge.core.family import Family
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.models.evaluation import (
    evaluated,
    linear_scores_of,
    scored,
    space_for_scores,
    why_no_score,
    with_offset,
)
from bigridge.models.linear import headings
from bigridge.models.scores import reconstruction, without_constants


def predict(
    model_path: str,
    sources: Sequence[str],
    out: str,
    memory_limit: str | None,
    overwrite: bool,
    no_offset: bool | None,
    **reading: Any,
) -> Result:
    started, budget = time.monotonic(), MemoryBudget(memory_limit)
    source = find_data(sources, "table", **reading)
    headers = "prediction", "id,prediction"
    output = TableFile(out, [model_path, *source.paths], headers, overwrite=overwrite)
    model = load_model(model_path, memory_limit=memory_limit)
    if not hasattr(model, "predict"):
        raise ValueError(
            f"{model_path} holds a {type(model).__name__}, which has nothing to predict."
        )
    family = Family.of(model)
    with source.opened(memory_limit, like=model) as opened:
        data, kept = with_offset(opened, 0 if no_offset else None), None
        first = data[:1]
        if first.y is not None and (problem := why_no_score(family, data)):
            warnings.warn(f"{problem}: no score.", stacklevel=1)
        elif first.y is not None:
            kept = space_for_scores(family, data, budget)

        def slices() -> Iterator[Slice]:
            for rows, eta in linear_scores_of(model, data, budget):
                if kept is not None:
                    kept.put(rows.start, eta.T)
                ids: list[Any] = [] if first.row_ids is None else [data[rows].row_ids]
                yield [*ids, *_outputs(family, eta)]

        names = _headings(model, family)
        output.write_table(names if first.row_ids is None else ["id", *names], slices())
        found = None if kept is None else scored(family, data, kept.values)
    scores = without_constants(found.scores) if found else {}
    return output.result(_counts(data, source) | scores, started)


def _headings(model: Any, family: Family) -> list[str]:
    if family.classes is None:
        return headings("prediction", model, family.n_scores)
    if family.has_probabilities:
        return ["prediction", *headings("probability", model, family.classes.size)]
    return ["prediction", *headings("score", model, family.n_scores)]


def _outputs(family: Family, eta: np.ndarray) -> list[np.ndarray]:
    """The columns under `_headings`."""
    if family.classes is None:
        return list(family.means(eta).T)
    means = family.means(eta * [-1, 1] if family.link == "logit" else eta)
    return [family.classes[family.best_classes(eta)], *means.T]


def evaluate(
    model_path: str,
    sources: Sequence[str],
    memory_limit: str | None,
    no_offset: bool | None,
    **reading: Any,
) -> Result:
    budget, source = MemoryBudget(memory_limit), find_data(sources, "table", **reading)
    model = load_model(model_path, memory_limit=memory_limit)
    with source.opened(memory_limit, like=model) as data:
        if hasattr(model, "predict"):
            scores = evaluated(model, with_offset(data, 0 if no_offset else None), budget).scores
        else:
            scores = reconstruction(model, data, budget)
    return _counts(data, source) | scores


def _counts(data: Dataset, source: RawFiles | StoredData) -> Result:
    skipped = source.facts.get("skipped_rows")
    return {"rows": len(data)} | ({"skipped_rows": skipped} if skipped else {})
