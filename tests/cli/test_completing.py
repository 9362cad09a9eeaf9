"""The commands for matrix completion, run in this process."""

from pathlib import Path

import dask.config
import numpy as np
import pandas as pd
import pytest

import bigridge as br
from data_generators import Ratings
from tests.cli.invoking import facts, run

TABLE = next(Ratings(40, 15, 300, rank=2).tables())
TABLE["column"] = TABLE["column"].map(lambda j: f"0{j}" if j else "=1+1")
COMPLETE = "complete r.csv --out m.zarr --rank 3 --alpha 2"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("r.csv", index=False)
    with dask.config.set({"temporary-directory": str(tmp_path / "scratch")}):
        yield
    assert not list(tmp_path.glob("scratch/*"))


@pytest.fixture
def model():
    facts(COMPLETE)
    return br.load_model("m.zarr")


def read_csv(path):
    table = pd.read_csv(path, dtype={"column": str}, float_precision="round_trip")
    assert not table["column"].str.startswith("=").any()
    return table.assign(column=table["column"].str.removeprefix("'"))


def test_every_flag_reaches_the_model_and_a_repeat_is_reused():
    TABLE.iloc[:, ::-1].to_csv("r.txt", sep=";", decimal=",", index=False, encoding="utf-16")
    command = (
        "complete r.txt --out m.zarr --rank 3 --alpha 2 --count-power 0.25 --bias-alpha 7 --tol 0 "
        "--max-iter 4 --seed 5 --no-biases --triplets row,column,rating --separator ';' "
        "--decimal , --encoding utf-16 --header"
    )
    result = facts(command)
    options = {"alpha": 2, "count_power": 0.25, "bias_alpha": 7, "tol": 0, "max_iter": 4}
    expected = br.MatrixCompletion(3, fit_biases=False, random_state=5, **options).fit(TABLE)
    saved = br.load_model("m.zarr")
    assert saved.get_params() == expected.get_params()
    np.testing.assert_allclose(saved.row_factors_, expected.row_factors_, atol=1e-4)
    shown = [result[key] for key in ("rows", "columns", "rank", "alpha", "reused")]
    assert shown == [40, 15, expected.rank_, 2, False]
    assert (result["triplets"], result["repeated_pairs"]) == (list(TABLE), 0)
    assert facts(command)["reused"]
    assert "--overwrite" in run(command.replace("--rank 3", "--rank 2"), 2).stderr


def test_a_store_is_tuned_by_default():
    assert facts("convert r.csv r.zarr --triplets 0,1,2")["triplets"] == list(TABLE)
    alpha = facts("complete r.zarr --out m.zarr")["alpha"]
    assert alpha == pytest.approx(br.MatrixCompletion().fit("r.zarr").alpha_)


@pytest.mark.filterwarnings("default::sklearn.exceptions.ConvergenceWarning")
def test_a_fit_that_stops_short_is_written_and_exits_with_3():
    assert not facts(f"{COMPLETE} --max-iter 2 --tol 1e-12", 3)["converged"]
    assert facts("info m.zarr")["iterations"] == 2


def test_predictions_keep_the_order_and_repeats_of_the_file(model):
    new = pd.DataFrame({"row": [99, 3], "column": ["01", "1"], "rating": [2, np.nan]})
    test = pd.concat([TABLE[:50], new, TABLE[:5]], ignore_index=True)
    test.to_csv("test.csv", index=False)
    with dask.config.set({"bigridge.block-size": 4000}):
        result = facts("predict m.zarr test.csv --out p.csv")
    with pytest.warns(UserWarning, match="unseen"):
        expected = model.predict(test["row"], test["column"])
    written = read_csv("p.csv")
    assert written.iloc[:, :2].equals(test.iloc[:, :2])
    np.testing.assert_allclose(written["prediction"], expected)
    assert (result["pairs"], result["unseen"], result["rated"]) == (57, 2, 56)
    assert result["rmse"] == pytest.approx(((test["rating"] - expected) ** 2).mean() ** 0.5)
    assert facts("predict m.zarr test.csv --out p.csv")["reused"]


def test_a_store_gives_the_predictions_of_its_file(model):
    run("convert r.csv r.zarr")
    with dask.config.set({"bigridge.block-size": 2000}):
        scores = [facts(f"predict m.zarr r.{x} --out {x}.csv")["rmse"] for x in ("csv", "zarr")]
    assert scores[0] == pytest.approx(scores[1])
    in_order = read_csv("csv.csv").sort_values(["row", "column"], ignore_index=True)
    pd.testing.assert_frame_equal(read_csv("zarr.csv"), in_order)


@pytest.mark.parametrize("header", ["", "user,film\n"])
def test_pairs_of_text_ids_need_no_ratings_and_no_header(header):
    Path("r.csv").write_text("al,up,1\nal,it,2\nbo,up,4\n")
    Path("pairs.csv").write_text(f"{header}bo,new\nbo,it\n")
    run(COMPLETE)
    result = facts("predict m.zarr pairs.csv --out p.csv")
    assert (result["pairs"], result["unseen"], "rmse" in result) == (2, 1, False)


def test_recommend(model):
    result = facts("recommend m.zarr --top 4 --out top.csv")
    written = read_csv("top.csv")
    pd.testing.assert_frame_equal(written, model.recommend(k=4), check_dtype=False)
    assert result["recommendations"] == len(written)
    assert written.merge(TABLE).empty
    assert "--overwrite" in run("recommend m.zarr --top 2 --out top.csv", 2).stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("complete absent.csv --out out --alpha -1", "--alpha must be"),
        ("complete r.csv --out out --bias-alpha some", 'not a number or "auto"'),
        ("complete r.csv --out r.csv --overwrite", "would change the input"),
        ("complete bad.csv --out out", 'bad.csv, line 2: "good"'),
        ("recommend ridge.zarr --out out", "nothing to recommend"),
        ("predict ridge.zarr a.svm --out out --separator ,", "not for svmlight"),
    ],
)
def test_refusals(command, message):
    Path("bad.csv").write_text("1,2,3\n4,5,good\n")
    Path("a.svm").write_text("1 1:1\n2 1:3\n")
    run("fit a.svm --out ridge.zarr --alpha 1")
    assert message in run(command, 2).stderr
    assert not Path("out").exists()
