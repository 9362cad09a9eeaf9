"""A client, a scheduler and two workers on four hosts, which share only the store's folder.

To try another fit, add it to `FITS`.
"""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import dask
import numpy as np
import pytest
from distributed import Client
from sklearn.datasets import dump_svmlight_file

import bigridge as br
from bigridge.core import progress
from bigridge.engine import engine
from tests.cli.invoking import run
from tests.reference import text_like
from tests.splitting import BOTH, in_parts
from tests.workflows.hosts import SECONDS, hosts

pytestmark = pytest.mark.slow
X, Y = text_like(300, 500, per_row=20)
SMALL_BLOCKS = {"bigridge.block-size": 6000}  # so that each worker has some


class Fit(NamedTuple):
    answer: Callable  # of the store's path
    allowed: float  # the distance from a local run's answer, over that answer's norm
    killed_at: str = "iteration 2"  # the detail of a progress event


def completed(store, sweeps=10):
    model = br.MatrixCompletion(3, alpha=3.0, tol=0, max_iter=sweeps).fit(store)
    return model.predict(*X.nonzero())


def exchanging(answer, store):
    with in_parts(BOTH, 6000), dask.config.set({"temporary-directory": str(store.parent)}):
        return answer(store)


def predicted(store):
    return br.Ridge(300, tol=1e-10).fit(store).predict(store)


FITS = {
    "ridge": Fit(lambda store: br.Ridge(30, solver="cg", tol=1e-10).fit(store).coef_, 1e-8),
    "completion": Fit(completed, 1e-4),
    "ridge in parts": Fit(partial(exchanging, predicted), 1e-8),
    "completion in parts": Fit(partial(exchanging, partial(completed, sweeps=3)), 1e-4),
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    br.to_zarr(folder / "data.zarr", X, Y)
    dump_svmlight_file(X.toarray(), Y, str(folder / "rows.svm"))
    return folder


@pytest.fixture(scope="module")
def on_cluster(shared, tmp_path_factory):
    """Calls `function(client, *arguments)` on the client's host."""
    with hosts(4, tmp_path_factory.mktemp("temporary")) as every, ExitStack() as daemons:
        client, scheduler, *workers = every
        file = shared / "scheduler.json"

        def start(host, role, *options):
            command = [sys.executable, "-m", "dask", role, f"--scheduler-file={file}", *options]
            daemons.enter_context(host.daemon(*command, f"--host={host.address}", "--no-dashboard"))

        start(scheduler, "scheduler")
        for worker in workers:  # Its nanny starts a killed worker again, for the next test.
            start(worker, "worker", "--nthreads=1", "--memory-limit=1GB")
        yield lambda *call: client.call(partial(with_client, file, *call))


def with_client(file, function, *arguments):
    with Client(scheduler_file=file, timeout=SECONDS) as client, dask.config.set(SMALL_BLOCKS):
        client.wait_for_workers(2, timeout=SECONDS)
        return function(client, *arguments)


def addresses_and_who_sees_a_temporary_file(client):
    (marker := Path(dask.config.get("temporary-directory")) / "marker").touch()
    first, second = client.nthreads()
    seen = [client.run_on_scheduler(marker.exists), *client.run(marker.exists).values()]
    client.run(marker.touch, workers=[first])
    seen += client.run(marker.exists, workers=[first, second]).values()
    return [client.scheduler.address, first, second], seen


def test_the_hosts_have_their_own_addresses_and_temporary_folders(on_cluster):
    addresses, seen = on_cluster(addresses_and_who_sees_a_temporary_file)
    assert len({address.rpartition(":")[0] for address in addresses}) == 3
    assert seen == [False, False, False, True, False]


@contextmanager
def killing_a_worker(client, moment):
    """One that holds blocks. Both must."""
    killed = []

    def kill_once(event):
        if event.detail == moment and not killed:
            held = client.has_what().items()
            holders = [worker for worker, keys in held if "-load" in str(keys)]
            killed.append(holders[0])
            assert len(holders) == 2
            os.kill(client.run(os.getpid, workers=killed)[holders[0]], signal.SIGKILL)

    with progress.listening(kill_once):
        yield
    assert killed
    assert killed[0] not in client.nthreads()


def answer_despite_a_kill(client, fit, store):
    with killing_a_worker(client, fit.killed_at):
        return fit.answer(store)


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_a_fit_that_loses_a_worker_gives_the_local_answer(fit, shared, on_cluster):
    with dask.config.set(SMALL_BLOCKS):
        local = fit.answer(shared / "data.zarr")
    found = on_cluster(answer_despite_a_kill, fit, shared / "data.zarr")
    assert np.linalg.norm(found - local) <= fit.allowed * np.linalg.norm(local)


def convert_and_fit_a_raw_file(client, shared):
    br.convert(shared / "rows.svm", shared / "converted.zarr")
    command = f"fit {shared}/rows.svm --out {shared}/model --scheduler {client.scheduler.address}"
    return run(command, code=2).stderr


def test_a_conversion_works_but_a_temporary_store_is_refused(shared, on_cluster):
    refusal = on_cluster(convert_and_fit_a_raw_file, shared)
    assert "does not see the files that this process does" in refusal
    assert "temporary-directory, on a file system or an object store that all workers" in refusal
    ours, theirs = (br.Ridge().fit(shared / name) for name in ("converted.zarr", "data.zarr"))
    np.testing.assert_allclose(
        ours.predict(shared / "converted.zarr"), theirs.predict(X), atol=1e-5
    )


def unshared_answer(client, store):
    with in_parts(BOTH, 6000), mock.patch.object(engine.log, "warning") as warning:
        return predicted(store), warning.call_args.args[0]


def test_a_fit_in_parts_stays_on_the_client_if_its_scratch_is_not_shared(shared, on_cluster):
    found, warning = on_cluster(unshared_answer, shared / "data.zarr")
    np.testing.assert_allclose(found, predicted(shared / "data.zarr"), atol=1e-8)
    assert "Point Dask's temporary-directory at a folder that they share" in warning
