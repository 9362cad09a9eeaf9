"""Targets with gaps, which are NaN. A row counts for the targets that it has."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from bigridge.core.errors import DataError
from bigridge.engine.dataset import Dataset
from bigridge.formats.fields import as_weights, check_length
from bigridge.operators.gaps import Gaps
from bigridge.operators.weights import Folds


class Filled(NamedTuple):
    y: Any
    sample_weight: Any
    gaps: Gaps | None = None  # unless the weights say it all


def has_gaps(data: Dataset) -> bool:
    return data.y is not None and data.y.dtype.kind == "f" and _has_gaps(data, data.y)


def _has_gaps(data: Dataset, y: Any) -> bool:
    may_have_gaps = y.ndim == 2 or (y.ndim == 1 and data._columns.variants is not None)
    return may_have_gaps and bool(np.isnan(y.T).any())


def filled(data: Dataset, y: Any, sample_weight: Any) -> Filled:
    """Targets with a harmless value in each gap, and no weight on a row that has none at all.

    A matrix of targets may have gaps, and so may a trait. In any other vector, NaN is a fault.
    """
    values = data.y if y is None else y
    values = np.asarray(values) if hasattr(values, "to_numpy") else values
    if type(values) is not np.ndarray or values.dtype.kind != "f":
        return Filled(y, sample_weight)
    if not _has_gaps(data, values):
        return Filled(y, sample_weight)
    check_length(values, len(data), "y")
    targets = values.reshape(len(data), -1).T
    is_known = ~np.isnan(targets)
    has_any = is_known.any(axis=0)
    weights = data.sample_weight if sample_weight is None else sample_weight
    if weights is not None or not has_any.all():
        weights = as_weights(1.0 if weights is None else weights, len(data)) * has_any
        is_known &= weights > 0
    if (is_empty := ~is_known.any(axis=1)).any():
        raise DataError(
            f"y, column {is_empty.argmax()}: every row that has weight is NaN.\nLeave it out."
        )

    gaps = Gaps.of(is_known)
    if is_shared := len(gaps.is_known) == 1:
        fillers = targets[:, is_known[0].argmax()]  # It is one of the classes, if there are any.
    else:
        counted = is_known * (1.0 if weights is None else weights)
        fillers = np.average(np.where(is_known, targets, 0), axis=1, weights=counted)
    whole = np.where(is_known, targets, fillers[:, None]).T.reshape(values.shape)
    return Filled(whole, weights, None if is_shared else gaps)


def of_complete_rows(data: Dataset, y: Any, sample_weight: Any) -> tuple[Any, Any]:
    """The targets and weights for a method that needs the same rows for every target."""
    y, weights, gaps = filled(data, y, sample_weight)
    if gaps is None:
        return y, weights
    reason = "The targets have gaps in different rows, which only a linear model's fit takes"
    if not (is_complete := gaps.is_known.all(axis=0)).any():
        raise DataError(f"{reason}, and no row has them all.\nGive one target at a time.")
    warnings.warn(f"{reason}. Rows that have them all: {is_complete.sum():,}.", stacklevel=1)
    return y, is_complete * (1.0 if weights is None else weights)


def check_folds(gaps: Gaps, folds: Folds, weights: np.ndarray | None) -> None:
    for pattern, is_known in enumerate(gaps.is_known):
        counted = is_known if weights is None else is_known & (weights > 0)
        if not (folds.train[1:, counted].any(axis=1).all() and folds.test[1:, counted].any()):
            raise DataError(
                f"y, column {np.argmax(gaps.pattern_of == pattern)} has too few values for these "
                "folds: each must train on some, and some must be held out.\nLeave it out."
            )
