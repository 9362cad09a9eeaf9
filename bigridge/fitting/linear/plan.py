"""The planner: the form, method, preconditioner, batches and memory, before the work starts."""

import shutil
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bigridge.core.block import Axis
from bigridge.engine import vec
from bigridge.engine.plan import entry_bytes
from bigridge.engine.scratch import scratch_parent
from bigridge.fitting.iteration import Settings
from bigridge.fitting.linear import workspace
from bigridge.fitting.linear.costs import Cost, Costs
from bigridge.fitting.linear.forms import Form, short_form
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.systems import Systems
from bigridge.fitting.plan import CG, Plan
from bigridge.fitting.workspace import Workspace
from bigridge.operators.held_gram import HeldGram
from bigridge.operators.tiles import WIDEST, padded

SHIFTED_CG, DIRECT, LANCZOS = "shifted conjugate gradients", "direct solve", "block Lanczos"
NEWTON = "Newton's method, with conjugate gradients for each step"

OVERSAMPLES = 10
LANCZOS_STEPS = 8
# Past this, keeping the basis orthonormal costs more than conjugate gradients take to finish.
LARGEST_BASIS = 3072
_LARGEST_DIRECT = 5_000
# The dual's rounding error is about ε·(largest squared column)/α, and at α = 0 it can diverge.
LEAST_DUAL_ALPHA = 1e-10
_HEAVY_SIZES = [round(16 * 2 ** (k / 2)) for k in range(19)]
# A plan must promise this fraction of the simplest one's time to replace it. Among those that do,
# a pass counts thrice, or so many seconds extra, as a slow disk or network would multiply it.
_WORTH_A_CHANGE, _LEAST_PRICE_OF_A_PASS = 0.75, 0.01
_NEGLIGIBLE = 0.1  # seconds. Planning and setting up would take most of what could be saved.
_PRIMAL_OVERHEAD = 20  # passes' time that its block may cost
_NEWTON_OVERHEAD, _ALWAYS_AFFORDABLE = 10, 0.02  # the same for each Newton step, and in seconds
_SHORTEST_TRIAL = 30
_SEARCH_TOL = 1e-3  # about how exactly a search for α solves
_MOST_GRAM_ENTRIES = 8  # over the matrix's, beyond which its products would cost more than passes
_UNEVEN = 1.2  # threads get equal memory, and somewhat unequal parts of the heavy columns


class Alternative(NamedTuple):
    """One way to solve some systems."""

    plans: list[Plan]
    cost: Cost


def plan_ridge(
    form: Form, systems: Systems, settings: Settings, saved: list[Plan] | None = None
) -> list[Plan]:
    """Plans that cover the systems, except any for which the dual is not accurate enough.

    A resumed job keeps its `saved` plans if they still fit in memory.
    """
    tol = settings.tol if systems.is_certified.any() else max(settings.tol, _SEARCH_TOL)
    planner, problem = _Planner(form, replace(settings, tol=tol)), form.problem
    if saved is not None:
        for plan in saved:
            plan.workspace = planner.measured(plan).workspace
        if all(plan.nbytes <= form.blocks.free_bytes for plan in saved):
            return saved
    if problem.loss is not None or settings.solver in ("direct", "rsvd"):
        problem.design.engine.require_whole(form.axis.other, f"Solving this in the {form.name}")
    if settings.solver == "direct":
        return [planner.plan(DIRECT, systems)]

    least_alpha = LEAST_DUAL_ALPHA * problem.design.columns.squared_norms.max() * problem.curvature
    suitable = systems[(systems.alpha > least_alpha) | form.is_primal | settings.truncate]
    if problem.loss is not None:
        return [planner.newton(suitable)] if len(suitable) else []
    if settings.solver == "rsvd":
        return planner.in_subspaces(suitable)
    plans, cost = planner.iterative(suitable)
    if settings.solver == "cg" or not 0 < form.held_size <= _LARGEST_DIRECT:
        return plans

    # Least squares, and what the dual hands on to the primal, can take any number of iterations.
    is_hard = len(suitable) < len(systems) or systems.alpha.min() == 0
    seconds = planner.costs.direct(systems)
    if is_hard or seconds < cost.seconds:
        direct = planner.plan(DIRECT, systems)
        if direct.nbytes <= form.blocks.free_bytes:
            return [direct if is_hard else planner.with_trial(direct, seconds)]
    return plans


