"""Opening files as tables."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from bigridge.core import progress
from bigridge.core.memory import MemoryBudget
from bigridge.formats.files import LAYOUTS, File
from bigridge.formats.lakes import partition_columns
from bigridge.formats.tables.cells import as_integers
from bigridge.formats.tables.delimited import DelimitedTable
from bigridge.formats.tables.dialect import Dialect
from bigridge.formats.tables.feather import FeatherTable
from bigridge.formats.tables.header import HeaderRule
from bigridge.formats.tables.json_lines import JsonLinesTable
from bigridge.formats.tables.table import Table
from bigridge.formats.tables.workbook import save_sheet

_USUAL_SEPARATORS = {".tsv": "\t", ".dat": "::"}  # The second is MovieLens's.
_OF_A_SHEET = Dialect(separator=",", quote='"', decimal=".")


def open_tables(
    files: list[File], folder: Path, dialect: Dialect, rule: HeaderRule, budget: MemoryBudget
) -> Iterator[Table]:
    """Those that are not blank. What cannot be read in place, such as a pipe, goes to `folder`."""
    partitions = [_Partition(*column) for column in partition_columns(files).items()]
    for number, file in enumerate(files):
        progress.report("Opening", number / len(files) if len(files) > 1 else None)
        table = _open(file, folder / str(number), dialect, rule, budget)
        if table.width:
            for partition in partitions:
                partition.add_to(table, number)
            yield table


def _open(
    file: File, copy: Path, dialect: Dialect, rule: HeaderRule, budget: MemoryBudget
) -> Table:
    layout = dialect.format if dialect.format in LAYOUTS.values() else LAYOUTS.get(file.suffix)
    usual = _USUAL_SEPARATORS.get(".tsv" if dialect.format == "tsv" else file.suffix)
    file = file.to_read_again(copy, seeks=layout in ("parquet", "feather", "xlsx"))
    if layout == "parquet":
        from bigridge.formats.tables.parquet import ParquetTable  # Loading it is slow.

        return ParquetTable(file, dialect.decimal, budget)
    if layout == "feather":
        return FeatherTable(file, dialect.decimal, budget)
    if layout == "jsonl":
        return JsonLinesTable(file, dialect, budget)
    if layout == "xlsx":
        save_sheet(file, rule.names, sheet := copy.with_suffix(".csv"), budget)
        file = File(file.name, LocalFileSystem(), str(sheet))
        dialect = replace(_OF_A_SHEET, header=dialect.header)
    dialect = replace(dialect, separator=dialect.separator or usual)
    return DelimitedTable(file, dialect, rule, budget)


class _Partition:
    """A column that Hive's layout has moved out of the files, into folders such as year=2020."""

    def __init__(self, name: str, values: list[str | None]) -> None:
        self._name, self._text = name, pa.array(values, pa.string())
        is_empty = np.array([value is None for value in values])
        integers = as_integers(self._text.fill_null("0"))
        self._typed = self._text if integers is None else pa.array(integers, mask=is_empty)
        # With one value, it may as well be a folder that the dataset happens to lie in.
        self._is_incidental = len(set(values)) == 1

    def add_to(self, table: Table, number: int) -> None:
        if table.has_header or not self._is_incidental:
            value = (self._typed if table.is_typed else self._text)[number]
            cells = partial(_repeated, value)
            table.add_column(self._name, cells, is_incidental=self._is_incidental)


def _repeated(value: pa.Scalar, rows: range) -> pa.Array:
    return pa.repeat(value, len(rows))
