"""The memory that a method needs, in bytes, as a sum of named terms.

It is what the method allocates in this process. The blocks that threads are reading, and results
that the job holds, are counted elsewhere. `tests/fitting/test_workspace.py` measures each formula.
"""

import math

from bigridge.engine.passes import Blocks
from bigridge.operators.tiles import WIDEST, padded


class Workspace(dict[str, int]):
    @property
    def total(self) -> int:
        return sum(self.values())


def floats(*lengths: int) -> int:
    return 8 * math.prod(map(int, lengths))


def larger(*stages: dict[str, int]) -> dict[str, int]:
    """Of stages that follow each other."""
    return max(stages, key=lambda terms: sum(terms.values()))


def tiles(blocks: Blocks, count: int) -> int:
    """A pass that takes and gives `count` vectors: tiles going in, partial sums, and the result."""
    if count == 1 and not blocks.is_remote:  # one vector is its own tile
        return floats(blocks.held_width, blocks.sums_held)
    return floats(blocks.held_width, padded(count) * (1 + blocks.sums_held) + count)


def gathered(blocks: Blocks, count: int) -> int:
    """A task gathers a tile at a time, and copies that into its block's part of the result."""
    return blocks.collect_bytes(count + padded(min(count, WIDEST)))


def product(blocks: Blocks, count: int, at_once: int, *, gathers: bool) -> Workspace:
    gathering = floats(blocks.held_width, padded(at_once)) + gathered(blocks, at_once)
    # A task packs its block's part of all the vectors before it scatters them.
    scattering = tiles(blocks, at_once) + blocks.collect_bytes(padded(at_once))
    return Workspace(
        vectors=floats(count, blocks.held_height + blocks.held_width),
        tiles=gathering if gathers else scattering,
    )
