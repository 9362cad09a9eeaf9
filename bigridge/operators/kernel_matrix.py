"""Passes over a kernel matrix K, whose tiles are computed as they are needed and then dropped.

A task pairs its own block of rows with the other side's. It is given those unread, and
reads for itself, so a stored matrix never travels through the client.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bigridge.core import checkpoint, progress
from bigridge.core.block import Axis, Block
from bigridge.core.limits import check_scale
from bigridge.engine.passes import THESE_BLOCKS, Engine, LazyBlocks
from bigridge.engine.plan import LINE_BYTES, LazyBlock
from bigridge.engine.sources import Source
from bigridge.engine.temporary import readable_along
from bigridge.kernels.pairs import row_squares
from bigridge.operators.kernel_tiles import PANEL_ROWS, KernelFunction, Panel, tile_rows

_BLOCK_SHARE = 4  # a task holds two blocks, and their panels
_SAMPLED_ROWS = 128  # from which the layout is chosen
_PICKED_ENTRY_BYTES = 16


def _fine_pieces(source: Source, axis: Axis, block_bytes: int, threads: int = 1) -> list[LazyBlock]:
    """For work that costs far more than reading: even a small matrix is shared among threads."""
    lazy_blocks = source.lazy_blocks(axis, -(-block_bytes // _BLOCK_SHARE), threads)
    wanted = min(threads, source.shape[0] // PANEL_ROWS)
    if len(lazy_blocks) < wanted:
        nbytes = sum(lazy.nbytes for lazy in lazy_blocks) + LINE_BYTES * source.shape[0]
        return source.lazy_blocks(axis, -(-nbytes // wanted))
    return lazy_blocks


class KernelPasses:
    """What passes of a kernel function share: the blocks, and the memory of their tasks."""

    def __init__(self, engine: Engine, function: KernelFunction) -> None:
        engine.cut_by(_fine_pieces)
        self.function, self.budget, self.blocks = function, engine.budget, engine.along(Axis.ROWS)
        self.size = self.blocks.height

    @property
    def local_tasks(self) -> int:
        """How many tasks run at once in this process."""
        return 0 if self.blocks.is_remote else self.blocks.sums_held - 1

    def task_bytes(self, width: int = PANEL_ROWS, others: list[LazyBlock] | None = None) -> int:
        """The memory that running tasks take for panels, and for tiles of this width."""
        panels = sum(
            max(self.function.panel_bytes(lazy.height, lazy.nbytes) for lazy in side)
            for side in (self.blocks.lazy_blocks, others or self.blocks.lazy_blocks)
        )
        return self.local_tasks * (panels + 3 * 8 * width * tile_rows(width))

    def times_other(self, rows: Source, vectors: np.ndarray) -> np.ndarray:
        """Σⱼ vⱼ k(x, zⱼ) for each v and each row x, where z are some other rows."""
        rows = readable_along(Axis.ROWS, rows, self.budget)
        others = LazyBlocks(_fine_pieces(rows, Axis.ROWS, self.budget.block_bytes))
        nbytes = 2 * vectors.nbytes + 8 * len(vectors) * self.size
        nbytes += self.blocks.collect_bytes(len(vectors)) + self.task_bytes(others=others)
        self.blocks.reserve(nbytes, "Predicting", resident=False)
        out = np.empty((len(vectors), self.size))
        return self.blocks.collect("kernel-predict", _times, out, self.function, others, vectors)


@checkpoint.record
class RowSizes(NamedTuple):
    lengths: np.ndarray  # in stored entries
    diagonal: np.ndarray  # of K


class KernelMatrix(KernelPasses):
    """K between a matrix's own rows. Building it takes two passes."""

    def __init__(self, engine: Engine, function: KernelFunction) -> None:
        super().__init__(engine, function)
        self.budget.hold(3 * 8 * self.size, "Measuring the rows")
        self._lengths, self.diagonal = checkpoint.remembered("row sizes", self._measure)
        self._positions = self.blocks.sliced(np.arange(self.size))
        self.function = checkpoint.remembered("layout", self._lay_out)

    def _measure(self) -> RowSizes:
        progress.report("Measuring rows", None)
        self.blocks.reserve(8 * self.size + self.blocks.collect_bytes(2), "Measuring the rows")
        out = np.empty(self.size, np.int64), np.empty(self.size)
        lengths, squares = self.blocks.collect("row-sizes", _row_sizes, out)
        check_scale(np.sqrt(squares.max()), f"X, row {squares.argmax()}")
        diagonal = self.function.diagonal(squares)
        check_scale(np.sqrt(diagonal.max()), f"The kernel at row {diagonal.argmax()} of X")
        return RowSizes(lengths, diagonal)

    def _lay_out(self) -> KernelFunction:
        def needed(rows: np.ndarray) -> int:
            # The dense part has at most four values an entry, and is copied for the medians.
            return self.picked_bytes(rows) + 2 * 4 * 8 * int(self._lengths[rows].sum())

        rows = np.arange(0, self.size, -(-self.size // _SAMPLED_ROWS))
        while rows.size > 1 and needed(rows) > self.blocks.free_bytes:
            rows = rows[::2]
        self.blocks.reserve(needed(rows), "Sampling the rows")
        return self.function.suited_to(self.pick(rows))

    def longest_rows(self, count: int) -> np.ndarray:
        return np.argpartition(self._lengths, -count)[-count:]

    def picked_bytes(self, rows: np.ndarray) -> int:
        """The memory of picking these rows, and of their panel."""
        nbytes = _PICKED_ENTRY_BYTES * int(self._lengths[rows].sum())
        return nbytes * self.blocks.sums_held + self.function.panel_bytes(rows.size, nbytes)

    def pick(self, rows: np.ndarray) -> Block:
        """Some distinct rows, in rising order, in one pass."""
        indptr = np.concatenate([[0], np.cumsum(self._lengths[rows])])
        shape = (2, int(indptr[-1]))
        indices, values = self.blocks.sum(
            "pick-rows", _add_rows, shape, self._positions, rows, indptr
        )
        return Block(
            indptr.astype(np.int32), indices.astype(np.int32), values.copy(), self.blocks.width
        )

    def rows(self, rows: np.ndarray, out: np.ndarray) -> None:
        """Set `out` to some of K's rows, in two passes."""
        picked = self.function.panel(self.pick(rows))
        self.blocks.collect("kernel-rows", _against, out, self.function, picked)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """K v for each v, in one pass, which computes half of the tiles."""
        arguments = self._positions, self.function, THESE_BLOCKS, vectors
        return self.blocks.sum("kernel-product", _add_symmetric_product, vectors.shape, *arguments)


def _row_sizes(block: Block) -> tuple[np.ndarray, np.ndarray]:
    return np.diff(block.indptr), row_squares(block.indptr, block.values)


def _add_rows(
    block: Block, total: np.ndarray, positions: np.ndarray, rows: np.ndarray, indptr: np.ndarray
) -> None:
    _, lines, slots = np.intersect1d(positions, rows, assume_unique=True, return_indices=True)
    for line, slot in zip(lines, slots, strict=True):
        entries = slice(block.indptr[line], block.indptr[line + 1])
        total[:, indptr[slot] : indptr[slot + 1]] = block.indices[entries], block.values[entries]


def _against(block: Block, function: KernelFunction, picked: Panel) -> np.ndarray:
    out = np.empty((len(picked.dense), block.height))
    for lines, tile in function.tiles(block, picked):
        out[:, lines] = tile.T
    return out


def _read_panels(
    function: KernelFunction, lazy_blocks: list[LazyBlock]
) -> Iterator[tuple[np.ndarray, Panel]]:
    """Each panel of the blocks, after its rows' positions in the matrix."""
    for lazy in lazy_blocks:
        positions = np.r_[lazy.span]
        for panel in function.panels(lazy.read()):
            yield positions[panel.lines], panel


def _times(
    block: Block, function: KernelFunction, others: list[LazyBlock], vectors: np.ndarray
) -> np.ndarray:
    out, own = np.zeros((len(vectors), block.height)), list(function.panels(block))
    for columns, other in _read_panels(function, others):
        for panel in own:
            out[:, panel.lines] += vectors[:, columns] @ function.tile(other, panel)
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
    own = [(positions[panel.lines], panel) for panel in function.panels(block)]
    for columns, other in _read_panels(function, lazy_blocks):
        for rows, panel in own:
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
