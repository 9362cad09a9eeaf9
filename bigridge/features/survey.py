"""The first scan of a table, which checks every row and tallies what its columns hold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigridge.core.memory import MemoryBudget
from bigridge.features.codes import MOST_TARGETS, as_scores, powers
from bigridge.features.crosses import tally_of_pairs
from bigridge.features.kinds import PADDED
from bigridge.features.parsing import Item, Parser, Part, RowCounts
from bigridge.features.tally import COPIES, Tally
from bigridge.formats.tables.cells import as_text, is_text, match
from bigridge.kernels.sums import add_columns


@dataclass
class Survey:
    """Of some rows. The arrays have a value for each number column."""

    rows: RowCounts
    sums: np.ndarray  # (2, columns), as `add_columns` keeps them
    gaps: np.ndarray
    is_whole: np.ndarray
    is_padded: np.ndarray  # with zeros
    tallies: dict[Any, Tally]  # by a column's name, by a pair of names, or None for the labels

    def add(self, other: "Survey") -> None:
        self.rows.add(other.rows)
        add_columns(np.asfortranarray(other.sums), self.sums)
        self.gaps += other.gaps
        self.is_whole &= other.is_whole
        self.is_padded |= other.is_padded
        # A column has no tally once it has shown a fraction.
        self.tallies = {key: x for key, x in self.tallies.items() if key in other.tallies}
        for key, tally in self.tallies.items():
            tally.add(other.tallies[key])

    @property
    def means(self) -> np.ndarray:
        totals = np.nan_to_num(self.sums).sum(axis=0)
        return totals / np.maximum(self.rows.kept - self.gaps, 1)


@dataclass(frozen=True)
class Surveyor:
    parser: Parser
    limits: dict[str, int | None]  # of the columns' tallies. Numbers that lack one are not tallied.
    splines: list[str]  # numbers that are tallied even if they have fractions
    dates: list[str]  # whose tallies, like those of numbers, have the target's powers
    pairs: list[tuple[str, str]]
    y: np.ndarray | None  # if the target is not in the table: a row of numbers for each row
    centre: np.ndarray  # of the targets, which keeps the digits of their powers

    def survey(self, name: str, budget: MemoryBudget) -> Survey:
        total = None
        for survey in self.parser.scan(self, budget, "Reading", added_entries=len(self.pairs)):
            if total is None:
                total = survey
            else:
                total.add(survey)
            size = sum(tally.size for tally in total.tallies.values())
            budget.require(COPIES * size, f"{name}: holding the levels so far")
            pa.default_memory_pool().release_unused()  # or it keeps what each merge has freed
        (total.rows if total else RowCounts()).check_has_rows(name)
        assert total is not None
        for tally in total.tallies.values():
            tally.finish()
        pa.default_memory_pool().release_unused()
        return total

    def __call__(self, item: Item) -> Survey:
        part, names = self.parser.parse(item), self.parser.numbers
        numbers, sums = np.asfortranarray(part.numbers), np.zeros((2, len(names)))
        add_columns(numbers, sums)
        is_known = ~np.isnan(numbers)
        is_whole = ((numbers == np.trunc(numbers)) | ~is_known).all(axis=0)
        is_padded = np.zeros(len(names), bool)

        positions = self.parser.layouts[item.layout].features
        weights, tallies = powers(self._targets(part, item)), dict[Any, Tally]()
        for k, name in enumerate(names):
            if name in self.limits and (is_whole[k] or name in self.splines):
                rows = slice(None) if is_known[:, k].all() else is_known[:, k]
                values = pa.array(numbers[rows, k] + 0.0)  # which makes −0 a 0
                tallies[name] = Tally(values, weights[rows], self.limits[name])
                is_padded[k] = _is_padded(item.batch.cells[positions[name]])
        texts = {name: as_text(cells).fill_null("") for name, cells in part.cells.items()}
        for name, text in texts.items():
            added = weights if name in self.dates else weights[:, :1]
            tallies[name] = Tally(text, added, self.limits[name])
        for name in {name for pair in self.pairs for name in pair} - texts.keys():
            if is_whole[k := names.index(name)]:
                texts[name] = as_text(pa.array(numbers[:, k]))
        for first, second in self.pairs:
            if first in texts and second in texts:
                tallies[first, second] = tally_of_pairs(texts[first], texts[second])
        if part.labels is not None:
            tallies[None] = Tally(part.labels, weights[:, :1])
        gaps = (~is_known).sum(axis=0)
        return Survey(RowCounts.of(part), sums, gaps, is_whole, is_padded & is_whole, tallies)

    def _targets(self, part: Part, item: Item) -> np.ndarray:
        if self.y is not None:
            rows = item.first_row + np.flatnonzero(part.is_kept)
            return self.y.take(rows, axis=0, mode="clip") - self.centre  # The caller counts them.
        if part.labels is not None:
            return as_scores(part.labels)
        return np.nan_to_num(part.targets[:, :MOST_TARGETS] - self.centre)  # A gap says nothing.


def _is_padded(cells: pa.Array) -> bool:
    if not is_text(cells):
        return False
    text = as_text(cells)
    may_be = pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1))
    return bool(pc.any(may_be).as_py() and match(text.filter(may_be).unique(), PADDED).any())
