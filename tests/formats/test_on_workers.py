"""Conversion on a cluster, held to the store that threads make."""

import gzip

import cloudpickle
import dask
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file
from zarr.storage import MemoryStore

import bigridge as br
from bigridge.engine.worker_pool import WorkerPool
from bigridge.engine.writing import _RowWriter
from bigridge.formats.svmlight import writing
from bigridge.store import arrays
from bigridge.store.container import Container
from tests.reference import text_like

X, Y = text_like(9000, 700, per_row=90)  # a few chunks of entries


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "rows.svm"
    dump_svmlight_file(X.toarray(), Y, str(path), zero_based=False, query_id=np.arange(9000) // 7)
    return path.read_bytes()


@pytest.fixture(autouse=True)
def small_blocks():
    with dask.config.set({"bigridge.block-size": "700kB"}):
        yield


def test_workers_make_the_very_same_store_and_the_rows_stay_with_them(
    text, tmp_path, two_processes, monkeypatch
):
    lines = text.splitlines(keepends=True)
    (tmp_path / "1.svm").write_bytes(b"# big\r\n" + b"".join(lines[:8000]).replace(b"\n", b"\r\n"))
    (tmp_path / "2.svm.gz").write_bytes(gzip.compress(b"".join(lines[8000:]).rstrip()))
    br.convert(tmp_path / "*.svm*", tmp_path / "threads")
    monkeypatch.setattr(writing, "parse", None)
    monkeypatch.setattr(_RowWriter, "append", None)
    monkeypatch.setattr("bigridge.engine.transpose.sort_by_column", None)
    with dask.config.set(scheduler=two_processes):
        data = br.convert(tmp_path / "*.svm*", tmp_path / "workers")

    assert data.nnz == X.nnz > 2 * arrays.CHUNK_LENGTH
    ours, theirs = Container(tmp_path / "workers"), Container(tmp_path / "threads")
    assert ours.fingerprint == theirs.fingerprint
    for name in theirs.manifest:
        np.testing.assert_array_equal(ours.read(name), theirs.read(name))


def test_a_bad_line_far_into_a_file_is_named(text, tmp_path, cluster):
    lines = text.splitlines(keepends=True)
    lines[7776] = lines[8500] = b"1 qid:1 5:five\n"
    (tmp_path / "rows.svm").write_bytes(b"".join(lines))
    with pytest.raises(br.DataError, match=r"rows.svm, line 7777: .five"):
        br.convert(tmp_path / "rows.svm", tmp_path / "data")
    assert [path.name for path in tmp_path.iterdir()] == ["rows.svm"]


def test_columns_that_training_lacks_are_dropped(tmp_path, cluster):
    (tmp_path / "a.svm").write_text("1 1:1 2:2\n")
    (tmp_path / "b.svm").write_text("1 1:3 9:4\n2 2:5\n")
    like = br.convert(tmp_path / "a.svm", tmp_path / "a")
    with pytest.warns(UserWarning, match="dropped 1 entry"):
        data = br.convert(tmp_path / "b.svm", tmp_path / "b", like=like)
    assert data.to_scipy().toarray().tolist() == [[3, 0], [0, 5]]


def test_what_workers_cannot_see_is_converted_here(tmp_path, cluster, caplog):
    (tmp_path / "a.svm").write_text("1 1:1 2:2\n")
    assert br.convert(tmp_path / "a.svm", "memory://converted-here").nnz == 2
    assert "not every worker sees memory://converted-here" in caplog.text


@given(st.lists(st.lists(st.integers(0, 9), max_size=3), min_size=1, max_size=5))
def test_an_array_written_in_parts_is_the_one_written_at_once(lengths_by_part):
    values = np.arange(1.0, 1 + sum(map(sum, lengths_by_part)))
    group, start, parts = zarr.create_group(MemoryStore()), 0, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "CHUNK_LENGTH", 4)
        whole, joined = (arrays.ArrayWriter(group, name, values.dtype) for name in "ab")
    whole.append(values)
    for lengths in lengths_by_part:
        parts.append(joined.part_from(start))
        for length in lengths:
            parts[-1].append(values[start : (start := start + length)])
    for part in parts:
        joined.join(part)
    assert joined.close() == whole.close()
    np.testing.assert_array_equal(group["b"][:], values)


def test_nothing_as_long_as_the_columns_travels(tmp_path, cluster, monkeypatch):
    sizes, do = [], WorkerPool.do

    def measuring(pool, name, phase, jobs):
        results = list(do(pool, name, phase, jobs))
        sizes.extend((name, len(cloudpickle.dumps(item))) for item in (*jobs, *results))
        yield from results

    monkeypatch.setattr(WorkerPool, "do", measuring)
    rows = (f"1 {i + 1}:1 {4_000_000 - i}:2\n" for i in range(40_000))
    (tmp_path / "wide.svm").write_text("".join(rows))
    assert br.convert(tmp_path / "wide.svm", tmp_path / "wide").nnz == 80_000
    assert {"write-rows", "sort-rows", "write-columns"} <= {name for name, _ in sizes}
    assert max(size for _, size in sizes) < 4 * 4_000_000
