"""10x folders and AnnData, converted and opened in place, against anndata and dense solves."""

import gzip
import pickle
import shutil
import sys
import warnings
from functools import partial
from pathlib import Path

import anndata
import dask.config
import fsspec
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV
from sklearn.model_selection import KFold

import bigridge as br
from bigridge.core.errors import MemoryLimitError
from bigridge.engine import temporary
from bigridge.store.foreign_zarr import listing
from tests.cli.invoking import facts, run
from tests.formats.converting import (
    assert_same_matrix,
    block_sizes,
    convert,
    dense,
    matrices,
    mutations,
    working_in,
)
from tests.reference import PUBLIC_DATA, needs_public_data

LAYOUTS = {"csr": sp.csr_matrix, "csc": sp.csc_matrix, "dense": lambda X: sp.coo_array(X).toarray()}
COUNTS = np.array([[1.0, 0, 2], [0, 3, 0], [4, 5, 0], [0, 6, 7.25]])  # not raw, so not normalised
OBS = {
    "age": [1.5, 2, 3, 4],
    "dose": pd.Categorical([10, 20, 20, 10]),
    "cells": pd.array([1, 2, 0, 4]),
    "donor": pd.Categorical(["zoë", "al", "al", "zoë"]),
    "gap": pd.array([1, None, 3, 4]),
    "unknown": pd.Categorical(["a", "b", None, "a"]),
    "nan": [1, 2, 3, np.nan],
    "signed": [1, -2, 3, 4],
}


@pytest.fixture(autouse=True)
def folder(tmp_path):
    with working_in(tmp_path):
        yield


def write(name, X, layout="csr", version=2, obs=None, genes=None, chunk=None, **layers):
    """`chunk` is the length of the chunks of X, along each of its axes."""
    obs = pd.DataFrame(obs, [f"é{i}" for i in range(X.shape[0])])
    var = pd.DataFrame(index=list(genes or (f"g{j}" for j in range(X.shape[1]))))
    form = {"zarr_write_format": version}
    if chunk and hasattr(anndata.settings, "auto_shard_zarr_v3"):
        form["auto_shard_zarr_v3"] = False  # so that each chunk is a file
    with warnings.catch_warnings(action="ignore"), anndata.settings.override(**form):
        data = anndata.AnnData(LAYOUTS[layout](X), obs, var, layers=dict(layers))
        if name.endswith(".h5ad"):
            data.write_h5ad(name, compression=chunk and "gzip")
            return name
        root = zarr.open_group(name, mode="w", zarr_format=version)
        root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        chunks = {"chunks": (chunk,) * (1 + (layout == "dense"))} if chunk else {}
        anndata.io.write_elem(root, "X", data.X, dataset_kwargs=chunks)
        for key in ("obs", "var", *["layers"] * bool(layers)):
            anndata.io.write_elem(root, key, layers if key == "layers" else getattr(data, key))
    return name


@needs_public_data
@pytest.mark.parametrize("name", ["10x", "tenx_csr.h5ad", "tenx_csc.h5ad", "tenx_csr.zarr", None])
def test_public_files_read_as_in_anndata(name):
    public = PUBLIC_DATA / "single-cell"
    read = convert if name else br.open_zarr
    data = read(public / (name or "tenx_csr.zarr"), normalize="none")
    if name and name.endswith(".h5ad"):
        expected = anndata.read_h5ad(public / name)
    else:
        expected = anndata.read_zarr(public / "tenx_csr.zarr")
    if name == "10x":
        expected.X = scipy.io.mmread(public / "10x/matrix.mtx.gz").T.tocsr()
    assert (data.shape, data.nnz) == ((1107, 507), 23866)
    assert_same_matrix(data, expected.X)
    assert data.row_ids.tolist() == expected.obs_names.tolist()
    assert data.column_ids.tolist() == expected.var_names.tolist()
    if name:
        assert_same_matrix(data, anndata.io.read_elem(zarr.open_group("out.zarr", mode="r")["X"]))


def write_10x(X, prefix="", features="features.tsv", compress=False):
    shutil.rmtree("run", ignore_errors=True)
    Path("run").mkdir()
    scipy.io.mmwrite("matrix.mtx", sp.coo_array(X.T), symmetry="general")
    for name, text in {
        "matrix.mtx": Path("matrix.mtx").read_text(),
        "barcodes.tsv": "".join(f'"AC-{i}"\r\n' for i in range(X.shape[0])),
        features: "".join(f"ID{j}\tsame symbol\n" for j in range(X.shape[1])) + "\n",
    }.items():
        content = gzip.compress(text.encode()) if compress else text.encode("utf-8-sig")
        Path(f"run/{prefix}{name}{'.gz' * compress}").write_bytes(content)
    return "run"


@settings(max_examples=10)
@given(
    matrices(dtypes=("i8", "f8")),
    st.sampled_from(["", "GSM1_"]),
    st.sampled_from(["genes.tsv", "features.tsv"]),
    st.booleans(),
    block_sizes,
)
def test_10x_round_trip(matrix, prefix, features, compress, block_size):
    data = convert(write_10x(matrix, prefix, features, compress), block_size, normalize="none")
    assert_same_matrix(data, matrix)
    assert data.row_ids.tolist() == [f"AC-{i}" for i in range(matrix.shape[0])]
    assert data.column_ids.tolist() == [f"ID{j}" for j in range(matrix.shape[1])]


