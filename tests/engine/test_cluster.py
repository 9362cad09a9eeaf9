"""Workers that die, come late, are small, or are not set up for the job."""

import gc
import importlib
import os
import signal
import sys
import time
from contextvars import copy_context
from types import SimpleNamespace

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster

import bigridge as br
from bigridge.core.block import Axis
from bigridge.core.memory import MemoryBudget
from bigridge.core.progress import listening
from bigridge.core.stopping import Stopped, Supervisor, supervisor
from bigridge.engine import cluster as cluster_module
from bigridge.engine import workers
from bigridge.engine.engine import Engine
from bigridge.engine.graphs import Traffic
from bigridge.engine.partitions import Partition
from bigridge.engine.passes import Sliced
from bigridge.operators.products import gram_times
from tests.reference import text_like

X, Y = text_like(300, 500, per_row=20)
VECTOR = np.random.default_rng(0).random((1, 500))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return br.to_zarr(tmp_path_factory.mktemp("cluster") / "x.zarr", X, Y)


@pytest.fixture
def client(own_client, monkeypatch):
    monkeypatch.setattr(cluster_module, "_SECONDS_BETWEEN_HEAD_COUNTS", 0)
    own_client.wait_for_workers(2, timeout=60)
    gc.collect()  # an earlier test's blocks would count as resident
    with dask.config.set({"bigridge.block-size": 6000}):
        yield own_client


def resident_bytes(client):
    """By worker."""

    def count(dask_scheduler):
        return {
            address: sum(task.nbytes for task in worker.has_what if task.key[0] == "bigridge-load")
            for address, worker in dask_scheduler.workers.items()
        }

    return client.run_on_scheduler(count)


def kill_a_holder(client):
    held = resident_bytes(client)
    holder = max(held, key=held.get)
    assert held[holder] > 1000
    os.kill(client.run(os.getpid, workers=[holder])[holder], signal.SIGKILL)


def centred_fit(model):
    return (X @ model.coef_ + model.intercept_) / np.linalg.norm(Y - Y.mean())


FITS = {
    "ridge": (lambda data: centred_fit(br.Ridge(30, solver="cg").fit(data)), 2e-6),
    "rsvd": (lambda data: centred_fit(br.Ridge(30, solver="rsvd").fit(data)), 2e-6),
    "completion": (
        lambda data: br.MatrixCompletion(3, alpha=3.0).fit(data).history_.objective.iloc[-1] / 1e3,
        1e-4,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("fit", "allowed"), FITS.values(), ids=FITS)
def test_a_worker_killed_in_mid_fit_leaves_the_answer(fit, allowed, data, client):
    with dask.config.set(scheduler="threads"):
        expected = fit(data)
    killed = []

    def kill_once(event):
        if event.detail == "iteration 2" and not killed:
            killed.append(kill_a_holder(client))

    with listening(kill_once):
        assert np.linalg.norm(fit(data) - expected) <= allowed
    assert killed


def test_many_partitions_get_their_inputs_from_each_other_and_add_in_a_tree(
    data, client, monkeypatch
):
    monkeypatch.setattr("bigridge.engine.passes._FEW_PARTITIONS", 1)
    blocks = Engine(data._source, MemoryBudget("1GB")).along(Axis.ROWS)
    np.testing.assert_allclose(gram_times(blocks, VECTOR, None)[0], X.T @ (X @ VECTOR[0]))
    names = client.run_on_scheduler(lambda dask_scheduler: set(dask_scheduler.task_prefixes))
    assert {"bigridge-input", "bigridge-add"} <= names


def test_no_task_of_a_first_pass_stands_in_a_queue_to_be_stolen(data, client):
    client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.transition_log.clear())
    blocks = Engine(data._source, MemoryBudget("1GB")).along(Axis.ROWS)
    blocks.reserve(0, "The test")
    gram_times(blocks, VECTOR, None)
    log = client.run_on_scheduler(
        lambda dask_scheduler: [step[:3] for step in dask_scheduler.transition_log]
    )
    changes = [(end == "processing") - (start == "processing") for _, start, end in log]
    assert 0 < np.cumsum(changes).max() <= len(client.nthreads())


@pytest.mark.parametrize("order", [1, -1])
def test_blocks_never_travel_between_workers(order, data, client, monkeypatch):
    found = workers.usable_workers(client, 10**9)[::order]
    monkeypatch.setattr(cluster_module, "usable_workers", lambda *_: found)
    client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())
    blocks = Engine(data._source, MemoryBudget("1GB")).along(Axis.ROWS)
    blocks.reserve(0, "The test")
    for _ in range(8):
        gram_times(blocks, VECTOR, None)
    transfers = client.run(lambda dask_worker: len(dask_worker.transfer_incoming_log))
    assert list(transfers.values()) == [0, 0]


def test_partitions_that_are_added_together_have_one_home(client, monkeypatch):
    pair = [workers.Worker(address, 4, 10**9) for address in client.nthreads()]
    monkeypatch.setattr(cluster_module, "usable_workers", lambda *_: pair)
    cluster = cluster_module.Cluster(client, MemoryBudget("1GB"))
    cluster.assign([Partition([])] * 6)
    assert cluster._homes == [pair[0]] * 3 + [pair[1]] * 3


