"""Preconditioned conjugate gradients for A x = b (Hestenes and Stiefel 1952).

Several systems, each with an A and a preconditioner of its own, advance together, so that one call
gives all of their products. Cost: one product an iteration; three vectors a system.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from bigridge.linalg.vectors import axpy, dots, take, xpay

# From some vectors, and the positions of the systems that they belong to, to a result for each.
BySystem = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass
class CGState:
    x: np.ndarray
    r: np.ndarray
    p: np.ndarray
    rz: np.ndarray
    xb: np.ndarray  # xᵀb, which is also xᵀA x
    broke_down: np.ndarray

    @classmethod
    def at_zero(cls, rhs: np.ndarray) -> "CGState":
        """`rhs` becomes the residual, and is overwritten."""
        x, p, n = np.zeros_like(rhs), np.zeros_like(rhs), len(rhs)
        return cls(x, rhs, p, np.full(n, np.inf), np.zeros(n), np.zeros(n, bool))


def conjugate_gradients(
    product: BySystem,
    precondition: BySystem,
    distance: Callable[[np.ndarray, np.ndarray], np.ndarray],
    state: CGState,
) -> Iterator[float]:
    """Iterate on each system until the `distance` of its residual is at most 1."""
    active = np.flatnonzero(~state.broke_down)
    while True:
        distances = distance(take(state.r, active), active) * ~state.broke_down[active]
        yield distances.max(initial=0)
        if not (active := active[distances > 1]).size:
            return

        r = take(state.r, active)
        z = precondition(r, active)
        rz = dots(r, z)
        xpay(z, rz / state.rz[active], state.p, active)
        del r, z

        p = take(state.p, active)
        Ap = product(p, active)
        pAp = dots(p, Ap)
        # Only rounding can make either of these negative. Such a system stops where it is.
        is_sound = (rz > 0) & (pAp > 0)
        step = np.divide(rz, pAp, np.zeros(active.size), where=is_sound)
        axpy(step, p, state.x, active)
        axpy(-step, Ap, state.r, active)
        del p, Ap

        state.xb[active] += step * rz
        state.rz[active], state.broke_down[active] = rz, ~is_sound
