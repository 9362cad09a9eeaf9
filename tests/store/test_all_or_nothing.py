"""A write completes, or leaves nothing that opens and harms nothing that was there."""

import errno
import os
import pickle
import uuid
from itertools import count
from pathlib import Path

import fsspec
import numpy as np
import pytest
from zarr.storage import LocalStore

from bigridge import DataError, open_zarr, to_zarr
from bigridge.engine.scratch import write_scratch
from bigridge.store import location
from bigridge.store.arrays import ArrayWriter
from bigridge.store.container import creating
from tests.store.stalling import WRITER, stalled

OLD, NEW = np.arange(6.0).reshape(3, 2), np.ones((4, 5))


@pytest.fixture
def store(tmp_path):
    return tmp_path / "data.zarr"


@pytest.fixture
def url():
    folder = f"/{uuid.uuid4().hex}"
    fsspec.filesystem("memory").mkdir(folder)
    yield f"memory:/{folder}/data.zarr"
    fsspec.filesystem("memory").rm(folder, recursive=True)


def failing_blocks(error):
    yield NEW
    raise error


def assert_holds(store, X):
    np.testing.assert_array_equal(open_zarr(store).to_scipy().toarray(), X)
    assert list(store.parent.iterdir()) == [store]


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_failure_leaves_nothing_new_and_keeps_the_old(tmp_path, store, error):
    with pytest.raises(error):
        to_zarr(store, failing_blocks(error))
    assert not any(tmp_path.iterdir())
    to_zarr(store, OLD)
    with pytest.raises(error):
        to_zarr(store, failing_blocks(error), overwrite=True)
    assert_holds(store, OLD)


def test_a_disk_that_fills_at_any_file_keeps_the_old(store, monkeypatch):
    to_zarr(store, OLD)

    async def set_file(self, key, value, set_file=LocalStore.set):
        if next(files) == room:
            raise OSError(errno.ENOSPC, "No space left on device")
        await set_file(self, key, value)

    monkeypatch.setattr(LocalStore, "set", set_file)
    room, files = -1, count()
    to_zarr(store, OLD, overwrite=True)
    for room in range(next(files)):  # noqa: B007
        files = count()
        with pytest.raises(OSError, match=f"The disk is full while writing {store}"):
            to_zarr(store, NEW, overwrite=True)
        assert_holds(store, OLD)
    assert room > 10


def test_a_failed_rename_puts_the_old_back(store, monkeypatch):
    def replace(path, target, replace=Path.replace):
        if target == store:
            raise PermissionError
        return replace(path, target)

    to_zarr(store, OLD)
    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(PermissionError):
        to_zarr(store, NEW, overwrite=True)
    assert_holds(store, OLD)


def test_overwriting_must_be_asked_for(store):
    store.mkdir()  # an empty folder is free
    to_zarr(store, OLD)
    with pytest.raises(FileExistsError, match=r"overwrite=True \(--overwrite\)"):
        to_zarr(store, NEW)
    assert_holds(store, OLD)
    to_zarr(store, NEW, overwrite=True)
    assert_holds(store, NEW)


@pytest.mark.parametrize("name", ["folder", "folder/thesis.tex", "model"])
def test_only_a_dataset_is_ever_overwritten(tmp_path, name):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/thesis.tex").write_text("years of work")
    with creating(tmp_path / "model", "model", overwrite=False):
        pass
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    with pytest.raises(FileExistsError, match="not a bigridge dataset, so it is never overwritten"):
        to_zarr(tmp_path / name, NEW, overwrite=True)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_a_store_that_appears_during_the_write_is_kept(store):
    def blocks():
        yield NEW
        to_zarr(store, OLD)

    with pytest.raises(FileExistsError):
        to_zarr(store, blocks())
    assert_holds(store, OLD)


def test_a_store_can_be_replaced_by_a_subset_of_itself(store):
    to_zarr(store, OLD, [1, 2, 3], column_ids=["a", "b"])
    data = to_zarr(store, open_zarr(store)[[2, 0]], overwrite=True)
    assert_holds(store, OLD[[2, 0]])
    assert (data.y.tolist(), data.column_ids.tolist()) == ([3, 1], ["a", "b"])


def test_a_writer_is_left_alone_until_it_is_killed(tmp_path, store):
    to_zarr(store, NEW)
    with stalled(WRITER, store):
        [leftover] = tmp_path.glob(".data.zarr.*.partial")
        to_zarr(store, OLD, overwrite=True)
    assert (leftover / "new/X/data/c/0").exists()
    for path in (leftover, leftover / "new"):
        with pytest.raises(DataError, match="not a finished bigridge store"):
            open_zarr(path)
    np.testing.assert_array_equal(open_zarr(store).to_scipy().toarray(), OLD)
    to_zarr(store, NEW, overwrite=True)
    assert_holds(store, NEW)


