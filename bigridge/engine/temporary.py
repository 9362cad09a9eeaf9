"""Copies of a matrix that a job makes for its own use."""

import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from bigridge.core.block import Axis, Block
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine import vec
from bigridge.engine.foreign import require_stored_along
from bigridge.engine.scratch import new_scratch, remove_scratch
from bigridge.engine.sources import RowSubset, Source, SparseSource, StoreSource, read_whole
from bigridge.engine.writing import Rows, rows_of, write_matrix, write_rows
from bigridge.store.container import Container, ContainerWriter, Kind, creating
from bigridge.store.stored_array import StoredArray

_SHARE_FOR_A_COPY = 0.25  # Stacking its blocks doubles it, and so may a transpose.


def temporary_store(
    batches: Iterable[Rows], dtype: np.dtype | None, budget: MemoryBudget
) -> StoreSource:
    return written_temporarily(lambda container: write_matrix(container, batches, dtype, budget))


def written_temporarily(write: Callable[[ContainerWriter], object]) -> StoreSource:
    return StoreSource(_temporary_container("dataset", write))


def temporary_array(slabs: Iterable[np.ndarray], shape: tuple[int, ...]) -> StoredArray:
    container = _temporary_container("model", lambda writer: writer.add_flat("values", slabs))
    return StoredArray(container, "values", shape)


def for_a_model(values: Any) -> Any:
    """A `Vec` goes to a store, which the model can index, and any other array stays as it is."""
    if not vec.is_in_parts(values):
        return values
    return temporary_array(vec.end_to_end(values), values.shape)


def _temporary_container(kind: Kind, write: Callable[[ContainerWriter], object]) -> Container:
    """A store that is deleted when nothing refers to it any more."""
    scratch = new_scratch()
    path = Path(scratch.name) / "data.zarr"
    try:
        with creating(path, kind, overwrite=False) as writer:
            write(writer)
    except BaseException:
        remove_scratch(scratch)
        raise
    container = Container(path)
    container.is_temporary = True
    weakref.finalize(container, scratch.cleanup)
    return container


def self_contained(value: Any, memory_limit: int | str | None) -> Any:
    """An array or a matrix that lies in a temporary store, read into memory. Any other as it is."""
    if isinstance(value, StoredArray) and value._is_temporary:
        return np.asarray(value)
    whole = value.parent if isinstance(value, RowSubset) else value
    if isinstance(whole, StoreSource) and whole.container.is_temporary:
        return SparseSource(read_whole(value, MemoryBudget(memory_limit).block_bytes))
    return value


def gathered(
    blocks: Iterator[Block], budget: MemoryBudget, *, only_rows: bool = False
) -> tuple[Source, int]:
    """Blocks of rows as one matrix, and its bytes in memory: none if it had to go to disk."""
    held: deque[Block] = deque()
    nbytes = 0
    for block in blocks:
        held.append(block)
        if _SHARE_FOR_A_COPY * budget.free < (nbytes := nbytes + block.nbytes):
            released = (held.popleft() for _ in range(len(held)))
            if not only_rows:
                return temporary_store(map(Rows, chain(released, blocks)), None, budget), 0
            source = written_temporarily(
                partial(write_rows, blocks=chain(released, blocks), budget=budget)
            )
            source.axes = (Axis.ROWS,)
            return source, 0
    if not held:
        raise DataError("X has no rows.")
    matrices = [block.to_scipy() for block in held]
    return SparseSource(sp.vstack(matrices, format="csr") if len(held) > 1 else matrices[0]), nbytes


def readable_along(axis: Axis, source: Source, budget: MemoryBudget) -> Source:
    """The source, or a transposed copy: in memory if half of the free bytes hold it, or on disk."""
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
