"""What a search for α decides by itself, and what it says of held-out rows."""

import inspect
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model, metrics
from sklearn.model_selection import KFold, cross_val_predict

import bigridge as br
from bigridge.linalg.cg import conjugate_gradients
from tests.reference import dense_ridge, text_like

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha")

rng = np.random.default_rng(0)
X, NOISE, FOLDS = rng.normal(size=(200, 5)), rng.normal(size=200), KFold(4)


def test_the_held_out_scores_of_a_regression():
    y = X[:, 0] + NOISE
    scores = br.RidgeCV([30], cv=FOLDS).fit(X, y)._facts_.held_out
    predicted = cross_val_predict(linear_model.Ridge(30), X, y, cv=FOLDS)
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(y, predicted), 1e-3)
    assert scores["r2"] == pytest.approx(metrics.r2_score(y, predicted), abs=0.01)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (br.LogisticRidgeCV([30], cv=FOLDS), linear_model.LogisticRegression(C=1 / 30, tol=1e-9)),
        (br.RidgeClassifierCV([30], cv=FOLDS), linear_model.RidgeClassifier(30)),
    ],
)
def test_the_held_out_scores_of_a_classifier(ours, theirs):
    y = X[:, 0] + NOISE > 0.5
    scores = ours.fit(X, y)._facts_.held_out
    eta = cross_val_predict(theirs, X, y, cv=FOLDS, method="decision_function")
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(y, eta), abs=1e-3)
    assert scores["accuracy"] == pytest.approx(np.mean((eta > 0) == y), abs=0.006)


def test_a_random_walk_is_badly_predicted_in_its_latest_fifth():
    walks = np.random.default_rng(1).normal(size=(200, 9)).cumsum(axis=0)
    table = pd.DataFrame(walks[:, 1:]).add_prefix("x").assign(day=np.arange(200))
    order, features = rng.permutation(200), br.Features(time="day", numbers=["day"])
    model = br.RidgeCV([3], cv=FOLDS, standardize=False, features=features)
    facts = model.fit(table.iloc[order], walks[order, 0])._facts_
    columns = table[list(model.coefficients().index)].to_numpy()
    coef, intercept = dense_ridge(columns[:160], walks[:160, 0], 3)
    expected = metrics.r2_score(walks[160:, 0], columns[160:] @ coef + intercept)
    assert facts.latest["r2"] == pytest.approx(expected, rel=0.02)
    assert facts.latest["r2"] < 0 < 0.5 < facts.held_out["r2"]


@pytest.mark.parametrize("kind", [br.RidgeCV, br.LassoCV, br.LogisticRidgeCV])
@pytest.mark.parametrize(("signal", "expected"), [(0, False), (-1, "numbers")])
def test_the_better_of_scaled_and_unscaled_columns_is_kept(kind, signal, expected):
    """Scaling helps if the signal is in the one small column, and harms if in the one large."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 12))
    y = X[:, signal] + 0.7 * rng.normal(size=80)
    y = y > 0 if kind is br.LogisticRidgeCV else y
    X *= np.geomspace(1e3, 1, 12) if signal else np.r_[1e3, np.ones(11)]
    model = kind(cv=2).fit(X, y)
    fits = {way: kind(cv=2, standardize=way).fit(X, y) for way in (False, "numbers")}
    assert model.standardize_ == min(fits, key=lambda way: fits[way].cv_errors_.min()) == expected
    np.testing.assert_allclose(model.coef_, fits[expected].coef_, atol=1e-7)


@pytest.mark.parametrize("model", [br.Ridge(3, tol=1e-10), br.RidgeCV([3], tol=1e-10)])
def test_a_given_alpha_keeps_scikit_learns_objective(model):
    uneven, y = X * [1e-2, 1, 1, 1, 1e3], X[:, 0] + NOISE
    expected = linear_model.Ridge(3).fit(uneven, y).coef_
    np.testing.assert_allclose(model.fit(uneven, y).coef_, expected, atol=1e-8)
    assert model.standardize_ is False


@pytest.mark.parametrize("seed", range(4))
def test_the_lassos_grid_crosses_a_plateau(seed):
    """The error is 0.5 until α is weak enough to select the levels, and then near 0.25."""
    rng = np.random.default_rng(seed)
    x, levels = rng.normal(size=400), rng.integers(20, size=400)
    y = 500 * x + levels % 2 + 0.5 * rng.normal(size=400)
    assert br.LassoCV().fit(np.c_[x, np.eye(20)[levels]], y).cv_errors_.min() < 0.32


def test_conjugate_gradients_is_within_eight_calls_of_fit():
    stacks = []

    def note(frame, event, _):
        if frame.f_code is conjugate_gradients.__code__ and not stacks:
            stacks.append([outer.function for outer in inspect.getouterframes(frame, 0)])

    sys.setprofile(note)
    try:
        br.Ridge(solver="cg").fit(*text_like(60, 25, per_row=6))
    finally:
        sys.setprofile(None)
    assert stacks[0].index("fit") <= 8, stacks[0][:14]


def test_a_rough_search_under_an_l1_penalty_resolves_a_tiny_deviance():
    """These counts are so large that the best fits leave under 10⁻⁴ of the null deviance."""
    y = np.random.default_rng(0).poisson(np.exp(10 + X[:, 0] + 0.01 * X[:, 1]))
    rough = br.PoissonRidgeCV(l1_ratio=0.9, cv=2).fit(X, y)
    exact = br.PoissonRidgeCV([rough.alpha_], l1_ratio=0.9, cv=2, tol=1e-13).fit(X, y)
    assert rough.cv_errors_.min() == pytest.approx(exact.cv_errors_[0], rel=2e-3)
    assert rough.cv_errors_.min() < 1.5
