"""Iterative refinement, which ends every solve and says how good the answer is.

Take a residual afresh; if its bound misses `tol`, solve for a correction and go round again.
Where there is no bound, or rounding keeps it from falling, the size of the last correction stands
in for it: that is the error of the solution before it, which the correction then reduced.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from bigridge.core.checkpoint import record, remembered, safe_point, stage
from bigridge.operators.problem import Check, Equations, Lanes, PerLane, dots
from bigridge.solvers.accuracy import Accuracy, Correction
from bigridge.solvers.loop import Allowance

Kind = TypeVar("Kind", bound=Equations)
Corrector = Callable[[Kind, Lanes, np.ndarray, Accuracy, Allowance], Correction]
_PROGRESS = 0.5  # a round that does not cut the error to this share is the last


@record
@dataclass
class Solutions(PerLane):
    lanes: Lanes
    vectors: np.ndarray
    coordinates: np.ndarray  # see `Check` for these three
    norms: np.ndarray
    squares: np.ndarray
    errors: np.ndarray  # of the fitted values, over ‖y‖


@record
@dataclass
class RefinementState:
    vectors: np.ndarray
    check: Check
    bounds: np.ndarray
    estimates: np.ndarray
    errors: np.ndarray  # the one of those two that stands
    unfinished: np.ndarray
    rounds: int = 0


def check_of_zero(system: Equations, lanes: Lanes) -> Check:
    """The right-hand sides, each computed once however many lanes have it."""
    sides, owner = lanes.distinct_sides()
    return system.check(np.zeros((len(sides), system.size)), sides)[owner]


def judge(system: Equations, lanes: Lanes, vectors: np.ndarray, accuracy: Accuracy) -> Solutions:
    """Solutions that are to stay as they are, with the best bounds that two passes give."""
    check = system.check(vectors, lanes)
    errors = accuracy.sharp_bounds(check.residuals, lanes)
    return _solutions(system, lanes, vectors, check, errors)


def refine(
    system: Kind,
    lanes: Lanes,
    start: np.ndarray | None,
    correct: Corrector[Kind],
    accuracy: Accuracy,
    allowance: Allowance,
) -> Solutions:
    """Improve `start` in place, or solve from zero."""

    def bounds_from(check: Check, some: Lanes) -> np.ndarray:
        return accuracy.bounds(np.sqrt(dots(check.residuals, check.residuals)), some)

    def first_state() -> RefinementState:
        vectors = np.zeros((len(lanes), system.size)) if start is None else start
        check = check_of_zero(system, lanes) if start is None else system.check(vectors, lanes)
        bounds, estimates = bounds_from(check, lanes), np.full(len(lanes), np.inf)
        unfinished = np.flatnonzero((bounds > accuracy.tol) & (not allowance.is_spent))
        return RefinementState(vectors, check, bounds, estimates, bounds.copy(), unfinished)

    state = remembered("refinement", first_state)
    while (own := state.unfinished).size:
        some, errors = lanes[own], state.errors
        with stage(f"round {state.rounds}"):
            steps, sizes = correct(system, some, state.check.residuals[own], accuracy, allowance)
        state.vectors[own] += steps
        del steps
        state.check[own] = fresh = system.check(state.vectors[own], some)
        bound, estimate = bounds_from(fresh, some), accuracy.estimates(sizes, fresh.residuals, some)
        del fresh

        bound_falls = bound < _PROGRESS * state.bounds[own]
        is_falling = bound_falls | (estimate < _PROGRESS * state.estimates[own])
        # A round that was cut short has no estimate, but conjugate gradients never lose ground.
        unbounded = np.where(np.isinf(estimate) & system.is_primal, errors[own], estimate)
        errors[own] = np.where(bound_falls, bound, np.minimum(bound, unbounded))
        state.bounds[own], state.estimates[own] = bound, estimate
        state.unfinished = own[(errors[own] > accuracy.tol) & is_falling & (not allowance.is_spent)]
        state.rounds += 1
        safe_point()

    return _solutions(system, lanes, state.vectors, state.check, state.errors)


def _solutions(
    system: Equations, lanes: Lanes, vectors: np.ndarray, check: Check, errors: np.ndarray
) -> Solutions:
    if system.is_primal:  # a descent from zero is never further from the fit than zero is
        errors = np.minimum(errors, 1.0)
    return Solutions(lanes, vectors, check.coordinates, check.norms, check.squares, errors)
