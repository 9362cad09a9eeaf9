"""The commands `predict` and `evaluate`, for models that predict from a row's features."""

import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from bigridge._api import open_model
from bigridge.cli.inputs import find_data
from bigridge.cli.results import Result
from bigridge.cli.tables import Slice, TableFile
from bigridge.core.memory import MemoryBudget
from bigridge.models.evaluation import (
    evaluated,
    n_outputs,
    outputs_of,
    space_for_outputs,
    why_no_score,
)
from bigridge.models.linear import headings
from bigridge.models.logistic import Classifier
from bigridge.models.low_rank import LowRank
from bigridge.models.scores import reconstruction, scored_rows, scores_of, without_constants


def predict(
    model_path: str,
    sources: Sequence[str],
    out: str,
    memory_limit: str | None,
    overwrite: bool,
    **reading: Any,
) -> Result:
    started, budget = time.monotonic(), MemoryBudget(memory_limit)
    source = find_data(sources, "table", **reading)
    headers = "prediction", "id,prediction"
    output = TableFile(out, [model_path, *source.paths], headers, overwrite=overwrite)
    model = open_model(model_path, memory_limit=memory_limit)
    if isinstance(model, LowRank):
        raise ValueError(f"{model_path} holds a LowRank, which has nothing to predict.")
    names = headings("prediction", model, n_outputs(model))
    if isinstance(model, Classifier):
        names = ["prediction", *headings("probability", model, n_outputs(model))]

    with source.opened(memory_limit, like=model) as data:
        kept = None
        if data.y is not None and (problem := why_no_score(model, data)):
            warnings.warn(f"{problem}: no score.", stacklevel=1)
        elif data.y is not None:
            kept = space_for_outputs(model, data, budget)

        def slices() -> Iterator[Slice]:
            for rows, outputs in outputs_of(model, data, budget):
                if kept is not None:
                    kept[rows] = outputs
                ids = [] if data.row_ids is None else [data.row_ids[rows]]
                is_classifier = isinstance(model, Classifier)
                labels = [model.classes_[outputs.argmax(axis=1)]] if is_classifier else []
                yield [*ids, *labels, *outputs.T]

        output.write_table(names if data.row_ids is None else ["id", *names], slices())
        scores = {} if kept is None else scores_of(model, data, kept, *scored_rows(model, data))
    skipped = source.facts.get("skipped_rows")
    facts = {"rows": len(data), **({"skipped_rows": skipped} if skipped else {})}
    return output.result(facts | without_constants(scores), started)


def evaluate(
    model_path: str, sources: Sequence[str], memory_limit: str | None, **reading: Any
) -> Result:
    budget, source = MemoryBudget(memory_limit), find_data(sources, "table", **reading)
    model = open_model(model_path, memory_limit=memory_limit)
    with source.opened(memory_limit, like=model) as data:
        if isinstance(model, LowRank):
            return {"rows": len(data), **reconstruction(model, data, budget)}
        scores = evaluated(model, data, budget).scores
    skipped = source.facts.get("skipped_rows")
    return {"rows": len(data), **({"skipped_rows": skipped} if skipped else {}), **scores}
