"""From a training table to its `Columns`: a plan from the first rows, then a survey of them all.

A plan that the survey proves wrong is mended, and the survey is made again. That is rare: a column
was empty at first, showed its leading zeros late, or has more codes than a sample holds.
"""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pyarrow as pa

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.features.codes import MOST_TARGETS, act_as_codes
from bigridge.features.head import Head, find_spellings, labels_in, read_head
from bigridge.features.kinds import Kind, is_unique, kind_of
from bigridge.features.layout import Layout
from bigridge.features.numbers import Spelling, are_gaps, read_numbers
from bigridge.features.options import KIND_ROLES, TableOptions
from bigridge.features.parsing import Parser, RowCounts
from bigridge.features.schema import Schema
from bigridge.features.survey import Survey, Surveyor
from bigridge.features.tally import Tally
from bigridge.features.text import SAMPLE_BYTES
from bigridge.formats.tables.cells import as_text, is_blank, is_numeric, is_text
from bigridge.formats.tables.dates import is_date
from bigridge.formats.tables.frames import FrameTable
from bigridge.store.columns import Columns
from bigridge.store.encoding import Encoding

_BYTES_FOR_NUMBERS, _LEAST_BYTES = 2**24, 2**12  # of all the numbers' tallies, and of each
_BYTES_FOR_DATES = 2**23  # of each
_SHARE_FOR_IDS = 0.31  # of the workspace, which holds three copies and little else


@dataclass(frozen=True)
class Learnt:
    """What a checkpoint keeps of the first scan."""

    rows: RowCounts
    names: np.ndarray
    word_weights: np.ndarray | None
    encoding: Encoding
    labels: str | None

    @property
    def columns(self) -> Columns:
        columns = Columns.named(self.names, self.encoding)
        return replace(columns, labels=self.labels, word_weights=self.word_weights)


def learn(
    layouts: list[Layout],
    options: TableOptions,
    name: str,
    budget: MemoryBudget,
    y: np.ndarray | None = None,
) -> Learnt:
    """`y` has a row of numbers for each of the table's, if the targets are not in it."""
    if isinstance(table := layouts[0].table, FrameTable):
        table.refuse_totals()
    plan = _Plan(layouts, options, y, budget.free)
    survey = (surveyor := plan.surveyor()).survey(name, budget)
    while plan.mend(surveyor, survey):
        del survey
        survey = (surveyor := plan.surveyor()).survey(name, budget)
    schema = Schema(surveyor, survey, plan.kinds, options, name, budget)
    return Learnt(survey.rows, *schema.build(plan.head), plan.labels)


