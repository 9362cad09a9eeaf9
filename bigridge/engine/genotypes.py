"""PLINK's .bed files as a source of blocks of columns, which stay at two bits a genotype."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bigridge.core.aligned import aligned_zeros
from bigridge.core.block import Axis, Block
from bigridge.core.dense_block import ArrayBlock, DenseBlock, takes_dense
from bigridge.core.errors import DataError
from bigridge.core.secrets import errors_without_secrets
from bigridge.engine.dataset import Dataset
from bigridge.engine.engine import Engine
from bigridge.engine.plan import LazyBlock, cut_by_windows, entry_bytes
from bigridge.engine.sources import WholeSource
from bigridge.kernels.genotypes import (
    TABLE_ROWS,
    add_by_code,
    count_codes,
    decode,
    pick_people,
    sum_by_code,
)
from bigridge.store.container import fingerprint_of
from bigridge.store.location import naming_file

HEADER = b"\x6c\x1b\x01"
ABSENT = -1
_MISSING = 1  # the code
_COPIES = np.array([2.0, 0, 1, 0])  # of the first allele, for each code


def bytes_a_variant(n_people: int) -> int:
    return -(-n_people // 4)


@dataclass(frozen=True)
class GenotypeBlock(DenseBlock):
    packed: np.ndarray  # (variants, bytes)
    values: np.ndarray  # (variants, 4): what each code stands for
    n_people: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.packed), self.n_people

    @property
    def nbytes(self) -> int:
        return self.packed.nbytes + self.values.nbytes

    def rows(self, which: np.ndarray | slice) -> np.ndarray:
        packed = self.packed[which]
        out = np.empty((len(packed), 4 * packed.shape[1]))
        decode(packed, self.values[which], out)
        return out[:, : self.n_people]

    def sums_by_code(self, tile: np.ndarray) -> np.ndarray:
        """Of the tile's rows, in the shape (variants, 4, vectors)."""
        count = tile.shape[1]
        sums, tables = np.empty((self.height, 4, count)), aligned_zeros((TABLE_ROWS, count))
        sum_by_code(self.packed, np.require(tile, float, ["C", "W"]), tables, sums, (0,) * count)
        return sums

    def gather(self, tile: np.ndarray) -> np.ndarray:
        return np.einsum("vc,vck->vk", self.values, self.sums_by_code(tile))

    def scatter(self, tile: np.ndarray, out: np.ndarray) -> None:
        count, terms = tile.shape[1], np.einsum("vc,vk->vck", self.values, tile, order="C")
        add_by_code(self.packed, terms, aligned_zeros((TABLE_ROWS, count)), out, (0,) * count)

    def squared(self) -> "GenotypeBlock":
        return replace(self, values=self.values**2)

    def within(self, positions: np.ndarray) -> "GenotypeBlock":
        packed = np.zeros((self.height, bytes_a_variant(positions.size)), np.uint8)
        pick_people(self.packed, positions, packed)
        return GenotypeBlock(packed, self.values, positions.size)


@dataclass(frozen=True, eq=False)
class Bed:
    """A file whose size has been checked. It pickles as its address."""

    name: str
    filesystem: Any
    path: str
    n_variants: int
    identity: str
    check_unchanged: Callable[[], None]

    @errors_without_secrets()
    def read(self, variants: np.ndarray, size: int) -> np.ndarray:
        """With one request for each run of neighbours."""
        runs = np.split(variants, 1 + np.flatnonzero(np.diff(variants) != 1))
        starts = [len(HEADER) + size * int(run[0]) for run in runs]
        ends = [start + size * run.size for start, run in zip(starts, runs, strict=True)]
        with naming_file(self.name):
            pieces = self.filesystem.cat_ranges([self.path] * len(runs), starts, ends)
            for piece in pieces:
                if isinstance(piece, Exception):
                    raise piece
        if len(content := b"".join(pieces)) != size * variants.size:
            raise DataError(f"{self.name} changed while it was being read.\nRead it again.")
        return np.frombuffer(content, np.uint8).reshape(-1, size)


class Lineup(NamedTuple):
    """For each column of an earlier model."""

    places: np.ndarray  # among the files' variants, or `ABSENT`
    is_swapped: np.ndarray  # whether the files count its other allele
    means: np.ndarray

    def part(self, run: slice) -> "Lineup":
        return Lineup(self.places[run], self.is_swapped[run], self.means[run])


