"""`tune`, the one search for α, and the folds that most models judge a penalty by.

A round of penalties advances in all folds together, and only as exactly as the choice needs. The
fit on all rows rides along as fold 0, so that the final fit starts near its end.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bigridge.core.checkpoint import Work
from bigridge.core.errors import MemoryLimitError
from bigridge.fitting.iteration import Settings
from bigridge.fitting.linear.curve import Curve, Grid
from bigridge.fitting.linear.fits import first_scores, solution_bytes
from bigridge.fitting.linear.objective import y_norms
from bigridge.fitting.linear.path import Path, Solver, fit_path
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.systems import Solutions, Systems, those

_LAST_CHANGE = 3  # times the accuracy, as a step leaves well under a third of what it changes
_ACCURACY = 1e-3  # of a held-out error near the best, at the default `tol` or above
_TIMES_TOL = 1e3  # the same for a smaller `tol`
_SLACK = 100  # times the accuracy: how well a losing penalty's distance from the best is known
_LOSING = 1.01  # times the best held-out error
_LONGEST_CURVE = 40  # penalties, as a guess for the memory that fold 0 takes


@dataclass
class Search:
    """The state of `tune`."""

    curve: Curve | None = None
    in_hand: Any = None  # of the round
    is_over: bool = False  # as a round has gone past the best
    shortfall: str = ""  # why weaker penalties could not be fitted
    best: list[Solutions] = field(default_factory=list)  # at the best α
    weakest: list[Solutions] = field(default_factory=list)  # at both ends of the last round
    traced: list[Solutions] = field(default_factory=list)  # fold 0's first score at every α


# The held-out errors at some falling penalties, or at as many of them as can be fitted.
ErrorsAt = Callable[[np.ndarray, Search], Work[Curve]]


def tune(errors_at: ErrorsAt, grid: Grid, per_target: bool, search: Search) -> Work[Curve]:
    while not (search.is_over or search.shortfall):
        if not (alphas := grid.following(search.curve, per_target)).size:
            break
        curve = yield from errors_at(alphas, search)
        search.curve = curve if search.curve is None else search.curve.joined(curve)
        search.in_hand = None
        yield
    if search.curve is None or search.curve.alphas.size == 0:
        raise MemoryLimitError(search.shortfall)
    return search.curve


@dataclass
class _Round:
    path: Path
    losses: np.ndarray  # (alphas, folds, targets): each system's latest, over `_totals`, or NaN
    is_settled: np.ndarray  # (alphas, criteria)
    n_followed: int  # The weaker penalties are dropped, once they are clearly losing.


@dataclass(frozen=True)
class Folding:
    """Held-out errors from the folds numbered 1 to `n_folds`."""

    problem: Problem
    solvers: list[Solver]
    n_folds: int
    per_target: bool
    settings: Settings
    goes_on: bool  # whether the grid is extended while its weakest penalty is the best

    @property
    def _accuracy(self) -> float:
        return min(_ACCURACY, _TIMES_TOL * self.settings.tol)

    @property
    def is_warm(self) -> bool:
        """Whether a round starts from the last. Least squares gains more from sharing a space."""
        return self.problem.loss is not None or self.problem.selection is not None

    def __call__(self, alphas: np.ndarray, search: Search) -> Work[Curve]:
        problem, budget = self.problem, self.problem.design.engine.budget
        state = search.in_hand = search.in_hand or self._begin(alphas, search)
        systems = state.path.systems

        def keep(found: Solutions) -> Solutions:
            state.losses[_places(found.systems)] = found.losses / self._totals[found.systems.target]
            return found.where((found.systems.split == 0) | self.is_warm)

        judge = partial(self._are_settled, state, search.curve)
        with budget.temporarily():
            kept = search.best + search.weakest + search.traced
            count = np.sum((systems.split == 0) | self.is_warm) + sum(map(len, kept))
            budget.hold(count * solution_bytes(problem), "Keeping the solutions")
            yield from fit_path(self.solvers, state.path, keep, judge)

        errors = state.losses[:, 1:].sum(axis=1)
        is_known = ~np.isnan(errors).any(axis=1) & (np.arange(alphas.size) < state.n_followed)
        search.is_over = state.n_followed < alphas.size
        curve = Curve(alphas[is_known], errors[is_known], state.path.outcome, self._accuracy)
        if problem.selection and is_known.any():
            weakest = those(state.path.found, lambda of: of.alpha == curve.alphas[-1])
            most = max(np.diff(some.x.indptr).max() for some in weakest)
            n_columns = np.count_nonzero(problem.design.columns.squared_norms)
            curve = replace(curve, has_room=bool(2 * most < n_columns))
        search.shortfall = state.path.shortfall
        whole = search.curve.joined(curve) if search.curve else curve
        self._retain(state.path.found, whole, alphas.size, search)
        return curve

    def _begin(self, alphas: np.ndarray, search: Search) -> _Round:
        problem, n_targets = self.problem, len(self.problem.y)
        riding_bytes = _LONGEST_CURVE * n_targets * solution_bytes(problem)
        rides = self.is_warm or riding_bytes < problem.design.engine.budget.free / 4
        every, folds = np.tile(alphas[:, None], n_targets), range(1 - rides, 1 + self.n_folds)
        systems = problem.systems(every, self.settings.tol, folds, certified=False)
        is_rising = search.curve is not None and alphas[0] > search.curve.alphas[0]
        starts = (search.best if is_rising else search.weakest) if self.is_warm else []
        losses = np.full((alphas.size, 1 + self.n_folds, n_targets), np.nan)
        is_settled = np.zeros((alphas.size, n_targets if self.per_target else 1), bool)
        return _Round(Path(systems, starts), losses, is_settled, alphas.size)

    @cached_property
    def _totals(self) -> np.ndarray:
        """Of each target's held-out weights."""
        problem = self.problem
        systems = problem.systems(np.zeros((1, len(problem.y))), 0, range(1, 1 + self.n_folds))
        return np.bincount(systems.target, problem.weights.held_out_totals[systems.fold])

    def _are_settled(
        self,
        state: _Round,
        earlier: Curve | None,
        systems: Systems,
        losses: np.ndarray,
        errors: np.ndarray,
    ) -> np.ndarray:
        """A penalty is settled once a step moves its held-out loss too little to matter.

        On ill-conditioned data that can also be a pause, so its objective must be near the least.
        """

        def by_criterion(values: np.ndarray) -> np.ndarray:
            return values[:, 1:] if self.per_target else values[:, 1:].sum(axis=2, keepdims=True)

        table, places = state.losses, _places(systems)
        changes, levels, excesses = np.zeros((3, *table.shape))
        weights, divisors = self.problem.weights, self._totals[systems.target]
        losses = losses / divisors
        shares = (weights.held_out_totals / weights.totals)[systems.fold] / divisors
        excesses[places] = (errors * y_norms(self.problem, systems)) ** 2 * shares
        changes[places], levels[places] = losses - table[places], losses
        table[places] = np.where(np.isnan(losses), table[places], losses)
        totals = by_criterion(table).sum(axis=1)  # NaN until all folds are known
        best = np.fmin.reduce(totals, axis=0)
        if earlier is not None:
            scale = 1 if self.per_target else table.shape[2]
            best = np.fmin(best, scale * earlier.criteria(self.per_target).min(axis=0))
        lowest, slack = best, _SLACK * self._accuracy / _ACCURACY
        if self.goes_on and len(totals) > 1:
            # Where the curve still falls at its weak end, the best lies beyond that.
            lowest = np.fmin(best, totals[-1] - (totals[-2] - totals[-1]).clip(0) / 4)
        sizes = np.maximum(by_criterion(levels).sum(axis=1), slack * np.nan_to_num(totals - lowest))
        left = np.maximum(np.abs(by_criterion(changes)), by_criterion(excesses))
        is_settled = left.sum(axis=1) <= _LAST_CHANGE * self._accuracy * sizes
        own = systems.position, systems.target * self.per_target
        state.is_settled[own] = is_settled[own] | (state.is_settled[own] & np.isnan(losses))
        if self.goes_on:
            state.n_followed = min(state.n_followed, _first_loser(totals, state.is_settled) + 1)
        return is_settled[own] | (systems.position >= state.n_followed)

    def _retain(self, found: list[Solutions], curve: Curve, n_tried: int, search: Search) -> None:
        if curve.alphas.size == 0:
            return
        chosen = np.broadcast_to(curve.alphas[curve.best(self.per_target)], len(self.problem.y))
        search.best = those(search.best + found, lambda of: of.alpha == chosen[of.target])
        if self.is_warm:
            ends = curve.alphas[[-1, -min(max(2, n_tried), curve.alphas.size)]]
            search.weakest = those(search.weakest + found, lambda of: np.isin(of.alpha, ends))
        first = those(found, lambda of: of.split + of.target == 0)
        first = those(first, lambda of: np.isin(of.alpha, curve.alphas))
        search.traced += [first_scores(self.problem, some) for some in first]


def _first_loser(totals: np.ndarray, is_settled: np.ndarray) -> int:
    """The first position at which every criterion has fallen and then clearly risen, if any."""
    known = np.where(is_settled, totals, np.nan)
    least = np.fmin.accumulate(known, axis=0)
    to_come = np.fmin.accumulate(totals[::-1], axis=0)[::-1]
    has_lost = ((np.minimum(known, to_come) > _LOSING * least) & (least < known[0])).all(axis=1)
    return int(has_lost.argmax()) if has_lost.any() else len(totals)


def _places(systems: Systems) -> tuple[np.ndarray, ...]:
    return systems.position, systems.split, systems.target
