"""Knowing training rows again, in any order and among others, by the hashes of a few.

A hash covers a row's entries and its first target. A fit reads at most 16 small blocks for them,
and so makes no pass.
"""

from typing import Any

import numpy as np
from scipy.special import bdtrc

from bigridge.core.block import Axis, Block
from bigridge.engine.column_copy import selected
from bigridge.engine.sources import Source
from bigridge.fitting.recommending.ranking import cells_of
from bigridge.kernels.hashes import add_hashes
from bigridge.models.ids import UNSEEN

_ROWS, _BLOCKS, _BLOCK_BYTES = 1024, 16, 2**20
_BY_CHANCE = 1e-4


def sampled_hashes(source: Source, y: Any = None, weights: Any = None) -> dict[str, Any]:
    """As keywords of `Facts`. `y` and `weights` have a value for each row, and may be `Vec`s.

    A matrix that is stored only by columns is known by the first of them.
    """

    def of_targets(span: Any, rows: np.ndarray) -> Any:
        """A row without weight was not fitted, so its hash is to match none."""
        at = span.start + rows if isinstance(span, slice) else span[rows]
        has_weight = weights is None or weights[at] > 0
        values = None if y is None else np.where(has_weight, y[at], np.inf)
        return _of_targets(values)

    if Axis.ROWS not in source.axes:
        first = source.lazy_blocks(Axis.COLUMNS, _BLOCK_BYTES)[0]
        rows = _evenly(source.shape[0], _ROWS)
        block = first.read() if rows.size == source.shape[0] else selected(first.read(), rows)
        add_hashes(*block.arrays, 0, hashes := np.zeros(rows.size, np.uint64))
        hashes += of_targets(slice(0, source.shape[0]), rows)
        return {"row_hashes": hashes, "hashed_columns": first.height}
    lazy_blocks, parts = source.lazy_blocks(Axis.ROWS, _BLOCK_BYTES), []
    for position in (positions := _evenly(len(lazy_blocks), _BLOCKS)):
        lazy = lazy_blocks[position]
        rows, block = _evenly(lazy.height, _ROWS // positions.size), lazy.read()
        hashes = _of_rows(block if rows.size == block.height else block.pick(rows))
        parts.append(hashes + of_targets(lazy.span, rows))
    return {"row_hashes": np.concatenate(parts), "hashed_columns": source.shape[1]}


def share_trained_on(facts: Any, source: Source, y: np.ndarray | None, is_scored: Any) -> float:
    """Of the rows that a slice or a mask picks, whose first targets are `y`.

    Rows also repeat by chance. But if the two sets are samples of one population, then each of two
    equal rows falls in either set by the sets' sizes. Only pairs beyond that many count.
    """
    if (sample := facts.row_hashes) is None:
        return 0.0
    hashes = _all_hashes(source, facts.hashed_columns)[is_scored] + _of_targets(y)
    hashes.sort()
    if hashes.size == facts.n_rows and np.array_equal(hashes, np.sort(sample)):
        return 1.0
    values, counts = np.unique(np.concatenate([sample, hashes]), return_counts=True)
    pairs = values[counts == 2]
    n_shared = np.intersect1d(np.intersect1d(pairs, sample), hashes).size
    usual = 2 * sample.size * hashes.size / (sample.size + hashes.size) ** 2
    if n_shared == 0 or bdtrc(n_shared - 1, pairs.size, usual) > _BY_CHANCE:
        return 0.0
    excess = n_shared - (pairs.size - n_shared) * usual / (1 - usual)
    return min(1.0, excess * facts.n_rows / sample.size / hashes.size)


def share_of_pairs(model: Any, i: np.ndarray, j: np.ndarray) -> float:
    """Of these pairs of positions, that a recommender was fitted on. Any may be UNSEEN."""
    is_known = (i != UNSEEN) & (j != UNSEEN)
    places, rows = np.unique(i[is_known], return_inverse=True)
    cells, count = rows * (width := model.n_features_in_) + j[is_known], 0
    for run, some in model._known_rows(places, 1, model._budget()):
        theirs = cells[(run.start <= rows) & (rows < run.stop)] - run.start * width
        count += np.isin(theirs, cells_of(some.history)).sum()
    return count / i.size


def _all_hashes(source: Source, width: int) -> np.ndarray:
    """Of each row's first `width` columns."""
    axis, hashes = source.axes[0], np.zeros(source.shape[0], np.uint64)
    for lazy in source.lazy_blocks(axis, _BLOCK_BYTES):
        if axis is Axis.ROWS:
            block = lazy.read()
            hashes[lazy.span] = _of_rows(block.where(block.indices < width))
        elif (first := np.r_[lazy.span][0]) < width:
            indptr, indices, values = lazy.read().arrays
            add_hashes(indptr[: width - first + 1], indices, values, first, hashes)
    return hashes


def _evenly(length: int, most: int) -> np.ndarray:
    return np.linspace(0, length - 1, min(length, most)).round().astype(np.intp)


def _of_rows(block: Block) -> np.ndarray:
    add_hashes(*block.arrays, -1, hashes := np.zeros(block.height, np.uint64))
    return hashes


def _of_targets(y: np.ndarray | None) -> Any:
    """They count as the column −1."""
    if y is None:
        return np.uint64(0)
    places = np.arange(y.size + 1, dtype=np.int32), np.full(y.size, -1, np.int32)
    return _of_rows(Block(*places, y.astype(float), 0))
