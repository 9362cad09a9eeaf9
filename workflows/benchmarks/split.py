"""Fits whose factors or vectors exceed the memory limit, and what their passes cost on workers."""

import os
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dask.config
import numpy as np
import psutil
import scipy.sparse as sp
import zarr
from distributed import Client, get_task_stream
from sklearn.exceptions import ConvergenceWarning

import bigridge as br
from bigridge.core.block import Axis
from bigridge.core.memory import MemoryBudget
from bigridge.engine import vec
from bigridge.engine.engine import Engine
from bigridge.operators.products import gram_times
from data_generators import Ratings
from workflows.benchmarks.cluster import local_workers
from workflows.benchmarks.measuring import (
    Figure,
    Usage,
    agreement,
    in_fresh_process,
    peak,
    peak_resident_bytes,
)
from workflows.benchmarks.passes import WORKER_COUNTS
from workflows.benchmarks.residuals import ALLOWED_RESIDUAL, relative_residuals

TEN_MILLION_ROWS = Ratings(10_000_000, 50_000, 100_000_000)
RANK, FACTORS_LIMIT = 64, 1_500_000_000
_CHECKED_ROWS = 100_000


def factors(
    folder: Path, generator: Ratings = TEN_MILLION_ROWS, limit: int = FACTORS_LIMIT
) -> Iterator[Figure | str]:
    store, saved = folder / "ratings.zarr", folder / "completed.zarr"
    with _scratch_in(folder):
        generator.write(store)
    nbytes = 4 * RANK * (generator.rows + generator.columns)
    yield f"{generator.rows:,} × {generator.columns:,}, whose factors have {nbytes / 1e6:.0f} MB"
    yield peak("Fit and save", in_fresh_process(partial(_complete, store, saved, limit)), limit)
    first = br.open_zarr(store)[:_CHECKED_ROWS].to_scipy().tocoo()
    usage = in_fresh_process(partial(_use, saved, first.row, first.col, generator.rows, limit))
    yield peak("Load, predict, rank", usage, limit)

    def array(name: str, count: int, width: int = 1) -> np.ndarray:
        return np.reshape(zarr.open_array(saved / name, mode="r")[: count * width], (count, width))

    # From the saved arrays, by Zarr and NumPy alone.
    A, B = (
        array("row_factors_", first.shape[0], RANK),
        array("column_factors_", first.shape[1], RANK),
    )
    biases = array("row_bias_", len(A))[first.row] + array("column_bias_", len(B))[first.col]
    model = br.load_model(saved)
    fitted = model.mean_ + biases[:, 0] + np.sum(A[first.row] * B[first.col], axis=1)
    fitted = fitted.clip(*model.rating_range_)
    predicted = np.load(saved.with_suffix(".npy"))
    yield agreement("predict's error", np.abs(predicted - fitted).max(), 1e-4)
    # With more factors than a row has ratings, a fit is closer to them than the truth is.
    noise = np.std(first.data - generator.expected(first.row, first.col))
    yield agreement("training RMSE", np.sqrt(np.mean((first.data - fitted) ** 2)), round(noise, 2))


def _scratch_in(folder: Path) -> dask.config.set:
    return dask.config.set({"temporary-directory": str(folder)})


def _complete(store: Path, saved: Path, limit: int) -> None:
    with _scratch_in(store.parent), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        br.MatrixCompletion(RANK, alpha=1, max_iter=2, memory_limit=limit).fit(store).save(saved)


def _use(saved: Path, rows: np.ndarray, columns: np.ndarray, n_rows: int, limit: int) -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    model, rng = br.load_model(saved, memory_limit=limit), np.random.default_rng(0)
    np.save(saved.with_suffix(".npy"), model.predict(rows, columns))
    model.predict(rng.integers(n_rows, size=rows.size), columns)
    model.recommend(rng.integers(n_rows, size=1000))


class Shape(NamedTuple):
    """Of a matrix whose rows have equally many entries, in columns drawn evenly."""

    rows: int
    columns: int
    per_row: int

    def write(self, store: Path) -> None:
        rng, nnz = np.random.default_rng(0), self.rows * self.per_row
        entries = rng.standard_normal(nnz, np.float32), rng.integers(self.columns, size=nnz)
        X = sp.csr_array((*entries, np.arange(0, nnz + 1, self.per_row)), self[:2])
        X.sum_duplicates()
        y = X @ rng.standard_normal(self.columns, np.float32) + rng.normal(3, 1, self.rows)
        with _scratch_in(store.parent):
            br.to_zarr(store, X, y)


