"""A fit that says it has converged is within `tol` of the one that exact arithmetic gives."""

import warnings
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

from bigridge import ElasticNet, Lasso, Ridge, RidgeCV
from bigridge.fitting.iteration import Outcome

pytestmark = pytest.mark.filterwarnings("ignore:This model did not converge")

SOLVERS = ["auto", "cg", "direct", "rsvd"]
rational = np.vectorize(Fraction, otypes=[object])


def solve_exactly(A, b):
    """By Gauss-Jordan elimination, for a positive definite A."""
    rows = np.column_stack([A, b])
    for k in range(len(rows)):
        rows[k] /= rows[k, k]
        others = np.arange(len(rows)) != k
        rows[others] -= np.outer(rows[others, k], rows[k])
    return rows[:, -1]


def exact_fitted_values(X, y, alpha):
    """Of ridge with an intercept, as fractions. With no penalty, X must have full rank."""
    X, y = rational(X), rational(y)
    A, mean = X - X.sum(axis=0) / len(X), y.sum() / len(y)
    shift = Fraction(alpha) * np.eye(min(X.shape), dtype=int)
    if X.shape[1] < len(X):
        return mean + A @ solve_exactly(A.T @ A + shift, A.T @ y)
    return y - Fraction(alpha) * solve_exactly(A @ A.T + shift, y - mean) if alpha else y


def distance(model, X, y, alpha):
    """What `tol` bounds, for the values that `predict` returns."""
    gaps = (rational(model.predict(X)) - exact_fitted_values(X, y, alpha)).astype(float)
    return np.linalg.norm(gaps) / np.linalg.norm(y - y.mean())


def fit_and_check_the_warning(model, X, y):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model.fit(X, y)
    assert len(caught) == (not model.convergence_.converged)
    return model


def awkward(seed, is_wide, quirks):
    rng = np.random.default_rng(seed)
    short = rng.integers(2, 7)
    n, p = (short + 1, short + rng.integers(2, 12)) if is_wide else (rng.integers(12, 40), short)
    Z = rng.standard_normal((n, p))
    X, y = Z.copy(), Z @ rng.standard_normal(p) + rng.random() * rng.standard_normal(n)
    if "collinear" in quirks:
        X[:, 1:] = X[:, :1] + 10 ** rng.uniform(-9, 0, p - 1) * X[:, 1:]
    if "huge means" in quirks:
        X += 10 ** rng.uniform(0, 13, p) * (rng.random(p) < 0.5)
    if "badly scaled" in quirks:
        X *= 10 ** rng.uniform(-7, 7, p)
    return X, y


QUIRKS = ["collinear", "huge means", "badly scaled"]
problems = st.builds(
    awkward, st.integers(0, 2**16), st.booleans(), st.sets(st.sampled_from(QUIRKS))
)
tols = st.sampled_from([1e-3, 1e-6, 1e-9])


@pytest.mark.slow
@settings(max_examples=400)
@given(problems, st.sampled_from([0, 1e-12, 1e-6, 1e-2, 1, 1e3]), st.sampled_from(SOLVERS), tols)
def test_ridge_predicts_within_tol_or_says_that_it_did_not_converge(problem, alpha, solver, tol):
    model = fit_and_check_the_warning(Ridge(alpha, solver=solver, tol=tol), *problem)
    assert not model.convergence_.converged or distance(model, *problem, alpha) <= tol


@pytest.mark.slow
@settings(max_examples=200)
@given(problems, st.sampled_from([0, 1e-6, 1]), tols)
def test_the_elastic_net_is_within_its_gap_or_says_that_it_did_not_converge(problem, alpha, tol):
    X, y = problem
    model = ElasticNet(alpha / len(y), l1_ratio=0, tol=tol, max_iter=20)
    fit_and_check_the_warning(model, X, y)
    assert not model.convergence_.converged or distance(model, X, y, alpha) ** 2 / 2 <= tol


