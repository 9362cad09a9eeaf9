"""The times of a log's events, as numbers."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigridge.core.errors import DataError
from bigridge.formats.tables.cells import (
    NOT_A_NUMBER,
    STANDS_FOR_MISSING,
    as_mask,
    as_numbers,
    as_text,
    trimmed,
)
from bigridge.formats.tables.dates import is_date, possible_orders, read_times
from bigridge.formats.tables.table import Batch, Table
from bigridge.formats.triplets.sample import Column

_GAPS = ("", "nat", *STANDS_FOR_MISSING)
_LATEST_SECOND = 1e11  # A larger number counts milliseconds, or still finer units.


class Clock(NamedTuple):
    """How a log's times are written."""

    name: str
    are_dates: bool  # If so they are read as seconds since 1970, and else as they are.
    are_numbers: bool
    order: str | None = None  # of the day and the month
    date_format: str | None = None

    def read(self, batch: Batch, position: int) -> np.ndarray:
        """NaN where the time is unknown, and NOT_A_NUMBER where it cannot be read."""
        cells = batch.cells[position]
        if is_date(cells):
            return read_times(cells, None, None).instants
        times = np.full(len(cells), NOT_A_NUMBER)
        if self.are_numbers:
            times = as_numbers(cells, batch.table.decimal, _GAPS)
            for _ in range(3 * self.are_dates):
                times[np.abs(times) > _LATEST_SECOND] /= 1000
        if self.are_dates and (is_open := np.isinf(times)).any():
            text = as_text(cells.filter(is_open))
            dates = read_times(text, self.order, self.date_format).instants
            if (is_unread := np.isnan(dates)).any():  # Files may differ in how they write times.
                numbers = as_numbers(text.filter(is_unread), None, _GAPS)
                dates[is_unread] = np.where(np.isnan(numbers), np.nan, NOT_A_NUMBER)
            times[is_open] = dates
        return times


def find_clock(
    name: str, first: Column, tables: Iterable[tuple[Table, int]], date_format: str | None
) -> Clock:
    """`tables` come with the position of their times."""
    if first.has_numbers and not first.has_dates and date_format is None:
        return Clock(name, first.has_moments, True)
    orders: list[str | None] = [None]
    if len(first.filled):
        orders = possible_orders(first.filled.unique(), date_format)
    order = orders[0] if len(orders) == 1 else _settled(orders, tables)
    return Clock(name, True, False, order, date_format)


def _settled(orders: list[str | None], tables: Iterable[tuple[Table, int]]) -> str | None:
    """A log may start with many days that could be months, so this reads on until one cannot."""
    for table, position in tables:
        for batch in table.batches([position]):
            text = trimmed(as_text(batch.cells[position]).unique())
            text = text.filter(~as_mask(pc.is_in(pc.utf8_lower(text), pa.array(_GAPS))))
            counts = [np.isfinite(read_times(text, x, None).clock).sum() for x in orders]
            orders = [x for x, count in zip(orders, counts, strict=True) if count == max(counts)]
            if len(orders) == 1:
                return orders[0]
    remedy = "use pd.to_datetime" if table.is_in_memory else table.remedies["date format"]
    raise DataError(
        f"{table.name}: the dates in column {table.label(position)} could have the day or the "
        f"month first, and none settles it.\nTo say which, {remedy}."
    )
