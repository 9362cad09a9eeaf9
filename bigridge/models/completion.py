"""Matrix completion: from some of a matrix's entries to predictions of the others."""

import warnings
from collections.abc import Iterator
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bigridge.core import progress
from bigridge.core.block import Axis, Block
from bigridge.core.convergence import Convergence
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.engine.sources import Cut, RowSubset, Source, as_stored, rewritten
from bigridge.engine.writing import row_blocks
from bigridge.fitting import workspace
from bigridge.fitting.completion import Request, complete, fold_in
from bigridge.fitting.iteration import Settings
from bigridge.formats.in_memory.observations import as_observations
from bigridge.models import options
from bigridge.models.ids import UNSEEN, IdIndex, as_ids, ids_or_positions
from bigridge.models.job import Job
from bigridge.models.recommending import best_columns, rated_pairs
from bigridge.models.saving import SavedModel
from bigridge.models.training_rows import open_rows, write_rows
from bigridge.operators.ratings import MAX_RANK, FactorMatrix, Penalty
from bigridge.store.container import Container, ContainerWriter
from bigridge.store.location import PathLike

DEFAULT_MAX_ITER = 200
_VALUES_AT_ONCE = 2**20
_ROWS_TO_SUSPECT_NUMBERING = 20
# For each row and each column.
_ID_BYTES = 64  # itself, and a sorted copy
_PLANNING_BYTES = 32  # transposing, and cutting into blocks


