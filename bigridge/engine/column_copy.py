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
from bigridge.kernels.selection import select_columns


def slots_of(columns: np.ndarray, n_columns: int) -> np.ndarray:
    """Each column's position among the given ones, or −1."""
    slots = np.full(n_columns, -1, np.min_scalar_type(-columns.size - 1))
    slots[columns] = np.arange(columns.size)
    return slots


def selected(block: Block, slots: np.ndarray, width: int) -> Block:
    return Block(*select_columns(*block.arrays, slots), width)


class ColumnCopy(Source):
    """X[:, columns], where X is what `cut` makes of the parent. Its sizes are estimates."""

    axes = (Axis.ROWS,)

    def __init__(self, parent: Source, cut: Cut, columns: np.ndarray, nnz: int) -> None:
        self._parent, self._cut, self._nnz = parent, cut, nnz
        self._slots = slots_of(columns, parent.shape[1])
        self.shape, self.dtype = (parent.shape[0], columns.size), parent.dtype

    @property
    def nnz(self) -> int:
        return self._nnz

    def lazy_blocks(self, axis: Axis, block_bytes: int, threads: int = 1) -> list[LazyBlock]:
        nbytes = self.nnz * entry_bytes(self.dtype) + 4 * self.shape[0]
        threads = threads if nbytes > 2 * WORTH_A_THREAD else 1
        originals = self._cut(self._parent, axis, block_bytes, threads)
        fraction = nbytes / sum(lazy.nbytes for lazy in originals)
        spills, copies = [_Spill() for _ in range(threads)], []
        for index, lazy in enumerate(originals):
            read = partial(_read_selected, lazy.read, self._slots, self.shape[1])
            reread = partial(spills[index % threads].read, index, read)
            copies.append(LazyBlock(lazy.span, int(fraction * lazy.nbytes), read, reread))
        return copies


def _read_selected(read: Callable[[], Block], slots: np.ndarray, width: int) -> Block:
    return selected(read(), slots, width)


class _Spill:
    """Blocks in a file that has no name, and so ends with its process. A pickled one is empty."""

    def __init__(self) -> None:
        self._lock = Lock()
        # For each block: where it starts, its arrays' sizes and types, and its width.
        self._contents: dict[int, tuple[int, list[tuple[int, np.dtype]], int]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Spill, ()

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
