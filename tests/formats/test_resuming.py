"""Conversions that are cut short and run again, held to one that ran straight through."""

import glob
import multiprocessing
import os
import random
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from unittest import mock

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file

import bigridge as br
from bigridge.core import progress
from bigridge.formats.svmlight import writing as svmlight
from bigridge.inputs import resuming
from bigridge.store import arrays, staging
from bigridge.store.checkpoints import CheckpointFolder
from bigridge.store.container import Container
from bigridge.store.matrix import MatrixWriter
from tests.cli.invoking import facts, run
from tests.formats.converting import working_in
from tests.formats.samples import (
    X,
    Y,
    h5ad,
    matrix_market,
    npz_files,
    svmlight_files,
    table,
    triplets,
)

pytestmark = pytest.mark.slow


class Killed(BaseException):
    """Like SIGKILL, it gives a conversion no chance to save."""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_LENGTH", 100)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # only to save time
    settings = {"bigridge.checkpoint-interval": "0s", "bigridge.block-size": 4000, "num_workers": 1}
    with working_in(tmp_path), dask.config.set(settings):
        yield tmp_path


def slow(case):
    return pytest.param(case, marks=pytest.mark.slow)


def killed(is_time, **options):
    """Convert until a progress event for which `is_time` holds."""

    def listener(event):
        if is_time(event):
            raise Killed

    with progress.listening(listener), pytest.raises(Killed):
        br.convert(store="data", checkpoint="saved", **options)
    assert not Path("data").exists()


def late_in(phase):
    return lambda event: event.phase == phase and event.fraction > 0.7


def phases_of(**options):
    phases = Counter()
    with progress.listening(lambda event: phases.update([event.phase])):
        br.convert(**options)
    return phases


def assert_same_store(ours="data", theirs="whole"):
    def files(store):
        paths = filter(Path.is_file, Path(store).glob("*/**/*"))
        return {path.relative_to(store): path.read_bytes() for path in paths}

    assert Container(ours).fingerprint == Container(theirs).fingerprint
    assert files(ours) == files(theirs)
    assert not list(Path("saved").iterdir())


@pytest.mark.filterwarnings("ignore:.*ratings replaced")
@pytest.mark.parametrize(
    "make", [svmlight_files, table, *map(slow, (triplets, matrix_market, npz_files, h5ad))]
)
def test_a_conversion_killed_again_and_again_gives_the_same_store(make, monkeypatch):
    options, save, saves = make(), CheckpointFolder.save, []
    br.convert(store="whole", **options)

    def save_then_die(folder, state, passes):
        """Each run gets a little further, as it saves once more than the last."""
        saves[-1] += 1
        if saves[-1] > len(saves):
            raise Killed
        save(folder, state, passes)

    monkeypatch.setattr(CheckpointFolder, "save", save_then_die)
    while not Path("data").exists():
        saves.append(0)
        with suppress(Killed):
            br.convert(store="data", checkpoint="saved", **options)
    assert len(saves) > 3
    assert_same_store()


def test_another_version_leaves_a_conversion_alone_and_starts_afresh(caplog):
    options = svmlight_files()
    with mock.patch("bigridge.store.checkpoints.__version__", "0.2.9"):
        killed(late_in("Transposing"), **options)
    left = set(Path("saved").rglob("*"))
    assert phases_of(store="data", checkpoint="saved", **options)["Reading"]
    assert "a checkpoint of bigridge 0.2.9" in caplog.text
    assert set(Path("saved").rglob("*")) == left


def test_what_is_finished_is_not_done_again(monkeypatch):
    options, parse, lines = svmlight_files(), svmlight.parse, []
    whole = phases_of(store="whole", **options)

    def counting(chunk, dtype):
        lines.append(chunk.text.count(b"\n"))
        return parse(chunk, dtype)

    monkeypatch.setattr(svmlight, "parse", counting)
    killed(late_in("Reading"), **options)
    killed(late_in("Writing"), **options)
    assert 40 <= sum(lines) <= 40 + 2 * max(lines) < 60  # Those in flight are lost.
    killed(late_in("Transposing"), **options)
    last = phases_of(store="data", checkpoint="saved", **options)
    assert not last["Reading"] + last["Writing"]
    assert 0 < last["Transposing"] < whole["Transposing"] / 2
    assert_same_store()


@pytest.mark.parametrize("is_new_data", [False, True])
def test_a_tables_first_pass_is_not_made_again(is_new_data):
    days = pd.date_range("2020-01-01", periods=40, freq="9D")
    pd.DataFrame({"y": Y, "day": days, "note": ["a fine day", "a wet day"] * 20}).to_csv(
        "t.csv", index=False
    )
    options = {"source": "t.csv", "target": "y", "dates": ["day"], "text": {"note"}}
    if is_new_data:
        options = {"source": "t.csv", "like": br.convert(store="training", **options)}
    assert "Reading" in phases_of(store="whole", **options)
    killed(late_in("Writing"), **options)
    assert "Reading" not in phases_of(store="data", checkpoint="saved", **options)
    assert_same_store()


