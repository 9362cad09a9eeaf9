"""Converting 10x folders and AnnData, against anndata."""

import shutil
import sys
from pathlib import Path

import anndata
import dask.config
import pytest
import scipy.io
import scipy.sparse as sp
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import bigridge as br
from tests.formats.converting import (
    assert_same_matrix,
    block_sizes,
    convert,
    dense,
    matrices,
    working_in,
)
from tests.formats.single_cell import COUNTS, LAYOUTS, OBS, write, write_10x
from tests.reference import PUBLIC_DATA, needs_public_data


@pytest.fixture(autouse=True)
def folder(tmp_path):
    with working_in(tmp_path):
        yield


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
