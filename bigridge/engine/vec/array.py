"""`Vec`, which stands in for a NumPy array whose last axis is too long to be held.

It is a small array of references to vectors that never change: each is in files, or is computed
from others whenever it is read. Indexing the short axes gives a view of the references, and an
assignment replaces them. So in-place arithmetic means what it does in NumPy, and yet any task can
be repeated. What NumPy would do by holding everything raises a TypeError.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, Protocol

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from bigridge.engine.plan import Span
from bigridge.engine.vec.parts import (
    InParts,
    on_part,
    results,
    spans,
    step_for,
    summed,
    summed_over,
)
from bigridge.engine.vec.pieces import Pieces

# A cost counts the steps of reading a vector. Above this, one that is assigned goes to files.
_WORTH_STORING = 4


class Source(Protocol):
    cost: int

    def read(self, span: Span, places: list[int]) -> np.ndarray:
        """Some of its vectors, as rows."""


@dataclass(eq=False)
class _Computed:
    function: Callable[[Span], np.ndarray]
    cost: int

    def read(self, span: Span, places: list[int]) -> np.ndarray:
        values = self.function(span)
        values = values.reshape(math.prod(values.shape[:-1]), values.shape[-1])
        return values if places == list(range(len(values))) else values[places]


@dataclass(eq=False)
class _Reference:
    source: Source
    place: int


class Vec(InParts, NDArrayOperatorsMixin):
    nbytes = 0  # in memory

    def __init__(self, references: np.ndarray, length: int, dtype: Any) -> None:
        self._references, self.dtype = references, np.dtype(dtype)
        self.shape = (*references.shape, length)

    @classmethod
    def of(cls, source: Source, shape: tuple[int, ...], dtype: Any) -> "Vec":
        references = np.empty(math.prod(shape[:-1]), object)
        references[:] = [_Reference(source, place) for place in range(references.size)]
        return cls(references.reshape(shape[:-1]), shape[-1], dtype)

    def read(self, span: Span) -> np.ndarray:
        length = span.stop - span.start if isinstance(span, slice) else span.size
        references, by_source = self._references.ravel(), dict[Source, list[int]]()
        for index, reference in enumerate(references):
            by_source.setdefault(reference.source, []).append(index)
        if len(by_source) == 1:
            out = references[0].source.read(span, [each.place for each in references])
        else:
            out = np.empty((references.size, length), self.dtype)
            for source, indices in by_source.items():
                out[indices] = source.read(span, [each.place for each in references[indices]])
        return out.astype(self.dtype, copy=False).reshape(*self._references.shape, length)

    @property
    def cost(self) -> int:
        return max((reference.source.cost for reference in self._references.flat), default=0)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return self if self.ndim == 1 else Transposed(self)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["Vec"]:
        if self.ndim == 1:
            self.__array__()
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("A Vec is never held whole.")

    def __bool__(self) -> NoReturn:
        self.__array__()

    def _with(self, references: np.ndarray) -> "Vec":
        return Vec(references, self.shape[-1], self.dtype)

    def copy(self) -> "Vec":
        return self._with(self._references.copy())

    def astype(self, dtype: Any) -> "Vec":
        return Vec(self._references.copy(), self.shape[-1], dtype)

    def reshape(self, *shape: Any) -> "Vec":
        *short, length = np.empty(self.shape, np.dtype([])).reshape(*shape).shape
        if length != self.shape[-1]:
            raise TypeError("A Vec's long axis cannot be reshaped.")
        return self._with(self._references.reshape(short))

    def ravel(self) -> "Vec":
        return self.reshape(-1)

    def _short_and_long(self, key: Any) -> tuple[tuple, Any]:
        """A key's part for the references, and its part for the long axis."""
        items = list(key) if isinstance(key, tuple) else [key]
        has_ellipsis = any(item is ... for item in items)
        is_full = has_ellipsis or sum(item is not None for item in items) == self.ndim
        long = items.pop() if is_full and items[-1] is not ... else slice(None)
        return (*items, *[...] * (not has_ellipsis)), long

    def __getitem__(self, key: Any) -> Any:
        """A run of the long axis is a `Vec`. Any other choice of its positions is read at once."""
        short, long = self._short_and_long(key)
        view, length = self._with(self._references[short]), self.shape[-1]
        if isinstance(long, slice):
            if (run := range(length)[long]) == range(length):
                return view
            if run.step == 1:
                shifted = _Computed(partial(_shifted, view.copy(), run.start), view.cost)
                return Vec.of(shifted, (*view.shape[:-1], len(run)), self.dtype)
            long = np.arange(run.start, run.stop, run.step)
        wanted = np.flatnonzero(long) if getattr(long, "dtype", None) == np.bool_ else long
        distinct, places = np.unique(np.asarray(wanted, np.intp) % length, return_inverse=True)
        return view.read(distinct)[..., places.reshape(np.shape(wanted))]

    def __setitem__(self, key: Any, values: Any) -> None:
        short, long = self._short_and_long(key)
        old, length = self._with(self._references[short]), self.shape[-1]
        if isinstance(long, slice):
            run, at = range(length)[long], positions(length)
            if run != range(length):
                values = np.where((at >= run.start) & (at < run.stop), values, old)
        elif long.dtype == bool:
            values = np.where(long, values, old)
        elif long.size:
            order, shape = np.argsort(long), (*old.shape[:-1], long.size)
            patch = long[order], np.broadcast_to(values, shape)[..., order]
            values = computed(length, partial(_patched, old.copy(), *patch), old.cost + 1)
        else:
            return
        if not isinstance(values, Vec):
            values = np.where(full((length,), True), values, values)
        self._references[short] = settled(values.astype(self.dtype))._references

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, where: Any = True
    ) -> Any:
        if method != "__call__" or ufunc.signature:
            return NotImplemented
        if out is None:
            return _by_row(ufunc, *inputs, like=self)
        if where is True:
            out[0][...] = _by_row(ufunc, *inputs, like=self)
        else:
            out[0][...] = _by_row(partial(_masked, ufunc), where, out[0], *inputs, like=self)
        return out[0]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in _FUNCTIONS:
            return NotImplemented
        return _FUNCTIONS[function](*args, **kwargs)

    def sum(self, dtype: Any = None) -> Any:
        return summed(partial(np.sum, dtype=dtype), self)

    def max(self) -> Any:
        return np.max(summed(lambda some: [some.max()], self))

    def min(self) -> Any:
        return np.min(summed(lambda some: [some.min()], self))

    def mean(self) -> Any:
        return self.sum() / self.size

    def any(self) -> bool:
        return bool(np.count_nonzero(self))

    # A checkpoint saves it by these two, and `restored` reads it.

    @property
    def layout(self) -> str:
        flags = self.read(slice(0, min(2, self.shape[-1]))).flags
        return "C" if flags.c_contiguous or not flags.f_contiguous else "F"

    def slabs(self) -> Iterator[np.ndarray]:
        """With the long axis first."""
        return results(np.transpose, self)


