"""Transposing a stored matrix in bounded memory, in time proportional to its size.

Columns are cut into panels that fit in memory. Each block of rows is sorted by panel into a
scratch file; each panel then collects its part of every file and sorts that by column. Every
entry is written once and read once, however many panels there are.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from bigridge.core import progress
from bigridge.core.block import Block
from bigridge.core.memory import MemoryBudget
from bigridge.engine.pipeline import map_in_order
from bigridge.engine.plan import cut, entry_bytes
from bigridge.engine.scratch import scratch_folder, write_scratch
from bigridge.engine.worker_pool import WorkerPool
from bigridge.kernels.transpose import count_by_panel, sort_by_column, sort_by_panel
from bigridge.store.matrix import MatrixReader, MatrixWriter

_PHASE = "Transposing"
# Sorting a panel writes all over it, which is fastest while it stays in the processor's cache.
_CACHED_PANEL_BYTES = 8_000_000
_MOST_CACHED_PANELS = 256
_WORKER_BYTES_PER_COLUMN = 4  # its panel
_ROWS_PLANNED_AT_ONCE = 2**20


def transpose_bytes(shape: tuple[int, int]) -> int:
    """Workspace for each column's offset and panel. All else fits in the block buffers."""
    return 12 * shape[1]


def write_columns(
    writer: MatrixWriter,
    rows: MatrixReader,
    n_rows: int,
    column_offsets: np.ndarray,
    budget: MemoryBudget,
) -> None:
    """Append the matrix's columns in order, with each column's rows in order."""
    with scratch_folder() as folder:
        is_large = column_offsets[-1] * entry_bytes(writer.dtype) > budget.block_bytes
        pool = WorkerPool.sharing(folder, [f"{rows.url}/zarr.json"], budget) if is_large else None
        if pool and not pool.has_room(_WORKER_BYTES_PER_COLUMN * column_offsets.size):
            pool = None
        block_bytes = (pool.budget if pool else budget).block_bytes
        panels = _Panels(rows, n_rows, column_offsets, writer.dtype, block_bytes, folder)
        if pool is None:
            _on_threads(writer, panels, budget.threads)
        else:
            _on_workers(writer, panels, pool)


def _on_threads(writer: MatrixWriter, panels: "_Panels", threads: int) -> None:
    for done, _ in enumerate(map_in_order(panels.sort_rows, panels.runs, threads), 1):
        progress.report(_PHASE, done / len(panels.runs) / 2)
    readers = panels.readers(range(panels.edges.size - 1))
    # Closed on an error, so that no thread is still reading when the folder is removed.
    with closing(map_in_order(operator.call, readers, threads)) as blocks:  # type: ignore[type-var]
        for block in blocks:
            writer.append(block)
            progress.report(_PHASE, 0.5 + writer.nnz / max(panels.starts[-1], 1) / 2)


def _on_workers(writer: MatrixWriter, panels: "_Panels", pool: WorkerPool) -> None:
    shares = pool.runs([1] * len(panels.runs))
    pool.do("sort-rows", _PHASE, [partial(_sort, panels, panels.runs[own]) for own in shares])
    starts, jobs = panels.starts, []
    for own in pool.runs(np.diff(starts)):
        part = writer.part_from(int(panels.edges[own.start]), int(starts[own.start]))
        jobs.append(partial(_gather, panels, range(own.start, own.stop), part))
    for part in pool.do("write-columns", "Writing columns", jobs):
        writer.join(part)


def _sort(panels: "_Panels", runs: list[slice]) -> None:
    for run in runs:
        panels.sort_rows(run)


def _gather(panels: "_Panels", numbers: range, part: MatrixWriter) -> MatrixWriter:
    for read in panels.readers(numbers):
        part.append(read())
    return part


