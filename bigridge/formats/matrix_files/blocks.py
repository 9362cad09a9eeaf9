"""From entries in any order to blocks of rows, in bounded memory."""

import operator
from collections.abc import Generator, Iterator

import numpy as np
import scipy.sparse as sp

from bigridge.core.block import Axis, Block, check_entries
from bigridge.core.memory import MemoryBudget
from bigridge.engine.plan import entry_bytes
from bigridge.engine.sorting import ExternalSort, record_type
from bigridge.engine.stages import Stage
from bigridge.formats.matrix_files.entries import Entries, FileMatrix, entries_at_once, spans

_MOST_BUCKETS = 4096
_BYTES_TO_SORT_AN_ENTRY = 80  # its parts, those joined, the order, and the sorted copy
_LARGEST_RUN = 4_000_000  # entries; sorting more at once only misses the processor's cache


def sorted_blocks(
    matrix: FileMatrix, budget: MemoryBudget, stage: Stage, number: int
) -> Generator[Block]:
    """Every row in order, with repeated entries added up. `number` names the file in the stage."""
    entries, step = matrix.entries, entries_at_once(budget)
    if matrix.order is not Axis.ROWS:
        entries = _sorted_by_row(matrix, budget, stage, number)
    else:
        entries = (part for whole in entries for part in _with_last_row_apart(whole))

    # A part's rows are in any order, but none comes before the last row of the part before it.
    waiting = [Entries(*(np.empty(0, dtype) for dtype in (np.int32, np.int32, matrix.dtype)))]
    done = count = 0
    last_row = -1
    for part in entries:
        if part.rows.size == 0:
            continue
        if (first_row := int(part.rows.min())) > last_row and 2 * count >= step:
            yield from _blocks(Entries.joined(waiting), range(done, first_row), matrix, step)
            waiting, done, count = [], first_row, 0
        waiting.append(part)
        count, last_row = count + part.rows.size, int(part.rows.max())
        purpose = f"{matrix.name}, row {last_row}: holding {count:,} entries"
        budget.require(_BYTES_TO_SORT_AN_ENTRY * (count - 3 * step), purpose)
    yield from _blocks(Entries.joined(waiting), range(done, matrix.shape[0]), matrix, step)


def _with_last_row_apart(entries: Entries) -> list[Entries]:
    """The last row may go on in the next part, so a block can end only before it."""
    start = np.searchsorted(entries.rows, entries.rows[-1]) if entries.rows.size else 0
    return [entries.pick(slice(start)), entries.pick(slice(start, None))]


def _blocks(entries: Entries, rows: range, matrix: FileMatrix, step: int) -> Iterator[Block]:
    if len(rows) > step:  # mostly empty, and too many for one block
        entries = entries.pick(np.argsort(entries.rows, kind="stable"))
        for span in spans(rows.start, rows.stop, step):
            inside = slice(*np.searchsorted(entries.rows, np.array([span.start, span.stop], "i4")))
            yield from _blocks(entries.pick(inside), range(span.start, span.stop), matrix, step)
        return
    width, places = matrix.shape[1], (entries.rows - rows.start, entries.columns)
    block = Block.from_scipy(sp.csr_array((entries.values, places), (len(rows), width)))
    # A sum of repeated entries can overflow.
    origin = (rows.start, 0)
    check_entries(*block.arrays, width=width, axis=Axis.ROWS, origin=origin, name=matrix.name)
    yield block


def _sorted_by_row(
    matrix: FileMatrix, budget: MemoryBudget, stage: Stage, number: int
) -> Iterator[Entries]:
    """Parts of at most a block's size, whose rows follow those of the part before."""
    step, record = entries_at_once(budget), record_type(matrix.dtype)
    run_length = max(step, min(budget.free // 2 // _BYTES_TO_SORT_AN_ENTRY, _LARGEST_RUN))
    rows, panel_bytes = range(matrix.shape[0]), step * entry_bytes(matrix.dtype) // 2
    with stage.in_blocks(f"sort-{number}", budget.block_bytes) as (sorting, folder, _):
        sort = ExternalSort(folder, rows, matrix.dtype, _even_edges, panel_bytes, run_length)
        records = (np.rec.fromarrays(part, record) for part in matrix.entries)
        runs = sorting.keep("runs", sort.write_runs, records)
        for rows, reads in sort.panels(runs, sort.buckets):
            parts = (Entries(x["key"], x["index"], x["value"]) for x in map(operator.call, reads))
            # One row may be of any length, which is checked as its parts come.
            yield from [Entries.joined(parts)] if reads and len(rows) > 1 else parts


def _even_edges(rows: range) -> np.ndarray:
    return np.array([*rows[:: -(-len(rows) // _MOST_BUCKETS)], rows.stop])
