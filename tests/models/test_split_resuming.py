"""Split fits that are stopped, or that lose a worker."""

import os
import signal
from contextlib import suppress
from unittest import mock

import dask
import numpy as np
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster

import bigridge as br
from bigridge.core.errors import MemoryLimitError
from bigridge.core.progress import listening
from bigridge.models import fitting
from tests.reference import text_like
from tests.splitting import forced_split

X, Y = text_like(120, 200, per_row=10)
ALWAYS_SAVING = {"bigridge.checkpoint-interval": 0}
MODELS = {
    "ridge": lambda **options: br.Ridge(20.0, **options),
    "ratings": lambda **options: br.MatrixCompletion(2, alpha=1, tol=0, max_iter=4, **options),
    "clicks": lambda **options: br.ImplicitALS(
        2, alpha=1, confidence=2, tol=0, max_iter=4, **options
    ),
}


def answer(model):
    if isinstance(model, br.Ridge):
        return model.coef_
    return model.row_factors_ @ model.column_factors_.T


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return br.to_zarr(tmp_path_factory.mktemp("split") / "x.zarr", X, Y)


def at_iteration(number, action):
    def listen(event):
        if event.detail == f"iteration {number}":
            action()

    return listening(listen)


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("name", MODELS)
def test_a_split_fit_resumes_as_it_began_with_any_memory(name, data, tmp_path):
    with forced_split(8000):
        straight = MODELS[name]().fit(data)
        with (
            dask.config.set(ALWAYS_SAVING),
            at_iteration(3, interrupt),
            suppress(KeyboardInterrupt),
        ):
            MODELS[name](checkpoint=tmp_path).fit(data)
    resumed = MODELS[name](checkpoint=tmp_path).fit(data)
    np.testing.assert_array_equal(answer(resumed), answer(straight))
    assert 1 < resumed.convergence_.passes < straight.convergence_.passes - 2


def refused_after_measuring():
    """As a real refusal is, once the matrix is transposed and a checkpoint has been offered."""
    return mock.patch.object(fitting, "fit_final", side_effect=MemoryLimitError("Refused."))


def test_a_split_fit_resumes_along_the_same_axis_without_a_transposed_copy(tmp_path):
    wide = sp.csr_array(X)
    with refused_after_measuring():
        straight = MODELS["ridge"]().fit(wide, Y)
        with (
            dask.config.set(ALWAYS_SAVING),
            at_iteration(3, interrupt),
            pytest.raises(KeyboardInterrupt),
        ):
            MODELS["ridge"](checkpoint=tmp_path).fit(wide, Y)
        resumed = MODELS["ridge"](checkpoint=tmp_path).fit(wide, Y)
    np.testing.assert_array_equal(resumed.coef_, straight.coef_)


def test_a_fit_that_was_stopped_before_its_refusal_is_still_split(data, tmp_path):
    with (
        dask.config.set(ALWAYS_SAVING),
        mock.patch.object(fitting, "fit_final", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        MODELS["ridge"](checkpoint=tmp_path).fit(data)
    with refused_after_measuring():
        straight = MODELS["ridge"]().fit(data)
        resumed = MODELS["ridge"](checkpoint=tmp_path).fit(data)
    np.testing.assert_array_equal(resumed.coef_, straight.coef_)


def test_a_whole_solvers_work_is_not_given_up_for_a_split(data, tmp_path):
    model = MODELS["ridge"](solver="cg", checkpoint=tmp_path)
    with (
        dask.config.set(ALWAYS_SAVING),
        at_iteration(2, interrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        model.fit(data)
    with refused_after_measuring(), pytest.raises(MemoryLimitError, match="made with more memory"):
        model.fit(data)


@pytest.fixture(scope="module")
def client():
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"}),
        LocalCluster(n_workers=2, memory_limit="1GB", **settings) as cluster,
        Client(cluster) as client,
    ):
        yield client


def n_tasks(dask_scheduler):
    return len(dask_scheduler.tasks)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ridge", "ratings"])
def test_a_lost_worker_costs_only_the_work_since_the_checkpoint(name, data, client, tmp_path):
    """What the scheduler remembers is all that it could run again."""
    remembered = []

    def kill():
        os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)

    def count(event):
        if event.detail.startswith("iteration"):
            remembered.append(client.run_on_scheduler(n_tasks))

    client.wait_for_workers(2, timeout=60)
    with forced_split(8000):
        with dask.config.set(scheduler="threads"):
            local = MODELS[name]().fit(data)
        with (
            dask.config.set(ALWAYS_SAVING),
            listening(count),
            at_iteration(3, kill),
        ):
            found = MODELS[name](checkpoint=tmp_path).fit(data)
    np.testing.assert_allclose(
        answer(found), answer(local), atol=1e-4 * np.abs(answer(local)).max()
    )
    assert len(remembered) >= 4
    assert remembered[-1] < 1.5 * remembered[1]


@pytest.mark.slow
def test_factors_that_fit_the_client_but_no_worker_are_split(client, caplog):
    n_rows, rng = 1_500_000, np.random.default_rng(0)
    entries = rng.normal(size=5000), (rng.integers(n_rows, size=5000), rng.integers(80, size=5000))
    ratings = sp.csr_array(entries, (n_rows, 80))
    model = br.MatrixCompletion(64, alpha=1, tol=0, max_iter=1, memory_limit="4GB")
    client.wait_for_workers(2, timeout=60)
    objective = model.fit(ratings).history_.objective[0]
    assert "The worker at" in caplog.text
    assert "works in parts" in caplog.text
    with dask.config.set(scheduler="threads"):
        assert objective == pytest.approx(model.fit(ratings).history_.objective[0], rel=1e-3)
