"""From the survey of a table to its features: their names, and the `Encoding` that makes them."""

import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigridge.core.errors import DataError
from bigridge.core.limits import check_shape
from bigridge.core.memory import MemoryBudget
from bigridge.features.codes import act_as_codes
from bigridge.features.crosses import Cross
from bigridge.features.dates import Calendar, as_levels, date_names
from bigridge.features.head import Head, find_order
from bigridge.features.kinds import Kind, is_unique, numbers_the_rows
from bigridge.features.levels import READ_AS_NAN, LevelIndex, bytes_for_levels, levels_of, named
from bigridge.features.numbers import Spelling, are_gaps
from bigridge.features.options import KIND_ROLES, TableOptions
from bigridge.features.splines import FEWEST_VALUES, knots_of, percentiles_of, spline_names
from bigridge.features.survey import Survey, Surveyor
from bigridge.features.tally import Tally, grouped
from bigridge.features.text import BYTES_TO_LEARN, Terms, learn_terms
from bigridge.formats.tables.cells import as_mask, as_text, is_blank, match
from bigridge.store.arrays import TEXT
from bigridge.store.encoding import Encoding

_ROWS_THAT_SHARE = 3  # a time, on average, before it may have an effect of its own
_MOST_CLASSES = 10_000  # that are remembered


