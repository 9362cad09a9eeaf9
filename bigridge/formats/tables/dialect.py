"""What the user said about how a table's text is written."""

import codecs
import csv
from collections.abc import Iterable
from dataclasses import dataclass

DIALECT_OPTIONS = ("separator", "quote", "escape", "decimal", "encoding", "header")
SEPARATOR_ADVICE = (
    'If the separator was misjudged, pass separator= (--separator), such as "::" or "space".'
)
NO_QUOTE_ADVICE = 'If quotes are ordinary characters here, pass quote="none" (--quote none).'
_SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}


@dataclass
class Dialect:
    """None is left to the file, or to the default."""

    format: str | None = None
    separator: str | None = None
    quote: str | None = None
    escape: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skips_spaces: bool | None = None  # at the start of a cell, so that a quote may follow them

    def __post_init__(self) -> None:
        if self.quote not in (None, "none") and not _is_punctuation(self.quote):
            raise ValueError(f'quote must be one punctuation mark or "none", not {self.quote!r}.')
        if self.escape is not None and not _is_punctuation(self.escape):
            raise ValueError(f"escape must be one punctuation mark, not {self.escape!r}.")
        if self.escape == self.quote_mark:  # A doubled quote is always understood.
            self.escape = None
        if self.separator is not None:
            self.separator = given = _SEPARATOR_NAMES.get(self.separator, self.separator)
            reserved = {self.quote_mark, self.escape, *"\r\n\0"}
            if not 1 <= len(given.encode()) <= 4 or reserved.intersection(given):
                raise ValueError(
                    f"separator must be 1 to 4 bytes, with no quote, escape or newline, not "
                    f"{given!r}."
                )
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", not {self.decimal!r}.')
        try:
            "".encode(self.codec)
        except LookupError:
            raise ValueError(
                f'encoding must be a name such as "cp1252" or "utf-16", not {self.encoding!r}.'
            ) from None

    @property
    def codec(self) -> str:
        return codecs.lookup(self.encoding or "utf-8").name

    @property
    def quote_mark(self) -> str | None:
        return None if self.quote == "none" else self.quote or '"'

    def rows(
        self, lines: Iterable[str], *, strict: bool = False, is_one_column: bool = False
    ) -> Iterable[tuple[int, list[str]]]:
        """The first line and the cells of each row that is not blank.

        In a table of one column, a row whose cell is empty is written as a pair of quotes.
        """
        last, line, is_aligned = "", 1, self.skips_spaces and self.separator == " "
        reader = csv.reader(
            (last := text for text in lines),
            delimiter=self.separator or ",",
            quotechar=self.quote_mark,
            quoting=csv.QUOTE_MINIMAL if self.quote_mark else csv.QUOTE_NONE,
            escapechar=self.escape,
            skipinitialspace=bool(self.skips_spaces),
            strict=strict,
        )
        try:
            for cells in reader:
                if is_aligned and last.endswith(" \n") and cells[-1:] == [""]:
                    del cells[-1]  # Spaces that end a row make no cell.
                if any(map(str.strip, cells)) or (is_one_column and cells == [""] and last.strip()):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise BadQuoteError(line) from error


class BadQuoteError(Exception):
    """Its argument is the line at which the row starts."""


def _is_punctuation(text: str | None) -> bool:
    return isinstance(text, str) and len(text) == 1 and "!" <= text <= "~" and not text.isalnum()
