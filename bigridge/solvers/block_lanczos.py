"""Block Lanczos: an orthonormal basis Q of span[B, GB, G²B, …], and H = Q G Qᵀ.

With a random B this is the block Krylov form of the randomized SVD (Musco and Musco 2015), which
gets more from each pass than subspace iteration does. When the basis is full it can be cut back
to its leading Ritz vectors (Wu and Simon 2000), so that any memory above two blocks will do.
Cost: one pass a block; 8·m·(size of the basis) operations a vector, to keep Q orthonormal.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from bigridge.core.checkpoint import record, remembered
from bigridge.operators.problem import System
from bigridge.operators.products import pass_bytes
from bigridge.operators.tiles import WIDEST

_COLUMNS_AT_ONCE = 2**14  # of the basis, while it is rotated in place


@record
@dataclass
class KrylovSpace:
    basis: np.ndarray  # (capacity, m)
    projected: np.ndarray  # (capacity, capacity)
    done: int  # G has been applied to this many vectors of the basis
    filled: int  # and the next block ends here

    @classmethod
    def spanned_by(cls, block: np.ndarray, capacity: int) -> "KrylovSpace":
        space = cls(np.zeros((capacity, block.shape[1])), np.zeros((capacity, capacity)), 0, 0)
        first = _orthonormal_rest(block, space.basis[:0])
        space.basis[: len(first)], space.filled = first, len(first)
        return space

    def ritz_pairs(self, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The leading eigenvalues of H, falling, and its eigenvectors as rows."""
        values, vectors = scipy.linalg.eigh(self.projected[: self.done, : self.done], driver="evd")
        return np.maximum(values[::-1][:count], 0), vectors.T[::-1][:count]

    def vectors(self, mixtures: np.ndarray) -> np.ndarray:
        return mixtures @ self.basis[: self.done]

    def escapes(self, mixtures: np.ndarray) -> np.ndarray:
        """How far G takes each of those vectors out of the space: the norm of its residual."""
        return np.linalg.norm(
            mixtures @ self.projected[: self.done, self.done : self.filled], axis=1
        )


@dataclass(frozen=True)
class BlockLanczos:
    system: System
    fold: int
    width: int  # vectors a pass
    distance: Callable[[KrylovSpace], float]
    restart_size: int = 0  # Ritz vectors to keep when the basis is full

    def step(self, space: KrylovSpace) -> None:
        start, stop = space.done, space.filled
        basis, products = space.basis[:stop], np.empty((stop - start, self.system.size))
        for first in range(0, len(products), self.width):
            some = basis[start + first : start + first + self.width]
            folds = np.full(len(some), self.fold)
            products[first : first + self.width] = self.system.multiply(some, folds)

        inner = products @ basis.T
        space.projected[start:stop, :stop], space.projected[:stop, start:stop] = inner, inner.T
        products -= inner @ basis
        block = _orthonormal_rest(products, basis)
        coupling = np.zeros((stop, len(block)))
        coupling[start:] = products @ block.T
        space.done = stop

        if stop + len(block) > len(space.basis):
            coupling = self._restart(space) @ coupling
        space.filled = space.done + len(block)
        space.basis[space.done : space.filled] = block
        space.projected[: space.done, space.done : space.filled] = coupling

    def _restart(self, space: KrylovSpace) -> np.ndarray:
        values, mixtures = space.ritz_pairs(self.restart_size)
        for first in range(0, self.system.size, _COLUMNS_AT_ONCE):
            part = space.basis[: space.done, first : first + _COLUMNS_AT_ONCE]
            part[: len(values)] = mixtures @ part
        space.done = len(values)
        space.projected[: space.done, : space.done] = np.diag(values)
        return mixtures


def lanczos_bytes(system: System, block_size: int, capacity: int, width: int) -> int:
    vectors = 8 * system.size * (capacity + 4 * block_size + 2 * width)
    return system.nbytes + vectors + pass_bytes(system.blocks, width) + 8 * 4 * capacity**2


def plan_space(system: System, block_size: int, wanted: int) -> tuple[int, int]:
    """The capacity of a basis that fits in memory, from two blocks up, and the width of a pass."""
    room, least = system.blocks.free_bytes, 2 * block_size
    widths = (block_size, min(block_size, WIDEST), 1)
    width = next((w for w in widths if lanczos_bytes(system, block_size, least, w) <= room), 1)
    capacity = max(least, min(wanted, system.size + block_size))
    while capacity > least and lanczos_bytes(system, block_size, capacity, width) > room:
        capacity = max(least, capacity - block_size)
    return capacity, width


def reserve_space(system: System, block_size: int, wanted: int, purpose: str) -> tuple[int, int]:
    """Make room as `plan_space` says, or for a checkpoint's basis if that still fits."""
    capacity, width = plan_space(system, block_size, wanted)
    chosen = remembered("capacity", lambda: [capacity])
    if lanczos_bytes(system, block_size, chosen[0], width) > system.blocks.free_bytes:
        chosen[0] = capacity
    system.blocks.reserve(lanczos_bytes(system, block_size, chosen[0], width), purpose)
    return chosen[0], width


def _orthonormal_rest(block: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Orthonormal rows that span what `block`, once projected off `basis`, adds to it."""
    # Householder's method resolves a block whose rows differ by many orders of magnitude. It
    # magnifies their rounding along the basis, so the result is projected again.
    rest = scipy.linalg.qr(block.T, mode="economic", check_finite=False)[0].T
    rest -= (rest @ basis.T) @ basis
    squares, mixtures = np.linalg.eigh(rest @ rest.T)
    new = squares > 1e-4
    return (mixtures[:, new] / np.sqrt(squares[new])).T @ rest
