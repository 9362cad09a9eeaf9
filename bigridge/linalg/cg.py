"""Preconditioned conjugate gradients for A x = b (Hestenes and Stiefel 1952).

Several systems, each with an A and a preconditioner of its own, advance together, so that one call
gives all of their products. Cost: one product an iteration; three vectors a system.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic

import numpy as np

from bigridge.linalg.vectors import Vectors, axpy, count, dots, take, xpay, zeros_like

# From some vectors, and the positions of the systems that they belong to, to a result for each.
BySystem = Callable[[Vectors, np.ndarray], Vectors]


@dataclass
class CGState(Generic[Vectors]):
    x: Vectors
    r: Vectors
    p: Vectors
    rz: np.ndarray
    xb: np.ndarray  # xᵀb, which is also xᵀA x
    broke_down: np.ndarray

    @classmethod
    def at_zero(cls, rhs: Vectors) -> "CGState[Vectors]":
        """`rhs` becomes the residual, and is overwritten."""
        x, p, n = zeros_like(rhs), zeros_like(rhs), count(rhs)
        return cls(x, rhs, p, np.full(n, np.inf), np.zeros(n), np.zeros(n, bool))


def conjugate_gradients(
    product: BySystem[Vectors],
    precondition: BySystem[Vectors],
    distance: Callable[[Vectors, np.ndarray], np.ndarray],
    state: CGState[Vectors],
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
