"""A penalty that selects columns, at one α, by working sets, for systems that share their passes.

An outer iteration solves each system on the columns in memory. One pass then scores all the others,
which completes the duality gap and brings back the columns that should join (Johnson and Guestrin
2015). Those that the next α is likely to need come along, by the strong rule (Tibshirani et al.
2012), so a path takes about one pass for each α.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp

from bigridge.core.progress import Measure
from bigridge.fitting.linear.descent import Descent, Outside
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.proximal import ProximalNewton
from bigridge.fitting.linear.systems import Solutions, Systems
from bigridge.fitting.linear.working_set import WorkingSet
from bigridge.kernels.screening import score_columns
from bigridge.operators.restricted import ByColumns
from bigridge.operators.screening import Candidates, Findings, Query

_LEAST_JOINING = 1000  # columns that may join at once; past this the support may double
_LEAST_GROWTH = 0.05  # of the support; with memory for less, it would crawl to the same refusal
_MARGINS = 0.8, 0.9  # the range of the least score worth holding, over the next ℓ1 penalty
_WITHIN_TOL = 0.1  # work in memory is cheap beside a pass
_ROUGH_GAIN = 0.01  # in the gap, while columns that belong are known to be missing


@dataclass
class Pool:
    """The state between outer iterations, which holds no entry of the matrix.

    Its matrices have a row for each score of each system.
    """

    candidates: Candidates  # the columns in memory, then those that may join
    coefs: np.ndarray  # β of the columns in memory
    coordinates: np.ndarray  # θ
    left_out: float = 0.0  # upper bound on the scores of candidates that the pool could not hold
    is_settled: bool = False  # no further work could lower the gaps
    # What the last outer iteration found.
    gaps: np.ndarray = field(default_factory=lambda: np.array([np.inf]))
    losses: np.ndarray = field(default_factory=lambda: np.empty(0))  # on held-out rows
    largest_outside: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def starting(cls, problem: Problem, systems: Systems, starts: list[Solutions | None]) -> "Pool":
        """A system without a start is at zero."""
        design, shape = problem.design, (problem.n_scores, problem.design.n_columns)
        x = sp.vstack(
            [sp.csr_array(start.x.reshape(shape) if start else shape) for start in starts], "csr"
        )
        columns = np.unique(x.indices).astype(np.intp)
        candidates = Candidates(
            columns, np.full(columns.size, np.inf), design.columns.counts[columns]
        )
        coordinates = np.zeros((len(starts), problem.n_scores * len(problem.weights.F)))
        for k, start in enumerate(starts):
            if start is not None:
                coordinates[k] = start.coordinates[0]
            elif problem.loss is not None:
                deviance = problem.deviance(systems.fold[k], systems.target[k])
                coordinates[k] = deviance.first_coordinates().ravel()
        coefs = x[:, columns].toarray() * design.scale_at(columns)
        return cls(candidates, coefs, coordinates.reshape(len(coefs), len(problem.weights.F)))

    def measure(self) -> Measure:
        return Measure("error", float(self.gaps.max()))

    def next_alpha(self) -> None:
        self.is_settled, self.gaps = False, np.array([np.inf])


class OuterIterations:
    """Within, each system's weights add up to 1, and its penalty is α times a ratio of its own."""

    def __init__(
        self, problem: Problem, systems: Systems, working: WorkingSet, tol: float, next_alpha: float
    ) -> None:
        assert problem.selection is not None
        self.problem, self.systems, self.working, self.tol = problem, systems, working, tol
        self.penalty = problem.selection
        self.alpha = systems.alpha.max()
        self.next_alpha = next_alpha
        ratios = systems.alpha / self.alpha if self.alpha else np.ones(len(systems))
        if not self.penalty.is_per_row:
            ratios /= problem.weights.totals[systems.fold]
        self._ratios = ratios

    def run(self, state: Pool) -> Iterator[float]:
        """A method for `iterate`."""
        while not state.is_settled and (gap := float(state.gaps.max())) > self.tol:
            yield gap / max(self.tol, 1e-100)
            self.step(state)
        yield 0.0

    def step(self, state: Pool) -> None:
        is_rough, columns = self._admit(state), state.candidates.columns
        factors = (
            np.ones(columns.size) if self.penalty.factors is None else self.penalty.factors[columns]
        )
        sizes = 1 / self.problem.design.scale_at(columns)
        descents, is_done = [], not is_rough
        for system in range(len(self.systems)):
            descent = self._descent(state, system, factors * sizes, factors * sizes**2)
            rough_goal = _ROUGH_GAIN * descent.gap(Outside()) if is_rough else 0.0
            is_done &= descent.run(max(_WITHIN_TOL * self.tol, rough_goal))
            descents.append(descent)

        query = self._query(int(state.coefs.any(axis=0).sum()))
        findings = self.working.screen(self._weighted_residuals(state, descents), query)
        gaps = [descent.gap(self._outside(findings, k)) for k, descent in enumerate(descents)]
        state.gaps = np.array(gaps)
        state.largest_outside = findings.largest
        state.is_settled = bool(is_done and findings.largest.max() <= query.l1)

        gradients = np.vstack([descent.gradient for descent in descents]) / sizes
        gradients = np.maximum(gradients, 0) if query.positive else gradients
        scores = score_columns(gradients, factors, query.ratios, query.l1)[0]
        scores[state.coefs.any(axis=0) | (factors * query.ratios.min() * query.l1 == 0)] = np.inf
        stays, joining = scores > query.least_score, findings.candidates
        state.candidates = state.candidates._replace(scores=scores).at(stays).joined(joining)
        state.coefs = state.coefs.compress(stays, axis=1)
        state.left_out = joining.scores[-1] if joining.scores.size == query.most_columns else 0.0

    def _admit(self, state: Pool) -> bool:
        """Hold as much of the pool as fits. Returns whether columns that belong are still unmet."""
        pool, l1, n_held = state.candidates, self._l1(self.alpha), state.coefs.shape[1]
        order = np.argsort(-pool.scores, kind="stable")
        n_fitting = self.working.how_many_fit(pool.counts[order])
        n_wanted, n_support = np.sum(pool.scores > l1), np.isinf(pool.scores[:n_held]).sum()
        if n_fitting < min(n_wanted, n_support * (1 + _LEAST_GROWTH) + 1):
            self.working.require(pool.counts[order[:n_wanted]])

        taken = np.sort(order[:n_fitting])
        coefs = np.zeros((len(state.coefs), taken.size))
        coefs[:, taken < n_held] = state.coefs[:, taken[taken < n_held]]
        state.candidates, state.coefs = pool.at(taken), coefs
        self.working.become(state.candidates.columns, state.candidates.counts)
        return state.left_out > l1 and n_fitting == order.size

    def _l1(self, alpha: float) -> float:
        return alpha * self.penalty.l1_ratio

    def _rows_of(self, system: int) -> slice:
        return slice(system * self.problem.n_scores, (system + 1) * self.problem.n_scores)

    def _descent(self, state: Pool, system: int, l1: np.ndarray, l2: np.ndarray) -> Any:
        alpha, ratio = self.alpha * self._ratios[system], self.penalty.l1_ratio
        penalties = (alpha * ratio * l1, alpha * (1 - ratio) * l2)
        restricted = self.working.restricted
        if self.problem.loss is None:
            return Descent(
                restricted, system, state.coefs[system], penalties, self.penalty.positive
            )
        assert isinstance(restricted, ByColumns)
        fold, target = self.systems.fold[system], self.systems.target[system]
        point = state.coefs[self._rows_of(system)], state.coordinates[self._rows_of(system)]
        deviance, null = self.problem.deviance(fold, target), self.problem.y_norms[fold, target]
        return ProximalNewton(restricted, deviance, point, penalties, null**2)

    def _query(self, n_support: int) -> Query:
        least = np.clip(2 * self.next_alpha - self.alpha, *np.multiply(_MARGINS, self.next_alpha))
        most_columns = max(_LEAST_JOINING, n_support)
        return Query(
            self._l1(self.alpha),
            self._ratios.repeat(self.problem.n_scores),
            self._l1(least),
            most_columns,
            self.penalty.positive,
        )

    def _weighted_residuals(self, state: Pool, descents: list[Any]) -> np.ndarray:
        """Computed afresh. On the way, notes each system's intercept and held-out loss."""
        restricted, weights = self.working.restricted, self.problem.weights
        held_out = (weights.of(fold, held_out=True) for fold in self.systems.fold)
        if self.problem.loss is not None:
            state.losses = np.array(list(map(ProximalNewton.deviance, descents, held_out)))
            return -np.vstack([descent.g for descent in descents])
        residuals, state.losses = restricted.products(state.coefs), np.zeros(len(self.systems))
        for system, (r, w) in enumerate(zip(residuals, held_out, strict=True)):
            np.subtract(restricted.target(system), r, out=r)
            state.coordinates[system] = restricted.centre(system, r) / weights.F[:, 0]
            state.losses[system] = np.einsum("n,n,n", w, r, r)
            r *= restricted.weights(system)
        return residuals

    def _outside(self, findings: Findings, system: int) -> Outside:
        rows = self._rows_of(system)
        largest, l1 = float(findings.largest[rows].max()), self._l1(self.alpha)
        if largest <= l1:
            return Outside()
        l2 = self.alpha - l1
        if l2 == 0 or largest == math.inf:
            return Outside(l1 / largest, math.inf)
        conjugates = self._ratios[system] * findings.excesses[rows].sum() / (2 * l2)
        return Outside(l1 / largest, conjugates)
