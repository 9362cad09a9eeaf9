"""Exact and approximate leave-one-out, GCV and degrees of freedom."""

from unittest import mock

import dask
import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.linear_model
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import LeaveOneOut

import bigridge as br
from bigridge.fitting.linear import workspace
from bigridge.fitting.linear.costs import Costs
from tests.reference import (
    PUBLIC_DATA,
    Case,
    cases,
    make_case,
    needs_public_data,
    refitted_errors,
    text_like,
)

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha")
shapes = pytest.mark.parametrize("shape", [(150, 500), (500, 150)], ids=["wide", "tall"])
weighted_or_not = pytest.mark.parametrize("weighted", [False, True])
ALPHAS = np.logspace(-1, 3, 20)


def words_and_weights(shape, weighted):
    X, y = text_like(*shape, per_row=15)
    return X, y, np.random.default_rng(0).lognormal(0, 0.5, len(y)) if weighted else None


@pytest.fixture
def too_large_to_decompose(monkeypatch):
    monkeypatch.setattr(Costs, "decomposing_is_cheap", lambda costs: False)


def hat_matrix(X, weights, alpha):
    """With an intercept, in the weighted rows."""
    roots = np.ones(X.shape[0]) if weights is None else np.sqrt(weights)
    A = roots[:, None] * np.c_[np.ones(X.shape[0]), X.toarray()]
    return A @ np.linalg.solve(A.T @ A + alpha * np.diag([0, *[1] * X.shape[1]]), A.T), roots


@pytest.mark.parametrize("empty_columns", [0, 5], ids=["tall", "wide"])
@pytest.mark.parametrize(
    ("cv", "error"), [("loo", 3.84), ("approximate_loo", 3.84), ("gcv", 8 / 3)]
)
def test_three_points(cv, error, empty_columns):
    X = np.pad([[0.0], [1], [2]], ((0, 0), (0, empty_columns)))
    model = br.RidgeCV([2], cv=cv).fit(X, [1, 3, 5])
    assert (model.cv_errors_[0], model.df_, model.cv_method_) == (
        pytest.approx(error),
        pytest.approx(7 / 12 + 1 / 3 + 7 / 12 - 1),
        cv,
    )


def test_three_points_have_the_worked_leverages():
    # With one target a unit vector, only its own row's leverage is unknown in the error.
    X, alpha = sp.csr_array([[0.0], [1], [2]]), 2
    H, _ = hat_matrix(X, None, alpha)
    leverages = np.array([7 / 12, 1 / 3, 7 / 12])
    expected = np.mean(((np.eye(3) - H) / (1 - leverages[:, None])) ** 2, axis=0)
    model = br.RidgeCV([alpha], cv="loo", alpha_per_target=True).fit(X, np.eye(3))
    np.testing.assert_allclose(model.cv_errors_[0], expected)


@pytest.mark.slow
@settings(max_examples=60)
@given(cases(least_rows=14), st.sampled_from([900, "1MB"]))
def test_exact_leave_one_out_equals_real_refits(case, block_size):
    if case.options["penalty_factor"] is not None:
        # Without a row that alone settles an unpenalised column, a refit has no one answer.
        rows = slice(None) if case.weights is None else case.weights > 0
        free = case.X.toarray()[rows][:, case.options["penalty_factor"] == 0].astype(float)
        free = np.c_[free, np.full(len(free), case.options["fit_intercept"])]
        assume(np.diag(free @ np.linalg.pinv(free, 1e-10)).max() < 0.99)
    alphas = [5, 0.01, 300]
    with dask.config.set({"bigridge.block-size": block_size}):
        model = br.RidgeCV(alphas, cv="loo", alpha_per_target=True, **case.options)
        model.fit(case.X, case.y, case.weights)
    expected = refitted_errors(case, alphas, LeaveOneOut().split(case.y))
    np.testing.assert_allclose(model.cv_errors_, expected, rtol=1e-6)


@shapes
@weighted_or_not
def test_exact_leave_one_out_equals_scikit_learns(shape, weighted):
    X, y, weights = words_and_weights(shape, weighted)
    ours = br.RidgeCV(ALPHAS, cv="loo").fit(X, y, weights)
    theirs = sklearn.linear_model.RidgeCV(ALPHAS, store_cv_results=True)
    theirs.fit(X.toarray(), y, weights)
    total = len(y) if weights is None else weights.sum()
    np.testing.assert_allclose(ours.cv_errors_, theirs.cv_results_.sum(axis=0) / total, rtol=1e-8)
    assert ours.alpha_ == theirs.alpha_
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)


