""".npy and .npz files against NumPy's and SciPy's own readers."""

import gzip
import io
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import bigridge as br
from bigridge.core.block import float_type
from bigridge.core.memory import MemoryBudget
from bigridge.formats.finding import find_files
from bigridge.formats.matrix_files.numpy_files import open_npy, open_npz
from tests.formats.converting import (
    assert_same_matrix,
    block_sizes,
    convert,
    dense,
    matrices,
    mutations,
    read_directly,
    working_in,
)

X = np.array([[1.0, 0, 2], [0, 3, 0]])
CSR = {
    "format": b"csr",
    "shape": [2, 3],
    "indptr": [0, 2, 3],
    "indices": [0, 2, 1],
    "data": [1, 2, 3],
}


@pytest.fixture(autouse=True)
def folder(tmp_path):
    with working_in(tmp_path):
        yield


def npy_bytes(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@settings(max_examples=20)
@given(matrices(), st.sampled_from("CF"), st.sampled_from("<>"), st.booleans(), block_sizes)
def test_npy_round_trip(matrix, order, byte_order, transpose, block_size):
    array = matrix.toarray()
    np.save("a.npy", array.astype(array.dtype.newbyteorder(byte_order), order=order))
    data = convert("a.npy", block_size, transpose=transpose)
    assert_same_matrix(data, array.T if transpose else array)
    assert data.dtype == float_type(array.dtype)


@settings(max_examples=25)
@given(
    matrices(), st.sampled_from(["csr", "csc", "coo"]), st.booleans(), st.booleans(), block_sizes
)
def test_npz_round_trip(matrix, layout, compressed, transpose, block_size):
    sp.save_npz("a.npz", matrix.asformat(layout), compressed)
    data = convert("a.npz", block_size, transpose=transpose)
    assert_same_matrix(data, matrix.T if transpose else matrix)
    assert data.dtype == float_type(matrix.dtype)


@pytest.mark.parametrize("block_size", [None, 64])
def test_unsorted_and_repeated_entries_add_up_without_wrapping(block_size):
    entries = {"indptr": [0, 3, 3], "indices": [2, 0, 2], "data": np.uint8([200, 1, 200])}
    np.savez("a.npz", **CSR | entries)
    assert dense(convert("a.npz", block_size)) == [[1, 0, 400], [0, 0, 0]]


def test_only_npy_is_read_from_an_archive():
    sp.save_npz("a.npz", sp.csr_array(X))
    Path("a.npz.gz").write_bytes(gzip.compress(Path("a.npz").read_bytes()))
    Path("a.npy.gz").write_bytes(gzip.compress(npy_bytes(X)))
    assert dense(convert("a.npy.gz")) == X.tolist()
    with pytest.raises(br.DataError, match="plain file"):
        convert("a.npz.gz")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1,2\n3,4\n5,6\n", r"as a \.npy file, cannot be read"),
        (npy_bytes(X)[:-1], "shorter than an array of shape"),
        (npy_bytes(X) * 2, "longer than an array of shape"),
        (npy_bytes(X[0]), "two dimensions"),
        (npy_bytes(X[:0]), "no rows"),
        (npy_bytes(X[:, :0]), "no columns"),
        (npy_bytes(X * 1j), "real numbers, not complex128"),
        (npy_bytes(X.astype(object)), "pickled"),
        (npy_bytes(np.asfortranarray(np.where(X == 3, np.nan, X))), "row 1, column 1: .* NaN"),
    ],
    ids=range(9),
)
def test_bad_npy_files(content, message):
    Path("a.npy").write_bytes(content)
    with pytest.raises(br.DataError, match=rf"a\.npy.*{message}"):
        convert("a.npy")


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"format": b"dia"}, "(?s)'dia' form.*tocsr"),
        ({"format": b"coo"}, 'no array "row"'),
        ({"format": b"coo", "row": [0, 0, 2], "col": [0, 1, 2]}, "row 2, column 2: .* outside"),
        ({"shape": [2, 3, 1]}, "two dimensions"),
        ({"indptr": [0, 3]}, "indptr does not match the shape"),
        ({"indptr": [0, 4, 3]}, "indptr decreases"),
        ({"indptr": [0, 1, 2]}, "number of entries"),
        ({"indptr": [1, 2, 3]}, "number of entries"),
        ({"indices": [0, 2**32 + 2, 1]}, "row 0, column 4294967298: .* outside"),
        ({"indices": [0, 2, -1]}, "row 1, column -1: .* outside"),
        ({"indices": [0.0, 2.0, 1.0]}, "not integers"),
        ({"data": [1, 2]}, "differ in number"),
        ({"data": [1, 2, np.inf]}, "row 1, column 1: .* infinite"),
    ],
)
def test_bad_npz_files(changed, message):
    np.savez("a.npz", **CSR | changed)
    with pytest.raises(br.DataError, match=message):
        convert("a.npz")


def accepted_mutations(name, opener, count):
    [file], budget = find_files(name), MemoryBudget()
    for content in mutations(Path(name).read_bytes(), count):
        Path(name).write_bytes(content)
        try:
            yield read_directly(opener(file, budget))
        except br.DataError:
            continue


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("layout", ["csc", "coo"])
def test_a_mutated_npz_is_unchanged_or_refused(layout, compressed):
    sp.save_npz("a.npz", sp.coo_array(X).asformat(layout), compressed)
    found = [array.tolist() for array in accepted_mutations("a.npz", open_npz, 250)]
    assert 0 < len(found) < 250
    assert found == [X.tolist()] * len(found)


def test_a_mutated_npy_is_as_in_numpy_or_refused():
    np.save("a.npy", X)
    accepted = 0
    for found in accepted_mutations("a.npy", open_npy, 600):
        np.testing.assert_array_equal(found, np.load("a.npy"))
        accepted += 1
    assert 0 < accepted < 600
