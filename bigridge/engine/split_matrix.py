"""Passes whose arguments and results are `Split` arrays.

The matrix is cut into blocks along one axis, and arrays on that axis are split at the same places.
Of an array on the other axis, a task gets only the rows that its block's entries name, and it gives
back sums for those rows alone. That is the exchange of Spark's ALS, in both directions.

Blocks go in waves of one for each thread, so that what is on its way stays bounded.
"""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.task_spec import List, Task, TaskRef

from bigridge.core import progress
from bigridge.core.block import Axis, Block
from bigridge.core.memory import BUFFERS_PER_THREAD
from bigridge.engine.graphs import Graph, Key, new_keys
from bigridge.engine.keeper import Kept
from bigridge.engine.passes import Engine
from bigridge.engine.plan import ROW_OVERHEAD, Span, cut
from bigridge.engine.sources import WholeSource
from bigridge.engine.split import Layout, Split
from bigridge.engine.temporary import temporary_store
from bigridge.engine.writing import rows_of

Kernel = Callable[..., Any]
# The bounds of the parts on each axis, and the most that a task then takes.
Cuts = tuple[list[np.ndarray], int]
_Addend = tuple[Span, np.ndarray]  # some rows of a part, and a term for each

_TASK_BLOCKS = 8  # a task's memory, in the engine's blocks
_BLOCKS_CUT_AT_ONCE = 8  # or more, where rows have entries; the whole `indptr` might not fit
_ENTRY_BYTES = 48  # an entry, and a kernel's temporaries for it
# How many times over a task holds an array's row.
_ALIGNED_COPIES = 3  # an argument, the result and a temporary
_EXCHANGED_COPIES = 6  # the same, and the copies in which they come and go
_ARITHMETIC_COPIES = 12  # in a task that combines the parts of several arrays
ADDED_AT_ONCE = (
    4  # terms for one part, so that they fit in that task however many threads there are
)


class CompactBlock(NamedTuple):
    """A block whose indices count among the positions that it needs, and not among all."""

    block: Block
    axis: Axis
    start: int  # the position of its first row or column
    needed: np.ndarray  # rising

    def along(self, axis: Axis) -> sp.csr_array | sp.csc_array:
        """Its entries, with the rows that it has along this axis. Nothing is copied."""
        return self.block.to_scipy() if axis is self.axis else self.block.to_scipy().T

    def where(self, is_kept: np.ndarray) -> "CompactBlock":
        return self._replace(block=self.block.where(is_kept))

    def with_values(self, values: np.ndarray) -> "CompactBlock":
        return self._replace(block=self.block._replace(values=values))