@pytest.mark.parametrize("shape", [(25, 60), (60, 8)], ids=["wide", "tall"])
def test_leave_one_out_at_alpha_zero(shape):
    case = make_case(1, shape)
    expected = refitted_errors(case, [0, 1], LeaveOneOut().split(case.y))
    np.testing.assert_allclose(
        br.RidgeCV([0, 1], cv="loo").fit(case.X, case.y).cv_errors_, expected, 1e-6
    )


@pytest.mark.parametrize("shape", [(40, 90), (90, 40)], ids=["wide", "tall"])
def test_leave_one_out_with_a_timestamp_column(shape):
    words, y = text_like(*shape, per_row=8)
    time = np.random.default_rng(1).random((len(y), 1))
    model = br.RidgeCV([0.1, 10], cv="loo").fit(sp.hstack([words, 1.7e9 + 1e8 * time]), y)
    options = {"fit_intercept": True, "penalty_factor": np.r_[np.ones(shape[1]), 0]}
    case = Case(sp.hstack([words, time], format="csr"), y, None, options)
    expected = refitted_errors(case, [0.1, 10], LeaveOneOut().split(y))
    np.testing.assert_allclose(model.cv_errors_, expected, rtol=1e-6)


def test_penalties_whose_inverses_do_not_fit_together_take_more_passes():
    X, y, _ = words_and_weights((500, 150), False)
    together = br.RidgeCV(ALPHAS, cv="loo").fit(X, y)
    with mock.patch.object(workspace, "triangle_bytes", lambda size, count: (count > 2) * 10**15):
        apart = br.RidgeCV(ALPHAS, cv="loo").fit(X, y)
    assert apart.convergence_.passes > together.convergence_.passes
    np.testing.assert_allclose(apart.cv_errors_, together.cv_errors_, rtol=1e-8)


def test_leave_one_out_on_a_cluster(cluster):
    X, y, weights = words_and_weights((500, 150), True)
    H, roots = hat_matrix(X, weights, 3)
    expected = np.sum(((roots * y - H @ (roots * y)) / (1 - np.diag(H))) ** 2) / weights.sum()
    with dask.config.set({"bigridge.block-size": 20_000}):
        assert br.RidgeCV([3], cv="loo").fit(X, y, weights).cv_errors_[0] == pytest.approx(expected)


@shapes
@weighted_or_not
@pytest.mark.parametrize("is_exact", [True, False], ids=["exact", "probes"])
def test_gcv_and_degrees_of_freedom(shape, weighted, is_exact, request):
    if not is_exact:
        request.getfixturevalue("too_large_to_decompose")
    X, y, weights = words_and_weights(shape, weighted)
    alphas, gcv, df = [1, 10, 100], [], []
    for alpha in alphas:
        H, roots = hat_matrix(X, weights, alpha)
        squares = np.sum((roots * y - H @ (roots * y)) ** 2) / np.sum(roots**2)
        gcv.append(squares / (1 - np.trace(H) / len(y)) ** 2)
        df.append(np.trace(H) - 1)
    model = br.RidgeCV(alphas, cv="gcv").fit(X, y, weights)
    np.testing.assert_allclose(model.cv_errors_, gcv, rtol=1e-8 if is_exact else 0.03)
    # Three of the standard errors that the docs state.
    slack = 1e-7 if is_exact else 3 * np.sqrt(2 * np.array(df) / 8)
    assert np.all(np.abs(br.ridge_path(X, y, alphas, sample_weight=weights).df - df) < slack)
    chosen = alphas.index(model.alpha_)
    assert abs(model.df_ - df[chosen]) < np.broadcast_to(slack, 3)[chosen]


@shapes
@weighted_or_not
@pytest.mark.parametrize("solver", ["cg", "rsvd"])
def test_approximate_leave_one_out_follows_the_exact_curve(shape, weighted, solver):
    # The noise of the probes averages out over rows, so this needs more of them.
    X, y, weights = words_and_weights((4 * shape[0], 4 * shape[1]), weighted)
    exact, approximate = (
        br.RidgeCV([3, 30, 300], cv=cv, solver=solver).fit(X, y, weights)
        for cv in ("loo", "approximate_loo")
    )
    np.testing.assert_allclose(approximate.cv_errors_, exact.cv_errors_, rtol=0.03)


