import numpy as np
import pytest
import scipy.sparse as sp
from matplotlib.figure import Figure
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict

import bigridge as br
from bigridge.fitting.linear.costs import Costs
from tests.reference import Case, refitted_errors, text_like

X, Y = text_like(120, 300, per_row=10)
GROUPS = np.arange(120) // 7


def peer_error(alpha, cv, groups=None):
    return np.mean((Y - cross_val_predict(Ridge(alpha), X.toarray(), Y, cv=cv, groups=groups)) ** 2)


@pytest.mark.parametrize(
    ("cv", "groups", "splitter"),
    [
        (4, None, KFold(4)),
        (4, GROUPS, GroupKFold(4)),
        ("auto", GROUPS, GroupKFold(5, shuffle=True, random_state=0)),
        (GroupKFold(3), GROUPS, GroupKFold(3)),
    ],
)
def test_folds_are_scikit_learns(cv, groups, splitter, tmp_path):
    data = br.to_zarr(tmp_path / "x.zarr", X, Y, groups=groups)
    model = br.RidgeCV([1e3, 10, 1e-2], cv=cv).fit(data)
    assert list(model.alphas_) == [1e3, 10, 1e-2]
    expected = [peer_error(alpha, splitter, groups) for alpha in model.alphas_]
    np.testing.assert_allclose(model.cv_errors_, expected, rtol=1e-5)
    assert model.alpha_ == model.alphas_[np.argmin(expected)]


def test_an_unpenalised_column_that_a_fold_never_sees_gets_no_coefficient():
    only_in_first_fold = np.arange(120) < 30
    factors = np.r_[np.ones(300), 0]
    case = Case(
        sp.hstack([X, only_in_first_fold[:, None]], format="csr"),
        Y,
        None,
        {"penalty_factor": factors},
    )
    errors = br.RidgeCV([3], cv=4, penalty_factor=factors).fit(case.X, Y).cv_errors_
    np.testing.assert_allclose(errors, refitted_errors(case, [3], KFold(4).split(Y)))


def test_groups_may_be_text():
    names = [f"user {group:02}" for group in GROUPS]
    errors = br.RidgeCV([3], cv=4).fit(X, Y, groups=names).cv_errors_
    assert errors == pytest.approx([peer_error(3, GroupKFold(4), GROUPS)])


@pytest.mark.parametrize("solver", ["cg", "direct"])
def test_the_default_grid_extends_itself_to_the_best_alpha(solver):
    rng = np.random.default_rng(0)
    columns = rng.standard_normal((300, 100))
    y = columns @ rng.standard_normal(100) + 0.3 * rng.standard_normal(300)
    model = br.RidgeCV(cv=5, solver=solver).fit(columns, y)
    assert model.alphas_.min() < br.ridge_path(columns, y).alphas.min()
    assert np.all(np.diff(model.alphas_) > 0)
    dense = br.RidgeCV(np.logspace(-6, 6, 97), cv=5).fit(columns, y)
    assert model.cv_errors_.min() == pytest.approx(dense.cv_errors_.min(), rel=2e-4)


def test_the_default_grid_settles_without_a_warning_on_pure_noise_and_pure_signal():
    rng = np.random.default_rng(3)
    columns = rng.standard_normal((200, 20))
    assert br.RidgeCV().fit(columns, columns.sum(axis=1)).coef_ == pytest.approx(1, abs=1e-4)
    noise = rng.standard_normal(200)
    noise -= columns @ np.linalg.lstsq(columns, noise)[0]
    assert br.RidgeCV().fit(columns, noise).alpha_ > 1e5


def test_one_huge_column_does_not_move_the_default_grid_off_the_best_alpha():
    seconds = 1.7e9 + 3e7 * np.random.default_rng(1).random((120, 1))
    alpha = br.RidgeCV().fit(sp.hstack([X, seconds]), Y).alpha_
    assert alpha == pytest.approx(br.RidgeCV().fit(X, Y).alpha_, rel=0.8)


