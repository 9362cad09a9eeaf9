"""Recommending from clicks, by regressing each column on the others."""

from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from bigridge.core.convergence import Convergence
from bigridge.core.memory import MemoryBudget
from bigridge.fitting.recommending.ease import (
    DEFAULT_NEIGHBOURS,
    LARGEST_EXACT,
    LARGEST_EXACT_SEARCH,
    exact_bytes,
    fit_ease,
    require_for_neighbours,
    search_ease,
)
from bigridge.fitting.recommending.ranking import Ranked, by_weights, most_popular_first
from bigridge.fitting.recommending.search import AUTO
from bigridge.kernels.ranking import products_at
from bigridge.models import options
from bigridge.models.clicks import ClickModel
from bigridge.models.ids import UNSEEN
from bigridge.models.job import Job
from bigridge.models.recommender import Rows, ids_of
from bigridge.store.location import PathLike

_FOR_THE_MATRICES = 0.8  # of the free memory. The rest holds the rows to tune on.


class EASE(ClickModel):
    """A recommender for clicks, which predicts each column (item) from the others.

    Scores row x as x·B, where B has a zero diagonal and minimises

        Σᵢ nᵢ^−ρ‖xᵢ − xᵢB‖² + α Σⱼ nⱼ^ν‖Bⱼ‖².

    n counts a row's or a column's entries, and Bⱼ holds the weights of column j on the others.

    Args:
        alpha: The penalty α, above 0. With "auto", it and the other "auto" options are chosen by
            how held-out entries are ranked. With a number, nothing is tuned.
        row_power, column_power: ρ and ν, from 0 to 1. "auto" beside a numeric `alpha` means 0.
        counts: What a count c is worth as x: "raw" for c, "log" for log₂(1 + c) or "binary" for 1.
            "auto" beside a numeric `alpha` means "raw".
        half_life: The age at which an entry is worth half as much: in days if the times are dates,
            and else in their own unit. With None, or "auto" beside a numeric `alpha`, none fades.
        n_neighbors: How many related columns each column is regressed on, or None for all, which
            is exact. "auto" is None if that fits in `memory_limit` and, in a search, if there are
            at most 2,000 columns. Else it is 200.
        tol, max_iter: Unused, as every regression is solved directly.
        random_state: The seed of the held-out entries.

    The other arguments are those of `MatrixCompletion`.

    Attributes:
        weights_: B, as a SciPy sparse array of float32.
        row_ids_, column_ids_: The ids, of which the second are those of B's rows and columns.
        alpha_, row_power_, column_power_, counts_, half_life_, n_neighbors_: The settings that were
            used.
        trials_: A table of the settings that were tried, each with its held-out `recall` at 20.
            The last that is `kept` was used.
        convergence_: The passes taken.
    """

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        row_power: float | str = "auto",
        column_power: float | str = "auto",
        counts: str = "auto",
        half_life: float | str | None = "auto",
        n_neighbors: int | str | None = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        memory_limit: int | str | None = None,
        checkpoint: PathLike | None = None,
        verbose: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.alpha = alpha
        self.row_power = row_power
        self.column_power = column_power
        self.counts = counts
        self.half_life = half_life
        self.n_neighbors = n_neighbors
        self.tol = tol
        self.max_iter = max_iter
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: None = None, *, time: str | None = None, start: Any = None) -> Self:
        """Fit to what `ImplicitALS.fit` takes. Of a `start`, only the settings are used."""
        request = self._request(start := self._earlier(start), alpha=1e30)
        if request["alpha"] == 0:
            raise ValueError("alpha must be above 0, as a Gram matrix can be singular.")
        job, seed = self._job(X, time, blas_threads=True), options.seed(self.random_state)
        count = self._count_of_neighbours(job, start, is_searching=request["alpha"] == AUTO)
        job.inputs["n_neighbors"], ids = count, ids_of(job.data)
        with self._fitting(job, request, partial(search_ease, count), seed) as work:
            weights = fit_ease(job.engine, work.clicks, work.tuned.settings, count, work.checkpoint)
        self.weights_, self.n_neighbors_ = weights, count
        self._adopt_clicks(job, ids, work, is_started=start is not None)
        self.convergence_ = Convergence(True, 0.0, 1, job.engine.passes)
        return self

    def _count_of_neighbours(
        self, job: Job, start: "EASE | None", *, is_searching: bool
    ) -> int | None:
        size, budget = job.data.shape[1], job.budget
        needed = exact_bytes(size, budget.threads) / _FOR_THE_MATRICES
        if self.n_neighbors is None:
            count = size
        elif not (isinstance(self.n_neighbors, str) and self.n_neighbors == AUTO):
            count = options.whole_number(self.n_neighbors, "n_neighbors", 1)
        elif start is not None and start.n_neighbors_ is not None:
            count = start.n_neighbors_
        else:
            largest = LARGEST_EXACT_SEARCH if is_searching else LARGEST_EXACT
            count = size if needed <= budget.free and size <= largest else DEFAULT_NEIGHBOURS
        if count < size - 1:
            require_for_neighbours(size, count, budget)
            return count
        gigabytes = round(8 * size**2 / 1e9, 2)
        purpose = f"Exact EASE on {size:,} columns, whose Gram matrix alone takes {gigabytes:g} GB"
        budget.require(needed, f"{purpose} (which n_neighbors avoids),")
        if size > LARGEST_EXACT:
            limit = f"is past the limit of {LARGEST_EXACT:,} columns"
            raise ValueError(f"{purpose}, {limit}.\nGive n_neighbors.")
        return None

    def _nbytes(self) -> int:
        return 8 * self.weights_.nnz + 64 * self.n_features_in_

    def _rank(self, rows: Rows, candidates: np.ndarray, k: int, budget: MemoryBudget) -> Ranked:
        order = most_popular_first(candidates, self._popularity)
        return by_weights(rows.history, self.weights_, order, k, budget, keep_seen=rows.keep_seen)

    def _scores_of_known(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        order, B, scores = np.argsort(i, kind="stable"), self.weights_, np.empty(i.size)
        places, starts = np.unique(i[order], return_index=True)
        starts, weights = np.append(starts, i.size), (B.indptr, B.indices, B.data)
        for run, rows in self._runs(self._rated, places, 1, self._budget()):
            bounds = starts[run.start : run.stop + 1]
            some = order[bounds[0] : bounds[-1]]
            pairs = bounds - bounds[0], j[some]
            scores[some] = products_at(rows.arrays, weights, pairs, rows.width)
        return scores

    def _most_similar(
        self, itself: sp.csr_array, candidates: np.ndarray, k: int, budget: MemoryBudget
    ) -> Ranked:
        return self._rank(Rows(itself, np.full(itself.shape[0], UNSEEN)), candidates, k, budget)
