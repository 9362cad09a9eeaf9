"""svmlight (libsvm) files as a matrix.

A file does not say how many columns it has, or whether they are numbered from 0 or from 1. So
chunks are parsed in parallel and staged on disk, and both are decided once every shard is read.
"""

import copy
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bigridge.core.errors import DataError, MemoryLimitError
from bigridge.core.limits import check_shape
from bigridge.core.memory import MemoryBudget
from bigridge.engine.normalizing import Normalizer
from bigridge.engine.pipeline import map_in_order
from bigridge.engine.stages import Stage
from bigridge.engine.worker_pool import WorkerPool
from bigridge.engine.writing import require_room_to_write
from bigridge.formats.files import Chunk, File, name_of, text_chunks
from bigridge.formats.on_workers import StagedRows, pool_for
from bigridge.formats.svmlight.lines import TABLE_ADVICE, Index, Summary, parse
from bigridge.formats.svmlight.spans import Span, spans_of
from bigridge.formats.svmlight.staging import Parsed, Reading
from bigridge.store.columns import Columns
from bigridge.store.container import ContainerWriter

_Position = tuple[int, int]
_Result = tuple[_Position, list[tuple[StagedRows, Summary]]]


def write_svmlight(
    container: ContainerWriter,
    files: list[File],
    like: Columns | None,
    dtype: np.dtype,
    budget: MemoryBudget,
    stage: Stage,
    index_base: int | None = None,
    normalize: str | None = None,
) -> np.ndarray:
    """`write_batches`. It records and warns of entries that were dropped."""
    base = None if index_base is None else int(index_base)
    normalizer = Normalizer(name_of(files), normalize, like)
    pool = pool_for(files, container, budget, stage)
    check = partial(_check_so_far, like, base, budget)
    with stage.in_blocks("parse", (pool or budget).block_bytes) as (parsing, folder, block_bytes):
        sized = copy.copy(budget)
        sized.block_bytes = block_bytes
        parsed = parsing.finish("parsed", _parse_all, files, folder, dtype, sized, pool, check)
        reading = _reading(parsed, name_of(files), folder, like, base)
        column_indptr = reading.write(container, dtype, normalizer, budget, pool, stage)
    reading.dropped.record(container, reading.name)
    return column_indptr


def _reading(
    parsed: Parsed, name: str, folder: Path, like: Columns | None, index_base: int | None
) -> Reading:
    seen = parsed.seen
    staged = [replace(rows, path=str(folder / rows.path)) for rows in parsed.staged]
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
    if not seen.extremes:
        return Reading(name, staged, like, 0, *span)
    return Reading(name, staged, like, _base_against(like, smallest, largest, name), *span)


def _parse_all(
    files: list[File],
    folder: Path,
    dtype: np.dtype,
    budget: MemoryBudget,
    pool: WorkerPool | None,
    check: Callable[[Summary], None],
    stage: Stage,
) -> Parsed:
    parsed = stage.keep("by threads" if pool is None else "by workers", Parsed)
    if pool is None:
        results = _by_threads(files, parsed.position, folder, dtype, budget)
    else:
        spans = spans_of(files, pool, budget, stage)
        jobs = [
            partial(_stage_span, spans[i], (i + 1, 0), folder, dtype, budget)
            for i in range(parsed.position[0], len(spans))
        ]
        results = pool.do("parse", "Reading", jobs)
    # Closed on an error, so that nothing is still writing when the folder is removed.
    with closing(results):
        for position, batches in results:
            with stage.step():
                parsed.position = position
                for rows, summary in batches:
                    parsed.staged.append(rows)
                    parsed.seen = parsed.seen.followed_by(summary) if parsed.seen else summary
                    check(parsed.seen)
    return parsed


def _by_threads(
    files: list[File], done: _Position, folder: Path, dtype: np.dtype, budget: MemoryBudget
) -> Generator[_Result]:
    def stage(chunk: Chunk) -> _Result:
        position = chunk.file_number, chunk.first_line
        return position, _stage(chunk, folder / "{}-{}".format(*position), dtype)

    with closing(text_chunks(files, budget, first_file=done[0])) as chunks:
        left = (chunk for chunk in chunks if (chunk.file_number, chunk.first_line) > done)
        yield from map_in_order(stage, left, budget.threads)


def _stage_span(
    span: Span, position: _Position, folder: Path, dtype: np.dtype, budget: MemoryBudget
) -> _Result:
    batches = []
    for chunk in span.chunks(budget):
        batches += _stage(chunk, folder / f"span-{position[0]}-{chunk.first_line}", dtype)
    return position, batches


def _stage(chunk: Chunk, path: Path, dtype: np.dtype) -> list[tuple[StagedRows, Summary]]:
    """One batch, or none if the chunk has no rows."""
    if (parsed := parse(chunk, dtype)) is None:
        return []
    rows, summary = parsed
    return [(StagedRows.of(rows, path), summary)]


def _check_so_far(
    like: Columns | None, index_base: int | None, budget: MemoryBudget, seen: Summary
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
    if (base := like.index_base) is not None:
        is_shifted_up = base == 0 and smallest.value > 0 and largest.value == like.count
        if smallest.value < base or is_shifted_up:
            odd = largest if is_shifted_up else smallest
            raise DataError(
                f"{odd.place} has index {odd.value}, and the training data's run from {base} to "
                f"{base + like.count - 1}, so its columns seem to be numbered from {1 - base}.\n"
                f"If so, pass index_base={1 - base} (--index-base {1 - base}). If that column is "
                f"only new, pass index_base={base}."
            )
        return base
    if smallest.value == 0:
        return 0
    if largest.value == like.count:
        return 1
    raise DataError(
        f"{name} could number its columns from 0 or from 1, and the training data does not say, "
        "because it was not an svmlight file.\nPass index_base=0 or 1 (--index-base)."
    )
