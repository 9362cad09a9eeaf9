"""The estimators inside scikit-learn's own machinery."""

import numpy as np
import pytest
import sklearn.linear_model
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import bigridge as br
from tests.reference import text_like

GRID = {"ridge__alpha": [0.1, 10, 1000]}


@pytest.mark.slow
@pytest.mark.filterwarnings("default")
@parametrize_with_checks(
    [
        br.Ridge(tol=1e-11),
        br.Ridge(solver="cg", tol=1e-11),
        br.RidgeCV(tol=1e-11),
        br.LogisticRidge(tol=1e-11),
        br.LogisticRidgeCV([0.1, 10], cv=3, tol=1e-11),
        br.PoissonRidge(tol=1e-11),
        br.TweedieRidgeCV([0.1, 10], cv=2, tol=1e-11),
        br.LogisticRidge(l1_ratio=0.5, tol=1e-14),
        br.RidgeClassifierCV([0.1, 10], tol=1e-11),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def words():
    return text_like(120, 300, per_row=10)


def peer():
    return sklearn.linear_model.Ridge(solver="cholesky")


def test_grid_search_over_a_pipeline(words):
    X, y = words
    ours = GridSearchCV(make_pipeline(MaxAbsScaler(), br.Ridge()), GRID).fit(X, y)
    theirs = GridSearchCV(make_pipeline(MaxAbsScaler(), peer()), GRID).fit(X.toarray(), y)
    scores = [search.cv_results_["mean_test_score"] for search in (ours, theirs)]
    np.testing.assert_allclose(*scores, atol=1e-5)


@pytest.mark.parametrize("passes_y", [False, True])
def test_grid_search_over_a_pipeline_on_a_dataset(words, tmp_path, passes_y):
    X, y = words
    data = br.to_zarr(tmp_path / "words.zarr", X, y)
    scoring = "r2" if passes_y else None
    ours = GridSearchCV(make_pipeline(br.Ridge()), GRID, scoring=scoring, error_score="raise")
    ours.fit(data, data.y if passes_y else None)
    theirs = GridSearchCV(make_pipeline(peer()), GRID).fit(X.toarray(), y)
    scores = [search.cv_results_["mean_test_score"] for search in (ours, theirs)]
    np.testing.assert_allclose(*scores, atol=1e-5)
    np.testing.assert_allclose(ours.predict(data), theirs.predict(X.toarray()), atol=1e-4)


@pytest.mark.slow
def test_a_dataset_reaches_other_processes(words, tmp_path):
    X, y = words
    data = br.to_zarr(tmp_path / "words.zarr", X, y)
    scores = cross_val_score(br.Ridge(), data, cv=2, n_jobs=2, error_score="raise")
    np.testing.assert_allclose(scores, cross_val_score(peer(), X.toarray(), y, cv=2), atol=1e-5)


def test_a_shuffled_split_of_a_dataset_scores_with_its_weights(words, tmp_path):
    X, y = words
    weights = np.random.default_rng(0).random(len(y))
    data = br.to_zarr(tmp_path / "words.zarr", X, y, sample_weight=weights)
    train, test, X_train, X_test, y_train, y_test, w_train, w_test = train_test_split(
        data, X.toarray(), y, weights, random_state=0
    )
    expected = peer().fit(X_train, y_train, w_train).score(X_test, y_test, w_test)
    assert br.Ridge().fit(train).score(test) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("y_shape", [(30,), (30, 1), (30, 2)])
def test_results_have_scikit_learns_shapes(y_shape):
    rng = np.random.default_rng(0)
    X, y = rng.random((30, 4)), rng.random(y_shape)
    ours, theirs = br.Ridge().fit(X, y), sklearn.linear_model.Ridge(solver="lsqr").fit(X, y)
    for name in ("coef_", "intercept_", "n_iter_"):
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
    assert ours.predict(X).shape == theirs.predict(X).shape
