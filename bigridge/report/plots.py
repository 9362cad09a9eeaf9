"""The plots. Each draws on the axes it is given, or on a new pyplot figure, and returns them.

Matplotlib is imported only when something is drawn, as it is slow to load.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from bigridge.report.names import told_apart

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

METHODS = {
    "loo": "exact leave-one-out",
    "approximate_loo": "approximate leave-one-out",
    "gcv": "generalised cross-validation",
    "kfold": "k-fold cross-validation",
    "reml": "REML’s criterion",
}
COLOURS = (
    *("#1f62b5", "#e0761a", "#23915a", "#cf3440", "#7d52c0", "#8a5a3c"),
    *("#dd6bb5", "#14a8bd", "#9fa51c", "#16304f", "#8b939e", "#edb90f"),
)
_GUIDE, _BASELINE = "#59626e", "#9aa4b1"
_LONGEST_LABEL = 30


def plot_curve(
    alphas: ArrayLike,
    errors: ArrayLike,
    method: str,
    chosen: ArrayLike,
    ax: Axes | None = None,
    label: str = "mean squared error",
    names: Sequence[object] | None = None,
) -> Axes:
    """Cross-validation error against the penalty.

    Args:
        errors: Of shape (alphas,) or (alphas, targets).
        method: How the errors were found: a key of `METHODS`.
        chosen: The chosen penalty, or one for each target.
        names: Of several targets, which by default are numbered. If empty, they get no legend.
    """
    ax, chosen = _or_new(ax), np.ravel(chosen)
    lines = _draw_against_penalty(ax, alphas, errors, marker="o")
    n_curves = len(lines)
    labels = [f"target {k}" for k in range(n_curves)] if n_curves > 1 else [METHODS[method]]
    _log_scale_if_wide(ax, np.asarray(errors))
    ax.set_ylabel(label)
    ax.set_title(f"Error by {METHODS[method]}", loc="left")
    guides = _mark_chosen(ax, chosen)
    if chosen.size == 1:
        lines, labels = [*lines, *guides], [*labels, f"chosen α = {chosen[0]:.4g}"]
    elif chosen.size == len(lines):
        labels = [f"{name}, α = {alpha:.4g}" for name, alpha in zip(labels, chosen, strict=True)]
    if names is None or n_curves == 1:
        if len(lines) <= len(COLOURS):
            ax.legend(lines, labels, frameon=False)
    elif len(names) == chosen.size == n_curves <= len(COLOURS):
        _name_lines(ax, lines, [f"{x}, α = {a:.4g}" for x, a in zip(names, chosen, strict=True)])
    return ax


def plot_path(
    alphas: ArrayLike,
    coefs: ArrayLike,
    names: Iterable[object],
    chosen: ArrayLike | None = None,
    ax: Axes | None = None,
    label: str = "coefficient",
) -> Axes:
    """Coefficients, of shape (alphas, columns), against the penalty. Line j has `COLOURS[j]`."""
    ax = _or_new(ax)
    lines = _draw_against_penalty(ax, alphas, coefs, marker="o" if np.size(alphas) < 3 else "")
    ax.axhline(0, color=_GUIDE, linewidth=0.6, zorder=1.8)
    ax.set_ylabel(label)
    ax.set_title("Path of the largest coefficients", loc="left")
    if chosen is not None:
        _mark_chosen(ax, np.ravel(chosen))
    if names := list(names):
        _name_lines(ax, lines, names)
    return ax


def plot_spectrum(singular_values: ArrayLike, alpha: float = 0.0, ax: Axes | None = None) -> Axes:
    """Falling singular values, with the level √α at which ridge halves a direction."""
    ax, values = _or_new(ax), np.asarray(singular_values)
    marker = "o" if values.size <= 60 else ""
    ax.plot(np.arange(1, values.size + 1), values, color=COLOURS[0], marker=marker, markersize=4)
    _log_scale_if_wide(ax, values)
    if alpha > 0:
        level = ax.axhline(alpha**0.5, color=_GUIDE, linestyle="--", linewidth=1)
        ax.legend([level], [f"√α = {alpha**0.5:.4g}"], frameon=False)
    if ax.get_yscale() == "linear":
        ax.set_ylim(bottom=0)
    _count_along(ax, "position")
    ax.set_ylabel("singular value")
    return ax


def plot_sweeps(
    sweeps: ArrayLike, values: ArrayLike, stages: ArrayLike, label: str, ax: Axes | None = None
) -> Axes:
    """A quantity at each sweep, coloured by stage. Where it is NaN, it was not measured."""
    ax, stages, values = _or_new(ax), np.asarray(stages), np.asarray(values, float)
    for stage, colour in zip(dict.fromkeys(stages), cycle(COLOURS)):
        in_stage = np.where(stages == stage, values, np.nan)
        if np.isfinite(in_stage).any():
            ax.plot(sweeps, in_stage, color=colour, marker="o", markersize=3, label=str(stage))
    if ax.lines:
        ax.legend(frameon=False)
    _count_along(ax, "sweep")
    ax.set_ylabel(label)
    return ax


def plot_splines(values: ArrayLike, heights: ArrayLike, step: int, ax: Axes | None = None) -> Axes:
    """Line j has row j of `heights`, and `COLOURS[j]`. Every `step`-th value is a knot."""
    ax = _or_new(ax)
    for line, colour in zip(np.asarray(heights), cycle(COLOURS)):
        ax.plot(values, line, color=colour, marker="o", markersize=4, markevery=step)
    ax.axhline(0, color=_GUIDE, linewidth=0.6, zorder=1.8)
    ax.locator_params(nbins=4)
    return ax


def plot_against_actual(predicted: ArrayLike, actual: ArrayLike, ax: Axes | None = None) -> Axes:
    ax = _or_new(ax)
    ax.plot(predicted, actual, "o", color=COLOURS[0], markersize=3, markeredgewidth=0, alpha=0.4)
    _draw_diagonal(ax, predicted, "predicted", "actual")
    return ax


def plot_calibration(
    predicted: ArrayLike, actual: ArrayLike, labels: Sequence[str], ax: Axes | None = None
) -> Axes:
    """The means of groups of rows, in the order of their predictions."""
    ax = _or_new(ax)
    ax.plot(predicted, actual, color=COLOURS[0], marker="o", markersize=5)
    _draw_diagonal(ax, predicted, *labels)
    return ax


def plot_recall(
    cutoffs: ArrayLike, recalls: ArrayLike, popular: ArrayLike, ax: Axes | None = None
) -> Axes:
    ax = _or_new(ax)
    ax.plot(cutoffs, recalls, color=COLOURS[0], marker="o", markersize=4, label="this model")
    ax.plot(cutoffs, popular, color=_BASELINE, marker="o", markersize=4, label="most popular")
    ax.legend(frameon=False)
    ax.set(xlim=(0, None), ylim=(0, None), ylabel="recall")
    _count_along(ax, "k")
    return ax


def shorten_ticks(ax: Axes) -> None:
    """Write 200k for 200000, so that labels fit on a narrow plot."""
    from matplotlib.ticker import EngFormatter

    for axis in (ax.xaxis, ax.yaxis):
        low, high = axis.get_view_interval()
        size = max(abs(low), abs(high))
        is_far_apart = high - low > 1e-3 * size  # Else they would need more digits than it gives.
        if 1e4 <= size < 1e12 and is_far_apart and (axis.get_scale() == "linear" or low >= 1):
            axis.set_major_formatter(EngFormatter(sep=""))


def _draw_diagonal(ax: Axes, predicted: ArrayLike, x_label: str, y_label: str) -> None:
    ends = np.min(predicted), np.max(predicted)
    ax.plot(ends, ends, color=_GUIDE, linestyle="--", linewidth=1)
    ax.locator_params(nbins=6)
    ax.set(xlabel=x_label, ylabel=y_label)


def _or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(8, 4.5), layout="constrained")[1]


def _log_scale_if_wide(ax: Axes, values: np.ndarray) -> None:
    finite = values[np.isfinite(values)]
    if finite.size and 0 < 100 * finite.min() < finite.max():
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:g}")


def _count_along(ax: Axes, label: str) -> None:
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set_xlabel(label)


def _draw_against_penalty(
    ax: Axes, alphas: ArrayLike, values: ArrayLike, marker: str
) -> list[Line2D]:
    """One line for each column of `values`, on an axis that suits the penalties."""
    alphas = np.ravel(alphas)
    order, positive = np.argsort(alphas), alphas[alphas > 0]
    columns = np.reshape(values, (alphas.size, -1))[order].T
    if positive.size and positive.max() >= 10 * positive.min():
        if positive.size == alphas.size:
            ax.set_xscale("log")
        else:  # linear up to the first decade, which gives 0 a place
            ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter("")
    ax.set_xlabel("penalty α")
    return [
        ax.plot(alphas[order], column, color=colour, marker=marker, markersize=4)[0]
        for column, colour in zip(columns, cycle(COLOURS))
    ]


def _mark_chosen(ax: Axes, chosen: np.ndarray) -> list[Line2D]:
    colours = cycle(COLOURS if chosen.size > 1 else [_GUIDE])
    return [
        ax.axvline(alpha, color=colour, linestyle="--", linewidth=1)
        for alpha, colour in zip(chosen, colours, strict=False)
    ]


def _name_lines(ax: Axes, lines: list[Line2D], names: Sequence[object]) -> None:
    # The names go in afterwards, since a legend may drop a label that starts with an underscore.
    labels = ["name"] * len(lines)
    legend = ax.legend(
        lines, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small"
    )
    shown = told_apart(map(str, names), _LONGEST_LABEL, _glyph_test())
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=shown[str(name)], parse_math=False, usetex=False)


def _glyph_test() -> Callable[[str], bool]:
    """Tells whether any of the fonts in `font.family` has a visible glyph for a character."""
    from matplotlib.font_manager import FontProperties, findfont, get_font

    families = FontProperties().get_family()
    fonts = [get_font(findfont(FontProperties(family=[family]))) for family in families]
    return lambda char: char.isprintable() and any(font.get_char_index(ord(char)) for font in fonts)
