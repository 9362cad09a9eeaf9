"""A matrix with its targets, weights, groups and ids."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import scipy.sparse as sp

from bigridge.core.block import Axis, Block
from bigridge.core.memory import MemoryBudget
from bigridge.core.secrets import errors_without_secrets, without_secrets
from bigridge.engine import vec
from bigridge.engine.foreign import ForeignSource, require_stored_along
from bigridge.engine.normalizing import Normalizer
from bigridge.engine.plan import entry_bytes
from bigridge.engine.sources import RowSubset, Source, StoreSource, read_whole
from bigridge.engine.writing import Rows, consecutive_parts, row_blocks
from bigridge.store import location
from bigridge.store.anndata import AnnData, Names
from bigridge.store.columns import Columns
from bigridge.store.container import Container
from bigridge.store.encoding import NewLevels
from bigridge.store.foreign_zarr import is_anndata, open_root
from bigridge.store.location import PathLike

if TYPE_CHECKING:
    import dask.array

ROW_FIELDS = ("y", "sample_weight", "groups", "row_ids", "offset", "exposure", "time")
_IN_MEMORY = "X"  # the name of data that has no other
_NUMBERS = {"y", "sample_weight", "offset", "exposure"}
# What a log leaves for each entry beside its value: the sum of a rating's repeats, and their times.
TOTAL, LATEST_TIME, FIRST_TIME = "entry_total", "entry_latest_time", "entry_first_time"
_FACTS_OF_A_LOG = ("entry_times", "has_zeros", "has_negatives")


@dataclass(frozen=True)
class FieldInParts:
    """The reader of a field of which a run of rows can be read without the rest."""

    length: int
    read_rows: Callable[[int, int], np.ndarray]

    def __call__(self) -> np.ndarray:
        return self.read_rows(0, self.length)

    def as_vec(self) -> Any:
        """With the rows first, as the whole field has them."""
        return vec.read_by(self.length, self._read_span).T

    def _read_span(self, span: slice) -> np.ndarray:
        return np.ascontiguousarray(self.read_rows(span.start, span.stop).T)


@dataclass(frozen=True)
class EntryTimes:
    """When each entry's events happened, as matrices with the same entries, read by rows."""

    latest: Source
    first: Source
    column: str  # the name of the column that they came from
    are_dates: bool  # If so they are seconds since 1970, and else the numbers that were given.
    span: tuple[float, float]


