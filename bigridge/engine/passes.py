"""The engine: runs a kernel over every block of a matrix as one Dask graph.

A kernel is a plain function of a block. Its other arguments are either the same for every block,
or `Sliced` arrays, of which each block gets the part for its own span. A kernel that pairs its
block with others is given their `LazyBlocks`, and reads them itself.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from threading import Event
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from bigridge.core.block import Axis
from bigridge.core.errors import MemoryLimitError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.cluster import sealed
from bigridge.engine.column_copy import ColumnCopy
from bigridge.engine.graphs import FAN_IN, Build, Graph, Key, Traffic, new_keys
from bigridge.engine.keeper import Keeper
from bigridge.engine.partitions import (
    Kernel,
    Out,
    Partition,
    PerBlock,
    Receive,
    add,
    collect_partition,
    place,
    sum_partition,
)
from bigridge.engine.plan import LazyBlock
from bigridge.engine.schedulers import active_scheduler
from bigridge.engine.sources import Cut, Source, as_stored
from bigridge.engine.temporary import readable_along
from bigridge.engine.vec import Vec
from bigridge.store.stored_array import StoredArray

# With so few partitions on a cluster, the client gives each its inputs and adds their sums. Tasks
# for that would only put more messages, one after another, into every pass.
_FEW_PARTITIONS = 2


@dataclass(eq=False)
class Sliced:
    """An array whose last axis follows the rows of B. It is cut up and kept beside the blocks.

    If it is a `Vec`, each task reads its own parts.
    """

    array: Any


def sliced(array: np.ndarray | Vec | None) -> Sliced | None:
    return None if array is None else Sliced(array)


class LazyBlocks(list[LazyBlock]):
    """Blocks for a kernel to read."""


# Stands for the very blocks that the pass runs over, which change when workers come or go.
THESE_BLOCKS = LazyBlocks()


class Engine:
    """One job's access to a matrix. It counts the passes, and keeps blocks resident."""

    def __init__(self, source: Source, budget: MemoryBudget, *, is_local: bool = False) -> None:
        """If it `is_local`, its passes stay in this process even where a cluster is active."""
        self.budget, self.shape, self.passes, self.is_local = budget, source.shape, 0, is_local
        self.source, self.nonzeros_read = source, 0  # over all passes
        self._sources: dict[Axis, Source] = {}
        self._blocks: dict[tuple[Axis, Cut], Blocks] = {}

    @cached_property
    def keeper(self) -> Keeper:
        """Of the job's split arrays."""
        return Keeper(self.budget)

    def along(self, axis: Axis, cut: Cut = as_stored) -> "Blocks":
        """The blocks along one axis. Any others that are resident make way for them."""
        return self._along((axis, cut))[0]

    def along_either(self) -> "Blocks":
        """The rows, unless those would take a transposed copy."""
        return self.along(Axis.ROWS if self.can_read(Axis.ROWS) else Axis.COLUMNS)

    def along_both(self) -> list["Blocks"]:
        """The rows and the columns, for work that alternates. Each gets half of the free bytes."""
        return self._along((Axis.ROWS, as_stored), (Axis.COLUMNS, as_stored))

    def _along(self, *views: tuple[Axis, Cut]) -> list["Blocks"]:
        if tuple(self._blocks) != views:
            self.release()
            self._blocks = {
                (axis, cut): Blocks(self, self.source_along(axis), axis, cut, 1 / len(views))
                for axis, cut in views
            }
        return list(self._blocks.values())

    def copy(self, source: Source, resident_bytes: int) -> "Blocks":
        """The rows of a copy of a few columns. Making it is a pass, and a sweep over it is none."""
        self.passes += isinstance(source, ColumnCopy)  # any other has been made already
        blocks = Blocks(self, source, Axis.ROWS, as_stored, is_copy=True)
        blocks.reserve(max(0, blocks.free_bytes - resident_bytes), "Copying columns")
        return blocks

    def source_along(self, axis: Axis) -> Source:
        """The source, or a transposed copy that is made once."""
        if axis not in self._sources:
            self._sources[axis] = readable_along(axis, self.source, self.budget)
        return self._sources[axis]

    @contextmanager
    def reading(self, source: Source) -> Iterator[None]:
        """Within the block, passes read a sample or a weighted copy, with memory of their own."""
        self.release()
        before = self.source, self.shape, self._sources
        self.source, self.shape = source, source.shape
        self._sources = dict(self._sources) if source is before[0] else {}
        try:
            with self.budget.temporarily():
                yield
        finally:
            self.release()
            self.source, self.shape, self._sources = before

    def can_read(self, axis: Axis) -> bool:
        """Whether blocks along the axis are to be had without making a transposed copy."""
        return axis in self.source.axes or axis in self._sources

    def release(self) -> None:
        """Give up resident blocks. The next pass plans afresh, on the scheduler then active."""
        for blocks in self._blocks.values():
            blocks.close()
        self._blocks = {}

    @contextmanager
    def undone_by_refusal(self) -> Iterator[None]:
        """If the work is refused, give up its blocks, its transposed copy and all that it held."""
        sources = dict(self._sources)
        try:
            with self.budget.undone_by_refusal():
                yield
        except MemoryLimitError:
            self.release()
            self._sources = sources
            raise