class Schema:
    """Each `_add` method decides what one column gives, and notes it under the column's name."""

    def __init__(
        self,
        surveyor: Surveyor,
        survey: Survey,
        kinds: dict[str, Kind],
        options: TableOptions,
        name: str,
        budget: MemoryBudget,
    ) -> None:
        self._surveyor, self._survey, self._kinds = surveyor, survey, kinds
        self._options, self._name, self._budget = options, name, budget
        self._layouts = surveyor.parser.layouts
        self._first = first = self._layouts[0]
        roles = (*KIND_ROLES, "splines", "cross")
        self._is_named = {name for role in roles for name in first.names(role)}
        self._crossed = first.names("cross")

        self._means: dict[str, float] = {}
        self._gaps: list[str] = []
        self._levels: dict[str, pa.Array] = {}
        self._gap_levels: dict[str, str] = {}
        self._calendars: dict[str, Calendar] = {}
        self._dates: dict[str, tuple[np.ndarray, int]] = {}  # the features' names, and the origin
        self._knots: dict[str, list[float]] = {}
        self._percentiles: dict[str, list[float]] = {}
        self._terms: dict[str, Terms] = {}
        self._left_out: dict[str, str] = {}

    def build(self, head: Head) -> tuple[np.ndarray, np.ndarray | None, Encoding]:
        """The features' names, the weights of any words, and the encoding."""
        survey, first = self._survey, self._first
        numbers = zip(self._surveyor.parser.numbers, survey.means, survey.gaps, strict=True)
        for name, mean, n_gaps in numbers:
            self._add_number(name, mean, n_gaps)
        add = {
            Kind.CATEGORY: self._add_category,
            Kind.DATE: self._add_date,
            Kind.TEXT: self._add_text,
        }
        for name in self._surveyor.parser.others:
            add.get(self._kinds[name], self._add_empty)(name, survey.tallies[name])
        self._check()

        levels = {name: self._levels[name] for name in self._kinds if name in self._levels}
        crosses = self._crosses()
        texts = [*levels.values(), *crosses.values()]
        count = sum(map(len, texts))
        text_bytes = sum(len(x) * len(name) for name, x in levels.items())
        needed = bytes_for_levels(count, text_bytes + sum(x.nbytes - 8 * len(x) for x in texts))
        self._budget.require(needed, f"{self._name}: holding {count:,} levels")
        plain = [name for name in self._means if name not in self._knots]
        runs = [
            plain,
            [f"{name}:missing" for name in self._gaps],
            *(named(f"{name}=", its_levels) for name, its_levels in levels.items()),
            *(named("", names) for names in crosses.values()),
            *(names for names, _ in self._dates.values()),
            *(spline_names(name, knots) for name, knots in self._knots.items()),
            *(named(f"{name}:", terms.terms) for name, terms in self._terms.items()),
        ]
        names = np.concatenate([np.asarray(run, TEXT) for run in runs])
        if not names.size:
            raise self._no_features()
        check_shape((survey.rows.kept, names.size), self._name)

        spellings = self._surveyor.parser.spellings
        encoding = Encoding(
            len(plain),
            means=[self._means[name] for name in (*plain, *self._knots)],
            gap_columns=self._gaps,
            text_columns=list(levels),
            level_counts=list(map(len, levels.values())),
            crosses=list(map(list, crosses)),
            cross_counts=list(map(len, crosses.values())),
            date_columns=list(self._dates),
            date_counts=[len(names) for names, _ in self._dates.values()],
            date_origins=[origin for _, origin in self._dates.values()],
            spline_columns=list(self._knots),
            spline_knots=list(self._knots.values()),
            spline_percentiles=list(self._percentiles.values()),
            word_columns=list(self._terms),
            word_counts=[len(terms.terms) for terms in self._terms.values()],
            inputs=[name for name in self._kinds if self._is_input(name)],
            left_out=self._left_out,
            spellings={name: list(x) for name, x in spellings.items() if x != Spelling()},
            calendars={name: list(calendar) for name, calendar in self._calendars.items()},
            gap_levels=self._gap_levels,
            classes=self._classes(),
            headerless_width=None if first.table.has_header else first.table.width,
            version=2,
            **self._time(head),
            **first.field_names(),
            **self._options.to_remember(),
        )
        weights = [terms.weights for terms in self._terms.values()]
        return names, np.concatenate(weights) if sum(map(len, weights)) else None, encoding

    def _add_number(self, name: str, mean: float, n_gaps: int) -> None:
        survey = self._survey
        if name in self._first.unused:
            return
        if (tally := survey.tallies.get(name)) is not None and len(tally.values):
            values = tally.values.to_numpy()
            is_whole = not (values % 1).any()
            is_open = is_whole and name not in self._is_named
            if is_open and tally.counts.max() == 1 and not n_gaps and len(self._kinds) > 1:
                is_first = name == next(iter(self._kinds))
                if numbers_the_rows(name, values, survey.rows.kept, is_first):
                    self._left_out[name] = "line numbers"
                    return
            is_code = is_open and not tally.is_sampled and act_as_codes(values, tally.sums)
            if is_code or (is_whole and name in self._crossed):
                self._levels[name] = as_text(tally.values).cast(pa.large_string())
            if name in self._surveyor.splines:
                self._add_splines(name, values, tally.counts)
        self._means[name] = float(mean)
        if n_gaps and self._options.missing != "zero":
            self._gaps.append(name)

    def _add_splines(self, name: str, values: np.ndarray, counts: np.ndarray) -> None:
        if values.size >= (FEWEST_VALUES if "splines" in self._options.for_all else 2):
            self._knots[name] = knots_of(values, counts)
            self._percentiles[name] = percentiles_of(values, counts)

    def _add_category(self, name: str, tally: Tally) -> None:
        if tally.is_sampled:  # The plan allows that only if the sample is unique.
            self._left_out[name] = "unique"
            return
        is_exact = name in self._first.names("categorical")
        levels, counts = levels_of(tally.values, tally.counts, is_exact=is_exact)
        is_value = ~are_gaps(levels)
        if name not in self._is_named and is_unique(counts[is_value]):
            self._left_out[name] = "unique"
            return
        self._levels[name] = levels
        # pandas reads such a level as NaN. If training had no empty cell, one can only be that.
        like_nan = as_mask(pc.is_in(levels, pa.array(READ_AS_NAN, levels.type)))
        if like_nan.any() and not is_blank(tally.values).any():
            self._gap_levels[name] = levels[np.argmax(counts * like_nan)].as_py()
        if not (self._first.table.is_typed or is_exact) and match(levels, '^".*"$').any():
            warnings.warn(
                f"{self._first.heading_of(name)} has levels whose quotes are kept as text.\n"
                'If a space follows every comma, pass separator=", " (--separator).',
                stacklevel=1,
            )

    def _add_date(self, name: str, tally: Tally) -> None:
        is_filled, date_format = ~are_gaps(tally.values), self._options.date_format
        text, sums = tally.values.filter(is_filled), tally.sums[is_filled]
        if not len(text):
            return self._add_empty(name, tally)
        order = find_order(self._layouts, name, text, date_format)
        self._calendars[name] = calendar = Calendar.of(text, order, date_format)
        if name in self._first.unused:
            return None
        instants, clock = calendar.read(text, date_format)
        is_known = ~np.isnan(clock)
        instants, clock, sums = instants[is_known], clock[is_known], sums[is_known]
        counts = sums[:, 0].astype(np.int64)
        total = np.dot(instants.astype(np.int64).astype(object), counts.astype(object))
        self._dates[name] = date_names(name, clock), int(total) // max(1, int(counts.sum()))

        distinct, sums = grouped(pa.array(clock), sums)
        in_order = np.argsort(times := distinct.to_numpy())
        are_shared = counts.sum() >= _ROWS_THAT_SHARE * times.size and not tally.is_sampled
        if are_shared and act_as_codes(times[in_order], sums[in_order]):
            self._levels[name] = as_levels(times[in_order]).cast(pa.large_string())
        return None

    def _add_text(self, name: str, tally: Tally) -> None:
        needed = BYTES_TO_LEARN * tally.values.nbytes
        self._budget.require(needed, f"{self._first.heading_of(name)}: counting the words")
        self._terms[name] = learn_terms(tally.values, tally.counts)

    def _add_empty(self, name: str, tally: Tally) -> None:
        self._left_out[name] = "empty"

    def _crosses(self) -> dict[tuple[str, str], pa.Array]:
        """The names of each pair's features."""
        pairs = [pair for pair in self._surveyor.pairs if self._levels.keys() >= {*pair}]
        indexes = {
            name: LevelIndex(self._levels[name], is_lenient=True, gap=self._gap_levels.get(name))
            for name in {name for pair in pairs for name in pair}
        }
        crosses = {}
        for pair in pairs:
            cross = Cross(list(pair), [indexes[name] for name in pair])
            crosses[pair] = cross.learn(self._survey.tallies.pop(pair), self._options.min_count)
        return crosses

    def _classes(self) -> list[str]:
        if (tally := self._survey.tallies.get(None)) is None or len(tally.values) > _MOST_CLASSES:
            return []
        is_exact = self._surveyor.parser.keeps_na
        return levels_of(tally.values, tally.counts, is_exact=is_exact)[0].to_pylist()

    def _time(self, head: Head) -> dict[str, Any]:
        """As keywords of `Encoding`. The main date is the first by which the rows are sorted."""
        if given := self._first.names("time"):
            return {"time": given[0], "is_time_named": True}

        def rank(name: str) -> tuple[bool, int]:
            times = self._calendars[name].read(head[name], self._options.date_format).instants
            steps = np.diff(known := times[~np.isnan(times)])
            return bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all())), known.size

        return {"time": max(self._dates, key=rank, default=None)}

    def _is_input(self, name: str) -> bool:
        return name not in self._first.unused and not self._is_margin(name)

    def _is_margin(self, name: str) -> bool:
        return (
            self._first.table.is_unnamed(self._first.features[name]) and name not in self._is_named
        )

    def _check(self) -> None:
        """That each column can have the role that it was given."""
        first, remedies = self._first, self._first.table.remedies
        for name in filter(self._is_margin, set(self._kinds) - {*first.unused}):
            # Spreadsheets leave empty columns beside a table, and only those may have no name.
            if self._left_out.pop(name, None) != "empty":
                raise DataError(
                    f"{first.table.heading}: column {first.features[name]} has no name.\n"
                    f"Name it, or {remedies['drop unnamed'].format(first.features[name])}."
                )
        crossable = self._levels.keys() - self._calendars.keys()
        wanted = {
            "time": ("dates or numbers", {*self._calendars, *self._surveyor.parser.numbers}),
            "splines": ("numbers that vary", self._knots),
            "cross": ("categories or whole numbers", crossable),
        }
        for role, (what, fitting) in wanted.items():
            for name in first.names(role):
                if name not in fitting:
                    raise DataError(
                        f"{first.heading_of(name)} is given to {role}= (--{role}), which needs "
                        f"{what}.\nLeave it out, or say what the column holds."
                    )
        if self._options.date_format and not self._calendars:
            raise DataError(
                f"{first.table.name}: no column looks like dates, so date_format (--date-format) "
                f"has no use.\nIf one holds dates, {remedies['dates']}."
            )

    def _no_features(self) -> DataError:
        reasons = "".join(f' "{name}" is left out ({why}).' for name, why in self._left_out.items())
        return DataError(
            f"{self._name} has no column left to be a feature.{reasons}\n"
            f"If one holds free text, {self._first.table.remedies['text']}."
        )
