"""The two cluster workflows, on a real SLURM."""

import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import dask.config
import numpy as np
import psutil
import pytest
import yaml
from click.testing import CliRunner

import bigridge as br
from bigridge.core import progress
from bigridge.engine.scratch import scratch_parent
from data_generators import Text
from tests.reference import dense_ridge
from tests.workflows.one_node_slurm import SECONDS, is_loopback, one_node_slurm
from workflows.cluster import on_slurm

WORKFLOWS = Path(on_slurm.__file__).parent

# The real command, whose first run waits in its fifth iteration until a signal asks it to stop.
HELD_COMMAND = f"""#!{sys.executable}
import os, pathlib, time
from bigridge.cli.main import main
from bigridge.core import progress
from bigridge.models.resuming import supervisor

def hold(event):
    if event.detail == "iteration 5" and "SLURM_RESTART_COUNT" not in os.environ:
        pathlib.Path("held").touch()
        while not supervisor.get().wants_stop:
            time.sleep(0.05)

with progress.listening(hold):
    main()
"""


@pytest.fixture(scope="module")
def slurm():
    with one_node_slurm() as slurm:
        yield slurm


def submit_and_hold(slurm, folder):
    """A job that is in the middle of a fit, with its data."""
    X, y = Text(300, 200, per_row=10).in_memory()
    br.to_zarr(folder / "my data.zarr", X, y)
    (folder / "bigridge").write_text(HELD_COMMAND)
    (folder / "bigridge").chmod(0o755)
    job = slurm.run(
        *("sbatch", "--parsable", f"--chdir={folder}", "--output=log", "--mem=1500M", "-c", "1"),
        *(WORKFLOWS / "resume.sbatch", "fit", "my data.zarr", "--out", "model.zarr", "--json"),
        *("--alpha", "0.1", "--solver", "cg", "--tol", "1e-9"),
        PATH=f"{folder}:{slurm.environment['PATH']}",
    )
    slurm.until(lambda: (folder / "held").exists() or slurm.job(job)["JobState"] == "FAILED")
    assert (folder / "held").exists(), (folder / "log").read_text()
    return job, X, y


def state_once_off_the_node(slurm, job, *others):
    busy = ("RUNNING", "COMPLETING", *others)
    return slurm.until(lambda: (state := slurm.job(job)["JobState"]) not in busy and state)


@pytest.mark.slow
def test_the_batch_script_stops_requeues_and_resumes(slurm, tmp_path):
    job, X, y = submit_and_hold(slurm, tmp_path)
    slurm.run("scancel", "--batch", "--signal=USR1", job)  # as the time limit's warning does
    assert state_once_off_the_node(slurm, job) == "PENDING", (tmp_path / "log").read_text()
    assert not (tmp_path / "model.zarr").exists()
    slurm.run("scontrol", "update", f"JobId={job}", "StartTime=now+2")  # else in two minutes
    state = state_once_off_the_node(slurm, job, "PENDING")

    log = (tmp_path / "log").read_text()
    assert (state, slurm.job(job)["Restarts"]) == ("COMPLETED", "1"), log
    earlier = int(re.search(r"Resuming from .*, after (\d+) passes", log)[1])
    later = json.loads(log[log.index("{") : log.rindex("}") + 1])["passes"]
    whole = br.Ridge(0.1, solver="cg", tol=1e-9).fit(X, y).convergence_.passes
    assert earlier >= 5
    assert later <= whole - 5
    coef, _ = dense_ridge(X, y, 0.1)
    np.testing.assert_allclose(br.load_model(tmp_path / "model.zarr").coef_, coef, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["--mem=1400M", "--mem-per-cpu=700M"])
def test_the_batch_script_takes_the_limit_from_the_job(slurm, memory, tmp_path):
    (tmp_path / "bigridge").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "bigridge").chmod(0o755)
    job = slurm.run(
        *("sbatch", "--parsable", f"--chdir={tmp_path}", "--output=log", memory, "-c", "2"),
        *(WORKFLOWS / "resume.sbatch", "fit"),
        PATH=f"{tmp_path}:{slurm.environment['PATH']}",
    )
    assert state_once_off_the_node(slurm, job, "PENDING") == "COMPLETED"
    assert "--memory-limit 1400MiB" in (tmp_path / "log").read_text()


