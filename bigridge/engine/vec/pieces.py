"""Vectors in scratch files, which any thread or worker can write and read.

A piece is one file, for a run of positions. It is written by a rename and never changed, so a task
can be repeated, and a lost worker takes nothing with it.
"""

import shutil
import socket
import tempfile
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from bigridge.engine.plan import Span
from bigridge.engine.scratch import scratch_parent, write_scratch

_work_folders: WeakValueDictionary[Path, Any] = WeakValueDictionary()


class Folder:
    """A scratch folder that lasts as long as this object. A worker's copy only names it."""

    def __init__(self) -> None:
        within = _work_folder(scratch_parent())
        self.path = Path(tempfile.mkdtemp(dir=within.dir_path))
        weakref.finalize(self, _remove, self.path, within)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.path.stat()  # A worker that does not share the folder must not write to its own.

    def write(self, name: object, array: np.ndarray) -> None:
        """A last byte says in which order it lies, as a table keeps each position together."""
        order = b"F" if array.flags.f_contiguous and not array.flags.c_contiguous else b"C"
        flat = array.ravel("F" if order == b"F" else "C")
        write_scratch(self.path / str(name), flat.view(np.uint8).data, memoryview(order))

    def mapped(self, name: object, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """Only what is indexed is read. The memory is given back when the last view goes."""
        raw = np.memmap(f"{self.path}/{name}", np.uint8, "r")  # It would resolve a Path, slowly.
        return np.ndarray(shape, dtype, raw, order="F" if raw[-1] == ord("F") else "C")


def _work_folder(parent: Path) -> Any:
    """Making one removes those of killed processes. Locks may not hold between hosts."""
    from distributed.diskutils import WorkSpace

    if (folder := _work_folders.get(parent)) is None:
        space = WorkSpace(str(parent / f"bigridge-vectors-{socket.gethostname()}"))
        folder = _work_folders[parent] = space.new_work_dir()
    return folder


def _remove(path: Path, within: object) -> None:
    shutil.rmtree(path, ignore_errors=True)


@dataclass(eq=False)
class Pieces:
    """So many vectors, in a piece for each run between the `bounds`."""

    count: int
    dtype: np.dtype
    bounds: np.ndarray
    folder: Folder = field(default_factory=Folder)
    cost = 1

    def write(self, span: Any, values: np.ndarray) -> None:
        shape = self.count, span.stop - span.start
        self.folder.write(span.start, values.astype(self.dtype, copy=False).reshape(shape))

    def read(self, span: Span, places: list[int]) -> np.ndarray:
        which = slice(None) if places == list(range(self.count)) else places
        found = [self._read(*within, which) for within in self._within_pieces(span)]
        if len(found) == 1:
            return found[0]
        return np.concatenate(found, axis=1) if found else np.empty((len(places), 0), self.dtype)

    def _within_pieces(self, span: Span) -> list[tuple[Any, Span]]:
        bounds = self.bounds
        if isinstance(span, slice):
            runs = bounds.clip(span.start, span.stop)
            return [
                (k, slice(runs[k] - bounds[k], runs[k + 1] - bounds[k]))
                for k in np.flatnonzero(np.diff(runs))
            ]
        ends = np.searchsorted(span, bounds.astype(span.dtype))
        return [(k, span[ends[k] : ends[k + 1]] - bounds[k]) for k in np.flatnonzero(np.diff(ends))]

    def _read(self, index: int, within: Span, which: slice | list[int]) -> np.ndarray:
        start, stop = self.bounds[index : index + 2]
        piece = self.folder.mapped(start, (self.count, stop - start), self.dtype)
        if isinstance(within, slice):
            return np.array(piece[which, within])
        if piece.flags.c_contiguous:
            return np.stack([piece[k].take(within) for k in np.arange(self.count)[which]])
        return piece.T.take(within, axis=0).T[which]
