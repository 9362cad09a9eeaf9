"""Recommending from clicks, by regressing each column on the others."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from bigridge.core.convergence import Convergence
from bigridge.core.memory import MemoryBudget
from bigridge.fitting.recommending.ease import (
    DEFAULT_NEIGHBOURS,
    LARGEST_EXACT,
    exact_bytes,
    fit_ease,
)
from bigridge.fitting.recommending.ranking import Ranked, by_weights, most_popular_first
from bigridge.models import options
from bigridge.models.job import Job
from bigridge.models.recommender import Recommender, Rows, ids_of
from bigridge.store.location import PathLike

_FOR_THE_MATRICES = 0.8  # of the free memory. The rest holds the rows to tune on.


class EASE(Recommender):
    """A recommender for clicks, which predicts each column (item) from the others.

    Scores row x as x·B, where B has a zero diagonal and minimises ‖X − XB‖² + α‖B‖².

    Args:
        alpha: The penalty α, above 0. With "auto", it is chosen by how held-out entries are ranked.
        n_neighbors: How many related columns each column is regressed on, or None for all, which
            is exact. "auto" is None if that fits in `memory_limit`, and else 200.
        tol, max_iter: Unused, as every regression is solved directly.
        random_state: The seed of the held-out entries.

    The other arguments are those of `MatrixCompletion`.

    Attributes:
        weights_: B, as a SciPy sparse array of float32.
        row_ids_, column_ids_: The ids, of which the second are those of B's rows and columns.
        alpha_, n_neighbors_: The settings that were used.
        trials_: A table of the penalties that were tried, each with its held-out `recall` at 20.
        convergence_: The passes taken.
    """

    _needs_values = True

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        n_neighbors: int | str | None = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        memory_limit: int | str | None = None,
        checkpoint: PathLike | None = None,
        verbose: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.alpha = alpha
        self.n_neighbors = n_neighbors
        self.tol = tol
        self.max_iter = max_iter
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: None = None) -> Self:
        """Fit to what `ImplicitALS.fit` takes."""
        if (alpha := options.number_or_auto(self.alpha, "alpha", 1e30)) == 0:
            raise ValueError("alpha must be above 0, as a Gram matrix can be singular.")
        job, seed = self._job(X, blas_threads=True), options.seed(self.random_state)
        job.inputs["n_neighbors"] = count = self._count_of_neighbours(job)
        ids = ids_of(job.data)
        with job.fitting("EASE") as checkpoint:
            fit = fit_ease(job.engine, alpha, count, seed, checkpoint)
        self.weights_, self.alpha_, self.n_neighbors_, self.trials_, popular_recall = fit
        self._adopt_data(job, *ids, baseline=popular_recall)
        self.convergence_ = Convergence(True, 0.0, 1, job.engine.passes)
        return self

    def _count_of_neighbours(self, job: Job) -> int | None:
        size, budget = job.data.shape[1], job.budget
        needed = exact_bytes(size, budget.threads) / _FOR_THE_MATRICES
        if self.n_neighbors is None:
            count = size
        elif isinstance(self.n_neighbors, str) and self.n_neighbors == "auto":
            count = size if needed <= budget.free and size <= LARGEST_EXACT else DEFAULT_NEIGHBOURS
        else:
            count = options.whole_number(self.n_neighbors, "n_neighbors", 1)
        if count < size - 1:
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
        return by_weights(rows.history, self.weights_, order, k, budget)

    def _most_similar(
        self, itself: sp.csr_array, candidates: np.ndarray, k: int, budget: MemoryBudget
    ) -> Ranked:
        return self._rank(Rows(itself, None), candidates, k, budget)
