"""Work on a table's batches, by this process's threads or by a cluster's workers."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, TypeVar

from dask.task_spec import Task

from bigridge.core.memory import MemoryBudget
from bigridge.engine.cluster import sealed, submit
from bigridge.engine.graphs import new_keys
from bigridge.engine.pipeline import map_in_order
from bigridge.engine.schedulers import active_client
from bigridge.engine.workers import results_of, usable_workers

if TYPE_CHECKING:
    from distributed import Client, Future

Item = TypeVar("Item")
Result = TypeVar("Result")

_AHEAD_OF_EACH_THREAD = 2


def map_batches(
    function: Callable[[Item], Result], items: Iterable[Item], budget: MemoryBudget
) -> Iterator[Result]:
    """`map`, a bounded way ahead. The function must change nothing, as workers get a copy of it.

    Cells travel to the workers, so they need not see the files, which may be pipes or frames.
    """
    first = deque(islice(items := iter(items), 2))
    if len(first) < 2:  # Handing it over would take longer than the work.
        return map(function, first)
    items = chain((first.popleft() for _ in range(2)), items)
    if (client := active_client()) is None:
        return map_in_order(function, items, budget.threads)
    return _on_workers(client, function, items, budget)


def _on_workers(
    client: Client, function: Callable[[Item], Result], items: Iterable[Item], budget: MemoryBudget
) -> Iterator[Result]:
    threads = sum(worker.threads for worker in usable_workers(client, budget.limit))
    room = max(budget.threads, budget.free // 2 // budget.block_bytes)
    ahead = min(_AHEAD_OF_EACH_THREAD * threads, room)
    [key] = new_keys("table-function", 1)
    [shared] = submit(client, {key: sealed(key, function)}, [key])
    running: deque[tuple[Item, Future]] = deque()

    def next_result() -> Result:
        item, future = running.popleft()
        [results] = results_of(client, [future])
        # Only here can a message find the line of a faulty cell.
        return results[0] if results else function(item)

    for item in items:
        [key] = new_keys("table-batch", 1)
        [future] = submit(client, {key: Task(key, _attempt, shared, sealed(None, item))}, [key])
        running.append((item, future))
        if len(running) > ahead:
            yield next_result()
    while running:
        yield next_result()


def _attempt(function: Callable[[Item], Result], item: Item) -> list[Result]:
    """The result, or nothing if there was an error, which the caller then meets for itself."""
    try:
        return [function(item)]
    except Exception:
        return []