def test_10x_folders_are_stacked_transposed_or_refused():
    shutil.copytree(write_10x(COUNTS), "run2")
    assert dense(convert("run*")) == 2 * COUNTS.tolist()
    assert convert("run/", transpose=True).row_ids.tolist() == ["ID0", "ID1", "ID2"]
    for content, message in [
        (b"a\nb\nc\n", "names its columns differently"),
        (b"a,A\nb,B\nc,C\n", "Put tabs between its cells"),
        (b"id\na\nb\nc\n", "has 4 names, and the matrix has 3 features"),
        (b"a\n\xe9\nc\n", "features.tsv, line 2 does not start with a name"),
    ]:
        Path("run2/features.tsv").write_bytes(content)
        with pytest.raises(br.DataError, match=message):
            convert("run*")
    Path("run/barcodes.tsv").unlink()
    with pytest.raises(br.DataError, match=r"no files like barcodes\.tsv"):
        convert("run")


@settings(max_examples=24)
@given(
    matrices(),
    st.sampled_from([("a.h5ad", 2), ("a.zarr", 2), ("a.zarr", 3)]),
    st.sampled_from(list(LAYOUTS)),
    st.sampled_from([None, 5]),
    st.booleans(),
    block_sizes,
)
def test_anndata_round_trip(matrix, file, layout, chunk, transpose, block_size):
    with zarr.config.set(
        {"array.write_empty_chunks": layout != "dense" or not matrix.count_nonzero()}
    ):
        name = write(file[0], matrix, layout, file[1], chunk=chunk)
    expected = LAYOUTS[layout](matrix)
    data = convert(name, block_size, transpose=transpose, normalize="none")
    assert_same_matrix(data, expected.T if transpose else expected)
    assert (data.column_ids if transpose else data.row_ids)[0] == "é0"
    if name == "a.zarr":
        with dask.config.set({"bigridge.block-size": block_size}):
            assert_same_matrix(br.open_zarr(name, normalize="none"), expected)


@pytest.mark.parametrize(("name", "version"), [("a.h5ad", 2), ("a.zarr", 2), ("a.zarr", 3)])
def test_obs_and_layers(name, version):
    write(name, COUNTS, version=version, obs=OBS, doubled=sp.csc_matrix(2 * COUNTS))
    data = convert(name, layer="doubled", target="age, dose", weight="cells", group="donor")
    assert dense(data) == (2 * COUNTS).tolist()
    assert data.y.T.tolist() == [[1.5, 2, 3, 4], [10, 20, 20, 10]]
    assert (data.sample_weight.tolist(), data.groups.tolist()) == ([1, 2, 0, 4], [*OBS["donor"]])
    for options, message in [
        ({"layer": "raw"}, 'no layer "raw". Its layers are: "doubled"'),
        ({"target": "Age"}, 'no column "Age" in obs, which has: "age", "dose"'),
        ({"weight": "donor"}, 'holds text, such as "zoë"'),
        ({"target": "gap"}, "obs/gap, row 1: the value is missing"),
        ({"group": "unknown"}, "obs/unknown, row 2: the value is missing"),
        ({"target": "nan"}, "obs/nan, row 3: the value is NaN"),
        ({"weight": "signed"}, "row 1: -2.0 is negative"),
        ({"target": "age", "transpose": True}, "obs describes the columns"),
        ({"drop": "age"}, r"drop \(--drop\) is not for"),
    ]:
        with pytest.raises(ValueError, match=message):
            convert(name, **options)


def test_h5ad_that_cannot_be_read(monkeypatch):
    content = Path(write("a.h5ad", COUNTS)).read_bytes()
    Path("b.h5ad").write_bytes(content[: len(content) // 2])
    with pytest.raises(br.DataError, match=r"b\.h5ad, as an HDF5 file, cannot be read"):
        convert("b.h5ad")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ValueError, match="its h5ad extra"):
        convert("a.h5ad")


def test_like_matches_columns_by_name():
    like = br.convert(write("train.h5ad", COUNTS, genes="abc"), "train.zarr")
    with (
        pytest.warns(UserWarning, match="lacks 1 of the training data's 3 columns"),
        pytest.warns(UserWarning, match="dropped 3 entries in 1 column"),
    ):
        data = convert(write("a.h5ad", COUNTS, "csc", genes="cxa"), 64, like=like)
    assert dense(data) == (COUNTS[:, ::-1] * [1, 0, 1]).tolist()
    assert data.column_ids.tolist() == list("abc")
    for genes, message in [("xyz", "lacks 3 of"), ("aBC", 'lacks 2 .*"B"'), ("aab", 'named "a"')]:
        with pytest.raises(br.DataError, match=message):
            convert(write("a.h5ad", COUNTS, genes=genes), like=like)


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
