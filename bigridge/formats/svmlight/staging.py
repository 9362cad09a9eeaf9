"""Parsed rows that wait on disk until the whole input is known, and then get their columns."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from bigridge.core import progress
from bigridge.core.block import Block
from bigridge.core.memory import MemoryBudget
from bigridge.engine.normalizing import Normalizer
from bigridge.engine.stages import Stage
from bigridge.engine.transpose import transpose_bytes
from bigridge.engine.worker_pool import WorkerPool
from bigridge.engine.writing import Rows, write_batches, write_batches_by
from bigridge.formats.matching import Dropped
from bigridge.formats.on_workers import StagedRows
from bigridge.formats.svmlight.lines import Summary
from bigridge.store.columns import Columns
from bigridge.store.container import ContainerWriter


@dataclass
class Parsed:
    """The input up to a position: the number of a span, or that of a file and a line in it."""

    staged: list[StagedRows] = field(default_factory=list)
    seen: Summary | None = None
    position: tuple[int, int] = (0, 0)


@dataclass
class Reading:
    """The staged rows, and how their indices become columns."""

    name: str  # of the input, for messages
    staged: list[StagedRows]
    columns: Columns
    index_base: int
    smallest_index: int
    largest_index: int
    dropped: Dropped = field(default_factory=Dropped)  # counted by `write`

    def write(
        self,
        container: ContainerWriter,
        dtype: np.dtype,
        normalizer: Normalizer,
        budget: MemoryBudget,
        pool: WorkerPool | None,
        stage: Stage,
    ) -> np.ndarray:
        """Workers must know where each batch starts, so they help only if nothing is dropped."""
        base, width = self.index_base, self.columns.count
        drops = self.smallest_index < base or self.largest_index >= base + width
        if pool and normalizer.is_idle and not drops and pool.has_room(transpose_bytes((0, width))):
            staged = [replace(rows, width=width, index_base=base) for rows in self.staged]
            column_indptr = write_batches_by(pool, container, staged, None, budget, stage)
        else:
            batches = normalizer.rows(self._batches(budget, stage))
            column_indptr = write_batches(container, batches, dtype, budget, stage)
        replace(self.columns, normalize=normalizer.to_remember).write(container)
        return column_indptr

    def _batches(self, budget: MemoryBudget, stage: Stage) -> Iterator[Rows]:
        width, n_bytes = self.columns.count, self.largest_index // 8 + 1
        budget.require(2 * n_bytes, f"Counting the columns of {self.name}")
        is_dropped = np.zeros(n_bytes, np.uint8)  # a bit an index
        for done, staged in enumerate(self.staged, 1):
            rows = staged.read() if stage.is_saved else staged.take()
            indptr, indices, values = rows.block.arrays
            outside = np.flatnonzero(
                (indices < self.index_base) | (indices >= width + self.index_base)
            )
            if outside.size:
                byte, bit = np.divmod(indices[outside], 8)
                np.bitwise_or.at(is_dropped, byte, (1 << bit).astype(np.uint8))
                self.dropped.entries += outside.size
                indptr -= np.searchsorted(outside, indptr)
                indices, values = np.delete(indices, outside), np.delete(values, outside)
            indices -= self.index_base
            yield Rows(Block(indptr, indices, values, width), rows.fields)
            progress.report("Writing", done / len(self.staged))
        self.dropped.columns = int(np.bitwise_count(is_dropped).sum())
