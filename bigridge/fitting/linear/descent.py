"""One elastic net in memory: minimise ½ Σ w r² + Σ (l1ⱼ|βⱼ| + ½ l2ⱼβⱼ²) on a working set.

Coordinate descent finds which coefficients are zero, but crawls where columns are correlated. So
runs of sweeps are accelerated: by Anderson extrapolation (Bertrand and Massias 2021) while signs
still change, and by a Newton step once they have settled. A small support that resists both, as one
with dependent columns does, is solved by factorising its Hessian. Such a step is taken only if it
lowers the objective. Cost: no pass.
"""

from collections.abc import Callable
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from bigridge.fitting.linear.rounding import gradient_noise
from bigridge.linalg.cg import CGState, conjugate_gradients
from bigridge.linalg.vectors import dots
from bigridge.operators.expansion import Expansion
from bigridge.operators.restricted import Restricted

_SWEEPS = 5  # in a cycle, which ends by accelerating
_MOST_CYCLES = 100  # before the caller gets to look at other columns, and to save its state
_FEWEST_CG_STEPS, _MOST_CG_STEPS = 20, 1000
_MOST_FACTORISED = 500  # columns
_PRODUCTS_A_CYCLE = 30  # about; forming a Hessian takes one a column
_NEWTON_GAIN = 1e-6  # in the squared gradient
_SETTLED = 0.002  # the fraction of signs that may still be changing
_ROUNDING = 1e-28  # of a squared length, relative to the target's
_PATIENCE = 3


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    """Not by BLAS, whose threads would go on spinning during the next sweep."""
    return float(np.einsum("k,k", a, b))


def _reach(beta: np.ndarray, step: np.ndarray, has_kink: np.ndarray) -> np.ndarray:
    """The fraction of a step at which each coefficient would cross zero, or infinity."""
    crosses = has_kink & (np.sign(step) != np.sign(beta)) & (np.abs(step) > np.abs(beta))
    return np.divide(-beta, step, np.full(beta.size, np.inf), where=crosses)


class Outside(NamedTuple):
    """What columns that are held at zero add to the duality gap."""

    scaling: float = 1.0  # the least l1/|g| among them, or 1
    conjugates: float = 0.0  # Σ (|g| − l1)₊²/(2 l2)


