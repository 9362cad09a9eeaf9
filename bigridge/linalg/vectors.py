"""All that conjugate gradients do to vectors, so that this module alone knows how they are held."""

import numpy as np

from bigridge.kernels.vectors import advance, axpy, xpay

__all__ = ["EPSILON", "advance", "axpy", "dots", "norms", "put", "take", "xpay", "zeros"]

EPSILON = float(np.finfo(np.float64).eps)


def zeros(count: int, length: int) -> np.ndarray:
    return np.zeros((count, length))


def dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Row by row. Not by BLAS, whose threads would go on spinning during the next product."""
    return np.einsum("sm,sm->s", a, b)


def norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(dots(vectors, vectors))


def take(vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The vectors at some rising positions, with no copy if that is all of them."""
    return vectors if rows.size == len(vectors) else vectors[rows]


def put(factors: np.ndarray, vectors: np.ndarray, out: np.ndarray, rows: np.ndarray) -> None:
    """out[rows] = factors·vectors."""
    for factor, vector, row in zip(factors, vectors, rows, strict=True):
        np.multiply(vector, factor, out=out[row])
