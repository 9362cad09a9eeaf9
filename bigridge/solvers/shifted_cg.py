"""Conjugate gradients for (G + αI)x = b at many α at once.

Shifting G leaves its Krylov space unchanged, so one Lanczos recurrence for each b serves every α
(Frommer and Maass 1999). Each α carries the LDLᵀ factors of its shifted tridiagonal matrix, and
with them its residual's norm. Cost: one pass an iteration; three vectors a b, and two an α.

The solution enters only linearly, so a caller that needs some image M x, and not x, can have
that followed in its place.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bigridge.core.checkpoint import record
from bigridge.kernels.vectors import advance
from bigridge.operators.problem import dots

# From Lanczos vectors v, and which right-hand sides they belong to, to G v and M v.
Multiply = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


@record
@dataclass
class ShiftedState:
    # One row a right-hand side.
    basis: np.ndarray
    previous: np.ndarray
    beta: np.ndarray  # the tridiagonal entry that joins those two
    # One row a lane.
    solutions: np.ndarray
    directions: np.ndarray
    pivots: np.ndarray
    residuals: np.ndarray  # each lane's residual is this number times `basis`


@dataclass(frozen=True)
class ShiftedConjugateGradients:
    multiply: Multiply
    sides: np.ndarray  # which right-hand side each lane has
    shifts: np.ndarray
    goals: np.ndarray  # for the norm of each lane's residual

    def start(self, right_hand_sides: np.ndarray, image_size: int) -> ShiftedState:
        norms = np.sqrt(dots(right_hand_sides, right_hand_sides))
        shape = (self.shifts.size, image_size)
        return ShiftedState(
            basis=right_hand_sides / np.where(norms > 0, norms, 1)[:, None],
            previous=np.zeros_like(right_hand_sides),
            beta=np.zeros_like(norms),
            solutions=np.zeros(shape),
            directions=np.zeros(shape),
            pivots=np.ones(self.shifts.size),
            residuals=norms[self.sides],
        )

    def _unfinished(self, state: ShiftedState) -> np.ndarray:
        # Rounding can make G + αI indefinite for a tiny α. Such a lane stops where it is.
        return np.flatnonzero((np.abs(state.residuals) > self.goals) & (state.pivots > 0))

    def distance(self, state: ShiftedState) -> float:
        lanes = self._unfinished(state)
        return float(np.max(np.abs(state.residuals[lanes]) / self.goals[lanes], initial=0))

    def step(self, state: ShiftedState) -> None:
        lanes = self._unfinished(state)
        lanes = lanes[np.argsort(self.sides[lanes], kind="stable")]
        live, starts = np.unique(self.sides[lanes], return_index=True)
        basis = state.basis if live.size == len(state.basis) else state.basis[live]
        products, images = self.multiply(basis, live)

        groups = np.split(lanes, starts[1:])
        for side, own, product, image in zip(live, groups, products, images, strict=True):
            # Lanczos: next·β' = G v − a v − β previous.
            vector, beta = state.basis[side], state.beta[side]
            product -= beta * state.previous[side]
            diagonal = np.einsum("m,m", product, vector)
            product -= diagonal * vector
            next_beta = np.sqrt(np.einsum("m,m", product, product))

            # One more row of each LDLᵀ, and the step that it gives.
            for lane in own:
                pivot = diagonal + self.shifts[lane] - beta**2 / state.pivots[lane]
                state.pivots[lane] = pivot
                if pivot > 0:
                    step = state.residuals[lane]
                    advance(state.solutions[lane], state.directions[lane], image, beta, pivot, step)
                    state.residuals[lane] *= -next_beta / pivot

            state.previous[side], state.beta[side] = vector, next_beta
            np.divide(product, next_beta or 1.0, out=state.basis[side])
