"""Transposing a stored matrix in bounded memory, in time proportional to its size.

Columns are cut into panels that fit in memory, and those are grouped into at most 1,024 buckets.
Each block of rows is sorted by bucket into a scratch file. A bucket of one panel then collects its
part of every file, and sorts that by column. A larger bucket is first split in the same way. So
reads stay long however large the matrix is, and two levels serve a million panels.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from bigridge.core import progress
from bigridge.core.block import Axis, Block
from bigridge.core.memory import MemoryBudget
from bigridge.engine.pipeline import map_in_order
from bigridge.engine.plan import cut, entry_bytes
from bigridge.engine.scratch import write_scratch
from bigridge.engine.stages import Stage
from bigridge.engine.worker_pool import WorkerPool
from bigridge.kernels.transpose import count_by_panel, sort_by_column, sort_by_panel
from bigridge.store.container import ContainerWriter
from bigridge.store.matrix import MatrixReader, MatrixWriter

_Part = Callable[[], np.ndarray]  # reads a bucket's records in one file

_PHASE = "Transposing"
# Sorting a panel writes all over it, which is fastest while it stays in the processor's cache.
_CACHED_PANEL_BYTES = 8_000_000
_MOST_CACHED_PANELS = 256
_MOST_BUCKETS = 1024
_WORKER_BYTES_PER_COLUMN = 4  # its bucket, at two levels
_ROWS_PLANNED_AT_ONCE = 2**20


def transpose_bytes(shape: tuple[int, int]) -> int:
    """Workspace for each column's offset and panel. All else fits in the block buffers."""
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
        with part.step():
            kept = part.state.setdefault("arrays", {})
            writer = MatrixWriter(container, Axis.COLUMNS, dtype, budget.threads, kept)
        if pool is None:
            _on_threads(writer, panels, budget.threads, part)
        else:
            _on_workers(writer, panels, pool, part)
    writer.close(shape)


def _on_threads(writer: MatrixWriter, panels: "_Panels", threads: int, stage: Stage) -> None:
    first = stage.keep("sorted runs", int)
    sorts = map_in_order(panels.sort_rows, panels.runs[first:], threads)
    for done, _ in enumerate(sorts, first + 1):
        with stage.step():
            stage.state["sorted runs"] = done
        progress.report(_PHASE, done / len(panels.runs) / 2)
    buckets = panels.buckets_from(writer.n_lines)
    # Closed on an error, so that no thread is still reading when the folder is removed.
    with closing(map_in_order(operator.call, panels.readers(buckets), threads)) as blocks:  # type: ignore[type-var]
        for bucket in buckets:
            with stage.step():
                while writer.n_lines < panels.edges[bucket + 1]:
                    writer.append(next(blocks))
                    progress.report(_PHASE, 0.5 + writer.nnz / max(panels.starts[-1], 1) / 2)


def _on_workers(writer: MatrixWriter, panels: "_Panels", pool: WorkerPool, stage: Stage) -> None:
    first = stage.keep("sorted runs", int)
    runs = panels.runs[first:]
    shares = pool.runs([pool.block_bytes] * len(runs))
    sorts = [partial(_sort, panels, runs[share]) for share in shares]
    for _, share in zip(pool.do("sort-rows", _PHASE, sorts), shares, strict=True):
        with stage.step():
            stage.state["sorted runs"] = first + share.stop
    buckets, blank = panels.buckets_from(writer.n_lines), writer.part_from(0, 0)
    nbytes = np.diff(panels.starts[buckets.start :]) * entry_bytes(writer.dtype)
    jobs = [partial(_gather, panels, buckets[share], blank) for share in pool.runs(nbytes)]
    for part in pool.do("write-columns", "Writing columns", jobs):
        with stage.step():
            writer.join(part)


