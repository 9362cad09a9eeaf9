"""An AnnData Zarr store as a source of blocks, read in place along the one axis that it has."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bigridge.core.block import Axis, Block, check_entries, float_type
from bigridge.core.errors import DataError
from bigridge.core.limits import check_shape
from bigridge.engine.plan import LazyBlock
from bigridge.engine.sources import RowSubset, Source, WholeSource
from bigridge.store.anndata import AnnData, Element
from bigridge.store.arrays import CHUNK_LENGTH
from bigridge.store.container import fingerprint_of
from bigridge.store.foreign import Compressed, as_floats
from bigridge.store.foreign_zarr import listing_key


class ForeignSource(WholeSource):
    """It pickles as the arrays' addresses. A dense array can be read along either axis."""

    is_in_place = True

    def __init__(self, stored: AnnData) -> None:
        self.url, self.shape = stored.name, stored.shape
        self.decoding_bytes = 2 * stored.chunk_bytes
        self._matrix = matrix = stored.matrix
        check_shape(self.shape, matrix.name)
        if isinstance(matrix, Compressed):
            self.dtype, self.axes = float_type(matrix.data.dtype), (matrix.axis,)
        else:
            self.dtype = float_type(matrix.dtype)
        self._files = listing_key(matrix.name)

    @property
    def nnz(self) -> int:
        matrix = self._matrix
        return matrix.nnz if isinstance(matrix, Compressed) else self.shape[0] * self.shape[1]

    def fingerprint(self, block_bytes: int) -> str:
        """From the names, sizes and times of the matrix's files, so that it costs no pass."""
        if self._files is None:
            return super().fingerprint(block_bytes)
        return fingerprint_of([self._matrix.name, self._files])

    def indptr(self, axis: Axis, start: int, stop: int) -> np.ndarray:
        matrix = self._matrix
        if listing_key(matrix.name) != self._files:
            raise DataError(f"{matrix.name} was changed after it was opened.\nOpen it again.")
        if not isinstance(matrix, Compressed):
            return np.arange(start, stop + 1) * self.shape[axis.other]
        if axis is matrix.axis:
            return matrix.checked_indptr(matrix.indptr[start : stop + 1], start)
        counts = np.zeros(self.shape[axis] + 1, np.int64)
        for lazy in self.lazy_blocks(matrix.axis, 32 * CHUNK_LENGTH):
            np.add.at(counts[1:], lazy.read().indices, 1)
        return np.cumsum(counts, out=counts)[start : stop + 1]

    def lazy_blocks(self, axis: Axis, block_bytes: int, threads: int = 1) -> list[LazyBlock]:
        require_stored_along(axis, self)
        # Indices and values may be stored wider than a block holds them, and chunks decode whole.
        lazy_blocks = super().lazy_blocks(axis, -(-block_bytes // 2), threads)
        excess = max(0, self.decoding_bytes - block_bytes)
        return [replace(lazy, nbytes=lazy.nbytes + excess) for lazy in lazy_blocks]

    def reader(self, axis: Axis, run: slice) -> Callable[[], Block]:
        require_stored_along(axis, self)
        if isinstance(self._matrix, Compressed):
            return partial(_read_compressed, self._matrix, run)
        return partial(_read_dense_run, self._matrix, axis, run)


def only_axis(source: Source) -> Axis | None:
    """The one axis of a user's file that is read in place, or of some of its rows."""
    return source.axes[0] if source.is_in_place and len(source.axes) == 1 else None


def require_stored_along(axis: Axis, source: Source) -> None:
    """No transposed copy is made of an AnnData store."""
    if isinstance(whole := _whole(source), ForeignSource) and axis not in whole.axes:
        raise DataError(
            f"{whole.url} holds its matrix by {axis.other.name.lower()} only, and this needs it by "
            f"{axis.name.lower()}.\nMake a store that has both with convert (bigridge convert)."
        )


def _whole(source: Source) -> Source:
    return source.parent if isinstance(source, RowSubset) else source


def _read_compressed(matrix: Compressed, run: slice) -> Block:
    indptr = matrix.checked_indptr(matrix.indptr[run.start : run.stop + 1], run.start)
    entries, width = slice(int(indptr[0]), int(indptr[-1])), matrix.shape[matrix.axis.other]
    indptr -= indptr[0]
    # Checked at their stored width, as narrowing could bring an index back inside.
    indices, values = matrix.indices[entries], as_floats(matrix.data[entries])
    _check(Block(indptr, indices, values, width), matrix.axis, run, matrix.name)
    block = Block(indptr.astype(np.int32), np.ascontiguousarray(indices, np.int32), values, width)
    if (csr := block.to_scipy()).has_canonical_format:
        return block
    csr.sum_duplicates()
    return _check(Block.from_scipy(csr), matrix.axis, run, matrix.name)


def _read_dense_run(array: Element, axis: Axis, run: slice) -> Block:
    dense = array[run] if axis is Axis.ROWS else array[:, run].T
    return _check(Block.from_dense(as_floats(dense)), axis, run, array.name)


def _check(block: Block, axis: Axis, run: slice, name: str) -> Block:
    origin = (run.start, 0) if axis is Axis.ROWS else (0, run.start)
    check_entries(*block.arrays, width=block.width, axis=axis, origin=origin, name=name)
    return block
