"""Treating the heavy columns exactly: the same answers, in few passes."""

import tempfile
from unittest import mock

import dask
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file
from sklearn.model_selection import KFold

import bigridge as br
from bigridge.core.checkpoint import Checkpoint
from bigridge.fitting.iteration import Settings
from bigridge.fitting.linear.fits import fit_all
from bigridge.fitting.linear.path import Path
from bigridge.fitting.linear.problem import Problem, make_problem
from bigridge.fitting.linear.systems import Systems
from bigridge.models.job import Job
from tests.models.test_against_dense import check_cv, check_ridge, forms, schedules
from tests.planning import only_the_simplest_plan, preconditioned
from tests.reference import PUBLIC_DATA, cases, dense_ridge, make_case, needs_public_data
from workflows.benchmarks import workloads

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha")
plans = st.builds(
    preconditioned,
    st.sampled_from([1, 5, 100]),
    trial=st.sampled_from([0, 2]),
    streams=st.booleans(),
)
shapes = pytest.mark.parametrize("shape", [(40, 90), (90, 40)], ids=["dual", "primal"])
EVERY_OPTION = {
    "targets": 2,
    "weights": "zeros",
    "factors": "zeros",
    "quirks": ["offset", "constant"],
    "standardize": True,
}


@settings(max_examples=80)
@given(cases(), st.sampled_from([0, 1e-3, 0.3, 1e4]), plans, forms, schedules)
def test_the_fit_equals_a_dense_solve_under_every_option(case, alpha, plan, form, schedule):
    with plan, dask.config.set(schedule):
        check_ridge(case, alpha, "cg", form, 1e-8)


@pytest.mark.slow
@settings(max_examples=40)
@given(cases(least_rows=30), plans, forms, schedules)
def test_folds_equal_real_refits(case, plan, form, schedule):
    with plan, dask.config.set(schedule):
        check_cv(case, "cg", form, list(KFold(3).split(case.y)))


@shapes
def test_with_every_column_treated_exactly_one_iteration_is_enough(shape):
    case = make_case(0, shape, **EVERY_OPTION)
    case.X = case.X.multiply(np.arange(shape[1]) < 20).tocsr()  # so that none is left light
    with preconditioned(100):
        model = br.Ridge(solver="cg", **case.options).fit(case.X, case.y, case.weights)
    assert model.convergence_.iterations == 1
    assert case.error(model.coef_, model.intercept_, 1) < 1e-6


@pytest.mark.slow
@shapes
@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("form", ["csc", "store"])
def test_it_runs_on_workers(two_processes, shape, streams, form):
    case = make_case(0, shape, **EVERY_OPTION)
    on_workers = {"scheduler": two_processes, "bigridge.block-size": 8000}
    with preconditioned(10, streams=streams), dask.config.set(on_workers):
        check_ridge(case, 10, "cg", form, 1e-4)


def test_heavy_columns_that_do_not_fit_go_through_a_scratch_file(tmp_path):
    data = br.to_zarr(tmp_path / "counts.zarr", *workloads.counts(4_000))
    models = []
    for streams in (False, True):
        watching = mock.patch.object(tempfile, "TemporaryFile", wraps=tempfile.TemporaryFile)
        with preconditioned(200, streams=streams), watching as opened:
            models.append(br.Ridge(solver="cg").fit(data))
        assert opened.called == streams
    held, streamed = models
    assert streamed.convergence_.passes == held.convergence_.passes
    np.testing.assert_allclose(streamed.coef_, held.coef_, atol=1e-6)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_raw_counts_take_few_passes(seed):
    convergence = br.Ridge(1).fit(*workloads.counts(40_000, seed)).convergence_
    assert convergence.converged
    assert convergence.passes <= 45


@needs_public_data
def test_movie_reviews_take_few_passes():
    X, y = load_svmlight_file(PUBLIC_DATA / "movie-reviews" / "reviews.svm")
    convergence = br.Ridge(1).fit(X, y).convergence_
    assert convergence.converged
    assert convergence.passes <= 35


def test_a_path_gets_the_gain_too():
    X, y = workloads.counts(10_000)
    with only_the_simplest_plan():
        plain = br.ridge_path(X, y, [1, 10, 100])
    path = br.ridge_path(X, y, [1, 10, 100])
    assert path.convergence.passes < plain.convergence.passes / 5
    assert np.linalg.norm(path.predict(X) - plain.predict(X)) < 4e-6 * np.linalg.norm(y)


def test_it_is_left_out_where_no_column_is_heavy(capsys):
    X = sp.random_array((20_000, 100_000), density=3e-4, rng=np.random.default_rng(0), format="csr")
    br.Ridge(verbose=True).fit(X, np.random.default_rng(0).standard_normal(20_000))
    assert "preconditioner  the diagonal\n" in capsys.readouterr().err


def test_verbose_prints_the_plan(capsys):
    br.Ridge(verbose=True).fit(*workloads.counts(10_000))
    plan = capsys.readouterr().err.split("Plan\n")[1].splitlines()[:4]
    assert [line.split()[0] for line in plan] == ["form", "method", "preconditioner", "memory"]
    assert "dual, with 10,000 unknowns" in plan[0]
    assert "conjugate gradients at alpha 1" in plan[1]
    assert "heaviest columns exactly" in plan[2]
    assert "MB" in plan[3]


@shapes
def test_new_weights_cost_no_pass(shape):
    case = make_case(0, shape, weights="positive", quirks=["offset"])
    job = Job(case.X, br.Ridge().get_params())
    first = make_problem(job.engine, job.regression(case.y, None))
    before = job.engine.passes
    reweighted = Problem.of(first.design, np.atleast_2d(case.y.T), case.weights)
    assert job.engine.passes == before

    with preconditioned(10):
        fits = Checkpoint().follow(
            fit_all(reweighted, Settings("cg", 1e-9), Path(Systems.every(np.ones((1, 1)), 1e-9)))
        )
    coefficients, intercept = dense_ridge(case.X, case.y, 1, case.weights)
    np.testing.assert_allclose(fits.coefficients([0])[0, 0], coefficients, atol=1e-7)
    np.testing.assert_allclose(fits.intercepts()[0, 0], intercept, rtol=1e-6)