@dataclass(eq=False)
class Transposed:
    """With the long axis first, as users and tables of factors have it. Work goes through `T`."""

    T: Vec
    nbytes = 0

    def __post_init__(self) -> None:
        self.shape, self.ndim = self.T.shape[::-1], self.T.ndim
        self.size, self.dtype = self.T.size, self.T.dtype

    def __len__(self) -> int:
        return self.shape[0]


def computed(length: int, function: Callable[[Span], np.ndarray], cost: int) -> Vec:
    """The function must be fit to send to a worker."""
    first = function(slice(0, 1))
    return Vec.of(_Computed(function, cost), (*first.shape[:-1], length), first.dtype)


def read_by(length: int, read: Callable[[slice], np.ndarray]) -> Vec:
    """From a function that gives the values for a slice of the long axis, as a store does."""
    return computed(length, partial(_by_slices, read), _WORTH_STORING + 1)


def positions(length: int) -> Vec:
    """0, 1, 2, …"""
    return computed(length, _positions, 0)


def full(shape: tuple[int, ...], value: Any, dtype: Any = None) -> Vec:
    one = computed(shape[-1], partial(_full, np.array(value, dtype)), 0)
    return one._with(np.broadcast_to(one._references, shape[:-1]).copy())


def mapped(function: Callable[..., np.ndarray], *values: Any) -> Any:
    """For a function that treats each position alone. A `Vec` applies it whenever it is read."""
    if not (vecs := [some for some in values if isinstance(some, Vec)]):
        return function(*values)
    as_now = [some.copy() if isinstance(some, Vec) else some for some in values]
    return computed(vecs[0].shape[-1], partial(on_part, function, as_now), _WORTH_STORING + 1)


def stored(values: Any) -> Vec:
    """In files, from which a task can read a part or a few positions cheaply."""
    parts = spans(values)
    bounds = np.array([0, *(span.stop for span in parts)])
    pieces = Pieces(math.prod(values.shape[:-1]), values.dtype, bounds)
    if isinstance(values, Vec):
        summed_over(partial(_write, pieces, values), parts)
    else:
        for span in parts:
            pieces.write(span, values[..., span])
    return Vec.of(pieces, values.shape, values.dtype)


def restored(order: Any, saved: Any) -> Vec:
    return stored(read_by(len(saved), lambda span: np.array(saved[span].T, order=order)))


def settled(values: Any) -> Any:
    """For values that will be read many times."""
    return stored(values) if isinstance(values, Vec) and values.cost > _WORTH_STORING else values


