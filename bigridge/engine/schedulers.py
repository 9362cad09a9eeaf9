"""The two places where a graph runs: this process's threads, and a cluster."""

from collections.abc import Callable
from threading import Event
from typing import Any
from uuid import uuid4

import dask.base
import dask.config
import dask.local
import dask.threaded
from dask.task_spec import DataNode, GraphNode, Task, TaskRef
from distributed import Client

from bigridge.core.memory import BUFFERS_PER_THREAD, MemoryBudget
from bigridge.engine.shares import Share

Key = tuple[str, str, int]
Graph = dict[Key, GraphNode]

# Dask's workers start to spill at 60% of their memory.
_RESIDENT_SHARE_OF_WORKER = 0.35
_BUFFER_SHARE_OF_WORKER = 0.1
_SECONDS_TO_WAIT_FOR_A_WORKER = 600  # a batch queue can be slow to start one


def new_keys(name: str, count: int) -> list[Key]:
    """The scheduler remembers every distinct name, so only the rest of a key is unique."""
    token = uuid4().hex
    return [(f"bigridge-{name}", token, index) for index in range(count)]


class Threads:
    """Dask's threaded scheduler. What is kept between passes stays in this process."""

    shares_memory = True

    def __init__(self, budget: MemoryBudget, *, serial: bool, portion: float = 1.0) -> None:
        self._portion = portion
        self.threads = 1 if serial else budget.threads
        self.block_bytes = budget.block_bytes

    def run(self, build: Callable[[Event | None], tuple[Graph, list[Key]]]) -> list[Any]:
        stop = Event()
        graph, keys = build(stop)
        try:
            if len(graph) == 1:
                return list(dask.local.get_sync(graph, keys))
            return list(dask.threaded.get(graph, keys, num_workers=self.threads))
        finally:
            stop.set()  # after an error or Ctrl-C, the other threads leave at their next block

    def keep(self, name: str, values: list[Any]) -> list[Any]:
        return [DataNode(None, value) for value in values]

    def load(self, shares: list[Any], spare_bytes: int) -> list[Any]:
        graph, keys = _load_graph(shares, self._portion * spare_bytes / len(shares))
        return self.keep("load", self.run(lambda stop: (graph, keys)))

    def trim(self, shares: list[Any], spare_bytes: int) -> list[Any]:
        allowance = self._portion * spare_bytes / len(shares)
        return self.keep("load", [share.value.trimmed(allowance) for share in shares])


class Cluster:
    """A `distributed.Client`. What is kept is a task's result, and is remade if it is lost."""

    shares_memory = False

    def __init__(self, client: Client, budget: MemoryBudget, portion: float = 1.0) -> None:
        self._client, self._portion = client, portion
        client.wait_for_workers(1, timeout=_SECONDS_TO_WAIT_FOR_A_WORKER)
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        self.threads = sum(worker["nthreads"] for worker in workers)
        self._thread_bytes = min(
            (worker["memory_limit"] or budget.limit) / worker["nthreads"] for worker in workers
        )
        buffer = _BUFFER_SHARE_OF_WORKER * self._thread_bytes / BUFFERS_PER_THREAD
        self.block_bytes = min(budget.block_bytes, int(buffer))

    def run(self, build: Callable[[Event | None], tuple[Graph, list[Key]]]) -> list[Any]:
        return list(self._get(*build(None), sync=True))

    def keep(self, name: str, values: list[Any]) -> list[Any]:
        keys = new_keys(name, len(values))
        graph: Graph = {key: DataNode(key, value) for key, value in zip(keys, values, strict=True)}
        return self._get(graph, keys, sync=False)

    def load(self, shares: list[Any], spare_bytes: int) -> list[Any]:
        allowance = self._portion * _RESIDENT_SHARE_OF_WORKER * self._thread_bytes
        return self._get(*_load_graph(shares, allowance), sync=False)

    def trim(self, shares: list[Any], spare_bytes: int) -> list[Any]:
        return shares  # workers keep to their own limits

    def _get(self, graph: Graph, keys: list[Key], *, sync: bool) -> list[Any]:
        # Inputs travel in the graph on purpose: scattered data would die with its worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
            return self._client.get(graph, keys, sync=sync)


def _load_graph(shares: list[TaskRef], allowance: float) -> tuple[Graph, list[Key]]:
    keys = new_keys("load", len(shares))
    graph: Graph = {
        key: Task(key, Share.within, share, allowance)
        for key, share in zip(keys, shares, strict=True)
    }
    return graph, keys


def active_client() -> Client | None:
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return client if isinstance(client, Client) else None


def active_scheduler(budget: MemoryBudget, portion: float = 1.0) -> Threads | Cluster:
    """`portion` is how much of the room for resident blocks the caller may fill."""
    if (client := active_client()) is not None:
        return Cluster(client, budget, portion)
    serial = dask.base.get_scheduler() is dask.local.get_sync
    return Threads(budget, serial=serial, portion=portion)
