"""What every recommender can do: rank columns for rows, find similar columns, and be scored."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bigridge.core import progress
from bigridge.core.block import Axis, Block
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.engine.passes import Engine
from bigridge.engine.sources import RowSubset, Source
from bigridge.engine.writing import row_blocks
from bigridge.fitting.recommending.clicks import warn_if_times
from bigridge.fitting.recommending.ranking import Ranked, by_popularity
from bigridge.formats.triplets.options import Values
from bigridge.inputs.observations import as_observations
from bigridge.models import options
from bigridge.models.facts import facts_of
from bigridge.models.ids import (
    UNSEEN,
    IdIndex,
    as_ids,
    ids_or_positions,
    renumbered,
    warn_of_unseen,
)
from bigridge.models.job import Job
from bigridge.models.ranking_scores import ranking_scores
from bigridge.models.saving import SavedModel
from bigridge.models.training_rows import open_rows, write_rows
from bigridge.models.using import warn_if_unconverged
from bigridge.operators.columns import column_counts
from bigridge.store.container import Container, ContainerWriter

_BYTES_A_RESULT = 200  # in heaps, sorted, and as a line of a table with ids


class Rows(NamedTuple):
    """Some rows to rank columns for."""

    history: sp.csr_array  # over the model's columns
    places: np.ndarray | None  # among the model's rows, or UNSEEN. None for new rows.


class Recommender(SavedModel, BaseEstimator):
    row_ids_: np.ndarray
    column_ids_: np.ndarray
    _values: Values = "counts"
    _needs_values = False  # whether ranking needs the training entries' values
    _for_unseen_rows = "get the most popular columns"

    @abstractmethod
    def _rank(self, rows: Rows, candidates: np.ndarray, k: int, budget: MemoryBudget) -> Ranked: ...

    @abstractmethod
    def _most_similar(
        self, itself: sp.csr_array, candidates: np.ndarray, k: int, budget: MemoryBudget
    ) -> Ranked:
        """For the columns that the rows of `itself` have."""

    @abstractmethod
    def _nbytes(self) -> int:
        """What the model, and ranking with it, take."""

    def recommend(
        self,
        rows: ArrayLike | None = None,
        k: int = 10,
        *,
        history: Any = None,
        columns: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """Recommend to each row (user) up to k columns (items) that it does not have.

        Args:
            rows: Ids. By default, all those of the fit or, if it is given, of `history`.
            k: The most columns for one row.
            history: The entries of rows that were not in the fit, as `fit` takes them. A row that
                is in it is known by those entries alone.
            columns: The ids of the candidates, by default all.

        Returns:
            A table of `row`, `column` and `score`, in the order of `rows` and then best first.
            Models of clicks add `popular`, which is True for a row of which nothing is known. It
            gets the columns that the most rows have, and their numbers as scores.
        """
        tables = self._recommend_in_blocks(rows, k, history, columns)
        return _joined(tables)

    def similar(self, columns: ArrayLike, k: int = 10) -> pd.DataFrame:
        """The k columns most like each of these, as a table of `column`, `similar` and `score`.

        The score is the cosine between factors or, for EASE, the weight of the one on the other.
        """
        check_is_fitted(self)
        warn_if_unconverged(self.convergence_)
        return _joined(self._similar_in_blocks(columns, k))

    def evaluate(self, X: Any, k: int | Sequence[int] = 10) -> dict[str, float]:
        """Recall@k and NDCG@k on the held-out entries X, beside those of the most popular columns.

        They are means over the rows that have a held-out entry. One in a column that the model
        does not know counts as missed.

        Returns:
            `recall`, `ndcg`, `popular_recall` and `popular_ndcg`. If X has both rows that the fit
            saw and new ones, each kind also gets its own, such as `known_recall` and `new_rows`.
            With several k, each score's name ends with its own, as in `recall@20`.
        """
        return ranking_scores(self, X, k)

    def _recommend_in_blocks(
        self, rows: ArrayLike | None, k: int, history: Any = None, columns: ArrayLike | None = None
    ) -> Iterator[pd.DataFrame]:
        """The table of `recommend` in parts, of which there is at least one."""
        check_is_fitted(self)
        warn_if_unconverged(self.convergence_)
        k, budget = options.whole_number(k, "k", 1), self._budget()
        candidates = np.arange(self.n_features_in_)
        if columns is not None:
            places = self._column_index.find(given := as_ids(columns, "columns"))
            warn_of_unseen(given, places, "candidates", "are left out")
            candidates = np.unique(places[places != UNSEEN])
        ids, parts = self._asked_for(rows, history, k, budget)
        if ids.size == 0:
            yield self._marked(
                ids, Ranked(np.empty((0, 0), int), np.empty((0, 0))), np.empty(0, bool)
            )
        for run, some in parts:
            yield self._marked(ids[run], *self._rank_or_popular(some, candidates, k, budget))
            progress.report("Recommending", run.stop / ids.size)

    def _similar_in_blocks(
        self, columns: ArrayLike, k: int, candidates: np.ndarray | None = None
    ) -> Iterator[pd.DataFrame]:
        """`candidates` are positions, by default all."""
        candidates = np.arange(self.n_features_in_) if candidates is None else candidates
        k, budget = options.whole_number(k, "k", 1), self._budget()
        places = self._column_index.find(ids := as_ids(columns, "columns"))
        if ids.size and (places == UNSEEN).all():
            raise DataError(f'The model has no column "{ids[0]}".')
        warn_of_unseen(ids, places, "columns", "are left out")
        ids, places = ids[places != UNSEEN], places[places != UNSEEN]
        identity = sp.eye_array(self.n_features_in_, dtype=np.float32, format="csr")
        step = self._rows_at_once(k, budget)
        for run in (slice(start, start + step) for start in range(0, ids.size or 1, step)):
            ranked = self._most_similar(identity[places[run]], candidates, k, budget)
            yield self._table(ids[run], ranked).set_axis(["column", "similar", "score"], axis=1)

    def _asked_for(
        self, rows: ArrayLike | None, history: Any, k: int, budget: MemoryBudget
    ) -> tuple[np.ndarray, Iterator[tuple[slice, Rows]]]:
        if history is None:
            ids = self.row_ids_ if rows is None else as_ids(rows, "rows")
            places = np.arange(ids.size) if rows is None else self._row_index.find(ids)
            warn_of_unseen(ids, places, "rows", self._for_unseen_rows)
            return ids, self._known_rows(places, k, budget)
        data = as_observations(history, budget, self._columns, self._values)
        new_ids = ids_or_positions(data.row_ids, len(data), "row_ids")
        moved = self._columns_of(data)
        warn_of_unseen(
            data.column_ids, moved, "columns of the history", "their entries are left out"
        )
        ids = new_ids if rows is None else as_ids(rows, "rows")
        in_history, in_fit = IdIndex(new_ids).find(ids), self._row_index.find(ids)
        warn_of_unseen(ids, np.maximum(in_history, in_fit), "rows", self._for_unseen_rows)

        def parts() -> Iterator[tuple[slice, Rows]]:
            """Each stretch of rows that are new, or that are not, is read from its own source."""
            ends = np.flatnonzero(np.diff(in_history == UNSEEN, append=2))
            for start, stop in zip([0, *(ends[:-1] + 1)], ends + 1, strict=False):
                found = self._known_rows(in_fit[start:stop], k, budget)
                if in_history[start] != UNSEEN:
                    found = self._new_rows(data, in_history[start:stop], moved, k, budget)
                for run, some in found:
                    yield slice(start + run.start, start + run.stop), some

        return ids, parts()

    def _known_rows(
        self, places: np.ndarray, k: int, budget: MemoryBudget
    ) -> Iterator[tuple[slice, Rows]]:
        # An unseen row reads the first row in its place, and drops that one's entries.
        for run, block in self._runs(self._rated, places.clip(0), k, budget):
            is_seen = np.repeat(places[run] != UNSEEN, np.diff(block.indptr))
            yield run, Rows(block.where(is_seen).to_scipy(), places[run])

    def _new_rows(
        self, data: Dataset, places: np.ndarray, moved: np.ndarray, k: int, budget: MemoryBudget
    ) -> Iterator[tuple[slice, Rows]]:
        source = Engine(data._source, budget).source_along(Axis.ROWS)
        for run, block in self._runs(source, places, k, budget):
            if self._values == "counts" and block.values.size:
                if block.values.min() < 0:
                    raise DataError("The history has a negative count.\nFix it, or leave it out.")
                warn_if_times(block.values.mean())
            yield run, Rows(renumbered(moved, self.n_features_in_, block).to_scipy(), None)

    def _runs(
        self, source: Source, places: np.ndarray, k: int, budget: MemoryBudget
    ) -> Iterator[tuple[slice, Block]]:
        done, step = 0, self._rows_at_once(k, budget)
        for block in row_blocks(RowSubset(source, places), budget) if places.size else ():
            for start in range(0, block.height, step):
                some = block.pick(slice(start, start + step))
                yield slice(done, done + some.height), some
                done += some.height

    def _rows_at_once(self, k: int, budget: MemoryBudget) -> int:
        row_bytes = _BYTES_A_RESULT * min(k, self.n_features_in_) + 16 * getattr(self, "rank", 0)
        budget.require(2 * row_bytes, f"Ranking {k:,} columns")
        return min(budget.free // 2, 4 * budget.block_bytes) // row_bytes or 1

    def _rank_or_popular(
        self, rows: Rows, candidates: np.ndarray, k: int, budget: MemoryBudget
    ) -> tuple[Ranked, np.ndarray]:
        """The ranking, and which rows have nothing to go on but popularity."""
        ranked = self._rank(rows, candidates, k, budget)
        is_unknown = (np.diff(rows.history.indptr) == 0) & (self._values == "counts")
        if is_unknown.any():
            empty = rows.history[is_unknown]
            popular = by_popularity(empty, self._popularity, candidates, k, budget)
            ranked.columns[is_unknown], ranked.scores[is_unknown] = popular
        return ranked, is_unknown

    def _marked(self, ids: np.ndarray, ranked: Ranked, is_popular: np.ndarray) -> pd.DataFrame:
        table = self._table(ids, ranked)
        if self._values == "counts":
            table["popular"] = np.repeat(is_popular, (ranked.columns >= 0).sum(axis=1))
        return table

    def _table(self, ids: np.ndarray, ranked: Ranked) -> pd.DataFrame:
        rows, ranks = np.nonzero(ranked.columns >= 0)
        columns = self.column_ids_[ranked.columns[rows, ranks]]
        table = {"row": ids[rows], "column": columns, "score": ranked.scores[rows, ranks]}
        return pd.DataFrame(
            {key: x.astype(object) if x.dtype.kind == "T" else x for key, x in table.items()}
        )

    def _rows_of(self, data: Dataset) -> np.ndarray:
        """The model's position for each row of some data: by id, or else by position."""
        if data.row_ids is not None:
            return self._row_index.find(data.row_ids)
        return np.where((places := np.arange(len(data))) < self.row_ids_.size, places, UNSEEN)

    def _columns_of(self, data: Dataset) -> np.ndarray:
        if data.column_ids is not None:
            return self._column_index.find(data.column_ids).astype(np.int32)
        if (width := data.shape[1]) != self.n_features_in_:
            raise DataError(
                f"X has {width:,} columns and no ids, but the model has {self.n_features_in_:,}."
            )
        return np.arange(width, dtype=np.int32)

    @cached_property
    def _popularity(self) -> np.ndarray:
        """How many rows have each column."""
        engine = Engine(self._rated, self._budget())
        try:
            return column_counts(engine.along(Axis.ROWS))
        finally:
            engine.release()

    def _budget(self) -> MemoryBudget:
        budget = MemoryBudget(self.memory_limit)
        budget.hold(self._nbytes(), "Holding the model")
        return budget

    def _job(self, X: Any, *, blas_threads: bool = False) -> Job:
        def read(X: Any, budget: MemoryBudget) -> Dataset:
            return as_observations(X, budget, None, self._values)

        job = Job(X, self.get_params(deep=False), read, blas_threads=blas_threads)
        if job.data.nnz == 0:
            raise DataError(f"{job.data._name} holds no {self._values}.")
        return job

    def _adopt_data(
        self, job: Job, row_ids: np.ndarray, column_ids: np.ndarray, baseline: float | None
    ) -> None:
        self._facts_ = facts_of(job.data, baseline=baseline)
        self.row_ids_, self.column_ids_ = row_ids, column_ids
        self._columns = job.data._columns.in_memory()
        self._attach(job.engine.source_along(Axis.ROWS))

    def _attach(self, rated: Source) -> None:
        self._rated = rated
        self._row_index, self._column_index = (
            IdIndex(ids, is_hashed=not self._is_streaming)
            for ids in (self.row_ids_, self.column_ids_)
        )
        self.__dict__.pop("_popularity", None)

    def _write_bulk(self, container: ContainerWriter) -> None:
        write_rows(container, self._rated, self._budget(), as_ones=not self._needs_values)

    def _open_bulk(self, container: Container) -> None:
        self._attach(open_rows(container))


def _joined(tables: Iterator[pd.DataFrame]) -> pd.DataFrame:
    """In pandas 3, a table without lines would turn a column of text into one of objects."""
    return pd.concat(tables, ignore_index=True).infer_objects()


def ids_of(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Those of the rows and of the columns, checked before a long fit."""
    row_ids = ids_or_positions(data.row_ids, data.shape[0], "row_ids")
    return row_ids, ids_or_positions(data.column_ids, data.shape[1], "column_ids")
