"""How well a recommender ranks held-out entries."""

import warnings
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bigridge.core import progress
from bigridge.core.errors import DataError
from bigridge.engine.writing import row_blocks
from bigridge.fitting.recommending.ranking import by_popularity, n_in_both, recall_and_ndcg
from bigridge.inputs.observations import as_observations
from bigridge.models.ids import renumbered, warn_of_unseen
from bigridge.models.using import warn_if_unconverged

_USUAL_UNSEEN = 1 / 3  # of the ids in held-out data. More suggest that they are spelled otherwise.


def scores_at(model: Any, X: Any, cutoffs: list[int]) -> list[dict[str, float]]:
    """The scores at each cutoff, from one ranking."""
    check_is_fitted(model)
    warn_if_unconverged(model.convergence_)
    k, budget = max(cutoffs), model._budget()
    data = as_observations(X, budget, model._columns, "any")
    places, moved = model._rows_of(data), model._columns_of(data)
    warn_of_unseen(data.row_ids, places, "rows", model._for_unseen_rows, _USUAL_UNSEEN)
    warn_of_unseen(data.column_ids, moved, "columns", "count as missed", _USUAL_UNSEEN)
    sums, everything = np.zeros((len(cutoffs), 4)), np.arange(model.n_features_in_)
    n_rows = n_trained_on = start = 0
    for block in row_blocks(data._source, budget):
        scored = np.flatnonzero(totals := np.diff(block.indptr))
        held_out = renumbered(moved, model.n_features_in_, block).to_scipy()
        for run, rows in model._known_rows(places[start + scored], k, budget):
            ranked, _ = model._rank_or_popular(rows, everything, k, budget)
            popular = by_popularity(rows.history, model._popularity, everything, k, budget)
            wanted = held_out[scored[run]], totals[scored[run]]
            for total, cutoff in zip(sums, cutoffs, strict=True):
                firsts = (x.columns[:, :cutoff] for x in (ranked, popular))
                total += np.ravel([recall_and_ndcg(x, *wanted, cutoff) for x in firsts])
            n_trained_on += n_in_both(wanted[0], rows.history)
            progress.report("Evaluating", (start + scored[run][-1]) / len(data))
        n_rows, start = n_rows + scored.size, start + block.height
    if n_rows == 0:
        raise DataError(f"{data._name} has no entries to score.")
    if n_trained_on > data.nnz / 2:
        message = f"{n_trained_on:,} of {data.nnz:,} entries were trained on, and count as missed."
        warnings.warn(f"{message}\nGive entries that were held out.", stacklevel=3)
    names = "recall", "ndcg", "popular_recall", "popular_ndcg"
    return [dict(zip(names, means, strict=True)) for means in (sums / n_rows).tolist()]
