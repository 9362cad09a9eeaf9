"""A Dataset's subsets and conversions, held to SciPy."""

import pickle

import dask
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import train_test_split

from bigridge import DataError, open_zarr, to_zarr
from bigridge.core.block import Axis

N = 30
X = sp.random_array((N, 9), density=0.3, format="csr", rng=0)
Y = np.arange(N) / 2
IDS = np.array([f"row {i}" for i in range(N)])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return to_zarr(tmp_path_factory.mktemp("dataset") / "data.zarr", X, Y, row_ids=IDS)


def row_keys(n):
    masks = st.lists(st.booleans(), min_size=n, max_size=n)
    positions = st.lists(st.integers(-n, n - 1), max_size=2 * n) if n else st.just([])
    return st.slices(n) | masks | positions | st.permutations(range(n))


def assert_holds_rows(subset, rows):
    assert (subset.shape, len(subset), subset.nnz) == ((rows.size, 9), rows.size, X[rows].nnz)
    np.testing.assert_array_equal(subset.to_scipy().toarray(), X.toarray()[rows])
    assert (subset.y.tolist(), subset.row_ids.tolist()) == (Y[rows].tolist(), IDS[rows].tolist())


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(draws=st.data(), depth=st.integers(1, 3), block_size=st.sampled_from([150, 600, None]))
def test_subsets_of_subsets(data, draws, depth, block_size):
    subset, rows = data, np.arange(N)
    for _ in range(depth):
        key = draws.draw(row_keys(rows.size))
        subset, rows = subset[key], rows[key]
    with dask.config.set({"bigridge.block-size": block_size}):
        assert_holds_rows(subset, rows)


def test_a_subset_can_be_read_by_columns(data):
    rows = [29, 3, 3, 0]
    pieces = data[rows]._source.lazy_blocks(Axis.COLUMNS, 400)
    assert len(pieces) > 1
    columns = sp.vstack([piece.read().to_scipy() for piece in pieces])
    np.testing.assert_array_equal(columns.toarray().T, X.toarray()[rows])


def test_scikit_learn_can_split_it(data):
    train, _, train_rows, _ = train_test_split(data, np.arange(N), random_state=0)
    assert_holds_rows(train, train_rows)


def test_a_subset_keeps_the_rows_that_it_was_given(data):
    positions = np.array([4, 5])
    subset = data[positions, :]
    positions[:] = 0
    assert_holds_rows(subset, np.array([4, 5]))


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (3, TypeError, r"data\[\[3\]\]"),
        ([0.5], TypeError, "Pick rows"),
        ([30], IndexError, "Row 30 is outside a dataset of 30 rows"),
        ([-31], IndexError, "Row -31 is outside"),
        ([True, False], IndexError, "The mask has 2 values for 30 rows"),
        (np.s_[:, :3], IndexError, "by rows only"),
    ],
)
def test_bad_keys(data, key, error, message):
    with pytest.raises(error, match=message):
        data[key]


@pytest.mark.parametrize("key", [slice(None), [7, 2, 2, 29], []])
def test_pickling_and_to_dask(data, key):
    subset, rows = pickle.loads(pickle.dumps(data[key])), np.arange(N)[key]
    assert_holds_rows(subset, rows)
    with dask.config.set({"bigridge.block-size": 100}):
        array = subset.to_dask()
    assert array.shape == subset.shape
    assert array.numblocks[0] > 1 or rows.size == 0
    np.testing.assert_array_equal(array.compute().toarray(), X.toarray()[rows])


def test_a_pickle_holds_the_address_and_not_the_data(tmp_path):
    data = to_zarr(tmp_path / "data.zarr", np.ones((1000, 20)), np.ones(1000))
    assert len(pickle.dumps(data)) < 2000


def test_it_is_never_made_dense_or_changed(data):
    with pytest.raises(TypeError, match="never made dense"):
        np.asarray(data)
    with pytest.raises(ValueError, match="read-only"):
        data.y[0] = 1


def test_repr(data):
    assert repr(data).startswith(f"<Dataset 30 × 9, {X.nnz} float64 nonzeros, with y, row_ids: ")
    assert "rows of" in repr(data[:2])


def test_a_relative_path_survives_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    to_zarr("a [1]::b*.zarr", X)
    data = open_zarr("a [1]::b*.zarr")
    monkeypatch.chdir(tmp_path.parent)
    assert (data.to_scipy() != X).nnz == 0


@pytest.mark.parametrize("use", [lambda data: data.y, lambda data: data.to_scipy()])
def test_a_store_that_was_replaced_is_noticed(tmp_path, use):
    old = to_zarr(tmp_path / "data.zarr", X, Y)
    to_zarr(tmp_path / "data.zarr", 2 * X, 2 * Y, overwrite=True)
    with pytest.raises(DataError, match="was replaced after it was opened"):
        use(old)