class SplitMatrix:
    """For arrays of up to `row_bytes` for each row or column. Making it takes one pass.

    Attributes:
        axis: That of the blocks. It is the long one, unless that would take a transposed copy.
    """

    def __init__(self, engine: Engine, row_bytes: int, cuts: Cuts | None = None) -> None:
        """Given the `cuts` of an earlier one, it can work on that one's arrays."""
        self._engine, self._keeper, self.shape = engine, engine.keeper, engine.shape
        long = Axis.COLUMNS if self.shape[1] > self.shape[0] else Axis.ROWS
        # A copy that happens to exist does not count, as a resumed job must take the same axis.
        self.axis = long if long in engine.source.axes else long.other
        source = engine.source_along(self.axis)
        if not isinstance(source, WholeSource):
            source = temporary_store(rows_of(source, engine.budget), source.dtype, engine.budget)
        self._source = source

        wanted = _TASK_BLOCKS * self._keeper.block_bytes
        self.cuts = cuts or _cut(source, self.axis, row_bytes, wanted)
        bounds, self.task_bytes = self.cuts
        self.layouts = [Layout(axis, bounds[axis]) for axis in Axis]
        self._hold_memory()
        self._blocks = self._compact_blocks()

    def split(self, axis: Axis, array: np.ndarray) -> Split:
        return Split.of(self._keeper, self.layouts[axis], array)

    def made(self, axis: Axis, make: Callable[[slice], np.ndarray]) -> Split:
        """Each part is `make(span)`."""
        layout = self.layouts[axis]
        return Split.made(self._keeper, layout, [partial(make, span) for span in layout.spans])

    def along(self, axis: Axis, name: str, kernel: Kernel, *arrays: Split) -> Split:
        """One pass in which `kernel(block, *arrays)` gives terms for its rows along this axis."""
        if axis is self.axis:
            parts = []
            for graph, keys, _ in self._pass(name, kernel, arrays):
                parts += self._keeper.keep(graph, keys)
            return Split(self._keeper, self.layouts[axis], parts)

        spans = self.layouts[axis].spans
        totals: list[Any] = [None] * len(spans)
        for graph, keys, needs in self._pass(name, kernel, arrays):
            sums = new_keys("add", len(spans))
            for key, span, total in zip(sums, spans, totals, strict=True):
                addends = [
                    _put(graph, "terms", _terms_for, TaskRef(terms), needed, span)
                    for terms, needed in zip(keys, needs, strict=True)
                ]
                while len(addends) > ADDED_AT_ONCE:
                    starts = range(0, len(addends), ADDED_AT_ONCE)
                    groups = (addends[start : start + ADDED_AT_ONCE] for start in starts)
                    addends = [_put(graph, "subtotal", _subtotal, span, *some) for some in groups]
                graph[key] = Task(key, _add, span, total, *addends)
            totals = self._keeper.keep(graph, sums)
        return Split(self._keeper, self.layouts[axis], totals)

    def sum(self, name: str, kernel: Kernel, *arrays: Split) -> Any:
        """One pass that adds up small results."""
        waves = self._pass(name, kernel, arrays)
        return sum(sum(self._keeper.fetch(graph, keys)) for graph, keys, _ in waves)

    def _pass(
        self, name: str, kernel: Kernel, arrays: tuple[Split, ...]
    ) -> Iterator[tuple[Graph, list[Key], list[Kept]]]:
        """For each wave: its graph, its results' keys, and the positions that its blocks need."""
        spans = self.layouts[self.axis].spans
        for wave in self._waves():
            graph: Graph = {}
            keys = new_keys(name, len(wave))
            for key, index in zip(keys, wave, strict=True):
                block = Task(None, _block, self.axis, spans[index].start, *self._blocks[index])
                inputs = [self._input(graph, array, index) for array in arrays]
                graph[key] = Task(key, kernel, block, *inputs)
            yield graph, keys, [self._blocks[index][-1] for index in wave]

    def _input(self, graph: Graph, array: Split, index: int) -> Any:
        if array.layout.axis is self.axis:
            return array.parts[index]
        needed = self._blocks[index][-1]
        picked = [
            _put(graph, "pick", _pick, part, needed, span)
            for part, span in zip(array.parts, array.layout.spans, strict=True)
        ]
        return Task(None, np.concatenate, List(*picked))

    def _waves(self) -> Iterator[range]:
        self._engine.passes += 1
        self._engine.nonzeros_read += self._source.nnz
        left = range(len(self.layouts[self.axis].spans))
        while left:
            threads = self._keeper.threads
            yield left[:threads]
            left = left[threads:]

    def _compact_blocks(self) -> list[list[Kept]]:
        """For each block, its three arrays and the positions that it needs."""
        spans, blocks = self.layouts[self.axis].spans, []
        for wave in self._waves():
            progress.report("Splitting", wave.start / len(spans))
            graph: Graph = {}
            keys: list[Any] = []
            for index in wave:
                read = self._keeper.calling(self._source.reader(self.axis, spans[index]))
                arrays = _put(graph, "compact", _compact, read)
                keys += [_put(graph, "array", operator.getitem, arrays, k).key for k in range(4)]
            kept = self._keeper.keep(graph, keys)
            blocks += [kept[start : start + 4] for start in range(0, len(kept), 4)]
        return blocks

    def _hold_memory(self) -> None:
        """A cluster's client handles only one part at a time, as it saves."""
        budget, tasks = self._engine.budget, 1 if self._keeper.is_remote else self._keeper.threads
        buffers = BUFFERS_PER_THREAD * budget.block_bytes
        budget.hold(tasks * max(0, self.task_bytes - buffers), "Working on the arrays in parts")
        self._keeper.require_of_workers(self.task_bytes)


