"""How well a recommender ranks held-out entries."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bigridge.core import progress
from bigridge.core.errors import DataError
from bigridge.engine.writing import row_blocks
from bigridge.fitting.recommending.ranking import by_popularity, n_in_both, recall_and_ndcg
from bigridge.formats.triplets.options import NO_TIME, Values
from bigridge.inputs.observations import as_observations
from bigridge.models import options
from bigridge.models.ids import UNSEEN, renumbered, warn_of_unseen
from bigridge.models.using import warn_if_unconverged

_USUAL_UNSEEN = 1 / 3  # of the ids in held-out data. More suggest that they are spelled otherwise.
USUAL_REPEATS = 1 / 2  # of the held-out entries, that the fit has too
_NAMES = "recall", "ndcg", "popular_recall", "popular_ndcg"


class RankingScores(NamedTuple):
    by_cutoff: list[dict[str, float]]
    n_trained_on: int  # of the entries. They count as missed.


def held_out_values(model: Any) -> Values:
    """A held-out count of 0 is no click, while a rating of 0 is a rating."""
    return "counts" if model._values == "counts" else "any"


def ranking_scores(model: Any, X: Any, k: int | Iterable[int]) -> dict[str, float]:
    """As `evaluate` returns them."""
    if not isinstance(k, Iterable):
        return scores_at(model, X, [options.whole_number(k, "k", 1)]).by_cutoff[0]
    if not (cutoffs := sorted({options.whole_number(x, "k", 1) for x in k})):
        raise ValueError("k must be a whole number, or hold at least one.")
    return {
        name if name.endswith("rows") else f"{name}@{cutoff}": score
        for cutoff, scores in zip(cutoffs, scores_at(model, X, cutoffs).by_cutoff, strict=True)
        for name, score in scores.items()
    }


def scores_at(model: Any, X: Any, cutoffs: list[int]) -> RankingScores:
    """The scores at each cutoff, from one ranking. Known and new rows have their own, too."""
    check_is_fitted(model)
    warn_if_unconverged(model.convergence_)
    k, budget = max(cutoffs), model._budget()
    data = as_observations(X, budget, model._columns, held_out_values(model), NO_TIME)
    places, moved = model._rows_of(data), model._columns_of(data)
    warn_of_unseen(data.row_ids, places, "rows", model._for_unseen_rows, _USUAL_UNSEEN)
    warn_of_unseen(data.column_ids, moved, "columns", "count as missed", _USUAL_UNSEEN)
    sums, everything = np.zeros((len(cutoffs), 2, len(_NAMES))), np.arange(model.n_features_in_)
    n_rows = np.zeros(2, int)  # known, and new
    n_trained_on = start = 0
    for block in row_blocks(data._source, budget):
        scored = np.flatnonzero(totals := np.diff(block.indptr))
        held_out = renumbered(moved, model.n_features_in_, block).to_scipy()
        for run, rows in model._known_rows(places[start + scored], k, budget):
            ranked, _ = model._rank_or_popular(rows, everything, k, budget)
            popular = by_popularity(rows.history, model._popularity, everything, k, budget)
            wanted = held_out[scored[run]], totals[scored[run]]
            is_new = places[start + scored[run]] == UNSEEN
            for group, some in enumerate(map(np.flatnonzero, (~is_new, is_new))):
                n_rows[group] += some.size
                theirs = wanted[0][some], wanted[1][some]
                for total, cutoff in zip(sums[:, group], cutoffs, strict=True):
                    firsts = (x.columns[some, :cutoff] for x in (ranked, popular))
                    total += np.vstack([recall_and_ndcg(x, *theirs, cutoff) for x in firsts]).sum(1)
            n_trained_on += n_in_both(wanted[0], rows.history)
            progress.report("Evaluating", (start + scored[run][-1]) / len(data))
        start += block.height
    if not n_rows.any():
        raise DataError(f"{data._name} has no entries to score.")
    if n_trained_on > USUAL_REPEATS * data.nnz:
        message = f"{n_trained_on:,} of {data.nnz:,} entries were trained on, and count as missed."
        warnings.warn(f"{message}\nGive entries that were held out.", stacklevel=3)
    return RankingScores([_means(by_group, n_rows) for by_group in sums], n_trained_on)


def _means(sums: np.ndarray, n_rows: np.ndarray) -> dict[str, float]:
    scores = dict(zip(_NAMES, (sums.sum(axis=0) / n_rows.sum()).tolist(), strict=True))
    if not n_rows.all():
        return scores
    for group, total, count in zip(("known", "new"), sums, n_rows.tolist(), strict=True):
        names = (f"{ranker}{group}_{x}" for ranker in ("", "popular_") for x in ("recall", "ndcg"))
        scores |= {f"{group}_rows": count} | dict(zip(names, (total / count).tolist(), strict=True))
    return scores