@pytest.mark.parametrize("quirk", QUIRKS)
def test_most_awkward_problems_do_converge(quirk):
    problems = [awkward(seed, seed % 3 == 0, {quirk}) for seed in range(40)]
    models = [fit_and_check_the_warning(Ridge(tol=1e-3), *problem) for problem in problems]
    assert sum(model.convergence_.converged for model in models) >= 34


@pytest.mark.parametrize(("seed", "alpha"), [(319, 1e-12), (1740, 0)])
def test_an_error_that_hides_under_the_gradients_rounding_is_counted(seed, alpha):
    X, y = awkward(seed, False, {"collinear"})
    model = fit_and_check_the_warning(Ridge(alpha, solver="cg", tol=1e-9), X, y)
    assert distance(model, X, y, alpha) <= model.convergence_.error


@pytest.mark.parametrize("gap", [1e-5, 1e-6, 1e-7, 1e-8])
def test_least_squares_by_the_lasso_on_two_nearly_equal_columns(gap):
    x, z = np.random.default_rng(0).standard_normal((2, 50))
    X, y = np.column_stack([x, x + gap * z]), x + z
    model = fit_and_check_the_warning(Lasso(alpha=0), X, y)
    assert model.convergence_.converged == (model.score(X, y) > 1 - 1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_polynomial_of_degree_ten_is_not_passed_off_as_fitted(solver):
    x = np.linspace(-9, -3, 82)
    X, y = x[:, None] ** np.arange(1, 11), np.sin(3 * x)
    model = fit_and_check_the_warning(Ridge(0, solver=solver, tol=1e-3), X, y)
    assert not model.convergence_.converged or distance(model, X, y, 0) <= 1e-3


def test_the_error_covers_the_rounding_of_a_huge_intercept():
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((30, 3))
    X, y = Z + 1e13, Z.sum(axis=1)
    with pytest.warns(ConvergenceWarning, match="centre and scale columns"):
        model = Ridge().fit(X, y)
    assert 1e-6 < distance(model, X, y, 1) <= model.convergence_.error


def test_a_fit_that_cannot_converge_stops_early_and_says_what_to_try():
    rng = np.random.default_rng(0)
    U, V = (np.linalg.qr(rng.standard_normal((size, 150)))[0] for size in (300, 150))
    X = U * np.logspace(0, -9, 150) @ V.T
    with pytest.warns(ConvergenceWarning, match="gained too slowly.*Raise alpha or tol"):
        model = Ridge(0, solver="cg").fit(X, rng.standard_normal(300))
    # Of the 10,000 allowed. The window in which the stall shows depends on the BLAS's rounding.
    assert model.convergence_.iterations <= 4000


@pytest.mark.parametrize("errors", [(np.nan, 1e-9), (1e-9, np.nan)])
def test_a_solve_that_ends_in_nan_is_the_worst(errors):
    worst = Outcome()
    for error in errors:
        worst.include(Outcome(error))
    assert worst.error == np.inf


@pytest.mark.filterwarnings("ignore:The best alpha", "ignore:A fit within", "ignore:cv=")
@pytest.mark.parametrize("seed", range(12))
def test_leave_one_out_on_columns_of_any_size_is_right_or_says_that_it_is_not(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(8, 30)) * (rng.random((8, 30)) < 0.3) * 10 ** rng.uniform(-6, 5, 30)
    y, alphas = rng.normal(size=8), [1, 100]
    model = RidgeCV(alphas, cv="loo").fit(X, y)

    A = rational(X) - rational(X).sum(axis=0) / 8
    for alpha, found in zip(alphas, model.cv_errors_, strict=True):
        shifted, centring = A @ A.T + alpha * np.eye(8, dtype=int), rational(np.eye(8) - 1 / 8)
        M = np.array([solve_exactly(shifted, row) for row in centring])  # (I − H)/α
        expected = float(np.sum((M @ rational(y) / M.diagonal()) ** 2) / 8)
        if model.convergence_.converged and np.isfinite(found):
            assert found == pytest.approx(expected, rel=1e-4)