class Descent:
    """Improves `beta` in place, given each column's l1 and l2."""

    def __init__(
        self,
        restricted: Restricted | Expansion,
        system: int,
        beta: np.ndarray,
        penalties: tuple[np.ndarray, np.ndarray],
        positive: bool,
    ) -> None:
        self._restricted, self._system, self._beta = restricted, system, beta
        self._scale = restricted.target_squares[system] or 1.0
        (self._l1, self._l2), self._diagonal = penalties, restricted.diagonal(system)
        matters, is_free = self._diagonal > 0, (self._l1 == 0) & (self._l2 == 0)
        self._positive, self._has_kink = positive, (self._l1 > 0) | positive
        self._free = np.flatnonzero(matters & is_free & (not positive))
        self._bounded = np.flatnonzero(matters & is_free & positive)
        self._penalised = np.flatnonzero(matters & ~is_free)
        self.gradient, self._squares = restricted.gradient(system, beta)
        self._cg_steps, self._cycles = 2 * _FEWEST_CG_STEPS, 0
        # Both gaps need residuals orthogonal to the free columns. This is what they lack of that.
        self._free_excess = 0.0

    def run(self, goal: float, *, fits_free_columns: bool = True) -> bool:
        """Descend until the gap is at most `goal`. Returns whether more work would be of no use.

        Without `fits_free_columns` they are only swept, and the gap proves nothing.
        """
        best, idle, iterates, self._free_excess = np.inf, 0, None, 0.0
        for cycle in count():
            # What the free columns lack is only estimated, so it must be far below the goal.
            is_stuck = fits_free_columns and self._fit_free_columns(_NEWTON_GAIN * goal)
            gap = max(self.gap(Outside()), self._free_excess / _NEWTON_GAIN)
            if gap <= goal or idle >= _PATIENCE or cycle == _MOST_CYCLES:
                break
            if iterates is not None:
                self._accelerate(iterates)
            iterates = np.tile(self._beta, (_SWEEPS + 1, 1))
            self._restricted.sweep(self._system, self._l1, self._l2, self._positive, iterates)
            self._move_to(iterates[-1])
            moved = _dot(self._diagonal, (iterates[-1] - iterates[0]) ** 2)
            size = self._scale + _dot(self._diagonal, self._beta**2)
            idle = 0 if gap < best / 2 else idle + (is_stuck or moved <= 1e3 * _ROUNDING * size)
            best = min(best, gap)
        return gap <= goal or idle >= _PATIENCE

    def gap(self, outside: Outside, slack: Callable[[float], float] | None = None) -> float:
        """The duality gap over Σ w y²: the smaller of two, each a sum of terms that are ≥ 0.

        `slack` gives another loss's part of it, for a dual point that is scaled by so much.
        """
        places = self._penalised
        beta, gradient = self._beta[places], self.gradient[places]
        l1, l2 = self._l1[places], self._l2[places]

        # As a lasso with a row for each ridge term, the residual shrunk until it is feasible.
        slopes = gradient - l2 * beta
        over = (slopes if self._positive else np.abs(slopes)) > l1
        scaling = np.min(l1[over] / np.abs(slopes[over]), initial=outside.scaling)
        gap = (1 - scaling) ** 2 * self._squares / 2 if slack is None else slack(scaling)
        gap += (1 - scaling) ** 2 * _dot(l2 * beta, beta) / 2
        gap += _dot(np.abs(beta), l1 - scaling * slopes * np.sign(beta))

        # With ridge terms the residual is feasible as it is, and the gap is of second order.
        if l2.all():
            clipped = np.clip(gradient, -np.inf if self._positive else -l1, l1)
            plain = _dot(np.abs(beta), l1 - clipped * np.sign(beta))
            plain += _dot(slopes - clipped, (slopes - clipped) / l2) / 2
            gap = min(gap, plain + outside.conjugates)

        return max(float(gap), 0.0) / self._scale + self._free_excess + self._bounded_excess()

    def _bounded_excess(self) -> float:
        """Columns with a bound and no penalty have no gap. This warily estimates their part."""
        places = self._bounded
        gradient = self.gradient[places]
        projected = np.where(self._beta[places] > 0, gradient, np.maximum(gradient, 0))
        return _dot(projected, projected / self._diagonal[places]) / (self._scale * _NEWTON_GAIN)

    def _move_to(self, beta: np.ndarray) -> None:
        self._beta[:] = beta
        self.gradient, self._squares = self._restricted.gradient(self._system, self._beta)

    def measure_free_columns(self) -> None:
        """Have `gap` include a wary estimate of what the columns without a penalty could gain."""
        if self._free.size:
            cg, _ = self._solve(self._free, self.gradient[self._free], self._noise, _MOST_CG_STEPS)
            self._free_excess = cg.xb[0] / (2 * self._scale * _NEWTON_GAIN)

    @property
    def _noise(self) -> float:
        return gradient_noise(self._restricted.n_rows) ** 2 * self._free.size * self._scale

    def _fit_free_columns(self, goal: float) -> bool:
        """Least squares on the columns that have no penalty. Returns whether rounding prevents it.

        Nearly equal columns can hide any error behind a tiny gradient. So, as in `newton`, the
        error is the size of a correction that left only rounding, or else all of the loss.
        """
        free = self._free
        for _ in range(_PATIENCE if free.size else 0):
            cg, is_whole = self._solve(free, self.gradient[free], self._noise, _MOST_CG_STEPS)
            if cg.x.any():
                self._beta[free] += cg.x[0]
                self._move_to(self._beta)
            self._free_excess = (cg.xb[0] if is_whole else self._squares) / (2 * self._scale)
            if self._free_excess <= goal or cg.broke_down[0]:
                return bool(cg.broke_down[0])
        return False

    def _accelerate(self, iterates: np.ndarray) -> None:
        """Move `beta` on from the last of `iterates`, leaving `gradient` for a sweep to renew."""
        support = np.flatnonzero(self._beta)
        self._cycles += 1
        if 0 < support.size <= min(_MOST_FACTORISED, _PRODUCTS_A_CYCLE * (self._cycles - 1)):
            self._cycles = 1
            if self._search(support, self._active_set_step(support)):
                return
        flips = np.sign(iterates[1]) != np.sign(self._beta)
        is_settled = np.count_nonzero(flips & self._has_kink) <= _SETTLED * support.size + 1
        if not (is_settled and self._newton(support)):
            self._extrapolate(support, iterates[:, support])

    def _extrapolate(self, support: np.ndarray, iterates: np.ndarray) -> None:
        steps = np.diff(iterates, axis=0)
        gram = np.einsum("ak,bk->ab", steps * self._diagonal[support], steps)
        if (trace := gram.trace()) > 0:
            weights = np.linalg.solve(gram / trace + 1e-14 * np.eye(_SWEEPS), np.ones(_SWEEPS))
            step = np.einsum("a,ak->k", weights / weights.sum(), iterates[1:] - iterates[-1])
            self._search(support, step)

    def _newton(self, support: np.ndarray) -> bool:
        slope = self._slope(support)
        size = _dot(slope, slope / (self._diagonal + self._l2)[support])
        enough = max(_NEWTON_GAIN * size, 1e-4 * _ROUNDING * self._scale)
        length = self._search(support, self._solve(support, slope, enough, self._cg_steps)[0].x[0])
        # Long solves are wasted for as long as their steps are cut short.
        steps = 2 * self._cg_steps if length == 1 else self._cg_steps // 2
        self._cg_steps = min(max(steps, _FEWEST_CG_STEPS), _MOST_CG_STEPS)
        return length > 0

    def _active_set_step(self, support: np.ndarray) -> np.ndarray:
        """Newton steps that each end where a coefficient reaches zero, until one is whole."""
        hessian = np.diag(self._l2[support])
        for row, unit in zip(hessian, np.eye(support.size), strict=True):
            row += self._restricted.times(self._system, support, unit)
        # Along dependent columns the loss is flat, and the damped step runs to the nearest zero.
        damped = hessian + np.diag(1e-12 * hessian.diagonal())
        beta, slope, live = self._beta[support], self._slope(support), np.arange(support.size)
        while live.size:
            step = np.linalg.solve(damped[np.ix_(live, live)], slope[live])
            reach = _reach(beta[live], step, self._has_kink[support[live]])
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
        """Take a fraction of a step that lowers the objective, stopping coefficients at zero."""
        beta, slope = self._beta[support], self._slope(support)
        reach = _reach(beta, step, self._has_kink[support])
        first = reach.min(initial=1.0)
        for length in [*(length for length in (1, 1 / 4, 1 / 16) if length > first), first]:
            move = np.where(reach <= length, -beta, length * step)
            # The change is found by itself, as it may be far below the objective's rounding.
            curved = self._restricted.times(self._system, support, move) + self._l2[support] * move
            if _dot(move, curved / 2 - slope) < 0:
                self._beta[support] += move
                return length
        return 0.0

    def _solve(
        self, places: np.ndarray, slope: np.ndarray, enough: float, steps: int
    ) -> tuple[CGState, bool]:
        """(H + diag l2)⁻¹ slope, and whether the squared residual came down to `enough`."""
        l2 = self._l2[places]
        diagonal = self._diagonal[places] + l2

        def product(p: np.ndarray, _: np.ndarray) -> np.ndarray:
            Hp = self._restricted.times(self._system, places, p[0]) + l2 * p
            # Along dependent columns the product is rounding. As zero, it ends the iteration.
            return Hp * (dots(p, Hp) > 1e-14 * dots(p, diagonal * p))

        def distance(r: np.ndarray, _: np.ndarray) -> np.ndarray:
            return dots(r, r / diagonal) / enough

        cg = CGState.at_zero(np.array([slope]))
        distances = conjugate_gradients(product, lambda r, _: r / diagonal, distance, cg)
        *_, last = islice(distances, 1 + min(2 * places.size + 5, steps))
        return cg, last <= 1 and not cg.broke_down[0]
