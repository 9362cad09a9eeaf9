"""KernelRidgeCV and the kernel's scaling, against dense refits and scikit-learn."""

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.kernel_ridge
from sklearn.model_selection import GroupKFold, KFold
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import bigridge as br
from bigridge import KernelRidge, KernelRidgeCV
from bigridge.core import progress
from bigridge.models import values
from bigridge.models.saving import save_model
from tests.cli.invoking import facts, run
from tests.models.test_kernel_ridge import KERNELS, dense_predictions, gram, waves

FOLDS = KFold(5, shuffle=True, random_state=0)
UNITS, ORIGINS = np.array([1e4, 1e-3, 1, 50]), np.array([5e4, 0.03, 0, 2000])


def refit(model, alpha, X, y, weights, train, test):
    """Predictions by a dense solve, on the model's own centres if it has any."""
    fixed = KernelRidge(alpha, gamma=model.gamma, fit_intercept=model.fit_intercept)
    if model.n_centers is None:
        return dense_predictions(fixed, X[train], y[train], weights[train], X[test])
    centres = X[np.flatnonzero(model.dual_coef_.reshape(len(y), -1)[:, 0])]
    C = np.column_stack([gram(fixed, X, centres), [model.fit_intercept] * len(y)])
    weighted, penalty = C[train].T * weights[train], np.pad(gram(fixed, centres, centres), (0, 1))
    solution = np.linalg.lstsq(weighted @ C[train] + alpha * penalty, weighted @ y[train])[0]
    return C[test] @ solution


def refit_errors(model, X, y, weights, splits):
    errors, splits = np.zeros(model.alphas_.size), list(splits)
    for k, alpha in enumerate(model.alphas_):
        for train, test in splits:
            misfits = y[test] - refit(model, alpha, X, y, weights, train, test)
            errors[k] += np.mean(weights[test] @ misfits**2)
    return errors / sum(weights[test].sum() for _, test in splits)


