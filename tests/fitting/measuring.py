"""The peak memory of a driver's stages, as tracemalloc sees it, and problems to measure."""

import gc
import tracemalloc
from dataclasses import dataclass
from threading import Event
from unittest import mock

import dask
import numpy as np
import pytest
import scipy.sparse as sp

from bigridge.core.blas import blas_threads_at_most
from bigridge.core.memory import MemoryBudget
from bigridge.engine.engine import Engine
from bigridge.engine.passes import Blocks
from bigridge.engine.sources import SparseSource
from bigridge.fitting.linear.problem import Regression, make_problem
from bigridge.operators.design import Options

SLACK = 300_000  # bytes, for Python's objects and the temporaries of small blocks
MOST_OVERSTATED = 2.5


@pytest.fixture(autouse=True)
def two_threads_and_small_blocks():
    with (
        dask.config.set({"num_workers": 2, "bigridge.block-size": "40kB"}),
        blas_threads_at_most(1),
    ):
        yield


@pytest.fixture(autouse=True)
def no_heartbeats(two_processes):
    """The tests' cluster has its scheduler in this process, where a message takes 260 kB."""
    paused, ended = Event(), Event()

    def pause():
        paused.set()
        ended.wait()

    two_processes.loop.add_callback(pause)
    paused.wait()
    yield
    ended.set()


@dataclass
class Stage:
    """From one reservation to the next."""

    stated: float
    peak: int = 0
    kept: int = 0  # at its end


def measure(work):
    """The stages of `work`. Their peaks count all that it has allocated, and not yet freed."""
    stages = [Stage(0)]
    reserve = Blocks.reserve

    def end_stage():
        stages[-1].kept, stages[-1].peak = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()

    def watched(blocks, nbytes, purpose, *, resident=True):
        # The heavy columns stay resident within the solver's reservation. No other block does.
        is_copy = purpose == "Copying columns"
        if not is_copy:
            end_stage()
            stages.append(Stage(nbytes))
        reserve(blocks, nbytes, purpose, resident=is_copy)

    work()  # The first run compiles and imports.
    gc.collect()
    with mock.patch.object(Blocks, "reserve", watched):
        tracemalloc.start()
        try:
            result = work()
            end_stage()
            del result
        finally:
            tracemalloc.stop()
    return stages[1:] or stages  # Work that reserves nothing is one stage.


def highest(stages):
    return max(stage.peak for stage in stages)


def assert_covers(stated, measured):
    assert measured <= stated + SLACK, f"The formula understates: {stated:,} for {measured:,}."


def assert_matches(stated, measured):
    assert measured > 5 * SLACK, "The problem is too small to tell."
    assert_covers(stated, measured)
    assert stated <= MOST_OVERSTATED * measured, "The formula overstates."


def matrix_for(shape, nnz=20_000):
    rng = np.random.default_rng(0)
    positions = np.divmod(rng.choice(np.prod(shape), nnz, replace=False), shape[1])
    return sp.csr_array((rng.random(nnz), tuple(np.int32(positions))), shape)


def engine_for(shape, nnz=20_000):
    return Engine(SparseSource(matrix_for(shape, nnz)), MemoryBudget("2GB"))


def regression_for(engine, n_targets=1, *, weighted=False, **options):
    rng = np.random.default_rng(1)
    n_rows = engine.shape[0]
    weights = rng.uniform(1, 2, n_rows) if weighted else None
    y = rng.standard_normal((n_rows, n_targets))
    return Regression(y, weights, Options(fit_intercept=True, **options))


def problem_for(shape, n_targets=1, nnz=20_000, **options):
    engine = engine_for(shape, nnz)
    return make_problem(engine, regression_for(engine, n_targets, **options))
