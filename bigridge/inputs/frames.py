"""DataFrames as matrices. One of numbers only is taken as it is, and any other is a table."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from bigridge.core.block import Block
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.engine.temporary import gathered
from bigridge.engine.writing import row_blocks
from bigridge.features.frames import encode_frame, learn_frame, opened
from bigridge.features.layout import layouts_like
from bigridge.features.options import TableOptions
from bigridge.features.transformer import Features, options_of
from bigridge.formats.fields import as_labels
from bigridge.formats.tables.frames import FrameTable, as_pandas, is_lazy
from bigridge.formats.tables.table import is_index_name, rows_at_once
from bigridge.inputs.matrices import is_sparse_column, matrix_source
from bigridge.store.columns import Columns

_MOST_CODES = 1000  # columns of integers. More make a matrix of counts or genotypes.


def as_features(
    X: Any, like: Columns | None, features: Features | None, y: Any, budget: MemoryBudget
) -> tuple[Dataset, int]:
    """A dataset with a row for each of a frame's, and the bytes that were copied to make it."""
    options = options_of(features)
    if not is_lazy(X) and (X.empty or (_is_matrix(X, like, y) and (like or features is None))):
        if like is None and not X.empty:
            FrameTable(X, budget).refuse_totals()
        return as_matrix(_lined_up(X, like, budget), budget)
    with opened(X, budget) as table:
        if like is not None:
            return encode_frame(table, like, None, budget)
        if features is None and all(_is_matrix(part, None, y) for part in table.partitions()):
            return _stacked(table, budget)
        return encode_frame(table, learn_frame(table, options, y, budget), options, budget)


def features_for_codes(X: Any, y: Any, budget: MemoryBudget) -> Features | None:
    """For a frame of numbers only, if some of its integers are codes or dates."""
    if not isinstance(X := as_pandas(X), pd.DataFrame) or X.empty or not is_numeric(X):
        return None
    integers = [j for j, dtype in enumerate(X.dtypes) if dtype.kind in "iu"]
    if not 0 < len(integers) <= _MOST_CODES or any(map(is_sparse_column, X.dtypes)):
        return None
    with suppress(DataError):  # What is no sound table may yet be a matrix.
        columns = learn_frame(FrameTable(X.iloc[:, integers], budget), TableOptions(), y, budget)
        if columns.encoding and columns.encoding.encoded_columns:
            return Features()
    return None


def _is_matrix(frame: pd.DataFrame, like: Columns | None, y: Any) -> bool:
    """Gaps make a table of it for a model with targets. Any other refuses them."""
    if like is None:
        return is_numeric(frame) and (y is None or not any(x.hasnans for _, x in frame.items()))
    # Columns without names stand for the matrix's, unless they are the training table's.
    if like.encoding and (_is_named(frame) or {*like.needed_columns} <= {*map(str, frame.columns)}):
        return False
    return is_numeric(frame)


def _lined_up(frame: pd.DataFrame, like: Columns | None, budget: MemoryBudget) -> pd.DataFrame:
    """With the columns of `like` or else, for training, without any numbers of the lines."""
    if frame.empty or not _is_named(frame):
        return frame
    if like is None:
        is_index = np.array([is_index_name(name) for name in frame.columns])
        return frame.loc[:, ~is_index] if is_index.any() else frame
    if like.needed_columns in ([], list(frame.columns)):
        return frame
    [layout] = layouts_like([FrameTable(frame, budget)], TableOptions(), like)
    return frame.iloc[:, list(layout.features.values())]


def _stacked(table: FrameTable, budget: MemoryBudget) -> tuple[Dataset, int]:
    """A lazy frame of numbers."""
    columns: list[Columns] = []

    def blocks() -> Iterator[Block]:
        first_row = 0
        for frame in filter(len, table.partitions()):
            data, _ = as_matrix(_lined_up(frame, None, budget), budget, first_row)
            columns[:], first_row = [data._columns], first_row + len(frame)
            yield from row_blocks(data._source, budget)

    source, copied_bytes = gathered(blocks(), budget)
    return Dataset(source, columns[0]), copied_bytes


def is_numeric(frame: pd.DataFrame) -> bool:
    """Frames that are empty or complex count, as they are refused as matrices."""
    kinds = {dtype.kind for dtype in frame.dtypes}
    return frame.empty or "c" in kinds or kinds <= set("biuf")


def as_matrix(frame: pd.DataFrame, budget: MemoryBudget, first_row: int = 0) -> tuple[Dataset, int]:
    """For a frame of numbers. One array is used in place, and sparse columns stay sparse."""
    is_sparse = np.array([is_sparse_column(dtype) for dtype in frame.dtypes], bool)
    is_small = 8 * frame.size < budget.free / 4 and not is_sparse.any()
    if frame.empty or is_small or is_sparse.all() or _is_one_array(frame):
        source, copied_bytes = matrix_source(frame, budget, first_row)
    else:
        source, copied_bytes = gathered(_blocks(frame, is_sparse, first_row, budget), budget)
    if _is_named(frame):
        columns = Columns.named(as_labels(frame.columns, None, "X.columns"))
        return Dataset(source, columns), copied_bytes
    return Dataset(source, Columns(source.shape[1])), copied_bytes


def _is_named(frame: pd.DataFrame) -> bool:
    return all(isinstance(name, str) for name in frame.columns)


def _is_one_array(frame: pd.DataFrame) -> bool:
    if len(set(frame.dtypes)) > 1:
        return False
    row = frame.iloc[:1]
    return np.shares_memory(row.to_numpy(), row.iloc[:, 0].to_numpy())


def _blocks(
    frame: pd.DataFrame, is_sparse: np.ndarray, first_row: int, budget: MemoryBudget
) -> Iterator[Block]:
    sparse, dense = np.flatnonzero(is_sparse), np.flatnonzero(~is_sparse)
    order = np.argsort(np.concatenate([dense, sparse]))
    others = [sp.csr_array(frame.iloc[:, sparse].sparse.to_coo())] if sparse.size else []
    columns = [frame.iloc[:, j].array for j in dense]
    step = rows_at_once(dense.size + sum(x.nnz for x in others) // len(frame), 0, budget)
    for start in range(0, len(frame), step):
        rows = slice(start, start + step)
        values = np.column_stack([x[rows].to_numpy(float, na_value=np.nan) for x in columns])
        stacked = sp.hstack([sp.csr_array(values), *(x[rows] for x in others)], format="csr")
        source, _ = matrix_source(stacked[:, order].sorted_indices(), budget, first_row + start)
        yield from row_blocks(source, budget)
