"""Fits whose factors or vectors are in parts, against dense solves and fits in one piece."""

import gc
import pickle

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import bigridge as br
from bigridge.store.stored_array import StoredArray
from tests.splitting import BOTH, COLUMNS, ROWS, in_parts, streamed


def sparse(n, p, density=0.1, seed=0):
    rng = np.random.default_rng(seed)
    X = sp.random_array((n, p), density=density, rng=rng, format="csr")
    return X, X @ rng.normal(size=p) + rng.normal(size=n) + 3


def dense_ridge(X, y, alpha, weights, penalties, fit_intercept=True):
    A = np.column_stack([X.toarray(), np.full(len(y), float(fit_intercept))])
    ridge = np.diag([*(alpha * penalties), 1 - fit_intercept])
    solution = np.linalg.solve(A.T * weights @ A + ridge, A.T * weights @ y)
    return solution[:-1], solution[-1]


@pytest.mark.parametrize("shape", [(150, 60), (60, 150)])
@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_ridge_matches_a_dense_solve(shape, layout, fit_intercept):
    X, y = sparse(*shape, density=0.2)
    rng = np.random.default_rng(1)
    weights, factors = rng.integers(0, 3, shape[0]) / 1.0, rng.uniform(0.5, 2, shape[1])
    model = br.Ridge(2.0, fit_intercept=fit_intercept, penalty_factor=factors, tol=1e-9)
    with in_parts(BOTH, 4000):
        model.fit(X.asformat(layout), y, weights)
    coef, intercept = dense_ridge(X, y, 2.0, weights, factors, fit_intercept)
    assert model.convergence_.converged
    np.testing.assert_allclose(model.coef_, coef, atol=1e-7)
    assert model.intercept_ == pytest.approx(intercept, abs=1e-7)


@pytest.mark.parametrize("shape", [(80, 30), (30, 80)])
@pytest.mark.parametrize("standardize", [True, "numbers"])
def test_every_option_of_ridge_means_the_same(shape, standardize, tmp_path):
    X, y = sparse(*shape, density=0.3)
    X, rng = X.toarray(), np.random.default_rng(2)
    X[:, 0], X[:, 1], X[:, 2], X[:, 3] = 7, X[:, 1] > 0, 0, 1e3 + X[:, 3]
    Y, offset = np.column_stack([y, -(y**2)]), rng.normal(size=shape[0])
    data = br.to_zarr(tmp_path / "data.zarr", sp.csr_array(X), Y, offset=offset)
    options = {"standardize": standardize, "prior_mean": rng.normal(size=shape[1]), "tol": 1e-7}
    whole = br.Ridge([5.0, 20.0], **options).fit(data)
    with in_parts(BOTH, 4000):
        split = br.Ridge([5.0, 20.0], **options).fit(data)
    np.testing.assert_allclose(split.coef_, whole.coef_, atol=1e-4)
    np.testing.assert_allclose(split.predict(data), whole.predict(data), atol=1e-4)


def test_ridge_on_some_rows_of_a_store(tmp_path):
    X, y = sparse(90, 20)
    rows = np.random.default_rng(0).permutation(90)[:60]
    with in_parts(BOTH, 4000):
        model = br.Ridge().fit(br.to_zarr(tmp_path / "data.zarr", X, y)[rows])
    coef, _ = dense_ridge(X[rows], y[rows], 1.0, np.ones(60), np.ones(20))
    np.testing.assert_allclose(model.coef_, coef, atol=1e-4)


@pytest.mark.parametrize("shape", [(100, 40), (40, 100)])
def test_a_fit_that_stops_short_says_so_and_its_error_is_a_bound(shape):
    X, y = sparse(*shape, density=0.3)
    with in_parts(BOTH), pytest.warns(ConvergenceWarning, match="max_iter=3"):
        model = br.Ridge(0.5, max_iter=3).fit(X, y)
    coef, intercept = dense_ridge(X, y, 0.5, np.ones(len(y)), np.ones(shape[1]))
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        error = np.linalg.norm(model.predict(X) - X @ coef - intercept)
    assert 1e-6 < error / np.linalg.norm(y - y.mean()) <= model.convergence_.error


def test_a_constant_target_is_predicted_exactly():
    with in_parts(BOTH):
        model = br.Ridge().fit(sparse(50, 20)[0], np.full(50, 0.1))
    assert not model.coef_.any()
    assert model.intercept_ == pytest.approx(0.1, abs=1e-16)


