"""The rows that a kernel model needs in order to predict."""

import scipy.sparse as sp

from bigridge.core.block import Axis
from bigridge.core.memory import MemoryBudget
from bigridge.engine.plan import entry_bytes
from bigridge.engine.sources import Source, SparseSource
from bigridge.engine.temporary import temporary_store
from bigridge.engine.writing import rows_of
from bigridge.store.container import ContainerWriter
from bigridge.store.matrix import MatrixWriter


def copy_bytes(source: Source) -> int:
    return source.nnz * entry_bytes(source.dtype) + 8 * source.shape[0]


def own_copy(source: Source, budget: MemoryBudget) -> Source:
    """A store as it is, and else a copy that the caller cannot change: on disk if it is large."""
    if source.signature() is None:
        return source
    batches = rows_of(source, budget)
    if 3 * copy_bytes(source) > budget.free:
        return temporary_store(batches, source.dtype, budget)
    return SparseSource(sp.vstack([rows.block.to_scipy() for rows in batches], format="csr"))


def write_rows(container: ContainerWriter, source: Source, budget: MemoryBudget) -> None:
    writer = MatrixWriter(container, Axis.ROWS, source.dtype, budget.threads)
    for rows in rows_of(source, budget):
        writer.append(rows.block)
    writer.close(source.shape)
    container.description.update(shape=list(source.shape), nnz=writer.nnz, dtype=source.dtype.name)
