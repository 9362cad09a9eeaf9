"""Every loss with every penalty, tall and wide, against a dense minimiser."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold

import bigridge as br
from tests import reference_losses as losses

ALPHAS = np.array([0.8, 4])
LOSSES = {
    "squared": losses.squared,
    "two classes": losses.binomial,
    "rates": losses.binomial,
    "several labels": losses.binomial,
    "three classes": losses.multinomial,
    "Poisson": losses.poisson,
    "Gamma": losses.gamma,
    "Tweedie": losses.tweedie,
}


def problem(kind, shape, l1_ratio):
    """Some rows have no weight, and the weights of rates are their trials."""
    rng, (n, p) = np.random.default_rng(0), shape
    X = rng.normal(size=shape) * (rng.random(shape) < 0.5)
    n_scores = {"several labels": 2, "three classes": 3}.get(kind, 1)
    offset = rng.normal(0, 0.5, (n, n_scores))
    eta = offset + X[:, :4] @ rng.normal(0, 0.8, (4, n_scores))
    weights = rng.choice([0.0, 1, 2, 3], n, p=[0.1, 0.4, 0.3, 0.2])
    trials = np.maximum(weights, 1).astype(int)[:, None]
    y = {
        "squared": 3 + rng.normal(eta),
        "rates": rng.binomial(trials, expit(eta)) / trials,
        "three classes": np.eye(3)[(eta + rng.gumbel(size=eta.shape)).argmax(axis=1)],
        "Poisson": rng.poisson(np.exp(eta)),
        "Gamma": rng.gamma(2, np.exp(eta)),
        "Tweedie": rng.gamma(rng.poisson(np.exp(eta)), 1.5),
    }.get(kind, rng.binomial(1, expit(eta)))
    factors = rng.uniform(0.5, 2, p)
    return losses.Dense(LOSSES[kind], X, y, weights, offset, 0.0, l1_ratio, factors)


def estimators(kind, l1_ratio):
    """The one at a given α, and the one that chooses it."""
    if kind == "squared" and not l1_ratio:
        return br.Ridge, br.RidgeCV
    pair, options = {
        "squared": ((br.ElasticNet, br.ElasticNetCV), {}),
        "Poisson": ((br.PoissonRidge, br.PoissonRidgeCV), {}),
        "Gamma": ((br.TweedieRidge, br.TweedieRidgeCV), {"power": 2}),
        "Tweedie": ((br.TweedieRidge, br.TweedieRidgeCV), {"power": 1.3}),
    }.get(kind, ((br.LogisticRidge, br.LogisticRidgeCV), {}))
    return [partial(one, l1_ratio=l1_ratio, **options) for one in pair]


def fitted(model, dense, converges=True):
    y = dense.y.argmax(axis=1) if dense.loss is losses.multinomial else dense.y.squeeze()
    model.set_params(penalty_factor=dense.factors)
    model.fit(sp.csr_array(dense.X), y, dense.weights, offset=dense.offset.squeeze())
    assert model.convergence_.converged == converges
    return np.c_[np.ravel(model.intercept_), np.atleast_2d(model.coef_)]


@pytest.mark.filterwarnings("ignore:The best alpha")
@pytest.mark.parametrize("shape", [(90, 10), (42, 50)], ids=["tall", "wide"])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1], ids=["ridge", "elastic net", "lasso"])
@pytest.mark.parametrize("kind", LOSSES)
def test_the_folds_the_fit_and_its_certificate(kind, l1_ratio, shape):
    dense, (fixed, tuned) = problem(kind, shape, l1_ratio), estimators(kind, l1_ratio)
    is_per_row = kind == "squared" and l1_ratio > 0  # as the lasso's α is
    alphas = ALPHAS / shape[0] if is_per_row else ALPHAS

    def at(alpha, rows=slice(None)):
        some = dense.at_rows(rows)
        return replace(some, alpha=alpha * some.weights.sum() if is_per_row else alpha)

    splits = list(KFold(2).split(dense.X))
    held_out = [
        sum(dense.at_rows(test).deviance(at(alpha, train).minimiser()) for train, test in splits)
        for alpha in alphas
    ]
    n_targets = 2 if kind == "several labels" else 1
    model = tuned(alphas, cv=splits, tol=1e-12 if l1_ratio else 1e-9)
    found = fitted(model, dense)
    errors = np.divide(held_out, n_targets * dense.weights.sum())
    np.testing.assert_allclose(model.cv_errors_, errors, rtol=1e-4)
    assert model.alpha_ == alphas[errors.argmin()]

    chosen = at(model.alpha_)
    best = chosen.minimiser()
    if kind == "three classes":  # The intercepts are known only up to a constant.
        best[:, 0] -= best[:, 0].mean()
    np.testing.assert_allclose(found, best, atol=1e-5)
    np.testing.assert_array_equal(found == 0, np.abs(best) < 1e-9)

    rough = fixed(model.alpha_, tol=0.1)
    excess = (chosen.value(fitted(rough, dense)) - chosen.value(best)) / dense.null_deviance()
    error = rough.convergence_.error
    assert excess - 1e-12 <= (2 * error if l1_ratio else error**2)
    assert error <= 0.1


@pytest.mark.parametrize("kind", ["several labels", "three classes", "Tweedie"])
def test_an_l1_penalty_with_a_prior_and_awkward_columns(kind):
    """The columns have any units, one has a large mean, and one has no penalty."""
    dense = replace(problem(kind, (90, 10), 0.7), alpha=3, factors=np.r_[1, 0, np.ones(8)])
    spreads = np.sqrt(np.cov(dense.X.T, aweights=dense.weights, bias=True).diagonal())
    dense = replace(dense, X=dense.X / spreads)
    units, prior = np.geomspace(1e3, 1e-3, 10), np.r_[0, 0, np.full(8, 0.1)]
    model = estimators(kind, 0.7)[0](3, standardize=True, prior_mean=prior / units, tol=1e-12)
    found = fitted(model, replace(dense, X=(dense.X + 1e4 * np.eye(10)[0]) * units))
    best = replace(dense, offset=dense.offset + (dense.X @ prior)[:, None]).minimiser()
    np.testing.assert_allclose(found[:, 3:] * units[2:], (best[:, 1:] + prior)[:, 2:], atol=1e-5)
    np.testing.assert_allclose(found[:, 1] * units[0], best[:, 1], atol=1e-5)


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize("kind", ["rates", "three classes", "Poisson", "Gamma"])
def test_the_certificate_counts_the_columns_that_are_not_yet_held(kind, l1_ratio):
    dense = replace(problem(kind, (40, 8), l1_ratio), alpha=3)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        found = fitted(model := estimators(kind, l1_ratio)[0](3, max_iter=1), dense, False)
    excess = (dense.value(found) - dense.value(dense.minimiser())) / dense.null_deviance()
    assert 1e-3 < excess <= 2 * model.convergence_.error
