"""Recommending from clicks, by factors."""

from typing import Any, Self

import numpy as np
import pandas as pd

from bigridge.core.memory import MemoryBudget
from bigridge.engine.passes import Engine
from bigridge.engine.sources import Cut
from bigridge.fitting.recommending.completion import fold_in
from bigridge.fitting.recommending.implicit import fit_implicit
from bigridge.fitting.recommending.ranking import Ranked, by_factors
from bigridge.models import options
from bigridge.models.factors import FactorModel, held_ids, padded, rank_to_work_at, taken
from bigridge.models.recommender import Rows
from bigridge.operators.ratings import FactorMatrix, Penalty
from bigridge.store.location import PathLike

DEFAULT_MAX_ITER = 1000
_ROWS_AT_ONCE = 2**12


class ImplicitALS(FactorModel):
    """A recommender for clicks, with a short vector for each row (user) and column (item).

    Scores a pair as aᵢ·bⱼ. Over all cells, it minimises

        Σ cᵢⱼ(pᵢⱼ − aᵢ·bⱼ)² + α(‖A‖² + ‖B‖²),

    with p = 1 and c = 1 + confidence·x at each stored count x, and p = 0 and c = 1 elsewhere.

    Args:
        rank: The length of each aᵢ and bⱼ.
        alpha, confidence: With "auto", each is chosen by how held-out entries are ranked.
        tol: The fit ends when a sweep lowers the objective by less than this fraction of it.
            With 0, it makes exactly `max_iter` sweeps.
        max_iter: The most sweeps, by default 1,000. If it is None and `alpha` is "auto", their
            number is chosen beside the penalty, since stopping early often ranks better.

    The other arguments are those of `MatrixCompletion`.

    Attributes:
        row_factors_, column_factors_: A and B, float32 with `rank` columns, strongest first.
            One too large for `memory_limit` stays in a store, and indexing reads from there.
        row_ids_, column_ids_: The id of each row of those arrays.
        alpha_, confidence_: The settings that were used.
        trials_: A table of the settings that were tried, each with its held-out `recall` at 20.
        stopped_early_: Whether the fit ended at the chosen number of sweeps, short of `tol`.
        history_: A table of the objective after each sweep of the final fit.
        convergence_, n_iter_: As in `MatrixCompletion`.
    """

    def __init__(
        self,
        rank: int = 64,
        *,
        alpha: float | str = "auto",
        confidence: float | str = "auto",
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
        self.tol = tol
        self.max_iter = max_iter
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: None = None) -> Self:
        """Fit to what `MatrixCompletion.fit` takes, or to pairs of ids. Repeated pairs add up."""
        rank = options.whole_number(self.rank, "rank", 1)
        alpha = options.number_or_auto(self.alpha, "alpha", 1e20)
        confidence = options.number_or_auto(self.confidence, "confidence", 1e12)
        settings, job = self._settings(DEFAULT_MAX_ITER), self._job(X)
        working_rank, ids = rank_to_work_at(job, rank), held_ids(job)
        chooses_sweeps = alpha is None and self.max_iter is None
        with job.fitting("ImplicitALS") as checkpoint:
            fit = fit_implicit(
                job.engine, working_rank, alpha, confidence, chooses_sweeps, settings, checkpoint
            )

        self.alpha_, self.confidence_ = fit.alpha, fit.confidence
        self.trials_, self.stopped_early_ = fit.trials, fit.stopped_early
        self._adopt_factors(fit.factors, working_rank, rank)
        self.history_ = pd.DataFrame(fit.factors.history)[["objective"]]
        self.history_.insert(0, "sweep", self.history_.index + 1)
        self._adopt_data(job, *ids, baseline=fit.popular_recall)
        self._finish(job, fit.outcome, settings, stopped_early=fit.stopped_early)
        return self

    def _rank(self, rows: Rows, candidates: np.ndarray, k: int, budget: MemoryBudget) -> Ranked:
        if rows.places is not None:
            queries = taken(self.row_factors_, rows.places)
        else:
            queries = padded(self._folded_in(rows.history, budget), self.row_factors_.shape[1])
        items_at = self.column_factors_.__getitem__
        return by_factors(rows.history, queries, items_at, candidates, k, budget)

    def _fold_in(self, engine: Engine, cut: Cut, columns: np.ndarray) -> FactorMatrix:
        B = self.column_factors_
        fixed = self._fixed(columns, min(B.shape), has_biases=False)
        # The fit leaves BᵀB diagonal.
        runs = (B[start : start + _ROWS_AT_ONCE] for start in range(0, len(B), _ROWS_AT_ONCE))
        shared = np.sum([np.einsum("jr,jr->r", run, run, dtype=float) for run in runs], axis=0)
        penalty = Penalty(self.alpha_, 0.0, None, self.confidence_)
        return fold_in(engine, cut, fixed, penalty, 0.0, shared[: fixed.rank])
