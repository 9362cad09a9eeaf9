"""Solving a family of ridge problems: the one place that picks form, method and batches.

Form: the dual if the matrix is wide, else the primal. The primal also takes the lanes of a wide
problem for which the dual is not accurate enough.
Method: direct if that is cheaper; else one Krylov run for all penalties; else, for a single
penalty, preconditioned conjugate gradients.
Batches: all lanes share each pass, unless their vectors do not fit in memory together.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bigridge.core import progress
from bigridge.operators.dual import DualSystem
from bigridge.operators.primal import PrimalSystem
from bigridge.operators.problem import Lanes, Problem, System
from bigridge.operators.products import pass_bytes
from bigridge.solvers import cg, direct
from bigridge.solvers.accuracy import Accuracy
from bigridge.solvers.loop import Allowance, iterate
from bigridge.solvers.refinement import Solutions, check_of_zero, refine
from bigridge.solvers.shifted_cg import ShiftedConjugateGradients, ShiftedState

DEFAULT_MAX_ITER = 10_000
# The dual's rounding error is about ε·(largest squared column)/α, and at α = 0 it can diverge.
_LEAST_DUAL_ALPHA = 1e-10
_LARGEST_AUTOMATIC_DIRECT = 5_000


@dataclass(frozen=True)
class Settings:
    solver: str = "auto"
    tol: float = 1e-6
    max_iter: int | None = None
    precondition: bool = True
    phase: str = "Fitting"


class Batch(NamedTuple):
    system: System
    solver: str
    iterations: int
    solutions: Solutions


def solve(problem: Problem, lanes: Lanes, settings: Settings) -> Iterator[Batch]:
    """Each lane's solution, in some batch. With folds, only its held-out error is meant for use."""
    design = problem.design
    if design.is_wide:
        dual = _Solver(DualSystem(problem), lanes, settings)
        suited = dual.is_direct | (lanes.alpha > _LEAST_DUAL_ALPHA * design.magnitudes.max())
        lane_bytes = 8 * design.n_columns * (2 * cg.VECTORS_PER_LANE + design.budget.threads)
        can_retry = lane_bytes < design.budget.free
        left = [lanes[~suited]]
        for batch in dual.batches(lanes[suited]):
            retry = (batch.solutions.errors > settings.tol) & (batch.iterations < dual.max_iter)
            if can_retry and retry.any():
                left.append(batch.solutions.lanes[retry])
                batch = batch._replace(solutions=batch.solutions[~retry])
            yield batch
        lanes = Lanes.joined(left)
        if settings.solver == "direct":  # which the long side may well be too large for
            settings = replace(settings, solver="auto")
    if len(lanes):
        yield from _Solver(PrimalSystem(problem), lanes, settings).batches(lanes)


