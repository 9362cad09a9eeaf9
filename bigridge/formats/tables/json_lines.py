"""JSON lines as a table, whose columns are the keys of the first lines."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.json

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.formats.files import File
from bigridge.formats.tables.dialect import Dialect
from bigridge.formats.tables.table import Table, rows_at_once
from bigridge.formats.tables.text import open_lines

_HEAD_BYTES = 2**20
_DEEPEST = 100  # Arrow's reader recurses, and would crash on a line that is nested without end.
_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"')


class JsonLinesTable(Table):
    def __init__(self, file: File, dialect: Dialect, budget: MemoryBudget) -> None:
        self.name, self.heading, self.decimal = file.name, file.name, dialect.decimal
        self._file, self._dialect, self._budget = file, Dialect(encoding=dialect.encoding), budget
        with open_lines(file, self._dialect) as lines:
            head = lines.read(_HEAD_BYTES)
        table = self._parse(head, pa.schema([]), 0)
        self.names, self._line_length = table.column_names, len(head) / max(1, len(table))
        # Arrow would turn what looks like a time into UTC, and in some chunks only.
        is_text = (pa.types.is_string, pa.types.is_timestamp)
        texts = [x.name for x in table.schema if any(is_kind(x.type) for is_kind in is_text)]
        self._texts = pa.schema([(name, pa.string()) for name in texts])

    def place(self, row: int) -> str:
        with open_lines(self._file, self._dialect) as lines:
            filled = (number for number, line in enumerate(lines, 1) if line.strip())
            return f"{self.name}, line {next(islice(filled, row, None), row + 1)}"

    def _read(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        size = self._line_length * rows_at_once(self.own_width, self._line_length, self._budget)
        first = 0
        with open_lines(self._file, self._dialect) as lines:
            while chunk := lines.read(int(size)):
                table = self._parse(chunk, self._texts, first)
                if late := [name for name in table.column_names if name not in self.names]:
                    raise DataError(
                        f'{self.name} has the key "{late[0][:40]}" only after its first megabyte.\n'
                        "Give the first line every key, with null where it has no value."
                    )
                cells = dict(zip(table.column_names, table.columns, strict=True))
                absent = pa.chunked_array([pa.nulls(len(table), pa.string())])
                yield [cells.get(self.names[j], absent).combine_chunks() for j in positions]
                first += len(table)

    def _parse(self, chunk: bytes, known: pa.Schema, first_row: int) -> pa.Table:
        if not chunk.strip():
            return pa.table({})
        if _is_too_deep(chunk):
            raise DataError(f"{self.name} nests its values over {_DEEPEST} deep.\nFlatten them.")
        try:
            return pyarrow.json.read_json(
                pa.BufferReader(chunk),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(chunk) + 1),
                pyarrow.json.ParseOptions(explicit_schema=known),
            )
        except pa.ArrowException as error:
            problem, _, row = str(error).partition(" in row ")
            place = self.place(first_row + int(row)) if row.isdecimal() else self.name
            raise DataError(
                f"{place}: {problem.rstrip('.')}.\nGive each line one object, and each key one "
                'type, as to_json(orient="records", lines=True) does.'
            ) from error


def _is_too_deep(chunk: bytes) -> bool:
    """Only a line with many brackets can be, so others are not looked into."""
    for line in chunk.splitlines():
        if line.count(b"[") + line.count(b"{") > _DEEPEST:
            marks = np.frombuffer(_STRING.sub(b"", line), np.uint8)
            steps = np.isin(marks, list(b"[{")).astype(np.int8) - np.isin(marks, list(b"]}"))
            if steps.cumsum().max(initial=0) > _DEEPEST:
                return True
    return False
