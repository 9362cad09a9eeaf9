"""`to_zarr`: every kind of input comes back as it went in, and bad input is named."""

import copy
import re
import tracemalloc
import uuid
from collections import Counter
from itertools import pairwise

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from anndata.io import read_elem
from hypothesis import given, settings
from hypothesis import strategies as st

from bigridge import DataError, to_zarr
from bigridge.core.errors import MemoryLimitError
from bigridge.core.memory import MemoryBudget
from bigridge.inputs.arrays import as_dataset

quick = settings(max_examples=5, deadline=None, derandomize=True, database=None)
T = np.array([[0.0, 1.0], [2.0, 0.0], [0.0, 3.0]])


@pytest.fixture
def store(tmp_path):
    return tmp_path / "data.zarr"


@st.composite
def dense_matrices(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = rng.integers(1, 14, 2)
    dtype = draw(st.sampled_from(["float64", "float32", "int64", "int8", "uint16", "bool"]))
    values = rng.uniform(1, 100, shape) * (rng.random(shape) < rng.choice([0.15, 0.5, 1]))
    return values.astype(dtype)


def scrambled(X, kind=sp.csr_array):
    """Each entry as itself and two zeros, in reverse order within its line."""
    tidy = kind(X)
    order = np.concatenate([np.arange(*ends)[::-1] for ends in pairwise(tidy.indptr)])
    values = np.kron(tidy.data[order], np.array([0, 1, 0], X.dtype))
    return kind((values, tidy.indices[order].repeat(3), 3 * tidy.indptr), X.shape)


def with_int64_indices(X):
    X = sp.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


KINDS = {
    **{name: getattr(sp, f"{name}_array") for name in ("csr", "csc", "coo", "bsr", "dia", "dok")},
    "lil_matrix": sp.lil_matrix,
    "csr_matrix": sp.csr_matrix,
    "scrambled csr": scrambled,
    "scrambled csc": lambda X: scrambled(X, sp.csc_array),
    "scrambled coo": lambda X: scrambled(X).tocoo(),
    "int64 indices": with_int64_indices,
    "dense": np.array,
    "fortran order": np.asfortranarray,
    "big-endian": lambda X: X.astype(X.dtype.newbyteorder(">")),
    "lists": np.ndarray.tolist,
    "frame": pd.DataFrame,
    "dask dense": lambda X: da.from_array(X, chunks=(4, 5)),
    "dask sparse": lambda X: da.from_array(X, chunks=(5, 4)).map_blocks(sp.csr_array),
    "list of blocks": lambda X: [X[:2], X[:0], sp.coo_array(X[2:])],
    "iterator of rows": lambda X: (sp.csr_array(row[None]) for row in X),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@quick
@given(X=dense_matrices(), block_size=st.sampled_from([100, 400, None]))
def test_round_trip_in_both_orientations(tmp_path_factory, kind, X, block_size):
    path = tmp_path_factory.getbasetemp() / uuid.uuid4().hex
    with dask.config.set({"bigridge.block-size": block_size}):
        data = to_zarr(path, KINDS[kind](X))
        np.testing.assert_array_equal(data.to_scipy().toarray(), X)
    group = zarr.open_group(path, mode="r")
    for name, layout in (("X", "csr"), ("X_csc", "csc")):
        read = read_elem(group[name])
        assert (read.format, read.has_canonical_format) == (layout, True)
        np.testing.assert_array_equal(read.toarray(), X)


@pytest.mark.parametrize("kind", ["scrambled csr", "scrambled csc", "scrambled coo", "dense"])
@pytest.mark.parametrize("dtype", ["float64", "int8"])
def test_the_callers_matrix_is_never_changed(store, kind, dtype):
    X = KINDS[kind](np.arange(12, dtype=dtype).reshape(3, 4))
    before = copy.deepcopy(X)
    to_zarr(store, X, dtype="float32")
    for part in ("data", "indices", "indptr", "coords"):
        np.testing.assert_array_equal(getattr(X, part, None), getattr(before, part, None))


def test_repeated_entries_add_up_without_wrapping(store):
    X = sp.coo_array((np.array([100, 100], np.int8), ([0, 0], [1, 1])), (1, 2))
    assert to_zarr(store, X).to_scipy().toarray().tolist() == [[0, 200]]


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array, sp.coo_array])
def test_a_stored_zero_stays_stored(store, kind):
    data = to_zarr(store, kind(([0.0, 4.0], ([0, 0], [0, 1])), (1, 3)))
    assert data.nnz == 2
    assert data.to_scipy().data.tolist() == [0, 4]
    assert read_elem(zarr.open_group(store)["X_csc"]).data.tolist() == [0, 4]


