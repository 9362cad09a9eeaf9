"""Zarr arrays that are appended in order, and read with any damage named.

Zarr writes the metadata, and the chunks are coded here. That halves the cost of a pass, and lets
an array list its chunks' checksums: Zarr alone reads a missing chunk as zeros, and accepts a sound
chunk in the wrong place.
"""

import copy
import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any, cast

import numpy as np
import zarr
from numcodecs import CRC32C, Blosc, VLenUTF8  # type: ignore[import-untyped]
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.core.buffer import Buffer, cpu
from zarr.core.sync import sync
from zarr.storage import MemoryStore

from bigridge.core.errors import DataError
from bigridge.core.threads import thread_pool
from bigridge.store import location

CHUNK_LENGTH = 2**18
TEXT = np.dtypes.StringDType()
_CHUNKS_AT_ONCE = 4  # an object store fetches them side by side
_LZ4: dict[str, Any] = {"cname": "lz4", "clevel": 5}
CODECS = BloscCodec(**_LZ4, shuffle="shuffle"), Crc32cCodec()  # as the metadata states them
_BLOSC = Blosc(**_LZ4, shuffle=Blosc.SHUFFLE)


@dataclass
class Appended:
    """What an `ArrayWriter` has been given, from which another can carry on."""

    open_chunk: np.ndarray
    length: int = 0
    written: list[tuple[int, str]] = field(default_factory=list)  # checksums and digests of chunks


