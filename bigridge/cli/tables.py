"""Writing files all or nothing, and tables as CSV or Parquet a slice of rows at a time."""

import csv
import io
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from bigridge.cli.outputs import check_place
from bigridge.cli.results import Result
from bigridge.core.memory import MemoryBudget
from bigridge.formats.files import PARQUET_SUFFIXES
from bigridge.store import location

Slice = Sequence[np.ndarray]  # some rows of each column; a masked value is an empty cell

_BYTES_PER_CELL = 128  # as a Python object and as text
_CELLS_PER_ROW_GROUP = 2**19
# In many countries a spreadsheet splits a line at semicolons, so a cell may start inside ours.
_BEFORE_A_FORMULA = re.compile(r"""^(?=[\t\r]|\s*[=+@-])|(?<=[;\t\r\n])(?=[ "]*[=+@-])""")


def rows_at_once(n_columns: int, budget: MemoryBudget) -> int:
    return max(1, budget.block_bytes // (_BYTES_PER_CELL * n_columns))


class OutputFile:
    """A file to write. One that is there already, and may not be replaced, must match instead."""

    def __init__(self, path: str, *, overwrite: bool) -> None:
        self.url = location.resolve(path)
        self._filesystem, self._path = location.filesystem_of(self.url)
        exists = self._filesystem.exists(self._path)
        if exists and not self._filesystem.isfile(self._path):
            raise FileExistsError(f"{path} exists and is not a plain file.\nChoose another path.")
        self.is_kept: bool = exists and not (overwrite and location.is_local(self.url))

    def check_starts_with(self, *beginnings: bytes) -> None:
        """Refuse, before the content is known, a file that cannot match it."""
        if self.is_kept:
            head = self._filesystem.head(self._path, max(map(len, beginnings)))
            if not head.startswith(beginnings):
                raise self._differs()

    def write(self, pieces: Iterable[bytes]) -> None:
        if self.is_kept:
            with self._filesystem.open(self._path, "rb") as file:
                if any(file.read(len(piece)) != piece for piece in pieces) or file.read(1):
                    raise self._differs()
            return
        with location.all_or_nothing(self.url) as staging:
            filesystem, path = location.filesystem_of(staging)
            with filesystem.open(path, "wb") as file:
                for piece in pieces:
                    file.write(piece)

    def result(self, facts: Result, started: float) -> Result:
        seconds = round(time.monotonic() - started, 2)
        return {"path": self.url, **facts, "reused": self.is_kept, "seconds": seconds}

    def _differs(self) -> FileExistsError:
        remedy = "pass --overwrite" if location.is_local(self.url) else "delete it first"
        return FileExistsError(
            f"{self.url} already exists, with other content.\nChoose another path, or {remedy}."
        )


class TableFile(OutputFile):
    """Parquet if its name says so, and else CSV."""

    def __init__(self, path: str, inputs: Iterable[str], *, overwrite: bool) -> None:
        check_place(path, inputs)
        super().__init__(path, overwrite=overwrite)
        self._is_parquet = path.lower().endswith(PARQUET_SUFFIXES)

    def check_first_name(self, *names: str) -> None:
        self.check_starts_with(*([b"PAR1"] if self._is_parquet else map(str.encode, names)))

    def write_table(self, names: Sequence[str], slices: Iterable[Slice]) -> None:
        self.write((_as_parquet if self._is_parquet else _as_csv)(names, slices))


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
    """Text that a spreadsheet will not run as a formula."""
    return _BEFORE_A_FORMULA.sub("'", label) if isinstance(label, str) else label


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
    if values.dtype.kind in "TU":
        return pa.array(values.astype(object), pa.string(), mask=mask)
    return pa.array(values, mask=mask)


def _drained(sink: io.BytesIO) -> bytes:
    """Arrow counts the position itself, so what it has written can be taken away."""
    content = sink.getvalue()
    sink.seek(0)
    sink.truncate()
    return content