def _write(pieces: Pieces, values: Vec, span: slice) -> int:
    pieces.write(span, values.read(span))
    return 0


def _positions(span: Span) -> np.ndarray:
    return np.arange(span.start, span.stop) if isinstance(span, slice) else span


def _full(value: np.ndarray, span: Span) -> np.ndarray:
    return np.full(span.stop - span.start if isinstance(span, slice) else span.size, value)


def _by_slices(read: Callable[[slice], np.ndarray], span: Span) -> np.ndarray:
    if isinstance(span, slice):
        return read(span)
    if not span.size:
        return read(slice(0, 1))[..., :0]
    neighbours = np.split(span, 1 + np.flatnonzero(np.diff(span // step_for(1))))
    found = [read(slice(int(at[0]), int(at[-1]) + 1)).take(at - at[0], -1) for at in neighbours]
    return np.concatenate(found, axis=-1)


def _shifted(values: Vec, by: int, span: Span) -> np.ndarray:
    return values.read(
        slice(span.start + by, span.stop + by) if isinstance(span, slice) else span + by
    )


def _patched(old: Vec, where: np.ndarray, values: np.ndarray, span: Span) -> np.ndarray:
    out, at = old.read(span).copy(), _positions(span)
    if at.size:
        places = np.searchsorted(at, where).clip(max=at.size - 1)
        out[..., places[at[places] == where]] = values[..., at[places] == where]
    return out


def _masked(ufunc: np.ufunc, where: Any, old: np.ndarray, *inputs: Any) -> np.ndarray:
    return ufunc(*inputs, out=old.copy(), where=where)


def _by_row(function: Callable[..., np.ndarray], *operands: Any, like: Vec) -> Vec:
    """With NumPy's broadcasting. Each vector of the result reads only its own operands."""
    length = like.shape[-1]
    shape = np.broadcast_shapes(*(np.shape(operand)[:-1] for operand in operands))
    references, dtype = np.empty(shape, object), like.dtype
    for index in np.ndindex(shape):
        own = [_row_of(operand, shape, index, length) for operand in operands]
        cost = 1 + sum(each.cost for each in own if isinstance(each, Vec))
        references[index] = _Reference(_Computed(partial(on_part, function, own), cost), 0)
        dtype = function(*(np.empty(0, x.dtype) if np.ndim(x) else x for x in own)).dtype
    return Vec(references, length, dtype)


def _row_of(operand: Any, shape: tuple[int, ...], index: tuple[int, ...], length: int) -> Any:
    if isinstance(operand, Vec):
        key: Any = (*index, ...)
        return operand._with(np.broadcast_to(operand._references, shape)[key].copy())
    if not np.ndim(operand):
        return operand
    row = np.broadcast_to(operand, (*shape, operand.shape[-1]))[index]
    return row if row.size == length else row.item()


def _first_vec(operands: Any) -> Vec:
    return next(operand for operand in operands if isinstance(operand, Vec))


def _einsum(subscripts: str, *operands: Any) -> Any:
    """A `Vec` if the result has the long axis, and else a sum over the parts."""
    inputs, _, output = subscripts.partition("->")
    pairs = list(zip(inputs.split(","), operands, strict=True))
    long = next(letters[-1] for letters, operand in pairs if isinstance(operand, Vec))
    short = [None if long in letters else operand.copy() for letters, operand in pairs]

    def of_part(*parts: np.ndarray) -> np.ndarray:
        left = iter(parts)
        return np.einsum(subscripts, *(next(left) if each is None else each for each in short))

    along = [operand for letters, operand in pairs if long in letters]
    return (mapped if long in output else summed)(of_part, *along)


def _zeros_like(like: Vec, shape: tuple[int, ...] | None = None) -> Vec:
    return full(shape or like.shape, 0, like.dtype)


def _concatenate(vecs: list[Vec]) -> Vec:
    if vecs[0].ndim == 1:
        return NotImplemented
    return vecs[0]._with(np.concatenate([vec._references for vec in vecs]))


def _flatnonzero(values: Vec) -> np.ndarray:
    return np.concatenate(summed(lambda at, some: [at[some != 0]], positions(len(values)), values))


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.concatenate: _concatenate,
    np.count_nonzero: partial(summed, np.count_nonzero),
    np.einsum: _einsum,
    np.empty_like: _zeros_like,
    np.flatnonzero: _flatnonzero,
    np.ndim: lambda vec: vec.ndim,
    np.shape: lambda vec: vec.shape,
    np.size: lambda vec: vec.size,
    np.stack: lambda vecs: _concatenate([vec[None] for vec in vecs]),
    np.sum: Vec.sum,
    np.vstack: _concatenate,
    np.where: lambda *operands: _by_row(np.where, *operands, like=_first_vec(operands)),
    np.zeros_like: _zeros_like,
}
