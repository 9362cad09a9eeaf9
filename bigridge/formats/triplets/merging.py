"""From a log's lines to rows of a matrix: sorted on disk, with the repeats of a pair merged.

Each step reads the scratch files of the one before, so threads and workers do the same work.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from bigridge.core import progress
from bigridge.core.block import Block
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import FIRST_TIME, LATEST_TIME, TOTAL
from bigridge.engine.pipeline import map_in_order
from bigridge.engine.plan import cut
from bigridge.engine.sorting import ExternalSort, Runs, record_type
from bigridge.engine.stages import Stage
from bigridge.engine.worker_pool import WorkerPool
from bigridge.engine.writing import Rows
from bigridge.formats.matrix_files.blocks import as_block, sorted_entries, whole_rows
from bigridge.formats.matrix_files.entries import Entries
from bigridge.formats.on_workers import StagedRows
from bigridge.formats.triplets.lines import AXES, StagedLines
from bigridge.formats.triplets.numbering import Numbering

Result = TypeVar("Result")

BYTES_PER_LINE = 128  # as a record, and in the copies that sort and merge it


@dataclass(frozen=True)
class Merge:
    """All that a thread or a worker must know for its part."""

    name: str
    folder: Path
    sort: ExternalSort  # whose values have the fields "value" and perhaps "time"
    numberings: list[Numbering]
    width: int
    adds: bool
    earliest: float  # It stands in for a time that is unknown.
    budget: MemoryBudget

    def sort_lines(self, runs: Sequence[tuple[int, list[StagedLines]]]) -> np.ndarray:
        """Returns the counts of the records in each bucket, and last that of the lines dropped."""
        counts = np.zeros(len(self.sort.buckets) + 1, np.int64)
        for number, run in runs:
            records, n_dropped = self._records([x.read(self.folder / "lines") for x in run])
            counts += np.append(self.sort.sort_run(number, records), n_dropped)
        return counts

    def _records(self, batches: list[pa.RecordBatch]) -> tuple[np.ndarray, int]:
        records = np.empty(sum(map(len, batches)), record_type(self.sort.dtype))
        for field, axis, numbering in zip(("key", "index"), AXES, self.numberings, strict=True):
            records[field] = numbering.positions([lines[axis] for lines in batches])
        events = records["value"]
        events["value"] = 1
        for name in set(events.dtype.names or ()).intersection(batches[0].schema.names):
            events[name] = np.concatenate([lines[name].to_numpy() for lines in batches])
        if "time" in (events.dtype.names or ()):
            events["time"] = np.fmax(events["time"], self.earliest)
        is_dropped = records["index"] < 0
        is_left_out = is_dropped | ((events["value"] == 0) & self.adds)  # A count of 0 is no click.
        return records[~is_left_out] if is_left_out.any() else records, int(is_dropped.sum())

    def merge_rows(self, runs: Runs, panels: Sequence[range]) -> list[StagedRows]:
        """For these runs of buckets."""
        staged, step = [], self.sort.run_length
        for buckets in panels:
            rows = range(*self.sort.edges[[buckets.start, buckets.stop]])
            entries = sorted_entries(self.sort, runs, buckets)
            for some, part in whole_rows(
                entries, rows, self.sort.dtype, step, self.name, self.budget
            ):
                path = self.folder / "rows" / f"{some.start}-{some.stop}"
                staged.append(StagedRows.of(self._merged(part, some), path))
        return staged

    def _merged(self, lines: Entries, rows: range) -> Rows:
        """Lines come in the order of the log, within each row."""
        events, has_times = lines.values, "time" in (lines.values.dtype.names or ())
        sums = as_block(lines._replace(values=events["value"]), rows, self.width, self.name)
        totals = {} if self.adds else {TOTAL: sums.values}
        if not has_times and (self.adds or sums.values.size == events.size):
            return Rows(sums, entry_fields=totals)

        entry = _entry_of_each_line(sums, lines, rows)
        times = events["time"] if has_times else np.zeros(events.size)
        values = sums.values
        if not self.adds:
            is_latest = times == _largest(times, entry, values.size)[entry]
            places = np.where(is_latest, np.arange(events.size), -1)
            values = events["value"][_largest(places, entry, values.size)]
        if not has_times:
            return Rows(sums._replace(values=values), entry_fields=totals)

        # A line with 0 is no click, so its time counts only if the pair has no other lines.
        counts = (events["value"] != 0) | (sums.values == 0)[entry]
        entry, times = entry[counts], times[counts]
        latest, first = _largest(times, entry, values.size), -_largest(-times, entry, values.size)
        fields = totals | {LATEST_TIME: latest, FIRST_TIME: first}
        return Rows(sums._replace(values=values), entry_fields=fields)


def _entry_of_each_line(block: Block, lines: Entries, rows: range) -> np.ndarray:
    if lines.rows.size == 0:
        return np.empty(0, int)
    arrays = np.arange(block.indices.size), block.indices, block.indptr
    return sp.csr_array(arrays, (block.height, block.width))[lines.rows - rows.start, lines.columns]


def _largest(values: np.ndarray, entry: np.ndarray, n_entries: int) -> np.ndarray:
    """Of each entry's lines. Every entry has one."""
    largest = np.full(n_entries, values.min(initial=0))
    np.maximum.at(largest, entry, values)
    return largest


