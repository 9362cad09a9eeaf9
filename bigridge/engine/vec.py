"""Vectors along the blocks, such as targets, weights and scores: whole, or read a part at a time.

The long axis is the last. The functions here take plain arrays and a `Vec` alike, so a driver is
written once. Beside those, an argument may be None or a number, which every part gets as it is.
"""

import math
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from threading import Lock
from typing import Any, NoReturn

import dask.config
import numpy as np
from dask.system import CPU_COUNT

from bigridge.engine.pipeline import map_in_order
from bigridge.engine.scratch import naming_full_scratch, scratch_parent
from bigridge.store.arrays import CHUNK_LENGTH

LONG = 2**20  # positions. Up to so many, a vector is always whole.
_FEWEST_AT_ONCE = 2**10  # positions


class Vec:
    """An array that is never held whole. Indexing and reshaping are for its short axes alone.

    `read` gives its values for a slice of the long axis, and must be fit to send to a worker.
    """

    nbytes = 0  # in memory

    def __init__(self, length: int, read: Callable[[slice], np.ndarray]) -> None:
        first = read(slice(0, 1))
        self.shape, self.dtype, self.read = (*first.shape[:-1], length), first.dtype, read

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return self if self.ndim == 1 else _Transposed(self)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["Vec"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> "Vec":
        if self.ndim == 1 and key is not None:
            raise IndexError("The long axis cannot be indexed.")
        return mapped(lambda values: values[key], self)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("A Vec is never held whole.")


class _Transposed:
    """With the long axis first, as users have it. Work on it goes through `T`."""

    nbytes = 0

    def __init__(self, vec: Vec) -> None:
        self.T, self.shape, self.ndim = vec, vec.shape[::-1], vec.ndim
        self.size, self.dtype = vec.size, vec.dtype

    def __len__(self) -> int:
        return self.shape[0]


def is_in_parts(*values: Any) -> bool:
    return any(isinstance(some, Vec | _Transposed) for some in values)


def part(values: Any, span: Any) -> Any:
    if isinstance(values, Vec):
        return values.read(span)
    return values[..., span] if np.ndim(values) else values


def _on_part(function: Callable[..., Any], values: Sequence[Any], span: slice) -> Any:
    return function(*(part(some, span) for some in values))


def _step(count: int) -> int:
    """For so many vectors. A part is a stored chunk, or a fraction of one."""
    return max(_FEWEST_AT_ONCE, CHUNK_LENGTH // max(1, count // 2))


def part_bytes(count: int, length: int) -> int:
    return 8 * count * min(length, _step(count))


def spans(*values: Any) -> list[slice]:
    """Whole arrays have the same parts, so that a sum does not depend on the memory limit."""
    shapes = [some.shape for some in values if getattr(some, "ndim", 0)]
    length, widest = shapes[0][-1], max(math.prod(shape[:-1]) for shape in shapes)
    step = _step(widest)
    return [slice(start, min(start + step, length)) for start in range(0, max(1, length), step)]


def results(function: Callable[..., Any], *values: Any) -> Iterator[Any]:
    """Of the function on each part, in order.

    Use them as they come. Even small arrays, if all are kept, stop the allocator from reusing the
    memory of the parts between them.
    """
    work = partial(_on_part, function, values)
    if not is_in_parts(*values):
        return map(work, spans(*values))
    return map_in_order(work, spans(*values), dask.config.get("num_workers", None) or CPU_COUNT)


def in_order(values: Any) -> Iterator[tuple[slice, np.ndarray]]:
    return zip(spans(values), results(np.asarray, values), strict=True)


def summed(function: Callable[..., Any], *values: Any) -> Any:
    """Over the parts. The function may return a tuple of things to add up."""
    found = results(function, *values)
    total = next(found)
    for more in found:
        total = tuple(map(np.add, total, more)) if isinstance(total, tuple) else total + more
    return total


def extremes(values: Any) -> tuple[float, float]:
    ends = np.array(list(results(lambda some: (some.min(), some.max()), values)))
    return ends[:, 0].min(), ends[:, 1].max()


def thinned(values: Any) -> np.ndarray:
    """All of them in memory or, if they are `LONG`, an even sample."""
    step = max(1, -(-values.shape[-1] // LONG))
    out = np.empty((*values.shape[:-1], -(-values.shape[-1] // step)), values.dtype)
    for span, some in in_order(values):
        out[..., -(-span.start // step) : -(-span.stop // step)] = some[
            ..., -span.start % step :: step
        ]
    return out


def long_last(values: Any) -> Any:
    """Of shape (vectors, rows), from (rows,) or (rows, vectors)."""
    return values[None] if values.ndim == 1 else values.T


def mapped(function: Callable[..., np.ndarray], *values: Any) -> Any:
    """For a function that treats each position alone. A `Vec` applies it whenever it is read."""
    for some in values:
        if isinstance(some, Vec):
            return Vec(some.shape[-1], partial(_on_part, function, values))
    return function(*values)


def full(shape: tuple[int, ...], value: float, *, in_parts: bool) -> Any:
    if not in_parts:
        return np.full(shape, value)
    return Vec(shape[-1], lambda span: np.full((*shape[:-1], span.stop - span.start), value))


def zeros(shape: tuple[int, ...], *, in_parts: bool) -> Any:
    """That can be assigned to."""
    return Scratch.of_shape(shape) if in_parts else np.zeros(shape)


class _File:
    """Rows of floats, in a file that has no name and so ends with its process."""

    def __init__(self, count: int, length: int) -> None:
        self.length, self._lock, self._folder = length, Lock(), scratch_parent()
        self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.truncate(8 * count * length)

    def read(self, row: int, start: int, out: np.ndarray) -> None:
        with self._lock:
            self._file.seek(8 * (row * self.length + start))
            self._file.readinto(out.data)

    def write(self, row: int, start: int, values: np.ndarray) -> None:
        with self._lock, naming_full_scratch(self._folder):
            self._file.seek(8 * (row * self.length + start))
            self._file.write(np.ascontiguousarray(values, float).data)
            self._file.flush()


class Scratch(Vec):
    """Floats in a temporary file of this process. Indexing gives a view, which can be assigned."""

    def __init__(self, file: _File, rows: np.ndarray) -> None:
        self._file, self._rows = file, np.asarray(rows)
        self.shape, self.dtype = (*self._rows.shape, file.length), np.dtype(float)

    @classmethod
    def of_shape(cls, shape: tuple[int, ...]) -> "Scratch":
        count = math.prod(shape[:-1])
        return cls(_File(count, shape[-1]), np.arange(count).reshape(shape[:-1]))

    @classmethod
    def restored(cls, shape: tuple[int, ...], saved: Any) -> "Scratch":
        """From what `slabs` gave, end to end."""
        scratch = cls.of_shape(shape)
        rows, length = scratch.reshape(-1, shape[-1]), shape[-1]
        for k, span in product(range(len(rows)), spans(rows[:1])):
            rows[k][..., span] = saved[k * length + span.start : k * length + span.stop]
        return scratch

    def read(self, span: slice) -> np.ndarray:  # type: ignore[override]
        out = np.empty((*self._rows.shape, span.stop - span.start))
        for place, row in np.ndenumerate(self._rows):
            self._file.read(row, span.start, out[place])
        return out

    def reshape(self, *shape: int) -> "Scratch":
        return Scratch(self._file, self._rows.reshape(shape[:-1]))

    def __getitem__(self, key: Any) -> "Scratch":
        return Scratch(self._file, self._rows[key])

    def __setitem__(self, key: Any, values: Any) -> None:
        """`[..., span]` takes a part. Any other key is of the short axes, and takes all parts."""
        if isinstance(key, tuple) and key[0] is ...:
            for place, row in np.ndenumerate(self._rows):
                self._file.write(row, key[1].start, values[place])
            return
        view = self[key]
        for span, some in in_order(values):
            view[..., span] = some

    # A checkpoint saves it by these three.

    @property
    def layout(self) -> tuple[int, ...]:
        return self.shape

    def slabs(self) -> Iterator[np.ndarray]:
        yield np.empty(0)
        for row in self.reshape(-1, self.shape[-1]):
            yield from results(np.asarray, row)

    def restart_from(self, saved: object) -> None:
        """It depends on no checkpoint."""
