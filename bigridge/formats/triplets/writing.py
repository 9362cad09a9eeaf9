"""A log as a matrix, with its ids and with what its events leave beside each entry's value."""

import copy
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bigridge.core.errors import DataError
from bigridge.core.limits import check_shape
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import TOTAL
from bigridge.engine.stages import Stage
from bigridge.engine.transpose import transpose_bytes
from bigridge.engine.worker_pool import WorkerPool
from bigridge.engine.writing import write_batches, write_batches_by
from bigridge.formats.matrix_files.blocks import row_sort
from bigridge.formats.on_workers import StagedRows
from bigridge.formats.triplets.lines import StagedLines
from bigridge.formats.triplets.merging import BYTES_PER_LINE, Merge, merge_rows, sort_lines
from bigridge.formats.triplets.names import Kind, meaning_of
from bigridge.formats.triplets.numbering import (
    Numbering,
    among,
    distinct_ids,
    in_order,
    refuse_gaps,
)
from bigridge.formats.triplets.opening import Log
from bigridge.formats.triplets.parsing import stage_lines
from bigridge.store.columns import Columns
from bigridge.store.container import ContainerWriter

_LONGEST_RUN = 1_000_000  # lines; sorting more at once only misses the processor's cache
_BLOCKS_IN_A_WORKERS_RUN = 4
_NOTES = {
    "repeated_pairs": "ratings replaced by a later one for the same pair: {:,}.",
    "empty_ratings": "lines skipped for an empty rating: {:,}.",
    "dropped_entries": "ratings dropped, in columns that the training data does not have: {:,}.",
}


@dataclass(frozen=True)
class LogMatrix:
    """Its rows wait in scratch files."""

    staged: list[StagedRows]
    row_ids: np.ndarray
    columns: Columns
    facts: dict[str, Any]  # for a store's description


def write_triplets(
    container: ContainerWriter,
    log: Log,
    like: Columns | None,
    dtype: np.dtype,
    budget: MemoryBudget,
    pool: WorkerPool | None,
    stage: Stage,
) -> np.ndarray:
    """`write_batches`, with the ids."""
    with as_matrix(log, like, budget, pool, stage) as matrix:
        if pool and pool.has_room(transpose_bytes((0, matrix.columns.count))):
            indptr = write_batches_by(pool, container, matrix.staged, dtype, budget, stage)
        else:
            rows = (x.read() if stage.is_saved else x.take() for x in matrix.staged)
            indptr = write_batches(container, rows, dtype, budget, stage)
    container.add_array("row_ids", matrix.row_ids)
    container.description.update(matrix.facts)
    matrix.columns.write(container)
    return indptr


@contextmanager
def as_matrix(
    log: Log, like: Columns | None, budget: MemoryBudget, pool: WorkerPool | None, stage: Stage
) -> Iterator[LogMatrix]:
    """It records and warns of whatever was left out."""
    with stage.in_blocks("log", (pool or budget).block_bytes) as (part, folder, block_bytes):
        sized = copy.copy(budget)
        sized.block_bytes = block_bytes
        lines = part.finish("parsed", stage_lines, log, folder / "lines", sized, pool)
        if not any(x.n_lines for x in lines):
            raise DataError(
                f"{log.name} has no {'pairs' if log.options.values == 'counts' else 'ratings'}.\n"
                "If they are in other columns, pass triplets= (--triplets). If the first line "
                "is not a header, pass header=False (--no-header)."
            )
        staged, row_ids, column_ids, counts = part.finish(
            "ordered", _rows, log, lines, like, folder, sized, pool
        )
        for name in ("lines", "runs"):
            shutil.rmtree(folder / name, ignore_errors=True)
        unwanted = () if counts["repeated_pairs"] else (TOTAL,)
        staged = [replace(x, path=str(folder / "rows" / x.path), unwanted=unwanted) for x in staged]
        facts: dict[str, Any] = _facts(log, lines) | counts
        columns = like if column_ids is None else Columns.named(column_ids)
        assert columns is not None
        yield LogMatrix(staged, row_ids, replace(columns, triplets=facts["triplets"]), facts)
    _warn(log, facts)