@pytest.mark.slow
@pytest.mark.filterwarnings("default")
@parametrize_with_checks([KernelRidgeCV([0.1], tol=1e-11)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n_centers", [None, 40])
def test_the_errors_and_the_fit_are_those_of_dense_refits(n_centers, fit_intercept):
    X, y = waves(200)
    y, groups = np.column_stack([y, X[:, 1] * X[:, 2]]), np.arange(200) // 4
    weights = np.random.default_rng(1).lognormal(size=200) * (np.arange(200) % 7 > 0)
    model = KernelRidgeCV([30, 1e-4, 0.1], cv=3, n_centers=n_centers, fit_intercept=fit_intercept)
    with dask.config.set({"bigridge.block-size": "20kB"}):
        model.set_params(tol=1e-10).fit(X, y, weights, groups)
    expected = refit_errors(model, X, y, weights, GroupKFold(3).split(X, y, groups))
    np.testing.assert_allclose(model.cv_errors_, expected, rtol=1e-5)
    assert model.alpha_ == 0.1
    every = np.arange(200)
    expected = refit(model, 0.1, X, y, weights, every, every)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-6)


@pytest.mark.parametrize(("n_centers", "gamma"), [(None, 0.25), (None, 0.004), (60, 0.25)])
def test_the_default_grid_holds_the_best_penalty_and_shares_its_passes(n_centers, gamma):
    X, y = waves(300)
    model = KernelRidgeCV(gamma=gamma, n_centers=n_centers).fit(X, y)
    expected = refit_errors(model, X, y, np.ones(300), FOLDS.split(X))
    best = expected.argmin()
    assert 0 < best < expected.size - 1
    assert expected[model.alphas_ == model.alpha_] <= 1.002 * expected[best]
    assert model.cv_errors_[best] == pytest.approx(expected[best], rel=2e-3)
    assert model._facts_.held_out["rmse"] == pytest.approx(expected[best] ** 0.5, rel=2e-3)
    alone = KernelRidge(model.alpha_, gamma=gamma, n_centers=n_centers).fit(X, y)
    assert model.convergence_.passes < 6 * alone.convergence_.passes


@pytest.mark.parametrize("n_centers", [None, 30])
def test_a_table_with_a_time_is_scored_on_its_latest_fifth(n_centers):
    X, y = waves(200)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(day=pd.date_range("2020", periods=200))
    settings = {"features": br.Features(time="day"), "standardize": False, "gamma": 0.05}
    model = KernelRidgeCV([0.1], n_centers=n_centers, **settings).fit(frame, y)
    encoded = model._lined_up(frame).to_scipy().toarray()
    found = refit(model, 0.1, encoded, y, np.ones(200), np.arange(160), np.arange(160, 200))
    assert model._facts_.validates_later
    rmse = np.sqrt(np.mean((y[160:] - found) ** 2))
    assert model._facts_.latest["rmse"] == pytest.approx(rmse, rel=5e-3)


@pytest.mark.parametrize("n_centers", [None, 150])
@pytest.mark.parametrize("kernel", KERNELS)
def test_standardising_is_scikit_learns_scaler_and_is_saved(tmp_path, kernel, n_centers):
    X, y = waves(200)
    X, weights = X * UNITS + ORIGINS, np.random.default_rng(1).lognormal(size=150)
    model = KernelRidge(0.3, kernel=kernel, n_centers=n_centers, standardize=True, tol=1e-10)
    model.fit(X[:150], y[:150], weights).save(tmp_path / "model")
    scaled = StandardScaler().fit(X[:150], sample_weight=weights).transform(X)
    expected = dense_predictions(model, scaled[:150], y[:150], weights, scaled)
    np.testing.assert_allclose(br.load_model(tmp_path / "model").predict(X), expected, atol=1e-6)


def test_numbers_leaves_indicators_alone_and_sparse_columns_uncentred():
    X, y = waves(150, 3)
    X[:, 0], X[:, 1] = X[:, 0] > 0, 100 * X[:, 1] * (np.arange(150) % 10 == 0)
    model = KernelRidge(kernel="poly", fit_intercept=False, standardize="numbers", tol=1e-10)
    scaled = (X - [0, 0, X[:, 2].mean()]) / [1, *X.std(axis=0)[1:]]
    expected = sklearn.kernel_ridge.KernelRidge(kernel="poly").fit(scaled, y).predict(scaled)
    np.testing.assert_allclose(model.fit(sp.csr_array(X), y).predict(X), expected, atol=1e-7)


def test_a_table_is_scaled_on_every_route_unless_it_is_refused(tmp_path):
    X, y = waves(150)
    frame = pd.DataFrame(X * UNITS, columns=list("abcd")).assign(e=np.where(y > 4, "up", "down"))
    frame.assign(y=y).to_csv(table := tmp_path / "table.csv", index=False)
    scaled = np.column_stack([X / X.std(axis=0), y > 4, y <= 4])
    expected = dense_predictions(KernelRidge(), scaled, y, None, scaled)
    np.testing.assert_allclose(KernelRidge().fit(frame, y).predict(frame), expected, atol=1e-4)
    command = f"fit {table} --target y --model kernel --alpha 1 --out {tmp_path}/"
    run(command + "model")
    found = br.load_model(tmp_path / "model").predict(frame)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert facts(command + "raw --no-standardize")["standardize"] is False


def test_a_matrix_is_scaled_only_if_the_grid_is_ours_and_that_predicts_better():
    X, y = waves(150)
    for units in (UNITS, 30):
        model = KernelRidgeCV().fit(X * units, y)
        assert model.standardize_ == "numbers"
        assert model.score(X * units, y) > 0.8
    assert KernelRidge().fit(X * UNITS, y).standardize_ is False
    assert KernelRidgeCV([1]).fit(X * UNITS, y).standardize_ is False
    idle_columns_are_small = X * [1, 0.01, 0.01, 1]
    assert KernelRidgeCV().fit(idle_columns_are_small, y).standardize_ is False


@pytest.mark.parametrize("n_centers", [None, 20])
def test_an_interrupted_search_carries_on(tmp_path, n_centers):
    X, y = waves(400, 8)
    model, seen = KernelRidgeCV([1e-3, 0.1, 10], cv=2, n_centers=n_centers), []
    expected, passes = model.fit(X, y).cv_errors_, model.convergence_.passes

    def interrupt(event):
        seen.append(event.phase)
        if seen.count("Cross-validating") == 2:
            raise KeyboardInterrupt

    with (
        dask.config.set({"bigridge.checkpoint-interval": "0s"}),
        progress.listening(interrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        model.set_params(checkpoint=tmp_path).fit(X, y)
    np.testing.assert_allclose(model.fit(X, y).cv_errors_, expected, rtol=1e-9)
    assert model.convergence_.passes < passes - 4
    assert model.fit(X, y).convergence_.passes == 0


def test_a_search_that_an_older_command_stored_is_still_reported(tmp_path, monkeypatch):
    X, y = waves(50)
    model, fields_of = KernelRidge(0.1).fit(X, y), values.fields_of
    del model.standardize_
    search = {"search": np.array([[0.1, 1, 10], [0.25, 0.5, 1]]), "baseline": 4.0}
    with monkeypatch.context() as patch:
        patch.setattr(
            values, "fields_of", lambda x: fields_of(x) | (search if x is model._facts_ else {})
        )
        save_model(model, tmp_path / "model", overwrite=False)
    loaded = br.load_model(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict(X), model.predict(X))
    loaded.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "least held-out error of 3 penalties" in page
    assert "edge of the grid" in page
    assert not hasattr(loaded.fit(X, y), "cv_errors_")


@pytest.mark.parametrize(
    ("options", "message"), [({"alphas": [0, 1]}, "above 0"), ({"cv": "loo"}, "cv must be")]
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        KernelRidgeCV(**options).fit(*waves(10))
