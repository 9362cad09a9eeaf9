"""Delimited text. Arrow splits it fast, and the csv module checks quotes and finds faulty lines."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.formats.files import File, stretches_of
from bigridge.formats.tables.cells import STANDS_FOR_MISSING, as_mask, is_blank, is_number
from bigridge.formats.tables.dialect import (
    NO_QUOTE_ADVICE,
    SEPARATOR_ADVICE,
    BadQuoteError,
    Dialect,
)
from bigridge.formats.tables.header import HeaderRule, counts_from_zero
from bigridge.formats.tables.table import Piece, Table, folded, rows_at_once
from bigridge.formats.tables.text import LONGEST_LINE, STAND_IN, Lines, open_lines

_HEAD_ROWS, _HEAD_BYTES = 100, 2**17
_MOST_COLUMNS_FOR_ARROW = 6000
_RUN_OF_SPACES = re.compile(rb"  | $|^ ", re.MULTILINE)
# In a number beside a semicolon or a tab, where it must not count as a separator.
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=[\deE+-]+[;\t])|([;\t] *-?\d+),(?=[\deE+-]+$)")


class DelimitedTable(Table):
    """Each scan reads the file once. Blank rows are left out."""

    is_typed = False
    _n_label_columns = 3

    def __init__(
        self, file: File, dialect: Dialect, rule: HeaderRule, budget: MemoryBudget
    ) -> None:
        # The csv module has one limit for the process, which is shorter than many documents.
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
        self.name, self.heading, self.names = file.name, file.name, []
        self.decimal, self._budget = dialect.decimal, budget
        self._file, self._written, self._rule = file, dialect, rule
        with open_lines(file, dialect) as text:
            start = b"".join([text.read(_HEAD_BYTES), text.read(), text.read(), text.read()])
        lines = list(map(bytes.decode, io.BytesIO(start)))
        separator = dialect.separator or _likely_separator(lines, dialect, rule)
        self._dialect = replace(
            dialect,
            separator=STAND_IN if len(separator.encode()) > 1 else separator,
            skips_spaces=(
                _is_aligned(lines, dialect, rule)
                if separator == " "
                else _has_spaces_before_quotes(lines, replace(dialect, separator=separator))
            ),
        )

        head = list(islice(self._dialect.rows(lines), _HEAD_ROWS))
        if not head:
            return
        first, self.has_header = rule.find([cells for _, cells in head], dialect.header)
        (line, cells), below = head[first], [cells for _, cells in head[first + 1 :]]
        self.heading, self._first_line = f"{self.name}, line {line}", line
        names = _completed(cells, below) if self.has_header else [""] * len(cells)
        self.names = [name.replace(STAND_IN, separator) for name in names]
        self._line_length = sum(map(len, lines[line - 1 :])) / len(lines[line - 1 :])
        if "\n" in "".join(cells):  # The width means nothing if a quote was left open.
            next(self._body(self._dialect, strict=True), None)
        if dialect.header is None and not self.has_header and counts_from_zero(cells):
            raise DataError(
                f"{self.heading} counts from 0, as pandas names columns, and could be a header or "
                "data.\nPass header=True (--header) or header=False (--no-header)."
            )

    def reopened(self, **changes: Any) -> "DelimitedTable":
        """With these changes to what was said of its dialect."""
        other = DelimitedTable(
            self._file, replace(self._written, **changes), self._rule, self._budget
        )
        for j, cells in self._added.items():
            other.add_column(self.names[j], cells, is_incidental=j in self._set_aside)
        return other

    def pieces(self, budget: MemoryBudget) -> list[Piece]:
        """A cut inside quotes leaves one of them open, which is then a fault of that piece."""
        size, files = self._file.filesystem.size(self._file.path), [self._file]
        if self._written.codec == "utf-8":
            files = stretches_of(self._file, budget.block_bytes)
        # The rule may refer to a model, which is not to travel.
        first = {"_budget": budget, "_rule": None, "_first_line_of_body": self._first_line_of_body}
        later = first | {"_first_line": 1, "_first_line_of_body": 1}
        with files[0].open() as start:
            if len(files) > 1 and start.read().count(b"\n") < (self._first_line_of_body or 0):
                files = [self._file]  # Its header is not all in the first stretch.
        return [
            self._piece(
                size // len(files), is_last=file is files[-1], _file=file, **(later if k else first)
            )
            for k, file in enumerate(files)
        ]

    def place(self, row: int) -> str:
        if self._is_piece:
            return self.name
        line, _ = next(islice(self._body(self._dialect), row, None))
        return f"{self.name}, line {line}"

    def _read(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        step = 2 * rows_at_once(self.own_width, self._line_length, self._budget)
        for chunk in self._chunks(int(step / 2 * self._line_length)):
            is_slow = self.own_width > _MOST_COLUMNS_FOR_ARROW or self._has_spaces_to_skip(chunk)
            try:
                columns = self._split_slowly(chunk) if is_slow else self._split(chunk)
            except ValueError as error:
                self._refuse_faulty_line()
                raise DataError(f"{self.name} cannot be read: {error}.") from error
            columns = [columns[j] for j in positions]
            if self._dialect.separator == STAND_IN and self._has_quotes(chunk):
                written = self._written.separator
                columns = [pc.replace_substring(x, STAND_IN, written) for x in columns]
            # Lines may be far shorter than those by which the chunk's size was chosen.
            n_rows = len(columns[0])
            for first in range(0, n_rows, step):
                yield columns if n_rows <= step else [x.slice(first, step) for x in columns]

    def _split(self, chunk: bytes) -> list[pa.Array]:
        types = {str(j): pa.string() for j in range(self.own_width)}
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
        # A null that Arrow has kept as the only cell of its row was written as a pair of quotes.
        blank = as_mask(columns[0].is_valid()) | (self.own_width > 1)
        for column in columns:
            if not (blank := blank & is_blank(column)).any():
                return columns
        return [column.filter(~blank) for column in columns]

    def _split_slowly(self, chunk: bytes) -> list[pa.Array]:
        """Arrow's parser skips no spaces, and takes several kilobytes for each column."""
        lines = map(bytes.decode, io.BytesIO(chunk))
        rows = [cells for _, cells in self._dialect.rows(lines, is_one_column=self.own_width == 1)]
        if any(len(cells) != self.own_width for cells in rows):
            raise ValueError("its rows differ in width")
        cells = pa.array(list(chain.from_iterable(zip(*rows, strict=True))), pa.string())
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
        return [cells.slice(j * len(rows), len(rows)) for j in range(self.own_width)]

    def _chunks(self, size: int) -> Iterator[bytes]:
        """Whole rows below the header. Arrow's own stream would read far ahead."""
        if (first_line := self._first_line_of_body) is None:
            return
        with open_lines(self._file, self._written) as text:
            for _ in range(first_line - 1):
                text.read()
            while chunk := text.read(size):
                is_whole = not self._has_quotes(chunk) or self._is_plain(chunk)
                yield chunk if is_whole else chunk + self._rest_of_row(chunk, text)

    @cached_property
    def _first_line_of_body(self) -> int | None:
        return next((line for line, _ in self._body(self._dialect)), None)

    def _has_spaces_to_skip(self, chunk: bytes) -> bool:
        if self._dialect.skips_spaces and self._dialect.separator == " ":
            return bool(_RUN_OF_SPACES.search(chunk))
        return bool(self._dialect.skips_spaces)

    def _has_quotes(self, chunk: bytes) -> bool:
        marks = self._dialect.quote_mark, self._dialect.escape
        return any(mark.encode() in chunk for mark in marks if mark)

    def _is_plain(self, chunk: bytes) -> bool:
        """Whether nothing is escaped, and each quoted cell ends with its quote on the same line."""
        if self._dialect.escape and self._dialect.escape.encode() in chunk:
            return False
        if self._has_spaces_to_skip(chunk):
            return False
        q, s = (
            rf"\x{ord(str(x)):02x}" for x in (self._dialect.quote_mark, self._dialect.separator)
        )
        cell = rf"{q}([^{q}\n]|{q}{q})*{q} *|[^{q}{s}\n][^{s}\n]*|"
        return pc.match_substring_regex(chunk, rf"^(({cell})[{s}\n])*$").as_py()

    def _rest_of_row(self, chunk: bytes, text: Lines) -> bytes:
        """The rest of a row that a chunk ends in. Arrow would let a stray quote swallow lines."""
        source, rest = io.BytesIO(chunk), []

        def following() -> Iterator[bytes]:
            while line := text.read():
                rest.append(line)
                yield line

        try:
            lines = map(bytes.decode, chain(source, following()))
            for _, cells in self._dialect.rows(lines, strict=True):
                if "\n" in "".join(cells) and self._is_ambiguous:
                    self._refuse_faulty_line()
                if source.tell() == len(chunk):
                    break
        except BadQuoteError:
            self._refuse_faulty_line()
        return b"".join(rest)

    @cached_property
    def _is_ambiguous(self) -> bool:
        """Whether its lines, taken without quotes, are rows with numbers in the same columns."""
        if self._dialect.quote is not None:
            return False
        numbers = None
        for _, cells in self._body(replace(self._dialect, quote="none")):
            if len(cells) != self.own_width:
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
            if len(cells) != self.own_width:
                advice = f"Fix the line. {SEPARATOR_ADVICE}"
                if self.has_header and index == 0 and len(cells) == self.own_width + 1:
                    advice += " If R wrote the file, save it with row.names = FALSE."
                if any(str(self._dialect.separator) in cell for cell in cells):
                    advice += f" {NO_QUOTE_ADVICE}"
                raise DataError(
                    f"{self.name}, line {line}: the table has {self.own_width} cells a line, "
                    f"and this has {len(cells)}.\n{advice}"
                )
            if "\n" in "".join(cells) and self._is_ambiguous:
                raise DataError(
                    f"{self.name}, line {line}: a quoted cell runs over several lines, each of "
                    f"which could be a row.\n{NO_QUOTE_ADVICE} If not, pass --quote '\"'."
                )

    def _body(self, dialect: Dialect, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """The line and the cells of each row below the header."""
        above = self._first_line - 1
        with open_lines(self._file, self._written) as text:
            lines = islice(text, above, None)
            rows = dialect.rows(lines, strict=strict, is_one_column=self.own_width == 1)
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


def _is_aligned(lines: list[str], dialect: Dialect, rule: HeaderRule) -> bool:
    """Two spaces hold an empty cell only if the first rows would otherwise differ in width."""

    def is_even(is_aligned: bool) -> bool:
        rows = [cells for _, cells in replace(dialect, skips_spaces=is_aligned).rows(lines)] or [
            [""]
        ]
        first, _ = rule.find(rows[:_HEAD_ROWS], dialect.header)
        return len(set(map(len, rows[first:]))) == 1

    return is_even(True) or not is_even(False)


def _has_spaces_before_quotes(lines: list[str], dialect: Dialect) -> bool:
    """As in 1, "Oslo, Norway", where the quotes would otherwise be taken for text."""
    if dialect.quote_mark is None or len(str(dialect.separator)) > 1:
        return False
    cells = chain.from_iterable(cells for _, cells in islice(dialect.rows(lines), _HEAD_ROWS))
    return any(cell.startswith(f" {dialect.quote_mark}") for cell in cells)


def _completed(names: list[str], rows: list[list[str]]) -> list[str]:
    """A header lacks one name if its rows end with a separator, or if R wrote its row names."""
    if len(rows) < 2 or any(len(cells) != len(names) + 1 for cells in rows):
        return names
    if not any(cells[-1].strip() for cells in rows):
        return [*names, ""]
    are_counted = [cells[0] for cells in rows] == [str(k + 1) for k in range(len(rows))]
    return ["", *names] if are_counted else names
