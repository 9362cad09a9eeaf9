"""One file of triplets, text or Parquet, as a table that DuckDB can select from.

Each is first copied to scratch, decompressed and as UTF-8. So DuckDB sees only a plain local file
under a name of ours, whatever the source's compression, encoding or file system.
"""

import csv
import io
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

import duckdb

from bigridge.core.errors import DataError
from bigridge.engine.scratch import scratch_file
from bigridge.formats.database import Database
from bigridge.formats.files import File
from bigridge.formats.triplet_layout import SEPARATOR_ADVICE, Dialect, folded

PARQUET_SUFFIXES = (".parquet", ".pq")
_USUAL_SEPARATORS = {".tsv": "\t", ".dat": "::"}  # the second is MovieLens's
_HEAD_RECORDS = 100
_PIECE = 2**20
_LONGEST_LINE = 2_000_000


@dataclass(frozen=True)
class Table:
    relation: str  # SQL for a FROM clause, whose columns are c0, c1, …
    parameters: dict[str, Any]
    positions: list[int]  # of the row's id, the column's id and any rating
    names: list[str] | None  # of the same columns, if there is a header
    place: Callable[[int], str]  # for a message: where a record is, counted from 0


def open_table(db: Database, file: File, copy: Path, dialect: Dialect) -> Table | None:
    """None if the file is blank."""
    if dialect.format == "parquet" or file.suffix in PARQUET_SUFFIXES:
        return _open_parquet(db, file, copy, dialect)
    return _open_text(db, file, copy, dialect)


def unreadable(file: File, error: duckdb.Error) -> DataError:
    """DuckDB's complaint, without the name of the copy and the options that users cannot set."""
    report = str(error)
    line = re.search(r"CSV Error on Line: (\d+)", report)
    if line is None:
        cause = re.sub(r"""["']?/\S*/copy["']?""", "it", report.partition("\n")[0])
        return DataError(f"{file.name} cannot be read: {cause}")
    if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", report):
        cause = f"the table has {counts[1]} cells a line, and this has {counts[2]}"
    elif "Maximum line size" in report:
        cause = f"it is longer than the limit of {_LONGEST_LINE:,} bytes"
    else:
        cause = "a quoted cell is not closed, or has text after its closing quote"
    return DataError(f"{file.name}, line {line[1]}: {cause}.\nFix the line. {SEPARATOR_ADVICE}")


def _open_parquet(db: Database, file: File, copy: Path, dialect: Dialect) -> Table:
    with scratch_file(copy) as target, file.decompressed() as stream:
        shutil.copyfileobj(stream, target)
    relation, parameters = "read_parquet($path, hive_partitioning = false)", {"path": str(copy)}
    names = [name for name, *_ in db.execute(f"DESCRIBE FROM {relation}", parameters).fetchall()]
    positions = dialect.positions(names, len(names), file.name)
    return Table(
        f"{relation} AS file({', '.join(f'c{j}' for j in range(len(names)))})",
        parameters,
        positions,
        [names[j] for j in positions],
        lambda record: f"{file.name}, row {record + 1}",
    )


def _open_text(db: Database, file: File, copy: Path, dialect: Dialect) -> Table | None:
    _copy_as_utf8(file, copy, dialect.encoding)
    separator = dialect.separator or _separator(db, file, copy, dialect)
    head = list(islice(_records(file, copy, separator), _HEAD_RECORDS))
    if not any(cell.strip() for _, cells in head for cell in cells):
        return None
    named = [row for row in head if dialect.names and dialect.names <= set(map(folded, row[1]))]
    below_titles = list(dropwhile(lambda row: dialect.is_title(row[1]), head))
    if not (named or below_titles):
        raise DataError(
            f"{file.name} has fewer than {dialect.fewest_cells} cells a line, when split at "
            f"{separator!r}.\n{SEPARATOR_ADVICE}"
        )
    line, cells = first = (named or below_titles)[0]
    names = cells if dialect.is_header(cells) else None
    positions = dialect.positions(names, len(cells), f"{file.name}, line {line}")
    skipped = head.index(first) + (names is not None)

    def place(record: int) -> str:
        lines = (
            line for line, cells in islice(_records(file, copy, separator), skipped, None) if cells
        )
        return f"{file.name}, line {next(islice(lines, record, None))}"

    # All is stated, because DuckDB's own guesses can skip lines and take ' for a quote.
    relation = f"""read_csv(
        $path, auto_detect = false, header = false, skip = $skip, columns = $columns,
        delim = $separator, quote = '"', escape = '"', strict_mode = true,
        hive_partitioning = false,
        max_line_size = {_LONGEST_LINE}, buffer_size = {2 * _LONGEST_LINE})"""
    columns = {f"c{j}": "VARCHAR" for j in range(len(cells))}
    parameters = {"path": str(copy), "skip": skipped, "columns": columns, "separator": separator}
    return Table(relation, parameters, positions, names and [names[j] for j in positions], place)


def _copy_as_utf8(file: File, copy: Path, encoding: str) -> None:
    try:
        with scratch_file(copy) as target, file.decompressed() as stream:
            text = io.TextIOWrapper(stream, encoding)
            target.writelines(map(str.encode, iter(partial(text.read, _PIECE), "")))
    except UnicodeError as error:
        raise DataError(
            f"{file.name} is not {encoding.removesuffix('-sig')} text.\nPass encoding= "
            '(--encoding), such as "cp1252" or "utf-16". If it is compressed or Parquet, end its '
            "name in .gz, .bz2, .xz or .parquet."
        ) from error


def _separator(db: Database, file: File, copy: Path, dialect: Dialect) -> str:
    if usual := _USUAL_SEPARATORS.get(".tsv" if dialect.format == "tsv" else file.suffix):
        return usual
    # Tolerant, so that a bad line is named later and does not sway the choice.
    query = """SELECT Delimiter FROM sniff_csv(
        ?, quote = '"', escape = '"', ignore_errors = true, null_padding = true, all_varchar = true,
        buffer_size = 4000000)"""
    try:
        return db.execute(query, [str(copy)]).fetchall()[0][0]
    except duckdb.InvalidInputException as error:
        raise DataError(
            f"{file.name}: the separator cannot be told.\nPass separator= (--separator)."
        ) from error


def _records(file: File, copy: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line and its cells. DuckDB counts neither blank lines nor quoted ones."""
    mark = separator if len(separator) == 1 else "\x1f"  # csv splits at one character only
    with copy.open(encoding="utf-8") as text:
        lines = iter(partial(text.readline, _LONGEST_LINE), "")
        reader, line = csv.reader((x.replace(separator, mark) for x in lines), delimiter=mark), 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise DataError(
                f"{file.name}, line {line}: {error}.\nClose the quote, or shorten the cell."
            ) from error
