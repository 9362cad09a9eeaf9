"""One elastic net in memory: minimise ½ Σ w r² + Σ (l1ⱼ|βⱼ| + ½ l2ⱼβⱼ²) on a working set.

Coordinate descent finds which coefficients are zero, but crawls where columns are correlated. So
between runs of sweeps comes a leap: Anderson extrapolation (Bertrand and Massias 2021) while signs
still change, and a Newton step by conjugate gradients once they have settled. A leap is taken only
if it lowers the objective. Cost: no pass.
"""

from typing import NamedTuple

import numpy as np

from bigridge.operators.restricted import Restricted

_SWEEPS = 5  # between leaps
_MOST_CYCLES = 100  # before the caller gets to look at other columns, and to save its state
_MOST_CG_STEPS = 1000
_NEWTON_GAIN = 1e-6  # in the squared gradient
_SETTLED = 0.002  # the share of signs that may still be changing
_ROUNDING = 1e-28  # of a squared length, relative to the target's
_PATIENCE = 3


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    """Not by BLAS, whose threads would go on spinning during the next sweep."""
    return float(np.einsum("k,k", a, b))


class Outside(NamedTuple):
    """What columns that are held at zero add to the duality gap."""

    scaling: float = 1.0  # the least l1/|g| among them, or 1
    conjugates: float = 0.0  # Σ (|g| − l1)₊²/(2 l2)


