"""Randomly pivoted Cholesky: S K S ≈ FᵀF, from a few of K's rows.

Each round draws rows in proportion to the diagonal that F has not yet explained (Chen, Epperly,
Tropp and Webber 2022), and keeps those that are well independent of each other.
Cost: two passes a round, each with a small part of K; one vector for each row of F.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from bigridge.core import checkpoint, progress
from bigridge.operators.kernel_matrix import KernelMatrix
from bigridge.operators.kernel_systems import Approximation, RowDesign

STRIP = 1024  # columns of F that are worked on at once, so that F is never copied
_MOST_ROUNDS = 40
_LEAST_PIVOT = 1e-3  # over the largest of its round. A smaller one can be drawn again later.
_ROUNDING = 1e-13  # of a diagonal entry


@checkpoint.record
@dataclass
class CholeskyState:
    factor: np.ndarray  # of which the first `rank` rows are set
    unexplained: np.ndarray  # the diagonal of S K S − FᵀF
    rank: int = 0
    rounds: int = 0


def round_size(rank: int) -> int:
    return min(rank, max(32, rank // 8), 256)


def whiten(gram: np.ndarray, least_pivot: float) -> tuple[np.ndarray, np.ndarray]:
    """Independent rows of a Gram matrix, and T such that T·gram[rows, rows]·Tᵀ = I."""
    if not gram.diagonal().max() > least_pivot:
        return np.empty(0, np.intp), np.empty((0, 0))
    lower, order, rank, _ = scipy.linalg.lapack.dpstrf(gram, tol=least_pivot, lower=True)
    inverse, _ = scipy.linalg.lapack.dtrtri(lower[:rank, :rank], lower=True, overwrite_c=True)
    return order[:rank] - 1, np.tril(inverse)


def approximate(
    matrix: KernelMatrix, design: RowDesign, most_rank: int, enough: float, seed: int | None
) -> Approximation:
    """P S K S P, until the trace of what is left out is `enough`, or the rank is `most_rank`."""
    diagonal = design.row_weights * matrix.diagonal
    state = checkpoint.remembered(
        "factor", lambda: CholeskyState(np.zeros((most_rank, matrix.size)), diagonal.copy())
    )
    most_rank = len(state.factor)
    while state.rank < most_rank and state.rounds < _MOST_ROUNDS:
        if (left := state.unexplained.sum()) <= enough:
            break
        count = min(round_size(most_rank), most_rank - state.rank)
        rng = np.random.default_rng(None if seed is None else [seed, state.rounds])
        rows = np.unique(rng.choice(matrix.size, count, p=state.unexplained / left))
        _eliminate(state, matrix, design.roots, rows, _ROUNDING * diagonal)
        progress.report("Preconditioning", state.rank / most_rank, f"rank {state.rank:,}")
        checkpoint.safe_point()

    factor = state.factor[: state.rank]
    design.project(factor)
    eigenvalues, vectors = scipy.linalg.eigh(factor @ factor.T, overwrite_a=True)
    for start in range(0, matrix.size, STRIP):
        factor[:, start : start + STRIP] = vectors.T @ factor[:, start : start + STRIP]
    return Approximation(factor, np.maximum(eigenvalues, 0), float(state.unexplained.mean()))


def _eliminate(
    state: CholeskyState,
    matrix: KernelMatrix,
    roots: np.ndarray,
    rows: np.ndarray,
    noise: np.ndarray,
) -> None:
    known, new = state.factor[: state.rank], state.factor[state.rank :][: rows.size]
    matrix.rows(rows, new)
    new *= roots
    new *= roots[rows, None]
    overlaps = known[:, rows].T
    gram = new[:, rows] - overlaps @ overlaps.T
    kept, transform = whiten(gram, max(_LEAST_PIVOT * gram.diagonal().max(), noise[rows].max()))
    overlaps = overlaps[kept]
    for start in range(0, matrix.size, STRIP):
        strip = slice(start, start + STRIP)
        added = transform @ (new[kept, strip] - overlaps @ known[:, strip])
        new[: kept.size, strip] = added
        state.unexplained[strip] -= np.einsum("kn,kn->n", added, added)
    state.unexplained[state.unexplained < noise] = 0
    state.rank, state.rounds = state.rank + kept.size, state.rounds + 1
