import io
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure

from bigridge.report.names import legible
from bigridge.report.plots import plot_curve, plot_path, plot_spectrum, plot_sweeps


@pytest.fixture
def ax():
    return Figure(figsize=(8, 4.5), layout="constrained").subplots()


def drawn(ax):
    """The legend's text, once the figure has rendered. Warnings are errors."""
    ax.figure.savefig(io.BytesIO(), format="png", dpi=30)
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(
    ("alphas", "scale"),
    [
        ([10, 0.1, 1000, 1], "log"),
        ([5, 0, 0.03, 200], "symlog"),
        ([3, 2], "linear"),
        ([4], "linear"),
        ([0], "linear"),
    ],
)
def test_every_penalty_is_in_view_with_its_own_error(ax, alphas, scale):
    plot_curve(alphas, np.add(alphas, 1), "loo", alphas[0], ax)
    drawn(ax)
    curve, guide = ax.lines
    assert curve.get_xydata().tolist() == [[alpha, alpha + 1] for alpha in sorted(alphas)]
    assert guide.get_xdata()[0] == alphas[0]
    assert ax.get_xscale() == scale
    assert ax.get_xlim()[0] <= min(alphas) <= max(alphas) <= ax.get_xlim()[1]


@pytest.mark.parametrize(
    ("method", "label"),
    [
        ("loo", "exact leave-one-out"),
        ("approximate_loo", "approximate leave-one-out"),
        ("gcv", "generalised cross-validation"),
        ("kfold", "k-fold cross-validation"),
    ],
)
def test_a_curve_says_how_it_was_found(ax, method, label):
    assert drawn(plot_curve([0, 1, 10], [np.inf, 1, 2], method, 1, ax)) == [label, "chosen α = 1"]


def test_each_target_has_its_own_line_and_penalty(ax):
    plot_curve([10, 1], [[1, 4], [2, 3]], "gcv", [10, 1], ax)
    assert drawn(ax) == ["target 0, α = 10", "target 1, α = 1"]
    assert [list(line.get_ydata()) for line in ax.lines[:2]] == [[2, 1], [3, 4]]
    assert [line.get_color() for line in ax.lines[2:]] == [c.get_color() for c in ax.lines[:2]]


def test_awkward_names_are_all_shown(ax):
    shown = {
        r"$\frac{$": r"$\frac{$",
        "_private": "_private",
        "<b>&amp;": "<b>&amp;",
        "a\nb\x00\u202e": r"a\nb\x00\u202e",
        "价格": r"\u4ef7\u683c",
        "größe": "größe",
        "": '""',
        7: "7",
        "start" + "W" * 5000 + "end": "start" + "W" * 9 + "…" + "W" * 11 + "end",
    }
    coefs = np.arange(2 * len(shown)).reshape(2, -1)
    assert drawn(plot_path([10, 1], coefs, shown, 1, ax)) == list(shown.values())
    assert list(ax.lines[1].get_ydata()) == [1 + len(shown), 1]


def test_a_cut_never_splits_an_escape():
    assert legible("\0" * 9, 12) == r"\x00…\x00"


@pytest.mark.parametrize(("values", "scale"), [([9, 2, 0], "linear"), ([1e3, 1, 1e-3], "log")])
def test_the_spectrum_shows_the_root_of_the_penalty(ax, values, scale):
    assert drawn(plot_spectrum(values, 16, ax)) == ["√α = 4"]
    assert ax.get_yscale() == scale


def test_a_stage_that_measured_nothing_is_left_out(ax):
    plot_sweeps([1, 2, 3], [0.9, 0.8, np.nan], ["search", "search", "final"], "RMSE", ax)
    assert drawn(ax) == ["search"]


def test_matplotlib_is_loaded_only_to_draw():
    code = "import sys, bigridge.report.plots; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
