"""Damage to any file of a store is one DataError that names the file, and never a wrong value."""

import json
import re
import shutil

import numpy as np
import pytest
import scipy.sparse as sp
import zarr

from bigridge import DataError, open_zarr, to_zarr
from bigridge.core.block import Axis
from bigridge.store import arrays
from bigridge.store.container import Container, creating

ARRAYS = [f"{group}/{part}" for group in ("X", "X_csc") for part in ("indptr", "indices", "data")]
ARRAYS += ["y", "row_ids"]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    path = tmp_path_factory.mktemp("sound") / "data.zarr"
    X = sp.random_array((40, 40), density=0.1, rng=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "CHUNK_LENGTH", 32)
        to_zarr(path, X, np.arange(40), row_ids=[f"row {i}" for i in range(40)])
    return path


@pytest.fixture
def store(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "data.zarr")


def read_everything(store):
    data = open_zarr(store)
    columns = [piece.read() for piece in data._source.lazy_blocks(Axis.COLUMNS, 1000)]
    return data.to_scipy(), columns, data.y, data.row_ids


def assert_refused(store, message):
    for use in (read_everything, lambda store: Container(store).verify()):
        with pytest.raises(DataError, match=f"{re.escape(str(store))}.* {message}"):
            use(store)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-5])


def flip_bit(path, bit=200):
    content = bytearray(path.read_bytes())
    content[bit // 8] ^= 1 << bit % 8
    path.write_bytes(content)


def swap_with_next(path):
    content, other = path.read_bytes(), path.with_name("1")
    path.write_bytes(other.read_bytes())
    other.write_bytes(content)


def edit(path, change):
    metadata = json.loads(path.read_text())
    change(metadata)
    path.write_text(json.dumps(metadata))


def test_a_moved_store_with_reformatted_metadata_is_sound(store):
    for path in store.rglob("zarr.json"):
        edit(path, lambda metadata: None)
    Container(store).verify()
    assert read_everything(store)[2].tolist() == list(range(40))


@pytest.mark.parametrize("array", ARRAYS)
@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: shutil.rmtree(path.parent), "is missing"),
        (lambda path: path.write_bytes(b""), "is truncated or altered"),
        (truncate, "is truncated or altered"),
        (flip_bit, "is truncated or altered"),
        (swap_with_next, "is not the one that was written there"),
    ],
)
def test_a_damaged_chunk(store, array, harm, message):
    harm(store / array / "c" / "0")
    assert_refused(store, f"chunk {array}/c/0 {message}")


def test_any_flipped_bit_of_a_chunk_is_noticed(store):
    container, path = Container(store), store / "X/indices/c/1"
    for bit in range(0, 8 * path.stat().st_size, 3):
        flip_bit(path, bit)
        with pytest.raises(DataError, match="chunk X/indices/c/1"):
            container.read("X/indices")
        flip_bit(path, bit)


@pytest.mark.parametrize(
    "change",
    [
        lambda metadata: metadata.update(shape=[7]),
        lambda metadata: metadata.update(data_type="int64"),
        lambda metadata: metadata["chunk_grid"]["configuration"].update(chunk_shape=[16]),
        lambda metadata: metadata["codecs"][0]["configuration"].update(endian="big"),
        lambda metadata: metadata["attributes"]["crc32c"].reverse(),
    ],
)
def test_altered_array_metadata(store, change):
    edit(store / "X/data/zarr.json", change)
    assert_refused(store, "X/data/zarr.json is missing or altered")


@pytest.mark.parametrize("node", ["X", "X_csc/indptr", "y"])
@pytest.mark.parametrize("harm", [truncate, flip_bit, lambda path: path.unlink()])
def test_damaged_metadata(store, node, harm):
    harm(store / node / "zarr.json")
    assert_refused(store, f"{node}/zarr.json is missing or altered")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda root: root["description"].update(shape=[40, 2]), "zarr.json has been altered"),
        (lambda root: root["arrays"].pop("y"), "zarr.json has been altered"),
        (lambda root: root.pop("metadata"), "zarr.json has been altered"),
        (lambda root: root.update(format_version="1"), "zarr.json has been altered"),
        (lambda root: root.update(format_version=3, arrays=0), "format version 3.*\nUpgrade"),
    ],
)
def test_an_altered_root(store, change, message):
    edit(store / "zarr.json", lambda metadata: change(metadata["attributes"]["bigridge"]))
    assert_refused(store, message)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (truncate, "zarr.json is truncated or altered"),
        (lambda path: path.write_bytes(b"\xff\xfe\xfd"), "zarr.json is truncated or altered"),
        (lambda path: path.write_text("[]"), "not a finished bigridge store"),
        (lambda path: path.unlink(), "not a finished bigridge store"),
    ],
)
def test_a_damaged_root(store, harm, message):
    harm(store / "zarr.json")
    assert_refused(store, message)


def test_things_that_are_not_datasets(tmp_path):
    with pytest.raises(FileNotFoundError, match="There is no store at"):
        open_zarr(tmp_path / "absent")
    (tmp_path / "file").write_text("1 1:1")
    zarr.create_group(tmp_path / "group")
    assert_refused(tmp_path / "file", "is a file, and not a bigridge store or model.\n.* convert")
    assert_refused(tmp_path / "group", "is not a finished bigridge store")
    with creating(tmp_path / "model", "model", overwrite=False):
        pass
    with pytest.raises(DataError, match="holds a model, and a dataset is needed"):
        open_zarr(tmp_path / "model")
