"""The tasks of a pass. A share is the list of blocks that one thread works through.

One partial sum a share, rather than one a block, keeps a pass's traffic independent of the
number of blocks. No task changes its inputs, so any of them can be repeated.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from threading import Event
from typing import Any, TypeVar

import numpy as np
from dask.sizeof import sizeof

from bigridge.core.aligned import aligned_zeros
from bigridge.core.block import Block
from bigridge.engine.plan import Lines, Piece

Kernel = Callable[..., Any]
Receive = Callable[[Lines, Any], None]
Out = TypeVar("Out", np.ndarray, tuple[np.ndarray, ...])


@dataclass(eq=False)
class Share:
    pieces: list[Piece]
    resident: list[Block] = field(default_factory=list)  # of the first pieces
    allowance: float = 0.0  # of a worker's memory, claimed before the blocks are read

    @property
    def nbytes(self) -> int:
        """The most that all of its blocks take."""
        return sum(piece.nbytes for piece in self.pieces)

    def within(self, allowance: float) -> "Share":
        """The share with as many blocks in memory as `allowance` bytes hold."""
        resident = []
        for index, piece in enumerate(self.pieces):
            loaded = index < len(self.resident)
            if (self.resident[index].nbytes if loaded else piece.nbytes) > allowance:
                break
            resident.append(self.resident[index] if loaded else piece.read())
            allowance -= resident[-1].nbytes
        return Share(self.pieces, resident)

    def trimmed(self, allowance: float) -> "Share":
        """The same, by dropping blocks only."""
        kept = np.cumsum([block.nbytes for block in self.resident]) <= allowance
        return Share(self.pieces, self.resident[: int(kept.sum())])


@sizeof.register(Share)
def _share_size(share: Share) -> int:
    return sum(block.nbytes for block in share.resident)


class PerBlock(list):
    """An argument that has a part for each block of a share."""


def _results(
    kernel: Kernel, share: Share, arguments: Sequence[Any], stop: Event | None
) -> Iterator[tuple[Lines, Any]]:
    for index, piece in enumerate(share.pieces):
        if stop is not None and stop.is_set():
            return
        own = [item[index] if isinstance(item, PerBlock) else item for item in arguments]
        block = share.resident[index] if index < len(share.resident) else piece.read()
        result = kernel(block, *own)
        del block  # or it would still be held while the next is read
        yield piece.lines, result
        del result


def sum_share(
    kernel: Kernel, shape: tuple[int, ...], stop: Event | None, share: Share, *arguments: Any
) -> np.ndarray:
    total = aligned_zeros(shape)
    for _ in _results(kernel, share, (total, *arguments), stop):
        pass
    return total


def collect_share(
    kernel: Kernel, receive: Receive | None, stop: Event | None, share: Share, *arguments: Any
) -> list[tuple[Lines, Any]]:
    """Each block's result with its lines. Threads share memory, and hand it over at once."""
    results = _results(kernel, share, arguments, stop)
    if receive is None:
        return list(results)
    for lines, result in results:
        receive(lines, result)
        del result  # or it would still be held while the next is made
    return []


def place(out: Out, lines: Lines, result: Out) -> None:
    pairs = zip(out, result, strict=True) if isinstance(out, tuple) else [(out, result)]
    for whole, part in pairs:
        whole[..., lines] = part


def add(*totals: np.ndarray) -> np.ndarray:
    total = totals[0].copy()
    for other in totals[1:]:
        total += other
    return total
