"""Conjugate gradients for (A + αI)x = b at many α at once.

Shifting A leaves its Krylov space unchanged, so one Lanczos recurrence for each b serves every α
(Frommer and Maass 1999). Each α carries the LDLᵀ factors of its shifted tridiagonal matrix, and
with them its residual's norm. Cost: one product an iteration; two vectors a b, and two an α.

x enters only linearly, so a caller that needs some image T x can have that followed in its place.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigridge.linalg.vectors import advance, axpy, dots, norms, put, take

# From Lanczos vectors v, and the positions of their right-hand sides, to A v and T v.
Product = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, Any]]


@dataclass
class ShiftedState:
    # One row a right-hand side.
    v: np.ndarray
    previous: np.ndarray
    beta: np.ndarray  # the tridiagonal entry that joins those two
    # One row a system.
    rhs_of: np.ndarray
    edges: np.ndarray  # of its entries in the next two, which are flat if images differ in length
    x: np.ndarray
    p: np.ndarray
    pivots: np.ndarray
    residuals: np.ndarray  # a system's residual is this number times v

    @classmethod
    def at_zero(cls, rhs: np.ndarray, rhs_of: np.ndarray, sizes: np.ndarray) -> "ShiftedState":
        """`rhs_of` says which right-hand side each system has. `rhs` is overwritten."""
        lengths, count = norms(rhs), rhs_of.size
        put(_reciprocals(lengths), rhs, rhs, np.arange(len(rhs)))
        edges = np.append(0, np.cumsum(sizes))
        shape = (count, rhs.shape[1]) if np.all(sizes == rhs.shape[1]) else (edges[-1],)
        x, p = np.zeros_like(rhs, shape=shape), np.zeros_like(rhs, shape=shape)
        previous, beta = np.zeros_like(rhs), np.zeros(len(rhs))
        return cls(rhs, previous, beta, rhs_of, edges, x, p, np.ones(count), lengths[rhs_of])

    def span(self, system: int | np.intp) -> Any:
        return system if self.x.ndim == 2 else slice(self.edges[system], self.edges[system + 1])

    def image(self, system: int | np.intp) -> np.ndarray:
        """T x."""
        return self.x[self.span(system)]


def shifted_conjugate_gradients(
    product: Product, shifts: np.ndarray, goals: np.ndarray, state: ShiftedState
) -> Iterator[float]:
    """Iterate on each system until the norm of its residual is at most its goal."""
    while True:
        # Rounding can make A + αI indefinite for a tiny α. Such a system stops where it is.
        distances = np.abs(state.residuals) / goals * (state.pivots > 0)
        yield distances.max()
        if not (active := np.flatnonzero(distances > 1)).size:
            return
        live, places = np.unique(state.rhs_of[active], return_inverse=True)
        every = np.arange(live.size)

        # Lanczos: β'·next = A v − a v − β·previous.
        v, beta = take(state.v, live), state.beta[live]
        w, images = product(v, live)
        axpy(-beta, take(state.previous, live), w, every)
        a = dots(w, v)
        axpy(-a, v, w, every)
        next_beta = norms(w)

        # One more row of each LDLᵀ, and the step that it gives.
        for system, k in zip(active, places, strict=True):
            pivot = a[k] + shifts[system] - beta[k] ** 2 / state.pivots[system]
            state.pivots[system] = pivot
            if pivot > 0:
                step, own = state.residuals[system], state.span(system)
                advance(state.x[own], state.p[own], images[k], beta[k], pivot, step)
                state.residuals[system] *= -next_beta[k] / pivot

        put(np.ones(live.size), v, state.previous, live)
        put(_reciprocals(next_beta), w, state.v, live)
        state.beta[live] = next_beta
        del v, w, images


def _reciprocals(lengths: np.ndarray) -> np.ndarray:
    return 1 / np.where(lengths > 0, lengths, 1)
