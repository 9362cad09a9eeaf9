"""From whatever `fit` takes to a dataset, and from there to a store."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import dask.array
import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike, DTypeLike

from bigridge.core.block import float_type
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import ROW_FIELDS, Dataset, open_zarr
from bigridge.engine.temporary import temporary_store
from bigridge.engine.writing import Rows, require_room_to_write, row_blocks, rows_of, write_matrix
from bigridge.formats.fields import as_labels, as_targets, as_weights, check_length
from bigridge.formats.matrices import matrix_source
from bigridge.store.columns import Columns
from bigridge.store.container import creating
from bigridge.store.location import PathLike


def as_dataset(X: Any, budget: MemoryBudget) -> Dataset:
    """A dataset for a Dataset, a store's path, or a SciPy, NumPy, pandas or Dask matrix.

    A Dask array is computed once, into a temporary store.
    """
    if isinstance(X, Dataset):
        return X
    if isinstance(X, str | os.PathLike):
        return open_zarr(X)
    if isinstance(X, dask.array.Array):
        stored = temporary_store(_rows_of_blocks(_computed_rows(X), budget), None, budget)
        return Dataset(stored, Columns(stored.shape[1]))
    source, copied_bytes = matrix_source(X, budget)
    budget.hold(copied_bytes, "Copying X")
    if isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns):
        return Dataset(source, Columns.named(as_labels(X.columns, None, "X.columns")))
    return Dataset(source, Columns(source.shape[1]))


def to_zarr(
    store: PathLike,
    X: Any,
    y: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    row_ids: ArrayLike | None = None,
    column_ids: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    memory_limit: int | str | None = None,
    overwrite: bool = False,
) -> Dataset:
    """Write a matrix to a store, all or nothing, and open it.

    Args:
        store: A path or an fsspec URL.
        X: Anything that `fit` takes, or an iterable of blocks of rows, each `X` or `(X, y)`.
            A Dataset brings its own targets, weights, groups and ids, unless others are given.
        y: Targets, of shape (rows,) or (rows, targets).
        sample_weight: A non-negative weight for each row.
        groups: A label for each row. Cross-validation keeps a group's rows together.
        row_ids: A number or text for each row.
        column_ids: A number or text for each column.
        dtype: "float32" or "float64". By default values are stored without loss.
        memory_limit: Peak memory of the process, such as "2GB".
        overwrite: Whether to replace a dataset that is already there.
    """
    budget, stored_type = MemoryBudget(memory_limit), storage_type(dtype)
    with creating(store, "dataset", overwrite=overwrite) as container:
        fields: dict[str, np.ndarray] = {}
        columns, n_rows = None, None
        if isinstance(X, dask.array.Array):
            batches = _rows_of_blocks(_computed_rows(X), budget)
        elif _is_iterable_of_blocks(X):
            batches = _rows_of_blocks(X, budget, may_have_targets=y is None)
        else:
            data = as_dataset(X, budget)
            require_room_to_write(data.shape, budget)
            batches, columns, n_rows = rows_of(data._source, budget), data._columns, len(data)
            fields = {name: own for name in ROW_FIELDS if (own := getattr(data, name)) is not None}

        # What can be checked is checked before the long write, and lengths once more after it.
        if y is not None:
            fields["y"] = as_targets(y, n_rows)
        if sample_weight is not None:
            fields["sample_weight"] = as_weights(sample_weight, n_rows)
        for name, labels in (("groups", groups), ("row_ids", row_ids)):
            if labels is not None:
                fields[name] = as_labels(labels, n_rows, name)
        if column_ids is not None:
            count = columns.count if columns else None
            columns = Columns.named(as_labels(column_ids, count, "column_ids", "columns"))

        n_rows, n_columns = write_matrix(container, batches, stored_type, budget)
        for name, values in fields.items():
            check_length(values, n_rows, name)
            container.add_array(name, values)
        columns = columns or Columns(n_columns)
        if columns.names is not None:
            check_length(columns.names, n_columns, "column_ids", "columns")
        columns.write(container)
    return open_zarr(store)


def storage_type(dtype: DTypeLike | None) -> np.dtype | None:
    if dtype is None:
        return None
    if dtype not in (np.float32, np.float64, float, "float32", "float64"):
        raise ValueError(f'dtype must be "float32" or "float64", not {dtype!r}.')
    return np.dtype(dtype)


def _is_iterable_of_blocks(X: Any) -> bool:
    if isinstance(X, list | tuple):  # of blocks, or of rows of numbers
        first = X[0] if X else None
        first = first[0] if isinstance(first, tuple) and first else first
        return len(getattr(first, "shape", ())) == 2
    return isinstance(X, Iterable) and not hasattr(X, "shape") and not isinstance(X, str)


def _rows_of_blocks(
    blocks: Iterable[Any], budget: MemoryBudget, *, may_have_targets: bool = False
) -> Iterator[Rows]:
    first_row, expected = 0, None
    for number, item in enumerate(blocks):
        X, y = item if isinstance(item, tuple) else (item, None)
        if y is not None and not may_have_targets:
            raise DataError("y is given twice: as an argument, and with the blocks of X.")
        if getattr(X, "shape", (1,))[0] == 0:
            continue
        source = X._source if isinstance(X, Dataset) else matrix_source(X, budget, first_row)[0]
        y = None if y is None else as_targets(y, source.shape[0], first_row)
        targets = "no y" if y is None else f"y of shape {('rows', *y.shape[1:])}"
        layout = f"{source.shape[1]:,} columns and {targets}"
        expected = expected or layout
        if layout != expected:
            raise DataError(f"Block {number} of X has {layout}, but the first has {expected}.")
        start = 0
        for block in row_blocks(source, budget):
            yield Rows(block, {} if y is None else {"y": y[start : start + block.n_lines]})
            start += block.n_lines
        first_row += start


def _computed_rows(X: dask.array.Array) -> Iterator[Any]:
    """A Dask array's rows of chunks, each computed once and only when it is needed."""
    if X.ndim != 2:
        raise DataError(f"X must have two dimensions, not {X.ndim}.")
    for row in X.to_delayed():
        chunks = dask.compute(*row)
        if len(chunks) == 1:
            yield chunks[0]
        else:
            dtype = float_type(X.dtype)
            yield sp.hstack([sp.csr_array(chunk, dtype=dtype) for chunk in chunks], format="csr")
