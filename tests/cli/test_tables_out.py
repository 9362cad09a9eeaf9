"""From a raw table to predictions and coefficients, as CSV and as Parquet."""

from pathlib import Path

import dask.config
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

import bigridge as br
from bigridge.cli import tables
from tests.cli.invoking import facts, run

rng = np.random.default_rng(0)
TRAIN = pd.DataFrame(rng.normal(size=(40, 4)), columns=["intercept", "=x", "cost", "price"])
TRAIN["city"] = rng.choice(["Lyon", "Oslo"], 40)
TRAIN["key"] = ["=1+1", " @a", "007", "a,b", *(f"k{i}" for i in range(36))]
DUMMIES = pd.get_dummies(TRAIN[["intercept", "=x", "city"]], prefix_sep="=").astype(float)
PEER = Ridge().fit(DUMMIES, TRAIN[["price", "cost"]])
FIT = "fit train.csv --out m.zarr --alpha 1 --no-standardize --target price,cost"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRAIN.to_csv("train.csv", index=False)


def test_every_row_is_predicted_and_those_with_targets_are_scored():
    run(f"{FIT} --id key")
    gaps = {name: TRAIN[name].mask(TRAIN.index < 5) for name in ("price", "cost")}
    new = TRAIN.iloc[:, ::-1].assign(**gaps)
    new.to_csv("new.csv", index=False, sep=";")
    result, expected = facts("predict m.zarr new.csv --out p.csv"), PEER.predict(DUMMIES)
    assert (result["rows"], result["rows_scored"]) == (40, 35)
    assert result["r2"] == pytest.approx(r2_score(TRAIN[["price", "cost"]][5:], expected[5:]))
    lined_up = br.convert("new.csv", "new.zarr", like="m.zarr")
    assert br.load_model("m.zarr").score(lined_up) == pytest.approx(result["r2"])
    table = pd.read_csv("p.csv", index_col="id")
    assert list(table) == ["prediction_price", "prediction_cost"]
    assert list(table.index[:4]) == ["'=1+1", "' @a", "007", "a,b"]
    np.testing.assert_allclose(table, expected)


def test_parquet_holds_text_unchanged_and_has_the_same_bytes_at_any_block_size(monkeypatch):
    monkeypatch.setattr(tables, "_CELLS_PER_ROW_GROUP", 3 * 16)
    run(f"{FIT} --id key")
    TRAIN.drop(columns=["price", "cost"]).to_parquet("new.parquet")
    assert "r2" not in facts("predict m.zarr new.parquet --out p.parquet")
    table = pd.read_parquet("p.parquet").set_index("id")
    assert list(table.index) == list(TRAIN.key)
    np.testing.assert_allclose(table, PEER.predict(DUMMIES))
    with dask.config.set({"bigridge.block-size": 3000}):
        assert facts("predict m.zarr new.parquet --out p.parquet")["reused"]


@pytest.mark.filterwarnings("ignore:.*rows skipped")
def test_dropped_rows_are_counted_and_the_rest_are_numbered():
    run(f"{FIT} --drop key --missing drop")
    Path("new.csv").write_text("city,=x,intercept\nOslo,1,1\nOslo,,1\n\nLyon,2,1\n")
    result = facts("predict m.zarr new.csv --missing drop --out p.csv")
    assert (result["rows"], result["skipped_rows"]) == (2, 1)
    assert pd.read_csv("p.csv")["id"].tolist() == [1, 3]


@pytest.mark.parametrize(
    ("out", "read", "x"), [("c.csv", pd.read_csv, "'=x"), ("c.parquet", pd.read_parquet, "=x")]
)
def test_coefficients_are_named_and_the_intercept_stands_apart(out, read, x):
    run(f"{FIT} --drop key")
    assert facts(f"coefficients m.zarr --out {out}")["columns"] == 4
    table = read(out)
    assert list(table) == ["term", "column", "coefficient_price", "coefficient_cost"]
    assert table["term"].tolist() == ["intercept", *["column"] * 4]
    assert table["column"].fillna("").tolist() == ["", "intercept", x, "city=Lyon", "city=Oslo"]
    np.testing.assert_allclose(table.iloc[:, 2:], np.vstack([PEER.intercept_, PEER.coef_.T]))


def test_coefficients_of_unnamed_columns_have_their_positions():
    model = br.Ridge(fit_intercept=False).fit(DUMMIES.to_numpy(), TRAIN.price)
    model.save("m.zarr")
    run("coefficients m.zarr --out c.csv")
    rows = [f"column,{j},{value}" for j, value in enumerate(model.coef_)]
    assert Path("c.csv").read_text().split() == ["term,column,coefficient", "intercept,,0.0", *rows]


def test_a_completion_writes_parquet():
    Path("r.csv").write_text("=a,1,5\n=a,2,3\nb,1,4\nb,3,1\n")
    run("complete r.csv --out m.zarr --rank 1 --alpha 1")
    model = br.load_model("m.zarr")
    run("recommend m.zarr --top 1 --out r.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("r.parquet"), model.recommend(k=1))
    run("predict m.zarr r.csv --out p.parquet")
    table = pd.read_parquet("p.parquet")
    np.testing.assert_array_equal(table.prediction, model.predict(table.row, table.column))
    pd.DataFrame({"u": "b", "i": [1, 2]}).to_csv("numbered.csv")
    assert "has no name" in run("predict m.zarr numbered.csv --out p.csv", 2).stderr


def test_no_formula_survives_a_split_at_semicolons_or_carriage_returns():
    ids = ["a;=1", "b\r@c", "d\re", "\t=1", "f;g-h"]
    br.to_zarr("d.zarr", np.eye(5), np.arange(5), row_ids=ids)
    run("fit d.zarr --alpha 1 --out m.zarr")
    run("predict m.zarr d.zarr --out p.csv")
    assert pd.read_csv("p.csv")["id"].tolist() == ["a;'=1", "b\r'@c", "d\re", "'\t'=1", "f;g-h"]
