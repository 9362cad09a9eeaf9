"""Which columns of a table hold the triplets, and at which line they start."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bigridge.core.errors import DataError
from bigridge.formats.sheets.cells import STANDS_FOR_MISSING, is_number
from bigridge.formats.sheets.sheet import Notation, Sheet, folded, is_unnamed

Knows = Callable[[str, str], bool]  # whether a model has seen either id of a pair

_MOST_COLUMNS_UNREMARKED = 5  # ratings often come with a time, and little else


@dataclass(frozen=True)
class TripletOptions:
    """What the user said about reading triplets. None is left to the file."""

    notation: Notation
    columns: tuple[str | int, ...] | None = None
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
    ) -> "TripletOptions":
        notation = Notation.of(format, separator, decimal, encoding, header)
        columns = None if triplets is None or isinstance(triplets, bool) else _columns(triplets)
        if columns is not None and len(columns) not in ((2, 3) if knows else (3,)):
            raise ValueError(
                "triplets must be three names or positions, for the row, the column and the "
                f"rating, not {triplets!r}."
            )
        return cls(notation, columns, knows)

    @property
    def names(self) -> set[str]:
        return {folded(column) for column in self.columns or () if isinstance(column, str)}

    @property
    def fewest_cells(self) -> int:
        return 2 if self.knows else 3

    def find_top(self, head: list[list[str]]) -> tuple[int, bool] | None:
        """Which of a file's first rows starts the table, and whether it holds names."""
        names, rows = self.names, list(enumerate(head))
        named = [i for i, cells in rows if names and names <= set(map(folded, cells))]
        starts = named or [i for i, cells in rows if not self._is_title(cells)]
        return (starts[0], self._is_header(head[starts[0]])) if starts else None

    def _is_title(self, cells: list[str]) -> bool:
        """Whether a line at the top of a file stands above the table."""
        filled = [cell for cell in cells if cell.strip()]
        is_short = len(filled) < 2 or len(cells) < self.fewest_cells
        return is_short and not any(map(is_number, filled))

    def _is_header(self, cells: list[str]) -> bool:
        """Whether the first line of a table holds names."""
        if self.notation.header is not None:
            return self.notation.header
        if self.names:
            return True
        used = [cells[j] for j in self._wanted(len(cells)) if isinstance(j, int) and j < len(cells)]
        if any(map(is_number, used)):
            return False
        if len(used) == 3:
            return folded(used[2]) not in ("", *STANDS_FOR_MISSING)
        return not (self.knows and len(used) == 2 and self.knows(*used))

    def positions(self, sheet: Sheet) -> list[int]:
        """Where the row's id, the column's id and any rating are."""
        advice = "Give triplets= (--triplets) other names, or positions from 0."
        found = [sheet.position(column, advice) for column in self._wanted(sheet.width)]
        if len(set(found)) < len(found):
            raise DataError(f"{sheet.top}: triplets (--triplets) names one column twice.")
        has_spare = self.columns is None and sheet.width > self.fewest_cells
        if has_spare and sheet.names and is_unnamed(sheet.names[0]):
            raise DataError(
                f"{sheet.top}: the first column has no name, so it may only number the lines.\n"
                "Choose the columns with triplets= (--triplets), such as "
                f'"{",".join(sheet.names[1:4])}".'
            )
        return found

    def warn_if_a_table(self, sheet: Sheet) -> None:
        is_by_default = not (self.columns or self.knows or self.notation.format == "triplets")
        if is_by_default and sheet.width > _MOST_COLUMNS_UNREMARKED:
            warnings.warn(
                f"{sheet.name} has {sheet.width:,} columns, and only the first three are read, as "
                "triplets.\nIf it is a table of features, pass target= (--target) or "
                'format="table" (--format table). If not, pass triplets= (--triplets).',
                stacklevel=1,
            )

    def _wanted(self, width: int) -> Sequence[str | int]:
        return self.columns or range(min(3, max(width, self.fewest_cells)))


def _columns(triplets: str | Sequence[str | int]) -> tuple[str | int, ...]:
    if isinstance(triplets, str):
        return tuple(
            int(word) if word.strip().isdecimal() else word for word in triplets.split(",")
        )
    return tuple(item if isinstance(item, str) else int(item) for item in triplets)
