"""Parquet files as tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet

from bigridge.core.memory import MemoryBudget
from bigridge.formats.tables.arrow_files import ArrowTable
from bigridge.formats.tables.table import Piece, rows_at_once

_LOCAL_BUFFER_BYTES, _REMOTE_BUFFER_BYTES = 2**15, 2**21  # for each column
_PAGE_BYTES = 3 * 2**20  # a page and a dictionary, at the sizes that writers give them


class ParquetTable(ArrowTable):
    kind = "Parquet"
    _groups: range | None = None  # of rows, if it is a piece

    def pieces(self, budget: MemoryBudget) -> list[Piece]:
        with self._opened() as parquet:
            groups = list(map(parquet.metadata.row_group, range(parquet.num_row_groups)))
        firsts = accumulate((group.num_rows for group in groups), initial=0)
        return [
            self._piece(
                group.total_byte_size,
                is_last=k == len(groups) - 1,
                _groups=range(k, k + 1),
                _first_row=first,
                _budget=budget,
            )
            for k, (group, first) in enumerate(zip(groups, firsts, strict=False))
        ]

    def _schema(self) -> pa.Schema:
        with self._opened() as parquet:
            return parquet.schema_arrow

    def _read(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        names = [self.names[j] for j in positions]
        wanted = dict.fromkeys(names)
        with self._opened() as parquet:
            # One by one, or Arrow keeps them all.
            for number in self._groups or range(parquet.num_row_groups):
                group = parquet.metadata.row_group(number)
                chunks = (group.column(j) for j in range(group.num_columns))
                sizes = [x.total_uncompressed_size for x in chunks if x.path_in_schema in wanted]
                needed = sum(min(2 * x, _PAGE_BYTES) + min(x, self._buffer_bytes) for x in sizes)
                self._budget.require(needed, f"{self.name}: reading {len(sizes):,} columns")
                rows = rows_at_once(len(names), sum(sizes) / max(1, group.num_rows), self._budget)
                for batch in parquet.iter_batches(rows, [number], list(wanted), use_threads=False):
                    batch.validate(full=True)
                    yield [batch.column(name) for name in names]

    @property
    def _buffer_bytes(self) -> int:
        return _LOCAL_BUFFER_BYTES if self._file.is_local else _REMOTE_BUFFER_BYTES

    @contextmanager
    def _opened(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        with self._source() as source:
            yield pyarrow.parquet.ParquetFile(
                source,
                buffer_size=self._buffer_bytes,
                pre_buffer=False,
                page_checksum_verification=True,
            )