def in_runs(systems: Systems, needed: Callable[[Systems], int], free: int) -> list[Systems]:
    """The longest consecutive runs that fit. A run has at least one system, even if too large."""
    runs = []
    while len(systems):
        count = len(systems)
        if needed(systems) > free:
            count = 1 + bisect_right(range(2, count), free, key=lambda n: needed(systems[:n]))
        runs.append(systems[:count])
        systems = systems[count:]
    return runs


def holding_gram(problem: Problem, settings: Settings) -> Problem:
    """For least squares in several folds: with its Gram matrix in memory, if that pays and fits."""
    form, design, weights = short_form(problem), problem.design, problem.weights
    if problem.loss or problem.selection or settings.solver in ("cg", "rsvd") or not weights.folds:
        return problem
    if not form.held_size:
        return problem
    blocks, costs = form.blocks, Costs(form)
    entries = costs.gram_entries()
    train = weights.folds.train if form.is_primal else None
    is_dense = 4 * entries > form.size**2
    left_out = [] if train is None else vec.summed(lambda x: np.sum(x[1:] != 1, axis=1), train)
    in_folds = entries + sum(costs.gram_entries(count / design.n_rows) for count in left_out)
    forming = workspace.held_gram(form, None if is_dense else in_folds)
    is_small = form.size <= _LARGEST_DIRECT and costs.decomposing_is_cheap()
    is_quick = form.is_primal and entries <= _MOST_GRAM_ENTRIES * blocks.nnz
    if not (is_quick or (is_small and is_dense)) or 3 * forming > blocks.free_bytes:
        return problem
    design.engine.budget.hold(forming, "Holding the Gram matrix")
    scale = design.squared_scale
    row_weights = weights.rows if form.is_primal else None if scale is None else scale.array
    read = partial(design.blocks, form.axis)
    return replace(
        problem, held_gram=HeldGram(read, row_weights, train, None if is_dense else forming)
    )


def _describe_preconditioner(form: Form, n_heavy: int) -> str:
    kind = "heaviest" if form.problem.design.is_wide else "fullest"
    return f"the {n_heavy:,} {kind} columns exactly, and " * (n_heavy > 0) + "the diagonal"


def _with_copy(needed: Workspace, form: Form, costs: Costs, n_heavy: int) -> Workspace:
    """The copy of the heavy columns streams from a scratch file if it does not fit.

    Without blocks of rows to make it from, it is fetched, joined and transposed in memory.
    """
    if n_heavy:
        copy = _copy_bytes(form, costs, n_heavy)
        can_stream = form.problem.design.engine.can_read(Axis.ROWS)
        if not can_stream or needed.total + copy <= form.blocks.free_bytes:
            needed["columns"] = copy if can_stream else 3 * copy
    return needed


def _copy_bytes(form: Form, costs: Costs, n_heavy: int) -> int:
    design = form.problem.design
    entries = costs.heavy_nnz(n_heavy) * entry_bytes(design.engine.source.dtype)
    return int(_UNEVEN * (entries + 4 * design.n_rows))


def _fits(needed: dict[str, int], form: Form, costs: Costs, n_heavy: int) -> bool:
    """In memory, and with any copy that streams on the disk."""
    if sum(needed.values()) > form.blocks.free_bytes:
        return False
    copy = _copy_bytes(form, costs, n_heavy)
    return "columns" in needed or 2 * copy < shutil.disk_usage(scratch_parent()).free


def plan_lanczos(form: Form, block_size: int, wanted: int) -> Plan:
    """As large a basis as fits, from two blocks up to `wanted` vectors."""

    def needed(capacity: int, at_once: int) -> Workspace:
        return workspace.lanczos(form, block_size, capacity, at_once)

    free, least = form.blocks.free_bytes, 2 * block_size
    widths = (block_size, min(block_size, WIDEST))
    at_once = next((width for width in widths if needed(least, width).total <= free), 1)
    capacity = max(least, min(wanted, form.size + block_size))
    while capacity > least and needed(capacity, at_once).total > free:
        capacity = max(least, capacity - block_size)
    return Plan(describe(form), LANCZOS, needed(capacity, at_once), rank=capacity, at_once=at_once)


