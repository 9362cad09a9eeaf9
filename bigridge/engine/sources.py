"""Where blocks come from: a store, a SciPy matrix, a dense array, or some rows of a store."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp

from bigridge.core.block import Axis, Block, float_type
from bigridge.core.dense_block import ArrayBlock, DenseBlock
from bigridge.engine.plan import (
    ROWS_CUT_AT_ONCE,
    LazyBlock,
    Span,
    cut,
    cut_by_windows,
    entry_bytes,
    run_bytes,
)
from bigridge.store.container import Container, fingerprint_of
from bigridge.store.matrix import MatrixReader

# Below these, a loop over a dense array's nonzeros is faster than BLAS.
_LEAST_DENSITY, _FEWEST_COLUMNS = 0.2, 16


class Source(ABC):
    """A matrix that can be read in blocks, along one axis or both."""

    shape: tuple[int, int]
    dtype: np.dtype
    axes: tuple[Axis, ...] = (Axis.ROWS, Axis.COLUMNS)
    is_in_place = False  # whether it is a user's file, which is best read along its own axes

    @property
    @abstractmethod
    def nnz(self) -> int: ...

    @abstractmethod
    def lazy_blocks(self, axis: Axis, block_bytes: int, threads: int = 1) -> list[LazyBlock]:
        """Blocks that between them hold each row, or each column, once."""

    def cutting_bytes(self, axis: Axis) -> int:
        """The memory that `lazy_blocks` takes."""
        return 8 * min(self.shape[axis], ROWS_CUT_AT_ONCE)

    def longest(self, axis: Axis) -> int:
        """At least the number of entries in any row, or in any column."""
        return self.shape[axis.other]

    def signature(self) -> object:
        """Changes if values that the caller holds are changed. A store checks itself."""
        return None

    def fingerprint(self, block_bytes: int) -> str:
        """The same for the same matrix in any process, however it is cut into blocks."""
        lengths, indices, values = digests = [hashlib.sha256() for _ in range(3)]
        for lazy in self.lazy_blocks(self.axes[0], block_bytes):
            block = lazy.read()
            lengths.update(np.diff(block.indptr).data)
            indices.update(block.indices.data)
            values.update(block.values.data)
        return fingerprint_of([self.shape, self.axes[0], *(d.hexdigest() for d in digests)])


# Cuts a source along an axis, given the size of a block and the number of threads.
Cut = Callable[[Source, Axis, int, int], list[LazyBlock]]
# Changes a block as it is read, given its axis and its span. Its size may triple.
Rewrite = Callable[[Block, Axis, Span], Block]


def as_stored(source: Source, axis: Axis, block_bytes: int, threads: int) -> list[LazyBlock]:
    return source.lazy_blocks(axis, block_bytes, threads)


def in_runs_of(most: int, fewest: int) -> Cut:
    """Equal runs of rows, for work that depends on their number more than on their entries."""

    def cut_evenly(source: Source, axis: Axis, block_bytes: int, threads: int) -> list[LazyBlock]:
        assert isinstance(source, WholeSource)
        height, indptr = source.shape[axis], source.indptr(axis, 0, source.shape[axis])
        step = min(most, max(fewest, -(-height // threads)))
        runs = (slice(start, min(start + step, height)) for start in range(0, height, step))
        size = entry_bytes(source.dtype)
        return [
            LazyBlock(run, run_bytes(indptr, run, size), source.reader(axis, run)) for run in runs
        ]

    return cut_evenly


def with_room_for(row_bytes: int) -> Cut:
    """For a kernel that holds so much for each row, and several values for each entry."""

    def cut_finely(source: Source, axis: Axis, block_bytes: int, threads: int) -> list[LazyBlock]:
        if not isinstance(source, WholeSource):
            return source.lazy_blocks(axis, -(-block_bytes // 8), threads)
        indptr_of, size = partial(source.indptr, axis), entry_bytes(source.dtype)
        sizes = size, -(-block_bytes // 2), threads, row_bytes
        runs = cut_by_windows(indptr_of, source.shape[axis], *sizes)
        return [LazyBlock(run, nbytes, source.reader(axis, run)) for run, nbytes in runs]

    return cut_finely


def rewritten(rewrite: Rewrite) -> Cut:
    def cut_and_rewrite(
        source: Source, axis: Axis, block_bytes: int, threads: int
    ) -> list[LazyBlock]:
        return [
            LazyBlock(lazy.span, 3 * lazy.nbytes, partial(_read_and_rewrite, lazy, rewrite, axis))
            for lazy in source.lazy_blocks(axis, -(-block_bytes // 4), threads)
        ]

    return cut_and_rewrite


def _read_and_rewrite(lazy: LazyBlock, rewrite: Rewrite, axis: Axis) -> Block:
    return rewrite(lazy.read(), axis, lazy.span)


class WholeSource(Source):
    """A source whose blocks are runs of consecutive rows or columns."""

    decoding_bytes = 0  # what reading a block takes beside the block, however small that is

    @abstractmethod
    def indptr(self, axis: Axis, start: int, stop: int) -> np.ndarray:
        """The whole matrix's `indptr[start : stop + 1]` along the axis."""

    @abstractmethod
    def reader(self, axis: Axis, run: slice) -> Callable[[], Block]:
        """A function that reads the run, and that takes no other data with it to a worker."""

    def longest(self, axis: Axis) -> int:
        if axis not in self.axes:
            return super().longest(axis)
        height, step = self.shape[axis], ROWS_CUT_AT_ONCE
        windows = (self.indptr(axis, k, min(k + step, height)) for k in range(0, height, step))
        return max(int(np.diff(indptr).max()) for indptr in windows)

    def lazy_blocks(self, axis: Axis, block_bytes: int, threads: int = 1) -> list[LazyBlock]:
        indptr_of, size = partial(self.indptr, axis), entry_bytes(self.dtype)
        runs = cut_by_windows(indptr_of, self.shape[axis], size, block_bytes, threads)
        return [LazyBlock(run, nbytes, self.reader(axis, run)) for run, nbytes in runs]


