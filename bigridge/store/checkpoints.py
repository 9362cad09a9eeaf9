"""Checkpoints in stores: numbered, so that saving needs no rename and never harms the last one.

Nothing is pickled. Arrays become Zarr arrays, and the tree that holds them becomes JSON. Beside
arrays it can hold numbers, text, None, lists, tuples, dictionaries, and the package's records.
The state is the scratch work of one running job, so only the version that wrote it reads it.
A checkpoint is at FOLDER/VERSION-JOB/NUMBER, and the highest number that is whole counts.
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import scipy.sparse as sp

from bigridge.core.aligned import aligned_zeros
from bigridge.core.checkpoint import State
from bigridge.core.errors import DataError
from bigridge.core.version import __version__
from bigridge.store import location, records
from bigridge.store.arrays import TEXT, slabs
from bigridge.store.container import Container, ContainerWriter, creating
from bigridge.store.stored_array import StoredArray

log = logging.getLogger("bigridge")

_INLINE = 64  # values. A solver has many such arrays, and a Zarr array takes several files.
_DIGITS = 16  # of a job's fingerprint, in its folder's name
_JOB_FOLDER = re.compile(rf"(?:(?P<version>\d[^-]*)-)?[0-9a-f]{{{_DIGITS}}}")

# Makes an array in parts again, from its layout and its saved values.
Splitter = Callable[[Any, StoredArray], Any]


@runtime_checkable
class InParts(Protocol):
    """An array that this process never holds whole."""

    layout: Any

    def slabs(self) -> Iterator[np.ndarray]: ...


class SavedState(NamedTuple):
    container: Container

    @property
    def passes(self) -> int:
        """Those behind it, over all runs."""
        return self.container.description["passes"]

    @property
    def nbytes(self) -> int:
        return self.container.description["nbytes"]

    def read(self, split: Splitter = lambda layout, saved: saved) -> State:
        try:
            return _decode(self.container.description["entries"], self.container, split)
        except (KeyError, TypeError) as error:
            raise DataError(f"{self.container.url} holds an unknown state ({error}).") from error


class CheckpointFolder:
    """One job's own folder, within a folder that many may share."""

    def __init__(self, shared: location.PathLike, job: str) -> None:
        self.shared_url, self._job = location.resolve(shared), job
        self.name = folder_name(job)
        self.url = f"{self.shared_url}/{self.name}"

    def other_jobs(self) -> set[str]:
        """Those of this version."""
        names = location.names_in(self.shared_url)
        urls = {f"{self.shared_url}/{name}" for name in names if _version_of(name) == __version__}
        return urls - {self.url}

    def newest_first(self) -> list[str]:
        return [f"{self.url}/{number}" for number in sorted(self._numbers(), reverse=True)]

    def open(self, url: str) -> SavedState:
        container = Container(url, "checkpoint")
        if container.job != self._job:
            raise DataError(f"{url} is from other data or settings.")
        return SavedState(container)

    def save(self, state: State, passes: int) -> None:
        """Add a checkpoint and, once it is whole, remove all else that is in the folder."""
        location.make_private(self.url)
        name = str(max(self._numbers(), default=0) + 1)
        with creating(f"{self.url}/{name}", "checkpoint", overwrite=False, job=self._job) as writer:
            writer.description.update(passes=passes, nbytes=0)
            writer.description["entries"] = _Encoder(writer).encode(state)
        for older in location.names_in(self.url):
            if older != name:
                location.remove(f"{self.url}/{older}")

    def _numbers(self) -> list[int]:
        return [int(name) for name in location.names_in(self.url) if name.isdecimal()]


def folder_name(job: str) -> str:
    return f"{__version__}-{job[:_DIGITS]}"


def report_other_versions(shared_url: str, names: Iterable[str]) -> None:
    """Say why a job starts afresh, if any of these folders is another version's."""
    if versions := {_version_of(name) for name in names} - {None, __version__}:
        log.warning(
            "Starting afresh: %s holds a checkpoint of bigridge %s, which only that version can "
            "resume. It is left as it is.",
            shared_url,
            " and ".join(sorted(map(str, versions))),
        )


def _version_of(name: str) -> str | None:
    """None for a folder that is no job's."""
    match = _JOB_FOLDER.fullmatch(name)
    return match and (match["version"] or "0.2.0 or earlier")


class _Encoder:
    def __init__(self, writer: ContainerWriter) -> None:
        self._writer = writer

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, Enum):
            return {"enum": records.name_of(kind), "member": value.name}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        name = str(len(self._writer.manifest))
        if isinstance(value, np.ndarray) and value.size <= _INLINE and value.dtype.kind in "biuf":
            return {
                "bytes": value.tobytes().hex(),
                "dtype": value.dtype.str,
                "shape": list(value.shape),
            }
        if isinstance(value, sp.csr_array):
            return {
                "csr": self.encode((value.data, value.indices, value.indptr)),
                "shape": list(map(int, value.shape)),
            }
        if isinstance(value, np.ndarray):
            self._writer.description["nbytes"] += value.nbytes
            self._writer.add_flat(name, [np.atleast_1d(value)])
            return {"array": name, "shape": list(value.shape)}
        if kind in (list, tuple):
            return {kind.__name__: list(map(self.encode, value))}
        if kind is dict:
            return {"dict": [list(map(self.encode, pair)) for pair in value.items()]}
        if isinstance(value, InParts):
            shape = self._writer.add_flat(name, value.slabs())
            return {"parts": name, "shape": list(shape), "layout": self.encode(value.layout)}
        record = records.name_of(kind)
        fields = {key: self.encode(item) for key, item in records.fields_of(value).items()}
        return {"record": record, "fields": fields}


def _decode(tree: Any, container: Container, split: Splitter) -> Any:
    def decode(branch: Any) -> Any:
        return _decode(branch, container, split)

    match tree:
        case {"array": name, "shape": shape}:
            return _read_aligned(container, name).reshape(shape)
        case {"bytes": digits, "dtype": dtype, "shape": shape}:
            return np.frombuffer(bytearray.fromhex(digits), dtype).reshape(shape)
        case {"csr": arrays, "shape": shape}:
            return sp.csr_array(decode(arrays), tuple(shape))
        case {"parts": name, "shape": shape, "layout": layout}:
            return split(decode(layout), StoredArray(container, name, tuple(shape)))
        case {"enum": name, "member": member}:
            return records.class_named(name)[member]
        case {"list": items}:
            return list(map(decode, items))
        case {"tuple": items}:
            return tuple(map(decode, items))
        case {"dict": pairs}:
            return {decode(key): decode(item) for key, item in pairs}
        case {"record": name, "fields": fields}:
            return records.class_named(name)(**{key: decode(item) for key, item in fields.items()})
    return tree


def _read_aligned(container: Container, name: str) -> np.ndarray:
    """Kernels would run slower after a resume on arrays that lay anywhere."""
    stored, filled = container.array(name), 0
    values = (np.zeros if stored.dtype == TEXT else aligned_zeros)(stored.shape, stored.dtype)
    for slab in slabs(stored, container.url):
        values[filled : filled + len(slab)] = slab
        filled += len(slab)
    return values
