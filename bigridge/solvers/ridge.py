"""Solving a family of ridge problems: the one place that picks form, method and batches.

Form: the dual if the matrix is wide, else the primal. The primal also takes the lanes of a wide
problem for which the dual is not accurate enough.
Method: see `choice`. "cg" is one Krylov run for all penalties or, for a single penalty,
preconditioned conjugate gradients.
Batches: all lanes share each pass, unless their vectors do not fit in memory together.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bigridge.core import progress
from bigridge.operators.dual import DualSystem
from bigridge.operators.primal import PrimalSystem
from bigridge.operators.problem import Lanes, Problem, System
from bigridge.operators.products import pass_bytes
from bigridge.operators.systems import short_side
from bigridge.solvers import cg, direct, rsvd
from bigridge.solvers.accuracy import Accuracy
from bigridge.solvers.choice import choose_solver
from bigridge.solvers.loop import Allowance, iterate
from bigridge.solvers.refinement import Solutions, check_of_zero, judge, refine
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
    subspace: rsvd.Subspace = field(default_factory=rsvd.Subspace)


class Batch(NamedTuple):
    system: System
    solver: str
    iterations: int
    solutions: Solutions


def solve(
    problem: Problem, lanes: Lanes, settings: Settings, system: System | None = None
) -> Iterator[Batch]:
    """Each lane's solution, in some batch. With folds, only its held-out error is meant for use.

    A `system` that the caller has at hand is tried first, and saves forming its matrix again.
    """
    design, first = problem.design, _Solver(system or short_side(problem), lanes, settings)
    if first.system.is_primal or settings.subspace.truncate:
        yield from first.batches(lanes)
        return

    least_alpha = _LEAST_DUAL_ALPHA * design.magnitudes.max()
    suited = (lanes.alpha > least_alpha) | (first.name == "direct")
    primal_bytes = 8 * design.n_columns * (2 * cg.VECTORS_PER_LANE + design.budget.threads)
    left = [lanes[~suited]]
    for batch in first.batches(lanes[suited]):
        retry = (batch.solutions.errors > settings.tol) & (batch.iterations < first.max_iter)
        if retry.any() and primal_bytes < design.budget.free:
            left.append(batch.solutions.lanes[retry])
            batch = batch._replace(solutions=batch.solutions[~retry])
        yield batch
        del batch  # before the next one needs its memory
    lanes = Lanes.joined(left)
    if len(lanes):
        # What was asked for the short side may be far too large for the long one.
        settings = replace(settings, solver="cg" if settings.solver == "cg" else "auto")
        yield from _Solver(PrimalSystem(problem), lanes, settings).batches(lanes)


class _Solver:
    def __init__(self, system: System, lanes: Lanes, settings: Settings) -> None:
        self.system, self._settings, self.name = system, settings, settings.solver
        self._accuracy = Accuracy(system, settings.tol)
        self.max_iter = settings.max_iter or DEFAULT_MAX_ITER
        if self.name == "auto":
            fits = self._refinement_bytes(lanes[:1]) + self._direct_bytes(1) <= system.blocks.room
            self.name = choose_solver(system, lanes, settings.subspace, direct_fits=fits)
        # Folds in the dual follow their held-out predictions in place of their solutions.
        has_folds = system.problem.folds is not None
        self._dual_folds = system if isinstance(system, DualSystem) and has_folds else None
        self._followed_size = self._dual_folds.held_out_size if self._dual_folds else system.size

    def batches(self, lanes: Lanes) -> Iterator[Batch]:
        if len(lanes) == 0:
            return
        progress.report(self._settings.phase, 0.0)
        is_single = len(lanes.distinct_sides()[0]) == len(lanes)
        # Penalties share a Krylov space where they are shifts, and positive ones.
        shared = np.isfinite(self.system.bound_factors(lanes)) | self._settings.subspace.truncate
        if self.name == "rsvd":
            for fold in np.unique(lanes.fold[shared]):
                yield from self._solve_in_subspace(lanes[shared & (lanes.fold == fold)])
        elif self.name == "cg" and not (is_single and self._settings.precondition):
            for batch in self._cut(lanes[shared], self._shifted_bytes):
                yield from self._solve_shifted(batch)
        else:
            shared[:] = False

        for batch in self._cut(lanes[~shared], self._refinement_bytes):
            self._reserve(self._refinement_bytes(batch))
            name = "direct" if self.name == "direct" else "cg"
            yield self._refined(name, batch, None, self._allowance())

    def _allowance(self) -> Allowance:
        return Allowance(self._settings.phase, self.max_iter, self._settings.tol)

    def _refined(
        self, name: str, lanes: Lanes, start: np.ndarray | None, allowance: Allowance
    ) -> Batch:
        correct = direct.correct_directly if name == "direct" else cg.correct_by_cg
        solutions = refine(self.system, lanes, start, correct, self._accuracy, allowance)
        return Batch(self.system, name, allowance.used, solutions)

    def _finish(self, lanes: Lanes, vectors: np.ndarray, allowance: Allowance) -> Iterator[Batch]:
        """Check the solutions of a shared run, and refine those that need it."""

        def needed(some: Lanes) -> int:
            return vectors.nbytes + self._refinement_bytes(some)

        for part in _longest_runs(lanes, needed, self.system.blocks.room):
            self._reserve(needed(lanes[part]), resident=False)
            if self._settings.subspace.truncate:
                solutions = judge(self.system, lanes[part], vectors[part], self._accuracy)
                yield Batch(self.system, self.name, allowance.used, solutions)
            else:
                yield self._refined(self.name, lanes[part], vectors[part], replace(allowance))

    def _solve_in_subspace(self, lanes: Lanes) -> Iterator[Batch]:
        subspace, allowance = self._settings.subspace, self._allowance()
        vectors = rsvd.solve_in_subspace(self.system, lanes, subspace, self._accuracy, allowance)
        yield from self._finish(lanes, vectors, allowance)

    def _solve_shifted(self, lanes: Lanes) -> Iterator[Batch]:
        allowance = self._allowance()
        self._reserve(self._shifted_bytes(lanes))
        state = self._run_shifted(lanes, allowance)
        vectors, residual_norms = state.solutions, np.abs(state.residuals)
        del state
        if self._dual_folds:
            held_out = self._dual_folds.score_predictions(vectors, lanes)
            errors, nothing = (
                self._accuracy.bounds(residual_norms, lanes),
                np.empty((len(lanes), 0)),
            )
            scores = Solutions(lanes, nothing, nothing, nothing, held_out, errors)
            yield Batch(self.system, "cg", allowance.used, scores)
        else:
            yield from self._finish(lanes, vectors, allowance)

    def _run_shifted(self, lanes: Lanes, allowance: Allowance) -> ShiftedState:
        system = self.system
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
        system, n_sides = self.system, len(lanes.distinct_sides()[0])
        lanczos = pass_bytes(system.blocks, n_sides) + 8 * system.size * 4 * n_sides
        followed = 8 * self._followed_size * len(lanes)
        checking = 0 if self._dual_folds else self._refinement_bytes(lanes[:1])
        return max(system.nbytes + lanczos + 2 * followed, checking + followed)

    def _refinement_bytes(self, lanes: Lanes) -> int:
        system = self.system
        nbytes = system.nbytes + pass_bytes(system.blocks, len(lanes))
        nbytes += 8 * system.size * len(lanes) * (3 + cg.VECTORS_PER_LANE)
        return nbytes + (self.name == "direct") * self._direct_bytes(np.unique(lanes.fold).size)

    def _direct_bytes(self, n_folds: int) -> int:
        return self.system.dense_bytes(n_folds) + 8 * self.system.size**2 * direct.MATRICES

    def _reserve(self, nbytes: int, *, resident: bool = True) -> None:
        is_direct = self.name == "direct"
        purpose = 'solver="direct" (which "cg" can replace)' if is_direct else "The solver"
        self.system.blocks.reserve(nbytes, purpose, resident=resident)

    def _cut(self, lanes: Lanes, needed: Callable[[Lanes], int]) -> list[Lanes]:
        """As few batches as fit, of whole right-hand sides or else of whole penalties."""
        orders = (
            np.lexsort((lanes.alpha, lanes.target, lanes.fold)),
            np.lexsort((lanes.target, lanes.fold, lanes.alpha)),
        )
        room = self.system.blocks.room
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
