"""The solvers of a Newton step under ridge's penalty: conjugate gradients, or a factorisation."""

from collections.abc import Callable

import numpy as np

from bigridge.core import progress
from bigridge.core.checkpoint import Work
from bigridge.fitting.iteration import iterate
from bigridge.fitting.linear.forms import Form
from bigridge.fitting.linear.newton import Newton, Request, Steps, scaled_norms, scales_of
from bigridge.fitting.linear.objective import TINY, Quadratic
from bigridge.fitting.linear.systems import Systems
from bigridge.linalg.cg import CGState, conjugate_gradients
from bigridge.linalg.direct import solve_dense
from bigridge.linalg.vectors import EPSILON, axpy, dots, norms

Preconditioner = Callable[[np.ndarray, Systems], np.ndarray]


class Krylov:
    """Preconditioned conjugate gradients. A quadratic loss keeps its preconditioner."""

    def __init__(self, build: Callable[[Quadratic, Systems], Preconditioner]) -> None:
        self._build = build
        self._kept: Preconditioner | None = None

    def __call__(
        self, quadratic: Quadratic, systems: Systems, request: Request, state: Newton
    ) -> Work[Steps]:
        precondition = self._kept or self._build(quadratic, systems)
        self._kept = precondition if state.most_steps is None else None
        rhs, scales = state.points.residuals, scales_of(quadratic, systems)
        floors = quadratic.floors(systems) if quadratic.is_primal else np.zeros(len(systems))
        stops = np.maximum(np.maximum(floors, request.gains * scaled_norms(rhs, scales)), TINY)

        # On a loss that curves, the dual's right-hand side can be far larger than its step.
        overstates = state.most_steps is not None and not quadratic.is_primal
        rhs_squares = dots(rhs, rhs)

        def squares() -> np.ndarray:
            """Of the steps, under the Hessian. In the dual this is a bound that falls to that."""
            if not overstates:
                return cg.xb
            return np.maximum(rhs_squares - systems.alpha * cg.xb, 1e3 * EPSILON * rhs_squares)

        def distance(r: np.ndarray, which: np.ndarray) -> np.ndarray:
            scaled = scaled_norms(r, [scales[k] for k in which] or [None])
            plain = norms(r) if quadratic.is_primal else scaled
            if overstates:
                stops[which] = np.maximum(request.gains * np.sqrt(squares()), TINY)[which]
            return np.minimum(plain / request.goals[which], scaled / stops[which])

        def product(p: np.ndarray, which: np.ndarray) -> np.ndarray:
            products = quadratic.times(p, systems.fold[which])
            axpy(systems.alpha[which], quadratic.penalised(p), products, np.arange(which.size))
            return products

        def preconditioned(r: np.ndarray, which: np.ndarray) -> np.ndarray:
            return precondition(r, systems if which.size == len(systems) else systems[which])

        cg = state.cg = state.cg or CGState.at_zero(rhs.copy())
        distances = conjugate_gradients(product, preconditioned, distance, cg)
        # The distance is from this step's goal, which can be far above `tol`.
        first = np.maximum(
            request.gains * np.minimum(state.points.solutions.errors, 1), systems.tol
        )
        state.iterations.goal = float(first.max())
        is_finished = yield from iterate(distances, state.iterations)
        state.cg = None
        is_exact = (norms(cg.r) <= request.goals) | (scaled_norms(cg.r, scales) <= floors)
        return Steps(cg.x, squares(), is_exact, was_cut_short=not is_finished)


class Direct:
    """For least squares. The Gram matrices are formed at the first step, in one pass."""

    def __init__(self) -> None:
        self._gram_of: Callable[[int], np.ndarray] | None = None

    def __call__(
        self, form: Quadratic, systems: Systems, request: Request, state: Newton
    ) -> Work[Steps]:
        assert isinstance(form, Form)
        yield
        if self._gram_of is None:
            progress.report(state.iterations.phase, 0.0, "forming the Gram matrix")
            self._gram_of = form.dense(np.unique(systems.fold))
        rhs, done = state.points.residuals, 0
        x, squares, is_exact = np.zeros(rhs.shape), np.zeros(len(rhs)), np.zeros(len(rhs), bool)
        for fold in np.unique(systems.fold):
            gram = self._gram_of(fold)
            for alpha in np.unique(systems.alpha[systems.fold == fold]):
                same = np.flatnonzero((systems.fold == fold) & (systems.alpha == alpha))
                x[same], squares[same], is_exact[same] = solve_dense(
                    gram,
                    form.penalised(alpha),
                    rhs[same],
                    diagonal=form.diagonal(alpha),
                    resolution=form.resolution,
                    noise=form.noise(systems[same]),
                )
                done += same.size
                progress.report(state.iterations.phase, done / len(rhs), "factorising")
        state.iterations.used += 1
        return Steps(x, squares, is_exact)
