"""What the recommenders that have factors share."""

from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp

from bigridge.core.convergence import Convergence
from bigridge.core.memory import MemoryBudget
from bigridge.fitting import workspace
from bigridge.fitting.iteration import Outcome, Settings
from bigridge.fitting.ranking import Ranked, by_factors
from bigridge.models import options
from bigridge.models.ids import UNSEEN
from bigridge.models.job import Job
from bigridge.models.recommender import Recommender
from bigridge.operators.ratings import MAX_RANK

# For each row and each column.
_ID_BYTES = 64  # itself, and a sorted copy
_PLANNING_BYTES = 32  # transposing, and cutting into blocks


class FactorModel(Recommender):
    row_factors_: np.ndarray
    column_factors_: np.ndarray
    tol: Any
    max_iter: int | None
    random_state: int | None

    def _nbytes(self) -> int:
        return self.row_factors_.nbytes + 3 * self.column_factors_.nbytes

    def _most_similar(self, itself: sp.csr_array, k: int, budget: MemoryBudget) -> Ranked:
        norms = np.linalg.norm(self.column_factors_, axis=1, keepdims=True)
        units = self.column_factors_ / np.where(norms > 0, norms, 1)
        return by_factors(itself, units[itself.indices], units, np.arange(len(units)), k, budget)

    def _settings(self, default_max_iter: int) -> Settings:
        if not (isinstance(self.tol, Real) and 0 <= float(self.tol) <= 1):
            raise ValueError(f"tol must be a number from 0 to 1, not {self.tol!r}.")
        max_iter = default_max_iter if self.max_iter is None else self.max_iter
        max_iter = options.whole_number(max_iter, "max_iter", 1)
        return Settings("auto", float(self.tol), max_iter, options.seed(self.random_state))

    def _finish(
        self, job: Job, outcome: Outcome, settings: Settings, *, stopped_early: bool = False
    ) -> None:
        self.n_iter_ = outcome.iterations
        if settings.tol == 0 or stopped_early:  # The sweeps that were wanted have been made.
            self.convergence_ = Convergence(True, outcome.error, self.n_iter_, job.engine.passes)
        else:
            self.convergence_ = job.convergence(outcome, settings, unit="sweeps")


def rank_to_work_at(job: Job, rank: int) -> int:
    """It also holds the memory of the fit."""
    (n_rows, n_columns), count = job.data.shape, sum(job.data.shape)
    purpose = f"Completing a {n_rows:,} × {n_columns:,} matrix at rank {rank:,}"
    held = workspace.alternation(count, rank).total + _ID_BYTES * count
    # Asked for together, so that the amount in a refusal is enough.
    job.budget.require(held + _PLANNING_BYTES * count, purpose)
    job.budget.hold(held, purpose)
    if min(rank, n_rows, n_columns) > MAX_RANK:
        raise ValueError(f"rank is {rank:,}, past the limit of {MAX_RANK:,}.")
    return min(rank, n_rows, n_columns)


def padded(factors: np.ndarray, rank: int) -> np.ndarray:
    return np.pad(factors, ((0, 0), (0, rank - factors.shape[1])))


def taken(values: np.ndarray, places: np.ndarray) -> Any:
    """`values[places]`, with zeros for the unseen."""
    found = values[places]
    found[places == UNSEEN] = 0
    return found
