"""Transposing a stored matrix in bounded memory, in time proportional to its size.

Columns are cut into panels that fit in memory. Each block of rows is sorted by panel into a
scratch file; each panel then collects its part of every file and sorts that by column. Every
entry is written once and read once, however many panels there are.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bigridge.core import progress
from bigridge.core.block import Block
from bigridge.core.memory import MemoryBudget
from bigridge.engine.pipeline import map_in_order
from bigridge.engine.plan import cut, entry_bytes, run_bytes
from bigridge.engine.scratch import scratch_folder, write_scratch
from bigridge.kernels.transpose import count_by_panel, sort_by_column, sort_by_panel
from bigridge.store.matrix import MatrixReader

_PHASE = "Transposing"
# Sorting a panel writes all over it, which is fastest while it stays in the processor's cache.
_CACHED_PANEL_BYTES = 8_000_000
_MOST_CACHED_PANELS = 256


def transpose_bytes(shape: tuple[int, int]) -> int:
    """Workspace for the offsets of the rows and the columns, and for each column's panel."""
    return 8 * shape[0] + 12 * shape[1]


def column_blocks(
    rows: MatrixReader,
    n_rows: int,
    column_offsets: np.ndarray,
    dtype: np.dtype,
    budget: MemoryBudget,
) -> Iterator[Block]:
    """The matrix's columns in order, with each column's rows in order."""
    record = np.dtype([("row", np.int32), ("column", np.int32), ("value", dtype)])
    size = entry_bytes(dtype)
    row_runs = cut(rows.offsets(0, n_rows), size, budget.block_bytes, budget.threads)
    preferred = max(_CACHED_PANEL_BYTES, int(column_offsets[-1]) * size // _MOST_CACHED_PANELS)
    panels = cut(column_offsets, size, min(budget.block_bytes, preferred), budget.threads)
    largest = max(run_bytes(column_offsets, panel, size) for panel in panels)
    budget.require(
        transpose_bytes((n_rows, column_offsets.size))
        + 16 * len(row_runs) * len(panels)
        + (2 * budget.threads + 2) * largest,
        "Transposing the matrix",
    )
    widths = [panel.stop - panel.start for panel in panels]
    panel_of_column = np.repeat(np.arange(len(panels), dtype=np.int32), widths)

    with scratch_folder() as folder:

        def spill(run: slice) -> tuple[Path, np.ndarray]:
            block = rows.block(run.start, run.stop)
            bounds = np.zeros(len(panels) + 1, np.int64)
            count_by_panel(block.indices, panel_of_column, bounds[1:])
            np.cumsum(bounds, out=bounds)
            records = np.empty(block.indices.size, record)
            sort_by_panel(*block.arrays, run.start, panel_of_column, bounds.copy(), records)
            write_scratch(folder / str(run.start), records.view(np.uint8).data)
            return folder / str(run.start), bounds

        def assemble(index: int) -> Block:
            panel = panels[index]
            offsets = column_offsets[panel.start : panel.stop + 1] - column_offsets[panel.start]
            indices, values = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], dtype)
            block = Block(offsets.astype(np.int32), indices, values, n_rows)
            for path, bounds in spills:
                start, stop = bounds[index : index + 2]
                if stop > start:
                    records = np.fromfile(
                        path, record, stop - start, offset=start * record.itemsize
                    )
                    sort_by_column(records, panel.start, offsets, indices, values)
            return block

        spills = []
        for spilled in map_in_order(spill, row_runs, budget.threads):
            spills.append(spilled)
            progress.report(_PHASE, len(spills) / len(row_runs) / 2)
        for done, block in enumerate(map_in_order(assemble, range(len(panels)), budget.threads)):
            yield block
            progress.report(_PHASE, 0.5 + (done + 1) / len(panels) / 2)
