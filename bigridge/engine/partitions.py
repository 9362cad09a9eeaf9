"""The tasks of a pass. A partition is the list of blocks that one thread works through.

One partial sum a partition, rather than one a block, keeps a pass's traffic independent of the
number of blocks. No task changes its inputs, so any of them can be repeated.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from threading import Event
from typing import Any, TypeVar

import numpy as np
from dask.sizeof import sizeof

from bigridge.core.aligned import aligned_zeros
from bigridge.core.dense_block import AnyBlock, as_taken_by
from bigridge.engine.exchange import Across, Totals
from bigridge.engine.plan import LazyBlock, Span
from bigridge.engine.vec import Vec
from bigridge.engine.vec.pieces import Folder, Pieces

Kernel = Callable[..., Any]
Receive = Callable[[Span, Any], None]
Out = TypeVar("Out")  # an array or a `Vec`, or a tuple of either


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
    return argument.read(span) if isinstance(argument, Vec) else argument


def _rounds(partition: Partition, arguments: Sequence[Any]) -> Iterator[tuple[Partition, list]]:
    """Each one's blocks and arguments. Without an exchange there is only one."""
    if partition.lazy_blocks[0].round is None:
        yield partition, list(arguments)
        return
    own = slice(0, 0)
    for its_round, group in groupby(partition.lazy_blocks, lambda lazy: lazy.round):
        own = slice(own.stop, own.stop + len(list(group)))
        its_arguments = [PerBlock(x[own]) if isinstance(x, PerBlock) else x for x in arguments]
        for place, argument in enumerate(arguments):
            if isinstance(argument, Across):
                its_arguments[place] = its_round.argument(argument)
        yield Partition(partition.lazy_blocks[own], partition.resident[own]), its_arguments
        its_arguments.clear()  # or they would still be held while the next are read


def _results(
    kernel: Kernel, partition: Partition, arguments: Sequence[Any], stop: Event | None
) -> Iterator[tuple[Span, Any]]:
    for its_blocks, its_arguments in _rounds(partition, arguments):
        yield from _results_in_round(kernel, its_blocks, its_arguments, stop)


def _results_in_round(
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


def exchange_partition(
    kernel: Kernel,
    totals: Totals,
    stop: Event | None,
    partition: Partition,
    terms: Folder,
    *arguments: Any,
) -> np.ndarray:
    """It writes each round's sums for its positions, and returns the extra ones."""
    extra = np.zeros((totals.count, totals.extra))
    for its_blocks, its_arguments in _rounds(partition, arguments):
        its_round = its_blocks.lazy_blocks[0].round
        shape = totals.shape(its_round.width + totals.extra)
        sums = totals.as_vectors(sum_partition(kernel, shape, stop, its_blocks, *its_arguments))
        terms.write(its_round.name, sums[:, : its_round.width])
        extra += sums[:, its_round.width :]
        del sums
    return extra


def collect_partition(
    kernel: Kernel,
    stop: Event | None,
    partition: Partition,
    receive: Receive | None,
    *arguments: Any,
) -> list[tuple[Span, Any]]:
    """Each block's result with its span, unless the task can hand it over at once."""
    results = _results(kernel, partition, arguments, stop)
    if receive is None:
        return list(results)
    for span, result in results:
        receive(span, result)
        del result  # or it would still be held while the next is made
    return []


def place(outs: tuple[np.ndarray | Pieces, ...], span: Span, result: Any) -> None:
    for out, part in zip(outs, result if isinstance(result, tuple) else (result,), strict=True):
        if isinstance(out, Pieces):
            out.write(span, part)
        else:
            out[..., span] = part


def add(*totals: np.ndarray) -> np.ndarray:
    total = totals[0].copy()
    for other in totals[1:]:
        total += other
    return total
