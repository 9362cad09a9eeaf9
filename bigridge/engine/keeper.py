"""Results that outlive their graph without coming to the caller.

On a cluster they stay on the workers. Dask spills them to those workers' own disks, moves them off
a worker that retires, and computes them again if one is lost. On threads they go to scratch files.
"""

import operator
import weakref
from collections.abc import Callable
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask.threaded
import numpy as np
from dask.task_spec import DataNode, Task, TaskRef
from distributed import Future

from bigridge.core.memory import MemoryBudget
from bigridge.engine.cluster import Cluster, sealed
from bigridge.engine.graphs import Graph, Key, Traffic, new_keys
from bigridge.engine.schedulers import Threads, active_scheduler
from bigridge.engine.scratch import new_scratch, scratch_file

# Stands for an array among a task's arguments. The array lasts for as long as this does.
Kept = Future | Task


class Keeper:
    """Runs graphs on the scheduler that was active when it was made."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget, self._scheduler = budget, active_scheduler(budget)
        self._scratch: TemporaryDirectory[str] | None = None
        self._numbers = count()

    @property
    def is_remote(self) -> bool:
        return not self._scheduler.shares_memory

    @property
    def threads(self) -> int:
        return self._scheduler.threads

    @property
    def block_bytes(self) -> int:
        return self._scheduler.block_bytes

    def require_of_workers(self, task_bytes: int) -> None:
        self._scheduler.require(Traffic(0, task_bytes))

    def calling(self, read: Callable[[], Any]) -> Task:
        """An argument that a task reads for itself, as from a store."""
        node = sealed(None, read) if self.is_remote else DataNode(None, read)
        return Task(None, operator.call, node)

    def keep(self, graph: Graph, keys: list[Key]) -> list[Kept]:
        """Run a graph whose results are arrays, and leave them on the workers or in files."""
        if isinstance(scheduler := self._current(), Cluster):
            return [*scheduler.finished(graph, keys)]
        self._scratch = self._scratch or new_scratch()
        files = [_File(self._scratch, next(self._numbers)) for _ in keys]
        writes = {
            write: Task(write, file.write, TaskRef(key))
            for write, file, key in zip(new_keys("write", len(keys)), files, keys, strict=True)
        }
        self.fetch(graph | writes, list(writes))
        return [Task(None, file.read) for file in files]

    def fetch(self, graph: Graph, keys: list[Key]) -> list[Any]:
        """Run a graph, and bring its results to this process."""
        if isinstance(scheduler := self._current(), Cluster):
            return scheduler.run(lambda stop: (graph, keys))
        return list(dask.threaded.get(graph, keys, num_workers=self.threads))

    def _current(self) -> Threads | Cluster:
        """The scheduler, renewed if workers have come or gone."""
        if isinstance(self._scheduler, Cluster) and self._scheduler.has_changed():
            self._scheduler = self._scheduler.renewed(self._budget)
        return self._scheduler


class _File:
    def __init__(self, scratch: TemporaryDirectory[str], number: int) -> None:
        self._scratch, self._path = scratch, Path(scratch.name) / str(number)
        weakref.finalize(self, self._path.unlink, missing_ok=True)

    def write(self, array: np.ndarray) -> None:
        # Not as .npy, whose header Python 3.11 cannot always parse on two threads at once.
        self._shape, self._dtype = array.shape, array.dtype
        with scratch_file(self._path) as file:
            file.write(np.ascontiguousarray(array).data)

    def read(self) -> np.ndarray:
        """Mapped, so that a task which picks a few rows reads no others."""
        if 0 in self._shape:  # An empty file cannot be mapped.
            return np.empty(self._shape, self._dtype)
        return np.asarray(np.memmap(self._path, self._dtype, "c", shape=self._shape))
