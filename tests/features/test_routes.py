"""Every route from a table gives one model, for each kind of column, and a good one."""

import re

import dask.config
import dask.dataframe
import numpy as np
import pandas as pd
import polars as pl
import pytest

import bigridge as br
from bigridge.core.memory import MemoryBudget
from bigridge.formats.tables.table import Table
from bigridge.inputs.arrays import as_dataset
from tests.cli.invoking import facts, run
from tests.formats.converting import working_in
from tests.reference import PUBLIC_DATA, needs_public_data

N = 600
rng = np.random.default_rng(0)
k, x = rng.integers(0, 12, N), rng.normal(size=N)
effect = rng.normal(size=12)[k]
days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1400, N), "D")
by_day = np.asarray((days - days.min()).days / 400 + 2 * (days.weekday > 4))
words = np.array([f"word{j}" for j in range(12)])
# For each kind: its cells, what they add to the target, and how they are to be read.
KINDS = {
    "units": (1e-4 * x, x, "numbers"),
    "gaps": (np.where(k < 3, np.nan, x), np.where(k < 3, 4, x), "gaps marked"),
    "money": ([f"${5000 + 1000 * value:,.2f}" for value in x], x, "numbers"),
    "codes": (1000 + 7 * k, effect, "numbers and codes"),
    "padded": ([f"{code:05}" for code in k], effect, "categories"),
    "levels": (np.where(x > 1, np.char.upper(words[k]), words[k]), effect, "categories"),
    "dates": (days.strftime("%d/%m/%Y"), by_day, "dates"),
    "shared times": (days[k].astype(str), effect, "dates and codes"),
    "sentences": (
        [f"it was {word} and w{j % 150} too" for j, word in enumerate(words[k])],
        effect,
        "text",
    ),
}


@pytest.fixture(autouse=True)
def folder(tmp_path):
    with working_in(tmp_path):
        yield


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_all_routes_give_one_model(kind):
    cells, signal, read_as = KINDS[kind]
    X = pd.DataFrame({"mail": [f"u{j}@example.org" for j in range(N)], "c": cells})
    y = signal + np.random.default_rng(1).normal(0, 0.1, N)
    X.assign(y=y).to_csv("t.csv")
    X.assign(y=y).to_parquet("t.parquet", row_group_size=250)
    result = facts("fit t.csv --target y --alpha 0.5 --tol 1e-10 --out m")
    assert result["read_as"][read_as] == ["c"]
    assert result["read_as"]["left out: unique"] == ["mail"]
    expected = br.load_model("m")
    assert expected.score(X, y) > 0.95

    run("convert t.csv store --target y")
    run("fit store --alpha 0.5 --tol 1e-10 --out n")
    with dask.config.set({"bigridge.block-size": 20_000}):
        stores = [br.convert("t.parquet", "a", target="y"), br.to_zarr("b", X, y)]
    stores.append(br.convert(pl.from_pandas(X.assign(y=y)), "c", target="y"))
    models = [br.load_model("n"), *(br.Ridge(0.5, tol=1e-10).fit(store) for store in stores)]
    for frame in (X, dask.dataframe.from_pandas(X, 3)):
        models.append(br.Ridge(0.5, tol=1e-10).fit(frame, y))
    run("fit t.csv --target y --alphas 0.5 --tol 1e-10 --out tuned")
    for model in (*models, br.load_model("tuned")):
        assert model.coefficients().index.equals(expected.coefficients().index)
        np.testing.assert_allclose(model.coef_, expected.coef_, rtol=1e-6, atol=1e-8)

    run("fit t.csv --target y --model kernel --alpha 0.5 --out kernel")
    kernel = br.load_model("kernel")
    assert kernel._columns.fingerprint == expected._columns.fingerprint
    features = br.Features().fit(X, y)
    assert features.kinds_ == result["read_as"]
    assert abs(features.transform(X) - stores[0].to_scipy()).max() < 1e-12


def test_a_model_keeps_the_features_that_it_was_given():
    X, y = pd.DataFrame({"shop": k, "x": x}), effect + x**2
    X.assign(y=y).to_csv("t.csv", index=False)
    run("fit t.csv --target y --splines x --categorical shop --alpha 1 --out m")
    for given in (X, X.to_numpy()):
        br.Ridge(features=br.Features(splines=1, categorical=0)).fit(given, y).save(
            "n", overwrite=True
        )
        model = br.load_model("n")
        assert model.features.get_params()["splines"] == 1
        np.testing.assert_allclose(model.predict(given), br.load_model("m").predict(X), atol=1e-6)
    with pytest.raises(br.DataError, match="keywords to convert"):
        br.Ridge(features=br.Features()).fit(br.to_zarr("store", X, y))


def test_a_frame_of_integers_is_a_table_if_codes_are_sought_and_found():
    X, budget = pd.DataFrame({"shop": k, "x": x}), MemoryBudget()
    stored = br.convert(X.assign(y=effect), "store", target="y")
    found = as_dataset(X, budget, y=effect, finds_codes=True)
    assert (found.to_scipy() != stored.to_scipy()).nnz == 0
    assert as_dataset(X, budget, y=effect)._columns.encoding is None
    assert as_dataset(X, budget, y=k + x, finds_codes=True)._columns.encoding is None


