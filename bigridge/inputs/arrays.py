"""From whatever `fit` takes to a dataset, and from there to a store."""

import os
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import dask.base
import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike, DTypeLike

from bigridge.core import progress
from bigridge.core.block import float_type
from bigridge.core.errors import DataError
from bigridge.core.limits import check_shape
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import (
    ROW_FIELDS,
    Dataset,
    open_anndata,
    open_zarr,
    rows_with_entry_fields,
)
from bigridge.engine.engine import Engine
from bigridge.engine.genotypes import with_means
from bigridge.engine.normalizing import Normalizer
from bigridge.engine.temporary import temporary_store
from bigridge.engine.transpose import transpose_bytes
from bigridge.engine.writing import Rows, require_room_to_write, row_blocks, rows_of, write_matrix
from bigridge.features.transformer import Features, as_frame
from bigridge.formats.fields import (
    are_booleans,
    as_exposure,
    as_labels,
    as_offset,
    as_stored_targets,
    as_weights,
    check_length,
    check_one_offset,
    check_unmasked,
    with_fields,
)
from bigridge.formats.finding import find_files
from bigridge.formats.tables.frames import as_pandas, is_lazy
from bigridge.formats.tables.lazy import computing_together
from bigridge.inputs import frames
from bigridge.inputs.genotypes import is_plink, lined_up, plink_dataset
from bigridge.inputs.matrices import matrix_source, sparse_copy_bytes
from bigridge.inputs.single_cell import (
    backed_blocks,
    is_anndata_object,
    matrix_of,
    normalized,
    with_names,
)
from bigridge.store.columns import Columns
from bigridge.store.container import creating
from bigridge.store.foreign_zarr import is_anndata
from bigridge.store.location import PathLike, resolve


def as_dataset(
    X: Any,
    budget: MemoryBudget,
    like: Columns | None = None,
    *,
    features: Features | None = None,
    y: Any = None,
    normalize: str | None = None,
    finds_codes: bool = False,
) -> Dataset:
    """A dataset for a Dataset, a store's path, a SciPy, NumPy or Dask matrix, AnnData or a frame.

    A Dask array is computed once, into a temporary store. A DataFrame is lined up with `like`, or
    else encoded by `features`, which learn from `y` which whole numbers are codes. A frame of
    numbers only is a plain matrix, unless it has codes and the caller `finds_codes`, as a model
    does that chooses its own penalties.
    """
    if finds_codes and features is None:
        features = frames.features_for_codes(X, y, budget)
    if isinstance(X, str | os.PathLike) and is_anndata(url := resolve(X)):
        return open_anndata(url, budget, like.layer if like else None, normalize, like)
    if is_plink(X):
        return plink_dataset(find_files(X), None, None, None, like, budget)
    raw_like = replace(like, normalize=None) if like and like.normalize else like
    data = _as_given(X, budget, raw_like, features, y)
    return normalized(data, Normalizer(data._name, normalize, like, is_anndata_object(X)), budget)


def _as_given(X: Any, budget: MemoryBudget, like: Columns | None, features: Any, y: Any) -> Dataset:
    if (features is not None and like is None) or _is_array_of_inputs(X, like):
        X = as_frame(X, like)
    if isinstance(X, Dataset):
        return lined_up(X, like)
    if is_anndata_object(X):
        matrix = matrix_of(X, like.layer if like else None)
        if X.isbacked and not isinstance(matrix, np.ndarray) and not sp.issparse(matrix):
            return with_names(_stored(backed_blocks(X, budget), budget), X, like, budget)
        return with_names(as_dataset(matrix, budget), X, like, budget)
    if isinstance(X, str | os.PathLike):
        return open_zarr(X)
    if is_dask_array(X):
        return _stored(_computed_rows(X), budget)
    if isinstance(X := as_pandas(X), pd.DataFrame) or is_lazy(X):
        data, copied_bytes = frames.as_features(X, like, features, y, budget)
    else:
        data, copied_bytes = _as_matrix(X, budget)
    budget.hold(copied_bytes, "Copying X")
    return data


def _stored(blocks: Iterable[Any], budget: MemoryBudget) -> Dataset:
    stored = temporary_store(_BlockStream(blocks, budget), None, budget)
    return Dataset(stored, Columns(stored.shape[1]))


def _is_array_of_inputs(X: Any, like: Columns | None) -> bool:
    """Whether an array has a training table's columns, and not the features made from them."""
    if like is None or like.encoding is None or not isinstance(X, np.ndarray):
        return False
    return X.shape[1:] == (len(like.inputs),) and like.inputs != np.asarray(like.names).tolist()


