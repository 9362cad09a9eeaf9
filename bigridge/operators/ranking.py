"""The k best candidates for each row of a block, as places among them and scores, transposed.

`slots` gives each column's place among the candidates, or −1.
"""

from collections.abc import Callable

import numpy as np

from bigridge.core.block import Block
from bigridge.kernels.ranking import offer_products, offer_tile

_TILE_ROWS, _TILE_COLUMNS = 256, 1024  # Its scores are read while they are in the cache.

_LEAST_PICK = 1e-9  # Columns that are as unlikely to be picked are then ranked by their liking.

# From some rows' queries and some columns' items to the score of each pair.
Scoring = Callable[[np.ndarray, np.ndarray], np.ndarray]


def dot_products(queries: np.ndarray, items: np.ndarray) -> np.ndarray:
    return queries @ items.T


def picked_and_liked(split: int, queries: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The product of two dot products: of the lanes before `split`, and of the rest up to 1."""
    picks, likings = (queries[:, x] @ items[:, x].T for x in (slice(split), slice(split, None)))
    picks.clip(_LEAST_PICK, None, out=picks)
    return np.multiply(picks, likings.clip(0, 1, out=likings), out=picks)


def empty_heaps(n_rows: int, k: int, dtype: type = np.float64) -> tuple[np.ndarray, np.ndarray]:
    return np.full((n_rows, k), -np.inf, dtype), np.full((n_rows, k), -1, np.int32)


def _in_order(scores: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.lexsort((places, -scores))
    return np.take_along_axis(places, order, 1).T, np.take_along_axis(scores, order, 1).T


def best_by_factors(
    block: Block,
    k: int,
    queries: np.ndarray,
    items: np.ndarray,
    slots: np.ndarray,
    scoring: Scoring,
) -> tuple[np.ndarray, np.ndarray]:
    scores, places = empty_heaps(block.height, k, np.float32)
    had = slots[block.indices].astype(np.int32)
    for start in range(0, block.height, _TILE_ROWS):
        rows = slice(start, start + _TILE_ROWS)
        some, indptr = np.ascontiguousarray(queries.T[rows]), block.indptr[start:]
        for first in range(0, len(items), _TILE_COLUMNS):
            tile = scoring(some, items[first : first + _TILE_COLUMNS])
            offer_tile(tile, first, indptr, had, scores[rows], places[rows])
    return _in_order(scores, places)


def best_by_weights(
    block: Block,
    k: int,
    keep_seen: bool,
    slots: np.ndarray,
    order: np.ndarray,
    *weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    scores, places = empty_heaps(block.height, k)
    offer_products(block.arrays, weights, slots.astype(np.int32), order, keep_seen, scores, places)
    return _in_order(scores, places)


def slots_of(candidates: np.ndarray, n_columns: int) -> np.ndarray:
    slots = np.full(n_columns, -1, np.min_scalar_type(-candidates.size - 1))
    slots[candidates] = np.arange(candidates.size)
    return slots
