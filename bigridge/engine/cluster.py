"""Passes on a `distributed.Client`.

Whatever is kept between passes is a task's result, so Dask makes it again if its worker is lost.
Each partition has a home. That is only a preference: a rule would hang when that worker left.
"""

from __future__ import annotations

import operator
import pickle
import time
from collections.abc import Callable
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import cloudpickle
import dask.config
from dask.task_spec import DataNode, GraphNode, Task
from dask.tokenize import normalize_token

from bigridge.core.errors import ClusterError, DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.graphs import Build, Graph, Key, Traffic, new_keys
from bigridge.engine.partitions import Partition
from bigridge.engine.workers import Worker, results_of, usable_workers, wait_for, workers_of

if TYPE_CHECKING:
    from distributed import Client, Future

_SECONDS_BETWEEN_HEAD_COUNTS = 1.0
_HEADROOM = 2  # times a pass's traffic, so that a somewhat larger one keeps the blocks
_SMALL_TRAFFIC = 1_000_000


class Cluster:
    """The workers that there were when it was made. See `Threads` for each method's promise."""

    shares_memory = False

    def __init__(self, client: Client, budget: MemoryBudget, portion: float = 1.0) -> None:
        self._client, self._portion = client, portion
        self._workers = workers = usable_workers(client, budget.limit)
        self._counted = time.monotonic()
        self.threads = sum(worker.threads for worker in workers)
        self.block_bytes = min(budget.block_bytes, *(worker.block_bytes for worker in workers))
        self.round_bytes = min(worker.round_bytes for worker in workers)
        turns = range(max(worker.threads for worker in workers))
        self._homes = [worker for turn in turns for worker in workers if turn < worker.threads]
        self._anchors: dict[str, Future] = {}
        self._is_resident = False
        self._prepared_for = Traffic(-1, -1)

    def has_changed(self) -> bool:
        if time.monotonic() - self._counted < _SECONDS_BETWEEN_HEAD_COUNTS:
            return False
        self._counted = time.monotonic()
        return set(workers_of(self._client)) != {worker.address for worker in self._workers}

    def assign(self, partitions: list[Partition]) -> None:
        # Sums of neighbouring partitions are added first, which then takes no transfer.
        self._homes = sorted(self._homes[: len(partitions)], key=self._workers.index)
        self._sizes = [partition.nbytes for partition in partitions]
        self.partitions = self._plans = self._at_homes(
            "plan", lambda key, i: sealed(key, partitions[i]), len(partitions)
        )

    def keep(self, values: list[Any]) -> list[Any]:
        return self._at_homes("sliced", lambda key, i: DataNode(key, values[i]), len(values))

    def allow(self, spare_bytes: int, *, resident: bool) -> None:
        """Workers keep to their own limits."""
        if resident and not self._is_resident:
            self._is_resident, self._prepared_for = True, Traffic(-1, -1)

    def can_take(self, traffic: Traffic) -> bool:
        return all(worker.least_limit(traffic) <= worker.limit for worker in self._workers)

    def require(self, traffic: Traffic) -> None:
        for worker in self._workers:
            worker.require(traffic)

    def prepare(self, traffic: Traffic) -> None:
        prepared = self._prepared_for
        if all(map(operator.le, traffic, prepared)):
            return
        self.require(traffic)
        self._prepared_for = wanted = Traffic(
            max(prepared.sent, _HEADROOM * traffic.sent, _SMALL_TRAFFIC),
            max(prepared.returned, _HEADROOM * traffic.returned, _SMALL_TRAFFIC),
            max(prepared.exchanged, traffic.exchanged),
        )
        still_fit = self.partitions is not self._plans and all(
            nbytes * home.threads <= self._portion * home.resident_bytes(wanted, self.block_bytes)
            for nbytes, home in zip(self._sizes, self._homes, strict=False)
        )
        if still_fit or not self._is_resident:
            return

        def load(key: Key, i: int) -> Task:
            limits = partial(_load, self._portion, wanted, self.block_bytes, self._homes[i].limit)
            return Task(key, limits, self._plans[i])

        self.partitions = self._plans  # first, so that the old blocks and the new never add up
        # Each step is waited for, as an idle worker would steal a task that stood in a queue.
        self._wait_for(self._plans)
        self.partitions = self._wait_for(self._at_homes("load", load, len(self._plans)))

    def _wait_for(self, futures: list[Future]) -> list[Future]:
        for future in futures:
            wait_for(self._client, future)
        return futures

    def run(self, build: Build) -> list[Any]:
        # Dask takes a long run of like tasks for root tasks, and places those with no regard to
        # their data. It never does that to tasks for which workers are named.
        return results_of(self._client, self._get(*build(None), self._workers))

    def spread(self, work: Callable[[list[Any]], Any], items: list[Any]) -> list[Any]:
        """The results of the work on runs of the items, one for each thread."""
        count, function = min(self.threads, len(items)), sealed(None, work)
        graph: Graph = {}
        for i, key in enumerate(new_keys("vectors", count)):
            run = items[i * len(items) // count : (i + 1) * len(items) // count]
            graph[key] = Task(key, operator.call, function, DataNode(None, run))
        return self.run(lambda stop: (graph, list(graph)))

    def close(self) -> None:
        self.partitions, self._plans, self._anchors = [], [], {}

    def _at_homes(self, name: str, node: Callable[[Key, int], GraphNode], count: int) -> list[Any]:
        keys = enumerate(new_keys(name, count))
        return [self._get({key: node(key, i)}, [key], [self._homes[i]])[0] for i, key in keys]

    def _get(self, graph: Graph, keys: list[Key], preferred: list[Worker]) -> list[Any]:
        # A span keeps every group of tasks that it has seen. One idle task keeps a group open, so
        # that each pass does not start another.
        for name in {key[0] for key in graph} - set(self._anchors):
            [key] = new_keys(name.removeprefix("bigridge-"), 1)
            [self._anchors[name]] = self._client.get({key: DataNode(key, 0)}, [key], sync=False)
            # Or a task of the pass would queue behind it, and be stolen along with its blocks.
            wait_for(self._client, self._anchors[name])
        addresses = [worker.address for worker in preferred]
        return submit(self._client, graph, keys, workers=addresses, allow_other_workers=True)


class _UniqueGraph(Graph):
    """Dask would hash every input to name a graph. With keys that are unique, they will do."""


@normalize_token.register(_UniqueGraph)
def _name_of_graph(graph: _UniqueGraph) -> list[Key]:
    return list(graph)


_submitting = Lock()


def submit(client: Client, graph: Graph, keys: list[Key], **options: Any) -> list[Future]:
    # Inputs travel in the graph on purpose: scattered data would die with its worker.
    # Dask's settings are global, so two threads could each restore what the other had set.
    with _submitting, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
        return client.get(_UniqueGraph(graph), keys, sync=False, **options)


def sealed(key: Key | None, value: Any) -> Task:
    """A value that opens a store as it is unpickled, which the scheduler is then spared."""
    return Task(key, _unseal, cloudpickle.dumps(value))


def _unseal(pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)
    except (OSError, DataError) as error:
        from distributed import get_worker

        raise ClusterError(
            f"The worker at {get_worker().address} does not see the files that this process does: "
            f"{str(error).splitlines()[0]}\nKeep stores, and Dask's temporary-directory, on a file "
            "system or an object store that all workers share."
        ) from error


_loading = Lock()
_loaded: WeakSet[Partition] = WeakSet()


def _load(
    portion: float, traffic: Traffic, block_bytes: int, usual_limit: int, partition: Partition
) -> Partition:
    """By the limit of the worker at hand, which may be taking over from one that was lost."""
    from distributed import get_worker

    here = get_worker()
    limit = here.memory_manager.memory_limit or usual_limit
    worker = Worker(here.address, here.state.nthreads, limit)
    free = worker.resident_bytes(traffic, block_bytes)
    wanted = min(portion * free / worker.threads, partition.nbytes)
    loaded = Partition(partition.lazy_blocks)
    with _loading:
        taken = sum(other.quota for other in _loaded)
        loaded.quota = min(wanted, max(0.0, free - taken))
        _loaded.add(loaded)
    loaded.resident = partition.within(loaded.quota).resident
    return loaded
