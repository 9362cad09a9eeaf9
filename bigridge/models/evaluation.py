"""A model's linear scores for the rows of a dataset, within a memory budget, and how good they are.

A model provides `_linear_scores(data)`, of shape (rows,) or (rows, scores), and what `Family.of`
reads.
"""

import warnings
from collections.abc import Iterator
from contextvars import Context
from typing import Any, NamedTuple

import numpy as np

from bigridge.core import progress
from bigridge.core.errors import DataError
from bigridge.core.family import Family
from bigridge.core.memory import MemoryBudget
from bigridge.engine import vec
from bigridge.engine.dataset import Dataset, FieldInParts
from bigridge.fitting.linear.losses import Tweedie
from bigridge.formats.fields import as_offset
from bigridge.models.classes import class_totals, find_classes
from bigridge.models.exposure import refuse_raw_exposure
from bigridge.models.ids import UNSEEN, IdIndex
from bigridge.models.job import depth_of_caller
from bigridge.models.scores import Scores, scores_of
from bigridge.models.using import warn_if_unconverged
from bigridge.store.arrays import TEXT

_COPIES_FOR_CLASSES, _COPIES_FOR_NUMBERS = 2, 5
_VECTORS_TO_SCORE = 12  # weights, rows, and those that sort the scores
_TO_SCORE_IN_PARTS = 30_000_000  # bytes, for a sample and its sorted copy
_BYTES_AN_OUTPUT = 128  # The caller may write it out as text.


class Evaluated(NamedTuple):
    """Of the rows that have a target."""

    scores: Scores
    eta: np.ndarray
    actual: np.ndarray  # as `scores_of` takes them
    weights: np.ndarray


def evaluated(model: Any, data: Dataset, budget: MemoryBudget, *, whole: bool = False) -> Evaluated:
    """Unless they are wanted `whole`, long rows that would not fit are kept in parts."""
    family = Family.of(model)
    if problem := why_no_score(family, data):
        raise DataError(f"{problem}.\nName the targets with --target, or give --target-file.")
    eta = space_for_scores(family, data, budget, whole=whole)
    for rows, some in linear_scores_of(model, data, budget):
        eta.put(rows.start, some.T)
    if (found := scored(family, data, eta.values)) is None:
        raise DataError(f"{data._name} has no row with both a weight and a target to score.")
    return found


def why_no_score(family: Family, data: Dataset) -> str | None:
    if (y := data[:1].y) is None:
        return f"{data._name} has no targets"
    if y.size != family.n_targets:
        return f"The model predicts {family.n_targets} targets and {data._name} has {y.size}"
    if y.dtype == TEXT and family.classes is None:
        return f"The model predicts numbers and the targets of {data._name} are text"
    return None


def space_for_scores(
    family: Family, data: Dataset, budget: MemoryBudget, *, whole: bool = False
) -> vec.Filling:
    """Of shape (scores, rows)."""
    copies = _COPIES_FOR_NUMBERS if family.classes is None else _COPIES_FOR_CLASSES
    needed = 8 * (copies * family.n_scores + _VECTORS_TO_SCORE) * len(data)
    is_long = len(data) > vec.LONG and needed > budget.free and not whole
    in_parts = is_long and data._in_parts() is not None
    budget.require(_TO_SCORE_IN_PARTS if in_parts else needed, "Scoring the predictions")
    return vec.Filling(vec.zeros((family.n_scores, len(data)), in_parts=in_parts))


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


def scored(family: Family, data: Dataset, eta: Any) -> Evaluated | None:
    """`eta` is of shape (scores, rows). None if no row has both a weight and a target."""
    if vec.is_in_parts(eta):
        known, n_scored = _with_gaps_unweighted(family, data)
    else:
        rows = rows_with_targets(data.y)
        known, eta = data[rows], eta[:, rows]
        n_scored = len(known)
    weights = np.ones(len(known)) if known.sample_weight is None else known.sample_weight
    if not vec.summed(np.count_nonzero, weights):
        return None
    actual = _actual(family, known)
    if family.link == "log":
        refuse_raw_exposure(known, Tweedie(family.power), vec.long_last(actual)[0], weights, None)
    scores = scores_of(family, eta.T, actual, weights, known.offset)
    count = {"rows_scored": n_scored} if n_scored < len(data) else {}
    return Evaluated(count | scores, eta.T, actual, weights)


def _with_gaps_unweighted(family: Family, whole: Dataset) -> tuple[Any, int]:
    """The data in parts, and how many rows have a target. The others get a harmless one."""
    data: Any = whole._in_parts()
    y, weights = data.y.T, 1.0 if data.sample_weight is None else data.sample_weight
    is_known = vec.mapped(lambda y: _has_target(y.T), y)
    filler = np.asarray(1 if family.classes is None else family.classes[0]).astype(y.dtype)
    data._fields["y"] = vec.mapped(lambda y: np.where(_has_target(y.T), y, filler), y).T
    data._fields["sample_weight"] = vec.mapped(np.multiply, is_known, weights)
    return data, int(vec.summed(np.count_nonzero, is_known))


def _actual(family: Family, data: Dataset) -> Any:
    """The targets, or each label's position among the classes. New labels are numbered on."""
    if family.classes is None or _are_rates(family, data.y):
        return data.y
    labels, codes = find_classes(data, None)
    classes, given = (
        x.astype("T" if x.dtype.kind in "OU" else np.int64) for x in (family.classes, labels)
    )
    places = IdIndex(classes).find(given)
    if (is_new := places == UNSEEN).any():
        warnings.warn(
            f"{data._name}: rows that count as wrong, as the model has never seen their label: "
            f"{class_totals(labels, codes, None)[is_new].sum():,}, "
            f'such as "{str(labels[is_new.argmax()])[:40]}".',
            stacklevel=depth_of_caller(),
        )
        places[is_new] = classes.size + np.arange(is_new.sum())
    return vec.mapped(places.take, codes)


def _are_rates(family: Family, y: Any) -> bool:
    """A model of the classes 0 and 1 can be scored on the share of each row's trials that are 1."""
    is_binary = family.link == "logit" and np.array_equal(np.asarray(family.classes), [0, 1])
    if not is_binary or y.dtype == TEXT:
        return False
    return any(vec.results(lambda y: np.any((y > 0) & (y < 1)), y.T))


def _has_target(y: np.ndarray) -> np.ndarray:
    """A table that is lined up with a model keeps its rows that have no target, as NaN or blank."""
    return y != "" if y.dtype == TEXT else ~np.isnan(y.reshape(len(y), -1)).all(axis=1)


def rows_with_targets(y: Any) -> slice | np.ndarray:
    return slice(None) if (is_known := _has_target(y)).all() else is_known


def rows_to_score(data: Dataset, *given: Any) -> Dataset:
    """Those that have a target, unless something is given for every row."""
    if data.y is None or any(np.ndim(array) for array in given):
        return data
    return data if isinstance(rows := rows_with_targets(data.y), slice) else data[rows]


def with_offset(data: Dataset, offset: Any) -> Dataset:
    """The data with this offset in place of its own, unless it is None."""
    if offset is None:
        return data
    values = as_offset(offset, len(data) if np.ndim(offset) else 1)
    values = np.broadcast_to(values, (len(data), *values.shape[1:]))
    readers = data._readers | {"offset": FieldInParts(len(data), lambda a, b: values[a:b])}
    readers.pop("exposure", None)
    return data._with(data._columns, readers)