class StoreSource(WholeSource):
    def __init__(self, container: Container, values: str | None = None) -> None:
        """`values` names an array with another value for each entry, in the order of the rows."""
        self.container, self._values = container, values
        rows, columns = container.description["shape"]
        self.shape = (rows, columns)
        self.dtype = np.dtype(container.description["dtype"])
        if values is not None:
            self.dtype, self.axes = np.dtype(container.array(values).dtype), (Axis.ROWS,)

    @property
    def nnz(self) -> int:
        return self.container.description["nnz"]

    def fingerprint(self, block_bytes: int) -> str:
        return self.container.fingerprint + (self._values or "")

    def indptr(self, axis: Axis, start: int, stop: int) -> np.ndarray:
        self.container.check_unchanged()
        return MatrixReader.of_store(self.container, axis).indptr(start, stop)

    def reader(self, axis: Axis, run: slice) -> Callable[[], Block]:
        return partial(_read_stored, self.container, self._values, axis, run)


def _read_stored(container: Container, values: str | None, axis: Axis, run: slice) -> Block:
    return MatrixReader.of_store(container, axis, values).block(run.start, run.stop)


class SparseSource(WholeSource):
    """A checked CSR or CSC array without repeated entries. Its blocks are mostly views."""

    def __init__(self, matrix: sp.csr_array | sp.csc_array) -> None:
        self.matrix = matrix
        self.shape, self.dtype = matrix.shape, float_type(matrix.dtype)
        self.axes = (Axis.ROWS if matrix.format == "csr" else Axis.COLUMNS,)

    @property
    def nnz(self) -> int:
        return self.matrix.nnz

    def signature(self) -> object:
        return _signature(self.matrix.data[None])

    def indptr(self, axis: Axis, start: int, stop: int) -> np.ndarray:
        return self.matrix.indptr[start : stop + 1]

    def reader(self, axis: Axis, run: slice) -> Callable[[], Block]:
        indptr = self.indptr(axis, run.start, run.stop)
        entries = slice(indptr[0], indptr[-1])
        indices, values = self.matrix.indices[entries], self.matrix.data[entries]
        return partial(_read_sparse, indptr, indices, values, self.shape[axis.other])


def _read_sparse(indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, width: int) -> Block:
    return Block(
        np.ascontiguousarray(indptr - indptr[0], np.int32),
        np.ascontiguousarray(indices, np.int32),
        np.ascontiguousarray(values, float_type(values.dtype)),
        width,
    )


