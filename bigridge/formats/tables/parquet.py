"""Parquet files as tables."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from json import JSONDecodeError
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.scratch import scratch_file
from bigridge.formats.files import File
from bigridge.formats.tables.table import STORED_INDEX, Table, rows_at_once

_BUFFER_BYTES = 2**15
_PAGE_BYTES = 3 * 2**20  # a page and a dictionary, at the sizes that writers give them


class ParquetTable(Table):
    def __init__(self, file: File, copy: Path, decimal: str | None, budget: MemoryBudget) -> None:
        self.name, self.heading, self.decimal = file.name, file.name, decimal
        self._copy, self._budget = copy, budget
        with scratch_file(copy) as target, file.decompressed() as stream:
            shutil.copyfileobj(stream, target)
        with self._opened() as parquet:
            schema = parquet.schema_arrow
            metadata = schema.pandas_metadata or {}
            described, index = metadata.get("columns", ()), metadata.get("index_columns", ())
            categories = {x["field_name"] for x in described if x["pandas_type"] == "categorical"}
            categories |= {field.name for field in schema if pa.types.is_dictionary(field.type)}
        # pandas stores a named index last, but shows it first, as in a CSV file.
        self.names = sorted(
            schema.names, key=lambda x: x not in index or bool(STORED_INDEX.fullmatch(x))
        )
        self.categorical = frozenset(j for j, name in enumerate(self.names) if name in categories)

    def _read(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        names = [self.names[j] for j in positions]
        wanted = dict.fromkeys(names)
        with self._opened() as parquet:
            for number in range(parquet.num_row_groups):  # one by one, or Arrow keeps them all
                group = parquet.metadata.row_group(number)
                chunks = (group.column(j) for j in range(group.num_columns))
                sizes = [x.total_uncompressed_size for x in chunks if x.path_in_schema in wanted]
                needed = sum(min(2 * nbytes, _PAGE_BYTES) + _BUFFER_BYTES for nbytes in sizes)
                self._budget.require(needed, f"{self.name}: reading {len(sizes):,} columns")
                rows = rows_at_once(len(names), sum(sizes) / max(1, group.num_rows), self._budget)
                for batch in parquet.iter_batches(rows, [number], list(wanted), use_threads=False):
                    batch.validate(full=True)
                    yield [batch.column(name) for name in names]

    def place(self, row: int) -> str:
        return f"{self.name}, row {row + 1}"

    @contextmanager
    def _opened(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        try:
            with (
                pa.OSFile(str(self._copy)) as source,
                pyarrow.parquet.ParquetFile(
                    source,
                    buffer_size=_BUFFER_BYTES,
                    pre_buffer=False,
                    page_checksum_verification=True,
                ) as parquet,
            ):
                yield parquet
        except (pa.ArrowException, OSError, KeyError, UnicodeError, JSONDecodeError) as error:
            raise DataError(
                f"{self.name} cannot be read: {str(error).strip().rstrip('.')}.\n"
                "If it is Parquet, copy or write it again."
            ) from error
