"""Counts made comparable between rows: each is scaled to one sum, and x becomes log(1 + x).

A cell's counts grow with how deeply it was sequenced, which would otherwise swamp all else.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain

import numpy as np

from bigridge.core.block import Axis, Block
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.foreign import ForeignSource
from bigridge.engine.sources import RowSubset, Source
from bigridge.engine.writing import Rows
from bigridge.store.columns import Columns
from bigridge.store.container import fingerprint_of

ROW_SUM = 10_000
WHOLE, FRACTIONAL = "counts", "fractional counts"  # what `Columns.normalize` can be
_SAMPLED_ENTRIES = 100_000
_LARGEST_DOSE = 2  # Values up to this are marks or genotypes, and no counts.
_BLOCK_BYTES = 2**21


@dataclass
class Normalizer:
    """Decides from a matrix's first entries whether to normalise it, and then does so."""

    name: str  # of the matrix, for messages
    asked: str | None = None
    like: Columns | None = None
    is_single_cell: bool = False
    kind: str | None = None  # of counts that it takes the matrix for, once it has decided

    def __post_init__(self) -> None:
        if self.asked not in (None, "counts", "none"):
            raise ValueError(f'normalize must be "counts" or "none", not {self.asked!r}.')

    @property
    def is_idle(self) -> bool:
        """Whether it leaves the matrix as it is, whatever that holds."""
        if self.asked is not None:
            return self.asked == "none"
        return not (self.is_single_cell if self.like is None else self.like.normalize)

    @property
    def to_remember(self) -> str | None:
        return self.kind if self.like is None else self.like.normalize

    def rows(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        """For rows that can be read only once, of which the first wait for the decision."""
        batches, first = iter(batches), deque[Rows]()

        def sample() -> Iterator[Block]:
            for batch in batches:
                first.append(batch)
                yield batch.block

        changes = self.changes(sample())
        for batch in chain((first.popleft() for _ in range(len(first))), batches):
            yield Rows(self.block(batch.block), batch.fields) if changes else batch
            del batch  # before the next one is made

    def block(self, rows: Block) -> Block:
        assert self.kind is not None
        return _normalized_rows(rows, self.kind, self.name)

    def in_place(self, source: ForeignSource, budget: MemoryBudget) -> ForeignSource:
        axis = source.axes[0]

        def sample() -> Iterator[Block]:
            budget.require(source.decoding_bytes, f"Decoding the chunks of {source.url}")
            yield from (lazy.read() for lazy in source.lazy_blocks(axis, _BLOCK_BYTES))

        self.changes(sample(), axis)
        return source if self.kind is None else NormalizedSource(source, self.kind)

    def changes(self, blocks: Iterable[Block], axis: Axis = Axis.ROWS) -> bool:
        """Decide, from as few of the blocks as will do."""
        if self.is_idle:
            return False
        # New data may be a normalised dataset's own matrix, which must not be changed twice.
        n_entries, largest, are_whole, is_done = 0, 0.0, True, axis is Axis.ROWS
        for block in blocks:
            values = block.values[: _SAMPLED_ENTRIES - n_entries]
            largest = max(largest, values.max(initial=0))
            are_whole &= bool(np.all((values >= 0) & (values == np.trunc(values))))
            is_done = is_done and _is_normalized(block)
            if (n_entries := n_entries + values.size) == _SAMPLED_ENTRIES:
                break
        if self.asked == "counts":
            self.kind = WHOLE if are_whole and self.like is None else FRACTIONAL
        elif self.like is not None:
            self.kind = None if is_done and not are_whole else self.like.normalize
        else:
            self.kind = WHOLE if are_whole and largest > _LARGEST_DOSE else None
        return self.kind is not None


class NormalizedSource(ForeignSource):
    """Its blocks are normalised as they are read. By columns, that first takes a pass of sums."""

    def __init__(self, raw: ForeignSource, kind: str) -> None:
        vars(self).update(vars(raw))
        self.raw, self._kind = raw, kind

    def fingerprint(self, block_bytes: int) -> str:
        return fingerprint_of([self.raw.fingerprint(block_bytes), self._kind])

    def reader(self, axis: Axis, run: slice) -> Callable[[], Block]:
        scales = None if axis is Axis.ROWS else self._scales
        return partial(_read_normalized, self.raw.reader(axis, run), scales, self._kind, self.url)

    @cached_property
    def _scales(self) -> np.ndarray:
        sums, axis = np.zeros(self.shape[0]), self.axes[0]
        for lazy in self.raw.lazy_blocks(axis, max(_BLOCK_BYTES, 2 * self.decoding_bytes)):
            block = lazy.read()
            if axis is Axis.ROWS:
                sums[lazy.span] = _row_sums(block, block.values)
            else:
                np.add.at(sums, block.indices, block.values.astype(float))
        return _scales_for(sums)


def in_place_of(source: Source, change: Callable[[ForeignSource], Source]) -> Source | None:
    """The same rows of another view of an AnnData store, or None if it is no such store."""
    if isinstance(source, RowSubset):
        parent = in_place_of(source.parent, change)
        return parent and RowSubset(parent, source.rows)
    if not isinstance(source, ForeignSource):
        return None
    return change(source.raw if isinstance(source, NormalizedSource) else source)


def _read_normalized(
    read: Callable[[], Block], scales: np.ndarray | None, kind: str, name: str
) -> Block:
    block = read()
    if scales is None:
        return _normalized_rows(block, kind, name)
    return _normalized(block, scales[block.indices], kind, name)


def _normalized_rows(block: Block, kind: str, name: str) -> Block:
    scales = _scales_for(_row_sums(block, block.values))
    return _normalized(block, np.repeat(scales, np.diff(block.indptr)), kind, name)


def _normalized(block: Block, scales: np.ndarray, kind: str, name: str) -> Block:
    """`scales` has one for each entry, and is overwritten."""
    values = block.values
    is_bad = (values < 0) | ((kind == WHOLE) & (values != np.trunc(values)))
    if is_bad.any():
        raise DataError(
            f"{name} is to be normalised as raw counts, but it holds {values[is_bad.argmax()]:g}.\n"
            "Give raw counts, which AnnData often keeps in a layer (--layer). Or, as it is "
            'converted, pass normalize="none" (--normalize none) to take its values as they are, '
            'or "counts" to allow fractions.'
        )
    scales *= values
    return block._replace(values=np.log1p(scales, out=scales).astype(values.dtype, copy=False))


def _is_normalized(block: Block) -> bool:
    """As the matrix of a normalised dataset is."""
    if block.values.max(initial=0) > np.log1p(2 * ROW_SUM):
        return False
    sums = _row_sums(block, np.expm1(block.values, dtype=float))
    return np.allclose(sums[sums != 0], ROW_SUM, rtol=1e-4)


def _row_sums(block: Block, values: np.ndarray) -> np.ndarray:
    sums, is_filled = np.zeros(block.height), np.diff(block.indptr) > 0
    sums[is_filled] = np.add.reduceat(values, block.indptr[:-1][is_filled], dtype=float)
    return sums


def _scales_for(sums: np.ndarray) -> np.ndarray:
    return np.divide(ROW_SUM, sums, out=np.zeros_like(sums), where=sums > 0)
