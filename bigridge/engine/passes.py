"""A pass: it runs a kernel over every block of a matrix as one Dask graph.

A kernel is a plain function of a block. Its other arguments are either the same for every block,
or `Sliced` arrays, of which each block gets the part for its own span. One that lies `Across` the
blocks is exchanged if that axis is in parts. A kernel that pairs its block with others is given
their `LazyBlocks`, and reads them itself.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from threading import Event
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from bigridge.core.block import Axis
from bigridge.core.memory import MemoryBudget
from bigridge.engine import exchange, vec
from bigridge.engine.cluster import sealed
from bigridge.engine.exchange import Across, Totals
from bigridge.engine.graphs import FAN_IN, Graph, Key, Traffic, new_keys
from bigridge.engine.partitions import (
    Kernel,
    Out,
    Partition,
    PerBlock,
    Receive,
    add,
    collect_partition,
    exchange_partition,
    place,
    sum_partition,
)
from bigridge.engine.plan import LazyBlock, entry_bytes
from bigridge.engine.schedulers import active_scheduler
from bigridge.engine.sources import Cut, Source
from bigridge.engine.vec import Vec
from bigridge.engine.vec.pieces import Folder, Pieces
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
_NAMING_FILES = LazyBlocks, StoredArray, Vec, Across, Folder, partial


class Owner(Protocol):
    """What blocks need of their `Engine`."""

    budget: MemoryBudget
    is_local: bool
    passes: int
    nonzeros_read: int

    def held(self, axis: Axis) -> int: ...


class Blocks:
    """A matrix B, which is X or Xᵀ, cut into blocks of its rows that are assigned to threads.

    If B is a copy of a few columns, what is called a pass below is only a sweep, and not counted.
    """

    def __init__(
        self,
        engine: Owner,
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
        # The lengths that vectors have in memory, which are 0 for those in parts.
        self.held_height = engine.held(axis)
        self.held_width = self.width if is_copy else engine.held(axis.other)
        self._position_bytes = 0  # for which the blocks are cut into the rounds of an exchange
        self._assign()

    def _assign(self) -> None:
        """Cut the matrix for the threads that there are now, and give each its partition."""
        self._scheduler = active_scheduler(self._budget, self._portion, self._engine.is_local)
        threads, block_bytes = self._scheduler.threads, self._scheduler.block_bytes
        if self._scheduler.shares_memory:
            # Each thread sums into vectors of its own, which must not crowd out the solver's.
            threads = max(1, min(threads, self._budget.free // max(1, 12 * 8 * self.held_width)))
        capacity = max(1, self._scheduler.round_bytes // max(1, self._position_bytes))
        if self._position_bytes and capacity < self.width:
            block_bytes = min(block_bytes, capacity * entry_bytes(self._source.dtype))

        self._budget.require(
            self._source.cutting_bytes(self.axis), "Cutting the matrix into blocks"
        )
        self.lazy_blocks = lazy_blocks = LazyBlocks(
            self._cut(self._source, self.axis, block_bytes, threads)
        )
        self._assigned = [lazy_blocks[i::threads] for i in range(min(threads, len(lazy_blocks)))]
        self._scheduler.assign([Partition(some) for some in self._assigned])
        self._parts: WeakKeyDictionary[Sliced, list[Any]] = WeakKeyDictionary()
        self._rounds = self._cut_into_rounds(capacity) if self._position_bytes else []
        if self._reserved is not None:
            self._scheduler.allow(self._reserved[0], resident=self._reserved[1])

        self._rows_at_once = self.threads * max(lazy.height for lazy in lazy_blocks)

        # A row longer than a block cannot be split, so its excess comes out of the workspace.
        excess = max(0, max(lazy.nbytes for lazy in lazy_blocks) - 2 * self._scheduler.block_bytes)
        self._round_bytes = self._position_bytes * max((x.width for x in self._rounds), default=0)
        exchanging = max(self._round_bytes, self._scheduler.round_bytes * (not self.held_width))
        self._excess_bytes = (2 * excess + exchanging * (not self.is_remote)) * self.threads

    def _cut_into_rounds(self, capacity: int) -> list[exchange.Round]:
        """It takes a pass, and gives each partition its blocks with new indices."""
        folder = Folder()
        self._count_a_pass()
        found = self._scheduler.run(
            lambda stop: self._graph("rounds", partial(_rounds_of, capacity), (folder,))
        )
        self._assigned = [
            exchange.in_rounds(some, folder, rounds)
            for some, rounds in zip(self._assigned, found, strict=True)
        ]
        self._scheduler.assign([Partition(some) for some in self._assigned])
        rounds = (lazy.round for some in self._assigned for lazy in some)
        return [its_round for its_round, _ in groupby(rounds)]

    @property
    def is_remote(self) -> bool:
        """Whether a pass's arguments and results are copied to and from other processes."""
        return not self._scheduler.shares_memory

    @property
    def are_dense(self) -> bool:
        return all(lazy.read_dense for lazy in self.lazy_blocks)

    @property
    def are_packed(self) -> bool:
        """Whether dense entries take less than a byte each, as genotypes do."""
        return any(0 < lazy.dense_bytes < lazy.height * self.width for lazy in self.lazy_blocks)

    @property
    def threads(self) -> int:
        return len(self._assigned)

    @property
    def sums_held(self) -> int:
        """How many arrays of a sum's shape this process holds at once."""
        return self.threads + 1 if self._scheduler.shares_memory else 3

    def collect_bytes(self, count: int) -> int:
        """The memory that collecting `count` values a row takes, beside the result."""
        rows = self._rows_at_once if self._scheduler.shares_memory else self.held_height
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

    def zeros(self, *counts: int, dtype: Any = float) -> Any:
        """With an entry for each row of B."""
        return vec.zeros((*counts, self.height), dtype, in_parts=not self.held_height)

    def sum(self, name: str, kernel: Kernel, shape: tuple[int, ...], *arguments: Any) -> np.ndarray:
        """One pass in which `kernel(block, total, *arguments)` adds to a total of this shape."""
        kernel, arguments = self._made_ready(kernel, arguments)
        task = partial(sum_partition, kernel, shape)
        return self._added(name, task, arguments, 8 * math.prod(shape))

    def sum_across(self, name: str, kernel: Kernel, totals: Totals, *arguments: Any) -> Any:
        """The same for sums by the columns of B. They come as vectors, in parts if that axis is."""
        length = self.width + totals.extra
        if self.held_width:
            return totals.as_vectors(self.sum(name, kernel, totals.shape(length), *arguments))
        kernel, arguments = self._made_ready(kernel, arguments, totals)
        task, terms = partial(exchange_partition, kernel, totals), Folder()
        extra = self._added(name, task, (terms, *arguments), 8 * totals.count * totals.extra)
        added = partial(exchange.added_up, self._rounds, terms, totals.count)
        sums = vec.stored(vec.read_by(length, added))
        sums[:, np.arange(self.width, length)] = extra
        return sums

    def collect(self, name: str, kernel: Kernel, out: Out, *arguments: Any) -> Out:
        """One pass that sets `out[..., span] = kernel(block, *arguments)`, or a tuple of such."""
        outs: tuple[Any, ...] = out if isinstance(out, tuple) else (out,)
        if not vec.is_in_parts(*outs):
            self.each(name, kernel, partial(place, outs), sum(x.nbytes for x in outs), *arguments)
            return out
        kernel, arguments = self._made_ready(kernel, arguments)
        spans: list[Any] = [lazy.span for lazy in self.lazy_blocks]
        bounds = np.array([0, *(span.stop for span in spans)])
        pieces = tuple(Pieces(math.prod(x.shape[:-1]), x.dtype, bounds) for x in outs)
        self._collected(name, kernel, (partial(place, pieces), *arguments), 0)
        for values, its_pieces in zip(outs, pieces, strict=True):
            values[...] = Vec.of(its_pieces, values.shape, values.dtype)
        return out

    def each(
        self, name: str, kernel: Kernel, receive: Receive, nbytes: float, *arguments: Any
    ) -> None:
        """One pass that calls `receive(span, kernel(block, *arguments))`, from any thread.

        `nbytes` bounds the results, all together.
        """
        kernel, arguments = self._made_ready(kernel, arguments)
        at_hand = receive if self._scheduler.shares_memory else None
        for results in self._collected(name, kernel, (at_hand, *arguments), int(nbytes)):
            for span, result in results:
                receive(span, result)

    def close(self) -> None:
        self._parts.clear()
        self._scheduler.close()

    def _made_ready(
        self, kernel: Kernel, arguments: tuple[Any, ...], totals: Totals | None = None
    ) -> tuple[Kernel, tuple[Any, ...]]:
        """Cut the blocks again if the pass needs it, and give it what suits those blocks."""
        exchanges = not self.held_width and (
            totals is not None or any(isinstance(x, Across) for x in arguments)
        )
        needed = exchange.position_bytes(arguments, totals) if exchanges else 0
        if needed > self._position_bytes or self._scheduler.has_changed():
            self._position_bytes = max(needed, self._position_bytes)
            self.close()
            self._assign()
            self._budget.require(self._excess_bytes, "The longest row or column")
        if self._rounds and not exchanges:
            kernel = partial(exchange.with_own_indices, kernel, self.width)
            return kernel, (*arguments, Across(vec.positions(self.width)))

        def ready(argument: Across) -> Any:
            if exchanges:
                return argument._replace(values=vec.settled(argument.values))
            return argument.arrange(argument.values)

        return kernel, tuple(ready(x) if isinstance(x, Across) else x for x in arguments)

    def _added(
        self, name: str, task: Callable[..., np.ndarray], arguments: tuple[Any, ...], returned: int
    ) -> np.ndarray:
        totals = self._run(name, task, arguments, returned, adds=True)
        return totals[0] if len(totals) == 1 else add(*totals)

    def _collected(
        self, name: str, kernel: Kernel, arguments: tuple[Any, ...], nbytes: int
    ) -> list[Any]:
        task = partial(collect_partition, kernel)
        return self._run(name, task, arguments, nbytes // self.threads, adds=False)

    def _run(
        self, name: str, task: Kernel, arguments: tuple[Any, ...], returned: int, *, adds: bool
    ) -> list[Any]:
        def build(stop: Event | None) -> tuple[Graph, list[Key]]:
            graph, keys = self._graph(name, partial(task, stop), arguments)
            while adds and len(keys) > (_FEW_PARTITIONS if self.is_remote else 1):
                groups = [keys[i : i + FAN_IN] for i in range(0, len(keys), FAN_IN)]
                keys = new_keys("add", len(groups))
                for key, group in zip(keys, groups, strict=True):
                    graph[key] = Task(key, add, *map(TaskRef, group))
            return graph, keys

        sent = sum(item.nbytes for item in arguments if isinstance(item, np.ndarray))
        sliced = sum(item.array.nbytes for item in arguments if isinstance(item, Sliced))
        self._scheduler.prepare(Traffic(sent + sliced // self.threads, returned, self._round_bytes))
        self._count_a_pass()
        if self.threads > 1 or self.is_remote:
            return self._scheduler.run(build)
        # On a small matrix, building a graph would take as long as its one task.
        arguments = tuple(map(self._for_tasks, arguments))
        own = (self._parts_of(x)[0].value if isinstance(x, Sliced) else x for x in arguments)
        return [task(None, self._scheduler.partitions[0].value, *own)]

    def _for_tasks(self, argument: Any) -> Any:
        if isinstance(argument, Sliced) and isinstance(argument.array, Vec):
            return argument.array
        return self.lazy_blocks if argument is THESE_BLOCKS else argument

    def _count_a_pass(self) -> None:
        self._engine.passes += not self._is_copy
        self._engine.nonzeros_read += self.nnz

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
        for argument in map(self._for_tasks, arguments):
            if isinstance(argument, Sliced):
                columns.append(self._parts_of(argument))
                continue
            is_sealed = self.is_remote and isinstance(argument, _NAMING_FILES)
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


def _rounds_of(capacity: int, partition: Partition, folder: Folder) -> list[tuple[str, int, int]]:
    return exchange.find_rounds(folder, capacity, partition.lazy_blocks)
