"""Vectors on an axis of the matrix, such as targets, scores and coefficients: whole, or in parts.

The long axis is the last. A `Vec` takes NumPy's arithmetic, and the functions here take it and a
plain array alike. So a driver is written once, and never learns where its vectors are.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from bigridge.engine.vec import array
from bigridge.engine.vec.array import (
    Transposed,
    Vec,
    mapped,
    positions,
    read_by,
    restored,
    settled,
    stored,
)
from bigridge.engine.vec.parts import part, part_bytes, results, spans, spread, summed
from bigridge.engine.vec.pieces import Pieces

__all__ = [
    "Vec",
    "mapped",
    "part",
    "part_bytes",
    "positions",
    "read_by",
    "restored",
    "results",
    "settled",
    "spans",
    "spread",
    "stored",
    "summed",
]

LONG = 2**20  # positions. With more, a vector is read in parts until a plan wants it whole.


def is_in_parts(*values: Any) -> bool:
    return any(isinstance(some, Vec | Transposed) for some in values)


def full(shape: tuple[int, ...], value: Any, dtype: Any = None, *, in_parts: bool) -> Any:
    return (array.full if in_parts else np.full)(shape, value, dtype)


def zeros(shape: tuple[int, ...], dtype: Any = float, *, in_parts: bool) -> Any:
    return array.full(shape, 0, dtype) if in_parts else np.zeros(shape, dtype)


def whole(values: Any) -> Any:
    """In memory, for which the caller has planned."""
    if not isinstance(values, Vec):
        return values
    out = np.empty(values.shape, values.dtype)
    for span, some in in_order(values):
        out[..., span] = some
    return out


def placed(values: Any, *, in_parts: bool) -> Any:
    """Whole or in parts, whichever it was. None stays None."""
    if not in_parts:
        return whole(values)
    return stored(values) if isinstance(values, np.ndarray) else values


def contiguous(values: Any) -> Any:
    """As a kernel needs it, and no view of a larger array."""
    return values if isinstance(values, Vec) else np.ascontiguousarray(values)


def update(function: Callable[..., object], values: Any, *others: Any) -> None:
    """By a function that changes its first argument, and treats each position alone."""
    if isinstance(values, Vec):
        values[...] = mapped(partial(_changed_copy, function), values, *others)
        return
    for span in spans(values, *others):
        function(values[..., span], *(part(other, span) for other in others))


def _changed_copy(function: Callable[..., object], some: np.ndarray, *others: Any) -> np.ndarray:
    function(some := some.copy("K"), *others)
    return some


class Filling:
    """Sets some `values`, a run of the long axis at a time and in order."""

    def __init__(self, values: Any) -> None:
        self.values, self._pieces = values, None
        if isinstance(values, Vec):
            self._pieces = Pieces(math.prod(values.shape[:-1]), values.dtype, np.zeros(1, int))
            values[...] = Vec.of(self._pieces, values.shape, values.dtype)

    def put(self, start: int, run: np.ndarray) -> None:
        span = slice(start, start + run.shape[-1])
        if self._pieces is None:
            self.values[..., span] = run
        else:
            self._pieces.write(span, run)
            self._pieces.bounds = np.append(self._pieces.bounds, span.stop)


def in_order(values: Any) -> Iterator[tuple[slice, np.ndarray]]:
    return zip(spans(values), results(np.asarray, values), strict=True)


def end_to_end(values: Any) -> Iterator[np.ndarray]:
    """The parts of each vector in turn, as a store takes them."""
    for vector in values.reshape(-1, values.shape[-1]):
        yield from results(np.asarray, vector)


def extremes(values: Any) -> tuple[float, float]:
    ends = np.array(summed(lambda some: [(some.min(), some.max())], values))
    return ends[:, 0].min(), ends[:, 1].max()


def largest(values: Any, count: int) -> np.ndarray:
    """The positions of so many, the largest first. Of equal ones, the earlier comes first."""

    def of_part(at: np.ndarray, some: np.ndarray) -> _Leaders:
        return _Leaders(count, at, some)

    return summed(of_part, positions(len(values)), values).positions


class _Leaders:
    """The largest few values and their positions. Adding those of two parts gives those of both."""

    def __init__(self, count: int, positions: np.ndarray, values: np.ndarray) -> None:
        if 0 < count < values.size:
            least = np.partition(values, -count)[-count]
            near = np.r_[np.flatnonzero(values > least), np.flatnonzero(values == least)[:count]]
            positions, values = positions[near], values[near]
        order = np.lexsort((positions, -values.astype(float)))[:count]
        self.count, self.positions, self.values = count, positions[order], values[order]

    def __add__(self, other: "_Leaders") -> "_Leaders":
        both = np.r_[self.positions, other.positions], np.r_[self.values, other.values]
        return _Leaders(self.count, *both)


def thinned(values: Any) -> np.ndarray:
    """All of them in memory or, if they are `LONG`, an even sample."""
    return whole(values[..., :: max(1, -(-values.shape[-1] // LONG))])


def chained(several: list[Any]) -> Any:
    """One after another along the long axis."""
    if not is_in_parts(*several):
        return np.concatenate(several, axis=-1)
    bounds = np.cumsum([0, *(values.shape[-1] for values in several)])

    def read(span: slice) -> np.ndarray:
        runs = zip(several, bounds, pairwise(bounds.clip(span.start, span.stop)), strict=False)
        found = [part(x, slice(a - first, b - first)) for x, first, (a, b) in runs if a < b]
        return np.concatenate(found, axis=-1)

    return read_by(int(bounds[-1]), read)


def long_last(values: Any) -> Any:
    """Of shape (vectors, rows), from (rows,) or (rows, vectors)."""
    return values[None] if values.ndim == 1 else values.T
