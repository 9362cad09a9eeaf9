"""One-dimensional Zarr arrays: appended in order, checksummed, and read with the damage named."""

import hashlib
from collections.abc import Iterator

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from bigridge.core.errors import DataError

CHUNK_LENGTH = 2**18
TEXT = np.dtypes.StringDType()


class Digest:
    """A hash of an array's content that does not depend on how the array was cut."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def update(self, values: np.ndarray) -> None:
        if values.dtype == TEXT:
            # The byte 0xff does not occur in UTF-8, so it can end each text.
            self._hash.update(b"".join(text.encode() + b"\xff" for text in values.tolist()))
        else:
            self._hash.update(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)

    def hex(self) -> str:
        return self._hash.hexdigest()


class ArrayWriter:
    """Appends along the first axis. Each chunk is written once and whole, by one writer."""

    def __init__(
        self, group: zarr.Group, name: str, dtype: np.dtype, row_shape: tuple[int, ...] = ()
    ) -> None:
        self._group, self._name = group, name
        self._chunk_rows = max(1, CHUNK_LENGTH // int(np.prod(row_shape)))
        self._array: zarr.Array | None = None
        self._pending = [np.empty((0, *row_shape), dtype)]
        self._written = 0
        self._digest = Digest()
        self.dtype, self.length = dtype, 0

    def append(self, values: np.ndarray) -> None:
        values = values.astype(self.dtype, copy=False)
        self._digest.update(values)
        missing = self._chunk_rows - (self.length - self._written)
        self.length += len(values)
        if len(values) >= missing:
            self._write(np.concatenate([*self._pending, values[:missing]]))
            stop = len(values) - (len(values) - missing) % self._chunk_rows
            self._write(values[missing:stop])
            self._pending, values = [], values[stop:]
        self._pending.append(values.copy())

    def close(self) -> str:
        """Write what is left, and return the digest."""
        self._write(np.concatenate(self._pending))
        return self._digest.hex()

    def _write(self, values: np.ndarray) -> None:
        if self._array is None:
            self._array = self._create(values)
        if len(values):
            stop = self._written + len(values)
            self._array.resize((stop, *values.shape[1:]))
            self._array[self._written : stop] = values
            self._written = stop

    def _create(self, first: np.ndarray) -> zarr.Array:
        is_text = self.dtype == TEXT
        return self._group.create_array(
            self._name,
            shape=(0, *first.shape[1:]),
            chunks=(max(1, len(first)), *first.shape[1:]),
            dtype=self.dtype,
            compressors=[BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"), Crc32cCodec()],
            attributes={
                "encoding-type": "string-array" if is_text else "array",
                "encoding-version": "0.2.0",
            },
            # With every chunk present, one that is absent has been lost.
            config={"write_empty_chunks": True},
        )


def read_rows(array: zarr.Array, start: int, stop: int, url: str) -> np.ndarray:
    """`array[start:stop]`, or a DataError that names the damaged chunk."""
    try:
        return np.asarray(array[start:stop])
    except (ValueError, RuntimeError) as error:
        step = array.chunks[0]
        for index in range(start // step, -(-stop // step)):
            try:
                array[index * step : (index + 1) * step]
            except DataError:
                raise
            except (ValueError, RuntimeError):
                key = array.metadata.encode_chunk_key((index, *[0] * (array.ndim - 1)))
                raise damaged(url, f"chunk {array.path}/{key} is truncated or altered") from error
        raise


def slabs(array: zarr.Array, url: str) -> Iterator[np.ndarray]:
    """The whole array, a few chunks at a time."""
    length, step = array.shape[0], 4 * array.chunks[0]
    for start in range(0, length, step):
        yield read_rows(array, start, min(start + step, length), url)


def damaged(url: str, what: str) -> DataError:
    return DataError(f"{url} is damaged: {what}.\nRestore it from a copy, or make it again.")