class ArrayWriter:
    """Appends along the first axis. Each chunk is written once and whole, by one thread.

    A `derived` array follows from others in the store, so its values stay out of the digest.
    The writer's state lives in `kept`, under its name. It carries on from one that it finds there.
    """

    def __init__(
        self,
        group: zarr.Group,
        name: str,
        dtype: np.dtype,
        row_shape: tuple[int, ...] = (),
        *,
        threads: int = 1,
        derived: bool = False,
        kept: dict[str, Appended] | None = None,
    ) -> None:
        self._group, self._name, self._threads, self._derived = group, name, threads, derived
        self.dtype = dtype if dtype == TEXT else dtype.newbyteorder("<")
        chunk_rows = max(1, CHUNK_LENGTH // math.prod(row_shape))
        empty = Appended(np.zeros((chunk_rows, *row_shape), self.dtype))
        self._state = empty if kept is None else kept.setdefault(name, empty)
        self._first_chunk = 0
        self._head: list[np.ndarray] = []

    @property
    def length(self) -> int:
        return self._state.length

    def part_from(self, start: int) -> "ArrayWriter":
        """A writer of the values from `start` on, to be filled in another process and joined.

        It writes the chunks that it alone fills, and keeps what it has of the two at its ends.
        """
        part, open_chunk = copy.copy(self), np.zeros_like(self._state.open_chunk)
        part._state, part._head = Appended(open_chunk, start), []
        part._first_chunk, part._threads = -(-start // len(open_chunk)), 1
        return part

    def join(self, part: "ArrayWriter") -> None:
        """Append what a part was given. It must start where this writer stands."""
        for values in part._head:
            self.append(values)
        if part.length > self.length:
            self._state.written += part._state.written
            self._state.length, self._state.open_chunk = part.length, part._state.open_chunk

    def append(self, values: np.ndarray) -> None:
        state, size = self._state, len(self._state.open_chunk)
        if (before_first := self._first_chunk * size - state.length) > 0:
            self._head.append(values[:before_first].copy())
            state.length, values = state.length + len(self._head[-1]), values[before_first:]
        filled = state.length % size
        head, rest = values[: size - filled], values[size - filled :]
        state.open_chunk[filled : filled + len(head)] = head
        state.length += len(values)
        if filled + len(head) == size:
            *whole, tail = np.split(rest, range(size, len(rest) + 1, size))
            state.written += self._write([state.open_chunk, *whole])
            state.open_chunk[: len(tail)] = tail

    def close(self) -> str:
        """Write what is left, and return a digest that does not depend on how the values came.

        The state stays as it is, so a writer that carries on from it can close again.
        """
        open_chunk, written = self._state.open_chunk, self._state.written
        chunk_rows = min(len(open_chunk), max(1, self.length))
        if filled := self.length % len(open_chunk):
            open_chunk[filled:] = np.zeros((), self.dtype)
            written = written + self._write([open_chunk[:chunk_rows]])
        row_shape = open_chunk.shape[1:]
        # Made apart from the group, as Zarr would write to that on threads that outlive an error.
        files: dict[str, Buffer] = {}
        zarr.create_array(
            MemoryStore(files),
            shape=(self.length, *row_shape),
            chunks=(chunk_rows, *row_shape),
            dtype=self.dtype,
            zarr_format=3,
            compressors=CODECS,
            attributes={
                "encoding-type": "string-array" if self.dtype == TEXT else "array",
                "encoding-version": "0.2.0",
                "crc32c": [checksum for checksum, _ in written],
            },
        )
        put(self._group, f"{self._name}/zarr.json", files["zarr.json"])
        digests = (bytes.fromhex(digest) for _, digest in written)
        heading = f"{self.dtype.name} {row_shape}".encode()
        return hashlib.sha256(b"".join([heading, *digests])).hexdigest()

    def _write(self, chunks: list[np.ndarray]) -> list[tuple[int, str]]:
        with thread_pool(self._threads) as pool:
            numbers = count(self._first_chunk + len(self._state.written))
            return list(pool.map(self._write_one, numbers, chunks))

    def _write_one(self, index: int, chunk: np.ndarray) -> tuple[int, str]:
        chunk = np.ascontiguousarray(chunk, self.dtype)
        plain = VLenUTF8().encode(chunk.astype(object)) if self.dtype == TEXT else chunk.data
        stored = CRC32C().encode(_BLOSC.encode(plain))
        key = f"{self._name}/{_chunk_key(index, chunk.ndim)}"
        put(self._group, key, cpu.Buffer.from_bytes(stored))
        return _checksum_of(stored), "" if self._derived else hashlib.sha256(plain).hexdigest()


def write_group(parent: zarr.Group, name: str, attributes: dict[str, Any]) -> None:
    """Only its metadata, whatever is there. Zarr would refuse, or else delete the arrays below."""
    files: dict[str, Buffer] = {}
    zarr.create_group(MemoryStore(files), zarr_format=3, attributes=attributes)
    put(parent, f"{name}/zarr.json", files["zarr.json"])


def put(group: zarr.Group, key: str, content: Buffer) -> None:
    location.uninterrupted(lambda: sync((group.store_path / key).set(content)))


def read_rows(array: zarr.Array, start: int, stop: int, url: str) -> np.ndarray:
    """`array[start:stop]`, or a DataError that names the damaged chunk."""
    size, dtype = array.chunks[0], array.dtype
    rows = np.empty((stop - start, *array.shape[1:]), dtype)
    wanted = range(start // size, -(-stop // size)) if stop > start else range(0)
    for index, compressed in zip(wanted, _checked_chunks(array, wanted, url), strict=True):
        first = index * size
        target = rows[max(0, first - start) : first + size - start]
        if len(target) == size and dtype != TEXT:
            _BLOSC.decode(compressed, out=target)
        else:
            plain = _BLOSC.decode(compressed)
            chunk = VLenUTF8().decode(plain) if dtype == TEXT else np.frombuffer(plain, dtype)
            target[...] = chunk.reshape(array.chunks)[max(0, start - first) : stop - first]
    return rows


def _checked_chunks(array: zarr.Array, indices: range, url: str) -> Iterator[np.ndarray]:
    checksums = cast(list[int], array.attrs["crc32c"])
    at_once = 1 if location.is_local(url) else _CHUNKS_AT_ONCE  # one stays in the processor's cache
    for start in range(0, len(indices), at_once):
        batch = indices[start : start + at_once]
        keys = [f"{array.path}/{_chunk_key(index, array.ndim)}" for index in batch]
        for index, key, stored in zip(batch, keys, location.read_files(url, keys), strict=True):
            if stored is None:
                raise damaged(url, f"chunk {key} is missing")
            try:
                compressed = CRC32C().decode(stored)
            except (ValueError, RuntimeError) as error:
                raise damaged(url, f"chunk {key} is truncated or altered") from error
            if _checksum_of(stored) != checksums[index]:
                raise damaged(url, f"chunk {key} is not the one that was written there")
            yield compressed


def _chunk_key(index: int, ndim: int) -> str:
    return f"c/{index}" + "/0" * (ndim - 1)


def _checksum_of(stored: bytes | np.ndarray) -> int:
    return int.from_bytes(bytes(stored[-4:]), "little")


def slabs(array: zarr.Array, url: str) -> Iterator[np.ndarray]:
    """The whole array, a few chunks at a time."""
    length, step = array.shape[0], _CHUNKS_AT_ONCE * array.chunks[0]
    for start in range(0, length, step):
        yield read_rows(array, start, min(start + step, length), url)


def damaged(url: str, what: str) -> DataError:
    return DataError(f"{url} is damaged: {what}.\nRestore it from a copy, or make it again.")
