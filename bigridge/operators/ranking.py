"""The k best candidates for each row of a block, as places among them and scores, transposed.

`slots` gives each column's place among the candidates, or −1.
"""

import numpy as np

from bigridge.core.block import Block
from bigridge.kernels.ranking import offer_products, offer_tile

_TILE_ROWS, _TILE_COLUMNS = 256, 1024  # Its scores are read while they are in the cache.


def empty_heaps(n_rows: int, k: int, dtype: type = np.float64) -> tuple[np.ndarray, np.ndarray]:
    return np.full((n_rows, k), -np.inf, dtype), np.full((n_rows, k), -1, np.int32)


def _in_order(scores: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.lexsort((places, -scores))
    return np.take_along_axis(places, order, 1).T, np.take_along_axis(scores, order, 1).T


def best_by_factors(
    block: Block, k: int, queries: np.ndarray, items: np.ndarray, slots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    scores, places = empty_heaps(block.height, k, np.float32)
    had = slots[block.indices].astype(np.int32)
    for start in range(0, block.height, _TILE_ROWS):
        rows = slice(start, start + _TILE_ROWS)
        some, indptr = np.ascontiguousarray(queries.T[rows]), block.indptr[start:]
        for first in range(0, len(items), _TILE_COLUMNS):
            tile = some @ items[first : first + _TILE_COLUMNS].T
            offer_tile(tile, first, indptr, had, scores[rows], places[rows])
    return _in_order(scores, places)


def best_by_weights(block: Block, k: int, *arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scores, places = empty_heaps(block.height, k)
    offer_products(block.arrays, arrays[:3], arrays[3].astype(np.int32), arrays[4], scores, places)
    return _in_order(scores, places)
