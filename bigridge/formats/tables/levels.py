"""The levels of a text column: gathering them, naming them, and finding their columns."""

import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bigridge.formats.sheets.cells import as_mask, trimmed
from bigridge.store.arrays import TEXT

_BYTES_PER_LEVEL = 128  # in hash tables, and as a Python object
_COPIES_OF_TEXT = 3
_FEW = 2**14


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


def bytes_for_levels(count: int, text_bytes: int) -> int:
    return _BYTES_PER_LEVEL * count + _COPIES_OF_TEXT * text_bytes


class LevelSet:
    """Distinct levels. Batches wait until they match what is known, so that the work is linear."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._known = pa.array([], pa.large_string())
        self._waiting: list[pa.Array] = []
        self._n_waiting = 0

    def add(self, levels: pa.Array) -> None:
        self._waiting.append(levels.cast(pa.large_string()))
        self._n_waiting += len(levels) + 64  # for the cost of an array itself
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

    def _merge(self) -> None:
        if self._waiting:
            self._known = pa.chunked_array([self._known, *self._waiting]).unique()
            self._waiting, self._n_waiting = [], 0


def write_names(column: str, levels: pa.Array, names: np.ndarray) -> None:
    """Fill `names` with "column=level", in the order of the levels' text."""
    levels = levels.sort()
    for start in range(0, len(levels), _FEW):
        names[start : start + _FEW] = _named(column, levels.slice(start, _FEW))


class LevelIndex:
    """Finds a level among the matrix's columns from `start` on, which have these `names`."""

    def __init__(self, column: str, names: np.ndarray, start: int) -> None:
        assert names.dtype == TEXT
        self.column, self._start = column, start
        self._index = pd.Index(names.astype(object), dtype=object, copy=False)
        self.n_unseen, self.first_unseen = 0, ""

    def columns_of(self, cells: Coded) -> np.ndarray:
        """−1 for an empty cell, and for a level that has no column, which is counted."""
        found = self._index.get_indexer(pd.Index(_named(self.column, cells.levels), dtype=object))
        is_unseen = (found < 0) & as_mask(pc.not_equal(cells.levels, ""))
        if is_unseen.any():
            self.n_unseen += int(is_unseen[cells.codes].sum())
            self.first_unseen = self.first_unseen or cells.levels[is_unseen.argmax()].as_py()
        return np.where(found < 0, -1, found + self._start).astype(np.int32)[cells.codes]


def _named(column: str, levels: pa.Array) -> np.ndarray:
    return f"{column}=" + levels.to_numpy(zero_copy_only=False)
