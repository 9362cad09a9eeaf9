import itertools

import dask
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import LeaveOneOut
from sklearn.utils.estimator_checks import parametrize_with_checks

import bigridge as br
from bigridge import DropoutRidge
from bigridge.core import progress
from tests.reference import Case, cases, dense_ridge, refitted_errors, text_like


def dense_fit(X, y, rate, weights=None, fit_intercept=True):
    factors = (np.ones(len(y)) if weights is None else weights) @ X.toarray().astype(float) ** 2
    alpha = rate / (1 - rate)
    return dense_ridge(X, y, alpha, weights, fit_intercept=fit_intercept, penalty_factor=factors)


@pytest.mark.slow
@pytest.mark.filterwarnings("default")
@parametrize_with_checks([DropoutRidge(0.1, tol=1e-11)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_it_is_least_squares_over_every_mask():
    rng, rate = np.random.default_rng(0), 0.3
    X, y, weights = 1 + rng.standard_normal((12, 4)), rng.standard_normal(12), rng.random(12)
    masks = np.array(list(itertools.product([0, 1], repeat=4)))
    chances = np.where(masks, 1 - rate, rate).prod(axis=1)
    dropped = (masks[:, None] * X / (1 - rate)).reshape(-1, 4)
    coef, intercept = dense_ridge(dropped, np.tile(y, 16), 0, np.outer(chances, weights).ravel())
    model = DropoutRidge(rate, tol=1e-12).fit(X, y, weights)
    np.testing.assert_allclose([*model.coef_, model.intercept_], [*coef, intercept], atol=1e-10)


@settings(max_examples=25)
@given(cases(), st.sampled_from([0.05, 0.5, 0.9]), st.sampled_from(["cg", "direct"]))
def test_it_matches_the_dense_closed_form(case, rate, solver):
    fit_intercept = case.options["fit_intercept"]
    model = DropoutRidge(rate, fit_intercept=fit_intercept, solver=solver, tol=1e-10)
    model.fit(case.X, case.y, case.weights)
    coef, intercept = dense_fit(case.X, case.y, rate, case.weights, fit_intercept)
    np.testing.assert_allclose(model.coef_, coef, atol=1e-6)
    np.testing.assert_allclose(model.intercept_, intercept, atol=1e-5)


def test_the_tuned_rate_has_the_least_error_on_rows_left_out():
    X, y = text_like(40, 15, per_row=6)
    model, factors = DropoutRidge(tol=1e-10).fit(X, y), (X**2).sum(axis=0)
    case = Case(X, y, None, {"penalty_factor": factors})
    errors = refitted_errors(case, model.alphas_, LeaveOneOut().split(X))
    assert 0 < errors.argmin() < errors.size - 1
    assert model.rate_ / (1 - model.rate_) == pytest.approx(model.alphas_[errors.argmin()])
    np.testing.assert_allclose(model.coef_, dense_fit(X, y, model.rate_)[0], atol=1e-8)


def test_on_a_cluster_and_through_a_store(tmp_path, cluster):
    X, y = text_like(80, 300, per_row=8)
    DropoutRidge(0.5, tol=1e-10).fit(br.to_zarr(tmp_path / "X.zarr", X, y)).save(
        tmp_path / "m.zarr"
    )
    coef, intercept = dense_fit(X, y, 0.5)
    predictions = br.load_model(tmp_path / "m.zarr").predict(X)
    np.testing.assert_allclose(predictions, X @ coef + intercept, atol=1e-7)


def test_an_interrupted_fit_carries_on(tmp_path):
    X, y = text_like(300, 80, per_row=8)
    model = DropoutRidge(solver="cg")
    expected, passes = model.fit(X, y).coef_, model.convergence_.passes

    def interrupt(event):
        if event.detail == "iteration 4":
            raise KeyboardInterrupt

    with (
        dask.config.set({"bigridge.checkpoint-interval": "0s"}),
        progress.listening(interrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        model.set_params(checkpoint=tmp_path).fit(X, y)
    np.testing.assert_allclose(model.fit(X, y).coef_, expected, atol=1e-12)
    assert model.convergence_.passes <= passes - 7  # four on the columns, and three iterations


@pytest.mark.parametrize("rate", [1, -0.1, np.nan, "half"])
def test_a_bad_rate_is_named(rate):
    with pytest.raises(ValueError, match="rate must be at least 0 and less than 1"):
        DropoutRidge(rate).fit([[0], [1]], [0, 1])
