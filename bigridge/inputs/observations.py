"""From whatever a recommender takes to a dataset whose stored entries are the observations."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from bigridge.core.block import Block
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import FIRST_TIME, LATEST_TIME, TOTAL, Dataset, rows_with_entry_fields
from bigridge.engine.scratch import scratch_folder
from bigridge.engine.sources import Source, SparseSource, StoreSource
from bigridge.engine.stages import Stage
from bigridge.engine.temporary import temporary_store
from bigridge.engine.writing import Rows
from bigridge.formats.tables.frames import FrameTable, as_pandas, is_lazy
from bigridge.formats.tables.table import folded
from bigridge.formats.triplets.names import Kind, meaning_of
from bigridge.formats.triplets.opening import open_log
from bigridge.formats.triplets.options import NO_TIME, TripletOptions, Values, no_ratings
from bigridge.formats.triplets.writing import as_matrix
from bigridge.inputs.arrays import as_dataset, is_dask_array
from bigridge.inputs.frames import is_numeric
from bigridge.inputs.single_cell import is_anndata_object
from bigridge.store.columns import Columns
from bigridge.store.foreign import as_floats

_BYTES_TO_SORT_AN_ENTRY = 64
_BYTES_A_COPIED_VALUE = 24  # with its index, in the blocks and in the matrix that they make
_SHARE_FOR_A_COPY = 0.5
_WIDEST_LOG = 4
_ROWS_LOOKED_AT, _MOST_LEVELS = 1000, 21  # as from 0 to 20. Ids take more values.
_FEWEST_TO_SUSPECT_NUMBERING = 20
_SIMILAR_SIZE = 3  # the ratio within which two columns may be on one scale


def as_observations(
    X: Any,
    budget: MemoryBudget,
    like: Columns | None = None,
    values: Values = "ratings",
    time: str | int | None = None,
) -> Dataset:
    """A dataset for a Dataset, a store's path, a sparse matrix, a log, or an array with NaN.

    Counts come without zeros, and with their repeats added up. `time` names a log's column of
    times, which by default is found, or is "none".
    """
    if isinstance(X := _as_log(as_pandas(X), like), pd.DataFrame) or is_lazy(X):
        options = TripletOptions(time=time, trained=like.triplets if like else None, values=values)
        data = _from_log(X, options, budget)
    else:
        data = with_time(_from_matrix(X, budget, values), time)
    if like is None:
        _check_rows_are_users(data)
    return _as_counts(data, budget) if values == "counts" else data


def with_time(data: Dataset, time: str | int | None) -> Dataset:
    """A store has the times that it was converted with, which may only be left out."""
    if time == NO_TIME:
        fields = {name: x for name, x in data._entry_fields.items() if name == TOTAL}
        return Dataset(data._source, data._columns, data._readers, data._name, fields, data._facts)
    if time is not None and (
        data._times is None or folded(data._times.column) != folded(str(time))
    ):
        raise DataError(
            f'{data._name} has no times from a column "{time}".\n'
            "Give the log itself, or convert it with time= (--time)."
        )
    return data


def _from_matrix(X: Any, budget: MemoryBudget, values: Values) -> Dataset:
    if is_dask_array(X) and not sp.issparse(X._meta):
        raise DataError(
            "A dense Dask array cannot be completed.\n"
            "Give it sparse chunks whose stored entries are the ratings, or compute it first."
        )
    is_stored = isinstance(X, str | os.PathLike) or is_anndata_object(X)
    if is_stored or isinstance(X, Dataset) or is_dask_array(X) or sp.issparse(X):
        data = as_dataset(X, budget, normalize="none" if is_stored else None)
        if values == "ratings" and len(data._columns.triplets or ()) == 2:
            raise no_ratings(data._name)
        return data
    return _from_dense(np.asanyarray(X), budget, has_zeros=values == "ratings")


def _from_dense(X: np.ndarray, budget: MemoryBudget, *, has_zeros: bool) -> Dataset:
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise DataError(
            f"X must be a table of numbers with NaN for unknown, not {X.dtype} of shape {X.shape}."
            "\nIf its rows are pairs or triplets with ids, pass a DataFrame of them."
        )
    budget.require(3 * X.size, "Finding the known entries of X")
    values = np.asarray(X)
    known = ~(np.isnan(values) | np.ma.getmask(X))
    known &= has_zeros or values != 0
    budget.require(known.size + _BYTES_TO_SORT_AN_ENTRY * known.sum(), "Copying X")
    return as_dataset(sp.coo_array((as_floats(values[known]), known.nonzero()), X.shape), budget)


def _as_log(X: Any, like: Columns | None) -> Any:
    """A DataFrame with all of a log's columns, if X is one in another form."""
    if isinstance(X, pd.Series) and X.index.nlevels > 1:  # as groupby gives it
        return X.rename(X.name or "value").reset_index()
    if isinstance(X, pd.DataFrame):
        _check_is_no_matrix(X)
        roles = {meaning_of(str(name)).kind for name in X.index.names if name not in X.columns}
        has_roles = roles & {Kind.USER, Kind.ITEM, Kind.TIME} or X.index.nlevels > 1
        return X.reset_index(allow_duplicates=True) if has_roles else X
    is_array = type(X) is np.ndarray or isinstance(X, list)
    if is_array and _are_triplets(array := np.asarray(X), like):
        return pd.DataFrame(X if isinstance(X, list) else array)
    return X


