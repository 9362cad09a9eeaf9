"""Commands on clusters, and commands that are stopped, killed and run again."""

import json
import multiprocessing
import os
import random
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
from distributed import Security
from sklearn.datasets import dump_svmlight_file

import bigridge as br
from bigridge.cli import clusters, fitting
from bigridge.cli.main import main
from bigridge.models.saving import save_model
from tests.cli.invoking import facts, run
from tests.reference import text_like

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
X, Y = text_like(400, 3000, per_row=20)
FIT = "fit data --out model --alpha 0.1 --solver cg --tol 1e-12 --checkpoint saved"
SAVE_OFTEN = {"DASK_BIGRIDGE__CHECKPOINT_INTERVAL": "0s"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    br.to_zarr("data", X, Y)
    return tmp_path


def newest_checkpoint(folder):
    whole = [path.parent.name for path in folder.glob("saved/[0-9]*/[0-9]*/zarr.json")]
    return max(map(int, whole), default=0)


def wait_until(condition, is_running):
    deadline = time.monotonic() + 120
    while not condition() and is_running():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def signalled_in_mid_fit(folder, number):
    """Signal every process of a fit on two workers, as a terminal or a batch scheduler does."""
    command = [sys.executable, "-m", "bigridge", *FIT.split(), "--workers", "2"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | SAVE_OFTEN, process_group=0
    ) as process:
        try:
            wait_until(lambda: newest_checkpoint(folder) > 5, lambda: process.poll() is None)
            family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
            sockets = [socket for member in family for socket in member.net_connections()]
            os.killpg(process.pid, number)
            log = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert len(family) >= 3
    assert {own.laddr.ip for own in sockets if own.status == "LISTEN"} == {"127.0.0.1"}
    wait_until(lambda: not any(map(is_alive, family)), lambda: True)
    return process.returncode, log


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_a_signal_saves_and_the_same_command_resumes_without_the_workers(folder):
    code, log = signalled_in_mid_fit(folder, signal.SIGUSR1)
    assert code == 75, log
    assert re.search(r"Dashboard: http://127.0.0.1:\d+/bigridge", log)
    assert not (folder / "model").exists()
    before = int(re.search(r"Stopped after (\d+) passes", log)[1])

    after = facts(FIT)["passes"]
    # The resumed fit keeps the plan that was made for workers.
    whole = facts(f"{FIT.replace('model', 'whole')} --workers 2")["passes"]
    assert abs(before + after - whole) <= 3 < before
    expected = br.Ridge(0.1).fit("data").predict(X)
    np.testing.assert_allclose(br.load_model("model").predict(X), expected, atol=1e-4)
    assert not list((folder / "saved").iterdir())


@pytest.mark.slow
def test_ctrl_c_leaves_no_process(folder):
    code, log = signalled_in_mid_fit(folder, signal.SIGINT)
    assert (code, log.splitlines()[-1]) == (1, "Error: Interrupted.")
    assert "Traceback" not in log


@contextmanager
def handled(number, handler):
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


@pytest.mark.parametrize(("handler", "code"), [(signal.SIG_DFL, 1), (signal.SIG_IGN, 0)])
def test_a_hangup_leaves_no_files_and_nohup_is_heeded(handler, code, monkeypatch):
    dump_svmlight_file(X.toarray(), Y, "rows.svm")
    monkeypatch.setattr(
        "bigridge.core.progress.LogLines.__call__",
        lambda self, event: event.phase == "Fitting" and signal.raise_signal(signal.SIGHUP),
    )
    with handled(signal.SIGHUP, handler), dask.config.set({"temporary-directory": "temporary"}):
        run("fit rows.svm --alpha 1 --solver cg --out model", code)
    assert not list(Path("temporary").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP])
@pytest.mark.parametrize("phase", ["Reading", "Fitting"])
def test_raw_files_are_converted_once_however_the_command_is_stopped(phase, number, monkeypatch):
    dump_svmlight_file(X.toarray(), Y, "rows.svm")
    command = FIT.replace("data", "rows.svm")
    with handled(signal.SIGHUP, signal.SIG_DFL), monkeypatch.context() as patch:
        patch.setattr(
            "bigridge.core.progress.LogLines.__call__",
            lambda self, event: event.phase == phase and signal.raise_signal(number),
        )
        assert "Run the same command" in run(command, code=75).stderr
    assert {path.stat().st_mode & 0o777 for path in Path("saved").iterdir()} == {0o700}
    assert ("Reading" in run(command).stderr) == (phase == "Reading")
    assert not os.listdir("saved")  # noqa: PTH208


