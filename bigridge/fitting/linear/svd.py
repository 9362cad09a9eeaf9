"""The leading singular triplets of A, by block Lanczos on its short dimension.

The vectors on the long one take one more pass, and are built only when asked for. Working with
A Aᵀ or AᵀA halves the passes, at the price of singular values below 3·10⁻⁷ of the largest.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bigridge.core.checkpoint import Work
from bigridge.fitting.iteration import Iterations, Outcome, Settings, iterate
from bigridge.fitting.linear import workspace
from bigridge.fitting.linear.forms import Form, Primal, short_form
from bigridge.fitting.linear.plan import plan_lanczos
from bigridge.fitting.linear.problem import Problem
from bigridge.linalg.lanczos import KrylovSpace, block_lanczos

_MOST_BLOCKS = 10
_RESOLVED = 1e-13  # the least eigenvalue, over the largest, that stands clear of rounding
_ROUNDING = 1e-14  # of a residual, over the largest eigenvalue


@dataclass(frozen=True)
class SingularVectors:
    """There are fewer than the rank asked for if the matrix has no more."""

    form: Form
    values: np.ndarray  # falling
    short: np.ndarray  # (rank, m): the right vectors in the primal, and the left in the dual
    outcome: Outcome  # whose error is the largest ‖Gq − σ²q‖/σ²

    def left(self, which: slice = slice(None)) -> np.ndarray:
        """Left singular vectors, as rows."""
        return self._long(which) if self.form.is_primal else self.short[which]

    def right(self, which: slice = slice(None)) -> np.ndarray:
        """Right singular vectors, as rows. The design must have no column scales."""
        return self.short[which] if self.form.is_primal else self._long(which)

    def _long(self, which: slice) -> np.ndarray:
        vectors = self.short[which] / self.values[which, None]
        if len(vectors) == 0:
            return np.empty((0, self.form.blocks.height))
        purpose = f"Building {len(vectors):,} singular vectors"
        if isinstance(self.form, Primal):
            return self.form.fitted(vectors, purpose)
        return self.form.coefficients(vectors, np.zeros(len(vectors), int), purpose)


@dataclass
class Decomposition:
    """The state of `leading_singular_vectors`."""

    space: KrylovSpace | None = None
    found: tuple[np.ndarray, np.ndarray, float, int] | None = None


def leading_singular_vectors(
    problem: Problem, n_oversamples: int, settings: Settings, state: Decomposition
) -> Work[SingularVectors]:
    """Iterate until every ‖Gq − σ²q‖ is within tol·σ², or for `max_iter` products."""
    form = short_form(problem)
    if state.found is None:
        block_size = min(settings.rank + n_oversamples, form.size)
        state.found = yield from _decompose(form, block_size, settings, state)
        state.space = None
    values, short, error, used = state.found
    problem.design.engine.budget.hold(short.nbytes, "Keeping the singular vectors")
    return SingularVectors(form, values, short, Outcome(error, used, cause="limit"))


def block_product(form: Form, fold: int, at_once: int) -> Callable[[np.ndarray], np.ndarray]:
    def product(block: np.ndarray) -> np.ndarray:
        out = np.empty_like(block)
        for start in range(0, len(block), at_once):
            some = block[start : start + at_once]
            out[start : start + at_once] = form.times(some, np.full(len(some), fold))
        return out

    return product


def _decompose(
    form: Form, block_size: int, settings: Settings, state: Decomposition
) -> Work[tuple[np.ndarray, np.ndarray, float, int]]:
    plan = plan_lanczos(form, block_size, min(settings.max_iter + 1, _MOST_BLOCKS) * block_size)
    if state.space is not None:
        needed = workspace.lanczos(form, block_size, len(state.space.Q), plan.at_once)
        if needed.total <= form.blocks.free_bytes:
            plan.workspace = needed
        else:
            state.space = None
    plan.begin(form.blocks, f"A decomposition of rank {settings.rank:,}")

    def first_space() -> KrylovSpace:
        block = np.random.default_rng(settings.seed).standard_normal((block_size, form.size))
        return KrylovSpace.spanned_by(block, plan.rank)

    def resolved_pairs(space: KrylovSpace) -> tuple[np.ndarray, np.ndarray, float]:
        values, coordinates = space.ritz_pairs(settings.rank)
        largest = max(values[0], float(form.problem.design.columns.squared_norms.max()))
        kept = values > _RESOLVED * largest
        values, coordinates = values[kept], coordinates[kept]
        residuals = np.maximum(space.residual_norms(coordinates) - _ROUNDING * largest, 0)
        return values, coordinates, float(np.max(residuals / values, initial=0))

    def distance(space: KrylovSpace) -> float:
        # The first block is random, and says nothing yet about the matrix's rank.
        return resolved_pairs(space)[2] / max(settings.tol, 1e-300) if space.steps > 1 else np.inf

    space = state.space = state.space or first_space()
    iterations = Iterations("Decomposing", settings.max_iter, settings.tol, space.steps)
    product = block_product(form, 0, plan.at_once)
    yield from iterate(block_lanczos(product, distance, space), iterations)

    values, coordinates, error = resolved_pairs(space)
    short = space.vectors(coordinates)
    # Each vector's largest entry is made positive, so that signs do not depend on the seed.
    for vector in short:
        vector *= np.sign(vector[np.abs(vector).argmax()])
    return np.sqrt(values), short, error, space.steps
