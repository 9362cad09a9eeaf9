"""The elastic net against scikit-learn, and against its own optimality conditions in dense form."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.linear_model
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold, ShuffleSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

import bigridge as br
from tests.reference import cases, dense_ridge, penalties, text_like

TIGHT = {"tol": 1e-14}
PEER = {"tol": 1e-13, "max_iter": 10**6}
shapes = pytest.mark.parametrize("shape", [(60, 150), (150, 40)], ids=["wide", "tall"])


def objective(model, X, y, alpha, l1_ratio):
    beta = model.coef_
    penalty = l1_ratio * np.abs(beta).sum() + (1 - l1_ratio) / 2 * beta @ beta
    return np.mean((y - X @ beta - model.intercept_) ** 2) / 2 + alpha * penalty


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The best alpha")
@pytest.mark.filterwarnings("default")
@parametrize_with_checks(
    [br.ElasticNet(0.1, **TIGHT), br.Lasso(**TIGHT), br.ElasticNetCV([1, 0.01], cv=2, **TIGHT)]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@shapes
@pytest.mark.parametrize("l1_ratio", [0.05, 0.5, 1])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_it_matches_scikit_learn_with_the_same_zeros(shape, l1_ratio, fit_intercept):
    X, y = text_like(*shape, per_row=20)
    y, weights = np.column_stack([y, y[::-1]]), np.random.default_rng(0).lognormal(size=len(y))
    options = {"alpha": 0.2, "l1_ratio": l1_ratio, "fit_intercept": fit_intercept}
    ours = br.ElasticNet(**options, **TIGHT).fit(X, y, weights)
    theirs = sklearn.linear_model.ElasticNet(**options, **PEER).fit(X.toarray(), y, weights)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-6)
    np.testing.assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)


@settings(max_examples=100)
@given(cases(), st.sampled_from([0, 1e-3, 0.05, 2]), st.sampled_from([0, 0.3, 1 - 1e-9, 1]))
def test_every_combination_of_options_is_optimal(case, alpha, l1_ratio):
    model = br.ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-11, **case.options)
    model.fit(case.X, case.y, case.weights)
    X, y = case.X.toarray().astype(float), case.y.reshape(len(case.y), -1)
    weights = np.ones(len(y)) if case.weights is None else case.weights
    weights = weights / weights.sum()
    factors, _ = penalties(X, weights, penalty_factor=case.options["penalty_factor"])
    variances, used = penalties(X, weights, case.options["standardize"])
    beta = np.atleast_2d(model.coef_)
    residuals = y - X @ beta.T - model.intercept_

    pulls = (weights * residuals.T) @ X - alpha * (1 - l1_ratio) * factors * variances * beta
    l1 = alpha * l1_ratio * factors * np.sqrt(variances)
    unmet = np.where(beta == 0, np.abs(pulls) - l1, np.abs(pulls - l1 * np.sign(beta)))
    centre = weights @ y * case.options["fit_intercept"]
    size = np.sqrt(weights @ (y - centre) ** 2)[:, None] * np.sqrt(weights @ X**2)
    assert np.all((unmet <= 1e-5 * size)[:, used])
    assert not beta[:, ~used].any()
    assert np.abs(weights @ residuals).max() < 1e-8 or not case.options["fit_intercept"]


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_stopping_short_warns_and_its_error_still_bounds_the_objective(l1_ratio):
    X, y = text_like(200, 4000, per_row=40)
    with pytest.warns(ConvergenceWarning, match="after max_iter=2 iterations"):
        model = br.ElasticNet(0.01, l1_ratio=l1_ratio, max_iter=2).fit(X, y)
    best = br.ElasticNet(0.01, l1_ratio=l1_ratio).fit(X, y)
    excess = objective(model, X, y, 0.01, l1_ratio) - objective(best, X, y, 0.01, l1_ratio)
    assert not model.convergence_.converged
    assert 1e-6 < excess / y.var() <= model.convergence_.error


def test_a_tol_of_zero_ends_at_rounding():
    X, y = text_like(60, 150, per_row=20)
    with pytest.warns(ConvergenceWarning, match="rounding errors"):
        model = br.Lasso(0.05, tol=0).fit(sp.hstack([X, X]), y)
    assert model.convergence_.error < 1e-13
    assert model.convergence_.iterations < 6


@shapes
def test_without_the_l1_term_it_is_ridge(shape):
    X, y = text_like(*shape, per_row=20)
    model = br.ElasticNet(0.1, l1_ratio=0, standardize=True, **TIGHT).fit(X, y)
    coef, intercept = dense_ridge(X, y, 0.1 * len(y), standardize=True)
    np.testing.assert_allclose([*model.coef_, model.intercept_], [*coef, intercept], atol=1e-6)


@shapes
def test_a_timestamp_loses_no_digits(shape):
    X, y = text_like(*shape, per_row=20)
    seconds = np.round(y + np.arange(len(y)) % 7)[:, None]
    # The coefficients keep their digits, though predictions from them cannot.
    with pytest.warns(ConvergenceWarning, match="timestamps"):
        ours = br.Lasso(0.1, **TIGHT).fit(sp.hstack([seconds + 1.7e12, X]), y)
    theirs = sklearn.linear_model.Lasso(0.1, **PEER).fit(np.hstack([seconds, X.toarray()]), y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-8)
    assert ours.intercept_ == pytest.approx(theirs.intercept_ - 1.7e12 * theirs.coef_[0])


def test_nearly_equal_columns_take_few_rounds():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 1)) + 0.01 * rng.normal(size=(100, 60))
    y = X @ rng.normal(size=60) + 0.01 * rng.normal(size=100)
    ours, theirs = (
        br.Lasso(1e-5, tol=1e-12).fit(X, y),
        sklearn.linear_model.LassoLars(1e-5).fit(X, y),
    )
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    assert ours.convergence_.iterations <= 3


def test_each_target_may_have_its_own_alpha():
    X, y = text_like(150, 40, per_row=20)
    both = br.Lasso([0.3, 0.01, 0], **TIGHT).fit(X, np.column_stack([y, y, y]))
    apart = [br.Lasso(alpha, **TIGHT).fit(X, y).coef_ for alpha in (0.3, 0.01)]
    np.testing.assert_allclose(both.coef_, [*apart, dense_ridge(X, y, 0)[0]], atol=1e-6)


def test_a_constant_target_selects_nothing():
    X, _ = text_like(60, 150, per_row=20)
    model = br.ElasticNetCV().fit(X, np.full(60, 0.1))
    assert not model.coef_.any()
    assert (model.intercept_, model.convergence_.error) == (pytest.approx(0.1), 0)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (br.ElasticNet(l1_ratio=1.5), "l1_ratio must be a single number from 0 to 1"),
        (br.ElasticNetCV(l1_ratio=[0.5, 1]), "l1_ratio must be a single number from 0 to 1"),
        (br.Lasso(-1), "not negative"),
        (br.Lasso([1, 2]), "alpha has 2 values, but y has 1 targets"),
        (br.Lasso(penalty_factor=[1]), "penalty_factor has 1 values"),
        (br.ElasticNetCV(cv="loo"), 'cv must be "auto", a number of folds'),
    ],
)
def test_bad_options_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*text_like(20, 5, per_row=3))


@shapes
def test_a_path_matches_scikit_learns_in_about_a_pass_an_alpha(shape):
    X, y = text_like(*shape, per_row=20)
    path = br.enet_path(X, y, fit_intercept=False, **TIGHT)
    eps = 1e-2 if shape[1] > shape[0] else 1e-3
    alphas, coefs, _ = sklearn.linear_model.enet_path(X.toarray(), y, eps=eps, **PEER)
    assert isinstance(path, br.RegularizationPath)
    np.testing.assert_allclose(path.alphas, alphas)
    np.testing.assert_allclose(path.coefs, coefs.T, atol=1e-5)
    np.testing.assert_allclose(path.norms, np.abs(coefs).sum(axis=0), atol=1e-5)
    assert path.convergence.passes <= 110


def test_the_default_grid_starts_where_the_first_penalised_column_enters():
    X, y = text_like(60, 150, per_row=20)
    factors = np.r_[0, 0, np.linspace(0.5, 2, 148)]
    path = br.enet_path(X, y, l1_ratio=0.8, standardize=True, penalty_factor=factors)
    assert list(np.flatnonzero(path.coefs[0])) == [0, 1]
    assert np.count_nonzero(path.coef(0.999 * path.alphas[0])) == 3


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_a_path_keeps_the_order_given_and_solves_off_its_grid(layout):
    X, y = text_like(60, 150, per_row=20)
    y, alphas = np.column_stack([y, y[::-1]]), [0.1, 100, 0.5, 0.1]
    path = br.enet_path(X, y, alphas, **TIGHT)
    peers = [sklearn.linear_model.ElasticNet(a, **PEER).fit(X.toarray(), y) for a in [*alphas, 0.2]]
    expected = [peer.predict(X[:7]) for peer in peers[:4]]
    np.testing.assert_allclose(path.predict(X[:7].asformat(layout)), expected, atol=1e-6)
    np.testing.assert_allclose(path.coef(0.2), peers[4].coef_, atol=1e-6)
    assert "coefs" not in vars(path)


@shapes
@pytest.mark.parametrize("radius", [0.01, 3, 15])
def test_at_norm_solves_the_constraint_form(shape, radius):
    X, y = text_like(*shape, per_row=20)
    y = np.column_stack([y, 2 * y[::-1]])
    model = br.enet_path(X, y, [1, 0.5], l1_ratio=1).at_norm(radius)
    np.testing.assert_allclose(np.abs(model.coef_).sum(axis=1), radius, rtol=1e-3)
    for alpha, target, fitted in zip(model.alpha, y.T, model.predict(X).T, strict=True):
        peer = sklearn.linear_model.Lasso(alpha, **PEER).fit(X.toarray(), target)
        np.testing.assert_allclose(fitted, peer.predict(X), atol=1e-5)


@shapes
def test_at_norm_beyond_least_squares_is_least_squares(shape):
    X, y = text_like(*shape, per_row=20)
    model = br.enet_path(X, y, [1, 0.5], l1_ratio=1).at_norm(1e4)
    coef, intercept = dense_ridge(X, y, 0)
    assert model.alpha == 0
    np.testing.assert_allclose(model.predict(X), X @ coef + intercept, atol=1e-6)


@shapes
def test_cross_validation_matches_scikit_learns(shape):
    X, y = text_like(*shape, per_row=20)
    alphas = np.geomspace(0.003, 3, 7)
    ours = br.ElasticNetCV(alphas, cv=5, **TIGHT).fit(X, y)
    theirs = sklearn.linear_model.ElasticNetCV(alphas=alphas, **PEER).fit(X.toarray(), y)
    np.testing.assert_allclose(ours.cv_errors_, theirs.mse_path_.mean(axis=1)[::-1], rtol=1e-6)
    assert ours.alpha_ == theirs.alpha_
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-6)
    assert ours.convergence_.passes < 3 * alphas.size


@pytest.mark.filterwarnings("ignore:The best alpha")
@pytest.mark.parametrize("cv", [3, ShuffleSplit(12, random_state=0)], ids=["groups", "batches"])
def test_cross_validation_pools_weighted_refits(cv):
    X, y = text_like(60, 30, per_row=10)
    X = sp.hstack([X, 1e6 + np.arange(60.0)[:, None] % 5]).tocsr()
    y, weights = np.column_stack([y, y[::-1], -y]), np.random.default_rng(0).lognormal(size=60)
    groups, alphas = np.arange(60) % 7 if cv == 3 else None, [0.05, 0.5]
    model = br.ElasticNetCV(alphas, cv=cv, **TIGHT).fit(X, y, weights, groups)
    X, sums, total = X.toarray(), np.zeros(2), 0
    for train, test in (GroupKFold(3) if cv == 3 else cv).split(X, y, groups):
        total += weights[test].sum()
        for k, alpha in enumerate(alphas):
            peer = sklearn.linear_model.ElasticNet(alpha, **PEER)
            peer.fit(X[train], y[train], weights[train])
            sums[k] += np.mean(weights[test] @ (y[test] - peer.predict(X[test])) ** 2)
    np.testing.assert_allclose(model.cv_errors_, sums / total, rtol=1e-6)


def test_a_best_alpha_at_the_edge_warns_unless_nothing_is_selected():
    X, y = text_like(150, 40, per_row=20)
    with pytest.warns(UserWarning, match="The best alpha, 1, is at the edge.*smaller"):
        br.ElasticNetCV([1, 3]).fit(X, y)
    assert br.ElasticNetCV([1e-3, 100]).fit(X, np.random.default_rng(0).random(150)).alpha_ == 100


@pytest.mark.parametrize("size", [1e3, 1e6, 1e10])
def test_the_default_grid_finds_the_best_alpha_whatever_the_size_of_the_targets(size):
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(300, 5))
    targets = size * (columns @ [1, 2, -1, 0, 0.5] + 0.5 * rng.normal(size=300))
    least_squares = np.linalg.lstsq(np.c_[columns, np.ones(300)], targets)[0][:5]
    model = br.ElasticNetCV().fit(columns, targets)
    np.testing.assert_allclose(model.coef_ / size, least_squares / size, atol=0.05)