def test_gaps_in_a_frame_of_numbers_are_filled_as_in_a_file():
    cells, y, _ = KINDS["gaps"]
    assert br.Ridge().fit(X := pd.DataFrame({"c": cells}), y).score(X, y) > 0.99


def test_a_table_is_scanned_twice(monkeypatch):
    table = pd.DataFrame({kind: cells for kind, (cells, *_) in KINDS.items()}).assign(y=effect)
    pd.concat([table.assign(empty=None)] * 40).to_csv("t.csv")
    read, batches = [], Table.batches

    def counted(self, positions):
        for batch in batches(self, positions):
            read.append(len(batch.rows))
            yield batch

    monkeypatch.setattr(Table, "batches", counted)
    with dask.config.set({"bigridge.block-size": 1_000_000}):
        br.convert("t.csv", "store", target="y", cross="codes:levels", splines="units")
    assert 2 * 40 * N < sum(read) < 2 * 40 * N + 10_000 + max(read)  # and its first rows once more


def test_workers_write_the_same_store_and_an_error_keeps_its_line(two_processes):
    table = pd.DataFrame({kind: cells for kind, (cells, *_) in KINDS.items()}).assign(y=effect)
    table.to_csv("t.csv", index=False)
    table.assign(units=[*x[1:], "oops"]).to_csv("bad.csv", index=False)
    options = {"target": "y", "cross": "all", "splines": "money"}
    here = br.convert("t.csv", "here", **options)
    config = {"scheduler": two_processes, "bigridge.block-size": 100_000}
    with two_processes.as_current(), dask.config.set(config):
        there = br.convert("t.csv", "there", **options)
        with pytest.raises(br.DataError, match=f'line {N + 1}: "oops"'):
            br.convert("bad.csv", "bad", **options)
    assert there._source.signature() == here._source.signature()


def test_the_models_inputs_are_the_tables_columns():
    X = pd.DataFrame({"c": words[k], "x": x, "mail": [f"{j}@example.org" for j in range(N)]})
    model = br.Ridge().fit(X, effect)
    assert (model.n_features_in_, model.feature_names_in_.tolist()) == (3, list(X))
    assert model.coef_.size == 13


def test_the_report_shows_every_kind_of_feature(tmp_path):
    table = {name: KINDS[name][0] for name in ("gaps", "codes", "levels")} | {"bent": x}
    y = x**2 + 3 * effect + (k < 3)
    data = br.convert(pd.DataFrame(table).assign(y=y), "s", target="y", splines="bent", cross="all")
    br.Ridge().fit(data).report("r.html")
    page = re.sub("</?bdi>", "", (tmp_path / "r.html").read_text(encoding="utf-8"))
    for text in ("gaps, if missing", "codes, as codes", "codes &amp; levels", "Along “bent”"):
        assert text in page


def test_predict_gives_a_line_for_every_row_even_if_training_dropped_some():
    pd.DataFrame({"x": [1, 3, None, 5], "y": [1, 3, 9, 5]}).to_csv("t.csv", index=False)
    with pytest.warns(UserWarning, match="skipped for an empty number cell: 1"):
        store = br.convert("t.csv", "store", target="y", missing="drop")
    br.Ridge(1e-9).fit(store).save("m")
    run("predict m t.csv --out p.csv")
    np.testing.assert_allclose(pd.read_csv("p.csv").prediction, [1, 3, 3, 5], atol=1e-6)


@pytest.mark.filterwarnings("ignore:The best alpha")
def test_words_are_named_in_the_coefficients_and_the_report(tmp_path):
    (tmp_path / "t.csv").write_text("y,note\n" + "1,very good\n0,not good\n0,very bad\n" * 10)
    run("fit t.csv --target y --text note --out m")
    run("coefficients m --out c.csv")
    run("report m --out r.html")
    assert pd.read_csv("c.csv", index_col="column").coefficient.idxmax() == "note:very good"
    assert "<bdi>very good</bdi>" in (tmp_path / "r.html").read_text(encoding="utf-8")


@needs_public_data
@pytest.mark.filterwarnings("ignore:.*(no target|does not have)")
@pytest.mark.parametrize(
    ("name", "flags", "score", "least"),
    [
        ("ames", "--target price", "r2", 0.844),
        ("ames", "--target price --splines all", "r2", 0.865),
        ("flights", "--target arr_delay", "r2", 0.905),
        ("access", "--target ACTION --model logistic", "auc", 0.85),
        ("access", "--target ACTION --model logistic --cross all", "auc", 0.867),
    ],
)
@pytest.mark.slow
def test_real_tables_are_level_with_a_careful_pipeline(name, flags, score, least):
    run(f"fit {PUBLIC_DATA}/{name}/train.csv.gz {flags} --out m")
    assert facts(f"evaluate m {PUBLIC_DATA}/{name}/test.csv.gz")[score] >= least


@needs_public_data
@pytest.mark.slow
def test_real_sentences():
    sentences = pd.read_csv(PUBLIC_DATA / "movie-reviews" / "sentences.csv.gz")
    sentences[sentences.index % 10 > 0].to_csv("train.csv", index=False)
    sentences[::10].to_csv("test.csv", index=False)
    run("fit train.csv --target rating --out m")
    assert facts("evaluate m test.csv")["r2"] >= 0.5
