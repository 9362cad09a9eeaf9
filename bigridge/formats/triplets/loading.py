"""Checked triplets from any number of files, in one DuckDB table.

`triplets(row_id, column_id, rating)` holds them in file order, which its `rowid` counts. Ids are
text, as written. An empty rating is NULL.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigridge.core import progress
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.formats.files import File, name_of
from bigridge.formats.sheets.cells import (
    as_numbers,
    as_text,
    decimal_advice,
    is_blank,
    written_at,
)
from bigridge.formats.sheets.opening import open_sheet
from bigridge.formats.sheets.sheet import SEPARATOR_ADVICE, Sheet, folded, warn_if_a_total
from bigridge.formats.triplets.database import Database
from bigridge.formats.triplets.options import TripletOptions


def load_triplets(
    db: Database, files: list[File], folder: Path, options: TripletOptions, budget: MemoryBudget
) -> list[str] | None:
    """Returns the names of the columns that were read, if a header gives them."""
    db.execute("CREATE TABLE triplets (row_id VARCHAR, column_id VARCHAR, rating DOUBLE)")
    copy, names = folder / "copy", None
    for done, file in enumerate(files):
        progress.report("Reading", done / len(files) if len(files) > 1 else None)
        if sheet := open_sheet(file, copy, options.notation, options.find_top, budget):
            positions = options.positions(sheet)
            found = sheet.names and [sheet.names[j] for j in positions]
            _check_same_columns(names, found, file)
            if done == 0:
                options.warn_if_a_table(sheet)
            names = names or found
            _append(db, sheet, positions, options.notation.decimal)
        copy.unlink()
    last_ids = db.execute(
        """SELECT row_id, column_id FROM triplets
        WHERE rowid = (SELECT max(rowid) FROM triplets) AND rating IS NOT NULL"""
    ).fetchone()
    warn_if_a_total(last_ids or (), name_of(files))
    return names


def integer_of(id_: str) -> str:
    """SQL for an id as a 64-bit integer, or NULL unless it is written plainly as one."""
    number = f"TRY_CAST({id_} AS BIGINT)"
    return f"CASE WHEN {number}::VARCHAR = trim({id_}) THEN {number} END"


def _check_same_columns(earlier: list[str] | None, names: list[str] | None, file: File) -> None:
    if earlier and names and list(map(folded, earlier)) != list(map(folded, names)):
        raise DataError(
            f"{file.name} has the columns {', '.join(names)} where the files before it have "
            f"{', '.join(earlier)}.\nName the columns with triplets= (--triplets)."
        )


def _append(db: Database, sheet: Sheet, positions: list[int], decimal: str | None) -> None:
    done = 0
    for cells in sheet.batches(positions):
        rows, columns = map(as_text, cells[:2])
        ratings = as_numbers(cells[2], decimal) if cells[2:] else np.full(len(rows), np.nan)
        no_row, no_column, no_rating = is_blank(rows), is_blank(columns), np.isnan(ratings)
        is_filled = ~(no_row & no_column & no_rating)
        if (is_bad := is_filled & (no_row | no_column | np.isinf(ratings))).any():
            i = int(is_bad.argmax())
            written = [written_at(column, i) for column in cells]
            raise _bad_record(sheet, positions, done + i, written, decimal)
        batch = pa.table([rows, columns, pc.if_else(no_rating, None, ratings)], list("abc"))
        db.from_arrow(batch if is_filled.all() else batch.filter(is_filled)).insert_into("triplets")
        done += len(rows)


def _bad_record(
    sheet: Sheet, positions: list[int], record: int, cells: list[str], decimal: str | None
) -> DataError:
    place, labels = sheet.place(record), [sheet.label(j) for j in positions]
    if not all(cells[:2]):
        return DataError(
            f"{place}: the id in column {labels[cells.index('')]} is empty.\n"
            "Fill it in, or remove the line."
        )
    advice = "Fix the value, or leave the cell empty to skip the row."
    if other_mark := decimal_advice(cells[2], decimal):
        advice += other_mark
    elif record == 0 and sheet.names is None:
        advice += " If this line is a header, pass header=True (--header)."
    elif record == 0:
        advice += (
            " If the ratings are in another column, pass triplets= (--triplets). If this is a "
            "table of features, pass target= (--target)."
        ) + ("" if sheet.is_typed else f" {SEPARATOR_ADVICE}")
    return DataError(f'{place}: "{cells[2][:40]}" in column {labels[2]} is not a number.\n{advice}')