def test_coefficients_too_large_for_the_limit_stay_in_a_store(tmp_path):
    rng, (n, p) = np.random.default_rng(0), (200, 3_000_000)
    entries = rng.normal(size=2000), (rng.integers(n, size=2000), rng.integers(p, size=2000))
    X, y = sp.csc_array(entries, (n, p)), rng.normal(size=n)
    data = br.to_zarr(tmp_path / "data.zarr", X, y)
    model = br.Ridge(memory_limit="460MB", tol=1e-3).fit(data)
    model.save(tmp_path / "model.zarr")
    loaded = br.load_model(tmp_path / "model.zarr", memory_limit=model.memory_limit)
    assert isinstance(loaded.coef_, StoredArray)

    centring = np.eye(n) - 1 / n
    dual = np.linalg.solve(centring @ (X @ X.T).toarray() @ centring + np.eye(n), centring @ y)
    np.testing.assert_allclose(loaded.coef_, X.T @ dual, atol=1e-3)
    expected = X @ np.asarray(loaded.coef_) + loaded.intercept_
    np.testing.assert_allclose(loaded.predict(data), expected)
    np.testing.assert_allclose(model.predict(X.tocsr()), expected)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(loaded)).predict(data), expected)


LINEAR = {
    "least squares": (br.Ridge(0, tol=1e-4), np.asarray),
    "free columns": (br.Ridge(2, penalty_factor=[0, 0, *[1] * 68]), np.asarray),
    "folds": (br.RidgeCV([1, 3, 30], cv=3, tol=1e-4), np.asarray),
    "reml": (br.RidgeCV(cv="reml"), np.asarray),
    "dropout": (br.DropoutRidge(0.5, tol=1e-4), np.asarray),
    "lasso": (br.LassoCV(alphas=[0.01, 0.1], cv=2), np.asarray),
    "three classes": (
        br.LogisticRidgeCV([3, 30], cv=2, class_weight="balanced"),
        lambda y: np.digitize(y, [2.5, 3.5]),
    ),
    "counts": (br.PoissonRidge(l1_ratio=0.5), lambda y: np.exp(y / 3)),
    "signs": (br.RidgeClassifierCV([3, 30], cv=2, tol=1e-4), lambda y: y > 3),
}


@pytest.mark.filterwarnings("ignore:The best alpha")
@pytest.mark.parametrize(("n_rows", "axes"), [(35, BOTH), (140, BOTH)])
@pytest.mark.parametrize("name", LINEAR)
def test_every_linear_model_gives_what_it_does_whole(name, n_rows, axes):
    (model, target), (X, y) = LINEAR[name], sparse(n_rows, 70)
    weights = 1 + np.arange(n_rows) % 2
    whole = clone(model).fit(X, target(y), weights)
    with in_parts(axes, 20_000, 128, round_bytes=10**6):
        found = clone(model).fit(X, target(y), weights)
    np.testing.assert_allclose(
        found.coef_, whole.coef_, atol=2e-2 if name == "least squares" else 1e-3
    )
    np.testing.assert_allclose(found._facts_.spreads, whole._facts_.spreads)
    if hasattr(whole, "alpha_"):
        np.testing.assert_allclose(found.cv_errors_, whole.cv_errors_, rtol=1e-2)
        expected = whole._facts_.held_out or {}
        assert (found._facts_.held_out or {}) == pytest.approx(expected, rel=1e-2, abs=1e-3)
        np.testing.assert_array_equal(found._facts_.confusion, whole._facts_.confusion)


def test_a_wide_matrix_with_a_long_column_is_exchanged_by_rows(monkeypatch, capsys):
    monkeypatch.setattr("bigridge.fitting.linear.measuring._LONGEST_EXCHANGED", 5)
    X, y = sparse(40, 100, density=0.2)
    with in_parts(BOTH):
        model = br.Ridge(2.0, verbose=True).fit(X.tocsc(), y)
    assert "primal, with 100 unknowns in parts" in capsys.readouterr().err
    np.testing.assert_allclose(
        model.coef_, dense_ridge(X, y, 2, np.ones(40), np.ones(100))[0], atol=1e-4
    )


def ratings(n, p, seed=0):
    """With an empty row and an empty column, and a column that nearly every row has."""
    rng = np.random.default_rng(seed)
    is_rated = rng.random((n, p)) < 0.25
    is_rated[:, 1], is_rated[0], is_rated[:, 0] = True, False, False
    values = 3 + rng.normal(size=(n, 2)) @ rng.normal(size=(2, p)) + 0.3 * rng.normal(size=(n, p))
    return sp.csr_array(np.abs(values) * is_rated)


def scores(model):
    product = np.asarray(model.row_factors_) @ np.asarray(model.column_factors_).T
    if isinstance(model, br.ImplicitALS):
        return product
    return product + model.row_bias_[:, None] + model.column_bias_ + model.mean_


