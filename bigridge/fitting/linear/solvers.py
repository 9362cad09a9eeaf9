"""Which solvers a problem gets, and the one for ridge's penalty, which does as its planner says.

A wide problem goes to the dual, and a tall one to the primal. The primal also takes the systems
for which the dual is not accurate enough.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bigridge.core import progress
from bigridge.core.checkpoint import Work
from bigridge.fitting.iteration import Iterations, Outcome, Settings
from bigridge.fitting.linear import subspaces, workspace
from bigridge.fitting.linear.forms import Dual, Form, Primal
from bigridge.fitting.linear.inner import Direct, Krylov
from bigridge.fitting.linear.likelihood import objective_in
from bigridge.fitting.linear.newton import Inner, Judge, Newton, Receive, hand_over, minimise
from bigridge.fitting.linear.path import Path, Solver
from bigridge.fitting.linear.plan import DIRECT, LANCZOS, SHIFTED_CG, in_runs, plan_ridge
from bigridge.fitting.linear.preconditioning import preconditioner_for
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.selecting import SelectingSolver
from bigridge.fitting.linear.systems import Solutions, Systems, nearest
from bigridge.fitting.plan import Plan
from bigridge.operators.heavy import HeavyColumns

_TRIAL_WINDOW = 3


def solvers_for(problem: Problem, settings: Settings) -> list[Solver]:
    if problem.selection is not None:
        return [SelectingSolver(problem, settings)]
    if not problem.design.is_wide:
        return [RidgeSolver(Primal(problem), settings)]
    # What was asked for the short dimension may be far too large for the long one.
    long = replace(settings, solver="cg" if settings.solver == "cg" else "auto")
    return [RidgeSolver(Dual(problem), settings), RidgeSolver(Primal(problem), long)]


@dataclass
class _InHand:
    """The state of one batch."""

    newton: Newton | None = None
    is_trial: bool = False
    # Of a batch that shares a Krylov space: that space, its solutions, and how many are checked.
    space: subspaces.Space | None = None
    guesses: Solutions | None = None
    used: int = 0
    checked: int = 0


class RidgeSolver:
    def __init__(self, form: Form, settings: Settings) -> None:
        self._form, self._objective, self._settings = form, objective_in(form), settings
        self._heavy = HeavyColumns(form.problem.weights.F)

    def plan(self, systems: Systems, saved: list[Plan] | None) -> list[Plan]:
        progress.report(self._settings.phase, 0.0)
        return plan_ridge(self._form, systems, self._settings, saved)

    def solve(self, plan: Plan, path: Path, receive: Receive, judge: Judge | None) -> Work[None]:
        settings, batch, objective = self._settings, plan.batches[0], self._objective
        if plan.rank != self._heavy.scale.size:
            self._heavy = HeavyColumns(self._heavy.F)
        purpose = {
            DIRECT: 'solver="direct" (which "cg" can replace)',
            LANCZOS: f'solver="rsvd" at rank {settings.rank:,} (which "cg" can replace)',
        }.get(plan.method, "The solver")
        self._form.blocks.reserve(plan.nbytes, purpose)
        state = path.in_hand = path.in_hand or _InHand(is_trial=plan.trial > 0)
        receive = partial(self._receive, receive, plan, state)
        if plan.method in (SHIFTED_CG, LANCZOS):
            yield from self._share_a_space(plan, state, receive, judge)
            return

        if state.newton is None:
            starts = nearest(path.starts, batch, self._form.is_primal)
            state.newton = Newton.at(objective, objective.at(batch, starts), settings)
            if state.is_trial:
                limit = min(plan.trial, settings.max_iter)
                state.newton.iterations = Iterations(
                    settings.phase, limit, settings.tol, window=_TRIAL_WINDOW
                )
        newton = state.newton
        if state.is_trial:
            yield from minimise(objective, self._krylov(0, 0), newton, receive, judge)
            used = 0 if plan.method == DIRECT else newton.iterations.used
            newton.iterations, state.is_trial = Iterations.of_cg(settings, used), False
        inner: Inner = Direct()
        if plan.method != DIRECT:
            inner = self._krylov(plan.rank, plan.workspace.get("columns", 0))
        yield from minimise(objective, inner, newton, receive, judge)
        if len(newton.points):
            hand_over(newton, newton.points, receive)

    def _krylov(self, n_heavy: int, resident_bytes: int) -> Krylov:
        def heavy() -> HeavyColumns:
            """One copy serves all batches, and all rounds of a search."""
            if n_heavy == 0:
                return HeavyColumns(self._heavy.F)
            if n_heavy != self._heavy.scale.size:
                self._heavy = HeavyColumns.of(self._form.problem.design, n_heavy, resident_bytes)
            return self._heavy

        return Krylov(partial(preconditioner_for, n_heavy, heavy))

    def _share_a_space(
        self, plan: Plan, state: _InHand, receive: Receive, judge: Judge | None
    ) -> Work[None]:
        """Solve a batch in one Krylov space. Then check each, and refine any that need it."""
        form, settings, batch = self._form, self._settings, plan.batches[0]
        if state.guesses is None:
            space = state.space = state.space or subspaces.Space()
            if plan.method == SHIFTED_CG and judge is not None:
                yield from subspaces.search(form, batch, settings, space, receive, judge)
                return
            method = subspaces.by_shifted_cg if plan.method == SHIFTED_CG else subspaces.by_rsvd
            x, state.used = yield from method(form, batch, plan, settings, space)
            state.guesses = Solutions.guessed(batch, form.is_primal, x, len(form.problem.weights.F))
            state.space = None
            del space
        guesses = state.guesses

        def needed(some: Systems) -> int:
            return guesses.x.nbytes + workspace.cg(form, some).total

        while state.newton or state.checked < len(batch):
            if state.newton is None:
                run = in_runs(batch[state.checked :], needed, form.blocks.free_bytes)[0]
                form.blocks.reserve(needed(run), "The solver", resident=False)
                places = range(state.checked, state.checked + len(run))
                points = form.at(run, [guesses[k : k + 1] for k in places])
                state.newton = Newton.at(form, points, settings, state.used)
                state.checked += len(run)
                del points
            if settings.truncate:
                subspaces.sharpen(form, state.newton.points)
            else:
                yield from minimise(form, self._krylov(0, 0), state.newton, receive, judge)
            if len(state.newton.points):
                hand_over(state.newton, state.newton.points, receive)
            state.newton = None

    def _receive(
        self, receive: Receive, plan: Plan, state: _InHand, found: Solutions, outcome: Outcome
    ) -> None:
        """Leave out what rounding has spoilt in the dual, if the primal has room to do better."""
        if not state.is_trial:
            outcome.solver = {DIRECT: "direct", LANCZOS: "rsvd"}.get(plan.method, "cg")
        form, tol = self._form, self._settings.tol
        is_spoilt = outcome.error > tol and outcome.cause == "rounding"
        if is_spoilt and not (form.is_primal or self._settings.truncate):
            design, budget = form.problem.design, form.problem.design.engine.budget
            size = design.held_columns * form.problem.n_scores
            fits = workspace.long_primal(size, budget.threads).total <= budget.free
            if fits and (size or form.problem.loss is None):
                found = found[found.errors <= found.systems.tol]
                outcome.error = float(np.max(found.errors * found.systems.is_certified, initial=0))
        if len(found):
            receive(found, outcome)
