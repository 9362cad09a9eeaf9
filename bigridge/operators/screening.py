"""The passes that find, fetch and use the columns of a working set."""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from bigridge.core.block import Axis, Block
from bigridge.core.dense_block import AnyBlock, DenseBlock, takes_dense
from bigridge.engine.passes import Blocks, Sliced
from bigridge.engine.plan import Span
from bigridge.kernels.descent import add_columns
from bigridge.kernels.screening import cross_products, score_columns
from bigridge.operators import tiles
from bigridge.operators.columns import pick, sliced_slots


class Candidates(NamedTuple):
    """Columns that may join a working set."""

    columns: np.ndarray
    scores: np.ndarray  # the ℓ1 penalty below which the coefficient leaves zero
    counts: np.ndarray  # of stored entries

    def at(self, places: np.ndarray) -> "Candidates":
        return Candidates(*(field[places] for field in self))

    def best(self, count: int) -> "Candidates":
        return self.at(np.lexsort((self.columns, -self.scores))[:count])

    def joined(self, other: "Candidates") -> "Candidates":
        return Candidates(*map(np.concatenate, zip(self, other, strict=True)))


@dataclass(frozen=True)
class Query:
    """What a screening pass looks for. System l has the ℓ1 penalty `l1`·`ratios[l]`."""

    l1: float
    ratios: np.ndarray
    least_score: float
    most_columns: int
    positive: bool = False  # whether only coefficients that would rise count


class Fetched:
    """Columns that have arrived from some blocks."""

    def __init__(self) -> None:
        self._columns = [np.empty(0, np.intp)]
        self._entries: list[sp.csr_array] = []
        self.nbytes = 0

    def add(self, columns: np.ndarray, entries: Block) -> None:
        self._columns.append(columns)
        self._entries.append(entries.to_scipy())
        self.nbytes += entries.nbytes

    def has(self, columns: np.ndarray) -> bool:
        return bool(np.isin(columns, np.concatenate(self._columns)).all())

    def take(self, columns: np.ndarray) -> Block:
        """The given columns, in their order. All the rest are let go."""
        held, entries = np.concatenate(self._columns), sp.vstack(self._entries, "csr")
        del self._columns[1:], self._entries[:]
        order = np.argsort(held)
        return Block.from_scipy(entries[order[np.searchsorted(held, columns, sorter=order)]])


class Findings:
    """What the columns outside a working set make of each system's residuals.

    Attributes:
        largest, excesses: For each system, as `score_columns` defines them.
        fetched: The entries of the candidates, unless they were over the quota.
    """

    def __init__(self, query: Query, quota: float = 0) -> None:
        self._query, self._quota, self.fetched = query, quota, Fetched()
        self.largest, self.excesses = np.zeros((2, query.ratios.size))
        self.candidates = Candidates(np.empty(0, np.intp), np.empty(0), np.empty(0, np.int32))

    def add(self, span: Span, result: tuple) -> None:
        largest, excesses, found, entries = result
        self.largest, self.excesses = np.maximum(self.largest, largest), self.excesses + excesses
        found = found._replace(columns=_among(span, found.columns))
        self.candidates = self.candidates.joined(found).best(self._query.most_columns)
        if entries is not None and self.fetched.nbytes + entries.nbytes <= self._quota:
            self.fetched.add(found.columns, entries)


def screen(
    blocks: Blocks,
    inside: np.ndarray,
    weighted_residuals: np.ndarray,
    scales: Sliced | None,
    factors: Sliced | None,
    query: Query,
    quota: float,
) -> Findings:
    """Score every column that is not `inside`, and bring back up to `quota` bytes of the best."""
    findings = Findings(query, quota)
    # A cluster's results all arrive at once, so there each block keeps to its part of the quota.
    fraction = quota / max(12 * blocks.nnz, 1) if blocks.is_remote else 1.0
    arguments = sliced_slots(blocks, inside), tiles.pack(weighted_residuals), scales, factors
    receive, nbytes = _in_turn(findings.add), min(quota, 12 * blocks.nnz)
    blocks.each("screen-columns", _screen_block, receive, nbytes, *arguments, query, fraction)
    return findings


