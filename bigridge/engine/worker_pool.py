"""A cluster's workers at jobs that are no pass, such as the steps of a conversion."""

from __future__ import annotations

import logging
import operator
from collections import deque
from collections.abc import Callable, Generator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from dask.task_spec import Task

from bigridge.core import progress
from bigridge.core.memory import RUNTIME_BYTES, MemoryBudget
from bigridge.core.stopping import Supervisor, supervisor
from bigridge.engine.cluster import sealed, submit
from bigridge.engine.graphs import Graph, Traffic, new_keys
from bigridge.engine.schedulers import active_client
from bigridge.engine.scratch import scratch_folder
from bigridge.engine.stages import Stage
from bigridge.engine.workers import results_of, usable_workers, wait_for
from bigridge.store import location

if TYPE_CHECKING:
    from distributed import Client, Future

log = logging.getLogger("bigridge")
Result = TypeVar("Result")


_BLOCKS_IN_A_SAVED_JOB = 4
_LEAST_SHARE = 32_000_000  # for the buffers of the smallest blocks
_SAVED_JOBS_AHEAD = 2  # for each thread


class WorkerPool:
    """Workers that hand their results to each other in files.

    If results are to be saved, jobs are short and start in order, so that a kill loses little.
    """

    def __init__(self, client: Client, budget: MemoryBudget, is_saved: bool) -> None:
        self._client, workers = client, usable_workers(client, budget.limit)
        self._workers, self._is_saved = workers, is_saved
        self.threads = sum(worker.threads for worker in workers)
        self.block_bytes = min(budget.block_bytes, *(worker.block_bytes for worker in workers))

    @classmethod
    def sharing(cls, files: Sequence[str], budget: MemoryBudget, stage: Stage) -> WorkerPool | None:
        """The active cluster's workers, if they all see scratch folders and these files."""
        if (client := active_client()) is None:
            return None
        pool = cls(client, budget, stage.is_saved)
        if (url := first_unshared(client, files)) is None:
            return pool
        log.warning(
            "Working in this process, as not every worker sees %s. Workers need the files, the "
            "store, and any checkpoint or else Dask's temporary-directory to be shared.",
            url,
        )
        return None

    @property
    def thread_limit(self) -> int:
        """The memory limit of a job that each of the threads may be running at once."""
        share = min(worker.spare / worker.threads for worker in self._workers)
        return RUNTIME_BYTES + max(int(share), _LEAST_SHARE)

    def has_room(self, nbytes: int) -> bool:
        """Whether each thread can hold so much beside its blocks."""
        traffic, block_bytes = Traffic(0, 0), self.block_bytes
        return all(
            nbytes * worker.threads <= worker.resident_bytes(traffic, block_bytes)
            for worker in self._workers
        )

    def fewest_jobs(self, nbytes: float, block_bytes: int) -> int:
        """Into which work of this size must be cut, however many threads there are."""
        return int(-(-nbytes // (_BLOCKS_IN_A_SAVED_JOB * block_bytes))) if self._is_saved else 1

    def runs(self, nbytes: Sequence[int] | np.ndarray, job_overhead: int = 0) -> list[slice]:
        """Consecutive runs of items of these sizes, each for a job, and of about equal size."""
        if len(nbytes) == 0:
            return []
        ends = np.cumsum(np.maximum(nbytes, 1))
        count = max(self.threads, self.fewest_jobs(ends[-1], max(self.block_bytes, job_overhead)))
        stops = np.unique(1 + np.searchsorted(ends, np.linspace(0, ends[-1], count + 1)[1:]))
        return [
            slice(int(start), int(stop)) for start, stop in zip([0, *stops], stops, strict=False)
        ]

    def do(self, name: str, phase: str, jobs: Sequence[Callable[[], Result]]) -> Generator[Result]:
        """Each job's result in turn. A job may be repeated, so it must not remove what it reads."""
        ahead = _SAVED_JOBS_AHEAD * self.threads if self._is_saved else len(jobs)
        waiting, running = iter(jobs), deque["Future"]()
        progress.report(phase, 0.0)
        try:
            for done in range(1, len(jobs) + 1):
                running += self._start(name, list(islice(waiting, ahead - len(running))))
                yield results_of(self._client, [running.popleft()])[0]
                progress.report(phase, done / len(jobs))
        except (Exception, GeneratorExit):
            # After an error, none may write on while its folder is removed. A signal cannot wait.
            if not (supervisor.get() or Supervisor()).wants_stop:
                for future in running:
                    wait_for(self._client, future)
            raise

    def _start(self, name: str, jobs: list[Callable[[], Result]]) -> list[Future]:
        keys = new_keys(name, len(jobs))
        graph: Graph = {
            key: Task(key, operator.call, sealed(None, job))
            for key, job in zip(keys, jobs, strict=True)
        }
        return submit(self._client, graph, keys) if jobs else []


def first_unshared(client: Client, files: Sequence[str] = ()) -> str | None:
    """Of a new scratch folder and these files, one that some worker does not see."""
    with scratch_folder() as folder:
        (marker := folder / "shared").touch()
        for url in [str(marker), *files]:
            sizes = client.run(_size_of, url, on_error="return").values()
            if any(size != _size_of(url) for size in sizes):
                return url
    return None


def _size_of(url: str) -> int:
    filesystem, path = location.filesystem_of(url)
    return filesystem.size(path)
