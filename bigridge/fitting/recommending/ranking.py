"""Each row's k best columns, among the candidates that it does not have, and how good those are."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from bigridge.core.blas import blas_threads_at_most
from bigridge.core.block import Axis
from bigridge.core.memory import MemoryBudget
from bigridge.engine.engine import Engine
from bigridge.engine.partitions import Kernel
from bigridge.engine.passes import Sliced
from bigridge.engine.sources import SparseSource, in_runs_of
from bigridge.operators.ranking import (
    Scoring,
    best_by_factors,
    best_by_weights,
    dot_products,
    slots_of,
)

_FEWEST_ROWS = 256  # that are worth a thread
_COPIES_OF_ITEMS = 8  # Those made in reading them leave half of the free memory to the rows.


class Ranked(NamedTuple):
    """Of shape (rows, k), best first. Where candidates run out, the column is −1."""

    columns: np.ndarray
    scores: np.ndarray


def by_factors(
    left_out: sp.csr_array,
    queries: np.ndarray,
    items_at: Callable[[np.ndarray], np.ndarray],
    candidates: np.ndarray,
    k: int,
    budget: MemoryBudget,
    scoring: Scoring = dot_products,
) -> Ranked:
    """Row i scores column j from `queries[i]` and `items_at(j)`, which is asked a run at a time."""
    step = max(k, budget.free // (_COPIES_OF_ITEMS * queries.itemsize * (queries.shape[1] + 1)))
    best, sliced = None, Sliced(queries.T)
    for run in np.split(candidates, range(step, candidates.size, step)):
        arguments = sliced, np.ascontiguousarray(items_at(run)), slots_of(run, left_out.shape[1])
        with blas_threads_at_most(1):  # Dask owns the threads.
            ranked = _rank(left_out, run, k, budget, best_by_factors, *arguments, scoring)
        best = ranked if best is None else _best_of_both(best, ranked, k)
    assert best is not None
    return best


def _best_of_both(first: Ranked, second: Ranked, k: int) -> Ranked:
    columns, scores = map(np.hstack, zip(first, second, strict=True))
    order = np.argsort(-scores, kind="stable")[:, :k]
    return Ranked(np.take_along_axis(columns, order, 1), np.take_along_axis(scores, order, 1))


def by_weights(
    history: sp.csr_array,
    weights: sp.csr_array,
    candidates: np.ndarray,
    k: int,
    budget: MemoryBudget,
    *,
    keep_seen: bool = False,
) -> Ranked:
    """The scores are history × weights. Equal ones come in the order of `candidates`."""
    arrays = weights.indptr, weights.indices, weights.data
    slots = slots_of(candidates, weights.shape[1])
    return _rank(
        history, candidates, k, budget, best_by_weights, keep_seen, slots, candidates, *arrays
    )


def by_popularity(
    history: sp.csr_array, counts: np.ndarray, candidates: np.ndarray, k: int, budget: MemoryBudget
) -> Ranked:
    nothing = sp.csr_array((counts.size, counts.size), dtype=np.float32)
    columns, _ = by_weights(history, nothing, most_popular_first(candidates, counts), k, budget)
    return Ranked(columns, counts[columns])


def most_popular_first(candidates: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return candidates[np.argsort(-counts[candidates], kind="stable")]


def _rank(
    history: sp.csr_array,
    candidates: np.ndarray,
    k: int,
    budget: MemoryBudget,
    kernel: Kernel,
    *arguments: object,
) -> Ranked:
    n_rows, k = history.shape[0], min(k, candidates.size)
    places, scores = np.empty((n_rows, k), np.int32), np.empty((n_rows, k))
    if places.size:
        engine = Engine(SparseSource(history), budget)
        try:
            blocks = engine.along(Axis.ROWS, in_runs_of(n_rows, _FEWEST_ROWS))
            blocks.collect("rank", kernel, (places.T, scores.T), k, *arguments)
        finally:
            engine.release()
    return Ranked(np.where(places < 0, -1, candidates[places] if k else 0), scores)


def recall_and_ndcg(
    columns: np.ndarray, held_out: sp.csr_array, totals: np.ndarray, k: int
) -> np.ndarray:
    """For each row. `totals` counts each row's held-out entries, from 1 up."""
    n_rows, width = held_out.shape
    hits = np.isin(np.arange(n_rows)[:, None] * width + columns, cells_of(held_out)) & (
        columns >= 0
    )
    discounts = 1 / np.log2(2 + np.arange(max(columns.shape[1], min(k, totals.max(initial=0)))))
    ideal = np.cumsum(discounts)[np.minimum(totals, k) - 1]
    gains = hits @ discounts[: columns.shape[1]]
    return np.array([hits.sum(axis=1) / totals, gains / ideal])


def n_in_both(first: sp.csr_array, second: sp.csr_array) -> int:
    return int(np.isin(cells_of(first), cells_of(second)).sum())


def cells_of(matrix: sp.csr_array) -> np.ndarray:
    """A number for each entry, which rises along the rows."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    return rows * matrix.shape[1] + matrix.indices