@pytest.mark.slow
def test_a_command_killed_at_ten_random_moments_ends_with_the_same_answer(folder):
    dump_svmlight_file(X.toarray(), Y, "rows.svm")
    tune = "fit rows.svm --cv 3 --alphas .1,30,300 --solver cg --tol 1e-11 --quiet --out "
    whole = facts(tune + "whole")
    arguments = (tune + "model --checkpoint saved").split()
    context, moments = multiprocessing.get_context("forkserver"), random.Random(0)
    context.set_forkserver_preload(["bigridge.cli.fitting"])  # which saves ten slow starts

    for kill in range(10):
        process = context.Process(target=run_saving_often, args=(arguments, folder))
        goal = newest_checkpoint(folder) + moments.randint(1, 8) if kill > 1 else 0
        process.start()
        wait_until(lambda goal=goal: newest_checkpoint(folder) >= goal, process.is_alive)
        time.sleep(moments.uniform(0, 0.05 if goal else 1))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        assert not (folder / "model").exists()

    ended = run(tune.replace("--quiet", "--json") + "model --checkpoint saved")
    assert 10 < json.loads(ended.stdout)["passes"] < whole["passes"] - 10
    assert facts("verify model")["intact"]
    for name in ("coef_", "cv_errors_"):
        ours, theirs = (getattr(br.load_model(path), name) for path in ("model", "whole"))
        np.testing.assert_array_equal(ours, theirs)


def run_saving_often(arguments, folder):
    os.chdir(folder)
    dask.config.set({"bigridge.checkpoint-interval": "0s", "temporary-directory": str(folder)})
    main(arguments)


def test_a_command_joins_by_address_or_by_file_and_saves_a_report(folder, two_processes):
    two_processes.write_scheduler_file("scheduler.json")
    expected = br.Ridge(30).fit("data").coef_
    for name, where in enumerate([two_processes.scheduler.address, "scheduler.json"]):
        report = "--performance-report report.html" * name
        run(f"fit data --alpha 30 --out {name} --scheduler {where} {report}")
        np.testing.assert_allclose(br.load_model(str(name)).coef_, expected, atol=1e-9)
    assert "bigridge-gram-matrix" in (folder / "report.html").read_text()
    again = "fit data --alpha 30 --out 1 --scheduler scheduler.json --performance-report "
    run(again + "report.html")
    for precious in ("scheduler.json", "data/zarr.json"):
        assert "Give --performance-report another path" in run(again + precious, 2).stderr


@pytest.mark.parametrize("command", [FIT, "complete data --out model --model ease --alpha 9"])
def test_a_command_that_ended_just_after_its_save_tidies_up_next_time(command, folder, monkeypatch):
    def save_and_stop(*arguments, **keywords):
        save_model(*arguments, **keywords)
        raise KeyboardInterrupt

    br.to_zarr("data", abs(X[:50, :50]), Y[:50], overwrite=True)
    br.Ridge(checkpoint="saved").fit("data")
    of_another_job = list(folder.glob("saved/*"))
    monkeypatch.setattr(fitting, "save_model", save_and_stop)
    run(f"{command} --checkpoint saved", code=1)
    assert len(list(folder.glob("saved/*/[0-9]*/zarr.json"))) == 2
    assert facts(f"{command} --checkpoint saved")["reused"]
    assert list(folder.glob("saved/*")) == of_another_job


def test_a_scheduler_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setattr(clusters, "_SECONDS_TO_FIND", 0.2)
    monkeypatch.setattr(clusters, "_SECONDS_TO_CONNECT", 0.5)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert f"{address} cannot be reached" in run(f"{FIT} --scheduler {address}", 2).stderr
    assert "no scheduler file at absent.json" in run(f"{FIT} --scheduler absent.json", 2).stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--workers 2 --scheduler a:1", "Start workers with --workers or join"),
        ("--performance-report r.html", "needs --workers or --scheduler"),
        ("--workers 4 --memory-limit 2GB", "at least 2476MB"),
        ("--checkpoint data/saved", "would change the input"),
    ],
)
def test_flags_that_cannot_work_are_refused(flags, message):
    assert message in run(f"{FIT} {flags}", 2).stderr


def test_workers_are_started_with_the_allocator_settings_that_the_docs_advise(monkeypatch):
    page = (Path(__file__).parents[2] / "docs/cluster.md").read_text()
    advised = dict(re.findall(r"(MALLOC_\w+)=(\d+)", page))
    assert len(advised) == 2
    for name in advised:
        monkeypatch.delenv(name, raising=False)  # an earlier cluster leaves its own behind
    with clusters.started(1, 1, None, "127.0.0.1:0") as client:
        [found] = client.run(lambda: dict(os.environ)).values()
    assert advised.items() <= found.items()


@pytest.mark.slow
def test_tls_settings_are_honoured(folder, monkeypatch):
    keys = Security.temporary()
    (folder / "cert.pem").write_text(keys.tls_ca_file)
    (folder / "key.pem").write_text(keys.tls_worker_key)
    pair = {"cert": str(folder / "cert.pem"), "key": str(folder / "key.pem")}
    settings = {
        "distributed.comm.require-encryption": True,
        "distributed.comm.tls.ca-file": pair["cert"],
        **{f"distributed.comm.tls.{role}": pair for role in ("client", "scheduler", "worker")},
    }
    with dask.config.set(settings), clusters.started(1, 1, None, "127.0.0.1:0") as client:
        address = client.scheduler.address
        assert address.startswith("tls://127.0.0.1")
        assert facts(f"fit data --alpha 30 --out model --scheduler {address}")["converged"]
        with dask.config.set({"distributed.comm.tls.client": {"cert": None, "key": None}}):
            monkeypatch.setattr(clusters, "_SECONDS_TO_CONNECT", 1)
            assert "cannot be reached" in run(f"{FIT} --scheduler {address}", 2).stderr
