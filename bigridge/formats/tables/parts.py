"""A table's rows, checked and parsed a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa

from bigridge.core import progress
from bigridge.core.errors import DataError
from bigridge.engine.pipeline import map_in_order
from bigridge.formats.sheets.cells import (
    STANDS_FOR_MISSING,
    as_numbers,
    as_text,
    decimal_advice,
    is_blank,
    trimmed,
    written_at,
)
from bigridge.formats.sheets.sheet import folded
from bigridge.formats.tables.layout import Layout
from bigridge.formats.tables.levels import Coded, coded
from bigridge.formats.tables.options import FIELD_ROLES

_FEW_ROWS = 2000  # with fewer, a call for each column costs more than joining the columns


class Part(NamedTuple):
    """The rows of a batch that are kept. NaN stands for an empty cell."""

    numbers: np.ndarray  # (rows, number columns)
    texts: list[Coded]
    targets: np.ndarray  # (rows, targets), which may be none
    weights: np.ndarray | None
    ids: pa.Array | None
    groups: pa.Array | None
    is_kept: np.ndarray  # for each row of the batch
    without_target: int  # of the rows that are not kept


@dataclass(frozen=True)
class Parser:
    layouts: list[Layout]
    is_text: np.ndarray  # for each feature
    decimal: str | None
    missing: str | None
    needs_target: bool  # False for new data, whose rows are predicted with or without one
    threads: int

    def parts(self, phase: str, n_records: int | None = None) -> Iterator[Part]:
        done = 0
        for part in map_in_order(self._parse, self._batches(), self.threads):
            done += part.is_kept.size
            progress.report(phase, n_records and done / n_records, f"{done:,} rows")
            yield part

    def _batches(self) -> Iterator["_Batch"]:
        for layout in self.layouts:
            positions = sorted(
                {*layout.features, *(j for x in FIELD_ROLES for j in layout.roles[x])}
            )
            first = 0
            for columns in layout.sheet.batches(positions):
                yield _Batch(self, layout, first, dict(zip(positions, columns, strict=True)))
                first += len(columns[0])

    def _parse(self, batch: "_Batch") -> Part:
        features, roles = np.array(batch.layout.features), batch.layout.roles
        number_columns = features[~self.is_text].tolist()
        # A target is only scored in new data, where a mark such as ? often holds its place.
        targets = batch.numbers(roles["target"], bool(self.missing) or not self.needs_target)
        numbers = batch.numbers(number_columns, bool(self.missing))
        weights = batch.numbers(roles["weight"], bool(self.missing))
        has_target = ~np.isnan(targets).any(axis=1)
        is_kept = has_target | (not self.needs_target)
        without_target = int((~is_kept).sum())
        if not self.needs_target:
            weights[np.isnan(weights) & ~(has_target[:, None] & bool(roles["target"]))] = 0

        batch.refuse_first(np.isinf(targets), roles["target"])
        batch.refuse_first(np.isinf(numbers), number_columns, is_kept)
        batch.refuse_first(np.isinf(weights) | (weights < 0), roles["weight"], is_kept)
        if self.missing == "drop":
            is_kept &= ~(np.isnan(numbers).any(axis=1) | np.isnan(weights).any(axis=1))
        elif self.missing is None:
            batch.refuse_first(np.isnan(numbers), number_columns, is_kept)
        batch.refuse_first(np.isnan(weights), roles["weight"], is_kept)
        if roles["group"] and self.needs_target:
            is_empty = is_blank(as_text(batch.cells[roles["group"][0]]))
            batch.refuse_first(is_empty[:, None], roles["group"], is_kept)

        keeps_all = is_kept.all()
        rows = slice(None) if keeps_all else is_kept

        def text(j: int) -> pa.Array:
            return as_text(batch.cells[j] if keeps_all else batch.cells[j].filter(is_kept))

        return Part(
            numbers[rows],
            [coded(text(j)) for j in features[self.is_text]],
            targets[rows],
            weights[rows, 0] if roles["weight"] else None,
            text(roles["id"][0]).fill_null("") if roles["id"] else None,
            trimmed(text(roles["group"][0])) if roles["group"] else None,
            is_kept,
            without_target,
        )


@dataclass(frozen=True)
class _Batch:
    parser: Parser
    layout: Layout
    first_record: int
    cells: dict[int, pa.Array]  # by position

    def numbers(self, positions: list[int], has_marks: bool) -> np.ndarray:
        """Of shape (rows, positions). With `has_marks`, words such as NA stand for empty cells."""
        columns, n_rows = [self.cells[j] for j in positions], len(next(iter(self.cells.values())))
        if n_rows < _FEW_ROWS and len({column.type for column in columns}) == 1:
            columns = [pa.concat_arrays(columns)]
        marks = STANDS_FOR_MISSING if has_marks else ()
        values = [as_numbers(column, self.parser.decimal, marks) for column in columns]
        return np.concatenate([*values, []]).reshape(len(positions), n_rows).T

    def refuse_first(
        self, is_bad: np.ndarray, positions: list[int], rows: np.ndarray | None = None
    ) -> None:
        """Raise for the first bad cell, among those of `rows`."""
        bad_rows = is_bad.any(axis=1)
        bad_rows &= True if rows is None else rows
        if bad_rows.any():
            row = int(bad_rows.argmax())
            self._refuse(row, positions[is_bad[row].argmax()])

    def _refuse(self, row: int, position: int) -> NoReturn:
        sheet, record = self.layout.sheet, self.first_record + row
        cells = self.cells[position].slice(row, 1)
        cell = written_at(cells, 0)
        role = next((x for x in FIELD_ROLES if position in self.layout.roles[x]), "feature")
        place, column = sheet.place(record), f"column {sheet.label(position)}"
        [value] = as_numbers(cells, self.parser.decimal, STANDS_FOR_MISSING)
        is_mark = folded(cell) in STANDS_FOR_MISSING

        if not cell:
            advice = {
                "feature": f"Fill it in, or {sheet.ways_to_fill}.",
                "weight": 'Fill it in, or pass missing="drop" (--missing drop).',
            }.get(role, "Fill it in, or remove the line.")
            if role == "feature" and record == 0 and self.parser.needs_target:
                advice += f" If the whole column is empty, {sheet.ways_to_drop}."
            raise DataError(f"{place}: the cell in {column} is empty.\n{advice}")
        if np.isfinite(value):
            raise DataError(f"{place}: the weight {cell} in {column} is negative.\nFix the value.")
        advice = "Fix the value."
        if role == "target":
            outcome = "skip the row" if self.parser.needs_target else "leave it out of the score"
            advice = f"Fix the value, or empty the cell to {outcome}."
        written_as = "" if sheet.is_typed else decimal_advice(cell, self.parser.decimal)
        if is_mark:
            advice += f" If it stands for an empty cell, {sheet.ways_to_fill}."
        elif record == 0 and sheet.names is None and not written_as:
            advice += " If this line is a header, pass header=True (--header)."
        else:
            advice += written_as
            if role == "feature" and self.parser.needs_target:
                advice += f" If the column holds categories, {sheet.ways_to_categorise}."
        raise DataError(f'{place}: "{cell[:40]}" in {column} is not a number.\n{advice}')
