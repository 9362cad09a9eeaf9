"""What any released version stored opens, whole, in this one."""

import json
import logging
import shutil
import tarfile
from functools import cache
from unittest import mock

import numpy as np
import pytest
import zarr
from sklearn.base import clone

import bigridge as br
from bigridge.report.outline import page_of
from bigridge.store.checkpoints import CheckpointFolder
from tests.cli.invoking import run
from tests.release.fixtures import ARCHIVES, run_job, view

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha")

# These are computed, some in float32. All else is read, and must be exact.
COMPUTED = {"predictions", "score", "transformed", "completed", "recommended"}

FINISHED = {("0.1.0", stop) for stop in ("dual cg 2", "direct 2", "probes 2", "kernel 3")}
# These stopped in a path's shared Krylov space, which a migration cannot carry over.
STARTED_AGAIN = {("0.1.0", stop) for stop in ("shifted cg 1", "shifted cg 2", "rsvd 1")}


def read_index(archive):
    with tarfile.open(archive) as tar:
        return json.load(tar.extractfile(tar.next()))


INDEXES = {
    archive.name.removesuffix(".tar.xz"): read_index(archive)
    for archive in sorted(ARCHIVES.glob("*.tar.xz"))
}


def each(section):
    cases = [(version, name) for version, index in INDEXES.items() for name in index[section]]
    return pytest.mark.parametrize(("version", "name"), cases)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    @cache
    def unpack(version):
        root = tmp_path_factory.mktemp(version)
        with tarfile.open(ARCHIVES / f"{version}.tar.xz") as tar:
            tar.extractall(root, filter="data")
        return root

    return unpack


def assert_gives(found, expected, name, tolerance=0):
    if isinstance(expected, dict):  # a later version may add parameters and columns
        for key, item in expected.items():
            assert_gives(found[key], item, f"{name} {key}", tolerance)
    elif tolerance and np.asarray(expected).dtype.kind == "f":
        assert np.shape(found) == np.shape(expected), name
        atol = tolerance * np.abs(expected).max()
        np.testing.assert_allclose(found, expected, rtol=0, atol=atol, err_msg=name)
    else:
        np.testing.assert_equal(found, expected, err_msg=name)


def assert_views(thing, views, data=None):
    for key, expected in views.items():
        assert_gives(view(thing, key, data), expected, key, 1e-4 if key in COMPUTED else 0)


def result_of(*command):
    return json.loads(run([*map(str, command), "--json"]).stdout)


def test_this_version_has_an_archive():
    assert br.__version__ in INDEXES, "Write it with `python -m tests.release.write_fixtures`."


@each("datasets")
def test_a_dataset_opens(version, name, unpacked):
    path, views = unpacked(version) / "datasets" / name, INDEXES[version]["datasets"][name]
    assert result_of("verify", path)["intact"]
    assert result_of("info", path)["nnz"] == views["nnz"]
    assert_views(br.open_zarr(path), views)


@each("models")
def test_a_model_opens(version, name, unpacked):
    root, stored = unpacked(version), INDEXES[version]["models"][name]
    path, data = root / "models" / name, root / "datasets" / stored["data"]
    assert result_of("verify", path)["intact"]
    assert result_of("info", path)["model"] == stored["views"]["class"]
    model = br.load_model(path)
    assert_views(model, stored["views"], br.open_zarr(data))
    assert type(clone(model)) is type(model)
    assert page_of(model).title  # the report reads attributes that nothing else does
    if "command" in stored:
        assert result_of(*stored["command"], data, "--out", path)["reused"]


@pytest.mark.parametrize("version", INDEXES)
@pytest.mark.parametrize("like", ["datasets/table", "models/ridge of a table"])
def test_a_new_table_is_read_with_the_stored_encoding(version, like, unpacked, tmp_path):
    root, expected = unpacked(version), INDEXES[version]["new table"]
    data = br.convert(root / "new.csv", tmp_path / "new", like=root / like)
    assert_views(data, expected["views"])
    model = br.load_model(root / "models/ridge of a table")
    assert_gives(model.predict(data), expected["predictions"], "predictions", 1e-10)


@pytest.mark.parametrize("version", INDEXES)
def test_singular_vectors_open(version, unpacked):
    for name, expected in INDEXES[version]["svd"].items():
        stored = zarr.open_array(unpacked(version) / "svd", path=name, mode="r")
        assert_gives(stored[:], expected, name, 1e-10)


def watch_job(job, root, folder):
    """Its answer, and the passes behind it over all runs."""
    with mock.patch.object(CheckpointFolder, "save") as save:
        answer = run_job(job, root, folder)
    return answer, save.call_args.args[1]


@each("jobs")
def test_a_checkpoint_resumes(version, name, unpacked, tmp_path, caplog):
    root, job = unpacked(version), INDEXES[version]["jobs"][name]
    _, fresh_passes = watch_job(job, root, tmp_path / "fresh")
    assert job["stops"]
    for stop, passes_behind in job["stops"].items():
        folder = shutil.copytree(root / "checkpoints" / stop, tmp_path / stop)
        [path] = folder.glob("*/*")
        assert result_of("verify", path)["intact"]
        caplog.clear()
        with caplog.at_level(logging.INFO, "bigridge"):
            answer, all_passes = watch_job(job, root, folder)
        assert "not used" not in caplog.text
        assert ("Kept from it" in caplog.text) == (version == "0.1.0")
        passes = all_passes - passes_behind
        if (version, stop) in FINISHED:
            assert passes == 0
        elif (version, stop) in STARTED_AGAIN:
            assert passes == fresh_passes
        else:
            assert 0 <= passes < fresh_passes
        is_float32 = job.get("call") == "MatrixCompletion"
        assert_gives(answer, job["answer"], stop, 1e-2 if is_float32 else 1e-4)