class Blocks:
    """A matrix B, which is X or Xᵀ, cut into blocks of its rows that are assigned to threads.

    If B is a copy of a few columns, what is called a pass below is only a sweep, and not counted.
    """

    def __init__(
        self,
        engine: Engine,
        source: Source,
        axis: Axis,
        cut: Cut,
        portion: float = 1.0,
        *,
        is_copy: bool = False,
    ) -> None:
        self._engine, self._budget, self.axis = engine, engine.budget, axis
        self.height, self.width = source.shape[axis], source.shape[axis.other]
        self._source, self._cut, self._portion = source, cut, portion
        self.nnz, self._is_copy = source.nnz, is_copy
        self._reserved: tuple[int, bool] | None = None
        self._assign()

    def _assign(self) -> None:
        """Cut the matrix for the threads that there are now, and give each its partition."""
        self._scheduler = active_scheduler(self._budget, self._portion, self._engine.is_local)
        threads, block_bytes = self._scheduler.threads, self._scheduler.block_bytes
        if self._scheduler.shares_memory:
            # Each thread sums into vectors of its own, which must not crowd out the solver's.
            threads = max(1, min(threads, self._budget.free // (12 * 8 * self.width)))

        self._budget.require(
            self._source.cutting_bytes(self.axis), "Cutting the matrix into blocks"
        )
        self.lazy_blocks = lazy_blocks = LazyBlocks(
            self._cut(self._source, self.axis, block_bytes, threads)
        )
        self._assigned = [lazy_blocks[i::threads] for i in range(min(threads, len(lazy_blocks)))]
        self._scheduler.assign([Partition(some) for some in self._assigned])
        self._parts: WeakKeyDictionary[Sliced, list[Any]] = WeakKeyDictionary()
        if self._reserved is not None:
            self._scheduler.allow(self._reserved[0], resident=self._reserved[1])

        self._rows_at_once = self.threads * max(lazy.height for lazy in lazy_blocks)

        # A row longer than a block cannot be split, so its excess comes out of the workspace.
        excess = max(0, max(lazy.nbytes for lazy in lazy_blocks) - 2 * block_bytes)
        self._excess_bytes = 2 * excess * self.threads

    @property
    def is_remote(self) -> bool:
        """Whether a pass's arguments and results are copied to and from other processes."""
        return not self._scheduler.shares_memory

    @property
    def are_dense(self) -> bool:
        return all(lazy.read_dense for lazy in self.lazy_blocks)

    @property
    def threads(self) -> int:
        return len(self._assigned)

    @property
    def sums_held(self) -> int:
        """How many arrays of a sum's shape this process holds at once."""
        return self.threads + 1 if self._scheduler.shares_memory else 3

    def collect_bytes(self, count: int) -> int:
        """The memory that collecting `count` values a row takes, beside the result."""
        rows = self._rows_at_once if self._scheduler.shares_memory else self.height
        return 8 * count * rows

    @property
    def free_bytes(self) -> int:
        """The most workspace that can be reserved."""
        return self._budget.free - self._excess_bytes

    def reserve(self, nbytes: float, purpose: str, *, resident: bool = True) -> None:
        """Set aside `nbytes` of workspace, in place of the last reservation.

        What is left keeps blocks resident. With `resident=False`, as before a last pass, blocks
        that are not in memory yet are not brought in.
        """
        self._budget.require(nbytes + self._excess_bytes, purpose)
        self._reserved = self.free_bytes - int(nbytes), resident
        self._scheduler.allow(self._reserved[0], resident=resident)

    def require_of_workers(self, sent: int, returned: int) -> None:
        """Refuse, before the work starts, passes whose tasks get and return so many bytes."""
        self._scheduler.require(Traffic(sent, returned))

    def sum(self, name: str, kernel: Kernel, shape: tuple[int, ...], *arguments: Any) -> np.ndarray:
        """One pass in which `kernel(block, total, *arguments)` adds to a total of this shape."""

        def build(stop: Event | None) -> tuple[Graph, list[Key]]:
            graph, keys = self._graph(name, partial(sum_partition, kernel, shape, stop), arguments)
            while len(keys) > (_FEW_PARTITIONS if self.is_remote else 1):
                groups = [keys[i : i + FAN_IN] for i in range(0, len(keys), FAN_IN)]
                keys = new_keys("add", len(groups))
                for key, group in zip(keys, groups, strict=True):
                    graph[key] = Task(key, add, *map(TaskRef, group))
            return graph, keys

        totals = self._run(build, arguments, 8 * math.prod(shape))
        return totals[0] if len(totals) == 1 else add(*totals)

    def collect(self, name: str, kernel: Kernel, out: Out, *arguments: Any) -> Out:
        """One pass that sets `out[..., span] = kernel(block, *arguments)`, or a tuple of such."""
        nbytes = sum(whole.nbytes for whole in out) if isinstance(out, tuple) else out.nbytes
        self.each(name, kernel, partial(place, out), nbytes, *arguments)
        return out

    def each(
        self, name: str, kernel: Kernel, receive: Receive, nbytes: float, *arguments: Any
    ) -> None:
        """One pass that calls `receive(span, kernel(block, *arguments))`, from any thread.

        `nbytes` bounds the results, all together.
        """
        at_hand = receive if self._scheduler.shares_memory else None

        def build(stop: Event | None) -> tuple[Graph, list[Key]]:
            return self._graph(name, partial(collect_partition, kernel, at_hand, stop), arguments)

        for results in self._run(build, arguments, int(nbytes) // self.threads):
            for span, result in results:
                receive(span, result)

    def close(self) -> None:
        self._parts.clear()
        self._scheduler.close()

    def _run(self, build: Build, arguments: tuple[Any, ...], returned: int) -> list[Any]:
        if self._scheduler.has_changed():
            self.close()
            self._assign()
        sent = sum(item.nbytes for item in arguments if isinstance(item, np.ndarray))
        sliced = sum(item.array.nbytes for item in arguments if isinstance(item, Sliced))
        self._scheduler.prepare(Traffic(sent + sliced // self.threads, returned))
        self._engine.passes += not self._is_copy
        self._engine.nonzeros_read += self.nnz
        return self._scheduler.run(build)

    def _parts_of(self, sliced: Sliced) -> list[Any]:
        if sliced not in self._parts:
            array = sliced.array
            parts = [PerBlock(array[..., lazy.span] for lazy in some) for some in self._assigned]
            self._parts[sliced] = self._scheduler.keep(parts)
        return self._parts[sliced]

    def _graph(
        self, name: str, task: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> tuple[Graph, list[Key]]:
        graph: Graph = {}
        columns: list[list[Any]] = [partitions := self._scheduler.partitions]
        passes_on = self.is_remote and len(partitions) > _FEW_PARTITIONS
        for argument in arguments:
            if isinstance(argument, Sliced) and isinstance(argument.array, Vec):
                argument = argument.array
            elif isinstance(argument, Sliced):
                columns.append(self._parts_of(argument))
                continue
            argument = self.lazy_blocks if argument is THESE_BLOCKS else argument
            is_sealed = self.is_remote and isinstance(argument, LazyBlocks | StoredArray | Vec)
            node = partial(sealed if is_sealed else DataNode, value=argument)
            if passes_on and isinstance(argument, np.ndarray | LazyBlocks):
                [key] = new_keys("input", 1)
                graph[key] = node(key)  # sent once, and from there to the other workers
                columns.append([TaskRef(key)] * len(partitions))
            else:
                columns.append([node(None)] * len(partitions))
        keys = new_keys(name, len(partitions))
        for key, inputs in zip(keys, zip(*columns, strict=True), strict=True):
            graph[key] = Task(key, task, *inputs)
        return graph, keys