@needs_public_data
@pytest.mark.parametrize(
    ("cv", "exact"),
    [
        ("approximate_loo", [2.014274, 1.960651, 1.960500, 2.083080, 2.387926]),
        ("gcv", [3.335686, 2.725878, 2.319271, 2.243794, 2.448504]),
    ],
)
def test_movie_reviews(cv, exact):
    X, y = load_svmlight_file(str(PUBLIC_DATA / "movie-reviews" / "reviews.svm"))
    model = br.RidgeCV([1, 3, 10, 30, 100], cv=cv).fit(X, y)
    np.testing.assert_allclose(model.cv_errors_, exact, rtol=0.02)


@pytest.mark.parametrize("cv", ["approximate_loo", "gcv"])
def test_probes_never_choose_an_alpha_that_they_cannot_judge(cv, too_large_to_decompose):
    X, y, _ = words_and_weights((150, 500), False)
    with pytest.warns(UserWarning, match="cannot judge alpha up to 1e-07"):
        assert br.RidgeCV([0, 1e-7, 10], cv=cv).fit(X, y).alpha_ == 10
    with pytest.raises(br.DataError, match="cannot judge"):
        br.RidgeCV([0], cv=cv).fit(X, y)


def with_a_lone_value(value):
    rng = np.random.default_rng(0)
    X = sp.csr_array(np.c_[rng.standard_normal((200, 5)), value * np.eye(200)[0]])
    return Case(X, X @ np.eye(6)[0] + 0.1 * rng.standard_normal(200), None, {})


def test_a_row_that_is_almost_fitted_exactly_keeps_its_digits():
    case, alphas = with_a_lone_value(300), np.geomspace(0.1, 100, 12)
    errors = br.RidgeCV(alphas, cv="loo").fit(case.X, case.y).cv_errors_
    np.testing.assert_allclose(
        errors, refitted_errors(case, alphas, LeaveOneOut().split(case.y)), 1e-6
    )


@pytest.mark.parametrize("empty_columns", [0, 300], ids=["tall", "wide"])
@pytest.mark.parametrize(("value", "factor"), [(1e6, 1), (1, 0)])
def test_auto_takes_folds_if_a_row_is_fitted_exactly(value, factor, empty_columns):
    case = with_a_lone_value(value)
    X = sp.hstack([case.X, sp.csr_array((200, empty_columns))])
    model = br.RidgeCV(penalty_factor=[1] * 5 + [factor] + [1] * empty_columns).fit(X, case.y)
    assert model.cv_method_ == "kfold"
    assert model.score(X, case.y) > 0.98
    with pytest.raises(br.DataError, match="A number of folds can"):
        model.set_params(alphas=[0.1, 1], cv="loo").fit(X, case.y)


def test_leave_one_out_that_rounding_spoils_says_so():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((20, 40)), rng.standard_normal(20)
    X[:, :25] = 1e6 * np.tile(X[:10, :25], (2, 1))
    with pytest.warns(ConvergenceWarning, match="within cross-validation"):
        assert not br.RidgeCV([1], cv="loo").fit(X, y).convergence_.converged
    model = br.RidgeCV([1]).fit(X, y)
    assert model.cv_method_ == "kfold"
    assert model.convergence_.passes < 50


def test_a_refusal_that_is_due_to_one_huge_column_names_it():
    words, y = text_like(100, 30_000, per_row=20)
    X = sp.hstack([1e5 * np.random.default_rng(0).random((100, 1)), words])
    with pytest.raises(MemoryError, match=r"Column 0 dwarfs the others.*standardize"):
        br.RidgeCV([1], cv="loo", memory_limit="1GB").fit(X, y)


def test_auto_leaves_one_out_where_that_is_cheap_and_there_are_no_groups():
    X, y, _ = words_and_weights((500, 150), False)
    assert br.RidgeCV([10]).fit(X, y).cv_method_ == "loo"
    assert br.RidgeCV([10]).fit(X, y, groups=np.arange(500) // 5).cv_method_ == "kfold"
    assert br.RidgeCV([10]).fit(*text_like(5000, 6000, per_row=5)).cv_method_ == "kfold"
    with pytest.warns(UserWarning, match="rows, not groups"):
        br.RidgeCV([10], cv="loo").fit(X, y, groups=np.arange(500) // 5)


def test_exact_leave_one_out_that_cannot_fit_names_the_amount_and_the_alternative():
    with pytest.raises(MemoryError, match=r"approximate_loo.* at least \d+MB"):
        br.RidgeCV(cv="loo", memory_limit="1GB").fit(*text_like(20_000, 50_000, per_row=3))
