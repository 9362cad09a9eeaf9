"""Loops that choose the columns of a working set, and that grow and shrink it in place."""

import numpy as np
from numpy import ndarray, uint32, uint64

from bigridge.kernels.jit import kernel


@kernel
def score_columns(
    gradients: ndarray, factors: ndarray, ratios: ndarray, l1: float
) -> tuple[ndarray, ndarray, ndarray]:
    """Score coefficients that are zero, in the systems that are the rows of `gradients`.

    A column's score in a system is |g|/(factor·ratio), the ℓ1 penalty below which it leaves zero.
    Returns each column's largest score, and each system's largest and Σ factor·(score − l1)₊².
    """
    scores = np.zeros(factors.size)
    largest, excesses = np.zeros(ratios.size), np.zeros(ratios.size)
    for k in range(ratios.size):
        for j in range(factors.size):
            if gradients[k, j] != 0:
                score = abs(gradients[k, j]) / (factors[j] * ratios[k])
                scores[j], largest[k] = max(scores[j], score), max(largest[k], score)
                if score > l1:
                    excesses[k] += factors[j] * (score - l1) ** 2 if score < np.inf else score
    return scores, largest, excesses


@kernel
def cross_products(
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    columns: ndarray,
    weights: ndarray,
    other_indptr: ndarray,
    other_indices: ndarray,
    other_values: ndarray,
    out: ndarray,
) -> None:
    """out += B[columns] diag(weights) C, where C has a row for each position of B."""
    for slot, j in enumerate(columns):
        row = out[slot]
        for k in range(uint64(indptr[j]), uint64(indptr[j + 1])):
            i = uint32(indices[k])
            start, stop = uint64(other_indptr[i]), uint64(other_indptr[i + uint32(1)])
            if start < stop:
                weighted = weights[i] * values[k]
                for m in range(start, stop):
                    row[uint32(other_indices[m])] += weighted * other_values[m]


@kernel
def compact_columns(indptr: ndarray, indices: ndarray, values: ndarray, kept: ndarray) -> None:
    """Move the entries of the columns `kept`, which rise, to the front."""
    end = 0
    for j in kept:
        for k in range(indptr[j], indptr[j + 1]):
            indices[end], values[end] = indices[k], values[k]
            end += 1


@kernel
def compact_packed(packed: ndarray, kept: ndarray) -> None:
    """Move G[kept, kept], for rising positions, to the front of a packed triangle."""
    end = 0
    for slot, j in enumerate(kept):
        for i in kept[: slot + 1]:
            packed[end] = packed[j * (j + 1) // 2 + i]
            end += 1


@kernel
def fill_packed(packed: ndarray, first: int, places: ndarray, products: ndarray) -> None:
    """G[first + a, places[b]] = products[b, a], where that is in the lower triangle."""
    for a in range(products.shape[1]):
        j = first + a
        for b, i in enumerate(places):
            if i <= j:
                packed[j * (j + 1) // 2 + i] = products[b, a]
