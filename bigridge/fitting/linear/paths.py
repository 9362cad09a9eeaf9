"""Solutions at many penalties from one Krylov space."""

from collections.abc import Iterator

import numpy as np

from bigridge.core.checkpoint import Checkpoint
from bigridge.fitting.iteration import Iterations, Outcome, Settings, iterate
from bigridge.fitting.linear.forms import Dual, Form
from bigridge.fitting.linear.plan import LANCZOS_STEPS, Plan, rsvd_block_size
from bigridge.fitting.linear.refinement import Refinement, Solutions, error_bounds, residual_goals
from bigridge.fitting.linear.svd import block_product
from bigridge.fitting.linear.systems import Systems
from bigridge.linalg.lanczos import KrylovSpace, block_lanczos
from bigridge.linalg.shifted_cg import Product, ShiftedState, shifted_conjugate_gradients
from bigridge.linalg.vectors import EPSILON, dots


def by_shifted_cg(
    form: Form, systems: Systems, plan: Plan, settings: Settings, checkpoint: Checkpoint
) -> tuple[np.ndarray, int]:
    """The solutions, and the iterations taken."""
    folds = systems.distinct_rhs()[0].fold

    def product(v: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return form.times(v, folds[which]), v

    state, iterations = _run_shifted(form, systems, product, form.size, settings, checkpoint)
    return state.x, iterations.used


def score_folds(
    form: Dual, systems: Systems, settings: Settings, checkpoint: Checkpoint
) -> tuple[Solutions, Outcome]:
    """A fold is judged by its held-out rows alone.

    Their predictions are linear in u and fall out of every product, so they are followed in place
    of u, which is longer. The errors are then those of the recurrence.
    """
    weights, (distinct, rhs_of) = form.problem.weights, systems.distinct_rhs()

    def product(v: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        folds = distinct.fold[which]
        predictions = form.gram.predictions(v, folds)
        held_out = weights.held_out_part(predictions, folds)
        return weights.weigh(predictions, folds), held_out

    size = weights.held_out_size
    state, iterations = _run_shifted(form, systems, product, size, settings, checkpoint)
    y = form.problem.y[distinct.target]
    weights.residualise(y, distinct.fold)
    y = weights.held_out_part(y, distinct.fold)
    misfits = (x - y[k] for x, k in zip(state.x, rhs_of, strict=True))
    squares = weights.held_out_squares(misfits, systems.fold)
    errors = error_bounds(form, systems, np.abs(state.residuals))
    nothing = np.empty((len(systems), 0))
    outcome = Outcome(errors.max(), iterations.used, "cg", iterations.cause)
    return Solutions(systems, nothing, nothing, nothing, squares, errors), outcome


def _run_shifted(
    form: Form,
    systems: Systems,
    product: Product,
    image_size: int,
    settings: Settings,
    checkpoint: Checkpoint,
) -> tuple[ShiftedState, Iterations]:
    def at_zero() -> ShiftedState:
        distinct, rhs_of = systems.distinct_rhs()
        return ShiftedState.at_zero(form.evaluate(None, distinct).residuals, rhs_of, image_size)

    state = checkpoint.keep("shifted cg", at_zero)
    iterations = checkpoint.keep("iterations", Iterations.of_cg, settings)
    goals = residual_goals(form, systems, settings.tol)
    steps = shifted_conjugate_gradients(product, systems.alpha, goals, state)
    iterate(steps, iterations, checkpoint)
    return state, iterations


def by_rsvd(
    form: Form, systems: Systems, plan: Plan, settings: Settings, checkpoint: Checkpoint
) -> tuple[np.ndarray, int]:
    """For one fold, by a randomized SVD whose first block holds the right-hand sides.

    The Krylov space of [b, Ω] contains both the leading singular vectors and the iterates of
    conjugate gradients, for every α (Chen, Huber, Lin and Zaid, arXiv 2501.18717). So
    x = Qᵀ(H + αI)⁻¹Q b converges as if those singular values were absent. If the basis fills up
    first, the solutions fall short of `tol`.
    """
    distinct, rhs_of = systems.distinct_rhs()
    block_size = rsvd_block_size(form, systems, settings)
    rhs = checkpoint.keep("rhs", lambda: form.evaluate(None, distinct).residuals)

    def first_space() -> KrylovSpace:
        block = np.random.default_rng(settings.seed).standard_normal((block_size, form.size))
        block[: len(rhs)] = rhs[:block_size]
        return KrylovSpace.spanned_by(block, plan.rank)

    space = checkpoint.keep("space", first_space)
    iterations = Iterations(settings.phase, settings.max_iter, settings.tol, space.steps)
    hardest, _ = systems[np.argsort(systems.alpha)].distinct_rhs()  # each target's smallest α
    goals = residual_goals(form, hardest, settings.tol)

    def distance(space: KrylovSpace) -> float:
        if settings.truncate or space.done == 0:
            return 0.0 if space.steps >= LANCZOS_STEPS else np.inf
        if space.filled + block_size > plan.rank:
            return 0.0
        return max(_distances(space, rhs @ space.Q[:block_size].T, hardest.alpha, goals))

    product = block_product(form, systems.fold[0], plan.at_once)
    iterate(block_lanczos(product, distance, space), iterations, checkpoint)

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


def sharp_bounds(form: Form, state: Refinement) -> np.ndarray:
    """The errors, tightened by one pass that shows where in G's spectrum each residual lies.

    The squared error is rᵀg(G)r, with g(λ) = 1/(λ + α) in the primal and λ/(λ + α) in the dual.
    Gauss–Radau quadrature bounds the first from above, and Jensen's inequality the second.
    """
    systems, r = state.systems, state.evaluation.residuals
    Gr = form.times(r, systems.fold)
    squares = np.maximum(dots(r, r), 1e-150)
    mean = np.maximum(dots(r, Gr) / squares, 1e-150)
    if form.is_primal:
        node = np.maximum(dots(Gr, Gr) / squares / mean, mean)
        fraction = 1 - mean / (node + systems.alpha)
    else:
        fraction = mean / (mean + systems.alpha)
    bounds = error_bounds(form, systems, np.sqrt(squares * np.maximum(fraction, EPSILON)))
    return np.minimum(bounds, state.errors)
