"""A cluster's workers: which there are, whether they can run bigridge, and what they can hold."""

import logging
import pkgutil
import time
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from distributed import Client, Future

from bigridge.core.errors import ClusterError, MemoryLimitError
from bigridge.core.memory import (
    BUFFER_SHARE,
    BUFFERS_PER_THREAD,
    SMALLEST_BLOCK,
    WORKER_RUNTIME_BYTES,
    WORKER_USABLE_SHARE,
    megabytes,
)
from bigridge.core.stopping import Stopped, supervisor
from bigridge.engine.graphs import FAN_IN, Traffic

log = logging.getLogger("bigridge")

_SECONDS_TO_WAIT = 600  # for a worker, which a batch queue can be slow to start
_SECONDS_BETWEEN_LOOKS = 0.5
_MOST_RESIDENT = 0.5  # of a worker's limit. At 0.6, Dask would spill blocks to disk.
# The function is the standard library's, so a process without bigridge can run it.
_ASK_VERSION = pkgutil.resolve_name, "bigridge:__version__"
_checked: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Worker:
    address: str
    threads: int
    limit: int

    @property
    def _spare(self) -> float:
        return WORKER_USABLE_SHARE * self.limit - WORKER_RUNTIME_BYTES

    @property
    def block_bytes(self) -> int:
        """The largest block that each of its threads can be reading."""
        buffers = BUFFER_SHARE * self._spare / (BUFFERS_PER_THREAD * self.threads)
        return max(SMALLEST_BLOCK, int(buffers))

    def resident_bytes(self, traffic: Traffic, block_bytes: int) -> float:
        """What is left for keeping blocks, beside passes with this traffic."""
        passing = 2 * traffic.sent + (self.threads + FAN_IN + 1) * traffic.returned
        left = self._spare - self.threads * BUFFERS_PER_THREAD * block_bytes - passing
        return max(0.0, min(left, _MOST_RESIDENT * self.limit))

    def require(self, traffic: Traffic) -> None:
        """Refuse a worker that Dask would pause for ever, or kill."""
        per_thread = BUFFERS_PER_THREAD * SMALLEST_BLOCK + traffic.returned
        needed = WORKER_RUNTIME_BYTES + traffic.sent + self.threads * per_thread
        if (least := needed / WORKER_USABLE_SHARE) > self.limit:
            raise MemoryLimitError(
                f"The worker at {self.address} needs a memory limit of at least {megabytes(least)} "
                f"for this job, and has {self.limit // 10**6}MB.\nGive each worker more memory, or "
                "fewer threads. With --workers, raise --memory-limit."
            )


def usable_workers(client: Client, default_limit: int) -> list[Worker]:
    """All the workers that there are now, and at least one."""
    while not (found := client.scheduler_info(n_workers=-1)["workers"]):
        _await_a_worker(client)
    _check_workers(client, set(found))
    return [
        Worker(address, facts["nthreads"], facts["memory_limit"] or default_limit)
        for address, facts in sorted(found.items())
    ]


def wait_for(client: Client, future: Future) -> None:
    """Until it is done or has failed. Dask alone would wait for ever if no worker is left."""
    while not future.done():
        try:
            future.exception(timeout=_SECONDS_BETWEEN_LOOKS)
        except TimeoutError:
            if not client.nthreads():
                _await_a_worker(client)


def _await_a_worker(client: Client) -> None:
    log.warning("The cluster has no worker. Waiting up to %d s for one.", _SECONDS_TO_WAIT)
    deadline, watcher = time.monotonic() + _SECONDS_TO_WAIT, supervisor.get()
    while not client.nthreads():
        if watcher is not None and watcher.wants_stop:
            raise Stopped("Stopped with no worker to end the pass, so the last checkpoint stands.")
        if time.monotonic() > deadline:
            raise ClusterError(f"No worker joined the cluster within {_SECONDS_TO_WAIT} s.")
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def check_scheduler(client: Client) -> None:
    """It unpickles every graph, so it needs bigridge too."""
    if client not in _checked:
        try:
            answer = client.run_on_scheduler(*_ASK_VERSION)
        except (ImportError, AttributeError) as error:
            answer = error
        _check_version("The scheduler", answer)
        _checked[client] = set()


def _check_workers(client: Client, addresses: set[str]) -> None:
    check_scheduler(client)
    if new := addresses - _checked[client]:
        for address, answer in client.run(*_ASK_VERSION, workers=[*new], on_error="return").items():
            if not isinstance(answer, OSError):  # it has left since
                _check_version(f"The worker at {address}", answer)
    _checked[client] = addresses


def _check_version(who: str, answer: object) -> None:
    ask, name = _ASK_VERSION
    if answer != (ours := ask(name)):
        has = f"has bigridge {answer}" if isinstance(answer, str) else f"lacks bigridge ({answer})"
        raise ClusterError(f"{who} {has}.\nInstall bigridge {ours} there, as this process has it.")
