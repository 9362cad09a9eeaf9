"""Transposing a stored matrix in bounded memory, in time proportional to its size.

The entries are sorted by column, in at most 1,024 buckets at each level. As the columns' lengths
are known, buckets are whole numbers of panels, and two levels serve a million panels.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from bigridge.core import progress
from bigridge.core.block import Axis, Block
from bigridge.core.memory import MemoryBudget
from bigridge.engine.pipeline import map_in_order
from bigridge.engine.plan import ROW_OVERHEAD, cut, cut_by_windows, entry_bytes
from bigridge.engine.scratch import write_scratch
from bigridge.engine.sorting import ExternalSort, Part, Runs, record_type
from bigridge.engine.stages import Stage
from bigridge.engine.worker_pool import WorkerPool
from bigridge.kernels.transpose import count_by_panel, sort_by_column, sort_by_panel
from bigridge.store.container import ContainerWriter
from bigridge.store.matrix import MatrixReader, MatrixWriter

_PHASE = "Transposing"
# Sorting a panel writes all over it, which is fastest while it stays in the processor's cache.
_CACHED_PANEL_BYTES = 8_000_000
_MOST_CACHED_PANELS = 256
_MOST_BUCKETS = 1024
_WORKER_BYTES_PER_COLUMN = 4  # its bucket, at two levels


def transpose_bytes(shape: tuple[int, int]) -> int:
    """Workspace for `indptr` and each column's panel. All else fits in the block buffers."""
    return 12 * shape[1]


def write_columns(
    container: ContainerWriter, indptr: np.ndarray, budget: MemoryBudget, stage: Stage
) -> None:
    """Add the column-major copy, which has this indptr, to a store whose rows are written."""
    shape, dtype = container.description["shape"], np.dtype(container.description["dtype"])
    rows = MatrixReader.of_unfinished(container, shape[1])
    is_large = indptr[-1] * entry_bytes(dtype) > budget.block_bytes
    pool = WorkerPool.sharing([f"{rows.url}/zarr.json"], budget, stage) if is_large else None
    if pool and not pool.has_room(_WORKER_BYTES_PER_COLUMN * indptr.size):
        pool = None
    with stage.in_blocks("sort", (pool or budget).block_bytes) as (part, folder, block_bytes):
        panels = _Panels(rows, shape[0], indptr, dtype, block_bytes, folder)
        kept = part.state.setdefault("arrays", {})
        writer = MatrixWriter(container, Axis.COLUMNS, dtype, budget.threads, kept)
        _sort_rows(panels, pool, budget.threads, part)
        if pool is None:
            _on_threads(writer, panels, budget.threads, part)
        else:
            _on_workers(writer, panels, pool, part)
    writer.close(shape)


def _sort_rows(panels: "_Panels", pool: WorkerPool | None, threads: int, stage: Stage) -> None:
    left = range(stage.keep("sorted runs", int), len(panels.runs))
    if pool is None:
        sorts = map_in_order(panels.sort_rows, (range(i, i + 1) for i in left), threads)
    else:
        jobs = [
            partial(panels.sort_rows, left[x]) for x in pool.runs([pool.block_bytes] * len(left))
        ]
        sorts = pool.do("sort-rows", _PHASE, jobs)
    for done in sorts:
        with stage.step():
            stage.state["sorted runs"] = done
        if pool is None:
            progress.report(_PHASE, done / len(panels.runs) / 2)


def _on_threads(writer: MatrixWriter, panels: "_Panels", threads: int, stage: Stage) -> None:
    buckets = panels.buckets_from(writer.n_lines)
    # Closed on an error, so that no thread is still reading when the folder is removed.
    with closing(map_in_order(operator.call, panels.readers(buckets), threads)) as blocks:  # type: ignore[type-var]
        for bucket in buckets:
            with stage.step():
                while writer.n_lines < panels.edges[bucket + 1]:
                    writer.append(next(blocks))
                    progress.report(_PHASE, 0.5 + writer.nnz / max(panels.starts[-1], 1) / 2)


def _on_workers(writer: MatrixWriter, panels: "_Panels", pool: WorkerPool, stage: Stage) -> None:
    buckets, blank = panels.buckets_from(writer.n_lines), writer.part_from(0, 0)
    nbytes = np.diff(panels.starts[buckets.start :]) * entry_bytes(writer.dtype)
    jobs = [partial(_gather, panels, buckets[run], blank) for run in pool.runs(nbytes)]
    for part in pool.do("write-columns", "Writing columns", jobs):
        with stage.step():
            writer.join(part)


