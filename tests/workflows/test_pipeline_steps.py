"""The pipeline's config, and how it chooses."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from workflows.pipeline import steps
from workflows.pipeline.settings import Settings

CONFIG = {
    "kind": "log",
    "train": "days/*",
    "validation": {"last": 1},
    "candidates": {"ease": "--model ease"},
    "score": "ndcg",
}


@pytest.fixture(autouse=True)
def days(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("days").mkdir()
    for name in ("10.csv", "9.csv", "9.csv.gz", "_SUCCESS"):
        Path("days", name).touch()


def test_the_last_file_by_number_is_held_out():
    job = Settings.of(CONFIG)
    assert (job.train.paths, job.validation.paths) == (
        ["days/9.csv", "days/9.csv.gz"],
        ["days/10.csv"],
    )


def test_a_file_that_is_replaced_by_an_older_one_has_changed():
    before = Settings.of(CONFIG).train.stamp
    os.utime("days/9.csv", (0, 0))
    assert Settings.of(CONFIG).train.stamp != before


def test_a_candidate_with_other_flags_has_another_start():
    other = CONFIG | {"candidates": {"ease": "--model implicit"}}
    assert Settings.of(CONFIG).digest("ease") != Settings.of(other).digest("ease")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"trian": "x"}, 'has the key "trian"'),
        ({"score": None}, "lacks score"),
        ({"kind": "clicks"}, "table or log"),
        ({"train": "weeks/*"}, "nothing matches weeks"),
        ({"predict": "lost.csv"}, "nothing matches lost"),
        ({"predict": "days/9*"}, "would write the same file"),
        ({"train": "days", "validation": "./days/9.csv"}, "in both train and validation"),
        ({"validation": {"last": 3}}, "would take them all"),
        ({"candidates": {"../up": ""}}, "needs a name"),
        ({"columns": {"target": "price"}}, "flags as you would type them"),
    ],
)
def test_a_faulty_config_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        Settings.of(CONFIG | change)


@pytest.mark.parametrize("name", ["it's.csv", "$HOME.csv"])
def test_a_name_that_a_shell_would_change_is_refused(name):
    Path("days", name).touch()
    with pytest.raises(ValueError, match="Rename it"):
        Settings.of(CONFIG)


def chosen(score, **candidates):
    for name, scores in candidates.items():
        Path(name, "model.zarr").mkdir(parents=True)
        Path(name, "model.zarr", name).touch()
        facts = {"converged": name != "unconverged", "started": False, "flags": name}
        Path(name, "fit.json").write_text(json.dumps(facts))
        Path(name, "scores.json").write_text(json.dumps(scores))
    steps.choose(score, Path("scores.csv"), Path("best"), Path("flags"), [*map(Path, candidates)])
    [name] = pd.read_csv("scores.csv").query("kept").candidate
    assert Path("best", name).exists()
    return name


@pytest.mark.parametrize(("score", "best"), [("log_loss", "low"), ("auc", "high")])
def test_the_best_that_converged_is_kept(score, best):
    low, high = {"log_loss": 0.6, "auc": 0.6}, {"log_loss": 0.7, "auc": 0.7}
    assert chosen(score, unconverged={"log_loss": 0, "auc": 1}, low=low, high=high) == best


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"rmse": 1, "r2": 0.5}, "they share: r2"),
        ({"deviance": 1, "constant_deviance": 2}, "in different ways"),
    ],
)
def test_scores_that_differ_in_kind_are_not_compared(other, message):
    with pytest.raises(SystemExit, match=message):
        chosen("deviance", one={"deviance": 3, "constant_deviance": 9, "r2": 0.1}, other=other)


def test_a_fit_that_cannot_use_its_start_goes_without(monkeypatch):
    def run(command):
        if command[-1].startswith("--start"):
            return subprocess.CompletedProcess(command, steps.BAD_INPUT, "")
        Path("model/new").mkdir(parents=True)
        return subprocess.CompletedProcess(command, steps.NOT_CONVERGED, "{}")

    monkeypatch.setattr(steps, "_run", run)
    monkeypatch.setattr(signal, "signal", lambda *handler: None)
    for name in ("last/a.zarr/old", "last/of other flags.zarr"):
        Path(name).mkdir(parents=True)
    steps.fit(["fit"], "", *map(Path, ("last/a.zarr", "model", "saved", "fit.json")))
    assert not json.loads(Path("fit.json").read_text())["started"]
    assert sorted(map(str, Path("last").rglob("*"))) == ["last/a.zarr", "last/a.zarr/new"]
