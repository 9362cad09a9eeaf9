"""Asking an adaptive cluster for the workers that a matrix could keep busy.

Dask adds workers when tasks wait. A pass has only a task for each thread that there is, so none
ever do. A job therefore raises the cluster's minimum for as long as it runs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from bigridge.engine.workers import workers_of

if TYPE_CHECKING:
    from distributed import Client

BYTES_A_THREAD = 256_000_000  # about a second of a pass that reads its blocks

_lock = Lock()
_minima: WeakKeyDictionary[Any, list[int]] = WeakKeyDictionary()  # the user's, and each job's


@contextmanager
def grown_for(client: Client | None, nbytes: int) -> Iterator[None]:
    """For a matrix of this size. Only a client that was given the cluster itself can ask."""
    adaptive = getattr(getattr(client, "cluster", None), "_adaptive", None)
    if client is None or adaptive is None:
        yield
        return
    threads = [facts["nthreads"] for facts in workers_of(client).values()]
    each = max(threads or [_threads_of_a_new_worker(client.cluster)])
    wanted = int(min(math.ceil(nbytes / BYTES_A_THREAD / each), adaptive.maximum))
    with _lock:
        minima = _minima.setdefault(adaptive, [adaptive.minimum])
        minima.append(wanted)
        adaptive.minimum = max(minima)
    try:
        yield
    finally:
        with _lock:
            minima.remove(wanted)
            adaptive.minimum = max(minima)
            if len(minima) == 1:
                del _minima[adaptive]


def _threads_of_a_new_worker(cluster: Any) -> int:
    options = (getattr(cluster, "new_spec", None) or {}).get("options", {})
    return options.get("nthreads") or max(
        1, options.get("cores", 1) // (options.get("processes") or 1)
    )
