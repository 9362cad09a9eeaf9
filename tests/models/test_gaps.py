"""Targets with gaps of their own give what each gives alone on its rows, in shared passes."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.metrics import r2_score

import bigridge as br
from tests.reference import dense_ridge

TALL, WIDE = (70, 12), (40, 90)


def problem(shape):
    """The first and the last target have the same gaps, and the first row has no target."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) * (rng.random(shape) < 0.5)
    Y = 5 + X[:, :4] @ rng.normal(size=(4, 3)) + rng.normal(size=(len(X), 3))
    Y[(rng.random(Y.shape) < [0.2, 0.5, 0])[:, [0, 1, 0]]] = Y[0] = np.nan
    return sp.csr_array(X), Y, rng.uniform(0.5, 2, len(X))


def each_alone(X, Y, weights):
    for y in Y.T:
        rows = np.flatnonzero(~np.isnan(y))
        yield X[rows], y[rows], weights[rows]


@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize("solver", ["cg", "direct", "rsvd"])
def test_ridge_is_exact_for_each_target(shape, solver):
    X, Y, weights = problem(shape)
    factors = 1.0 * (np.arange(shape[1]) > 0)
    model = br.Ridge(2.0, solver=solver, tol=1e-10, penalty_factor=factors).fit(X, Y, weights)
    for t, (rows, y, own) in enumerate(each_alone(X, Y, weights)):
        coef, intercept = dense_ridge(rows, y, 2.0, own, penalty_factor=factors)
        np.testing.assert_allclose(model.coef_[t], coef, atol=1e-8)
        assert model.intercept_[t] == pytest.approx(intercept)


@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize(
    "model",
    [
        br.ElasticNet(0.1, tol=1e-12),
        br.LogisticRidge(2.0, tol=1e-9),
        br.LogisticRidge(2.0, l1_ratio=0.5, tol=1e-12),
    ],
)
def test_other_models_give_what_each_target_gives_alone(shape, model):
    X, Y, weights = problem(shape)
    if isinstance(model, br.LogisticRidge):
        Y = np.where(np.isnan(Y), np.nan, Y > 5)
    together = clone(model).fit(X, Y, weights)
    for t, one in enumerate(each_alone(X, Y, weights)):
        np.testing.assert_allclose(
            together.coef_[t], clone(model).fit(*one).coef_.ravel(), atol=1e-5
        )


@pytest.mark.filterwarnings("ignore:The best alpha")
@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize("solver", ["cg", "auto"])
def test_each_target_is_validated_on_its_own_rows(shape, solver):
    X, Y, weights = problem(shape)
    alphas, fold_of = [1.0, 10.0, 100.0], np.arange(len(Y)) % 3
    cv = [(fold_of != k, fold_of == k) for k in range(3)]
    model = br.RidgeCV(alphas, cv=cv, alpha_per_target=True, solver=solver, tol=1e-9)
    model.fit(X, Y, weights)
    for (k, t), error in np.ndenumerate(model.cv_errors_):
        own, y, squares = weights * ~np.isnan(Y[:, t]), np.nan_to_num(Y[:, t]), 0
        for train, test in cv:
            coef, intercept = dense_ridge(X, y, alphas[k], own * train)
            squares += (own * test) @ (y - X @ coef - intercept) ** 2
        assert error == pytest.approx(squares / own.sum(), rel=1e-3)
    for t, (rows, y, own) in enumerate(each_alone(X, Y, weights)):
        exact = dense_ridge(rows, y, model.alpha_[t], own)[0]
        np.testing.assert_allclose(model.coef_[t], exact, atol=1e-7)


@pytest.mark.parametrize("model", [br.RidgeCV(), br.LassoCV(), br.LogisticRidgeCV()])
def test_searches_run_with_their_defaults(model):
    X, Y, _ = problem(TALL)
    if isinstance(model, br.LogisticRidgeCV):
        Y = np.where(np.isnan(Y), np.nan, Y > 5)
    assert model.fit(X, Y).convergence_.converged
    assert model.score(X, Y) > 0.3


def test_targets_share_their_passes():
    X, Y, weights = problem(WIDE)
    model = br.Ridge(2.0, solver="cg")
    alone = [model.fit(*one).convergence_.passes for one in each_alone(X, Y, weights)]
    assert model.fit(X, Y, weights).convergence_.passes <= max(alone) + 2


def test_a_table_keeps_a_row_that_has_some_of_its_targets(tmp_path):
    X, Y, _ = problem(TALL)
    table = pd.DataFrame(np.c_[Y[:, :2], X.toarray()][1:]).add_prefix("c")
    table.to_csv(tmp_path / "t.csv", index=False)
    with pytest.warns(UserWarning, match="no target"):
        data = br.convert(tmp_path / "t.csv", tmp_path / "t.zarr", target=["c0", "c1"])
    model = br.Ridge(standardize=False).fit(data)
    np.testing.assert_allclose(model.coef_, br.Ridge().fit(X, Y[:, :2]).coef_, atol=1e-6)
    pairs = zip(data.y.T, model.predict(data).T, strict=True)
    scores = [r2_score(y[~np.isnan(y)], fitted[~np.isnan(y)]) for y, fitted in pairs]
    assert model.score(data) == pytest.approx(np.mean(scores))
    with pytest.warns(UserWarning, match="Rows that have them all"):
        br.KernelRidge().fit(data)


def test_what_cannot_be_fitted_is_named():
    X, Y, _ = problem(TALL)
    with pytest.raises(br.DataError, match="their gaps differ"):
        br.RidgeCV(cv="loo").fit(X, Y)
    Y[:, 1] = np.nan
    with pytest.raises(br.DataError, match="column 1: every row"):
        br.Ridge().fit(X, Y)
    Y[3, 1] = 1
    with pytest.raises(br.DataError, match="column 1 has too few values"):
        br.RidgeCV().fit(X, Y)
