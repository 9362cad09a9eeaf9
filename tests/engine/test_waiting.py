"""Clusters on which a plain use of Dask would wait for ever."""

from contextlib import contextmanager

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker
from sklearn.model_selection import GridSearchCV

import bigridge as br
from bigridge.core.progress import listening
from bigridge.engine import workers
from tests.reference import text_like

X, Y = text_like(60, 90, per_row=10)


def ridge():
    return br.Ridge(10, solver="cg")


@pytest.fixture(scope="module")
def expected():
    return pytest.approx(ridge().fit(X, Y).coef_, abs=1e-5)


@contextmanager
def local_client(n_workers):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=n_workers, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.slow
def test_fits_that_are_tasks_finish_on_a_single_thread(expected):
    search = GridSearchCV(ridge(), {"alpha": [1, 10]}, cv=2, refit=False)
    scores = search.set_params(n_jobs=1).fit(X, Y).cv_results_["mean_test_score"]
    with local_client(1) as client:
        assert client.submit(ridge().fit, X, Y).result(timeout=120).coef_ == expected
        with joblib.parallel_config("dask"):
            found = search.set_params(n_jobs=2).fit(X, Y).cv_results_["mean_test_score"]
    np.testing.assert_allclose(found, scores, atol=1e-5)


@pytest.mark.slow
def test_an_adaptive_cluster_starts_a_worker_and_another_when_that_retires(
    expected, caplog, monkeypatch
):
    monkeypatch.setattr("bigridge.engine.cluster._SECONDS_BETWEEN_HEAD_COUNTS", np.inf)
    retired = []

    def retire_once(event):
        if event.detail == "iteration 2" and not retired:
            retired.extend(client.nthreads())
            client.sync(client.cluster.scale_down, list(client.cluster.workers))

    with local_client(0) as client, listening(retire_once):
        client.cluster.adapt(minimum=0, maximum=2, interval="100ms", wait_count=50)
        assert ridge().fit(X, Y).coef_ == expected
        assert retired
        assert set(client.nthreads()).isdisjoint(retired)
    assert "has no worker. Waiting" in caplog.text


def pause():
    get_worker().memory_manager.memory_pause_fraction = 1e-6


@pytest.mark.slow
def test_a_wait_for_paused_or_lost_workers_is_explained_and_ends(monkeypatch):
    monkeypatch.setattr(workers, "_SECONDS_TO_WAIT", 0)
    with local_client(1) as client:
        (finished := client.submit(pause)).result()
        with pytest.raises(ValueError, match="paused every worker"):
            workers.results_of(client, [client.submit(abs, 1, resources={"absent": 1})])
        client.sync(client.cluster.scale_down, list(client.cluster.workers))
        with pytest.raises(ValueError, match="has no worker"):
            workers.results_of(client, [finished])


def test_an_adaptive_cluster_grows_to_the_work_and_gets_its_minimum_back(expected, monkeypatch):
    monkeypatch.setattr("bigridge.engine.adaptive.BYTES_A_THREAD", 1000)

    def wait(event):
        if event.detail == "iteration 2":
            client.wait_for_workers(2, timeout=60)

    with local_client(1) as client, listening(wait):
        adaptive = client.cluster.adapt(minimum=1, maximum=2, interval="100ms")
        assert ridge().fit(X, Y).coef_ == expected
        assert len(client.nthreads()) == 2
        assert adaptive.minimum == 1
