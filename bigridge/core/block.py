"""A run of rows or of columns of a sparse matrix: what one call of a kernel works on."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from bigridge.core.errors import DataError


class Axis(IntEnum):
    """Whether a block holds some of the matrix's rows or some of its columns."""

    ROWS = 0
    COLUMNS = 1

    @property
    def other(self) -> "Axis":
        return Axis(1 - self)


class Block(NamedTuple):
    """A CSR matrix B. Along the rows of X it is X[span], and along the columns it is Xᵀ[span].

    No index occurs twice in a row of B. The indices may be in any order.
    """

    indptr: np.ndarray  # (height + 1,) int32, from 0
    indices: np.ndarray  # (nnz,) int32, below `width`
    values: np.ndarray  # (nnz,) float32 or float64
    width: int

    @classmethod
    def from_scipy(cls, matrix: sp.csr_array) -> Self:
        return cls(
            np.ascontiguousarray(matrix.indptr, np.int32),
            np.ascontiguousarray(matrix.indices, np.int32),
            np.ascontiguousarray(matrix.data, float_type(matrix.dtype)),
            matrix.shape[1],
        )

    @classmethod
    def from_dense(cls, array: np.ndarray) -> Self:
        stored = array != 0
        indptr = np.zeros(len(array) + 1, np.int32)
        np.cumsum(stored.sum(axis=1), out=indptr[1:])
        indices = np.broadcast_to(np.arange(array.shape[1], dtype=np.int32), array.shape)[stored]
        values = array[stored].astype(float_type(array.dtype), copy=False)
        return cls(indptr, indices, values, array.shape[1])

    def to_scipy(self) -> sp.csr_array:
        return sp.csr_array((self.values, self.indices, self.indptr), (self.height, self.width))

    def where(self, is_kept: np.ndarray) -> "Block":
        """The same rows, with only some of the entries."""
        kept = np.flatnonzero(is_kept)
        indptr = np.searchsorted(kept, self.indptr).astype(np.int32)
        return Block(indptr, self.indices[kept], self.values[kept], self.width)

    def pick(self, rows: np.ndarray | slice) -> "Block":
        return Block.from_scipy(self.to_scipy()[rows])

    def rows(self, which: np.ndarray | slice) -> np.ndarray:
        """B[which], dense."""
        return self.to_scipy()[which].toarray()

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The first three arguments of a kernel."""
        return self.indptr, self.indices, self.values

    @property
    def height(self) -> int:
        return self.indptr.size - 1

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)


def stacked(blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    return Block.from_scipy(sp.vstack([block.to_scipy() for block in blocks], format="csr"))


def float_type(dtype: np.dtype) -> np.dtype:
    """The narrower of float32 and float64 that holds values of this type."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def check_entries(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    *,
    width: int,
    axis: Axis,
    origin: tuple[int, int],
    name: str,
) -> None:
    """Refuse entries that would take a kernel out of bounds, or that are not finite.

    `origin` is the row and column at which the block starts in the matrix called `name`.
    """
    if indptr[0] != 0 or indptr[-1] != indices.size or values.size != indices.size:
        raise DataError(f"{name}: indptr does not match the number of entries.")
    backwards = np.flatnonzero(indptr[1:] < indptr[:-1])
    if backwards.size:
        raise DataError(f"{name}: indptr decreases at position {origin[axis] + backwards[0] + 1}.")
    if indices.size == 0:
        return

    def place(entry: np.intp) -> str:
        major, minor = np.searchsorted(indptr, entry, side="right") - 1, indices[entry]
        row, column = (major, minor) if axis is Axis.ROWS else (minor, major)
        return f"{name}, row {origin[0] + row}, column {origin[1] + column}"

    # Minima and maxima need no temporary array, and NaN survives both.
    if indices.min() < 0 or indices.max() >= width:
        outside = np.argmax((indices < 0) | (indices >= width))
        raise DataError(f"{place(outside)}: the entry lies outside the matrix.")
    if not (np.isfinite(values.min()) and np.isfinite(values.max())):
        entry = np.argmin(np.isfinite(values))
        raise DataError(f"{place(entry)}: {describe_not_finite(values[entry])}")


def describe_not_finite(value: float) -> str:
    return f"the value is {'NaN' if np.isnan(value) else 'infinite'}. Replace it or drop the row."
