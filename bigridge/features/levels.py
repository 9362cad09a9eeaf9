"""The levels of a category, or the classes of a target: which cells are one, and finding them."""

import unicodedata
from collections.abc import Iterable
from functools import cached_property
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigridge.features.tally import grouped, numbered
from bigridge.formats.tables.cells import as_mask, as_text, match, tidied
from bigridge.store.arrays import TEXT

EMPTY, UNSEEN = -1, -2  # in place of a level's position
READ_AS_NAN = ("NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "None")
_NO_LABEL = pa.array(["na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?"])
_CODE, _NUMBERED_WORD = r"^\S*\d\S*$", r"^\pL{4,}[-_]?\d+$"  # such as "a1B2", and "Zone1"
_BYTES_PER_LEVEL = 128  # in hash tables, and as a Python object
_COPIES_OF_TEXT = 3
_AT_ONCE = 2**14
_FEW = 64  # cells, among which it is not worth finding the distinct ones


class Coded(NamedTuple):
    """Cells as positions among their levels, where "" is the level of an empty cell."""

    codes: np.ndarray
    levels: pa.Array


def coded(cells: pa.Array) -> Coded:
    """Cells that differ only in padding, in how an accent is written, or as 3 and 3.0, agree."""
    codes, distinct = numbered(cells)
    return Coded(codes, _as_levels(as_text(distinct)))


def _as_levels(text: pa.Array) -> pa.Array:
    levels = tidied(text)
    if as_mask(pc.ends_with(levels, ".0")).any():
        levels = pc.replace_substring_regex(levels, r"^(-?\d+)\.0$", r"\1")
    return levels


def as_labels(cells: pa.Array, *, keeps_na: bool = False) -> pa.Array:
    """A classifier's labels, tidied as levels are, with "" for a word such as NA."""
    codes, labels = coded(as_text(cells))
    if not keeps_na:
        labels = pc.if_else(pc.is_in(pc.utf8_lower(labels), _NO_LABEL), "", labels)
    return labels.take(codes)


def levels_of(
    cells: pa.Array, counts: np.ndarray, *, is_exact: bool = False
) -> tuple[pa.Array, np.ndarray]:
    """The sorted levels of a column's distinct cells, and their counts of rows.

    Unless it `is_exact`, words that are spelled alike take the commonest spelling.
    """
    codes, spellings = coded(cells)
    is_filled = as_mask(pc.not_equal(spellings, ""))[codes]
    levels, sums = grouped(spellings.take(codes[is_filled]), counts[is_filled, None])
    keys = levels if is_exact else _keys(levels)
    if _has_twins(keys) and not _case_matters(levels, keys):
        keys = pc.if_else(match(levels, _CODE) & ~match(levels, _NUMBERED_WORD), levels, keys)
        order = np.argsort(-sums[:, 0], kind="stable")
        _, firsts, codes = np.unique(
            numbered(keys)[0][order], return_index=True, return_inverse=True
        )
        levels, sums = grouped(levels.take(order[firsts[codes]]), sums[order])
    order = pc.sort_indices(levels).to_numpy()
    return levels.take(order), sums[order, 0]


def spelled_alike(labels: np.ndarray) -> np.ndarray:
    """All of a target's labels, each as `levels_of` spells it."""
    distinct, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    cells = pa.array(distinct.tolist(), pa.string())
    index = LevelIndex(levels_of(cells, counts)[0], is_lenient=True)
    return named("", index.levels)[index.find(cells)][codes]


def _keys(levels: pa.Array) -> pa.Array:
    """Without case, width, runs of spaces, a word's final point, or a number's leading zeros."""
    keys = pc.ascii_lower(levels)
    if (is_wide := ~as_mask(pc.string_is_ascii(keys))).any():
        folded = [
            unicodedata.normalize("NFKC", x).casefold() for x in keys.filter(is_wide).tolist()
        ]
        keys = pc.replace_with_mask(keys, is_wide, pa.array(folded, keys.type))
    keys = pc.replace_substring_regex(keys, r"\s+", " ")
    return pc.replace_substring_regex(keys, r"^0+(\d+)$|(\pL)\.$", r"\1\2")


def _case_matters(levels: pa.Array, keys: pa.Array) -> bool:
    """As it does among "a" and "A", or "Aa" and "AA", or where there are "aBc" and "abC"."""
    if not _has_twins(keys):
        return False
    usual = (pc.utf8_lower, pc.utf8_upper, pc.utf8_title, pc.utf8_capitalize)
    is_usual = np.any([as_mask(pc.equal(levels, spelled(levels))) for spelled in usual], axis=0)
    unusual = keys.filter(~is_usual & ~match(levels, r"\s"))
    is_short = pc.max(pc.utf8_length(levels)).as_py() <= 2
    return is_short or _has_twins(unusual)


def _has_twins(values: pa.Array) -> bool:
    return len(numbered(values)[1]) < len(values)


def bytes_for_levels(count: int, text_bytes: int) -> int:
    return _BYTES_PER_LEVEL * count + _COPIES_OF_TEXT * text_bytes


def named(prefix: str, levels: pa.Array) -> np.ndarray:
    """Features' names, such as "city=Oslo"."""
    names = np.empty(len(levels), TEXT)
    for start in range(0, len(levels), _AT_ONCE):
        some = levels.slice(start, _AT_ONCE).to_numpy(zero_copy_only=False)
        names[start : start + _AT_ONCE] = prefix + some
    return names


def unnamed(prefix: str, names: np.ndarray) -> pa.Array:
    """The levels again."""
    pieces = np.split(names, range(_AT_ONCE, names.size, _AT_ONCE))
    text = pa.concat_arrays([pa.array(piece.tolist(), pa.large_string()) for piece in pieces])
    return pc.utf8_slice_codeunits(text, len(prefix))


class LevelIndex:
    """Finds cells among levels: as they are written or, if it `is_lenient`, spelled alike."""

    def __init__(self, levels: pa.Array, *, is_lenient: bool, gap: str | None = None) -> None:
        """`gap` is the level for which an empty cell stands."""
        self.levels, self._is_lenient = levels, is_lenient
        self._positions: dict[str | None, int]
        self._positions = dict(zip(_listed(levels), range(len(levels)), strict=True))
        self._positions[""] = self._positions[None] = self._positions[gap] if gap else EMPTY

    def __contains__(self, level: str) -> bool:
        return level in self._positions

    def position(self, level: str) -> int:
        """Of one that is written just so, or else EMPTY or UNSEEN."""
        return self._positions.get(level, UNSEEN)

    def position_of_number(self, number: float) -> int:
        values, positions = self._numbers
        return int(positions[k]) if values[k := values.searchsorted(number)] == number else UNSEEN

    def find(self, cells: pa.Array) -> np.ndarray:
        """Each one's position, or else EMPTY or UNSEEN. Most are written just as their level is."""
        codes, distinct = numbered(cells) if len(cells) > _FEW else (slice(None), cells)
        found = self._as_written(distinct := as_text(distinct))
        if np.count_nonzero(is_missed := found == UNSEEN):
            found[is_missed] = self._spelled_otherwise(_as_levels(distinct.filter(is_missed)))
        return found[codes]

    def find_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """The same, among levels that are all numbers."""
        values, positions = self._numbers
        places = values.searchsorted(numbers)
        return np.where((values[places] == numbers) | np.isnan(numbers), positions[places], UNSEEN)

    def _as_written(self, text: pa.Array) -> np.ndarray:
        found = map(self._positions.get, _listed(text), repeat(UNSEEN))
        return np.fromiter(found, np.int64, len(text))

    def _spelled_otherwise(self, levels: pa.Array) -> np.ndarray:
        found = self._as_written(levels)
        if self._is_lenient and (is_missed := found == UNSEEN).any():
            keys, positions = self._alike
            # The few that were missed are hashed, and not the many levels.
            missed = _keys(levels.filter(is_missed).cast(keys.type)).dictionary_encode()
            matches = pc.index_in(keys, missed.dictionary).fill_null(-1).to_numpy()
            alike = np.full(len(missed.dictionary), UNSEEN)
            alike[matches[matches >= 0]] = positions[matches >= 0]
            found[is_missed] = alike[missed.indices.to_numpy()]
        return found

    @cached_property
    def _numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """The levels in order, and their positions. NaN, for an empty cell, comes last."""
        values = self.levels.cast(pa.float64()).to_numpy()
        order = np.argsort(values)
        return np.append(values[order], np.nan), np.append(order, EMPTY)

    @cached_property
    def _alike(self) -> tuple[pa.Array, np.ndarray]:
        """The keys that just one level has, and the positions of those levels."""
        keys = _keys(self.levels)
        codes, _ = numbered(keys)
        is_lone = (np.bincount(codes)[codes] == 1) & (not _case_matters(self.levels, keys))
        return keys.filter(is_lone), np.flatnonzero(is_lone)


def _listed(levels: pa.Array) -> Iterable[str]:
    if len(levels) <= _AT_ONCE:
        return levels.to_numpy(zero_copy_only=False)
    pieces = (levels.slice(start, _AT_ONCE) for start in range(0, len(levels), _AT_ONCE))
    return chain.from_iterable(piece.to_numpy(zero_copy_only=False) for piece in pieces)
