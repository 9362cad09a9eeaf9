"""A model's predictions for the rows of a dataset, within a memory budget, and their scores."""

from collections.abc import Iterator
from contextvars import Context
from typing import Any, NamedTuple

import numpy as np

from bigridge.core import progress
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.models.logistic import Classifier
from bigridge.models.scores import Scores, scored_rows, scores_of
from bigridge.store.arrays import TEXT

_COPIES_OF_PROBABILITIES, _COPIES_OF_PREDICTIONS = 2, 5
_VECTORS_TO_SCORE = 6  # weights, rows, and those that sort the scores
_BYTES_AN_OUTPUT = 128  # The caller may write it out as text.


class Evaluated(NamedTuple):
    scores: Scores
    outputs: np.ndarray  # the predictions or probabilities of all rows
    rows: np.ndarray  # those that are scored
    actual: np.ndarray  # their targets, or their labels' positions among the classes


def evaluated(model: Any, data: Dataset, budget: MemoryBudget) -> Evaluated:
    if problem := why_no_score(model, data):
        raise DataError(f"{problem}.\nName the targets with --target, or give --target-file.")
    outputs = space_for_outputs(model, data, budget)
    for run, some in outputs_of(model, data, budget):
        outputs[run] = some
    rows, actual = scored_rows(model, data)
    if not (scores := scores_of(model, data, outputs, rows, actual)):
        raise DataError(f"{data._name} has no row with both a weight and a target to score.")
    return Evaluated(scores, outputs, rows, actual)


def n_outputs(model: Any) -> int:
    return model.classes_.size if isinstance(model, Classifier) else np.size(model.intercept_)


def why_no_score(model: Any, data: Dataset) -> str | None:
    if data.y is None:
        return f"{data._name} has no targets"
    n_targets = 1 if isinstance(model, Classifier) else n_outputs(model)
    if (found := data.y[:1].size) != n_targets:
        return f"The model predicts {n_targets} targets and {data._name} has {found}"
    if data.y.dtype == TEXT and not isinstance(model, Classifier):
        return f"The model predicts numbers and the targets of {data._name} are text"
    return None


def space_for_outputs(model: Any, data: Dataset, budget: MemoryBudget) -> np.ndarray:
    copies = _COPIES_OF_PROBABILITIES if isinstance(model, Classifier) else _COPIES_OF_PREDICTIONS
    vectors = copies * n_outputs(model) + _VECTORS_TO_SCORE
    budget.require(8 * vectors * len(data), "Scoring the predictions")
    return np.empty((len(data), n_outputs(model)))


def outputs_of(
    model: Any, data: Dataset, budget: MemoryBudget
) -> Iterator[tuple[slice, np.ndarray]]:
    """Predictions or probabilities, a slice of rows at a time."""
    step = max(1, budget.block_bytes // (_BYTES_AN_OUTPUT * (n_outputs(model) + 1)))
    method = model.predict_proba if isinstance(model, Classifier) else model.predict
    for start in range(0, len(data), step):
        progress.report("Predicting", start / len(data))
        rows = slice(start, start + step)
        # In a context without listeners, or the bar would start again for each slice.
        yield rows, Context().run(method, data[rows]).reshape(-1, n_outputs(model))
