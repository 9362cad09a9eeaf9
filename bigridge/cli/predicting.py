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
from bigridge.cli.outputs import check_place
from bigridge.cli.results import Result
from bigridge.cli.tables import BYTES_PER_CELL, OutputFile, as_cell, csv_bytes
from bigridge.core import progress
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset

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
    source = find_data(sources, "svmlight", **reading)
    check_place(out, [model_path, *source.paths])
    output = OutputFile(out, overwrite=overwrite)
    output.check_starts_with(b"prediction", b"id,prediction")
    model = load_model(model_path).set_params(memory_limit=memory_limit)
    n_targets = np.size(model.intercept_)

    with source.opened(memory_limit, like=model) as data:
        kept = None
        if _can_score(data, n_targets):
            budget.require(_COPIES_TO_SCORE * 8 * n_targets * len(data), "Scoring the predictions")
            kept = np.empty((len(data), n_targets))
        output.write(_csv_pieces(model, data, n_targets, budget, kept))
        scores = {} if kept is None else _scores(data, kept)
    return output.result({"rows": len(data), **scores}, started)


def _csv_pieces(
    model: Any, data: Dataset, n_targets: int, budget: MemoryBudget, kept: np.ndarray | None
) -> Iterator[bytes]:
    """The header, then a slice of rows at a time. Predictions are also copied into `kept`."""
    names = ["prediction"] if n_targets == 1 else [f"prediction_{k}" for k in range(n_targets)]
    yield csv_bytes([names if data.row_ids is None else ["id", *names]])
    step = max(1, budget.block_bytes // (BYTES_PER_CELL * (n_targets + 1)))
    for start in range(0, len(data), step):
        progress.report("Predicting", start / len(data))
        rows = slice(start, start + step)
        # In a context without listeners, or the bar would start again for each slice.
        predictions = Context().run(model.predict, data[rows]).reshape(-1, n_targets)
        if kept is not None:
            kept[rows] = predictions
        ids = [] if data.row_ids is None else [map(as_cell, data.row_ids[rows].tolist())]
        yield csv_bytes(zip(*ids, *predictions.T.tolist(), strict=True))


def _can_score(data: Dataset, n_targets: int) -> bool:
    if data.y is None:
        return False
    if (found := data.y[0].size) != n_targets:
        message = f"The model predicts {n_targets} targets and {data._name} has {found}: no score."
        warnings.warn(message, stacklevel=1)
        return False
    return data.sample_weight is None or bool(data.sample_weight.any())


def _scores(data: Dataset, predictions: np.ndarray) -> Result:
    """Each is a mean over targets, as in scikit-learn. One row has no R²."""
    y, weights = data.y, data.sample_weight
    return {
        "r2": float(r2_score(y, predictions, sample_weight=weights)) if len(data) > 1 else None,
        "rmse": float(root_mean_squared_error(y, predictions, sample_weight=weights)),
    }
