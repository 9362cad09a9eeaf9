"""Randomly pivoted Cholesky: A ≈ FᵀF, from a few of A's rows.

Each step draws rows in proportion to the diagonal that F has not yet explained (Chen, Epperly,
Tropp and Webber 2022), and keeps those that are well independent of each other.
Cost: one vector for each row of F.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy.linalg

STRIP = 1024  # columns of F that are worked on at once, so that F is never copied
_MOST_DRAWS = 40
_LEAST_PIVOT = 1e-3  # over the largest of its draw. A smaller one can be drawn again later.
_ROUNDING = 1e-13  # of a diagonal entry


@dataclass
class CholeskyState:
    F: np.ndarray  # of which the first `rank` rows are set
    unexplained: np.ndarray  # the diagonal of A − FᵀF
    rank: int = 0
    draws: int = 0

    @classmethod
    def empty(cls, capacity: int, diagonal: np.ndarray) -> "CholeskyState":
        return cls(np.zeros((capacity, diagonal.size)), diagonal.copy())


def draw_size(rank: int) -> int:
    return min(rank, max(32, rank // 8), 256)


def pivoted_cholesky(
    read_rows: Callable[[np.ndarray, np.ndarray], None],
    diagonal: np.ndarray,
    goal: float,
    seed: int | None,
    state: CholeskyState,
) -> Iterator[float]:
    """Add rows to F until it is full, or the trace of A − FᵀF is at most `goal`.

    `read_rows(rows, out)` sets `out` to those rows of A.
    """
    capacity, size = state.F.shape
    while True:
        trace, can_grow = state.unexplained.sum(), state.rank < capacity
        distance = trace / goal if can_grow and state.draws < _MOST_DRAWS else 0.0
        yield distance
        if distance <= 1:
            return
        count = min(draw_size(capacity), capacity - state.rank)
        rng = np.random.default_rng(None if seed is None else [seed, state.draws])
        rows = np.unique(rng.choice(size, count, p=state.unexplained / trace))
        read_rows(rows, state.F[state.rank :][: rows.size])
        _eliminate(state, rows, _ROUNDING * diagonal)


def _eliminate(state: CholeskyState, rows: np.ndarray, noise: np.ndarray) -> None:
    known, new = state.F[: state.rank], state.F[state.rank :][: rows.size]
    overlaps = known[:, rows].T
    gram = new[:, rows] - overlaps @ overlaps.T
    kept, transform = whiten(gram, max(_LEAST_PIVOT * gram.diagonal().max(), noise[rows].max()))
    overlaps = overlaps[kept]
    for start in range(0, noise.size, STRIP):
        strip = slice(start, start + STRIP)
        added = transform @ (new[kept, strip] - overlaps @ known[:, strip])
        new[: kept.size, strip] = added
        state.unexplained[strip] -= np.einsum("kn,kn->n", added, added)
    state.unexplained[state.unexplained < noise] = 0
    state.rank, state.draws = state.rank + kept.size, state.draws + 1


def whiten(gram: np.ndarray, least_pivot: float) -> tuple[np.ndarray, np.ndarray]:
    """Independent rows of a Gram matrix, and T such that T·gram[rows, rows]·Tᵀ = I."""
    if not gram.diagonal().max() > least_pivot:
        return np.empty(0, np.intp), np.empty((0, 0))
    lower, order, rank, _ = scipy.linalg.lapack.dpstrf(gram, tol=least_pivot, lower=True)
    inverse, _ = scipy.linalg.lapack.dtrtri(lower[:rank, :rank], lower=True, overwrite_c=True)
    return order[:rank] - 1, np.tril(inverse)
