"""Tables, which have a row for each of the matrix's rows or columns: whole, or in parts.

A table is the transpose of what `engine/vec` works on, so that a row's factors lie together. Each
function here calls another on a run of a table's rows, and on the same run of any other tables.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bigridge.core.aligned import aligned_zeros
from bigridge.engine import vec


def zero_table(height: int, width: int, *, in_parts: bool = False) -> Any:
    if not in_parts:
        return aligned_zeros((height, width), np.float32)
    return vec.read_by(height, lambda span: zero_table(span.stop - span.start, width).T).T


def _on_runs(function: Callable[..., Any], *parts: np.ndarray) -> Any:
    return function(*(some.T for some in parts))


def summed(function: Callable[..., Any], *tables: Any) -> Any:
    return vec.summed(partial(_on_runs, function), *(table.T for table in tables))


def slabs(function: Callable[..., np.ndarray], table: Any) -> Iterator[np.ndarray]:
    """The function of each run, in order and in this process."""
    return vec.results(partial(_on_runs, function), table.T)


def mapped(function: Callable[..., np.ndarray], *tables: Any) -> Any:
    """For a function that treats each row alone."""
    found = vec.mapped(lambda *parts: _on_runs(function, *parts).T, *(table.T for table in tables))
    return vec.settled(found).T


def update(function: Callable[..., object], *tables: Any) -> None:
    """By a function that changes its first argument."""
    vec.update(partial(_on_runs, function), *(table.T for table in tables))


def column_of(index: int, table: np.ndarray) -> np.ndarray:
    return table[:, index].copy()


def upright(vectors: np.ndarray) -> np.ndarray:
    """The table whose transpose these are, as a kernel needs it."""
    return np.ascontiguousarray(vectors.T)