def _are_triplets(X: np.ndarray, like: Columns | None) -> bool:
    """A few columns, the first two of ids. A matrix of so few items has nothing to recommend."""
    if X.ndim != 2 or not 2 <= X.shape[1] <= _WIDEST_LOG:
        return False
    if X.dtype.kind not in "iuf":
        return X.dtype.kind in "OUT"
    ids = X[:_ROWS_LOOKED_AT, :2]
    if not (np.isfinite(ids).all() and np.all(ids % 1 == 0)):
        return False
    return np.unique(ids).size > _MOST_LEVELS if like is None else like.count != X.shape[1]


def _from_log(X: Any, options: TripletOptions, budget: MemoryBudget) -> Dataset:
    """It is sorted on disk, as a file is."""
    with scratch_folder() as folder:
        if isinstance(X, pd.DataFrame):
            table = FrameTable(X, budget)
        else:
            table = FrameTable.computed(X, folder, budget)
            _check_is_no_matrix(next(filter(len, table.partitions()), pd.DataFrame()))
        log = open_log([table], "X", options)
        with as_matrix(log, None, budget, None, Stage()) as matrix:
            nnz = sum(staged.nnz for staged in matrix.staged)
            rows = (_narrowed(staged.take(), log.has_values) for staged in matrix.staged)
            source, fields = _gathered(rows, nnz, budget)
    columns = matrix.columns
    if table.names == list(map(str, range(table.width))) and log.has_values:  # as an array's are
        columns = replace(columns, triplets=None)
    return Dataset(source, columns, {"row_ids": matrix.row_ids.view}, "X", fields, matrix.facts)


def _narrowed(rows: Rows, has_values: bool) -> Rows:
    """The counts of pairs need no float64."""
    values = rows.block.values if has_values else rows.block.values.astype(np.float32)
    return replace(rows, block=rows.block._replace(values=values))


def _gathered(
    batches: Iterator[Rows], nnz: int, budget: MemoryBudget
) -> tuple[Source, dict[str, Source]]:
    """The matrix and its entries' fields: in memory if that has room, and else on disk."""
    names = list((first := next(batches)).entry_fields)
    nbytes = _BYTES_A_COPIED_VALUE * nnz * (1 + len(names))
    if nbytes > _SHARE_FOR_A_COPY * budget.free:
        stored = temporary_store(chain([first], batches), None, budget)
        return stored, {name: StoreSource(stored.container, name) for name in names}
    budget.hold(nbytes / 2, "Copying X")
    parts = [first, *batches]
    matrix = sp.vstack([rows.block.to_scipy() for rows in parts], format="csr")

    def beside(values: Iterable[np.ndarray]) -> Source:
        arrays = np.concatenate(list(values)), matrix.indices, matrix.indptr
        return SparseSource(sp.csr_array(arrays, matrix.shape))

    fields = {name: beside(rows.entry_fields[name] for rows in parts) for name in names}
    return SparseSource(matrix), fields


