"""What Parquet and Feather files share: Arrow's types, and what pandas notes beside them."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from json import JSONDecodeError
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.formats.files import File
from bigridge.formats.tables.table import Table, is_index_name

_DAMAGE = (pa.ArrowException, OSError, KeyError, UnicodeError, JSONDecodeError)


class ArrowTable(Table):
    """It is read in place, and only in the columns that are asked for."""

    kind: str  # the format's name

    def __init__(self, file: File, decimal: str | None, budget: MemoryBudget) -> None:
        self.name, self.heading, self.decimal = file.name, file.name, decimal
        self._file, self._budget = file, budget
        schema = self._schema()
        with self._naming_damage():
            metadata = schema.pandas_metadata or {}
            described, index = metadata.get("columns", ()), metadata.get("index_columns", ())
            categories = {x["field_name"] for x in described if x["pandas_type"] == "categorical"}
            # Of an index that only counts, pandas stores no more than its start and its step.
            ranges = [(x["name"], x["start"], x["step"]) for x in index if isinstance(x, dict)]
        categories |= {field.name for field in schema if pa.types.is_dictionary(field.type)}
        # pandas stores a named index last, but shows it first, as in a CSV file.
        self.names = sorted(schema.names, key=lambda x: x not in index or is_index_name(x))
        self.categorical = frozenset(j for j, name in enumerate(self.names) if name in categories)
        self._set_aside = frozenset(j for j, name in enumerate(self.names) if name in index)
        for name, start, step in ranges:
            if isinstance(name, str):
                self.add_column(name, partial(_counted, start, step), is_incidental=True)

    @abstractmethod
    def _schema(self) -> pa.Schema: ...

    def place(self, row: int) -> str:
        return f"{self.name}, row {row + 1}"

    @contextmanager
    def _source(self) -> Iterator[BinaryIO]:
        """Arrow asks for just the bytes that it needs, so nothing is fetched ahead."""
        with self._file.open(cache_type="none") as source, self._naming_damage():
            yield source

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise DataError(
                f"{self.name} cannot be read: {str(error).strip().rstrip('.')}.\n"
                f"If it is {self.kind}, copy or write it again."
            ) from error


def _counted(start: int, step: int, rows: range) -> pa.Array:
    return pa.array(start + step * np.arange(rows.start, rows.stop))
