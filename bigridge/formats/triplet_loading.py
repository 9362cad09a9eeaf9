"""Checked triplets from any number of files, in one DuckDB table.

`triplets(row_id, column_id, rating)` holds them in file order, which its `rowid` counts. Ids are
text, as written. An empty rating is NULL.
"""

from pathlib import Path

import duckdb

from bigridge.core import progress
from bigridge.core.errors import DataError
from bigridge.formats.database import Database
from bigridge.formats.files import File
from bigridge.formats.triplet_layout import Dialect, folded
from bigridge.formats.triplet_tables import Table, open_table, unreadable


def load_triplets(
    db: Database, files: list[File], folder: Path, dialect: Dialect
) -> list[str] | None:
    """Returns the names of the columns that were read, if a header gives them."""
    db.execute("CREATE TABLE triplets (row_id VARCHAR, column_id VARCHAR, rating DOUBLE)")
    copy, names, count = folder / "copy", None, 0
    for done, file in enumerate(files):
        progress.report("Reading", done / len(files) if len(files) > 1 else None)
        try:
            if table := open_table(db, file, copy, dialect):
                _check_same_columns(names, table.names, file)
                names = names or table.names
                count += _append(db, table, dialect.decimal, count)
        except (duckdb.InvalidInputException, duckdb.ConversionException) as error:
            raise unreadable(file, error) from error
        copy.unlink()
    db.execute("DELETE FROM triplets WHERE row_id IS NULL")  # lines of empty cells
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


def _append(db: Database, table: Table, decimal: str, count: int) -> int:
    """Add a file's records to the `count` that are there, and return how many it has."""
    row, column, rating = [*(f"c{j}" for j in table.positions), "NULL"][:3]
    # DuckDB would read 1_000, and beside decimal commas a point may separate thousands.
    text = f"{rating}::VARCHAR"
    swapped = f"translate({text}, ',.', '.,')" if decimal == "," else rating
    number = f"CASE WHEN NOT contains({text}, '_') THEN TRY_CAST({swapped} AS DOUBLE) END"
    [(added,)] = db.execute(
        f"""INSERT INTO triplets SELECT {_unless_blank(row)}, {_unless_blank(column)},
            coalesce({number}, CASE WHEN trim({text}) <> '' THEN 'NaN'::DOUBLE END)
        FROM {table.relation}""",
        table.parameters,
    ).fetchall()
    [(bad,)] = db.execute(
        """SELECT min(rowid) FROM triplets WHERE rowid >= ? AND (
            NOT isfinite(rating) OR (row_id IS NULL OR column_id IS NULL)
            AND coalesce(row_id, column_id, rating::VARCHAR) IS NOT NULL)""",
        [count],
    ).fetchall()
    if bad is not None:
        query = f"SELECT {row}::VARCHAR, {column}::VARCHAR, {text} FROM {table.relation}"
        [cells] = db.execute(f"{query} LIMIT 1 OFFSET {bad - count}", table.parameters).fetchall()
        raise _bad_record(table, bad - count, [(cell or "").strip() for cell in cells], decimal)
    return added


def _unless_blank(column: str) -> str:
    text = f"{column}::VARCHAR"
    return f"CASE WHEN {text} >= '!' OR trim({text}) <> '' THEN {text} END"  # trim is slow


def _bad_record(table: Table, record: int, cells: list[str], decimal: str) -> DataError:
    place = table.place(record)
    labels = [f'"{name.strip()}"' for name in table.names or ()] or table.positions
    if not all(cells[:2]):
        return DataError(
            f"{place}: the id in column {labels[cells.index('')]} is empty.\n"
            "Fill it in, or remove the line."
        )
    advice = "Fix the value, or leave the cell empty to skip the row."
    other = "," if decimal == "." else "."
    if other in cells[2]:
        advice += f' If "{other}" marks decimals, pass decimal="{other}" (--decimal {other}).'
    elif record == 0 and table.names is None:
        advice += " If this line is a header, pass header=True (--header)."
    elif record == 0:
        advice += " If the ratings are in another column, pass triplets= (--triplets)."
    return DataError(f'{place}: "{cells[2][:40]}" in column {labels[2]} is not a number.\n{advice}')