# The first has coefficients that exceed the limit alone. In the second, both dimensions are long.
LONG_VECTORS = Shape(200_000, 150_000_000, 100), Shape(15_000_000, 20_000_000, 3)
VECTORS_LIMIT, ALPHA = 10**9, 10.0
_ENOUGH, _MOST_PASSES = "20GB", 1.5  # for whole vectors, and times as many as those take


def vectors(
    folder: Path, shapes: tuple[Shape, ...] = LONG_VECTORS, limit: int = VECTORS_LIMIT
) -> Iterator[Figure | str]:
    """The client and each of two workers have this limit."""
    for shape in shapes:
        store, saved = (folder / f"{name}-{shape.columns}.zarr" for name in ("data", "model"))
        shape.write(store)
        sizes = " and ".join(f"{8 * length / 1e6:.0f} MB" for length in shape[:2])
        yield f"{shape.rows:,} × {shape.columns:,}, whose vectors have {sizes}"
        with _scratch_in(folder), local_workers(2, limit) as client:
            address = client.scheduler_info()["address"]
            usage = in_fresh_process(partial(_fit_on, address, store, saved, limit))
            yield peak("The client", usage, limit)
            largest = max(client.run(peak_resident_bytes).values())
            yield peak("The larger worker", Usage(usage.seconds, largest), limit)
            largest = client.run_on_scheduler(peak_resident_bytes)
            yield peak("The scheduler", Usage(usage.seconds, largest), limit)
        model = br.load_model(saved, memory_limit=limit)
        passes = model.convergence_.passes
        if 2 * shape.rows > shape.columns:
            whole = _passes_when_whole(store)
            measured = f"{passes / whole:.2f}× ({passes}, and {whole} when whole)"
            yield Figure("  passes", measured, f"≤ {_MOST_PASSES}×", passes <= _MOST_PASSES * whole)
        else:
            yield f"  {passes} passes"
        coef = np.asarray(zarr.open_array(saved / "coef_", mode="r"))
        alphas, intercepts = np.array([[ALPHA], [model.intercept_]])
        residuals = relative_residuals(store, alphas, coef[None], intercepts)
        yield agreement("residual", residuals.max(), ALLOWED_RESIDUAL)


def _fit_on(address: str, store: Path, saved: Path, limit: int) -> None:
    with _scratch_in(store.parent), Client(address, direct_to_workers=True):
        br.Ridge(ALPHA, memory_limit=limit).fit(store).save(saved)


def _passes_when_whole(store: Path) -> int:
    return br.Ridge(ALPHA, memory_limit=_ENOUGH).fit(store).convergence_.passes


COSTED = Shape(2_000_000, 2_500_000, 3)
_COSTED_BLOCK, _PASSES = 4_000_000, 3


def cost_on_workers(
    folder: Path, shape: Shape = COSTED, block_bytes: int = _COSTED_BLOCK
) -> Iterator[Figure | str]:
    """Traffic is what crosses the loopback interface, so nothing else may be using it."""
    shape.write(store := folder / "data.zarr")
    X, vector = br.open_zarr(store).to_scipy(), np.random.default_rng(0).normal(size=shape.rows)
    expected = X @ (X.T @ vector)
    for count in WORKER_COUNTS:
        with (
            dask.config.set({"bigridge.block-size": block_bytes}),
            _scratch_in(folder),
            local_workers(count) as client,
        ):
            engine = Engine(br.open_zarr(store)._source, MemoryBudget())
            engine.in_parts = tuple(Axis)
            with engine.running():
                blocks = engine.along(Axis.COLUMNS)
                blocks.reserve(0, "A pass")
                one_pass = partial(gram_times, blocks, engine.placed(Axis.ROWS, vector[None]), None)
                [found] = vec.whole(one_pass())
                yield f"{_cost(client, one_pass)}, {len(blocks.lazy_blocks)} blocks"
        yield agreement("error", np.abs(found - expected).max() / np.abs(expected).max(), 1e-12)


def _cost(client: Client, one_pass: Callable[[], object]) -> str:
    workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]

    def counters() -> np.ndarray:
        written = sum(each.io_counters().write_chars for each in (*workers, psutil.Process()))
        sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        return np.array([time.perf_counter(), written / 1e6, sent / 1e6])

    with get_task_stream(client) as stream:
        before = counters()
        for _ in range(_PASSES):
            one_pass()
        seconds, written, sent = (counters() - before) / _PASSES
    largest = max(worker.memory_info().rss for worker in workers)
    return (
        f"{f'{len(workers)} workers':<22}{seconds:.2f} s, {written:.0f} MB written, "
        f"{sent:.2f} MB sent, {len(stream.data) / _PASSES:.0f} tasks, "
        f"largest worker {largest / 1e6:.0f} MB"
    )
