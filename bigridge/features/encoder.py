"""The second scan of a table, from its rows to the matrix's, for files and DataFrames alike."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from bigridge.core.block import Block
from bigridge.core.memory import MemoryBudget
from bigridge.features.dates import Calendar, as_levels
from bigridge.features.head import find_order, find_spellings, labels_in, read_head
from bigridge.features.index import FeatureIndex
from bigridge.features.layout import Layout
from bigridge.features.levels import (
    EMPTY,
    READ_AS_NAN,
    UNSEEN,
)
from bigridge.features.numbers import Spelling, are_gaps
from bigridge.features.options import TableOptions
from bigridge.features.parsing import Item, Parser, Part
from bigridge.features.remarks import Remarks
from bigridge.features.splines import spline_entries
from bigridge.formats.tables.cells import as_text
from bigridge.formats.tables.dates import Times, has_one_order
from bigridge.store.columns import Columns
from bigridge.store.encoding import Encoding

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
        index: FeatureIndex,
        *,
        is_training: bool,
    ) -> None:
        self._encoding = encoding = columns.encoding or Encoding(columns.count)
        self._index = index
        self._date_format, self.remarks = options.date_format, Remarks()
        self._time = encoding.time if encoding.time in layouts[0].features else None
        dates = {*encoding.date_columns, *encoding.calendars}.intersection(layouts[0].features)
        self._calendars = {name: Calendar(*encoding.calendars.get(name, ())) for name in dates}
        self.parser = self._parser(layouts, columns, options, is_training)
        self._places = {name: k for k, name in enumerate(self.parser.numbers)}
        self._fill = np.array(0.0 if options.missing == "zero" else encoding.means or 0.0)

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
        numbers = part.numbers[:, : encoding.n_numbers + len(self._index.knots)]
        numbers = np.where(np.isnan(numbers), self._fill, numbers)
        found = {name: self._find(name, part, times, remarks) for name in self._index.levels}

        entries: _Entries = []
        for k, group in enumerate(self._index.groups):
            name, within = group.name, _Entries()
            if group.kind == "gap":
                within = [(np.zeros(len(numbers), int), np.isnan(self._number(part, name)))]
            elif group.kind == "category":
                within = [(found[name], found[name] >= 0)]
            elif group.kind == "cross":
                places = self._index.crosses[k].find(found)
                within = [(places, places >= 0)]
            elif group.kind == "date":
                within = self._index.dates[name].entries(times[name])
            elif group.kind == "spline":
                within = spline_entries(numbers[:, self._places[name]], self._index.knots[name])
            entries += [(group.run.start + places, values) for places, values in within]
        block = _block(numbers[:, : encoding.n_numbers], entries, self._index.width)
        if words := [x.block(as_text(part.cells[name])) for name, x in self._index.texts.items()]:
            block = _side_by_side([block, *words])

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
            spelled = first.columns.keys() - {*others}
            head = read_head(layouts, spelled | self._calendars.keys())
            # A table's encoding settles what its targets are. Other data may be given any.
            labels = labels if labels or encoding.target else labels_in(layouts, head)
            spelled -= first.number_fields("target").keys() if labels == "text" else set()
            usual = dict.fromkeys(spelled, Spelling(encoding.decimal or ".")) | spellings
            cells = {name: head[name] for name in head if name in spelled}
            spellings = find_spellings(layouts, cells, options.decimal, usual)
            for name, calendar in self._calendars.items():
                if has_one_order(head[name], self._date_format):
                    continue
                text = as_text(head[name]).unique()
                dates = name, text.filter(~are_gaps(text)), self._date_format, calendar.order
                order = find_order(layouts, *dates, may_be_strays=True)
                self._calendars[name] = calendar._replace(order=order)
        keeps_na = self._index.keeps_na or (bool(encoding.target) and encoding.version == 1)
        reading = labels == "text", keeps_na, options.missing, is_training
        return Parser(layouts, numbers, others, encoding.word_columns, spellings, *reading)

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
        index = self._index.levels[name]
        if name in times:
            return index.find(as_levels(times[name].clock))
        if name in self._places:  # A new code still counts as a number.
            found = index.find_numbers(cells := self._number(part, name))
            if np.count_nonzero(is_unseen := found == UNSEEN):
                remarks.note_new_levels(name, pa.array(cells), is_unseen)
                if not self.parser.is_training:
                    code = f"{cells[is_unseen.argmax()]:.16g}"
                    remarks.note("unseen", int(is_unseen.sum()), code, name)
            return found
        if not np.count_nonzero((found := index.find(cells := part.cells[name])) < 0):
            return found
        if (is_unseen := found == UNSEEN).any():
            remarks.note_new_levels(name, cells, is_unseen)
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
        classes = self._index.classes
        found = classes.find(part.labels)
        return pc.coalesce(classes.levels.take(pa.array(found, mask=found < 0)), part.labels)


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


def _side_by_side(blocks: list[Block]) -> Block:
    if len(blocks := [block for block in blocks if block.width]) == 1:
        return blocks[0]
    return Block.from_scipy(sp.hstack([block.to_scipy() for block in blocks], format="csr"))
