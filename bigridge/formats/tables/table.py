"""What every table offers: columns by name or position, batches of cells, and their places."""

import re
import unicodedata
import warnings
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.formats.tables import totals
from bigridge.formats.tables.cells import as_numbers, as_text, spelling_advice, trimmed
from bigridge.formats.tables.dialect import SEPARATOR_ADVICE

STORED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")  # of pandas or Dask
_BYTES_PER_CELL = 32  # as text, as a number, and in the copies that make it a matrix entry
_BYTES_PER_CHARACTER = 4
_ROWS_WORTH_A_CALL = 1000
_SHARE_IN_FLIGHT = 0.5  # Allocators keep about as much again.
_CELLS_AT_ONCE = 2**15


class Piece(NamedTuple):
    """Some of a table's rows, which a worker can read without the others."""

    open: Callable[[], "Table"]
    nbytes: int


class Table(ABC):
    name: str  # for messages
    heading: str  # for messages: where the names are, or else the first row
    names: list[str]  # "" for a column without one
    has_header = True
    is_typed = True  # whether numbers come as numbers, and not as text
    is_in_memory = False  # whether it is a DataFrame, which no flags describe
    decimal: str | None = None
    categorical: frozenset[int] = frozenset()  # the columns whose type is a category
    _set_aside: frozenset[int] = frozenset()  # incidental, though their names do not show it
    _added: Mapping[int, Callable[[range], pa.Array]] = {}  # columns that are not in the file
    _n_label_columns = 1  # the first columns, in which a row of totals is looked for
    _n_totals: int | None = None  # the rows of totals at its end, once they are known
    _is_piece = False
    _first_row = 0  # of a piece, among the rows of the whole table, where that is known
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

    @property
    def own_width(self) -> int:
        """Without the columns that were added, which come last."""
        return self.width - len(self._added)

    @property
    def incidental(self) -> frozenset[int]:
        """The columns that are no features unless they are asked for, such as a saved index."""
        is_first_blank = self.has_header and self.width and not self.names[0].strip()
        by_name = (j for j, name in enumerate(self.names) if is_index_name(name))
        return self._set_aside.union(by_name, [0] if is_first_blank else [])

    def add_column(
        self, name: str, cells: Callable[[range], pa.Array], *, is_incidental: bool
    ) -> None:
        """One that is known without reading, unless there is one of that name."""
        if folded(name) not in map(folded, self.names):
            self._added = {**self._added, self.width: cells}
            self._set_aside |= {self.width} if is_incidental else set()
            self.names = [*self.names, name]

    def batches(self, positions: Sequence[int]) -> Iterator["Batch"]:
        """One scan of the rows, without any totals under them. It can be repeated."""
        first = self._first_row
        for read in self._above_totals([j for j in positions if j not in self._added]):
            rows = range(first, first + _height(read))
            yield Batch(
                self, rows, {j: read[j] if j in read else self._added[j](rows) for j in positions}
            )
            first = rows.stop

    def head(self, count: int) -> Iterator[list[pa.Array]]:
        """All columns of so many first rows, in parts."""
        first = 0
        for cells in self._read(range(self.own_width)):
            rows = range(first, min(count, first + len(cells[0])))
            yield [
                *(x[: len(rows)] for x in cells),
                *(added(rows) for added in self._added.values()),
            ]
            if (first := rows.stop) == count:
                return

    def pieces(self, budget: MemoryBudget) -> list[Piece]:
        """Its rows in order, or none if only this process can read them."""
        return []

    def _piece(self, nbytes: int, *, is_last: bool, **changes: Any) -> Piece:
        totals = {"_n_totals": None if is_last else 0, "_is_piece": True}
        return Piece(partial(type(self)._restored, vars(self) | totals | changes), nbytes)

    @classmethod
    def _restored(cls, state: dict[str, Any]) -> Self:
        vars(table := cls.__new__(cls)).update(state)
        return table

    def _above_totals(self, positions: list[int]) -> Iterator[dict[int, pa.Array]]:
        """A batch waits until enough rows follow it to show that it holds no totals."""
        labels = range(min(self._n_label_columns, self.own_width))
        positions = list(dict.fromkeys([*positions, *labels]))
        waiting: deque[dict[int, pa.Array]] = deque()
        n_waiting, n_read = 0, 0
        for columns in self._read(positions):
            if height := len(columns[0]):
                waiting.append(dict(zip(positions, columns, strict=True)))
                n_waiting, n_read = n_waiting + height, n_read + height
            while waiting and n_waiting - _height(waiting[0]) >= totals.ROWS_TO_WAIT_FOR:
                n_waiting -= _height(waiting[0])
                yield waiting.popleft()
        if self._n_totals is None and waiting:
            self._n_totals = self._count_totals([_tail(waiting, j) for j in labels], n_read)
        n_left = n_waiting - (self._n_totals or 0)
        for read in waiting:
            if n_left > 0:
                yield {j: cells.slice(0, n_left) for j, cells in read.items()}
            n_left -= _height(read)

    def _count_totals(self, tail: list[pa.Array], n_rows: int) -> int:
        if not (suspects := totals.suspects(tail, self.decimal)).n_rows:
            return 0
        if self._is_piece:
            raise DataError(
                f"{self.name} may end with totals, which only all of its rows can tell."
            )
        columns = self._read(range(self.own_width))
        verdict = totals.verdict(columns, suspects, self.own_width, self.decimal)
        if not (verdict.add_up or verdict.stand_out):
            return 0
        place = self.place(n_rows - suspects.n_rows)
        if not verdict.add_up:
            raise DataError(
                f"{place} is labelled as a total, but does not add up the rows above it.\n"
                "Remove it and any subtotals or, if it is a row like the others, move it up."
            )
        self._leave_out_totals(place)
        return suspects.n_rows

    def _leave_out_totals(self, place: str) -> None:
        warnings.warn(f"{place} sums up the rows above it, and is left out.", stacklevel=1)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets its cells in batches, and needs only their description."""
        facts = "name", "heading", "names", "has_header", "is_typed", "decimal", "categorical"
        state = {name: getattr(self, name) for name in (*facts, "remedies", "_set_aside")}
        return _Outline, (), state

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
        return self._by_name.get(name.strip()) or self._by_folded_name.get(folded(name), [])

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
    def _by_name(self) -> dict[str, list[int]]:
        return _positions_of(map(str.strip, self.names))

    @cached_property
    def _by_folded_name(self) -> dict[str, list[int]]:
        """A column without a name answers to its position."""
        positions = _positions_of(map(folded, self.names))
        return {str(j): [j] for j in positions.get("", ())} | positions


class _Outline(Table):
    def _read(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        raise TypeError(f"The rows of {self.name} stay in the process that opened it.")

    def place(self, row: int) -> str:
        return self.name


def _positions_of(names: Iterable[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for j, name in enumerate(names):
        positions.setdefault(name, []).append(j)
    return positions


def _height(columns: dict[int, pa.Array]) -> int:
    return len(next(iter(columns.values())))


def _tail(batches: Iterable[dict[int, pa.Array]], position: int) -> pa.Array:
    """A column's last cells, as text, since its type may differ between batches."""
    count = totals.ROWS_GLANCED_AT
    return pa.concat_arrays([as_text(batch[position][-count:]) for batch in batches])[-count:]


