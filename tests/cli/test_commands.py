"""The commands, run in this process."""

import errno
import json
import sys
from pathlib import Path

import dask.config
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from click.testing import CliRunner
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score, root_mean_squared_error
from sklearn.model_selection import GroupKFold, KFold

import bigridge as br
from bigridge.cli.main import main
from bigridge.cli.running import Where, Work, running
from bigridge.core import progress
from bigridge.core.memory import MemoryBudget
from bigridge.store.arrays import ArrayWriter
from tests.cli.invoking import facts, run

REVIEWS = Path(__file__).resolve().parents[3] / "shared/data/movie-reviews/reviews.svm"
needs_reviews = pytest.mark.skipif(not REVIEWS.exists(), reason="the public data is absent")

rng = np.random.default_rng(0)
X = sp.random_array((60, 12), density=0.4, rng=rng, format="csr")
Y = X @ rng.normal(size=(12, 2)) + rng.normal(size=(60, 2)) * [0.1, 1] + 3
y = Y[:, 0]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dump_svmlight_file(X, y, "a.svm", zero_based=False)
    with dask.config.set({"temporary-directory": str(tmp_path / "scratch")}):
        yield tmp_path
    assert not list(tmp_path.glob("scratch/*"))
    assert not list(tmp_path.glob(".*.partial"))


def refusal(command):
    result = run(f"{command} --quiet", code=2)
    assert result.stdout == ""
    return result.stderr


def read_csv(path):
    return pd.read_csv(path, float_precision="round_trip")


@pytest.fixture
def model():
    run("fit a.svm --out m.zarr --alpha 1 --tol 1e-10")
    return br.load_model("m.zarr")


def test_convert_info_and_verify():
    made = facts("convert a.svm a.svm a.zarr --dtype float32 --index-base 0 --format libsvm")
    described = facts("info a.zarr")
    assert described.items() <= made.items()
    found = [described[key] for key in ("rows", "columns", "nnz", "dtype", "targets")]
    assert found == [120, 13, 2 * X.nnz, "float32", 1]
    assert "rows        120\n" in run("info a.zarr").stdout
    assert facts("verify a.zarr")["intact"]
    Path("a.zarr/X/data/c/0").unlink()
    assert "X/data/c/0 is missing" in refusal("verify a.zarr")


@pytest.mark.filterwarnings("default")
def test_dropped_columns_are_a_plain_warning_and_in_info(model):
    Path("b.svm").write_text("1 1:1 40:1\n2 40:1\n")
    warning = run("convert b.svm b.zarr --like m.zarr --quiet").stderr
    assert warning.startswith("Warning: b.svm: dropped 2 entries in 1 column ")
    described = facts("info b.zarr")
    assert (described["dropped_entries"], described["dropped_columns"]) == (2, 1)


def test_progress_goes_to_standard_error_unless_quiet():
    assert "Reading" in run("convert a.svm a.zarr").stderr
    assert run("convert a.svm b.zarr --quiet").stderr == ""


def test_verbose_prints_the_plan():
    assert "preconditioner" not in run("fit a.svm --out a.zarr --alpha 2").stderr
    plan = run("fit a.svm --out b.zarr --alpha 2 --solver cg --verbose").stderr
    assert all(f"\n  {part} " in plan for part in ("form", "method", "preconditioner", "memory"))


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with running(Where(threads=1), Work("fit"), quiet=False, verbose=False):
        assert MemoryBudget().threads == 1
        progress.report("Reading", 0.5)
        progress.report("Fitting", None)
    shown = capsys.readouterr().err
    assert "\rReading   0% |" in shown
    assert "\rFitting 00:00" in shown


