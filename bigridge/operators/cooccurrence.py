"""The sparse Gram matrix XᵀX of clicks, and each column's regression on its neighbours in it."""

from collections.abc import Iterator
from itertools import pairwise
from threading import Lock

import numpy as np
import scipy.sparse as sp

from bigridge.core.block import Block
from bigridge.engine.passes import Blocks, LazyBlocks, Sliced
from bigridge.engine.plan import cut
from bigridge.kernels.neighbours import fill_equations, solve_equations

# For each entry of some rows of the Gram matrix: a sum so far, a term and their sum.
_BYTES_TO_ADD_AN_ENTRY = 3 * 12


def column_sums(blocks: Blocks) -> np.ndarray:
    """For each column: Σ x², and the lengths of its rows added up, which bound its row of XᵀX."""
    return blocks.sum("column-sums", _add_column_sums, (blocks.width, 2)).T


def _add_column_sums(block: Block, total: np.ndarray) -> None:
    lengths = np.diff(block.indptr)
    total[:, 0] += np.bincount(block.indices, np.square(block.values, dtype=float), block.width)
    total[:, 1] += np.bincount(block.indices, np.repeat(lengths, lengths), block.width)


def gram_rows(blocks: Blocks, bounds: np.ndarray, nbytes: int) -> Iterator[Block]:
    """XᵀX in runs of rows, each of which takes a pass and at most about `nbytes`."""
    # A cluster's terms all arrive at once.
    terms = len(blocks.lazy_blocks) if blocks.is_remote else blocks.threads
    sizes = _BYTES_TO_ADD_AN_ENTRY * np.minimum(bounds, blocks.width)
    sizes += 12 * np.minimum(bounds, terms * blocks.width)
    for run in cut(np.append(0, np.cumsum(sizes.astype(np.int64))), 1, nbytes):
        yield _gram_run(blocks, run, int(sizes[run].sum()))


def _gram_run(blocks: Blocks, run: slice, nbytes: int) -> Block:
    total, lock = sp.csr_array((run.stop - run.start, blocks.width), dtype=np.float32), Lock()

    def add(span: object, term: Block) -> None:
        nonlocal total
        with lock:
            total = total + term.to_scipy()

    blocks.each("gram-rows", _gram_term, add, nbytes // 2, run)
    return Block.from_scipy(total.astype(np.float32))


def _gram_term(block: Block, run: slice) -> Block:
    rows = block.to_scipy()
    return Block.from_scipy(rows[:, run].T.tocsr() @ rows)


def choose_neighbours(gram: Block, first: int, scales: np.ndarray, out: np.ndarray) -> None:
    """For the Gram matrix's rows from `first` on, the other columns of largest scaled entry.

    Each row of `out` gets them in rising order, followed by −1. Of equal ones, the first are taken.
    """
    # The bits of floats above 0 sort as they do, so a score and its column make one integer.
    keys = np.empty((gram.indices.size, 2), "<u4")
    keys[:, 0] = ~gram.indices.astype(np.uint32)
    keys[:, 1] = (gram.values * scales.astype(np.float32)[gram.indices]).view(np.uint32)
    keys[gram.indices == _rows_of(gram, first)] = 0
    chosen, count = np.zeros((gram.height, out.shape[1]), "<u8"), out.shape[1]
    for row, (start, stop) in zip(chosen, pairwise(gram.indptr.tolist()), strict=True):
        own = keys[start:stop].view("<u8")[:, 0]
        if own.size > count:
            own.partition(own.size - count)
        row[: own.size] = own[-count:]
    out[: gram.height] = np.sort(~chosen.astype(np.uint32), axis=1).view(np.int32)


def lower_triangle(gram: Block, first: int) -> Block:
    """Of the Gram matrix's rows from `first` on."""
    return gram.where(gram.indices <= _rows_of(gram, first))


def _rows_of(block: Block, first: int) -> np.ndarray:
    return np.repeat(np.arange(first, first + block.height, dtype=np.int32), np.diff(block.indptr))


def equation_bytes(n_neighbours: int) -> int:
    """For one column's regression."""
    return 4 * n_neighbours * (n_neighbours + 1) // 2 + 40 * n_neighbours


def regress(
    neighbours: Blocks, first: int, gram: LazyBlocks, penalties: np.ndarray, out: np.ndarray
) -> None:
    """Row t of `neighbours` lists those of column `first` + t. `out[t]` gets their coefficients.

    `gram` is the lower triangle.
    """
    targets = Sliced(first + np.arange(neighbours.height))
    neighbours.collect("regress", _regress, out.T, targets, gram, penalties, out.shape[1])


def _regress(
    block: Block, targets: np.ndarray, gram: LazyBlocks, penalties: np.ndarray, most: int
) -> np.ndarray:
    lengths = np.diff(block.indptr)
    places = np.arange(block.indices.size, dtype=np.int32) - np.repeat(block.indptr[:-1], lengths)
    uses = sp.csr_array((places, block.indices, block.indptr), (block.height, block.width)).tocsc()
    packed = np.empty((block.height, most * (most + 1) // 2), np.float32)
    rhs, lists = np.empty(block.indices.size), (block.indptr, block.indices, targets)
    for lazy in gram:
        assert isinstance(lazy.span, slice)
        start, stop = lazy.span.start, lazy.span.stop
        if uses.indptr[start] < uses.indptr[stop] or (start <= targets[-1] and targets[0] < stop):
            arrays = lazy.read().arrays, start, (uses.indptr, uses.indices, uses.data)
            fill_equations(*arrays, *lists, packed, rhs)
    solve_equations(block.indptr, packed, penalties[block.indices], rhs)
    out = np.zeros((block.height, most), np.float32)
    out[np.arange(most) < lengths[:, None]] = rhs
    return out.T
