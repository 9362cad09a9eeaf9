"""The driver for ridge: it solves a problem at some penalties, as the planner says.

A wide problem goes to the dual, and a tall one to the primal. The primal also takes the systems
for which the dual is not accurate enough. Every method ends in refinement, which states the error.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bigridge.core import progress
from bigridge.core.checkpoint import Checkpoint
from bigridge.fitting.iteration import Iterations, Outcome, Settings
from bigridge.fitting.linear import paths, refinement, workspace
from bigridge.fitting.linear.forms import Dual, Form, Primal
from bigridge.fitting.linear.plan import CG, DIRECT, LANCZOS, SHIFTED_CG, Plan, in_runs, plan_ridge
from bigridge.fitting.linear.preconditioning import DualPreconditioner, PrimalPreconditioner
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.refinement import Preconditioner, Refinement, Solutions
from bigridge.fitting.linear.systems import Systems
from bigridge.operators.heavy import HeavyColumns

# Points to start from, by the form's name, the penalty's position and the target.
Starts = Mapping[tuple[str, int, int], np.ndarray]
_TRIAL_WINDOW = 3


class Solved(NamedTuple):
    form: Form
    solutions: Solutions
    outcome: Outcome


def solve(
    problem: Problem,
    alphas: np.ndarray,
    settings: Settings,
    checkpoint: Checkpoint,
    starts: Starts | None = None,
) -> Iterator[Solved]:
    """Solve every fold at `alphas`, of shape (penalties, targets), a batch at a time.

    With folds, only a solution's held-out error is meant for use. A resumed solve leaves out what
    it has yielded before, so the caller keeps what it makes of the batches in the same checkpoint.
    """
    systems = Systems.every(alphas, problem.weights.n_folds)
    unsolved = checkpoint.keep("unsolved", np.ones, len(systems), bool)
    if problem.design.is_wide:
        dual = Dual(problem, checkpoint.keep("dual", dict))
        # The dual tries each system once. Those that it declines or spoils stay unsolved.
        untried = checkpoint.keep("untried", unsolved.copy)
        for solved in _solve_in(dual, systems, untried, settings, starts or {}, checkpoint):
            if len((solved := _accurate_part(solved, settings)).solutions):
                unsolved[solved.solutions.systems.index] = False
                yield solved
        # What was asked for the short dimension may be far too large for the long one.
        settings = replace(settings, solver="cg" if settings.solver == "cg" else "auto")
    # After the dual there is usually nothing left, and this returns at once.
    primal = Primal(problem, checkpoint.keep("primal", dict))
    yield from _solve_in(primal, systems, unsolved, settings, starts or {}, checkpoint)


def _accurate_part(solved: Solved, settings: Settings) -> Solved:
    """Leave out what rounding has spoilt in the dual, if the primal has the memory to do better."""
    form, solutions, outcome = solved
    if outcome.error <= settings.tol or outcome.cause != "rounding" or settings.truncate:
        return solved
    design, budget = form.problem.design, form.problem.design.engine.budget
    if workspace.long_primal(design.n_columns, budget.threads).total > budget.free:
        return solved
    accurate = solutions[solutions.errors <= settings.tol]
    return Solved(form, accurate, replace(outcome, error=accurate.errors.max(initial=0)))


def _solve_in(
    form: Form,
    systems: Systems,
    pending: np.ndarray,
    settings: Settings,
    starts: Starts,
    checkpoint: Checkpoint,
) -> Iterator[Solved]:
    """Plan the `pending` systems and work through them, clearing that mask on the way."""
    if not pending.any():
        return
    progress.report(settings.phase, 0.0)
    with checkpoint.part(f"in the {form.name}") as part:
        plans = plan_ridge(form, systems[pending], settings, part.state.get("plans"))
        part.state["plans"] = plans
        for plan in plans:
            solver = _Solver(form, plan, settings, starts)
            for batch in (batch for batch in plan.batches if pending[batch.index].any()):
                with part.part(f"{plan.method}, {plan.rank}, {batch.digest()}") as in_hand:
                    for solved in solver.solve(batch, pending[batch.index], in_hand):
                        yield solved
                        pending[solved.solutions.systems.index] = False
                part.offer()
    pending[:] = False  # also for those that the planner declined


class _Solver:
    """Carries out one plan: it builds the preconditioner and calls the method, batch by batch."""

    def __init__(self, form: Form, plan: Plan, settings: Settings, starts: Starts) -> None:
        self._form, self._plan, self._settings, self._starts = form, plan, settings, starts
        self._purpose = {
            DIRECT: 'solver="direct" (which "cg" can replace)',
            LANCZOS: f'solver="rsvd" at rank {settings.rank:,} (which "cg" can replace)',
        }.get(plan.method, "The solver")
        progress.explain(plan)

    def solve(
        self, batch: Systems, pending: np.ndarray, checkpoint: Checkpoint
    ) -> Iterator[Solved]:
        form, plan, settings = self._form, self._plan, self._settings
        form.blocks.reserve(plan.nbytes, self._purpose)
        if plan.method in (CG, DIRECT):
            yield self._refine(batch, checkpoint)
        elif plan.method == SHIFTED_CG and isinstance(form, Dual) and form.problem.weights.folds:
            yield Solved(form, *paths.score_folds(form, batch, settings, checkpoint))
        else:
            method = paths.by_shifted_cg if plan.method == SHIFTED_CG else paths.by_rsvd
            x, used = checkpoint.run("path", method, form, batch, plan, settings)
            done = np.count_nonzero(~pending)
            yield from self._finish_path(batch[done:], x[done:], used, checkpoint)

    def _refine(self, batch: Systems, checkpoint: Checkpoint) -> Solved:
        """Correct zeros, or given starts, by conjugate gradients or directly, in shared passes."""
        form, plan, settings = self._form, self._plan, self._settings
        state = checkpoint.keep("refinement", self._begin, batch)
        limit = min(plan.trial, settings.max_iter)
        trial = Iterations(settings.phase, limit, settings.tol, window=_TRIAL_WINDOW)
        if plan.trial:
            trial = checkpoint.run("trial", self._by_cg, state, 0, trial)
            if (state.errors <= state.goals).all():
                return Solved(form, state.solutions(), state.outcome(trial, "cg"))
        if plan.method == DIRECT:
            solves = checkpoint.keep("solves", Iterations.of_cg, settings)
            refinement.refine_directly(form, state, solves, checkpoint)
            return Solved(form, state.solutions(), state.outcome(solves, "direct"))
        iterations = Iterations.of_cg(settings, trial.used)
        iterations = self._by_cg(state, plan.rank, iterations, checkpoint)
        return Solved(form, state.solutions(), state.outcome(iterations, "cg"))

    def _begin(self, batch: Systems) -> Refinement:
        keys = [(self._form.name, *key) for key in zip(batch.position, batch.target, strict=True)]
        start = None
        if all(key in self._starts for key in keys):
            start = np.stack([self._starts[key] for key in keys])
        return refinement.begin(self._form, batch, start, self._settings.tol)

    def _finish_path(
        self, batch: Systems, x: np.ndarray, used: int, checkpoint: Checkpoint
    ) -> Iterator[Solved]:
        """Check the solutions from a shared space, and refine any that need it."""
        form, settings = self._form, self._settings
        solver = "rsvd" if self._plan.method == LANCZOS else "cg"

        def needed(some: Systems) -> int:
            return path_bytes + workspace.cg(form, some).total

        path_bytes = x.nbytes
        for run in in_runs(batch, needed, form.blocks.free_bytes):
            form.blocks.reserve(needed(run), "The solver", resident=False)
            start, x = np.split(x, [len(run)])
            iterations = Iterations.of_cg(settings, used)
            with checkpoint.part(run.digest()) as part:
                state = part.keep("refinement", refinement.begin, form, run, start, settings.tol)
                if settings.truncate:
                    state.errors = paths.sharp_bounds(form, state)
                elif not iterations.is_over:
                    iterations = self._by_cg(state, 0, iterations, part)
            yield Solved(form, state.solutions(), state.outcome(iterations, solver))

    def _by_cg(
        self, state: Refinement, n_heavy: int, iterations: Iterations, checkpoint: Checkpoint
    ) -> Iterations:
        iterations = checkpoint.keep("iterations", lambda: iterations)
        if state.unfinished.size:
            precondition = self._preconditioner(state.systems, n_heavy)
            refinement.refine_by_cg(self._form, state, precondition, iterations, checkpoint)
        return iterations

    def _preconditioner(self, systems: Systems, n_heavy: int) -> Preconditioner:
        form = self._form
        if isinstance(form, Primal):
            return PrimalPreconditioner(form, systems, n_heavy)
        assert isinstance(form, Dual)
        heavy = self._heavy if n_heavy else HeavyColumns(form.problem.weights)
        return DualPreconditioner(form, systems, heavy)

    @cached_property
    def _heavy(self) -> HeavyColumns:
        """One copy serves all batches."""
        problem, resident_bytes = self._form.problem, self._plan.workspace.get("columns", 0)
        return HeavyColumns.of(problem.design, problem.weights, self._plan.rank, resident_bytes)
