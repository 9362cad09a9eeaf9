"""Delimited text as a sheet. Arrow splits it fast, and the csv module finds the line of a fault.

A file is first copied to scratch, decompressed and as UTF-8, so that it can be read again even if
it came from a pipe.
"""

import csv
import io
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.scratch import scratch_file, write_scratch
from bigridge.formats.files import File
from bigridge.formats.sheets.cells import is_blank
from bigridge.formats.sheets.sheet import SEPARATOR_ADVICE, Notation, Sheet

# Given the first rows that are not blank: which one starts the table, and whether it holds names.
FindTop = Callable[[list[list[str]]], tuple[int, bool] | None]

_USUAL_SEPARATORS = {".tsv": "\t", ".dat": "::"}  # the second is MovieLens's
_STAND_IN = "\x1f"  # for a separator of several bytes, which neither parser takes
# In a number beside a semicolon or a tab. DuckDB would count these as separators, and prefer them.
_DECIMAL_COMMA = re.compile(rb"(?<=\d),(?=[\deE+-]+[;\t])|([;\t] *-?\d+),(?=[\deE+-]+$)")
_ESCAPE_ADVICE = (
    'A quote inside quotes is written "", not \\": set the option escape to " in Spark, or '
    'qmethod = "double" in R.'
)
_HEAD_RECORDS = 100
_PIECE = 2**18
_LONGEST_LINE = 2_000_000
_BYTES_PER_COLUMN = 2000
_BLOCKS_IN_MEMORY = 48  # Arrow reads up to 32 ahead, and one that is parsed grows