def _cut(source: WholeSource, axis: Axis, row_bytes: int, task_bytes: int) -> Cuts:
    """A block's row is never cut, so a very long one takes more than was asked."""
    height, width = source.shape[axis], source.shape[axis.other]
    overhead = max(ROW_OVERHEAD, _ALIGNED_COPIES * row_bytes)
    exchanged = _EXCHANGED_COPIES * row_bytes
    # A block needs no more positions than there are, and no more than it has entries.
    if 2 * width * exchanged <= task_bytes:
        entry_bytes, free = _ENTRY_BYTES, task_bytes - width * exchanged
    else:
        entry_bytes, free = _ENTRY_BYTES + exchanged, task_bytes

    stops, largest = [0], task_bytes
    step = _BLOCKS_CUT_AT_ONCE * max(1, free // overhead)
    for start in range(0, height, step):
        indptr = source.indptr(axis, start, min(start + step, height))
        stops += [start + run.stop for run in cut(indptr, entry_bytes, free, row_overhead=overhead)]
        largest = max(largest, int(np.diff(indptr).max()) * entry_bytes)
    n_parts = -(-width // max(1, task_bytes // (_ARITHMETIC_COPIES * row_bytes)))
    bounds = [np.array(stops), np.arange(n_parts + 1) * width // n_parts]
    return bounds if axis is Axis.ROWS else bounds[::-1], largest + source.decoding_bytes


def _put(graph: Graph, name: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
    [key] = new_keys(name, 1)
    graph[key] = Task(key, function, *arguments)
    return TaskRef(key)


def _compact(block: Block) -> tuple[np.ndarray, ...]:
    if block.width <= block.indices.size:  # Counting is then cheaper than sorting.
        is_needed = np.bincount(block.indices, minlength=block.width) > 0
        needed, indices = np.flatnonzero(is_needed), (np.cumsum(is_needed) - 1)[block.indices]
    else:
        needed, indices = np.unique(block.indices, return_inverse=True)
    return block.indptr, indices.astype(np.int32), block.values, needed.astype(np.int32)


def _block(axis: Axis, start: int, *arrays: np.ndarray) -> CompactBlock:
    indptr, indices, values, needed = arrays
    return CompactBlock(Block(indptr, indices, values, needed.size), axis, start, needed)


def _within(needed: np.ndarray, span: slice) -> slice:
    return slice(*np.searchsorted(needed, np.array([span.start, span.stop], needed.dtype)))


def _pick(part: np.ndarray, needed: np.ndarray, span: slice) -> np.ndarray:
    return part.take(needed[_within(needed, span)] - span.start, axis=0)


def _terms_for(terms: np.ndarray, needed: np.ndarray, span: slice) -> _Addend:
    """The rows of one part that a block adds to, and its terms for them."""
    run = _within(needed, span)
    return needed[run] - span.start, terms[run]


def _subtotal(span: slice, *addends: _Addend) -> _Addend:
    return slice(None), _add(span, None, *addends)


def _add(span: slice, total: np.ndarray | None, *addends: _Addend) -> np.ndarray:
    like = addends[0][1]
    shape = span.stop - span.start, *like.shape[1:]
    total = np.zeros(shape, like.dtype) if total is None else total.copy()
    for rows, terms in addends:
        total[rows] += terms
    return total
