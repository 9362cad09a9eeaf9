"""Preconditioned conjugate gradients for (G + αI)x = r, lane by lane in shared passes.

A preconditioner depends on α, so lanes share passes but not a Krylov space (Hestenes and Stiefel
1952). Cost: one pass an iteration; seven vectors a lane.
"""

from dataclasses import dataclass

import numpy as np

from bigridge.core.checkpoint import record, remembered
from bigridge.operators.problem import Equations, Lanes, dots
from bigridge.solvers.accuracy import Accuracy, Correction
from bigridge.solvers.loop import Allowance, iterate

VECTORS_PER_LANE = 7
# The updated residual drifts from the true one, so a round stops here and a fresh one is taken.
_MOST_GAIN_IN_A_ROUND = 1e-10
# Without a bound, a round's own size is the evidence, and it must see most of the error left.
_LEAST_GAIN_WITHOUT_BOUND = 1e-4


@record
@dataclass
class CGState:
    solutions: np.ndarray
    residuals: np.ndarray
    directions: np.ndarray
    energies: np.ndarray  # rᵀM⁻¹r
    distances: np.ndarray  # from each lane's goal, as a factor


class ConjugateGradients:
    def __init__(
        self, system: Equations, lanes: Lanes, residuals: np.ndarray, accuracy: Accuracy
    ) -> None:
        self._system, self._lanes, self._accuracy = system, lanes, accuracy
        self._diagonal = system.diagonal(lanes)
        sizes = _scaled_norms(residuals, self._diagonal)
        floors = np.maximum(accuracy.noise(lanes) * system.size**0.5, _MOST_GAIN_IN_A_ROUND * sizes)
        enough = np.minimum(accuracy.allowed(lanes), _LEAST_GAIN_WITHOUT_BOUND * sizes)
        has_bound = np.isfinite(system.bound_factors(lanes))
        self._size_goals = np.maximum(floors, np.where(has_bound, 0, enough))

    def start(self, residuals: np.ndarray) -> CGState:
        directions = self._system.precondition(residuals, self._diagonal, self._lanes)
        distances = self._distances(residuals, slice(None))
        energies = dots(residuals, directions)
        return CGState(np.zeros_like(residuals), residuals.copy(), directions, energies, distances)

    def _distances(self, residuals: np.ndarray, own: slice | np.ndarray) -> np.ndarray:
        """A lane is done when its bound meets `tol`, or when its scaled residual is small."""
        norms = np.sqrt(dots(residuals, residuals))
        by_bound = norms / self._accuracy.residual_goals(self._lanes[own])
        return np.minimum(
            by_bound, _scaled_norms(residuals, self._diagonal[own]) / self._size_goals[own]
        )

    def distance(self, state: CGState) -> float:
        return float(state.distances.max())

    def step(self, state: CGState) -> None:
        unfinished = state.distances > 1
        own = slice(None) if unfinished.all() else np.flatnonzero(unfinished)
        lanes, directions = self._lanes[own], state.directions[own]

        products = self._system.multiply(directions, lanes.fold)
        products += self._system.penalty(lanes) * directions
        curvatures = dots(directions, products)
        # Only rounding gives a direction no curvature. Such a lane stops where it is.
        moving = (curvatures > 0) & (state.energies[own] > 0)
        steps = np.divide(state.energies[own], curvatures, np.zeros(len(lanes)), where=moving)
        state.solutions[own] += steps[:, None] * directions
        state.residuals[own] -= steps[:, None] * products
        del products

        residuals = state.residuals[own]
        scaled = self._system.precondition(residuals, self._diagonal[own], lanes)
        energies = dots(residuals, scaled)
        ratios = np.divide(energies, state.energies[own], np.zeros(len(lanes)), where=moving)
        scaled += ratios[:, None] * directions
        state.directions[own], state.energies[own] = scaled, energies
        state.distances[own] = moving * self._distances(residuals, own)


def correct_by_cg(
    system: Equations, lanes: Lanes, residuals: np.ndarray, accuracy: Accuracy, allowance: Allowance
) -> Correction:
    method = ConjugateGradients(system, lanes, residuals, accuracy)
    state = remembered("state", lambda: method.start(residuals))
    iterate(method, state, allowance)
    sizes = np.sqrt(np.abs(dots(state.solutions, residuals)))
    return Correction(state.solutions, np.where(state.distances > 1, np.inf, sizes))


def _scaled_norms(residuals: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    return np.sqrt(dots(residuals, residuals / diagonal))
