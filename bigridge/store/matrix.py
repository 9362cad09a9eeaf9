"""A sparse matrix in a store, in AnnData's encoding: by rows in `X`, by columns in `X_csc`."""

import copy
from functools import partial

import numpy as np
import zarr

from bigridge.core.block import Axis, Block, check_entries
from bigridge.store.arrays import Appended, ArrayWriter, damaged, read_rows, write_group
from bigridge.store.container import Container, ContainerWriter

GROUP_NAME = {Axis.ROWS: "X", Axis.COLUMNS: "X_csc"}
_ENCODING = {Axis.ROWS: "csr_matrix", Axis.COLUMNS: "csc_matrix"}
_PARTS = ("indptr", "indices", "data")


class MatrixWriter:
    """Appends blocks of rows, or of columns, in order. `kept` is as for `ArrayWriter`."""

    def __init__(
        self,
        container: ContainerWriter,
        axis: Axis,
        dtype: np.dtype,
        threads: int = 1,
        kept: dict[str, Appended] | None = None,
    ) -> None:
        self._container, self._axis, self.dtype = container, axis, dtype
        name, derived = GROUP_NAME[axis], axis is Axis.COLUMNS
        writer = partial(ArrayWriter, container.group, threads=threads, derived=derived, kept=kept)
        self._indptr = writer(f"{name}/indptr", np.dtype(np.int64))
        self._indices = writer(f"{name}/indices", np.dtype(np.int32))
        self._values = writer(f"{name}/data", dtype)
        if self._indptr.length == 0:
            self._indptr.append(np.zeros(1, np.int64))

    @property
    def n_lines(self) -> int:
        return self._indptr.length - 1

    @property
    def nnz(self) -> int:
        return self._indices.length

    def append(self, block: Block) -> None:
        """Entries past the block's last offset open a line that a later block ends."""
        self._indptr.append(global_indptr(block.indptr, self.nnz))
        self._indices.append(block.indices)
        self._values.append(block.values)

    def part_from(self, n_lines: int, nnz: int) -> "MatrixWriter":
        """A writer of what follows so many lines and entries. See `ArrayWriter.part_from`."""
        part = copy.copy(self)
        part._indptr = self._indptr.part_from(n_lines + 1)
        part._indices, part._values = self._indices.part_from(nnz), self._values.part_from(nnz)
        return part

    def join(self, part: "MatrixWriter") -> None:
        self._indptr.join(part._indptr)
        self._indices.join(part._indices)
        self._values.join(part._values)

    def close(self, shape: tuple[int, int]) -> None:
        name = GROUP_NAME[self._axis]
        for part, writer in zip(_PARTS, (self._indptr, self._indices, self._values), strict=True):
            self._container.close_array(f"{name}/{part}", writer)
        encoding = {"encoding-type": _ENCODING[self._axis], "encoding-version": "0.1.0"}
        write_group(self._container.group, name, encoding | {"shape": list(shape)})


def global_indptr(block_indptr: np.ndarray, entries_before: int) -> np.ndarray:
    """Where each of a block's lines ends in the whole matrix, which may be past 32 bits."""
    return block_indptr[1:].astype(np.int64) + entries_before


class MatrixReader:
    """Reads blocks along one axis, checked so that a kernel can trust them."""

    def __init__(self, parts: list[zarr.Array], axis: Axis, width: int, url: str) -> None:
        self._indptr, self._indices, self._values = parts
        self._axis, self._width, self.url = axis, width, url

    @classmethod
    def of_store(
        cls, container: Container, axis: Axis, values: str | None = None
    ) -> "MatrixReader":
        """`values` names an array to read in place of the matrix's own."""
        indptr, indices, data = (f"{GROUP_NAME[axis]}/{part}" for part in _PARTS)
        parts = [container.array(name) for name in (indptr, indices, values or data)]
        return cls(parts, axis, container.description["shape"][axis.other], container.url)

    @classmethod
    def of_unfinished(cls, container: ContainerWriter, width: int) -> "MatrixReader":
        """The rows of a store whose columns are still to be written."""
        rows = GROUP_NAME[Axis.ROWS]
        parts = [zarr.open_array(container.group.store_path / rows / part) for part in _PARTS]
        return cls(parts, Axis.ROWS, width, container.url)

    def indptr(self, start: int, stop: int) -> np.ndarray:
        """Where lines start to stop − 1 begin, and where the last ends."""
        indptr = read_rows(self._indptr, start, stop + 1, self.url)
        in_range = indptr[0] >= 0 and indptr[-1] <= self._indices.shape[0]
        if not in_range or np.any(indptr[1:] < indptr[:-1]):
            raise damaged(self.url, f"{self._indptr.path} does not rise from line to line")
        return indptr

    def block(self, start: int, stop: int) -> Block:
        indptr = self.indptr(start, stop)
        first, last = int(indptr[0]), int(indptr[-1])
        block = Block(
            (indptr - first).astype(np.int32),
            read_rows(self._indices, first, last, self.url),
            read_rows(self._values, first, last, self.url),
            self._width,
        )
        origin = (start, 0) if self._axis is Axis.ROWS else (0, start)
        check_entries(
            *block.arrays, width=self._width, axis=self._axis, origin=origin, name=self.url
        )
        return block
