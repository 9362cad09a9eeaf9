"""The Snakemake pipeline, from a copy of its folder: a first run locally, and the next on SLURM."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import bigridge as br
from data_generators import samples
from tests.workflows.one_node_slurm import SECONDS, one_node_slurm
from workflows.pipeline import settings

# The real command, which records its calls. While the file "hold" is there, a fit waits in its
# third iteration until a signal asks it to stop.
COMMAND = f"""#!{sys.executable}
import json, os, pathlib, sys, time
from bigridge.cli.main import main
from bigridge.core import progress
from bigridge.core.stopping import supervisor

def hold(event):
    if event.detail == "iteration 3" and os.path.exists("hold"):
        pathlib.Path("hold").write_text(os.environ["SLURM_JOB_ID"])
        os.rename("hold", "held")
        while not supervisor.get().wants_stop:
            time.sleep(0.05)

with open("calls", "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
with progress.listening(hold):
    main()
"""
HOUSES, CLICKS = (samples.split(name) for name in ("houses", "ratings"))
SOLD, LATER = HOUSES.values()
EVENTS = pd.concat(CLICKS.values(), ignore_index=True)[["film", "user"]]
DAYS = {8: EVENTS[:7000], 9: EVENTS[7000:8500], 10: EVENTS[8500:]}


class Project:
    """A team's copy of the pipeline, with one of its configs edited."""

    def __init__(self, folder, kind, **changes):
        self.folder, self.config = folder, folder / f"{kind}.yaml"
        shutil.copytree(Path(settings.__file__).parent, folder, dirs_exist_ok=True)
        self.install("bigridge", COMMAND)
        self.edit(**changes)

    def install(self, name, script):
        (command := self.folder / "bin" / name).parent.mkdir(exist_ok=True)
        command.write_text(script)
        command.chmod(0o755)

    def edit(self, **changes):
        changed = yaml.safe_load(self.config.read_text()) | changes
        self.config.write_text(yaml.safe_dump(changed, sort_keys=False))

    def add(self, name, table):
        (self.folder / name).parent.mkdir(exist_ok=True)
        table.to_csv(self.folder / name, index=False)

    def start(self, profile, *flags, environment=os.environ):
        (self.folder / "calls").write_text("")
        command = ["snakemake", "--profile", f"profiles/{profile}", "--configfile", self.config]
        ours = {
            "PATH": f"{self.folder / 'bin'}:{environment['PATH']}",
            "XDG_CACHE_HOME": str(self.folder / "cache"),
        }
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", *command, *flags],
                cwd=self.folder,
                env={**environment, **ours},
                stdout=log,
                stderr=log,
            )

    def finish(self):
        """Returns the commands that ran."""
        try:
            assert self.process.wait(2 * SECONDS) == 0, self.text("log")
        finally:
            self.process.kill()
        self.calls = [json.loads(line) for line in self.text("calls").splitlines()]
        return sorted(words[0] for words in self.calls)

    def text(self, name):
        return (self.folder / name).read_text()

    def table(self, name):
        return pd.read_csv(self.folder / "results" / name)

    def model(self, name="model.zarr"):
        return br.load_model(self.folder / "results" / name)


@pytest.fixture(scope="module")
def slurm():
    with one_node_slurm() as slurm:
        yield slurm


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    candidates = {"blunt": "--alpha 1e5", "ridge": "--alpha 1 --solver cg --tol 1e-9"}
    folder = tmp_path_factory.mktemp("table")
    project = Project(folder, "table", train="sales/*.csv", candidates=candidates)
    project.add("sales/first half.csv", SOLD[:1000])
    project.add("houses-test.csv", LATER[:300])
    project.add("new/May & June (2).csv", LATER[300:400].drop(columns="price"))
    return project


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    candidates = {"ease": "--model ease", "blunt": "--model ease --alpha 0.001"}
    files = {"train": "events/*.csv", "validation": {"last": 1}}
    project = Project(tmp_path_factory.mktemp("log"), "log", candidates=candidates, **files)
    for day in (8, 9):
        project.add(f"events/day-{day}.csv", DAYS[day])
    return project


@pytest.fixture(scope="module")
def first_runs(table, log):
    for project in (table, log):
        project.start("local")
    return {project: project.finish() for project in (table, log)}


def assert_predicts_as_a_fit_on(rows, project):
    expected = br.Ridge(1, tol=1e-9).fit(rows.drop(columns=["price", "listing"]), rows.price)
    found = project.table("predictions/May_June_2_.csv")
    assert found.id.tolist() == LATER.listing[300:400].tolist()
    np.testing.assert_allclose(found.prediction, expected.predict(LATER[300:400]), rtol=1e-5)


