"""The tasks of a pass. A partition is the list of blocks that one thread works through.

One partial sum a partition, rather than one a block, keeps a pass's traffic independent of the
number of blocks. No task changes its inputs, so any of them can be repeated.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from threading import Event
from typing import Any, TypeVar, cast

import numpy as np
from dask.sizeof import sizeof

from bigridge.core.aligned import aligned_zeros
from bigridge.core.dense_block import AnyBlock, as_taken_by
from bigridge.engine.plan import LazyBlock, Span
from bigridge.engine.vec import Vec

Kernel = Callable[..., Any]
Receive = Callable[[Span, Any], None]
Out = TypeVar("Out", np.ndarray, tuple[np.ndarray, ...])


@dataclass(eq=False)
class Partition:
    lazy_blocks: list[LazyBlock]
    resident: list[AnyBlock] = field(default_factory=list)  # of the first few lazy blocks
    quota: float = 0.0  # of a worker's memory, claimed before the blocks are read

    def __reduce__(self) -> tuple[type, tuple[list[LazyBlock]]]:
        """Dask moves a retiring worker's results to others, which have no room for its blocks."""
        return Partition, (self.lazy_blocks,)

    @property
    def nbytes(self) -> int:
        """The most that all of its blocks take."""
        return sum(lazy.resident_bytes for lazy in self.lazy_blocks)

    def within(self, quota: float) -> "Partition":
        """The partition with as many blocks in memory as `quota` bytes hold."""
        resident = []
        for index, lazy in enumerate(self.lazy_blocks):
            loaded = index < len(self.resident)
            if (self.resident[index].nbytes if loaded else lazy.resident_bytes) > quota:
                break
            resident.append(self.resident[index] if loaded else lazy.read_for_pass(to_keep=True))
            quota -= resident[-1].nbytes
        return Partition(self.lazy_blocks, resident)

    def trimmed(self, quota: float) -> "Partition":
        """The same, by dropping blocks only."""
        kept = np.cumsum([block.nbytes for block in self.resident]) <= quota
        return Partition(self.lazy_blocks, self.resident[: int(kept.sum())])


@sizeof.register(Partition)
def _partition_size(partition: Partition) -> int:
    return sum(block.nbytes for block in partition.resident)


class PerBlock(list):
    """An argument that has a part for each block of a partition."""


def _for_block(argument: Any, index: int, span: Span) -> Any:
    if isinstance(argument, PerBlock):
        return argument[index]
    return argument.read(cast(slice, span)) if isinstance(argument, Vec) else argument


def _results(
    kernel: Kernel, partition: Partition, arguments: Sequence[Any], stop: Event | None
) -> Iterator[tuple[Span, Any]]:
    for index, lazy in enumerate(partition.lazy_blocks):
        if stop is not None and stop.is_set():
            return
        sliced = [_for_block(item, index, lazy.span) for item in arguments]
        is_resident = index < len(partition.resident)
        block = partition.resident[index] if is_resident else lazy.read_for_pass(to_keep=False)
        result = kernel(as_taken_by(kernel, block), *sliced)
        del block, sliced  # or they would still be held while the next are read
        yield lazy.span, result
        del result


def sum_partition(
    kernel: Kernel,
    shape: tuple[int, ...],
    stop: Event | None,
    partition: Partition,
    *arguments: Any,
) -> np.ndarray:
    total = aligned_zeros(shape)
    for _ in _results(kernel, partition, (total, *arguments), stop):
        pass
    return total


def collect_partition(
    kernel: Kernel,
    receive: Receive | None,
    stop: Event | None,
    partition: Partition,
    *arguments: Any,
) -> list[tuple[Span, Any]]:
    """Each block's result with its span. Threads share memory, and hand it over at once."""
    results = _results(kernel, partition, arguments, stop)
    if receive is None:
        return list(results)
    for span, result in results:
        receive(span, result)
        del result  # or it would still be held while the next is made
    return []


def place(out: Out, span: Span, result: Out) -> None:
    pairs = zip(out, result, strict=True) if isinstance(out, tuple) else [(out, result)]
    for whole, part in pairs:
        whole[..., span] = part


def add(*totals: np.ndarray) -> np.ndarray:
    total = totals[0].copy()
    for other in totals[1:]:
        total += other
    return total
