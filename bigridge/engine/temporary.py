"""Copies of a matrix that a job makes for its own use."""

import weakref
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from bigridge.core.block import Axis
from bigridge.core.memory import MemoryBudget
from bigridge.engine.foreign import require_stored_along
from bigridge.engine.scratch import new_scratch
from bigridge.engine.sources import Source, SparseSource, StoreSource
from bigridge.engine.writing import Rows, rows_of, write_matrix
from bigridge.store.container import Container, creating


def temporary_store(
    batches: Iterable[Rows], dtype: np.dtype | None, budget: MemoryBudget
) -> StoreSource:
    """A store that is deleted when nothing refers to it any more."""
    scratch = new_scratch()
    path = Path(scratch.name) / "data.zarr"
    try:
        with creating(path, "dataset", overwrite=False) as container:
            write_matrix(container, batches, dtype, budget)
    except BaseException:
        scratch.cleanup()
        raise
    source = StoreSource(Container(path))
    weakref.finalize(source, scratch.cleanup)
    return source


def readable_along(axis: Axis, source: Source, budget: MemoryBudget) -> Source:
    """The source, or a transposed copy: in memory if that leaves room to work, else on disk."""
    if axis in source.axes:
        return source
    require_stored_along(axis, source)
    if isinstance(source, SparseSource):
        matrix = source.matrix
        nbytes = matrix.data.nbytes + matrix.indices.nbytes + 8 * source.shape[axis]
        if 2 * nbytes <= budget.free:
            budget.hold(nbytes, "Transposing the matrix")
            return SparseSource(matrix.tocsr() if axis is Axis.ROWS else matrix.tocsc())
    return temporary_store(rows_of(source, budget), source.dtype, budget)
