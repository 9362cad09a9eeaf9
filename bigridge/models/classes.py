"""From a classifier's labels to its classes, and to the weights that they give the rows."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d

from bigridge.core.errors import DataError
from bigridge.engine import vec
from bigridge.engine.dataset import Dataset
from bigridge.formats.fields import as_labels, check_unmasked
from bigridge.models import options
from bigridge.models.job import given_targets
from bigridge.store.arrays import TEXT

MOST_CLASSES = 10_000


def one_a_row(y: np.ndarray) -> np.ndarray:
    if y.ndim != 1 and y.shape[1:] != (1,):
        raise DataError(f"y should be a 1d array, with one value a row, and has shape {y.shape}.")
    return y if y.ndim == 1 else column_or_1d(y, warn=True)


def labels_of(data: Dataset, y: Any) -> np.ndarray:
    """Those given, or else the dataset's, whose booleans and integers are stored as floats."""
    return _as_labels(given_targets(data, y), data, range(len(data)), is_stored=y is None)


def _as_labels(given: Any, data: Dataset, rows: range, *, is_stored: bool) -> np.ndarray:
    check_unmasked(given, "y")
    values = one_a_row(np.asarray(given, object if isinstance(given, list | tuple) else None))
    if values.dtype.kind == "c":
        raise DataError("Complex data not supported in y.")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        row = rows.start + np.isfinite(values).argmin()
        raise DataError(f"y, row {row}: the label is NaN or infinite.\nFix it, or drop the row.")
    labels = as_labels(values, len(rows), "y")
    if labels.dtype.kind == "f" and (is_fraction := labels % 1 != 0).any():
        raise DataError(
            f"Unknown label type: y looks continuous, as it has {labels[is_fraction.argmax()]:g}.\n"
            "Labels are whole numbers, text or booleans. For a measurement, fit ridge."
        )
    if labels.dtype == TEXT:
        return labels.astype(object)
    if is_stored and labels.dtype.kind == "f" and np.abs(labels).max() >= 2**53:
        raise DataError(
            f"{data._name} has labels too long to be told apart as numbers.\n"
            "Read them as text, by also naming the target in categorical= (--categorical)."
        )
    if is_stored:
        return labels.astype(bool if data._columns.labels == "boolean" else np.int64)
    return labels


def find_classes(data: Dataset, y: Any) -> tuple[np.ndarray, Any]:
    """The distinct labels in order, and each row's position among them."""
    if y is not None or not vec.is_in_parts(stored := data.y):
        codes, classes = pd.factorize(labels_of(data, y), sort=True)
        return _if_few(classes), codes
    assert stored is not None
    classes = None
    for span, some in vec.in_order(stored.T):
        labels = _as_labels(some.T, data, range(span.start, span.stop), is_stored=True)
        found = [pd.unique(labels)] + ([] if classes is None else [classes])
        classes = _if_few(np.unique(np.concatenate(found)))
    as_stored = pd.Index(np.asarray(classes, object if stored.dtype == TEXT else stored.dtype))
    return np.asarray(classes), vec.mapped(partial(_positions_in, as_stored), stored.T)


def _positions_in(classes: pd.Index, labels: np.ndarray) -> np.ndarray:
    codes, found = pd.factorize(labels.ravel().astype(classes.to_numpy().dtype, copy=False))
    return classes.searchsorted(found)[codes]


def _if_few(classes: np.ndarray) -> np.ndarray:
    if classes.size > MOST_CLASSES:
        raise DataError(
            f"y has at least {classes.size:,} classes, past the limit of {MOST_CLASSES:,}.\n"
            "If it is a measurement, fit ridge."
        )
    return classes


def class_totals(classes: np.ndarray, codes: Any, weights: Any) -> np.ndarray:
    return vec.summed(partial(np.bincount, minlength=classes.size), codes, weights)


def class_weights(
    class_weight: Any, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray | None
) -> np.ndarray | None:
    """The rows' weights, times those of their classes."""
    if class_weight is None:
        return weights
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = class_totals(classes, codes, weights)
        factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1)
    elif isinstance(class_weight, Mapping):
        labels = classes.tolist()
        # A fold may lack a class. But a stray key beside a class without one is likely a slip.
        if (stray := class_weight.keys() - labels) and set(labels) - class_weight.keys():
            raise ValueError(f"class_weight has {stray.pop()!r}, which is not among {labels[:20]}.")
        factors = options.non_negative([class_weight.get(x, 1) for x in labels], "class_weight")
    else:
        raise ValueError(f'class_weight must be a dict or "balanced", not {class_weight!r}.')
    weights = vec.mapped(lambda k, w: factors[k] * w, codes, 1 if weights is None else weights)
    if not vec.summed(np.count_nonzero, weights):
        raise DataError("With class_weight every row's weight is zero, so no row counts.")
    return weights
