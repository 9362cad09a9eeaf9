"""Newton's method under an ℓ1 penalty, on a working set (Lee, Sun and Saunders 2014).

Each step is an elastic net, which `Descent` solves. Cost: no pass.
"""

from dataclasses import replace

import numpy as np

from bigridge.fitting.linear.descent import Descent, Outside
from bigridge.fitting.linear.deviance import Deviance
from bigridge.operators.expansion import Expansion
from bigridge.operators.restricted import ByColumns

_MOST_STEPS = 20  # before the caller gets to look at other columns, and to save its state
_GAIN = 0.01  # in the gap, that is asked of a step
_SPENT = 1e-18  # of the null deviance: a gain in θ so small that a linear step takes all of it


class ProximalNewton:
    """Improves β and θ in place. As for `Descent`, the weights are scaled to add up to 1.

    Attributes:
        eta, g: The scores, and the loss's weighted gradient in them.
    """

    def __init__(
        self,
        columns: ByColumns,
        deviance: Deviance,
        unknowns: tuple[np.ndarray, np.ndarray],
        penalties: tuple[np.ndarray, np.ndarray],
        null_deviance: float,
    ) -> None:
        total, (self._beta, self._coordinates) = deviance.weights.sum(), unknowns
        self._columns, self._scale = columns, null_deviance / total
        self._deviance = replace(deviance, weights=deviance.weights / total)
        n_scores, dimension = self._coordinates.shape
        self._l1, self._l2 = (np.tile(np.pad(x, (0, dimension)), n_scores) for x in penalties)
        # Sweeps are enough for θ alone, as it is brought to its best after every step.
        self._has_free_columns = not np.add(*penalties).all()
        self._expand()

    def _expand(self) -> None:
        scores, F = self._columns.products(self._beta), self._deviance.unpenalised.basis
        (self.g, h), _ = self._deviance.fit_basis(scores, self._coordinates, _SPENT * self._scale)
        self.eta = self._deviance.eta(scores, self._coordinates)
        self._origin = np.hstack([self._beta, self._coordinates]).ravel()
        self._model = Expansion(self._columns.arrays, F, self._origin, (self.g, h), self._scale)
        self._end = self._origin.copy()
        self._descent = Descent(self._model, 0, self._end, (self._l1, self._l2), positive=False)
        self._descent.measure_free_columns()

    @property
    def gradient(self) -> np.ndarray:
        return self._descent.gradient.reshape(len(self._beta), -1)[:, : self._beta.shape[1]]

    def deviance(self, weights: np.ndarray) -> float:
        return self._deviance.at(self.eta, weights)

    def gap(self, outside: Outside) -> float:
        def slack(scaling: float) -> float:
            slacks = self._deviance.loss.slacks(self.eta, self._deviance.y, scaling)
            return float(np.einsum("n,n", self._deviance.weights, slacks))

        return self._descent.gap(outside, slack)

    def run(self, goal: float) -> bool:
        """As `Descent.run`."""
        last, has_fallen = np.inf, True
        for _ in range(_MOST_STEPS):
            gap = self.gap(Outside())
            if gap <= goal or not (has_fallen or gap < last / 2):
                return True
            inner_goal = max(goal / 2, _GAIN * min(gap, 1))
            self._descent.run(inner_goal, fits_free_columns=self._has_free_columns)
            last, has_fallen = gap, self._step(self._end - self._origin)
        return False

    def _step(self, step: np.ndarray) -> bool:
        def penalty_change(length: float) -> float:
            move, beta = length * step, self._origin
            absolute = np.abs(beta + move) - np.abs(beta)
            return float(np.sum(2 * self._l1 * absolute + self._l2 * move * (2 * beta + move)))

        direction = self._model.scores(step)
        slope = float(np.einsum("kn,kn", self.g, direction)) + penalty_change(1) / 2
        length, has_fallen = self._deviance.line_search(self.eta, direction, slope, penalty_change)
        point = self._end if length == 1 else self._origin + length * step
        point, count = point.reshape(len(self._beta), -1), self._beta.shape[1]
        self._beta[:], self._coordinates[:] = point[:, :count], point[:, count:]
        self._expand()
        return has_fallen
