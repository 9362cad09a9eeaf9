"""Keeping the k best columns of each row.

`scores` and `columns` hold one binary heap a row, with the worst at its root. They start as −∞ and
−1. Of equal scores, the one that was offered first stays.
"""

import numpy as np
from numpy import ndarray, uint32, uint64

from bigridge.kernels.jit import kernel

_STRETCH = 64  # scores that are compared with the root at once, in a loop that vectorises


@kernel
def _replace_worst(scores: ndarray, columns: ndarray, score: float, column: int) -> None:
    parent = 0
    while 2 * parent + 1 < scores.size:
        child = 2 * parent + 1
        if child + 1 < scores.size and _is_worse(scores, columns, child + 1, child):
            child += 1
        if scores[child] > score or (scores[child] == score and columns[child] < column):
            break
        scores[parent], columns[parent] = scores[child], columns[child]
        parent = child
    scores[parent], columns[parent] = score, column


@kernel
def _is_worse(scores: ndarray, columns: ndarray, a: int, b: int) -> bool:
    return scores[a] < scores[b] or (scores[a] == scores[b] and columns[a] > columns[b])


@kernel
def offer_tile(
    tile: ndarray, first: int, indptr: ndarray, had: ndarray, scores: ndarray, columns: ndarray
) -> None:
    """Offer the scores of the columns from `first` on, but for those that a row has `had`."""
    width = tile.shape[1]
    for i in range(len(tile)):
        row = tile[i]
        for column in had[indptr[i] : indptr[i + 1]]:
            if 0 <= column - first < width:
                row[column - first] = -np.inf
        for start in range(0, width, _STRETCH):
            stretch, worst, n_better = row[start : start + _STRETCH], scores[i, 0], 0
            for j in range(stretch.size):
                n_better += stretch[j] > worst
            for j in range(stretch.size if n_better else 0):
                if stretch[j] > scores[i, 0]:
                    _replace_worst(scores[i], columns[i], stretch[j], first + start + j)


@kernel
def offer_products(
    history: tuple,
    weights: tuple,
    slots: ndarray,
    order: ndarray,
    keep_seen: bool,
    scores: ndarray,
    columns: ndarray,
) -> None:
    """Offer each row of history × weights, both in CSR form.

    `order` lists the candidates, and `slots` gives a column's position in it, or −1. Positions are
    what is kept. A candidate that the product does not reach scores 0. A row's own entries are
    left out, unless it is to `keep_seen` ones.
    """
    (indptr, indices, values), (starts, targets, amounts) = history, weights
    sums, touched = np.zeros(slots.size), np.empty(slots.size, uint32)
    last_row = np.full(slots.size, -1)
    for i in range(indptr.size - 1):
        count = 0
        for k in range(indptr[i], indptr[i + 1]):
            for m in range(uint64(starts[indices[k]]), uint64(starts[indices[k] + 1])):
                j = uint32(targets[m])
                if last_row[j] != i:
                    last_row[j], sums[j], touched[count] = i, 0.0, j
                    count += 1
                sums[j] += values[k] * amounts[m]
        if not keep_seen:
            for j in indices[indptr[i] : indptr[i + 1]]:
                last_row[j], sums[j] = i, -np.inf
        for j in touched[:count]:
            if slots[j] >= 0 and sums[j] > scores[i, 0]:
                _replace_worst(scores[i], columns[i], sums[j], slots[j])
        for slot, j in enumerate(order):
            if scores[i, 0] >= 0:
                break
            if last_row[j] != i:
                _replace_worst(scores[i], columns[i], 0.0, slot)


@kernel
def products_at(history: tuple, weights: tuple, pairs: tuple, width: int) -> ndarray:
    """history × weights at the entries of `pairs`, which is CSR's `indptr` and `indices`."""
    (indptr, indices, values), (starts, targets, amounts) = history, weights
    bounds, wanted = pairs
    sums, products = np.zeros(width), np.empty(wanted.size)
    for i in range(indptr.size - 1):
        for pair in range(bounds[i], bounds[i + 1]):
            sums[wanted[pair]] = 0
        for k in range(indptr[i], indptr[i + 1]):
            for m in range(uint64(starts[indices[k]]), uint64(starts[indices[k] + 1])):
                sums[uint32(targets[m])] += values[k] * amounts[m]
        for pair in range(bounds[i], bounds[i + 1]):
            products[pair] = sums[wanted[pair]]
    return products
