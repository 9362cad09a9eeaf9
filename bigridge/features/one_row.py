"""A frame of one row, as a service predicts for, encoded without Arrow, scans or blocks.

Their fixed costs are nearly all of such a prediction's time. Only plain cells are read here:
numbers that are typed as numbers, levels that are written as in training, and ISO dates. A row
with any other cell, or with one that calls for a warning, is left to `Encoder`.
"""

import math
import re
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bigridge.core.memory import MemoryBudget
from bigridge.features.dates import Calendar
from bigridge.features.index import FeatureIndex, kept_index
from bigridge.features.layout import layouts_like
from bigridge.features.levels import EMPTY, READ_AS_NAN, UNSEEN
from bigridge.features.options import TableOptions
from bigridge.features.splines import spline_entries
from bigridge.features.text import LONGEST_WORD
from bigridge.formats.tables.dates import Times
from bigridge.formats.tables.frames import FrameTable, first_cells
from bigridge.store.columns import Columns
from bigridge.store.encoding import Encoding

Entries = tuple[list[int], list[float]]  # features, and their values

_MOST_COLUMNS = 1000  # Past that, a loop over the cells is the slower way.
_ISO = re.compile(r"[12]\d{3}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?Z?)?", re.ASCII)
_EPOCH, _SECOND = datetime(1970, 1, 1), timedelta(seconds=1)
_YEARS = range(1700, 2250)  # which pandas reads in any unit
_INTEGERS = {int, np.int64, np.int32, np.int16, np.int8, np.uint8}
_NUMBERS = {*_INTEGERS, float, np.float64, np.float32, bool, np.bool_}


class _NotPlain(Exception):
    pass


def plain_row(X: Any, columns: Columns, budget: MemoryBudget) -> Entries | None:
    """The features of X, if it is a frame of one row whose cells are all plain."""
    if not isinstance(X, pd.DataFrame) or len(X) != 1 or X.shape[1] > _MOST_COLUMNS:
        return None
    names = X.columns.tolist()
    if (reader := columns.cache.get("row")) is None or reader.names != names:
        if not (all(isinstance(name, str) for name in names) and _needs_only_features(columns)):
            return None
        reader = _Reader(FrameTable(X, budget), columns, kept_index(columns, budget))
        if "index" in columns.cache:
            columns.cache["row"] = reader
    try:
        return reader.entries(X)
    except _NotPlain:
        return None


def _needs_only_features(columns: Columns) -> bool:
    if columns.normalize or columns.variants or not columns.needed_columns:
        return False
    encoding = columns.encoding
    return not encoding or (encoding.version > 1 and not (encoding.offset or encoding.exposure))


class _Reader:
    """For frames that have the names of this table."""

    def __init__(self, table: FrameTable, columns: Columns, index: FeatureIndex) -> None:
        self.names, self._index = table.names, index
        self._encoding = encoding = columns.encoding or Encoding(columns.count)
        self._positions = layouts_like([table], TableOptions(), columns)[0].features
        numbers = columns.number_columns
        fills = [0.0] * len(numbers) if encoding.missing == "zero" else encoding.means
        self._fills = dict(zip(numbers, fills or [math.nan] * len(numbers), strict=True))
        dates = {*encoding.date_columns, *encoding.calendars}.intersection(self._positions)
        self._calendars = {name: Calendar(*encoding.calendars.get(name, ())) for name in dates}

    def entries(self, frame: pd.DataFrame) -> Entries:
        index = self._index
        cells = dict(
            zip(self._positions, first_cells(frame, self._positions.values()), strict=True)
        )
        numbers = {name: _number(cells[name], fill) for name, fill in self._fills.items()}
        times = {name: self._times(name, cells[name]) for name in self._calendars}
        found = {name: self._level(name, cells[name], times) for name in index.levels}

        values = list(numbers.values())[: self._encoding.n_numbers]
        features = list(range(len(values)))
        for k, (name, kind, run) in enumerate(index.groups):
            within: Any
            if kind == "gap":
                within = [(0, _is_gap(cells[name]))]
            elif kind == "category":
                within = [(found[name], found[name] >= 0)]
            elif kind == "cross":
                [place] = index.crosses[k].find({x: np.array([j]) for x, j in found.items()})
                within = [(place, place >= 0)]
            elif kind == "date":
                within = _first(index.dates[name].entries(times[name]))
            elif kind == "spline":
                within = _first(spline_entries(np.array([numbers[name]]), index.knots[name]))
            else:
                words = index.texts[name].block(_text(cells[name]))
                within = zip(words.indices.tolist(), words.values.tolist(), strict=True)
            for place, value in within:
                if value:
                    features.append(run.start + place)
                    values.append(float(value))
        return features, values

    def _times(self, name: str, cell: Any) -> Times:
        if type(cell) is str and not self._encoding.date_format and _ISO.fullmatch(cell):
            try:
                cell = datetime.fromisoformat(cell.removesuffix("Z"))
            except ValueError:
                raise _NotPlain from None
        if type(cell) not in (datetime, pd.Timestamp) or cell.tzinfo or cell.year not in _YEARS:
            raise _NotPlain
        seconds = np.array([(cell - _EPOCH) // _SECOND], float)
        if not self._calendars[name].are_real(seconds)[0]:
            raise _NotPlain
        return Times(seconds, seconds)

    def _level(self, name: str, cell: Any, times: dict[str, Times]) -> int:
        levels = self._index.levels[name]
        if name in times:
            clock = np.datetime64(int(times[name].clock[0]), "s")
            return levels.position(str(clock).replace("T", " ").removesuffix(" 00:00:00"))
        if name in self._fills:
            found = EMPTY if _is_gap(cell) else levels.position_of_number(float(cell))
            if found == UNSEEN:
                raise _NotPlain
            return found
        if type(cell) is str or type(cell) in _INTEGERS:
            found = levels.position(str(cell).strip(" "))
        else:
            found = levels.position("") if _is_gap(cell) else UNSEEN
        if found == UNSEEN or (found == EMPTY and any(map(levels.__contains__, READ_AS_NAN))):
            raise _NotPlain
        return found


def _is_gap(cell: Any) -> bool:
    return cell is None or cell is pd.NA or (type(cell) in _NUMBERS and math.isnan(cell))


def _number(cell: Any, fill: float) -> float:
    if type(cell) is int and abs(cell) >= 2**63:
        raise _NotPlain
    if type(cell) in _NUMBERS and math.isfinite(cell):
        return float(cell)
    if _is_gap(cell) and not math.isnan(fill):
        return fill
    raise _NotPlain


def _text(cell: Any) -> pa.Array:
    if type(cell) is not str or 4 * len(cell) > LONGEST_WORD:
        raise _NotPlain
    try:
        return pa.array([cell], pa.string())
    except UnicodeEncodeError:
        raise _NotPlain from None


def _first(entries: list[tuple[np.ndarray, np.ndarray]]) -> list[tuple[int, float]]:
    return [(places.item(), values.item()) for places, values in entries]
