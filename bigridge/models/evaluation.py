"""A model's linear scores for the rows of a dataset, within a memory budget, and how good they are.

A model provides `_linear_scores(data)`, of shape (rows,) or (rows, scores), and what `Family.of`
reads.
"""

import warnings
from collections.abc import Iterator
from contextvars import Context
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bigridge.core import progress
from bigridge.core.errors import DataError
from bigridge.core.family import Family
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.fitting.linear.losses import Tweedie
from bigridge.formats.fields import as_offset
from bigridge.models.classes import labels_of
from bigridge.models.exposure import refuse_raw_exposure
from bigridge.models.ids import UNSEEN, IdIndex
from bigridge.models.job import depth_of_caller
from bigridge.models.scores import Scores, scores_of
from bigridge.models.using import warn_if_unconverged
from bigridge.store.arrays import TEXT

_COPIES_FOR_CLASSES, _COPIES_FOR_NUMBERS = 2, 5
_VECTORS_TO_SCORE = 12  # weights, rows, and those that sort the scores
_BYTES_AN_OUTPUT = 128  # The caller may write it out as text.


class Evaluated(NamedTuple):
    """Of the rows that have a target."""

    scores: Scores
    eta: np.ndarray
    actual: np.ndarray  # as `scores_of` takes them
    weights: np.ndarray


def evaluated(model: Any, data: Dataset, budget: MemoryBudget) -> Evaluated:
    family = Family.of(model)
    if problem := why_no_score(family, data):
        raise DataError(f"{problem}.\nName the targets with --target, or give --target-file.")
    eta = space_for_scores(family, data, budget)
    for rows, some in linear_scores_of(model, data, budget):
        eta[rows] = some
    if (found := scored(family, data, eta)) is None:
        raise DataError(f"{data._name} has no row with both a weight and a target to score.")
    return found


def why_no_score(family: Family, data: Dataset) -> str | None:
    if data.y is None:
        return f"{data._name} has no targets"
    if (found := data.y[:1].size) != family.n_targets:
        return f"The model predicts {family.n_targets} targets and {data._name} has {found}"
    if data.y.dtype == TEXT and family.classes is None:
        return f"The model predicts numbers and the targets of {data._name} are text"
    return None


def space_for_scores(family: Family, data: Dataset, budget: MemoryBudget) -> np.ndarray:
    copies = _COPIES_FOR_NUMBERS if family.classes is None else _COPIES_FOR_CLASSES
    vectors = copies * family.n_scores + _VECTORS_TO_SCORE
    budget.require(8 * vectors * len(data), "Scoring the predictions")
    return np.empty((len(data), family.n_scores))


def linear_scores_of(
    model: Any, data: Dataset, budget: MemoryBudget
) -> Iterator[tuple[slice, np.ndarray]]:
    """Of shape (rows, scores), a slice of rows at a time."""
    warn_if_unconverged(model.convergence_)
    n_scores = Family.of(model).n_scores
    step = max(1, budget.block_bytes // (_BYTES_AN_OUTPUT * (n_scores + 2)))
    for start in range(0, len(data), step):
        progress.report("Predicting", start / len(data))
        rows = slice(start, start + step)
        # In a context without listeners, or the bar would start again for each slice.
        yield rows, Context().run(model._linear_scores, data[rows]).reshape(-1, n_scores)


def scored(family: Family, data: Dataset, eta: np.ndarray) -> Evaluated | None:
    """`eta` has a row for each of the data's. None if no row has both a weight and a target."""
    assert data.y is not None
    rows = _rows_with_targets(data.y)
    known, eta = data[rows], eta[rows]
    weights = np.ones(len(known)) if known.sample_weight is None else known.sample_weight
    if not weights.any():
        return None
    actual = _actual(family, known)
    if family.link == "log":
        refuse_raw_exposure(known, Tweedie(family.power), actual.ravel(), weights, None)
    scores = scores_of(family, eta, actual, weights, known.offset)
    count = {"rows_scored": len(known)} if len(known) < len(data) else {}
    return Evaluated(count | scores, eta, actual, weights)


def _actual(family: Family, data: Dataset) -> np.ndarray:
    """The targets, or each label's position among the classes. New labels are numbered on."""
    assert data.y is not None
    if family.classes is None or _are_rates(family, data.y):
        return data.y
    labels = labels_of(data, None)
    classes, given = (
        x.astype("T" if x.dtype.kind in "OU" else np.int64) for x in (family.classes, labels)
    )
    codes = IdIndex(classes).find(given)
    if (is_new := codes == UNSEEN).any():
        warnings.warn(
            f"{data._name}: rows that count as wrong, as the model has never seen their label: "
            f'{is_new.sum():,}, such as "{str(labels[is_new.argmax()])[:40]}".',
            stacklevel=depth_of_caller(),
        )
        codes[is_new] = classes.size + pd.factorize(labels[is_new])[0]
    return codes


def _are_rates(family: Family, y: np.ndarray) -> bool:
    """A model of the classes 0 and 1 can be scored on the share of each row's trials that are 1."""
    is_binary = family.link == "logit" and np.array_equal(np.asarray(family.classes), [0, 1])
    return is_binary and y.dtype != TEXT and bool(np.any((y > 0) & (y < 1)))


def _rows_with_targets(y: np.ndarray) -> slice | np.ndarray:
    """A table that is lined up with a model keeps its rows that have no target, as NaN or blank."""
    is_known = y != "" if y.dtype == TEXT else ~np.isnan(y.reshape(len(y), -1)).any(axis=1)
    return slice(None) if is_known.all() else is_known


def rows_to_score(data: Dataset, *given: Any) -> Dataset:
    """Those that have a target, unless something is given for every row."""
    if data.y is None or any(np.ndim(array) for array in given):
        return data
    return data if isinstance(rows := _rows_with_targets(data.y), slice) else data[rows]


def with_offset(data: Dataset, offset: Any) -> Dataset:
    """The data with this offset in place of its own, unless it is None."""
    if offset is None:
        return data
    readers = data._readers | {"offset": as_offset(offset, len(data)).view}
    readers.pop("exposure", None)
    return Dataset(data._source, data._columns, readers, data._name)
