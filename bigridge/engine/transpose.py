"""Transposing a stored matrix in bounded memory, in time proportional to its size.

Columns are cut into panels that fit in memory. Each block of rows is sorted by panel into a
scratch file; each panel then collects its part of every file and sorts that by column. Every
entry is written once and read once, however many panels there are.
"""

from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from bigridge.core import progress
from bigridge.core.block import Block
from bigridge.core.memory import MemoryBudget
from bigridge.engine.pipeline import map_in_order
from bigridge.engine.plan import cut, entry_bytes
from bigridge.engine.scratch import scratch_folder, write_scratch
from bigridge.kernels.transpose import count_by_panel, sort_by_column, sort_by_panel
from bigridge.store.matrix import MatrixReader

_PHASE = "Transposing"
# Sorting a panel writes all over it, which is fastest while it stays in the processor's cache.
_CACHED_PANEL_BYTES = 8_000_000
_MOST_CACHED_PANELS = 256
_ROWS_PLANNED_AT_ONCE = 2**20


def transpose_bytes(shape: tuple[int, int]) -> int:
    """Workspace for each column's offset and panel. All else fits in the block buffers."""
    return 12 * shape[1]


def column_blocks(
    rows: MatrixReader,
    n_rows: int,
    column_offsets: np.ndarray,
    dtype: np.dtype,
    budget: MemoryBudget,
) -> Generator[Block, None, None]:
    """The matrix's columns in order, with each column's rows in order.

    A column too long for a panel comes in several blocks, of which only the last ends the line.
    """
    record = np.dtype([("row", np.int32), ("column", np.int32), ("value", dtype)])
    size, nnz = entry_bytes(dtype), int(column_offsets[-1])
    preferred = max(_CACHED_PANEL_BYTES, nnz * size // _MOST_CACHED_PANELS)
    panel_bytes = min(preferred, -(-budget.block_bytes // 2))
    edges = _panel_edges(column_offsets, size, panel_bytes)
    numbers = np.arange(edges.size - 1, dtype=np.uint16 if edges.size < 2**16 else np.uint32)
    panel_of_column = np.repeat(numbers, np.diff(edges))

    def sort_rows(run: slice) -> Path:
        block = rows.block(run.start, run.stop)
        bounds = np.zeros(edges.size, np.int64)
        count_by_panel(block.indices, panel_of_column, bounds[1:])
        np.cumsum(bounds, out=bounds)
        records = np.empty(block.indices.size, record)
        sort_by_panel(*block.arrays, run.start, panel_of_column, bounds.copy(), records)
        path = folder / str(run.start)
        write_scratch(path, bounds.data, records.view(np.uint8).data)
        return path

    def read_records(path: Path, panel: int) -> np.ndarray:
        with path.open("rb") as file:
            file.seek(8 * panel)
            start, stop = np.frombuffer(file.read(16), np.int64)
            file.seek(8 * edges.size + start * record.itemsize)
            return np.frombuffer(file.read((stop - start) * record.itemsize), record, stop - start)

    def gather(panel: int) -> Block:
        offsets = column_offsets[edges[panel] : edges[panel + 1] + 1] - column_offsets[edges[panel]]
        indices, values = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], dtype)
        block = Block(offsets.astype(np.int32), indices, values, n_rows)
        for path in paths:
            sort_by_column(read_records(path, panel), edges[panel], offsets, indices, values)
        return block

    def part_of_column(panel: int, path: Path) -> Block:
        records = read_records(path, panel)
        offsets = [0, records.size] if path == paths[-1] else [0]
        return Block(np.array(offsets, np.int32), records["row"], records["value"], n_rows)

    def tasks() -> Iterator[Callable[[], Block]]:
        for panel, (first, stop) in enumerate(pairwise(edges)):
            if stop == first + 1:  # a single column, which is in order as it comes
                yield from (partial(part_of_column, panel, path) for path in paths)
            else:
                yield partial(gather, panel)
            progress.report(_PHASE, 0.5 + (panel + 1) / numbers.size / 2)

    with scratch_folder() as folder:
        runs = list(_row_runs(rows, n_rows, size, 2 * panel_bytes))
        paths: list[Path] = []
        for path in map_in_order(sort_rows, runs, budget.threads):
            paths.append(path)
            progress.report(_PHASE, len(paths) / len(runs) / 2)
        yield from map_in_order(lambda task: task(), tasks(), budget.threads)


def _row_runs(rows: MatrixReader, n_rows: int, size: int, run_bytes: int) -> Iterator[slice]:
    for first in range(0, n_rows, _ROWS_PLANNED_AT_ONCE):
        offsets = rows.offsets(first, min(first + _ROWS_PLANNED_AT_ONCE, n_rows))
        for run in cut(offsets, size, run_bytes):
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
