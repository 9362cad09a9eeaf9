"""What a user gets from `fit` on a table without knowing any flag."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import bigridge as br
from tests.cli.invoking import facts, run
from tests.reference import PUBLIC_DATA, needs_public_data

rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"huge": 1e6 * rng.normal(size=300), "tiny": 1e-4 * rng.normal(size=300)})
TABLE["sold on"] = pd.date_range("2020-01-01", periods=300, freq="5D").astype(str)
TABLE["y"] = 1e-6 * TABLE.huge + 1e4 * TABLE.tiny + np.arange(300) / 50 + rng.normal(0, 0.2, 300)
FIT = "fit train.csv --target y --overwrite"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE[:240].to_csv("train.csv", index=False)
    TABLE[240:].to_csv("later.csv", index=False)


@pytest.mark.parametrize("model", ["ridge", "lasso", "elastic-net"])
@pytest.mark.filterwarnings("ignore:The best alpha")
def test_units_and_dates_need_no_flag_and_the_printed_flags_repeat_the_fit(model):
    result = facts(f"{FIT} --model {model} --out m")
    assert facts("predict m later.csv --out p.csv")["r2"] > 0.95
    chosen = ["--alpha", repr(result["alpha"]), "--standardize-numbers", "--dates", "sold on"]
    assert shlex.split(result["flags"]) == chosen
    run(f"{FIT} --model {model} --out again {result['flags']}")
    tuned, again = (br.load_model(name).predict(TABLE) for name in ("m", "again"))
    np.testing.assert_allclose(again, tuned, atol=5e-3)


@pytest.mark.parametrize("penalty", ["--alpha 2", "--alphas 2"])
@pytest.mark.filterwarnings("default")
def test_a_given_penalty_leaves_the_columns_as_they_are_and_gets_hints(penalty, caplog):
    caplog.set_level("INFO", "bigridge")
    hints = run(f"{FIT} --drop huge {penalty} --out m").stderr
    assert "--dates" in hints
    assert "--standardize-numbers" in hints + caplog.text
    peer = Ridge(2).fit(pd.get_dummies(TABLE[:240][["tiny", "sold on"]]), TABLE.y[:240])
    np.testing.assert_allclose(br.load_model("m").coef_, peer.coef_, atol=1e-5)


@pytest.mark.filterwarnings("ignore:The best alpha")
def test_the_defaults_can_be_turned_off_and_a_stored_table_is_scaled_too():
    run(f"{FIT} --no-standardize --categorical 'sold on' --out m")
    assert (br.load_model("m").standardize, br.load_model("m").n_features_in_) == (False, 242)
    run("convert train.csv store --target y --dates 2")
    assert facts("fit store --out n")["flags"].endswith(" --standardize-numbers")
    assert "only one" in run(f"{FIT} --standardize --no-standardize --out m", 2).stderr


@pytest.mark.filterwarnings("default")
def test_a_column_with_a_late_cell_that_is_no_date_stays_categories():
    Path("train.csv").write_text(Path("train.csv").read_text() + "1,1,unknown,1\n")
    assert 'line 242: "unknown"' in run(f"{FIT} --out m").stderr
    assert "sold on=unknown" in br.load_model("m").feature_names_in_


def test_one_refusal_names_every_column_with_empty_cells():
    Path("train.csv").write_text("a,b,c,y\n,1,1,1\n" + "1,1,1,1\n" * 500 + "1,1,NA,1\n,1,1,1\n")
    message = run(f"{FIT} --out m", 2).stderr
    assert '"a" (2), "c" (1).' in message
    assert "--missing" in message


@pytest.mark.filterwarnings("ignore:The best alpha")
def test_words_are_named_in_the_coefficients_and_the_report():
    Path("train.csv").write_text("y,note\n" + "1,very good\n0,not good\n0,very bad\n" * 10)
    run(f"{FIT} --text note --out m")
    run("coefficients m --out c.csv")
    run("report m --out r.html")
    assert pd.read_csv("c.csv", index_col="column").coefficient.idxmax() == "note:very good"
    assert "<bdi>very good</bdi>" in Path("r.html").read_text(encoding="utf-8")


def test_the_lassos_grid_goes_on_for_levels_beside_a_strong_number():
    level = np.arange(400) % 20
    table = pd.DataFrame({"x": rng.normal(size=400), "c": [f"c{k}" for k in level]})
    table["y"] = 500 * table.x + level % 2 + rng.normal(0, 0.5, 400)
    table.to_csv("train.csv", index=False)
    result = facts(f"{FIT} --model lasso --out m")
    assert 100 < len(result["alphas"]) < 199
    assert min(result["cv_errors"]) < 0.3 < result["cv_errors"][99]


@needs_public_data
@pytest.mark.filterwarnings("ignore:.*(no target|does not have)")
@pytest.mark.parametrize(
    ("name", "flags", "peer"),
    [
        ("ames", "--target price --id PID --drop Order", 0.844),
        ("ames", "--target price --id PID --drop Order --model lasso", 0.844),
        ("flights", "--target arr_delay", 0.9105),
    ],
)
@pytest.mark.slow
def test_real_tables_are_level_with_a_scaled_pipeline(name, flags, peer):
    run(f"fit {PUBLIC_DATA}/{name}/train.csv.gz {flags} --missing mean --out m")
    assert facts(f"predict m {PUBLIC_DATA}/{name}/test.csv.gz --out p.csv")["r2"] > peer - 0.02


@needs_public_data
def test_real_sentences():
    sentences = pd.read_csv(PUBLIC_DATA / "movie-reviews" / "sentences.csv.gz")
    sentences[sentences.index % 10 > 0].to_csv("train.csv", index=False)
    sentences[::10].to_csv("test.csv", index=False)
    run("fit train.csv --target rating --text text --out m")
    assert facts("predict m test.csv --out p.csv")["r2"] > 0.45
