"""Matrix completion: from some of a matrix's entries to predictions of the others."""

import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.passes import Engine
from bigridge.engine.sources import Cut, rewritten
from bigridge.fitting.recommending import workspace
from bigridge.fitting.recommending.completion import Request, complete, fold_in
from bigridge.fitting.recommending.ranking import Ranked, by_factors
from bigridge.inputs.observations import as_observations
from bigridge.models import options
from bigridge.models.factors import FactorModel, held_ids, padded, rank_to_work_at, taken
from bigridge.models.ids import UNSEEN, as_ids
from bigridge.models.job import Job
from bigridge.models.recommender import Rows, renumbered, warn_of_unseen
from bigridge.models.using import warn_if_unconverged
from bigridge.operators.ratings import FactorMatrix, Penalty
from bigridge.store.location import PathLike
from bigridge.store.stored_array import StoredArray

DEFAULT_MAX_ITER = 200
_VALUES_AT_ONCE = 2**20


class MatrixCompletion(FactorModel):
    """A model of ratings, which learns from some of a matrix's entries and predicts the rest.

    Predicts xᵢⱼ as μ + gᵢ + hⱼ + aᵢ·bⱼ. Over the observed entries, it minimises

        Σ (xᵢⱼ − μ − gᵢ − hⱼ − aᵢ·bⱼ)² + α(Σ nᵢ^ν‖aᵢ‖² + Σ nⱼ^ν‖bⱼ‖²) + α_bias(‖g‖² + ‖h‖²),

    where n counts a row's or a column's entries and μ is their plain mean. Its `recommend`
    ranks by predicted rating. To rank what a row is likely to pick, use `ImplicitALS` or `EASE`.

    Args:
        rank: The length of each aᵢ and bⱼ. The penalty may leave fewer components in use.
        alpha: The penalty α. With "auto", it and the other "auto" options are chosen on held-out
            entries. With a number, nothing is tuned.
        count_power: ν, from 0 (the nuclear norm) to 1. "auto" beside a numeric `alpha` means 0.
        bias_alpha: The penalty on the biases. "auto" beside a numeric `alpha` means 5.
        fit_biases: Whether the model has μ, g and h.
        tol: The fit ends when a sweep lowers the objective by less than this fraction of it.
            With 0, it makes exactly `max_iter` sweeps.
        max_iter: The most sweeps of the final fit, by default 200.
        memory_limit: Peak memory of the process, such as "2GB"; by default half the machine's.
        checkpoint: A folder in which to save the work as it goes. The same fit resumes from it.
        verbose: Whether to write the plan and progress to standard error.
        random_state: The seed of the first factors and of the held-out entries.

    Attributes:
        row_factors_, column_factors_: A and B, float32 with `rank` columns, strongest first.
            One too large for `memory_limit` stays in a store, and indexing reads from there.
        row_bias_, column_bias_, mean_: g, h and μ.
        row_ids_, column_ids_: The id of each row of those arrays.
        alpha_, count_power_, bias_alpha_: The penalties that were used.
        rank_: How many components survive. The factors' other columns are zero.
        history_: A table of each sweep's objective, validation_rmse and stage.
        convergence_: Whether `tol` was met, the last sweep's gain, and the sweeps and passes taken.
        n_iter_: The sweeps of the final fit.
    """

    _values = "ratings"
    _for_unseen_rows = "get the columns of highest bias"

    def __init__(
        self,
        rank: int = 32,
        *,
        alpha: float | str = "auto",
        count_power: float | str = "auto",
        bias_alpha: float | str = "auto",
        fit_biases: bool = True,
        tol: float = 1e-4,
        max_iter: int | None = None,
        memory_limit: int | str | None = None,
        checkpoint: PathLike | None = None,
        verbose: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.rank = rank
        self.alpha = alpha
        self.count_power = count_power
        self.bias_alpha = bias_alpha
        self.fit_biases = fit_biases
        self.tol = tol
        self.max_iter = max_iter
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: None = None) -> Self:
        """Fit the model. It keeps a reference to X, for `recommend` and `save`.

        Args:
            X: A Dataset or a store's path; a SciPy sparse matrix, whose stored entries are the
                observations; an array with NaN for unknown; or any library's DataFrame whose first
                three columns are the row id, the column id and the value. Without ids, positions
                serve.
            y: Ignored.
        """
        request = Request(
            rank := options.whole_number(self.rank, "rank", 1),
            options.number_or_auto(self.alpha, "alpha", 1e20),
            options.number_or_auto(self.count_power, "count_power", 1),
            options.number_or_auto(self.bias_alpha, "bias_alpha", 1e20),
            options.flag(self.fit_biases, "fit_biases"),
        )
        settings, job = self._settings(DEFAULT_MAX_ITER), self._job(X)
        request, ids = request._replace(rank=rank_to_work_at(job, rank)), held_ids(job)
        with job.fitting("MatrixCompletion") as checkpoint:
            state, penalty, ratings, outcome = complete(job.engine, request, settings, checkpoint)

        self.alpha_, self.count_power_, self.bias_alpha_, _ = penalty
        self.mean_, self.rank_ = ratings.mean, state.surviving_rank(ratings.spread)
        self.row_bias_, self.column_bias_ = state.rows.biases(), state.columns.biases()
        self._adopt_factors(state, self.rank_, rank)
        self.history_ = pd.DataFrame(state.history)
        self.history_.insert(0, "sweep", self.history_.index + 1)
        self._adopt_data(job, *ids, baseline=ratings.spread)
        self._finish(job, outcome, settings)
        return self

    def predict(self, rows: ArrayLike, columns: ArrayLike) -> np.ndarray:
        """The prediction for each pair of ids. A single row or column goes with all the others.

        An id that the fit did not see has no bias and no factors, and a warning counts such pairs.
        """
        predictions, n_unseen = self._predict_counting_unseen(rows, columns)
        warn_if_unconverged(self.convergence_)
        if n_unseen:
            warnings.warn(
                f"{n_unseen:,} of {predictions.size:,} pairs have an unseen id, and are predicted "
                "from the mean and any bias that is known.",
                stacklevel=2,
            )
        return predictions

    def transform(self, X: Any) -> np.ndarray:
        """The factors of new rows, given their ratings, with the model's columns held fixed.

        Args:
            X: Anything that `fit` takes. Columns are matched by id if X has ids, and else by
                position. The rows of a DataFrame of triplets come out in the order of sorted ids.
        """
        check_is_fitted(self)
        warn_if_unconverged(self.convergence_)
        job = Job(X, self.get_params(deep=False), partial(as_observations, like=self._columns))
        n_columns, rank = self.column_factors_.shape
        needed = self._nbytes() + workspace.alternation(len(job.data) + n_columns, rank).total
        job.budget.hold(needed, f"Finding the factors of {len(job.data):,} rows")
        places = self._columns_of(job.data)
        warn_of_unseen(job.data.column_ids, places, "columns", "their ratings are left out")
        with job.running():
            cut = rewritten(partial(renumbered, places, n_columns))
            return padded(self._fold_in(job.engine, cut, np.arange(n_columns)), rank)

    def _fold_in(self, engine: Engine, cut: Cut, columns: np.ndarray) -> FactorMatrix:
        fixed = self._fixed(columns, self.rank_, has_biases=True)
        fixed.table[:, fixed.axis] = self.column_bias_[columns]
        penalty = Penalty(self.alpha_, self.count_power_, self.bias_alpha_)
        return fold_in(engine, cut, fixed, penalty, self.mean_)

    def _predict_counting_unseen(
        self, rows: ArrayLike, columns: ArrayLike
    ) -> tuple[np.ndarray, int]:
        check_is_fitted(self)
        i = self._row_index.find(as_ids(rows, "rows"))
        j = self._column_index.find(as_ids(columns, "columns"))
        if i.size != j.size and 1 not in (i.size, j.size):
            raise DataError(f"rows has {i.size:,} ids, but columns has {j.size:,}.")
        i, j = np.broadcast_arrays(i, j)
        predictions = self._predict_at(self.row_factors_, self.row_bias_, i, j)
        return predictions, int(np.sum((i == UNSEEN) | (j == UNSEEN)))

    def _predict_at(
        self, factors: np.ndarray | StoredArray, biases: np.ndarray, i: np.ndarray, j: np.ndarray
    ) -> np.ndarray:
        """For rows that have these factors and biases."""
        predictions, step = np.full(i.size, float(self.mean_)), _VALUES_AT_ONCE // factors.shape[1]
        runs: Iterable[Any] = (slice(start, start + step) for start in range(0, i.size, step))
        if self._is_streaming:  # In order, the pairs need each chunk of factors once.
            order = np.argsort(i if isinstance(factors, StoredArray) else j)
            runs = map(order.__getitem__, runs)
        for some in runs:
            a, b = taken(factors, i[some]), taken(self.column_factors_, j[some])
            predictions[some] += np.einsum("ij,ij->i", a, b, dtype=np.float64)
            predictions[some] += taken(biases, i[some])
            predictions[some] += taken(self.column_bias_, j[some])
        return predictions

    def _rank(self, rows: Rows, candidates: np.ndarray, k: int, budget: MemoryBudget) -> Ranked:
        if rows.places is not None:
            factors = taken(self.row_factors_, rows.places)
            biases = taken(self.row_bias_, rows.places)
        else:
            folded = self._folded_in(rows.history, budget)
            factors, biases = padded(folded, self.row_factors_.shape[1]), folded.biases()

        def items_at(columns: np.ndarray) -> np.ndarray:
            return np.column_stack([self.column_factors_[columns], self.column_bias_[columns]])

        queries = np.column_stack([factors, np.ones(len(factors), np.float32)])
        columns, _ = by_factors(rows.history, queries, items_at, candidates, k, budget)
        i = np.repeat(np.arange(len(columns)), columns.shape[1])
        scores = self._predict_at(factors, biases, i, columns.ravel())
        return Ranked(columns, scores.reshape(columns.shape))
