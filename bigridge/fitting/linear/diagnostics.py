"""What explains a ridge fit: its degrees of freedom, and some coefficients along the path."""

from dataclasses import replace

import numpy as np

from bigridge.core.checkpoint import Checkpoint
from bigridge.fitting.iteration import Settings
from bigridge.fitting.linear.probes import probed_trace
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.ridge import solve
from bigridge.fitting.linear.spectrum import Spectrum

TRACED_COLUMNS = 12
_DRAWING_TOL = 1e-3


def degrees_of_freedom(
    problem: Problem,
    spectrum: Spectrum | None,
    alphas: np.ndarray,
    settings: Settings,
    checkpoint: Checkpoint,
) -> np.ndarray:
    """tr(H), without the intercept."""
    if spectrum is not None:
        return spectrum.degrees_of_freedom(alphas)
    traces = checkpoint.run("probed trace", probed_trace, problem, alphas, settings)
    return np.maximum(problem.weights.n_weighted - traces - problem.design.fit_intercept, 0)


def largest_columns(coefficients: np.ndarray) -> np.ndarray:
    """The positions of the largest coefficients, the largest first."""
    count = min(TRACED_COLUMNS, coefficients.size)
    sizes = np.abs(coefficients)
    largest = np.argpartition(sizes, -count)[-count:]
    return largest[np.argsort(-sizes[largest], kind="stable")]


def trace_coefficients(
    problem: Problem,
    spectrum: Spectrum | None,
    alphas: np.ndarray,
    columns: np.ndarray,
    settings: Settings,
    checkpoint: Checkpoint,
) -> np.ndarray:
    """The first target's coefficients at some columns, one row an α, accurate enough to draw."""
    if spectrum is not None and problem.design.columns.free.size == 0:
        x = spectrum.solutions(alphas[:, None], slice(1))[:, 0]
        return spectrum.form.coefficients_at(x, np.zeros((len(x), len(problem.weights.F))), columns)
    loose = replace(settings, tol=max(settings.tol, _DRAWING_TOL), phase="Tracing the path")
    traced = checkpoint.keep("traced", np.zeros, (alphas.size, columns.size))
    for form, found, _ in solve(problem, alphas[:, None], loose, checkpoint):
        traced[found.systems.position] = form.coefficients_at(found.x, found.coordinates, columns)
    return traced
