"""Text whose cells lie between spaces or tabs, as PLINK, REGENIE and GCTA write it."""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.formats.files import File, text_chunks

_BYTES_A_CELL = 72  # as a Python string
_CELL = re.compile(r'"[^"]*"|\S+')


@dataclass(frozen=True)
class Lines:
    """Some of a file's columns."""

    name: str
    cells: np.ndarray  # (lines, columns), of strings
    numbers: np.ndarray  # of the lines

    def __getitem__(self, rows: slice | np.ndarray) -> "Lines":
        return Lines(self.name, self.cells[rows], self.numbers[rows])

    def place(self, row: int | np.integer) -> str:
        return f"{self.name}, line {self.numbers[row]}"


def read_lines(file: File, choose: Callable[[list[str]], list[int]], budget: MemoryBudget) -> Lines:
    """The columns that `choose` picks, given the first line. Every line must be as long as that."""
    kept: list[str] = []
    numbers: list[int] = []
    width, positions, has_tabs = 0, list[int](), False
    is_csv = file.suffix == ".csv"
    for chunk in text_chunks([file], budget):
        if b"\0" in chunk.text:
            raise DataError(f"{file.name} is not text in UTF-8.\nSave it as that.")
        for number, line in enumerate(chunk.text.decode().split("\n"), chunk.first_line):
            if not any(cells := _split(line, width * has_tabs, is_csv)):
                continue
            if not numbers:
                width, positions = len(cells), choose(cells)
                has_tabs = cells == _split(line, 1 + line.count("\t"), is_csv)
            if len(cells) != width:
                raise DataError(
                    f"{file.name}, line {number} has {len(cells)} cells, and line {numbers[0]} has "
                    f"{width}.\nWrite a missing value as NA, and no spaces within a name."
                )
            kept += [cells[j] for j in positions]
            numbers.append(number)
        budget.require(_BYTES_A_CELL * (len(kept) + len(numbers)), f"Reading {file.name}")
    if not numbers:
        raise DataError(f"{file.name} is empty.")
    return Lines(file.name, np.array(kept, object).reshape(len(numbers), -1), np.array(numbers))


def _split(line: str, tabbed_width: int, is_csv: bool) -> list[str]:
    """R puts quotes around text. Between tabs, pandas leaves a gap empty and spaces as they are."""
    if is_csv:
        return [cell.strip() for cell in next(csv.reader([line]))]
    if tabbed_width == 1 + line.count("\t"):
        return [cell.strip() for cell in line.replace('"', "").split("\t")]
    return [cell.strip('"') for cell in _CELL.findall(line)] if '"' in line else line.split()


def first_repeat(ids: np.ndarray) -> tuple[int, int] | None:
    """The positions of the first id that comes again."""
    if not (is_repeat := pd.Index(ids).duplicated()).any():
        return None
    second = int(is_repeat.argmax())
    return int(np.argmax(ids == ids[second])), second
