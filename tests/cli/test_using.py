"""What every use of a fitted model checks: its offset, and whether it converged."""

import warnings
from dataclasses import replace
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score

import bigridge as br
from bigridge.core.memory import MemoryBudget
from bigridge.models.evaluation import evaluated
from tests.cli.invoking import facts, run

rng = np.random.default_rng(0)
X, OFFSET = rng.normal(size=(60, 3)), rng.normal(size=60)
Y = (X[:, 0] + OFFSET > 0).astype(float)
RATINGS = sp.csr_array(rng.integers(0, 3, (20, 8)).astype(float))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", [br.Ridge, br.LogisticRidge, br.PoissonRidge])
def test_a_model_with_an_offset_needs_one(kind):
    kind().fit(X, Y, offset=OFFSET).save("m")
    model = br.load_model("m")
    for use in (model.predict, lambda X: model.score(X, Y), lambda X: model.report("r", X, Y)):
        with pytest.raises(br.DataError, match="offset=0"):
            use(X)
    model.report("r", X, Y, offset=OFFSET)
    scores = getattr(model, "decision_function", model.predict)(X, offset=2)
    expected = X @ model.coef_.ravel() + model.intercept_ + 2
    np.testing.assert_allclose(scores, np.exp(expected) if kind is br.PoissonRidge else expected)


def test_a_search_takes_the_offset_from_a_dataset_or_fails():
    y = X[:, 0] + 10 * OFFSET
    with pytest.raises(br.DataError, match="in a dataset"):
        cross_val_score(br.Ridge(), X, y, params={"offset": 10 * OFFSET}, error_score="raise")
    data = br.to_zarr("d", X, y, offset=10 * OFFSET)
    assert cross_val_score(br.Ridge(), data, y, scoring="r2").min() > 0.999


def test_the_commands_need_the_offset_or_the_flag():
    obs = pd.DataFrame({"y": Y, "o": OFFSET}, np.arange(60).astype(str))
    anndata.AnnData(sp.csr_matrix(X), obs).write_h5ad("a.h5ad")
    run("fit a.h5ad --target y --offset o --alpha 1 --out m")
    for line in ("predict m --out p.csv", "evaluate m", "report m --out r.html --data"):
        assert "--no-offset" in run(f"{line} a.h5ad --target y", 2).stderr
        run(f"{line} a.h5ad --target y --no-offset")
    model = br.load_model("m")
    plain = X @ model.coef_ + model.intercept_
    np.testing.assert_allclose(pd.read_csv("p.csv").prediction, plain)
    rmse = facts("evaluate m a.h5ad --target y --offset o")["rmse"]
    assert rmse == pytest.approx(np.sqrt(np.mean((Y - plain - OFFSET) ** 2)))


def unconverged(model):
    model.convergence_ = replace(model.convergence_, converged=False, error=0.25)
    return model


def assert_warns_once(use):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        use()
    [warning] = [x for x in caught if x.category is ConvergenceWarning]
    assert "did not converge: its fit stopped at an error of 0.25" in str(warning.message)


@pytest.mark.parametrize(
    "kind", [br.Ridge, br.Lasso, br.LogisticRidge, br.PoissonRidge, br.KernelRidge]
)
def test_an_unconverged_model_says_so_once_a_call(kind, monkeypatch):
    model, data = unconverged(kind().fit(X, Y)), br.to_zarr("d", X, Y)
    assert_warns_once(lambda: model.predict(X))
    assert_warns_once(lambda: model.score(X, Y))
    monkeypatch.setattr("bigridge.models.evaluation._BYTES_AN_OUTPUT", 2**40)  # a row at a time
    assert_warns_once(lambda: evaluated(model, data[:3], MemoryBudget()))


def test_unconverged_factors_and_paths_say_so():
    low_rank, path = unconverged(br.LowRank(rank=2).fit(X)), br.ridge_path(X, Y, alphas=[1])
    path.convergence = low_rank.convergence_
    model = unconverged(br.MatrixCompletion(rank=2, alpha=1, tol=0, max_iter=2).fit(RATINGS))
    assert_warns_once(lambda: low_rank.transform(X))
    assert_warns_once(lambda: path.predict(X))
    assert_warns_once(lambda: model.predict([0], [1]))
    assert_warns_once(lambda: model.transform(RATINGS))
    assert_warns_once(lambda: model.recommend())
    assert_warns_once(lambda: model.similar([0]))
    assert_warns_once(lambda: model.evaluate(RATINGS))


@pytest.mark.filterwarnings("always")
def test_the_commands_say_that_a_model_did_not_converge():
    unconverged(br.Ridge().fit(br.to_zarr("d", X, Y))).save("m")
    unconverged(br.MatrixCompletion(rank=2, alpha=1, tol=0, max_iter=2).fit(RATINGS)).save("c")
    br.to_zarr("r", RATINGS)
    writing = "predict m d", "coefficients m", "predict c r", "recommend c", "similar c"
    lines = [f"{line} --out {k}.csv" for k, line in enumerate(writing)]
    for line in [*lines, "evaluate m d", "evaluate c r", "coefficients m --data d --out e.csv"]:
        assert run(line).stderr.count("did not converge") == 1, line


def test_coefficients_name_the_class_that_they_favour():
    rows = (f"{x},{'left' if x > 9 else 'stayed'}\n" for x in range(20))
    Path("a.csv").write_text("complaints,y\n" + "".join(rows))
    run("fit a.csv --target y --model logistic --alpha 1 --out m")
    assert facts("coefficients m --out c.csv")["positive_class"] == "stayed"
    complaints = pd.read_csv("c.csv").iloc[1]
    assert complaints.positive_class == "stayed"
    assert complaints.coefficient < 0
    assert br.load_model("m").coefficients().columns.name == "for stayed"
