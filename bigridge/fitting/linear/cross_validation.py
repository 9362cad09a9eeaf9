"""Choosing ridge's α: by folds, or by leaving rows out, exactly or from probes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bigridge.core.checkpoint import Checkpoint
from bigridge.fitting.iteration import Outcome, Settings
from bigridge.fitting.linear.curve import Curve, grid_around
from bigridge.fitting.linear.leave_one_out import exact_curve
from bigridge.fitting.linear.probes import Probes
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.ridge import solve
from bigridge.fitting.linear.spectrum import Spectrum
from bigridge.operators.weights import Folds

_MOST_EXTENSIONS = 12
_EXACT_ENOUGH = 1e-6  # no iteration could improve on a decomposition's rounding


class Search(NamedTuple):
    method: str  # "loo", "approximate_loo", "gcv" or "kfold"
    alphas: np.ndarray | None  # None for the default grid
    per_target: bool
    folds: Folds | None = None


class Tuning(NamedTuple):
    curve: Curve
    is_settled: bool  # whether the grid is known to reach far enough
    tol: float  # what the fits behind the curve were solved to
    singular_values: np.ndarray | None  # all of them, or the leading ones, if they were found


def tune(
    problem: Problem,
    search: Search,
    spectrum: Spectrum | None,
    settings: Settings,
    checkpoint: Checkpoint,
) -> Tuning:
    settings, generalised = replace(settings, phase="Cross-validating"), search.method == "gcv"
    tol, singular_values = settings.tol, None if spectrum is None else spectrum.singular_values
    curve_at: Callable[[np.ndarray, Checkpoint], Curve]
    with problem.design.engine.budget.temporarily():
        if search.method == "kfold":
            curve_at = partial(_fold_curve, problem.with_folds(search.folds), settings)
        elif spectrum is not None and search.method != "approximate_loo":
            curve_at, tol = partial(_exact_curve, spectrum, generalised), max(tol, _EXACT_ENOUGH)
        else:
            probes = Probes(problem, settings, checkpoint)
            curve_at, tol = partial(probes.curve, generalised), probes.tol
            if singular_values is None and probes.singular_values.size:
                singular_values = probes.singular_values

        if search.alphas is not None:
            curve = curve_at(search.alphas, checkpoint)
            return Tuning(curve, len(set(search.alphas)) == 1, tol, singular_values)
        grid = grid_around(problem.design.columns.typical_eigenvalue)
        curve = checkpoint.run("grid", curve_at, grid)
        for count in range(_MOST_EXTENSIONS + 1):
            checkpoint.offer()
            more = curve.extension(search.per_target, tol)
            if more.size == 0 or count == _MOST_EXTENSIONS:
                break
            curve = curve.joined(checkpoint.run(f"extension {count}", curve_at, more)).rising()
        return Tuning(curve, more.size == 0, tol, singular_values)


def _fold_curve(
    problem: Problem, settings: Settings, alphas: np.ndarray, checkpoint: Checkpoint
) -> Curve:
    """The error on held-out rows, pooled over the folds."""
    every = np.repeat(alphas[:, None], len(problem.y), axis=1)
    sums = checkpoint.keep("sums", np.zeros, every.shape)
    outcome = checkpoint.keep("outcome", Outcome)
    for _, solutions, batch_outcome in solve(problem, every, settings, checkpoint):
        np.add.at(sums, (solutions.systems.position, solutions.systems.target), solutions.squares)
        outcome.include(batch_outcome)
    return Curve(alphas, sums / problem.weights.held_out_total(), outcome)


def _exact_curve(
    spectrum: Spectrum, generalised: bool, alphas: np.ndarray, checkpoint: Checkpoint
) -> Curve:
    return exact_curve(spectrum, alphas, generalised=generalised)
