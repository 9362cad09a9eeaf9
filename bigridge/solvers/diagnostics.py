"""What explains a fit: degrees of freedom, the spectrum, and some coefficients along the path."""

from dataclasses import replace

import numpy as np

from bigridge.core.checkpoint import remembered
from bigridge.operators.problem import Problem, System
from bigridge.solvers.choice import decomposing_is_cheap
from bigridge.solvers.fits import coefficients_at
from bigridge.solvers.probes import estimate_degrees_of_freedom
from bigridge.solvers.refinement import Solutions
from bigridge.solvers.ridge import Settings, solve
from bigridge.solvers.spectral import Spectrum, spectral_system, spectrum_bytes

TRACED_COLUMNS = 12
_DRAWING_TOL = 1e-3


def cheap_spectrum(problem: Problem) -> Spectrum | None:
    """The spectrum, if it fits in memory with room to use it and costs less than iterating."""
    system = spectral_system(problem)
    has_room = 1.5 * spectrum_bytes(system) <= system.blocks.free_bytes
    if remembered("decomposes", lambda: bool(has_room and decomposing_is_cheap(system))):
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
    if spectrum is not None and problem.design.unpenalised.columns.size == 0:
        solutions = spectrum.solutions(alphas, slice(1))[:, 0]
        return remembered("traced", lambda: spectrum.system.some_coefficients(solutions, columns))

    def add(traced: np.ndarray, system: System, found: Solutions) -> None:
        own = coefficients_at(columns, system, found.vectors, found.coordinates)
        traced[found.lanes.position] = own

    loose = replace(settings, tol=max(settings.tol, _DRAWING_TOL), phase="Tracing the path")
    return solve(problem, alphas[:, None], loose, np.zeros((alphas.size, columns.size)), add).totals
