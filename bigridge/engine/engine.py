"""The engine: one job's access to a matrix, along either axis, with a count of its passes."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bigridge.core.block import Axis
from bigridge.core.memory import MemoryBudget
from bigridge.engine import vec
from bigridge.engine.adaptive import grown_for
from bigridge.engine.cluster import Cluster
from bigridge.engine.column_copy import ColumnCopy
from bigridge.engine.graphs import Traffic
from bigridge.engine.passes import Blocks
from bigridge.engine.plan import entry_bytes
from bigridge.engine.schedulers import active_client, active_scheduler
from bigridge.engine.scratch import scratch_parent
from bigridge.engine.sources import Cut, RowSubset, Source, as_stored
from bigridge.engine.temporary import readable_along, temporary_store
from bigridge.engine.worker_pool import first_unshared
from bigridge.engine.workers import usable_workers
from bigridge.engine.writing import rows_of

log = logging.getLogger("bigridge")


class Engine:
    """It keeps the blocks of one view resident, until another is asked for."""

    def __init__(self, source: Source, budget: MemoryBudget, *, is_local: bool = False) -> None:
        """If it `is_local`, its passes stay in this process even where a cluster is active."""
        self.budget, self.shape, self.passes, self.is_local = budget, source.shape, 0, is_local
        self.source, self.nonzeros_read = source, 0  # over all passes
        self._sources: dict[Axis, Source] = {}
        self._blocks: dict[tuple[Axis, Cut], Blocks] = {}
        self.in_parts: tuple[Axis, ...] = ()  # the axes whose vectors are never whole
        self.whole_bytes = 0  # the workspace that the job would take with none in parts
        self._cluster: Cluster | None = None

    def held(self, axis: Axis) -> int:
        """The length that a vector on this axis has in memory."""
        return 0 if axis in self.in_parts else self.shape[axis]

    def zeros(self, axis: Axis, *counts: int) -> Any:
        return vec.zeros((*counts, self.shape[axis]), in_parts=axis in self.in_parts)

    def placed(self, axis: Axis, values: Any) -> Any:
        return vec.placed(values, in_parts=axis in self.in_parts)

    def stay_local_unless_shared(self) -> None:
        """Vectors in parts lie in scratch files, which every worker must see."""
        if (client := active_client()) is None:
            return
        usable_workers(client, self.budget.limit)  # There is then at least one to ask.
        if first_unshared(client):
            log.warning(
                "Fitting in this process, as the vectors are in parts and not every worker sees "
                "%s. Point Dask's temporary-directory at a folder that they share.",
                scratch_parent(),
            )
            self.release()
            self.is_local = True

    def require_whole(self, axis: Axis, purpose: str) -> None:
        """For a method that the job's plan did not foresee."""
        if axis in self.in_parts:
            self.budget.require(max(self.whole_bytes, self.budget.free + 1), purpose)

    def workers_can_take(self, sent: int, returned: int) -> bool:
        """Passes whose tasks get and return so many bytes."""
        return active_scheduler(self.budget, 1.0, self.is_local).can_take(Traffic(sent, returned))

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around a job's passes. Any cluster does its work on vectors in parts too."""
        client = active_client()
        nbytes = 0 if client is None else self.source.nnz * entry_bytes(self.source.dtype)
        token = vec.spread.set(None if client is None else self._spread)
        try:
            with grown_for(client, nbytes):
                yield
        finally:
            vec.spread.reset(token)
            self.release()

    def _spread(self, work: Callable[[list[slice]], Any], parts: list[slice]) -> list[Any]:
        if self.is_local or (client := active_client()) is None:
            return [work(parts)]
        if self._cluster is None or self._cluster.has_changed():
            self._cluster = Cluster(client, self.budget)
        return self._cluster.spread(work, parts)

    def along(self, axis: Axis, cut: Cut = as_stored) -> Blocks:
        """The blocks along one axis. Any others that are resident make way for them."""
        return self._along((axis, cut))[0]

    def along_either(self) -> Blocks:
        """The rows, unless those would take a transposed copy."""
        return self.along(Axis.ROWS if self.can_read(Axis.ROWS) else Axis.COLUMNS)

    def along_both(self) -> list[Blocks]:
        """The rows and the columns, for work that alternates. Each gets half of the free bytes."""
        return self._along((Axis.ROWS, as_stored), (Axis.COLUMNS, as_stored))

    def _along(self, *views: tuple[Axis, Cut]) -> list[Blocks]:
        if tuple(self._blocks) != views:
            self.release()
            self._blocks = {
                (axis, cut): Blocks(self, self.source_along(axis), axis, cut, 1 / len(views))
                for axis, cut in views
            }
        return list(self._blocks.values())

    def copy(self, source: Source, resident_bytes: int) -> Blocks:
        """The rows of a copy of a few columns. Making it is a pass, and a sweep over it is none."""
        self.passes += isinstance(source, ColumnCopy)  # any other has been made already
        blocks = Blocks(self, source, Axis.ROWS, as_stored, is_copy=True)
        blocks.reserve(max(0, blocks.free_bytes - resident_bytes), "Copying columns")
        return blocks

    def source_along(self, axis: Axis) -> Source:
        """The source, or a transposed copy that is made once."""
        source, budget = self.source, self.budget
        if not self._sources and isinstance(source, RowSubset) and Axis.ROWS in self.in_parts:
            # A part is a run of rows, and the blocks of a subset are not.
            copy = temporary_store(rows_of(source, budget), source.dtype, budget)
            self._sources = dict.fromkeys(Axis, copy)
        if axis not in self._sources:
            self._sources[axis] = readable_along(axis, source, budget)
        return self._sources[axis]

    @contextmanager
    def reading(self, source: Source) -> Iterator[None]:
        """Within the block, passes read a sample or a weighted copy, with memory of their own."""
        self.release()
        before = self.source, self.shape, self._sources, self.in_parts
        self.source, self.shape, self.in_parts = source, source.shape, ()
        self._sources = dict(self._sources) if source is before[0] else {}
        try:
            with self.budget.temporarily():
                yield
        finally:
            self.release()
            self.source, self.shape, self._sources, self.in_parts = before

    def can_read(self, axis: Axis) -> bool:
        """Whether blocks along the axis are to be had without making a transposed copy."""
        return axis in self.source.axes or axis in self._sources

    def release(self) -> None:
        """Give up resident blocks. The next pass plans afresh, on the scheduler then active."""
        for blocks in self._blocks.values():
            blocks.close()
        self._blocks, self._cluster = {}, None
