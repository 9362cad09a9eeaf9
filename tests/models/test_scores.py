"""Scores from linear scores, held to scikit-learn's."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax
from sklearn import metrics

from bigridge.core.errors import DataError
from bigridge.core.family import Family
from bigridge.models.scores import scores_of

rng = np.random.default_rng(0)
N = 200
ETA, WEIGHTS = rng.normal(size=(N, 3)).round(1), rng.uniform(0, 2, N)  # rounded, to have ties
CODES = (ETA + rng.gumbel(size=(N, 3))).argmax(axis=1)
CLASSES = np.array(["a", "b", "c"])


@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_the_tweedie_deviance_beside_the_best_constant_rate(power):
    offset = rng.normal(size=N)
    y = rng.gamma(2, np.exp(ETA[:, 0] + offset)) * (power == 2 or rng.random(N) < 0.7)

    def deviance(eta):
        return metrics.mean_tweedie_deviance(y, np.exp(eta), sample_weight=WEIGHTS, power=power)

    best = minimize_scalar(lambda rate: deviance(offset + rate)).fun
    scores = scores_of(Family("log", power=power), ETA[:, 0] + offset, y, WEIGHTS, offset)
    expected = {"deviance": deviance(ETA[:, 0] + offset), "constant_deviance": best}
    assert scores == pytest.approx(expected)


def test_a_rate_scores_as_its_trials_would():
    trials = rng.integers(1, 9, N)
    hits = rng.binomial(trials, expit(ETA[:, 0]))
    y = np.concatenate([np.arange(n) < k for n, k in zip(trials, hits, strict=True)])
    p = expit(np.repeat(ETA[:, 0], trials))
    expected = {
        "log_loss": metrics.log_loss(y, p),
        "constant_log_loss": metrics.log_loss(y, np.full(y.size, y.mean())),
        "accuracy": np.mean((p > 0.5) == y),
        "constant_accuracy": max(y.mean(), 1 - y.mean()),
        "auc": metrics.roc_auc_score(y, p),
        "constant_auc": 0.5,
    }
    family = Family("logit", classes=np.array([0, 1]))
    assert scores_of(family, ETA[:, 0], hits / trials, trials) == pytest.approx(expected)
    assert scores_of(family, np.repeat(ETA[:, 0], trials), y * 1) == pytest.approx(expected)


def test_several_labels_have_the_means_of_their_scores():
    Y = (rng.random((N, 3)) < expit(ETA)).astype(float)
    scores = scores_of(Family("logit", 3), ETA, Y, WEIGHTS)
    losses = [metrics.log_loss(Y[:, k], expit(ETA[:, k]), sample_weight=WEIGHTS) for k in range(3)]
    assert scores["log_loss"] == pytest.approx(np.mean(losses))
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(Y, ETA, sample_weight=WEIGHTS))
    assert 1 - scores["accuracy"] == pytest.approx(
        metrics.hamming_loss(Y, ETA > 0, sample_weight=WEIGHTS)
    )


def test_classes_without_probabilities_have_no_log_loss():
    scores = scores_of(Family("identity", 3, CLASSES), ETA, CODES)
    assert scores.keys() == {"accuracy", "constant_accuracy", "auc", "constant_auc"}
    assert scores["accuracy"] == np.mean(ETA.argmax(axis=1) == CODES)
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(np.eye(3)[CODES], ETA))


def test_a_new_label_is_wrong_and_infinitely_unlikely():
    eta = np.random.default_rng(1).normal(ETA)  # Rounding would break ties between probabilities.
    codes, P = np.where(np.arange(N) < 120, 3, CODES), softmax(eta, axis=1)
    scores = scores_of(Family("softmax", 3, CLASSES), eta, codes)
    assert scores["accuracy"] == np.sum(eta.argmax(axis=1)[120:] == CODES[120:]) / N
    assert (scores["new_labels"], scores["constant_accuracy"]) == (120, 0.6)
    assert scores["log_loss"] == np.inf
    assert scores["known_log_loss"] == pytest.approx(metrics.log_loss(CODES[120:], P[120:]))
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(np.eye(4)[codes, :3], P))


@pytest.mark.parametrize(
    ("family", "target"), [(Family("log"), -1), (Family("log", power=2), 0), (Family("logit"), 2)]
)
def test_a_target_outside_the_family_is_refused(family, target):
    with pytest.raises(DataError, match=f"A target is {target},"):
        scores_of(family, np.zeros(2), np.array([1.0, target]))
