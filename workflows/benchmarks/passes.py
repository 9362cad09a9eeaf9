"""One pass, X Xᵀv over a wide store: its speed on threads, and its cost on workers."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from dask.system import CPU_COUNT
from distributed import Client, get_task_stream

import bigridge as br
from bigridge.core.block import Axis
from bigridge.core.memory import MemoryBudget
from bigridge.engine.engine import Engine
from bigridge.engine.passes import Blocks
from bigridge.fitting import workspace
from bigridge.operators.products import gram_times
from workflows.benchmarks.cluster import local_workers
from workflows.benchmarks.measuring import MEMORY_LIMIT, Figure, agreement, timed
from workflows.benchmarks.speed import Workload

WORKER_COUNTS = (1, 2, 8)
_PASSES = 10  # for each repeat


def _columns(store: Path, *, resident: bool) -> Blocks:
    blocks = Engine(br.open_zarr(store)._source, MemoryBudget(2 * MEMORY_LIMIT)).along(Axis.COLUMNS)
    blocks.reserve(workspace.tiles(blocks, 8), "A pass", resident=resident)
    return blocks


def _vectors(workload: Workload, count: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((count, len(workload.y)))


def _product_error(workload: Workload, vectors: np.ndarray, found: np.ndarray) -> Figure:
    expected = (workload.X @ (workload.X.T @ vectors.T)).T
    return agreement("error", np.abs(found - expected).max() / np.abs(expected).max(), 1e-12)


def streaming(workload: Workload) -> Iterator[Figure | str]:
    """Reading alone is the same pass, on as many threads, with a kernel that does nothing."""
    store, vector = workload.stored(), _vectors(workload, 1)
    held, streamed = _columns(store, resident=True), _columns(store, resident=False)
    passes: list[Callable[[], np.ndarray]] = [
        partial(gram_times, streamed, vector, None),
        partial(streamed.sum, "read", lambda block, total: None, (1,)),
        partial(gram_times, held, vector, None),
    ]
    for origin, prepare in (("cached", lambda: None), ("cold", partial(_drop_from_cache, store))):
        both, reading, computing = _medians(passes, _PASSES * workload.repeats, prepare)
        ratio = both / max(reading, computing)
        times = f"{1e3 * both:.0f} ms; read {1e3 * reading:.0f}, compute {1e3 * computing:.0f}"
        yield Figure(f"Streamed, {origin}", f"{ratio:.2f}× ({times})", "≤ 1.3×", ratio <= 1.3)
    yield _product_error(workload, vector, passes[0]())


def _medians(works: list[Callable[[], np.ndarray]], repeats: int, prepare: Callable) -> np.ndarray:
    """Taken in turns, so that a slow spell of the machine falls on all alike."""

    def seconds(work: Callable[[], np.ndarray]) -> float:
        prepare()
        return timed(work)[0]

    return np.median([[seconds(work) for work in works] for _ in range(repeats)], axis=0)


def _drop_from_cache(store: Path) -> None:
    os.sync()
    for path in filter(Path.is_file, store.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bandwidth(workload: Workload) -> Iterator[Figure | str]:
    X, blocks = workload.X, _columns(workload.stored(), resident=True)
    matrix_bytes = X.data.nbytes + 4 * (X.nnz + X.shape[1])
    parts = np.ones((CPU_COUNT, 4 * matrix_bytes // 8 // CPU_COUNT))
    with ThreadPoolExecutor(CPU_COUNT) as threads:
        seconds, _ = timed(lambda: list(threads.map(np.max, parts)), _PASSES)
    yield f"Memory, read in order {parts.nbytes / seconds / 1e9:.1f} GB/s"
    for count in (1, 8):
        vectors = _vectors(workload, count)
        seconds, found = timed(partial(gram_times, blocks, vectors, None), _PASSES)
        # Each nonzero loads its row of the input, and loads and stores its row of the output.
        in_order, scattered = np.array([matrix_bytes, 3 * 8 * count * X.nnz]) / seconds / 1e9
        yield (
            f"A pass with {count:<10}{1e3 * seconds:.0f} ms: {in_order:.1f} GB/s of matrix, "
            f"{scattered:.1f} GB/s of vectors out of order"
        )
        yield _product_error(workload, vectors, found)


def cost_on_workers(workload: Workload) -> Iterator[Figure | str]:
    """Traffic is what crosses the loopback interface, so nothing else may be using it."""
    store, vector = workload.stored(), _vectors(workload, 1)
    on_disk = sum(path.stat().st_size for path in (store / "X_csc").rglob("*") if path.is_file())
    yield f"The vector is {vector.nbytes / 1e6:.1f} MB, the columns {on_disk / 1e6:.0f} MB on disk."
    for count in WORKER_COUNTS:
        with local_workers(count) as client:
            for resident in (False, True):
                yield _cost(client, _columns(store, resident=resident), vector, resident)
            found = gram_times(_columns(store, resident=False), vector, None)
        yield _product_error(workload, vector, found)


def _cost(client: Client, blocks: Blocks, vector: np.ndarray, resident: bool) -> str:
    workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]

    def counters() -> np.ndarray:
        read = sum(worker.io_counters().read_chars for worker in workers)
        sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        return np.array([time.perf_counter(), read / 1e6, sent / vector.nbytes])

    gram_times(blocks, vector, None)
    with get_task_stream(client) as stream:
        before = counters()
        for _ in range(_PASSES):
            gram_times(blocks, vector, None)
        seconds, read, sent = (counters() - before) / _PASSES
    largest = max(worker.memory_info().rss for worker in workers)
    blocks.close()
    name = f"{len(workers)} {'holding' if resident else 'streaming'}"
    return (
        f"{name:<22}{1e3 * seconds:.0f} ms, {read:.0f} MB read, {sent:.1f} vectors sent, "
        f"{len(stream.data) / _PASSES:.1f} tasks, largest worker {largest / 1e6:.0f} MB"
    )
