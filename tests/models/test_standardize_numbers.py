"""standardize="numbers" scales every column but those that hold only 0 and 1."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.linear_model

import bigridge as br
from tests.reference import dense_ridge

every_case = pytest.mark.parametrize(
    ("n_levels", "fit_intercept"), [(5, True), (5, False), (80, True), (80, False)]
)


def table(n_levels):
    """Numbers, ones, and levels, with weights, and the size by which each β is penalised."""
    rng = np.random.default_rng(0)
    numbers = np.column_stack([1e3 + 50 * rng.normal(size=40), rng.choice([0, 1, 2], 40)])
    X = np.column_stack([numbers, np.ones(40), rng.random((40, n_levels)) < 0.3])
    weights = rng.lognormal(size=40)
    X[0, -1], weights[0] = 7, 0  # a row without weight makes no column a number
    sizes = np.ones(X.shape[1])
    sizes[:2] = np.sqrt(np.cov(numbers.T, aweights=weights, bias=True).diagonal())
    return X, X @ (rng.normal(size=sizes.size) / sizes) + rng.normal(size=40), weights, sizes


@every_case
@pytest.mark.parametrize("layout", [sp.csr_array, sp.csc_array])
def test_ridge_equals_a_dense_solve(n_levels, fit_intercept, layout):
    X, y, weights, sizes = table(n_levels)
    model = br.Ridge(3, standardize="numbers", fit_intercept=fit_intercept, tol=1e-10)
    model.fit(layout(X), y, weights)
    coef, _ = dense_ridge(X, y, 3, weights, fit_intercept=fit_intercept, penalty_factor=sizes**2)
    np.testing.assert_allclose(model.coef_, coef, atol=1e-8)


@every_case
def test_the_elastic_net_equals_scikit_learns_on_scaled_numbers(n_levels, fit_intercept):
    X, y, weights, sizes = table(n_levels)
    options = {"alpha": 0.05, "fit_intercept": fit_intercept, "tol": 1e-13, "max_iter": 10**6}
    model = br.ElasticNet(standardize="numbers", **options).fit(X, y, weights)
    peer = sklearn.linear_model.ElasticNet(**options).fit(X / sizes, y, weights)
    np.testing.assert_allclose(model.coef_ * sizes, peer.coef_, atol=1e-5)


def test_it_is_saved_with_the_model_and_a_misspelling_is_refused(tmp_path):
    X, y, _, _ = table(5)
    br.RidgeCV(standardize="numbers").fit(X, y).save(tmp_path / "model.zarr")
    assert br.load_model(tmp_path / "model.zarr").standardize == "numbers"
    with pytest.raises(ValueError, match="or \"auto\", not 'number'"):
        br.Ridge(standardize="number").fit(X, y)