@pytest.mark.parametrize("X", [sp.csr_array((3, 4)), sp.csc_array((3, 4)), np.zeros((3, 4))])
def test_a_matrix_without_entries(store, X):
    data = to_zarr(store, X)
    assert (data.shape, data.nnz, data.to_scipy().shape) == ((3, 4), 0, (3, 4))
    assert read_elem(zarr.open_group(store)["X_csc"]).shape == (3, 4)


@pytest.mark.parametrize(
    ("given_type", "asked", "stored"),
    [
        ("float32", None, "float32"),
        ("int16", None, "float32"),
        ("int32", None, "float64"),
        ("float64", "float32", "float32"),
        ("float32", np.float64, "float64"),
    ],
)
def test_values_take_the_narrowest_type_without_loss(store, given_type, asked, stored):
    assert to_zarr(store, T.astype(given_type), dtype=asked).to_scipy().dtype == stored


@pytest.mark.parametrize("chunk_type", [np.asarray, sp.csr_array])
def test_each_dask_chunk_is_computed_once(store, chunk_type):
    computed = Counter()

    def chunk(values, block_id=None):
        computed[block_id] += 1
        return chunk_type(values)

    X = da.ones((6, 4), chunks=2).map_blocks(chunk, meta=np.empty((0, 0)))
    assert to_zarr(store, X).nnz == 24
    assert list(computed.values()) == [1] * 6


def test_fields_round_trip(store):
    fields = {
        "y": [[1, 2], [3, 4], [5, 6]],
        "sample_weight": [0, 1, 2.5],
        "groups": [7, 7, 2**40],
        "row_ids": ["007", "", "naïve 🙂"],
        "column_ids": ["a", "b"],
    }
    data = to_zarr(store, T, **fields)
    for name, values in fields.items():
        assert getattr(data, name).tolist() == values
        assert read_elem(zarr.open_group(store)[name]).tolist() == values


def test_blocks_bring_their_targets(store):
    with dask.config.set({"bigridge.block-size": 40}):
        data = to_zarr(store, iter([(T[:2], [1, 2]), (sp.csr_array(T[2:]), [3])]))
    assert data.y.tolist() == [1, 2, 3]


@pytest.mark.parametrize("split", [lambda frame: frame, lambda frame: [frame[:1], frame[1:]]])
def test_frames_bring_their_column_names(store, split):
    data = to_zarr(store, split(pd.DataFrame(T, columns=["age", "dose"])))
    assert data.column_ids.tolist() == ["age", "dose"]


@pytest.mark.parametrize("pick", [lambda data: data[[2, 0, 2]], lambda data: [data[2:], data[::2]]])
def test_datasets_bring_their_fields_unless_others_are_given(tmp_path, store, pick):
    fields = {"sample_weight": [4, 5, 6], "row_ids": ["a", "b", "c"], "column_ids": [10, 20]}
    original = to_zarr(tmp_path / "original", T, [1, 2, 3], groups=[0, 0, 0], **fields)
    data = to_zarr(store, pick(original), groups=[7, 8, 9])
    np.testing.assert_array_equal(data.to_scipy().toarray(), T[[2, 0, 2]])
    assert (data.y.tolist(), data.sample_weight.tolist()) == ([3, 1, 3], [6, 4, 6])
    assert (data.row_ids.tolist(), data.groups.tolist()) == (["c", "a", "c"], [7, 8, 9])
    assert data.column_ids.tolist() == [10, 20]


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "dense", "dask sparse", "list of blocks"])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinite")])
def test_a_value_that_is_not_finite_is_placed(tmp_path, store, kind, value, word):
    X = np.ones((8, 6))
    X[6, 5] = value
    with pytest.raises(DataError, match=f"X, row 6, column 5: the value is {word}"):
        to_zarr(store, KINDS[kind](X))
    assert not any(tmp_path.iterdir())


