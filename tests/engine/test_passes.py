"""What the engine reads, keeps and sends."""

from collections import Counter

import dask
import numpy as np
import pytest
from dask.callbacks import Callback
from hypothesis import given
from hypothesis import strategies as st

import bigridge as br
from bigridge.core.block import Axis
from bigridge.core.memory import MemoryBudget
from bigridge.engine.engine import Engine
from bigridge.engine.plan import ROW_OVERHEAD, cut
from bigridge.operators.products import gram_times
from bigridge.store.matrix import MatrixReader
from tests.reference import text_like

X, _ = text_like(300, 200, per_row=20)
VECTOR = np.random.default_rng(0).random((1, 200))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return br.to_zarr(tmp_path_factory.mktemp("passes") / "x.zarr", X)


@pytest.fixture
def reads(monkeypatch):
    """How often each block has been read from the store."""
    counts, read = Counter(), MatrixReader.block

    def counting(self, start, stop):
        counts[start] += 1
        return read(self, start, stop)

    monkeypatch.setattr(MatrixReader, "block", counting)
    return counts


def rows_of(data, threads=2):
    with dask.config.set({"bigridge.block-size": 6000, "num_workers": threads}):
        return Engine(data._source, MemoryBudget("1GB")).along(Axis.ROWS)


def assert_right_product(blocks):
    np.testing.assert_allclose(gram_times(blocks, VECTOR, None)[0], X.T @ (X @ VECTOR[0]))


@pytest.mark.parametrize(("spare_bytes", "times_read"), [(0, {3}), (30_000, {1, 3}), (10**6, {1})])
def test_blocks_stay_resident_as_far_as_memory_allows(data, reads, spare_bytes, times_read):
    blocks = rows_of(data)
    blocks.reserve(blocks.free_bytes - spare_bytes, "The test")
    for _ in range(3):
        assert_right_product(blocks)
    assert len(reads) > 8
    assert set(reads.values()) == times_read


def test_a_larger_reservation_evicts_blocks(data, reads):
    blocks = rows_of(data)
    blocks.reserve(0, "The test")
    assert_right_product(blocks)
    blocks.reserve(blocks.free_bytes, "The test")
    assert_right_product(blocks)
    assert set(reads.values()) == {2}


def test_a_pass_is_a_graph_of_one_task_a_thread_and_a_tree(data):
    blocks, names = rows_of(data, threads=9), Counter()
    with Callback(pretask=lambda key, graph, state: names.update([key[0]])):
        assert_right_product(blocks)
    assert names == {"bigridge-gram-product": 9, "bigridge-add": 3}


@given(st.lists(st.integers(0, 3000), min_size=1, max_size=60), st.integers(100, 50_000))
def test_cuts_cover_the_lines_and_follow_the_nonzeros(lengths, block_bytes):
    runs = cut(np.cumsum([7, *lengths]), 12, block_bytes)
    assert [line for run in runs for line in range(run.start, run.stop)] == [*range(len(lengths))]
    for run in runs:
        before_last = lengths[run][:-1]
        assert 12 * sum(before_last) + ROW_OVERHEAD * len(before_last) <= block_bytes


def test_offsets_past_32_bits_are_cut_evenly():
    runs = cut(np.arange(1001) * 10**7, 8, block_bytes=2 * 10**9, threads=4)
    assert len(runs) % 4 == 0
    assert np.ptp([run.stop - run.start for run in runs]) <= 1


def test_workers_read_and_keep_their_own_blocks(data, reads, cluster):
    blocks = rows_of(data)
    blocks.reserve(0, "The test")
    assert_right_product(blocks)
    assert not reads
    held = cluster.run_on_scheduler(
        lambda dask_scheduler: [
            task.nbytes for key, task in dask_scheduler.tasks.items() if key[0] == "bigridge-load"
        ]
    )
    assert sum(held) >= 12 * X.nnz