class _Panels:
    """Once every one of `runs` is sorted, `readers` give the blocks of columns."""

    def __init__(
        self,
        rows: MatrixReader,
        n_rows: int,
        indptr: np.ndarray,
        dtype: np.dtype,
        block_bytes: int,
        folder: Path,
    ) -> None:
        self._rows, self._n_rows, self._folder = rows, n_rows, folder
        self._record = np.dtype([("row", np.int32), ("column", np.int32), ("value", dtype)])
        size = entry_bytes(dtype)
        preferred = max(_CACHED_PANEL_BYTES, int(indptr[-1]) * size // _MOST_CACHED_PANELS)
        panel_bytes = min(preferred, -(-block_bytes // 2))
        self.edges = _panel_edges(indptr, size, panel_bytes)
        self.starts = indptr[self.edges]
        write_scratch(folder / "indptr", indptr.data)  # so that a worker is sent nothing long
        self.runs = list(_row_runs(rows, n_rows, size, 2 * panel_bytes))

    @cached_property
    def _panel_of_column(self) -> np.ndarray:
        count = self.edges.size - 1
        numbers = np.arange(count, dtype=np.uint16 if count < 2**16 else np.uint32)
        return np.repeat(numbers, np.diff(self.edges))

    def sort_rows(self, run: slice) -> None:
        block = self._rows.block(run.start, run.stop)
        bounds = np.zeros(self.edges.size, np.int64)
        count_by_panel(block.indices, self._panel_of_column, bounds[1:])
        np.cumsum(bounds, out=bounds)
        records = np.empty(block.indices.size, self._record)
        sort_by_panel(*block.arrays, run.start, self._panel_of_column, bounds.copy(), records)
        write_scratch(self._folder / str(run.start), bounds.data, records.view(np.uint8).data)

    def readers(self, panels: range) -> Iterator[Callable[[], Block]]:
        """A column too long for a panel comes in several blocks, of which the last ends it."""
        for panel in panels:
            if self.edges[panel + 1] == self.edges[panel] + 1:  # it is in order as it comes
                yield from (partial(self._part_of_column, panel, run) for run in self.runs)
            else:
                yield partial(self._gather, panel)

    def _records(self, run: slice, panel: int) -> np.ndarray:
        size = self._record.itemsize
        with (self._folder / str(run.start)).open("rb") as file:
            file.seek(8 * panel)
            start, stop = np.frombuffer(file.read(16), np.int64)
            file.seek(8 * self.edges.size + start * size)
            return np.frombuffer(file.read((stop - start) * size), self._record, stop - start)

    def _gather(self, panel: int) -> Block:
        first, stop = self.edges[panel : panel + 2]
        indptr = np.fromfile(self._folder / "indptr", np.int64, stop + 1 - first, offset=8 * first)
        indptr -= indptr[0]
        indices = np.empty(indptr[-1], np.int32)
        values = np.empty(indptr[-1], self._record["value"])
        block = Block(indptr.astype(np.int32), indices, values, self._n_rows)
        for run in self.runs:
            sort_by_column(self._records(run, panel), first, indptr, indices, values)
        return block

    def _part_of_column(self, panel: int, run: slice) -> Block:
        records = self._records(run, panel)
        indptr = [0, records.size] if run is self.runs[-1] else [0]
        return Block(np.array(indptr, np.int32), records["row"], records["value"], self._n_rows)


def _row_runs(rows: MatrixReader, n_rows: int, size: int, run_bytes: int) -> Iterator[slice]:
    for first in range(0, n_rows, _ROWS_PLANNED_AT_ONCE):
        indptr = rows.indptr(first, min(first + _ROWS_PLANNED_AT_ONCE, n_rows))
        for run in cut(indptr, size, run_bytes):
            yield slice(first + run.start, first + run.stop)


def _panel_edges(column_offsets: np.ndarray, size: int, panel_bytes: int) -> np.ndarray:
    """The columns at which panels begin and end. One longer than a panel has its own."""
    edges = {0}
    for run in cut(column_offsets, size, panel_bytes):
        last = run.stop - 1  # only this one can take the run past its size
        if (column_offsets[run.stop] - column_offsets[last]) * size > panel_bytes:
            edges.add(last)
        edges.add(run.stop)
    return np.array(sorted(edges))
