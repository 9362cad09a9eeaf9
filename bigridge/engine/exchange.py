"""Passes whose vectors across the blocks are in parts.

A thread's blocks go in rounds, each as long as the positions that their entries name fit in memory.
For a round, the thread reads those positions of each argument once, and writes its sums for them
once. Its blocks' indices count among those positions, so kernels are the same as with whole
vectors. Where memory allows, all of a thread's blocks are one round.
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bigridge.core.block import Block
from bigridge.engine import vec
from bigridge.engine.column_copy import Spill, selected
from bigridge.engine.plan import LazyBlock
from bigridge.engine.vec.pieces import Folder

# The bytes that a position takes in a round: as it is found and numbered, and for each value of an
# argument or a sum, which a task holds as it is read or written and as the kernel has it.
NUMBERING_BYTES, _COPIES_OF_A_VALUE = 48, 3


class Across(NamedTuple):
    """An argument whose last axis follows the columns of B. A kernel gets `arrange(values)`."""

    values: Any
    arrange: Callable[[np.ndarray], np.ndarray] = np.asarray


@dataclass(frozen=True)
class Totals:
    """How a kernel lays out `count` sums for each column of B, and for `extra` more."""

    count: int
    shape: Callable[[int], tuple[int, ...]]  # for so many columns
    as_vectors: Callable[[np.ndarray], np.ndarray]
    extra: int = 0

    @classmethod
    def table(cls, count: int) -> "Totals":
        """With a row for each column."""
        return cls(count, lambda width: (width, count), np.transpose)


def position_bytes(arguments: tuple[Any, ...], totals: Totals | None) -> int:
    values = [each.values for each in arguments if isinstance(each, Across)]
    nbytes = sum(some.dtype.itemsize * some.size // some.shape[-1] for some in values)
    return NUMBERING_BYTES + _COPIES_OF_A_VALUE * (nbytes + 8 * (totals.count if totals else 0))


@dataclass(eq=False)
class Round:
    folder: Folder
    name: str
    width: int  # the number of its positions

    def positions(self) -> np.ndarray:
        """Rising."""
        return self.folder.mapped(self.name, (self.width,), np.int32)

    def argument(self, argument: Across) -> np.ndarray:
        return argument.arrange(vec.part(argument.values, self.positions()))


def find_rounds(
    folder: Folder, capacity: int, lazy_blocks: list[LazyBlock]
) -> list[tuple[str, int, int]]:
    """For each of a partition's: its name, its width and its number of blocks."""
    rounds: list[tuple[str, int, int]] = []
    name, named, count = uuid.uuid4().hex, np.empty(0, np.int32), 0

    def close() -> None:
        folder.write(own := f"{name}-{len(rounds)}", named)
        rounds.append((own, named.size, count))

    for block in (lazy.read() for lazy in lazy_blocks):
        more = _distinct(np.concatenate([named, block.indices]))
        if count and more.size > capacity:
            close()
            more, count = _distinct(block.indices.copy()), 0
        named, count = more, count + 1
    close()
    return rounds


def _distinct(positions: np.ndarray) -> np.ndarray:
    """`numpy.unique` would hash them, which is several times slower."""
    positions.sort()
    return positions[np.r_[True, positions[1:] != positions[:-1]][: positions.size]]


def in_rounds(
    lazy_blocks: list[LazyBlock], folder: Folder, rounds: list[tuple[str, int, int]]
) -> list[LazyBlock]:
    """A partition's blocks, each with its indices among its round's positions."""
    of_blocks: list[Round] = []
    for name, width, count in rounds:
        of_blocks += [Round(folder, name, width)] * count
    renumbered, spill = [], Spill()
    for index, (lazy, its_round) in enumerate(zip(lazy_blocks, of_blocks, strict=True)):
        read = partial(_read_renumbered, lazy.read, its_round)
        reread = partial(spill.read, index, read)
        renumbered.append(LazyBlock(lazy.span, lazy.nbytes, read, reread, round=its_round))
    return renumbered


def _read_renumbered(read: Callable[[], Block], its_round: Round) -> Block:
    return selected(read(), its_round.positions())


def with_own_indices(kernel: Callable[..., Any], width: int, block: Block, *arguments: Any) -> Any:
    """For a pass that exchanges nothing. Its last argument is the round's positions."""
    *others, positions = arguments
    return kernel(block._replace(indices=positions[block.indices], width=width), *others)


def added_up(rounds: list[Round], terms: Folder, count: int, span: slice) -> np.ndarray:
    """The sums that all rounds wrote, for some positions."""
    total = None
    for each in rounds:
        positions = each.positions()
        some = terms.mapped(each.name, (count, each.width), float)
        if total is None:
            total = np.zeros_like(some, shape=(count, span.stop - span.start))
        # Ends of another type would have all the positions converted.
        run = slice(*np.searchsorted(positions, np.array([span.start, span.stop], np.int32)))
        places = positions[run] - np.int64(span.start)
        if total.flags.c_contiguous:
            for vector, its_terms in zip(total, some[:, run], strict=True):
                vector[places] += its_terms
        else:
            total.T[places] += some.T[run]
    assert total is not None
    return total
