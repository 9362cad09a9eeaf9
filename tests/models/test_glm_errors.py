"""The standard errors of the other losses, against a dense inverse of the Hessian."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bigridge as br
from tests.cli.invoking import run

POWERS = {"poisson": 1, "tweedie": 1.4, "gamma": 2}
KINDS = ("binary", "rates", "labels", *POWERS)


def problem(kind, n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns)) * rng.uniform(0.2, 3, n_columns)
    X[:, 0] += 20
    eta = X[:, 1] / X[:, 1].std() / 2
    y = {
        "binary": rng.random(n_rows) < expit(eta),
        "rates": rng.binomial(5, expit(eta)) / 5,
        "labels": rng.random((n_rows, 2)) < expit(np.outer(eta, [1, -2])),
        "poisson": rng.poisson(np.exp(eta)),
        "tweedie": rng.poisson(np.exp(eta)) * rng.gamma(2, 30, n_rows),
        "gamma": rng.gamma(2, np.exp(eta)),
    }[kind]
    return X, y * 1.0, rng.integers(0, 4, n_rows) * 1.0, rng.normal(size=n_rows) / 3


def model_of(kind, **parameters):
    if kind in POWERS:
        return br.TweedieRidge(power=POWERS[kind], tol=1e-9, **parameters)
    return br.LogisticRidge(tol=1e-9, **parameters)


def dense_errors(kind, A, y, weights, eta, penalties, groups):
    """A has the intercept's column first."""
    if power := POWERS.get(kind):
        mean = np.exp(eta)
        g = (mean - y) * mean ** (1 - power)
        h = (2 - power) * mean ** (2 - power) + (power - 1) * y * mean ** (1 - power)
    else:
        g, h = expit(eta) - y, expit(eta) * expit(-eta)
    G = A.T * (weights * h) @ A
    S, dispersion = np.linalg.inv(G + np.diag(penalties)), 1
    if power and power > 1:
        freedom = np.count_nonzero(weights) - np.trace(S @ G)
        dispersion = weights @ ((y - mean) ** 2 / mean**power) / freedom
    meat = dispersion * G
    if groups is not None:
        sums = (groups == np.unique(groups)[:, None]) * (weights * g) @ A
        meat = sums.T @ sums
    return np.sqrt([dispersion * np.diag(S), np.diag(S @ meat @ S)])[:, 1:].T


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(90, 5), (50, 70)])
def test_errors_match_the_dense_inverse(kind, shape):
    X, y, weights, offset = problem(kind, *shape)
    factors = np.r_[0, np.linspace(0.5, 2, shape[1] - 1)]
    model = model_of(kind, alpha=3, standardize=True, penalty_factor=factors)
    model.fit(X, y, weights, offset=offset)
    A = np.column_stack([np.ones(len(X)), X])
    penalties = np.r_[0, 3 * factors * np.cov(X.T, aweights=weights, ddof=0).diagonal()]
    etas = (X @ np.atleast_2d(model.coef_).T + model.intercept_).T + offset
    for groups in (None, np.arange(len(X)) % 12):
        found = model.standard_errors(X, y, sample_weight=weights, offset=offset, groups=groups)
        expected = [
            dense_errors(kind, A, target, weights, eta, penalties, groups)
            for target, eta in zip(np.atleast_2d(y.T), etas, strict=True)
        ]
        np.testing.assert_allclose(found[["posterior", "sampling"]], np.vstack(expected), 1e-6)
        assert ("target" in found) == (kind == "labels")


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_two_by_two_table_has_woolfs_error_whatever_its_class_weights(class_weight):
    X, y, counts = [[0], [0], [1], [1]], ["no", "yes"] * 2, np.array([300, 10, 200, 40])
    model = br.LogisticRidge(1e-9, class_weight=class_weight).fit(X, y, counts)
    found = model.standard_errors(X, y, sample_weight=counts)
    np.testing.assert_allclose(found.sampling, np.sqrt(np.sum(1 / counts)), rtol=1e-5)


def test_the_command_gives_the_error_of_a_rate_ratio(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("young,years,claims\n0,3,4\n0,2,6\n1,1,15\n1,4,25\n")
    run("fit a.csv --target claims --exposure years --model poisson --alpha 1e-9 --out m")
    run("coefficients m --data a.csv --out c.csv")
    assert pd.read_csv("c.csv").sampling[1] == pytest.approx(np.sqrt(1 / 10 + 1 / 40), rel=1e-5)


def test_what_has_no_exact_errors_is_refused():
    X, y, *_ = problem("binary", 30, 3)
    with pytest.raises(ValueError, match="l1_ratio above 0"):
        br.LogisticRidge(l1_ratio=0.5).fit(X, y).standard_errors(X, y)
    with pytest.raises(ValueError, match="for two classes"):
        br.LogisticRidge().fit(X, np.arange(30) % 3).standard_errors(X, np.arange(30) % 3)
    with pytest.raises(br.DataError, match="its targets differ"):
        br.LogisticRidge().fit(X, y).standard_errors(X, 1 - y)
