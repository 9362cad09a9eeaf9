"""From whatever completion takes to a dataset whose stored entries are the observations."""

import os
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from bigridge.core.block import describe_not_finite
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.engine.scratch import scratch_folder
from bigridge.engine.stages import Stage
from bigridge.engine.temporary import written_temporarily
from bigridge.engine.transpose import write_columns
from bigridge.formats.fields import as_labels
from bigridge.formats.tables.frames import FrameTable, as_pandas, is_lazy
from bigridge.formats.triplets.options import TripletOptions, Values, no_ratings
from bigridge.formats.triplets.writing import write_triplets
from bigridge.inputs.arrays import as_dataset, is_dask_array
from bigridge.inputs.frames import is_numeric
from bigridge.inputs.single_cell import is_anndata_object
from bigridge.store.columns import Columns
from bigridge.store.container import ContainerWriter
from bigridge.store.foreign import as_floats

_BYTES_TO_SORT_AN_ENTRY = 64
_ROWS_LOOKED_AT, _MOST_LEVELS = 1000, 100  # Whole numbers that take more values look like ids.
_USE_A_FRAME = "If its rows are pairs or triplets with ids, pass a DataFrame of them."
_SIMILAR_SIZE = 3  # the ratio within which two columns may be on one scale


def as_observations(
    X: Any, budget: MemoryBudget, like: Columns | None = None, values: Values = "ratings"
) -> Dataset:
    """A dataset for a Dataset, a store's path, a sparse matrix, triplets, or an array with NaN."""
    options = TripletOptions(trained=like.triplets if like else None, values=values)
    if isinstance(X := as_pandas(X), pd.DataFrame):
        return _from_triplets(X, options, budget)
    if is_lazy(X):
        return _from_lazy_triplets(X, options, budget)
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
            f"\n{_USE_A_FRAME}"
        )
    if (
        X.shape[1] <= 3
        and len(np.unique(X[:_ROWS_LOOKED_AT])) > _MOST_LEVELS
        and X.dtype.kind != "f"
    ):
        message = f"The array is read as a matrix of only {X.shape[1]} columns.\n{_USE_A_FRAME}"
        warnings.warn(message, stacklevel=1)
    budget.require(3 * X.size, "Finding the known entries of X")
    values = np.asarray(X)
    known = ~(np.isnan(values) | np.ma.getmask(X))
    known &= has_zeros or values != 0
    budget.require(known.size + _BYTES_TO_SORT_AN_ENTRY * known.sum(), "Copying X")
    return as_dataset(sp.coo_array((as_floats(values[known]), known.nonzero()), X.shape), budget)


def _from_lazy_triplets(X: Any, options: TripletOptions, budget: MemoryBudget) -> Dataset:
    """They are sorted on disk, as a file's are."""
    with scratch_folder() as folder:
        table = FrameTable.computed(X, folder, budget)
        _check_is_triplets(next(filter(len, table.partitions()), pd.DataFrame()))

        def write(store: ContainerWriter) -> None:
            dtype, stage = np.dtype(float), Stage()
            indptr = write_triplets(store, [table], "X", options, None, dtype, budget, stage)
            write_columns(store, indptr, budget, stage)

        source = written_temporarily(write)
    row_ids = partial(source.container.read, "row_ids")
    return Dataset(source, Columns.of_store(source.container), {"row_ids": row_ids})


def _check_is_triplets(frame: pd.DataFrame) -> None:
    if frame.shape[1] < 2 or frame.empty:
        raise DataError(
            f"The DataFrame has {len(frame):,} rows and {frame.shape[1]} columns.\nIt needs a row "
            "for each entry, with two ids and any value as its first three columns."
        )
    if is_numeric(frame) and (frame.columns.name is not None or _is_matrix_with_gaps(frame)):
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


def _from_triplets(frame: pd.DataFrame, options: TripletOptions, budget: MemoryBudget) -> Dataset:
    _check_is_triplets(frame)
    budget.require(_BYTES_TO_SORT_AN_ENTRY * len(frame), "Sorting the triplets")
    triplets = [frame.iloc[:, j] for j in options.positions(FrameTable(frame, budget))]
    (rows, row_ids), (columns, column_ids) = map(_numbered, triplets[:2])
    has_values = len(triplets) == 3 and options.values != "any"
    values = _ratings(triplets[2]) if has_values else np.ones(len(frame), np.float32)
    if options.values == "counts" and values[row := values.argmin()] < 0:
        raise DataError(
            f'X, row {row}, column "{triplets[2].name}": the count {values[row]:g} is negative.'
        )
    names = [column.name for column in triplets]
    # Counts are all kept, and SciPy adds up their repeats.
    kept = (
        _last_of_each(rows * column_ids.size + columns)
        if options.values == "ratings"
        else slice(None)
    )
    shape = row_ids.size, column_ids.size
    matrix = sp.coo_array((values[kept], (rows[kept], columns[kept])), shape)
    del rows, columns, values, kept
    source = as_dataset(matrix, budget)._source
    named = Columns.named(column_ids)
    if all(isinstance(name, str) for name in names):
        named = replace(named, triplets=names)
    return Dataset(source, named, {"row_ids": row_ids.view})


def _last_of_each(cells: np.ndarray) -> np.ndarray:
    # `unique` finds the first of equal cells, so it is given them backwards.
    last = cells.size - 1 - np.unique(cells[::-1], return_index=True)[1]
    if repeats := cells.size - last.size:
        warnings.warn(
            f"{repeats:,} of {cells.size:,} ratings are replaced by a later one for the same pair.",
            stacklevel=8,
        )
    return last


def _numbered(labels: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each label's position among the distinct ones, and those in sorted order."""
    name = f'X, column "{labels.name}"'
    codes, distinct = pd.factorize(labels)
    if codes.min() < 0:
        raise DataError(f"{name}, position {codes.argmin()}: the id is missing.")
    ids, places = np.unique(as_labels(distinct, None, name), return_inverse=True)
    return places[codes], ids


def _ratings(given: pd.Series) -> np.ndarray:
    if given.dtype.kind in "cmM":
        raise DataError(
            f'X, column "{given.name}" must hold ratings, not {given.dtype}.\n'
            "Pass only the two columns of ids, and any column of ratings or counts."
        )
    values = pd.to_numeric(given, errors="coerce")
    values = values.to_numpy(np.float32 if values.dtype == np.float32 else float, na_value=np.nan)
    if not np.isfinite(values).all():
        row = np.isfinite(values).argmin()
        problem = describe_not_finite(values[row])
        if isinstance(given.iloc[row], str):
            problem = f'"{given.iloc[row]}" is not a number. Fix the value, or drop the row.'
        raise DataError(f'X, row {row}, column "{given.name}": {problem}')
    return values