@pytest.mark.parametrize("data", ["a.svm", "a.zarr"])
def test_fit_at_a_given_alpha(data):
    run("convert a.svm a.zarr")
    result = facts(f"fit {data} --out m.zarr --alpha 2 --no-intercept --solver cg --tol 1e-10")
    assert (result["alpha"], result["converged"], result["solver"]) == (2, True, "cg")
    assert result["passes"] > 0
    assert result["seconds"] >= 0
    expected = Ridge(2, fit_intercept=False).fit(X.toarray(), y)
    np.testing.assert_allclose(br.load_model("m.zarr").coef_, expected.coef_, atol=1e-8)


def test_fit_chooses_an_alpha():
    result = facts("fit a.svm --out m.zarr --standardize --seed 4")
    expected = br.RidgeCV(standardize=True, random_state=4).fit(X, y)
    assert result["alpha"] == pytest.approx(expected.alpha_)
    assert result["cv_errors"] == pytest.approx(expected.cv_errors_)
    assert "RidgeCV" in run("info m.zarr").stdout


@pytest.mark.parametrize("groups", [None, np.arange(60) // 6])
def test_folds_are_shuffled_by_the_seed_and_keep_groups_together(groups):
    dump_svmlight_file(X, y, "a.svm", query_id=groups)
    result = facts("fit a.svm --out m.zarr --alphas 0,0.01,100 --cv 3 --seed 7 --tol 1e-10")
    folds = (KFold if groups is None else GroupKFold)(3, shuffle=True, random_state=7)
    errors = [
        Ridge(100).fit(X[train].toarray(), y[train]).predict(X[test].toarray()) - y[test]
        for train, test in folds.split(X, y, groups)
    ]
    assert result["cv_errors"][2] == pytest.approx(np.mean(np.concatenate(errors) ** 2))


@pytest.mark.parametrize("cv", ["loo", "approximate_loo", "gcv"])
def test_each_cv_method_reaches_the_model(cv):
    result = facts(f"fit a.svm --out m.zarr --cv {cv}")
    expected = br.RidgeCV(cv=cv).fit(X, y)
    assert (result["cv_method"], result["df"]) == (cv, pytest.approx(expected.df_))
    np.testing.assert_allclose(result["cv_errors"], expected.cv_errors_, rtol=1e-5)


def test_the_rsvd_solver_can_be_chosen():
    assert facts("fit a.svm --out m.zarr --alpha 1 --solver rsvd")["solver"] == "rsvd"


def test_several_targets():
    br.to_zarr("a.zarr", X, Y)
    assert len(facts("fit a.zarr --out m.zarr --alpha-per-target")["alpha"]) == 2
    model = br.load_model("m.zarr")
    assert facts("predict m.zarr a.zarr --out p.csv")["r2"] == pytest.approx(model.score(X, Y))
    table = read_csv("p.csv")
    assert list(table) == ["prediction_0", "prediction_1"]
    np.testing.assert_allclose(table, model.predict(X))


@pytest.mark.filterwarnings("default")
def test_an_unconverged_fit_is_written_and_exits_with_3_every_time():
    for reused in (False, True):
        result = run("fit a.svm --out m.zarr --alpha 1 --solver cg --max-iter 1 --quiet --json", 3)
        assert json.loads(result.stdout)["reused"] is reused
        assert result.stderr.startswith("Warning: ")
        assert result.stderr.count("\n") == 1
    assert facts("info m.zarr")["converged"] is False


@pytest.mark.parametrize(
    ("command", "change"),
    [
        ("convert a.svm out.zarr", "--dtype float32"),
        ("fit a.svm --out out.zarr --alpha 1", "--standardize"),
    ],
)
def test_only_the_same_job_may_find_its_output_there(command, change):
    assert not facts(command)["reused"]
    assert facts(f"{command} --threads 1 --memory-limit 1GB")["reused"]
    assert "--overwrite" in refusal(f"{command} {change}")
    with Path("a.svm").open("a") as file:
        file.write("1 1:1\n")
    assert "--overwrite" in refusal(command)
    assert not facts(f"{command} --overwrite")["reused"]
    next(Path("out.zarr").glob("*/c/0")).write_bytes(b"damage")
    assert "is damaged" in refusal(command)
    run(f"{command} --overwrite")
    run("verify out.zarr")


@pytest.mark.parametrize(
    "command",
    [
        "convert a.svm a.zarr --like a.zarr",
        "fit a.zarr --out a.zarr",
        "fit a.zarr --out a.zarr/model",
        "fit a.svm --out .",
        "predict m.zarr a.svm --out a.svm",
        "predict m.zarr '*.svm' --out link",
        "predict m.zarr a.svm --out m.zarr/zarr.json",
    ],
)
def test_an_output_never_replaces_an_input(command, model):
    run("convert a.svm a.zarr")
    Path("link").symlink_to("a.svm")
    assert "would change the input" in refusal(f"{command} --overwrite")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit a.svm --out n.zarr --alpha -1", "--alpha must be finite and not negative"),
        ("fit a.svm --out n.zarr --alphas 1,nan", "--alphas must be finite"),
        ("fit a.svm --out n.zarr --alphas 1;2", "numbers between commas"),
        ("fit a.svm --out n.zarr --alpha 1 --cv 3", "cannot go with"),
        ("fit a.svm --out n.zarr --cv 1", "number of folds"),
        ("fit a.svm --out n.zarr --tol 2", "tol must be"),
        ("fit absent.svm --out n.zarr", "no file at absent.svm"),
        ("fit m.zarr --out n.zarr", "holds a model"),
        ("fit a.svm --out m.zarr", "already exists"),
        ("fit a.svm --out notes.txt --overwrite", "never overwritten"),
        ("fit a.svm --out notes.txt/n.zarr", "is not a folder"),
        ("predict m.zarr a.svm --out notes.txt", "--overwrite"),
        ("predict m.zarr a.svm --out scratch --overwrite", "not a plain file"),
        ("predict absent.zarr a.svm --out p.csv", "no store"),
        ("predict m.zarr a.svm --out p.csv --memory-limit lots", "a size such as"),
        ("convert a.svm a.zarr --memory-limit 10MB", "at least"),
        ("convert a.svm a.zarr --format xls", "format must be"),
        ("info a.svm", "make a store of it with convert"),
        ("predict a.svm m.zarr --out p.csv", "a.svm is a file, and not a bigridge store or model"),
    ],
)
def test_mistakes_are_found_before_any_conversion(command, message, monkeypatch):
    br.Ridge().fit(X, y).save("m.zarr")
    Path("notes.txt").write_text("mine")
    Path("scratch").mkdir(exist_ok=True)
    monkeypatch.delattr("bigridge.inputs.convert.creating")
    assert message in refusal(command)
    assert Path("notes.txt").read_text() == "mine"


