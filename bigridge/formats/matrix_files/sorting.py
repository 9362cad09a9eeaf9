"""From entries in any order to blocks of rows, in bounded memory.

Rows are dealt into buckets of consecutive numbers. Each run of entries is sorted by bucket into a
scratch file, and a block then collects its buckets from every file. A bucket too large for a block
is sorted again in the same way.
"""

from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from bigridge.core.block import Axis, Block, check_entries
from bigridge.core.memory import MemoryBudget
from bigridge.engine.scratch import scratch_folder, write_scratch
from bigridge.formats.matrix_files.entries import Entries, FileMatrix, entries_at_once, spans

_MOST_BUCKETS = 4096
_BYTES_TO_SORT_AN_ENTRY = 80  # its parts, those joined, the order, and the sorted copy
_LARGEST_RUN = 4_000_000  # entries; sorting more at once only misses the processor's cache


def sorted_blocks(matrix: FileMatrix, budget: MemoryBudget) -> Generator[Block]:
    """Every row in order, with repeated entries added up."""
    entries, step = matrix.entries, entries_at_once(budget)
    if matrix.order is not Axis.ROWS:
        entries = _by_bucket(entries, range(matrix.shape[0]), matrix.dtype, budget)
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


def _by_bucket(
    entries: Iterable[Entries], rows: range, dtype: np.dtype, budget: MemoryBudget
) -> Iterator[Entries]:
    """Parts of about a block's size, whose rows follow those of the part before."""
    if len(rows) == 1:
        yield from entries
        return
    step, height = entries_at_once(budget), -(-len(rows) // _MOST_BUCKETS)
    totals = np.zeros(_MOST_BUCKETS + 1, np.int64)  # entries before each bucket
    run_length = max(step, min(budget.free // 2 // _BYTES_TO_SORT_AN_ENTRY, _LARGEST_RUN))

    def read(path: Path, first: int, stop: int) -> Iterator[Entries]:
        with path.open("rb") as file:
            file.seek(8 * first)
            low, high = np.fromfile(file, np.int64, stop - first + 1)[[0, -1]]
            for span in spans(low, high, step):
                file.seek(totals.nbytes + span.start * record.itemsize)
                records = np.fromfile(file, record, span.stop - span.start)
                yield Entries(*(records[name] for name in Entries._fields))

    record = np.dtype(list(zip(Entries._fields, (np.int32, np.int32, dtype), strict=True)))
    with scratch_folder() as folder:
        paths: list[Path] = []
        for run in _runs(entries, run_length):
            paths.append(folder / str(len(paths)))
            totals += _write_run(paths[-1], run, (run.rows - rows.start) // height, record)
            del run
        first = 0
        while totals[first] < totals[-1]:
            fitting = int(np.searchsorted(totals, totals[first] + step, side="right")) - 1
            stop = max(fitting, first + 1)
            parts = (part for path in paths for part in read(path, first, stop))
            if fitting == first:
                yield from _by_bucket(parts, rows[first * height : stop * height], dtype, budget)
            elif totals[stop] > totals[first]:
                yield Entries.joined(parts)
            first = stop


def _runs(entries: Iterable[Entries], length: int) -> Iterator[Entries]:
    parts: list[Entries] = []
    count = 0

    def take() -> Entries:
        run = Entries.joined(parts)
        parts.clear()
        return run

    for part in entries:
        parts.append(part)
        if (count := count + part.rows.size) >= length:
            yield take()
            count = 0
    if count:
        yield take()


def _write_run(path: Path, run: Entries, buckets: np.ndarray, record: np.dtype) -> np.ndarray:
    """Write where each bucket starts and then the sorted records, and return the former."""
    bounds = np.zeros(_MOST_BUCKETS + 1, np.int64)
    np.cumsum(np.bincount(buckets, minlength=_MOST_BUCKETS), out=bounds[1:])
    records = np.empty(buckets.size, record)
    for name, array in zip(Entries._fields, run, strict=True):
        records[name] = array
    # NumPy's stable sort of 16-bit numbers is a radix sort.
    records = records.take(np.argsort(buckets.astype(np.uint16), kind="stable"))
    write_scratch(path, bounds.data, records.view(np.uint8).data)
    return bounds
