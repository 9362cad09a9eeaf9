"""The solver for a penalty that selects columns: along falling α, each started from the last."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from bigridge.core import progress
from bigridge.core.block import Axis, Block
from bigridge.core.checkpoint import Work
from bigridge.core.errors import MemoryLimitError
from bigridge.engine.column_copy import selected
from bigridge.fitting.iteration import Iterations, Outcome, Settings, iterate
from bigridge.fitting.linear import workspace
from bigridge.fitting.linear.newton import Judge, Receive
from bigridge.fitting.linear.outer_iterations import OuterIterations, Pool
from bigridge.fitting.linear.path import Path
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.rounding import prediction_rounding
from bigridge.fitting.linear.systems import Solutions, Systems, nearest, those
from bigridge.fitting.linear.working_set import WorkingSet
from bigridge.fitting.plan import Plan

_MOST_SYSTEMS = 32  # that share a working set, which is the union of what each one needs
_SEARCH_GAP = 3e-3  # of a fold's loss
_TIMES_TOL = 1e3  # the most that a search loosens `tol` by
_ENDLESS = 1e200  # a penalty that no column within the limits of size overcomes


@dataclass
class _InHand:
    pool: Pool
    iterations: Iterations | None = None  # at the α in hand


class SelectingSolver:
    def __init__(self, problem: Problem, settings: Settings) -> None:
        self._problem, self._settings = problem, settings

    def plan(self, systems: Systems, saved: list[Plan] | None) -> list[Plan]:
        """A batch is some folds and targets, with all of their penalties."""
        problem, blocks = self._problem, self._problem.design.blocks(Axis.COLUMNS)
        if saved and 3 * saved[0].nbytes <= blocks.free_bytes:
            return saved
        pairs, pair_of = systems.distinct_rhs()
        # A third of the memory may go to the systems' residuals.
        each = workspace.screened_system(problem.design.n_rows, problem.n_scores, problem.loss)
        most = max(1, min(problem.design.engine.budget.free // (3 * each), _MOST_SYSTEMS))
        n_left, batches = np.bincount(pair_of), []
        for count in np.unique(n_left):
            same = np.flatnonzero(n_left == count)
            runs = np.split(same, range(most, same.size, most))
            batches += [systems[np.isin(pair_of, run)] for run in runs]
        needed = workspace.screening(blocks, pairs[:most], problem.n_scores, problem.loss)
        form = "a working set of columns, which takes the rest of the memory as it grows"
        method = "coordinate descent, with a pass to screen the other columns"
        return [Plan(form, method, dict(needed), batches=batches)]

    def solve(self, plan: Plan, path: Path, receive: Receive, judge: Judge | None) -> Work[None]:
        """Work in memory is cheap beside a pass, so every fit meets a gap and needs no judge."""
        problem, settings, batch = self._problem, self._settings, plan.batches[0]
        steps = [batch[batch.position == position] for position in np.unique(batch.position)]
        steps.sort(key=lambda systems: -systems.alpha.max())
        working, budget = WorkingSet(problem, steps[0], plan.nbytes), problem.design.engine.budget
        for k, (systems, following) in enumerate(zip(steps, [*steps[1:], steps[-1]], strict=True)):
            if path.is_solved[systems.index[0]]:
                continue
            if path.in_hand is None:
                starts = nearest(path.starts, systems, is_primal=True)
                path.in_hand = _InHand(Pool.starting(problem, systems, starts))
            state = path.in_hand
            tol = settings.tol if judge is None else self._search_tol(path)
            state.iterations = state.iterations or Iterations(
                settings.phase, settings.max_iter, tol
            )
            method = OuterIterations(problem, systems, working, tol, following.alpha.max())
            try:
                with budget.temporarily(), progress.as_part("alpha", k, len(steps)):
                    n_kept = sum(some.x.nnz for some in path.found)
                    budget.hold(24 * n_kept, "Keeping the solutions")
                    yield from iterate(method.run(state.pool), state.iterations, state.pool.measure)
            except MemoryLimitError as error:
                path.shortfall = f"{error} {_way_out(problem, systems)}"
                return
            receive(*self._solutions(systems, state.pool, state.iterations, tol))
            state.iterations = None
            state.pool.next_alpha()

    def _search_tol(self, path: Path) -> float:
        """Under a loss that curves the last digits cost the most, and a choice needs only a few.

        They are counted from the least held-out loss, which may be far below the null deviance.
        """
        problem, tol = self._problem, self._settings.tol
        if problem.loss is None:
            return tol
        if not (known := those(path.found or path.starts, lambda of: of.split > 0)):
            return tol
        losses = [some.losses / problem.y_norms[0, some.systems.target] ** 2 for some in known]
        least = np.nan_to_num(np.concatenate(losses), posinf=0).min()  # A guess has no loss.
        return float(np.clip(_SEARCH_GAP * least, tol, _TIMES_TOL * tol))

    def _solutions(
        self, systems: Systems, pool: Pool, iterations: Iterations, tol: float
    ) -> tuple[Solutions, Outcome]:
        problem, count = self._problem, len(systems)
        columns = pool.candidates.columns[: pool.coefs.shape[1]]
        assert problem.selection is not None
        gamma, factors = pool.coefs / problem.design.scale_at(columns), problem.selection.factors
        norms = np.abs(gamma) @ (np.ones(columns.size) if factors is None else factors[columns])
        rows, places = np.nonzero(gamma)
        entries = gamma[rows, places], (rows, columns[places])
        x = sp.csr_array(entries, (len(gamma), problem.design.n_columns))
        rounding = self._rounding(systems, x, pool) if problem.loss is None else np.zeros(count)
        found = Solutions(
            systems,
            np.ones(count, bool),
            x.reshape(count, -1).tocsr(),
            pool.coordinates.reshape(count, -1).copy(),
            np.empty((count, 0)),
            norms.reshape(count, -1).sum(axis=1),
            pool.losses,
            pool.gaps + rounding,
        )
        counted = found.errors * (systems.is_certified | (pool.gaps > tol))
        cause = "predictions" if rounding.max() > pool.gaps.max() else iterations.cause
        return found, Outcome(float(counted.max()), iterations.used, "cd", cause)

    def _rounding(self, systems: Systems, x: sp.csr_array, pool: Pool) -> np.ndarray:
        """What the rounding of predictions adds to the objective, over Σ w y²."""
        problem, design = self._problem, self._problem.design
        block = Block.from_scipy(x)
        squares = block._replace(values=x.data**2 * design.columns.squared_norms[x.indices])
        terms = np.sqrt(squares.to_scipy().sum(axis=1))
        centred = selected(block, design.columns.centred).to_scipy().toarray()
        centred *= design.scale_at(design.columns.centred)
        intercepts = problem.intercepts(pool.coordinates, systems.target)
        norms = problem.y_norms[0, systems.target]
        rounding = prediction_rounding(problem, intercepts, centred, terms) * systems.is_certified
        return (rounding / np.where(norms > 0, norms, np.inf)) ** 2 / 2

    def largest_alpha(self) -> float:
        """The least that selects nothing if the penalty is all ℓ1, or 0. It takes a pass or two."""
        problem, largest = self._problem, 0.0
        systems = problem.systems(np.full((1, len(problem.y)), _ENDLESS), 0.0)
        [plan] = self.plan(systems, None)
        for batch in plan.batches:
            working = WorkingSet(problem, batch, plan.nbytes)
            pool = Pool.starting(problem, batch, [None] * len(batch))
            for _ in OuterIterations(problem, batch, working, 0.0, _ENDLESS).run(pool):
                progress.report("Finding the largest alpha", None)
            largest = max(largest, float(pool.largest_outside.max()))
        return largest


def _way_out(problem: Problem, systems: Systems) -> str:
    assert problem.selection is not None
    if problem.selection.l1_ratio * systems.alpha.max() == 0:
        return "With no ℓ1 penalty every column is selected: Ridge runs at any size."
    return "Or select fewer columns, with a larger alpha or l1_ratio."
