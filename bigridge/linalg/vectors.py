"""All that conjugate gradients do to vectors, which are the rows of an array, one a system.

The array is NumPy's, or anything else that takes its arithmetic. Only the first has fused loops.
"""

from typing import Any

import numpy as np

from bigridge.kernels import vectors as kernels

EPSILON = float(np.finfo(np.float64).eps)


def dots(a: Any, b: Any) -> np.ndarray:
    """Row by row. Not by BLAS, whose threads would go on spinning during the next product."""
    return np.einsum("sm,sm->s", a, b)


def norms(vectors: Any) -> np.ndarray:
    return np.sqrt(dots(vectors, vectors))


def axpy(a: np.ndarray, x: Any, y: Any, rows: np.ndarray) -> None:
    """y[rows] += a·x, with one number in `a` for each vector."""
    if isinstance(y, np.ndarray):
        kernels.axpy(a, x, y, rows)
    else:
        y[rows] += a[:, None] * x


def xpay(x: Any, a: np.ndarray, y: Any, rows: np.ndarray) -> None:
    """y[rows] = x + a·y[rows]."""
    if isinstance(y, np.ndarray):
        kernels.xpay(x, a, y, rows)
    else:
        y[rows] = x + a[:, None] * y[rows]


def advance(x: Any, p: Any, v: Any, beta: float, pivot: float, step: float) -> None:
    """p = (v − beta·p)/pivot, then x += step·p."""
    if isinstance(x, np.ndarray):
        kernels.advance(x, p, v, beta, pivot, step)
    else:
        p[...] = (v - beta * p) / pivot
        x += step * p


def take(vectors: Any, rows: np.ndarray) -> Any:
    """The vectors at some rising positions, with no copy if that is all of them."""
    return vectors if rows.size == len(vectors) else vectors[rows]


def put(factors: np.ndarray, vectors: Any, out: Any, rows: np.ndarray) -> None:
    """out[rows] = factors·vectors."""
    for factor, vector, row in zip(factors, vectors, rows, strict=True):
        np.multiply(vector, factor, out=out[row])
