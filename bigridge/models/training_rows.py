"""Rows that a fitted model keeps: a kernel's to predict from, and the pairs that were rated."""

import numpy as np
import scipy.sparse as sp

from bigridge.core.block import Axis, Block
from bigridge.core.memory import MemoryBudget
from bigridge.engine import writing
from bigridge.engine.plan import entry_bytes
from bigridge.engine.sources import Source, SparseSource, StoreSource
from bigridge.engine.temporary import temporary_store
from bigridge.engine.writing import rows_of
from bigridge.store.container import Container, ContainerWriter


def copy_bytes(source: Source) -> int:
    return source.nnz * entry_bytes(source.dtype) + 8 * source.shape[0]


def private_copy(source: Source, budget: MemoryBudget) -> Source:
    """A store as it is, and else a copy that the caller cannot change: on disk if it is large."""
    if source.signature() is None:
        return source
    batches = rows_of(source, budget)
    if 3 * copy_bytes(source) > budget.free:
        return temporary_store(batches, source.dtype, budget)
    return SparseSource(sp.vstack([rows.block.to_scipy() for rows in batches], format="csr"))


def write_rows(
    container: ContainerWriter, source: Source, budget: MemoryBudget, *, as_ones: bool = False
) -> None:
    """Ones in place of the values compress to nothing, and do not give ratings away."""
    blocks = (rows.block for rows in rows_of(source, budget))
    writing.write_rows(container, map(_with_ones, blocks) if as_ones else blocks, budget)


def _with_ones(block: Block) -> Block:
    return block._replace(values=np.broadcast_to(np.float32(1), block.indices.shape))


def open_rows(container: Container) -> Source:
    source = StoreSource(container)
    source.axes = (Axis.ROWS,)
    return source