class _Solver:
    def __init__(self, system: System, lanes: Lanes, settings: Settings) -> None:
        self._system, self._settings = system, settings
        self._accuracy = Accuracy(system, settings.tol)
        self.max_iter = settings.max_iter or DEFAULT_MAX_ITER
        self.is_direct = settings.solver == "direct" or (
            settings.solver == "auto" and self._direct_is_cheaper(lanes)
        )
        # Folds in the dual follow their held-out predictions in place of their solutions.
        has_folds = system.problem.folds is not None
        self._dual_folds = system if isinstance(system, DualSystem) and has_folds else None
        self._followed_size = self._dual_folds.held_out_size if self._dual_folds else system.size

    def _direct_is_cheaper(self, lanes: Lanes) -> bool:
        """Compare rough times, in units of one nonzero's part in a pass."""
        system, size = self._system, self._system.size
        fits = self._refinement_bytes(lanes[:1], is_direct=True) <= system.blocks.room
        nnz, n_folds = system.blocks.nnz, system.problem.n_folds
        gram = nnz**2 / system.blocks.n_lines / 3 * (n_folds if system.is_primal else 1)
        factorisations = np.unique(lanes.alpha).size * n_folds * (size**3 / 200 + 5 * size**2)
        iterations = 100 * (nnz * len(lanes.distinct_sides()[0]) ** 0.5 + 500_000)
        return fits and size <= _LARGEST_AUTOMATIC_DIRECT and gram + factorisations < iterations

    def batches(self, lanes: Lanes) -> Iterator[Batch]:
        if len(lanes) == 0:
            return
        progress.report(self._settings.phase, 0.0)
        shares_krylov_space = np.isfinite(self._system.bound_factors(lanes)) & (not self.is_direct)
        is_single = len(lanes.distinct_sides()[0]) == len(lanes)
        if is_single and self._settings.precondition:
            shares_krylov_space[:] = False

        for batch in self._cut(lanes[shares_krylov_space], self._shifted_bytes):
            yield from self._solve_shifted(batch)
        for batch in self._cut(lanes[~shares_krylov_space], self._refinement_bytes):
            self._reserve(self._refinement_bytes(batch))
            yield self._refined(batch, None, Allowance(self._settings.phase, self.max_iter))

    def _refined(self, lanes: Lanes, start: np.ndarray | None, allowance: Allowance) -> Batch:
        correct = direct.correct_directly if self.is_direct else cg.correct_by_cg
        solutions = refine(self._system, lanes, start, correct, self._accuracy, allowance)
        return Batch(self._system, "direct" if self.is_direct else "cg", allowance.used, solutions)

    def _solve_shifted(self, lanes: Lanes) -> Iterator[Batch]:
        system, allowance = self._system, Allowance(self._settings.phase, self.max_iter)
        self._reserve(self._shifted_bytes(lanes))
        state = self._run_shifted(lanes, allowance)
        vectors, residual_norms = state.solutions, np.abs(state.residuals)
        del state

        if self._dual_folds:
            held_out = self._dual_folds.score_predictions(vectors, lanes)
            nothing = np.empty((len(lanes), 0))
            errors = self._accuracy.bounds(residual_norms, lanes)
            scores = Solutions(lanes, nothing, nothing, nothing, held_out, errors)
            yield Batch(system, "cg", allowance.used, scores)
            return

        def needed(some: Lanes) -> int:
            return vectors.nbytes + self._refinement_bytes(some)

        for part in _longest_runs(lanes, needed, system.blocks.room):
            self._reserve(needed(lanes[part]), resident=False)
            yield self._refined(lanes[part], vectors[part], replace(allowance))

    def _run_shifted(self, lanes: Lanes, allowance: Allowance) -> ShiftedState:
        system = self._system
        sides, owner = lanes.distinct_sides()

        def multiply(vectors: np.ndarray, live: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            if self._dual_folds:
                return self._dual_folds.multiply_and_predict(vectors, sides.fold[live])
            return system.multiply(vectors, sides.fold[live]), vectors

        goals = self._accuracy.residual_goals(lanes)
        method = ShiftedConjugateGradients(multiply, owner, lanes.alpha, goals)
        state = method.start(check_of_zero(system, sides).residuals, self._followed_size)
        iterate(method, state, allowance)
        return state

    def _shifted_bytes(self, lanes: Lanes) -> int:
        system, n_sides = self._system, len(lanes.distinct_sides()[0])
        lanczos = pass_bytes(system.blocks, n_sides) + 8 * system.size * 4 * n_sides
        followed = 8 * self._followed_size * len(lanes)
        checking = 0 if self._dual_folds else self._refinement_bytes(lanes[:1])
        return max(system.nbytes + lanczos + 2 * followed, checking + followed)

    def _refinement_bytes(self, lanes: Lanes, *, is_direct: bool | None = None) -> int:
        system = self._system
        nbytes = system.nbytes + pass_bytes(system.blocks, len(lanes))
        nbytes += 8 * system.size * len(lanes) * (3 + cg.VECTORS_PER_LANE)
        if self.is_direct if is_direct is None else is_direct:
            nbytes += system.dense_bytes(np.unique(lanes.fold).size)
            nbytes += 8 * system.size**2 * direct.MATRICES
        return nbytes

    def _reserve(self, nbytes: int, *, resident: bool = True) -> None:
        purpose = 'solver="direct" (which "cg" can replace)' if self.is_direct else "The solver"
        self._system.blocks.reserve(nbytes, purpose, resident=resident)

    def _cut(self, lanes: Lanes, needed: Callable[[Lanes], int]) -> list[Lanes]:
        """As few batches as fit, of whole right-hand sides or else of whole penalties."""
        orders = (
            np.lexsort((lanes.alpha, lanes.target, lanes.fold)),
            np.lexsort((lanes.target, lanes.fold, lanes.alpha)),
        )
        room = self._system.blocks.room
        cuts = [
            [lanes[order[run]] for run in _longest_runs(lanes[order], needed, room)]
            for order in orders
        ]
        return min(cuts, key=len)


def _longest_runs(lanes: Lanes, needed: Callable[[Lanes], int], room: int) -> Iterator[slice]:
    """Consecutive runs that fit in `room`. A run has at least one lane, whether it fits or not."""
    start = 0

    def needed_up_to(stop: int) -> int:
        return needed(lanes[start:stop])

    while start < len(lanes):
        stop = bisect_right(range(len(lanes) + 1), room, start + 2, key=needed_up_to) - 1
        yield slice(start, stop)
        start = stop
