"""How much each feature, and each of a table's columns, moves a linear model's score.

A feature's effect is its coefficient times its standard deviation, which no change of units
alters. A column's is the standard deviation of the sum of its features' terms. The levels of a
category exclude each other, so that follows exactly from their shares. Words, and the parts of a
date, are taken as uncorrelated, which makes theirs an estimate.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bigridge.core.limits import FEWEST_TO_NAME
from bigridge.features.splines import spline_entries
from bigridge.report.common import quoted, selects
from bigridge.report.names import Phrase
from bigridge.store.encoding import Group

_COLUMNS_AT_ONCE = 2**18
_PARTS = {"category": "a level", "cross": "a pair", "date": "a part", "text": "a word"}


class Level(NamedTuple):
    position: int  # among the features
    difference: float  # of its coefficient from the mean over the rows
    share: float  # of the rows


@dataclass(frozen=True)
class Effects:
    """On one target or class. The coefficients are read a run at a time."""

    model: Any
    output: int

    def coefficients(self, run: slice) -> np.ndarray:
        coef = self.model.coef_
        return np.asarray(coef[run] if coef.ndim == 1 else coef[self.output, run])

    def effects(self, run: slice) -> np.ndarray:
        return self.model._facts_.effects(self.coefficients(run), run)

    def size(self, group: Group) -> float:
        if group.kind == "spline":
            return float(self.curve_over_rows(group).std())
        if group.kind in ("gap", "category", "cross"):
            return self._variance(group.run) ** 0.5
        if group.kind == "text":
            return self._squares(group.run) ** 0.5
        trend = self._squares(slice(group.run.start, group.run.start + 1))
        return (trend + sum(map(self._variance, self.calendar(group)))) ** 0.5

    def knots(self, spline: Group) -> list[float]:
        encoding = self.model._columns.encoding
        return encoding.spline_knots[encoding.spline_columns.index(spline.name)]

    def curve(self, spline: Group, values: np.ndarray) -> np.ndarray:
        """What a number's splines add together, at some of its values."""
        coefficients = self.coefficients(spline.run)
        entries = spline_entries(values, self.knots(spline))
        return np.sum([coefficients[places] * heights for places, heights in entries], axis=0)

    def curve_over_rows(self, spline: Group) -> np.ndarray:
        encoding = self.model._columns.encoding
        values = encoding.spline_percentiles[encoding.spline_columns.index(spline.name)]
        return self.curve(spline, np.array(values))

    def unselected(self, category: slice) -> tuple[int, Level]:
        """How many levels have a coefficient of 0, and those as one."""

        def is_zero(run: slice) -> np.ndarray:
            return self.coefficients(run) == 0

        share = _sum_over(category, lambda run: self._shares(run) * is_zero(run))
        return int(_sum_over(category, is_zero)), Level(-1, -self._mean(category), share)

    def strongest_levels(self, categories: list[slice], count: int) -> list[Level]:
        """A level that few rows have matters little, however far it is from the others."""
        found: list[Level] = []
        for category in categories:
            mean = self._mean(category)
            for run in runs_of(category.start, category.stop):
                differences, shares = self.coefficients(run) - mean, self._shares(run)
                is_shown = ~is_rare(self.model, run)
                if selects(self.model):
                    is_shown &= self.coefficients(run) != 0
                best = largest(shares * differences**2 * is_shown, count)
                found += map(Level, run.start + best, differences[best], shares[best])
        return sorted(found, key=lambda level: -level.share * level.difference**2)[:count]

    def _squares(self, features: slice) -> float:
        return _sum_over(features, lambda run: self.effects(run) ** 2)

    def _shares(self, run: slice) -> np.ndarray:
        facts = self.model._facts_
        # A level's variance is p(1 − p). This is the smaller root, in a form that keeps its digits.
        variances = facts.spreads[run] ** 2
        rarer = 2 * variances / (1 + np.sqrt(np.maximum(1 - 4 * variances, 0)))
        return np.where(facts.is_common[run], 1 - rarer, rarer)

    def _mean(self, category: slice) -> float:
        return _sum_over(category, lambda run: self._shares(run) * self.coefficients(run))

    def _variance(self, category: slice) -> float:
        mean = self._mean(category)
        of_levels = _sum_over(
            category, lambda run: self._shares(run) * (self.coefficients(run) - mean) ** 2
        )
        share_of_empty_cells = max(1 - _sum_over(category, self._shares), 0)
        return of_levels + share_of_empty_cells * mean**2

    def calendar(self, date: Group) -> list[slice]:
        """The runs of its months, weekdays and hours, which follow the trend."""
        first = date.run.start + 1
        parts = [
            name.rpartition("=")[0] for name in self.model._columns.names[first : date.run.stop]
        ]
        starts = {part: first + parts.index(part) for part in parts}
        return [slice(start, start + parts.count(part)) for part, start in starts.items()]


