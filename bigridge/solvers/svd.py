"""The leading singular triplets of the design's matrix A, by block Lanczos on its short side.

The vectors on the long side take one more pass, and are built only when asked for. Working with
A Aᵀ or AᵀA halves the passes, at the price of singular values below 3·10⁻⁷ of the largest.
"""

from dataclasses import dataclass

import numpy as np

from bigridge.core.checkpoint import remembered
from bigridge.operators.design import Design
from bigridge.operators.primal import PrimalSystem
from bigridge.operators.problem import Problem, System
from bigridge.operators.systems import short_side
from bigridge.solvers.block_lanczos import BlockLanczos, KrylovSpace, reserve_space
from bigridge.solvers.loop import Allowance, iterate

OVERSAMPLES = 10
ITERATIONS = 8
_MOST_BLOCKS = 10
_RESOLVED = 1e-13  # the least eigenvalue, over the largest, that stands clear of rounding
_ROUNDING = 1e-14  # of a residual, over the largest eigenvalue


@dataclass(frozen=True)
class SingularVectors:
    """There are fewer than the rank asked for if the matrix has no more."""

    system: System
    values: np.ndarray  # falling
    short: np.ndarray  # (rank, m): the right vectors if `system.is_primal`, else the left
    error: float  # the largest ‖Gq − σ²q‖/σ²
    iterations: int

    def left(self, which: slice = slice(None)) -> np.ndarray:
        """Left singular vectors, as rows."""
        return self._long(which) if self.system.is_primal else self.short[which]

    def right(self, which: slice = slice(None)) -> np.ndarray:
        """Right singular vectors, as rows. The design must have no column scales."""
        return self.short[which] if self.system.is_primal else self._long(which)

    def _long(self, which: slice) -> np.ndarray:
        vectors = self.short[which] / self.values[which, None]
        if len(vectors) == 0:
            return np.empty((0, self.system.blocks.height))
        purpose = f"Building {len(vectors):,} singular vectors"
        if isinstance(self.system, PrimalSystem):
            return self.system.fitted(vectors, purpose)
        return self.system.coefficients(vectors, purpose)


def leading_singular_vectors(
    design: Design,
    rank: int,
    *,
    n_oversamples: int = OVERSAMPLES,
    max_iter: int = ITERATIONS,
    tol: float = 1e-9,
    seed: int | None = 0,
) -> SingularVectors:
    """Iterate until every ‖Gq − σ²q‖ is within tol·σ², or for `max_iter` products."""
    system = short_side(Problem(design, np.empty((design.n_rows, 0))))
    block_size = min(rank + n_oversamples, system.size)
    found = remembered("svd", lambda: _decompose(system, rank, block_size, max_iter, tol, seed))
    return SingularVectors(system, *found)


def _decompose(
    system: System, rank: int, block_size: int, max_iter: int, tol: float, seed: int | None
) -> tuple[np.ndarray, np.ndarray, float, int]:
    wanted, purpose = min(max_iter + 1, _MOST_BLOCKS), f"A decomposition of rank {rank:,}"
    capacity, width = reserve_space(system, block_size, wanted * block_size, purpose)

    def resolved_pairs(space: KrylovSpace) -> tuple[np.ndarray, np.ndarray, float]:
        values, mixtures = space.ritz_pairs(rank)
        largest = max(values[0], float(system.problem.design.magnitudes.max()))
        kept = values > _RESOLVED * largest
        values, mixtures = values[kept], mixtures[kept]
        misses = np.maximum(space.escapes(mixtures) - _ROUNDING * largest, 0) / values
        return values, mixtures, float(misses.max(initial=0))

    def distance(space: KrylovSpace) -> float:
        if space.done == space.filled:
            return 0.0
        # The first block is random, and says nothing yet about the matrix's rank.
        return resolved_pairs(space)[2] / max(tol, 1e-300) if allowance.used > 1 else np.inf

    def start() -> tuple[KrylovSpace, Allowance]:
        block = np.random.default_rng(seed).standard_normal((block_size, system.size))
        return KrylovSpace.spanned_by(block, capacity), Allowance("Decomposing", max_iter, tol)

    space, allowance = remembered(f"space of {capacity}", start)
    restart_size = max(block_size, (capacity - block_size) // 2)
    iterate(BlockLanczos(system, 0, width, distance, restart_size), space, allowance)

    values, mixtures, error = resolved_pairs(space)
    short = space.vectors(mixtures)
    # Each vector's largest entry is made positive, so that signs do not depend on the seed.
    for vector in short:
        vector *= np.sign(vector[np.abs(vector).argmax()])
    return np.sqrt(values), short, error, allowance.used
