"""What drives a linear model's prediction: by the table's own columns, and then within them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bigridge.core.family import Family
from bigridge.core.limits import FEWEST_TO_NAME
from bigridge.report.classes import class_name, largest_outputs
from bigridge.report.common import UNRECORDED, counted, percent, quoted, selects, short
from bigridge.report.curves import curves_section
from bigridge.report.effects import Effects, column_names, groups_of, is_rare, strongest
from bigridge.report.names import Phrase
from bigridge.report.page import Bar, Bars, Panel, Section, shown
from bigridge.report.regression import target_names
from bigridge.store.encoding import Group

DRIVERS = "What drives the prediction"
_COLUMNS, _LEVELS, _WORDS = 15, 10, 12  # that a panel lists
_OPENED_GROUPS, _OUTPUTS = 4, 6


def drivers_sections(model: Any, *more: Panel) -> list[Section]:
    outputs, count = largest_outputs(model, _OUTPUTS), Family.of(model).n_scores
    names = [_output_name(model, output) for output in outputs] if count > 1 else []
    endings = [f", for {quoted(name)}" for name in names] or [""]
    panels = [
        panel
        for output, whose in zip(outputs, endings, strict=True)
        for panel in _panels(Effects(model, output), whose)
    ]
    curves = list(curves_section(model, outputs, names, _scale(model)))
    if not panels and not curves:
        advice = "No column is selected. A smaller α would select some."
        return [Section(DRIVERS, advice if selects(model) else "No column has an effect.", more)]
    if model._facts_.spreads is None:
        text = _without_spreads(model)
    else:
        text = (
            f"Bars measure changes in {_scale(model)}. Blue raises it, and orange lowers it. "
            "These are associations, which related columns share, and not causes."
        )
    if groups_of(model):
        text += f" No level or word is named unless {FEWEST_TO_NAME} rows are known to have it."
    if count > _OUTPUTS:
        which = "first" if getattr(model, "_class_counts_", None) is None else "largest"
        kind = "targets" if Family.of(model).classes is None else "classes"
        text += f" The {which} {_OUTPUTS} of {count:,} {kind} are shown."
    return [Section(DRIVERS, text, [*panels, *more]), *curves]


def _without_spreads(model: Any) -> str:
    why = UNRECORDED if model._facts_.n_rows is None else "as this model's fit did not keep it"
    return (
        f"The columns’ spread is unknown, {why}. So these are plain coefficients, and a rare level "
        f"or a column of small values can rank high without mattering much. Fit the model again "
        "to compare columns."
    )


def _scale(model: Any) -> str:
    family = Family.of(model)
    if family.classes is not None:
        whose = quoted(class_name(model, 1)) if family.n_scores == 1 else "a class"
        return f"the {'log-odds' if family.has_probabilities else 'score'} of {whose}"
    if family.has_probabilities:
        return "the log-odds"
    if family.link == "log":
        mean = "count" if family.power == 1 else "amount"
        return f"the logarithm of the expected {mean}, where 0.1 is about 10%"
    names = target_names(model)
    return f"the predicted {quoted(names[0])}" if len(names) == 1 else "the prediction"


def _output_name(model: Any, output: int) -> object:
    if Family.of(model).classes is not None:
        return class_name(model, output)
    return names[output] if (names := target_names(model)) else Phrase(f"target {output}")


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
    opened = [group for group in groups if group.kind not in ("gap", "spline")]
    for group in opened[: 1 if whose else _OPENED_GROUPS]:
        yield from (_words if group.kind == "text" else _levels)(effects, group, whose)


def _title(model: Any, group: Group) -> str:
    """A column may have several bars."""
    are_more = {*model._columns.number_columns, *model._columns.encoding.date_columns}
    if group.kind == "category" and group.name in are_more:
        return Phrase(f"{short(group.name)}, as codes")
    return Phrase(f"{short(group.name)}, if missing") if group.kind == "gap" else group.name


def _overview_note(model: Any, n_shown: int, n_columns: int, has_groups: bool) -> str:
    note = f"The {n_shown} longest of {n_columns:,} bars. " if n_shown < n_columns else ""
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
        "spline": "a curve",
        "text": f"{counted(count, 'term')}, estimated",
    }[group.kind]


def _levels(effects: Effects, group: Group, whose: str) -> Iterator[Panel]:
    model = effects.model
    runs = effects.calendar(group) if group.kind == "date" else [group.run]
    levels = sorted(effects.strongest_levels(runs, _LEVELS), key=lambda level: -level.difference)
    names = _labels(model, group, [level.position for level in levels])
    of_all = "of the weight" if model._facts_.is_weighted else "of rows"
    bars = [
        Bar(name, level.difference, f"{percent(level.share)} {of_all}")
        for name, level in zip(names, levels, strict=True)
    ]
    note = "Each against the average row."
    if len(levels) < (count := sum(run.stop - run.start for run in runs)):
        note = f"Those that matter most, {len(levels)} of {count:,}, against the average row."
    if group.kind == "date":
        first = slice(group.run.start, group.run.start + 1)
        for _, effect in strongest(effects.effects, first, 1):
            bars.append(Bar("trend", effect, f"{shown(effects.coefficients(first)[0])} per day"))
        note += " Times are in UTC." * (model._columns.encoding.version == 1)
    elif bars and selects(model):
        n_zeros, rest = effects.unselected(group.run)
        which = f"{counted(n_zeros, 'level')}, {percent(rest.share)} {of_all}"
        bars += [Bar(Phrase("not selected"), rest.difference, which, is_plain=True)] * (n_zeros > 0)
    if bars:
        yield Panel(f"Within {quoted(group.name)}{whose}", Bars(bars, diverge=True), note)


def _words(effects: Effects, group: Group, whose: str) -> Iterator[Panel]:
    """Words share a unit, and the penalty has shrunk the rare ones unless they were scaled."""
    read = effects.coefficients
    note = "Each one’s coefficient. A word counts for less in a longer text."
    if getattr(effects.model, "_scaling", True) not in (False, "numbers"):
        read, note = effects.effects, "Each one’s coefficient times its standard deviation."

    def if_named(run: slice) -> np.ndarray:
        return np.where(is_rare(effects.model, run), 0, read(run))

    is_one_of_many = bool(whose) and Family.of(effects.model).classes is not None
    for sign, verb in ((1, "raise"), (-1, "lower"))[: 1 if is_one_of_many else 2]:
        if found := strongest(if_named, group.run, _WORDS, sign):
            positions, values = zip(*found, strict=True)
            bars = list(map(Bar, _labels(effects.model, group, positions), values))
            yield Panel(f"Words in {quoted(group.name)} that {verb} it{whose}", Bars(bars), note)


def _labels(model: Any, group: Group, positions: Any) -> list[str]:
    """Without the column's name, and the sign that follows it."""
    start = 0 if group.kind == "cross" else len(group.name) + 1
    return [str(name)[start:] for name in column_names(model, positions)]