class MatrixCompletion(SavedModel, BaseEstimator):
    """Predicts xᵢⱼ as μ + gᵢ + hⱼ + aᵢ·bⱼ. Over the observed entries, it minimises

        Σ (xᵢⱼ − μ − gᵢ − hⱼ − aᵢ·bⱼ)² + α(Σ nᵢ^ν‖aᵢ‖² + Σ nⱼ^ν‖bⱼ‖²) + α_bias(‖g‖² + ‖h‖²),

    where n counts a row's or a column's entries and μ is their plain mean.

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
        row_bias_, column_bias_, mean_: g, h and μ.
        row_ids_, column_ids_: The id of each row of those arrays.
        alpha_, count_power_, bias_alpha_: The penalties that were used.
        rank_: How many components survive. The factors' other columns are zero.
        history_: A table of each sweep's objective, validation_rmse and stage.
        convergence_: Whether `tol` was met, the last sweep's gain, and the sweeps and passes taken.
        n_iter_: The sweeps of the final fit.
    """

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
        request, settings = self._checked_options()
        job = Job(X, self.get_params(deep=False), as_observations, blas_threads=False)
        data, rank = job.data, request.rank
        request = request._replace(rank=_rank_to_work_at(job, rank))
        row_ids = ids_or_positions(data.row_ids, data.shape[0], "row_ids")
        column_ids = ids_or_positions(data.column_ids, data.shape[1], "column_ids")
        _warn_if_line_numbers(data)
        with job.fitting("MatrixCompletion") as checkpoint:
            state, penalty, ratings, outcome = complete(job.engine, request, settings, checkpoint)

        self.row_ids_, self.column_ids_, self.mean_ = row_ids, column_ids, ratings.mean
        self.alpha_, self.count_power_, self.bias_alpha_ = penalty
        self.rank_ = state.surviving_rank(ratings.spread)
        self.row_factors_ = _padded(state.rows.factors[:, : self.rank_], rank)
        self.column_factors_ = _padded(state.columns.factors[:, : self.rank_], rank)
        self.row_bias_, self.column_bias_ = state.rows.biases.copy(), state.columns.biases.copy()
        self.history_ = pd.DataFrame(state.history)
        self.history_.insert(0, "sweep", self.history_.index + 1)
        self._columns = data._columns.in_memory()
        self._attach(job.engine.source_along(Axis.ROWS))
        self.n_iter_ = outcome.iterations
        if settings.tol == 0:  # exactly max_iter sweeps were asked for
            self.convergence_ = Convergence(True, outcome.error, self.n_iter_, job.engine.passes)
        else:
            self.convergence_ = job.convergence(outcome, settings, unit="sweeps")
        return self

    def _checked_options(self) -> tuple[Request, Settings]:
        request = Request(
            options.whole_number(self.rank, "rank", 1),
            _number_or_auto(self.alpha, "alpha", 1e20),
            _number_or_auto(self.count_power, "count_power", 1),
            _number_or_auto(self.bias_alpha, "bias_alpha", 1e20),
            options.flag(self.fit_biases, "fit_biases"),
        )
        if not _is_within(self.tol, 1):
            raise ValueError(f"tol must be a number from 0 to 1, not {self.tol!r}.")
        max_iter = DEFAULT_MAX_ITER if self.max_iter is None else self.max_iter
        max_iter = options.whole_number(max_iter, "max_iter", 1)
        return request, Settings("auto", float(self.tol), max_iter, options.seed(self.random_state))

    def predict(self, rows: ArrayLike, columns: ArrayLike) -> np.ndarray:
        """The prediction for each pair of ids. A single row or column goes with all the others.

        An id that the fit did not see has no bias and no factors, and a warning counts such pairs.
        """
        predictions, n_unseen = self._predict_counting_unseen(rows, columns)
        if n_unseen:
            warnings.warn(
                f"{n_unseen:,} of {predictions.size:,} pairs have an unseen id, and are predicted "
                "from the mean and any bias that is known.",
                stacklevel=2,
            )
        return predictions

    def recommend(self, rows: ArrayLike | None = None, k: int = 10) -> pd.DataFrame:
        """Each row's k best columns among those that it has not rated, or as many as there are.

        Args:
            rows: Ids, by default all. An unseen one gets the columns of highest bias.
            k: The most columns for one row.

        Returns:
            A table of `row`, `column` and `score`, in the order of `rows` and then best first.
        """
        return pd.concat(self._recommend_in_blocks(rows, k), ignore_index=True)

    def transform(self, X: Any) -> np.ndarray:
        """The factors of new rows, given their ratings, with the model's columns held fixed.

        Args:
            X: Anything that `fit` takes. Columns are matched by id if X has ids, and else by
                position. The rows of a DataFrame of triplets come out in the order of sorted ids.
        """
        check_is_fitted(self)
        job = Job(X, self.get_params(deep=False), partial(as_observations, like=self._columns))
        n_columns, rank = self.column_factors_.shape
        needed = (
            self.row_factors_.nbytes + workspace.alternation(len(job.data) + n_columns, rank).total
        )
        job.budget.hold(needed, f"Finding the factors of {len(job.data):,} rows")
        cut: Cut = as_stored
        if job.data.column_ids is not None:
            places = self._column_index.find(job.data.column_ids)
            _warn_of_unseen(places, "columns", "their ratings are left out")
            cut = rewritten(partial(_renumbered, places.astype(np.int32), n_columns))
        elif job.data.shape[1] != n_columns:
            raise DataError(
                f"X has {job.data.shape[1]:,} columns and no ids, but the model has {n_columns:,}."
            )
        columns = FactorMatrix.zeros(Axis.COLUMNS, n_columns, self.rank_)
        columns.factors[:] = self.column_factors_[:, : self.rank_]
        columns.biases[:] = self.column_bias_
        penalty = Penalty(self.alpha_, self.count_power_, self.bias_alpha_)
        with job.running():
            return _padded(fold_in(job.engine, cut, columns, penalty, self.mean_).factors, rank)

    def _predict_counting_unseen(
        self, rows: ArrayLike, columns: ArrayLike
    ) -> tuple[np.ndarray, int]:
        check_is_fitted(self)
        i = self._row_index.find(as_ids(rows, "rows"))
        j = self._column_index.find(as_ids(columns, "columns"))
        if i.size != j.size and 1 not in (i.size, j.size):
            raise DataError(f"rows has {i.size:,} ids, but columns has {j.size:,}.")
        i, j = np.broadcast_arrays(i, j)
        return self._predict_at(i, j), int(np.sum((i == UNSEEN) | (j == UNSEEN)))

    def _predict_at(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        predictions = np.full(i.size, float(self.mean_))
        for some in _batches(i.size, self.row_factors_.shape[1]):
            a, b = _take(self.row_factors_, i[some]), _take(self.column_factors_, j[some])
            predictions[some] += np.einsum("ij,ij->i", a, b, dtype=np.float64)
            predictions[some] += _take(self.row_bias_, i[some])
            predictions[some] += _take(self.column_bias_, j[some])
        return predictions

    def _recommend_in_blocks(
        self, rows: ArrayLike | None = None, k: int = 10
    ) -> Iterator[pd.DataFrame]:
        """The table of `recommend` in parts, of which there is at least one."""
        check_is_fitted(self)
        k = options.whole_number(k, "k", 1)
        budget, rated = self._budget_beside_factors(), self._rated
        ids, places = self.row_ids_, np.arange(self.row_ids_.size)
        if rows is not None:
            ids = as_ids(rows, "rows")
            places = self._row_index.find(ids)
            _warn_of_unseen(places, "rows", "get the columns of highest bias")
            rated = RowSubset(rated, places.clip(0))  # an unseen row's stand-in is ignored below
        if ids.size == 0:
            yield self._table(ids, places, places)
        done = 0
        for block in row_blocks(rated, budget) if ids.size else ():
            for some in _batches(block.height, max(self.column_factors_.shape)):
                i = places[done + some.start : done + some.stop]
                scores = _take(self.row_factors_, i) @ self.column_factors_.T
                scores += self.column_bias_
                row, column = rated_pairs(block, some)
                is_seen = i[row] != UNSEEN
                scores[row[is_seen], column[is_seen]] = -np.inf
                row, column = best_columns(scores, k)
                yield self._table(ids[done + some.start + row], i[row], column)
                progress.report("Recommending", (done + some.stop) / ids.size)
            done += block.height

    def _table(self, row_ids: np.ndarray, i: np.ndarray, j: np.ndarray) -> pd.DataFrame:
        table = {"row": row_ids, "column": self.column_ids_[j], "score": self._predict_at(i, j)}
        return pd.DataFrame(
            {key: x.astype(object) if x.dtype.kind == "T" else x for key, x in table.items()}
        )

    def _budget_beside_factors(self) -> MemoryBudget:
        budget = MemoryBudget(self.memory_limit)
        budget.hold(self.row_factors_.nbytes + self.column_factors_.nbytes, "Holding the factors")
        return budget

    def _attach(self, rated: Source) -> None:
        self._rated = rated
        self._row_index, self._column_index = IdIndex(self.row_ids_), IdIndex(self.column_ids_)

    def _write_bulk(self, container: ContainerWriter) -> None:
        write_rows(container, self._rated, self._budget_beside_factors(), as_ones=True)

    def _open_bulk(self, container: Container) -> None:
        self._attach(open_rows(container))


def _is_within(value: Any, largest: float) -> bool:
    return isinstance(value, Real) and 0 <= float(value) <= largest


def _number_or_auto(value: Any, name: str, largest: float) -> float | None:
    if isinstance(value, str) and value == "auto":
        return None
    if not _is_within(value, largest):
        raise ValueError(f'{name} must be "auto" or a number from 0 to {largest:g}, not {value!r}.')
    return float(value)


def _warn_if_line_numbers(data: Dataset) -> None:
    if (ids := data.row_ids) is None or ids.dtype.kind != "i":
        return
    if data.nnz == len(ids) == np.ptp(ids) + 1 >= _ROWS_TO_SUSPECT_NUMBERING:
        warnings.warn(
            f"{data._name} has one rating for each row, and the rows' ids count up.\nIf its first "
            "column only numbers the lines, leave it out, or pass triplets= (--triplets).",
            stacklevel=3,
        )


def _rank_to_work_at(job: Job, rank: int) -> int:
    """It also holds the memory of the fit."""
    if job.data.nnz == 0:
        raise DataError(f"{job.data._name} holds no ratings.")
    (n_rows, n_columns), count = job.data.shape, sum(job.data.shape)
    purpose = f"Completing a {n_rows:,} × {n_columns:,} matrix at rank {rank:,}"
    held = workspace.alternation(count, rank).total + _ID_BYTES * count
    # Asked for together, so that the amount in a refusal is enough.
    job.budget.require(held + _PLANNING_BYTES * count, purpose)
    job.budget.hold(held, purpose)
    if min(rank, n_rows, n_columns) > MAX_RANK:
        raise ValueError(f"rank is {rank:,}, past the limit of {MAX_RANK:,}.")
    return min(rank, n_rows, n_columns)


def _padded(factors: np.ndarray, rank: int) -> np.ndarray:
    return np.pad(factors, ((0, 0), (0, rank - factors.shape[1])))


def _take(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`values[places]`, with zeros for the unseen."""
    taken = values[places]
    taken[places == UNSEEN] = 0
    return taken


def _batches(length: int, values_each: int) -> Iterator[slice]:
    step = max(1, _VALUES_AT_ONCE // values_each)
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def _warn_of_unseen(places: np.ndarray, unit: str, outcome: str) -> None:
    if n_unseen := np.sum(places == UNSEEN):
        warnings.warn(
            f"{n_unseen:,} of {places.size:,} {unit} are unseen, and {outcome}.", stacklevel=3
        )


def _renumbered(places: np.ndarray, width: int, block: Block, axis: Axis, span: Any) -> Block:
    """A block of rows with its columns moved to `places`, less those that have none."""
    indices = places[block.indices]
    kept = np.flatnonzero(indices != UNSEEN)
    indptr = np.searchsorted(kept, block.indptr).astype(np.int32)
    return Block(indptr, indices[kept], block.values[kept], width)