class DenseSource(WholeSource):
    """A checked dense array, whose zeros count towards block sizes."""

    def __init__(self, array: np.ndarray) -> None:
        self._along = {Axis.ROWS: array, Axis.COLUMNS: array.T}
        self.shape, self.dtype = (array.shape[0], array.shape[1]), float_type(array.dtype)

    @property
    def nnz(self) -> int:
        return self.shape[0] * self.shape[1]

    def signature(self) -> object:
        return _signature(self._along[Axis.ROWS])

    def indptr(self, axis: Axis, start: int, stop: int) -> np.ndarray:
        return np.arange(start, stop + 1) * self.shape[axis.other]

    def reader(self, axis: Axis, run: slice) -> Callable[[], Block]:
        return partial(Block.from_dense, self._along[axis][run])

    def lazy_blocks(self, axis: Axis, block_bytes: int, threads: int = 1) -> list[LazyBlock]:
        lazy_blocks, array = super().lazy_blocks(axis, block_bytes, threads), self._along[axis]
        sample = array[:: 1 + len(array) // 100]
        is_sparse = np.count_nonzero(sample) < _LEAST_DENSITY * sample.size
        if is_sparse or array.shape[1] < _FEWEST_COLUMNS:
            return lazy_blocks
        views = ((lazy, array[lazy.span]) for lazy in lazy_blocks)
        return [
            LazyBlock.dense(lazy.span, lazy.nbytes, partial(ArrayBlock, view), view.nbytes)
            for lazy, view in views
        ]


def _signature(values: np.ndarray) -> tuple[float, float]:
    return values.sum(dtype=float), np.einsum("ij,ij->", values, values, dtype=float)


class RowSubset(Source):
    """Rows of another source, in any order and any number of times, picked as blocks are read."""

    def __init__(self, parent: Source, rows: np.ndarray) -> None:
        if isinstance(parent, RowSubset):
            rows, parent = parent.rows[rows], parent.parent
        assert isinstance(parent, WholeSource)
        self.parent: WholeSource = parent
        self.rows: np.ndarray = rows
        self.shape, self.dtype, self.axes = (rows.size, parent.shape[1]), parent.dtype, parent.axes
        self.is_in_place = parent.is_in_place

    @property
    def nnz(self) -> int:
        return int(self.row_lengths().sum())

    def fingerprint(self, block_bytes: int) -> str:
        rows = hashlib.sha256(np.ascontiguousarray(self.rows, np.int64).data).hexdigest()
        return fingerprint_of([self.parent.fingerprint(block_bytes), rows])

    def cutting_bytes(self, axis: Axis) -> int:
        return 8 * self.shape[axis]

    def row_lengths(self) -> np.ndarray:
        first, indptr = self._span()
        return np.diff(indptr)[self.rows - first]

    def _span(self) -> tuple[int, np.ndarray]:
        """The first row picked, and `indptr` from it to the last."""
        first, last = (int(self.rows.min()), int(self.rows.max())) if self.rows.size else (0, -1)
        return first, self.parent.indptr(Axis.ROWS, first, last + 1)

    def lazy_blocks(self, axis: Axis, block_bytes: int, threads: int = 1) -> list[LazyBlock]:
        block_bytes = -(-block_bytes // 2)  # the parent's block and its picked copy coexist
        if axis is Axis.ROWS:
            return self._row_blocks(block_bytes, threads)
        copies = int(np.bincount(self.rows).max())
        return [
            self._column_block(lazy, copies)
            for lazy in self.parent.lazy_blocks(axis, -(-block_bytes // copies), threads)
        ]

    def _column_block(self, lazy: LazyBlock, copies: int) -> LazyBlock:
        nbytes = lazy.nbytes * copies
        if lazy.read_dense is None:
            return LazyBlock(lazy.span, nbytes, partial(_pick_within, lazy.read, self.rows))
        read = partial(_pick_within_dense, lazy.read_dense, self.rows)
        return LazyBlock.dense(lazy.span, nbytes, read, lazy.dense_bytes * copies)

    def _row_blocks(self, block_bytes: int, threads: int) -> list[LazyBlock]:
        # Blocks follow the store's order, so shuffled rows still cost a single pass.
        first, indptr = self._span()
        order = np.argsort(self.rows, kind="stable")
        stored, size = self.rows[order] - first, entry_bytes(self.dtype)
        picked_indptr = np.concatenate([[0], np.cumsum(np.diff(indptr)[stored])])
        lazy_blocks = []
        for run in cut(indptr, size, block_bytes, threads):
            low, high = np.searchsorted(stored, [run.start, run.stop])
            for part in cut(picked_indptr[low : high + 1], size, 2 * block_bytes):
                picked = slice(low + part.start, low + part.stop)
                rows = stored[picked] + first
                read = self.parent.reader(Axis.ROWS, slice(int(rows[0]), int(rows[-1]) + 1))
                nbytes = run_bytes(picked_indptr, picked, size)
                lazy_blocks.append(
                    LazyBlock(order[picked], nbytes, partial(_pick, read, rows - rows[0]))
                )
        return lazy_blocks


def _pick(read: Callable[[], Block], rows: np.ndarray) -> Block:
    return read().pick(rows)


def _pick_within(read: Callable[[], Block], positions: np.ndarray) -> Block:
    return Block.from_scipy(read().to_scipy()[:, positions])


def _pick_within_dense(read: Callable[[], DenseBlock], positions: np.ndarray) -> DenseBlock:
    return read().within(positions)


def read_whole(source: Source, block_bytes: int) -> sp.csr_array:
    """All of a source's rows in memory, in order."""
    if source.shape[0] == 0:
        return sp.csr_array(source.shape, dtype=source.dtype)
    lazy_blocks = source.lazy_blocks(source.axes[0], block_bytes)
    stacked = sp.vstack([lazy.read().to_scipy() for lazy in lazy_blocks], format="csr")
    if source.axes[0] is Axis.COLUMNS:
        return stacked.T.tocsr()
    positions = np.arange(source.shape[0])
    order = np.concatenate([positions[lazy.span] for lazy in lazy_blocks])
    return stacked if np.array_equal(order, positions) else stacked[np.argsort(order)]
