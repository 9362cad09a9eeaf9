"""An array that stays in a model's or a checkpoint's store, and is read as it is indexed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigridge.core.secrets import without_secrets
from bigridge.store.arrays import CHUNK_LENGTH, slabs
from bigridge.store.container import Container

_VALUES_AT_ONCE = 4 * CHUNK_LENGTH


@dataclass(frozen=True, eq=False, repr=False)
class StoredArray:
    """Indexing reads the rows that it names, and `numpy.asarray` reads them all.

    In the store it is flat, so that chunks stay small whatever the shape.
    """

    _container: Container
    _name: str
    shape: tuple[int, ...]

    @property
    def _is_temporary(self) -> bool:
        """If so, a cluster's workers may not see it."""
        return self._container.is_temporary

    @property
    def dtype(self) -> np.dtype:
        return self._container.array(self._name).dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def ravel(self) -> "StoredArray":
        return replace(self, shape=(self.size,))

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        place = without_secrets(self._container.url)
        return f"<{self.dtype} array of shape {self.shape} in {place}>"

    def __array__(self, dtype: Any = None, copy: object = None) -> np.ndarray:
        return self._rows(0, len(self)).astype(dtype or self.dtype, copy=False)

    def __getitem__(self, key: Any) -> Any:
        rows, *within = key if isinstance(key, tuple) else (key,)
        if rows is ...:
            return self[*[slice(None)] * (self.ndim - len(within)), *within]
        if within and self.shape[1:] > (_VALUES_AT_ONCE,):
            return self._within_long_rows(rows, *within)
        if isinstance(rows, slice):
            if (run := range(len(self))[rows]).step == 1:
                return self._rows(run.start, run.start + len(run))[:, *within]
            return self[np.array(run, np.int64)][:, *within]
        positions = _positions(rows, len(self))
        distinct, places = np.unique(positions, return_inverse=True)
        return self._rows_at(distinct)[places.reshape(positions.shape), *within]

    def _slabs(self) -> Iterator[np.ndarray]:
        return slabs(self._container.array(self._name), self._container.url)

    def _within_long_rows(self, rows: Any, columns: Any) -> Any:
        starts = _positions(rows, len(self)) * self.shape[1]
        within = _positions(columns, self.shape[1])
        is_paired = not isinstance(rows, slice) and not isinstance(columns, slice)
        return self.ravel()[starts + within if is_paired else np.add.outer(starts, within)]

    def _rows(self, start: int, stop: int) -> np.ndarray:
        width = math.prod(self.shape[1:])
        values = self._container.read_rows(self._name, start * width, stop * width)
        return values.reshape(stop - start, *self.shape[1:])

    def _rows_at(self, positions: np.ndarray) -> np.ndarray:
        """For rising positions, so that neighbours share a read."""
        out = np.empty((positions.size, *self.shape[1:]), self.dtype)
        windows = positions // max(1, _VALUES_AT_ONCE // math.prod(self.shape[1:]))
        starts = np.flatnonzero(np.diff(windows, prepend=-1))
        for start, stop in zip(starts, [*starts[1:], positions.size], strict=False):
            near = positions[start:stop]
            out[start:stop] = self._rows(near[0], near[-1] + 1)[near - near[0]]
        return out


def _positions(key: Any, length: int) -> np.ndarray:
    if isinstance(key, slice):
        return np.arange(*key.indices(length))
    key = np.asarray(key)
    if key.dtype == bool and key.shape == (length,):
        return np.flatnonzero(key)
    if key.size and key.dtype.kind not in "iu":
        raise IndexError("Index with a slice, a mask or positions.")
    if key.size and not -length <= key.min() <= key.max() < length:
        raise IndexError(f"A position is outside an axis of length {length:,}.")
    return key.astype(np.int64) % length
