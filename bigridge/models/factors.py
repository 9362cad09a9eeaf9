"""What the recommenders that have factors share."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp

from bigridge.core.block import Axis
from bigridge.core.convergence import Convergence
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine import vec
from bigridge.engine.engine import Engine
from bigridge.engine.sources import Cut, SparseSource, as_stored
from bigridge.engine.temporary import temporary_array
from bigridge.fitting.iteration import Outcome, Settings
from bigridge.fitting.recommending.als import Factors, Start
from bigridge.fitting.recommending.ranking import Ranked, by_factors
from bigridge.models import options
from bigridge.models.ids import UNSEEN
from bigridge.models.job import Job
from bigridge.models.recommender import Recommender, ids_of
from bigridge.operators.ratings import MAX_RANK, FactorMatrix, table_width
from bigridge.operators.tables import slabs, zero_table
from bigridge.store.stored_array import StoredArray

# For each row and each column.
_READING_ID_BYTES = 48  # a short id, and a sorted copy
_BIAS_BYTES = 4
_VALUES_AT_ONCE = 2**20
_ENOUGH_ENTRIES = 20  # With fewer, a column's factors point almost anywhere.
_ROWS_TO_TELL_APART = 1000


class FactorModel(Recommender):
    _streamed = ("column_factors_", "row_factors_")
    row_factors_: Any  # an array, or a `StoredArray` if it does not fit
    column_factors_: Any
    rank_: int
    tol: Any
    max_iter: int | None
    random_state: int | None

    @abstractmethod
    def _fold_in(self, engine: Engine, cut: Cut, columns: np.ndarray) -> FactorMatrix:
        """The factors of the engine's rows, whose columns are these of the model's."""

    def _nbytes(self) -> int:
        factors = self.row_factors_, self.column_factors_
        return sum(array.nbytes for array in factors if isinstance(array, np.ndarray))

    @property
    def _query_width(self) -> int:
        return self.row_factors_.shape[1]

    def _as_start(self, job: Job, ids: tuple[np.ndarray, np.ndarray], biases: Any = None) -> Start:
        """For a fit whose rows and columns have these ids."""
        job.budget.hold(self._nbytes() + 8 * sum(job.data.shape), "Holding the start")
        places = self._row_index.find(ids[0]), self._column_index.find(ids[1])
        if (places[1] == UNSEEN).all():
            raise DataError("start has none of this data's columns.")
        some = np.asarray(self.column_factors_[:_ROWS_TO_TELL_APART])
        job.inputs["start"] = (*places, some, self.convergence_.error)
        return Start(places, (self.row_factors_, self.column_factors_), biases, self.rank_)

    def _products_at(
        self, factors: np.ndarray | StoredArray, i: np.ndarray, j: np.ndarray
    ) -> np.ndarray:
        """aᵢ·bⱼ for rows that have these factors, and 0 where either is UNSEEN."""
        products, step = np.empty(i.size), _VALUES_AT_ONCE // factors.shape[1]
        runs: Iterable[Any] = (slice(start, start + step) for start in range(0, i.size, step))
        if self._is_streaming:  # In order, the pairs need each chunk of factors once.
            order = np.argsort(i if isinstance(factors, StoredArray) else j)
            runs = map(order.__getitem__, runs)
        for some in runs:
            a, b = taken(factors, i[some]), taken(self.column_factors_, j[some])
            products[some] = np.einsum("ij,ij->i", a, b, dtype=np.float64)
        return products

    def _adopt_factors(self, state: Factors, n_kept: int, rank: int) -> None:
        """The strongest components, and zeros up to the rank that was asked for."""
        self.row_factors_ = _strongest(state.rows, n_kept, rank)
        self.column_factors_ = _strongest(state.columns, n_kept, rank)
        self._read_what_fits()

    def _folded_in(self, history: sp.csr_array, budget: MemoryBudget) -> FactorMatrix:
        """It reads the factors of only those columns that the history has."""
        used = np.union1d(history.indices, [0])
        rank = self.column_factors_.shape[1]
        budget.require(3 * 4 * table_width(rank) * used.size, f"A history of {used.size:,} columns")
        entries = history.data, np.searchsorted(used, history.indices), history.indptr
        source = SparseSource(sp.csr_array(entries, (history.shape[0], used.size)))
        return self._fold_in(Engine(source, budget), as_stored, used)

    def _fixed(self, columns: np.ndarray, rank: int, *, has_biases: bool) -> FactorMatrix:
        zeros = partial(zero_table, columns.size)
        fixed = FactorMatrix.zeros(Axis.COLUMNS, rank, zeros, has_biases=has_biases)
        fixed.table[:, fixed.lanes] = self.column_factors_[columns, :rank]
        return fixed

    def _most_similar(
        self, itself: sp.csr_array, candidates: np.ndarray, k: int, budget: MemoryBudget
    ) -> Ranked:
        def units_at(columns: np.ndarray) -> np.ndarray:
            norms = np.linalg.norm(factors := self.column_factors_[columns], axis=1, keepdims=True)
            return factors / np.where(norms > 0, norms, 1)

        def trusted_at(columns: np.ndarray) -> np.ndarray:
            trust = np.minimum(self._popularity[columns, None] / _ENOUGH_ENTRIES, 1)
            return units_at(columns) * trust.astype(np.float32)

        return by_factors(itself, units_at(itself.indices), trusted_at, candidates, k, budget)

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
    if (working := min(rank, *job.data.shape)) > MAX_RANK:
        raise ValueError(f"rank is {rank:,}, past the limit of {MAX_RANK:,}.")
    return working


def held_ids(job: Job) -> tuple[np.ndarray, np.ndarray]:
    """Those of the rows and of the columns. They and the biases are never split."""
    (n_rows, n_columns), count = job.data.shape, sum(job.data.shape)
    purpose = f"Holding the ids of a {n_rows:,} × {n_columns:,} matrix"
    job.budget.require(_READING_ID_BYTES * count, purpose)
    ids = ids_of(job.data)
    job.budget.hold(sum(some.nbytes for some in ids) + _BIAS_BYTES * count, purpose)
    return ids


def _strongest(matrix: FactorMatrix, n_kept: int, rank: int) -> np.ndarray | StoredArray:
    of_table = partial(_padded_lanes, slice(matrix.first, matrix.first + n_kept), rank)
    if vec.is_in_parts(matrix.table):
        return temporary_array(slabs(of_table, matrix.table), (len(matrix.table), rank))
    return of_table(matrix.table)


def _padded_lanes(lanes: slice, rank: int, table: np.ndarray) -> np.ndarray:
    return np.pad(factors := table[:, lanes], ((0, 0), (0, rank - factors.shape[1])))


def padded(matrix: FactorMatrix, rank: int) -> np.ndarray:
    """Its factors, with zeros up to this rank."""
    return _padded_lanes(matrix.lanes, rank, matrix.table)


def taken(values: np.ndarray | StoredArray, places: np.ndarray) -> Any:
    """`values[places]`, with zeros for the unseen."""
    found = values[places]
    found[places == UNSEEN] = 0
    return found
