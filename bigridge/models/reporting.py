"""Writing a model's report, and scoring the data that is given for it."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bigridge import __version__
from bigridge.core.errors import DataError
from bigridge.core.family import Family
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset, source_of
from bigridge.formats.fields import are_booleans, as_labels, as_stored_targets
from bigridge.formats.triplets.options import NO_TIME
from bigridge.formats.triplets.pairs import Pairs, pairs_in_dataset
from bigridge.inputs.observations import as_observations
from bigridge.models.evaluation import evaluated, rows_with_targets, with_offset
from bigridge.models.facts import Facts, checksum_of
from bigridge.models.ids import UNSEEN
from bigridge.models.job import HOW_IT_RUNS
from bigridge.models.overlap import share_of_pairs, share_trained_on
from bigridge.models.ranking_scores import USUAL_REPEATS, scores_at
from bigridge.models.scores import RatingTally, class_weighted_scores, confusion_of, reconstruction
from bigridge.report import held_out
from bigridge.report.held_out import HeldOut, Scored
from bigridge.report.outline import page_of
from bigridge.report.page import render
from bigridge.report.sample import BYTES_A_ROW, MOST_KEPT, Sample
from bigridge.store.location import PathLike
from bigridge.store.plain_file import PlainFile

_BYTES_A_PAIR = 384  # with its ids as text
_BYTES_TO_COMPARE_A_ROW = 48


def write_report(
    model: Any, path: PathLike, X: Any, y: Any, offset: Any, *, overwrite: bool
) -> None:
    check_is_fitted(model)
    for name, values in (("y", y), ("offset", offset)):
        if X is None and values is not None:
            raise ValueError(f"{name} is given without X.\nGive the rows that it belongs to.")
    output = PlainFile(os.fspath(path), [], overwrite=overwrite)
    output.write([html_of(model, None if X is None else _on_any(model, X, y, offset))])


def html_of(model: Any, scored: HeldOut | None = None) -> bytes:
    parameters = model.get_params(deep=False)
    settings = {key: value for key, value in parameters.items() if key not in HOW_IT_RUNS}
    return render(page_of(model, settings, scored), __version__)


def on_dataset(model: Any, data: Dataset, budget: MemoryBudget) -> HeldOut:
    """For any model but one of ratings."""
    facts, source = model._facts_, source_of(data._name)
    if hasattr(model, "recommend"):
        by_cutoff, n_repeats = scores_at(model, data, held_out.CUTOFFS)
        n_unseen = int(np.sum(model._rows_of(data) == UNSEEN))
        # Users do come back to what they had, and that cannot flatter a list of new items.
        share = n_repeats / data.nnz if n_repeats > USUAL_REPEATS * data.nnz else 0
        what = Scored(source, share, "entries")
        return held_out.of_ranking(what, data, by_cutoff, n_unseen, n_repeats)
    if not hasattr(model, "predict"):
        scores = reconstruction(model, data, budget)
        share = _share_trained_on(facts, data, None, budget)
        return held_out.of_reconstruction(Scored(source, share), data, scores)
    budget.hold(BYTES_A_ROW * min(len(data), MOST_KEPT), "Sampling for the plots")
    family, found = Family.of(model), evaluated(model, data, budget, whole=True)
    _, eta, actual, weights = found
    is_same = (len(data), data.nnz) == (facts.n_rows, facts.n_entries)
    is_same = is_same and checksum_of(actual) == facts.checksum
    share = 1.0 if is_same else _share_trained_on(facts, data, _as_fitted(family, actual), budget)
    what = Scored(source, share, new_levels=data._new_levels)
    classes = confusion_of(family, eta, actual), class_weighted_scores(model, eta, actual, weights)
    return held_out.of_predictions(what, data, model, *found, *classes)


def _as_fitted(family: Family, actual: np.ndarray) -> np.ndarray:
    """The first target, which for ridge on classes is a sign."""
    first = actual.reshape(len(actual), -1)[:, 0]
    if family.classes is None or family.has_probabilities:
        return first
    return np.where(first == (family.n_scores == 1), 1, -1)


def _share_trained_on(
    facts: Facts, data: Dataset, y: np.ndarray | None, budget: MemoryBudget
) -> float:
    budget.require(_BYTES_TO_COMPARE_A_ROW * len(data), "Looking for training rows")
    is_scored = slice(None) if y is None else rows_with_targets(data.y)
    return share_trained_on(facts, data._source, y, is_scored)


def on_ratings(model: Any, batches: Iterable[Pairs], name: str) -> HeldOut:
    tally, sample, pairs = RatingTally(), Sample(), Sample()
    for rows, columns, ratings in batches:
        sample.add(tally.predict(model, rows, columns, ratings), ratings, np.ones(len(rows)))
        places = model._row_index.find(rows), model._column_index.find(columns)
        pairs.add(*places, ~np.isnan(ratings))
    if not tally.rated:
        raise DataError(f"{name} has no ratings, so there is nothing to score.")
    share = share_of_pairs(model, *pairs.points(MOST_KEPT).astype(np.int64))
    what = Scored(source_of(name), share, "ratings")
    return held_out.of_ratings(what, tally.counts() | tally.scores(), sample)


def _on_any(model: Any, X: Any, y: Any, offset: Any) -> HeldOut:
    if hasattr(model, "recommend"):
        budget, rates = model._budget(), model._values == "ratings"
        data = as_observations(X, budget, model._columns, model._values, NO_TIME)
        if not rates:
            return on_dataset(model, data, budget)
        size = max(1, budget.block_bytes // _BYTES_A_PAIR)
        return on_ratings(model, pairs_in_dataset(data, size, budget), data._name)
    data = with_offset(model._lined_up(X), offset)
    if y is not None:
        data = _with_targets(model, data, y)
    elif data.y is None and hasattr(model, "predict"):
        raise DataError(f"{data._name} has no targets to score the model on.\nPass them as y.")
    return on_dataset(model, data, MemoryBudget(model.memory_limit))


def _with_targets(model: Any, data: Dataset, y: Any) -> Dataset:
    """As a store would hold them. Labels such as "07" stay text."""
    is_text = hasattr(model, "classes_") and model._columns.labels == "text"
    targets = as_labels(y, len(data), "y") if is_text else as_stored_targets(y, len(data))
    columns = replace(data._columns, labels="boolean" if are_booleans(y) else None)
    return data._with(columns, data._readers | {"y": targets.view})
