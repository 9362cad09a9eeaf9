"""The cluster that a command starts or joins."""

import logging
import pkgutil
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Nanny, performance_report

from bigridge.core.errors import ClusterError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.workers import check_scheduler
from bigridge.report.live import card, dashboard_link
from bigridge.store import location

log = logging.getLogger("bigridge")

_LOOPBACK = "127.0.0.1"
_REPORT_TITLE = b"<title>Dask Performance Report</title>"
_SECONDS_TO_FIND, _SECONDS_TO_CONNECT = 10, 10
# Dask has glibc give back every freed buffer of 128 kB or more. Each chunk would then be read into
# fresh pages, whose faults triple the time that a block takes.
ALLOCATOR_SETTINGS = {
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**22,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**24,
}


class _PromptNanny(Nanny):
    """Does not wait for a pass whose result nobody wants any more."""

    async def close(self, timeout: float | None = None, reason: str = "nanny-close") -> Any:
        return await super().close(timeout or 1, reason)


@contextmanager
def started(
    workers: int, threads: int | None, memory_limit: str | None, dashboard: str | None
) -> Iterator[Client]:
    """Worker processes on this machine, which share the memory limit with this one."""
    # By default Dask gives up on a killed worker that takes 15 s to start again.
    settings = {"bigridge._own_workers": workers, "distributed.deploy.lost-worker-timeout": "10m"}
    with dask.config.set(settings | ALLOCATOR_SETTINGS), ExitStack() as stack:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Port \d+ is already in use")  # another is taken
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=threads or max(1, CPU_COUNT // workers),
                memory_limit=MemoryBudget(memory_limit).worker_limit,
                host=_LOOPBACK,
                dashboard_address=dashboard or f"{_LOOPBACK}:8787",
                worker_class=_PromptNanny,
                preload=["bigridge.cli.worker_signals"],
                silence_logs=logging.CRITICAL,
            )
        stack.enter_context(cluster)
        yield stack.enter_context(Client(cluster, direct_to_workers=True))


@contextmanager
def joined(scheduler: str) -> Iterator[Client]:
    """`scheduler` is an address, or the file in which a scheduler wrote its own."""
    is_file = "://" not in scheduler and not scheduler.rpartition(":")[2].isdecimal()
    if is_file:
        _wait_for(Path(scheduler))
    where: dict[str, Any] = {"scheduler_file" if is_file else "address": scheduler}
    try:
        # As the default, it would stay so even if it failed to connect.
        client = Client(**where, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise ClusterError(
            f"The scheduler at {scheduler} cannot be reached: {error.__cause__ or error}\n"
            "Check that it runs, its address and, if it uses TLS, Dask's certificate settings."
        ) from error
    with client, client.as_current(), dask.config.set(scheduler=client):
        check_scheduler(client)
        yield client


def _wait_for(file: Path) -> None:
    """A batch script often starts its scheduler only just before the command."""
    deadline = time.monotonic() + _SECONDS_TO_FIND
    while not (file.is_file() and file.stat().st_size):
        if time.monotonic() > deadline:
            raise ClusterError(
                f"There is no scheduler file at {file}.\nGive --scheduler the file that "
                "`dask scheduler --scheduler-file` wrote, or an address such as tcp://host:8786."
            )
        time.sleep(0.1)


@contextmanager
def shown(client: Client, name: str, data: str | None, report: str | None) -> Iterator[None]:
    """Say where the dashboard is, and give the whole command one card on it."""
    if address := dashboard_link(client):
        log.info("Dashboard: %s", address)
    with card(name, data), nullcontext() if report is None else _reported(client, report):
        yield


@contextmanager
def _reported(client: Client, report: str) -> Iterator[None]:
    """Save Dask's report of the work if it comes to an end."""
    try:
        client.run_on_scheduler(pkgutil.resolve_name, "bokeh:__version__")
    except ImportError:
        raise ClusterError(
            "--performance-report needs bokeh where the scheduler runs.\n"
            "Install bigridge with its dashboard extra."
        ) from None
    _check_free(url := location.resolve(report))
    with location.all_or_nothing(url) as staging:
        with performance_report(staging):
            yield
        if location.is_local(url):  # the command may have written there itself
            _check_free(url)


def _check_free(url: str) -> None:
    """Only an earlier report is replaced, as that of a command that is run again."""
    filesystem, path = location.filesystem_of(url)
    is_file = location.is_local(url) and filesystem.isfile(path)
    if filesystem.exists(path) and not (is_file and _REPORT_TITLE in filesystem.head(path)):
        raise FileExistsError(f"{url} already exists.\nGive --performance-report another path.")
