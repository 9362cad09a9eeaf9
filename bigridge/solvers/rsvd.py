"""The ridge path from a randomized SVD whose first block holds the right-hand sides.

The Krylov space of [b, Ω] contains both the leading singular vectors and the iterates of conjugate
gradients, for every α (Chen, Huber, Lin and Zaid, arXiv 2501.18717). So x = Qᵀ(H + αI)⁻¹Q b
converges as if those singular values were absent, and one eigendecomposition of H gives the path.
Cost: one pass an iteration, with a block of vectors; the whole basis in memory.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from bigridge.core.checkpoint import remembered
from bigridge.operators.problem import Lanes, System
from bigridge.operators.tiles import padded
from bigridge.solvers import svd
from bigridge.solvers.accuracy import EPSILON, Accuracy
from bigridge.solvers.block_lanczos import BlockLanczos, KrylovSpace, reserve_space
from bigridge.solvers.loop import Allowance, iterate
from bigridge.solvers.refinement import check_of_zero

DEFAULT_RANK = 50
# Past this, keeping the basis orthonormal costs more than conjugate gradients take to finish.
LARGEST_BASIS = 3072


@dataclass(frozen=True)
class Subspace:
    """The options of the solver."""

    rank: int = DEFAULT_RANK
    truncate: bool = False  # use only the leading `rank` singular vectors, whatever the error
    seed: int | None = 0

    def block_size(self, system: System, n_sides: int) -> int:
        return min(padded(self.rank + svd.OVERSAMPLES + n_sides), system.size)


def solve_in_subspace(
    system: System, lanes: Lanes, subspace: Subspace, accuracy: Accuracy, allowance: Allowance
) -> np.ndarray:
    """Solutions for lanes of one fold. They may fall short of `tol` if the basis fills up."""
    sides, owner = lanes.distinct_sides()
    block_size = subspace.block_size(system, len(sides))
    wanted = (svd.ITERATIONS + 1) * block_size if subspace.truncate else LARGEST_BASIS
    with system.problem.design.budget.temporarily() as budget:
        budget.hold(8 * system.size * (len(lanes) + len(sides)), "The solutions")
        purpose = f'solver="rsvd" at rank {subspace.rank:,} (which "cg" can replace)'
        capacity, width = reserve_space(system, block_size, wanted, purpose)

    def start() -> tuple[KrylovSpace, np.ndarray, np.ndarray]:
        b, allowance.used = check_of_zero(system, sides).residuals, 0
        block = np.random.default_rng(subspace.seed).standard_normal((block_size, system.size))
        block[: len(sides)] = b[:block_size]
        space = KrylovSpace.spanned_by(block, capacity)
        return space, b, b @ space.basis[: space.filled].T  # b lies in the first block

    space, right_hand_sides, first_parts = remembered(f"space of {capacity}", start)

    # The smallest α of each target converges last.
    hardest, _ = lanes[np.argsort(lanes.alpha)].distinct_sides()
    goals = accuracy.residual_goals(hardest)

    def distance(space: KrylovSpace) -> float:
        is_full = space.filled + block_size > capacity and not subspace.truncate
        if space.done == space.filled or (is_full and space.done):
            return 0.0
        if subspace.truncate or space.done == 0:
            return 0.0 if allowance.used >= svd.ITERATIONS else np.inf
        worst, parts = 0.0, np.pad(first_parts, ((0, 0), (0, space.done - first_parts.shape[1])))
        for alpha in np.unique(hardest.alpha):
            own = hardest.alpha == alpha
            mixtures = _shifted_solve(
                space.projected[: space.done, : space.done], alpha, parts[own]
            )
            worst = max(worst, float(np.max(space.escapes(mixtures) / goals[own])))
        return worst

    restart_size = max(block_size, (capacity - block_size) // 2)
    iterate(BlockLanczos(system, lanes.fold[0], width, distance, restart_size), space, allowance)

    values, mixtures = space.ritz_pairs(subspace.rank if subspace.truncate else None)
    parts = (right_hand_sides @ space.basis[: space.done].T) @ mixtures.T
    shifted = values + lanes.alpha[:, None]
    resolved = shifted > space.done * EPSILON * values[0]
    weights = np.divide(parts[owner], shifted, np.zeros_like(shifted), where=resolved)
    return space.vectors(weights @ mixtures)


def _shifted_solve(matrix: np.ndarray, alpha: float, parts: np.ndarray) -> np.ndarray:
    shifted = matrix.copy()
    # An α below the matrix's rounding is raised to it, which keeps the matrix positive definite.
    shifted.flat[:: len(matrix) + 1] += max(alpha, 100 * EPSILON * np.trace(matrix))
    factor = scipy.linalg.cho_factor(shifted.T, overwrite_a=True, check_finite=False)
    return scipy.linalg.cho_solve(factor, parts.T, check_finite=False).T
