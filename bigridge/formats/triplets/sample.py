"""A log's first lines, and what their cells look like."""

import re
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bigridge.formats.tables.cells import (
    LIKE_A_NUMBER,
    STANDS_FOR_MISSING,
    as_mask,
    as_numbers,
    as_text,
    match,
    trimmed,
)
from bigridge.formats.tables.dates import are_dates
from bigridge.formats.tables.table import Table
from bigridge.formats.triplets.names import Kind, meaning_of

YES, NO = "^ *y(es)? *$", "^ *no? *$"

_LINES, _MOST_CELLS = 5000, 100_000
_DATES_TRIED = 50
_NEARLY_ALL = 0.9
_EPOCH = 6.3e8, 2.2e9  # from 1990 to 2039, in seconds
_FEWEST_REPEATS = 30  # that leave no room for chance


class Column:
    """The first cells of one."""

    def __init__(self, name: str, cells: pa.Array, date_format: str | None) -> None:
        self.name, self.text, self._date_format = name, trimmed(cells), date_format
        self.kind, self.rank = meaning_of(name)
        gaps = pa.array(["", *STANDS_FOR_MISSING])
        self.filled = self.text.filter(~as_mask(pc.is_in(pc.utf8_lower(self.text), gaps)))
        if name.strip().lower() in ("id", "index") and self.has_repeats:
            self.kind = Kind.ID

    @property
    def has_repeats(self) -> bool:
        """More than the line numbers of a few joined files would."""
        return 2 * len(self.text.unique()) < len(self.text)

    @property
    def is_empty(self) -> bool:
        return len(self.filled) == 0

    @property
    def is_blank(self) -> bool:
        """Empty, or filled with such marks as "-"."""
        return not match(self.filled, r"[\pL\pN]").any()

    @cached_property
    def numbers(self) -> np.ndarray:
        """Infinite for a cell that is no number."""
        return as_numbers(self.filled, ".")

    @cached_property
    def has_numbers(self) -> bool:
        """However they are spelled, and even if some are faulty."""
        is_like = match(self.filled, f"{LIKE_A_NUMBER}|{YES}|{NO}")
        return bool(2 * is_like.sum() >= is_like.size)

    @property
    def has_fractions(self) -> bool:
        is_fraction = self.numbers != self.numbers.round()
        return bool(np.isfinite(self.numbers).all() and 2 * is_fraction.sum() > is_fraction.size)

    @cached_property
    def has_dates(self) -> bool:
        """In words or in digits, as 20240131 is."""
        some = self.filled[:_DATES_TRIED]
        if not _are_nearly_all(match(some, r"\d.*[-/. 年].*\d|\d{8}|\d[a-z]{3}\d")):
            return False
        return _are_nearly_all(are_dates(some, self._date_format))

    @cached_property
    def has_moments(self) -> bool:
        """Dates, or the seconds since 1970 or a fraction of them."""
        low, high = np.outer(_EPOCH, [1, 1e3, 1e6, 1e9])
        is_within = (low <= self.numbers[:, None]) & (self.numbers[:, None] <= high)
        return _are_nearly_all(is_within.any(axis=1)) or self.has_dates

    def follows_from(self, ids: Iterable["Column"]) -> bool:
        """Whether one of the ids decides it, as an item does its category."""
        cells = self.text.to_pandas()
        if cells.value_counts(normalize=True).max() > _NEARLY_ALL:
            return False
        pairs = (pd.DataFrame({"id": x.text.to_pandas(), "cell": cells}) for x in ids)
        return any(
            x.duplicated().sum() == x["id"].duplicated().sum() >= _FEWEST_REPEATS for x in pairs
        )

    def is_like_its_name(self) -> bool | None:
        """Whether the name could be one of the cells, or None if their form does not tell."""
        name = self.name.strip()
        if self.is_empty or not name:
            return None
        if pc.any(pc.equal(self.text, name)).as_py():
            return True
        have_digits = _are_nearly_all(match(self.filled, r"\d"))
        if self.has_numbers or self.has_dates:
            named = Column("", pa.array([name]), self._date_format)
            return named.has_dates or (self.has_numbers and named.has_numbers and have_digits)
        if have_digits:
            return re.search(r"\d", name) is not None
        return False if len(name) == 1 and match(self.filled, "..").all() else None


def first_lines(table: Table, date_format: str | None) -> list[Column]:
    count = max(1, min(_LINES, _MOST_CELLS // table.width))
    parts: list[list[pa.Array]] = [[pa.array([], pa.string())] * table.width]
    for cells in table.head(count):
        parts.append([as_text(x) for x in cells])
    columns = map(pa.concat_arrays, zip(*parts, strict=True))
    return [Column(*named, date_format) for named in zip(table.names, columns, strict=True)]


def _are_nearly_all(mask: np.ndarray) -> bool:
    return bool(mask.size and mask.mean() >= _NEARLY_ALL)
