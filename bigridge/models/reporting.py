"""A model's `report` method, which scores data that is given in Python."""

import os
from dataclasses import replace
from typing import Any

from sklearn.utils.validation import check_is_fitted

from bigridge import __version__
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.formats.fields import are_booleans, as_labels, as_stored_targets
from bigridge.formats.triplets.pairs import pairs_in_dataset
from bigridge.inputs.observations import as_observations
from bigridge.models.logistic import Classifier
from bigridge.models.low_rank import LowRank
from bigridge.models.recommender import Recommender
from bigridge.report.held_out import HeldOut, on_dataset, on_ratings
from bigridge.report.outline import page_of
from bigridge.report.page import render
from bigridge.store.location import PathLike
from bigridge.store.plain_file import PlainFile

_BYTES_A_PAIR = 384  # with its ids as text


def write_report(model: Any, path: PathLike, X: Any, y: Any, *, overwrite: bool) -> None:
    check_is_fitted(model)
    if X is None and y is not None:
        raise ValueError("y is given without X.\nGive the rows that it belongs to.")
    output = PlainFile(os.fspath(path), [], overwrite=overwrite)
    held_out = None if X is None else _held_out(model, X, y)
    output.write([render(page_of(model, held_out), __version__)])


def _held_out(model: Any, X: Any, y: Any) -> HeldOut:
    if isinstance(model, Recommender):
        budget, rates = model._budget(), model._values == "ratings"
        data = as_observations(X, budget, model._columns, "ratings" if rates else "any")
        if not rates:
            return on_dataset(model, data, budget)
        size = max(1, budget.block_bytes // _BYTES_A_PAIR)
        return on_ratings(model, pairs_in_dataset(data, size, budget), data._name)
    data = model._lined_up(X)
    if y is not None:
        data = _with_targets(model, data, y)
    elif data.y is None and not isinstance(model, LowRank):
        raise DataError(f"{data._name} has no targets to score the model on.\nPass them as y.")
    return on_dataset(model, data, MemoryBudget(model.memory_limit))


def _with_targets(model: Any, data: Dataset, y: Any) -> Dataset:
    """As a store would hold them. Labels such as "07" stay text."""
    is_text = isinstance(model, Classifier) and model._columns.labels == "text"
    targets = as_labels(y, len(data), "y") if is_text else as_stored_targets(y, len(data))
    columns = replace(data._columns, labels="boolean" if are_booleans(y) else None)
    return Dataset(data._source, columns, data._readers | {"y": targets.view}, data._name)
