"""Checking a matrix that is already in memory, and making it a source of blocks."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils import check_array

from bigridge.core.block import Axis, check_entries, describe_not_finite, float_type
from bigridge.core.errors import DataError
from bigridge.core.limits import check_shape
from bigridge.core.memory import MemoryBudget
from bigridge.engine.sources import DenseSource, Source, SparseSource
from bigridge.formats.fields import check_unmasked

_BYTES_TO_GATHER_AN_ENTRY = 48  # its row, column and value, in pieces and then joined


def matrix_source(X: Any, budget: MemoryBudget, first_row: int = 0) -> tuple[Source, int]:
    """A source for any SciPy sparse type, array or DataFrame, and the bytes copied to make it.

    The caller's matrix is never changed. `first_row` places it in a larger one, for messages.
    """
    check_unmasked(X, "X")
    if _is_sparse_frame(X):  # scikit-learn would make its booleans dense.
        budget.require(_BYTES_TO_GATHER_AN_ENTRY * _count_stored(X), "Copying X")
        X = X.sparse.to_coo()
    try:
        checked = check_array(
            X, accept_sparse=True, dtype="numeric", ensure_all_finite=False, input_name="X"
        )
    except ValueError as error:
        raise DataError(str(error)) from error
    check_shape(checked.shape, "X")
    if checked.dtype.kind not in "biuf":
        raise DataError(f"X must hold numbers, not {checked.dtype}.")
    if sp.issparse(checked):
        return _sparse_source(checked, budget, first_row)
    if not (np.isfinite(checked.min()) and np.isfinite(checked.max())):
        row = int(np.argmin(np.isfinite(checked.min(axis=1)) & np.isfinite(checked.max(axis=1))))
        column = np.argmin(np.isfinite(checked[row]))
        problem = describe_not_finite(checked[row, column])
        raise DataError(f"X, row {first_row + row}, column {column}: {problem}")
    return DenseSource(checked), 0 if checked is X or not checked.flags.owndata else checked.nbytes


def _is_sparse_frame(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) and not X.empty and all(map(is_sparse_column, X.dtypes))


def is_sparse_column(dtype: Any) -> bool:
    """Whether what a column leaves out is zero."""
    is_sparse = isinstance(dtype, pd.SparseDtype) and not pd.isna(dtype.fill_value)
    return is_sparse and dtype.fill_value == 0


def _count_stored(frame: pd.DataFrame) -> int:
    return sum(column.array.npoints for _, column in frame.items())


def sparse_copy_bytes(matrix: Any) -> int:
    """The size of the sorted CSR copy that a sparse matrix needs, which is 0 if it needs none."""
    if matrix.format in ("csr", "csc"):
        _check_indptr(matrix)
        if matrix.has_canonical_format:
            return 0
    return matrix.nnz * (8 + float_type(matrix.dtype).itemsize) + 8 * matrix.shape[0]


def _sparse_source(matrix: Any, budget: MemoryBudget, first_row: int) -> tuple[Source, int]:
    if matrix.format in ("csr", "csc"):
        _check_compressed(matrix, first_row)
    copy_bytes = sparse_copy_bytes(matrix)
    if copy_bytes == 0:
        return SparseSource(matrix), 0
    budget.require(2 * copy_bytes, "Copying X to sorted CSR form")
    # Repeated entries add up, as in SciPy, and in a type in which the sum cannot wrap around.
    entries = matrix.tocoo(copy=False)
    values = entries.data.astype(float_type(matrix.dtype), copy=False)
    matrix = sp.csr_array((values, entries.coords), matrix.shape)
    _check_compressed(matrix, first_row)
    return SparseSource(matrix), copy_bytes


def _check_indptr(matrix: Any) -> None:
    """SciPy's own loops trust indptr."""
    indptr, n_lines = matrix.indptr, matrix.shape[matrix.format == "csc"]
    if indptr.size != n_lines + 1 or indptr.min() < 0 or indptr.max() > matrix.indices.size:
        raise DataError("X: indptr does not match the shape and the number of entries.")


def _check_compressed(matrix: Any, first_row: int) -> None:
    _check_indptr(matrix)
    axis = Axis.ROWS if matrix.format == "csr" else Axis.COLUMNS
    entries = slice(matrix.indptr[-1])
    check_entries(
        matrix.indptr,
        matrix.indices[entries],
        matrix.data[entries],
        width=matrix.shape[axis.other],
        axis=axis,
        origin=(first_row, 0),
        name="X",
    )
