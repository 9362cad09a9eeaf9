"""What worker processes cost: beside threads, over many passes, and in memory."""

import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from unittest import mock

import dask.config
import numpy as np
import psutil
from distributed import Client, SubprocessCluster
from sklearn.exceptions import ConvergenceWarning

import bigridge as br
from bigridge.cli.clusters import ALLOCATOR_SETTINGS
from bigridge.fitting.linear import plan
from workflows.benchmarks.measuring import Figure, Usage, agreement, peak
from workflows.benchmarks.peers import TOL
from workflows.benchmarks.speed import Workload

PASSES = 500
MEMORY_LIMIT = 2 * 10**9


@contextmanager
def local_workers(count: int, memory_limit: int | str = "auto") -> Iterator[Client]:
    """As --workers makes them, but with the scheduler in a process of its own, to be measured."""
    with (
        dask.config.set(ALLOCATOR_SETTINGS),
        SubprocessCluster(
            "127.0.0.1",
            dashboard_address="127.0.0.1:0",
            n_workers=count,
            threads_per_worker=1,
            worker_kwargs={"host": "127.0.0.1", "dashboard": False, "memory_limit": memory_limit},
        ) as cluster,
        Client(cluster, direct_to_workers=True) as client,
    ):
        client.wait_for_workers(count)
        yield client


def against_threads(workload: Workload) -> Iterator[Figure]:
    store = workload.stored()

    def fit() -> br.Ridge:
        return br.Ridge(1.0, tol=TOL).fit(store)

    with dask.config.set(num_workers=2):
        on_threads, expected = workload.timed_warm(fit)
    with local_workers(2):
        on_workers, model = workload.timed_warm(fit)
    ratio = on_workers / on_threads
    measured = f"{ratio:.2f}× ({on_workers:.1f} s, two threads {on_threads:.1f} s)"
    yield Figure("Two workers' time", measured, "≤ 1.3×", ratio <= 1.3)
    yield agreement(
        "distance", workload.distance(expected, model.coef_, float(model.intercept_)), 10 * TOL
    )


def many_passes(workload: Workload, passes: int = PASSES) -> Iterator[Figure]:
    """The second fifth of a long fit against its last, as the dashboard's events tell them."""
    store, samples = workload.stored(), []
    with local_workers(2) as client, warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        scheduler = psutil.Process(client.run_on_scheduler(_process_id))

        def note(event: tuple[float, dict]) -> None:
            samples.append((event[1]["passes"], event[0], scheduler.memory_info().rss))

        client.subscribe_topic("bigridge", note)
        # Uneven weights and no preconditioner keep it from converging, so all passes are alike.
        weights = np.random.default_rng(0).lognormal(0, 2, len(workload.y))
        with mock.patch.object(plan, "_NEGLIGIBLE", np.inf):
            path = br.ridge_path(store, alphas=[0.1, 1], sample_weight=weights, max_iter=passes)
        made = path.convergence.iterations
    counts, times, sizes = np.transpose(samples)
    marks = passes * np.array([0.2, 0.4, 0.8, 1.0])
    early, _, late = 1000 * np.diff(np.interp(marks, counts, times)) / np.diff(marks)
    measured = f"{late / early:.2f}× ({late:.0f} ms, early on {early:.0f} ms)"
    yield Figure(f"Pass {passes}'s time", measured, "≤ 1.15×", late <= 1.15 * early)
    before, after = np.interp(marks[[0, -1]], counts, sizes) / 1e6
    measured = f"{after / before:.2f}× ({after:.0f} MB, early on {before:.0f} MB)"
    yield Figure("Scheduler's memory", measured, "≤ 1.05×", after <= 1.05 * before)
    yield agreement("passes not made", passes - made, 0)


def _process_id() -> int:
    return psutil.Process().pid


def memory_with_workers(workload: Workload) -> Iterator[Figure]:
    """The most that the command and all its children hold together, sampled every 20 ms."""
    command = [sys.executable, "-m", "bigridge", "fit", str(workload.stored()), "--alpha", "100"]
    command += ["--out", str(workload.folder / "on-workers"), "--workers", "2", "--quiet"]
    command += ["--memory-limit", str(MEMORY_LIMIT)]
    started, most = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                most = max(most, sum(member.memory_info().rss for member in family))
            time.sleep(0.02)
    yield peak("With --workers 2", Usage(time.perf_counter() - started, most), MEMORY_LIMIT)
    yield agreement("exit code", process.returncode, 0)