def test_info_says_that_a_checkpoint_is_one():
    br.Ridge(checkpoint="saved").fit(X, y)
    [checkpoint] = Path("saved").glob("*/*")
    assert "holds a checkpoint, and a dataset or a model" in refusal(f"info {checkpoint}")


def test_bad_data_gets_one_message():
    Path("b.svm").write_text("1 1:1\n2 1:oops\n")
    assert refusal("fit b.svm --out m.zarr").startswith('Error: b.svm, line 2: "oops"')
    Path("b.svm").write_text("1:1\n")
    assert refusal("fit b.svm --out m.zarr").startswith("Error: b.svm has no targets")
    run("convert a.svm a.zarr")
    assert "--dtype is for raw files" in refusal("fit a.zarr --out m.zarr --dtype float32")
    assert not Path("m.zarr").exists()


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "Error: The disk is full"),
        (KeyboardInterrupt(), "Error: Interrupted."),
        (RuntimeError("surprise"), "Error: RuntimeError: surprise"),
    ],
)
def test_other_failures_exit_with_1_and_leave_nothing(error, message, monkeypatch):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(ArrayWriter, "close", fail)
    assert run("convert a.svm a.zarr --quiet", code=1).stderr.startswith(message)
    assert not Path("a.zarr").exists()


def test_predict_streams_a_raw_file_and_scores_it(model):
    with dask.config.set({"bigridge.block-size": 4000}):
        result = facts("predict m.zarr a.svm --out p.csv")
    np.testing.assert_allclose(read_csv("p.csv")["prediction"], model.predict(X))
    assert result["r2"] == pytest.approx(model.score(X, y))
    shown = run("predict m.zarr a.svm --out q.csv").stdout
    assert f"R²       {result['r2']:.6g}\nRMSE     {result['rmse']:.6g}\n" in shown


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize(("targets", "has_rmse"), [("", False), ("1", True), ("1,2", False)])
def test_predict_on_one_row_with_any_targets(model, targets, has_rmse):
    Path("b.svm").write_text(f"{targets} 2:1 99:1\n")
    result = facts("predict m.zarr b.svm --out p.csv")
    assert (result.get("r2"), "rmse" in result) == (None, has_rmse)
    assert read_csv("p.csv")["prediction"].item() == pytest.approx(
        model.intercept_ + model.coef_[1]
    )


