"""The elastic net at one α, by working sets, for systems that share their passes.

An outer iteration solves each system on the columns in memory. One pass then scores all the others,
which completes the duality gap and brings back the columns that should join (Johnson and Guestrin
2015). Those that the next α is likely to need come along, by the strong rule (Tibshirani et al.
2012), so a path takes about one pass for each α.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from bigridge.core.progress import Measure
from bigridge.fitting.linear.descent import Descent, Outside
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.systems import Systems
from bigridge.fitting.linear.working_set import WorkingSet
from bigridge.kernels.screening import score_columns
from bigridge.operators.screening import Candidates, Findings, Query

# Some selected columns, their counts of entries, and β of shape (targets, columns).
Support = tuple[np.ndarray, np.ndarray, np.ndarray]

_LEAST_JOINING = 1000  # columns that may join at once; past this the support may double
_LEAST_GROWTH = 0.05  # of the support; with memory for less, it would crawl to the same refusal
_MARGINS = 0.8, 0.9  # the range of the least score worth holding, over the next ℓ1 penalty
_WITHIN_TOL = 0.1  # work in memory is cheap beside a pass
_ROUGH_GAIN = 0.01  # in the gap, while columns that belong are known to be missing


@dataclass(frozen=True)
class Penalty:
    """α Σ cⱼ(ρ|sⱼβⱼ| + ½(1 − ρ)(sⱼβⱼ)²) but for α, where s is 1 or the standard deviation."""

    l1_ratio: float
    factors: np.ndarray | None  # c
    scales: np.ndarray | None  # 1/s, or 0 for a constant column
    positive: bool = False

    def at(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """c and s of some columns that are not constant."""
        ones = np.ones(columns.size)
        factors = ones if self.factors is None else self.factors[columns]
        return factors, ones if self.scales is None else 1 / self.scales[columns]


@dataclass
class Search:
    """The state between outer iterations, which holds no entry of the matrix."""

    pool: Candidates  # the columns in memory, then those that may join
    coefs: np.ndarray  # (systems, the columns in memory)
    left_out: float = 0.0  # upper bound on the scores of candidates that the pool could not hold
    is_settled: bool = False  # no further work could lower the gaps
    # What the last outer iteration found for each system.
    gaps: np.ndarray = field(default_factory=lambda: np.array([np.inf]))
    intercepts: np.ndarray = field(default_factory=lambda: np.empty(0))
    held_out_squares: np.ndarray = field(default_factory=lambda: np.empty(0))
    largest_outside: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def starting(cls, support: Support | None, targets: np.ndarray) -> "Search":
        """For systems with these targets. Without a support, from zero."""
        nothing = np.empty(0, np.intp), np.empty(0, np.int32), np.empty((targets.max() + 1, 0))
        columns, counts, coefs = support or nothing
        return cls(Candidates(columns, np.full(columns.size, np.inf), counts), coefs[targets])

    def measure(self) -> Measure:
        return Measure("error", float(self.gaps.max()))

    def next_alpha(self) -> None:
        self.is_settled, self.gaps = False, np.array([np.inf])


@dataclass
class OuterIterations:
    """System k has the penalty `alpha`·`systems.alpha[k]`."""

    problem: Problem
    systems: Systems
    working: WorkingSet
    penalty: Penalty
    tol: float
    alpha: float
    next_alpha: float

    def run(self, state: Search) -> Iterator[float]:
        """A method for `iterate`."""
        while not state.is_settled and (gap := float(state.gaps.max())) > self.tol:
            yield gap / max(self.tol, 1e-100)
            self.step(state)
        yield 0.0

    def step(self, state: Search) -> None:
        is_rough = self._admit(state)
        factors, sizes = self.penalty.at(state.pool.columns)
        descents, is_done = [], not is_rough
        for system, beta in enumerate(state.coefs):
            descent = self._descent(system, beta, factors * sizes, factors * sizes**2)
            rough_goal = _ROUGH_GAIN * descent.gap(Outside()) if is_rough else 0.0
            is_done &= descent.run(max(_WITHIN_TOL * self.tol, rough_goal))
            descents.append(descent)

        query = self._query(int(state.coefs.any(axis=0).sum()))
        findings = self.working.screen(self._weighted_residuals(state), query)
        gaps = [descent.gap(self._outside(findings, k)) for k, descent in enumerate(descents)]
        state.gaps = np.array(gaps)
        state.largest_outside = findings.largest
        state.is_settled = bool(is_done and findings.largest.max() <= query.l1)

        gradients = np.stack([descent.gradient for descent in descents]) / sizes
        gradients = np.maximum(gradients, 0) if query.positive else gradients
        scores = score_columns(gradients, factors, query.ratios, query.l1)[0]
        scores[state.coefs.any(axis=0) | (factors * query.ratios.min() * query.l1 == 0)] = np.inf
        stays, joining = scores > query.least_score, findings.candidates
        state.pool = state.pool._replace(scores=scores).at(stays).joined(joining)
        state.coefs = state.coefs.compress(stays, axis=1)
        state.left_out = joining.scores[-1] if joining.scores.size == query.most_columns else 0.0

    def _admit(self, state: Search) -> bool:
        """Hold as much of the pool as fits. Returns whether columns that belong are still unmet."""
        pool, l1, n_held = state.pool, self._l1(self.alpha), state.coefs.shape[1]
        order = np.argsort(-pool.scores, kind="stable")
        n_fitting = self.working.how_many_fit(pool.counts[order])
        n_wanted, n_support = np.sum(pool.scores > l1), np.isinf(pool.scores[:n_held]).sum()
        if n_fitting < min(n_wanted, n_support * (1 + _LEAST_GROWTH) + 1):
            self.working.require(pool.counts[order[:n_wanted]])

        taken = np.sort(order[:n_fitting])
        coefs = np.zeros((len(self.systems), taken.size))
        coefs[:, taken < n_held] = state.coefs[:, taken[taken < n_held]]
        state.pool, state.coefs = pool.at(taken), coefs
        self.working.become(state.pool.columns, state.pool.counts)
        return state.left_out > l1 and n_fitting == order.size

    def _l1(self, alpha: float) -> float:
        return alpha * self.penalty.l1_ratio

    def _descent(self, system: int, beta: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> Descent:
        alpha, ratio = self.alpha * self.systems.alpha[system], self.penalty.l1_ratio
        penalties = alpha * ratio * l1, alpha * (1 - ratio) * l2
        return Descent(self.working.restricted, system, beta, penalties, self.penalty.positive)

    def _query(self, n_support: int) -> Query:
        least = np.clip(2 * self.next_alpha - self.alpha, *np.multiply(_MARGINS, self.next_alpha))
        most_columns = max(_LEAST_JOINING, n_support)
        return Query(
            self._l1(self.alpha),
            self.systems.alpha,
            self._l1(least),
            most_columns,
            self.penalty.positive,
        )

    def _weighted_residuals(self, state: Search) -> np.ndarray:
        """Computed afresh. On the way, notes each system's intercept and held-out error."""
        restricted = self.working.restricted
        residuals = restricted.products(state.coefs)
        state.intercepts, state.held_out_squares = np.zeros((2, len(self.systems)))
        for system, r in enumerate(residuals):
            np.subtract(restricted.target(system), r, out=r)
            state.intercepts[system] = restricted.centre(system, r)
            if self.problem.weights.folds is not None:
                held_out = self.problem.weights.of(self.systems.fold[system], held_out=True)
                state.held_out_squares[system] = np.einsum("n,n,n", held_out, r, r)
            r *= restricted.weights(system)
        return residuals

    def _outside(self, findings: Findings, system: int) -> Outside:
        largest, l1 = float(findings.largest[system]), self._l1(self.alpha)
        if largest <= l1:
            return Outside()
        l2 = self.alpha - l1
        if l2 == 0 or largest == math.inf:
            return Outside(l1 / largest, math.inf)
        conjugates = self.systems.alpha[system] * findings.excesses[system] / (2 * l2)
        return Outside(l1 / largest, conjugates)
