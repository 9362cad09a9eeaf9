"""Fits in parts that are stopped, or that lose a worker."""

import os
import signal
from contextlib import suppress

import dask
import numpy as np
import pytest
import scipy.sparse as sp

import bigridge as br
from bigridge.core.progress import listening
from tests.reference import text_like
from tests.splitting import BOTH, in_parts

pytestmark = pytest.mark.slow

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
def test_a_fit_in_parts_resumes_as_it_began_with_any_memory(name, data, tmp_path):
    with in_parts(BOTH):
        straight = MODELS[name]().fit(data)
        with (
            dask.config.set(ALWAYS_SAVING),
            at_iteration(3, interrupt),
            suppress(KeyboardInterrupt),
        ):
            MODELS[name](checkpoint=tmp_path).fit(data)
    resumed = MODELS[name](checkpoint=tmp_path).fit(data)
    np.testing.assert_allclose(answer(resumed), answer(straight), rtol=1e-3, atol=1e-6)
    assert 1 < resumed.convergence_.passes < straight.convergence_.passes - 2


def n_tasks(dask_scheduler):
    return len(dask_scheduler.tasks)


@pytest.mark.parametrize("name", ["ridge", "ratings"])
def test_a_lost_worker_takes_nothing_and_the_scheduler_keeps_nothing(
    name, data, own_client, monkeypatch
):
    monkeypatch.setattr("bigridge.engine.vec.parts._FEW_PARTS", 1)
    remembered = []

    def kill():
        os.kill(next(iter(own_client.run(os.getpid).values())), signal.SIGKILL)

    def count(event):
        if event.detail.startswith("iteration"):
            remembered.append(own_client.run_on_scheduler(n_tasks))

    own_client.wait_for_workers(2, timeout=60)
    with in_parts(BOTH):
        with dask.config.set(scheduler="threads"):
            local = MODELS[name]().fit(data)
        with listening(count), at_iteration(3, kill):
            found = MODELS[name]().fit(data)
    np.testing.assert_allclose(
        answer(found), answer(local), atol=1e-4 * np.abs(answer(local)).max()
    )
    assert len(remembered) >= 4
    assert remembered[-1] < 1.5 * remembered[1]


def test_factors_that_fit_the_client_but_no_worker_are_in_parts(own_client, capsys):
    n_rows, rng = 1_500_000, np.random.default_rng(0)
    entries = rng.normal(size=5000), (rng.integers(n_rows, size=5000), rng.integers(80, size=5000))
    ratings = sp.csr_array(entries, (n_rows, 80))
    model = br.MatrixCompletion(64, alpha=1, tol=0, max_iter=1, memory_limit="4GB", verbose=True)
    own_client.wait_for_workers(2, timeout=60)
    objective = model.fit(ratings).history_.objective[0]
    assert "What the rows have is kept in parts" in capsys.readouterr().err
    with dask.config.set(scheduler="threads"):
        assert objective == pytest.approx(model.fit(ratings).history_.objective[0], rel=1e-3)
