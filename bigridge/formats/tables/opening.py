"""Opening files as tables."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bigridge.core import progress
from bigridge.core.memory import MemoryBudget
from bigridge.formats.files import PARQUET_SUFFIXES, File
from bigridge.formats.tables.delimited import DelimitedTable
from bigridge.formats.tables.dialect import Dialect
from bigridge.formats.tables.header import HeaderRule
from bigridge.formats.tables.parquet import ParquetTable
from bigridge.formats.tables.table import Table
from bigridge.formats.tables.text_copy import write_closed_up, write_copy

_USUAL_SEPARATORS = {".tsv": "\t", ".dat": "::"}  # The second is MovieLens's.


def open_tables(
    files: list[File],
    folder: Path,
    dialect: Dialect,
    rule: HeaderRule,
    budget: MemoryBudget,
    *,
    one_at_a_time: bool = False,
) -> Iterator[Table]:
    """Those that are not blank. Each reads a copy in `folder`, which the next may replace."""
    for number, file in enumerate(files):
        progress.report("Opening", number / len(files) if len(files) > 1 else None)
        copy = folder / ("copy" if one_at_a_time else str(number))
        if dialect.format == "parquet" or file.suffix in PARQUET_SUFFIXES:
            table: Table = ParquetTable(file, copy, dialect.decimal, budget)
        else:
            table = _open_text(file, copy, dialect, rule, budget)
        if table.width:
            yield table


def _open_text(
    file: File, copy: Path, dialect: Dialect, rule: HeaderRule, budget: MemoryBudget
) -> Table:
    usual = _USUAL_SEPARATORS.get(".tsv" if dialect.format == "tsv" else file.suffix)
    dialect = replace(dialect, separator=dialect.separator or usual)
    write_copy(file, copy, dialect)
    table = DelimitedTable(file.name, copy, dialect, rule, budget)
    closed_up = copy.with_suffix(".closed-up")
    if dialect.separator == " " and table.width and write_closed_up(copy, closed_up, dialect):
        # Two spaces hold an empty cell only if the rows would otherwise differ in width.
        aligned = DelimitedTable(file.name, closed_up, dialect, rule, budget)
        if aligned.is_even() or not table.is_even():
            return aligned
    return table
