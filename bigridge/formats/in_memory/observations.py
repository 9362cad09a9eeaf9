"""From whatever completion takes to a dataset whose stored entries are the observations."""

import os
import warnings
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from bigridge.core.block import describe_not_finite
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.formats.fields import as_labels
from bigridge.formats.in_memory.arrays import as_dataset, is_dask_array
from bigridge.store.columns import Columns
from bigridge.store.foreign import as_floats

_BYTES_TO_SORT_AN_ENTRY = 64


def as_observations(X: Any, budget: MemoryBudget) -> Dataset:
    """A dataset for a Dataset, a store's path, a sparse matrix, triplets, or an array with NaN."""
    if isinstance(X, pd.DataFrame):
        return _from_triplets(X, budget)
    if is_dask_array(X) and not sp.issparse(X._meta):
        raise DataError(
            "A dense Dask array cannot be completed.\n"
            "Give it sparse chunks whose stored entries are the ratings, or compute it first."
        )
    if isinstance(X, Dataset | str | os.PathLike) or is_dask_array(X) or sp.issparse(X):
        return as_dataset(X, budget)
    return _from_dense(np.asanyarray(X), budget)


def _from_dense(X: np.ndarray, budget: MemoryBudget) -> Dataset:
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise DataError(
            f"X must be a table of numbers with NaN for unknown, not {X.dtype} of shape {X.shape}."
        )
    budget.require(3 * X.size, "Finding the known entries of X")
    values = np.asarray(X)
    known = ~(np.isnan(values) | np.ma.getmask(X))
    budget.require(known.size + _BYTES_TO_SORT_AN_ENTRY * known.sum(), "Copying X")
    return as_dataset(sp.coo_array((as_floats(values[known]), known.nonzero()), X.shape), budget)


def _from_triplets(frame: pd.DataFrame, budget: MemoryBudget) -> Dataset:
    if frame.shape[1] < 3 or frame.empty:
        raise DataError(
            f"X has {len(frame):,} rows and {frame.shape[1]} columns. A DataFrame must hold "
            "ratings, with the row id, the column id and the value as its first three columns."
        )
    budget.require(_BYTES_TO_SORT_AN_ENTRY * len(frame), "Sorting the triplets")
    (rows, row_ids), (columns, column_ids) = (_numbered(frame.iloc[:, i]) for i in range(2))
    values = _ratings(frame.iloc[:, 2])
    # `unique` finds the first of equal cells, so it is given them backwards.
    last = (
        len(frame) - 1 - np.unique((rows * column_ids.size + columns)[::-1], return_index=True)[1]
    )
    if repeats := len(frame) - last.size:
        warnings.warn(
            f"{repeats:,} of {len(frame):,} ratings are replaced by a later one for the same pair.",
            stacklevel=5,
        )
    shape = row_ids.size, column_ids.size
    matrix = sp.coo_array((values[last], (rows[last], columns[last])), shape)
    del rows, columns, values, last
    source = as_dataset(matrix, budget)._source
    return Dataset(source, Columns.named(column_ids), {"row_ids": row_ids.view})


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
        raise DataError(f'X, column "{given.name}" must hold ratings, not {given.dtype}.')
    values = pd.to_numeric(given, errors="coerce")
    values = values.to_numpy(np.float32 if values.dtype == np.float32 else float, na_value=np.nan)
    if not np.isfinite(values).all():
        row = np.isfinite(values).argmin()
        problem = describe_not_finite(values[row])
        if isinstance(given.iloc[row], str):
            problem = f'"{given.iloc[row]}" is not a number. Fix the value, or drop the row.'
        raise DataError(f'X, row {row}, column "{given.name}": {problem}')
    return values
