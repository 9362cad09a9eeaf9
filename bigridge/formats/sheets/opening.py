"""Opening a file as a sheet."""

from pathlib import Path

from bigridge.core.memory import MemoryBudget
from bigridge.formats.files import PARQUET_SUFFIXES, File
from bigridge.formats.sheets.sheet import Notation, Sheet
from bigridge.formats.sheets.text import FindTop, TextSheet
from bigridge.formats.sheets.typed import ParquetSheet


def open_sheet(
    file: File, copy: Path, notation: Notation, find_top: FindTop, budget: MemoryBudget
) -> Sheet | None:
    """None if the file is blank. The sheet reads from `copy`, which is made here."""
    sheet: Sheet
    if notation.format == "parquet" or file.suffix in PARQUET_SUFFIXES:
        sheet = ParquetSheet(file, copy, budget)
    else:
        sheet = TextSheet(file, copy, notation, find_top, budget)
    return sheet if sheet.width else None
