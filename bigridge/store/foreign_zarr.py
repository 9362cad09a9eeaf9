"""Zarr stores that another tool wrote, which need have no checksums.

Zarr reads an absent chunk as zeros, and by default does not write a chunk that is all zeros. So the
caller says which chunks a sound array could lack, and any other that is absent is refused.
"""

import json
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
import zarr
from zarr.abc.store import ByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import StorePath

from bigridge.core.errors import DataError
from bigridge.store import location
from bigridge.store.arrays import damaged
from bigridge.store.container import fingerprint_of
from bigridge.store.foreign import reading

Chunk = tuple[int, ...]  # a position in an array's grid of files

_IF_ZEROS = (
    "Zarr leaves out a chunk that is all zeros. If that is the cause, write the store again "
    'with zarr.config.set({"array.write_empty_chunks": True}).'
)


def is_anndata(url: str) -> bool:
    """Whether the place holds AnnData's Zarr. A bigridge store is never of format 2."""
    # One at a time, since S3 answers "denied" for an absent file unless the bucket may be listed.
    if (root := location.read_file(url, "zarr.json")) is None:
        return location.read_file(url, ".zgroup") is not None
    match location.parse_json(root):
        case {"attributes": {"encoding-type": "anndata"}}:
            return True
    return False


def open_root(url: str) -> zarr.Group:
    if location.split_query(url)[1]:
        raise DataError(f"{url} is AnnData's Zarr, which a signed URL cannot open.\nDownload it.")
    with reading(url):
        store = location.zarr_store(url, read_only=True)
        return zarr.open_group(store, mode="r", use_consolidated=False)


def listing(url: str) -> dict[str, Any]:
    """What the file system says now of each file below a folder, such as its size and time."""
    filesystem, inner = location.filesystem_of(url)
    filesystem.invalidate_cache()
    return filesystem.find(inner, detail=True)


def listing_key(url: str) -> str | None:
    """Changes when a file below the folder does. None if the folder cannot be listed."""
    files = listing(url)
    return fingerprint_of(json.dumps(files, sort_keys=True, default=str)) if files else None


def chunk_shape(array: zarr.Array) -> tuple[int, ...]:
    """Of what one file holds. A shard's own index says which of its chunks are zeros."""
    return array.shards or array.chunks


def chunks_of(array: zarr.Array) -> list[Chunk]:
    sizes = zip(array.shape, chunk_shape(array), strict=True)
    return list(np.ndindex(*(-(-length // size) for length, size in sizes)))


def absent_chunks(array: zarr.Array, url: str) -> list[Chunk]:
    filesystem, inner = location.filesystem_of(url)
    paths = {chunk: f"{inner}/{_key_of(array, chunk)}" for chunk in chunks_of(array)}
    listed = listing(f"{url}/{array.path}")  # It is empty where a server lists no folders.
    return [x for x, path in paths.items() if path not in listed and not filesystem.exists(path)]


def _key_of(array: zarr.Array, chunk: Chunk) -> str:
    return f"{array.path}/{array.metadata.encode_chunk_key(chunk)}"


def with_checked_chunks(array: zarr.Array, url: str, zeros: Iterable[Chunk]) -> zarr.Array:
    """The same array, of which only the chunks in `zeros` may be absent."""
    metadata: dict[str, Any] = array.metadata.to_dict()
    last_codec = metadata["codecs"][-1] if "codecs" in metadata else metadata["compressor"] or {}
    is_blosc = "blosc" in (last_codec.get("name"), last_codec.get("id"))
    store = _CheckedChunks(array.store, url, {_key_of(array, chunk) for chunk in zeros}, is_blosc)
    return zarr.Array.from_dict(StorePath(store, array.path), metadata)


class _CheckedChunks(Store):
    """It has only `get`, on which Zarr then builds its other ways to read.

    Zarr's `WrapperStore` would pass those straight to the store behind it.
    """

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, store: Store, url: str, zeros: set[str], is_blosc: bool) -> None:
        super().__init__(read_only=True)
        self._store, self._url, self._zeros, self._is_blosc = store, url, zeros, is_blosc

    def __eq__(self, other: object) -> bool:
        return self is other

    def _unsupported(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError

    exists = get_partial_values = set = delete = list = list_dir = list_prefix = _unsupported

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        chunk = await self._store.get(key, prototype, byte_range)
        if chunk is None and key not in self._zeros:
            raise DataError(
                f"{self._url}: chunk {key} is missing.\nRestore it from a copy. {_IF_ZEROS}"
            )
        if chunk is not None and not self._is_whole(chunk, byte_range):
            raise damaged(self._url, f"chunk {key} is truncated or altered")
        return chunk

    def _is_whole(self, chunk: Buffer, byte_range: ByteRequest | None) -> bool:
        """Zarr takes a shard of no bytes, or a range past its end, for one that holds zeros."""
        if isinstance(byte_range, RangeByteRequest):
            return len(chunk) == byte_range.end - byte_range.start
        return _is_whole_blosc(chunk) if self._is_blosc else len(chunk) > 0


def _is_whole_blosc(chunk: Buffer) -> bool:
    """Blosc believes the length in a chunk's header, and would read past the end of a short one."""
    return len(chunk) >= 16 and int.from_bytes(chunk[12:16].to_bytes(), "little") == len(chunk)
