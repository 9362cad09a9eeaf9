"""Sheets whose columns have types: Parquet files and DataFrames."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from json import JSONDecodeError
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.scratch import scratch_file
from bigridge.formats.fields import valid_text
from bigridge.formats.files import File
from bigridge.formats.sheets.sheet import Sheet, rows_at_once

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_BUFFER_BYTES = 2**15
_PAGE_BYTES = 3 * 2**20  # a page and a dictionary, at the sizes that writers give them


class ParquetSheet(Sheet):
    def __init__(self, file: File, copy: Path, budget: MemoryBudget) -> None:
        self.name, self.top, self._copy, self._budget = file.name, file.name, copy, budget
        with scratch_file(copy) as target, file.decompressed() as stream:
            shutil.copyfileobj(stream, target)
        with self._opened() as parquet:
            schema = parquet.schema_arrow
            metadata = schema.pandas_metadata or {}
            described, index = metadata.get("columns", ()), metadata.get("index_columns", ())
            categories = {x["field_name"] for x in described if x["pandas_type"] == "categorical"}
            categories |= {field.name for field in schema if pa.types.is_dictionary(field.type)}
        # pandas stores a named index last, but shows it first, as in a CSV file.
        self._names: list[str] = sorted(
            schema.names, key=lambda x: x not in index or bool(_UNNAMED_INDEX.fullmatch(x))
        )
        self.names, self.width = self._names, len(self._names)
        numbered = list(enumerate(self._names))
        self.categorical = frozenset(j for j, name in numbered if name in categories)
        self.line_numbers = frozenset(j for j, name in numbered if _UNNAMED_INDEX.fullmatch(name))

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        names = [self._names[j] for j in positions]
        with self._opened() as parquet:
            size, wanted = rows_at_once(len(names), self._budget), dict.fromkeys(names)
            for number in range(parquet.num_row_groups):  # one by one, or Arrow keeps them all
                group = parquet.metadata.row_group(number)
                chunks = (group.column(j) for j in range(group.num_columns))
                sizes = [x.total_uncompressed_size for x in chunks if x.path_in_schema in wanted]
                needed = sum(min(2 * nbytes, _PAGE_BYTES) + _BUFFER_BYTES for nbytes in sizes)
                self._budget.require(needed, f"{self.name}: reading {len(sizes):,} columns")
                bytes_per_row = max(1, sum(sizes) // max(1, group.num_rows))  # for long text
                rows = max(1, min(size, self._budget.block_bytes // (4 * bytes_per_row)))
                for batch in parquet.iter_batches(rows, [number], list(wanted), use_threads=False):
                    batch.validate(full=True)
                    yield [batch.column(name) for name in names]

    def place(self, record: int) -> str:
        return f"{self.name}, row {record + 1}"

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


class FrameSheet(Sheet):
    ways_to_drop = ways_to_skip = "leave it out of X"
    ways_to_categorise = 'give it astype("category")'
    ways_to_fill = "use fillna or dropna, as a value cannot be NaN"

    def __init__(self, frame: pd.DataFrame, budget: MemoryBudget) -> None:
        self.name, self.top, self._frame, self._budget = "X", "X", frame, budget
        self.names, self.width = [str(name) for name in frame.columns], frame.shape[1]
        with valid_text("X.columns"):
            pa.array(self.names)
        self.categorical = frozenset(
            j for j, dtype in enumerate(frame.dtypes) if dtype.type is pd.CategoricalDtype.type
        )

    def batches(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        columns = [self._frame.iloc[:, j].array for j in positions]
        size = rows_at_once(len(columns), self._budget)
        for start in range(0, len(self._frame), size):
            batch = []
            for j, column in zip(positions, columns, strict=True):
                with valid_text(f"X, column {self.label(j)}"):
                    batch.append(_as_arrow(column[start : start + size]))
            yield batch

    def place(self, record: int) -> str:
        return f"X, row {record}"


def _as_arrow(values: pd.api.extensions.ExtensionArray) -> pa.Array:
    if isinstance(values, pd.Categorical) and (is_empty := values.isna()).any():
        places = pa.array((~is_empty).cumsum() - 1, mask=is_empty)
        return _as_arrow(values[~is_empty]).take(places)  # or large integers would become floats
    if isinstance(values.dtype, pd.SparseDtype | pd.CategoricalDtype):
        values = values.to_numpy()  # or each batch would carry all of the categories
    elif isinstance(values, pd.arrays.NumpyExtensionArray) and values.dtype.kind != "O":
        values = values.to_numpy()
    try:
        cells = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # such as text beside numbers
        cells = pa.array(pd.array(pd.Series(values, dtype=object), dtype="string"))
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
