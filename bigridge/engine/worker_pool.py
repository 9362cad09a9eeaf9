"""A cluster's workers at jobs that are no pass, such as the steps of a conversion."""

import copy
import logging
import operator
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from dask.task_spec import Task
from distributed import Client

from bigridge.core import progress
from bigridge.core.memory import MemoryBudget
from bigridge.engine.cluster import sealed, submit
from bigridge.engine.graphs import Graph, Traffic, new_keys
from bigridge.engine.schedulers import active_client
from bigridge.engine.workers import results_of, usable_workers, wait_for
from bigridge.store import location

log = logging.getLogger("bigridge")
Result = TypeVar("Result")


class WorkerPool:
    """Workers that hand their results to each other in files."""

    def __init__(self, client: Client, budget: MemoryBudget) -> None:
        self._client, workers = client, usable_workers(client, budget.limit)
        self._workers = workers
        self.threads = sum(worker.threads for worker in workers)
        self.budget = copy.copy(budget)  # with blocks that suit the workers
        self.budget.block_bytes = min(
            budget.block_bytes, *(worker.block_bytes for worker in workers)
        )

    @classmethod
    def sharing(
        cls, scratch: Path, files: Sequence[str], budget: MemoryBudget
    ) -> "WorkerPool | None":
        """The active cluster's workers, if they all see this folder and these files."""
        if (client := active_client()) is None:
            return None
        pool, marker = cls(client, budget), scratch / "shared"
        marker.touch()
        for url in [str(marker), *files]:
            sizes = client.run(_size_of, url, on_error="return").values()
            if any(size != _size_of(url) for size in sizes):
                log.warning(
                    "Converting in this process, as not every worker sees %s. Workers need the "
                    "files, the store and Dask's temporary-directory to be shared.",
                    url,
                )
                return None
        return pool

    def has_room(self, nbytes: int) -> bool:
        """Whether each thread can hold so much beside its blocks."""
        traffic, block_bytes = Traffic(0, 0), self.budget.block_bytes
        return all(
            nbytes * worker.threads <= worker.resident_bytes(traffic, block_bytes)
            for worker in self._workers
        )

    def runs(self, sizes: Sequence[int] | np.ndarray) -> list[slice]:
        """Consecutive runs of items, of about equal size, and one for each thread."""
        ends = np.cumsum(np.maximum(sizes, 1))
        stops = np.unique(1 + np.searchsorted(ends, np.linspace(0, ends[-1], self.threads + 1)[1:]))
        return [
            slice(int(start), int(stop)) for start, stop in zip([0, *stops], stops, strict=False)
        ]

    def do(self, name: str, phase: str, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
        """Each job's result. A job may be repeated, so it must not remove what it reads."""
        keys = new_keys(name, len(jobs))
        graph: Graph = {
            key: Task(key, operator.call, sealed(None, job))
            for key, job in zip(keys, jobs, strict=True)
        }
        futures = submit(self._client, graph, keys) if jobs else []
        progress.report(phase, 0.0)
        # All end before an error is raised, so that none writes on while its folder is removed.
        for done, future in enumerate(futures, 1):
            wait_for(self._client, future)
            progress.report(phase, done / len(jobs))
        return results_of(self._client, futures)


def _size_of(url: str) -> int:
    filesystem, path = location.filesystem_of(url)
    return filesystem.size(path)