def groups_of(model: Any) -> list[Group]:
    return encoding.groups() if (encoding := model._columns.encoding) else []


def strongest(
    read: Callable[[slice], np.ndarray], run: slice, count: int, sign: int = 0
) -> list[tuple[int, float]]:
    """Positions and values, the largest first, of one sign or of both. Zeros are left out."""
    found: list[tuple[int, float]] = []
    for some in runs_of(run.start, run.stop):
        values = read(some)
        best = largest(sign * values if sign else np.abs(values), count)
        found += zip((some.start + best).tolist(), values[best].tolist(), strict=True)
    return sorted(found, key=lambda pair: -abs(pair[1]))[:count]


def _sum_over(features: slice, read: Callable[[slice], np.ndarray]) -> float:
    return sum(float(read(run).sum()) for run in runs_of(features.start, features.stop))


def runs_of(start: int, stop: int, step: int | None = None) -> Iterator[slice]:
    step = step or _COLUMNS_AT_ONCE
    return (slice(first, min(first + step, stop)) for first in range(start, stop, step))


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of so many positive values, the largest first."""
    positions = np.flatnonzero(values > 0)
    if positions.size > count:
        positions = np.sort(positions[np.argpartition(values[positions], -count)[-count:]])
    return positions[np.argsort(-values[positions], kind="stable")]


def is_rare(model: Any, features: slice | np.ndarray) -> np.ndarray:
    """For each feature, unless enough rows are known to have it for it to be named."""
    facts = model._facts_
    if facts.is_rare is not None:
        return np.asarray(facts.is_rare[features])
    if facts.spreads is None or facts.is_weighted:
        return np.full(np.r_[features].size, bool(groups_of(model)))
    # No level or word has a value above 1, so its sum of squares is at most its count.
    is_few = facts.n_rows * np.asarray(facts.spreads[features]) ** 2 <= FEWEST_TO_NAME - 1
    return is_few & bool(groups_of(model))


def column_names(model: Any, positions: Any) -> list[object]:
    """Their ids, their numbers in the file that they came from, or their positions."""
    columns, positions = model._columns, np.asarray(positions, int)
    numbered = [f"column {position + (columns.index_base or 0)}" for position in positions]
    if columns.index_base is not None or columns.names is None or not positions.size:
        return list(numbered)
    names = columns.names[positions].tolist()
    is_variant = positions < len(columns.variants or ())  # whose id is public, however rare it is
    for k in np.flatnonzero(is_rare(model, positions) & ~is_variant):
        if columns.encoding is None:  # It may be a word, or a level that the user encoded.
            names[k] = Phrase(f"{numbered[k]} (too rare to name)")
        for name, kind, run in groups_of(model):
            if kind in _PARTS and run.start <= positions[k] < run.stop:
                names[k] = Phrase(f"{_PARTS[kind]} of {quoted(name)}")
    return names
