"""From raw files of labels and counts to predictions, scores and standard errors."""

import re
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import bigridge as br
from tests.cli.invoking import facts, run

rng = np.random.default_rng(0)
X = pd.DataFrame({"a": rng.normal(size=120), "b": rng.normal(size=120)})
SIGNAL = X.a + rng.normal(size=120)
THREE = np.array(["=low", "mid", "très haut"])[np.digitize(SIGNAL, [-0.5, 0.5])]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "y", [THREE, SIGNAL > 0, np.where(SIGNAL > 0, 7, -1)], ids=["text", "boolean", "numbers"]
)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_classifier_writes_labels_and_probabilities_and_is_scored(y, suffix):
    weights = 1 + np.arange(120) % 2
    getattr(X.assign(y=y, w=weights), f"to_{suffix}")(name := f"t.{suffix}", index=False)
    fit = f"fit {name} --target y --weight w --model logistic --alpha 1 --no-standardize --out m"
    result = facts(fit)
    peer = LogisticRegression(tol=1e-12).fit(X, y, weights)
    assert list(map(repr, result["classes"])) == list(map(repr, peer.classes_.tolist()))
    run(f"predict m {name} --out p.parquet")
    table, P = pd.read_parquet("p.parquet"), peer.predict_proba(X)
    assert list(table) == ["prediction", *(f"probability_{label}" for label in peer.classes_)]
    assert table.prediction.tolist() == peer.predict(X).tolist()
    np.testing.assert_allclose(table.iloc[:, 1:], P, atol=1e-5)

    shares = pd.Series(weights).groupby(np.asarray(y)).sum() / weights.sum()
    scores = P if len(shares) > 2 else P[:, 1]
    expected = {
        "rows": 120,
        "log_loss": metrics.log_loss(y, P, sample_weight=weights),
        "constant_log_loss": -shares @ np.log(shares),
        "accuracy": peer.score(X, y, weights),
        "constant_accuracy": shares.max(),
        "auc": metrics.roc_auc_score(y, scores, sample_weight=weights, multi_class="ovr"),
        "constant_auc": 0.5,
    }
    assert facts(f"evaluate m {name}") == pytest.approx(expected, abs=1e-5)


@pytest.mark.filterwarnings("default")
def test_a_tuned_classifier_from_fit_to_report():
    X.assign(y=THREE).to_csv("t.csv", index=False)
    assert "--model logistic" in run("fit t.csv --target y --out m", 2).stderr
    run("fit t.csv --target y --model logistic --class-weight balanced --out m")
    Path("new.csv").write_text("b,a,y\n0,-9,=low\n0,9,\n0,9,other\n0,9,mid\n")
    result = run("evaluate m new.csv")
    assert 'never seen their label: 1, such as "other"' in result.stderr
    assert re.search(r"accuracy +0.333333  \(a constant: 0.333333\)", result.stdout)
    run("predict m new.csv --out p.csv")
    assert pd.read_csv("p.csv").prediction[:2].tolist() == ["'=low", "très haut"]
    run("coefficients m --out c.csv")
    assert list(pd.read_csv("c.csv"))[2:4] == ["coefficient_=low", "coefficient_mid"]
    run("report m --out r.html")
    assert "for “<bdi>très haut</bdi>”" in Path("r.html").read_text(encoding="utf-8")


def test_labels_that_are_mostly_numbers_need_a_flag():
    Path("t.csv").write_text("x,y\n1,1\n2,2\n3,3+\n")
    fit = "fit t.csv --target y --model logistic --alpha 1 --out m"
    assert "--categorical" in run(fit, 2).stderr
    assert facts(f"{fit} --categorical y")["classes"] == ["1", "2", "3+"]
    Path("new.csv").write_text("x,y\n-9,1\n")
    assert facts("evaluate m new.csv")["accuracy"] == 1


