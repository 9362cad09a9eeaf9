"""Solving a family of ridge problems: the one place that picks form, method and batches.

Form: the dual if the matrix is wide, else the primal. The primal also takes the lanes of a wide
problem for which the dual is not accurate enough.
Method: see `choice`. "cg" is one Krylov run for all penalties or, for a single penalty,
preconditioned conjugate gradients.
Batches: all lanes share each pass, unless their vectors do not fit in memory together.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from bigridge.core import progress
from bigridge.core.checkpoint import record, remembered
from bigridge.operators.dual import DualSystem
from bigridge.operators.primal import PrimalSystem
from bigridge.operators.problem import Lanes, Problem, System
from bigridge.operators.products import pass_bytes
from bigridge.operators.systems import short_side
from bigridge.solvers import cg, direct, rsvd
from bigridge.solvers.accuracy import Accuracy
from bigridge.solvers.batches import Room, work_through
from bigridge.solvers.choice import choose_solver, trial_iterations
from bigridge.solvers.loop import Allowance, iterate
from bigridge.solvers.refinement import Solutions, check_of_zero, judge, refine
from bigridge.solvers.shifted_cg import ShiftedConjugateGradients

DEFAULT_MAX_ITER = 10_000
# The dual's rounding error is about ε·(largest squared column)/α, and at α = 0 it can diverge.
_LEAST_DUAL_ALPHA = 1e-10

Totals = TypeVar("Totals")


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


Accept = Callable[[Batch], None]


@record
@dataclass
class Solved(Generic[Totals]):
    """What the caller made of the solutions, and how the worst of them went."""

    totals: Totals
    keys: np.ndarray  # of the lanes that are in the totals
    error: float = 0.0
    iterations: int = 0
    solver: str = "direct"


def solve(
    problem: Problem,
    alphas: np.ndarray,
    settings: Settings,
    totals: Totals,
    add: Callable[[Totals, System, Solutions], None],
    system: System | None = None,
) -> Solved[Totals]:
    """Solve every fold at `alphas`, of shape (penalties, targets), and `add` each batch up.

    With folds, only a solution's held-out error is meant for use. Checkpoints hold the totals.
    A `system` that the caller has at hand is tried first, and saves forming its matrix again.
    """
    lanes = Lanes.every(alphas, problem.n_folds)

    def run() -> Solved[Totals]:
        solved = remembered("totals", lambda: Solved(totals, lanes.keys[:0]))

        def accept(batch: Batch) -> None:
            found = batch.solutions
            # A batch that was cut afresh on resuming can repeat a lane.
            if (is_repeated := np.isin(found.lanes.keys, solved.keys)).any():
                found = found[~is_repeated]
            if len(found):
                add(solved.totals, batch.system, found)
            solved.keys = np.concatenate([solved.keys, found.lanes.keys])
            solved.error = float(found.errors.max(initial=solved.error))
            solved.iterations = max(solved.iterations, batch.iterations)
            solved.solver = max(solved.solver, batch.solver, key=("direct", "cg", "rsvd").index)

        def on_short_side() -> Lanes:
            _solve_what_suits(system or short_side(problem), lanes, settings, accept)
            return lanes.without(solved.keys)

        if len(left := remembered("short side", on_short_side)):
            # What was asked for the short side may be far too large for the long one.
            primal = replace(settings, solver="cg" if settings.solver == "cg" else "auto")
            _Solver(PrimalSystem(problem), left, primal).solve(left, accept)
        return solved

    return remembered("solve", run)


def _solve_what_suits(system: System, lanes: Lanes, settings: Settings, accept: Accept) -> None:
    """Leaves out the lanes for which the dual is not accurate enough."""
    design, solver = system.problem.design, _Solver(system, lanes, settings)
    if system.is_primal or settings.subspace.truncate:
        solver.solve(lanes, accept)
        return
    primal_bytes = 8 * design.n_columns * (2 * cg.VECTORS_PER_LANE + design.budget.threads)

    def accept_accurate(batch: Batch) -> None:
        retry = (batch.solutions.errors > settings.tol) & (batch.iterations < solver.max_iter)
        if retry.any() and primal_bytes < design.budget.free:
            batch = batch._replace(solutions=batch.solutions[~retry])
        accept(batch)

    least_alpha = _LEAST_DUAL_ALPHA * design.magnitudes.max()
    solver.solve(lanes[(lanes.alpha > least_alpha) | (solver.name == "direct")], accept_accurate)


class _Solver:
    def __init__(self, system: System, lanes: Lanes, settings: Settings) -> None:
        self.system, self._settings, self.name = system, settings, settings.solver
        self._accuracy = Accuracy(system, settings.tol)
        self.max_iter = settings.max_iter or DEFAULT_MAX_ITER
        if self.name == "auto":
            fits = (
                self._refinement_bytes(lanes[:1]) + self._direct_bytes(1)
                <= system.blocks.free_bytes
            )
            self.name = remembered(
                "solver", lambda: choose_solver(system, lanes, settings.subspace, direct_fits=fits)
            )
        # Folds in the dual follow their held-out predictions in place of their solutions.
        has_folds = system.problem.folds is not None
        self._dual_folds = system if isinstance(system, DualSystem) and has_folds else None
        self._followed_size = self._dual_folds.held_out_size if self._dual_folds else system.size

    def solve(self, lanes: Lanes, accept: Accept) -> None:
        if len(lanes) == 0:
            return
        progress.report(self._settings.phase, 0.0)
        # Penalties share a Krylov space where they are shifts, and positive ones.
        shared = np.isfinite(self.system.bound_factors(lanes)) | self._settings.subspace.truncate
        if self.name == "rsvd":
            work = partial(self._solve_in_subspace, accept)
            work_through(lanes[shared], _by_fold, lambda fold: True, work)
        elif self.name == "cg" and not (_has_one_penalty(lanes) and self._settings.precondition):
            room = Room(self.system.blocks.free_bytes, self._shifted_bytes)
            work = partial(self._solve_shifted, accept)
            work_through(lanes[shared], room.fewest, room.holds, work)
        else:
            shared[:] = False
        room = Room(self.system.blocks.free_bytes, self._refinement_bytes)
        work_through(lanes[~shared], room.fewest, room.holds, partial(self._solve_apart, accept))

    def _allowance(self, used: int = 0, limit: int | None = None) -> Allowance:
        phase, tol = self._settings.phase, self._settings.tol
        return remembered("allowance", lambda: Allowance(phase, limit or self.max_iter, tol, used))

    def _solve_apart(self, accept: Accept, lanes: Lanes) -> None:
        self._reserve(self._refinement_bytes(lanes))
        if self.name != "direct":
            accept(self._refined("cg", lanes, None, self._allowance()))
        elif not remembered("trial", lambda: self._settled_by_trial(accept, lanes)):
            accept(self._refined("direct", lanes, None, self._allowance()))

    def _settled_by_trial(self, accept: Accept, lanes: Lanes) -> bool:
        """Whether conjugate gradients did it in less time than "auto" expects of a direct solve."""
        if self._settings.solver != "auto" or not _has_one_penalty(lanes):
            return False
        if not (limit := remembered("limit", lambda: trial_iterations(self.system, lanes))):
            return False
        batch = self._refined("cg", lanes, None, self._allowance(limit=min(limit, self.max_iter)))
        if is_settled := bool(batch.solutions.errors.max() <= self._settings.tol):
            accept(batch)
        return is_settled

    def _refined(
        self, name: str, lanes: Lanes, start: np.ndarray | None, allowance: Allowance
    ) -> Batch:
        correct = direct.correct_directly if name == "direct" else cg.correct_by_cg
        solutions = refine(self.system, lanes, start, correct, self._accuracy, allowance)
        return Batch(self.system, name, allowance.used, solutions)

    def _finish(self, accept: Accept, lanes: Lanes, vectors: np.ndarray, used: int) -> None:
        """Check the solutions of a shared run, and refine those that need it."""
        room = Room(
            self.system.blocks.free_bytes,
            lambda some: vectors.nbytes + self._refinement_bytes(some),
        )

        def finish(some: Lanes) -> None:
            self._reserve(room.needed(some), resident=False)
            own = vectors[np.argmax(lanes.keys == some.keys[0]) :][: len(some)]
            if self._settings.subspace.truncate:
                solutions = judge(self.system, some, own, self._accuracy)
                accept(Batch(self.system, self.name, used, solutions))
            else:
                accept(self._refined(self.name, some, own, self._allowance(used)))

        work_through(lanes, room.in_order, room.holds, finish)

    def _solve_in_subspace(self, accept: Accept, lanes: Lanes) -> None:
        arguments = self.system, lanes, self._settings.subspace, self._accuracy
        allowance = self._allowance()
        vectors = remembered("solutions", lambda: rsvd.solve_in_subspace(*arguments, allowance))
        self._finish(accept, lanes, vectors, allowance.used)

    def _solve_shifted(self, accept: Accept, lanes: Lanes) -> None:
        allowance = self._allowance()
        vectors, norms = remembered("solutions", lambda: self._run_shifted(lanes, allowance))
        if self._dual_folds:
            held_out = self._dual_folds.score_predictions(vectors, lanes)
            errors, nothing = self._accuracy.bounds(norms, lanes), np.empty((len(lanes), 0))
            scores = Solutions(lanes, nothing, nothing, nothing, held_out, errors)
            accept(Batch(self.system, "cg", allowance.used, scores))
        else:
            self._finish(accept, lanes, vectors, allowance.used)

    def _run_shifted(self, lanes: Lanes, allowance: Allowance) -> tuple[np.ndarray, np.ndarray]:
        """The solutions, or what is followed in their place, and the norms of their residuals."""
        self._reserve(self._shifted_bytes(lanes))
        system = self.system
        sides, owner = lanes.distinct_sides()

        def multiply(vectors: np.ndarray, live: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            if self._dual_folds:
                return self._dual_folds.multiply_and_predict(vectors, sides.fold[live])
            return system.multiply(vectors, sides.fold[live]), vectors

        goals = self._accuracy.residual_goals(lanes)
        method = ShiftedConjugateGradients(multiply, owner, lanes.alpha, goals)
        state = remembered(
            "state",
            lambda: method.start(check_of_zero(system, sides).residuals, self._followed_size),
        )
        iterate(method, state, allowance)
        return state.solutions, np.abs(state.residuals)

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


def _has_one_penalty(lanes: Lanes) -> bool:
    """For each right-hand side."""
    return len(lanes.distinct_sides()[0]) == len(lanes)


def _by_fold(lanes: Lanes) -> list[Lanes]:
    return [lanes[lanes.fold == fold] for fold in np.unique(lanes.fold)]
