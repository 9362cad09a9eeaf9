"""An id is the same one, whichever program wrote it."""

from pathlib import Path

import pandas as pd
import pytest

import bigridge as br
from tests.cli.invoking import facts, run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def complete(text):
    Path("r.csv").write_text(text)
    run("complete r.csv --out m --rank 1 --alpha 1")
    return br.load_model("m")


def unseen(text):
    Path("new.csv").write_text(text)
    return facts("predict m new.csv --out p.csv --overwrite")["unseen"]


def test_round_numbers_as_r_writes_them():
    model = complete("2999,1,1\n3e3,1,2\n3001,1e+05,3\n3000,100000,4\n1.2e+07,1,5\n")
    assert model.row_ids_.tolist() == [2999, 3000, 3001, 12_000_000]
    assert model.column_ids_.tolist() == [1, 100_000]
    assert unseen("3e+03,1e+05\n3000.0,1\n") == 0
    assert unseen("3e4,1\n2.9995e3,1\n") == 2


def test_ids_that_only_resemble_numbers_stay_apart():
    model = complete("3e3,1.0,1\n3000,2.0,5\nabc,1.0,3\n")
    assert model.row_ids_.tolist() == ["3000", "3e3", "abc"]
    low, high = model.predict(["3e3", "3000"], 1)
    assert low < high


def test_recommendations_can_be_read_back_and_stay_safe():
    complete("-Ab1,=x,5\n-Ab1,a;@b,1\n-y2,=x,4\n-y2,-7,2\n")
    run("recommend m --out best.csv")
    best = pd.read_csv("best.csv")
    assert best[["row", "column"]].to_numpy().tolist() == [["'-Ab1", "'-7"], ["'-y2", "a;'@b"]]
    assert unseen(Path("best.csv").read_text()) == 0
    assert (
        pd.read_csv("p.csv").to_numpy().tolist() == best.drop(columns="score").to_numpy().tolist()
    )


def test_columns_are_found_by_the_names_that_they_had_in_training():
    complete("user,film,stars\n1,2,5\n2,1,1\n1,1,3\n")
    assert unseen("stars,Film,user\n5,2,1\n") == 0
    assert pd.read_csv("p.csv")[["row", "column"]].to_numpy().tolist() == [[1, 2]]
