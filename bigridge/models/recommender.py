"""What every recommender can do: rank columns for rows, find similar columns, and be scored."""

import os
import warnings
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
from bigridge.engine.engine import Engine
from bigridge.engine.sources import RowSubset, Source
from bigridge.engine.writing import row_blocks
from bigridge.fitting.recommending.ranking import Ranked, by_popularity, cells_of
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
from bigridge.models.saving import SavedModel, load_model
from bigridge.models.training_rows import open_rows, write_rows
from bigridge.models.using import warn_if_unconverged
from bigridge.models.values import public_class_of
from bigridge.operators.columns import column_counts
from bigridge.store.container import Container, ContainerWriter

_BYTES_A_RESULT = 200  # in heaps, sorted, and as a line of a table with ids


class Rows(NamedTuple):
    """Some rows to rank columns for."""

    history: sp.csr_array  # over the model's columns
    places: np.ndarray  # among the model's rows, or UNSEEN
    # With a history: which rows have entries in it, and how many entries the fit saw of each.
    has_added: np.ndarray | None = None
    n_trained: np.ndarray | None = None
    keep_seen: bool = False

    @property
    def left_out(self) -> sp.csr_array:
        """The pairs that are not to be recommended."""
        return (
            sp.csr_array(self.history.shape, dtype=np.float32) if self.keep_seen else self.history
        )