STALLS_BETWEEN_RENAMES = """
import pathlib, sys
from bigridge.store.staging import replacing

pathlib.Path.replace = lambda *paths: stall()
with replacing(pathlib.Path(sys.argv[1])) as place:
    place.mkdir()
"""


def refused(store):
    with pytest.raises(FileExistsError, match="already exists"):
        to_zarr(store, NEW)


def failed(store):
    with pytest.raises(RuntimeError):
        to_zarr(store, failing_blocks(RuntimeError), overwrite=True)


@pytest.mark.parametrize("next_use", [open_zarr, refused, failed])
def test_a_kill_between_the_two_renames_does_not_lose_the_old(tmp_path, next_use):
    store, namesake = (tmp_path / f"[{'long' * 20}]{ending}" for ending in "ab")
    to_zarr(store, OLD)
    with stalled(STALLS_BETWEEN_RENAMES, store), pytest.raises(FileNotFoundError):
        open_zarr(store)  # the live writer's is not taken from it
    with pytest.raises(FileNotFoundError):
        open_zarr(namesake)
    assert not store.exists()
    next_use(store)
    assert store.exists()
    np.testing.assert_array_equal(open_zarr(store).to_scipy().toarray(), OLD)
    to_zarr(store, NEW, overwrite=True)
    assert_holds(store, NEW)


def test_without_locks_a_write_works_and_removes_nobody_s_folder(tmp_path, store, monkeypatch):
    def flock(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", flock)
    (other := tmp_path / ".data.zarr.0123abcd.partial").mkdir()
    to_zarr(store, OLD)
    assert set(tmp_path.iterdir()) == {store, other}


def test_a_writer_whose_folder_was_cleared_publishes_nothing(tmp_path, store):
    def blocks():
        yield np.ones((600, 5))
        [lock] = tmp_path.glob(".*.partial/lock")
        lock.unlink()  # as a writer on another machine does, if locks are not shared

    to_zarr(store, OLD)
    with pytest.raises(FileExistsError, match="Another process began to write"):
        to_zarr(store, blocks(), overwrite=True)
    assert_holds(store, OLD)


def test_an_object_store_is_written_once(url):
    with pytest.raises(RuntimeError):
        to_zarr(url, failing_blocks(RuntimeError))
    with pytest.raises(FileNotFoundError):
        open_zarr(url)
    to_zarr(url, OLD, [1, 2, 3])
    with pytest.raises(FileExistsError, match="cannot replace it safely"):
        to_zarr(url, NEW, overwrite=True)
    data = pickle.loads(pickle.dumps(open_zarr(url + "/")))
    assert (data.to_scipy().toarray().tolist(), data.y.tolist()) == (OLD.tolist(), [1, 2, 3])


def test_a_chunk_missing_from_an_object_store(url):
    data = to_zarr(url, OLD)
    fsspec.filesystem("memory").rm(f"{url}/X/data/c/0")
    with pytest.raises(DataError, match="chunk X/data/c/0 is missing"):
        data.to_scipy()


def test_every_file_is_synced_before_the_store_appears_and_its_folder_after(store, monkeypatch):
    synced = {}
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.update({os.fstat(file).st_ino: store.exists()})
    )
    to_zarr(store, NEW)
    assert {synced[path.stat().st_ino] for path in (store, *store.rglob("*"))} == {False}
    assert synced[store.parent.stat().st_ino] is True


def test_folders_that_are_made_on_the_way_are_synced_into_their_parents(tmp_path, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda file: synced.add(os.fstat(file).st_ino))
    to_zarr(tmp_path / "a/b/data", NEW)
    assert {(tmp_path / name).stat().st_ino for name in (".", "a", "a/b")} <= synced


def test_a_store_that_appears_during_the_sync_is_kept(tmp_path, store, monkeypatch):
    to_zarr(other := tmp_path / "other", OLD)
    monkeypatch.setattr(os, "fsync", lambda file: other.exists() and other.rename(store))
    with pytest.raises(FileExistsError, match="Another process"):
        to_zarr(store, NEW)
    assert_holds(store, OLD)


def test_a_repeated_task_never_empties_a_file_that_is_being_read(tmp_path):
    group, chunk, scratch = location.new_group(str(tmp_path)), tmp_path / "a/c/0", tmp_path / "run"

    def task(values):
        writer = ArrayWriter(group, "a", values.dtype)
        writer.append(values)
        writer.close()
        write_scratch(scratch, values.data)

    task(np.arange(9))
    before = [chunk.read_bytes(), scratch.read_bytes()]
    with chunk.open("rb") as first, scratch.open("rb") as second:
        task(np.arange(3))
        assert [first.read(), second.read()] == before
