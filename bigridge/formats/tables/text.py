"""A text file as plain UTF-8 in whole lines, read from its start as often as is needed."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

import numpy as np

from bigridge.core.errors import DataError
from bigridge.formats.files import File
from bigridge.formats.tables.dialect import Dialect

LONGEST_LINE = 2_000_000
STAND_IN = "\x1f"  # for a separator of several bytes, which neither parser takes
_PIECE = 2**16


@contextmanager
def open_lines(file: File, dialect: Dialect) -> Iterator["Lines"]:
    with file.decompressed() as stream:
        yield Lines(io.TextIOWrapper(stream, dialect.codec), file.name, dialect)


class Lines:
    """Each ends with a newline. Iterating reads ahead, so `read` cannot follow it."""

    def __init__(self, text: TextIO, name: str, dialect: Dialect) -> None:
        self._text, self._name, self._dialect, self._line = text, name, dialect, 1

    def __iter__(self) -> Iterator[str]:
        while piece := self.read(_PIECE):
            yield from map(bytes.decode, io.BytesIO(piece))

    def read(self, size: int = 0) -> bytes:
        """So many characters, and the rest of their line. It is empty at the end of the file."""
        pieces = []
        while piece := self._read_piece(min(size, _PIECE)):
            pieces.append(piece)
            if (size := size - len(piece)) <= 0:
                break
        return b"".join(pieces)

    def _read_piece(self, size: int) -> bytes:
        try:
            if not (piece := self._text.read(size) + self._text.readline(LONGEST_LINE + 1)):
                return b""
            if "\0" in piece:
                raise UnicodeError("no text has a zero byte")
            piece = piece.removeprefix("\ufeff") if self._line == 1 else piece
            content = self._for_parsers(piece).encode() + b"\n" * (not piece.endswith("\n"))
        except UnicodeError as error:
            raise DataError(
                f"{self._name} is not {self._dialect.codec} text.\nPass encoding= (--encoding), "
                'such as "cp1252" or "utf-16". If it is compressed or binary, give its name the '
                "usual ending, such as .gz, .zst, .parquet or .xlsx."
            ) from error
        ends = np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n"))
        lengths = np.diff(ends, prepend=-1) - 1
        if lengths.max() > LONGEST_LINE:
            raise DataError(
                f"{self._name}, line {self._line + lengths.argmax()}: it is longer than the "
                f"limit of {LONGEST_LINE:,} bytes.\nSave the table as Parquet."
            )
        self._line += ends.size
        return content

    def _for_parsers(self, text: str) -> str:
        separator, escape = self._dialect.separator, self._dialect.escape
        if separator and len(separator.encode()) > 1:
            text = text.replace(separator, STAND_IN)
        if escape:
            # Before a letter it escapes nothing, as in C:\data, yet the parsers would drop it.
            mark = re.escape(escape)
            text = re.sub(rf"{mark}({mark}|(?=\w))", lambda match: 2 * match[0][0], text)
        return text
