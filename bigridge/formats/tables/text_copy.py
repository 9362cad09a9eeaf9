"""Copying text to scratch as plain UTF-8, so that it can be read again even if it was piped."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from bigridge.core.errors import DataError
from bigridge.engine.scratch import scratch_file
from bigridge.formats.files import File
from bigridge.formats.tables.dialect import Dialect

LONGEST_LINE = 2_000_000
STAND_IN = "\x1f"  # for a separator of several bytes, which neither parser takes
_PIECE = 2**18


def write_copy(file: File, copy: Path, dialect: Dialect) -> None:
    line = 1
    try:
        with scratch_file(copy) as target, file.decompressed() as stream:
            text = io.TextIOWrapper(stream, dialect.codec)
            while piece := text.read(_PIECE) + text.readline(LONGEST_LINE + 1):
                piece = piece.removeprefix("\ufeff") if line == 1 else piece
                content = _for_parsers(piece, dialect).removesuffix("\n").encode() + b"\n"
                ends = np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n"))
                lengths = np.diff(ends, prepend=-1) - 1
                if lengths.max() > LONGEST_LINE:
                    raise DataError(
                        f"{file.name}, line {line + lengths.argmax()}: it is longer than the "
                        f"limit of {LONGEST_LINE:,} bytes.\nSave the table as Parquet."
                    )
                if b"\0" in content:
                    raise UnicodeError("no text has a zero byte")
                line += ends.size
                target.write(content)
    except UnicodeError as error:
        raise DataError(
            f"{file.name} is not {dialect.codec} text.\nPass encoding= (--encoding), such as "
            '"cp1252" or "utf-16". If it is compressed or Parquet, end its name in .gz, .bz2, '
            ".xz or .parquet. Save a workbook as CSV."
        ) from error


def _for_parsers(text: str, dialect: Dialect) -> str:
    if dialect.separator and len(dialect.separator.encode()) > 1:
        text = text.replace(dialect.separator, STAND_IN)
    if dialect.escape:
        # Before a letter it escapes nothing, as in C:\data, yet the parsers would drop it.
        mark = re.escape(dialect.escape)
        text = re.sub(rf"{mark}({mark}|(?=\w))", lambda match: 2 * match[0][0], text)
    return text


def write_closed_up(copy: Path, closed_up: Path, dialect: Dialect) -> bool:
    """Write a copy with one space between cells. Returns False if that would change nothing."""
    with copy.open("rb") as file:
        pieces = iter(lambda: b"\n" + file.read(_PIECE) + file.readline(), b"\n")
        if not any(b"  " in x or b" \n" in x or b"\n " in x for x in pieces):
            return False
    with (
        copy.open(encoding="utf-8") as text,
        scratch_file(closed_up) as target,
        io.TextIOWrapper(target, "utf-8", newline="") as out,
    ):
        rows = _rows_between_spaces(text, dialect)
        try:
            csv.writer(out, lineterminator="\n", **dialect.for_csv()).writerows(rows)
        except csv.Error:
            return False  # The first copy has the same fault, and is refused with its line.
    return True


def _rows_between_spaces(lines: Iterable[str], dialect: Dialect) -> Iterator[list[str]]:
    """Spaces that end a row make no cell. Those that end a line within quotes are kept."""
    last = ""
    watched = (last := line for line in lines)
    for cells in csv.reader(watched, skipinitialspace=True, strict=True, **dialect.for_csv()):
        yield cells[:-1] if last.endswith(" \n") and cells[-1:] == [""] else cells