def _as_matrix(X: Any, budget: MemoryBudget, first_row: int = 0) -> tuple[Dataset, int]:
    if isinstance(X, pd.DataFrame):
        return frames.as_matrix(X, budget, first_row)
    if is_anndata_object(X):
        return _as_given(X, budget, None, None, None), 0
    source, copied_bytes = matrix_source(X, budget, first_row)
    return Dataset(source, Columns(source.shape[1])), copied_bytes


@computing_together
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
    offset: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    normalize: str | None = None,
) -> Dataset:
    """Write a matrix to a store, all or nothing, and open it.

    Args:
        store: A path or an fsspec URL.
        X: Anything that `fit` takes, or an iterable of blocks of rows, each `X` or `(X, y)`.
            A Dataset brings its own targets, weights, groups and ids, unless others are given.
        y: Targets, of shape (rows,) or (rows, targets), or a text label for each row.
        sample_weight: A non-negative weight for each row.
        groups: A label for each row. Cross-validation keeps a group's rows together.
        row_ids: A number or text for each row.
        column_ids: A number or text for each column.
        dtype: "float32" or "float64". By default values are stored without loss.
        memory_limit: Peak memory of the process, such as "2GB".
        overwrite: Whether to replace a dataset that is already there.
        offset: A known part of each row's score.
        exposure: What each row's count or amount is proportional to. Its logarithm is the offset.
        normalize: "counts" or "none", as in `convert`.
    """
    budget, stored_type = MemoryBudget(memory_limit), storage_type(dtype)
    check_one_offset(offset, exposure)
    # An offset or an exposure replaces whichever of the two X has.
    added = exposure if offset is None else offset
    given = zip(ROW_FIELDS, (y, sample_weight, groups, row_ids, added, added, None), strict=True)
    replaced = [name for name, values in given if values is not None]
    with creating(store, "dataset", overwrite=overwrite) as container:
        fields: dict[str, np.ndarray] = {}
        data: Dataset | _BlockStream
        batches: Iterable[Rows]
        if is_dask_array(X) or _is_iterable_of_blocks(X):
            blocks = _computed_rows(X) if is_dask_array(X) else X
            data = _BlockStream(blocks, budget, replaced)
            normalizer = Normalizer("X", normalize, is_single_cell=data.starts_with_anndata())
            batches, n_rows, n_columns = normalizer.rows(data), None, None
        else:
            data, normalizer = _dataset_to_write(X, y, normalize, budget), Normalizer("X")
            batches, (n_rows, n_columns) = rows_of(data._source, budget), data.shape
            if data._entry_fields:
                batches = rows_with_entry_fields(data, budget)
                container.description.update(data._facts)
            fields = _fields_of(data, replaced)

        # What can be checked is checked before the long write, and lengths once more after it.
        if y is not None:
            fields["y"] = as_stored_targets(y, n_rows)
        if offset is not None:
            fields["offset"] = as_offset(offset, n_rows)
        if exposure is not None:
            fields["exposure"] = as_exposure(exposure, n_rows)
        if sample_weight is not None:
            fields["sample_weight"] = as_weights(sample_weight, n_rows)
        for name, labels in (("groups", groups), ("row_ids", row_ids)):
            if labels is not None:
                fields[name] = as_labels(labels, n_rows, name)
        if column_ids is not None:
            column_ids = as_labels(column_ids, n_columns, "column_ids", "columns")

        n_rows, n_columns = write_matrix(container, batches, stored_type, budget)
        for name, values in fields.items():
            check_length(values, n_rows, name)
            container.add_array(name, values)
        columns = data._columns
        kind = normalizer.to_remember or columns.normalize
        if column_ids is not None:
            check_length(column_ids, n_columns, "column_ids", "columns")
            columns = replace(Columns.named(column_ids), labels=columns.labels)
        columns = replace(columns, normalize=kind)
        (columns if y is None else _with_labels(columns, y)).write(container)
    return open_zarr(store)


def _with_labels(columns: Columns, y: Any) -> Columns:
    """Booleans are stored as 0 and 1, so a classifier has to be told what they were."""
    return replace(columns, labels="boolean" if are_booleans(y) else None)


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


