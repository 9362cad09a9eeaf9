"""The levels of a category: gathering them, naming them, and finding their columns."""

import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bigridge.formats.tables.cells import as_mask, as_text, trimmed
from bigridge.store.arrays import TEXT

_BYTES_PER_LEVEL = 128  # in hash tables, and as a Python object
_COPIES_OF_TEXT = 3
_FEW = 2**14
_READ_AS_NAN = ("NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "None")


class Coded(NamedTuple):
    """Cells as positions among their levels, where "" is the level of an empty cell."""

    codes: np.ndarray
    levels: pa.Array


def coded(text: pa.Array) -> Coded:
    """Cells that differ only in padding, in how an accent is written, or as 3 and 3.0, agree."""
    encoded = text.fill_null("").dictionary_encode()
    levels = trimmed(encoded.dictionary)
    if as_mask(pc.ends_with(levels, "0")).any():
        levels = pc.replace_substring_regex(levels, r"^(-?\d+)\.0$", r"\1")
    if (has_accents := ~as_mask(pc.string_is_ascii(levels))).any():
        composed = [unicodedata.normalize("NFC", x) for x in levels.filter(has_accents).to_pylist()]
        levels = pc.replace_with_mask(levels, has_accents, pa.array(composed, pa.string()))
    return Coded(encoded.indices.to_numpy(), levels)


def as_label_text(cells: pa.Array) -> np.ndarray:
    """A classifier's labels, tidied as levels are."""
    codes, levels = coded(as_text(cells))
    return levels.to_numpy(zero_copy_only=False).astype(TEXT)[codes]


def spelled_alike(levels: pa.Array) -> tuple[str, str] | None:
    """Two that differ only in case, width or a final point. Among many, that is chance."""
    seen: dict[str, str] = {}
    for level in levels.to_pylist() if len(levels) < _FEW else ():
        key = unicodedata.normalize("NFKC", level).casefold().removesuffix(".")
        if seen.setdefault(key, level) != level:
            return seen[key], level
    return None


def bytes_for_levels(count: int, text_bytes: int) -> int:
    return _BYTES_PER_LEVEL * count + _COPIES_OF_TEXT * text_bytes


class LevelSet:
    """Distinct levels. Batches wait until they match what is known, so that the work is linear."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._known = pa.array([], pa.large_string())
        self._waiting: list[pa.Array] = []
        self._n_waiting = 0

    def add(self, cells: Coded) -> None:
        self._waiting.append(cells.levels.cast(pa.large_string()))
        self._n_waiting += len(cells.levels) + 64  # for the cost of an array itself
        if self._n_waiting > max(len(self._known) // 2, _FEW // 8):
            self._merge()

    @property
    def nbytes(self) -> int:
        """What the known levels take, while they are gathered and while they are looked up."""
        count = len(self._known)
        return bytes_for_levels(count, self._known.nbytes + count * (len(self._column) - 7))

    def levels(self) -> pa.Array:
        self._merge()
        return self._known.filter(pc.not_equal(self._known, ""))

    def names(self) -> np.ndarray:
        """Such as "city=Oslo", in the order of the levels' text."""
        levels = self.levels().sort()
        names = np.empty(len(levels), TEXT)
        for start in range(0, len(levels), _FEW):
            names[start : start + _FEW] = _named(self._column, levels.slice(start, _FEW))
        return names

    def _merge(self) -> None:
        if self._waiting:
            self._known = pa.chunked_array([self._known, *self._waiting]).unique()
            self._waiting, self._n_waiting = [], 0


class LevelIndex:
    """Finds a level among the matrix's columns from `start` on, which have these `names`."""

    def __init__(self, column: str, names: np.ndarray, start: int) -> None:
        self.column, self._start = column, start
        self._index = pd.Index(names.astype(object), dtype=object, copy=False)
        self.n_empty, self.n_unseen, self.first_unseen = 0, 0, ""

    def entries(self, cells: Coded) -> tuple[np.ndarray, np.ndarray]:
        """Every row's column and value, which is 0 for an empty cell and an unseen level."""
        found = self._index.get_indexer(pd.Index(_named(self.column, cells.levels), dtype=object))
        is_empty = as_mask(pc.equal(cells.levels, ""))
        is_unseen = (found < 0) & ~is_empty
        if is_empty.any():
            self.n_empty += int(is_empty[cells.codes].sum())
        if is_unseen.any():
            self.n_unseen += int(is_unseen[cells.codes].sum())
            self.first_unseen = self.first_unseen or cells.levels[is_unseen.argmax()].as_py()
        return (found + self._start)[cells.codes], (found >= 0)[cells.codes]

    def level_like_nan(self) -> str | None:
        return next((x for x in _READ_AS_NAN if f"{self.column}={x}" in self._index), None)


def _named(column: str, levels: pa.Array) -> np.ndarray:
    return f"{column}=" + levels.to_numpy(zero_copy_only=False)
