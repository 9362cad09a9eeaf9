"""What any released version stored opens, whole, in this one."""

import json
import tarfile
from functools import cache

import numpy as np
import pytest
import zarr
from sklearn.base import clone

import bigridge as br
from bigridge.models.reporting import html_of
from tests.cli.invoking import run
from tests.release.fixtures import ARCHIVES, view

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha")

# These are computed, some in float32. All else is read, and must be exact.
COMPUTED = {"predictions", "score", "transformed", "completed", "recommended"}


def read_index(archive):
    with tarfile.open(archive) as tar:
        return json.load(tar.extractfile(tar.next()))


INDEXES = {
    archive.name.removesuffix(".tar.xz"): read_index(archive)
    for archive in sorted(ARCHIVES.glob("*.tar.xz"))
}


def each(section):
    cases = [(key, name) for key, index in INDEXES.items() for name in index.get(section, ())]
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


@pytest.mark.skipif("dev" in br.__version__, reason="Only a release has an archive.")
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
    # Up to 0.2.0 these two described the encoded columns, and not the table's.
    of_table = {"feature_names_in_": ["age", "city", "zone"], "n_features_in_": 3}
    views = stored["views"] | (of_table if stored["data"] == "table" else {})
    assert_views(model, views, br.open_zarr(data))
    assert type(clone(model)) is type(model)
    assert html_of(model)  # the report reads attributes that nothing else does


@pytest.mark.parametrize("version", INDEXES)
@pytest.mark.parametrize("like", ["datasets/table", "models/ridge of a table"])
def test_a_new_table_is_read_with_the_stored_encoding(version, like, unpacked, tmp_path):
    root, expected = unpacked(version), INDEXES[version]["new table"]
    data = br.convert(root / "new.csv", tmp_path / "new", like=root / like)
    assert_views(data, expected["views"])
    model = br.load_model(root / "models/ridge of a table")
    assert_gives(model.predict(data), expected["predictions"], "predictions", 1e-10)


@each("inputs")
def test_a_model_reads_a_new_file_as_it_did(version, name, unpacked, tmp_path):
    root, expected = unpacked(version), INDEXES[version]["inputs"][name]
    path = root / "models" / name
    data = br.convert(root / "inputs" / expected["file"], tmp_path / "new", like=path)
    assert_gives(br.load_model(path).predict(data), expected["predictions"], "predictions", 1e-10)


@pytest.mark.parametrize("version", INDEXES)
def test_singular_vectors_open(version, unpacked):
    for name, expected in INDEXES[version]["svd"].items():
        stored = zarr.open_array(unpacked(version) / "svd", path=name, mode="r")
        assert_gives(stored[:], expected, name, 1e-10)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_another_versions_model_is_not_taken_for_this_ones(unpacked):
    root = unpacked("0.2.0")
    command = ["fit", str(root / "datasets/svmlight"), "--out", str(root / "models/command fit")]
    assert "already exists" in run(command, 2).stderr


def test_another_versions_checkpoint_is_left_alone(unpacked, caplog):
    root = unpacked("0.2.0")
    data, folder = br.open_zarr(root / "datasets/counts"), root / "checkpoints/poisson 1"
    before = files_in(folder)
    model = br.PoissonRidge(checkpoint=folder).fit(data)
    assert "a checkpoint of bigridge 0.2.0 or earlier" in caplog.text
    assert before.items() < files_in(folder).items()
    assert model.convergence_ == br.PoissonRidge().fit(data).convergence_