def rsvd_block_size(form: Form, systems: Systems, settings: Settings) -> int:
    return min(padded(settings.rank + OVERSAMPLES + len(systems.distinct_rhs()[0])), form.size)


def describe(form: Form) -> str:
    return f"{form.name}, with {form.size:,} unknowns" + " in parts" * (not form.held_size)


class _Planner:
    def __init__(self, form: Form, settings: Settings) -> None:
        self._form, self._settings, self._free = form, settings, form.blocks.free_bytes
        self._design, self.costs = form.problem.design, Costs(form, settings.tol)

    def _workspace(self, plan: Plan, batch: Systems) -> Workspace:
        form = self._form
        if plan.method == SHIFTED_CG:
            return workspace.shifted_cg(form, batch)
        if plan.method == LANCZOS:
            block_size = rsvd_block_size(form, batch, self._settings)
            needed = workspace.lanczos(form, block_size, plan.rank, plan.at_once)
            return Workspace(needed, path=2 * 8 * len(batch) * form.size)
        if plan.method == DIRECT:
            return workspace.direct(form, batch)
        if plan.method == NEWTON:
            needed = workspace.newton(form, len(batch), plan.rank)
            return _with_copy(needed, form, self.costs, plan.rank)
        needed = workspace.cg(form, batch, plan.rank)
        return needed if form.is_primal else _with_copy(needed, form, self.costs, plan.rank)

    def measured(self, plan: Plan) -> Plan:
        needs = (self._workspace(plan, batch) for batch in plan.batches)
        return replace(plan, workspace=dict(max(needs, key=lambda needed: needed.total)))

    def plan(self, method: str, systems: Systems, rank: int = 0) -> Plan:
        """In as few batches as fit, of whole penalties or else of whole right-hand sides."""
        plan = Plan(describe(self._form), method, {}, rank=rank)
        if method in (CG, NEWTON):
            plan.preconditioner = _describe_preconditioner(self._form, rank)

        def cut_by(*keys: np.ndarray) -> list[Systems]:
            ordered = systems[np.lexsort(keys[::-1])]
            return in_runs(ordered, lambda some: self._workspace(plan, some).total, self._free)

        fold, target, alpha = systems.fold, systems.target, systems.alpha
        plan.batches = cut_by(alpha, fold, target)
        if len(plan.batches) > 1 and method not in (CG, NEWTON):
            plan.batches = min(cut_by(fold, target, alpha), plan.batches, key=len)
        return self.measured(plan)

    def newton(self, systems: Systems) -> Plan:
        """The preconditioner is built again at every step, so it must be cheap."""
        form, costs, problem = self._form, self.costs, self._form.problem
        plan, most = self.plan(NEWTON, systems), self._design.columns.heavy.size
        count, n_scores = len(plan.batches[0]), problem.n_scores
        plans = {0: plan}
        for size in (*(size for size in _HEAVY_SIZES if size < most), most):
            larger = self.measured(replace(plan, rank=size))
            if _fits(larger.workspace, form, costs, size):
                plans[size] = replace(larger, preconditioner=_describe_preconditioner(form, size))
        if form.is_primal:
            # A diagonal misses how the classes compete, so with several the block gains more.
            passes = _NEWTON_OVERHEAD * min(n_scores, 3)
            affordable = max(passes * costs.one_pass(count * n_scores), _ALWAYS_AFFORDABLE)
            return plans[
                max(x for x in plans if costs.newton_set_up(count, n_scores, x) <= affordable)
            ]
        alpha, price = systems.alpha.min() / problem.curvature, float(costs.one_pass(1))
        options = {x: costs.newton_in_dual(count, n_scores, x, alpha) for x in plans}
        return plans[min(plans, key=lambda x: options[x].seconds + price * options[x].passes)]

    def _can_shift(self, systems: Systems) -> np.ndarray:
        """Penalties share a Krylov space where they are shifts of G, and positive ones."""
        return np.isfinite(self._form.bound_factors(systems.alpha)) | self._settings.truncate

    def in_subspaces(self, systems: Systems) -> list[Plan]:
        form, settings, can_shift = self._form, self._settings, self._can_shift(systems)
        plans = [] if can_shift.all() else [self.plan(CG, systems[~can_shift])]
        if len(shared := systems[can_shift]):
            batches = [shared[shared.fold == fold] for fold in np.unique(shared.fold)]
            block_size = rsvd_block_size(form, batches[0], settings)
            wanted = (LANCZOS_STEPS + 1) * block_size if settings.truncate else LARGEST_BASIS
            with self._design.engine.budget.temporarily() as budget:
                budget.hold(2 * 8 * len(batches[0]) * form.size, "The solutions")
                plan = plan_lanczos(form, block_size, wanted)
            plans.append(self.measured(replace(plan, batches=batches)))
        return plans

    def iterative(self, systems: Systems) -> Alternative:
        """Weak penalties get a preconditioner, and strong ones may share a Krylov space."""
        if len(systems) == 0:
            return Alternative([], Cost(0, 0))
        alternatives = self._alternatives(systems)
        simplest = next(alternatives)
        others = alternatives if simplest.cost.seconds > _NEGLIGIBLE else ()
        price = max(_LEAST_PRICE_OF_A_PASS, 2 * float(self.costs.one_pass(1)))
        to_beat = _WORTH_A_CHANGE * simplest.cost.seconds
        faster = [other for other in others if other.cost.seconds < to_beat]
        return min([simplest, *faster], key=lambda one: one.cost.seconds + price * one.cost.passes)

    def _alternatives(self, systems: Systems) -> Iterator[Alternative]:
        """The simplest comes first."""
        is_path = len(systems.distinct_rhs()[0]) < len(systems)
        anchors, can_shift = systems.anchors(), self._can_shift(systems) & is_path
        for threshold in (*np.unique(anchors[can_shift]), np.inf):
            is_shifted = can_shift & (anchors >= threshold)
            plans, cost = [], Cost(0, 0)
            if is_shifted.any():
                plans = [self.plan(SHIFTED_CG, systems[is_shifted])]
                cost = sum(map(self.costs.shifted_cg, plans[0].batches), cost)
            if is_shifted.all():
                yield Alternative(plans, cost)
                continue
            for plan, more in self._preconditioned(systems[~is_shifted]):
                yield Alternative([plan, *plans], cost + more)

    def _preconditioned(self, systems: Systems) -> Iterator[tuple[Plan, Cost]]:
        """At each size worth weighing, the smallest first."""
        costs, quickest = self.costs, np.inf
        sizes = [size for size in _HEAVY_SIZES if size <= self._design.columns.heavy.size]
        if self._form.is_primal:
            plan = self._primal_plan(systems, sizes)
            yield plan, sum((costs.cg(batch, plan.rank) for batch in plan.batches), Cost(0, 0))
            return
        for n_heavy in (0, *sizes):
            if costs.set_up(systems[:1], n_heavy) > quickest:
                return
            plan = self.plan(CG, systems, n_heavy)
            if n_heavy and not _fits(plan.workspace, self._form, costs, n_heavy):
                return
            cost = sum((costs.cg(batch, n_heavy) for batch in plan.batches), Cost(0, 0))
            quickest = min(quickest, cost.seconds)
            yield plan, cost

    def _primal_plan(self, systems: Systems, sizes: list[int]) -> Plan:
        """No estimate shows what the block will gain, so it is as large as is cheap and fits."""
        plan = self.plan(CG, systems)
        affordable = _PRIMAL_OVERHEAD * self.costs.one_pass(len(plan.batches[0]))
        for n_heavy in reversed(sizes if systems.alpha.max() > 0 else []):
            if self.costs.overhead(plan.batches[0], n_heavy) <= affordable:
                larger = self.plan(CG, systems, n_heavy)
                if larger.nbytes <= self._free and len(larger.batches) == len(plan.batches):
                    return self.with_trial(larger, self.costs.set_up(plan.batches[0], n_heavy))
        return plan

    def with_trial(self, plan: Plan, seconds: float) -> Plan:
        """Try the diagonal alone before a set-up of so many seconds, if that is worth avoiding.

        On nearly orthogonal columns it needs a dozen iterations, and nothing cheap foretells that.
        A trial that gains too slowly is given up after a few.
        """
        passes = int(seconds / self.costs.one_pass(len(plan.batches[0])))
        is_costly = (
            (passes >= 10 and self._form.size > 1000)
            if plan.method == DIRECT
            else not self._form.is_held
        )
        return replace(plan, trial=max(passes, _SHORTEST_TRIAL)) if is_costly else plan
