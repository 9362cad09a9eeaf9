"""The pairs that were rated: kept in a model's store, and left out of its recommendations."""

import numpy as np

from bigridge.core.block import Axis, Block
from bigridge.core.memory import MemoryBudget
from bigridge.engine.sources import Source, StoreSource
from bigridge.engine.writing import rows_of
from bigridge.store.container import Container, ContainerWriter
from bigridge.store.matrix import MatrixWriter


def write_rated(container: ContainerWriter, ratings: Source, budget: MemoryBudget) -> None:
    """As a matrix of ones, which compress to nothing and do not give the ratings away."""
    writer = MatrixWriter(container, Axis.ROWS, np.dtype(np.float32), budget.threads)
    for rows in rows_of(ratings, budget):
        ones = np.broadcast_to(np.float32(1), rows.block.indices.shape)
        writer.append(rows.block._replace(values=ones))
    writer.close(ratings.shape)
    container.description.update(shape=list(ratings.shape), nnz=writer.nnz, dtype="float32")


def open_rated(container: Container) -> Source:
    source = StoreSource(container)
    source.axes = (Axis.ROWS,)
    return source


def rated_pairs(block: Block, lines: slice) -> tuple[np.ndarray, np.ndarray]:
    """The entries of some of a block's lines: the line, counted from the first, and the column."""
    offsets = block.offsets[lines.start : lines.stop + 1]
    rows = np.repeat(np.arange(offsets.size - 1), np.diff(offsets))
    return rows, block.indices[offsets[0] : offsets[-1]]


def best_columns(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The places of each row's k highest scores, best first, leaving out any that are −∞."""
    k = min(k, scores.shape[1])
    columns = np.argpartition(scores, -k, axis=1)[:, -k:]
    best = np.take_along_axis(scores, columns, axis=1)
    order = np.lexsort((columns, -best))
    rows, ranks = np.nonzero(np.take_along_axis(best, order, axis=1) > -np.inf)
    return rows, columns[rows, order[rows, ranks]]
