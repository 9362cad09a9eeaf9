"""A pool of threads that leaves no work running, however its block ends."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def thread_pool(count: int) -> Iterator[ThreadPoolExecutor]:
    """Each thread lists itself, as Python's pool loses one whose start a signal interrupts."""
    threads: list[threading.Thread] = []
    pool = ThreadPoolExecutor(count, "bigridge", lambda: threads.append(threading.current_thread()))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        for thread in threads:
            thread.join()
