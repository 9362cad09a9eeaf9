"""Reading all of a log's lines into scratch files, by threads or by a cluster's workers."""

import logging
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from bigridge.core import progress
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.pipeline import map_in_order
from bigridge.engine.stages import Stage
from bigridge.engine.worker_pool import WorkerPool
from bigridge.formats.tables.table import Batch, Piece
from bigridge.formats.triplets.lines import LineParser, StagedLines
from bigridge.formats.triplets.opening import Log
from bigridge.formats.triplets.roles import Roles

log = logging.getLogger("bigridge")

_PHASE = "Reading"
_Place = tuple[int, int]  # the number of a table, and that of a piece in it
_Done = dict[_Place, list[StagedLines] | None]


def stage_lines(
    source: Log, folder: Path, budget: MemoryBudget, pool: WorkerPool | None, stage: Stage
) -> list[StagedLines]:
    """In the order of the log."""
    folder.mkdir(exist_ok=True)
    parser = LineParser.of(source, folder)
    by_table = _by_workers(source, parser, budget, pool, stage) if pool else {}
    left = [number for number in range(len(source.tables)) if number not in by_table]
    by_table |= _by_threads(source, left, parser, budget, stage)
    return [lines for number in sorted(by_table) for lines in by_table[number]]


def _by_workers(
    source: Log, parser: LineParser, budget: MemoryBudget, pool: WorkerPool, stage: Stage
) -> dict[int, list[StagedLines]]:
    """The lines of each table that they could read all of."""
    done: _Done = stage.keep("by workers", dict)
    pieces = [table.pieces(budget) for table, _ in source.tables]
    left = [
        ((number, k), piece, roles)
        for number, (_, roles) in enumerate(source.tables)
        for k, piece in enumerate(pieces[number])
        if (number, k) not in done
    ]
    runs = pool.runs([piece.nbytes for _, piece, _ in left])
    jobs = [partial(_stage_pieces, parser, left[run]) for run in runs]
    with closing(pool.do("parse", _PHASE, jobs)) as results:
        for result in results:
            with stage.step():
                done.update(result)
    by_table = {}
    for number, (table, _) in enumerate(source.tables):
        parts = [done[number, k] for k in range(len(pieces[number]))]
        if None in parts:
            log.warning("Reading %s in this process, as it cannot be read in parts.", table.name)
        elif parts:
            by_table[number] = [lines for part in parts for lines in part or ()]
    return by_table


def _stage_pieces(parser: LineParser, pieces: list[tuple[_Place, Piece, Roles]]) -> _Done:
    """None for a piece that cannot be judged alone.

    Only a reading from the start can number a faulty line, add up a total, or tell that a piece
    ends inside quotes.
    """
    done: _Done = dict.fromkeys(place for place, _, _ in pieces)
    failed = set()
    for (number, k), piece, roles in pieces:
        try:
            if number not in failed:
                batches = piece.open().batches(roles.positions)
                done[number, k] = [parser.stage(x, roles, f"piece-{number}-{k}") for x in batches]
        except DataError:
            failed.add(number)
    return done


def _by_threads(
    source: Log, numbers: list[int], parser: LineParser, budget: MemoryBudget, stage: Stage
) -> dict[int, list[StagedLines]]:
    staged: dict[int, list[StagedLines]] = stage.keep("by threads", dict)
    n_read: dict[int, int] = stage.keep("rows read", dict)
    finished: dict[int, bool] = stage.keep("finished", dict)

    def batches() -> Iterator[tuple[int, Batch | None]]:
        """None marks the end of a table."""
        for number in (number for number in numbers if number not in finished):
            (table, roles), first = source.tables[number], n_read.get(number, 0)
            for batch in table.batches(roles.positions):
                if batch.rows.stop > first:
                    yield number, batch.from_row(first)
            yield number, None

    def work(item: tuple[int, Batch | None]) -> tuple[int, int, StagedLines | None]:
        number, batch = item
        if batch is None:
            return number, 0, None
        return number, batch.rows.stop, parser.stage(batch, source.tables[number][1], str(number))

    # Closed on an error, so that nothing is still writing when the folder is removed.
    with closing(map_in_order(work, batches(), budget.threads)) as results:  # type: ignore[type-var]
        for number, stop, lines in results:
            with stage.step():
                if lines is None:
                    finished[number] = True
                else:
                    staged.setdefault(number, []).append(lines)
                    n_read[number] = stop
            progress.report(_PHASE, None, f"{sum(n_read.values()):,} lines")
    return {number: staged.get(number, []) for number in numbers}
