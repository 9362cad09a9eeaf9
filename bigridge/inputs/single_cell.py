"""AnnData objects as datasets, and any dataset normalised as a model's training data was."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from bigridge.core.block import Block
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.engine.normalizing import Normalizer, in_place_of
from bigridge.engine.temporary import gathered
from bigridge.engine.writing import row_blocks
from bigridge.formats.fields import as_labels
from bigridge.formats.matching import Dropped, positions_among
from bigridge.store.columns import Columns

_BYTES_PER_DENSE_VALUE = 32  # as it is read, and in the copies that compress it


def is_anndata_object(X: Any) -> bool:
    """Nobody has one unless its module is loaded."""
    return "anndata" in sys.modules and isinstance(X, sys.modules["anndata"].AnnData)


def matrix_of(cells: Any, layer: str | None) -> Any:
    if layer not in (None, "X"):
        if layer not in cells.layers:
            raise DataError(f'X has no layer "{layer}", which the model was fitted on.')
        return cells.layers[layer]
    if cells.X is None:
        raise DataError("X has only layers.\nChoose one, as in adata.X = adata.layers[name].")
    return cells.X


def backed_blocks(cells: Any, budget: MemoryBudget) -> Iterator[Any]:
    """The rows of an object whose matrix is still in its file."""
    step = max(1, budget.block_bytes // (_BYTES_PER_DENSE_VALUE * cells.n_vars))
    return (block for block, _, _ in cells.chunked_X(step))


def with_names(data: Dataset, cells: Any, like: Columns | None, budget: MemoryBudget) -> Dataset:
    """The object's matrix with its cells' ids, and with its genes in the order of `like`."""
    names = as_labels(cells.var_names, None, "X.var_names")
    readers = {"row_ids": as_labels(cells.obs_names, None, "X.obs_names").view}
    if like is None or (positions := positions_among(like, names, "X", budget)) is None:
        return Dataset(data._source, Columns.named(names), readers)
    known = np.flatnonzero(positions >= 0)
    moves = sp.csr_array(
        (np.ones(known.size, data.dtype), (known, positions[known])), (names.size, like.count)
    )
    counts = np.zeros(names.size, np.int64)

    def blocks() -> Iterator[Block]:
        for block in row_blocks(data._source, budget):
            np.add.at(counts, block.indices, 1)
            yield Block.from_scipy((block.to_scipy() @ moves).sorted_indices())

    source, copied_bytes = gathered(blocks(), budget)
    budget.hold(copied_bytes, "Lining up the columns of X")
    unknown = counts[positions < 0]
    Dropped(int(unknown.sum()), int(np.count_nonzero(unknown))).warn("X")
    return Dataset(source, replace(like, normalize=None), readers)


def normalized(data: Dataset, normalizer: Normalizer, budget: MemoryBudget) -> Dataset:
    """As the normalizer would have it. The caller's matrix is never changed."""
    is_normalized = data._columns.normalize is not None
    has_no_wish = normalizer.asked is None and normalizer.like is None
    if is_normalized != normalizer.is_idle or (is_normalized and has_no_wish) or len(data) == 0:
        return data
    source = in_place_of(data._source, partial(normalizer.in_place, budget=budget))
    if source is None and is_normalized:
        raise DataError(
            f"{data._name} was normalised as counts, and is needed as it was before.\n"
            'Convert it again with like= (--like), or with normalize="none" (--normalize none).'
        )
    if source is None and normalizer.changes(row_blocks(data._source, budget)):
        blocks = map(normalizer.block, row_blocks(data._source, budget))
        source, copied_bytes = gathered(blocks, budget)
        budget.hold(copied_bytes, f"Normalising {data._name}")
    columns = replace(data._columns, normalize=normalizer.to_remember)
    return Dataset(source or data._source, columns, data._readers, data._name)
