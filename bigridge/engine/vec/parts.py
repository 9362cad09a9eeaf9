"""Running a function on each part of some vectors: in this process, or spread over the workers."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial, reduce
from typing import Any

import dask.config
import numpy as np
from dask.system import CPU_COUNT

from bigridge.engine.pipeline import map_in_order
from bigridge.engine.plan import Span
from bigridge.store.arrays import CHUNK_LENGTH

_FEWEST_AT_ONCE = 2**10  # positions
_FEW_PARTS = 16  # With no more, a graph would take longer than the work.

# Calls a function on runs of some spans, in a task for each thread, and gives the results in order.
Spread = Callable[[Callable[[list[slice]], Any], list[slice]], list[Any]]
spread: ContextVar[Spread | None] = ContextVar("spread", default=None)


class InParts:
    """Vectors that are read a part at a time. The long axis is the last."""

    shape: tuple[int, ...]

    def read(self, span: Span) -> np.ndarray:
        """At a slice of the long axis, or at some rising positions."""
        raise NotImplementedError


def part(values: Any, span: Span) -> Any:
    """None or a number is the same in every part."""
    if isinstance(values, InParts):
        return values.read(span)
    return values[..., span] if np.ndim(values) else values


def on_part(function: Callable[..., Any], values: Sequence[Any], span: Span) -> Any:
    return function(*(part(some, span) for some in values))


def step_for(count: int) -> int:
    """For so many vectors. A part is a stored chunk, or a fraction of one."""
    return max(_FEWEST_AT_ONCE, CHUNK_LENGTH // max(1, count // 2))


def part_bytes(count: int, length: int) -> int:
    return 8 * count * min(length, step_for(count))


def spans(*values: Any) -> list[slice]:
    """Whole arrays have the same parts, so that a sum does not depend on the memory limit."""
    shapes = [some.shape for some in values if getattr(some, "ndim", 0)]
    if (length := shapes[0][-1]) <= _FEWEST_AT_ONCE:
        return [slice(0, length)]
    step = step_for(max(math.prod(shape[:-1]) for shape in shapes))
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def results(function: Callable[..., Any], *values: Any) -> Iterator[Any]:
    """Of the function on each part, in order and in this process.

    Use them as they come. Even small arrays, if all are kept, stop the allocator from reusing the
    memory of the parts between them.
    """
    work = partial(on_part, function, values)
    return _here(work, spans(*values)) if _any_in_parts(values) else map(work, spans(*values))


def summed(function: Callable[..., Any], *values: Any) -> Any:
    """Over the parts. The function may return a tuple of things to add up, or a list to join."""
    work, parts = partial(on_part, function, values), spans(*values)
    if _any_in_parts(values):
        return summed_over(work, parts)
    return function(*values) if len(parts) == 1 else _total(map(work, parts))


def summed_over(work: Callable[[slice], Any], parts: list[slice]) -> Any:
    if (on_workers := spread.get()) is None or len(parts) <= _FEW_PARTS:
        return _total(_here(work, parts))
    return _total(on_workers(partial(_total_of_run, work), parts))


def _any_in_parts(values: Sequence[Any]) -> bool:
    return any(isinstance(some, InParts) for some in values)


def _here(work: Callable[[slice], Any], parts: list[slice]) -> Iterator[Any]:
    if len(parts) == 1:
        return map(work, parts)
    return map_in_order(work, parts, dask.config.get("num_workers", None) or CPU_COUNT)


def _total_of_run(work: Callable[[slice], Any], parts: list[slice]) -> Any:
    return _total(map(work, parts))


def _total(terms: Iterable[Any]) -> Any:
    return reduce(_add, terms)


def _add(total: Any, more: Any) -> Any:
    return tuple(map(operator.add, total, more)) if isinstance(total, tuple) else total + more
