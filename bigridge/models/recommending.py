"""Recommendations, which leave out the pairs that were rated."""

import numpy as np

from bigridge.core.block import Block


def rated_pairs(block: Block, span: slice) -> tuple[np.ndarray, np.ndarray]:
    """The entries of some of a block's rows: the row, counted from the first, and the column."""
    indptr = block.indptr[span.start : span.stop + 1]
    rows = np.repeat(np.arange(indptr.size - 1), np.diff(indptr))
    return rows, block.indices[indptr[0] : indptr[-1]]


def best_columns(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The places of each row's k highest scores, best first, leaving out any that are −∞."""
    k = min(k, scores.shape[1])
    columns = np.argpartition(scores, -k, axis=1)[:, -k:]
    best = np.take_along_axis(scores, columns, axis=1)
    order = np.lexsort((columns, -best))
    rows, ranks = np.nonzero(np.take_along_axis(best, order, axis=1) > -np.inf)
    return rows, columns[rows, order[rows, ranks]]
