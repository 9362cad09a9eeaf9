"""Matrix completion: from some of a matrix's entries to predictions of the others."""

from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from bigridge.core.block import Axis
from bigridge.core.memory import MemoryBudget
from bigridge.engine.engine import Engine
from bigridge.engine.sources import Cut, rewritten
from bigridge.fitting.recommending import workspace
from bigridge.fitting.recommending.completion import Request, complete, fold_in
from bigridge.fitting.recommending.picks import Picks, fit_picks
from bigridge.fitting.recommending.ranking import Ranked, by_factors
from bigridge.fitting.recommending.search import AUTO
from bigridge.inputs.observations import as_observations
from bigridge.models import options
from bigridge.models.factors import FactorModel, held_ids, padded, rank_to_work_at, taken
from bigridge.models.ids import renumbered, warn_of_unseen
from bigridge.models.job import Job
from bigridge.models.recommender import Rows
from bigridge.models.using import warn_if_unconverged
from bigridge.operators.ranking import picked_and_liked
from bigridge.operators.ratings import FactorMatrix, Penalty
from bigridge.store.location import PathLike
from bigridge.store.stored_array import StoredArray

DEFAULT_RANK, DEFAULT_MAX_ITER = 32, 200


class MatrixCompletion(FactorModel):
    """A model of ratings, which learns from some of a matrix's entries and predicts the rest.

    Predicts xᵢⱼ as μ + gᵢ + hⱼ + aᵢ·bⱼ, kept within the ratings' range. Over the observed entries,
    it minimises

        Σ (xᵢⱼ − μ − gᵢ − hⱼ − aᵢ·bⱼ)² + α(Σ nᵢ^ν‖aᵢ‖² + Σ nⱼ^ν‖bⱼ‖²) + α_bias(‖g‖² + ‖h‖²),

    where n counts a row's or a column's entries and μ is their plain mean. `recommend` lists
    the columns that a row is likely both to rate and to rate highly.

    Args:
        rank: The length of each aᵢ and bⱼ. "auto" is that of the `start`, or else 32. The penalty
            may leave fewer components in use.
        alpha: The penalty α. With "auto", it and the other "auto" options are chosen on held-out
            entries. With a number, nothing is tuned.
        count_power: ν, from 0 (the nuclear norm) to 1. "auto" beside a numeric `alpha` means 0.
        bias_alpha: The penalty on the biases. "auto" beside a numeric `alpha` means 5.
        fit_biases: Whether the model has μ, g and h.
        fit_picks: Whether `recommend` weighs a predicted rating by how likely the row is to rate
            the column at all. That is learnt beside "auto" penalties, and else it is popularity.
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
        rating_range_: The lowest and the highest rating.
        rank_: How many components survive. The factors' other columns are zero.
        history_: A table of each sweep's objective, validation_rmse and stage. In the "search"
            stage the objective changes with the penalty. In the "final" one nothing is held out.
        convergence_: Whether `tol` was met, the last sweep's gain, and the sweeps and passes taken.
        n_iter_: The sweeps of the final fit.
    """

    _values = "ratings"
    _for_unseen_rows = "get columns that are popular and highly rated"
    _for_unseen_pairs = "are predicted from the mean and any bias that is known"
    # A model that 0.2.0 or earlier saved has neither, and goes by its plain predictions.
    _picks_: Picks | None = None
    _range_: Any = (-np.inf, np.inf)

    def __init__(
        self,
        rank: int | str = "auto",
        *,
        alpha: float | str = "auto",
        count_power: float | str = "auto",
        bias_alpha: float | str = "auto",
        fit_biases: bool = True,
        fit_picks: bool = True,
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
        self.fit_picks = fit_picks
        self.tol = tol
        self.max_iter = max_iter
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state

    @property
    def rating_range_(self) -> tuple[float, float]:
        check_is_fitted(self)
        return self._range_[0], self._range_[1]

    def fit(self, X: Any, y: None = None, *, start: Any = None) -> Self:
        """Fit the model. It keeps a reference to X, for `recommend` and `save`.

        Args:
            X: A Dataset or a store's path; a SciPy sparse matrix, whose stored entries are the
                observations; an array with NaN for unknown; or any library's DataFrame whose first
                three columns are the row id, the column id and the value. Without ids, positions
                serve.
            y: Ignored.
            start: An earlier model, or its path. What is "auto" is taken from it, with no search,
                and the fit begins from its factors. Rows and columns are matched by id.
        """
        request = self._request(start := self._earlier(start))
        learns_picks = options.flag(self.fit_picks, "fit_picks") and self.alpha == AUTO
        settings, job, rank = self._settings(DEFAULT_MAX_ITER), self._job(X), request.rank
        request, ids = request._replace(rank=rank_to_work_at(job, rank)), held_ids(job)
        earlier, picks = None, Picks() if self.fit_picks else None
        if start is not None:
            biases = (start.row_bias_, start.column_bias_) if request.fit_biases else None
            earlier = start._as_start(job, ids, biases)
            job.inputs["request"] = tuple(request)
        with job.fitting("MatrixCompletion") as checkpoint:
            engine = job.engine
            if learns_picks:
                before = None if start is None else start._picks_
                picks = checkpoint.run("picks", fit_picks, engine, before, settings.seed)
                job.budget.hold(picks.factors.nbytes, "Holding what is rated")
            state, penalty, ratings, extremes, outcome = complete(
                engine, request, settings, earlier, checkpoint
            )

        self.alpha_, self.count_power_, self.bias_alpha_, _ = penalty
        self.mean_, self.rank_ = ratings.mean, state.surviving_rank(ratings.spread)
        self.row_bias_, self.column_bias_ = state.rows.biases(), state.columns.biases()
        self._range_, self._picks_ = extremes, picks
        self._adopt_factors(state, self.rank_, rank)
        self.history_ = pd.DataFrame(state.history)
        self.history_.insert(0, "sweep", self.history_.index + 1)
        rated = engine.source_along(Axis.ROWS)
        self._adopt_data(job, ids, rated, baseline=ratings.spread, is_started=start is not None)
        self._finish(job, outcome, settings)
        return self

    def _request(self, start: "MatrixCompletion | None") -> Request:
        def penalty(name: str, largest: float) -> float | None:
            given = options.number_or_auto(getattr(self, name), name, largest)
            return getattr(start, f"{name}_") if given is None and start is not None else given

        usual = DEFAULT_RANK if start is None else start.row_factors_.shape[1]
        return Request(
            options.whole_number(usual if self.rank == AUTO else self.rank, "rank", 1),
            penalty("alpha", 1e20),
            penalty("count_power", 1),
            penalty("bias_alpha", 1e20),
            options.flag(self.fit_biases, "fit_biases"),
        )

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

    def _nbytes(self) -> int:
        return super()._nbytes() + (2 * self._picks_.factors.nbytes if self._picks_ else 0)

    def _scores_at(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return self._predict_at(self.row_factors_, self.row_bias_, i, j).clip(*self._range_)

    def _predict_at(
        self, factors: np.ndarray | StoredArray, biases: np.ndarray, i: np.ndarray, j: np.ndarray
    ) -> np.ndarray:
        """For rows that have these factors and biases. They are not yet kept within the range."""
        predictions = self._products_at(factors, i, j) + float(self.mean_)
        predictions += taken(biases, i)
        predictions += taken(self.column_bias_, j)
        return predictions

    def _together(self, trained: np.ndarray, added: np.ndarray) -> np.ndarray:
        """A later rating replaces an earlier one. The fit's own are not kept, and so are NaN."""
        return added

    def _rows_now(self, rows: Rows, budget: MemoryBudget) -> tuple[np.ndarray, np.ndarray]:
        """Their factors and biases, after any ratings that were added.

        A row's x solves (BᵀB + Λ)x = Bᵀt, so x stands for the ratings t that the fit saw. The new
        solution is x plus a ridge regression on what x leaves of the added ratings. Where some of
        those replace old ones, x keeps only the others' share of its weight.
        """
        factors, biases = taken(self.row_factors_, rows.places), taken(self.row_bias_, rows.places)
        if rows.n_trained is None:
            return factors, biases
        history, (i, j) = rows.history.copy(), rows.history.tocoo().coords
        is_old = np.isnan(history.data)
        n_old = np.bincount(i[is_old], minlength=len(factors))
        shares = (n_old / rows.n_trained.clip(1)).astype(np.float32)
        personal = self._products_at(factors, i, j) + biases[i]
        history.data[is_old] = (personal + self.column_bias_[j] + self.mean_)[is_old]
        history.data -= shares[i] * personal
        change = self._folded_in(history, budget)
        factors = shares[:, None] * factors + padded(change, factors.shape[1])
        return factors, shares * biases + change.biases()

    def _rank(self, rows: Rows, candidates: np.ndarray, k: int, budget: MemoryBudget) -> Ranked:
        return self._rank_for(*self._rows_now(rows, budget), rows, candidates, k, budget)

    def _rank_for(
        self,
        factors: np.ndarray,
        biases: np.ndarray,
        rows: Rows,
        candidates: np.ndarray,
        k: int,
        budget: MemoryBudget,
    ) -> Ranked:
        """By how likely a column is to be picked, times its prediction's place in the range."""
        queries = np.column_stack([factors, np.ones_like(biases)])

        def items_at(columns: np.ndarray) -> np.ndarray:
            return np.column_stack([self.column_factors_[columns], self.column_bias_[columns]])

        if (picks := self._picks_) is None:
            return by_factors(rows.left_out, queries, items_at, candidates, k, budget)

        def with_picks_at(columns: np.ndarray) -> np.ndarray:
            likely = picks.of_columns(columns, self._popularity[columns] / self.row_ids_.size)
            return np.column_stack([likely, items_at(columns), np.ones(columns.size, np.float32)])

        low, high = self._range_
        low = low if low < high else high - 1  # If all ratings are the same, all are liked.
        likings = np.column_stack([queries, biases + (self.mean_ - low)]) / (high - low)
        likely = picks.of_rows(rows.history, budget)
        queries = np.column_stack([likely, likings.astype(np.float32)])
        scoring = partial(picked_and_liked, likely.shape[1])
        return by_factors(rows.left_out, queries, with_picks_at, candidates, k, budget, scoring)

    def _recommended(
        self, ids: np.ndarray, rows: Rows, candidates: np.ndarray, k: int, budget: MemoryBudget
    ) -> pd.DataFrame:
        factors, biases = self._rows_now(rows, budget)
        ranked = self._rank_for(factors, biases, rows, candidates, k, budget)
        table, (i, ranks) = self._table(ids, ranked), np.nonzero(ranked.columns >= 0)
        predictions = self._predict_at(factors, biases, i, ranked.columns[i, ranks])
        if self._picks_ is None:
            table["score"] = predictions
        return table.assign(prediction=predictions.clip(*self._range_))
