"""The engine: runs a kernel over every block of a matrix as one Dask graph.

A kernel is a plain function of a block. Its other arguments are either the same for every block,
or `ByLine` arrays, of which each block gets the part for its own lines. A kernel that pairs its
block with others is given their `Pieces`, and reads them itself.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from bigridge.core.block import Axis, Block
from bigridge.core.memory import MemoryBudget
from bigridge.engine.cluster import sealed
from bigridge.engine.graphs import FAN_IN, Build, Graph, Key, Traffic, new_keys
from bigridge.engine.plan import Piece
from bigridge.engine.schedulers import active_scheduler
from bigridge.engine.shares import (
    Kernel,
    Out,
    PerBlock,
    Receive,
    Share,
    add,
    collect_share,
    place,
    sum_share,
)
from bigridge.engine.sources import Source
from bigridge.engine.temporary import readable_along

# With no more shares than this on a cluster, the client gives each its inputs and adds their sums.
# Tasks for that would only put more messages, one after another, into every pass.
_FEW_SHARES = 2

# Rewrites a block as it is read, given the axis and the lines that it holds. Its size may triple.
Rewrite = Callable[[Block, Axis, Any], Block]
# Cuts a source along an axis, given the size of a block and the number of threads.
Cut = Callable[[Source, Axis, int, int], list[Piece]]


@dataclass(eq=False)
class ByLine:
    """An array whose last axis follows the lines, cut up and kept beside the blocks."""

    array: np.ndarray


class Pieces(list[Piece]):
    """Blocks for a kernel to read."""


# Stands for the very pieces that the pass runs over, which change when workers come or go.
OWN_PIECES = Pieces()


class Engine:
    """One job's access to a matrix. It counts the passes, and keeps blocks resident."""

    def __init__(self, source: Source, budget: MemoryBudget) -> None:
        self.budget, self.shape, self.passes = budget, source.shape, 0
        self.source, self.nonzeros_read = source, 0  # over all passes
        self._sources: dict[Axis, Source] = {}
        self._cut: Cut = lambda source, *arguments: source.pieces(*arguments)
        self._blocks: dict[Axis, Blocks] = {}

    def along(self, axis: Axis) -> "Blocks":
        """The blocks along one axis, in place of any along the other."""
        return self._along(axis)[0]

    def along_both(self) -> list["Blocks"]:
        """The rows and the columns, for work that alternates. Each gets half of the spare room."""
        return self._along(*Axis)

    def _along(self, *axes: Axis) -> list["Blocks"]:
        if tuple(self._blocks) != axes:
            self.release()
            self._blocks = {
                axis: Blocks(self, self.source_along(axis), axis, self._cut, 1 / len(axes))
                for axis in axes
            }
        return list(self._blocks.values())

    def source_along(self, axis: Axis) -> Source:
        """The source, or a transposed copy that is made once."""
        if axis not in self._sources:
            self._sources[axis] = readable_along(axis, self.source, self.budget)
        return self._sources[axis]

    def can_read(self, axis: Axis) -> bool:
        """Whether blocks along the axis are to be had without making a transposed copy."""
        return axis in self.source.axes or axis in self._sources

    def cut_by(self, cut: Cut) -> None:
        self._cut = cut
        self.release()

    def rewrite_blocks(self, rewrite: Rewrite) -> None:
        self.cut_by(partial(_rewritten_pieces, rewrite))

    def release(self) -> None:
        """Give up resident blocks. The next pass plans afresh, on the scheduler then active."""
        for blocks in self._blocks.values():
            blocks.close()
        self._blocks = {}


