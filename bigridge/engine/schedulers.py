"""The two places where a graph runs: this process's threads, and a cluster."""

from __future__ import annotations

import sys
from threading import Event
from typing import TYPE_CHECKING, Any

import dask.base
import dask.config
import dask.local
import dask.threaded
from dask.task_spec import DataNode, Task

from bigridge.core.blas import blas_threads_at_most
from bigridge.core.memory import MemoryBudget, is_alone
from bigridge.engine.cluster import Cluster
from bigridge.engine.graphs import Build, Graph, Traffic, new_keys
from bigridge.engine.partitions import Partition

if TYPE_CHECKING:
    from distributed import Client

_ROUND_SHARE = 0.5  # of the free workspace, for the threads' rounds of an exchange


class Threads:
    """Dask's threaded scheduler. What is kept between passes stays in this process."""

    shares_memory = True

    def __init__(self, budget: MemoryBudget, *, serial: bool, portion: float = 1.0) -> None:
        self._portion = portion
        self.threads = 1 if serial else budget.threads
        self.block_bytes = budget.block_bytes
        self.round_bytes = int(_ROUND_SHARE * budget.free) // self.threads
        self._to_load: float | None = None

    def has_changed(self) -> bool:
        """Whether threads have come or gone, so that the blocks should be assigned again."""
        return False

    def assign(self, partitions: list[Partition]) -> None:
        """Take one partition for each thread, at most. Tasks refer to them by `self.partitions`."""
        self.partitions = self.keep(partitions)

    def keep(self, values: list[Any]) -> list[Any]:
        """Put a value beside each partition, and return what a task refers to it by."""
        return [DataNode(None, value) for value in values]

    def allow(self, spare_bytes: int, *, resident: bool) -> None:
        """Drop the blocks beyond so much memory, and let the next pass fill it if `resident`."""
        quota = self._portion * spare_bytes / len(self.partitions)
        self.assign([partition.value.trimmed(quota) for partition in self.partitions])
        self._to_load = quota if resident else None

    def can_take(self, traffic: Traffic) -> bool:
        """Whether workers could hold such a pass. Threads work within the caller's budget."""
        return True

    def require(self, traffic: Traffic) -> None:
        """Refuse a pass that they could not."""

    def prepare(self, traffic: Traffic) -> None:
        """Before a pass, read the blocks that are to stay resident."""
        if self._to_load is not None:
            keys = new_keys("load", len(self.partitions))
            graph: Graph = {
                key: Task(key, Partition.within, partition, self._to_load)
                for key, partition in zip(keys, self.partitions, strict=True)
            }
            self.assign(self.run(lambda stop: (graph, keys)))
            self._to_load = None

    def run(self, build: Build) -> list[Any]:
        if len(self.partitions) == 1:  # on a small matrix, scheduling would outlast the one task
            graph, [key] = build(None)
            return [graph[key]({})]
        stop = Event()
        try:
            with blas_threads_at_most(1):  # Every core has a partition already.
                return list(dask.threaded.get(*build(stop), num_workers=self.threads))
        finally:
            stop.set()  # after an error or Ctrl-C, the other threads leave at their next block

    def close(self) -> None:
        self.partitions = []


def _chosen() -> Any:
    """Dask would import `distributed`, which is slow, to find that nobody has made a client."""
    if is_alone.get():
        return dask.local.get_sync
    may_be_chosen = "distributed" in sys.modules or dask.config.get("scheduler", None)
    return dask.base.get_scheduler() if may_be_chosen else None


def active_client() -> Client | None:
    if (client := getattr(_chosen(), "__self__", None)) is None:
        return None
    from distributed import Client

    return client if isinstance(client, Client) else None


def active_scheduler(
    budget: MemoryBudget, portion: float = 1.0, is_local: bool = False
) -> Threads | Cluster:
    """`portion` is how much of the memory for resident blocks the caller may fill."""
    if not is_local and (client := active_client()) is not None:
        return Cluster(client, budget, portion)
    serial = _chosen() is dask.local.get_sync
    return Threads(budget, serial=serial, portion=portion)
