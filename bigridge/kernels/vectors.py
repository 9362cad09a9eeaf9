"""Dense updates that NumPy would take several sweeps through memory for."""

from numpy import ndarray

from bigridge.kernels.jit import kernel


@kernel
def axpy(a: ndarray, x: ndarray, y: ndarray, rows: ndarray) -> None:
    """y[rows] += a·x, with one number in `a` for each vector."""
    for k in range(rows.size):
        source, out, factor = x[k], y[rows[k]], a[k]
        for i in range(out.size):
            out[i] += factor * source[i]


@kernel
def xpay(x: ndarray, a: ndarray, y: ndarray, rows: ndarray) -> None:
    """y[rows] = x + a·y[rows]."""
    for k in range(rows.size):
        source, out, factor = x[k], y[rows[k]], a[k]
        for i in range(out.size):
            out[i] = source[i] + factor * out[i]


@kernel
def advance(x: ndarray, p: ndarray, v: ndarray, beta: float, pivot: float, step: float) -> None:
    """p = (v − beta·p)/pivot, then x += step·p."""
    inverse = 1.0 / pivot
    for i in range(x.size):
        p[i] = (v[i] - beta * p[i]) * inverse
        x[i] += step * p[i]


@kernel
def interleave(vectors: ndarray, tile: ndarray) -> None:
    """tile[:, :len(vectors)] = vectorsᵀ."""
    for i in range(vectors.shape[1]):
        for k in range(vectors.shape[0]):
            tile[i, k] = vectors[k, i]


@kernel
def deinterleave(tile: ndarray, vectors: ndarray) -> None:
    """vectors = tile[:, :len(vectors)]ᵀ."""
    for i in range(vectors.shape[1]):
        for k in range(vectors.shape[0]):
            vectors[k, i] = tile[i, k]
