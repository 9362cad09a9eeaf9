"""A report's contents, and their rendering as one HTML file that needs nothing else."""

import io
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.resources import files

import jinja2
from markupsafe import Markup

from bigridge.report.names import legible
from bigridge.report.plots import COLOURS

Plot = Callable[..., object]  # draws on the axes that it is given as `ax`

_LONGEST_NAME = 100
_WIDTH, _HEIGHT = 8.6, 3.5  # inches
_PLOT_STYLE = {
    "axes.edgecolor": "#aab1bb",
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.labelcolor": "#59626e",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9.5,
    "grid.color": "#eceff3",
    "svg.fonttype": "none",
    "xtick.color": "#59626e",
    "ytick.color": "#59626e",
}


@dataclass(frozen=True)
class Table:
    """Each row is a name followed by numbers. With `bars`, the first number is also drawn."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    bars: bool = False
    folded_under: str = ""  # the table opens on a click of this text


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    plot: Plot | None = None
    key: Sequence[object] = ()  # the names of the plot's lines
    table: Table | None = None
    facts: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    headlines: dict[str, object]
    cautions: Sequence[str]
    sections: Sequence[Section]


def render(page: Page, version: str) -> bytes:
    """The same page always gives the same bytes."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        name=lambda name: legible(name, _LONGEST_NAME), shown=shown, svg=_svg
    )
    template = environment.from_string((files(__package__) / "page.html").read_text("utf-8"))
    return template.render(page=page, colours=COLOURS, version=version).encode()


def shown(value: object) -> str:
    """A result or a setting, for people."""
    match value.tolist() if hasattr(value, "tolist") else value:
        case None:
            return "none"
        case bool(flag):
            return "yes" if flag else "no"
        case int(count):
            return f"{count:,}"
        case float(number) if math.isnan(number):
            return "–"
        case float(number):
            return format(number, ",.0f" if 1e4 <= abs(number) < 1e12 else ".5g").replace("-", "−")
        case [first, second, *_, last] as items if len(items) > 8:
            return f"{shown([first, second])}, …, {shown([last])} ({len(items):,} values)"
        case [*items]:
            return ", ".join(shown(item).replace(",", "") for item in items)
    return legible(value, _LONGEST_NAME)


def _svg(section: Section) -> Markup:
    """Users' names never enter a plot: they stay in the HTML, where any font can show them."""
    import matplotlib.style
    from matplotlib.figure import Figure

    assert section.plot is not None
    text = io.StringIO()
    # The salt makes ids the same from run to run, and distinct from plot to plot.
    with matplotlib.style.context(["default", _PLOT_STYLE, {"svg.hashsalt": section.title}]):
        figure = Figure(figsize=(_WIDTH, _HEIGHT), layout="constrained")
        ax = figure.subplots()
        section.plot(ax=ax)
        ax.set_title("", loc="left")  # the section has one
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(text, format="svg", metadata=no_metadata)
    # HTML needs no prologue or namespaces, and the ids of groups would repeat.
    drawing = "<svg" + text.getvalue().partition("<svg")[2]
    return Markup(re.sub(r' xmlns(:\w+)?="[^"]*"|(?<=<g) id="[^"]*"', "", drawing))
