"""What a fit keeps for its report, against scikit-learn's constant models and NumPy."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize_scalar
from scipy.special import expit
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_predict

import bigridge as br
from bigridge.core.checkpoint import Checkpoint
from bigridge.engine.engine import Engine
from bigridge.fitting.recommending.clicks import seed_for_rows
from bigridge.fitting.recommending.sample import CUTOFF, Sample
from bigridge.models.facts import source_of

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha")

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 3)) * [1, 100, 0.01] + [0, 1e6, 1]
y = X[:, 0] + np.linspace(0, 3, 40)
WEIGHTS, OFFSET = rng.uniform(0.5, 2, 40), rng.normal(size=40)
FOLDS = KFold(4)


def constant_predictions(dummy, y, cv, **more):
    return cross_val_predict(dummy, X, y, cv=cv, params={"sample_weight": WEIGHTS}, **more)


@pytest.mark.parametrize(
    ("model", "cv"),
    [
        (br.RidgeCV([1.0], cv="loo"), LeaveOneOut()),
        (br.RidgeCV([1.0], cv=FOLDS), FOLDS),
        (br.LassoCV([0.1], cv=FOLDS, standardize=True), FOLDS),
    ],
)
def test_the_baseline_is_a_constant_on_the_same_splits(model, cv, tmp_path):
    model.fit(X, pd.Series(y, name="price"), WEIGHTS).save(tmp_path / "model")
    facts = br.load_model(tmp_path / "model")._facts_
    constant = constant_predictions(DummyRegressor(), y, cv)
    expected = metrics.mean_squared_error(y, constant, sample_weight=WEIGHTS)
    assert facts.baseline == pytest.approx(expected)
    assert (facts.targets, facts.n_rows, facts.source) == (["price"], 40, None)
    assert facts.n_folds == (4 if cv is FOLDS else None)
    np.testing.assert_allclose(facts.spreads**2, np.cov(X.T, aweights=WEIGHTS, ddof=0).diagonal())


def test_the_baseline_has_the_offset_and_not_the_prior_mean(monkeypatch):
    monkeypatch.setattr("bigridge.engine.vec.parts.step_for", lambda count: 7)
    Y = np.c_[y, -3 * y]
    model = br.RidgeCV([1.0], cv=FOLDS, prior_mean=1e-3).fit(X, Y, WEIGHTS, offset=OFFSET)
    rest = Y - OFFSET[:, None]
    constant = constant_predictions(DummyRegressor(), rest, FOLDS)
    expected = metrics.mean_squared_error(rest, constant, sample_weight=WEIGHTS)
    assert model._facts_.baseline == pytest.approx(expected)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifiers_baseline_is_the_classes_shares(n_classes):
    labels = rng.integers(n_classes, size=40)
    model = br.LogisticRidgeCV([1.0], cv=FOLDS, standardize=True).fit(X, labels, WEIGHTS)
    shares = constant_predictions(DummyClassifier(), labels, FOLDS, method="predict_proba")
    expected = 2 * metrics.log_loss(labels, shares, sample_weight=WEIGHTS)
    assert model._facts_.baseline == pytest.approx(expected)


def test_a_classifiers_baseline_has_the_offset():
    labels, shares = rng.integers(2, size=40), np.empty(40)
    for train, test in FOLDS.split(X):
        best = minimize_scalar(lambda b, i=train: metrics.log_loss(labels[i], expit(b + OFFSET[i])))
        shares[test] = expit(best.x + OFFSET[test])
    model = br.LogisticRidgeCV([1.0], cv=FOLDS, standardize=True).fit(X, labels, offset=OFFSET)
    assert model._facts_.baseline == pytest.approx(2 * metrics.log_loss(labels, shares))


def test_the_baseline_for_counts_is_a_constant_rate():
    counts, means = rng.poisson(2 * np.exp(OFFSET)), np.exp(OFFSET)
    for train, test in FOLDS.split(X):
        means[test] *= counts[train].sum() / np.exp(OFFSET[train]).sum()
    model = br.PoissonRidgeCV([1.0], cv=FOLDS, standardize=True).fit(X, counts, offset=OFFSET)
    assert model._facts_.baseline == pytest.approx(metrics.mean_poisson_deviance(counts, means))


def test_the_baseline_for_clicks_is_popularity_among_those_trained_on():
    clicks = rng.random((80, 60)) < np.linspace(0.5, 0.02, 60)
    model = br.EASE().fit(sp.csr_array(clicks, dtype=float))
    engine = Engine(model._rated, model._budget())
    sample = Sample.of(engine, None, 10**6, seed_for_rows(0), Checkpoint())
    trained, wanted = (x.to_scipy().toarray() > 0 for x in (sample.trained, sample.held_out))
    counts = trained.sum(axis=0)
    order, recalls = np.argsort(-counts, kind="stable"), []
    for has, wants in zip(trained[sample.scored], wanted[sample.scored], strict=True):
        recalls.append(wants[order[~has[order]][:CUTOFF]].sum() / wants.sum())
    assert model._facts_.baseline == pytest.approx(np.mean(recalls))


def test_a_renamed_target_resumes_the_same_checkpoint(tmp_path):
    for name in ("price", "cost"):
        model = br.Ridge(standardize=True, checkpoint=tmp_path).fit(X, pd.Series(y, name=name))
        assert model._facts_.targets == [name]
        np.testing.assert_allclose(model._facts_.spreads, X.std(axis=0))
    assert model.convergence_.passes == 0


def test_a_source_gives_no_access_away():
    assert source_of("https://me:secret@host/a.csv?token=1") == "https://host/a.csv"
    assert source_of("ftp://me@home:se@cret@host/a@2.csv") == "ftp://host/a@2.csv"
    assert source_of("part-?.csv") == "part-?.csv"
