"""REML against the dense restricted likelihood, which is minimised by SciPy."""

from typing import NamedTuple

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from scipy.optimize import minimize_scalar
from sklearn.exceptions import ConvergenceWarning

import bigridge as br
from bigridge.fitting.linear.variance_components import Likelihood
from data_generators import Cohort
from tests.reference import dense_ridge


class Dense(NamedTuple):
    alpha: float
    heritability: float
    standard_error: float
    noise: float


def dense_reml(X, y, weights=None, free=0, *, fit_intercept=True):
    """The first `free` columns have no penalty. The error is from the information matrix."""
    roots = np.ones(len(y)) if weights is None else np.sqrt(weights)
    F = np.c_[np.ones((len(y), int(fit_intercept))), X[:, :free]] * roots[:, None]
    contrasts = scipy.linalg.null_space(F.T).T * roots
    A, z = contrasts @ X[:, free:], contrasts @ y
    K, identity, m = A @ A.T, np.eye(len(z)), len(z)

    def criterion(log_alpha):
        factor = scipy.linalg.cho_factor(K + np.exp(log_alpha) * identity)
        return (
            m * np.log(z @ scipy.linalg.cho_solve(factor, z))
            + 2 * np.log(factor[0].diagonal()).sum()
        )

    t = np.trace(K) / len(y)
    bounds = np.log(t) + np.array([-12, 12])
    alpha = np.exp(minimize_scalar(criterion, bounds=bounds, options={"xatol": 1e-7}).x)
    variance = alpha * z @ np.linalg.solve(K + alpha * identity, z) / m
    genetic, inverse = variance * t / alpha, np.linalg.inv(variance * (K / alpha + identity))
    slopes = inverse @ K / t, inverse
    information = [[np.sum(a * b.T) / 2 for a in slopes] for b in slopes]
    gradient = np.array([variance, -genetic]) / (genetic + variance) ** 2
    error = np.sqrt(gradient @ np.linalg.solve(information, gradient))
    return Dense(alpha, t / (t + alpha), error, np.sqrt(variance))


