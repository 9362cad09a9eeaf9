"""Writing a dataset from blocks of rows, in bounded memory."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Protocol

import numpy as np

from bigridge.core import progress
from bigridge.core.block import Axis, Block
from bigridge.core.errors import DataError
from bigridge.core.limits import check_shape
from bigridge.core.memory import MemoryBudget
from bigridge.engine.foreign import require_stored_along
from bigridge.engine.plan import cut, entry_bytes
from bigridge.engine.scratch import scratch_folder, write_scratch
from bigridge.engine.sources import RowSubset, Source, SparseSource, read_whole
from bigridge.engine.stages import Stage
from bigridge.engine.transpose import transpose_bytes, write_columns
from bigridge.engine.worker_pool import WorkerPool
from bigridge.kernels.transpose import count_positions, has_sorted_indices
from bigridge.store.arrays import ArrayWriter
from bigridge.store.container import ContainerWriter
from bigridge.store.matrix import MatrixWriter

_COUNTS_AT_ONCE = 2**18


@dataclass(frozen=True)
class Rows:
    """A checked block of rows, with the fields (y, groups, …) that have a value for each."""

    block: Block
    fields: Mapping[str, np.ndarray] = field(default_factory=dict)
    # Arrays with a value for each entry. A block that has any must have sorted indices.
    entry_fields: Mapping[str, np.ndarray] = field(default_factory=dict)

    def without_first(self, count: int) -> "Rows":
        if count == 0:
            return self
        fields = {name: values[count:] for name, values in self.fields.items()}
        start = self.block.indptr[count]
        entry_fields = {name: values[start:] for name, values in self.entry_fields.items()}
        return Rows(self.block.pick(slice(count, None)), fields, entry_fields)


def write_matrix(
    container: ContainerWriter,
    batches: Iterable[Rows],
    dtype: np.dtype | None,
    budget: MemoryBudget,
) -> tuple[int, int]:
    """Write the rows, their fields and the column-major copy. Returns the shape."""
    column_indptr = write_batches(container, batches, dtype, budget, Stage())
    write_columns(container, column_indptr, budget, Stage())
    return tuple(container.description["shape"])


def write_batches(
    container: ContainerWriter,
    batches: Iterable[Rows],
    dtype: np.dtype | None,
    budget: MemoryBudget,
    stage: Stage,
) -> np.ndarray:
    """Write the rows and their fields. Returns the indptr that the column-major copy will have.

    The first block sets the width, the fields and, unless it is given, the type of the values.
    Rows that the stage has written already are passed over.
    """
    writer, n_rows = None, 0
    for batch in batches:
        writer = writer or _RowWriter(container, batch, dtype, budget, stage)
        if (written := writer.n_rows - n_rows) < batch.block.height or written == 0:
            with stage.step():
                writer.append(batch.without_first(written))
        n_rows += batch.block.height
        del batch  # before the next one is made
    if writer is None:
        raise DataError("X has no rows.")
    return writer.close(stage)


class Waiting(Protocol):
    """Checked rows that any worker can read, as often as it needs to."""

    @property
    def n_lines(self) -> int: ...

    @property
    def nnz(self) -> int: ...

    def read(self) -> Rows: ...


def write_batches_by(
    pool: WorkerPool,
    container: ContainerWriter,
    batches: Sequence[Waiting],
    dtype: np.dtype | None,
    budget: MemoryBudget,
    stage: Stage,
) -> np.ndarray:
    """`write_batches`, with workers' threads writing runs of the batches.

    Each needs `transpose_bytes` of free memory, and leaves its counts of the columns in a file.
    """
    starts = np.cumsum([(0, 0), *((batch.n_lines, batch.nnz) for batch in batches)], axis=0)
    writer = _RowWriter(container, batches[0].read(), dtype, budget, stage)
    first = int(np.searchsorted(starts[:, 0], writer.n_rows))
    if starts[first, 0] > writer.n_rows:  # An earlier run cut the rows elsewhere.
        written = writer.n_rows - int(starts[first - 1, 0])
        with stage.step():
            writer.append(batches[first - 1].read().without_first(written))
    batches, starts, counts = batches[first:], starts[first:], writer.column_counts
    runs = pool.runs(np.diff(starts[:, 1]) * entry_bytes(writer.dtype), counts.nbytes)
    with scratch_folder() as folder:
        paths, blank = [folder / str(run.start) for run in runs], writer.part_from(0, 0)
        jobs = [
            partial(_write_part, blank, starts[run.start].tolist(), batches[run], path)
            for run, path in zip(runs, paths, strict=True)
        ]
        for part, path in zip(pool.do("write-rows", "Writing", jobs), paths, strict=True):
            with stage.step():
                writer.join(part)
                for start in range(0, counts.size, _COUNTS_AT_ONCE):
                    totals = counts[start : start + _COUNTS_AT_ONCE]
                    # Reshaping refuses a file that was cut short, which might broadcast.
                    added = np.fromfile(path, np.int64, totals.size, offset=8 * start)
                    totals += added.reshape(totals.shape)
            path.unlink()
    return writer.close(stage)


def _write_part(
    blank: "_RowWriter", start: list[int], batches: Sequence[Waiting], counts: Path
) -> "_RowWriter":
    part = blank.part_from(*start)
    for batch in batches:
        part.append(batch.read())
    write_scratch(counts, part.column_counts.data)
    del part.column_counts
    return part


def write_rows(container: ContainerWriter, blocks: Iterable[Block], budget: MemoryBudget) -> None:
    """Without the copy by columns. There must be at least one block."""
    writer = None
    for block in blocks:
        writer = writer or MatrixWriter(container, Axis.ROWS, block.values.dtype, budget.threads)
        writer.append(block)
        shape = writer.n_lines, block.width
        del block
    assert writer is not None
    writer.close(shape)
    container.description.update(shape=list(shape), nnz=writer.nnz, dtype=writer.dtype.name)


def require_room_to_write(shape: tuple[int, int], budget: MemoryBudget) -> None:
    check_shape(shape, "X")
    budget.require(transpose_bytes(shape), f"Storing a {shape[0]:,} × {shape[1]:,} matrix")


class _RowWriter:
    def __init__(
        self,
        container: ContainerWriter,
        first: Rows,
        dtype: np.dtype | None,
        budget: MemoryBudget,
        stage: Stage,
    ) -> None:
        self._container, self._budget, self._width = container, budget, first.block.width
        require_room_to_write((first.block.height, self._width), budget)
        self._may_round = dtype is not None
        self.dtype = first.block.values.dtype if dtype is None else dtype
        kept = stage.state.setdefault("arrays", {})
        self._matrix = MatrixWriter(container, Axis.ROWS, self.dtype, budget.threads, kept)
        self._fields = {
            name: ArrayWriter(container.group, name, values.dtype, values.shape[1:], kept=kept)
            for name, values in {**first.fields, **first.entry_fields}.items()
        }
        self._entry_fields = set(first.entry_fields)
        self.column_counts = stage.keep("column counts", lambda: self.column_counts)

    @property
    def n_rows(self) -> int:
        return self._matrix.n_lines

    @cached_property
    def column_counts(self) -> np.ndarray:
        return np.zeros(self._width + 1, np.int64)  # led by a zero, to become indptr

    def part_from(self, n_rows: int, nnz: int) -> "_RowWriter":
        """A writer of the rows that follow, with its own counts. See `ArrayWriter.part_from`."""
        part = copy.copy(self)
        vars(part).pop("column_counts", None)
        part._matrix = self._matrix.part_from(n_rows, nnz)
        part._fields = {
            name: writer.part_from(nnz if name in self._entry_fields else n_rows)
            for name, writer in self._fields.items()
        }
        return part

    def join(self, part: "_RowWriter") -> None:
        self._matrix.join(part._matrix)
        for name, writer in self._fields.items():
            writer.join(part._fields[name])

    def append(self, batch: Rows) -> None:
        block = batch.block
        require_room_to_write((self.n_rows + block.height, self._width), self._budget)
        if not has_sorted_indices(block.indptr, block.indices):
            block = Block.from_scipy(block.to_scipy().sorted_indices())
        self._matrix.append(block._replace(values=self._stored_values(block)))
        count_positions(block.indices, self.column_counts[1:])
        for name, writer in self._fields.items():
            writer.append(
                (batch.entry_fields if name in self._entry_fields else batch.fields)[name]
            )

    def _stored_values(self, block: Block) -> np.ndarray:
        if np.can_cast(block.values.dtype, self.dtype):
            return block.values
        with np.errstate(over="ignore"):
            values = block.values.astype(self.dtype)
        lost = np.isinf(values) if self._may_round else values != block.values
        if lost.any():
            entry = lost.argmax()
            row = self.n_rows + np.searchsorted(block.indptr, entry, side="right") - 1
            raise DataError(
                f"X, row {row}, column {block.indices[entry]}: {block.values[entry]} cannot be "
                'stored as float32.\nPass dtype="float64" (--dtype float64).'
            )
        return values

    def close(self, stage: Stage) -> np.ndarray:
        shape, counts = (self.n_rows, self._width), self.column_counts
        self._matrix.close(shape)
        for name, writer in self._fields.items():
            self._container.close_array(name, writer)
        facts = {"shape": list(shape), "nnz": self._matrix.nnz, "dtype": self.dtype.name}
        self._container.description.update(facts)
        with stage.step():
            return stage.keep("column indptr", lambda: np.cumsum(counts, out=counts))


def row_blocks(source: Source, budget: MemoryBudget) -> Iterator[Block]:
    """A source's rows in order, a block at a time."""
    # A part of a CSC array or of shuffled rows costs a whole scan, so take the largest that fit.
    part_bytes = max(budget.block_bytes // 2, (budget.free - transpose_bytes(source.shape)) // 8, 1)
    require_stored_along(Axis.ROWS, source)
    if Axis.ROWS not in source.axes and isinstance(source, SparseSource):
        counts = np.zeros(source.shape[0] + 1, np.int64)
        count_positions(source.matrix.indices, counts[1:])
        for run in cut(np.cumsum(counts, out=counts), entry_bytes(source.dtype), part_bytes):
            yield from row_blocks(SparseSource(source.matrix[run].tocsr()), budget)
    elif Axis.ROWS not in source.axes or isinstance(source, RowSubset):
        rows = RowSubset(source, np.arange(source.shape[0]))
        for part in consecutive_parts(rows, part_bytes):
            yield from row_blocks(SparseSource(read_whole(part, budget.block_bytes)), budget)
    else:
        for lazy in source.lazy_blocks(Axis.ROWS, budget.block_bytes):
            yield lazy.read()


def consecutive_parts(subset: RowSubset, part_bytes: int) -> list[RowSubset]:
    indptr = np.concatenate([[0], np.cumsum(subset.row_lengths())])
    runs = cut(indptr, entry_bytes(subset.dtype), part_bytes)
    return [RowSubset(subset.parent, subset.rows[run]) for run in runs]


def rows_of(source: Source, budget: MemoryBudget) -> Iterator[Rows]:
    done = 0
    for block in row_blocks(source, budget):
        yield Rows(block)
        done += block.height
        progress.report("Writing", done / source.shape[0])