def _rows(
    log: Log,
    lines: list[StagedLines],
    like: Columns | None,
    folder: Path,
    budget: MemoryBudget,
    pool: WorkerPool | None,
    stage: Stage,
) -> tuple[list[StagedRows], np.ndarray, np.ndarray | None, dict[str, int]]:
    """The staged rows, the ids of both axes, and the counts of what was left out."""
    (runs_folder := folder / "runs").mkdir(exist_ok=True)
    rows, columns = distinct_ids(lines, folder / "lines", log.name, budget)
    if log.options.knows is None:  # To a model it is just an unknown id.
        refuse_gaps(rows, log.name)
        refuse_gaps(columns, log.name)
    stays_text = log.tables[0][0].is_in_memory
    row_ids, row_places = in_order(rows, stays_text=stays_text)
    if like is None:
        column_ids, column_places = in_order(columns, stays_text=stays_text)
        width = column_ids.size
    else:
        known = np.arange(like.count) if like.ids is None else like.ids
        column_ids, column_places, width = None, among(columns, known), like.count
    check_shape((row_ids.size, width), log.name)
    numberings = [
        Numbering.of(rows, row_places, runs_folder / "rows"),
        Numbering.of(columns, column_places, runs_folder / "columns"),
    ]
    del rows, columns, row_places, column_places
    pa.default_memory_pool().release_unused()

    # Each thread that sorts a run holds the ids, beside those that are to be stored.
    search_bytes = max(numbering.nbytes for numbering in numberings)
    spare = budget.free - sum(numbering.nbytes for numbering in numberings) // 2
    budget.threads = max(1, min(budget.threads, spare // 2 // max(search_bytes, 1)))
    run_bytes = spare // 2 // (budget.threads + 1)
    if pool:
        wanted = max(_BLOCKS_IN_A_WORKERS_RUN * budget.block_bytes, search_bytes)
        run_bytes = wanted * pool.has_room(wanted + search_bytes)
    longest = max(_LONGEST_RUN, row_ids.size, width)  # so that finding the ids stays a small part
    run_length = min(max(run_bytes, budget.block_bytes) // BYTES_PER_LINE + 1, longest)
    run_length = stage.keep("run length", int, run_length)
    span = _span(lines)
    dtype = np.dtype([("value", float), *[("time", float)] * (span is not None)])
    sort = row_sort(runs_folder, row_ids.size, dtype, run_length, run_length)
    merge = Merge(log.name, folder, sort, numberings, width, log.adds, min(span or [0]), budget)
    has_room = pool and pool.has_room(run_bytes + search_bytes)
    runs, n_dropped = stage.finish("sorted", sort_lines, merge, lines, pool if has_room else None)
    staged = stage.finish("merged", merge_rows, merge, runs, pool)
    repeats = 0 if log.adds else int(runs.starts[-1]) - sum(x.nnz for x in staged)
    counts = {"repeated_pairs": repeats} | ({"dropped_entries": n_dropped} if like else {})
    return staged, row_ids, column_ids, counts


def _span(lines: list[StagedLines]) -> tuple[float, float] | None:
    earliest, latest = min(x.earliest for x in lines), max(x.latest for x in lines)
    return (earliest, latest) if earliest <= latest else None


def _facts(log: Log, lines: list[StagedLines]) -> dict[str, Any]:
    least = min(x.least_value for x in lines)
    facts = {
        # Two names mark a store of pairs, which has no ratings.
        "triplets": log.names or (None if log.has_values else ["0", "1"]),
        "empty_ratings": sum(x.n_empty for x in lines),
        "has_zeros": least == 0 and not log.adds,
        "has_negatives": least < 0,
    }
    if log.clock is not None and (span := _span(lines)) is not None:
        times = {"column": log.clock.name, "are_dates": log.clock.are_dates, "span": list(span)}
        return facts | {"entry_times": times}
    return facts


def _warn(log: Log, facts: dict[str, Any]) -> None:
    """Repeated counts are no surprise, and their totals are kept for the models that need them."""
    are_counts = any(meaning_of(name).kind is Kind.COUNT for name in (log.names or ())[2:])
    for key, note in _NOTES.items():
        if facts.get(key) and not (
            key == "repeated_pairs" and are_counts and not log.options.values
        ):
            warnings.warn(f"{log.name}: {note.format(facts[key])}", stacklevel=1)
