"""Delimited text. Arrow splits it fast, and the csv module checks quotes and finds faulty lines."""

import csv
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.formats.tables.cells import STANDS_FOR_MISSING, is_blank, is_number
from bigridge.formats.tables.dialect import (
    NO_QUOTE_ADVICE,
    SEPARATOR_ADVICE,
    BadQuoteError,
    Dialect,
)
from bigridge.formats.tables.header import HeaderRule
from bigridge.formats.tables.table import Table, folded, rows_at_once
from bigridge.formats.tables.text_copy import LONGEST_LINE, STAND_IN

_HEAD_ROWS, _HEAD_BYTES = 100, 2**17
_MOST_COLUMNS_FOR_ARROW = 6000
# In a number beside a semicolon or a tab, where it must not count as a separator.
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=[\deE+-]+[;\t])|([;\t] *-?\d+),(?=[\deE+-]+$)")


class DelimitedTable(Table):
    """It reads a file that `write_copy` made. Blank rows are left out."""

    is_typed = False

    def __init__(
        self, name: str, copy: Path, dialect: Dialect, rule: HeaderRule, budget: MemoryBudget
    ) -> None:
        # The csv module has one limit for the process, which is shorter than many documents.
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
        self.name, self.heading, self.names = name, name, []
        self.decimal, self._copy, self._budget = dialect.decimal, copy, budget
        self._written_separator = dialect.separator or ""
        with copy.open(encoding="utf-8") as text:
            lines = text.readlines(_HEAD_BYTES) + list(islice(text, 3))
        separator = dialect.separator or _likely_separator(lines, dialect, rule)
        self._dialect = replace(
            dialect, separator=STAND_IN if len(separator.encode()) > 1 else separator
        )

        head = list(islice(self._dialect.rows(lines), _HEAD_ROWS))
        if not head:
            return
        first, self.has_header = rule.find([cells for _, cells in head], dialect.header)
        line, cells = head[first]
        self.heading, self._first_line = f"{name}, line {line}", line
        self.names = [cell.replace(STAND_IN, separator) * self.has_header for cell in cells]
        self._line_length = sum(map(len, lines[line - 1 :])) / len(lines[line - 1 :])
        if "\n" in "".join(cells):  # The width means nothing if a quote was left open.
            next(self._body(self._dialect, strict=True), None)
        if dialect.header is None and not self.has_header and _are_positions(cells):
            warnings.warn(
                f"{self.heading} counts from 0, as pandas names columns, and is read as data.\n"
                "Pass header=True (--header) or header=False (--no-header).",
                stacklevel=1,
            )

    def place(self, row: int) -> str:
        line, _ = next(islice(self._body(self._dialect), row, None))
        return f"{self.name}, line {line}"

    def is_even(self) -> bool:
        return all(len(cells) == self.width for _, cells in self._body(self._dialect))

    def _read(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        split = self._split_wide if self.width > _MOST_COLUMNS_FOR_ARROW else self._split
        with self._copy.open("rb") as file:
            for start, stop in pairwise(self._cuts):
                file.seek(start)
                try:
                    columns = split(chunk := file.read(stop - start))
                except ValueError as error:
                    self._refuse_faulty_line()
                    raise DataError(f"{self.name} cannot be read: {error}.") from error
                columns = [columns[j] for j in positions]
                if self._dialect.separator == STAND_IN and self._has_quotes(chunk):
                    written = self._written_separator
                    columns = [pc.replace_substring(x, STAND_IN, written) for x in columns]
                # Lines may be far shorter than those by which the chunk's size was chosen.
                n_rows, step = len(columns[0]), 2 * self._rows_at_once
                for first in range(0, n_rows, step):
                    yield columns if n_rows <= step else [x.slice(first, step) for x in columns]

    def _split(self, chunk: bytes) -> list[pa.Array]:
        types = {str(j): pa.string() for j in range(self.width)}
        table = pyarrow.csv.read_csv(
            pa.py_buffer(b"\n" + chunk),  # Arrow would drop a byte-order mark at the very start.
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(chunk) + 2, column_names=list(types)
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._dialect.separator,
                quote_char=self._dialect.quote_mark or False,
                escape_char=self._dialect.escape or False,
                invalid_row_handler=lambda row: (
                    "error" if any(self._dialect.rows([row.text])) else "skip"
                ),
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=types, null_values=[""], strings_can_be_null=True
            ),
        )
        columns = [x.chunk(0) if x.num_chunks == 1 else x.combine_chunks() for x in table.columns]
        blank = np.ones(len(table), bool)
        for column in columns:
            if not (blank := blank & is_blank(column)).any():
                return columns
        return [column.filter(~blank) for column in columns]

    def _split_wide(self, chunk: bytes) -> list[pa.Array]:
        """Arrow's parser takes several kilobytes for each column, so these share one array."""
        rows = [cells for _, cells in self._dialect.rows(map(bytes.decode, io.BytesIO(chunk)))]
        if any(len(cells) != self.width for cells in rows):
            raise ValueError("its rows differ in width")
        cells = pa.array(list(chain.from_iterable(zip(*rows, strict=True))), pa.string())
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
        return [cells.slice(j * len(rows), len(rows)) for j in range(self.width)]

    @cached_property
    def _rows_at_once(self) -> int:
        return rows_at_once(self.width, self._line_length, self._budget)

    @cached_property
    def _cuts(self) -> list[int]:
        """The offsets of chunks of whole rows. Arrow's own stream would read far ahead."""
        size = int(self._rows_at_once * self._line_length)
        first_line, _ = next(self._body(self._dialect), (None, None))
        if first_line is None:
            return []
        with self._copy.open("rb") as file:
            cuts = [sum(map(len, islice(file, first_line - 1)))]
            while chunk := file.read(size) + file.readline():
                if self._has_quotes(chunk) and not self._is_plain(chunk):
                    file.seek(cuts[-1])
                    self._skip_rows(file, cuts[-1] + len(chunk))
                cuts.append(file.tell())
        return cuts

    def _has_quotes(self, chunk: bytes) -> bool:
        marks = self._dialect.quote_mark, self._dialect.escape
        return any(mark.encode() in chunk for mark in marks if mark)

    def _is_plain(self, chunk: bytes) -> bool:
        """Whether nothing is escaped, and each quoted cell ends with its quote on the same line."""
        if self._dialect.escape and self._dialect.escape.encode() in chunk:
            return False
        q, s = (
            rf"\x{ord(str(x)):02x}" for x in (self._dialect.quote_mark, self._dialect.separator)
        )
        cell = rf"{q}([^{q}\n]|{q}{q})*{q} *|[^{q}{s}\n][^{s}\n]*|"
        return pc.match_substring_regex(chunk, rf"^(({cell})[{s}\n])*$").as_py()

    def _skip_rows(self, file: io.BufferedReader, stop: int) -> None:
        """Go on to the end of the row at an offset. Arrow would let a stray quote swallow lines."""
        try:
            for _, cells in self._dialect.rows(map(bytes.decode, file), strict=True):
                if "\n" in "".join(cells) and self._is_ambiguous:
                    self._refuse_faulty_line()
                if file.tell() >= stop:
                    return
        except BadQuoteError:
            self._refuse_faulty_line()

    @cached_property
    def _is_ambiguous(self) -> bool:
        """Whether its lines, taken without quotes, are rows with numbers in the same columns."""
        if self._dialect.quote is not None:
            return False
        numbers = None
        for _, cells in self._body(replace(self._dialect, quote="none")):
            if len(cells) != self.width:
                return False
            if numbers is None:
                numbers = [j for j, cell in enumerate(cells) if is_number(cell)]
            filled = (
                cells[j] for j in numbers if folded(cells[j]) not in ("", *STANDS_FOR_MISSING)
            )
            if not all(map(is_number, filled)):
                return False
        return True

    def _refuse_faulty_line(self) -> None:
        for index, (line, cells) in enumerate(self._body(self._dialect, strict=True)):
            if len(cells) != self.width:
                advice = f"Fix the line. {SEPARATOR_ADVICE}"
                if self.has_header and index == 0 and len(cells) == self.width + 1:
                    advice += " If R wrote the file, save it with row.names = FALSE."
                if any(str(self._dialect.separator) in cell for cell in cells):
                    advice += f" {NO_QUOTE_ADVICE}"
                raise DataError(
                    f"{self.name}, line {line}: the table has {self.width} cells a line, and this "
                    f"has {len(cells)}.\n{advice}"
                )
            if "\n" in "".join(cells) and self._is_ambiguous:
                raise DataError(
                    f"{self.name}, line {line}: a quoted cell runs over several lines, each of "
                    f"which could be a row.\n{NO_QUOTE_ADVICE} If not, pass --quote '\"'."
                )

    def _body(self, dialect: Dialect, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """The line and the cells of each row below the header."""
        above = self._first_line - 1
        with self._copy.open(encoding="utf-8") as text:
            rows = dialect.rows(islice(text, above, None), strict=strict)
            try:
                for line, cells in islice(rows, self.has_header, None):
                    yield above + line, cells
            except BadQuoteError as error:
                raise DataError(
                    f"{self.name}, line {above + error.args[0]}: a quoted cell is not closed, has "
                    f"text after its closing quote, or has over {LONGEST_LINE:,} characters.\n"
                    f'{NO_QUOTE_ADVICE} If a quote inside a cell is written \\", as by Spark and '
                    f"R, pass escape= (--escape '\\'). {SEPARATOR_ADVICE}"
                ) from error


def _likely_separator(lines: list[str], dialect: Dialect, rule: HeaderRule) -> str:
    """The one at which the most rows are as wide as the table's first, and then the widest."""
    lines = [_DECIMAL_COMMA.sub(r"\1.", line) for line in lines]

    def evenness(separator: str) -> tuple[bool, int, int]:
        rows = replace(dialect, separator=separator).rows(lines)
        head = [cells for _, cells in islice(rows, _HEAD_ROWS)] or [[""]]
        widths = list(map(len, head[rule.find(head, dialect.header)[0] :]))
        return widths[0] > 1, widths.count(widths[0]), widths[0]

    return max((x for x in ",;\t|" if x not in (dialect.quote, dialect.escape)), key=evenness)


def _are_positions(cells: list[str]) -> bool:
    named = cells if cells[0] else cells[1:]
    return len(named) > 1 and named == list(map(str, range(len(named))))
