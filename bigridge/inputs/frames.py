"""DataFrames as matrices. Their columns are found by name, and encoded as a file's are."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from bigridge.core.block import Block
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.engine.scratch import scratch_folder
from bigridge.engine.stages import Stage
from bigridge.engine.temporary import gathered
from bigridge.engine.writing import row_blocks
from bigridge.features.encoder import Encoder
from bigridge.features.layout import feature_names, layouts_like
from bigridge.features.options import FIELD_ROLES, TableOptions
from bigridge.features.schema import learn_schema, parser_like
from bigridge.formats.fields import as_labels
from bigridge.formats.tables.frames import FrameTable, is_lazy
from bigridge.formats.tables.table import is_unnamed, rows_at_once
from bigridge.inputs.matrices import is_sparse_column, matrix_source
from bigridge.store.columns import Columns


def as_features(X: Any, like: Columns | None, budget: MemoryBudget) -> tuple[Dataset, int]:
    """A dataset with a row for each of a frame's, and the bytes that were copied to make it."""
    if is_lazy(X):
        with scratch_folder() as folder:
            return _encoded(FrameTable.computed(X, folder, budget), like, budget)
    encoding = None if like is None or X.empty else like.encoding
    if not is_numeric(X) or (encoding and (_is_named(X) or encoding.encoded_columns)):
        return _encoded(FrameTable(X, budget), like, budget)
    if like is None and any(is_unnamed(str(name)) for name in X.columns[:1]):
        message = f'X: column "{X.columns[0]}" is a feature. If it numbers the lines, leave it out.'
        warnings.warn(message, stacklevel=1)
    elif like is not None and _is_named(X) and feature_names(like) not in ([], list(X.columns)):
        X = X.iloc[:, layouts_like([FrameTable(X, budget)], TableOptions(), like)[0].features]
    try:
        return as_matrix(X, budget)
    except DataError:
        if _is_named(X) and any(column.hasnans for _, column in X.items()):
            _encoded(FrameTable(X, budget), None, budget)  # Its refusal names every such column.
        raise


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


def _encoded(table: FrameTable, like: Columns | None, budget: MemoryBudget) -> tuple[Dataset, int]:
    if like is None:
        parser, _, columns = learn_schema([table], TableOptions(), "X", budget, Stage())
    else:
        options = TableOptions().after(like.encoding) if like.encoding else TableOptions()
        if options.missing == "drop":  # Every row must have a prediction.
            options = replace(options, missing=None)
        parser, columns = parser_like([table], options, like, budget.threads), like
        parser.layouts[0].roles.update({role: [] for role in FIELD_ROLES if role != "offset"})
    encoder = Encoder(columns, parser.missing, budget)
    offsets = []

    def blocks() -> Iterator[Block]:
        for part in parser.parts("Encoding"):
            offsets.extend([] if part.offsets is None else [part.offsets])
            yield encoder.block(part)

    source, copied_bytes = gathered(blocks(), budget)
    encoder.warn_of_unseen("X")
    if like is not None:
        encoder.warn_of_lost_levels("X")
    readers = {"offset": np.concatenate(offsets).view} if offsets else {}
    return Dataset(source, columns, readers), copied_bytes
