"""What every table offers: columns by name or position, batches of cells, and their places."""

import re
import unicodedata
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.formats.tables.cells import as_numbers, as_text, spelling_advice, trimmed
from bigridge.formats.tables.dialect import SEPARATOR_ADVICE

STORED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")  # of pandas or Dask
_BYTES_PER_CELL = 32  # as text, as a number, and in the copies that make it a matrix entry
_BYTES_PER_CHARACTER = 4
_ROWS_WORTH_A_CALL = 1000
_SHARE_IN_FLIGHT = 0.5  # Allocators keep about as much again.
_CELLS_AT_ONCE = 2**15
_HEADS_A_TOTAL = ("total", "totals", "grand total", "sum", "summe", "gesamt")


class Table(ABC):
    name: str  # for messages
    heading: str  # for messages: where the names are, or else the first row
    names: list[str]  # "" for a column without one
    has_header = True
    is_typed = True  # whether numbers come as numbers, and not as text
    needs_offset = True  # if the model has one, as there is no other way to give it
    decimal: str | None = None
    categorical: frozenset[int] = frozenset()  # the columns whose type is a category
    # What a message can tell the user to do with a column.
    remedies = {  # noqa: RUF012
        "drop": "leave it out with drop= (--drop)",
        "drop unnamed": "pass drop={0} (--drop {0}) or id={0} (--id {0})",
        "categorical": "name it in categorical= (--categorical)",
        "dates": "name it in dates= (--dates)",
        "date format": 'pass date_format= (--date-format), such as "%d/%m/%Y" or "%m/%d/%Y"',
        "text": "name it in text= (--text)",
        "missing": "pass missing= (--missing zero|mean|drop)",
        "triplets": "Choose the columns with triplets= (--triplets)",
    }

    @abstractmethod
    def _read(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        """Those columns, some rows at a time, with null for an empty cell."""

    @abstractmethod
    def place(self, row: int) -> str:
        """For a message: where a row is, given its position among those that are read."""

    @property
    def width(self) -> int:
        return len(self.names)

    def batches(self, positions: Sequence[int]) -> Iterator["Batch"]:
        """It can be repeated."""
        first = 0
        for columns in self._read(positions):
            if n_rows := len(columns[0]):
                yield Batch(
                    self, range(first, first + n_rows), dict(zip(positions, columns, strict=True))
                )
            first += n_rows

    def name_of(self, position: int) -> str:
        """Without padding, and with each accent written in the same way on every system."""
        return unicodedata.normalize("NFC", self.names[position].strip()) or str(position)

    def label(self, position: int) -> str:
        """For a message: a column's name in quotes, or its position."""
        return f'"{name}"' if (name := self.names[position].strip()) else str(position)

    def is_unnamed(self, position: int) -> bool:
        return self.has_header and is_unnamed(self.names[position])

    def matches(self, name: str) -> list[int]:
        """The columns with just this name or, failing that, with it in any case and padding."""
        found = self._by_folded_name.get(folded(name), [])
        return [j for j in found if self.names[j].strip() == name.strip()] or found

    def position(self, column: str | int, advice: str) -> int:
        if isinstance(column, int):
            if 0 <= column < self.width:
                return column
            raise DataError(
                f"{self.heading} has {self.width} {'column' if self.width == 1 else 'columns'}, "
                f"so none at position {column}, counting from 0.\n"
                + ("" if self.has_header else "If that is a name, pass header=True (--header). ")
                + (advice if self.is_typed else SEPARATOR_ADVICE)
            )
        if len(found := self.matches(column)) == 1:
            return found[0]
        if not self.has_header:
            raise DataError(
                f'{self.heading}: without a header, "{column}" must be a position, from 0.'
            )
        listed = ", ".join(f'"{name[:40]}"' for name in self.names[:20])
        if not (self.is_typed or found):
            advice = SEPARATOR_ADVICE if self.width == 1 else f"{advice} {SEPARATOR_ADVICE}"
        raise DataError(
            f'{self.heading} has {len(found) or "no"} columns named "{column}" among {listed}'
            f"{' and more' if self.width > 20 else ''}.\n{advice}"
        )

    @cached_property
    def _by_folded_name(self) -> dict[str, list[int]]:
        """A column without a name answers to its position."""
        positions: dict[str, list[int]] = {}
        for j, name in enumerate(self.names):
            positions.setdefault(folded(name), []).append(j)
        return {str(j): [j] for j in positions.get("", ())} | positions


@dataclass(frozen=True)
class Batch:
    table: Table
    rows: range
    cells: dict[int, pa.Array]  # by position

    def numbers(self, positions: Sequence[int], empty: tuple[str, ...] = ()) -> np.ndarray:
        """`as_numbers`, of shape (rows, positions). Short columns are joined, to spare calls."""
        values = np.empty((len(positions), len(self.rows)))
        step = max(1, _CELLS_AT_ONCE // len(self.rows))
        for start in range(0, len(positions), step):
            columns = [self.cells[j] for j in positions[start : start + step]]
            if len(columns) > 1 and all(x.type == columns[0].type for x in columns):
                columns = [pa.concat_arrays(columns)]
            parsed = [as_numbers(x, self.table.decimal, empty) for x in columns]
            np.concatenate(parsed, out=values[start : start + step].reshape(-1))
        return values.T

    def first(self, is_bad: np.ndarray, positions: Sequence[int]) -> "Cell | None":
        """The first cell that a mask of shape (rows, positions) marks."""
        if not is_bad.any():
            return None
        row = int(is_bad.any(axis=1).argmax())
        position = positions[int(is_bad[row].argmax())]
        text = trimmed(as_text(self.cells[position].slice(row, 1)))[0].as_py()
        return Cell(self.table, self.rows[row], position, text)


@dataclass(frozen=True)
class Cell:
    """One that is to be refused."""

    table: Table
    row: int
    position: int
    text: str

    def is_not(self, wanted: str) -> str:
        place, label = self.table.place(self.row), self.table.label(self.position)
        return f'{place}: "{self.text[:40]}" in column {label} is not {wanted}.'

    def is_empty(self, what: str = "cell") -> str:
        place, label = self.table.place(self.row), self.table.label(self.position)
        return f"{place}: the {what} in column {label} is empty."

    def why_no_number(self) -> str:
        """Sentences to add, if the cell's spelling or its place explains it."""
        if not self.table.is_typed and (advice := spelling_advice(self.text, self.table.decimal)):
            return advice
        is_first = self.row == 0 and not self.table.has_header
        return " If this line is a header, pass header=True (--header)." * is_first


def rows_at_once(n_columns: int, characters_a_row: float, budget: MemoryBudget) -> int:
    """A block's worth. Each column of a batch has a fixed cost, so a wide table gets more."""
    row_bytes = _BYTES_PER_CELL * max(n_columns, 4) + _BYTES_PER_CHARACTER * characters_a_row
    most_in_flight = _SHARE_IN_FLIGHT * budget.free / (budget.threads + 1) / row_bytes
    if_wide = min(n_columns, _ROWS_WORTH_A_CALL, most_in_flight)
    return int(max(1, budget.block_bytes / row_bytes, if_wide))


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).casefold()


def is_unnamed(name: str) -> bool:
    """As pandas and R write the column of line numbers, and as pandas reads that back."""
    return bool(re.fullmatch(r"(unnamed: 0(\.\d+)?)?", folded(name)))


def warn_if_a_total(last_labels: Iterable[str], name: str) -> None:
    """A spreadsheet often ends with a row of sums, which reads as data."""
    if totals := [label for label in last_labels if folded(label) in _HEADS_A_TOTAL]:
        message = f'{name}: the last row says "{totals[0]}". If it adds up the others, remove it.'
        warnings.warn(message, stacklevel=1)