@takes_dense
def _screen_block(
    block: AnyBlock,
    slots: np.ndarray,
    residuals: np.ndarray,
    scales: np.ndarray | None,
    factors: np.ndarray | None,
    query: Query,
    fraction: float,
) -> tuple:
    gradients = tiles.gather_all(block, residuals, query.ratios.size)
    gradients[:, slots >= 0] = 0
    if scales is not None:
        gradients *= scales
    if query.positive:
        np.maximum(gradients, 0, out=gradients)
    factors = np.ones(block.height) if factors is None else factors
    scores, largest, excesses = score_columns(gradients, factors, query.ratios, query.l1)
    places = np.flatnonzero(scores > query.least_score)
    if isinstance(block, DenseBlock):
        counts = np.count_nonzero(block.rows(places), axis=1).astype(np.int32)
        n_entries = block.height * block.width
    else:
        counts, n_entries = block.indptr[places + 1] - block.indptr[places], block.indices.size
    found = Candidates(places, scores[places], counts).best(query.most_columns)
    is_sent = places.size and found.counts.sum() <= fraction * n_entries
    return largest, excesses, found, block.pick(found.columns) if is_sent else None


def combine(blocks: Blocks, columns: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """X[:, columns] β for each row β of `coefficients`, from blocks along either axis."""
    if blocks.axis is Axis.ROWS:
        out = np.empty((len(coefficients), blocks.height))
        return blocks.collect("product", _combination_of_rows, out, columns, coefficients)
    shape, slots = (len(coefficients), blocks.width), sliced_slots(blocks, columns)
    return blocks.sum("product", _add_combination, shape, slots, coefficients)


def _combination_of_rows(block: Block, columns: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    return coefficients @ block.to_scipy()[:, columns].T


@takes_dense
def _add_combination(
    block: AnyBlock, total: np.ndarray, slots: np.ndarray, coefficients: np.ndarray
) -> None:
    filled, entries = pick(block, slots)
    for beta, out in zip(coefficients, total, strict=True):
        add_columns(*entries.arrays, np.arange(filled.size), beta[filled], out)


def inner_products(
    blocks: Blocks,
    columns: np.ndarray,
    weights: np.ndarray,
    others: Block,
    receive: Callable[[np.ndarray, np.ndarray], None],
) -> None:
    """The products of some columns with `others`, under each row of `weights`.

    `receive` gets places among `columns`, with products of shape (weights, places, others).
    """
    rows = Block.from_scipy(others.to_scipy().T.tocsr())
    arguments = sliced_slots(blocks, columns), weights, *rows.arrays, rows.width
    nbytes = 8 * len(weights) * columns.size * rows.width
    take = _in_turn(lambda _, result: receive(*result))
    blocks.each("gram-matrix", _products, take, nbytes, *arguments)


@takes_dense
def _products(block: AnyBlock, slots: np.ndarray, weights: np.ndarray, *others: Any) -> tuple:
    (filled, entries), rows = pick(block, slots), Block(*others)
    products = np.zeros((len(weights), filled.size, rows.width))
    for w, out in zip(weights, products, strict=True):
        cross_products(*entries.arrays, np.arange(filled.size), w, *rows.arrays, out)
    return filled, products


def _among(span: Span, places: np.ndarray) -> np.ndarray:
    return span.start + places if isinstance(span, slice) else span[places]


def _in_turn(receive: Callable[[Span, Any], None]) -> Callable[[Span, Any], None]:
    """For one thread at a time."""
    lock = Lock()

    def locked(span: Span, result: Any) -> None:
        with lock:
            receive(span, result)

    return locked
