"""The classifiers and the models of amounts, against scikit-learn's at the same penalty."""

import numpy as np
import pytest
from sklearn import linear_model

import bigridge as br

rng = np.random.default_rng(0)
X, WEIGHTS = rng.normal(size=(80, 6)) * [1, 1, 1, 1, 3, 0.3], rng.uniform(0.5, 2, 80)
SCORES = X[:, :3] + rng.normal(size=(80, 3))
LABELS = {2: np.where(SCORES[:, 0] > 0.3, "yes", "no"), 3: SCORES.argmax(axis=1)}


def assert_alike(ours, theirs, y, atol=1e-6):
    for model in (ours, theirs):
        model.fit(X, y, sample_weight=WEIGHTS)
    np.testing.assert_allclose(ours.coef_.squeeze(), theirs.coef_.squeeze(), atol=atol)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))


@pytest.mark.parametrize("y", LABELS.values(), ids=LABELS)
def test_the_ridge_classifier(y):
    options = {"alpha": 3, "class_weight": {y[0]: 2.0}}
    ours, theirs = br.RidgeClassifier(**options), linear_model.RidgeClassifier(**options)
    assert_alike(ours, theirs, y)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-5)


@pytest.mark.parametrize("y", LABELS.values(), ids=LABELS)
def test_the_ridge_classifier_chooses_the_same_alpha(y):
    alphas = np.geomspace(0.1, 1000, 13)
    ours, theirs = br.RidgeClassifierCV(alphas), linear_model.RidgeClassifierCV(alphas)
    assert_alike(ours, theirs, y)
    assert ours.alpha_ == theirs.alpha_


@pytest.mark.parametrize("power", [1.2, 2])
def test_amounts(power):
    theirs = linear_model.TweedieRegressor(
        power=power, alpha=3 / WEIGHTS.sum(), solver="newton-cholesky", tol=1e-12
    )
    assert_alike(br.TweedieRidge(3, power=power, tol=1e-9), theirs, np.exp(SCORES[:, 0]))


@pytest.mark.filterwarnings("ignore:.*penalty")
@pytest.mark.parametrize("y", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_logistic_regression_selects_the_same_columns(y, l1_ratio):
    ours = br.LogisticRidge(4, l1_ratio=l1_ratio, tol=1e-12)
    theirs = linear_model.LogisticRegression(
        C=1 / 4, l1_ratio=l1_ratio, solver="saga", tol=1e-10, max_iter=10**5, random_state=0
    )
    if theirs.get_params().get("penalty") == "l2":  # Before 1.8, l1_ratio alone is not enough.
        theirs.set_params(penalty="elasticnet")
    assert_alike(ours, theirs, y)
    np.testing.assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    assert not ours.coef_.all()