def _dataset_to_write(X: Any, y: Any, normalize: str | None, budget: MemoryBudget) -> Dataset:
    if not sp.issparse(X) or X.ndim != 2:
        data = as_dataset(X, budget, y=y, normalize=normalize)
        require_room_to_write(data.shape, budget)
        return with_means(data, Engine(data._source, budget))
    # The copy and the write are asked for together, so that the amount in a refusal is enough.
    check_shape(X.shape, "X")
    needed = 2 * sparse_copy_bytes(X) + transpose_bytes(X.shape)
    budget.require(needed, f"Storing a {X.shape[0]:,} × {X.shape[1]:,} matrix")
    return as_dataset(X, budget, normalize=normalize)


def _fields_of(data: Dataset, skipped: Collection[str] = ()) -> dict[str, np.ndarray]:
    fields = {name: data._field(name) for name in ROW_FIELDS if name not in skipped}
    return {name: values for name, values in fields.items() if values is not None}


class _BlockStream:
    """The rows of an iterable of blocks, which must all have the first one's columns and fields."""

    _columns: Columns  # known from the first block on

    def __init__(
        self, blocks: Iterable[Any], budget: MemoryBudget, replaced: Collection[str] = ()
    ) -> None:
        self._blocks, self._budget, self._replaced = blocks, budget, replaced

    def starts_with_anndata(self) -> bool:
        """The block that this looks at is put back, and is not held once it has been read."""
        rest = iter(self._blocks)
        first = list(islice(rest, 1))
        self._blocks = chain((first.pop() for _ in range(len(first))), rest)
        return any(is_anndata_object(x[0] if isinstance(x, tuple) and x else x) for x in first)

    def __iter__(self) -> Iterator[Rows]:
        first_row, expected = 0, None
        for number, item in enumerate(self._blocks):
            if isinstance(item, tuple) and len(item) != 2:
                raise DataError(f"Block {number} of X must be a matrix or a pair (X, y).")
            X, y = item if isinstance(item, tuple) else (item, None)
            if getattr(X, "shape", ())[:1] == (0,):
                continue
            data, fields = self._checked(X, y, first_row)
            layout = _layout(data, fields)
            if expected is None:
                expected, self._columns = layout, data._columns
            if layout != expected:
                raise DataError(f"Block {number} of X has {layout}, but the first has {expected}.")
            if not np.array_equal(np.asarray(data._columns.names), np.asarray(self._columns.names)):
                raise DataError(
                    f"Block {number} of X names its columns differently from the first.\n"
                    "Give the same columns in the same order."
                )
            yield from with_fields(row_blocks(data._source, self._budget), fields)
            first_row += len(data)
            progress.report("Writing", None, f"{first_row:,} rows")

    def _checked(self, X: Any, y: Any, first_row: int) -> tuple[Dataset, dict[str, np.ndarray]]:
        if isinstance(X := as_pandas(X), pd.DataFrame) and not frames.is_numeric(X):
            raise DataError(
                "A block of X has columns of text, whose levels cannot be known from one block.\n"
                "Pass one DataFrame, or save the blocks as Parquet or CSV and convert those."
            )
        data = X if isinstance(X, Dataset) else _as_matrix(X, self._budget, first_row)[0]
        fields = _fields_of(data, self._replaced)
        if y is not None:
            if "y" in self._replaced:
                raise DataError("y is given twice: as an argument, and with the blocks of X.")
            fields["y"] = as_stored_targets(y, len(data), first_row)
            data = Dataset(data._source, _with_labels(data._columns, y))
        return data, fields


def _layout(data: Dataset, fields: dict[str, np.ndarray]) -> str:
    described = [
        f"{name} of shape {('rows', *values.shape[1:])} and type {values.dtype}".replace("'", "")
        for name, values in sorted(fields.items())
    ]
    return f"{data.shape[1]:,} columns and {', '.join(described) or 'no y'}"


def is_dask_array(X: Any) -> bool:
    """Nobody has one unless its module is loaded, and loading that is slow."""
    return "dask.array" in sys.modules and isinstance(X, sys.modules["dask.array"].Array)


def _computed_rows(X: Any) -> Iterator[Any]:
    """A Dask array's rows of chunks, each computed once and only when it is needed."""
    if X.ndim != 2:
        raise DataError(f"X must have two dimensions, not {X.ndim}.")
    for row in X.to_delayed():
        chunks = dask.base.compute(*row)
        for chunk in chunks:
            check_unmasked(chunk, "X")
        if len(chunks) == 1:
            yield chunks[0]
        else:
            dtype = float_type(X.dtype)
            yield sp.hstack([sp.csr_array(chunk, dtype=dtype) for chunk in chunks], format="csr")
