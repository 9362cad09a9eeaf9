"""Each kind of target goes from a table through every command, and agrees with its estimator."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bigridge as br
from tests.cli.invoking import facts, run
from tests.report.reading import Report

rng = np.random.default_rng(0)
X = pd.DataFrame({"size": rng.normal(size=90), "town": rng.choice(["Ayr", "Ely", "Rye"], 90)})
ETA, TRIALS = X["size"].to_numpy() + (X.town == "Ely"), rng.integers(1, 9, 90)
NOISY = ETA + rng.normal(size=90)
CLASSES = {"y": np.array(["low", "middle", "high"])[np.digitize(NOISY, [0, 1])]}
CASES = {
    "gamma": ({"y": np.exp(NOISY)}, br.TweedieRidgeCV(power=2), "deviance"),
    "tweedie --power 1.2 --l1-ratio 1": (
        {"y": np.exp(NOISY) * (NOISY > 0)},
        br.TweedieRidgeCV(power=1.2, l1_ratio=1),
        "deviance",
    ),
    "ridge-classifier": (CLASSES, br.RidgeClassifierCV(), "accuracy"),
    "logistic --l1-ratio 0.5": (CLASSES, br.LogisticRidgeCV(l1_ratio=0.5), "log_loss"),
    "logistic --weight trials": (
        {"y": rng.binomial(TRIALS, expit(ETA)) / TRIALS},
        br.LogisticRidgeCV(),
        "log_loss",
    ),
    "logistic": ({"a": (NOISY > 0) * 1, "b": (NOISY < 1) * 1}, br.LogisticRidgeCV(), "log_loss"),
}


@pytest.mark.filterwarnings("ignore:The best alpha")
@pytest.mark.parametrize("flags", CASES)
def test_a_model_is_fitted_applied_and_explained(flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    targets, model, score = CASES[flags]
    weights = {"trials": TRIALS} if "trials" in flags else {}
    X.assign(**targets, **weights).to_csv("t.csv", index=False)
    model.set_params(alphas=[1, 3]).fit(X, pd.DataFrame(targets).squeeze(), *weights.values())

    fit = f"fit t.csv --target {','.join(targets)} --alphas 1,3 --checkpoint saved --model {flags}"
    assert facts(f"{fit} --out model")["converged"]
    loaded = br.load_model("model")
    np.testing.assert_allclose(loaded.coef_, model.coef_, atol=1e-5)

    scores = facts("evaluate model t.csv")
    is_lower = scores[score] < scores[f"constant_{score}"]
    assert is_lower == (score != "accuracy")

    run("predict model t.csv --out found.csv")
    method = next(x for x in ("predict_proba", "decision_function", "predict") if hasattr(model, x))
    expected = getattr(model, method)(X).reshape(len(X), -1)[:, -1]
    np.testing.assert_allclose(pd.read_csv("found.csv").iloc[:, -1], expected, atol=1e-4)

    run("coefficients model --out coefficients.csv")
    table = pd.read_csv("coefficients.csv")
    assert np.isclose(table.select_dtypes("number"), np.max(loaded.coef_)).any()

    run("report model --data t.csv --out report.html")
    assert "Scores" in Report().panels