def test_labels_in_anndata_and_in_a_file_of_their_own():
    obs = pd.DataFrame({"type": pd.Categorical(THREE)}, X.index.astype(str))
    anndata.AnnData(sp.csr_matrix(X.to_numpy()), obs).write_h5ad("cells.h5ad")
    np.save("x.npy", X.to_numpy())
    obs.to_csv("y.csv", index=False)
    expected = LogisticRegression(tol=1e-12).fit(X, THREE).score(X, THREE)
    for data in ("cells.h5ad --target type", "x.npy --target-file y.csv"):
        run(f"fit {data} --model logistic --alpha 1 --out m --overwrite")
        assert facts(f"evaluate m {data}")["accuracy"] == pytest.approx(expected)


def test_counts_with_an_exposure():
    exposure = rng.uniform(1, 9, 120)
    table = X.assign(y=rng.poisson(exposure * np.exp(X.a / 2)), o=np.log(exposure))
    table.to_csv("t.csv", index=False)
    run("fit t.csv --target y --offset o --model poisson --alpha 2 --no-standardize --out m")
    peer = PoissonRegressor(alpha=2 / exposure.sum(), tol=1e-10).fit(
        X, table.y / exposure, exposure
    )
    means, constant = exposure * peer.predict(X), exposure * table.y.sum() / exposure.sum()
    np.testing.assert_allclose(br.load_model("m").predict(table), means, rtol=1e-5)
    result = facts("evaluate m t.csv")
    for key, predictions in (("deviance", means), ("constant_deviance", constant)):
        assert result[key] == pytest.approx(
            metrics.mean_poisson_deviance(table.y, predictions), 1e-5
        )
    X.to_csv("new.csv", index=False)
    assert "--no-offset" in run("predict m new.csv --out p.csv", 2).stderr
    run("predict m new.csv --out p.csv --no-offset")
    np.testing.assert_allclose(pd.read_csv("p.csv").prediction, peer.predict(X), rtol=1e-5)


@pytest.mark.parametrize("model", ["ridge", "lasso --positive", "kernel"])
def test_a_regression_is_scored_beside_the_mean(model):
    X.assign(y=SIGNAL).to_csv("t.csv", index=False)
    run(f"fit t.csv --target y --model {model} --alpha 0.1 --out m")
    result, predictions = facts("evaluate m t.csv"), br.load_model("m").predict(X)
    assert result["r2"] == pytest.approx(metrics.r2_score(SIGNAL, predictions))
    assert result["constant_rmse"] == pytest.approx(np.std(SIGNAL))
    X.to_csv("new.csv", index=False)
    assert "has no targets" in run("evaluate m new.csv", 2).stderr


def test_ratings_and_a_low_rank_model_are_scored():
    Path("r.csv").write_text("1,1,5\n1,2,3\n2,1,4\n3,2,2\n")
    run("complete r.csv --rank 1 --alpha 1 --out m")
    predictions = br.load_model("m").predict([1, 1, 2, 3], [1, 2, 1, 2])
    result = facts("evaluate m r.csv")
    assert result["r2"] == pytest.approx(metrics.r2_score([5, 3, 4, 2], predictions))
    assert result["constant_rmse"] == pytest.approx(1.25**0.5)
    br.LowRank(1, alpha=0).fit(br.to_zarr("d", X)).save("low")
    assert facts("evaluate low d")["rmse"] == pytest.approx(np.linalg.svdvals(X)[1] / 240**0.5)


@pytest.mark.parametrize(("out", "read"), [("c.csv", pd.read_csv), ("c.parquet", pd.read_parquet)])
@pytest.mark.filterwarnings("ignore:.*no target")
def test_coefficients_with_standard_errors(out, read):
    X.assign(y=SIGNAL.mask(X.index < 3)).to_csv("t.csv", index=False)
    run("fit t.csv --target y --alpha 1 --out m")
    run(f"coefficients m --data t.csv --out {out}")
    table, expected = read(out), br.load_model("m").standard_errors(X[3:], SIGNAL[3:])
    assert list(table) == ["term", *expected]
    assert table.iloc[0, 3:].isna().all()
    np.testing.assert_allclose(table.iloc[1:, 2:5], expected.iloc[:, 1:4])
