"""Passes whose vectors across the blocks are in parts."""

import dask.config
import numpy as np
import pytest
import scipy.sparse as sp
from distributed import get_task_stream

from bigridge.core.block import Axis
from bigridge.core.memory import MemoryBudget
from bigridge.engine import exchange, vec
from bigridge.engine.engine import Engine
from bigridge.engine.sources import SparseSource
from bigridge.operators import products
from tests.splitting import BOTH, in_parts

X = sp.random_array((600, 400), density=0.02, rng=0, format="csr")
VECTORS = np.random.default_rng(0).normal(size=(3, 400))


def rows():
    engine = Engine(SparseSource(X), MemoryBudget("1GB"))
    engine.in_parts = BOTH
    return engine, engine.along(Axis.ROWS)


def assert_right_product(blocks):
    product = products.gram_times(blocks, vec.stored(VECTORS), None)
    np.testing.assert_allclose(vec.whole(product), VECTORS @ (X.T @ X), atol=1e-12)


@pytest.mark.parametrize("round_bytes", [20_000, 10**6])
def test_a_thread_exchanges_once_if_it_has_room_and_else_keeps_to_its_room(
    round_bytes, monkeypatch
):
    widths, argument = [], exchange.Round.argument

    def watched(its_round, across):
        widths.append(its_round.width)
        return argument(its_round, across)

    monkeypatch.setattr(exchange.Round, "argument", watched)
    with in_parts(BOTH, 3000, round_bytes=round_bytes):
        engine, blocks = rows()
        assert_right_product(blocks)
    assert engine.passes == 2
    assert len(blocks.lazy_blocks) > 20
    assert (len(widths) == blocks.threads) == (round_bytes == 10**6)
    assert max(widths) * 2 * VECTORS[:, 0].nbytes < round_bytes


def test_a_pass_that_exchanges_nothing_sees_the_matrixs_own_columns():
    among = np.array([300, 7, 120])
    with in_parts(BOTH, 3000):
        _, blocks = rows()
        assert_right_product(blocks)
        [gram] = products.gram_matrices(blocks, None, None, among)
    np.testing.assert_allclose(gram, (X.T @ X).toarray()[np.ix_(among, among)])


def test_tasks_grow_with_the_threads_and_not_with_the_blocks_or_the_parts(cluster):
    with in_parts(BOTH, 3000, part_length=8), dask.config.set(scheduler=cluster):
        engine, blocks = rows()
        with engine.running():
            assert_right_product(blocks)
            with get_task_stream(cluster) as stream:
                assert_right_product(blocks)
            assert len(stream.data) == 2 * blocks.threads
