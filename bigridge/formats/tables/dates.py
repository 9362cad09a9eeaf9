"""Reading dates, which may be spelled in any way, even within one column.

Only one that is all digits, such as 01/02/2024, needs the column's order.
"""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bigridge.formats.tables.cells import as_mask, as_text, match, trimmed

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "%d %m %y", "%m %d %y", "%y %m %d"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_WEEKDAY = r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_ZONE = r"(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?"
_DAY_AND_TIME = (
    r"^(?P<day>.*?)(?:[t ,]+|^)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)[.,]?\d*)?"
    rf" ?(?P<half>[ap]\.?m\.?)? ?{_ZONE}(?: ?[a-z]{{3,4}})?(?P<year> \d{{4}})?$"
)
# Without the time, the weekday and endings such as "th", and with one space between the parts.
_TIDYING = (
    (rf"{_WEEKDAY}|\bof\b", ""),
    (r"(\d)(st|nd|rd|th)\b", r"\1"),
    (rf"{_MONTH}[a-z]*", r" \1 "),
    ("[-/.,年月日 ]+", " "),
)
# strptime takes "1" for "01", so each format is held to a pattern.
_FORMATS = {
    r"\d{4} \d\d? \d\d?": "%Y %m %d",
    r"(19|20)\d{6}": "%Y%m%d",
    r"(19|20)\d\d \d\d": "%Y %m",
    r"\d\d (19|20)\d\d": "%m %Y",
    r"\d\d? [a-z]{3} \d{4}": "%d %b %Y",
    r"\d\d? [a-z]{3} \d\d": "%d %b %y",
    r"[a-z]{3} \d\d? \d{4}": "%b %d %Y",
    r"[a-z]{3} \d\d? \d\d": "%b %d %y",
    r"\d{4} [a-z]{3} \d\d?": "%Y %b %d",
    r"[a-z]{3} \d{4}": "%b %Y",
}
_FARTHEST = 9e9  # seconds from 1970. Past that, pandas may take a date for none.
# Such as an amount, or a version.
_NO_DATE = r"^[\d.]{0,7}$|^\d+[.,]\d+$|^(\d\.\d\d?|\d\d\.\d)\.\d\d?$"


class Times(NamedTuple):
    """Whole seconds since 1970, with NaN for a gap."""

    instants: np.ndarray  # A time without a zone counts as UTC.
    clock: np.ndarray

    def where(self, is_kept: np.ndarray) -> "Times":
        return Times(*(np.where(is_kept, seconds, np.nan) for seconds in self))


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


def are_dates(text: pa.Array, date_format: str | None) -> np.ndarray:
    """In some order."""
    is_dated = match(text, r"\d.*\d.*\d") & ~match(trimmed(text), _NO_DATE)
    if is_dated.any():
        readings = _readings(text.filter(is_dated), date_format).values()
        is_dated[is_dated] = ~np.isnan(list(readings)).all(axis=0)
    return is_dated


def has_one_order(cells: pa.Array, date_format: str | None) -> bool:
    """A quick test that spares most columns `possible_orders`."""
    return is_date(cells) or (not date_format and _iso_seconds(cells) is not None)


def possible_orders(
    text: pa.Array, date_format: str | None, usual: str | None = None
) -> list[str | None]:
    """Those that a column's cells leave open: just the `usual` one, if no other reads more."""
    readings = _readings(text, date_format)
    if match(text, r"^\s*\d\d?\.\d\d?\.").any():  # Nobody puts points after a month that is first.
        del readings[MONTH_FIRST]
    counts = {order: np.isfinite(clock).sum() for order, clock in readings.items()}
    orders = [order for order, count in counts.items() if count == max(counts.values())]
    if usual in orders or None in orders:
        return [usual]
    if YEAR_FIRST in orders[1:]:
        # Days that are taken for years would spread over three decades.
        spans = {order: np.nanmax(readings[order]) - np.nanmin(readings[order]) for order in orders}
        is_far_narrower = all(2 * spans[YEAR_FIRST] < spans[order] for order in orders[:-1])
        orders = [YEAR_FIRST] if is_far_narrower else orders[:-1]
    are_same = all(np.array_equal(readings[x], readings[orders[0]], equal_nan=True) for x in orders)
    return orders[:1] if are_same else orders


def read_times(cells: pa.Array, order: str | None, date_format: str | None) -> Times:
    if is_date(cells):
        local = pc.local_timestamp(cells) if getattr(cells.type, "tz", None) else cells
        return Times(*(_seconds(x.to_numpy(zero_copy_only=False)) for x in (cells, local)))
    if not date_format and (seconds := _iso_seconds(cells)) is not None:
        return Times(seconds, seconds)
    encoded = as_text(cells).fill_null("").dictionary_encode()
    text = trimmed(encoded.dictionary.cast(pa.string()))
    clock, offsets = np.full(len(text), np.nan), np.zeros(len(text))
    if date_format:
        clock, offsets = _by_format(text, date_format)
    # Other columns may be spelled otherwise, unless the format's order could be mistaken for ISO's.
    if not str(date_format).startswith("%Y") and (is_open := np.isnan(clock)).any():
        clock[is_open], offsets[is_open] = _by_parts(text.filter(is_open), order)
    if (is_open := np.isnan(clock) & match(text, r"^\d{4}-?\d\d-?\d\d[t ]?\d\d")).any():
        stamps = pc.replace_substring_regex(text.filter(is_open), r"^(\d{8})(\d{4,6})$", r"\1T\2")
        clock[is_open], offsets[is_open] = _by_format(stamps, "ISO8601")
    codes = encoded.indices.to_numpy()
    return Times((clock - offsets)[codes], clock[codes])