def assert_recommends_from(days, project):
    events, found = pd.concat(DAYS[day] for day in days), project.table("recommendations.csv")
    assert found.row.value_counts().to_dict() == dict.fromkeys(events.user, 10)
    assert found.merge(events, left_on=["row", "column"], right_on=["user", "film"]).empty
    assert found.column.tolist() == project.model().recommend().column.tolist()
    # The candidate has not seen the last day, on which it is scored.
    candidate, scores = project.model("candidates/ease/model.zarr"), project.table("scores.csv")
    assert scores.ndcg[0] == pytest.approx(candidate.evaluate(DAYS[days[-1]])["ndcg"])
    assert scores.ndcg[0] > scores.baseline[0]
    assert project.model().alpha_ == candidate.alpha_


@pytest.mark.slow
def test_a_table_runs_locally(table, first_runs):
    assert first_runs[table] == ["convert", *["evaluate"] * 2, *["fit"] * 2, "predict", "report"]
    assert all("3600MB" in words and "--threads" in words for words in table.calls)
    scores = table.table("scores.csv").set_index("candidate")
    errors = table.model().predict(LATER[:300]) - LATER.price[:300]
    assert scores.kept.to_dict() == {"blunt": False, "ridge": True}
    assert scores.rmse["ridge"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert_predicts_as_a_fit_on(SOLD[:1000], table)
    assert "houses-test.csv" in table.text("results/report.html")


@pytest.mark.slow
def test_a_log_runs_locally(log, first_runs):
    fits, scores = ["complete"] * 3, ["evaluate"] * 2
    assert first_runs[log] == [*fits, "convert", *scores, "recommend", "report"]
    assert log.table("scores.csv").kept.tolist() == [True, False]
    assert_recommends_from([8, 9], log)
    assert "day-9.csv" in log.text("results/report.html")


@pytest.mark.slow
def test_a_new_file_to_predict_is_all_that_is_done(table, first_runs):
    table.add("new/more.csv", LATER[400:])
    table.start("local", "--set-resources", "predict:mem_mb=2000", "fit:mem_mb=2000")
    assert table.finish() == ["predict"]
    assert {"new/more.csv", "1600MB"} < set(table.calls[0])
    (table.folder / "new/more.csv").unlink()


@pytest.mark.slow
def test_new_files_on_slurm_start_from_the_last_models_and_outlast_a_time_limit(
    table, log, first_runs, slurm
):
    table.add("sales/second half.csv", SOLD[1000:])
    log.add("events/day-10.csv", DAYS[10])
    (table.folder / "hold").touch()
    # Snakemake drops SLURM_CONF before it calls srun, and this SLURM is not in the usual place.
    srun = f'#!/bin/sh\nSLURM_CONF={slurm.folder}/slurm.conf exec {shutil.which("srun")} "$@"\n'
    steps = ["convert", "fit", "evaluate", "predict", "recommend", "report"]
    for project, name, more in [(table, "ridge", []), (log, "ease", ["refit"])]:
        project.install("srun", srun)
        candidates = yaml.safe_load(project.config.read_text())["candidates"]
        project.edit(candidates={name: candidates[name]})
        project.start(
            *("slurm", "--slurm-init-seconds-before-status-checks=1", "--slurm-no-account"),
            *("--set-threads", *(f"{step}=1" for step in steps + more)),
            *("--set-resources", *(f"{step}:mem_mb=1500" for step in steps + more)),
            environment=slurm.environment,
        )
    try:
        slurm.until(lambda: (table.folder / "held").exists() or table.process.poll() is not None)
        assert (table.folder / "held").exists(), table.text("log")
        job = slurm.job(number := table.text("held"))
        assert [job[x] for x in ("TimeLimit", "MinMemoryNode", "NumCPUs")] == [
            "02:00:00",
            "1500M",
            "1",
        ]
        slurm.run("scancel", "--signal=TERM", number)  # as the time limit's warning does
        assert table.finish() == ["convert", "evaluate", "fit", "fit", "predict", "report"]
        assert log.finish() == [*["complete"] * 2, "convert", "evaluate", "recommend", "report"]
    finally:
        for project in (table, log):
            project.process.kill()

    resumed = re.search(
        r"Resuming from .*, after (\d+) passes", table.text("results/logs/fit-ridge.log")
    )
    assert int(resumed[1]) >= 3
    assert all(project.table("scores.csv").started[0] for project in (table, log))
    assert_predicts_as_a_fit_on(SOLD, table)
    assert_recommends_from([8, 9, 10], log)
