"""Passes over a kernel matrix K, whose tiles are computed as they are needed and then dropped.

A task pairs its block of rows with all the others. It is given those unread, and reads them itself,
so a stored matrix never travels through the client.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bigridge.core.block import Axis, Block
from bigridge.core.limits import check_scale
from bigridge.engine.passes import THESE_BLOCKS, Blocks, LazyBlocks, Sliced
from bigridge.engine.plan import ROW_OVERHEAD, LazyBlock
from bigridge.engine.sources import Source
from bigridge.operators.kernel_tiles import PANEL_ROWS, KernelFunction, Panel

_FINENESS = 4  # a task holds two blocks, and their panels


def fine_blocks(source: Source, axis: Axis, block_bytes: int, threads: int = 1) -> list[LazyBlock]:
    """For work that costs far more than reading: even a small matrix is shared among threads."""
    lazy_blocks = source.lazy_blocks(axis, -(-block_bytes // _FINENESS), threads)
    wanted = min(threads, source.shape[0] // PANEL_ROWS)
    if len(lazy_blocks) < wanted:
        nbytes = sum(lazy.nbytes for lazy in lazy_blocks) + ROW_OVERHEAD * source.shape[0]
        return source.lazy_blocks(axis, -(-nbytes // wanted))
    return lazy_blocks


class RowSizes(NamedTuple):
    lengths: np.ndarray  # in stored entries
    diagonal: np.ndarray  # of K


def measure_rows(blocks: Blocks, function: KernelFunction) -> RowSizes:
    out = np.empty(blocks.height, np.int64), np.empty(blocks.height)
    lengths, squares = blocks.collect("row-sizes", _row_sizes, out, function)
    check_scale(np.sqrt(squares.max()), f"X, row {squares.argmax()}")
    diagonal = function.diagonal(squares)
    check_scale(np.sqrt(diagonal.max()), f"The kernel at row {diagonal.argmax()} of X")
    return RowSizes(lengths, diagonal)


def times_other(
    blocks: Blocks, function: KernelFunction, others: list[LazyBlock], vectors: np.ndarray
) -> np.ndarray:
    """Σⱼ vⱼ k(x, zⱼ) for each v and each row x, where z are some other rows."""
    out = np.empty((len(vectors), blocks.height))
    return blocks.collect("kernel-predict", _times, out, function, LazyBlocks(others), vectors)


@dataclass(frozen=True)
class KernelMatrix:
    """K between the rows of some blocks, which `fine_blocks` has cut."""

    blocks: Blocks
    function: KernelFunction
    lengths: np.ndarray
    diagonal: np.ndarray

    @property
    def size(self) -> int:
        return self.blocks.height

    @cached_property
    def _positions(self) -> Sliced:
        return Sliced(np.arange(self.size))

    def pick(self, rows: np.ndarray) -> Block:
        """Some distinct rows of X, in rising order, in one pass."""
        indptr = np.concatenate([[0], np.cumsum(self.lengths[rows])])
        shape, arguments = (2, int(indptr[-1])), (self._positions, rows, indptr)
        indices, values = self.blocks.sum("pick-rows", _add_rows, shape, *arguments)
        arrays = indptr.astype(np.int32), indices.astype(np.int32), values.copy()
        return Block(*arrays, self.blocks.width)

    def rows(self, rows: np.ndarray, out: np.ndarray) -> None:
        """Set `out` to some of K's rows, in two passes."""
        picked = self.function.panel(self.pick(rows))
        self.blocks.collect("kernel-rows", _against, out, self.function, picked)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """K v for each v, in one pass, which computes half of the tiles."""
        arguments = self._positions, self.function, THESE_BLOCKS, vectors
        return self.blocks.sum("kernel-product", _add_symmetric_product, vectors.shape, *arguments)


def _row_sizes(block: Block, function: KernelFunction) -> tuple[np.ndarray, np.ndarray]:
    squares = [panel.squares for panel in function.panels(block)]
    return np.diff(block.indptr), np.concatenate(squares)


def _add_rows(
    block: Block, total: np.ndarray, positions: np.ndarray, rows: np.ndarray, indptr: np.ndarray
) -> None:
    _, places, slots = np.intersect1d(positions, rows, assume_unique=True, return_indices=True)
    for place, slot in zip(places, slots, strict=True):
        entries = slice(block.indptr[place], block.indptr[place + 1])
        total[:, indptr[slot] : indptr[slot + 1]] = block.indices[entries], block.values[entries]


def _against(block: Block, function: KernelFunction, picked: Panel) -> np.ndarray:
    out = np.empty((len(picked.dense), block.height))
    for span, tile in function.tiles(block, picked):
        out[:, span] = tile.T
    return out


def _read_panels(
    function: KernelFunction, lazy_blocks: list[LazyBlock]
) -> Iterator[tuple[np.ndarray, Panel]]:
    """Each panel of the blocks, after its rows' positions in the matrix."""
    for lazy in lazy_blocks:
        positions = np.r_[lazy.span]
        for panel in function.panels(lazy.read()):
            yield positions[panel.span], panel


def _times(
    block: Block, function: KernelFunction, others: list[LazyBlock], vectors: np.ndarray
) -> np.ndarray:
    out, panels = np.zeros((len(vectors), block.height)), list(function.panels(block))
    for columns, other in _read_panels(function, others):
        for panel in panels:
            out[:, panel.span] += vectors[:, columns] @ function.tile(other, panel)
    return out


def _add_symmetric_product(
    block: Block,
    total: np.ndarray,
    positions: np.ndarray,
    function: KernelFunction,
    lazy_blocks: list[LazyBlock],
    vectors: np.ndarray,
) -> None:
    """`lazy_blocks` are cut as the blocks are, so every task sees the same panels."""
    panels = [(positions[panel.span], panel) for panel in function.panels(block)]
    for columns, other in _read_panels(function, lazy_blocks):
        for rows, panel in panels:
            if rows[0] == columns[0]:
                total[:, rows] += vectors[:, rows] @ function.tile(panel, panel)
            elif _takes_the_pair(int(rows[0]), int(columns[0])):
                tile = function.tile(panel, other)
                total[:, columns] += vectors[:, rows] @ tile
                total[:, rows] += vectors[:, columns] @ tile.T


def _takes_the_pair(first_row: int, other_first_row: int) -> bool:
    """True for one panel of any two. A chequerboard, unlike a triangle, gives tasks equal work."""
    is_odd = (first_row // PANEL_ROWS + other_first_row // PANEL_ROWS) % 2 == 1
    return is_odd == (first_row < other_first_row)
