"""What the readers share that convert on a cluster's workers."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bigridge.core.block import Block
from bigridge.core.memory import MemoryBudget
from bigridge.engine.scratch import write_scratch
from bigridge.engine.stages import Stage
from bigridge.engine.worker_pool import WorkerPool
from bigridge.engine.writing import Rows
from bigridge.formats.files import File
from bigridge.store.container import ContainerWriter


def pool_for(
    files: list[File], container: ContainerWriter, budget: MemoryBudget, stage: Stage
) -> WorkerPool | None:
    """A cluster's workers, if they can read the files themselves, which they cannot a pipe."""
    if not all(file.filesystem.isfile(file.path) for file in files):
        return None
    ends = [file.filesystem.unstrip_protocol(file.path) for file in (files[0], files[-1])]
    return WorkerPool.sharing([*ends, f"{container.url}/zarr.json"], budget, stage)


@dataclass(frozen=True)
class StagedRows:
    """A batch of rows in a scratch file."""

    path: str
    width: int
    names: list[str]  # of the rows' fields
    entry_names: list[str]
    layouts: list[tuple[str, tuple[int, ...]]]
    index_base: int = 0  # taken off the indices as they are read
    unwanted: tuple[str, ...] = ()  # fields of the entries that are not to be stored

    @classmethod
    def of(cls, rows: Rows, path: Path) -> "StagedRows":
        """It has only the file's name, as the folder of a checkpoint may move."""
        arrays = [*rows.block.arrays, *rows.fields.values(), *rows.entry_fields.values()]
        write_scratch(path, *(array.data for array in arrays))
        layouts = [(array.dtype.str, array.shape) for array in arrays]
        return cls(path.name, rows.block.width, list(rows.fields), list(rows.entry_fields), layouts)

    @property
    def n_lines(self) -> int:
        return self.layouts[0][1][0] - 1

    @property
    def nnz(self) -> int:
        return self.layouts[1][1][0]

    def read(self) -> Rows:
        with Path(self.path).open("rb") as file:
            indptr, indices, values, *fields = [
                np.fromfile(file, dtype, math.prod(shape)).reshape(shape)
                for dtype, shape in self.layouts
            ]
        indices -= self.index_base
        block = Block(indptr, indices, values, self.width)
        named = dict(zip([*self.names, *self.entry_names], fields, strict=True))
        of_entries = {name: named[name] for name in self.entry_names if name not in self.unwanted}
        return Rows(block, {name: named[name] for name in self.names}, of_entries)

    def take(self) -> Rows:
        """Read it for the last time, and free its disk."""
        rows = self.read()
        Path(self.path).unlink()
        return rows
