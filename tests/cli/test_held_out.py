"""A table's time decides the default folds, and a model's held-out scores are printed."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bigridge as br
from tests.cli.invoking import facts, run

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("is_sorted", "flag", "validates_later"),
    [(True, "", True), (False, "", False), (False, "--time day", True)],
)
def test_a_time_that_is_named_or_sorted_is_followed(is_sorted, flag, validates_later):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=200)})
    table = table.assign(x=rng.normal(size=200), y=rng.normal(size=200).cumsum())
    (table if is_sorted else table.sample(frac=1, random_state=0)).to_csv("t.csv", index=False)
    run(f"fit t.csv --target y --out m {flag}")
    assert br.load_model("m")._facts_.validates_later == validates_later


def test_held_out_scores_are_printed_beside_their_baselines():
    model = br.Ridge().fit([[0], [1]], [0, 1])
    held_out, latest = {"r2": 0.5, "constant_r2": 0.0}, {"r2": -76.0, "constant_r2": 0.0}
    model._facts_ = replace(model._facts_, held_out=held_out, latest=latest)
    model.save("m")
    result, printed = facts("info m"), run("info m").stdout
    assert (result["held_out"], result["latest"]) == (held_out, latest)
    assert re.search(r"held-out R² +0.5  \(a constant: 0\)\nlatest fifth's R² +-76  \(", printed)
