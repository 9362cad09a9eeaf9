"""Cutting a matrix into blocks of about equal work, without reading its entries.

A row here is a row of a `Block`. In blocks along the columns, it is a column of the matrix.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bigridge.core.block import Block
from bigridge.core.dense_block import AnyBlock, DenseBlock

# The bytes that a row takes beside its entries: its place in `indptr`, and a kernel's temporaries.
ROW_OVERHEAD = 64
# Below this, a block of its own for another thread costs more than it saves.
WORTH_A_THREAD = 2_000_000
ROWS_CUT_AT_ONCE = 2**21

Span = slice | np.ndarray


@dataclass(frozen=True)
class LazyBlock:
    """A block that has not been read yet."""

    span: Span  # the rows or columns of the matrix that the block holds, in the block's order
    nbytes: int  # the most that reading it takes
    read: Callable[[], Block]
    reread: Callable[[], Block] | None = None  # a quicker way, for a block that is not resident
    # If the block can be dense, passes read and keep it so, in this many bytes.
    read_dense: Callable[[], DenseBlock] | None = None
    dense_bytes: int = 0
    round: Any = None  # of an exchange, among whose positions the block's indices count

    @classmethod
    def dense(
        cls, span: Span, nbytes: int, read: Callable[[], DenseBlock], dense_bytes: int
    ) -> "LazyBlock":
        return cls(span, nbytes, partial(_as_block, read), None, read, dense_bytes)

    @property
    def resident_bytes(self) -> int:
        return self.dense_bytes if self.read_dense else self.nbytes

    def read_for_pass(self, *, to_keep: bool) -> AnyBlock:
        return (self.read_dense or (None if to_keep else self.reread) or self.read)()

    @property
    def height(self) -> int:
        span = self.span
        return span.stop - span.start if isinstance(span, slice) else span.size


def _as_block(read: Callable[[], DenseBlock]) -> Block:
    return read().as_block()


def entry_bytes(dtype: np.dtype) -> int:
    return 4 + dtype.itemsize


def cut(
    indptr: np.ndarray,
    entry_size: int,
    block_bytes: int,
    threads: int = 1,
    *,
    row_overhead: int = ROW_OVERHEAD,
) -> list[slice]:
    """Runs of rows of about equal cost, in a number that `threads` divides.

    Rows of real data differ in length by orders of magnitude, so the cuts follow the nonzeros.
    A row is never split: a run is over `block_bytes` by less than its last row.
    """
    n_rows = indptr.size - 1

    def cost_before(row: int) -> int:
        return int(indptr[row] - indptr[0]) * entry_size + row * row_overhead

    total = cost_before(n_rows)
    count = -(-total // block_bytes)
    if total > WORTH_A_THREAD:
        threads = min(threads, total // WORTH_A_THREAD + 1)
        count = -(-count // threads) * threads

    runs, start = [], 0
    while start < n_rows:
        next_multiple = (cost_before(start) * count // total + 1) * total
        stop = bisect_left(range(n_rows), -(-next_multiple // count), start + 1, key=cost_before)
        runs.append(slice(start, stop))
        start = stop
    return runs


def cut_by_windows(
    indptr_of: Callable[[int, int], np.ndarray],
    n_rows: int,
    entry_size: int,
    block_bytes: int,
    threads: int = 1,
    row_overhead: int = ROW_OVERHEAD,
) -> Iterator[tuple[slice, int]]:
    """Each run with its size, from only a part of `indptr` at a time."""
    for first in range(0, n_rows, ROWS_CUT_AT_ONCE):
        indptr = indptr_of(first, min(first + ROWS_CUT_AT_ONCE, n_rows))
        for run in cut(indptr, entry_size, block_bytes, threads, row_overhead=row_overhead):
            yield slice(first + run.start, first + run.stop), run_bytes(indptr, run, entry_size)


def run_bytes(indptr: np.ndarray, run: slice, entry_size: int) -> int:
    """The size of the block that holds a run of rows."""
    return int(indptr[run.stop] - indptr[run.start]) * entry_size + 4 * (run.stop - run.start + 1)
