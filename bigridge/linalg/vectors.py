"""All that conjugate gradients do to vectors, so that this module alone knows how they are held.

Vectors are either the rows of an array, one for each system, or one vector that is `Split`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from bigridge.kernels import vectors as kernels

EPSILON = float(np.finfo(np.float64).eps)
advance = kernels.advance


class Split(Protocol):
    """A vector in parts. Each method calls a function on a part, and on the others' same parts."""

    def map(self, function: Callable[..., np.ndarray], *others: Any) -> Self: ...

    def update(self, function: Callable[..., object], *others: Any) -> None: ...

    def sum(self, function: Callable[..., Any], *others: Any) -> Any: ...


Vectors = TypeVar("Vectors", bound=np.ndarray | Split)


def count(vectors: np.ndarray | Split) -> int:
    return len(vectors) if isinstance(vectors, np.ndarray) else 1


def zeros(count: int, length: int) -> np.ndarray:
    return np.zeros((count, length))


def zeros_like(vectors: np.ndarray | Split) -> Any:
    return zeros(*vectors.shape) if isinstance(vectors, np.ndarray) else vectors.map(np.zeros_like)


def dots(a: np.ndarray | Split, b: Any) -> np.ndarray:
    """Row by row. Not by BLAS, whose threads would go on spinning during the next product."""
    if isinstance(a, np.ndarray):
        return np.einsum("sm,sm->s", a, b)
    return a.sum(_dots_of_parts, b)


def norms(vectors: np.ndarray | Split) -> np.ndarray:
    return np.sqrt(dots(vectors, vectors))


def axpy(a: np.ndarray, x: Any, y: np.ndarray | Split, rows: np.ndarray) -> None:
    """y[rows] += a·x, with one number in `a` for each vector."""
    if isinstance(y, np.ndarray):
        kernels.axpy(a, x, y, rows)
    else:
        y.update(partial(_axpy_of_parts, a, rows), x)


def xpay(x: Any, a: np.ndarray, y: np.ndarray | Split, rows: np.ndarray) -> None:
    """y[rows] = x + a·y[rows]."""
    if isinstance(y, np.ndarray):
        kernels.xpay(x, a, y, rows)
    else:
        y.update(partial(_xpay_of_parts, a, rows), x)


def take(vectors: Any, rows: np.ndarray) -> Any:
    """The vectors at some rising positions, with no copy if that is all of them."""
    return vectors if rows.size == count(vectors) else vectors[rows]


def put(factors: np.ndarray, vectors: np.ndarray, out: np.ndarray, rows: np.ndarray) -> None:
    """out[rows] = factors·vectors."""
    for factor, vector, row in zip(factors, vectors, rows, strict=True):
        np.multiply(vector, factor, out=out[row])


def _dots_of_parts(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return dots(a[None], b[None])


def _axpy_of_parts(a: np.ndarray, rows: np.ndarray, y: np.ndarray, x: np.ndarray) -> None:
    axpy(a, x[None], y[None], rows)


def _xpay_of_parts(a: np.ndarray, rows: np.ndarray, y: np.ndarray, x: np.ndarray) -> None:
    xpay(x[None], a, y[None], rows)