def test_a_sorted_file_is_not_read_again_and_what_it_dropped_is_still_counted():
    h5ad(sp.csc_matrix)
    like = br.to_zarr("like", np.eye(20), column_ids=[f"gene{j}" for j in range(20)])
    with mock.patch.object(MatrixWriter, "close", side_effect=Killed), pytest.raises(Killed):
        br.convert("a.h5ad", "data", like=like, checkpoint="saved")
    with pytest.warns(UserWarning, match=f"dropped {np.sum(X.col >= 20)} entries in 10 columns"):
        phases = phases_of(source="a.h5ad", store="data", like=like, checkpoint="saved")
    assert "Reading" not in phases
    np.testing.assert_array_equal(br.open_zarr("data").to_scipy().toarray(), X.toarray()[:, :20])


@pytest.mark.parametrize("phase", [slow("Reading"), "Writing", slow("Transposing")])
@pytest.mark.parametrize("block_size", [2500, slow(9000)])
def test_the_memory_may_change_between_runs(phase, block_size):
    options = svmlight_files()
    br.convert(store="whole", **options)
    killed(late_in(phase), **options)
    with dask.config.set({"bigridge.block-size": block_size}):
        br.convert(store="data", checkpoint="saved", **options)
    assert_same_store()


@pytest.mark.parametrize(
    "phase", [*map(slow, ("Reading", "Writing", "Transposing")), "Writing columns"]
)
def test_workers_and_threads_carry_on_from_each_other(phase, two_processes, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_LENGTH", 2**10)
    dump_svmlight_file(np.tile(X.toarray(), (8, 1)), np.tile(Y, 8), "rows.svm")
    br.convert("rows.svm", "whole")
    with dask.config.set({"bigridge.checkpoint-interval": "1h"}):  # Only the signal saves.
        with dask.config.set(scheduler=two_processes), signalled(late_in(phase)):
            run("convert rows.svm data --checkpoint saved", code=75)
        shutil.copytree("saved", "copy")
        br.convert("rows.svm", "data", checkpoint="copy")
        shutil.move("data", "by-threads")
        with dask.config.set(scheduler=two_processes):
            br.convert("rows.svm", "data", checkpoint="saved")
    assert_same_store()
    assert_same_store("by-threads")


def convert_in_a_process(options, folder):
    os.chdir(folder)
    dask.config.set({"bigridge.checkpoint-interval": "0s", "bigridge.block-size": 4000})
    dask.config.set({"temporary-directory": str(folder / "scratch")})
    br.convert(store="data", checkpoint="saved", **options)


@pytest.mark.filterwarnings("ignore:.*ratings replaced")
@pytest.mark.parametrize("make", [svmlight_files, table, triplets, matrix_market])
def test_sigkill_at_random_moments(make, folder, monkeypatch):
    monkeypatch.undo()  # The other process has chunks of the usual length.
    options, moments = make(), random.Random(0)
    br.convert(store="whole", **options)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["bigridge.cli.fitting"])

    def newest():
        paths = glob.glob(f"saved/*/*-{'[0-9a-f]' * 16}/[0-9]*")  # noqa: PTH207, as folders vanish
        return max((int(Path(path).name) for path in paths), default=0)

    codes = []
    while set(codes) <= {-signal.SIGKILL}:
        process = context.Process(target=convert_in_a_process, args=(options, folder))
        goal = newest() + moments.randint(0, 6)
        process.start()
        while process.is_alive() and newest() < goal:
            time.sleep(0.002)
        process.join(moments.uniform(0, 0.1) * (1 + len(codes) // 10))
        process.kill()
        process.join()
        codes.append(process.exitcode)
    assert codes[-1] == 0
    assert len(codes) > 2
    assert_same_store()


def signalled(is_time, number=signal.SIGTERM):
    return progress.listening(lambda event: is_time(event) and signal.raise_signal(number))


@pytest.mark.parametrize(
    "command",
    [
        "convert r.csv out",
        "fit 1.svm --alpha 1 --out out",
        slow("complete r.csv --rank 1 --out out"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*ratings replaced")
def test_a_signal_saves_and_the_same_command_carries_on(command):
    svmlight_files(), triplets()
    command += " --checkpoint saved" + " --alpha 1 --tol 0.1" * ("complete" in command)
    with dask.config.set({"bigridge.checkpoint-interval": "1h"}):
        with signalled(late_in("Transposing"), signal.SIGUSR1):
            assert "conversion so far saved" in run(command, code=75).stderr
        log = run(command).stderr
    assert "Transposing" in log.splitlines()[0]
    assert not list(Path("saved").iterdir())


def test_other_files_and_options_are_refused_and_the_checkpoint_stays():
    options = svmlight_files()
    like = br.convert(store="whole", **options)
    killed(late_in("Writing"), **options)
    for change in ({"source": "1.svm"}, {"dtype": "float32"}, {"index_base": 0}, {"like": like}):
        with pytest.raises(ValueError, match="unfinished conversion to the same output"):
            br.convert(store="data", checkpoint="saved", **options | change)
    assert not phases_of(store="data", checkpoint="saved", **options)["Reading"]

    with signalled(late_in("Writing")):
        run("fit 1.svm --alpha 1 --out model --checkpoint saved", code=75)
    Path("1.svm").write_text("1 1:1\n")
    assert "have changed" in run("fit 1.svm --alpha 1 --out model --checkpoint saved", 2).stderr


def test_files_are_on_the_disk_before_a_state_counts_on_them(monkeypatch):
    synced, save, checked = set(), CheckpointFolder.save, []

    def version(path):
        return path.resolve(), path.stat().st_ino

    def checking(folder, state, passes):
        if paths := list(Path("saved").glob("*/draft/X_csc/**/*")):  # No thread is writing now.
            checked.append(
                {*map(version, [*paths, *Path("saved").glob("*/stages/**/*")])} <= synced
            )
        save(folder, state, passes)

    monkeypatch.setattr(staging, "_sync", lambda path: synced.add(version(path)))
    monkeypatch.setattr(CheckpointFolder, "save", checking)
    br.convert(store="data", checkpoint="saved", **svmlight_files())
    assert set(checked) == {True}


def test_a_kill_just_after_publishing_leaves_only_the_clearing_up(monkeypatch):
    options = svmlight_files()
    with monkeypatch.context() as patch:
        patch.setattr(resuming, "discard", lambda folder: None)
        br.convert(store="data", checkpoint="saved", **options)
        run("convert 1.svm other --checkpoint saved")
    assert not phases_of(store="data", checkpoint="saved", **options)
    assert facts("convert 1.svm other --checkpoint saved")["reused"]
    assert not list(Path("saved").iterdir())


def test_a_draft_that_has_lost_a_chunk_is_never_published():
    options = svmlight_files()
    br.convert(store="whole", **options)
    killed(late_in("Publishing"), **options)
    next(Path("saved").glob("*/draft/X_csc/data/c/0")).unlink()
    with pytest.raises(br.DataError, match=r"(?s)X_csc/data/c/0 is missing.*afresh"):
        br.convert(store="data", checkpoint="saved", **options)
    br.convert(store="data", checkpoint="saved", **options)
    assert_same_store()


def test_a_file_with_a_bad_line_can_be_mended_and_converted():
    Path("rows.svm").write_text("1 1:1\n" * 500 + "1 1:one\n")
    assert "line 501" in run("convert rows.svm data --checkpoint saved", 2).stderr
    Path("rows.svm").write_text("1 1:1\n" * 501)
    assert facts("convert rows.svm data --checkpoint saved")["rows"] == 501


def test_a_fault_in_reading_that_passes_loses_nothing():
    def fail(event):
        if late_in("Writing")(event):
            raise br.DataError("t.csv cannot be read: timed out.")

    options = table()
    with progress.listening(fail), pytest.raises(br.DataError, match="timed out"):
        br.convert(store="data", checkpoint="saved", **options)
    assert "Reading" not in phases_of(store="data", checkpoint="saved", **options)


def test_a_file_on_a_web_server_is_seen_to_change():
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    Path("rows.svm").write_text("1 1:1\n" * 500)
    with ThreadingHTTPServer(("127.0.0.1", 0), Quiet) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/rows.svm"
        try:
            killed(late_in("Writing"), source=url)
            killed(late_in("Transposing"), source=url)
            Path("rows.svm").write_text("2 1:2\n" * 501)
            with pytest.raises(ValueError, match="have changed"):
                br.convert(url, "data", checkpoint="saved")
        finally:
            server.shutdown()


def test_a_store_elsewhere_gets_a_copy(monkeypatch):
    def link(source, target, link=os.link):
        if ("saved" in Path(source).parts) != ("saved" in Path(target).parts):
            raise OSError("Invalid cross-device link")
        link(source, target)

    options = svmlight_files()
    monkeypatch.setattr(os, "link", link)
    for store in ("data", f"memory://{Path.cwd().name}"):
        data = br.convert(store=store, checkpoint="saved", **options)
        np.testing.assert_allclose(data.to_scipy().toarray(), X.toarray())
        Container(store).verify()


def test_checkpoints_that_cannot_work_are_refused():
    svmlight_files()
    os.mkfifo("pipe")
    for arguments, message in {
        "1.svm data --checkpoint memory://saved": "on a local or shared disk",
        "1.svm data --checkpoint data/saved": "lies within the output",
        "pipe data --checkpoint saved": "A pipe cannot be read again",
    }.items():
        assert message in run(f"convert {arguments}", 2).stderr

    def meanwhile(event):
        assert "Another process" in run("convert 1.svm data --checkpoint saved", 2).stderr
        return True

    killed(meanwhile, source="1.svm")
