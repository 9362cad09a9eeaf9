"""Recommending from clicks, by factors."""

from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from bigridge.core.block import Block
from bigridge.core.memory import MemoryBudget
from bigridge.engine.engine import Engine
from bigridge.engine.sources import Cut
from bigridge.fitting.recommending.completion import fold_in
from bigridge.fitting.recommending.implicit import (
    DEFAULT_RANK,
    STARTED_SWEEPS,
    fit_implicit,
    search_implicit,
)
from bigridge.fitting.recommending.ranking import Ranked, by_factors
from bigridge.fitting.recommending.search import AUTO, Choice
from bigridge.fitting.recommending.weighting import scaled, shares
from bigridge.models import options
from bigridge.models.clicks import ClickModel
from bigridge.models.factors import FactorModel, held_ids, padded, rank_to_work_at, taken
from bigridge.models.recommender import Rows
from bigridge.operators.ratings import FactorMatrix, Penalty
from bigridge.store.container import Container
from bigridge.store.location import PathLike

DEFAULT_MAX_ITER = 1000
_ROWS_AT_ONCE = 2**12


class ImplicitALS(ClickModel, FactorModel):
    """A recommender for clicks, with a short vector for each row (user) and column (item).

    Scores a pair as aᵢ·bⱼ. Over all cells, it minimises

        Σ cᵢⱼ(pᵢⱼ − aᵢ·bⱼ)² + α(‖A‖² + ‖B‖²),

    with p = 1 and c = 1 + confidence·x·nᵢ^−ρ·nⱼ^−ν at each entry x, and p = 0 and c = 1 elsewhere.
    n counts a row's or a column's entries.

    Args:
        rank: The length of each aᵢ and bⱼ. "auto" is 64, which a search doubles up to 512 while
            that ranks clearly better and fits in memory.
        alpha, confidence: With "auto", each is chosen by how held-out entries are ranked.
        row_power, column_power, counts, half_life: ρ, ν and what a count is worth, as in `EASE`.
        tol: The fit ends when a sweep lowers the objective by less than this fraction of it.
            With 0, it makes exactly `max_iter` sweeps.
        max_iter: The most sweeps, by default 1,000. If it is None and `alpha` is "auto", their
            number is chosen beside the penalty, since stopping early often ranks better. From a
            `start` it is then 3.

    The other arguments are those of `MatrixCompletion`.

    Attributes:
        row_factors_, column_factors_: A and B, float32 with `rank_` columns, strongest first.
            One too large for `memory_limit` stays in a store, and indexing reads from there.
        row_ids_, column_ids_: The id of each row of those arrays.
        rank_, alpha_, confidence_, row_power_, column_power_, counts_, half_life_: The settings
            that were used.
        trials_: A table of the settings that were tried, each with its held-out `recall` at 20.
            The last that is `kept` was used.
        stopped_early_: Whether the fit ended at the chosen number of sweeps, short of `tol`.
        history_: A table of the objective after each sweep of the final fit.
        convergence_, n_iter_: As in `MatrixCompletion`.
    """

    def __init__(
        self,
        rank: int | str = "auto",
        *,
        alpha: float | str = "auto",
        confidence: float | str = "auto",
        row_power: float | str = "auto",
        column_power: float | str = "auto",
        counts: str = "auto",
        half_life: float | str | None = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        memory_limit: int | str | None = None,
        checkpoint: PathLike | None = None,
        verbose: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.rank = rank
        self.alpha = alpha
        self.confidence = confidence
        self.row_power = row_power
        self.column_power = column_power
        self.counts = counts
        self.half_life = half_life
        self.tol = tol
        self.max_iter = max_iter
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: None = None, *, time: str | None = None, start: Any = None) -> Self:
        """Fit to what `MatrixCompletion.fit` takes, or to pairs of ids. Repeated pairs add up.

        Args:
            X: The clicks.
            y: Ignored.
            time: The name of a DataFrame's column of times, or "none" to ignore them. By default it
                is found. With times, the entries that are held out are the latest.
            start: An earlier model, or its path. What is "auto" is taken from it, with no search,
                and the fit begins from its factors. Rows and columns are matched by id.
        """
        start, settings = self._earlier(start), self._settings(DEFAULT_MAX_ITER)
        request = self._request(start, alpha=1e20, confidence=1e12)
        request |= self._rank_and_sweeps(start, settings.max_iter)
        job = self._job(X, time)
        rank_to_work_at(job, DEFAULT_RANK if request["rank"] == AUTO else request["rank"])
        ids = held_ids(job)
        earlier = None if start is None else start._as_start(job, ids)
        with self._fitting(job, request, partial(search_implicit, settings), settings.seed) as work:
            choice = work.tuned.settings
            factors, outcome = fit_implicit(
                job.engine, work.clicks, choice, settings, earlier, work.checkpoint
            )

        self.rank_, self.confidence_ = choice["rank"], choice["confidence"]
        self.stopped_early_ = choice["sweeps"] < settings.max_iter and outcome.error > settings.tol
        self._adopt_factors(factors, factors.rows.rank, choice["rank"])
        self.history_ = pd.DataFrame(factors.history)[["objective"]]
        self.history_.insert(0, "sweep", self.history_.index + 1)
        self._adopt_clicks(job, ids, work, is_started=start is not None)
        self._finish(job, outcome, settings, stopped_early=self.stopped_early_)
        return self

    def _rank_and_sweeps(self, start: "ImplicitALS | None", max_iter: int) -> Choice:
        if self.rank != AUTO:
            rank: int | str = options.whole_number(self.rank, "rank", 1)
        elif start is not None:
            rank = start.rank_
        else:
            rank = AUTO if self.alpha == AUTO else DEFAULT_RANK
        if self.alpha != AUTO or self.max_iter is not None:
            return {"rank": rank, "sweeps": max_iter}
        return {"rank": rank, "sweeps": AUTO if start is None else STARTED_SWEEPS}

    def _open_bulk(self, container: Container) -> None:
        super()._open_bulk(container)
        self.rank_ = self.row_factors_.shape[1]  # 0.2.0 did not store it.

    def _scores_of_known(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return self._products_at(self.row_factors_, i, j)

    def _rank(self, rows: Rows, candidates: np.ndarray, k: int, budget: MemoryBudget) -> Ranked:
        queries = taken(self.row_factors_, rows.places)
        if rows.has_added is not None and rows.has_added.any():
            by_column = shares(self._popularity, self.column_power_) if self.column_power_ else None
            clicks = scaled(self.row_power_, by_column, Block.from_scipy(rows.history))
            folded = self._folded_in(clicks.to_scipy()[rows.has_added], budget)
            queries[rows.has_added] = padded(folded, self.rank_)
        items_at = self.column_factors_.__getitem__
        return by_factors(rows.left_out, queries, items_at, candidates, k, budget)

    def _fold_in(self, engine: Engine, cut: Cut, columns: np.ndarray) -> FactorMatrix:
        B = self.column_factors_
        fixed = self._fixed(columns, min(B.shape), has_biases=False)
        # The fit leaves BᵀB diagonal.
        runs = (B[start : start + _ROWS_AT_ONCE] for start in range(0, len(B), _ROWS_AT_ONCE))
        shared = np.sum([np.einsum("jr,jr->r", run, run, dtype=float) for run in runs], axis=0)
        penalty = Penalty(self.alpha_, 0.0, None, self.confidence_)
        return fold_in(engine, cut, fixed, penalty, 0.0, shared[: fixed.rank])
