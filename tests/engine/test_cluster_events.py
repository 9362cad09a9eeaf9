"""What Dask may do to a job: retire its workers, restart, give up on a task, or go away."""

import os
import subprocess
import sys
import time

import dask
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

import bigridge as br
from bigridge.core.block import Axis
from bigridge.core.errors import ClusterError
from bigridge.core.memory import MemoryBudget
from bigridge.core.progress import listening
from bigridge.engine import cluster as cluster_module
from bigridge.engine.column_copy import ColumnCopy
from bigridge.engine.engine import Engine
from bigridge.engine.partitions import Partition
from bigridge.engine.sources import SparseSource, as_stored
from bigridge.engine.workers import usable_workers
from bigridge.operators.products import gram_times
from tests.reference import text_like

X, Y = text_like(300, 500, per_row=20)
VECTOR = np.random.default_rng(0).random((1, 500))
LOOPBACK = {
    "protocol": "tcp://",
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}
CLUSTER_OF_ITS_OWN = f"""
import sys
from distributed import LocalCluster

with LocalCluster(n_workers=1, processes=False, **{LOOPBACK}) as cluster:
    print(cluster.scheduler_address, flush=True)
    sys.stdin.read()
"""


def fit_and_meanwhile(action):
    with listening(lambda event: event.detail == "iteration 2" and action()):
        br.Ridge(1, solver="cg").fit(X, Y)


def test_a_retiring_worker_does_not_push_its_blocks_on_another(monkeypatch):
    monkeypatch.setattr(cluster_module, "_SECONDS_BETWEEN_HEAD_COUNTS", np.inf)
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **LOOPBACK) as cluster,
        Client(cluster) as client,
        dask.config.set({"bigridge.block-size": 6000}),
    ):
        leaving, staying = cluster.workers.values()

        def blocks_held():
            loads = [staying.data[key] for key in list(staying.data) if key[0] == "bigridge-load"]
            return sorted(len(load.resident) for load in loads if isinstance(load, Partition))

        blocks = Engine(SparseSource(X.tocsr()), MemoryBudget("1GB")).along(Axis.ROWS)
        blocks.reserve(0, "The test")
        gram_times(blocks, VECTOR, None)
        [own] = blocks_held()
        client.retire_workers([leaving.address])
        assert blocks_held() == [0, own] != [0, 0]
        np.testing.assert_allclose(gram_times(blocks, VECTOR, None)[0], X.T @ (X @ VECTOR[0]))


def test_every_worker_is_counted_whatever_the_client_has_cached(monkeypatch):
    with (
        LocalCluster(n_workers=6, threads_per_worker=1, processes=False, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        # In Dask 2025, a refresh in the background can put this in place of the answer.
        first_five = client.scheduler_info(n_workers=5)
        monkeypatch.setattr(client, "scheduler_info", lambda **_: first_five)
        assert len(usable_workers(client, 10**9)) == 6


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux lists open files without names.")
def test_a_worker_spills_into_its_local_directory(tmp_path):
    columns = ColumnCopy(SparseSource(X.tocsr()), as_stored, np.arange(5), X[:, :5].nnz)
    [lazy] = columns.lazy_blocks(Axis.ROWS, 10**6)

    def spill():
        lazy.reread()
        descriptors = f"/proc/{os.getpid()}/fd"
        return [os.path.realpath(entry) for entry in os.scandir(descriptors)]

    with (
        LocalCluster(n_workers=1, processes=False, local_directory=tmp_path, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        files = client.submit(spill).result()
    assert any(file.startswith(str(tmp_path)) and "(deleted)" in file for file in files)


@pytest.mark.slow
def test_a_restart_of_the_cluster_is_named(monkeypatch):
    monkeypatch.setattr(cluster_module, "_SECONDS_BETWEEN_HEAD_COUNTS", np.inf)
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster) as client,
        pytest.raises(ClusterError, match="as it does when it is restarted"),
    ):
        fit_and_meanwhile(client.restart)


@pytest.mark.slow
@pytest.mark.parametrize("status", ["running", "connecting", "closed"])
def test_a_lost_scheduler_is_named_whenever_the_job_notices(status):
    command = [sys.executable, "-c", CLUSTER_OF_ITS_OWN]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as scheduler:

        def lose_it():
            scheduler.kill()
            while client.status not in (status, "closed"):
                time.sleep(0.01)

        with (
            Client(scheduler.stdout.readline().decode().strip(), timeout=2) as client,
            pytest.raises(ClusterError, match="connection to the scheduler was lost"),
        ):
            fit_and_meanwhile(lose_it)


@pytest.mark.slow
def test_a_task_that_kills_every_worker_is_given_up():
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        LocalCluster(n_workers=1, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster),
    ):
        blocks = Engine(SparseSource(X.tocsr()), MemoryBudget("1GB")).along(Axis.ROWS)
        with pytest.raises(ClusterError, match=r"2 workers died .* the last at tcp://127.0.0.1"):
            blocks.sum("deadly", lambda block, total: psutil.Process().kill(), (1,))
