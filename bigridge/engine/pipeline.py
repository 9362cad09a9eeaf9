"""Parallel work whose results are needed in order, such as blocks on their way into a store."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_order(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """`map` on threads, at most `threads` items ahead of the consumer.

    A Dask graph has no such back-pressure, and needs all of its items before it starts.
    """
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads, thread_name_prefix="bigridge") as pool:
        for item in items:
            running.append(pool.submit(function, item))
            del item
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
