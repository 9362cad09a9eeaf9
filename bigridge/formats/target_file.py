"""Targets in a file of their own, matched to the matrix's rows by position."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.scratch import scratch_folder
from bigridge.formats.fields import as_targets
from bigridge.formats.files import File, name_of
from bigridge.formats.matrix_files.matrix_market import open_matrix_market
from bigridge.formats.matrix_files.numpy_files import ArrayStream
from bigridge.formats.sheets.cells import (
    STANDS_FOR_MISSING,
    as_numbers,
    decimal_advice,
    is_number,
    written_at,
)
from bigridge.formats.sheets.opening import open_sheet
from bigridge.formats.sheets.sheet import SEPARATOR_ADVICE, Notation, Sheet, folded, is_unnamed
from bigridge.store.anndata import Names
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
                "rows.\nGive one for each row. A first line of numbers is not taken as a header "
                "without header=True (--header); a matrix may need transpose (--transpose)."
            )


def read_targets(
    files: list[File], target: Names | None, notation: Notation, budget: MemoryBudget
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
            parts.append(_from_table(file, target, notation, budget))
        if parts[-1].shape[1] != parts[0].shape[1]:
            raise DataError(f"{file.name} and {files[0].name} differ in their number of targets.")
    y = np.concatenate(parts)
    budget.hold(y.nbytes, "Holding the targets")
    return Targets(name_of(files), y[:, 0] if y.shape[1] == 1 else y)


def _require_room(count: int, file: File, budget: MemoryBudget) -> None:
    budget.require(_BYTES_PER_TARGET * count, f"Reading {count:,} targets from {file.name}")


def _from_npy(file: File, budget: MemoryBudget) -> np.ndarray:
    with file.decompressed() as stream:
        array = ArrayStream(stream, file.name)
        check_numbers(array, file.name)
        _require_room(array.size, file, budget)
        if array.size == 0:
            raise DataError(f"{file.name} has no targets.")
        values = array[0 : array.size].reshape(array.shape, order="F" if array.is_fortran else "C")
    try:
        return as_targets(values, None).reshape(len(values), -1)
    except DataError as error:
        raise DataError(f"{file.name}: {error}") from None


def _from_matrix_market(file: File, budget: MemoryBudget) -> np.ndarray:
    with open_matrix_market(file, budget) as matrix:
        _require_room(matrix.shape[0] * matrix.shape[1], file, budget)
        y = np.zeros(matrix.shape)
        for rows, columns, values in matrix.entries:
            np.add.at(y, (rows, columns), values)
    return y


def _from_table(
    file: File, target: Names | None, notation: Notation, budget: MemoryBudget
) -> np.ndarray:
    names = target.split(",") if isinstance(target, str) else list(target or ())
    if notation.decimal == "," and notation.separator is None and file.suffix != ".tsv":
        notation = replace(notation, separator=";")  # or a lone column would be split at its commas
    find_top = partial(_find_top, names=names, header=notation.header)
    with scratch_folder() as folder:
        if (sheet := open_sheet(file, folder / "copy", notation, find_top, budget)) is None:
            raise DataError(f"{file.name} has no targets.")
        positions = _positions(sheet, names, notation)
        parts, done = [np.empty((0, len(positions)))], 0
        for cells in sheet.batches(positions):
            parts.append(np.column_stack([as_numbers(c, notation.decimal) for c in cells]))
            if not np.isfinite(parts[-1]).all():
                i, j = map(int, np.argwhere(~np.isfinite(parts[-1]))[0])
                cell = written_at(cells[j], i)
                advice = f" {SEPARATOR_ADVICE}" * (" " in cell)
                raise DataError(
                    f'{sheet.place(done + i)}: "{cell[:40]}" in column {sheet.label(positions[j])} '
                    "is not a finite number.\nGive every row a target."
                    f"{decimal_advice(cell, notation.decimal) or advice}"
                )
            done += len(parts[-1])
            _require_room(done * len(positions), file, budget)
    return np.concatenate(parts)


def _find_top(head: list[list[str]], names: list[str], header: bool | None) -> tuple[int, bool]:
    """The line with the names asked for, or else the last one before the numbers start."""
    wanted = set(map(folded, names))
    for index, cells in enumerate(head):
        if wanted and wanted <= set(map(folded, cells)):
            return index, True

    def is_data(cells: list[str]) -> bool:
        is_missing = all(folded(cell) in ("", *STANDS_FOR_MISSING) for cell in cells)
        return (is_missing or any(map(is_number, cells))) and not is_unnamed(cells[0])

    first = next((index for index, cells in enumerate(head) if is_data(cells)), 1)
    if header is False or first == 0:
        return 0, bool(header)
    return first - 1, True


def _positions(sheet: Sheet, names: list[str], notation: Notation) -> list[int]:
    if names and sheet.names is None:
        raise DataError(f"{sheet.top} is not a header, so target (--target) names nothing in it.")
    if names:
        return [sheet.position(name, "Give target= (--target) one of those.") for name in names]
    if sheet.names is None:
        if sheet.width > 1 and notation.separator is None:
            raise DataError(
                f"{sheet.top} could hold {sheet.width} targets, or numbers written with commas.\n"
                'Pass separator= (--separator) for the first, or decimal="," (--decimal ,).'
            )
        return list(range(sheet.width))
    named = [
        j
        for j, name in enumerate(sheet.names)
        if not is_unnamed(name) and j not in sheet.line_numbers
    ]
    if len(named) != 1:  # one of several may be an id
        raise DataError(
            f"{sheet.top} has {len(named)} named columns.\nName the ones that hold y with target= "
            f'(--target), such as "{sheet.names[-1].strip()[:40]}".'
        )
    return named
