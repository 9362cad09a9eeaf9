"""Where a table starts among the first rows of a text file, and whether it has names."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass

from bigridge.formats.tables.cells import is_number
from bigridge.formats.tables.table import folded

_MOST_COUNTED_BY_CHANCE = 3  # as in the triplet 0,1,2


def has_number(cells: list[str]) -> bool:
    return any(map(is_number, cells))


@dataclass(frozen=True)
class HeaderRule:
    names: Collection[str] = ()  # that the header must hold
    is_data: Callable[[list[str]], bool] = has_number  # whether a row cannot be one of names

    def find(self, head: list[list[str]], header: bool | None) -> tuple[int, bool]:
        """The table's first row, and whether it holds names, unless `header` says so."""
        names = set(map(folded, self.names)) if header is not False else set()
        if holders := [i for i, row in enumerate(head) if names and names <= {*map(folded, row)}]:
            # A title may happen to be a column's name, so the fullest row is taken.
            return max(holders, key=lambda i: _count_filled(head[i])), True
        widths = Counter(map(len, head))
        width = max(widths, key=lambda n: (widths[n], n))
        if width == 1 or not any(_count_filled(row[1:]) for row in head):
            # Nothing is narrower, so the name is the last word before the numbers.
            first_number = next((i for i, row in enumerate(head) if self.is_data(row)), 0)
            first = max(0, first_number - 1) if header is not False else 0
        else:
            first = next((i for i, row in enumerate(head) if not self._is_title(row, width)), 0)
        if header is not None:
            return first, header
        return first, bool(names) or not self.is_data(head[first]) or _is_numbered(head[first:])

    def _is_title(self, cells: list[str], width: int) -> bool:
        """A line of words that is narrower than the table, or that a spreadsheet padded to it."""
        lacks_one_name = len(cells) == width - 1 > 2  # R writes such a header over row names.
        is_narrow = len(cells) < width and not lacks_one_name
        is_padded = _count_filled(cells) == 1 and bool(cells[0].strip())
        return (is_narrow or is_padded) and not has_number(cells)


def counts_from_zero(cells: list[str]) -> bool:
    """As pandas names the columns of an array, after any that holds its index."""
    named = cells if cells[0] else cells[1:]
    return len(named) > 1 and named == list(map(str, range(len(named))))


def _is_numbered(rows: list[list[str]]) -> bool:
    """Whether a first row of 0, 1, 2 is too long to be chance, or is unlike the rows below it."""
    first, *others = rows
    if not counts_from_zero(first):
        return False
    columns = zip(*(row for row in others if len(row) == len(first)), strict=True)
    are_unlike = (not any(cell.strip().isdecimal() for cell in cells) for cells in columns)
    return len(first) > _MOST_COUNTED_BY_CHANCE or not first[0] or any(are_unlike)


def _count_filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