class Blocks:
    """A matrix B whose lines are the engine's rows, or its columns, dealt out to threads."""

    def __init__(
        self, engine: Engine, source: Source, axis: Axis, cut: Cut, portion: float
    ) -> None:
        self._engine, self._budget, self.axis = engine, engine.budget, axis
        self.n_lines, self.width = source.shape[axis], source.shape[axis.other]
        self._source, self._cut, self._portion = source, cut, portion
        self.nnz = source.nnz
        self._reserved: tuple[int, bool] | None = None
        self._deal()

    def _deal(self) -> None:
        """Cut the matrix for the threads that there are now, and give each its share."""
        self._scheduler = active_scheduler(self._budget, self._portion)
        threads, block_bytes = self._scheduler.threads, self._scheduler.block_bytes
        if self._scheduler.shares_memory:
            # Each thread sums into vectors of its own, which must not crowd out the solver's.
            threads = max(1, min(threads, self._budget.free // (12 * 8 * self.width)))

        self._budget.require(8 * self.n_lines, "Cutting the matrix into blocks")
        self.pieces = pieces = Pieces(self._cut(self._source, self.axis, block_bytes, threads))
        self._dealt = [pieces[i::threads] for i in range(min(threads, len(pieces)))]
        self._scheduler.deal([Share(own) for own in self._dealt])
        self._parts: WeakKeyDictionary[ByLine, list[Any]] = WeakKeyDictionary()
        if self._reserved is not None:
            self._scheduler.allow(self._reserved[0], resident=self._reserved[1])

        self._lines_at_once = len(self._dealt) * max(piece.n_lines for piece in pieces)

        # A line longer than a block cannot be split, so its excess comes out of the workspace.
        excess = max(0, max(piece.nbytes for piece in pieces) - 2 * block_bytes)
        self._excess_bytes = 2 * excess * len(self._dealt)

    @property
    def is_remote(self) -> bool:
        """Whether a pass's arguments and results are copied to and from other processes."""
        return not self._scheduler.shares_memory

    @property
    def sums_held(self) -> int:
        """How many arrays of a sum's shape this process holds at once."""
        return len(self._dealt) + 1 if self._scheduler.shares_memory else 3

    def collect_bytes(self, count: int) -> int:
        """The memory that collecting `count` values a line takes, beside the result."""
        lines = self._lines_at_once if self._scheduler.shares_memory else self.n_lines
        return 8 * count * lines

    @property
    def room(self) -> int:
        """The most workspace that can be reserved."""
        return self._budget.free - self._excess_bytes

    def reserve(self, nbytes: float, purpose: str, *, resident: bool = True) -> None:
        """Make room for `nbytes` of workspace, in place of the last reservation.

        What is left keeps blocks resident. With `resident=False`, as before a last pass, blocks
        that are not in memory yet are not brought in.
        """
        self._budget.require(nbytes + self._excess_bytes, purpose)
        self._reserved = self.room - int(nbytes), resident
        self._scheduler.allow(self._reserved[0], resident=resident)

    def by_line(self, array: np.ndarray | None) -> ByLine | None:
        return None if array is None else ByLine(array)

    def sum(self, name: str, kernel: Kernel, shape: tuple[int, ...], *arguments: Any) -> np.ndarray:
        """One pass in which `kernel(block, total, *arguments)` adds to a total of this shape."""

        def build(stop: Event | None) -> tuple[Graph, list[Key]]:
            graph, keys = self._graph(name, partial(sum_share, kernel, shape, stop), arguments)
            while len(keys) > (_FEW_SHARES if self.is_remote else 1):
                groups = [keys[i : i + FAN_IN] for i in range(0, len(keys), FAN_IN)]
                keys = new_keys("add", len(groups))
                for key, group in zip(keys, groups, strict=True):
                    graph[key] = Task(key, add, *map(TaskRef, group))
            return graph, keys

        totals = self._run(build, arguments, 8 * math.prod(shape))
        return totals[0] if len(totals) == 1 else add(*totals)

    def collect(self, name: str, kernel: Kernel, out: Out, *arguments: Any) -> Out:
        """One pass that sets `out[..., lines] = kernel(block, *arguments)`, or a tuple of such."""
        nbytes = sum(whole.nbytes for whole in out) if isinstance(out, tuple) else out.nbytes
        self.each(name, kernel, partial(place, out), nbytes, *arguments)
        return out

    def each(
        self, name: str, kernel: Kernel, receive: Receive, nbytes: float, *arguments: Any
    ) -> None:
        """One pass that calls `receive(lines, kernel(block, *arguments))`, from any thread.

        `nbytes` bounds the results, all together.
        """
        at_hand = receive if self._scheduler.shares_memory else None

        def build(stop: Event | None) -> tuple[Graph, list[Key]]:
            return self._graph(name, partial(collect_share, kernel, at_hand, stop), arguments)

        for results in self._run(build, arguments, int(nbytes) // len(self._dealt)):
            for lines, result in results:
                receive(lines, result)

    def close(self) -> None:
        self._parts.clear()
        self._scheduler.close()

    def _run(self, build: Build, arguments: tuple[Any, ...], returned: int) -> list[Any]:
        if self._scheduler.has_changed():
            self.close()
            self._deal()
        sent = sum(item.nbytes for item in arguments if isinstance(item, np.ndarray))
        by_line = sum(item.array.nbytes for item in arguments if isinstance(item, ByLine))
        self._scheduler.prepare(Traffic(sent + by_line // len(self._dealt), returned))
        self._engine.passes += 1
        self._engine.nonzeros_read += self.nnz
        return self._scheduler.run(build)

    def _parts_of(self, by_line: ByLine) -> list[Any]:
        if by_line not in self._parts:
            array = by_line.array
            parts = [PerBlock(array[..., piece.lines] for piece in own) for own in self._dealt]
            self._parts[by_line] = self._scheduler.keep(parts)
        return self._parts[by_line]

    def _graph(
        self, name: str, task: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> tuple[Graph, list[Key]]:
        graph: Graph = {}
        columns: list[list[Any]] = [shares := self._scheduler.shares]
        passes_on = self.is_remote and len(shares) > _FEW_SHARES
        for key, argument in zip(new_keys("input", len(arguments)), arguments, strict=True):
            if isinstance(argument, ByLine):
                columns.append(self._parts_of(argument))
                continue
            argument = self.pieces if argument is OWN_PIECES else argument
            is_sealed = self.is_remote and isinstance(argument, Pieces)
            node = partial(sealed if is_sealed else DataNode, value=argument)
            if passes_on and isinstance(argument, np.ndarray | Pieces):
                graph[key] = node(key)  # sent once, and from there to the other workers
                columns.append([TaskRef(key)] * len(shares))
            else:
                columns.append([node(None)] * len(shares))
        keys = new_keys(name, len(shares))
        for key, inputs in zip(keys, zip(*columns, strict=True), strict=True):
            graph[key] = Task(key, task, *inputs)
        return graph, keys


def _rewritten_pieces(
    rewrite: Rewrite, source: Source, axis: Axis, block_bytes: int, threads: int
) -> list[Piece]:
    return [
        Piece(piece.lines, 3 * piece.nbytes, partial(_read_and_rewrite, piece, rewrite, axis))
        for piece in source.pieces(axis, -(-block_bytes // 4), threads)
    ]


def _read_and_rewrite(piece: Piece, rewrite: Rewrite, axis: Axis) -> Block:
    return rewrite(piece.read(), axis, piece.lines)
