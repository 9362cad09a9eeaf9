"""From entries in any order to blocks of rows, in bounded memory.

Matrix files and logs both come this way. A log's values are records, with a time.
"""

import operator
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from bigridge.core.block import Axis, Block, check_entries
from bigridge.core.memory import MemoryBudget
from bigridge.engine.plan import entry_bytes
from bigridge.engine.sorting import ExternalSort, Runs, record_type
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
    rows = range(matrix.shape[0])
    for some, part in whole_rows(entries, rows, matrix.dtype, step, matrix.name, budget):
        yield as_block(part, some, matrix.shape[1], matrix.name)


def whole_rows(
    entries: Iterable[Entries],
    rows: range,
    dtype: np.dtype,
    step: int,
    name: str,
    budget: MemoryBudget,
) -> Iterator[tuple[range, Entries]]:
    """Runs of the rows, each with all of its entries, of which there are about `step`.

    A part's rows are in any order, but none comes before the last row of the part before it.
    """
    waiting = [Entries(*(np.empty(0, kind) for kind in (np.int32, np.int32, dtype)))]
    done, count, last_row = rows.start, 0, -1
    for part in entries:
        if part.rows.size == 0:
            continue
        if (first_row := int(part.rows.min())) > last_row and 2 * count >= step:
            yield from _short_runs(Entries.joined(waiting), range(done, first_row), step)
            waiting, done, count = [], first_row, 0
        waiting.append(part)
        count, last_row = count + part.rows.size, int(part.rows.max())
        purpose = f"{name}, row {last_row}: holding {count:,} entries"
        budget.require(_BYTES_TO_SORT_AN_ENTRY * (count - 3 * step), purpose)
    yield from _short_runs(Entries.joined(waiting), range(done, rows.stop), step)


def _with_last_row_apart(entries: Entries) -> list[Entries]:
    """The last row may go on in the next part, so a block can end only before it."""
    start = np.searchsorted(entries.rows, entries.rows[-1]) if entries.rows.size else 0
    return [entries.pick(slice(start)), entries.pick(slice(start, None))]


def _short_runs(entries: Entries, rows: range, step: int) -> Iterator[tuple[range, Entries]]:
    """Rows that are mostly empty may be too many for one block."""
    if len(rows) <= step:
        yield rows, entries
        return
    entries = entries.pick(np.argsort(entries.rows, kind="stable"))
    for span in spans(rows.start, rows.stop, step):
        inside = slice(*np.searchsorted(entries.rows, np.array([span.start, span.stop], "i4")))
        yield range(span.start, span.stop), entries.pick(inside)


def as_block(entries: Entries, rows: range, width: int, name: str) -> Block:
    """With sorted indices, and repeated entries added up."""
    places = entries.rows - rows.start, entries.columns
    block = Block.from_scipy(sp.csr_array((entries.values, places), (len(rows), width)))
    # A sum of repeated entries can overflow.
    check_entries(*block.arrays, width=width, axis=Axis.ROWS, origin=(rows.start, 0), name=name)
    return block


def _sorted_by_row(
    matrix: FileMatrix, budget: MemoryBudget, stage: Stage, number: int
) -> Iterator[Entries]:
    step, record = entries_at_once(budget), record_type(matrix.dtype)
    run_length = max(step, min(budget.free // 2 // _BYTES_TO_SORT_AN_ENTRY, _LARGEST_RUN))
    with stage.in_blocks(f"sort-{number}", budget.block_bytes) as (sorting, folder, _):
        sort = row_sort(folder, matrix.shape[0], matrix.dtype, step, run_length)
        records = (np.rec.fromarrays(part, record) for part in matrix.entries)
        yield from sorted_entries(
            sort, sorting.keep("runs", sort.write_runs, records), sort.buckets
        )


def row_sort(
    folder: Path, n_rows: int, dtype: np.dtype, step: int, run_length: int
) -> ExternalSort:
    """A panel of several rows has at most `step` entries."""
    panel_bytes = step * entry_bytes(dtype) // 2
    return ExternalSort(folder, range(n_rows), dtype, _even_edges, panel_bytes, run_length)


def sorted_entries(sort: ExternalSort, runs: Runs, buckets: range) -> Iterator[Entries]:
    """Parts whose rows follow those of the part before."""
    for rows, reads in sort.panels(runs, buckets):
        parts = (Entries(x["key"], x["index"], x["value"]) for x in map(operator.call, reads))
        # One row may be of any length, which is checked as its parts come.
        yield from [Entries.joined(parts)] if reads and len(rows) > 1 else parts


def _even_edges(rows: range) -> np.ndarray:
    return np.array([*rows[:: -(-len(rows) // _MOST_BUCKETS)], rows.stop])