def _as_counts(data: Dataset, budget: MemoryBudget) -> Dataset:
    """What the log itself would give as clicks, whatever it was stored as."""
    if data._facts.get("has_negatives"):
        raise DataError(
            f"{data._name} has a negative count.\n"
            "Fix it or, if these are ratings, use MatrixCompletion (--model ratings)."
        )
    if (has_zeros := data._facts.get("has_zeros")) is None:
        has_zeros = _has_zeros(data._source, budget)
    if len(data) == 0 or not (has_zeros or TOTAL in data._entry_fields):
        return data
    clicks = map(_clicks_in, rows_with_entry_fields(data, budget))
    source, fields = _gathered(clicks, data.nnz, budget)
    facts = data._facts | {"has_zeros": False}
    return Dataset(source, data._columns, data._readers, data._name, fields, facts)


def _has_zeros(source: Source, budget: MemoryBudget) -> bool:
    blocks = source.lazy_blocks(source.axes[0], budget.block_bytes)
    return not all(lazy.read().values.all() for lazy in blocks)


def _clicks_in(rows: Rows) -> Rows:
    block: Block = rows.block._replace(values=rows.entry_fields.get(TOTAL, rows.block.values))
    is_click, times = block.values != 0, rows.entry_fields.keys() & {LATEST_TIME, FIRST_TIME}
    fields = {name: rows.entry_fields[name][is_click] for name in sorted(times)}
    return Rows(block.where(is_click), entry_fields=fields)


def _check_rows_are_users(data: Dataset) -> None:
    """Line numbers that were shuffled look like any other ids, until all of them are read."""
    if "row_ids" not in data._readers or not data.nnz == len(data) >= _FEWEST_TO_SUSPECT_NUMBERING:
        return
    if meaning_of((data._columns.triplets or [""])[0]).kind is not Kind.USER:
        raise DataError(
            f"{data._name} has one entry for each row, so its first column may only number the "
            "lines.\nIf so, leave it out, or pass triplets= (--triplets). If not, name it user."
        )


def _check_is_no_matrix(frame: pd.DataFrame) -> None:
    if frame.empty:
        raise DataError(
            f"The DataFrame has {len(frame):,} rows and {frame.shape[1]} columns.\nIt needs a row "
            "for each entry, with two ids and any value."
        )
    kinds = {meaning_of(str(name)).kind for name in frame.columns[:100]}
    if {Kind.USER, Kind.ITEM} <= kinds or not is_numeric(frame):
        return
    is_by_user = meaning_of(str(frame.index.name)).kind is Kind.USER
    is_wide = is_by_user and frame.shape[1] > _WIDEST_LOG and frame.index.is_unique
    if frame.columns.name is not None or is_wide or _is_matrix_with_gaps(frame):
        raise DataError(
            "X looks like a matrix with a column for each item, and a DataFrame must hold triplets."
            "\nPass X.stack().dropna().reset_index() to keep its ids, or X.to_numpy(). If it does "
            "hold triplets, pass only their three columns."
        )


def _is_matrix_with_gaps(frame: pd.DataFrame) -> bool:
    """Whether cells past the third column are unknown, and the first two are unlike ids."""
    if not any(column.hasnans for _, column in frame.iloc[:, 3:].items()):
        return False
    is_labelled = frame.index.name is not None or frame.index.dtype.kind not in "iu"
    sizes = np.array([column.astype(float).abs().max() for _, column in frame.items()])
    ids, others = np.fmax.reduce(sizes[:2]), np.fmax.reduce(sizes[3:])
    are_alike = ids <= _SIMILAR_SIZE * others and others <= _SIMILAR_SIZE * ids
    return is_labelled or are_alike or any(x.kind == "f" for x in frame.dtypes.iloc[:2])
