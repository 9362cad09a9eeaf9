"""Checked triplets from any number of tables, in one DuckDB table.

`triplets(row_id, column_id, rating)` holds them in the order given, which its `rowid` counts. Ids
are text, without padding. An empty rating is NULL.
"""

from collections.abc import Generator, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.scratch import scratch_folder
from bigridge.formats.files import File
from bigridge.formats.tables.cells import as_id_text, is_blank, tidied
from bigridge.formats.tables.dialect import SEPARATOR_ADVICE
from bigridge.formats.tables.opening import open_tables
from bigridge.formats.tables.table import Batch, Table, folded
from bigridge.formats.triplets.database import Database
from bigridge.formats.triplets.options import TripletOptions


def tables_in(files: list[File], options: TripletOptions, budget: MemoryBudget) -> Generator[Table]:
    with scratch_folder() as folder:
        yield from open_tables(files, folder, options.dialect, options.header_rule, budget)


def load_triplets(
    db: Database, tables: Iterable[Table], options: TripletOptions
) -> tuple[list[str] | None, int]:
    """Returns the names of the columns that were read, if a header gives them, and their number."""
    db.execute("CREATE TABLE triplets (row_id VARCHAR, column_id VARCHAR, rating DOUBLE)")
    names: list[str] | None = None
    width, guessed = 0, []
    for table in tables:
        positions = options.positions(table)
        if len(positions) != (width := width or len(positions)) and not options.are_to_predict:
            raise DataError(
                f"{table.name} and the files before it differ in having values.\n"
                "Give them the same columns."
            )
        if width == 2 and table.has_header and not (table.is_typed or options.dialect.header):
            guessed.append((table.heading, *(table.names[j] for j in positions)))
        if table.has_header:
            found = [table.names[j] for j in positions]
            if list(map(folded, found)) != list(map(folded, names := names or found)):
                raise DataError(
                    f"{table.name} has the columns {', '.join(found)} where the files before it "
                    f"have {', '.join(names)}.\nName the columns with triplets= (--triplets)."
                )
        for batch in table.batches(positions):
            if batch.rows.start == 0:
                options.check_is_no_table(batch, positions)
            db.from_arrow(_checked(batch, positions, options)).insert_into("triplets")
    for place, *pair in guessed:
        query = "FROM triplets WHERE row_id = ? OR column_id = ? LIMIT 1"
        if db.execute(query, pair).fetchall():
            raise DataError(
                f"{place} could be a header, or a pair, as one of its words is also an id.\n"
                "Pass header=False (--no-header) or header=True (--header)."
            )
    return names, width


def plain_integer(id_: str) -> str:
    """SQL for an id as a 64-bit integer, or NULL unless it is written plainly as one."""
    number = f"TRY_CAST({id_} AS BIGINT)"
    return f"CASE WHEN {number}::VARCHAR = trim({id_}) THEN {number} END"


def _checked(batch: Batch, positions: list[int], options: TripletOptions) -> pa.Table:
    ids = [as_id_text(batch.cells[j]) for j in positions[:2]]
    if options.knows is None:  # A model may hold ids as they were written, and tries both ways.
        ids = list(map(tidied, ids))
    has_values = len(positions) == 3 and options.values != "any"
    ratings = batch.numbers(positions[2:])[:, 0] if has_values else np.full(len(ids[0]), np.nan)
    no_row, no_column, no_rating = is_blank(ids[0]), is_blank(ids[1]), np.isnan(ratings)
    is_filled = ~(no_row & no_column & no_rating)
    is_bad = np.array([no_row & is_filled, no_column & is_filled, np.isinf(ratings)]).T
    if cell := batch.first(is_bad, positions):
        if cell.position in positions[:2]:
            raise DataError(f"{cell.is_empty('id')}\nFill it in, or remove the line.")
        advice = cell.why_no_number()
        if not advice and cell.row == 0:
            advice = (
                " If there are only pairs, name their two columns in triplets= (--triplets 0,1)."
                if options.values == "counts"
                else " If the ratings are in another column, pass triplets= (--triplets). If this "
                "is a table of features, pass target= (--target)."
            ) + ("" if cell.table.is_typed else f" {SEPARATOR_ADVICE}")
        raise DataError(
            f"{cell.is_not('a number')}\n"
            f"Fix the value, or leave the cell empty to skip the row.{advice}"
        )
    if options.values == "counts" and (cell := batch.first(ratings[:, None] < 0, positions[2:])):
        raise DataError(
            f"{cell.is_not('a count, as it is negative')}\n"
            "Fix it or, if these are ratings, use MatrixCompletion (--model ratings)."
        )
    if not (has_values or options.are_to_predict):  # A pair counts once.
        ratings[:], no_rating[:] = 1, False
    checked = pa.table([*ids, pc.if_else(no_rating, None, ratings)], list("abc"))
    return checked if is_filled.all() else checked.filter(is_filled)