def _gather(panels: "_Panels", buckets: range, blank: MatrixWriter) -> MatrixWriter:
    part = blank.part_from(int(panels.edges[buckets[0]]), int(panels.starts[buckets[0]]))
    for read in panels.readers(buckets):
        part.append(read())
    return part


class _Panels:
    """Once every one of `runs` is sorted, `readers` give the blocks of columns.

    Bucket i has the columns from `edges[i]`, and the entries from `starts[i]`.
    """

    def __init__(
        self,
        rows: MatrixReader,
        n_rows: int,
        indptr: np.ndarray,
        dtype: np.dtype,
        block_bytes: int,
        folder: Path,
    ) -> None:
        self._rows, self._n_rows, self._indptr = rows, n_rows, folder / "indptr"
        write_scratch(self._indptr, indptr.data)  # so that a worker is sent nothing long
        size = entry_bytes(dtype)
        preferred = max(_CACHED_PANEL_BYTES, int(indptr[-1]) * size // _MOST_CACHED_PANELS)
        panel_bytes = min(preferred, -(-block_bytes // 2))
        edges_of = partial(_bucket_edges, self._indptr, size, panel_bytes)
        columns, run_length = range(indptr.size - 1), -(-panel_bytes // record_type(dtype).itemsize)
        self._sort = ExternalSort(folder, columns, dtype, edges_of, panel_bytes, run_length)
        self.edges, self.starts = self._sort.edges, indptr[self._sort.edges]
        self.runs = [run for run, _ in cut_by_windows(rows.indptr, n_rows, size, 2 * panel_bytes)]

    def buckets_from(self, column: int) -> range:
        return self._sort.buckets[np.searchsorted(self.edges, column) :]

    def sort_rows(self, numbers: range) -> int:
        """Sort these runs. Returns how many are then sorted, if those before them are."""
        for number in numbers:
            run, table = self.runs[number], self._sort.bucket_table
            block = self._rows.block(run.start, run.stop)
            counts = np.zeros(self.edges.size - 1, np.int64)
            count_by_panel(block.indices, table, counts)
            records = np.empty(block.indices.size, record_type(self._sort.dtype))
            sort_by_panel(*block.arrays, run.start, table, np.cumsum(counts) - counts, records)
            self._sort.write_run(number, counts, records)
            del block, records
        return numbers.stop

    def readers(self, buckets: range) -> Iterator[Callable[[], Block]]:
        for columns, parts in self._sort.panels(Runs(len(self.runs), self.starts), buckets):
            if len(columns) == 1 and parts:
                # A column may be too long for a panel, but it is in order as it comes.
                yield from (partial(self._part_of_column, x, is_last=x is parts[-1]) for x in parts)
            else:
                yield partial(self._gather, columns, parts)

    def _gather(self, columns: range, parts: list[Part]) -> Block:
        indptr = np.fromfile(self._indptr, np.int64, len(columns) + 1, offset=8 * columns.start)
        indptr -= indptr[0]
        indices, values = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], self._sort.dtype)
        block = Block(indptr.astype(np.int32), indices, values, self._n_rows)
        for read in parts:
            sort_by_column(read(), columns.start, indptr, indices, values)
        return block

    def _part_of_column(self, read: Part, *, is_last: bool) -> Block:
        records = read()
        indptr = [0, records.size] if is_last else [0]
        return Block(np.array(indptr, np.int32), records["index"], records["value"], self._n_rows)


def _bucket_edges(indptr_file: Path, size: int, panel_bytes: int, columns: range) -> np.ndarray:
    """Buckets of equally many panels. A column that is longer than a panel has its own."""
    indptr = np.asarray(np.memmap(indptr_file, np.int64, "r")[columns.start : columns.stop + 1])
    edges = {0}
    for run in cut(indptr, size, panel_bytes):
        last = run.stop - 1  # only this one can take the run past its size
        if (indptr[run.stop] - indptr[last]) * size + ROW_OVERHEAD > panel_bytes:
            edges.add(last)
        edges.add(run.stop)
    step = -(-(len(edges) - 1) // _MOST_BUCKETS)
    return columns.start + np.array([*sorted(edges)[:-1:step], len(columns)])
