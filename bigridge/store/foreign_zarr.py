"""Zarr stores that another tool wrote, which need have no checksums.

Zarr reads a missing chunk as zeros, and by default does not write a chunk that is all zeros. In a
sparse matrix's arrays no chunk should be that, so a missing one is refused. In a dense array the
two cannot be told apart, so missing chunks are counted in a warning.
"""

import json
import math
import warnings
from contextlib import suppress
from typing import Any

import zarr
from zarr.abc.store import ByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import StorePath, WrapperStore

from bigridge.core.errors import DataError
from bigridge.store import location
from bigridge.store.arrays import damaged
from bigridge.store.container import fingerprint_of
from bigridge.store.foreign import reading

_METADATA = ("zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata")
_IF_ZEROS = (
    "Zarr leaves out a chunk that is all zeros. If that is the cause, write the store again "
    'with zarr.config.set({"array.write_empty_chunks": True}).'
)


def is_anndata(url: str) -> bool:
    """Whether the place holds AnnData's Zarr. A bigridge store is never of format 2."""
    version_3, version_2 = location.read_files(url, ["zarr.json", ".zgroup"])
    with suppress(ValueError):
        match json.loads(version_3 or b""):
            case {"attributes": {"encoding-type": "anndata"}}:
                return True
    return version_3 is None and version_2 is not None


def open_root(url: str) -> zarr.Group:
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


def with_checked_chunks(array: zarr.Array, url: str, *, may_be_zeros: bool) -> zarr.Array:
    metadata: dict[str, Any] = array.metadata.to_dict()
    last_codec = metadata["codecs"][-1] if "codecs" in metadata else metadata["compressor"] or {}
    is_blosc = "blosc" in (last_codec.get("name"), last_codec.get("id"))
    store = _CheckedChunks(array.store, url, may_be_zeros, is_blosc)
    return zarr.Array.from_dict(StorePath(store, array.path), metadata)


def warn_of_missing_chunks(array: zarr.Array, url: str) -> None:
    sizes = zip(array.shape, array.shards or array.chunks, strict=True)
    total = math.prod(-(-length // chunk) for length, chunk in sizes)
    found = sum(not path.endswith(_METADATA) for path in listing(f"{url}/{array.path}"))
    if found < total:
        warnings.warn(
            f"{url}: {total - found:,} of the {total:,} chunks of {array.path} are missing, and "
            f"are read as {array.fill_value or 0}.\n{_IF_ZEROS}",
            stacklevel=1,
        )


class _CheckedChunks(WrapperStore[Store]):
    def __init__(self, store: Store, url: str, may_be_zeros: bool, is_blosc: bool) -> None:
        super().__init__(store)
        self._url, self._may_be_zeros, self._is_blosc = url, may_be_zeros, is_blosc

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        chunk = await self._store.get(key, prototype, byte_range)
        if chunk is None and not self._may_be_zeros:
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