@pytest.mark.slow
def test_blocks_follow_workers_that_leave_and_join(data, client):
    blocks = Engine(data._source, MemoryBudget("1GB")).along(Axis.ROWS)
    blocks.reserve(0, "The test")
    weights = Sliced(np.arange(300.0))
    expected = X.T @ (np.arange(300.0) * (X @ VECTOR[0]))
    for count in (2, 1, 2):
        client.cluster.scale(count)
        deadline = time.monotonic() + 60
        while len(client.nthreads()) != count:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        np.testing.assert_allclose(gram_times(blocks, VECTOR, weights)[0], expected)
        held = resident_bytes(client).values()
        assert len(held) == count
        assert min(held) > 0.8 * 12 * X.nnz / count


def test_a_worker_keeps_what_it_has_room_for_and_streams_the_rest(data, client):
    def set_room(nbytes):
        """In place of a tiny limit, at which Dask would pause the worker."""
        kind = workers.Worker
        kind.usual = getattr(kind, "usual", kind.resident_bytes)
        kind.resident_bytes = (lambda *_: nbytes) if nbytes else kind.usual

    small = min(client.nthreads())
    blocks = Engine(data._source, MemoryBudget("1GB")).along(Axis.ROWS)
    blocks.reserve(0, "The test")
    client.run(set_room, 13_000, workers=[small])
    try:
        np.testing.assert_allclose(gram_times(blocks, VECTOR, None)[0], X.T @ (X @ VECTOR[0]))
    finally:
        client.run(set_room, None, workers=[small])
    held = resident_bytes(client)
    assert 0 < held.pop(small) <= 13_000 < held.popitem()[1]


@pytest.mark.parametrize("limit", [450e6, 1e9, 64e9])
@pytest.mark.parametrize("threads", [1, 2])
def test_a_worker_stays_below_the_level_at_which_dask_spills(limit, threads):
    worker, traffic = workers.Worker("w", threads, limit), Traffic(10**5, 10**5)
    resident = worker.resident_bytes(traffic, worker.block_bytes)
    assert 0 < resident < 0.6 * limit
    assert 300e6 + resident + 3 * threads * worker.block_bytes < 0.7 * limit


def test_a_worker_too_small_for_the_vectors_is_named(data, client):
    blocks = Engine(data._source, MemoryBudget()).along(Axis.ROWS)
    with pytest.raises(MemoryError, match=r"worker at .* memory limit of at least 1\d{3}MB"):
        blocks.sum("test", print, (10**8,))


def test_a_store_that_workers_cannot_see_is_named(client):
    with dask.config.set(scheduler="threads"):
        unseen = br.to_zarr("memory://only-here", X, Y)
    with pytest.raises(ValueError, match=r"worker at .* does not see .* memory://only-here"):
        br.Ridge().fit(unseen)


@pytest.mark.parametrize(
    ("stand_in", "cause"),
    [(SimpleNamespace(__version__="0.0.7"), "has bigridge 0.0.7"), (None, "lacks bigridge")],
    ids=["another version", "none"],
)
def test_a_worker_without_this_bigridge_is_named(stand_in, cause, data, client):
    def hide(dask_worker):
        dask_worker.hidden = importlib.import_module("bigridge")
        sys.modules["bigridge"] = stand_in

    def restore(dask_worker):
        sys.modules["bigridge"] = dask_worker.hidden

    worker = max(client.nthreads())
    workers._checked.pop(client, None)
    client.run(hide, workers=[worker])
    try:
        with pytest.raises(ValueError, match=f"The worker at {worker} {cause}"):
            br.Ridge().fit(data)
    finally:
        client.run(restore, workers=[worker])


def test_the_scheduler_holds_no_more_after_many_passes(data, client):
    def count(dask_scheduler):
        spans = dask_scheduler.extensions["spans"].spans.values()
        return len(dask_scheduler.task_prefixes), sum(len(span.groups) for span in spans)

    blocks, counts = Engine(data._source, MemoryBudget("1GB")).along(Axis.ROWS), []
    for _ in range(2):
        for _ in range(10):
            gram_times(blocks, VECTOR, None)
        counts.append(client.run_on_scheduler(count))
    assert counts[0] == counts[1]


@pytest.mark.slow
@pytest.mark.parametrize(("wants_stop", "ending"), [(True, Stopped), (False, ValueError)])
def test_a_pass_does_not_wait_for_ever_for_a_worker(wants_stop, ending, monkeypatch):
    monkeypatch.setattr(workers, "_SECONDS_TO_WAIT", 0)
    watcher = Supervisor(wants_stop=wants_stop)
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as empty,
        Client(empty, set_as_default=False) as client,
        pytest.raises(ending, match=r"[Nn]o worker"),
    ):
        copy_context().run(
            lambda: (supervisor.set(watcher), workers.wait_for(client, client.submit(abs, 1)))
        )
