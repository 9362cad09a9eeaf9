"""What datasets and models share: a Zarr group whose root says what it is and what it holds.

The root's attribute `bigridge` is written last, so an unfinished store does not open.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store
from zarr.storage import WrapperStore

from bigridge.core import progress
from bigridge.core.errors import DataError
from bigridge.store import location
from bigridge.store.arrays import ArrayWriter, Digest, damaged, read_rows, slabs
from bigridge.store.location import PathLike

FORMAT_VERSION = 1
Kind = Literal["dataset", "model"]


def fingerprint_of(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


class ContainerWriter:
    """Collects the arrays and the description of a store that is being written."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.group = zarr.create_group(location.zarr_store(url, read_only=False), zarr_format=3)
        self.description: dict[str, Any] = {}
        self.manifest: dict[str, dict[str, Any]] = {}

    def close_array(self, name: str, writer: ArrayWriter) -> None:
        self.manifest[name] = {"length": writer.length, "sha256": writer.close()}

    def add_array(self, name: str, values: np.ndarray) -> None:
        writer = ArrayWriter(self.group, name, values.dtype, values.shape[1:])
        writer.append(values)
        self.close_array(name, writer)


@contextmanager
def creating(
    path: PathLike, kind: Kind, *, overwrite: bool, job: str | None = None
) -> Iterator[ContainerWriter]:
    """Write a store all or nothing. `job` identifies the command whose result it is."""
    url = location.resolve(path)
    check_writable(url, kind, overwrite=overwrite)
    with location.all_or_nothing(url) as staging:
        writer = ContainerWriter(staging)
        yield writer
        content = {"kind": kind, "description": writer.description, "arrays": writer.manifest}
        writer.group.attrs["bigridge"] = {
            "format_version": FORMAT_VERSION,
            "fingerprint": fingerprint_of(content),
            "job": job,
            **content,
        }
        if location.is_local(url):  # something may have appeared there in the meantime
            check_writable(url, kind, overwrite=overwrite)


def check_writable(path: PathLike, kind: Kind, *, overwrite: bool) -> None:
    """Refuse to write over anything but a store of the same kind, and that only if asked to."""
    url = location.resolve(path)
    if not location.exists(url):
        return
    if not location.is_local(url):
        raise FileExistsError(
            f"{url} already exists, and an object store cannot replace it safely.\n"
            "Choose another path, or delete it first."
        )
    try:
        found = _read_root(url)[1].get("kind")
    except DataError:
        found = None
    if found != kind:
        raise FileExistsError(
            f"{url} already exists and is not a bigridge {kind}, so it is never overwritten.\n"
            "Choose another path, or delete it first."
        )
    if not overwrite:
        raise FileExistsError(
            f"{url} already exists.\nChoose another path, or pass overwrite=True (--overwrite)."
        )


class Container:
    """A finished store, open for reading. It pickles as its address."""

    def __init__(
        self, path: PathLike, kind: Kind | None = None, fingerprint: str | None = None
    ) -> None:
        self.url = location.resolve(path)
        self._group, root = _read_root(self.url)
        self._arrays: dict[str, zarr.Array] = {}
        version = root.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise DataError(
                f"{self.url} has format version {version}, and this bigridge reads up to version "
                f"{FORMAT_VERSION}.\nUpgrade bigridge to open it."
            )
        content: dict[str, Any] = {key: root.get(key) for key in ("kind", "description", "arrays")}
        self.fingerprint = fingerprint_of(content)
        if not isinstance(version, int) or self.fingerprint != root.get("fingerprint"):
            raise damaged(self.url, "its zarr.json has been altered")
        if fingerprint not in (None, self.fingerprint):
            raise DataError(f"{self.url} was replaced after it was opened.\nOpen it again.")
        self.kind: Kind = content["kind"]
        if kind not in (None, self.kind):
            raise DataError(f"{self.url} holds a {self.kind}, and a {kind} is needed here.")
        self.format_version = version
        self.description: dict[str, Any] = content["description"]
        self.manifest: dict[str, dict[str, Any]] = content["arrays"]
        self.job: str | None = root.get("job")

    def __reduce__(self) -> tuple[type, tuple[str, Kind, str]]:
        return Container, (self.url, self.kind, self.fingerprint)

    def check_unchanged(self) -> None:
        Container(self.url, self.kind, self.fingerprint)

    def array(self, name: str) -> zarr.Array:
        if name not in self._arrays:
            try:
                array = self._group[name]
            except (KeyError, ValueError, TypeError) as error:
                raise damaged(self.url, f"{name}/zarr.json is missing or altered") from error
            length = self.manifest[name]["length"]
            if not isinstance(array, zarr.Array) or array.shape[:1] != (length,):
                raise damaged(self.url, f"{name}/zarr.json has been altered")
            self._arrays[name] = array
        return self._arrays[name]

    def read_rows(self, name: str, start: int, stop: int) -> np.ndarray:
        return read_rows(self.array(name), start, stop, self.url)

    def read(self, name: str) -> np.ndarray:
        """A whole array, checked against its digest."""
        array, digest, filled = self.array(name), Digest(), 0
        values = np.empty(array.shape, array.dtype)
        for slab in slabs(array, self.url):
            digest.update(slab)
            values[filled : filled + len(slab)] = slab
            filled += len(slab)
        self._check_digest(name, digest)
        return values

    def verify(self) -> None:
        """Read every chunk, and compare every array with the digest taken when it was written."""
        total, done = sum(entry["length"] for entry in self.manifest.values()), 0
        for name in self.manifest:
            digest = Digest()
            for slab in slabs(self.array(name), self.url):
                digest.update(slab)
                done += len(slab)
                progress.report("Verifying", done / total, name)
            self._check_digest(name, digest)

    def _check_digest(self, name: str, digest: Digest) -> None:
        if digest.hex() != self.manifest[name]["sha256"]:
            raise damaged(self.url, f"the content of {name} is not what was written")


class _CompleteStore(WrapperStore[Store]):
    """Raises for a missing chunk, which Zarr would read as zeros."""

    def __init__(self, store: Store, url: str) -> None:
        super().__init__(store)
        self._url = url

    def _with_store(self, store: Store) -> "_CompleteStore":
        return _CompleteStore(store, self._url)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        value = await super().get(key, prototype, byte_range)
        if value is None and "/c/" in key:
            raise damaged(self._url, f"chunk {key} is missing")
        return value


def _read_root(url: str) -> tuple[zarr.Group, dict[str, Any]]:
    if not location.exists(url):
        raise FileNotFoundError(f"There is no store at {url}.")
    not_ours = DataError(
        f"{url} is not a finished bigridge store.\nMake one with convert or to_zarr."
    )
    try:
        store = _CompleteStore(location.zarr_store(url, read_only=True), url)
        group = zarr.open_group(store, mode="r", zarr_format=3, use_consolidated=False)
    except json.JSONDecodeError as error:
        raise damaged(url, "its zarr.json is truncated or altered") from error
    except (ValueError, TypeError, FileNotFoundError, NotADirectoryError) as error:
        raise not_ours from error
    root = group.attrs.get("bigridge")
    if not isinstance(root, dict):
        raise not_ours
    return group, root