@dataclass(frozen=True)
class Batch:
    table: Table
    rows: range
    cells: dict[int, pa.Array]  # by position

    def __reduce__(self) -> tuple[Any, ...]:
        """Arrow would pickle a slice with all of the array that it was cut from."""
        cells = {j: pa.concat_arrays([column]) for j, column in self.cells.items()}
        return Batch, (self.table, self.rows, cells)

    def from_row(self, first: int) -> "Batch":
        skipped = max(0, first - self.rows.start)
        return Batch(
            self.table, self.rows[skipped:], {j: x[skipped:] for j, x in self.cells.items()}
        )

    def numbers(self, positions: Sequence[int], empty: tuple[str, ...] = ()) -> np.ndarray:
        """`as_numbers`, of shape (rows, positions). Short columns are joined, to spare calls."""
        values = np.empty((len(positions), len(self.rows)))
        step = max(1, _CELLS_AT_ONCE // len(self.rows))
        for start in range(0, len(positions), step):
            by_type = defaultdict(list)
            for k, j in enumerate(positions[start : start + step], start):
                by_type[self.cells[j].type].append(k)
            for places in by_type.values():
                columns = [self.cells[positions[k]] for k in places]
                joined = pa.concat_arrays(columns) if len(columns) > 1 else columns[0]
                parsed = as_numbers(joined, self.table.decimal, empty)
                values[places] = parsed.reshape(len(places), -1)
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


def is_index_name(name: str) -> bool:
    """As pandas and Dask save an index that has no name, and as pandas reads one back."""
    return bool(STORED_INDEX.fullmatch(name) or (name.strip() and is_unnamed(name)))
