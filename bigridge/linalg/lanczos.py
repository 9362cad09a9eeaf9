"""Block Lanczos: an orthonormal basis Q of span[B, AB, A²B, …], and H = Q A Qᵀ.

With a random B this is the block Krylov form of the randomized SVD (Musco and Musco 2015), which
gets more from each product than subspace iteration does. When the basis is full it is cut back to
its leading Ritz vectors (Wu and Simon 2000), so that any memory above two blocks will do.
Cost: one product a block; 8·m·(size of the basis) operations a vector, to keep Q orthonormal.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from bigridge.linalg.vectors import EPSILON

_COLUMNS_AT_ONCE = 2**14  # of the basis, while it is rotated in place


@dataclass
class KrylovSpace:
    Q: np.ndarray  # (capacity, m)
    H: np.ndarray  # (capacity, capacity)
    done: int  # A has been applied to this many vectors of the basis
    filled: int  # the next block ends here
    steps: int = 0

    @classmethod
    def spanned_by(cls, block: np.ndarray, capacity: int) -> "KrylovSpace":
        Q = np.zeros((capacity, block.shape[1]))
        first = _orthonormalise(block, Q[:0])
        Q[: len(first)] = first
        return cls(Q, np.zeros((capacity, capacity)), 0, len(first))

    def ritz_pairs(self, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The leading Ritz values, falling, and the coordinates of their vectors, as rows."""
        values, vectors = scipy.linalg.eigh(self.H[: self.done, : self.done], driver="evd")
        return np.maximum(values[::-1][:count], 0), vectors.T[::-1][:count]

    def solve_shifted(self, shift: float, rhs: np.ndarray) -> np.ndarray:
        """(H + shift·I)⁻¹ rhs, in coordinates."""
        H = self.H[: self.done, : self.done].copy()
        # A shift below H's rounding is raised to that, which keeps the matrix positive definite.
        H.flat[:: self.done + 1] += max(shift, 100 * EPSILON * np.trace(H))
        factor = scipy.linalg.cho_factor(H.T, overwrite_a=True, check_finite=False)
        return scipy.linalg.cho_solve(factor, rhs.T, check_finite=False).T

    def vectors(self, coordinates: np.ndarray) -> np.ndarray:
        return coordinates @ self.Q[: self.done]

    def residual_norms(self, coordinates: np.ndarray) -> np.ndarray:
        """Of Ritz vectors or of solutions: how far A takes each out of the space."""
        return np.linalg.norm(coordinates @ self.H[: self.done, self.done : self.filled], axis=1)


def block_lanczos(
    product: Callable[[np.ndarray], np.ndarray],
    distance: Callable[[KrylovSpace], float],
    space: KrylovSpace,
) -> Iterator[float]:
    """Extend the space until its `distance` is at most 1, or until A maps it into itself."""
    while True:
        remaining = distance(space) if space.done < space.filled else 0.0
        yield remaining
        if remaining <= 1:
            return
        _extend(space, product(space.Q[space.done : space.filled]))
        space.steps += 1


def _extend(space: KrylovSpace, products: np.ndarray) -> None:
    start, stop = space.done, space.filled
    Q = space.Q[:stop]
    inner = products @ Q.T
    space.H[start:stop, :stop], space.H[:stop, start:stop] = inner, inner.T
    products -= inner @ Q
    block = _orthonormalise(products, Q)
    coupling = np.zeros((stop, len(block)))
    coupling[start:] = products @ block.T
    space.done = stop

    if stop + len(block) > len(space.Q):
        kept = max(len(products), (len(space.Q) - len(products)) // 2)
        coupling = _restart(space, kept) @ coupling
    space.filled = space.done + len(block)
    space.Q[space.done : space.filled] = block
    space.H[: space.done, space.done : space.filled] = coupling


def _restart(space: KrylovSpace, count: int) -> np.ndarray:
    """Keep only the leading Ritz vectors, and return their old coordinates."""
    values, coordinates = space.ritz_pairs(count)
    for first in range(0, space.Q.shape[1], _COLUMNS_AT_ONCE):
        strip = space.Q[: space.done, first : first + _COLUMNS_AT_ONCE]
        strip[: len(values)] = coordinates @ strip
    space.done = len(values)
    space.H[: space.done, : space.done] = np.diag(values)
    return coordinates


def _orthonormalise(block: np.ndarray, Q: np.ndarray) -> np.ndarray:
    """Orthonormal rows that span what `block`, once projected off Q, adds to it."""
    # Householder's method resolves a block whose rows differ by many orders of magnitude. It
    # magnifies their rounding along Q, so the result is projected again.
    rest = scipy.linalg.qr(block.T, mode="economic", check_finite=False)[0].T
    rest -= (rest @ Q.T) @ Q
    squares, rotation = np.linalg.eigh(rest @ rest.T)
    is_new = squares > 1e-4
    return (rotation[:, is_new] / np.sqrt(squares[is_new])).T @ rest
