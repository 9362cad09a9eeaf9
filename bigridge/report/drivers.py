"""What drives a linear model's prediction: by the table's own columns, and then within them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bigridge.core.family import Family
from bigridge.report.common import UNRECORDED, counted, percent, quoted, selects
from bigridge.report.effects import (
    Effects,
    column_names,
    groups_of,
    strongest,
)
from bigridge.report.page import Bar, Bars, Panel, Section, shown
from bigridge.report.regression import target_names
from bigridge.store.encoding import Group

DRIVERS = "What drives the prediction"
_COLUMNS, _LEVELS, _WORDS = 15, 10, 12  # that a panel lists
_OPENED_GROUPS, _OUTPUTS = 4, 6


def drivers_section(model: Any) -> Section:
    family = Family.of(model)
    count = family.n_scores
    panels = [
        panel
        for output in range(min(count, _OUTPUTS))
        for panel in _panels(Effects(model, output), _output_name(model, output))
    ]
    if not panels:
        advice = "No column is selected. A smaller α would select some."
        return Section(DRIVERS, advice if selects(model) else "No column has an effect.")
    if model._facts_.spreads is None:
        text = _without_spreads(model)
    else:
        text = (
            f"Bars measure changes in {_scale(model)}. Blue raises it, and orange lowers it. "
            "These are associations, which related columns share, and not causes."
        )
    if count > _OUTPUTS:
        outputs = "targets" if family.classes is None else "classes"
        text += f" The first {_OUTPUTS} of {count:,} {outputs} are shown."
    return Section(DRIVERS, text, panels)


def _without_spreads(model: Any) -> str:
    why, advice = UNRECORDED, "Fit the model again"
    if model._facts_.n_rows is not None:
        why = "as a fit that works in parts does not keep it"
        advice += ", with a higher memory limit,"
    return (
        f"The columns’ spread is unknown, {why}. So these are plain coefficients, and a rare level "
        f"or a column of small values can rank high without mattering much. {advice} to compare "
        "columns."
    )


def _scale(model: Any) -> str:
    family = Family.of(model)
    if family.classes is not None:
        whose = quoted(family.classes[1]) if family.n_scores == 1 else "a class"
        return f"the {'log-odds' if family.has_probabilities else 'score'} of {whose}"
    if family.has_probabilities:
        return "the log-odds"
    if family.link == "log":
        mean = "count" if family.power == 1 else "amount"
        return f"the logarithm of the expected {mean}, where 0.1 is about 10%"
    names = target_names(model)
    return f"the predicted {quoted(names[0])}" if len(names) == 1 else "the prediction"


def _output_name(model: Any, output: int) -> str:
    """For the end of a title. It is empty if there is only one."""
    if (family := Family.of(model)).n_scores == 1:
        return ""
    names = target_names(model) if family.classes is None else family.classes
    return f", for {quoted(names[output]) if len(names) else f'target {output}'}"


def _panels(effects: Effects, whose: str) -> Iterator[Panel]:
    model = effects.model
    groups = [] if model._facts_.spreads is None else groups_of(model)
    n_numbers = groups[0].run.start if groups else model._columns.count
    n_columns = n_numbers + len(groups)
    sized = sorted(((effects.size(group), group) for group in groups), key=lambda pair: -pair[0])
    groups = [group for size, group in sized if size]
    bars = _number_bars(effects, n_numbers)
    bars += [Bar(_title(model, x), size, _described(x), is_plain=True) for size, x in sized if size]
    bars = sorted(bars, key=lambda bar: -abs(bar.value))[:_COLUMNS]
    if bars and not (groups and n_columns == 1):
        title = "Largest coefficients" if model._facts_.spreads is None else "Strongest columns"
        note = _overview_note(model, len(bars), n_columns, bool(groups))
        yield Panel(title + whose, Bars(bars, diverge=not groups), note, is_wide=not whose)
    panels_of = {"text": _words, "spline": _curve}
    for group in [x for x in groups if x.kind != "gap"][: 1 if whose else _OPENED_GROUPS]:
        yield from panels_of.get(group.kind, _levels)(effects, group, whose)


def _title(model: Any, group: Group) -> str:
    """A column may have several bars."""
    are_more = {*model._columns.number_columns, *model._columns.encoding.date_columns}
    if group.kind == "category" and group.name in are_more:
        return f"{group.name}, as codes"
    return f"{group.name}, if missing" if group.kind == "gap" else group.name


def _overview_note(model: Any, n_shown: int, n_columns: int, has_groups: bool) -> str:
    note = f"The first {n_shown} of {n_columns:,}. " if n_shown < n_columns else ""
    if model._facts_.spreads is not None:
        note += "A number’s bar is its coefficient times its standard deviation, so units cancel."
    if has_groups:
        note += " A grey bar is the standard deviation of what all its levels, words or parts add."
    return note


def _number_bars(effects: Effects, n_numbers: int) -> list[Bar]:
    model, bars = effects.model, []
    for position, effect in strongest(effects.effects, slice(0, n_numbers), _COLUMNS):
        [name] = column_names(model, [position])
        [coefficient] = effects.coefficients(slice(position, position + 1))
        note = "" if model._facts_.spreads is None else f"{shown(coefficient)} per unit"
        bars.append(Bar(name, effect, note))
    return bars


def _described(group: Group) -> str:
    count = group.run.stop - group.run.start
    return {
        "gap": "a mark",
        "category": counted(count, "level"),
        "cross": counted(count, "pair"),
        "date": "a date, estimated",
        "spline": "a curve, estimated",
        "text": f"{counted(count, 'term')}, estimated",
    }[group.kind]


def _curve(effects: Effects, group: Group, whose: str) -> Iterator[Panel]:
    knots = effects.knots(group)
    heights = effects.curve(group, np.array(knots))
    bars = list(map(Bar, map(shown, knots), heights - heights[len(knots) // 2]))
    note = "At evenly spaced quantiles of the training rows, each against the middle one."
    yield Panel(f"Along {quoted(group.name)}{whose}", Bars(bars, diverge=True), note)


def _levels(effects: Effects, group: Group, whose: str) -> Iterator[Panel]:
    runs = effects.calendar(group) if group.kind == "date" else [group.run]
    levels = sorted(effects.strongest_levels(runs, _LEVELS), key=lambda level: -level.difference)
    names = _labels(effects.model, group, [level.position for level in levels])
    bars = [
        Bar(name, level.difference, f"{percent(level.share)} of rows")
        for name, level in zip(names, levels, strict=True)
    ]
    note = "Each against the average row."
    if len(levels) < (count := sum(run.stop - run.start for run in runs)):
        note = f"The {len(levels)} of {count:,} that matter most, against the average row."
    if group.kind == "date":
        first = slice(group.run.start, group.run.start + 1)
        for _, effect in strongest(effects.effects, first, 1):
            bars.append(Bar("trend", effect, f"{shown(effects.coefficients(first)[0])} per day"))
        note += " Times are in UTC." * (effects.model._columns.encoding.version == 1)
    if bars:
        yield Panel(f"Within {quoted(group.name)}{whose}", Bars(bars, diverge=True), note)


def _words(effects: Effects, group: Group, whose: str) -> Iterator[Panel]:
    """Words share a unit, and the penalty has shrunk the rare ones unless they were scaled."""
    read = effects.coefficients
    note = "Each one’s coefficient. A word counts for less in a longer text."
    if getattr(effects.model, "_scaling", True) not in (False, "numbers"):
        read, note = effects.effects, "Each one’s coefficient times its standard deviation."
    is_one_of_many = bool(whose) and Family.of(effects.model).classes is not None
    for sign, verb in ((1, "raise"), (-1, "lower"))[: 1 if is_one_of_many else 2]:
        if found := strongest(read, group.run, _WORDS, sign):
            positions, values = zip(*found, strict=True)
            bars = list(map(Bar, _labels(effects.model, group, positions), values))
            yield Panel(f"Words in {quoted(group.name)} that {verb} it{whose}", Bars(bars), note)


def _labels(model: Any, group: Group, positions: Any) -> list[str]:
    """Without the column's name, and the sign that follows it."""
    start = 0 if group.kind == "cross" else len(group.name) + 1
    return [str(name)[start:] for name in column_names(model, positions)]
