"""Writing a table as CSV or Parquet, a slice of rows at a time."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from bigridge.cli.outputs import OutputFile
from bigridge.core.memory import MemoryBudget
from bigridge.formats.files import PARQUET_SUFFIXES
from bigridge.formats.spreadsheets import guarded

Slice = Sequence[np.ndarray]  # some rows of each column; a masked value is an empty cell

_BYTES_PER_CELL = 128  # as a Python object and as text
_CELLS_PER_ROW_GROUP = 2**19


def rows_at_once(n_columns: int, budget: MemoryBudget) -> int:
    return max(1, budget.block_bytes // (_BYTES_PER_CELL * n_columns))


class TableFile(OutputFile):
    """Parquet if its name says so, and else CSV, which begins with one of `headers`."""

    def __init__(
        self, path: str, inputs: Iterable[str], headers: Iterable[str], *, overwrite: bool
    ) -> None:
        super().__init__(path, inputs, overwrite=overwrite)
        self._is_parquet = path.lower().endswith(PARQUET_SUFFIXES)
        self.check_starts_with(*([b"PAR1"] if self._is_parquet else map(str.encode, headers)))

    def write_table(self, names: Sequence[str], slices: Iterable[Slice]) -> None:
        self.write((_as_parquet if self._is_parquet else _as_csv)(names, slices))

    def write_frames(self, frames: Iterator[pd.DataFrame], budget: MemoryBudget) -> int:
        """There must be at least one. Returns the number of lines."""
        names, lengths = list(first := next(frames)), []
        step = rows_at_once(len(names), budget)

        def slices() -> Iterator[Slice]:
            for frame in chain([first], frames):
                lengths.append(len(frame))
                for start in range(0, len(frame) or 1, step):
                    yield [frame[name].to_numpy()[start : start + step] for name in names]

        self.write_table(names, slices())
        return sum(lengths)


def _as_csv(names: Sequence[str], slices: Iterable[Slice]) -> Iterator[bytes]:
    """Numbers get the fewest digits that read back exactly."""
    for columns in chain([np.array(names, object)[:, None]], slices):
        cells = [
            x.tolist() if x.dtype.kind in "biuf" else map(_as_cell, x.tolist()) for x in columns
        ]
        # The writer quotes a cell with a carriage return only if its own lines end with one.
        lines: list[str] = []
        csv.writer(SimpleNamespace(write=lines.append)).writerows(zip(*cells, strict=True))
        yield "".join(line.removesuffix("\r\n") + "\n" for line in lines).encode()


def _as_cell(label: Any) -> Any:
    return guarded(label) if isinstance(label, str) else label


def _as_parquet(names: Sequence[str], slices: Iterable[Slice]) -> Iterator[bytes]:
    """Row groups have one size, so that the bytes do not depend on the memory limit."""
    tables = (pa.table([_as_arrow(x) for x in columns], names=list(names)) for columns in slices)
    waiting = next(tables, pa.table({name: [] for name in names}))
    size, sink = max(1, _CELLS_PER_ROW_GROUP // len(names)), io.BytesIO()
    with pyarrow.parquet.ParquetWriter(sink, waiting.schema) as writer:
        for table in chain(tables, [None]):
            waiting = waiting if table is None else pa.concat_tables([waiting, table])
            while len(waiting) >= (1 if table is None else size):
                writer.write_table(waiting[:size].combine_chunks())
                waiting = waiting[size:]
                yield _drained(sink)
    yield _drained(sink)


def _as_arrow(column: np.ndarray) -> pa.Array:
    values, mask = np.asarray(column), np.ma.getmaskarray(column)
    if values.dtype.kind in "OTU":
        return pa.array(values.astype(object), pa.string(), mask=mask)
    return pa.array(values, mask=mask)


def _drained(sink: io.BytesIO) -> bytes:
    """Arrow counts the position itself, so what it has written can be taken away."""
    content = sink.getvalue()
    sink.seek(0)
    sink.truncate()
    return content