def problem(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(0.5, size=(n, p)) * (rng.random((n, p)) < 0.5) + rng.normal(0, 0.2, (n, 1))
    Y = 3 + X @ rng.normal(0, (2 / p) ** 0.5, (p, 2)) + rng.normal(size=(n, 2))
    return X, Y, rng.uniform(0.5, 2, n)


def found_by(model, target=()):
    values = model.alpha_, model.heritability_, model.heritability_se_, model.noise_
    return Dense(*(np.asarray(value)[target] for value in values))


SHAPES = [(150, 40), (120, 160)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("free", "fit_intercept"), [(0, True), (0, False), (3, True)])
def test_the_exact_spectrum_gives_dense_reml(shape, free, fit_intercept):
    X, Y, weights = problem(*shape)
    y, factors = Y[:, 0] - 3, 1.0 * (np.arange(shape[1]) >= free)
    options = {"penalty_factor": factors, "fit_intercept": fit_intercept}
    model = br.RidgeCV(cv="reml", **options).fit(sp.csr_array(X), y, weights)
    expected = dense_reml(X, y, weights, free, fit_intercept=fit_intercept)
    np.testing.assert_allclose(found_by(model), expected, rtol=1e-5)
    assert model.alphas_[model.cv_errors_.argmin()] == model.alpha_
    coef = dense_ridge(X, y, model.alpha_, weights, **options)[0]
    np.testing.assert_allclose(model.coef_, coef, atol=1e-7)
    assert model.df_ == pytest.approx(br.RidgeCV([model.alpha_], **options).fit(X, y, weights).df_)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("solver", ["auto", "cg"])
def test_each_target_has_its_own_gaps_and_penalty(shape, solver):
    X, Y, weights = problem(*shape)
    Y[::3, 0] = Y[::4, 1] = np.nan
    model = br.RidgeCV(cv="reml", solver=solver, tol=1e-9).fit(X, Y, weights)
    for t, is_known in enumerate(~np.isnan(Y.T)):
        rows, y, own = X[is_known], Y[is_known, t], weights[is_known]
        found, expected = found_by(model, t), dense_reml(rows, y, own)
        if solver == "auto":
            np.testing.assert_allclose(found, expected, rtol=1e-5)
        assert abs(found.heritability - expected.heritability) < 0.5 * expected.standard_error
        np.testing.assert_allclose(
            model.coef_[t], dense_ridge(rows, y, found.alpha, own)[0], atol=1e-7
        )


@pytest.mark.parametrize("shape", [(200, 300), (300, 80)])
def test_probes_agree_with_dense_reml_within_their_stated_error(shape, monkeypatch):
    """The stated error is mostly the sample's, so the probes' own share is held to account too."""
    cohort = Cohort(*shape)
    X = np.vstack([copies for _, copies in cohort.blocks()]).T.astype(float)
    y = X @ cohort.coefficients + np.random.default_rng(0).normal(0, 0.7, len(X))
    expected, estimates, at = dense_reml(X, y), [], Likelihood.at
    monkeypatch.setattr(Likelihood, "at", lambda *x: estimates.append(at(*x)) or estimates[-1])
    for seed in range(25):
        model = br.RidgeCV(cv="reml", solver="cg", random_state=seed).fit(X, y)
        assert abs(model.heritability_ - expected.heritability) < model.heritability_se_
        assert model.heritability_se_ > estimates[-1].sampling_error
    misses = np.array([one.heritability - expected.heritability for one in estimates])
    stated = np.sqrt(np.mean([one.probing_error**2 for one in estimates]))
    assert 0.6 < np.sqrt(np.mean(misses**2)) / stated < 1.6
    assert abs(misses.mean()) < 3 * stated / np.sqrt(misses.size)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_lanczos_run_leaves_the_final_fit_only_its_check(shape):
    X, Y, _ = problem(*shape)
    convergence = br.RidgeCV(cv="reml", solver="cg").fit(X, Y).convergence_
    assert convergence.passes <= convergence.iterations + 4 < 40


@pytest.mark.parametrize("solver", ["auto", "cg"])
def test_the_ends_of_the_range(solver):
    X, Y, _ = problem(150, 40)
    model, centred = br.RidgeCV(cv="reml", solver=solver), X - X.mean(axis=0)
    unrelated = Y[:, 0] - Y[:, 0].mean() - centred @ np.linalg.lstsq(centred, Y[:, 0])[0]
    model.fit(X, np.c_[unrelated, np.ones(150), X[:, 0] + 1e-3 * unrelated])
    np.testing.assert_allclose(model.heritability_, [0, 0, 1], atol=1e-4)
    assert 0 < model.heritability_se_[0] < 0.2
    np.testing.assert_allclose(
        model.noise_,
        [unrelated.std(ddof=1), 0, 1e-3 * np.linalg.norm(unrelated) / 109**0.5],
        rtol=0.02,
    )


def test_given_penalties_are_judged_by_the_likelihood():
    X, Y, _ = problem(150, 40)
    best = dense_reml(X, Y[:, 0]).alpha
    model = br.RidgeCV([10 * best, 0, best, best / 10], cv="reml").fit(X, Y[:, 0])
    assert model.alpha_ == best == model.alphas_[model.cv_errors_.argmin()]
    assert not hasattr(model.set_params(cv=3).fit(X, Y[:, 0]), "heritability_")


def test_what_falls_short_says_so():
    X, Y, _ = problem(150, 40)
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        br.RidgeCV(cv="reml", solver="cg", max_iter=2).fit(X, Y)
    with pytest.raises(br.DataError, match="REML needs 2 rows more"):
        br.RidgeCV(cv="reml").fit(X[:2], Y[:2])
