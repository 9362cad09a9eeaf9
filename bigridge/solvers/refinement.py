"""Iterative refinement, which ends every solve and says how good the answer is.

Take a residual afresh; if its bound misses `tol`, solve for a correction and go round again.
Where there is no bound, or rounding keeps it from falling, the size of the last correction stands
in for it: that is the error of the solution before it, which the correction then reduced.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bigridge.operators.problem import Check, Lanes, PerLane, System, dots
from bigridge.solvers.accuracy import Accuracy, Correction
from bigridge.solvers.loop import Allowance

Corrector = Callable[[System, Lanes, np.ndarray, Accuracy, Allowance], Correction]
_PROGRESS = 0.5  # a round that does not cut the error to this share is the last


@dataclass
class Solutions(PerLane):
    lanes: Lanes
    vectors: np.ndarray
    coordinates: np.ndarray  # see `Check` for these three
    norms: np.ndarray
    squares: np.ndarray
    errors: np.ndarray  # of the fitted values, over ‖y‖


def check_of_zero(system: System, lanes: Lanes) -> Check:
    """The right-hand sides, each computed once however many lanes have it."""
    sides, owner = lanes.distinct_sides()
    return system.check(np.zeros((len(sides), system.size)), sides)[owner]


def judge(system: System, lanes: Lanes, vectors: np.ndarray, accuracy: Accuracy) -> Solutions:
    """Solutions that are to stay as they are, with the best bounds that two passes give."""
    check = system.check(vectors, lanes)
    errors = accuracy.sharp_bounds(check.residuals, lanes)
    return _solutions(system, lanes, vectors, check, errors)


def refine(
    system: System,
    lanes: Lanes,
    start: np.ndarray | None,
    correct: Corrector,
    accuracy: Accuracy,
    allowance: Allowance,
) -> Solutions:
    """Improve `start` in place, or solve from zero."""
    vectors = np.zeros((len(lanes), system.size)) if start is None else start
    check = check_of_zero(system, lanes) if start is None else system.check(vectors, lanes)
    bounds = accuracy.bounds(np.sqrt(dots(check.residuals, check.residuals)), lanes)
    errors, estimates = bounds.copy(), np.full(len(lanes), np.inf)

    own = np.flatnonzero(errors > accuracy.tol)
    while own.size and not allowance.is_spent:
        steps, sizes = correct(system, lanes[own], check.residuals[own], accuracy, allowance)
        vectors[own] += steps
        del steps
        check[own] = fresh = system.check(vectors[own], lanes[own])
        bound = accuracy.bounds(np.sqrt(dots(fresh.residuals, fresh.residuals)), lanes[own])
        estimate = accuracy.estimates(sizes, fresh.residuals, lanes[own])
        del fresh

        bound_falls = bound < _PROGRESS * bounds[own]
        is_falling = bound_falls | (estimate < _PROGRESS * estimates[own])
        # A round that was cut short has no estimate, but conjugate gradients never lose ground.
        unbounded = np.where(np.isinf(estimate) & system.is_primal, errors[own], estimate)
        errors[own] = np.where(bound_falls, bound, np.minimum(bound, unbounded))
        bounds[own], estimates[own] = bound, estimate
        own = own[(errors[own] > accuracy.tol) & is_falling]

    return _solutions(system, lanes, vectors, check, errors)


def _solutions(
    system: System, lanes: Lanes, vectors: np.ndarray, check: Check, errors: np.ndarray
) -> Solutions:
    if system.is_primal:  # a descent from zero is never further from the fit than zero is
        errors = np.minimum(errors, 1.0)
    return Solutions(lanes, vectors, check.coordinates, check.norms, check.squares, errors)
