"""Arrays and sparse matrices that another tool wrote, of which nothing can be assumed."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from bigridge.core.block import Axis, float_type
from bigridge.core.errors import DataError
from bigridge.core.limits import check_shape


class Sliceable(Protocol):
    """An array on disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, key: Any) -> np.ndarray: ...


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Name what a library could not read. Damage comes out of them as any kind of error."""
    try:
        yield
    except (DataError, MemoryError, Warning):
        raise
    except ExceptionGroup as group:  # Zarr reads the parts of a shard as a group of tasks.
        with reading(what):
            raise group.exceptions[0] from None
    except Exception as error:
        # The system's own errors pass, but for a seek to where a damaged index points.
        if getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        raise DataError(
            f"{what} cannot be read: {str(error)[:200].rstrip('.') or type(error).__name__}.\n"
            "If it is damaged, copy or write it again."
        ) from error


def check_numbers(array: Sliceable, name: str) -> None:
    if array.dtype.kind not in "biuf":
        raise DataError(f"{name} must hold real numbers, not {array.dtype}.")


def as_floats(values: np.ndarray) -> np.ndarray:
    """A long double that is too large becomes infinite, for the check that follows."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.ascontiguousarray(values, float_type(values.dtype))


def checked_shape(sizes: Any, name: str) -> tuple[int, int]:
    sizes = np.asarray(sizes)
    if sizes.shape != (2,) or sizes.dtype.kind not in "iu":
        raise DataError(f"{name} must have two dimensions, and its shape is {sizes.tolist()}.")
    n_rows, n_columns = sizes.tolist()
    check_either_way_round((n_rows, n_columns), name)
    return n_rows, n_columns


def check_either_way_round(shape: tuple[int, int], name: str) -> None:
    """Hold both sides to the limit on rows, as the matrix may yet be transposed."""
    check_shape((shape[0], min(shape[1], 1)), name)
    if shape[1] > shape[0]:
        check_shape((shape[1], 1), f"{name}, transposed,")


def check_coordinates(data: Sliceable, name: str, *indices: Sliceable) -> None:
    check_numbers(data, name)
    if len(data.shape) != 1 or any(array.shape != data.shape for array in indices):
        raise DataError(f"{name}: its indices and its values differ in number.")
    if any(array.dtype.kind not in "iu" for array in indices):
        raise DataError(f"{name}: its indices are not integers.")


@dataclass(frozen=True)
class Compressed:
    """The three arrays of a CSR or CSC matrix, of lengths and types that agree."""

    name: str
    shape: tuple[int, int]
    axis: Axis
    indptr: Sliceable
    indices: Sliceable
    data: Sliceable

    def __post_init__(self) -> None:
        check_coordinates(self.data, self.name, self.indices)
        if self.indptr.shape != (self.shape[self.axis] + 1,) or self.indptr.dtype.kind not in "iu":
            raise DataError(f"{self.name}: indptr does not match the shape.")

    @property
    def nnz(self) -> int:
        return self.data.shape[0]

    def checked_indptr(self, indptr: np.ndarray, first_line: int) -> np.ndarray:
        """A part of indptr, as int64 that rises within the entries."""
        indptr = indptr.astype(np.int64)
        if (backwards := np.flatnonzero(indptr[1:] < indptr[:-1])).size:
            position = first_line + backwards[0] + 1
            raise DataError(f"{self.name}: indptr decreases at position {position}.")
        is_last = first_line + indptr.size == self.indptr.shape[0]
        starts_well = indptr[0] >= 0 if first_line else indptr[0] == 0
        if not (starts_well and (indptr[-1] == self.nnz if is_last else indptr[-1] <= self.nnz)):
            raise DataError(f"{self.name}: indptr does not match the number of entries.")
        return indptr
