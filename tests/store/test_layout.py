"""What is on disk: arrays that Zarr reads, 64-bit offsets, and a fingerprint of the content."""

from itertools import pairwise

import dask
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from bigridge import DataError, to_zarr
from bigridge.store import arrays
from bigridge.store.columns import Columns
from bigridge.store.container import Container
from bigridge.store.matrix import global_indptr


def test_offsets_pass_32_bits():
    first = global_indptr(np.array([0, 2**31 - 1], np.int32), 0)
    second = global_indptr(np.array([0, 2], np.int32), 2**31 - 1)
    assert [0, *first, *second] == [0, 2147483647, 2147483649]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    cuts=st.lists(st.integers(0, 40), min_size=2).map(sorted),
    dtype=st.sampled_from([np.dtype(name) for name in ("i4", ">f8", "?")] + [arrays.TEXT]),
    row_shape=st.sampled_from([(), (3,)]),
)
def test_appended_arrays_read_back_by_zarr_and_in_any_range(
    tmp_path_factory, cuts, dtype, row_shape
):
    folder = tmp_path_factory.mktemp("arrays")
    group = zarr.create_group(folder)
    values = np.random.default_rng(0).integers(0, 4, (cuts[-1], *row_shape)).astype(dtype)
    ranges = list(pairwise([0, *cuts]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "CHUNK_LENGTH", 8)
        in_parts = arrays.ArrayWriter(group, "parts", dtype, row_shape, threads=2)
        at_once = arrays.ArrayWriter(group, "whole", dtype, row_shape)
    for start, stop in ranges:
        in_parts.append(values[start:stop])
    at_once.append(values)
    assert in_parts.close() == at_once.close()
    array = group["parts"]
    assert array[...].tolist() == values.tolist()
    for start, stop in ranges:
        read = arrays.read_rows(array, start, stop, str(folder))
        assert read.tolist() == values[start:stop].tolist()


def test_the_fingerprint_follows_the_content_alone(tmp_path):
    X = sp.random_array((3000, 200), density=0.5, format="csr", rng=0)
    y = np.arange(3000.0)
    assert X.nnz > arrays.CHUNK_LENGTH

    def fingerprint(*arguments, block_size=None, **keywords):
        with dask.config.set({"bigridge.block-size": block_size}):
            to_zarr(tmp_path / "data.zarr", *arguments, **keywords, overwrite=True)
        return Container(tmp_path / "data.zarr").fingerprint

    same = {
        fingerprint(X, y),
        fingerprint(X.tocsc(), y, block_size="300kB"),
        fingerprint([(X[:7].toarray(), y[:7]), (X[7:], y[7:])]),
    }
    assert len(same) == 1
    nudged = X.copy()
    nudged.data[-1] = np.nextafter(nudged.data[-1], 2)
    different = [
        fingerprint(nudged, y),
        fingerprint(X[:, ::-1], y),
        fingerprint(X, y[::-1]),
        fingerprint(X, y[:, None]),
        fingerprint(X, y, dtype="float32"),
        fingerprint(X, sample_weight=y),
    ]
    assert len({*same, *different}) == 1 + len(different)


def names(*labels):
    return Columns.named(np.array(labels, arrays.TEXT))


@pytest.mark.parametrize(
    ("trained", "given_columns", "message"),
    [
        (Columns(2), Columns(3), "has 3 features, but Ridge is expecting 2"),
        (Columns(2, 1), Columns(2, 0), "numbers its columns from 0, and the training data from 1"),
        (names("a", "b"), names("a", "c"), 'column 1 is "c"'),
        (names("a", "b"), Columns.named(np.arange(2)), 'column 0 is "0"'),
    ],
)
def test_columns_that_do_not_line_up(trained, given_columns, message):
    trained.check_same(Columns(2), "X", "Ridge")
    with pytest.raises(DataError, match=message):
        trained.check_same(given_columns, "X", "Ridge")
