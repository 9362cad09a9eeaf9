"""Dates as features: a trend in days, and a 1 for the month, the weekday and the hour, in UTC."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from bigridge.formats.tables.cells import as_text, match, say_nothing, trimmed

NOT_A_DATE = np.inf  # what `as_seconds` gives for such a cell; NaN is for an empty one

_TIME = r"([t ,]+\d\d?:\d\d.*)?"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
YEAR_FIRST = rf"^\d{{4}}[-/]\d\d?[-/]\d\d?{_TIME}$"
LIKE_A_DATE = (
    rf"^(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(\d\d)?|\d\d?\.\d\d?\.\d{{4}}"
    rf"|\d\d?[- ]{_MONTH}[- ]\d\d(\d\d)?|{_MONTH}\.? \d\d?,? \d{{4}}){_TIME}$"
)
_DAY = 86_400
_CALENDAR = {
    "month": [f"{month:02}" for month in range(1, 13)],
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    "hour": [f"{hour:02}" for hour in range(24)],
}


def is_date(cells: pa.Array) -> bool:
    return pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)


def check_format(date_format: str) -> None:
    try:
        pd.to_datetime([""], format=date_format, errors="coerce")
        pd.to_datetime(["0"], format=date_format, errors="coerce")
        is_valid = "%" in date_format
    except Exception:  # pandas raises several types, the re module's among them.
        is_valid = False
    if "%M" in date_format and not re.search("%[HI]", date_format):
        raise ValueError(f"date_format {date_format!r} has %M, the minute. The month is %m.")
    if not is_valid:
        raise ValueError(
            f'date_format must be written as for strptime, such as "%d/%m/%Y", not {date_format!r}.'
        )


def as_seconds(cells: pa.Array, date_format: str | None) -> np.ndarray:
    """Since 1970, with NaN for an empty cell or a word such as NA, or else NOT_A_DATE."""
    if is_date(cells):
        return _seconds(cells.to_numpy(zero_copy_only=False))
    encoded = as_text(cells).fill_null("").dictionary_encode()
    text = trimmed(encoded.dictionary)
    seconds = np.where(say_nothing(text), np.nan, NOT_A_DATE)
    # Other columns or files may be in ISO's order, unless the format's could be mistaken for it.
    formats = [date_format] if date_format else []
    for format in formats if str(date_format).startswith("%Y") else [*formats, "ISO8601"]:
        # pandas reads "now" in any format, and gives a time without a zone that of the one before.
        has_zone = match(text, r":\d\d[.\d]* ?(z|[-+]\d\d(:?\d\d)?)$")
        is_open = np.isinf(seconds) & match(text, r"\d")
        for which in filter(np.any, (is_open & has_zone, is_open & ~has_zone)):
            written = text.filter(which).to_numpy(zero_copy_only=False)
            dates = pd.to_datetime(written, format=format, errors="coerce", utc=True, cache=False)
            seconds[which] = np.nan_to_num(_seconds(dates.values), nan=NOT_A_DATE)
    return seconds[encoded.indices.to_numpy()]


def _seconds(dates: np.ndarray) -> np.ndarray:
    return (dates.astype("datetime64[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def _calendar(seconds: np.ndarray) -> list[np.ndarray]:
    """Each date's position among the labels of each part."""
    whole = seconds.astype(np.int64)
    months = whole.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
    return [months % 12, (whole // _DAY + 3) % 7, whole % _DAY // 3600]  # 1970 began on a Thursday.


def _names(column: str, part: str) -> np.ndarray:
    return np.array([f"{column}:{part}={label}" for label in _CALENDAR[part]], object)


class DateRange:
    """What the schema pass learns of a column of dates."""

    nbytes = 0

    def __init__(self, column: str) -> None:
        self._column, self._sum, self._count = column, 0, 0
        self._seen = [np.zeros(len(labels), bool) for labels in _CALENDAR.values()]

    def add(self, seconds: np.ndarray) -> None:
        known = seconds[~np.isnan(seconds)]
        self._sum += int(known.astype(np.int64).sum())
        self._count += known.size
        for seen, positions in zip(self._seen, _calendar(known), strict=True):
            seen[positions] = True

    @property
    def origin(self) -> int:
        """The mean, so that the trend needs no centring, and an empty cell can be 0."""
        return self._sum // max(1, self._count)

    def names(self) -> np.ndarray:
        parts = zip(_CALENDAR, self._seen, strict=True)
        varying = [_names(self._column, part)[seen] for part, seen in parts if seen.sum() > 1]
        return np.concatenate([[f"{self._column}:days"], *varying])


class DateEncoder:
    """For the matrix's columns from `start` on, which have these `names`."""

    def __init__(self, column: str, names: np.ndarray, start: int, origin: int) -> None:
        self._start, self._origin = start, origin
        known = pd.Index(names.astype(object))
        self._places = [known.get_indexer(_names(column, part)) for part in _CALENDAR]

    def entries(self, seconds: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """For the trend and each part, every row's column and value. A value of 0 is no entry."""
        is_known = ~np.isnan(seconds)
        seconds = np.where(is_known, seconds, self._origin)
        entries = [(np.full(seconds.size, self._start), (seconds - self._origin) / _DAY)]
        for places, positions in zip(self._places, _calendar(seconds), strict=True):
            entries.append((self._start + places[positions], is_known & (places[positions] >= 0)))
        return entries
