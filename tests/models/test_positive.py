"""Coefficients that must not be negative, and `LassoCV`."""

import numpy as np
import pytest
import scipy.optimize
from sklearn import linear_model

import bigridge as br
from tests.reference import text_like


@pytest.mark.parametrize("shape", [(80, 300), (300, 40)], ids=["wide", "tall"])
@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0.01])
def test_it_matches_scikit_learn(shape, l1_ratio):
    X, y = text_like(*shape, per_row=10)
    options = {"alpha": 0.02, "l1_ratio": l1_ratio, "positive": True}
    model = br.ElasticNet(**options, tol=1e-13).fit(X, y)
    peer = linear_model.ElasticNet(**options, tol=1e-12, max_iter=10**5).fit(X.toarray(), y)
    np.testing.assert_allclose(model.predict(X), peer.predict(X), atol=1e-5)
    assert model.coef_.min() == 0 < model.coef_.max()


def test_without_a_penalty_it_is_non_negative_least_squares():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 12)) + rng.normal(size=(60, 1)), rng.normal(size=60)
    model = br.Lasso(0, positive=True, fit_intercept=False).fit(X, y)
    np.testing.assert_allclose(model.coef_, scipy.optimize.nnls(X, y)[0], atol=1e-5)


def test_an_unpenalised_column_is_bounded_too():
    X, y = np.eye(3), [-5, 5, 5]
    model = br.Lasso(1 / 3, positive=True, fit_intercept=False, penalty_factor=[0, 0, 1]).fit(X, y)
    np.testing.assert_allclose(model.coef_, [0, 5, 4])


@pytest.mark.parametrize("positive", [False, True])
def test_the_tuned_lasso_matches_scikit_learn(positive, tmp_path):
    X, y = text_like(150, 60, per_row=10)
    alphas = np.geomspace(3, 1e-4, 12)
    br.LassoCV(alphas, positive=positive, tol=1e-12).fit(X, y).save(tmp_path / "m")
    model = br.load_model(tmp_path / "m")
    peer = linear_model.LassoCV(alphas=alphas, positive=positive, tol=1e-10, max_iter=10**5)
    assert model.alpha_ == peer.fit(X.toarray(), y).alpha_
    np.testing.assert_allclose(model.predict(X), peer.predict(X), atol=1e-4)