MODELS = {
    "ratings": lambda: br.MatrixCompletion(3, alpha=2, count_power=0.5, tol=0, max_iter=4),
    "no biases": lambda: br.MatrixCompletion(3, alpha=2, fit_biases=False, tol=0, max_iter=4),
    "clicks": lambda: br.ImplicitALS(3, alpha=2, confidence=3, tol=0, max_iter=4),
}


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(90, 40), (40, 90)])
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("exchanges", [False, True])
def test_factors_in_parts_take_the_same_sweeps(name, shape, exchanges, tmp_path):
    data = br.to_zarr(tmp_path / "data.zarr", ratings(*shape))
    whole = MODELS[name]().fit(data)
    with in_parts(BOTH if exchanges else ROWS if shape[0] > shape[1] else COLUMNS, 10_000):
        split = MODELS[name]().fit(data)
    np.testing.assert_allclose(split.history_.objective, whole.history_.objective, rtol=1e-4)
    np.testing.assert_allclose(scores(split), scores(whole), atol=5e-3)


def with_empty_blocks():
    """Three rows, among long runs of empty ones."""
    X = np.zeros((150, 6))
    X[[50, 51, 100]] = np.random.default_rng(0).uniform(1, 5, (3, 6))
    return X


@pytest.mark.slow
@pytest.mark.parametrize(
    "X",
    [np.arange(1.0, 31)[None], np.arange(1.0, 31)[:, None], with_empty_blocks()],
    ids=["one row", "one column", "empty blocks"],
)
def test_matrices_of_extreme_shapes_can_be_in_parts(X):
    X, y = sp.csr_array(X), np.random.default_rng(0).normal(size=len(X))
    with in_parts(BOTH, 1000):
        model = br.Ridge(tol=1e-9).fit(X, y)
    coef, intercept = dense_ridge(X, y, 1.0, np.ones(len(y)), np.ones(X.shape[1]))
    np.testing.assert_allclose(model.coef_, coef, atol=1e-7)
    assert model.intercept_ == pytest.approx(intercept, abs=1e-7)
    for name in ("ratings", "clicks"):
        whole = MODELS[name]().fit(X)
        with in_parts(BOTH, 2500):
            split = MODELS[name]().fit(X)
        np.testing.assert_allclose(scores(split), scores(whole), atol=5e-3)


@pytest.mark.slow
def test_factors_in_parts_are_tuned_on_the_same_entries():
    X = ratings(120, 60)
    whole = br.MatrixCompletion(2, count_power=0, tol=1e-2).fit(X)
    with in_parts(BOTH, 10**6, part_length=128, round_bytes=10**6):
        split = br.MatrixCompletion(2, count_power=0, tol=1e-2).fit(X)
    assert (split.alpha_, split.bias_alpha_) == pytest.approx((whole.alpha_, whole.bias_alpha_))
    pd.testing.assert_frame_equal(split.history_, whole.history_, rtol=1e-3)


def test_factors_in_parts_can_start_from_an_earlier_model():
    X = ratings(90, 40)
    earlier = MODELS["clicks"]().fit(X[:80])
    whole = MODELS["clicks"]().fit(X, start=earlier)
    with in_parts(ROWS, 20_000):
        split = MODELS["clicks"]().fit(X, start=earlier)
    np.testing.assert_allclose(scores(split), scores(whole), atol=5e-3)


@pytest.mark.parametrize("name", ["ratings", "clicks"])
@pytest.mark.parametrize("as_text", [False, True])
def test_a_model_that_streams_its_factors_gives_the_same_answers(name, as_text, tmp_path):
    X = ratings(60, 50).tocoo()
    table = pd.DataFrame({"row": X.row, "column": X.col, "value": X.data})
    if as_text:
        table = table.astype({"row": str, "column": str})
    model = MODELS[name]().fit(table)
    model.save(tmp_path / "model.zarr")
    rows, columns = [7, 3, 7, 59], [4, 49, 9, 4]
    history = table[table.row.astype(int) < 4].assign(row=lambda t: t.row.astype(int) + 100)

    def answers(model):
        yield model.recommend(k=4)
        yield model.recommend(rows, 3, columns=range(5, 30))
        yield model.recommend(history=history, k=3)
        yield model.similar(columns, 3)
        if name == "ratings":
            yield pd.DataFrame(model.predict(rows, columns))
            yield pd.DataFrame(model.transform(history))

    expected = list(answers(model))
    with streamed():
        loaded = br.load_model(tmp_path / "model.zarr")
        assert isinstance(loaded.row_factors_, StoredArray)
        assert isinstance(loaded.column_factors_, StoredArray)
        for found, wanted in zip(answers(loaded), expected, strict=True):
            pd.testing.assert_frame_equal(found, wanted, atol=1e-5)
        loaded.save(tmp_path / "again.zarr")
    again = br.load_model(tmp_path / "again.zarr")
    np.testing.assert_array_equal(again.row_factors_, model.row_factors_)


def test_scratch_files_go_when_the_fit_ends(tmp_path):
    with dask.config.set({"temporary-directory": str(tmp_path)}), in_parts(BOTH):
        model = br.Ridge().fit(*sparse(50, 20))
    assert model.convergence_.converged
    gc.collect()
    assert {path.suffix for path in tmp_path.rglob("*") if path.is_file()} == {".lock"}
