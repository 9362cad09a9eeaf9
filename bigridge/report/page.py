"""A report's contents, and their rendering as one HTML file that needs nothing else.

All text is escaped as it is rendered, so any of it may hold users' names.
"""

import io
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from importlib.resources import files
from itertools import count

import jinja2
from markupsafe import Markup, escape

from bigridge.core.limits import FEWEST_TO_NAME
from bigridge.report.names import Phrase, legible, marked, with_names, with_plain_names
from bigridge.report.plots import COLOURS, shorten_ticks

_LONGEST_NAME = 100
_SIZE, _SMALL_SIZE = (4.4, 3.3), (3.2, 2.1)  # inches, so that the labels can be read on a phone
_PLOT_STYLE = {
    "axes.edgecolor": "#aab1bb",
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.labelcolor": "#59626e",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.axisbelow": True,
    "font.size": 10.5,
    "grid.color": "#eceff3",
    "legend.edgecolor": "none",
    "legend.framealpha": 0.9,
    "svg.fonttype": "none",
    "xtick.color": "#59626e",
    "ytick.color": "#59626e",
}


class Share(float):
    """It is shown as a percentage."""


@dataclass(frozen=True)
class Table:
    """Each row is a name followed by numbers, or by text."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Bar:
    name: object
    value: float
    note: str = ""
    is_plain: bool = False  # whether it is grey, as a baseline or a size without a sign is


@dataclass(frozen=True)
class Bars:
    bars: Sequence[Bar]
    diverge: bool = False  # whether negative ones go to the left


@dataclass(frozen=True)
class Figure:
    draw: Callable[..., object]  # on the axes that it is given as `ax`
    key: Sequence[object] = ()  # the names of its lines
    values: Table | None = None  # shown on a click


@dataclass(frozen=True)
class Panel:
    title: str
    content: Table | Bars | Figure | str | dict[str, object]
    note: str = ""
    is_wide: bool = False


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    panels: Sequence[Panel] = ()
    is_gallery: bool = False  # of small figures, which are read row by row


@dataclass(frozen=True)
class Answer:
    """A card on the first screen."""

    question: str
    headline: str
    text: str
    bars: Panel | None = None
    command: str = ""


class Level(IntEnum):
    GOOD = 0
    CARE = 1
    BAD = 2


@dataclass(frozen=True)
class Check:
    """A reason to trust the fit, or not to."""

    level: Level
    text: str


@dataclass(frozen=True)
class Page:
    kind: str
    title: str
    summary: str
    scores: Sequence[Answer]
    setting: Answer
    checks: Sequence[Check]
    sections: Sequence[Section]

    @property
    def level(self) -> Level:
        return max(check.level for check in self.checks)


def render(page: Page, version: str) -> bytes:
    """The same page always gives the same bytes."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    numbers = count()
    environment.filters.update(
        name=lambda name: name if isinstance(name, Phrase) else marked(name, _LONGEST_NAME),
        plain=with_plain_names,
        shown=shown,
        sentences=_sentences,
        shown_beside=_shown_beside,
        svg=lambda figure, is_small: _svg(figure, next(numbers), is_small),
        kind=lambda content: type(content).__name__,
    )
    template = environment.from_string((files(__package__) / "page.html").read_text("utf-8"))
    html = template.render(page=page, colours=COLOURS, version=version, fewest=FEWEST_TO_NAME)
    return with_names(html).encode()


def shown(value: object) -> str:
    """A result or a setting, for people."""
    match value.tolist() if hasattr(value, "tolist") else value:
        case None:
            return "none"
        case bool(flag):
            return "yes" if flag else "no"
        case int(count):
            return f"{count:,}"
        case Share() as share:
            return f"{share:.1%}"
        case float(number) if math.isnan(number):
            return "–"
        case float(number):
            return format(number, ",.0f" if 1e3 <= abs(number) < 1e12 else ".4g").replace("-", "−")
        case [first, second, *_, last] as items if len(items) > 8:
            return f"{shown([first, second])}, …, {shown([last])} ({len(items):,} values)"
        case [*items]:
            return ", ".join(shown(item).replace(",", "") for item in items)
    return legible(value, _LONGEST_NAME)


def _shown_beside(value: float, largest: float) -> str:
    """With as many decimals as the largest has, unless that leaves under two digits."""
    if not 1e-3 <= largest < 1e12 or abs(value) < largest / 100:
        return shown(float(value))
    decimals = max(0, 3 - math.floor(math.log10(largest)))
    return f"{value:,.{decimals}f}".replace("-", "−")


def _sentences(text: str) -> Markup:
    """A browser would break the line after a flag's hyphens."""
    escaped = str(escape(text))
    return Markup(
        re.sub(
            r"(?<= )--(alphas?|class-weight|data|gamma)\b",
            r'<span class="flag">\g<0></span>',
            escaped,
        )
    )


def _svg(content: Figure, number: int, is_small: bool) -> Markup:
    """Users' names never enter a plot: they stay in the HTML, where any font can show them."""
    import matplotlib.figure
    import matplotlib.style

    text = io.StringIO()
    # The salt makes ids the same from run to run, and distinct from plot to plot.
    with matplotlib.style.context(["default", _PLOT_STYLE, {"svg.hashsalt": str(number)}]):
        figure = matplotlib.figure.Figure(_SMALL_SIZE if is_small else _SIZE, layout="constrained")
        ax = figure.subplots()
        content.draw(ax=ax)
        ax.set_title("", loc="left")  # the panel has one
        shorten_ticks(ax)
        if legend := ax.get_legend():  # In so small a plot, it may have to cover a line.
            legend.set_frame_on(True)
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(text, format="svg", metadata=no_metadata)
    # HTML needs no prologue or namespaces, and the ids of groups would repeat.
    drawing = "<svg" + text.getvalue().partition("<svg")[2]
    return Markup(re.sub(r' xmlns(:\w+)?="[^"]*"|(?<=<g) id="[^"]*"|(?<=\n) +', "", drawing))
