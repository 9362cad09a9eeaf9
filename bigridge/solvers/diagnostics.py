"""What explains a fit: degrees of freedom, the spectrum, and some coefficients along the path."""

from dataclasses import replace

import numpy as np

from bigridge.operators.problem import Lanes, Problem
from bigridge.solvers.choice import decomposing_is_cheap
from bigridge.solvers.probes import estimate_degrees_of_freedom
from bigridge.solvers.ridge import Settings, solve
from bigridge.solvers.spectral import Spectrum, spectral_system, spectrum_bytes

TRACED_COLUMNS = 12
_DRAWING_TOL = 1e-3


def cheap_spectrum(problem: Problem) -> Spectrum | None:
    """The spectrum, if it fits in memory with room to use it and costs less than iterating."""
    system = spectral_system(problem)
    if 1.5 * spectrum_bytes(system) <= system.blocks.room and decomposing_is_cheap(system):
        return Spectrum(system, "Decomposing the matrix")
    return None


def degrees_of_freedom(
    problem: Problem, spectrum: Spectrum | None, alphas: np.ndarray, settings: Settings
) -> np.ndarray:
    if spectrum is None:
        return estimate_degrees_of_freedom(problem.design, alphas, settings)
    return spectrum.degrees_of_freedom(alphas)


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
) -> np.ndarray:
    """The first target's coefficients at some columns, one row an α, accurate enough to draw."""
    unpenalised = problem.design.unpenalised
    lanes = Lanes.every(alphas[:, None], 1)
    traced, coordinates = (
        np.empty((alphas.size, columns.size)),
        np.zeros((alphas.size, len(problem.basis))),
    )
    if spectrum is not None and unpenalised.columns.size == 0:
        solutions = spectrum.solutions(alphas, slice(1))[:, 0]
        return spectrum.system.some_coefficients(solutions, columns)

    loose = replace(settings, tol=max(settings.tol, _DRAWING_TOL), phase="Tracing the path")
    for system, _, _, found in solve(problem, lanes, loose):
        traced[found.lanes.position] = system.some_coefficients(found.vectors, columns)
        coordinates[found.lanes.position] = found.coordinates
        del found  # before the next batch needs its memory
    _, in_trace, in_basis = np.intersect1d(columns, unpenalised.columns, return_indices=True)
    traced[:, in_trace] = coordinates @ unpenalised.to_coefficients[:, 1 + in_basis]
    return traced