def _sort(panels: "_Panels", runs: list[slice]) -> None:
    for run in runs:
        panels.sort_rows(run)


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
        self._rows, self._n_rows, self._folder = rows, n_rows, folder
        self._record = np.dtype([("row", np.int32), ("column", np.int32), ("value", dtype)])
        size = entry_bytes(dtype)
        preferred = max(_CACHED_PANEL_BYTES, int(indptr[-1]) * size // _MOST_CACHED_PANELS)
        panel_bytes = min(preferred, -(-block_bytes // 2))
        self._buckets = _buckets_of(_panel_edges(indptr, size, panel_bytes))
        self._batch = -(-panel_bytes // self._record.itemsize)
        self.edges = _edges_of(self._buckets)
        self.starts = indptr[self.edges]
        write_scratch(folder / "indptr", indptr.data)  # so that a worker is sent nothing long
        self.runs = list(_row_runs(rows, n_rows, size, 2 * panel_bytes))

    @cached_property
    def _bucket_of_column(self) -> np.ndarray:
        return _numbered(self.edges)

    def buckets_from(self, column: int) -> range:
        return range(np.searchsorted(self.edges, column), self.edges.size - 1)

    def sort_rows(self, run: slice) -> None:
        block = self._rows.block(run.start, run.stop)
        counts = np.zeros(self.edges.size - 1, np.int64)
        count_by_panel(block.indices, self._bucket_of_column, counts)
        cursors = np.cumsum(counts) - counts
        records = np.empty(block.indices.size, self._record)
        sort_by_panel(*block.arrays, run.start, self._bucket_of_column, cursors, records)
        _write_run(self._folder / str(run.start), counts, records)

    def readers(self, buckets: range) -> Iterator[Callable[[], Block]]:
        files = [self._folder / str(run.start) for run in self.runs]
        for number in buckets:
            yield from self._readers(self._buckets[number], files, number)

    def _readers(
        self, panels: np.ndarray, files: list[Path], number: int
    ) -> Iterator[Callable[[], Block]]:
        """For the bucket that has these edges of panels, and this number in the files."""
        parts: list[_Part] = [partial(self._records, file, number) for file in files]
        if panels.size > 2:
            buckets = _buckets_of(panels)
            files = list(self._split(parts, _edges_of(buckets)))
            for inner, bucket in enumerate(buckets):
                yield from self._readers(bucket, files, inner)
        elif panels[1] == panels[0] + 1:
            # A column may be too long for a panel, but it is in order as it comes.
            yield from (partial(self._part_of_column, x, is_last=x is parts[-1]) for x in parts)
        else:
            yield partial(self._gather, parts, *panels)

    def _split(self, parts: list[_Part], edges: np.ndarray) -> Iterator[Path]:
        """Write a bucket's records again, a batch to a file, sorted by these smaller buckets."""
        bucket_of_column = _numbered(edges)
        for number, records in enumerate(_in_batches((read() for read in parts), self._batch)):
            keys = bucket_of_column[records["column"] - edges[0]]
            counts = np.bincount(keys, minlength=edges.size - 1)
            file = self._folder / f"{edges[0]}-{edges[-1]}-{number}"
            _write_run(file, counts, records[np.argsort(keys, kind="stable")])
            yield file

    def _records(self, path: Path, bucket: int) -> np.ndarray:
        with path.open("rb") as file:
            file.seek(8 * bucket)
            start, stop = np.frombuffer(file.read(16), np.int64)
            file.seek(start)
            count = (stop - start) // self._record.itemsize  # A file that was cut short then fails.
            return np.frombuffer(file.read(stop - start), self._record, count)

    def _gather(self, parts: list[_Part], first: int, stop: int) -> Block:
        indptr = np.fromfile(self._folder / "indptr", np.int64, stop + 1 - first, offset=8 * first)
        indptr -= indptr[0]
        indices = np.empty(indptr[-1], np.int32)
        values = np.empty(indptr[-1], self._record["value"])
        block = Block(indptr.astype(np.int32), indices, values, self._n_rows)
        for read in parts:
            sort_by_column(read(), first, indptr, indices, values)
        return block

    def _part_of_column(self, read: _Part, *, is_last: bool) -> Block:
        records = read()
        indptr = [0, records.size] if is_last else [0]
        return Block(np.array(indptr, np.int32), records["row"], records["value"], self._n_rows)


def _write_run(path: Path, counts: np.ndarray, records: np.ndarray) -> None:
    """The offset in bytes at which each bucket starts and the last ends, and then the records."""
    offsets = 8 * (counts.size + 1) + records.itemsize * np.append(0, np.cumsum(counts))
    write_scratch(path, offsets.data, records.view(np.uint8).data)


def _buckets_of(panels: np.ndarray) -> list[np.ndarray]:
    """The edges of each bucket's panels."""
    step = -(-(panels.size - 1) // _MOST_BUCKETS)
    return [panels[first : first + step + 1] for first in range(0, panels.size - 1, step)]


def _edges_of(buckets: list[np.ndarray]) -> np.ndarray:
    return np.array([buckets[0][0], *(panels[-1] for panels in buckets)])


def _numbered(edges: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(edges.size - 1, dtype=np.uint16), np.diff(edges))


def _in_batches(arrays: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """Their items in order, `size` at a time. The last batch has the rest, which may be none."""
    waiting: list[np.ndarray] = []
    room = size
    for array in arrays:
        while array.size >= room:
            yield np.concatenate([*waiting, array[:room]])
            array, waiting, room = array[room:], [], size
        waiting.append(array)
        room -= array.size
    yield np.concatenate(waiting)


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
