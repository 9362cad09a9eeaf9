"""Parsed rows that wait on disk until the whole input is known, and then get their columns."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bigridge.core import progress
from bigridge.core.block import Block
from bigridge.core.memory import MemoryBudget
from bigridge.engine.scratch import write_scratch
from bigridge.engine.writing import Rows
from bigridge.store.columns import Columns
from bigridge.store.container import ContainerWriter


class StagedRows:
    """A batch of rows in a scratch file, to be taken out once."""

    def __init__(self, rows: Rows, path: Path) -> None:
        arrays = [*rows.block.arrays, *rows.fields.values()]
        write_scratch(path, *(array.data for array in arrays))
        self._path, self._width, self._names = path, rows.block.width, list(rows.fields)
        self._layouts = [(array.dtype, array.size, array.shape) for array in arrays]

    def take(self) -> Rows:
        with self._path.open("rb") as file:
            offsets, indices, values, *fields = [
                np.fromfile(file, dtype, size).reshape(shape)
                for dtype, size, shape in self._layouts
            ]
        self._path.unlink()
        block = Block(offsets, indices, values, self._width)
        return Rows(block, dict(zip(self._names, fields, strict=True)))


@dataclass
class Dropped:
    """Counts of what lay outside the training data's columns."""

    entries: int = 0
    columns: int = 0

    def record(self, container: ContainerWriter, name: str, advice: str = "") -> None:
        entries, columns = self.entries, self.columns
        if entries:
            container.description.update(dropped_entries=entries, dropped_columns=columns)
            message = (
                f"{name}: dropped {entries:,} {'entry' if entries == 1 else 'entries'} in "
                f"{columns:,} {'column' if columns == 1 else 'columns'} that the training data "
                f"does not have.\n{advice}"
            )
            warnings.warn(message.rstrip(), stacklevel=5)


@dataclass
class Reading:
    """What a format's reader returns: the staged rows, and how their indices become columns."""

    name: str  # of the input, for messages
    staged: list[StagedRows]
    columns: Columns
    index_base: int
    largest_index: int
    advice: str = ""  # added to the warning about dropped entries
    dropped: Dropped = field(default_factory=Dropped)  # counted by `batches`

    def batches(self, budget: MemoryBudget) -> Iterator[Rows]:
        width, n_bytes = self.columns.count, self.largest_index // 8 + 1
        budget.require(2 * n_bytes, f"Counting the columns of {self.name}")
        is_dropped = np.zeros(n_bytes, np.uint8)  # a bit an index
        for done, staged in enumerate(self.staged, 1):
            rows = staged.take()
            offsets, indices, values = rows.block.arrays
            outside = np.flatnonzero(
                (indices < self.index_base) | (indices >= width + self.index_base)
            )
            if outside.size:
                byte, bit = np.divmod(indices[outside], 8)
                np.bitwise_or.at(is_dropped, byte, (1 << bit).astype(np.uint8))
                self.dropped.entries += outside.size
                offsets -= np.searchsorted(outside, offsets)
                indices, values = np.delete(indices, outside), np.delete(values, outside)
            indices -= self.index_base
            yield Rows(Block(offsets, indices, values, width), rows.fields)
            progress.report("Writing", done / len(self.staged))
        self.dropped.columns = int(np.bitwise_count(is_dropped).sum())
