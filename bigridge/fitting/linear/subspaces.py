"""Least squares at many penalties from one Krylov space."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigridge.core.checkpoint import Work
from bigridge.fitting.iteration import Iterations, Outcome, Settings, iterate
from bigridge.fitting.linear.forms import Dual, Form
from bigridge.fitting.linear.newton import MARGIN, Judge, Receive, search_gain
from bigridge.fitting.linear.objective import TINY, Points, y_norms
from bigridge.fitting.linear.plan import LANCZOS_STEPS, rsvd_block_size
from bigridge.fitting.linear.svd import block_product
from bigridge.fitting.linear.systems import Solutions, Systems
from bigridge.fitting.plan import Plan
from bigridge.linalg.lanczos import KrylovSpace, block_lanczos
from bigridge.linalg.shifted_cg import Product, ShiftedState, shifted_conjugate_gradients
from bigridge.linalg.vectors import EPSILON, dots

_DUAL_GAIN = 0.35  # between looks at the held-out rows, which there cost no pass


@dataclass
class Space:
    """The state of any method here."""

    iterations: Iterations | None = None
    shifted: ShiftedState | None = None
    goals: Any = None  # for the residuals' norms, before the next look
    losses: Any = np.nan  # at the last one
    rhs: np.ndarray | None = None
    lanczos: KrylovSpace | None = None


def _final_goals(form: Form, systems: Systems) -> np.ndarray:
    """The norm of a residual at which its bound meets `tol`."""
    allowed = MARGIN * np.maximum(systems.tol, EPSILON) * y_norms(form.problem, systems)
    return np.maximum(allowed / form.bound_factors(systems.alpha), TINY)


def _begin(
    form: Form, systems: Systems, settings: Settings, space: Space, sizes: list[int]
) -> tuple[ShiftedState, Iterations]:
    if space.shifted is None or space.iterations is None:
        distinct, rhs_of = systems.distinct_rhs()
        rhs = form.evaluate(None, distinct).residuals
        space.shifted = ShiftedState.at_zero(rhs, rhs_of, np.array(sizes))
        space.iterations = Iterations.of_cg(settings)
    return space.shifted, space.iterations


def _following_x(form: Form, folds: np.ndarray) -> Product:
    return lambda v, which: (form.times(v, folds[which]), v)


def by_shifted_cg(
    form: Form, systems: Systems, plan: Plan, settings: Settings, space: Space
) -> Work[tuple[np.ndarray, int]]:
    """The solutions, and the iterations taken."""
    state, iterations = _begin(form, systems, settings, space, [form.size] * len(systems))
    product, goals = _following_x(form, systems.distinct_rhs()[0].fold), _final_goals(form, systems)
    yield from iterate(
        shifted_conjugate_gradients(product, systems.alpha, goals, state), iterations
    )
    return state.x.reshape(len(systems), -1), iterations.used


def search(
    form: Form, systems: Systems, settings: Settings, space: Space, receive: Receive, judge: Judge
) -> Work[None]:
    """Iterate, and look at the held-out losses now and then, until the judge is content.

    In the dual, a fold's held-out predictions are linear in u and fall out of every product. So
    they are followed in place of u, which is longer. The errors are those of the recurrence.
    """
    weights, (distinct, _) = form.problem.weights, systems.distinct_rhs()
    if isinstance(form, Dual):
        held_out = list(map(weights.held_out_size, systems.fold))
        sizes, gain = np.where(systems.split > 0, held_out, form.size).tolist(), _DUAL_GAIN
        product = _following_held_out(form, distinct)
    else:
        sizes, gain = [form.size] * len(systems), search_gain(form.problem)
        product = _following_x(form, distinct.fold)
    state, iterations = _begin(form, systems, settings, space, sizes)
    final_goals = _final_goals(form, systems)
    if space.goals is None:
        space.goals = np.maximum(gain * np.abs(state.residuals), final_goals)

    def distances() -> np.ndarray:
        """Of each penalty from its next look."""
        out = np.zeros(systems.position.max() + 1)
        each = np.abs(state.residuals) / space.goals * (state.pivots > 0)
        np.maximum.at(out, systems.position, each)
        return out[systems.position]

    # Where a look takes a pass, it waits for all penalties. Elsewhere each has its own.
    soonest = np.max if form.is_primal else np.min
    while (is_open := np.isfinite(space.goals)).any() and not iterations.is_over:
        iterations.goal = float(np.min(space.goals / final_goals * systems.tol))
        # A system cannot pause while its space grows, so all that are open go on together.
        # So does fold 0, at no cost in passes, which leaves the final fit less to do.
        ends = np.where(is_open | (systems.split == 0), final_goals, np.inf)
        steps = shifted_conjugate_gradients(product, systems.alpha, ends, state)
        yield from iterate((soonest(distances()[is_open]) for _ in steps), iterations)
        is_due, residuals = is_open & (distances() <= 1), np.abs(state.residuals)
        is_seen = is_open if iterations.is_over else is_due
        space.losses = np.where(
            is_seen, _held_out_losses(form, systems, state, is_seen), space.losses
        )
        losses = np.where(is_due, space.losses, np.nan)
        has_ended = is_due & ((residuals <= final_goals) | (state.pivots <= 0))
        is_met = judge(systems, losses, form.bounds(systems, residuals)) | has_ended
        following = np.where(is_due, np.maximum(gain * residuals, final_goals), space.goals)
        space.goals = np.where(is_met, np.inf, following)

    residuals, losses = np.abs(state.residuals), space.losses
    is_met = np.isinf(space.goals) & (state.pivots > 0)
    errors = form.bounds(systems, residuals)
    outcome = Outcome(float(np.max(errors * ~is_met)), iterations.used, "cg", iterations.cause)
    for group in filter(np.any, (systems.split == 0, systems.split > 0)):
        has_x = systems.split[group][0] == 0
        x = [state.image(k) if has_x else np.empty(0) for k in np.flatnonzero(group)]
        found = Solutions.guessed(systems[group], form.is_primal, np.stack(x), len(weights.F))
        receive(replace(found, losses=losses[group], errors=errors[group]), outcome)


def _following_held_out(form: Dual, distinct: Systems) -> Product:
    """Fold 0 holds no rows out, and its u is wanted."""
    weights, folds = form.problem.weights, distinct.fold

    def product(v: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        predictions = form.gram.predictions(v, folds[which])
        images = [
            weights.held_out_part(predicted, folds[k]) if distinct.split[k] else vector
            for vector, predicted, k in zip(v, predictions, which, strict=True)
        ]
        return weights.weigh(predictions, folds[which]), images

    return product


def _held_out_losses(
    form: Form, systems: Systems, state: ShiftedState, is_due: np.ndarray
) -> np.ndarray:
    """NaN for those that are not due. In the primal it takes a pass."""
    problem, losses = form.problem, np.where(is_due, 0, np.nan)
    is_due = is_due & (systems.split > 0)
    if form.is_primal:
        if is_due.any():
            x = state.x.reshape(len(systems), -1)[is_due]
            losses[is_due] = form.evaluate(x, systems[is_due]).losses
        return losses
    distinct, rhs_of = systems.distinct_rhs()
    for rhs in np.unique(rhs_of[is_due]):
        y, fold = problem.y[distinct.target[[rhs]]], distinct.fold[rhs]
        problem.weights.residualise(y, distinct.fold[[rhs]])
        y = problem.weights.held_out_part(y[0], fold)
        for k in np.flatnonzero((rhs_of == rhs) & is_due):
            losses[k] = problem.weights.held_out_squares(y - state.image(k), fold)
    return losses


def by_rsvd(
    form: Form, systems: Systems, plan: Plan, settings: Settings, state: Space
) -> Work[tuple[np.ndarray, int]]:
    """For one fold, by a randomized SVD whose first block holds the right-hand sides.

    The Krylov space of [b, Ω] contains both the leading singular vectors and the iterates of
    conjugate gradients, for every α (Chen, Huber, Lin and Zaid, arXiv 2501.18717). So
    x = Qᵀ(H + αI)⁻¹Q b converges as if those singular values were absent. If the basis fills up
    first, the solutions fall short of `tol`.
    """
    distinct, rhs_of = systems.distinct_rhs()
    block_size = rsvd_block_size(form, systems, settings)
    if state.rhs is None or state.lanczos is None:
        state.rhs = form.evaluate(None, distinct).residuals
        block = np.random.default_rng(settings.seed).standard_normal((block_size, form.size))
        block[: len(distinct)] = state.rhs[:block_size]
        state.lanczos = KrylovSpace.spanned_by(block, plan.rank)
        del block
    rhs, space = state.rhs, state.lanczos
    iterations = Iterations(settings.phase, settings.max_iter, settings.tol, space.steps)
    hardest, _ = systems[np.argsort(systems.alpha)].distinct_rhs()  # each target's smallest α
    goals = _final_goals(form, hardest)

    def distance(space: KrylovSpace) -> float:
        if settings.truncate or space.done == 0:
            return 0.0 if space.steps >= LANCZOS_STEPS else np.inf
        if space.filled + block_size > plan.rank:
            return 0.0
        return max(_distances(space, rhs @ space.Q[:block_size].T, hardest.alpha, goals))

    product = block_product(form, systems.fold[0], plan.at_once)
    yield from iterate(block_lanczos(product, distance, space), iterations)

    values, coordinates = space.ritz_pairs(settings.rank if settings.truncate else None)
    components = (rhs @ space.Q[: space.done].T) @ coordinates.T
    shifted = values + systems.alpha[:, None]
    is_resolved = shifted > space.done * EPSILON * values[0]
    weights = np.divide(components[rhs_of], shifted, np.zeros_like(shifted), where=is_resolved)
    return space.vectors(weights @ coordinates), iterations.used


def _distances(
    space: KrylovSpace, rhs: np.ndarray, alphas: np.ndarray, goals: np.ndarray
) -> Iterator[float]:
    """Given the coordinates of the right-hand sides in the first block, where they lie."""
    rhs = np.pad(rhs, ((0, 0), (0, space.done)))[:, : space.done]
    for alpha in np.unique(alphas):
        same = alphas == alpha
        yield np.max(space.residual_norms(space.solve_shifted(alpha, rhs[same])) / goals[same])


def sharpen(form: Form, points: Points) -> None:
    """Tighten the errors by one pass that shows where in G's spectrum each residual lies.

    The squared error is rᵀg(G)r, with g(λ) = 1/(λ + α) in the primal and λ/(λ + α) in the dual.
    Gauss–Radau quadrature bounds the first from above, and Jensen's inequality the second.
    """
    systems, r = points.systems, points.residuals
    Gr = form.times(r, systems.fold)
    squares = np.maximum(dots(r, r), TINY)
    mean = np.maximum(dots(r, Gr) / squares, TINY)
    if form.is_primal:
        node = np.maximum(dots(Gr, Gr) / squares / mean, mean)
        fraction = 1 - mean / (node + systems.alpha)
    else:
        fraction = mean / (mean + systems.alpha)
    bounds = form.bounds(systems, np.sqrt(squares * np.maximum(fraction, EPSILON)))
    points.solutions.errors = np.minimum(bounds, points.solutions.errors)
