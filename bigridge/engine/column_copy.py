"""A few of a matrix's columns as a matrix of their own, for work that reads them many times.

Each block of the copy is made from a block of rows, by the thread or worker that will use it. If it
cannot stay in memory it goes to a scratch file there, so the matrix itself is read only once.
"""

import os
import tempfile
import weakref
from collections.abc import Callable
from functools import cached_property, partial
from io import BufferedRandom
from threading import Lock

import numpy as np

from bigridge.core.block import Axis, Block
from bigridge.engine.plan import WORTH_A_THREAD, LazyBlock, entry_bytes
from bigridge.engine.scratch import naming_full_scratch
from bigridge.engine.sources import Cut, Source
from bigridge.engine.workers import local_scratch
from bigridge.kernels.selection import fill_table, select_columns

_CACHED_ROWS = 2**15


def selected(block: Block, columns: np.ndarray) -> Block:
    """B[:, columns]."""
    # A table that is nearly empty spares most branches, for as long as it fits in the cache.
    rows = max(2 * columns.size, min(16 * columns.size, _CACHED_ROWS), 2)
    table = np.empty((1 << (rows - 1).bit_length(), 2), np.int32)
    fill_table(np.array(columns, np.int32), table)
    return Block(*select_columns(*block.arrays, table), columns.size)


class ColumnCopy(Source):
    """X[:, columns], where X is what `cut` makes of the parent. Its sizes are estimates."""

    axes = (Axis.ROWS,)

    def __init__(self, parent: Source, cut: Cut, columns: np.ndarray, nnz: int) -> None:
        self._parent, self._cut, self._columns, self._nnz = parent, cut, columns, nnz
        self.shape, self.dtype = (parent.shape[0], columns.size), parent.dtype

    @property
    def nnz(self) -> int:
        return self._nnz

    def lazy_blocks(self, axis: Axis, block_bytes: int, threads: int = 1) -> list[LazyBlock]:
        nbytes = self.nnz * entry_bytes(self.dtype) + 4 * self.shape[0]
        threads = threads if nbytes > 2 * WORTH_A_THREAD else 1
        originals = self._cut(self._parent, axis, block_bytes, threads)
        fraction = nbytes / sum(lazy.nbytes for lazy in originals)
        spills, copies = [Spill() for _ in range(threads)], []
        for index, lazy in enumerate(originals):
            read = partial(_read_selected, lazy.read, self._columns)
            reread = partial(spills[index % threads].read, index, read)
            copies.append(LazyBlock(lazy.span, int(fraction * lazy.nbytes), read, reread))
        return copies


def _read_selected(read: Callable[[], Block], columns: np.ndarray) -> Block:
    return selected(read(), columns)


class Spill:
    """Blocks in a file that has no name, and so ends with its process. A pickled one is empty."""

    def __init__(self) -> None:
        self._lock = Lock()
        # For each block: where it starts, its arrays' sizes and types, and its width.
        self._contents: dict[int, tuple[int, list[tuple[int, np.dtype]], int]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Spill, ()

    def read(self, index: int, first_read: Callable[[], Block]) -> Block:
        with self._lock, naming_full_scratch(local_scratch()):
            file = self._file
            if index in self._contents:
                start, layout, width = self._contents[index]
                file.seek(start)
                indptr, indices, values = arrays = [np.empty(*array) for array in layout]
                for array in arrays:
                    file.readinto(array.data)
                return Block(indptr, indices, values, width)
            block, start = first_read(), file.seek(0, os.SEEK_END)
            file.writelines(array.data for array in block.arrays)
            layout = [(array.size, array.dtype) for array in block.arrays]
            self._contents[index] = start, layout, block.width
            return block

    @cached_property
    def _file(self) -> BufferedRandom:
        file = tempfile.TemporaryFile(dir=local_scratch())  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file
