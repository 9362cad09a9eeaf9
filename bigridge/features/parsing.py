"""A table's rows, checked and parsed a batch at a time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bigridge.core import progress
from bigridge.core.errors import DataError
from bigridge.engine.pipeline import map_in_order
from bigridge.features.dates import LIKE_A_DATE, as_seconds
from bigridge.features.kinds import Kind
from bigridge.features.layout import Layout
from bigridge.features.levels import as_label_text, coded
from bigridge.features.options import FIELD_ROLES
from bigridge.formats.tables.cells import STANDS_FOR_MISSING, as_text, is_blank, trimmed
from bigridge.formats.tables.table import Batch, Cell, folded

_MOST_LISTED = 200


class Part(NamedTuple):
    """The rows of a batch that are kept. NaN stands for an empty cell."""

    numbers: np.ndarray  # (rows, number columns)
    others: list[Any]  # the other features by kind: coded levels, then seconds, then text
    targets: np.ndarray  # (rows, targets), which may be none
    labels: np.ndarray | None  # if the target is text. It is then 0 or NaN in `targets`.
    offsets: np.ndarray | None
    weights: np.ndarray | None
    ids: pa.Array | None
    groups: pa.Array | None
    is_kept: np.ndarray  # for each row of the batch
    without_target: int  # of the rows that are not kept


class NotADateError(Exception):
    """In a column that was guessed to hold dates. It holds the feature and a message."""


class _EmptyCellError(Exception):
    """Its argument is the first such cell among the numbers."""


@dataclass(frozen=True)
class Parser:
    layouts: list[Layout]
    kinds: np.ndarray  # of each feature
    may_be_other: np.ndarray  # whether a feature's kind is only a guess
    has_labels: bool
    missing: str | None
    date_format: str | None
    needs_target: bool  # False for new data, whose rows are predicted with or without one
    threads: int

    def features_of(self, kind: Kind) -> list[int]:
        return np.flatnonzero(self.kinds == kind).tolist()

    def names(self, kind: Kind) -> list[str]:
        first = self.layouts[0]
        return first.names([first.features[k] for k in self.features_of(kind)])

    def parts(self, phase: str, n_rows: int | None = None) -> Iterator[Part]:
        done = 0
        try:
            for part in map_in_order(self._parse, self._batches(), self.threads):
                done += part.is_kept.size
                progress.report(phase, n_rows and done / n_rows, f"{done:,} rows")
                yield part
        except _EmptyCellError as error:
            raise self._empty_cells(*error.args) from None

    def _batches(self) -> Iterator[tuple[Layout, Batch]]:
        for layout in self.layouts:
            positions = set(layout.features).union(*(layout.roles[role] for role in FIELD_ROLES))
            yield from ((layout, batch) for batch in layout.table.batches(sorted(positions)))

    def _parse(self, item: tuple[Layout, Batch]) -> Part:
        layout, batch = item
        roles, marks = layout.roles, STANDS_FOR_MISSING if self.missing else ()
        targets, labels = self._targets(batch, roles["target"])
        has_target = ~np.isnan(targets).any(axis=1)
        is_kept = has_target | (not self.needs_target)
        without_target = int((~is_kept).sum())

        numbers = self._numbers(layout, batch, is_kept)
        weights = batch.numbers(roles["weight"], marks)
        if not self.needs_target:
            weights[np.isnan(weights) & ~(has_target[:, None] & bool(roles["target"]))] = 0
        if self.missing == "drop":
            is_kept &= ~(np.isnan(numbers).any(axis=1) | np.isnan(weights).any(axis=1))
        _check_weights(batch, roles["weight"], weights, is_kept)
        offsets = batch.numbers(roles["offset"])
        if cell := batch.first(~np.isfinite(offsets) & is_kept[:, None], roles["offset"]):
            advice = f"Give every row an offset.{cell.why_no_number()}"
            raise DataError(f"{cell.is_not('a finite number')}\n{advice}")
        if roles["group"] and self.needs_target:
            is_empty = is_blank(as_text(batch.cells[roles["group"][0]])) & is_kept
            if cell := batch.first(is_empty[:, None], roles["group"]):
                raise DataError(f"{cell.is_empty()}\nFill it in, or remove the line.")

        keeps_all = is_kept.all()
        rows = slice(None) if keeps_all else is_kept

        def text(j: int) -> pa.Array:
            return as_text(batch.cells[j] if keeps_all else batch.cells[j].filter(is_kept))

        categories, dates, texts = map(self.features_of, (Kind.CATEGORY, Kind.DATE, Kind.TEXT))
        others = [
            *(coded(text(layout.features[k])) for k in categories),
            *(self._seconds(batch, k, layout.features[k], is_kept)[rows] for k in dates),
            *(text(layout.features[k]).fill_null("") for k in texts),
        ]
        return Part(
            numbers[rows],
            others,
            targets[rows],
            None if labels is None else labels[rows],
            offsets[rows, 0] if roles["offset"] else None,
            weights[rows, 0] if roles["weight"] else None,
            text(roles["id"][0]).fill_null("") if roles["id"] else None,
            trimmed(text(roles["group"][0])) if roles["group"] else None,
            is_kept,
            without_target,
        )

    def _targets(self, batch: Batch, positions: list[int]) -> tuple[np.ndarray, np.ndarray | None]:
        if self.has_labels and positions:
            labels = as_label_text(batch.cells[positions[0]])
            return np.where(labels == "", np.nan, 0)[:, None], labels
        # A target is only scored in new data, where a mark such as ? often holds its place.
        has_marks = self.missing or not self.needs_target
        targets = batch.numbers(positions, STANDS_FOR_MISSING if has_marks else ())
        if cell := batch.first(np.isinf(targets), positions):
            outcome = "skip the row" if self.needs_target else "leave it out of the score"
            advice = f" If the column holds labels, {batch.table.remedies['categorical']}."
            raise _not_a_number(
                cell, f"Fix the value, or empty the cell to {outcome}.", advice * self.needs_target
            )
        return targets, None

    def _numbers(self, layout: Layout, batch: Batch, is_kept: np.ndarray) -> np.ndarray:
        positions = [layout.features[k] for k in self.features_of(Kind.NUMBER)]
        numbers, remedies = batch.numbers(positions, STANDS_FOR_MISSING), batch.table.remedies
        if cell := batch.first(np.isinf(numbers) & is_kept[:, None], positions):
            if self.needs_target and re.match(LIKE_A_DATE, cell.text, re.IGNORECASE):
                advice = f"If the column holds dates, {remedies['date format']}."
                raise DataError(f"{cell.is_not('a number')}\n{advice}")
            advice = f" If the column holds categories, {remedies['categorical']}."
            raise _not_a_number(cell, "Fix the value.", advice * self.needs_target)
        if not self.missing and (
            cell := batch.first(np.isnan(numbers) & is_kept[:, None], positions)
        ):
            raise _EmptyCellError(cell)
        return numbers

    def _seconds(
        self, batch: Batch, feature: int, position: int, is_kept: np.ndarray
    ) -> np.ndarray:
        seconds = as_seconds(batch.cells[position], self.date_format)
        if cell := batch.first((np.isinf(seconds) & is_kept)[:, None], [position]):
            order = f'the format "{self.date_format}"' if self.date_format else "ISO's order"
            problem = cell.is_not(f"a valid date in {order}")
            if self.may_be_other[feature]:
                raise NotADateError(feature, problem)
            remedy = batch.table.remedies["date format"]
            raise DataError(f"{problem}\nFix the value or, to say how dates are written, {remedy}.")
        return seconds

    def _empty_cells(self, first: Cell) -> DataError:
        """It reads the table again, so that one refusal can name every such column."""
        lenient = replace(self, missing="zero")
        counts = sum(np.isnan(part.numbers).sum(axis=0) for part in lenient.parts("Reading"))
        columns = zip(self.names(Kind.NUMBER), np.ravel(counts), strict=True)
        listed = [f'"{name}" ({count:,})' for name, count in columns if count]
        if len(listed) > _MOST_LISTED:
            listed[_MOST_LISTED:] = [f"and {len(listed) - _MOST_LISTED:,} more"]
        remedies = first.table.remedies
        return DataError(
            f"{first.is_not('a number') if first.text else first.is_empty()}\n"
            f"Number columns with cells that are empty or say NA: {', '.join(listed)}.\n"
            f"Fill them in, or {remedies['missing']}."
            + f" If a column is of no use, {remedies['drop']}."
            * self.needs_target
        )


def _check_weights(
    batch: Batch, positions: list[int], weights: np.ndarray, is_kept: np.ndarray
) -> None:
    is_good = np.isfinite(weights) & (weights >= 0)
    if not (cell := batch.first(~is_good & is_kept[:, None], positions)):
        return
    weight = weights[cell.row - batch.rows.start, 0]
    if np.isnan(weight):
        raise DataError(f'{cell.is_empty()}\nFill it in, or pass missing="drop" (--missing drop).')
    if np.isinf(weight):
        raise _not_a_number(cell, "Fix the value.")
    raise DataError(
        f"{cell.table.place(cell.row)}: the weight {cell.text} in column "
        f"{cell.table.label(cell.position)} is negative.\nFix the value."
    )


def _not_a_number(cell: Cell, advice: str, more: str = "") -> DataError:
    if folded(cell.text) in STANDS_FOR_MISSING:
        advice += f" If it stands for an empty cell, {cell.table.remedies['missing']}."
    else:
        advice += cell.why_no_number() + more
    return DataError(f"{cell.is_not('a number')}\n{advice}")