class _Plan:
    """Each column's kind, as far as it is known."""

    def __init__(
        self, layouts: list[Layout], options: TableOptions, y: np.ndarray | None, free_bytes: int
    ) -> None:
        self._layouts, self._options, self._y, self._free_bytes = layouts, options, y, free_bytes
        self.head: Head = read_head(layouts)
        self.labels = labels_in(layouts, self.head)
        self._declared = _declared(layouts)
        self._settled = set(self._declared)
        self._unsampled: set[str] = set()  # the columns of which every value must be tallied
        self.kinds = {
            name: self._declared.get(name) or self._judge_head(name) for name in layouts[0].features
        }

    def surveyor(self) -> Surveyor:
        first, options, kinds = self._layouts[0], self._options, self.kinds
        numbers = [name for name, kind in kinds.items() if kind is Kind.NUMBER]
        others = [name for name, kind in kinds.items() if kind is not Kind.NUMBER]
        fields = [name for name in first.columns if name not in kinds]
        if self.labels == "text":
            fields = [name for name in fields if name not in first.number_fields("target")]
        spelled = {name: self.head[name] for name in (*numbers, *fields)}
        spellings = find_spellings(self._layouts, spelled, options.decimal, {})
        keeps_na = not set(first.roles["target"]).isdisjoint(first.roles["categorical"])
        reading = self.labels == "text", keeps_na, options.missing, True
        parser = Parser(self._layouts, numbers, others, self._of(Kind.TEXT), spellings, *reading)

        splines = numbers if "splines" in options.for_all else first.names("splines")
        crossed = first.names("cross")
        unsaid = [name for name in numbers if name not in self._declared]
        limits = self._limits({*unsaid, *splines, *crossed}.intersection(numbers))
        limits |= dict.fromkeys({*self._unsampled, *crossed})

        pairs = list(dict.fromkeys(zip(crossed[::2], crossed[1::2], strict=True)))
        if "cross" in options.for_all:
            may_have_levels = {*unsaid, *self._of(Kind.CATEGORY), *self._of(Kind.EMPTY)}
            pairs = list(combinations((name for name in kinds if name in may_have_levels), 2))
        dates = self._of(Kind.DATE)
        return Surveyor(parser, limits, splines, dates, pairs, self._y, self._centre(spellings))

    def mend(self, surveyor: Surveyor, survey: Survey) -> bool:
        """Judges each column on all of its rows. Returns whether the survey must be made again."""
        tallies = survey.tallies
        padded = dict(zip(surveyor.parser.numbers, survey.is_padded, strict=True))
        wanting = [
            self._mend_number(name, tallies[name], padded[name])
            for name in (padded.keys() & tallies.keys()) - self._declared.keys()
        ]
        wanting += [self._mend_other(name, tallies[name]) for name in surveyor.parser.others]
        return any(wanting)

    def _mend_number(self, name: str, tally: Tally, is_padded: bool) -> bool:
        if is_padded:
            self.kinds[name] = Kind.CATEGORY
            self._settled.add(name)
            return True
        values = tally.values.to_numpy()
        if tally.is_sampled and not (values % 1).any() and act_as_codes(values, tally.sums):
            self._unsampled.add(name)
            return True
        return False

    def _mend_other(self, name: str, tally: Tally) -> bool:
        before = self.kinds[name]
        if name not in self._settled and not is_date(self.head[name]):
            self.kinds[name] = self._judge(name, tally.values, tally.counts)
            self._settled.add(name)
        kind = self.kinds[name]
        if kind is Kind.NUMBER:
            self.head[name] = tally.values.cast(pa.string())  # which shows how they are spelled
            return True
        if kind is not before:  # It may need a tally of another size.
            return tally.is_sampled or (kind is Kind.TEXT and tally.size > SAMPLE_BYTES)
        if kind is not Kind.CATEGORY or not tally.is_sampled:
            return False
        if is_unique(tally.counts[~are_gaps(tally.values)]):
            return False
        self._unsampled.add(name)
        return True

    def _limits(self, numbers: set[str]) -> dict[str, int | None]:
        """Of the tallies of these numbers, and of all other columns."""
        share = max(_LEAST_BYTES, _BYTES_FOR_NUMBERS // max(1, len(numbers)))
        of_kind = {Kind.DATE: _BYTES_FOR_DATES, Kind.TEXT: SAMPLE_BYTES, Kind.EMPTY: share}
        limits = {name: of_kind.get(x) for name, x in self.kinds.items() if x is not Kind.NUMBER}
        # A sample shows as well that a column is unique, which may be too large to hold.
        ids = [name for name in self._of(Kind.CATEGORY) if self._may_be_unique(name)]
        limits |= dict.fromkeys(ids, int(_SHARE_FOR_IDS * self._free_bytes / max(1, len(ids))))
        return limits | dict.fromkeys(numbers, share)

    def _of(self, kind: Kind) -> list[str]:
        return [name for name, its_kind in self.kinds.items() if its_kind is kind]

    def _may_be_unique(self, name: str) -> bool:
        if name in self._layouts[0].names("categorical"):
            return False
        text = as_text(self.head[name])
        return is_unique(text.filter(~are_gaps(text)).value_counts().field("counts").to_numpy())

    def _judge_head(self, name: str) -> Kind:
        cells, first = self.head[name], self._layouts[0]
        if not (is_text(cells) or is_numeric(cells) or is_date(cells)):
            remedies = first.table.remedies
            raise DataError(
                f"{first.heading_of(name)} holds {cells.type}, which is neither numbers, dates nor "
                f"text.\nTurn it into numbers, {remedies['drop']}, or {remedies['categorical']}."
            )
        if pa.types.is_decimal(cells.type) or pa.types.is_float16(cells.type):
            return Kind.NUMBER
        distinct, counts = cells.value_counts().flatten()
        return self._judge(name, distinct, counts.to_numpy())

    def _judge(self, name: str, cells: pa.Array, counts: np.ndarray) -> Kind:
        # A column that is empty at first has shown no type, and its tally is text.
        is_typed = all(x.table.is_typed for x in self._layouts) and len(self.head[name]) > 0
        if is_text(cells):
            is_filled = ~is_blank(cells)
            cells, counts = cells.filter(is_filled), counts[is_filled]
        return kind_of(cells, counts, is_typed, self._options.date_format)

    def _centre(self, spellings: dict[str, Spelling]) -> np.ndarray:
        """Each tested target's first value."""
        if self._y is not None:
            return self._y[0]
        firsts = []
        for name in list(self._layouts[0].number_fields("target"))[:MOST_TARGETS]:
            values = read_numbers(as_text(self.head[name][:100]), spellings.get(name, Spelling()))
            firsts.append(next(filter(np.isfinite, values), 0.0))
        return np.array(firsts)


def _declared(layouts: list[Layout]) -> dict[str, Kind]:
    """The kinds that the user, or else a category's type, gives."""
    kinds: dict[str, Kind] = {}
    for layout in layouts:
        typed = layout.table.categorical
        kinds |= {name: Kind.CATEGORY for name, j in layout.features.items() if j in typed}
    first = layouts[0]
    for role in KIND_ROLES:
        kinds |= {name: Kind(role) for name in first.names(role) if name in first.features}
    return kinds
