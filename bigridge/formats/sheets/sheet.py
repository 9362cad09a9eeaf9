"""What every sheet offers, and how the names of its columns are matched."""

import codecs
import unicodedata
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget

SEPARATOR_ADVICE = (
    'If the separator was misjudged, pass separator= (--separator), such as "::" or " ".'
)
BYTES_PER_CELL = 48  # as text, as a number, and in the copies that make it a matrix entry
_SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}
_HEADS_A_TOTAL = ("total", "totals", "grand total", "sum", "summe", "gesamt")


@dataclass(frozen=True)
class Notation:
    """What the user said about how files are written. None is left to the file, or the default."""

    format: str | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None

    @classmethod
    def of(
        cls,
        format: str | None,
        separator: str | None,
        decimal: str | None,
        encoding: str | None,
        header: bool | None,
    ) -> "Notation":
        if separator is not None:
            separator = _SEPARATOR_NAMES.get(separator, separator)
            if not 1 <= len(separator.encode()) <= 4 or set(separator) & set('"\r\n\0'):
                raise ValueError(
                    f"separator must be 1 to 4 bytes, with no quote or newline, not {separator!r}."
                )
        if decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", not {decimal!r}.')
        try:
            "".encode(codec := codecs.lookup(encoding or "utf-8").name)
        except LookupError:
            raise ValueError(
                f'encoding must be a name such as "cp1252" or "utf-16", not {encoding!r}.'
            ) from None
        return cls(format, separator, decimal, codec if encoding else None, header)


class Sheet(ABC):
    """Its columns are known by position, and by name if it has a header."""

    name: str  # for messages
    top: str  # for messages: where the names are, or else the first row
    names: list[str] | None
    width: int
    is_typed = True  # whether numbers come as numbers, and not as text
    categorical: frozenset[int] = frozenset()  # columns whose type is a category
    line_numbers: frozenset[int] = frozenset()  # columns that hold pandas's or Dask's index
    # For messages.
    ways_to_drop = "leave it out with drop= (--drop)"
    ways_to_skip = "pass drop={0} (--drop {0}) or id={0} (--id {0})"  # given a position
    ways_to_categorise = "name it in categorical= (--categorical)"
    ways_to_fill = "pass missing= (--missing zero|mean|drop)"

    @abstractmethod
    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        """Those columns, some rows at a time, with null for an empty cell. It can be repeated."""

    @abstractmethod
    def place(self, record: int) -> str:
        """For a message: where a row of `batches` is, counted from 0."""

    def label(self, position: int) -> str:
        """For a message: a column's name in quotes, or its position."""
        name = self.names and self.names[position].strip()
        return f'"{name}"' if name else str(position)

    def matches(self, name: str) -> list[int]:
        """The columns with just this name or, failing that, with it in any case and padding."""
        found = self._by_folded_name.get(folded(name), [])
        return [j for j in found if self.names and self.names[j].strip() == name.strip()] or found

    def position(self, column: str | int, advice: str) -> int:
        if isinstance(column, int):
            if 0 <= column < self.width:
                return column
            raise DataError(
                f"{self.top} has {self.width} {'column' if self.width == 1 else 'columns'}, so "
                f"none at position {column}, counting from 0.\n"
                + ("If that is a name, pass header=True (--header). " if not self.names else "")
                + (advice if self.is_typed else SEPARATOR_ADVICE)
            )
        if self.names is None:
            raise DataError(f'{self.top}: without a header, "{column}" must be a position, from 0.')
        if len(found := self.matches(column)) != 1:
            listed = ", ".join(f'"{name[:40]}"' for name in self.names[:20])
            if not (self.is_typed or found):
                advice = SEPARATOR_ADVICE if self.width == 1 else f"{advice} {SEPARATOR_ADVICE}"
            raise DataError(
                f'{self.top} has {len(found) or "no"} columns named "{column}" among {listed}'
                f"{' and more' if self.width > 20 else ''}.\n{advice}"
            )
        return found[0]

    @cached_property
    def _by_folded_name(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for j, name in enumerate(self.names or ()):
            positions.setdefault(folded(name), []).append(j)
        return positions


def rows_at_once(n_columns: int, budget: MemoryBudget) -> int:
    return max(1, budget.block_bytes // (BYTES_PER_CELL * max(n_columns, 4)))


def tidy(name: str) -> str:
    """Without padding, and with each accent written in the same way on every system."""
    return unicodedata.normalize("NFC", name.strip())


def folded(name: str) -> str:
    return tidy(name).casefold()


def is_unnamed(name: str) -> bool:
    """As pandas and R write the column of line numbers, and as pandas reads that back."""
    return folded(name) in ("", "unnamed: 0")


def warn_if_a_total(last_labels: Iterable[str], name: str) -> None:
    """A spreadsheet often ends with a row of sums, which reads as data."""
    if totals := [label for label in last_labels if folded(label) in _HEADS_A_TOTAL]:
        message = f'{name}: the last row says "{totals[0]}". If it adds up the others, remove it.'
        warnings.warn(message, stacklevel=1)