def altered(part, values):
    X = sp.csr_array(T)
    getattr(X, part)[:] = values
    return X


@pytest.mark.parametrize(
    ("X", "keywords", "message"),
    [
        (T, {"y": [1, 2]}, "y has 2 values, but X has 3 rows"),
        ([T, T], {"y": [1, 2]}, "y has 2 values, but X has 6 rows"),
        (T, {"y": [1, np.nan, 3]}, "y, row 1: the value is NaN"),
        ([(T, [1, 2, 3]), (T, [1, np.inf, 3])], {}, "y, row 4: the value is infinite"),
        (T, {"y": [["a", "b"]] * 3}, "y must hold numbers"),
        ([(T, [1, 2, 3])], {"y": [1, 2, 3]}, "y is given twice"),
        (T, {"sample_weight": [1, -2, 1]}, "sample_weight, row 1: -2.0 is negative"),
        (T, {"groups": ["a", np.nan, "b"]}, "groups, position 1: the value is missing"),
        (T, {"column_ids": ["a"]}, "column_ids has 1 values, but X has 2 columns"),
        ([T], {"column_ids": ["a"]}, "column_ids has 1 values, but X has 2 columns"),
        (T * 1e300, {"dtype": "float32"}, "row 0, column 1: .* cannot be stored as float32"),
        ([T.astype("float32"), T / 10], {}, "row 3, column 1: 0.1 cannot be stored as float32"),
        ([T, T.T], {}, "Block 1 of X has 3 columns"),
        ([(T, [1, 2, 3]), T], {}, "Block 1 of X has 2 columns and no y"),
        ([(T, [1, 2, 3], [1, 1, 1])], {}, r"Block 0 of X must be a matrix or a pair \(X, y\)"),
        ([pd.DataFrame(T, columns=list(names)) for names in ("ab", "ba")], {}, "Block 1 .* names"),
        (iter([]), {}, "X has no rows"),
        (np.ones(3), {}, "Expected 2D array"),
        (da.ones(3), {}, "two dimensions"),
        (T * 1j, {}, "Complex data"),
        (altered("indices", [1, 9, 1]), {}, "row 1, column 9: the entry lies outside"),
        (altered("indptr", [0, 2, 1, 3]), {}, "indptr decreases at position 2"),
        (altered("indptr", [0, 1, 2, 99]), {}, "indptr does not match"),
        (sp.coo_array((2**40, 3)), {}, "1,099,511,627,776 rows, past the limit"),
        (sp.coo_array((3, 2**40)), {}, "1,099,511,627,776 columns, past the limit"),
        ([sp.coo_array((3, 2**40))], {}, "1,099,511,627,776 columns, past the limit"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, store, X, keywords, message):
    with pytest.raises(DataError, match=message):
        to_zarr(store, X, **keywords)
    assert not any(tmp_path.iterdir())


def test_an_unknown_dtype_is_refused(store):
    with pytest.raises(ValueError, match='dtype must be "float32" or "float64"'):
        to_zarr(store, T, dtype="int8")


@pytest.mark.parametrize("kind", ["csr", "csc", "coo"])
@pytest.mark.parametrize(("shape", "limit"), [((9, 9), "1MB"), ((300_000, 2_500_000), "435MB")])
def test_the_memory_that_a_refusal_asks_for_is_enough(store, kind, shape, limit):
    rows = np.arange(shape[0])
    X = sp.coo_array((np.ones(rows.size), (rows, rows % 2)), shape).asformat(kind)
    with pytest.raises(MemoryLimitError) as refusal:
        to_zarr(store, X, memory_limit=limit)
    needed = re.search(r"at least (\d+MB)", str(refusal.value))[1]
    assert to_zarr(store, X, memory_limit=needed).nnz == X.nnz


def test_sparse_booleans_are_never_made_dense():
    codes = np.random.default_rng(0).integers(500, size=20_000)
    dummies = pd.get_dummies(codes, prefix="level", sparse=True)
    tracemalloc.start()
    data = as_dataset(dummies, MemoryBudget())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < dummies.size / 2
    np.testing.assert_array_equal(data.to_scipy().indices, codes)
