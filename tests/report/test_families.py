"""A model is scored and described by what it says of itself, whatever its class."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

import bigridge as br
from bigridge.core.family import Family
from bigridge.models.scores import scores_of
from tests.report.reading import as_shown, bars_of, report_on, text_of

pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.filterwarnings("ignore:The best alpha"),
]

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(2, 80, 3))
NOISE = rng.normal(size=(80, 3))


def test_amounts():
    model = br.TweedieRidge(power=2, l1_ratio=1).fit(X, np.exp(X[:, 0] + NOISE[:, 1] / 3))
    y = np.exp(NEW[:, 0] + NOISE[:, 0] / 3)
    report = report_on(model, NEW, y)
    assert report.title == "Predicting an amount"
    assert "Gamma regression with the lasso" in report.first_screen
    expected = metrics.mean_gamma_deviance(y, model.predict(NEW))
    assert report.table("Scores")["Deviance"][:1] == as_shown([expected])


def test_classes_without_probabilities():
    model = br.RidgeClassifierCV().fit(X, 4 + (X + NOISE).argmax(axis=1))
    labels = 4 + (NEW + NOISE).argmax(axis=1)
    report = report_on(model, NEW, labels)
    accuracy = np.mean(labels == model.predict(NEW))
    assert "Ridge classifier" in report.first_screen
    assert bars_of(report.scores[-1])["This model"] == pytest.approx(accuracy, abs=1e-3)
    assert "Calibration" not in report.panels
    assert list(report.table("Scores")) == ["Accuracy", "AUC"]


def test_several_labels():
    model, Y = br.LogisticRidgeCV().fit(X, X + NOISE > 0), (NEW + NOISE > 0) * 1
    report = report_on(model, NEW, Y)
    assert report.title == "Predicting 3 labels"
    expected = metrics.log_loss(Y.ravel(), model.predict_proba(NEW).ravel())
    assert report.table("Scores")["Log loss"][:1] == as_shown([expected])


def test_rates():
    model, rates = br.LogisticRidge().fit(X, expit(X[:, 0])), expit(NEW[:, 0] + NOISE[:, 0])
    expected = -np.mean(np.sum(np.c_[1 - rates, rates] * np.log(model.predict_proba(NEW)), axis=1))
    assert report_on(model, NEW, rates).table("Scores")["Log loss"][:1] == as_shown([expected])


def test_a_new_label_counts_as_wrong():
    model = br.LogisticRidge().fit(X, np.where(X[:, 0] > 0, "up", "down"))
    labels = np.where(np.arange(80) < 40, "flat", model.predict(NEW))
    with pytest.warns(UserWarning, match="count as wrong"):
        report = report_on(model, NEW, labels)
    assert "50% right" in text_of(report.scores[0])
    assert "never seen their label: 40" in text_of(report.trust)
    assert report.verdict == "No"


def test_the_verdict_rests_on_the_latest_rows():
    y = X[:, 0]
    model, family = br.RidgeCV([1]).fit(X, y), Family("identity")
    held_out, latest = scores_of(family, y + y.std() / 2, y), scores_of(family, y + 2 * y.std(), y)
    model._facts_ = replace(model._facts_, held_out=held_out, latest=latest)
    model.save("m")
    report = report_on(br.load_model("m"))
    assert [text_of(card[1]) for card in report.scores] == ["R² 0.750", "R² −3.000"]
    assert "no better than the baseline on the latest rows" in text_of(report.trust)
    assert report.verdict == "No"