def test_predict_writes_ids_and_weights_its_scores(model):
    ids, weights = ["=1+1", "-a", "b,c", "007"], [1, 2, 0, 5]
    br.to_zarr("b.zarr", X[:4], y[:4], row_ids=ids, sample_weight=weights)
    result = facts("predict m.zarr b.zarr --out p.csv")
    table = read_csv("p.csv")
    assert list(table) == ["id", "prediction"]
    assert table["id"].tolist() == ["'=1+1", "'-a", "b,c", "007"]
    for name, metric in (("r2", r2_score), ("rmse", root_mean_squared_error)):
        assert result[name] == pytest.approx(metric(y[:4], table.prediction, sample_weight=weights))


def test_predict_refuses_a_store_with_other_columns(model):
    br.to_zarr("b.zarr", X[:, :5])
    assert "--like" in refusal("predict m.zarr b.zarr --out p.csv")
    assert not Path("p.csv").exists()


def test_predict_accepts_an_existing_file_only_if_it_is_identical(model):
    command, path = "predict m.zarr a.svm --out p.csv", Path("p.csv")
    first, content = facts(command), path.read_bytes()
    again = facts(command)
    assert (again["reused"], again["r2"]) == (True, first["r2"])
    for other in (content + b"1\n", content[:-2]):
        path.write_bytes(other)
        assert "--overwrite" in refusal(command)
        assert path.read_bytes() == other
    run(f"{command} --overwrite")
    assert path.read_bytes() == content


@needs_reviews
@pytest.mark.filterwarnings("ignore:.*dropped")
def test_known_answers_on_movie_reviews():
    lines = REVIEWS.read_text().splitlines(keepends=True)
    Path("test.svm").write_text("".join(lines[::10]))
    del lines[::10]
    Path("train.svm").write_text("".join(lines))
    run("fit train.svm --out m.zarr --alpha 10 --tol 1e-9")
    model = br.load_model("m.zarr")
    assert model.intercept_ == pytest.approx(-0.10588184, abs=1e-7)
    assert np.linalg.norm(model.coef_) == pytest.approx(21.99408569)
    assert facts("predict m.zarr test.svm --out p.csv")["r2"] == pytest.approx(0.451135, abs=1e-6)


def test_a_console_that_is_not_utf_8_shows_the_result():
    Path("prices.csv").write_text("x,цена\n1,2\n2,3\n3,5\n", encoding="utf-8")
    command = "fit prices.csv --target цена --alpha 1 --out m.zarr"
    result = CliRunner(charset="cp1252").invoke(main, command, catch_exceptions=False)
    assert (result.exit_code, "\\u0446" in result.stdout) == (0, True)
