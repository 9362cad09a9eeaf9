"""A file's matrix as a stream of entries, which is all that the writer needs of a format."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bigridge.core import progress
from bigridge.core.block import Axis, describe_not_finite, float_type
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.store.foreign import Compressed, Sliceable, as_floats

_BYTES_PER_ENTRY = 64  # as it is read, with wide indices, and in the copies that check and sort it
_BYTES_PER_NAME = 64


class Entries(NamedTuple):
    """Finite values inside the matrix. A position may occur several times."""

    rows: np.ndarray  # int32
    columns: np.ndarray  # int32
    values: np.ndarray  # float32 or float64

    @classmethod
    def checked(
        cls,
        rows: np.ndarray,
        columns: np.ndarray,
        values: np.ndarray,
        shape: tuple[int, int],
        name: str,
    ) -> "Entries":
        values = as_floats(values)
        outside = (rows < 0) | (rows >= shape[0]) | (columns < 0) | (columns >= shape[1])
        if (bad := outside | ~np.isfinite(values)).any():
            k = bad.argmax()
            problem = "the entry lies outside the matrix."
            problem = problem if outside[k] else describe_not_finite(values[k])
            raise DataError(f"{name}, row {rows[k]}, column {columns[k]}: {problem}")
        return cls(rows.astype(np.int32), columns.astype(np.int32), values)

    @classmethod
    def joined(cls, parts: Iterable["Entries"]) -> "Entries":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def pick(self, which: np.ndarray | slice) -> "Entries":
        return Entries(*(array[which] for array in self))

    def transposed(self) -> "Entries":
        return Entries(self.columns, self.rows, self.values)


@dataclass(frozen=True)
class FileMatrix:
    name: str
    shape: tuple[int, int]
    dtype: np.dtype
    entries: Iterable[Entries]  # to be read once
    order: Axis | None = None  # the axis along which the entries come line by line
    row_ids: np.ndarray | None = None
    column_ids: np.ndarray | None = None
    fields: dict[str, np.ndarray] = field(default_factory=dict)  # y, weights and groups

    def transposed(self) -> "FileMatrix":
        assert not self.fields
        return replace(
            self,
            shape=self.shape[::-1],
            entries=map(Entries.transposed, self.entries),
            order=None if self.order is None else self.order.other,
            row_ids=self.column_ids,
            column_ids=self.row_ids,
        )


def entries_at_once(budget: MemoryBudget) -> int:
    return max(1, budget.block_bytes // _BYTES_PER_ENTRY)


def hold_names(count: int, name: str, budget: MemoryBudget) -> None:
    budget.hold(_BYTES_PER_NAME * count, f"Holding {count:,} names and labels of {name}")


def spans(start: int, stop: int, step: int) -> Iterator[slice]:
    return (slice(first, min(first + step, stop)) for first in range(start, stop, step))


def compressed_matrix(matrix: Compressed, step: int) -> FileMatrix:
    """Each array is read once, from start to end. A long line comes in parts."""

    def entries() -> Iterator[Entries]:
        indptr = matrix.indptr[0:1]
        for lines in spans(0, matrix.shape[matrix.axis], step):
            ends = matrix.indptr[lines.start + 1 : lines.stop + 1]
            indptr = matrix.checked_indptr(np.concatenate([indptr[-1:], ends]), lines.start)
            for span in spans(indptr[0], indptr[-1], step):
                low, high = np.searchsorted(indptr, [span.start, span.stop - 1], side="right")
                lengths = np.diff(indptr[low - 1 : high + 1].clip(span.start, span.stop))
                major = np.repeat(lines.start + np.arange(low - 1, high), lengths)
                minor = matrix.indices[span]
                rows, columns = (major, minor) if matrix.axis is Axis.ROWS else (minor, major)
                yield Entries.checked(rows, columns, matrix.data[span], matrix.shape, matrix.name)
                progress.report("Reading", span.stop / matrix.nnz)
            indptr = indptr.astype(ends.dtype)

    dtype = float_type(matrix.data.dtype)
    return FileMatrix(matrix.name, matrix.shape, dtype, entries(), matrix.axis)


def tiled_matrix(array: Sliceable, chunks: tuple[int, int], name: str, step: int) -> FileMatrix:
    """The nonzeros of a dense array, read in whole chunks so that each is decoded once."""
    n_rows, n_columns = shape = array.shape[0], array.shape[1]
    count = max(1, step // (chunks[0] * chunks[1]))
    width = min(count * chunks[1], n_columns)
    height = chunks[0] * max(1, step // (chunks[0] * width))

    def entries() -> Iterator[Entries]:
        for rows in spans(0, n_rows, height):
            for columns in spans(0, n_columns, width):
                tile = array[rows, columns]
                for part in spans(0, len(tile), max(1, step // width)):
                    i, j = tile[part].nonzero()
                    places = i + rows.start + part.start, j + columns.start
                    yield Entries.checked(*places, tile[part][i, j], shape, name)
            progress.report("Reading", rows.stop / n_rows)

    order = Axis.ROWS if width == n_columns or height == 1 else None
    return FileMatrix(name, shape, float_type(array.dtype), entries(), order)
