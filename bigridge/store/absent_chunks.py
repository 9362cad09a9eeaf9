"""Which absent chunks of another tool's Zarr array are zeros, as a sound array could lack them."""

from collections.abc import Callable

import numpy as np
import zarr

from bigridge.store.arrays import CHUNK_LENGTH
from bigridge.store.foreign import Compressed
from bigridge.store.foreign_zarr import Chunk, chunk_shape, chunks_of

# From an array and its absent chunks, in order, to those of them that are zeros.
Rule = Callable[[zarr.Array, list[Chunk]], list[Chunk]]


def any_of(array: zarr.Array, absent: list[Chunk]) -> list[Chunk]:
    return absent


def unless_all(array: zarr.Array, absent: list[Chunk]) -> list[Chunk]:
    """Nobody fits a matrix or a column of nothing but zeros, so its chunks have been lost."""
    return absent if len(absent) < len(chunks_of(array)) else []


def of_indptr(matrix: Compressed, array: zarr.Array, absent: list[Chunk]) -> list[Chunk]:
    """Zeros stand for empty rows at the start.

    If those were lost instead, the next row is given all their entries, whose columns do not rise.
    """
    leading: list[Chunk] = [chunk for position, chunk in enumerate(absent) if chunk == (position,)]
    if (zeros := len(leading) * chunk_shape(array)[0]) >= array.shape[0]:
        return leading if matrix.nnz == 0 else []
    length = int(matrix.indptr[zeros : zeros + 1][0])
    if length > matrix.shape[matrix.axis.other]:
        return []
    columns = matrix.indices[:length]
    return leading if (columns[1:] > columns[:-1]).all() else []


def of_indices(matrix: Compressed, array: zarr.Array, absent: list[Chunk]) -> list[Chunk]:
    """Only a row's first entry can be in column 0, so each entry of such a chunk starts a row."""
    size, count = chunk_shape(array)[0], len(chunks_of(array))
    row_starts = np.zeros(count, np.int64)
    for row in range(0, matrix.shape[matrix.axis], CHUNK_LENGTH):
        indptr = matrix.indptr[row : row + CHUNK_LENGTH + 1].astype(np.int64)
        starts = indptr[:-1][np.diff(indptr) > 0]
        row_starts += np.bincount(np.clip(starts // size, 0, count - 1), minlength=count)
    return [(i,) for (i,) in absent if row_starts[i] == min(size, matrix.nnz - i * size)]
