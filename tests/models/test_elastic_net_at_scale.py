"""The elastic net under a memory limit, on a cluster, resumed, saved and reported."""

import re
import warnings
from unittest import mock

import dask
import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.linear_model
from click.testing import CliRunner
from sklearn.exceptions import ConvergenceWarning

import bigridge as br
from bigridge.cli.main import main
from bigridge.core.errors import MemoryLimitError
from bigridge.core.progress import listening
from bigridge.fitting.linear import working_set
from bigridge.fitting.linear.outer_iterations import OuterIterations
from bigridge.operators.restricted import ByGram
from tests.reference import text_like
from workflows.benchmarks import elastic_net as benchmark
from workflows.benchmarks import workloads
from workflows.benchmarks.speed import Workload

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha")
ALPHAS = [1, 0.3, 0.1]


def long_columns():
    """Their Gram matrices are smaller than they are. One is offset, and one is not penalised."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 40)) * (rng.random((3000, 40)) < 0.7)
    y = X @ (rng.normal(size=(40, 2)) * np.geomspace(2, 0.01, 40)[:, None])
    X[:, 1] += 1e6
    return sp.csr_array(X), y + rng.normal(size=y.shape), rng.lognormal(size=3000)


def tuned(data, **running):
    factors = np.arange(data[0].shape[1]) != 5
    options = {"cv": 2, "standardize": True, "penalty_factor": factors, "tol": 1e-13}
    return br.ElasticNetCV(ALPHAS, **options, **running).fit(*data)


def assert_same(model, expected):
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-6)
    np.testing.assert_allclose(model.intercept_, expected.intercept_, rtol=1e-5)
    np.testing.assert_allclose(model.cv_errors_, expected.cv_errors_, rtol=1e-6)
    np.testing.assert_array_equal(model.coef_ == 0, expected.coef_ == 0)


@pytest.fixture
def free_bytes(monkeypatch):
    """Sets the bytes that a working set may take, as a matrix past a real limit is slow."""
    return lambda nbytes: monkeypatch.setattr(working_set.WorkingSet, "_free_bytes", nbytes)


@pytest.mark.parametrize("where", ["threads", "cluster"])
@pytest.mark.slow
def test_columns_that_do_not_fit_give_way_to_their_gram_matrix(free_bytes, request, where):
    data = long_columns()
    expected = tuned(data)
    free_bytes(500_000 if where == "threads" else 450_000)
    if where == "cluster":
        request.getfixturevalue("cluster")
    with (
        dask.config.set({"bigridge.block-size": "1MB"}),
        mock.patch.object(ByGram, "append", autospec=True, side_effect=ByGram.append) as append,
    ):
        assert_same(tuned(data), expected)
    assert append.call_count > 1


def test_a_cluster_fits_a_store_as_threads_do(request, tmp_path):
    X, y = text_like(150, 2000, per_row=20)
    expected = tuned((X, y))
    data = br.to_zarr(tmp_path / "words.zarr", X, y)
    request.getfixturevalue("cluster")
    with dask.config.set({"bigridge.block-size": "50kB"}):
        assert_same(tuned((data,)), expected)


def test_a_subset_of_a_store_in_many_blocks(tmp_path):
    X, y = text_like(150, 2000, per_row=20)
    rows = np.random.default_rng(0).permutation(150)[:100]
    data = br.to_zarr(tmp_path / "words.zarr", X.astype(np.float32), y)
    with dask.config.set({"bigridge.block-size": "20kB"}):
        assert_same(tuned((data[rows],)), tuned((X[rows], y[rows])))


@pytest.mark.slow
def test_a_working_set_that_outgrows_the_limit():
    n = 12_000  # the columns have 1.9 million entries, and their Gram matrix 2.9 million
    X = sp.random_array((n, 2400), density=1 / 15, rng=np.random.default_rng(0), format="csc")
    y = X[:, :5] @ np.full(5, 10.0) + np.random.default_rng(1).normal(size=n)
    advice = r"working set has grown to [\d,]+ columns.*\nRaise memory_limit.*larger alpha"
    with pytest.warns(ConvergenceWarning, match=f"could not be fitted.*{advice}"):
        path = br.enet_path(X, y, [0.1, 1e-5, 0.2], l1_ratio=1, memory_limit="431MB", tol=1e-12)
    assert list(path.alphas) == [0.1, 0.2]
    assert not path.convergence.converged
    peer = sklearn.linear_model.Lasso(0.1, tol=1e-12).fit(X, y)
    np.testing.assert_allclose(path.coefs[0], peer.coef_, atol=1e-6)

    with pytest.raises(MemoryError, match=advice) as refusal:
        br.Lasso(1e-5, memory_limit="431MB").fit(X, y)
    assert int(re.search(r"at least (\d+)MB", str(refusal.value))[1]) > 431


class Interrupted(Exception):
    pass


def test_a_path_that_was_cut_short_goes_on_with_more_memory(tmp_path, monkeypatch):
    X, y = np.random.default_rng(0).normal(size=(30, 5)), np.arange(30.0)
    step, seen = OuterIterations.step, []

    def refusing_the_second_alpha(rounds, search):
        seen.append(rounds)
        if rounds is not seen[0]:
            raise MemoryLimitError("No room.")
        step(rounds, search)

    def path(limit):
        return br.enet_path(X, y, [1.0, 0.01], memory_limit=limit, checkpoint=tmp_path)

    with monkeypatch.context() as patch:
        patch.setattr(OuterIterations, "step", refusing_the_second_alpha)
        with pytest.warns(ConvergenceWarning, match="could not be fitted"):
            path("1GB")
    np.testing.assert_array_equal(path("2GB").coefs, br.enet_path(X, y, [1.0, 0.01]).coefs)


def test_a_search_that_was_cut_short_says_so(monkeypatch):
    X, step = np.random.default_rng(0).normal(size=(30, 5)), OuterIterations.step

    def refusing_weak_penalties(rounds, pool):
        if rounds.alpha < 0.3:
            raise MemoryLimitError("No room.")
        step(rounds, pool)

    monkeypatch.setattr(OuterIterations, "step", refusing_weak_penalties)
    for model in (br.LassoCV(), br.LogisticRidgeCV(l1_ratio=1)):
        with pytest.warns(ConvergenceWarning, match="No room"):
            model.fit(X, X[:, 0] > 0 if hasattr(model, "class_weight") else X[:, 0])
        assert not model.convergence_.converged
        assert model.alpha_ == model.alphas_.min() >= 0.3


@pytest.mark.filterwarnings("ignore:The best alpha")
def test_folds_resume_with_room_for_fewer_at_once(tmp_path):
    rng = np.random.default_rng(0)
    X = sp.random_array((150_000, 20), density=0.02, rng=rng, format="csc")
    y = X @ rng.normal(size=20) + rng.normal(size=150_000)

    def fit(limit, **running):
        return br.ElasticNetCV([1e-2, 1e-3, 1e-4], memory_limit=limit, **running).fit(X, y)

    def interrupt(event):
        if event.detail.startswith("alpha 2"):
            raise Interrupted

    with (
        dask.config.set({"bigridge.checkpoint-interval": "0s"}),
        listening(interrupt),
        pytest.raises(Interrupted),
    ):
        fit("4GB", checkpoint=tmp_path)
    resumed = fit("440MB", checkpoint=tmp_path)
    np.testing.assert_allclose(resumed.cv_errors_, fit("4GB").cv_errors_, rtol=1e-5)


def fit_path(data, **running):
    path = br.enet_path(*data, ALPHAS, tol=1e-12, **running)
    return [path.coefs, path.intercepts], path.convergence


def fit_one(data, **running):
    model = br.ElasticNet(0.01, l1_ratio=0.1, **running).fit(*data)
    return [model.coef_, model.intercept_], model.convergence_


def fit_tuned(data, **running):
    model = tuned(data, **running)
    return [model.coef_, model.intercept_, model.cv_errors_], model.convergence_


def fit_classes(data, **running):
    X, y = data
    model = br.LogisticRidgeCV([3, 1.5], cv=2, l1_ratio=0.9, **running)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The best alpha")
        model.fit(X, np.digitize(y, np.quantile(y, [0.3, 0.6])))
    return [model.coef_, model.intercept_, model.cv_errors_], model.convergence_


@pytest.mark.parametrize("fit", [fit_one, fit_path, fit_tuned, fit_classes])
def test_a_resumed_fit_repeats_only_the_last_round(fit, tmp_path):
    data, events = text_like(150, 4000, per_row=40), []
    with listening(events.append):
        expected, whole = fit(data)

    def interrupt(event):
        if event == events[-1]:
            raise Interrupted

    with dask.config.set({"bigridge.checkpoint-interval": "0s"}):
        with listening(interrupt), pytest.raises(Interrupted):
            fit(data, checkpoint=tmp_path)
        resumed, rest = fit(data, checkpoint=tmp_path)
        again, none = fit(data, checkpoint=tmp_path)
    for arrays in zip(expected, resumed, again, strict=True):
        np.testing.assert_allclose(arrays[1:], [arrays[0]] * 2, atol=1e-10)
    # One pass fetches the working set again, and one ends the round. A classifier scores its folds.
    passes = 2 + (fit is fit_classes)
    assert (rest.passes, none.passes, rest.iterations) == (passes, 0, whole.iterations)
    assert whole.passes > 3


@pytest.mark.parametrize(
    "model", [br.Lasso(0.5), br.Lasso(100), br.ElasticNetCV(ALPHAS, cv=2)], ids=repr
)
def test_a_saved_model_predicts_and_is_reported(model, tmp_path):
    X, y = text_like(60, 150, per_row=20)
    model.fit(X, y).save(tmp_path / "model.zarr")
    loaded = br.load_model(tmp_path / "model.zarr")
    assert type(loaded) is type(model)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))

    arguments = ["report", str(tmp_path / "model.zarr"), "--out", str(tmp_path / "report.html")]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    text = re.sub(r"<[^>]*>|\s", "", (tmp_path / "report.html").read_text("utf-8"))
    assert f"Itkeeps{np.count_nonzero(model.coef_)}of150columns" in text
    assert ("Nocolumnisselected" in text) == (not model.coef_.any())
    assert "dualitygap" in text
    assert not re.search("degreesoffreedom|Spectrum|fittedvalues", text)


@pytest.mark.slow
def test_the_benchmarks_answers_agree_at_a_small_size(tmp_path):
    X, y = workloads.text(300, 3000, 20)
    figures = benchmark.lasso_path(Workload(X, y, tmp_path, 1).stored(), selected=20)
    assert [figure.met for figure in figures] == [True] * 3