@pytest.mark.slow
def test_a_cancelled_job_saves_and_stays_cancelled(slurm, tmp_path):
    job, *_ = submit_and_hold(slurm, tmp_path)
    slurm.run("scancel", job)
    assert state_once_off_the_node(slurm, job) == "CANCELLED"
    assert re.search(r"Stopped after \d+ passes", (tmp_path / "log").read_text())


@pytest.mark.slow
def test_the_jobqueue_workflow_runs_on_loopback(slurm, tmp_path):
    settings = yaml.safe_load((WORKFLOWS / "jobqueue.yaml").read_text())
    settings["jobqueue"]["slurm"].update(
        {"cores": 1, "memory": "1GiB", "log-directory": str(tmp_path / "logs")}
    )
    (tmp_path / "jobqueue.yaml").write_text(yaml.safe_dump(settings))
    command = [sys.executable, "-m", on_slurm.__name__, tmp_path, "--rows=500", "--columns=200"]
    environment = slurm.environment | {"DASK_CONFIG": str(tmp_path / "jobqueue.yaml")}
    listening, deadline = {}, time.monotonic() + SECONDS
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(
            command, env=environment, cwd=WORKFLOWS.parents[1], stdout=log, stderr=log
        ) as workflow,
    ):
        while workflow.poll() is None and time.monotonic() < deadline:
            for process in slurm.processes():
                with suppress(psutil.Error):
                    for link in process.net_connections("tcp"):
                        if link.status == psutil.CONN_LISTEN:
                            listening[link.laddr] = " ".join(process.cmdline())
            time.sleep(0.25)
        workflow.kill()
    assert workflow.returncode == 0, (tmp_path / "log").read_text()
    assert any("dask_worker" in command for command in listening.values())
    assert not [item for item in listening.items() if not is_loopback(item[0].ip)]
    slurm.until(lambda: not slurm.run("squeue", "--noheader"))

    X, y = Text(500, 200, per_row=50).in_memory()
    model = br.load_model(tmp_path / "model.zarr")
    coef, intercept = dense_ridge(X[:400], y[:400], model.alpha_)
    np.testing.assert_allclose(model.predict(X), X @ coef + intercept, atol=1e-3)
    assert "RidgeCV" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_fit_outlasts_the_job_of_its_only_worker(slurm, tmp_path, monkeypatch):
    for name in ("SLURM_CONF", "PATH"):
        monkeypatch.setenv(name, slurm.environment[name])
    job = {"cores": 1, "processes": 1, "memory": "1GiB", "log-directory": str(tmp_path / "logs")}
    settings = {f"jobqueue.slurm.{key}": value for key, value in job.items()}
    X, y = Text(300, 200, per_row=10).in_memory()
    ended = []

    def end_the_job(event):
        if event.detail == "iteration 3" and not ended:
            ended.append(slurm.run("squeue", "--noheader", "--format=%i"))
            slurm.run("scancel", *ended)  # with SIGTERM, as at the time limit
            slurm.until(lambda: not client.nthreads())

    with (
        dask.config.set(settings | {"distributed.deploy.lost-worker-timeout": "1s"}),
        on_slurm.workers_in_jobs(1, tmp_path) as client,
        progress.listening(end_the_job),
    ):
        assert scratch_parent() == tmp_path
        model = br.Ridge(0.1, solver="cg", tol=1e-9).fit(X, y)
    assert slurm.job(*ended)["JobState"] == "CANCELLED"
    np.testing.assert_allclose(model.coef_, dense_ridge(X, y, 0.1)[0], atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "host", "dashboard"),
    [
        ({"interface": "ib0"}, None, "127.0.0.1:0"),
        ({"scheduler-options": {"host": "login", "dashboard_address": ":80"}}, "login", ":80"),
    ],
)
def test_the_configuration_can_name_another_network(settings, host, dashboard):
    with dask.config.set({f"jobqueue.slurm.{key}": value for key, value in settings.items()}):
        options = on_slurm.listening_options()
    scheduler = options["scheduler_options"]
    assert (scheduler.get("host"), scheduler["dashboard_address"]) == (host, dashboard)
    assert "--host" not in options["worker_extra_args"]


def test_without_a_configuration_the_workflow_says_what_to_copy(tmp_path):
    with dask.config.set({"jobqueue.slurm.cores": None}):
        result = CliRunner().invoke(on_slurm.main, [str(tmp_path)])
    assert result.exit_code == 2
    assert "jobqueue.yaml to ~/.config/dask/" in result.stderr
