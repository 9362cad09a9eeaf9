"""Which columns of a table hold the triplets, and at which line they start."""

import codecs
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bigridge.core.errors import DataError

Knows = Callable[[str, str], bool]  # whether a model has seen either id of a pair

_STANDS_FOR_MISSING = {"", "-", "?", "n/a", "#n/a", "na", "none", "null"}
_SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}
SEPARATOR_ADVICE = (
    'If the separator was misjudged, pass separator= (--separator), such as "::" or " ".'
)


@dataclass(frozen=True)
class Dialect:
    """What the user said about reading a table. None is left to the file."""

    format: str | None = None
    columns: tuple[str | int, ...] | None = None
    separator: str | None = None
    decimal: str = "."
    encoding: str = "utf-8-sig"
    header: bool | None = None
    knows: Knows | None = None  # given for a model's input, which needs no ratings

    @classmethod
    def of(
        cls,
        format: str | None,
        triplets: str | Sequence[str | int] | bool | None = None,
        separator: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        header: bool | None = None,
        knows: Knows | None = None,
    ) -> "Dialect":
        if separator is not None:
            separator = _SEPARATOR_NAMES.get(separator, separator)
            if not 1 <= len(separator.encode()) <= 4 or set(separator) & set('"\r\n'):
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
        codec = "utf-8-sig" if codec == "utf-8" else codec
        columns = None if triplets is None or isinstance(triplets, bool) else _columns(triplets)
        if columns is not None and len(columns) not in ((2, 3) if knows else (3,)):
            raise ValueError(
                "triplets must be three names or positions, for the row, the column and the "
                f"rating, not {triplets!r}."
            )
        return cls(format, columns, separator, decimal or ".", codec, header, knows)

    @property
    def names(self) -> set[str]:
        return {folded(column) for column in self.columns or () if isinstance(column, str)}

    @property
    def fewest_cells(self) -> int:
        return 2 if self.knows else 3

    def is_title(self, cells: list[str]) -> bool:
        """Whether a line at the top of a file stands above the table."""
        filled = [cell for cell in cells if cell.strip()]
        is_short = len(filled) < 2 or len(cells) < self.fewest_cells
        return is_short and not any(map(_is_number, filled))

    def is_header(self, cells: list[str]) -> bool:
        """Whether the first line of a table holds names."""
        if self.header is not None:
            return self.header
        if self.names:
            return True
        used = [cells[j] for j in self._wanted(len(cells)) if isinstance(j, int) and j < len(cells)]
        if any(map(_is_number, used)):
            return False
        if len(used) == 3:
            return folded(used[2]) not in _STANDS_FOR_MISSING
        return not (self.knows and len(used) == 2 and self.knows(*used))

    def positions(self, names: list[str] | None, width: int, place: str) -> list[int]:
        """Where the row's id, the column's id and any rating are among `width` cells."""
        found = [_position(column, names, width, place) for column in self._wanted(width)]
        if len(set(found)) < len(found):
            raise DataError(f"{place}: triplets (--triplets) names one column twice.")
        if self.columns is None and names and width > 3 and _is_an_index(names[0]):
            raise DataError(
                f"{place}: the first column has no name, so it may only number the lines.\n"
                f'Choose the columns with triplets= (--triplets), such as "{",".join(names[1:4])}".'
            )
        return found

    def _wanted(self, width: int) -> Sequence[str | int]:
        return self.columns or range(min(3, max(width, self.fewest_cells)))


def folded(name: str) -> str:
    return name.strip().casefold()


def _columns(triplets: str | Sequence[str | int]) -> tuple[str | int, ...]:
    if isinstance(triplets, str):
        return tuple(
            int(word) if word.strip().isdecimal() else word for word in triplets.split(",")
        )
    return tuple(item if isinstance(item, str) else int(item) for item in triplets)


def _position(column: str | int, names: list[str] | None, width: int, place: str) -> int:
    if isinstance(column, int):
        if 0 <= column < width:
            return column
        raise DataError(
            f"{place} has {width} {'column' if width == 1 else 'columns'}, so none at position "
            f"{column}, counting from 0.\n{SEPARATOR_ADVICE}"
        )
    if names is None:
        raise DataError(f'{place}: without a header, "{column}" must be a position, from 0.')
    matches = [j for j, name in enumerate(names) if name == column]
    matches = matches or [j for j, name in enumerate(names) if folded(name) == folded(column)]
    if len(matches) != 1:
        listed = ", ".join(f'"{name[:40]}"' for name in names[:20])
        raise DataError(
            f'{place} has {len(matches) or "no"} columns named "{column}" among {listed}.\n'
            "Give triplets= (--triplets) other names, or positions from 0."
        )
    return matches[0]


def _is_an_index(name: str) -> bool:
    """As pandas and R write one, and as pandas reads that back."""
    return folded(name) in ("", "unnamed: 0")


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return "_" not in cell
