"""The column-major copy, held to SciPy's, and the memory and scratch space that it takes."""

import errno
import tracemalloc
from pathlib import Path
from unittest import mock

import dask
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from anndata.io import read_elem

from bigridge import to_zarr
from bigridge.engine import transpose
from bigridge.engine.sorting import ExternalSort
from bigridge.store.matrix import MatrixWriter


def skewed(n, p, dtype="float64"):
    """Full columns, empty columns and all between, in no order."""
    rng = np.random.default_rng(0)
    density = rng.permutation(np.linspace(0, 1, p) ** 4)
    return sp.csr_array(rng.random((n, p), dtype) * (rng.random((n, p)) < density))


def assert_transposed(store, X):
    stored, expected = read_elem(zarr.open_group(store, mode="r")["X_csc"]), X.tocsc()
    for part in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(stored, part), getattr(expected, part))


@pytest.mark.parametrize(
    ("shape", "block_size"),
    [((40, 25), 300), ((200, 4), 500), ((3, 300), 500), ((60, 60), 3000), ((30_000, 100), 10**6)],
)
@pytest.mark.parametrize(("dtype", "threads"), [("float32", 1), ("float64", 3)])
@pytest.mark.parametrize("most_buckets", [3, 1024])
def test_the_copy_is_scipys(tmp_path, monkeypatch, shape, block_size, dtype, threads, most_buckets):
    monkeypatch.setattr(transpose, "_MOST_BUCKETS", most_buckets)
    X = skewed(*shape, dtype)
    with dask.config.set({"bigridge.block-size": block_size, "num_workers": threads}):
        to_zarr(tmp_path / "data.zarr", X)
    assert_transposed(tmp_path / "data.zarr", X)


def test_reads_grow_in_step_with_the_matrix(tmp_path, monkeypatch):
    monkeypatch.setattr(transpose, "_MOST_BUCKETS", 16)
    counts, real = [], ExternalSort._read
    for n in (30, 120):
        X = sp.random_array((n, 2000), density=0.02, rng=0, format="csr")
        with (
            dask.config.set({"bigridge.block-size": 600}),
            mock.patch.object(ExternalSort, "_read", autospec=True, side_effect=real) as read,
        ):
            to_zarr(tmp_path / str(n), X)
        assert_transposed(tmp_path / str(n), X)
        counts.append(read.call_count)
    assert counts[1] < 8 * counts[0]  # With one level it would be 16 times.


def test_rows_planned_in_several_parts(tmp_path, monkeypatch):
    monkeypatch.setattr("bigridge.engine.plan.ROWS_CUT_AT_ONCE", 7)
    to_zarr(tmp_path / "data.zarr", skewed(40, 9))
    assert_transposed(tmp_path / "data.zarr", skewed(40, 9))


@pytest.mark.slow
def test_memory_does_not_grow_with_the_matrix_even_if_a_column_is_full(tmp_path):
    block = sp.csr_array(np.ones((20_000, 1)))
    to_zarr(tmp_path / "compiled.zarr", block)
    tracemalloc.start()
    try:
        with dask.config.set({"bigridge.block-size": "2MB", "num_workers": 1}):
            data = to_zarr(tmp_path / "data.zarr", [block] * 400)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 12 * data.nnz / 2


def test_scratch_files_are_gone_even_while_an_error_is_being_handled(tmp_path, monkeypatch):
    def append(writer, block, append=MatrixWriter.append):
        if block.width == 40:
            assert any((tmp_path / "scratch").glob("*/*"))
            raise KeyboardInterrupt
        append(writer, block)

    monkeypatch.setattr(MatrixWriter, "append", append)
    with dask.config.set({"temporary-directory": tmp_path / "scratch"}):
        with pytest.raises(KeyboardInterrupt) as held:
            to_zarr(tmp_path / "data.zarr", skewed(40, 9))
        assert held.traceback
    assert list(tmp_path.rglob("*")) == [tmp_path / "scratch"]


def test_a_full_scratch_disk_says_how_to_use_another(tmp_path, monkeypatch):
    def open_file(path, *arguments, open_file=Path.open, **keywords):
        if tmp_path / "scratch" in path.parents:
            raise OSError(errno.ENOSPC, "No space left on device")
        return open_file(path, *arguments, **keywords)

    monkeypatch.setattr(Path, "open", open_file)
    with (
        dask.config.set({"temporary-directory": tmp_path / "scratch"}),
        pytest.raises(OSError, match=r"disk is full .*scratch.* DASK_TEMPORARY_DIRECTORY"),
    ):
        to_zarr(tmp_path / "data.zarr", skewed(40, 9))
    assert list(tmp_path.rglob("*")) == [tmp_path / "scratch"]
