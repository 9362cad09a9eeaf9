"""svmlight (libsvm) files as a matrix.

A file does not say how many columns it has, or whether they are numbered from 0 or from 1. So
chunks are parsed in parallel and staged on disk, and both are decided once every shard is read.
"""

from collections.abc import Generator
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from bigridge.core.errors import DataError, MemoryLimitError
from bigridge.core.limits import check_shape
from bigridge.core.memory import MemoryBudget
from bigridge.engine.pipeline import map_in_order
from bigridge.engine.scratch import scratch_folder
from bigridge.engine.worker_pool import WorkerPool
from bigridge.engine.writing import require_room_to_write
from bigridge.formats.files import Chunk, File, name_of, text_chunks
from bigridge.formats.svmlight.lines import TABLE_ADVICE, Index, Summary, parse
from bigridge.formats.svmlight.spans import Span, pool_for, spans_of
from bigridge.formats.svmlight.staging import Reading, StagedRows
from bigridge.store.columns import Columns
from bigridge.store.container import ContainerWriter

_ZERO_AGAINST_ONE_BASED = (
    "{place} has index 0, but the training columns are numbered from 1. If this file numbers the "
    "same columns from 0, they are all off by one: pass index_base=0 (--index-base 0)."
)


def write_svmlight(
    container: ContainerWriter,
    files: list[File],
    like: Columns | None,
    dtype: np.dtype,
    budget: MemoryBudget,
    index_base: int | None = None,
) -> None:
    base = None if index_base is None else int(index_base)
    with scratch_folder() as folder:
        pool = pool_for(files, container, folder, budget)
        reading = _read(files, folder, like, dtype, base, budget, pool)
        reading.write(container, dtype, budget, pool)
    reading.dropped.record(container, reading.name, reading.advice)


def _read(
    files: list[File],
    folder: Path,
    like: Columns | None,
    dtype: np.dtype,
    index_base: int | None,
    budget: MemoryBudget,
    pool: WorkerPool | None,
) -> Reading:
    name = name_of(files)
    staged, seen = [], None
    # Closed on an error, so that no thread is still writing when the folder is removed.
    with closing(_staged(files, folder, dtype, budget, pool)) as results:
        for rows, summary in filter(None, results):
            staged.append(rows)
            seen = summary if seen is None else seen.followed_by(summary)
            _check_so_far(seen, like, index_base, budget)
    if seen is None:
        raise DataError(f"{name} has no rows.")
    # Rows may all be empty if their width is given, but numbers between commas are then a table.
    if not seen.extremes and (like is None or seen.layout.n_targets > 1):
        advice = f"\n{TABLE_ADVICE}" if seen.layout.n_targets > 1 else ""
        raise DataError(f"{name} has no index:value pairs.{advice}")
    smallest, largest = seen.extremes or [Index(0, name)] * 2
    span = smallest.value, largest.value

    if like is None:
        base = min(smallest.value, 1) if index_base is None else index_base
        columns = Columns(largest.value + 1 - base, base)
        check_shape((seen.n_rows, columns.count), f"{largest.place}: the matrix")
        return Reading(name, staged, columns, base, *span)
    if index_base is not None:
        return Reading(name, staged, like, index_base, *span)
    base = _base_against(like, smallest, largest, name)
    advice = _ZERO_AGAINST_ONE_BASED.format(place=smallest.place) if smallest.value < base else ""
    return Reading(name, staged, like, base, *span, advice)


def _staged(
    files: list[File], folder: Path, dtype: np.dtype, budget: MemoryBudget, pool: WorkerPool | None
) -> Generator[tuple[StagedRows, Summary] | None]:
    if pool is None:
        stage = partial(_stage, folder=folder, dtype=dtype)
        with closing(text_chunks(files, budget)) as chunks:
            yield from map_in_order(stage, enumerate(chunks), budget.threads)
        return
    jobs = [
        partial(_stage_span, span, folder / f"span-{number}", dtype, pool.budget)
        for number, span in enumerate(spans_of(files, pool))
    ]
    for results in pool.do("parse", "Reading", jobs):
        yield from results


def _stage_span(
    span: Span, folder: Path, dtype: np.dtype, budget: MemoryBudget
) -> list[tuple[StagedRows, Summary] | None]:
    folder.mkdir(exist_ok=True)
    return [_stage(numbered, folder, dtype) for numbered in enumerate(span.chunks(budget))]


def _stage(
    numbered: tuple[int, Chunk], folder: Path, dtype: np.dtype
) -> tuple[StagedRows, Summary] | None:
    number, chunk = numbered
    if (parsed := parse(chunk, dtype)) is None:
        return None
    rows, summary = parsed
    return StagedRows.of(rows, folder / str(number)), summary


def _check_so_far(
    seen: Summary, like: Columns | None, index_base: int | None, budget: MemoryBudget
) -> None:
    """Refuse at once what no later line can mend."""
    if like is not None:
        require_room_to_write((seen.n_rows, like.count), budget)
    elif seen.extremes:
        smallest, largest = seen.extremes
        if smallest.value == 0 and index_base == 1:
            raise DataError(
                f"{smallest.place}: index 0 occurs, but index_base is 1.\n"
                "Pass index_base=0 (--index-base 0), or leave it out."
            )
        try:
            require_room_to_write((seen.n_rows, max(largest.value, 1)), budget)
        except MemoryLimitError as error:
            raise MemoryLimitError(f"{largest.place} has index {largest.value}. {error}") from None


def _base_against(like: Columns, smallest: Index, largest: Index, name: str) -> int:
    """The training file's base or, if the training data was arrays, the only one that fits."""
    if like.index_base is not None:
        return like.index_base
    if smallest.value == 0:
        return 0
    if largest.value == like.count:
        return 1
    raise DataError(
        f"{name} could number its columns from 0 or from 1, and the training data does not say, "
        "because it was not an svmlight file.\nPass index_base=0 or 1 (--index-base)."
    )