def _iso_seconds(cells: pa.Array) -> np.ndarray | None:
    """For the commonest spelling, such as 2024-05-31 14:00, if every cell that is filled has it.

    A zone may only be Z, so that the clock and the instant agree.
    """
    text = as_text(cells)
    in_utc = len(text) > 0 and str(text[0]).endswith("Z")
    if in_utc and pc.ends_with(text, "Z").false_count:
        return None
    kind = pa.timestamp("s", "UTC" if in_utc else None)
    try:
        text.slice(0, 1).cast(kind)  # A failure costs far more than a success.
        seconds = _seconds(text.cast(kind).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        return None
    return None if (np.abs(seconds) > _FARTHEST).any() else seconds


def _readings(text: pa.Array, date_format: str | None) -> dict[str | None, np.ndarray]:
    orders = (None,) if date_format else (None, DAY_FIRST, MONTH_FIRST, YEAR_FIRST)
    plain = read_times(text, None, date_format).clock
    readings = {order: plain.copy() for order in (*orders, MONTH_FIRST)}
    for order in orders[1:] if (is_open := np.isnan(plain)).any() else ():
        readings[order][is_open] = read_times(text.filter(is_open), order, None).clock
    return readings


def _by_format(text: pa.Array, date_format: str) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's clock and its zone's offset."""
    zone = pc.extract_regex(pc.utf8_lower(text), rf"(?:\d:\d\d|t\d{{4}})[.\d]* ?{_ZONE}$")
    offsets, instants = _offsets(*zone.flatten()), np.full(len(text), np.nan)
    # pandas reads "now" in any format, and gives a time without a zone that of the one before.
    has_digits = match(text, r"\d")
    for which in filter(np.any, (has_digits & (offsets != 0), has_digits & (offsets == 0))):
        instants[which] = _parsed(text.filter(which), date_format)
    return instants + offsets, offsets


def _by_parts(text: pa.Array, order: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The same, for any spelling. Far fewer days than times are distinct, so they are read once."""
    text = pc.utf8_lower(text)
    day, *time, half, sign, hours, minutes, year = pc.extract_regex(text, _DAY_AND_TIME).flatten()
    days = pc.coalesce(pc.binary_join_element_wise(day, year, ""), text).dictionary_encode()
    hour, minute, second = map(_integers, time)
    hour = np.where(match(half, "."), hour % 12 + 12 * match(half, "p"), hour)
    is_time = (hour <= 24) & (minute < 60) & (second <= 60)
    seconds = np.where(is_time, 3600 * hour + 60 * minute + second, np.nan)
    midnights = _midnights(days.dictionary, order)[days.indices.to_numpy()]
    return midnights + seconds, _offsets(sign, hours, minutes)


def _midnights(days: pa.Array, order: str | None) -> np.ndarray:
    for pattern, replacement in _TIDYING:
        days = pc.replace_substring_regex(days, pattern, replacement)
    days, formats = trimmed(days), dict(_FORMATS)
    if order:
        formats[r"\d\d? \d\d? \d\d"] = order
    if order in (DAY_FIRST, MONTH_FIRST):
        formats[r"\d\d? \d\d? \d{4}"] = order.replace("%y", "%Y")
    seconds = np.full(len(days), np.nan)
    for pattern, date_format in formats.items():
        if (is_so := match(days, f"^{pattern}$")).any():
            seconds[is_so] = _parsed(days.filter(is_so), date_format)
    return seconds


def _parsed(text: pa.Array, date_format: str) -> np.ndarray:
    written = text.to_numpy(zero_copy_only=False)
    dates = pd.to_datetime(written, format=date_format, errors="coerce", utc=True, cache=False)
    return _seconds(dates.tz_convert(None).to_numpy())


def _offsets(sign: pa.Array, hours: pa.Array, minutes: pa.Array) -> np.ndarray:
    is_west = as_mask(pc.equal(sign, "-").fill_null(False))
    return np.where(is_west, -60.0, 60.0) * (60 * _integers(hours) + _integers(minutes))


def _integers(digits: pa.Array) -> np.ndarray:
    return pc.utf8_lpad(digits.fill_null(""), 1, "0").cast(pa.int64()).to_numpy()


def _seconds(dates: np.ndarray) -> np.ndarray:
    return (dates.astype("datetime64[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
