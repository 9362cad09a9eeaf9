"""The commands `predict` and `evaluate`, for models that predict from a row's features."""

import time
import warnings
from collections.abc import Iterator, Sequence
from contextvars import Context
from typing import Any

import numpy as np

from bigridge import load_model
from bigridge.cli.inputs import find_data
from bigridge.cli.results import Result
from bigridge.cli.scores import scores_of, without_constants
from bigridge.cli.tables import Slice, TableFile, rows_at_once
from bigridge.core import progress
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.engine.writing import row_blocks
from bigridge.models.linear import headings
from bigridge.models.logistic import Classifier
from bigridge.models.low_rank import LowRank
from bigridge.store.arrays import TEXT

_COPIES_OF_PROBABILITIES, _COPIES_OF_PREDICTIONS = 2, 5
_VECTORS_TO_SCORE = 6  # weights, rows, and those that sort the scores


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
    model = load_model(model_path).set_params(memory_limit=memory_limit)
    if isinstance(model, LowRank):
        raise ValueError(f"{model_path} holds a LowRank, which has nothing to predict.")
    names = headings("prediction", model, _n_outputs(model))
    if isinstance(model, Classifier):
        names = ["prediction", *headings("probability", model, _n_outputs(model))]

    with source.opened(memory_limit, like=model) as data:
        kept = None
        if data.y is not None and (problem := _why_no_score(model, data)):
            warnings.warn(f"{problem}: no score.", stacklevel=1)
        elif data.y is not None:
            kept = _space_for_outputs(model, data, budget)

        def slices() -> Iterator[Slice]:
            for rows, outputs in _outputs(model, data, budget):
                if kept is not None:
                    kept[rows] = outputs
                ids = [] if data.row_ids is None else [data.row_ids[rows]]
                is_classifier = isinstance(model, Classifier)
                labels = [model.classes_[outputs.argmax(axis=1)]] if is_classifier else []
                yield [*ids, *labels, *outputs.T]

        output.write_table(names if data.row_ids is None else ["id", *names], slices())
        scores = {} if kept is None else without_constants(scores_of(model, data, kept))
    skipped = source.facts.get("skipped_rows")
    facts = {"rows": len(data), **({"skipped_rows": skipped} if skipped else {}), **scores}
    return output.result(facts, started)


def evaluate(
    model_path: str, sources: Sequence[str], memory_limit: str | None, **reading: Any
) -> Result:
    budget, source = MemoryBudget(memory_limit), find_data(sources, "table", **reading)
    model = load_model(model_path).set_params(memory_limit=memory_limit)
    with source.opened(memory_limit, like=model) as data:
        if isinstance(model, LowRank):
            return {"rows": len(data), **_reconstruction(model, data, budget)}
        if problem := _why_no_score(model, data):
            raise DataError(f"{problem}.\nName the targets with --target, or give --target-file.")
        kept = _space_for_outputs(model, data, budget)
        for rows, outputs in _outputs(model, data, budget):
            kept[rows] = outputs
        if not (scores := scores_of(model, data, kept)):
            raise DataError(f"{data._name} has no row with both a weight and a target to score.")
    skipped = source.facts.get("skipped_rows")
    return {"rows": len(data), **({"skipped_rows": skipped} if skipped else {}), **scores}


def _n_outputs(model: Any) -> int:
    return model.classes_.size if isinstance(model, Classifier) else np.size(model.intercept_)


def _why_no_score(model: Any, data: Dataset) -> str | None:
    if data.y is None:
        return f"{data._name} has no targets"
    n_targets = 1 if isinstance(model, Classifier) else _n_outputs(model)
    if (found := data.y[:1].size) != n_targets:
        return f"The model predicts {n_targets} targets and {data._name} has {found}"
    if data.y.dtype == TEXT and not isinstance(model, Classifier):
        return f"The model predicts numbers and the targets of {data._name} are text"
    return None


def _space_for_outputs(model: Any, data: Dataset, budget: MemoryBudget) -> np.ndarray:
    copies = _COPIES_OF_PROBABILITIES if isinstance(model, Classifier) else _COPIES_OF_PREDICTIONS
    vectors = copies * _n_outputs(model) + _VECTORS_TO_SCORE
    budget.require(8 * vectors * len(data), "Scoring the predictions")
    return np.empty((len(data), _n_outputs(model)))


def _outputs(model: Any, data: Dataset, budget: MemoryBudget) -> Iterator[tuple[slice, np.ndarray]]:
    """Predictions or probabilities, a slice of rows at a time."""
    step = rows_at_once(_n_outputs(model) + 1, budget)
    method = model.predict_proba if isinstance(model, Classifier) else model.predict
    for start in range(0, len(data), step):
        progress.report("Predicting", start / len(data))
        rows = slice(start, start + step)
        # In a context without listeners, or the bar would start again for each slice.
        yield rows, Context().run(method, data[rows]).reshape(-1, _n_outputs(model))


def _reconstruction(model: LowRank, data: Dataset, budget: MemoryBudget) -> Result:
    """Of all cells, by the rows' projections on the components, which are orthonormal."""
    model._columns.check_same(data._columns, data._name, "LowRank")
    total, squares, explained = 0.0, 0.0, 0.0
    for block in row_blocks(data._source, budget):
        values = block.values.astype(float)
        total, squares = total + values.sum(), squares + values @ values
        explained += sum(np.sum((block.to_scipy() @ vector) ** 2) for vector in model.components_)
    cells = data.shape[0] * data.shape[1]
    left, about_mean = max(squares - explained, 0), max(squares - total**2 / cells, 0)
    return {
        "r2": 1 - left / about_mean if about_mean else None,
        "constant_r2": 0.0,
        "rmse": (left / cells) ** 0.5,
        "constant_rmse": (about_mean / cells) ** 0.5,
    }
