"""Dense updates that NumPy would take several sweeps through memory for."""

from numpy import ndarray

from bigridge.kernels.jit import kernel


@kernel
def advance(
    solution: ndarray, direction: ndarray, basis: ndarray, beta: float, pivot: float, step: float
) -> None:
    """direction = (basis − beta·direction)/pivot, then solution += step·direction."""
    inverse = 1.0 / pivot
    for i in range(solution.size):
        direction[i] = (basis[i] - beta * direction[i]) * inverse
        solution[i] += step * direction[i]


@kernel
def interleave(vectors: ndarray, tile: ndarray) -> None:
    """tile[:, :len(vectors)] = vectorsᵀ."""
    for i in range(vectors.shape[1]):
        for lane in range(vectors.shape[0]):
            tile[i, lane] = vectors[lane, i]


@kernel
def deinterleave(tile: ndarray, vectors: ndarray) -> None:
    """vectors = tile[:, :len(vectors)]ᵀ."""
    for i in range(vectors.shape[1]):
        for lane in range(vectors.shape[0]):
            vectors[lane, i] = tile[i, lane]
