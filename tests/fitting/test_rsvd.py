import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file
from sklearn.exceptions import ConvergenceWarning

import bigridge as br
from bigridge.fitting.linear import plan
from tests.planning import only_the_simplest_plan
from tests.reference import PUBLIC_DATA, Case, needs_public_data, text_like

shapes = pytest.mark.parametrize("shape", [(200, 500), (500, 200)], ids=["wide", "tall"])


def decaying(n, p, density):
    rng = np.random.default_rng(0)
    X = sp.random_array((n, p), density=density, rng=rng, data_sampler=rng.standard_normal)
    X = X.tocsr() @ sp.diags_array(1 / np.arange(1, p + 1))
    return X, X @ rng.standard_normal(p) + 0.1 * rng.standard_normal(n)


@pytest.mark.slow
def test_a_fast_decaying_spectrum_takes_few_passes():
    X, y = decaying(20_000, 5_000, 0.01)
    alphas = np.logspace(-3, 2, 50)
    path = br.ridge_path(X, y, alphas, solver="rsvd")
    with only_the_simplest_plan():
        plain = br.ridge_path(X, y, alphas, solver="cg")
    assert path.convergence.converged
    assert path.convergence.passes <= 30 < 300 < plain.convergence.passes
    assert (path.predict(X) - plain.predict(X)).std(axis=1).max() <= 2e-6 * y.std()


def test_auto_preconditions_a_path_whose_spectrum_decays():
    X, y = decaying(20_000, 6000, 0.005)
    path = br.ridge_path(X, y, np.logspace(-3, 2, 11))
    assert (path.convergence.converged, path._fits.outcome.solver) == (True, "cg")
    assert path.convergence.passes <= 40


@shapes
def test_a_full_basis_hands_over_to_conjugate_gradients(shape, monkeypatch):
    monkeypatch.setattr(plan, "LARGEST_BASIS", 1)
    X, y = text_like(*shape, per_row=15)
    model = br.Ridge(0.5, solver="rsvd").fit(X, y)
    assert model.solver_ == "rsvd"
    assert (
        Case(X, y, None, {"fit_intercept": True}).error(model.coef_, model.intercept_, 0.5) < 1e-6
    )


@shapes
def test_without_refinement_the_path_is_the_truncated_one_and_says_how_far_off(shape):
    X, y = text_like(*shape, per_row=15)
    alphas = [0, 1, 100, 1e4]
    with pytest.warns(ConvergenceWarning, match="refine=False keeps only rank 12"):
        path = br.ridge_path(X, y, alphas, rank=12, refine=False)
    assert not path.convergence.converged
    U, d, Vt = np.linalg.svd(X.toarray() - X.mean(axis=0), full_matrices=False)
    case = Case(X, y, None, {"fit_intercept": True})
    for index, alpha in enumerate(alphas):
        truncated = (d / (d**2 + alpha) * (y @ U))[:12] @ Vt[:12]
        np.testing.assert_allclose(path.coefs[index], truncated, atol=1e-4)
        error = case.error(path.coefs[index], path.intercepts[index], alpha)
        assert error <= path.errors[index] * (1 + 1e-12)  # the bound can be exact
    assert np.all(np.diff(path.errors) <= 0)
    assert path.errors[-1] < 0.1 < path.errors[1]


def test_a_rank_beyond_the_matrixs_is_reduced_and_gives_exact_ridge():
    X, y = text_like(60, 9, per_row=4)
    with pytest.warns(UserWarning, match="reduced to 9"):
        path = br.ridge_path(X, y, [1, 10], rank=20, refine=False)
    assert path.convergence.converged


@pytest.mark.parametrize("arguments", [{"rank": 0}, {"refine": False, "solver": "cg"}])
def test_bad_options(arguments):
    with pytest.raises(ValueError, match="rank"):
        br.ridge_path(*text_like(9, 9, per_row=2), **arguments)


def test_a_rank_that_cannot_fit_names_the_amount_and_the_alternative():
    with pytest.raises(MemoryError, match=r'rank 900.*"cg".* at least \d+MB'):
        br.ridge_path(*text_like(40_000, 40_000, per_row=2), rank=900, memory_limit="1GB")


@needs_public_data
def test_movie_reviews():
    X, y = load_svmlight_file(str(PUBLIC_DATA / "movie-reviews" / "reviews.svm"))
    held_out = np.arange(len(y)) % 10 == 0
    model = br.Ridge(10, solver="rsvd").fit(X[~held_out], y[~held_out])
    assert model.score(X[held_out], y[held_out]) == pytest.approx(0.451135, abs=5e-7)
    assert model.intercept_ == pytest.approx(-0.10588184, abs=1e-6)
    assert np.linalg.norm(model.coef_) == pytest.approx(21.99408569, abs=2e-8)

    with pytest.warns(ConvergenceWarning):
        path = br.ridge_path(X[~held_out], y[~held_out], [10], rank=200, refine=False)
    with pytest.warns(ConvergenceWarning):
        [truncated] = path.predict(X[~held_out])
    gap = (truncated - model.predict(X[~held_out])).std() / y[~held_out].std()
    assert 0.5 < gap <= path.errors[0] < 1