class Dataset:
    """A sparse matrix that is read in blocks, and what belongs to its rows and columns.

    Get one from `convert`, `to_zarr` or `open_zarr`. Nothing is read until it is used.
    `data[rows]` is a lazy subset by slice, mask or positions.
    """

    def __init__(
        self,
        source: Source,
        columns: Columns,
        readers: Mapping[str, Callable[[], np.ndarray]] | None = None,
        name: str = _IN_MEMORY,
        entry_fields: Mapping[str, Source] | None = None,
        facts: Mapping[str, Any] | None = None,
    ) -> None:
        """`facts` are those of a log, as a store's description has them."""
        self._source, self._columns, self._name = source, columns, without_secrets(name)
        self._readers = dict(readers or {})
        self._fields: dict[str, np.ndarray] = {}
        self._entry_fields, self._facts = dict(entry_fields or {}), dict(facts or {})
        self._new_levels: dict[str, NewLevels] = {}  # by column, if it was lined up with a table

    @property
    def _times(self) -> EntryTimes | None:
        if LATEST_TIME not in self._entry_fields:
            return None
        latest, first = self._entry_fields[LATEST_TIME], self._entry_fields[FIRST_TIME]
        facts = self._facts["entry_times"]
        return EntryTimes(latest, first, facts["column"], facts["are_dates"], tuple(facts["span"]))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self._source.shape

    @property
    def nnz(self) -> int:
        """The number of stored entries, stored zeros included."""
        return self._source.nnz

    @property
    def dtype(self) -> np.dtype:
        """The type of the matrix's values."""
        return self._source.dtype

    @property
    def y(self) -> np.ndarray | None:
        """The targets, of shape (rows,) or (rows, targets), or a text label for each row."""
        return self._field("y")

    @property
    def sample_weight(self) -> np.ndarray | None:
        """A weight for each row, or None."""
        return self._field("sample_weight")

    @property
    def offset(self) -> np.ndarray | None:
        """A known part of each row's score, which models add to b + x·β.

        Where the rows have an exposure, this is its logarithm.
        """
        if "offset" in self._readers or self.exposure is None:
            return self._field("offset")
        return vec.mapped(np.log, self.exposure)

    @property
    def exposure(self) -> np.ndarray | None:
        """How long or how much each row was at risk, to which its mean is proportional."""
        return self._field("exposure")

    @property
    def groups(self) -> np.ndarray | None:
        """Labels of rows that cross-validation keeps together."""
        return self._field("groups")

    @property
    def time(self) -> np.ndarray | None:
        """Each row's time, in seconds since 1970 if it was a date, with NaN where it is unknown."""
        return self._field("time")

    @property
    def row_ids(self) -> np.ndarray | None:
        """A number or text that identifies each row, or None."""
        return self._field("row_ids")

    @property
    def column_ids(self) -> np.ndarray | None:
        """The columns' names or, for an svmlight file, their numbers in it."""
        return self._columns.ids

    def _field(self, name: str) -> np.ndarray | None:
        if name in self._readers and name not in self._fields:
            self._fields[name] = self._readers[name]()
            self._fields[name].flags.writeable = False
        return self._fields.get(name)

    def _with(self, columns: Columns, readers: Mapping[str, Callable[[], np.ndarray]]) -> "Dataset":
        """The same rows, with other fields."""
        data = Dataset(self._source, columns, readers, self._name, self._entry_fields, self._facts)
        data._new_levels = self._new_levels
        return data

    def _in_parts(self) -> "Dataset | None":
        """With a `Vec` for each number that its rows have, if they are a store's own."""
        readers = {name: x for name, x in self._readers.items() if isinstance(x, FieldInParts)}
        numbers = self._readers.keys() & _NUMBERS
        if not (isinstance(self._source, StoreSource) and numbers <= readers.keys()):
            return None
        data = Dataset(self._source, self._columns, self._readers, self._name)
        data._fields.update({name: readers[name].as_vec() for name in numbers})
        return data

    def to_scipy(self, *, memory_limit: int | str | None = None) -> sp.csr_array:
        """The whole matrix in memory."""
        budget = MemoryBudget(memory_limit)
        copies = 3 if isinstance(self._source, RowSubset) else 2
        budget.require(copies * self.nnz * entry_bytes(self.dtype), f"Loading {self._name} whole")
        return read_whole(self._source, budget.block_bytes)

    def to_dask(self) -> "dask.array.Array":
        """A Dask array whose chunks are SciPy CSR arrays of consecutive rows."""
        import dask.array
        from dask.task_spec import DataNode, Task
        from dask.tokenize import tokenize

        require_stored_along(Axis.ROWS, self._source)
        block_bytes = MemoryBudget().block_bytes
        rows = RowSubset(self._source, np.arange(len(self)))
        parts = consecutive_parts(rows, block_bytes) or [rows]
        name = f"bigridge-rows-{tokenize(rows.parent, rows.rows, block_bytes)}"
        graph = {
            (name, i, 0): Task((name, i, 0), read_whole, DataNode(None, part), block_bytes)
            for i, part in enumerate(parts)
        }
        chunks = (tuple(part.shape[0] for part in parts), (self.shape[1],))
        return dask.array.Array(graph, name, chunks, meta=sp.csr_array((0, 0), dtype=self.dtype))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> "Dataset":
        if isinstance(key, tuple):
            if len(key) != 2 or not (key[1] is ... or _is_everything(key[1])):
                raise IndexError(
                    "A Dataset is indexed by rows only: data[rows] or data[rows, ...]."
                )
            key = key[0]
        rows = _positions(key, len(self))
        readers = {name: partial(_field_rows, self, name, rows) for name in self._readers}
        fields = {name: RowSubset(source, rows) for name, source in self._entry_fields.items()}
        source = RowSubset(self._source, rows)
        return Dataset(source, self._columns, readers, self._name, fields, self._facts)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError(
            "A Dataset is never made dense. Use to_scipy() for a sparse copy, or to_dask()."
        )

    def __repr__(self) -> str:
        origin = f"rows of {self._name}" if isinstance(self._source, RowSubset) else self._name
        fields = f", with {', '.join(self._readers)}" if self._readers else ""
        return (
            f"<Dataset {self.shape[0]:,} × {self.shape[1]:,}, {self.nnz:,} {self.dtype} "
            f"nonzeros{fields}: {origin}>"
        )


