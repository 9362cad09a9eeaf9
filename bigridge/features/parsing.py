"""A table's rows, checked and parsed a batch at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigridge.core import progress
from bigridge.core.errors import DataError
from bigridge.core.limits import NO_EXPOSURE, check_shape
from bigridge.core.memory import MemoryBudget
from bigridge.features.layout import Layout
from bigridge.features.levels import as_labels
from bigridge.features.numbers import Spelling, are_numbers, numbers_in
from bigridge.features.options import FIELD_ROLES
from bigridge.features.text import LONGEST_WORD, have_long_words
from bigridge.formats.tables.cells import (
    as_id_text,
    as_integers,
    as_mask,
    as_text,
    is_blank,
    trimmed,
)
from bigridge.formats.tables.dates import is_date
from bigridge.formats.tables.scanning import map_batches
from bigridge.formats.tables.table import Batch, Cell

Result = TypeVar("Result")
_BYTES_PER_ENTRY = 32


class Item(NamedTuple):
    layout: int  # its table's number
    first_row: int  # in all of the tables
    batch: Batch


class Part(NamedTuple):
    """The rows of a batch that are kept. NaN stands for a gap."""

    numbers: np.ndarray  # (rows, number columns)
    cells: dict[str, pa.Array]  # of the other columns
    targets: np.ndarray  # (rows, targets), which may be none
    labels: pa.Array | None  # if the target is text. It is then 0 or NaN in `targets`.
    offsets: np.ndarray | None
    exposures: np.ndarray | None
    weights: np.ndarray | None
    ids: pa.Array | None
    groups: pa.Array | None
    is_kept: np.ndarray  # for each row of the batch
    without_target: int  # of the rows that are not kept


@dataclass
class RowCounts:
    read: int = 0
    kept: int = 0
    with_target: int = 0
    without_target: int = 0  # and so not kept
    empty_cells: int = 0
    has_text: list[str] = field(default_factory=list)  # of ids and groups: not all are integers

    @classmethod
    def of(cls, part: Part) -> "RowCounts":
        with_target = int((~np.isnan(part.targets).all(axis=1)).sum())
        labels = {"ids": part.ids, "groups": part.groups}
        has_text = [name for name, x in labels.items() if x is not None and as_integers(x) is None]
        rows = part.is_kept.size, len(part.numbers), with_target, part.without_target
        return cls(*rows, int(np.isnan(part.numbers).sum()), has_text)

    def add(self, other: "RowCounts") -> None:
        self.read += other.read
        self.kept += other.kept
        self.with_target += other.with_target
        self.without_target += other.without_target
        self.empty_cells += other.empty_cells
        self.has_text = sorted({*self.has_text, *other.has_text})

    @property
    def incomplete(self) -> int:
        """The rows that were dropped for an empty number cell."""
        return self.read - self.kept - self.without_target

    def check_has_rows(self, name: str) -> None:
        if self.kept == 0 and self.read:
            raise DataError(
                f"{name} has no rows left: {self.without_target:,} have no target, and "
                f"{self.incomplete:,} have an empty number cell.\nChoose another target= "
                "(--target), or leave out an empty column with drop= (--drop)."
            )
        check_shape((self.kept, 1), name)


@dataclass(frozen=True)
class Parser:
    layouts: list[Layout]
    numbers: list[str]
    others: list[str]
    texts: list[str]  # among the others
    spellings: dict[str, Spelling]
    has_labels: bool
    keeps_na: bool  # as a label
    missing: str | None  # None refuses a gap.
    is_training: bool  # New data's rows are predicted with or without a target.

    def scan(
        self,
        function: Callable[[Item], Result],
        budget: MemoryBudget,
        phase: str,
        n_rows: int | None = None,
        added_entries: int = 0,
    ) -> Iterator[Result]:
        """One reading of the table, in order, for a function that adds so many entries to a row."""

        def items() -> Iterator[Item]:
            done, step = 0, max(1, budget.block_bytes // (1 + _BYTES_PER_ENTRY * added_entries))
            for number, layout in enumerate(self.layouts):
                positions = {layout.features[name] for name in (*self.numbers, *self.others)}
                positions.update(*(layout.roles[role] for role in FIELD_ROLES))
                for batch in layout.table.batches(sorted(positions)):
                    for some in _cut(batch, step):
                        yield Item(number, done, some)
                        done += len(some.rows)
                    progress.report(phase, n_rows and done / n_rows, f"{done:,} rows")

        return map_batches(function, items(), budget)

    def count(self, item: Item) -> RowCounts:
        return RowCounts.of(self.parse(item))

    def parse(self, item: Item) -> Part:
        layout, batch = self.layouts[item.layout], item.batch
        roles = layout.roles
        targets, labels = self._targets(layout, batch)
        has_target = ~np.isnan(targets).all(axis=1) | (not roles["target"])
        is_kept = has_target | (not self.is_training)
        without_target = int((~is_kept).sum())

        numbers = self._features(layout, batch, is_kept)
        weights = self._read(batch, layout.number_fields("weight"))
        if not self.is_training:
            weights[np.isnan(weights) & ~(has_target[:, None] & bool(roles["target"]))] = 0
        if self.missing == "drop":
            is_kept &= ~(np.isnan(numbers).any(axis=1) | np.isnan(weights).any(axis=1))
        _check_weights(batch, roles["weight"], weights, is_kept)
        offsets = self._read(batch, layout.number_fields("offset"))
        if cell := batch.first(~np.isfinite(offsets) & is_kept[:, None], roles["offset"]):
            raise DataError(f"{cell.is_not('a finite number')}\nGive every row an offset.")
        exposures = self._read(batch, layout.number_fields("exposure"))
        is_exposed = np.isfinite(exposures) & (exposures > 0)
        if cell := batch.first(~is_exposed & is_kept[:, None], roles["exposure"]):
            raise DataError(f"{cell.is_not('an exposure above 0')}\n{NO_EXPOSURE}")
        if roles["group"] and self.is_training:
            is_empty = is_blank(as_text(batch.cells[roles["group"][0]])) & is_kept
            if cell := batch.first(is_empty[:, None], roles["group"]):
                raise DataError(f"{cell.is_empty()}\nFill it in, or remove the line.")
        for name in self.texts:
            _check_words(batch, layout.features[name])

        keeps_all = is_kept.all()
        rows = slice(None) if keeps_all else is_kept

        def kept(cells: pa.Array) -> pa.Array:
            cells = cells if is_date(cells) else as_text(cells)
            return cells if keeps_all else cells.filter(is_kept)

        def text(role: str) -> pa.Array:
            return as_id_text(kept(batch.cells[roles[role][0]]))

        return Part(
            numbers[rows],
            {name: kept(batch.cells[layout.features[name]]) for name in self.others},
            targets[rows],
            None if labels is None else kept(labels),
            offsets[rows, 0] if roles["offset"] else None,
            exposures[rows, 0] if roles["exposure"] else None,
            weights[rows, 0] if roles["weight"] else None,
            text("id").fill_null("") if roles["id"] else None,
            trimmed(text("group")) if roles["group"] else None,
            is_kept,
            without_target,
        )

    def _read(self, batch: Batch, columns: dict[str, int]) -> np.ndarray:
        spellings = [self.spellings.get(name, Spelling()) for name in columns]
        return numbers_in(batch, list(columns.values()), spellings)

    def _targets(self, layout: Layout, batch: Batch) -> tuple[np.ndarray, pa.Array | None]:
        positions = layout.roles["target"]
        if self.has_labels and positions:
            labels = as_labels(batch.cells[positions[0]], keeps_na=self.keeps_na)
            return np.where(as_mask(pc.equal(labels, "")), np.nan, 0)[:, None], labels
        targets = self._read(batch, layout.number_fields("target"))
        if cell := batch.first(np.isinf(targets), positions):
            outcome = "skip the row" if self.is_training else "leave it out of the score"
            advice = f"Fix the value, or empty the cell to {outcome}."
            raise self._not_a_number(cell, advice, "labels")
        return targets, None

    def _features(self, layout: Layout, batch: Batch, is_kept: np.ndarray) -> np.ndarray:
        columns = {name: layout.features[name] for name in self.numbers}
        numbers, positions = self._read(batch, columns), list(columns.values())
        if cell := batch.first(np.isinf(numbers) & is_kept[:, None], positions):
            raise self._not_a_number(cell, "Fix the value.", "categories")
        if not self.missing and (cell := batch.first(np.isnan(numbers), positions)):
            raise DataError(
                f"{cell.is_not('a number') if cell.text else cell.is_empty()}\nThe training "
                f"data was a matrix, so no mean is known: {cell.table.remedies['missing']}."
            )
        return numbers

    def _not_a_number(self, cell: Cell, advice: str, other_kind: str) -> DataError:
        if are_numbers(pa.array([cell.text]))[0] and any(map(str.isdigit, cell.text)):
            advice += " A column's numbers need one unit, and one decimal mark (--decimal)."
        if self.is_training:
            advice += f" If the column holds {other_kind}, {cell.table.remedies['categorical']}."
        return DataError(f"{cell.is_not('a number')}\n{advice}")


def _cut(batch: Batch, step: int) -> Iterator[Batch]:
    if len(batch.rows) <= step:
        yield batch
        return
    for rows in (slice(start, start + step) for start in range(0, len(batch.rows), step)):
        yield Batch(batch.table, batch.rows[rows], {j: x[rows] for j, x in batch.cells.items()})


def _check_words(batch: Batch, position: int) -> None:
    if cell := batch.first(have_long_words(as_text(batch.cells[position]))[:, None], [position]):
        raise DataError(
            f"{cell.is_not('text')}\nIt has a word of over {LONGEST_WORD:,} bytes. Remove that, or "
            f"{cell.table.remedies['drop']}."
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
        raise DataError(f"{cell.is_not('a number')}\nFix the value.")
    raise DataError(
        f"{cell.table.place(cell.row)}: the weight {cell.text} in column "
        f"{cell.table.label(cell.position)} is negative.\nFix the value."
    )
