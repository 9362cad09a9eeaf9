from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from data_generators import samples


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exit_code(name):
    return CliRunner().invoke(samples.main, [name]).exit_code


def test_the_command_can_be_repeated_and_holds_out_other_pairs():
    assert [exit_code("ratings"), exit_code("ratings")] == [0, 0]
    both = pd.concat(map(pd.read_csv, ["ratings.csv", "ratings-test.csv"]))
    assert not both.duplicated(["user", "film"]).any()


def test_a_file_of_other_data_is_left_alone():
    Path("houses-test.csv").write_text("mine")
    assert exit_code("houses") == 2
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"houses-test.csv": "mine"}
