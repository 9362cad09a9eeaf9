"""What a click is worth: by its count, by its age, and by how many its row and column have."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from bigridge.core.block import Block
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset, EntryTimes, timed_blocks
from bigridge.engine.sources import Source
from bigridge.engine.temporary import gathered
from bigridge.engine.writing import row_blocks

COUNTS = ("raw", "log", "binary")
NEVER = math.inf  # the half-life of clicks that do not fade

_SECONDS_A_DAY = 86_400
_MOST_HALVINGS = 40  # The square of such a weight is still a float32, and not 0.


def counted(values: np.ndarray, counts: str) -> np.ndarray:
    """A count of 1 is worth 1 in each way."""
    if counts == "log":
        return np.log1p(values) / math.log(2)
    return values if counts == "raw" else np.ones_like(values)


def counted_together(first: np.ndarray, second: np.ndarray, counts: str) -> np.ndarray:
    """The worth of the sum of two counts, given the worth of each."""
    if counts == "log":
        return np.log2(np.exp2(first, dtype=float) + np.exp2(second, dtype=float) - 1)
    return first + second if counts == "raw" else np.maximum(first, second)


def ages_at(now: float, moments: np.ndarray, times: EntryTimes) -> np.ndarray:
    """In the unit of a half-life: days for dates, and else the times' own. None is negative."""
    return (now - moments).clip(0) / (_SECONDS_A_DAY if times.are_dates else 1)


def faded(values: np.ndarray, ages: np.ndarray, half_life: float) -> np.ndarray:
    return (values * np.exp2(-np.minimum(ages / half_life, _MOST_HALVINGS))).astype(np.float32)


def shares(degrees: np.ndarray, power: float) -> np.ndarray:
    """The weights of rows or columns that have so many entries."""
    return np.maximum(degrees, 1.0) ** -power


def scaled(row_power: float, by_column: np.ndarray | None, block: Block, *where: Any) -> Block:
    """A block of rows, each times its count of entries to the power −`row_power`."""
    lengths = np.diff(block.indptr)
    scales = np.repeat(shares(lengths, row_power).astype(block.values.dtype), lengths)
    if by_column is not None:
        scales *= by_column[block.indices]
    return block._replace(values=block.values * scales)


def weighted(
    data: Dataset, counts: str, half_life: float, now: float | None, budget: MemoryBudget
) -> Source:
    """The worth of each entry at the time `now`. Entries without times do not fade."""
    if half_life != NEVER and (times := data._times) is not None and now is not None:
        blocks = (
            x._replace(
                values=faded(counted(x.values, counts), ages_at(now, latest, times), half_life)
            )
            for x, latest, _ in timed_blocks(data, budget)
        )
    elif counts != "raw":
        blocks = (
            x._replace(values=counted(x.values, counts).astype(np.float32))
            for x in row_blocks(data._source, budget)
        )
    else:
        return data._source
    return held_copy(blocks, budget)


def held_copy(blocks: Iterator[Block], budget: MemoryBudget) -> Source:
    source, nbytes = gathered(blocks, budget)
    budget.hold(nbytes, "Weighting the clicks")
    return source