def sort_lines(
    merge: Merge, staged: list[StagedLines], pool: WorkerPool | None, stage: Stage
) -> tuple[Runs, int]:
    """Returns the sort's files, and how many lines fell outside the columns."""
    staged = [lines for lines in staged if lines.n_lines]
    starts = np.cumsum([0, *(lines.n_lines for lines in staged)])
    cuts = cut(starts, 1, merge.sort.run_length, row_overhead=0)
    runs = [(number, staged[run]) for number, run in enumerate(cuts)]
    sizes = [BYTES_PER_LINE * int(starts[run.stop] - starts[run.start]) for run in cuts]
    none_yet = np.zeros(len(merge.sort.buckets) + 1, np.int64)
    state: list = stage.keep("counts", lambda: [0, none_yet])

    def keep(count: int, counts: np.ndarray) -> None:
        state[:] = state[0] + count, state[1] + counts

    left = slice(state[0], None)
    _in_turn(merge.sort_lines, runs[left], sizes[left], keep, "Sorting", merge, pool, stage)
    return Runs(len(runs), np.append(0, np.cumsum(state[1][:-1]))), int(state[1][-1])


def merge_rows(merge: Merge, runs: Runs, pool: WorkerPool | None, stage: Stage) -> list[StagedRows]:
    (merge.folder / "rows").mkdir(exist_ok=True)
    cuts = cut(runs.starts, 1, merge.sort.run_length, row_overhead=1)
    panels = [range(run.start, run.stop) for run in cuts]
    sizes = [BYTES_PER_LINE * int(runs.starts[run.stop] - runs.starts[run.start]) for run in cuts]
    state: list = stage.keep("rows", lambda: [0, []])

    def keep(count: int, results: list[StagedRows]) -> None:
        state[0] += count
        state[1] += results

    left, work = slice(state[0], None), partial(merge.merge_rows, runs)
    _in_turn(work, panels[left], sizes[left], keep, "Merging", merge, pool, stage)
    return state[1]


def _in_turn(
    work: Callable[[Sequence], Result],
    items: Sequence,
    sizes: list[int],
    keep: Callable[[int, Result], None],
    phase: str,
    merge: Merge,
    pool: WorkerPool | None,
    stage: Stage,
) -> None:
    """Work on runs of the items. `keep` gets the length and the result of each, in order."""
    if pool is None:
        runs = [slice(k, k + 1) for k in range(len(items))]
        results = map_in_order(work, (items[run] for run in runs), merge.budget.threads)
    else:
        runs = pool.runs(sizes)
        results = pool.do(phase.lower(), phase, [partial(work, items[run]) for run in runs])
    # Closed on an error, so that nothing is still writing when the folder is removed.
    with closing(results):  # type: ignore[type-var]
        for run, result in zip(runs, results, strict=True):
            with stage.step():
                keep(run.stop - run.start, result)
            progress.report(phase, run.stop / len(items))
