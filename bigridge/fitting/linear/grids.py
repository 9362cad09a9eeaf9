"""The penalties that a search tries, by default or as the user gave them."""

from dataclasses import replace

import numpy as np

from bigridge.fitting.iteration import Settings
from bigridge.fitting.linear.curve import PER_DECADE, Grid, grid_around
from bigridge.fitting.linear.fits import solution_bytes
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.selecting import SelectingSolver

_LASSO_SIZE = 100
_SELECTING_PER_DECADE = 8  # for a loss that curves, whose fits cost more
_OVERWHELMING = 100  # times a typical eigenvalue
_LEAST_L1_RATIO = 1e-3  # for the grid of ridge, which has no α at which all coefficients are zero


def grid_for(
    problem: Problem, alphas: np.ndarray | None, n_folds: int = 0, near: float | None = None
) -> Grid:
    """The default one may begin `near` an earlier choice. Under an ℓ1 penalty it takes a pass."""
    if alphas is None:
        return (_selecting if problem.selection else _ridge)(problem, n_folds, near)
    has_rounds = problem.loss is not None and problem.selection is None
    at_once = _ridge(problem, n_folds, near).at_once if has_rounds else alphas.size
    return Grid(np.unique(alphas)[::-1], at_once)


def _ridge(problem: Problem, n_folds: int, near: float | None) -> Grid:
    if problem.loss is None:
        planned = grid_around(near, 0.5, 0.5) if near else grid_around(problem.typical_alpha)
        return Grid(planned, planned.size, PER_DECADE)
    # Each round starts from the one before. Its solutions may take a tenth of the memory.
    planned = grid_around(near, 0.25, 0.25) if near else grid_around(problem.typical_alpha, 0.75, 1)
    each = (1 + n_folds) * len(problem.y) * solution_bytes(problem)
    at_once = PER_DECADE if 10 * PER_DECADE * each < problem.design.engine.budget.free else 1
    return Grid(planned, at_once, PER_DECADE)


def _selecting(problem: Problem, n_folds: int, near: float | None) -> Grid:
    """Falling from the least α that selects nothing: by two decades if X is wide, else by three."""
    assert problem.selection is not None
    lasso = replace(problem, selection=problem.selection._replace(l1_ratio=1.0))
    with problem.design.engine.budget.temporarily():
        largest = SelectingSolver(lasso, Settings()).largest_alpha()
    largest /= max(problem.selection.l1_ratio, _LEAST_L1_RATIO)
    top = min(largest, _overwhelming(problem)) if n_folds else largest
    decades = 2 if problem.design.n_columns > problem.design.n_rows else 3
    count = _LASSO_SIZE if problem.loss is None else 1 + decades * _SELECTING_PER_DECADE
    planned, per_decade = (top or 1.0) * np.logspace(0, -decades, count), (count - 1) / decades
    at_once = round(per_decade / 2)
    if near:
        return Grid(
            near * 10 ** (np.arange(at_once // 2, -at_once // 2, -1) / per_decade),
            at_once,
            per_decade,
        )
    return Grid(
        planned, at_once, per_decade, can_rise=bool(top < largest), creeps=problem.loss is not None
    )


def _overwhelming(problem: Problem) -> float:
    """The α at which ridge's part of the penalty alone leaves hardly any fit.

    With large targets that is decades below the α that selects nothing, and the level curve between
    the two would end a search.
    """
    assert problem.selection is not None
    share = 1 - problem.selection.l1_ratio
    share *= problem.weights.totals[0] if problem.selection.is_per_row else 1
    return float(_OVERWHELMING * problem.typical_alpha / share) if share else np.inf
