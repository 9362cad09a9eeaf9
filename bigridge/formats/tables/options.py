"""What the user said about a table: which column is what, and how its files are written."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from bigridge.formats.sheets.cells import is_number
from bigridge.formats.sheets.sheet import Notation, folded
from bigridge.store.encoding import Encoding

Column = str | int  # a name or a position. Digits are a name if the header has it.
FIELD_ROLES = ("target", "weight", "id", "group")
ROLES = (*FIELD_ROLES, "drop", "categorical")
_OF_ONE_COLUMN = ("weight", "id", "group")
_MISSING_POLICIES = ("zero", "mean", "drop")


@dataclass(frozen=True)
class TableOptions:
    notation: Notation = field(default_factory=Notation)
    roles: dict[str, tuple[Column, ...]] = field(default_factory=dict)  # only those given
    missing: str | None = None

    @classmethod
    def of(
        cls,
        format: str | None,
        *,
        missing: str | None = None,
        separator: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        header: bool | None = None,
        **roles: Any,
    ) -> "TableOptions":
        """Each of `ROLES` is a column, a sequence of them, or names with commas between."""
        if missing not in (None, *_MISSING_POLICIES):
            raise ValueError(f'missing must be "zero", "mean" or "drop", not {missing!r}.')
        given = {role: _columns(role, value) for role, value in roles.items() if value is not None}
        notation = Notation.of(format, separator, decimal, encoding, header)
        return cls(notation, {role: columns for role, columns in given.items() if columns}, missing)

    def after(self, training: Encoding) -> "TableOptions":
        """With what was said about the training files, where nothing is said now.

        But not their text encoding: one such as cp1252 would misread UTF-8 without an error.
        """
        own = self.notation
        notation = replace(
            own,
            separator=own.separator or training.separator,
            decimal=own.decimal or training.decimal,
            header=False if own.header is None and training.headerless_width else own.header,
        )
        return replace(self, notation=notation, missing=self.missing or training.missing)

    def find_top(self, head: list[list[str]], features: Iterable[str] = ()) -> tuple[int, bool]:
        """Which of a file's first rows starts the table, and whether it holds names."""
        header = self.notation.header
        given = [column for columns in self.roles.values() for column in columns]
        named = [column for column in given if isinstance(column, str) and not is_position(column)]
        names = set(map(folded, [*named, *features])) if header is not False else set()
        if holders := [i for i, cells in enumerate(head) if names and _has_all(cells, names)]:
            return max(holders, key=lambda i: _count_filled(head[i])), True  # a title may be a name
        widths = Counter(map(len, head))
        width = max(widths, key=lambda n: (widths[n], n))
        top = next((i for i, cells in enumerate(head) if not _is_title(cells, width)), 0)
        if header is None:
            header = bool(names) or not any(map(is_number, head[top]))
        return top, header


def is_position(column: str) -> bool:
    return column.strip().isdecimal()


def _columns(role: str, value: Any) -> tuple[Column, ...]:
    if isinstance(value, str) and role not in _OF_ONE_COLUMN:
        value = [name for name in value.split(",") if name.strip()] or [value]
    items = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    is_valid = all(isinstance(x, str | Integral) and not isinstance(x, bool) for x in items)
    if not is_valid or (role in _OF_ONE_COLUMN and len(items) > 1):
        wanted = "one column" if role in _OF_ONE_COLUMN else "columns"
        raise ValueError(f"{role} must name {wanted}, or give a position from 0, not {value!r}.")
    return tuple(item if isinstance(item, str) else int(item) for item in items)


def _has_all(cells: list[str], names: set[str]) -> bool:
    return len(cells) >= len(names) and names <= set(map(folded, cells))


def _count_filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_title(cells: list[str], width: int) -> bool:
    """A line of words that is narrower than the table, or that a spreadsheet padded to it."""
    lacks_one_name = len(cells) == width - 1 > 2  # as R writes a header over row names
    is_narrow = len(cells) < width and not lacks_one_name
    is_padded = width > 1 and _count_filled(cells) == 1 and bool(cells[0].strip())
    return (is_narrow or is_padded) and not any(map(is_number, cells))