@dataclass(eq=False)
class GenotypeSource(WholeSource):
    """People by variants, and then by covariates. A missing genotype is its variant's mean."""

    beds: list[Bed]
    covariates: np.ndarray  # (covariates, people), without gaps
    lineup: Lineup | None = None  # if the columns are not the files' own
    n_variants: int = field(init=False)

    axes, is_in_place, dtype = (Axis.COLUMNS,), True, np.dtype(np.float64)

    def __post_init__(self) -> None:
        own = sum(bed.n_variants for bed in self.beds)
        self.n_variants = own if self.lineup is None else self.lineup.places.size
        self.shape = self.covariates.shape[1], self.n_variants + len(self.covariates)

    @property
    def nnz(self) -> int:
        return self.shape[0] * self.shape[1]

    def fingerprint(self, block_bytes: int) -> str:
        arrays = (self.covariates, *(self.lineup or ()))
        digests = [hashlib.sha256(array.tobytes()).hexdigest() for array in arrays]
        return fingerprint_of([self.shape, [bed.identity for bed in self.beds], digests])

    def indptr(self, axis: Axis, start: int, stop: int) -> np.ndarray:
        return np.arange(start, stop + 1) * self.shape[axis.other]

    def reader(self, axis: Axis, run: slice) -> Callable[[], Block]:
        return self._lazy(run, 0).read

    def lazy_blocks(self, axis: Axis, block_bytes: int, threads: int = 1) -> list[LazyBlock]:
        """They are cut to the size that they have for a kernel that takes no dense block."""
        assert axis is Axis.COLUMNS
        for bed in self.beds:
            bed.check_unchanged()
        sizes = partial(self.indptr, axis), entry_bytes(self.dtype)
        return [
            self._lazy(slice(first + run.start, first + run.stop), nbytes)
            for first, count in ((0, self.n_variants), (self.n_variants, len(self.covariates)))
            for run, nbytes in cut_by_windows(sizes[0], count, sizes[1], block_bytes, threads)
        ]

    def _lazy(self, run: slice, nbytes: int) -> LazyBlock:
        if run.start >= self.n_variants:
            values = self.covariates[run.start - self.n_variants : run.stop - self.n_variants]
            return LazyBlock.dense(run, nbytes, partial(ArrayBlock, values), values.nbytes)
        n_people, which = self.shape[0], run if self.lineup is None else self.lineup.part(run)
        packed_bytes = (run.stop - run.start) * (bytes_a_variant(n_people) + _COPIES.nbytes)
        return LazyBlock.dense(
            run, nbytes, partial(_read, self.beds, n_people, which), packed_bytes
        )


def _read(beds: list[Bed], n_people: int, which: slice | Lineup) -> GenotypeBlock:
    places = np.arange(which.start, which.stop) if isinstance(which, slice) else which.places
    packed, first = np.zeros((places.size, bytes_a_variant(n_people)), np.uint8), 0
    for bed in beds:
        if (is_here := (places >= first) & (places < first + bed.n_variants)).any():
            packed[is_here] = bed.read(places[is_here] - first, packed.shape[1])
        first += bed.n_variants

    values = np.tile(_COPIES, (places.size, 1))
    if isinstance(which, slice):
        counts = np.zeros(values.shape, np.int64)
        count_codes(packed, n_people, counts)
        values[:, _MISSING] = counts @ _COPIES / np.maximum(n_people - counts[:, _MISSING], 1)
    else:
        values[which.is_swapped] = 2 - _COPIES
        values[:, _MISSING] = which.means
        values[places == ABSENT] = which.means[places == ABSENT, None]
    return GenotypeBlock(packed, values, n_people)


def with_means(data: Dataset, engine: Engine) -> Dataset:
    """If it has genotypes, with what stands for missing ones. Finding that takes a pass."""
    columns = data._columns
    if columns.variants is None or columns.variants.means is not None:
        return data
    means = engine.along(Axis.COLUMNS).collect("variant-means", _means, np.empty(columns.count))
    known = replace(columns, variants=replace(columns.variants, means=means))
    return Dataset(data._source, known, data._readers, data._name)


@takes_dense
def _means(block: DenseBlock) -> np.ndarray:
    if isinstance(block, GenotypeBlock):
        return block.values[:, _MISSING]
    return block.rows(slice(None)).mean(axis=1)
