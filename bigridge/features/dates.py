"""Dates as features: a trend in days, and a 1 for the month, the weekday and the hour.

The calendar is that of the clock as it is written.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bigridge.formats.tables.dates import Times, read_times

_DAY, _YEAR = 86_400, 31_557_600
_PLACEHOLDERS = np.array(["1899-12-30", "1899-12-31", "1900-01-01"], "datetime64[D]").astype(int)
_FAR_YEARS, _FAR_DEVIATIONS = 30, 20
_CALENDAR = {
    "month": [f"{month:02}" for month in range(1, 13)],
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    "hour": [f"{hour:02}" for hour in range(24)],
}


class Calendar(NamedTuple):
    """How one column's dates are read. One outside the bounds is a placeholder or a slip."""

    order: str | None = None  # of dates that are all digits
    earliest: float | None = None
    latest: float | None = None

    def read(self, cells: pa.Array, date_format: str | None) -> Times:
        times = read_times(cells, self.order, date_format)
        return times.where(self.are_real(times.clock))

    def are_real(self, clock: np.ndarray) -> np.ndarray:
        if self.earliest is None or self.latest is None:
            return np.ones(clock.size, bool)
        is_within = (self.earliest <= clock) & (clock <= self.latest)
        return is_within & (clock[:, None] / _DAY != _PLACEHOLDERS).all(axis=1)

    @classmethod
    def of(cls, text: pa.Array, order: str | None, date_format: str | None) -> "Calendar":
        """The bounds lie far from the median day, in years and in median deviations."""
        clock = read_times(text, order, date_format).clock
        days = _DAY * np.unique(clock[~np.isnan(clock)] // _DAY)
        middle = np.quantile(days, 0.5, method="lower")
        reach = max(_FAR_YEARS * _YEAR, _FAR_DEVIATIONS * np.median(np.abs(days - middle)))
        return cls(order, float(middle - reach), float(middle + reach))


def as_levels(clock: np.ndarray) -> pa.Array:
    """Times as text, for a column whose times each have an effect of their own."""
    stamps = pa.array(np.nan_to_num(clock).astype(np.int64), pa.timestamp("s"), np.isnan(clock))
    return pc.replace_substring(stamps.cast(pa.string()), " 00:00:00", "")


def _positions(clock: np.ndarray) -> list[np.ndarray]:
    """Each date's position among the labels of each part."""
    whole = clock.astype(np.int64)
    months = whole.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
    return [months % 12, (whole // _DAY + 3) % 7, whole % _DAY // 3600]  # 1970 began on a Thursday.


def _names(column: str, part: str) -> np.ndarray:
    return np.array([f"{column}:{part}={label}" for label in _CALENDAR[part]], object)


def date_names(column: str, clock: np.ndarray) -> np.ndarray:
    """For the dates that training has. A part that never varies is left out."""
    seen = zip(_CALENDAR, map(np.unique, _positions(clock)), strict=True)
    varying = [_names(column, part)[positions] for part, positions in seen if positions.size > 1]
    return np.concatenate([[f"{column}:days"], *varying])


class DateEncoder:
    """For the features that have these `names`. The `origin` is the mean, so that a gap is 0."""

    def __init__(self, column: str, names: np.ndarray, origin: int) -> None:
        known, self._origin = pd.Index(names.astype(object)), origin
        self._places = [known.get_indexer(_names(column, part)) for part in _CALENDAR]

    def entries(self, times: Times) -> list[tuple[np.ndarray, np.ndarray]]:
        """For the trend and each part, every row's place and value. A value of 0 is no entry."""
        is_known = ~np.isnan(times.clock)
        instants, clock = (np.where(is_known, seconds, self._origin) for seconds in times)
        entries = [(np.zeros(clock.size, int), (instants - self._origin) / _DAY)]
        for places, positions in zip(self._places, _positions(clock), strict=True):
            entries.append((places[positions], is_known & (places[positions] >= 0)))
        return entries
