"""The claim that workflows/studies/README.md makes for each study."""

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

from workflows.studies import (
    bias_variance,
    double_descent,
    dropout,
    noisy_copies,
    rbf_curve,
    ridge_and_lasso,
    soft_threshold,
)
from workflows.studies.__main__ import main


def test_leave_one_out_finds_the_best_penalty_which_falls_as_the_signal_grows():
    found = bias_variance.study(figure := Figure())
    assert (np.diff(found["best alpha"]) < 0).all()
    assert (np.diff(found["leave-one-out's alpha"]) < 0).all()
    assert max(found["its error over the least"]) < 1.01
    for ax in figure.axes:
        bias, variance = (line.get_ydata() for line in ax.lines[:2])
        assert bias[-1] > 100 * bias[0]
        assert (np.diff(variance) < 0).all()


def test_only_the_lasso_selects():
    found = ridge_and_lasso.study(Figure())
    assert (found["ridge's fewest columns"], found["the lasso's fewest columns"]) == (10, 0)
    assert len(found["alphas at which it keeps just the true three"]) >= 3


def test_the_rbf_fit_is_far_closer_to_the_curve_than_the_points_or_a_line_are():
    kernel, line = rbf_curve.study(Figure()).values()
    assert 3 * kernel < rbf_curve.NOISE < line


@pytest.mark.parametrize("module", [noisy_copies, dropout])
def test_perturbed_copies_approach_the_closed_form_as_one_over_their_root(module):
    found = module.study(Figure())
    slope = np.polyfit(np.log(found["copies"]), np.log(found["relative distance"]), 1)[0]
    assert slope == pytest.approx(-0.5, abs=0.1)
    assert found["relative distance"][-1] < 0.03
    assert found["that of plain least squares"] > 0.5


def test_least_squares_peaks_at_a_square_matrix_and_ridge_does_not():
    found = double_descent.study(Figure())
    for name, square, direction in (("rows", 200, -1), ("columns", 100, 1)):
        ridge, plain = found[f"ridge's risk by {name}"], found[f"least squares' risk by {name}"]
        assert found[f"{name} at least squares' peak"] == square
        assert plain.max() > 20
        assert (direction * np.diff(ridge) > 0).all()
        assert (ridge < plain).all()


def test_alternating_ridge_reaches_the_soft_thresholded_svd():
    rank, distance = soft_threshold.study(Figure()).values()
    assert rank == soft_threshold.TRUE_RANK
    assert distance < 1e-10


def test_the_command_writes_a_picture_and_prints_the_numbers(tmp_path):
    result = CliRunner().invoke(main, ["rbf_curve", "--folder", str(tmp_path)])
    assert "RMS distance from the curve, KernelRidge: 0.2" in result.output
    assert (tmp_path / "rbf-curve.png").read_bytes().startswith(b"\x89PNG")