@errors_without_secrets()
def open_zarr(
    store: PathLike,
    *,
    layer: str | None = None,
    target: Names | None = None,
    normalize: str | None = None,
) -> Dataset:
    """Open a bigridge store, or AnnData's Zarr where it is, without reading the matrix through.

    Args:
        store: A path or an fsspec URL.
        layer: The AnnData layer to read in place of X.
        target: The column, or columns, of AnnData's `obs` that hold y.
        normalize: For AnnData, "counts" or "none", as in `convert`.
    """
    if is_anndata(url := location.resolve(store)):
        return open_anndata(url, MemoryBudget(), layer, normalize, target=target)
    container = Container(store, "dataset")
    if (layer, target, normalize) != (None, None, None):
        raise ValueError(
            f"layer, target and normalize are for AnnData, and {url} is a bigridge store. "
            "Leave them out."
        )
    return stored_dataset(container)


def source_of(name: str) -> str | None:
    """The data's name for a page that others may see, without what gives access to it."""
    return None if name == _IN_MEMORY else without_secrets(name)


def stored_dataset(container: Container) -> Dataset:
    readers = {
        name: FieldInParts(container.manifest[name]["length"], partial(container.read_rows, name))
        for name in ROW_FIELDS
        if name in container.manifest
    }
    names = (name for name in (TOTAL, LATEST_TIME, FIRST_TIME) if name in container.manifest)
    fields = {name: StoreSource(container, name) for name in names}
    facts = {key: x for key, x in container.description.items() if key in _FACTS_OF_A_LOG}
    columns = Columns.of_store(container)
    data = Dataset(StoreSource(container), columns, readers, container.url, fields, facts)
    for name, *found in container.description.get("new_levels", ()):
        data._new_levels[name] = NewLevels(*found)
    return data


def rows_with_entry_fields(data: Dataset, budget: MemoryBudget) -> Iterator[Rows]:
    start = 0
    for block in row_blocks(data._source, budget):
        rows = np.arange(start, start + block.height)
        fields = {
            name: read_whole(RowSubset(source, rows), budget.block_bytes).data
            for name, source in data._entry_fields.items()
        }
        yield Rows(block, entry_fields=fields)
        start += block.height


def timed_blocks(
    data: Dataset, budget: MemoryBudget
) -> Iterator[tuple[Block, np.ndarray, np.ndarray]]:
    """Blocks of rows in order, each with the latest and the first time of its entries."""
    for rows in rows_with_entry_fields(data, budget):
        yield rows.block, rows.entry_fields[LATEST_TIME], rows.entry_fields[FIRST_TIME]


def open_anndata(
    url: str,
    budget: MemoryBudget,
    layer: str | None = None,
    normalize: str | None = None,
    like: Columns | None = None,
    **roles: Any,
) -> Dataset:
    """`roles` name the columns of `obs` that are the target, the weight and the group."""
    stored = AnnData(open_root(url), url, layer)
    readers = stored.field_readers(**roles) | {"row_ids": partial(stored.names, Axis.ROWS)}
    normalizer = Normalizer(url, normalize, like, is_single_cell=True)
    source = normalizer.in_place(ForeignSource(stored), budget)
    names, kind = partial(stored.names, Axis.COLUMNS), normalizer.to_remember
    columns = Columns(stored.shape[1], read_names=names, layer=layer, normalize=kind)
    return Dataset(source, columns, readers, url)


def _field_rows(parent: Dataset, name: str, rows: np.ndarray) -> np.ndarray:
    reader = parent._readers[name]
    if isinstance(reader, FieldInParts) and reader.length > vec.LONG and rows.size:
        return reader.read_rows(int(rows.min()), int(rows.max()) + 1)[rows - rows.min()]
    return getattr(parent, name)[rows]


def _is_everything(key: object) -> bool:
    return isinstance(key, slice) and key == slice(None)


def _positions(key: Any, n_rows: int) -> np.ndarray:
    if isinstance(key, slice):
        return np.arange(*key.indices(n_rows))
    key = np.asarray(key)
    if key.ndim != 1 or (key.size and key.dtype.kind not in "biu"):
        raise TypeError("Pick rows with a slice, a mask or a list of positions, as in data[[3]].")
    if key.dtype == bool:
        if key.size != n_rows:
            raise IndexError(f"The mask has {key.size:,} values for {n_rows:,} rows.")
        return np.flatnonzero(key)
    outside = key[(key < -n_rows) | (key >= n_rows)]
    if outside.size:
        raise IndexError(f"Row {outside[0]} is outside a dataset of {n_rows:,} rows.")
    return key.astype(np.int64) % max(n_rows, 1)
