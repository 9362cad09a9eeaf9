"""The second scan of a table, from its rows to the matrix's, for files and DataFrames alike."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from bigridge.core.block import Block
from bigridge.core.memory import MemoryBudget
from bigridge.features.crosses import Cross, CrossEncoder
from bigridge.features.dates import Calendar, DateEncoder, as_levels
from bigridge.features.head import find_order, find_spellings, labels_in, read_head
from bigridge.features.layout import Layout
from bigridge.features.levels import (
    EMPTY,
    READ_AS_NAN,
    UNSEEN,
    LevelIndex,
    as_labels,
    bytes_for_levels,
    unnamed,
)
from bigridge.features.numbers import Spelling, are_gaps
from bigridge.features.options import TableOptions
from bigridge.features.parsing import Item, Parser, Part
from bigridge.features.remarks import Remarks
from bigridge.features.splines import spline_entries
from bigridge.features.text import Terms, TextEncoder
from bigridge.formats.tables.cells import as_text
from bigridge.formats.tables.dates import Times
from bigridge.store.arrays import TEXT
from bigridge.store.columns import Columns
from bigridge.store.encoding import Encoding

_NAMES_AT_ONCE = 2**16
_Entries = list[tuple[np.ndarray, np.ndarray]]  # each with every row's feature and value


class Encoded(NamedTuple):
    block: Block
    part: Part  # without its features
    time: np.ndarray | None
    remarks: Remarks


class Encoder:
    """It reads each column as the training data had it, whatever the cells look like."""

    def __init__(
        self,
        layouts: list[Layout],
        columns: Columns,
        options: TableOptions,
        budget: MemoryBudget,
        *,
        is_training: bool,
    ) -> None:
        self._encoding = encoding = columns.encoding or Encoding(columns.count)
        self._date_format, self.remarks = options.date_format, Remarks()
        self._time = encoding.time if encoding.time in layouts[0].features else None
        dates = {*encoding.date_columns, *encoding.calendars}.intersection(layouts[0].features)
        self._calendars = {name: Calendar(*encoding.calendars.get(name, ())) for name in dates}
        self.parser = self._parser(layouts, columns, options, is_training)
        self._places = {name: k for k, name in enumerate(self.parser.numbers)}
        self._fill = np.array(0.0 if options.missing == "zero" else encoding.means or 0.0)
        self._width = columns.count - sum(encoding.word_counts)
        self._classes = LevelIndex(pa.array(encoding.classes, pa.string()), is_lenient=True)
        self._index_features(columns, budget)

    def scan(
        self, budget: MemoryBudget, phase: str, n_rows: int | None = None
    ) -> Iterator[Encoded]:
        added = len(self._encoding.crosses) + 4 * len(self._encoding.spline_columns)
        for encoded in self.parser.scan(self, budget, phase, n_rows, added):
            self.remarks.add(encoded.remarks)
            yield encoded

    def __call__(self, item: Item) -> Encoded:
        part, encoding, remarks = self.parser.parse(item), self._encoding, Remarks()
        times = {name: self._times(name, part.cells[name], remarks) for name in self._calendars}
        numbers = part.numbers[:, : encoding.n_numbers + len(self._knots)]
        numbers = np.where(np.isnan(numbers), self._fill, numbers)
        found = {name: self._find(name, part, times, remarks) for name in self._levels}

        entries: _Entries = []
        for k, group in enumerate(self._groups):
            name, within = group.name, _Entries()
            if group.kind == "gap":
                within = [(np.zeros(len(numbers), int), np.isnan(self._number(part, name)))]
            elif group.kind == "category":
                within = [(found[name], found[name] >= 0)]
            elif group.kind == "cross":
                places = self._crosses[k].find(found)
                within = [(places, places >= 0)]
            elif group.kind == "date":
                within = self._dates[name].entries(times[name])
            elif group.kind == "spline":
                within = spline_entries(numbers[:, self._places[name]], self._knots[name])
            entries += [(group.run.start + places, values) for places, values in within]
        block = _block(numbers[:, : encoding.n_numbers], entries, self._width)
        if words := [x.matrix(as_text(part.cells[name])) for name, x in self._texts.items()]:
            block = Block.from_scipy(sp.hstack([block.to_scipy(), *words], format="csr"))

        time = None
        if self._time in times:
            time = times[self._time].instants
        elif self._time:
            time = self._number(part, self._time).copy()
        fields = part._replace(numbers=numbers[:, :0].copy(), cells={}, labels=self._labels(part))
        return Encoded(block, fields, time, remarks)

    def _parser(
        self, layouts: list[Layout], columns: Columns, options: TableOptions, is_training: bool
    ) -> Parser:
        encoding, first = self._encoding, layouts[0]
        if options.missing == "mean" and encoding.means is None:
            raise ValueError(
                'missing="mean" (--missing mean) needs the training means, which are kept only for '
                'a table.\nUse "zero" or "drop".'
            )
        needed = columns.needed_columns or list(first.features)
        count = encoding.n_numbers + len(encoding.spline_columns)
        numbers, others = needed[:count], needed[count:]
        if self._time and self._time not in needed:
            (others if self._time in self._calendars else numbers).append(self._time)
        spellings = {name: Spelling(*x) for name, x in encoding.spellings.items()}
        labels = columns.labels
        if not is_training:  # New data may be spelled in another way.
            head = read_head(layouts)
            # A table's encoding settles what its targets are. Other data may be given any.
            labels = labels if labels or encoding.target else labels_in(layouts, head)
            spelled = first.columns.keys() - {*others}
            spelled -= first.number_fields("target").keys() if labels == "text" else set()
            usual = dict.fromkeys(spelled, Spelling(encoding.decimal or ".")) | spellings
            cells = {name: head[name] for name in head if name in spelled}
            spellings = find_spellings(layouts, cells, options.decimal, usual)
            for name, calendar in self._calendars.items():
                text = as_text(head[name]).unique()
                dates = name, text.filter(~are_gaps(text)), self._date_format, calendar.order
                order = find_order(layouts, *dates, may_be_strays=True)
                self._calendars[name] = calendar._replace(order=order)
        classes = as_labels(pa.array(encoding.classes, pa.string())).to_pylist()
        keeps_na = "" in classes or (bool(encoding.target) and encoding.version == 1)
        reading = labels == "text", keeps_na, options.missing, is_training
        return Parser(layouts, numbers, others, encoding.word_columns, spellings, *reading)

    def _index_features(self, columns: Columns, budget: MemoryBudget) -> None:
        encoding = self._encoding
        self._groups = encoding.groups()
        names = np.asarray(columns.names) if self._groups else np.empty(0, TEXT)
        levels = names[encoding.n_numbers :]
        pieces = np.split(levels, range(_NAMES_AT_ONCE, levels.size, _NAMES_AT_ONCE))
        text_bytes = sum(int(np.strings.str_len(piece).sum()) for piece in pieces)
        budget.require(bytes_for_levels(levels.size, text_bytes), f"Holding {levels.size:,} levels")

        self._levels: dict[str, LevelIndex] = {}
        self._crosses: dict[int, CrossEncoder] = {}
        self._dates: dict[str, DateEncoder] = {}
        self._texts: dict[str, TextEncoder] = {}
        self._knots = dict(zip(encoding.spline_columns, encoding.spline_knots, strict=True))
        pairs, origins = iter(encoding.crosses), iter(encoding.date_origins)
        weights = columns.word_weights
        if weights is None:
            weights = np.ones(sum(encoding.word_counts))
        for k, (name, kind, run) in enumerate(self._groups):
            if kind == "category":
                self._levels[name] = LevelIndex(
                    unnamed(f"{name}=", names[run]),
                    is_lenient=encoding.version > 1 and self._is_category(name),
                    gap=encoding.gap_levels.get(name),
                )
            elif kind == "cross":
                cross = Cross(pair := next(pairs), [self._levels[name] for name in pair])
                self._crosses[k] = CrossEncoder(cross, unnamed("", names[run]))
            elif kind == "date":
                self._dates[name] = DateEncoder(name, names[run], next(origins))
            elif kind == "text":
                own = weights[run.start - self._width : run.stop - self._width]
                terms = Terms(unnamed(f"{name}:", names[run]), own)
                self._texts[name] = TextEncoder(terms, splits_at_marks=encoding.version == 1)

    def _is_category(self, name: str) -> bool:
        """As against a number or a date that has levels as well."""
        return name not in self._places and name not in self._calendars

    def _number(self, part: Part, name: str) -> np.ndarray:
        return part.numbers[:, self._places[name]]

    def _times(self, name: str, cells: pa.Array, remarks: Remarks) -> Times:
        times = self._calendars[name].read(cells, self._date_format)
        if not self.parser.is_training and (is_gap := np.isnan(times.clock)).any():
            text = as_text(cells.filter(is_gap))
            if len(strays := text.filter(~are_gaps(text))):
                remarks.note("no date", len(strays), strays[0].as_py(), name)
        return times if self._encoding.version > 1 else Times(times.instants, times.instants)

    def _find(self, name: str, part: Part, times: dict[str, Times], remarks: Remarks) -> np.ndarray:
        index = self._levels[name]
        if name in times:
            return index.find(as_levels(times[name].clock))
        is_number = name in self._places
        cells = pa.array(self._number(part, name) + 0.0) if is_number else part.cells[name]
        found = index.find(cells)
        if is_any_unseen := (is_unseen := found == UNSEEN).any():
            remarks.note_new_levels(name, cells.filter(is_unseen))
        if is_number:  # It still counts as a number.
            return found
        if is_any_unseen:
            example = as_text(cells[(row := is_unseen.argmax()) : row + 1])[0].as_py().strip()
            remarks.note("unseen", int(is_unseen.sum()), example, name)
        if not self.parser.is_training and (n_empty := int(np.sum(found == EMPTY))):
            for level in filter(index.__contains__, READ_AS_NAN):
                remarks.note("lost", n_empty, level, name)
                break
        return found

    def _labels(self, part: Part) -> pa.Array | None:
        """As the training data spelled them."""
        if part.labels is None or not self._encoding.classes:
            return part.labels
        found = self._classes.find(part.labels)
        return pc.coalesce(self._classes.levels.take(pa.array(found, mask=found < 0)), part.labels)


def _block(numbers: np.ndarray, entries: _Entries, width: int) -> Block:
    n_rows, n_numbers = numbers.shape
    shape = (n_rows, n_numbers + len(entries))
    values, indices = np.empty(shape), np.empty(shape, np.int32)
    values[:, :n_numbers], indices[:, :n_numbers] = numbers, np.arange(n_numbers)
    for j, entry in enumerate(entries, n_numbers):
        indices[:, j], values[:, j] = entry
    is_stored = values != 0
    indptr = np.zeros(n_rows + 1, np.int32)
    np.cumsum(is_stored.sum(axis=1), out=indptr[1:])
    return Block(indptr, indices[is_stored], values[is_stored], width)
