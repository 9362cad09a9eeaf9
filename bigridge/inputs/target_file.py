"""Targets in a file of their own, matched to the matrix's rows by position."""

from dataclasses import dataclass, replace

import numpy as np

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.scratch import scratch_folder
from bigridge.features.head import find_spellings, kind_of_labels, read_head
from bigridge.features.layout import Layout
from bigridge.features.levels import as_labels, spelled_alike
from bigridge.features.numbers import Spelling, numbers_in
from bigridge.features.options import ROLES
from bigridge.formats.fields import as_targets
from bigridge.formats.files import File, name_of
from bigridge.formats.matrix_files.matrix_market import open_matrix_market
from bigridge.formats.matrix_files.numpy_files import ArrayStream
from bigridge.formats.tables.cells import STANDS_FOR_MISSING
from bigridge.formats.tables.dialect import SEPARATOR_ADVICE, Dialect
from bigridge.formats.tables.header import HeaderRule, has_number
from bigridge.formats.tables.opening import open_tables
from bigridge.formats.tables.table import Table, folded, is_unnamed
from bigridge.store.anndata import Names
from bigridge.store.arrays import TEXT
from bigridge.store.foreign import check_numbers

_BYTES_PER_TARGET = 24  # as read, as float64, and joined


@dataclass(frozen=True)
class Targets:
    name: str
    y: np.ndarray

    def check_rows(self, n_rows: int) -> None:
        if len(self.y) != n_rows:
            raise DataError(
                f"{self.name} has {len(self.y):,} rows of targets, and the matrix has {n_rows:,} "
                "rows.\nGive one for each row. header= (--header or --no-header) says whether the "
                "first line is a name, and a matrix may need transpose (--transpose)."
            )


def read_targets(
    files: list[File], target: Names | None, dialect: Dialect, budget: MemoryBudget
) -> Targets:
    parts = []
    for file in files:
        if file.suffix in (".npy", ".mtx", ".mm") and target is not None:
            raise ValueError(f"{file.name} has no names for target (--target). Leave it out.")
        if file.suffix == ".npy":
            parts.append(_from_npy(file, budget))
        elif file.suffix in (".mtx", ".mm"):
            parts.append(_from_matrix_market(file, budget))
        else:
            parts.append(_from_table(file, target, dialect, budget))
        if (parts[-1].shape[1], parts[-1].dtype) != (parts[0].shape[1], parts[0].dtype):
            raise DataError(
                f"{file.name} and {files[0].name} differ in their number of targets, or their kind."
            )
    y = np.concatenate(parts)
    y = spelled_alike(y[:, 0])[:, None] if y.dtype == TEXT else y
    budget.hold(y.nbytes, "Holding the targets")
    return Targets(name_of(files), y[:, 0] if y.shape[1] == 1 else y)


def _require_memory(count: int, file: File, budget: MemoryBudget) -> None:
    budget.require(_BYTES_PER_TARGET * count, f"Reading {count:,} targets from {file.name}")


def _from_npy(file: File, budget: MemoryBudget) -> np.ndarray:
    with file.decompressed() as stream:
        array = ArrayStream(stream, file.name)
        check_numbers(array, file.name)
        _require_memory(array.size, file, budget)
        if array.size == 0:
            raise DataError(f"{file.name} has no targets.")
        values = array[0 : array.size].reshape(array.shape, order="F" if array.is_fortran else "C")
    try:
        return as_targets(values, None).reshape(len(values), -1)
    except DataError as error:
        raise DataError(f"{file.name}: {error}") from None


def _from_matrix_market(file: File, budget: MemoryBudget) -> np.ndarray:
    with open_matrix_market(file, budget) as matrix:
        _require_memory(matrix.shape[0] * matrix.shape[1], file, budget)
        y = np.zeros(matrix.shape)
        for rows, columns, values in matrix.entries:
            np.add.at(y, (rows, columns), values)
    return y


def _from_table(
    file: File, target: Names | None, dialect: Dialect, budget: MemoryBudget
) -> np.ndarray:
    names = target.split(",") if isinstance(target, str) else list(target or ())
    if dialect.decimal == "," and dialect.separator is None and file.suffix != ".tsv":
        dialect = replace(dialect, separator=";")  # A lone column would be split at its commas.
    with scratch_folder() as folder:
        tables = open_tables([file], folder, dialect, HeaderRule(names, _is_data), budget)
        if (table := next(tables, None)) is None:
            raise DataError(f"{file.name} has no targets.")
        positions = _positions(table, names, dialect)
        layout = Layout(table, {str(j): j for j in positions}, {role: [] for role in ROLES})
        head = read_head([layout])
        if len(positions) == 1 and kind_of_labels(head.values()) == "text":
            return _labels(table, positions, file, budget)
        found = find_spellings([layout], head, table.decimal, {})
        spellings = [found.get(str(j), Spelling()) for j in positions]
        parts = [np.empty((0, len(positions)))]
        for batch in table.batches(positions):
            parts.append(numbers_in(batch, positions, spellings))
            is_bad = np.isinf(parts[-1]) if len(positions) > 1 else ~np.isfinite(parts[-1])
            if cell := batch.first(is_bad, positions):
                advice = cell.why_no_number() or f" {SEPARATOR_ADVICE}" * (" " in cell.text)
                raise DataError(
                    f"{cell.is_not('a finite number')}\nGive every row a target.{advice}"
                )
            _require_memory(batch.rows.stop * len(positions), file, budget)
    return np.concatenate(parts)


def _labels(table: Table, positions: list[int], file: File, budget: MemoryBudget) -> np.ndarray:
    parts = []
    for batch in table.batches(positions):
        labels = as_labels(batch.cells[positions[0]]).to_numpy(zero_copy_only=False)
        parts.append(labels.astype(TEXT)[:, None])
        if cell := batch.first(parts[-1] == "", positions):
            raise DataError(f"{cell.is_not('a label')}\nGive every row a label.")
        _require_memory(2 * batch.rows.stop, file, budget)
    return np.concatenate(parts)


def _is_data(cells: list[str]) -> bool:
    """pandas heads a Series with a blank and a 0."""
    is_missing = all(folded(cell) in ("", *STANDS_FOR_MISSING) for cell in cells)
    return (is_missing or has_number(cells)) and not is_unnamed(cells[0])


def _positions(table: Table, names: list[str], dialect: Dialect) -> list[int]:
    if names:
        return [table.position(name, "Give target= (--target) one of those.") for name in names]
    if not table.has_header:
        if table.width > 1 and dialect.separator is None:
            raise DataError(
                f"{table.heading} could hold {table.width} targets, or numbers written with commas."
                '\nPass separator= (--separator) for the first, or decimal="," (--decimal ,).'
            )
        return list(range(table.width))
    named = [j for j, x in enumerate(table.names) if not (is_unnamed(x) or j in table.incidental)]
    if len(named) != 1:  # One of several may be an id.
        raise DataError(
            f"{table.heading} has {len(named)} named columns.\nName the ones that hold y with "
            f'target= (--target), such as "{table.name_of((named or [0])[-1])[:40]}".'
        )
    return named
