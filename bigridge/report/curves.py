"""The effect of each number that has splines, as a curve."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from bigridge.report.common import quoted
from bigridge.report.effects import Effects, groups_of
from bigridge.report.page import Figure, Panel, Section, Table, shown
from bigridge.report.plots import plot_splines
from bigridge.store.encoding import Group

_MOST_CURVES = 48
_POINTS_A_SPAN = 16


def curves_section(
    model: Any, outputs: Sequence[int], names: Sequence[object], scale: str
) -> Iterator[Section]:
    """Each of the `outputs` has a line, and one of the `names` if there are several."""
    effects = [Effects(model, output) for output in outputs]
    splines = [group for group in groups_of(model) if group.kind == "spline"]
    sizes = {group.name: max(x.size(group) for x in effects) for group in splines}
    splines = sorted((x for x in splines if sizes[x.name]), key=lambda x: -sizes[x.name])
    text = (
        f"Each curve is what a number adds to {scale}, against the average row. The strongest come "
        "first. Dots are at quantiles of the training rows, so a long stretch between two rests on "
        "scattered values. Past its ends a curve is flat."
    )
    if len(splines) > _MOST_CURVES:
        text += f" These are {_MOST_CURVES} of {len(splines):,}."
    if splines:
        panels = [_panel(effects, names, group) for group in splines[:_MOST_CURVES]]
        yield Section("How each number acts", text, panels, is_gallery=True)


def _panel(effects: list[Effects], names: Sequence[object], spline: Group) -> Panel:
    knots = effects[0].knots(spline)
    places = np.linspace(0, len(knots) - 1, (len(knots) - 1) * _POINTS_A_SPAN + 1)
    values = np.interp(places, range(len(knots)), knots)
    heights = np.array(
        [x.curve(spline, values) - x.curve_over_rows(spline).mean() for x in effects]
    )
    rows = list(zip(map(shown, knots), *heights[:, ::_POINTS_A_SPAN], strict=True))
    table = Table(["value", *(map(quoted, names) if names else ["effect"])], rows)
    figure = Figure(partial(plot_splines, values, heights, _POINTS_A_SPAN), names, table)
    return Panel(f"Along {quoted(spline.name)}", figure)
