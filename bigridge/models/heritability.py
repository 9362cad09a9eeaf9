"""cv="reml": from the targets' likelihoods to a search's curve, and to a model's attributes."""

from typing import Any

import numpy as np

from bigridge.fitting.linear.curve import PER_DECADE, Curve, Grid, grid_around
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.reml import Reml
from bigridge.fitting.linear.variance_components import Estimate

_DECADES = 1  # that the default curve shows beyond the chosen penalties
_MOST_MARKED = 32  # chosen penalties, which are then among the curve's own
_ATTRIBUTES = {
    "heritability_": "heritability",
    "heritability_se_": "standard_error",
    "noise_": "noise",
}


def curve_of(found: Reml, given: np.ndarray | None) -> tuple[Grid, Curve]:
    chosen = np.array(list(found.alphas.values()))
    if given is None:
        span = np.log10(chosen.max() / chosen.min())
        around = grid_around(chosen.min(), np.ceil(span) + _DECADES, _DECADES)
        alphas = np.unique(np.append(around, chosen[:_MOST_MARKED]))[::-1]
    else:
        alphas = np.unique(given)[::-1]
    errors = [found.likelihoods[target].errors(alphas) for target in range(chosen.size)]
    grid = Grid(alphas, alphas.size, PER_DECADE if given is None else None)
    return grid, Curve(alphas, np.transpose(errors), found.outcome, tol=found.tol)


def estimates_of(found: Reml, problem: Problem) -> list[Estimate]:
    """Their degrees of freedom count the unpenalised columns, but not the intercept."""
    estimates, folds = [], problem.systems(np.zeros((1, len(problem.y))), 0.0).fold
    for target, fold in enumerate(folds):
        estimate, space = found.likelihoods[target].at(found.alphas[target]), found.spaces[fold]
        n_projected = space.n_rows - space.m - problem.design.fit_intercept
        estimates.append(estimate._replace(df=estimate.df + n_projected))
    return estimates


def adopt_estimates(model: Any, estimates: list[Estimate] | None, *, per_target: bool) -> None:
    """Without any, those of an earlier fit are forgotten."""
    for name in _ATTRIBUTES:
        vars(model).pop(name, None)
    if estimates is not None:
        vars(model).pop("_spectrum_", None)
        for name, field in (_ATTRIBUTES | {"df_": "df"}).items():
            values = np.array([getattr(estimate, field) for estimate in estimates])
            setattr(model, name, values if per_target else float(values[0]))
