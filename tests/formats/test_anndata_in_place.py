"""AnnData's Zarr, opened in place, against dense solves."""

import pickle
from functools import partial
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV
from sklearn.model_selection import KFold

import bigridge as br
from bigridge.core.errors import MemoryLimitError
from bigridge.engine import temporary
from bigridge.store.foreign_zarr import listing
from tests.cli.invoking import facts, run
from tests.formats.converting import (
    assert_same_matrix,
    convert,
    dense,
    mutations,
    working_in,
)
from tests.formats.single_cell import COUNTS, LAYOUTS, OBS, write


@pytest.fixture(autouse=True)
def folder(tmp_path):
    with working_in(tmp_path):
        yield


def problem(shape):
    rng = np.random.default_rng(0)
    X = sp.random_array(shape, density=0.4, rng=rng).toarray()
    return X, X @ rng.normal(size=shape[1]) + rng.normal(size=shape[0])


@pytest.mark.filterwarnings("ignore:The best alpha")
@pytest.mark.parametrize("shape", [(60, 15), (15, 60)], ids=["tall", "wide"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_ridge_runs_in_place_without_a_copy(layout, shape, monkeypatch):
    X, y = problem(shape)
    data = br.open_zarr(write("a.zarr", X, layout, 3, {"y": y}), target="y")
    before = listing("a.zarr")
    monkeypatch.delattr(temporary, "temporary_store")
    for solver in ("cg", "direct", "rsvd"):
        model = br.Ridge(0.5, solver=solver, tol=1e-10).fit(data)
        np.testing.assert_allclose(model.coef_, Ridge(0.5).fit(X, y).coef_, atol=1e-7)
    np.testing.assert_allclose(model.predict(data), X @ model.coef_ + model.intercept_)
    rows = np.arange(shape[0])[::-2]
    expected = Ridge().fit(X[rows], y[rows]).coef_
    np.testing.assert_allclose(br.Ridge(tol=1e-10).fit(data[rows]).coef_, expected, atol=1e-7)
    if layout != "dense":
        assert data[rows].nnz == np.count_nonzero(X[rows])
    alphas = [0.01, 0.3, 10]
    for ours, theirs in [("loo", None), (3, KFold(3))]:
        expected = RidgeCV(alphas, cv=theirs, scoring="neg_mean_squared_error").fit(X, y)
        found = br.RidgeCV(alphas, cv=ours, tol=1e-9).fit(data)
        assert found.cv_errors_.min() == pytest.approx(-expected.best_score_)
    if layout != "csc":
        expected = LinearRegression().fit(X, y).coef_
        np.testing.assert_allclose(br.Ridge(0, tol=1e-10).fit(data).coef_, expected, atol=1e-6)
    assert listing("a.zarr") == before


def test_rows_of_a_store_by_columns_need_converting():
    with pytest.raises(br.DataError, match=r"(?s)by columns only.*convert"):
        br.open_zarr(write("a.zarr", COUNTS, "csc")).to_dask()


@pytest.mark.parametrize(
    ("layout", "work"),
    [
        ("csr", br.MatrixCompletion(1).fit),
        ("csc", br.MatrixCompletion(1).fit),
        ("csc", lambda store: br.to_zarr("b.zarr", store)),
        ("csc", lambda store: br.Ridge(0, solver="cg").fit(store, np.arange(4))),
    ],
)
def test_what_needs_the_other_orientation_says_to_convert(layout, work):
    with pytest.raises(br.DataError, match=r"(?s)only, and this needs it by.*convert"):
        work(write("a.zarr", COUNTS, layout))


def test_workers_read_their_own_blocks(cluster):
    X, y = problem((600, 40))
    data = br.open_zarr(write("a.zarr", X, obs={"y": y}, chunk=1000), target="y")
    assert len(pickle.dumps(data._source)) < 5000
    expected = Ridge().fit(X, y).coef_
    np.testing.assert_allclose(br.Ridge(tol=1e-10).fit(data).coef_, expected, atol=1e-7)


def test_a_url(tmp_path):
    url = f"memory://{tmp_path.name}/a.zarr"
    fsspec.filesystem("memory").put(write("a.zarr", COUNTS), url, recursive=True)
    assert dense(br.open_zarr(url)) == dense(convert(url)) == COUNTS.tolist()


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("part", ["data", "indices", "indptr"])
def test_a_missing_or_short_chunk_is_named(part, version):
    write("a.zarr", COUNTS, version=version, chunk=2)
    chunk = Path("a.zarr/X", part, "c" * (version == 3), "2")
    chunk.write_bytes(chunk.read_bytes()[:-3])
    with pytest.raises(br.DataError, match=f"X/{part}"):
        br.open_zarr("a.zarr").to_scipy()
    chunk.unlink()
    for read in (lambda: br.open_zarr("a.zarr").to_scipy(), lambda: convert("a.zarr")):
        with pytest.raises(br.DataError, match=f"chunk X/{part}/(c/)?2 is missing"):
            read()


@pytest.mark.parametrize("index_location", ["end", "start"])
@pytest.mark.parametrize("kept", [0, 10, -3])
@pytest.mark.parametrize("rows", [slice(None), slice(1, 2)], ids=["whole shard", "one chunk"])
def test_a_shard_that_is_cut_short_is_named(rows, kept, index_location):
    write("a.zarr", COUNTS, version=3)
    matrix = zarr.open_group("a.zarr/X")
    shards = {"shape": (4,), "index_location": index_location}
    matrix.create_array("data", data=matrix["data"][:], chunks=(2,), shards=shards, overwrite=True)
    assert dense(br.open_zarr("a.zarr")[rows]) == COUNTS[rows].tolist()
    shard = Path("a.zarr/X/data/c/0")
    shard.write_bytes(shard.read_bytes()[:kept])
    with pytest.raises(br.DataError, match="X/data/c/0" if kept == 0 else "X/data"):
        br.open_zarr("a.zarr")[rows].to_scipy()


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_chunks_that_zarr_left_out_are_read_as_zeros(layout, version):
    X = np.zeros((12, 12))
    X[5:, 0], X[11, 8] = np.arange(1, 8), -3
    X = X.T if layout == "csc" else X
    obs = {"site": pd.Categorical([0] * len(X)), "y": np.arange(len(X)) // 8}
    write("a.zarr", X, layout, version, obs=obs, chunk=2)
    root = zarr.open_group("a.zarr")
    root["obs"].create_array("y", data=obs["y"], chunks=(2,), overwrite=True)
    for name in ["obs/y", *(["X"] if layout == "dense" else ["X/indptr", "X/indices"])]:
        assert root[name].nchunks_initialized < root[name].nchunks
    converted = convert("a.zarr", target="y", group="site")
    for data in (br.open_zarr("a.zarr", target="y"), converted):
        assert (dense(data), data.y.tolist()) == (X.tolist(), obs["y"].tolist())
    assert not converted.groups.any()


@pytest.mark.parametrize("pipeline", ["BatchedCodecPipeline", "FusedCodecPipeline"])
@pytest.mark.parametrize("rows", [slice(None), slice(1, 2)], ids=["whole shard", "one chunk"])
def test_a_lost_or_short_shard_is_refused_however_zarr_reads(rows, pipeline):
    if not hasattr(zarr.core.codec_pipeline, pipeline):
        pytest.skip("This Zarr does not have that pipeline.")
    matrix = zarr.open_group(write("a.zarr", COUNTS, version=3))["X"]
    shards = {"shape": (4,), "index_location": "start"}
    matrix.create_array("data", data=matrix["data"][:], chunks=(2,), shards=shards, overwrite=True)
    shard = Path("a.zarr/X/data/c/0")
    with zarr.config.set({"codec_pipeline.path": f"zarr.core.codec_pipeline.{pipeline}"}):
        for damage in (partial(shard.write_bytes, b""), shard.unlink):
            damage()
            with pytest.raises(br.DataError, match="chunk X/data/c/0 is"):
                br.open_zarr("a.zarr")[rows].to_scipy()


@pytest.mark.parametrize("lost", ["X/0.0", "obs/y/0", "obs/label/codes/0"])
def test_an_array_that_has_lost_all_its_chunks_is_refused(lost):
    obs = {"y": [1, 2, 3, 4], "label": pd.Categorical([*"abab"])}
    Path(write("a.zarr", COUNTS, "dense", obs=obs), lost).unlink()
    with pytest.raises(br.DataError, match=f"chunk {lost} is missing"):
        convert("a.zarr", target="y", group="label")


def test_the_lost_start_of_indptr_is_not_taken_for_empty_rows():
    Path(write("a.zarr", COUNTS, chunk=2), "X/indptr/0").unlink()
    with pytest.raises(br.DataError, match="chunk X/indptr/0 is missing"):
        br.open_zarr("a.zarr").to_scipy()


@pytest.mark.parametrize(
    ("part", "values", "message"),
    [
        ("indices", [0, 2**32 + 2, 1, 0, 1, 1, 2], "row 0, column 4294967298: .* outside"),
        ("indices", [0, 2, -1, 0, 1, 1, 2], "row 1, column -1: .* outside"),
        ("indptr", [0, 3, 2, 5, 7], "indptr decreases at position 2"),
        ("indptr", [0, 2, 3, 5, 9], "indptr does not match"),
        ("data", [1, 2, np.nan, 4, 5, 6, 7], "row 1, column 1: the value is NaN"),
    ],
)
def test_entries_are_checked_before_a_kernel_sees_them(part, values, message):
    zarr.open_group(write("a.zarr", COUNTS))["X"][part] = np.array(values)
    with pytest.raises(br.DataError, match=message):
        br.Ridge().fit("a.zarr", np.arange(4))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    ["X/.zattrs", "X/indptr/.zarray", "X/indices/.zarray", "obs/.zattrs", "obs/dose/codes/.zarray"],
)
def test_mutated_metadata_is_read_or_refused(name):
    path = Path(write("a.zarr", COUNTS, obs={"dose": OBS["dose"]}), name)
    refused = 0
    for content in mutations(path.read_bytes().replace(b" ", b""), 25, b'0123456789-."[]fiuU'):
        path.write_bytes(content)
        try:
            data = br.open_zarr("a.zarr", target="dose")
            data.to_scipy().check_format()
            assert len(data.y) == len(data.row_ids) == len(data)
        except br.DataError:
            refused += 1
    assert refused


def test_repeated_entries_add_up_in_place():
    zarr.open_group(write("a.zarr", COUNTS))["X/indices"][:2] = 2
    assert br.open_zarr("a.zarr").to_scipy()[[0]].data.tolist() == [3]


def test_a_change_is_noticed():
    data = br.open_zarr(write("a.zarr", COUNTS))
    fingerprint = data._source.fingerprint(1)
    assert br.open_zarr("a.zarr")._source.fingerprint(2) == fingerprint
    zarr.open_group("a.zarr")["X/data"][0] = 9
    assert br.open_zarr("a.zarr")._source.fingerprint(1) != fingerprint
    with pytest.raises(br.DataError, match="changed after it was opened"):
        data.to_scipy()


def test_chunks_too_large_for_the_memory_limit_are_refused():
    X = zarr.open_group(write("a.zarr", COUNTS))["X"]
    X.create_array("data", shape=(7,), chunks=(10**8,), dtype="f8", overwrite=True)
    with pytest.raises(MemoryLimitError, match="chunks"):
        convert("a.zarr", memory_limit="1GB")
    with pytest.raises(MemoryLimitError):
        br.Ridge(memory_limit="1GB").fit("a.zarr", np.arange(4))


def test_layer_and_target_are_not_for_a_bigridge_store():
    br.to_zarr("a.zarr", COUNTS)
    with pytest.raises(ValueError, match="are for AnnData"):
        br.open_zarr("a.zarr", target="y")
    with pytest.raises(br.DataError, match="needs no converting"):
        convert("a.zarr")


@pytest.mark.parametrize(("layout", "version"), [("csr", 3), ("csc", 2)])
def test_fit_and_predict_from_the_command_line(layout, version):
    X, y = problem((20, 3))
    write("a.zarr", X, layout, version, {"y": y}, "abc")
    write("b.h5ad", X[:, ::-1], obs={"y": y}, genes="cba")
    fit, expected = "fit a.zarr --target y --alpha 2 --out m.zarr", Ridge(2).fit(X, y)
    assert [facts(fit)["reused"] for _ in range(2)] == [False, True]
    for name in ("a.zarr", "b.h5ad"):
        score = facts(f"predict m.zarr {name} --target y --out {name}.csv")["r2"]
        assert score == pytest.approx(expected.score(X, y))
        table = pd.read_csv(f"{name}.csv", index_col="id")
        assert table.prediction["é3"] == pytest.approx(expected.predict(X)[3])
    zarr.open_group("a.zarr")["obs/y"][0] = 99
    assert "--overwrite" in run(fit, 2).output


@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
def test_a_model_remembers_its_layer(name):
    X, y = problem((20, 3))
    write(name, X, obs={"y": y}, doubled=2 * X)
    write(bare := f"bare-{name}", X)
    run(f"fit {name} --layer doubled --target y --alpha 2 --out m.zarr")
    expected = Ridge(2).fit(2 * X, y)
    for flag, read in [("", 2 * X), ("--layer X", X)]:
        run(f"predict m.zarr {name} {flag} --out p.csv --overwrite")
        assert pd.read_csv("p.csv").prediction.to_numpy() == pytest.approx(expected.predict(read))
    assert_same_matrix(convert(name, like="m.zarr"), sp.csr_array(2 * X))
    assert 'no layer "doubled"' in run(f"predict m.zarr {bare} --out q.csv", 2).stderr


def test_info_and_like_take_an_anndata_store():
    write("a.zarr", COUNTS, "csc", obs=OBS, counts=COUNTS)
    found = facts("info a.zarr")
    assert (found["rows"], found["columns"], found["nnz"]) == (4, 3, 7)
    assert (found["layout"], found["layers"]) == ("sparse by columns", ["counts"])
    assert found["obs"] == list(OBS)
    assert "is an AnnData store" in run("verify a.zarr", 2).stderr
    np.save("new.npy", COUNTS)
    run("convert new.npy new.zarr --like a.zarr")
    assert np.array_equal(br.open_zarr("new.zarr").column_ids, br.open_zarr("a.zarr").column_ids)