class Recommender(SavedModel, BaseEstimator):
    row_ids_: np.ndarray
    column_ids_: np.ndarray
    _values: Values = "counts"
    _needs_values = False  # whether ranking needs the training entries' values
    _for_unseen_rows = "get the most popular columns"
    _for_unseen_pairs: str

    @abstractmethod
    def _rank(self, rows: Rows, candidates: np.ndarray, k: int, budget: MemoryBudget) -> Ranked: ...

    @abstractmethod
    def _most_similar(
        self, itself: sp.csr_array, candidates: np.ndarray, k: int, budget: MemoryBudget
    ) -> Ranked:
        """For the columns that the rows of `itself` have."""

    @abstractmethod
    def _scores_at(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """For pairs of positions, of which any may be UNSEEN."""

    @abstractmethod
    def _together(self, trained: np.ndarray, added: np.ndarray) -> np.ndarray:
        """The values of pairs that are in the fit, in a history or in both. NaN is for absent."""

    def _history_source(self, data: Dataset, budget: MemoryBudget) -> Source:
        """Its entries as the fit would have taken them."""
        return data._source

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
        keep_seen: bool = False,
    ) -> pd.DataFrame:
        """Recommend to each row (user) up to k columns (items) that it does not have.

        Args:
            rows: Ids. By default, all those of the fit or, if it is given, of `history`.
            k: The most columns for one row.
            history: Entries that came after the fit, as `fit` takes them. They add to those that a
                row had in the fit. The rows of a matrix without ids are all taken to be new.
            columns: The ids of the candidates, by default all.
            keep_seen: Whether a row may also get the columns that it has.

        Returns:
            A table of `row`, `column` and `score`, in the order of `rows` and then best first.
            A model of ratings adds its `prediction`. Models of clicks add `popular`, which is True
            for a row of which nothing is known. It gets the columns that the most rows have, and
            their numbers as scores.
        """
        return _joined(self._recommend_in_blocks(rows, k, history, columns, keep_seen))

    def predict(self, rows: ArrayLike, columns: ArrayLike) -> np.ndarray:
        """The rating, or the score of a click, for each pair of ids.

        A single row or column goes with all the others. A warning counts the pairs with an id that
        the fit did not see.
        """
        predictions, n_unseen = self._predict_counting_unseen(rows, columns)
        warn_if_unconverged(self.convergence_)
        if n_unseen:
            warnings.warn(
                f"{n_unseen:,} of {predictions.size:,} pairs have an unseen id, and "
                f"{self._for_unseen_pairs}.",
                stacklevel=2,
            )
        return predictions

    def _predict_counting_unseen(
        self, rows: ArrayLike, columns: ArrayLike
    ) -> tuple[np.ndarray, int]:
        check_is_fitted(self)
        i = self._row_index.find(as_ids(rows, "rows"))
        j = self._column_index.find(as_ids(columns, "columns"))
        if i.size != j.size and 1 not in (i.size, j.size):
            raise DataError(f"rows has {i.size:,} ids, but columns has {j.size:,}.")
        i, j = np.broadcast_arrays(i, j)
        return self._scores_at(i, j), int(np.sum((i == UNSEEN) | (j == UNSEEN)))

    def similar(self, columns: ArrayLike, k: int = 10) -> pd.DataFrame:
        """The k columns most like each of these, as a table of `column`, `similar` and `score`.

        For EASE, the score is the weight of the one on the other. For the others it is the cosine
        between factors, scaled down for a column that has fewer than 20 entries.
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
        self,
        rows: ArrayLike | None,
        k: int,
        history: Any = None,
        columns: ArrayLike | None = None,
        keep_seen: bool = False,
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
        keep_seen = options.flag(keep_seen, "keep_seen")
        ids, parts = self._asked_for(rows, history, k, budget)
        if ids.size == 0:
            nobody = Rows(sp.csr_array((0, self.n_features_in_)), np.empty(0, int))
            yield self._recommended(ids, nobody, candidates, k, budget)
        for run, some in parts:
            yield self._recommended(
                ids[run], some._replace(keep_seen=keep_seen), candidates, k, budget
            )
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
        if data.row_ids is None:  # Its positions say nothing of who its rows are.
            in_fit[in_history != UNSEEN] = UNSEEN
        added = Engine(self._history_source(data, budget), budget).source_along(Axis.ROWS)

        def parts() -> Iterator[tuple[slice, Rows]]:
            for run, new in self._runs(added, in_history, k, budget):
                new = renumbered(moved, self.n_features_in_, new)
                for within, known in self._known_rows(in_fit[run], k, budget):
                    some = slice(run.start + within.start, run.start + within.stop)
                    yield some, self._with_added(known, new.pick(within))

        return ids, parts()

    def _known_rows(
        self, places: np.ndarray, k: int, budget: MemoryBudget
    ) -> Iterator[tuple[slice, Rows]]:
        for run, block in self._runs(self._rated, places, k, budget):
            yield run, Rows(block.to_scipy(), places[run])

    def _with_added(self, known: Rows, added: Block) -> Rows:
        (height, width), trained = known.history.shape, known.history
        old, new = cells_of(trained), cells_of(added.to_scipy())
        cells = np.union1d(old, new)
        values = np.full((2, cells.size), np.nan)
        values[0, np.searchsorted(cells, old)] = trained.data
        values[1, np.searchsorted(cells, new)] = added.values
        indptr = np.searchsorted(cells, np.arange(height + 1) * width)
        history = sp.csr_array((self._together(*values), cells % width, indptr), (height, width))
        return Rows(history, known.places, np.diff(added.indptr) > 0, np.diff(trained.indptr))

    def _runs(
        self, source: Source, places: np.ndarray, k: int, budget: MemoryBudget
    ) -> Iterator[tuple[slice, Block]]:
        """These rows of a source, a few at a time. An UNSEEN one is empty."""
        step = self._rows_at_once(k, budget)
        for run, block in _rows_at(source, places, budget):
            for start in range(0, block.height, step):
                some = block.pick(slice(start, start + step))
                yield slice(run.start + start, run.start + start + some.height), some

    def _rows_at_once(self, k: int, budget: MemoryBudget) -> int:
        row_bytes = _BYTES_A_RESULT * min(k, self.n_features_in_) + 16 * self._query_width
        budget.require(2 * row_bytes, f"Ranking {k:,} columns")
        return min(budget.free // 2, 4 * budget.block_bytes) // row_bytes or 1

    @property
    def _query_width(self) -> int:
        """How many numbers stand for a row while it is ranked for."""
        return 0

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

    def _recommended(
        self, ids: np.ndarray, rows: Rows, candidates: np.ndarray, k: int, budget: MemoryBudget
    ) -> pd.DataFrame:
        ranked, is_popular = self._rank_or_popular(rows, candidates, k, budget)
        table = self._table(ids, ranked)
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

    def _job(self, X: Any, time: str | None = None, *, blas_threads: bool = False) -> Job:
        def read(X: Any, budget: MemoryBudget) -> Dataset:
            return as_observations(X, budget, None, self._values, time)

        job = Job(X, self.get_params(deep=False), read, blas_threads=blas_threads)
        if job.data.nnz == 0:
            raise DataError(f"{job.data._name} holds no {self._values}.")
        return job

    def _earlier(self, start: Any) -> Any:
        """The model that a fit is to start from, or None."""
        if isinstance(start, str | os.PathLike):
            start = load_model(start, memory_limit=self.memory_limit)
        if start is not None:
            if public_class_of(start) is not (kind := public_class_of(self)):
                raise ValueError(
                    f"start must be a fitted {kind.__name__}, and is a {type(start).__name__}."
                )
            check_is_fitted(start)
        return start

    def _adopt_data(
        self, job: Job, ids: tuple[np.ndarray, np.ndarray], rated: Source, **facts: Any
    ) -> None:
        """`rated` can be read by rows."""
        self._facts_ = facts_of(job.data, **facts)
        self.row_ids_, self.column_ids_ = ids
        self._columns = job.data._columns.in_memory()
        self._attach(rated)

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


def _rows_at(
    source: Source, places: np.ndarray, budget: MemoryBudget
) -> Iterator[tuple[slice, Block]]:
    """Runs of these rows, in order. An UNSEEN one is empty."""
    known, done, n_read = np.flatnonzero(places != UNSEEN), 0, 0
    for block in row_blocks(RowSubset(source, places[known]), budget) if known.size else ():
        rows = known[n_read : (n_read := n_read + block.height)]
        run = slice(done, done := rows[-1] + 1 if n_read < known.size else places.size)
        indptr = block.indptr[np.searchsorted(rows, np.arange(run.start, run.stop + 1))]
        yield run, block._replace(indptr=indptr)
    if done < places.size:
        yield slice(0, places.size), Block.from_scipy(sp.csr_array((places.size, source.shape[1])))


def _joined(tables: Iterator[pd.DataFrame]) -> pd.DataFrame:
    """In pandas 3, a table without lines would turn a column of text into one of objects."""
    return pd.concat(tables, ignore_index=True).infer_objects()


def ids_of(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Those of the rows and of the columns, checked before a long fit."""
    row_ids = ids_or_positions(data.row_ids, data.shape[0], "row_ids")
    return row_ids, ids_or_positions(data.column_ids, data.shape[1], "column_ids")
