"""How much float64 loses, in a gradient and in a prediction."""

import numpy as np

from bigridge.fitting.linear.problem import Problem
from bigridge.linalg.vectors import EPSILON


def gradient_noise(n_rows: int) -> float:
    """The rounding error in xᵀr, over ‖x‖·‖r‖."""
    return EPSILON * (16 + n_rows**0.5)


def prediction_rounding(
    problem: Problem, intercepts: np.ndarray, centred: np.ndarray, terms: np.ndarray
) -> np.ndarray:
    """The norm of the rounding in b + Xβ, which is computed from the columns as they are stored.

    A solver sees a column with a huge mean only once it is centred. But a prediction adds up μβ
    for each such column and takes it off again in b, and each addition rounds at that size.

    Args:
        intercepts: Those for the centred columns, with one entry a fit.
        centred: β at those columns.
        terms: The root of Σ ‖xⱼ‖²βⱼ², for the columns as the solver sees them.
    """
    design = problem.design
    shifts = np.abs(centred * design.columns.centred_means).sum(axis=1)
    sizes = terms + np.sqrt(problem.weights.totals[0]) * (np.abs(intercepts) + 2 * shifts)
    return EPSILON / 2 * (1 + design.entries_a_row**0.5) * sizes
