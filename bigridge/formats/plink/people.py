"""Tables with a line for each person, who is known by a family id (FID) and an own id (IID)."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.formats.files import File
from bigridge.formats.plink.lines import Lines, first_repeat, read_lines

_FAM_WIDTH = 5  # FID, IID, father, mother and sex, before any trait
_PEDIGREE = ("FID", "SID", "PAT", "MAT")
_MISSING = ("", ".", "NA", "NAN", "N/A", "NONE")
_MISSING_NUMBER = -9
_LIKE_A_NUMBER = r"[-+−]?[\d.,]+(?:[eE][-+]?\d+)?%?"  # with a decimal comma too


@dataclass(frozen=True)
class People:
    lines: Lines  # with the ids first
    n_ids: int  # 2, or 1 if there is no FID
    names: list[str]  # of the other columns

    @classmethod
    def read(
        cls, file: File, stem: str, wanted: Sequence[str] | None, budget: MemoryBudget
    ) -> "People":
        """Without a header, the columns are named as PLINK names them: the stem and a number."""
        has_header, n_ids, names = False, 2, list[str]()

        def choose(first: list[str]) -> list[int]:
            nonlocal has_header, n_ids, names
            opening = first[0].removeprefix("#").upper()
            has_header, n_ids = opening in ("FID", "IID"), 1 if opening == "IID" else 2
            start = _FAM_WIDTH if file.suffix == ".fam" else n_ids
            if len(first) < start + (file.suffix != ".fam"):
                raise DataError(
                    f"{file.name} has too few columns: {len(first)}.\nEach line needs a FID, an "
                    "IID and then the values, between spaces or tabs."
                )
            places = _places(file, first, start, has_header, stem)
            for name in set(wanted or ()) - places.keys():
                raise DataError(
                    f'{file.name} has no column "{name}".\nIt has {", ".join(places) or "none"}.'
                )
            names = list(places if wanted is None else wanted)
            return [*range(n_ids), *(places[name] for name in names)]

        lines = read_lines(file, choose, budget)
        people = cls(lines[int(has_header) :], n_ids, names)
        people._check_distinct(n_ids, "Keep one line for each person.")
        return people

    def ids(self, count: int = 2) -> np.ndarray:
        """Each person's FID and IID with a space between, or the IID alone."""
        cells = self.lines.cells
        return cells[:, self.n_ids - 1] if count == 1 else cells[:, 0] + " " + cells[:, 1]

    def _check_distinct(self, count: int, advice: str) -> None:
        if repeat := first_repeat(ids := self.ids(count)):
            raise DataError(
                f'{self.lines.place(repeat[1])}: "{ids[repeat[1]]}" is also on line '
                f"{self.lines.numbers[repeat[0]]}.\n{advice}"
            )

    def lined_up_with(self, fam: "People") -> "People":
        """In the order of the others, with gaps for those who are not here."""
        if self.n_ids == 1:
            fam._check_distinct(1, f"Give {self.lines.name} a column of FIDs.")
        ours, theirs = self.ids(self.n_ids), fam.ids(self.n_ids)
        if (is_absent := (rows := pd.Index(ours).get_indexer(theirs)) < 0).all():
            first = f'"{ours[0]}"' if ours.size else "nobody"
            raise DataError(
                f"{self.lines.name} and {fam.lines.name} have no people in common. One starts "
                f'with {first}, and the other with "{theirs[0]}".\nBoth FID and IID must agree.'
            )
        lines = self.lines[rows]
        lines.cells[is_absent] = ""
        return replace(self, lines=lines)

    def text(self, name: str) -> np.ndarray:
        """With None for a gap."""
        cells = pd.Series(self.lines.cells[:, self.n_ids + self.names.index(name)])
        is_gap = cells.str.upper().isin(_MISSING) | (_as_numbers(cells) == _MISSING_NUMBER)
        return np.where(is_gap, np.array(None), cells)

    def is_category(self, name: str) -> bool:
        """Numbers that cannot be read must not pass for so many levels."""
        cells = pd.Series(self.text(name), dtype=object).dropna()
        return bool(cells.size and not cells.str.fullmatch(_LIKE_A_NUMBER).any())

    def numbers(self, name: str) -> np.ndarray:
        """With NaN for a gap."""
        values = _as_numbers(cells := self.text(name))
        if (is_bad := pd.notna(cells) & ~np.isfinite(values)).any():
            row = is_bad.argmax()
            raise DataError(
                f'{self.lines.place(row)}: "{cells[row][:40]}" in column "{name}" is not a finite '
                "number.\nFix the value, or write NA."
            )
        return values

    def trait(self, name: str) -> np.ndarray:
        """Controls are 0 and cases 1. If the file has them as 1 and 2, its zeros are gaps."""
        if self.is_category(name):
            raise DataError(
                f'{self.lines.name}: "{name}" is text, and a trait must be numbers.\nWrite '
                "controls as 1 and cases as 2, or name the other traits with target= (--target)."
            )
        values = self.numbers(name)
        found = set(np.unique(values[~np.isnan(values)]).tolist())
        if found == {0} and self.lines.name.endswith(".fam"):
            return np.full(values.size, np.nan)
        if not {2} <= found <= {0, 1, 2}:
            return values
        if count := np.count_nonzero(values == 0):
            warnings.warn(
                f'{self.lines.name}: "{name}" has only 0, 1 and 2, so as in PLINK 1 is a control, '
                f"2 a case, and 0 a gap, of which there are {count:,}. If they are counts, add 10.",
                stacklevel=1,
            )
        return np.where(values == 0, np.nan, values - 1)


def _places(
    file: File, first: list[str], start: int, has_header: bool, stem: str
) -> dict[str, int]:
    if not has_header:
        return {f"{stem}{1 + j - start}": j for j in range(start, len(first))}
    if repeat := first_repeat(np.array(first, object)):
        raise DataError(f'{file.name} has two columns called "{first[repeat[0]]}".\nRename one.')
    # A .psam file describes its people as a .fam does, under a header.
    idle = (*_PEDIGREE, "SEX") if file.suffix == ".psam" and stem == "PHENO" else _PEDIGREE
    return {first[j]: j for j in range(start, len(first)) if first[j] not in idle}


def _as_numbers(cells: pd.Series | np.ndarray) -> np.ndarray:
    """NaN for text. Python's `float` then reads the others, as pandas can miss the last digit."""
    is_number = pd.notna(pd.to_numeric(np.asarray(cells), errors="coerce"))
    return np.where(is_number, cells, "nan").astype(float)
