"""X v or Xᵀv for many vectors, in as few passes as memory allows."""

from bisect import bisect_right
from typing import Any

import numpy as np

from bigridge.core.block import Axis
from bigridge.engine import vec
from bigridge.engine.engine import Engine
from bigridge.engine.passes import Blocks
from bigridge.engine.plan import LazyBlock
from bigridge.engine.sources import Source
from bigridge.fitting import workspace
from bigridge.operators import products


def multiply(blocks: Blocks, vectors: np.ndarray, out_axis: Axis, purpose: str) -> np.ndarray:
    """X v for each v if `out_axis` is the rows, and else Xᵀv, from blocks along either axis."""
    count, gathers = len(vectors), blocks.axis is out_axis

    def needed(at_once: int) -> int:
        return workspace.product(blocks, count, at_once, gathers=gathers).total

    at_once = max(1, bisect_right(range(1, count + 1), blocks.free_bytes, key=needed))
    blocks.reserve(needed(at_once), purpose, resident=at_once < count)
    if gathers:
        out = blocks.zeros(count)
    else:
        out = vec.zeros((count, blocks.width), in_parts=not blocks.held_width)
    for start in range(0, count, at_once):
        span = slice(start, start + at_once)
        if gathers:
            products.times(blocks, vectors[span], out[span])
        else:
            out[span] = products.transpose_times(blocks, vectors[span])
    return out


def multiply_stored(engine: Engine, values: Any, purpose: str) -> np.ndarray:
    """X v for vectors that do not fit in memory, and lie end to end in a stored array."""
    count, blocks = len(values) // engine.shape[1], engine.along(Axis.ROWS, _in_small_blocks)
    blocks.reserve(8 * count * blocks.height + blocks.collect_bytes(count), purpose, resident=False)
    return products.times_stored(blocks, values, count)


def _in_small_blocks(source: Source, axis: Axis, block_bytes: int, threads: int) -> list[LazyBlock]:
    """Finding an entry's value takes several times the entry's own bytes."""
    return source.lazy_blocks(axis, -(-block_bytes // 4), threads)
