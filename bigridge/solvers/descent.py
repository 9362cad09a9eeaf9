"""One elastic net in memory: minimise ½ Σ w r² + Σ (l1ⱼ|βⱼ| + ½ l2ⱼβⱼ²) on a working set.

Coordinate descent finds which coefficients are zero, but crawls where columns are correlated. So
between runs of sweeps comes a leap: Anderson extrapolation (Bertrand and Massias 2021) while signs
still change, and a Newton step by conjugate gradients once they have settled. A small support that
resists both, as one with dependent columns does, is solved by factorising its Hessian. A leap is
taken only if it lowers the objective. Cost: no pass.
"""

from typing import NamedTuple

import numpy as np

from bigridge.operators.restricted import Restricted

_SWEEPS = 5  # between leaps
_MOST_CYCLES = 100  # before the caller gets to look at other columns, and to save its state
_FEWEST_CG_STEPS, _MOST_CG_STEPS = 20, 1000
_MOST_FACTORISED = 500  # columns
_PRODUCTS_A_CYCLE = 30  # about; forming a Hessian takes one a column
_NEWTON_GAIN = 1e-6  # in the squared gradient
_SETTLED = 0.002  # the share of signs that may still be changing
_ROUNDING = 1e-28  # of a squared length, relative to the target's
_PATIENCE = 3


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    """Not by BLAS, whose threads would go on spinning during the next sweep."""
    return float(np.einsum("k,k", a, b))


def _reach(beta: np.ndarray, step: np.ndarray, l1: np.ndarray) -> np.ndarray:
    """The share of a step at which each coefficient would cross the kink at zero, or infinity."""
    crosses = (l1 > 0) & (np.sign(step) != np.sign(beta)) & (np.abs(step) > np.abs(beta))
    return np.divide(-beta, step, np.full(beta.size, np.inf), where=crosses)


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
        self._cg_steps, self._leaps = 2 * _FEWEST_CG_STEPS, 0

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
        step = self._solve(self._free, self.gradient[self._free], enough, _MOST_CG_STEPS)
        if step.any():
            self._beta[self._free] += step
            self._move_to(self._beta)

    def _leap(self, iterates: np.ndarray) -> None:
        """Move `beta` on from the last of `iterates`, leaving `gradient` for a sweep to renew."""
        support = np.flatnonzero(self._beta)
        self._leaps += 1
        if 0 < support.size <= min(_MOST_FACTORISED, _PRODUCTS_A_CYCLE * (self._leaps - 1)):
            self._leaps = 1
            if self._search(support, self._active_set_step(support)):
                return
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
        slope = self._slope(support)
        size = _dot(slope, slope / (self._curvatures + self._l2)[support])
        enough = max(_NEWTON_GAIN * size, 1e-4 * _ROUNDING * self._scale)
        length = self._search(support, self._solve(support, slope, enough, self._cg_steps))
        # Long solves are wasted for as long as their steps are cut short.
        steps = 2 * self._cg_steps if length == 1 else self._cg_steps // 2
        self._cg_steps = min(max(steps, _FEWEST_CG_STEPS), _MOST_CG_STEPS)
        return length > 0

    def _active_set_step(self, support: np.ndarray) -> np.ndarray:
        """Newton steps that each end where a coefficient reaches zero, until one is whole."""
        hessian = np.diag(self._l2[support])
        for row, unit in zip(hessian, np.eye(support.size), strict=True):
            row += self._restricted.times(self._lane, support, unit)
        # Along dependent columns the loss is flat, and the damped step runs to the nearest zero.
        damped = hessian + np.diag(1e-12 * hessian.diagonal())
        beta, slope, live = self._beta[support], self._slope(support), np.arange(support.size)
        while live.size:
            step = np.linalg.solve(damped[np.ix_(live, live)], slope[live])
            reach = _reach(beta[live], step, self._l1[support[live]])
            length = reach.min(initial=1.0)
            move = np.where(reach <= length, -beta[live], length * step)
            beta[live] += move
            slope -= hessian[:, live] @ move
            live = live[(reach > length) & (length < 1)]
        return beta - self._beta[support]

    def _slope(self, support: np.ndarray) -> np.ndarray:
        """The objective's gradient, downhill, at coefficients that are not zero."""
        beta = self._beta[support]
        return self.gradient[support] - self._l2[support] * beta - self._l1[support] * np.sign(beta)

    def _search(self, support: np.ndarray, step: np.ndarray) -> float:
        """Take a share of a step that lowers the objective, stopping coefficients at zero."""
        beta, slope = self._beta[support], self._slope(support)
        reach = _reach(beta, step, self._l1[support])
        first = reach.min(initial=1.0)
        for length in [*(length for length in (1, 1 / 4, 1 / 16) if length > first), first]:
            move = np.where(reach <= length, -beta, length * step)
            # The change is found by itself, as it may be far below the objective's rounding.
            curved = self._restricted.times(self._lane, support, move) + self._l2[support] * move
            if _dot(move, curved / 2 - slope) < 0:
                self._beta[support] += move
                return length
        return 0.0

    def _solve(
        self, places: np.ndarray, slope: np.ndarray, enough: float, steps: int
    ) -> np.ndarray:
        """(H + diag l2)⁻¹ slope by conjugate gradients, until the squared residual is `enough`."""
        l2 = self._l2[places]
        diagonal = self._curvatures[places] + l2
        step, residual, direction = np.zeros(places.size), slope.copy(), slope / diagonal
        size = _dot(residual, direction)
        for _ in range(min(2 * places.size + 5, steps)):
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
