"""Parallel work whose results are needed in order, such as blocks on their way into a store."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from typing import TypeVar
from weakref import WeakSet

from bigridge.core.threads import thread_pool

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Started(threading.local):
    """The work that a thread has handed out."""

    def __init__(self) -> None:
        self.futures: WeakSet[Future] = WeakSet()


_started = _Started()


def wait_for_started_work() -> None:
    """An error in the consumer leaves `map_in_order` suspended, with its threads still at work."""
    wait([future for future in _started.futures if not future.cancelled()])


def map_in_order(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """`map` on threads, at most `threads` items ahead of the consumer.

    A Dask graph has no such back-pressure, and needs all of its items before it starts.
    """
    running: deque[Future[Result]] = deque()
    with thread_pool(threads) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            _started.futures.add(running[-1])
            del item
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