class TextSheet(Sheet):
    """Blank rows are left out. A blank file has a width of 0."""

    is_typed = False

    def __init__(
        self, file: File, copy: Path, notation: Notation, find_top: FindTop, budget: MemoryBudget
    ) -> None:
        self.name, self.top, self.names, self.width = file.name, file.name, None, 0
        self._copy, self._quotes_are_checked = copy, False
        usual = _USUAL_SEPARATORS.get(".tsv" if notation.format == "tsv" else file.suffix)
        given = notation.separator or usual
        self._replaced = given if given and len(given.encode()) > 1 else None
        longest_line = self._write_copy(file, notation.encoding or "utf-8")
        self._separator = _STAND_IN if self._replaced else given or self._likely_separator()

        head = self._head()
        if not head:
            return
        if (top := find_top([cells for _, cells in head])) is None:
            raise DataError(
                f"{self.name} has too few cells a line, when split at "
                f"{given or self._separator!r}.\n{SEPARATOR_ADVICE}"
            )
        index, has_header = top
        line, cells = head[index]
        self.top, self.width = f"{self.name}, line {line}", len(cells)
        if has_header:
            self.names = [cell.replace(_STAND_IN, self._replaced or _STAND_IN) for cell in cells]
        elif notation.header is None and _are_positions(cells):
            warnings.warn(
                f"{self.top} counts from 0, as pandas names columns, and is read as data.\n"
                "Pass header=True (--header) or header=False (--no-header).",
                stacklevel=1,
            )
        self._skipped = index + has_header
        self._first_line = next((line for line, _ in self._body()), None)

        # A block must hold any row. Buffers are there for ordinary ones, and long ones cost more.
        usual_size = max(2 * _PIECE, 2 * budget.block_bytes // _BLOCKS_IN_MEMORY)
        # Each column of a block has a fixed cost, so a wide table gets larger ones if they fit.
        for_width = min(_BYTES_PER_COLUMN * self.width, budget.free // (3 * _BLOCKS_IN_MEMORY))
        self._block_size = max(usual_size, for_width, 2 * longest_line)
        extra = _BLOCKS_IN_MEMORY * (self._block_size - usual_size)
        budget.require(extra, f"{self.name}: reading lines of {longest_line:,} bytes")

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        for batch in self._parsed():
            # Arrow lets an unclosed quote swallow the lines after it, and \" end a quote.
            is_unchecked = self._has_quotes and not self._quotes_are_checked
            if is_unchecked and (self._has_escapes or _spans_lines(batch)):
                self._check_lines()
            batch = _without_blank_rows(batch)
            columns = [batch.column(j) for j in positions]
            if self._replaced and self._has_quotes:
                columns = [pc.replace_substring(x, _STAND_IN, self._replaced) for x in columns]
            if batch.num_rows:
                yield columns

    def place(self, record: int) -> str:
        return f"{self.name}, line {next(islice(self._body(), record, None))[0]}"

    def _write_copy(self, file: File, encoding: str) -> int:
        """Returns the length of the longest line."""
        longest, line, self._has_quotes, self._has_escapes = 0, 1, False, False
        try:
            with scratch_file(self._copy) as target, file.decompressed() as stream:
                text = io.TextIOWrapper(stream, encoding)
                while piece := text.read(_PIECE) + text.readline(_LONGEST_LINE + 1):
                    piece = piece.removeprefix("\ufeff") if line == 1 else piece
                    piece = piece.replace(self._replaced, _STAND_IN) if self._replaced else piece
                    content = piece.removesuffix("\n").encode() + b"\n"
                    ends = np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n"))
                    lengths = np.diff(ends, prepend=-1) - 1
                    if (longest := max(longest, int(lengths.max()))) > _LONGEST_LINE:
                        raise DataError(
                            f"{self.name}, line {line + lengths.argmax()}: it is longer than the "
                            f"limit of {_LONGEST_LINE:,} bytes.\nSave the table as Parquet."
                        )
                    if b"\0" in content:
                        raise UnicodeError("no text has a zero byte")
                    self._has_quotes |= b'"' in content
                    self._has_escapes |= self._has_quotes and b'\\"' in content
                    line += ends.size
                    target.write(content)
        except UnicodeError as error:
            raise DataError(
                f"{self.name} is not {encoding} text.\nPass encoding= (--encoding), such as "
                '"cp1252" or "utf-16". If it is compressed or Parquet, end its name in .gz, .bz2, '
                ".xz or .parquet. Save a workbook as CSV."
            ) from error
        return longest

    def _likely_separator(self) -> str:
        sample = self._copy.with_suffix(".sample")
        with self._copy.open("rb") as text:
            lines = text.readlines(_PIECE // 4) + list(islice(text, 3))
        lines = [_DECIMAL_COMMA.sub(rb"\1.", line) for line in lines if line.strip()]
        write_scratch(sample, memoryview(b"".join(lines)))
        # Tolerant, so that a bad line is named later and does not sway the choice.
        query = f"""SELECT Delimiter FROM sniff_csv(
            ?, quote = '"', escape = '"', ignore_errors = true, null_padding = true,
            all_varchar = true, buffer_size = {2 * _LONGEST_LINE})"""
        try:
            with duckdb.connect(config={"threads": 1, "autoload_known_extensions": False}) as db:
                return db.execute(query, [str(sample)]).fetchall()[0][0]
        except duckdb.Error as error:
            advice = "Pass separator= (--separator)." + f" {_ESCAPE_ADVICE}" * self._has_escapes
            raise DataError(f"{self.name}: the separator cannot be told.\n{advice}") from error
        finally:
            sample.unlink()

    def _head(self) -> list[tuple[int, list[str]]]:
        head, n_cells = [], 0
        for line, cells in islice(self._records(), _HEAD_RECORDS):
            head.append((line, cells))
            if (n_cells := n_cells + len(cells)) > _PIECE and len(head) > 3:
                break
        return head

    def _parsed(self) -> Iterator[pa.RecordBatch]:
        if self._first_line is None:
            return
        with self._copy.open("rb") as text:
            start = sum(map(len, islice(text, self._first_line - 1)))
        types = {str(j): pa.string() for j in range(self.width)}
        options = (
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=self._block_size, column_names=list(types)
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                newlines_in_values=self._has_quotes,
                invalid_row_handler=self._skip,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=types, null_values=[""], strings_can_be_null=True
            ),
        )
        source = pa.OSFile(str(self._copy))  # closed when the reader's thread lets go of it
        source.seek(start)
        try:
            yield from pyarrow.csv.open_csv(source, *options)
        except pa.ArrowInvalid as error:
            self._check_lines()
            raise DataError(
                f"{self.name} cannot be read: {error}.\nShorten the cells that run over many lines."
            ) from error

    def _skip(self, row: pyarrow.csv.InvalidRow) -> str:
        """A row with another number of cells is skipped only if it is blank."""
        cells = (cell.strip() for cell in row.text.split(self._separator))
        return "skip" if all(cell in ("", '""') for cell in cells) else "error"

    def _check_lines(self) -> None:
        for line, cells in islice(self._records(strict=True), self._skipped, None):
            if len(cells) != self.width:
                advice = "Fix the line."
                if self.names and line == self._first_line and len(cells) == self.width + 1:
                    advice += " If R wrote the file, save it with row.names = FALSE."
                raise DataError(
                    f"{self.name}, line {line}: the table has {self.width} cells a line, and this "
                    f"has {len(cells)}.\n{advice} {SEPARATOR_ADVICE}"
                )
        self._quotes_are_checked = True

    def _body(self) -> Iterator[tuple[int, list[str]]]:
        return islice(self._records(), self._skipped, None)

    def _records(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """The first line and the cells of each row that is not blank."""
        with self._copy.open(encoding="utf-8") as text:
            reader, line = csv.reader(text, delimiter=self._separator, strict=strict), 1
            try:
                for cells in reader:
                    if any(map(str.strip, cells)):
                        yield line, cells
                    line = reader.line_num + 1
            except csv.Error as error:
                advice = _ESCAPE_ADVICE if self._has_escapes else SEPARATOR_ADVICE
                raise DataError(
                    f"{self.name}, line {line}: a quoted cell is not closed, has text after its "
                    f"closing quote, or has over {csv.field_size_limit():,} characters.\n"
                    f"Fix the line. {advice}"
                ) from error


def _are_positions(cells: list[str]) -> bool:
    named = cells if cells[0] else cells[1:]
    return len(named) > 1 and named == list(map(str, range(len(named))))


def _spans_lines(batch: pa.RecordBatch) -> bool:
    return any(b"\n" in column.buffers()[2].to_pybytes() for column in batch.columns)


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    blank = np.ones(batch.num_rows, bool)
    for j in range(batch.num_columns):
        if not (blank := blank & is_blank(batch.column(j))).any():
            return batch
    return batch.filter(~blank)
