"""A cluster's workers: which there are, whether they can run bigridge, and what they can hold."""

from __future__ import annotations

import asyncio
import concurrent.futures
import logging
import pkgutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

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
from bigridge.engine.graphs import FAN_IN, Traffic, new_keys
from bigridge.engine.scratch import scratch_parent

if TYPE_CHECKING:
    from distributed import Client, Future, Scheduler

log = logging.getLogger("bigridge")

_SECONDS_TO_WAIT = 600  # for a worker, which a batch queue can be slow to start
_SECONDS_BETWEEN_LOOKS = 0.5
_MOST_RESIDENT = 0.5  # of a worker's limit. At 0.6, Dask would spill blocks to disk.
_ROUND_SHARE = 0.5  # of what is spare
# The function is the standard library's, so a process without bigridge can run it.
_ASK_VERSION = pkgutil.resolve_name, "bigridge:__version__"
_checked: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Worker:
    address: str
    threads: int
    limit: int

    @property
    def spare(self) -> float:
        return WORKER_USABLE_SHARE * self.limit - WORKER_RUNTIME_BYTES

    @property
    def block_bytes(self) -> int:
        """The largest block that each of its threads can be reading."""
        buffers = BUFFER_SHARE * self.spare / (BUFFERS_PER_THREAD * self.threads)
        return max(SMALLEST_BLOCK, int(buffers))

    @property
    def round_bytes(self) -> int:
        """What each of its threads may hold for a round of an exchange."""
        return max(SMALLEST_BLOCK, int(_ROUND_SHARE * self.spare / self.threads))

    def resident_bytes(self, traffic: Traffic, block_bytes: int) -> float:
        """What is left for keeping blocks, beside passes with this traffic."""
        passing = 2 * traffic.sent + (self.threads + FAN_IN + 1) * traffic.returned
        passing += self.threads * traffic.exchanged
        left = self.spare - self.threads * BUFFERS_PER_THREAD * block_bytes - passing
        return max(0.0, min(left, _MOST_RESIDENT * self.limit))

    def least_limit(self, traffic: Traffic) -> float:
        per_thread = BUFFERS_PER_THREAD * SMALLEST_BLOCK + traffic.returned + traffic.exchanged
        needed = WORKER_RUNTIME_BYTES + traffic.sent + self.threads * per_thread
        return needed / WORKER_USABLE_SHARE

    def require(self, traffic: Traffic) -> None:
        """Refuse a worker that Dask would pause for ever, or kill."""
        if (least := self.least_limit(traffic)) > self.limit:
            raise MemoryLimitError(
                f"The worker at {self.address} needs a memory limit of at least {megabytes(least)} "
                f"for this job, and has {self.limit // 10**6}MB.\nGive each worker more memory, or "
                "fewer threads. With --workers, raise --memory-limit."
            )


def usable_workers(client: Client, default_limit: int) -> list[Worker]:
    """All the workers that there are now, and at least one."""
    _give_up_slot()
    with _naming_the_cause(client):
        while not (found := workers_of(client)):
            _await_a_worker(client)
        _check_workers(client, set(found))
    return [
        Worker(address, facts["nthreads"], facts["memory_limit"] or default_limit)
        for address, facts in sorted(found.items())
    ]


def _give_up_slot() -> None:
    """If the job is itself a task, its thread could be the one that its passes wait for."""
    from distributed import secede

    # The errors say that it is not a task, or has given up its slot already.
    with suppress(ValueError, AttributeError, KeyError):
        secede()


def workers_of(client: Client) -> dict[str, dict[str, Any]]:
    """What the scheduler knows of each, by address."""
    # `scheduler_info` may answer from a cache that is stale, or that lists only five workers.
    with _naming_the_cause(client):
        return client.sync(client.scheduler.identity, n_workers=-1)["workers"]


def local_scratch() -> Path:
    """Where to keep files that no other process reads. On a worker, `--local-directory` says."""
    if distributed := sys.modules.get("distributed"):  # Loading it is slow, and a worker has.
        with suppress(ValueError):
            return Path(distributed.get_worker().local_directory)
    return scratch_parent()


@contextmanager
def _naming_the_cause(client: Client) -> Iterator[None]:
    """Dask's own errors name a task, or whatever a client without a scheduler trips over."""
    from distributed import KilledWorker

    try:
        yield
    except ClusterError:
        raise
    except KilledWorker as error:
        raise ClusterError(
            f"{error.allowed_failures + 1} workers died while running one task, the last at "
            f"{error.last_worker.address}.\nIf their logs show that memory ran out, give each more "
            "memory or fewer threads."
        ) from error
    except Exception as error:
        if client.status != "running":
            cause = "The connection to the scheduler was lost"
        elif isinstance(error, concurrent.futures.CancelledError):
            cause = "The cluster cancelled the job's tasks, as it does when it is restarted"
        else:
            raise
        raise ClusterError(
            f"{cause}.\nRun the job again. With a checkpoint, it carries on from there."
        ) from error


def wait_for(client: Client, future: Future | concurrent.futures.Future[Any]) -> None:
    """Until it is done or has failed. Dask alone would wait for ever if no worker can run it."""
    with _naming_the_cause(client):
        while not future.done():
            try:
                future.exception(timeout=_SECONDS_BETWEEN_LOOKS)
            except TimeoutError:
                if _why_idle(client):
                    _await_a_worker(client)
                client.run_on_scheduler(_start_stranded_tasks)


def _start_stranded_tasks(dask_scheduler: Scheduler) -> None:
    """Dask offers a task that once found no worker only to those it prefers, which may be gone."""
    stranded = [task.key for task in dask_scheduler.unrunnable if task.loose_restrictions]
    dask_scheduler.transitions(dict.fromkeys(stranded, "processing"), "bigridge-stranded")


def results_of(client: Client, futures: list[Future]) -> list[Any]:
    """Fetching is watched too, as a finished result is lost with its worker."""
    # A signal that came while `gather` waited would leave its tasks to fail noisily.
    for future in futures:
        wait_for(client, future)
    with _naming_the_cause(client):
        fetching = client.gather(futures, asynchronous=True)
        loop = client.loop.asyncio_loop  # type: ignore[union-attr]
        pending = asyncio.run_coroutine_threadsafe(fetching, loop)
        try:
            wait_for(client, pending)
            return pending.result()
        finally:
            pending.cancel()


def _why_idle(client: Client) -> str | None:
    statuses = {facts["status"] for facts in workers_of(client).values()}
    if statuses == {"paused"}:
        return "Dask has paused every worker, as their memory is nearly full"
    return None if statuses else "The cluster has no worker"


def _await_a_worker(client: Client) -> None:
    log.warning("%s. Waiting up to %d s.", _why_idle(client) or "No worker", _SECONDS_TO_WAIT)
    deadline, watcher = time.monotonic() + _SECONDS_TO_WAIT, supervisor.get()
    # An adaptive cluster starts a worker only when a task is waiting for one.
    demand = client.submit(abs, 0, key=new_keys("demand", 1)[0])
    try:
        while reason := _why_idle(client):
            if watcher is not None and watcher.wants_stop:
                raise Stopped(
                    "Stopped with no worker to end the pass, so the last checkpoint stands."
                )
            if time.monotonic() > deadline:
                raise ClusterError(f"{reason}, and that has not changed in {_SECONDS_TO_WAIT} s.")
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    finally:
        demand.release()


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