def test_each_target_can_have_its_own_alpha():
    noisier = Y + 3 * Y.std() * np.random.default_rng(0).standard_normal(120)
    model = br.RidgeCV(alpha_per_target=True).fit(X, np.column_stack([Y, noisier]))
    alone = [br.RidgeCV().fit(X, y) for y in (Y, noisier)]
    assert model.alpha_[0] == alone[0].alpha_ < model.alpha_[1]
    np.testing.assert_allclose(model.coef_, [own.coef_ for own in alone], atol=1e-3)


def test_a_fold_that_stops_short_is_reported():
    with pytest.warns(ConvergenceWarning, match="A fit within cross-validation"):
        model = br.RidgeCV([1e-2, 10, 1e4], cv=3, solver="cg", tol=1e-9, max_iter=25).fit(X, Y)
    assert not model.convergence_.converged


@pytest.mark.parametrize(
    ("cv", "groups", "message"),
    [
        (1, None, "at least 2 folds"),
        (121, None, "121 folds need at least 121 samples, and there are 120"),
        ("auto", np.zeros(120), "there is 1 group"),
        (3, GROUPS[1:], "groups has 119 values"),
        ("five", None, "cv must be"),
        (2.5, None, "cv must be"),
        ([], None, "holds out no row"),
        ([([0, 1], [500])], None, "not a list of rows"),
    ],
)
def test_bad_folds(cv, groups, message):
    with pytest.raises(ValueError, match=message):
        br.RidgeCV(cv=cv).fit(X, Y, groups=groups)


@pytest.mark.parametrize("shape", [(60, 150), (150, 60)], ids=["wide", "tall"])
@pytest.mark.parametrize("is_cheap", [True, False])
@pytest.mark.parametrize("n_free", [0, 2])
def test_the_model_keeps_the_path_of_its_largest_coefficients(shape, is_cheap, n_free, monkeypatch):
    monkeypatch.setattr(Costs, "decomposing_is_cheap", lambda costs: is_cheap)
    words, y = text_like(*shape, per_row=8)
    options = {"standardize": True, "penalty_factor": np.arange(shape[1]) >= n_free}
    model = br.RidgeCV(**options).fit(words, y + 9 * words[:, [1]].toarray()[:, 0])
    path = br.ridge_path(words, y + 9 * words[:, [1]].toarray()[:, 0], model.alphas_, **options)
    effects = np.abs(model.coef_ * words.toarray().std(axis=0))
    assert model._traced_columns_[0] == n_free + effects[n_free:].argmax()
    np.testing.assert_allclose(
        model._traced_coefs_, path.coefs[:, model._traced_columns_], atol=0.1
    )


def test_plot_draws_the_curve():
    model = br.RidgeCV().fit(X, Y)
    line = model.plot(Figure().subplots()).lines[0]
    np.testing.assert_array_equal(line.get_data(), [model.alphas_, model.cv_errors_])


def test_a_pause_in_the_iteration_is_not_taken_for_a_penalty_that_has_lost():
    """Numbers beside their own levels leave the diagonal a poor preconditioner."""
    rng, n = np.random.default_rng(2), 20_000
    z = rng.normal(size=(n, 1)) + 0.05 * rng.normal(size=(n, 4))
    levels = [sp.eye_array(200).tocsr()[k] for k in np.digitize(z, np.linspace(-3, 3, 199)).T]
    other = rng.normal(size=n)
    X = sp.hstack([z, other[:, None], *levels], "csr")
    y = 40 * other + 60 * (z[:, 1] - z[:, 2]) + X @ rng.normal(size=805) + 5 * rng.normal(size=n)
    iterated = br.RidgeCV(cv=2, solver="cg").fit(X, y)
    exact = br.RidgeCV(iterated.alphas_, cv=2, solver="direct").fit(X, y)
    assert iterated.alpha_ == exact.alpha_
    np.testing.assert_allclose(iterated.cv_errors_, exact.cv_errors_, rtol=0.1)
