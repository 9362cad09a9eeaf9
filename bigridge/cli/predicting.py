"""The command `predict`."""

import time
import warnings
from collections.abc import Iterator, Sequence
from contextvars import Context
from typing import Any

import numpy as np
from sklearn.metrics import r2_score, root_mean_squared_error

from bigridge import load_model
from bigridge.cli.inputs import find_data
from bigridge.cli.results import Result
from bigridge.cli.tables import Slice, TableFile, rows_at_once
from bigridge.core import progress
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.models.linear import headings
from bigridge.models.regressor import rows_with_targets

_COPIES_TO_SCORE = 5  # targets, predictions, weights, and two temporaries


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
    n_targets = np.size(model.intercept_)

    with source.opened(memory_limit, like=model) as data:
        kept = None
        if _can_score(data, n_targets):
            budget.require(_COPIES_TO_SCORE * 8 * n_targets * len(data), "Scoring the predictions")
            kept = np.empty((len(data), n_targets))
        names = headings("prediction", model._columns, n_targets)
        names = names if data.row_ids is None else ["id", *names]
        output.write_table(names, _slices(model, data, n_targets, budget, kept))
        scores = {} if kept is None else _scores(data, kept)
    skipped = source.facts.get("skipped_rows")
    facts = {"rows": len(data), **({"skipped_rows": skipped} if skipped else {}), **scores}
    return output.result(facts, started)


def _slices(
    model: Any, data: Dataset, n_targets: int, budget: MemoryBudget, kept: np.ndarray | None
) -> Iterator[Slice]:
    """Ids and predictions, a slice of rows at a time. Predictions are also copied into `kept`."""
    step = rows_at_once(n_targets + 1, budget)
    for start in range(0, len(data), step):
        progress.report("Predicting", start / len(data))
        rows = slice(start, start + step)
        # In a context without listeners, or the bar would start again for each slice.
        predictions = Context().run(model.predict, data[rows]).reshape(-1, n_targets)
        if kept is not None:
            kept[rows] = predictions
        ids = [] if data.row_ids is None else [data.row_ids[rows]]
        yield [*ids, *predictions.T]


def _can_score(data: Dataset, n_targets: int) -> bool:
    if data.y is None:
        return False
    if (found := data.y[0].size) != n_targets:
        message = f"The model predicts {n_targets} targets and {data._name} has {found}: no score."
        warnings.warn(message, stacklevel=1)
        return False
    weights = data.sample_weight
    return weights is None or bool(weights[rows_with_targets(data.y)].any())


def _scores(data: Dataset, predictions: np.ndarray) -> Result:
    """Each is a mean over targets, as in scikit-learn. One row has no R²."""
    assert data.y is not None
    rows = rows_with_targets(data.y)
    y, predictions = data.y[rows], predictions[rows]
    weights = None if data.sample_weight is None else data.sample_weight[rows]
    return {
        **({"rows_scored": len(y)} if len(y) < len(data) else {}),
        "r2": float(r2_score(y, predictions, sample_weight=weights)) if len(y) > 1 else None,
        "rmse": float(root_mean_squared_error(y, predictions, sample_weight=weights)),
    }
