"""Every solver, under every option, against a dense solve."""

import tempfile
from contextlib import contextmanager
from unittest import mock

import dask
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit

import bigridge as br
from bigridge.fitting.linear import measuring
from tests.reference import cases, make_case, penalties, refitted_errors

ALPHAS = [0, 1e-3, 0.3, 10, 1e4]
solvers = st.sampled_from(["cg", "direct", "rsvd", "auto"])
schedules = st.fixed_dictionaries(
    {
        "bigridge.block-size": st.sampled_from([700, 3000, "1MB"]),
        "scheduler": st.sampled_from(["threads", "synchronous"]),
        "num_workers": st.sampled_from([1, 2, 3, 11]),
    }
)
forms = st.sampled_from(["csr", "csc", "dense", "store", "shuffled store"])
# Rounding in the reference itself.
SLACK = 1e-9


@contextmanager
def held_as(form, case):
    if "store" not in form:
        yield case.X.toarray() if form == "dense" else case.X.asformat(form)
        return
    with tempfile.TemporaryDirectory() as folder, dask.config.set({"bigridge.block-size": "1MB"}):
        order = np.random.default_rng(0).permutation(len(case.y))
        if form == "store":
            data = br.to_zarr(folder, case.X)
        else:
            data = br.to_zarr(folder, case.X[order])[np.argsort(order)]
        with dask.config.set({"bigridge.block-size": 8000}):
            yield data


def check_ridge(case, alpha, solver, form, tol):
    with held_as(form, case) as X:
        model = br.Ridge(alpha, solver=solver, tol=tol, **case.options).fit(X, case.y, case.weights)
        predictions = model.predict(X)
    assert model.convergence_.converged
    assert case.error(model.coef_, model.intercept_, alpha) <= model.convergence_.error + SLACK
    assert model.convergence_.error <= tol
    np.testing.assert_allclose(predictions, case.X @ model.coef_.T + model.intercept_, atol=1e-7)


@settings(max_examples=250)
@given(cases(), st.sampled_from(ALPHAS), solvers, forms, schedules, st.sampled_from([1e-3, 1e-8]))
def test_ridge_keeps_the_promise_of_tol(case, alpha, solver, form, schedule, tol):
    with dask.config.set(schedule):
        check_ridge(case, alpha, solver, form, tol)


@settings(max_examples=100)
@given(cases(), solvers)
def test_path_gives_the_coefficients_and_norms_of_least_norm(case, solver):
    path = br.ridge_path(
        case.X, case.y, ALPHAS, sample_weight=case.weights, solver=solver, tol=1e-9, **case.options
    )
    weights = np.ones(len(case.y)) if case.weights is None else case.weights
    options = {name: case.options[name] for name in ("standardize", "penalty_factor")}
    factors, _ = penalties(case.X.toarray().astype(float), weights, **options)
    for index, alpha in enumerate(ALPHAS):
        error = case.error(path.coefs[index], path.intercepts[index], alpha)
        assert error <= path.errors[index] + SLACK
        exact, _ = case.exact(alpha)
        # Unpenalised columns that repeat each other can share their effect in any way.
        found = path.coefs[index][..., factors > 0]
        np.testing.assert_allclose(found, exact[..., factors > 0], rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(path.norms[index], np.sqrt(exact**2 @ factors), 1e-4, 1e-4)


def check_cv(case, solver, form, splits):
    alphas = [30, 0.02, 1]
    model = br.RidgeCV(
        alphas, cv=splits, alpha_per_target=True, solver=solver, tol=1e-9, **case.options
    )
    with held_as(form, case) as X:
        model.fit(X, case.y, case.weights)
    expected = refitted_errors(case, alphas, splits)
    np.testing.assert_allclose(model.cv_errors_, expected, rtol=1e-5)
    for target, alpha in enumerate(np.atleast_1d(model.alpha_)):
        column = expected.reshape(len(alphas), -1)[:, target]
        assert column[alphas.index(alpha)] <= column.min() * (1 + 1e-5)
        exact = np.atleast_2d(case.X @ case.exact(alpha)[0].T).reshape(len(case.y), -1)
        found = (case.X @ model.coef_.T).reshape(len(case.y), -1)
        np.testing.assert_allclose(np.ptp((found - exact)[:2, target]), 0, atol=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The best alpha")
@settings(max_examples=100)
@given(cases(least_rows=30), solvers, forms, schedules, st.integers(0, 3))
def test_cv_errors_equal_real_refits(case, solver, form, schedule, kind):
    rows = np.arange(len(case.y))
    splitter = [
        KFold(3),
        ShuffleSplit(9, random_state=0),
        TimeSeriesSplit(2, test_size=4),
        KFold(3),
    ]
    splits = list(splitter[kind].split(rows))
    if kind == 3:  # as in a bootstrap, rows may repeat
        splits = [(np.r_[train, train[::2]], np.r_[test, test[:1]]) for train, test in splits]
    with dask.config.set(schedule):
        check_cv(case, solver, form, splits)


@settings(max_examples=40)
@given(cases(), st.sampled_from(ALPHAS), solvers)
def test_unpenalised_columns_that_are_too_many_to_project(case, alpha, solver):
    with mock.patch.object(measuring, "MOST_PROJECTED", 0):
        check_ridge(case, alpha, solver, "csr", 1e-7)


def test_a_hundred_unpenalised_columns():
    case = make_case(0, (150, 400), factors="positive", weights="positive")
    case.options["penalty_factor"][:100] = 0
    for solver in ("cg", "direct"):
        check_ridge(case, 2.0, solver, "csr", 1e-8)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The best alpha")
@settings(max_examples=10)
@given(cases(least_rows=30), st.sampled_from(["cg", "direct"]), forms)
def test_a_cluster_of_two_processes(two_processes, case, solver, form):
    with dask.config.set({"scheduler": two_processes, "bigridge.block-size": 2000}):
        check_ridge(case, 10, solver, form, 1e-4)
        if solver == "direct":
            check_cv(case, solver, form, list(KFold(3).split(case.y)))
