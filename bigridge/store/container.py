"""What datasets, models and checkpoints share: a Zarr group whose root says what it holds.

The root's attribute `bigridge` is written last, so an unfinished store does not open. It holds
a hash of every other zarr.json, and those hold the checksums of the chunks, so whatever is read
has been checked against the root.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, Literal

import numpy as np
import zarr
from zarr.storage import StorePath

from bigridge.core import progress
from bigridge.core.errors import DataError
from bigridge.core.secrets import errors_without_secrets
from bigridge.store import drafts, location
from bigridge.store.arrays import ArrayWriter, damaged, read_rows, slabs
from bigridge.store.location import PathLike

FORMAT_VERSION = 2
Kind = Literal["dataset", "model", "checkpoint"]


def fingerprint_of(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


class ContainerWriter:
    """Collects the arrays and the description of a store that is being written."""

    def __init__(self, draft: drafts.Draft) -> None:
        self.url, self.group = draft.url, draft.group
        self.description: dict[str, Any] = {}
        self.manifest: dict[str, dict[str, Any]] = {}

    def close_array(self, name: str, writer: ArrayWriter) -> None:
        self.manifest[name] = {"length": writer.length, "digest": writer.close()}

    def add_array(self, name: str, values: np.ndarray) -> None:
        writer = ArrayWriter(self.group, name, values.dtype, values.shape[1:])
        writer.append(values)
        self.close_array(name, writer)

    def add_flat(self, name: str, slabs: Iterable[np.ndarray]) -> tuple[int, ...]:
        """An array from runs of its rows, flat so that chunks stay small whatever its shape.

        Returns that shape.
        """
        writer, height = None, 0
        for slab in slabs:
            writer = writer or ArrayWriter(self.group, name, slab.dtype)
            writer.append(slab.reshape(-1))
            height, row_shape = height + len(slab), slab.shape[1:]
            del slab
        assert writer is not None
        self.close_array(name, writer)
        return height, *row_shape


@contextmanager
def creating(
    path: PathLike, kind: Kind, *, overwrite: bool, job: str | None = None
) -> Iterator[ContainerWriter]:
    """Write a store all or nothing. `job` identifies the command whose result it is."""
    url = location.resolve(path)
    check_writable(url, kind, overwrite=overwrite)
    with errors_without_secrets(), drafts.drafting(url) as draft:
        writer = ContainerWriter(draft)
        yield writer
        content = {"kind": kind, "description": writer.description, "arrays": writer.manifest}
        nodes = {node for name in writer.manifest for node in _nodes_down_to(name)}
        draft.attributes["bigridge"] = {
            "format_version": FORMAT_VERSION,
            "fingerprint": fingerprint_of(content),
            "job": job,
            "metadata": {
                node: fingerprint_of(_metadata(draft.url, node)) for node in sorted(nodes)
            },
            **content,
        }
        if location.is_local(url):  # something may have appeared there in the meantime
            check_writable(url, kind, overwrite=overwrite)


@errors_without_secrets()
def check_writable(path: PathLike, kind: Kind, *, overwrite: bool) -> None:
    """Refuse to write over anything but a store of the same kind, and that only if asked to."""
    url = location.resolve(path)
    if drafts.is_free(url):
        return
    if not location.is_local(url):
        raise FileExistsError(
            f"{url} already exists, and an object store cannot replace it safely.\n"
            "Choose another path, or delete it first."
        )
    try:
        found = _read_root(url).get("kind")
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

    is_temporary = False  # whether the store is removed along with this object

    def __init__(
        self, path: PathLike, kind: Kind | None = None, fingerprint: str | None = None
    ) -> None:
        self.url = location.resolve(path)
        root = _read_root(self.url)
        self._arrays: dict[str, zarr.Array] = {}
        version = root.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise DataError(
                f"{self.url} has format version {version}, and this bigridge reads up to version "
                f"{FORMAT_VERSION}.\nUpgrade bigridge to open it."
            )
        content: dict[str, Any] = {key: root.get(key) for key in ("kind", "description", "arrays")}
        self.fingerprint = fingerprint_of(content)
        is_whole = version in range(1, FORMAT_VERSION + 1) and isinstance(
            root.get("metadata"), dict
        )
        if not is_whole or self.fingerprint != root.get("fingerprint"):
            raise damaged(self.url, "its zarr.json has been altered")
        if fingerprint not in (None, self.fingerprint):
            raise DataError(f"{self.url} was replaced after it was opened.\nOpen it again.")
        self.kind: Kind = content["kind"]
        if kind not in (None, self.kind):
            raise DataError(f"{self.url} holds a {self.kind}, and a {kind} is needed here.")
        self.description: dict[str, Any] = content["description"]
        self.manifest: dict[str, dict[str, Any]] = content["arrays"]
        self.job: str | None = root.get("job")
        self._metadata_hashes: dict[str, str] = root["metadata"]

    def __reduce__(self) -> tuple[type, tuple[str, Kind, str]]:
        return Container, (self.url, self.kind, self.fingerprint)

    def check_unchanged(self) -> None:
        Container(self.url, self.kind, self.fingerprint)

    def array(self, name: str) -> zarr.Array:
        """An array's checked metadata. Read its values with `read_rows`, which checks them too."""
        if name not in self._arrays:
            for node in _nodes_down_to(name):
                metadata = _metadata(self.url, node)
                if fingerprint_of(metadata) != self._metadata_hashes.get(node):
                    self.check_unchanged()
                    raise damaged(self.url, f"{node}/zarr.json is missing or altered")
            place = StorePath(location.zarr_store(self.url, read_only=True), name)
            self._arrays[name] = zarr.Array.from_dict(place, metadata)
        return self._arrays[name]

    def read_rows(self, name: str, start: int, stop: int) -> np.ndarray:
        return read_rows(self.array(name), start, stop, self.url)

    def read(self, name: str) -> np.ndarray:
        """A whole array."""
        return self.read_rows(name, 0, self.manifest[name]["length"])

    def verify(self) -> None:
        """Read every chunk, and raise for the first that is not as it was written."""
        total, done = sum(entry["length"] for entry in self.manifest.values()), 0
        for name in self.manifest:
            for slab in slabs(self.array(name), self.url):
                done += len(slab)
                progress.report("Verifying", done / total, name)


def _nodes_down_to(name: str) -> Iterator[str]:
    """The groups that hold an array, below the root, and then the array."""
    return accumulate(name.split("/"), "{}/{}".format)


def _metadata(url: str, node: str) -> Any:
    """A node's zarr.json, or None if it is missing or is not JSON."""
    return location.parse_json(location.read_file(url, f"{node}/zarr.json"))


def _read_root(url: str) -> dict[str, Any]:
    location.recover(url)
    content = location.read_file(url, "zarr.json")
    if content is None and not location.exists(url):
        raise FileNotFoundError(f"There is no store at {url}.")
    if content is None and location.is_file(url):
        raise DataError(
            f"{url} is a file, and not a bigridge store or model.\n"
            "If it holds data, make a store of it with convert (bigridge convert)."
        )
    if (metadata := location.parse_json(content)) is None and content is not None:
        raise damaged(url, "its zarr.json is truncated or altered")
    match metadata:
        case {"attributes": {"bigridge": dict(root)}}:
            return root
    raise DataError(f"{url} is not a finished bigridge store.\nMake one with convert or to_zarr.")