class Descent:
    """Improves `beta` in place, given each column's l1 and l2."""

    def __init__(
        self,
        restricted: Restricted,
        lane: int,
        beta: np.ndarray,
        penalties: tuple[np.ndarray, np.ndarray],
    ) -> None:
        self._restricted, self._lane, self._beta = restricted, lane, beta
        self._scale = restricted.target_squares[lane] or 1.0
        (self._l1, self._l2), self._curvatures = penalties, restricted.curvatures(lane)
        matters, is_free = self._curvatures > 0, (self._l1 == 0) & (self._l2 == 0)
        self._free = np.flatnonzero(matters & is_free)
        self._penalised = np.flatnonzero(matters & ~is_free)
        self.gradient, self._squares = restricted.gradient(lane, beta)

    def run(self, goal: float) -> bool:
        """Descend until the gap is at most `goal`. Returns whether more work would be of no use."""
        best, idle, iterates = np.inf, 0, None
        for _ in range(_MOST_CYCLES):
            # What the free columns lack is only estimated, so it must be far below the goal.
            self._fit_free_columns(max(_NEWTON_GAIN * goal, _ROUNDING) * self._scale)
            gap = max(self.gap(Outside()), self._free_excess() / _NEWTON_GAIN)
            if gap <= goal or idle >= _PATIENCE:
                return True
            if iterates is not None:
                self._leap(iterates)
            iterates = np.tile(self._beta, (_SWEEPS + 1, 1))
            self._restricted.sweep(self._lane, self._l1, self._l2, iterates)
            self._move_to(iterates[-1])
            moved = _dot(self._curvatures, (iterates[-1] - iterates[0]) ** 2)
            size = self._scale + _dot(self._curvatures, self._beta**2)
            idle = 0 if gap < best / 2 else idle + (moved <= 1e3 * _ROUNDING * size)
            best = min(best, gap)
        return False

    def gap(self, outside: Outside) -> float:
        """The duality gap over Σ w y²: the smaller of two, each a sum of terms that are ≥ 0."""
        places = self._penalised
        beta, gradient = self._beta[places], self.gradient[places]
        l1, l2 = self._l1[places], self._l2[places]

        # As a lasso with a row for each ridge term, the residual shrunk until it is feasible.
        pulls = gradient - l2 * beta
        over = np.abs(pulls) > l1
        scaling = np.min(l1[over] / np.abs(pulls[over]), initial=outside.scaling)
        gap = (1 - scaling) ** 2 * (self._squares + _dot(l2 * beta, beta)) / 2
        gap += _dot(np.abs(beta), l1 - scaling * pulls * np.sign(beta))

        # With ridge terms the residual is feasible as it is, and the gap is of second order.
        if l2.all():
            clipped = np.clip(gradient, -l1, l1)
            plain = _dot(np.abs(beta), l1 - clipped * np.sign(beta))
            plain += _dot(pulls - clipped, (pulls - clipped) / l2) / 2
            gap = min(gap, plain + outside.conjugates)

        return max(float(gap), 0.0) / self._scale + self._free_excess()

    def _free_excess(self) -> float:
        """Both gaps need residuals orthogonal to the free columns. About what they lack of that."""
        gradient = self.gradient[self._free]
        return _dot(gradient, gradient / self._curvatures[self._free]) / (2 * self._scale)

    def _move_to(self, beta: np.ndarray) -> None:
        self._beta[:] = beta
        self.gradient, self._squares = self._restricted.gradient(self._lane, self._beta)

    def _fit_free_columns(self, enough: float) -> None:
        if (step := self._solve(self._free, self.gradient[self._free], enough)).any():
            self._beta[self._free] += step
            self._move_to(self._beta)

    def _leap(self, iterates: np.ndarray) -> None:
        """Move `beta` on from the last of `iterates`, leaving `gradient` for a sweep to renew."""
        support = np.flatnonzero(self._beta)
        flips = np.sign(iterates[1]) != np.sign(self._beta)
        is_settled = np.count_nonzero(flips & (self._l1 > 0)) <= _SETTLED * support.size + 1
        if not (is_settled and self._newton(support)):
            self._extrapolate(support, iterates[:, support])

    def _extrapolate(self, support: np.ndarray, iterates: np.ndarray) -> None:
        steps = np.diff(iterates, axis=0)
        gram = np.einsum("ak,bk->ab", steps * self._curvatures[support], steps)
        if (trace := gram.trace()) > 0:
            mixture = np.linalg.solve(gram / trace + 1e-14 * np.eye(_SWEEPS), np.ones(_SWEEPS))
            step = np.einsum("a,ak->k", mixture / mixture.sum(), iterates[1:] - iterates[-1])
            self._search(support, step)

    def _newton(self, support: np.ndarray) -> bool:
        beta = self._beta[support]
        slope = self.gradient[support] - self._l2[support] * beta
        slope -= self._l1[support] * np.sign(beta)
        size = _dot(slope, slope / (self._curvatures + self._l2)[support])
        enough = max(_NEWTON_GAIN * size, 1e-4 * _ROUNDING * self._scale)
        return self._search(support, self._solve(support, slope, enough))

    def _search(self, support: np.ndarray, step: np.ndarray) -> bool:
        """Take as much of a step as lowers the objective, with no coefficient crossing zero."""
        beta, l1, l2 = self._beta[support], self._l1[support], self._l2[support]
        crosses = (l1 > 0) & (np.sign(step) != np.sign(beta)) & (np.abs(step) > np.abs(beta))
        reach = np.divide(-beta, step, np.full(beta.size, np.inf), where=crosses)
        first = reach.min(initial=1.0)
        for length in [*(length for length in (1, 1 / 4, 1 / 16) if length > first), first]:
            move = np.where(reach <= length, -beta, length * step)
            # The change is found by itself, as it may be far below the objective's rounding.
            curved = self._restricted.times(self._lane, support, move) + l2 * move
            slope = self.gradient[support] - l2 * beta - l1 * np.sign(beta)
            if _dot(move, curved / 2 - slope) < 0:
                self._beta[support] += move
                return True
        return False

    def _solve(self, places: np.ndarray, slope: np.ndarray, enough: float) -> np.ndarray:
        """(H + diag l2)⁻¹ slope by conjugate gradients, until the squared residual is `enough`."""
        l2 = self._l2[places]
        diagonal = self._curvatures[places] + l2
        step, residual, direction = np.zeros(places.size), slope.copy(), slope / diagonal
        size = _dot(residual, direction)
        for _ in range(min(2 * places.size + 5, _MOST_CG_STEPS)):
            if size <= enough:
                break
            product = self._restricted.times(self._lane, places, direction) + l2 * direction
            curvature = _dot(direction, product)
            if curvature <= 1e-14 * _dot(diagonal * direction, direction):
                break  # the columns are dependent along this direction
            step += size / curvature * direction
            residual -= size / curvature * product
            previous, size = size, _dot(residual, residual / diagonal)
            direction = residual / diagonal + size / previous * direction
        return step
