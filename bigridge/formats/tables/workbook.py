"""An Excel sheet, saved as CSV so that its titles, header and totals are found as in any text."""

import csv
import io
import warnings
import zipfile
import zlib
from collections.abc import Collection
from contextlib import closing
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.scratch import scratch_file
from bigridge.formats.files import File
from bigridge.formats.tables.table import folded

_HEAD_ROWS = 100
_COPIES_OF_TEXT = 8  # A workbook's distinct texts are all held, as Python's objects.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ParseError, TypeError, ValueError)


def save_sheet(file: File, names: Collection[str], path: Path, budget: MemoryBudget) -> None:
    """That which has these columns' names, or else the only one. A line is a row of the sheet."""
    try:
        import openpyxl
    except ImportError as error:
        raise ValueError(
            f"Reading {file.name} needs openpyxl.\nInstall bigridge with its excel extra."
        ) from error
    try:
        with file.open() as source, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles that it does not know
            members = zipfile.ZipFile(source).infolist()
            text_bytes = sum(x.file_size for x in members if "sharedStrings" in x.filename)
            budget.require(_COPIES_OF_TEXT * text_bytes, f"Holding the text of {file.name}")
            with closing(openpyxl.load_workbook(source, read_only=True, data_only=True)) as book:
                _write(*_chosen_sheet(book, names, file.name), path)
    except DataError:
        raise
    except _DAMAGE as error:
        raise DataError(
            f"{file.name} cannot be read: {str(error).rstrip('.')}.\n"
            "If it is an Excel workbook, save it again as .xlsx, without a password."
        ) from error


def _chosen_sheet(book: Any, names: Collection[str], file_name: str) -> tuple[Any, int]:
    """The sheet, and the width of its first rows."""
    heads = {}
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some writers state a false size.
        head = [_cells(row) for row in islice(sheet.values, _HEAD_ROWS)]
        if sheet.sheet_state == "visible" and any(head):
            heads[sheet] = head
    wanted = set(map(folded, names))
    named = [x for x in heads if any(wanted <= set(map(folded, row)) for row in heads[x])]
    if len(sheets := named or list(heads)) != 1:
        titles = ", ".join(f'"{sheet.title}"' for sheet in sheets) or "none"
        raise DataError(
            f"{file_name} has {len(sheets)} sheets that could be the table: {titles}.\n"
            "Save the one to read in a file of its own."
        )
    return sheets[0], max(map(len, heads[sheets[0]]))


def _write(sheet: Any, width: int, path: Path) -> None:
    with scratch_file(path) as target, io.TextIOWrapper(target, "utf-8", newline="") as text:
        rows = (cells + [""] * (width - len(cells)) for cells in map(_cells, sheet.values))
        csv.writer(text).writerows(rows)


def _cells(row: tuple) -> list[str]:
    """Up to the last that holds anything."""
    cells = list(map(_as_text, row))
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _as_text(value: object) -> str:
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()  # Excel has one type for dates and times.
    return "" if value is None else str(value)
