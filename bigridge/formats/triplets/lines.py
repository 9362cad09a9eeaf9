"""A batch of a log's lines, checked and put in a scratch file.

It is an Arrow record batch of `row`, `column` and perhaps `value` and `time`. The ids are encoded
by a dictionary of integers or of text, so that later steps look at each only once a batch.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigridge.core.errors import DataError
from bigridge.engine.scratch import write_scratch
from bigridge.formats.tables.cells import (
    as_id_text,
    as_mask,
    as_text,
    is_blank,
    is_numeric,
    is_text,
    match,
    tidied,
)
from bigridge.formats.tables.dialect import SEPARATOR_ADVICE
from bigridge.formats.tables.table import Batch, Cell
from bigridge.formats.triplets.opening import Log
from bigridge.formats.triplets.options import Values
from bigridge.formats.triplets.roles import Roles, is_of_pairs
from bigridge.formats.triplets.sample import NO, YES
from bigridge.formats.triplets.times import Clock

AXES = ("row", "column")


class StagedLines(NamedTuple):
    name: str  # of the file, as the folder of a checkpoint may move
    n_lines: int
    n_empty: int  # the lines that were skipped for having no value
    least_value: float
    earliest: float  # infinite, as is `latest`, if no time is known
    latest: float

    def read(self, folder: Path) -> pa.RecordBatch:
        return read_batch(folder / self.name)


def write_batch(path: Path, columns: dict[str, pa.Array | np.ndarray]) -> None:
    batch, sink = pa.record_batch(columns), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    write_scratch(path, memoryview(sink.getvalue()))


def read_batch(path: Path) -> pa.RecordBatch:
    try:
        return pa.ipc.open_file(path.read_bytes()).get_batch(0)
    except pa.ArrowInvalid as error:
        raise DataError(f"The scratch file {path} is damaged.") from error


@dataclass(frozen=True)
class LineParser:
    folder: Path
    values: Values | None
    clock: Clock | None
    keeps_empty: bool  # whether a line without a value stays, with NaN
    tidies: bool  # A model may hold ids as they were written, and tries both ways.
    only_presence: bool  # whether any count but 0 is read as 1

    @classmethod
    def of(cls, log: Log, folder: Path) -> "LineParser":
        options = log.options
        flags = options.are_to_predict, options.knows is None, is_of_pairs(options)
        return cls(folder, options.values, log.clock, *flags)

    def stage(self, batch: Batch, roles: Roles, prefix: str) -> StagedLines:
        name = f"{prefix}-{batch.rows.start}-{batch.rows.stop}"
        ids = [self._encoded(batch, j) for j in roles[:2]]
        numbers = {} if roles.value is None else {"value": _values(batch, roles.value)}
        if self.clock is not None and roles.time is not None:
            numbers["time"] = self.clock.read(batch, roles.time)
        is_kept = self._checked(batch, roles, ids, numbers)
        n_filled = is_kept.sum()
        if "value" in numbers and not self.keeps_empty:
            is_kept &= ~np.isnan(numbers["value"])
        if not is_kept.all():
            kept = Batch(
                batch.table, batch.rows, {j: batch.cells[j].filter(is_kept) for j in roles[:2]}
            )
            ids = [self._encoded(kept, j) for j in roles[:2]]
            numbers = {key: values[is_kept] for key, values in numbers.items()}
        if self.only_presence and "value" in numbers:
            numbers["value"] = np.sign(numbers["value"])

        write_batch(self.folder / name, dict(zip(AXES, ids, strict=True)) | numbers)
        values, times = numbers.get("value", np.ones(1)), numbers.get("time", np.empty(0))
        return StagedLines(
            name,
            len(ids[0]),
            int(n_filled) - len(ids[0]),
            float(np.fmin.reduce(values, initial=np.inf)),
            float(np.fmin.reduce(times, initial=np.inf)),
            float(np.fmax.reduce(times, initial=-np.inf)),
        )

    def _encoded(self, batch: Batch, position: int) -> pa.DictionaryArray:
        cells = batch.cells[position]
        stays_text = batch.table.is_in_memory and is_text(cells)
        if not (pa.types.is_integer(cells.type) or pa.types.is_float64(cells.type)):
            cells = as_text(cells)
        encoded = cells.dictionary_encode(null_encoding="encode")
        ids = None if stays_text else _plain_integers(encoded.dictionary)
        if ids is None:
            ids = as_id_text(encoded.dictionary).fill_null("")
            ids = tidied(ids) if self.tidies and not stays_text else ids
        return pa.DictionaryArray.from_arrays(encoded.indices, ids, safe=False)

    def _checked(
        self,
        batch: Batch,
        roles: Roles,
        ids: list[pa.DictionaryArray],
        numbers: dict[str, np.ndarray],
    ) -> np.ndarray:
        """Which lines hold anything. Files that were joined may have left their headers."""
        no_row, no_column = (_where(x, "") for x in ids)
        values = numbers.get("value", np.full(no_row.size, np.nan))
        is_line = ~(no_row & no_column & np.isnan(values))
        if batch.table.has_header and not batch.table.is_typed:
            rows, columns = (
                _where(x, batch.table.name_of(j)) for x, j in zip(ids, roles[:2], strict=True)
            )
            is_line &= ~(rows & columns & ~np.isfinite(values))
        if cell := batch.first((np.array([no_row, no_column]) & is_line).T, roles[:2]):
            raise DataError(f"{cell.is_empty('id')}\nFill it in, or remove the line.")
        if roles.value is not None:
            if cell := batch.first((np.isinf(values) & is_line)[:, None], [roles.value]):
                raise self._no_number(cell)
            is_negative = (values < 0) & (self.values == "counts")
            if cell := batch.first(is_negative[:, None], [roles.value]):
                raise DataError(
                    f"{cell.is_not('a count, as it is negative')}\n"
                    "Fix it or, if these are ratings, use MatrixCompletion (--model ratings)."
                )
        if roles.time is not None and "time" in numbers:
            is_unread = np.isinf(numbers["time"]) & is_line
            if cell := batch.first(is_unread[:, None], [roles.time]):
                raise DataError(
                    f"{cell.is_not('a time')}\nFix it, or leave the cell empty. To use no times, "
                    'pass time="none" (--time none).'
                )
        return is_line

    def _no_number(self, cell: Cell) -> DataError:
        advice = cell.why_no_number()
        if cell.row == 0 and not cell.table.is_typed:
            advice += (
                " If the values are in another column, or there are only pairs, pass triplets= "
                "(--triplets). If this is a table of features, pass target= (--target). "
            ) + SEPARATOR_ADVICE
        return DataError(
            f"{cell.is_not('a number')}\n"
            f"Fix the value, or leave the cell empty to skip the row.{advice}"
        )


def _values(batch: Batch, position: int) -> np.ndarray:
    values, cells = batch.numbers([position])[:, 0], batch.cells[position]
    if np.isinf(values).any() and not is_numeric(cells):
        text = as_text(cells)
        values[match(text, YES)], values[match(text, NO)] = 1, 0
    return values


def _plain_integers(cells: pa.Array) -> pa.Array | None:
    """None unless each is a 64-bit integer, and is written in the one plain way."""
    with suppress(pa.ArrowInvalid):
        cells[:64].cast(pa.int64())  # A failure costs far more than a success.
        integers = cells.cast(pa.int64())
        is_plain = not is_text(cells) or integers.cast(pa.string()).equals(cells)
        if is_plain and not integers.null_count:
            return integers
    return None


def _where(ids: pa.DictionaryArray, text: str) -> np.ndarray:
    """Which lines have this id, whatever its padding."""
    if not is_text(ids.dictionary):
        return np.zeros(len(ids), bool)
    is_it = as_mask(pc.equal(tidied(ids.dictionary), text)) if text else is_blank(ids.dictionary)
    return is_it[ids.indices.to_numpy()]
