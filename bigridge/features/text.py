"""Free text as features: the words and pairs of words that a cell has, weighted by their rarity.

A term's weight is ln((1 + cells) / (1 + cells with it)) + 1, and a cell's vector has length 1.
Words are numbered, so that a pair is one integer and no Python object is made for any term.
"""

import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from bigridge.formats.tables.cells import as_mask, match

MOST_TERMS = 2**18  # of one column
SAMPLE_BYTES = 2**24  # of a column's text, from which they are chosen
BYTES_TO_LEARN = 7  # for each of those
LONGEST_WORD = 100_000  # bytes
_BYTES_AT_ONCE = 2**20
_ROUNDS = 8  # in which pairs are counted, to spare memory
_SPACE = ord(" ")
# ASCII is lowered, or blanked if it is in no word, by a table. Other bytes pass.
_ASCII = bytes(
    byte if byte > 127 else ord(chr(byte).lower()) if chr(byte).isalnum() or byte == 95 else _SPACE
    for byte in range(256)
)
# Emoji end in a selector, which Unicode counts among the marks.
_IN_NO_WORD = r"[^\x00-\x7f\pL\pN\pM]|[\x{fe00}-\x{fe0f}]"
_IN_NO_WORD_OR_A_MARK = r"[^\x00-\x7f\pL\pN]"


class Terms(NamedTuple):
    terms: pa.Array  # in order
    weights: np.ndarray


def have_long_words(cells: pa.Array) -> np.ndarray:
    is_long = pc.binary_length(cells).fill_null(0).to_numpy() > LONGEST_WORD
    for row in np.flatnonzero(is_long):
        words, _ = _words(cells.slice(row, 1), _IN_NO_WORD)
        is_long[row] = (pc.max(pc.binary_length(words)).as_py() or 0) > LONGEST_WORD
    return is_long


def are_sentences(text: pa.Array) -> np.ndarray:
    """Names and addresses have capitals throughout, and are short."""
    has_small_word = as_mask(pc.match_substring_regex(text, r"\s[\p{Ll}\p{Lo}]").fill_null(False))
    return match(text, r"(\S+\s+){5}\S") | (match(text, r"(\S+\s+){2}\S") & has_small_word)


def learn_terms(cells: pa.Array, counts: np.ndarray) -> Terms:
    """Those in the most rows, from distinct cells and the number of rows that have each."""
    pieces = [(*_words(some, _IN_NO_WORD), start) for start, some in _pieces(cells)]
    rows = np.concatenate([rows + start for _, rows, start in pieces])
    encoded = pa.chunked_array([words for words, *_ in pieces]).dictionary_encode().combine_chunks()
    del pieces
    words, ids = encoded.dictionary, encoded.indices.to_numpy()
    keys, frequencies = np.empty(0, np.int64), np.empty(0)
    for remainder in range(_ROUNDS):
        at = np.flatnonzero(ids % _ROUNDS == remainder)
        found, in_rows = _frequencies(*_keys(ids, rows, at, len(words)), counts)
        keys, frequencies = np.append(keys, found), np.append(frequencies, in_rows)
        best = np.lexsort((keys, -frequencies))[:MOST_TERMS]
        keys, frequencies = keys[best], frequencies[best]
    first, second = np.divmod(keys, len(words) + 1)
    followers = words.take(pa.array(second - 1, mask=second == 0))
    terms = pc.binary_join_element_wise(words.take(first), followers, " ", null_handling="skip")
    order = pc.sort_indices(terms).to_numpy()
    return Terms(terms.take(order), np.log((1 + counts.sum()) / (1 + frequencies[order])) + 1)


def _frequencies(
    keys: np.ndarray, rows: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, and how many of the table's rows have each."""
    encoded = pa.array(keys).dictionary_encode()
    codes, rows = np.divmod(_distinct(encoded.indices.to_numpy(), rows, len(counts)), len(counts))
    return encoded.dictionary.to_numpy(), np.bincount(codes, counts[rows])


def _distinct(major: np.ndarray, minor: np.ndarray, size: int) -> np.ndarray:
    """The distinct values of major × size + minor, in order."""
    pairs = np.sort(major.astype(np.int64) * size + minor)
    return pairs[np.diff(pairs, prepend=-1) > 0]


def _keys(
    ids: np.ndarray, rows: np.ndarray, at: np.ndarray, n_words: int
) -> tuple[np.ndarray, np.ndarray]:
    """The keys and the rows of the terms that start at some words. An id of −1 is in no term."""
    paired = at[at + 1 < ids.size]
    paired = paired[(rows[paired] == rows[paired + 1]) & (ids[paired + 1] >= 0)]
    starts = np.concatenate([at, paired])
    keys = ids[starts].astype(np.int64) * (n_words + 1)
    keys[at.size :] += ids[paired + 1] + 1
    return keys, rows[starts]


def _pieces(cells: pa.Array) -> Iterator[tuple[int, pa.Array]]:
    """Runs of cells, each with its first row. There is at least one."""
    ends = pc.binary_length(cells).fill_null(0).to_numpy().cumsum()
    starts = np.flatnonzero(np.diff(ends // _BYTES_AT_ONCE, prepend=-1)).tolist() or [0]
    for start, stop in zip(starts, [*starts[1:], len(cells)], strict=True):
        yield start, cells[start:stop]


def _words(cells: pa.Array, in_no_word: str) -> tuple[pa.Array, np.ndarray]:
    """The runs of two or more letters or digits, in lower case, and the row of each."""
    cells = cells.cast(pa.string()).fill_null("")
    if (is_wide := ~as_mask(pc.string_is_ascii(cells))).any():
        lowered = [unicodedata.normalize("NFC", x).lower() for x in cells.filter(is_wide).tolist()]
        blanked = pc.replace_substring_regex(pa.array(lowered, pa.string()), in_no_word, " ")
        cells = pc.replace_with_mask(cells, is_wide, blanked)
    _, offsets, text = pa.concat_arrays([cells]).buffers()  # a copy, which starts at 0
    text = pa.py_buffer(text.to_pybytes().translate(_ASCII))
    split = pc.ascii_split_whitespace(pa.StringArray.from_buffers(len(cells), offsets, text))
    words, rows = split.flatten(), pc.list_parent_indices(split).to_numpy().astype(np.int32)
    is_word = pc.utf8_length(words).to_numpy() > 1
    return words.filter(is_word), rows[is_word]


class TextEncoder:
    """Other terms count for nothing."""

    def __init__(self, terms: Terms, *, splits_at_marks: bool) -> None:
        self._in_no_word = _IN_NO_WORD_OR_A_MARK if splits_at_marks else _IN_NO_WORD
        split = pc.split_pattern(terms.terms.cast(pa.string()), " ")
        encoded = split.flatten().dictionary_encode()
        self._words, self._weights = encoded.dictionary, terms.weights
        ids, offsets = encoded.indices.to_numpy().astype(np.int64), split.offsets.to_numpy()
        followers = np.where(np.diff(offsets) == 2, ids[offsets[1:] - 1] + 1, 0)
        self._keys = pa.array(ids[offsets[:-1]] * (len(self._words) + 1) + followers)

    def matrix(self, cells: pa.Array) -> sp.csr_array:
        return sp.vstack([self._matrix(some) for _, some in _pieces(cells)], format="csr")

    def _matrix(self, cells: pa.Array) -> sp.csr_array:
        words, rows = _words(cells, self._in_no_word)
        ids, width = _positions(words, self._words), len(self._keys)
        keys, rows = _keys(ids, rows, np.flatnonzero(ids >= 0), len(self._words))
        found = _positions(pa.array(keys), self._keys)
        entries = _distinct(rows[found >= 0], found[found >= 0], width)
        rows, indices = np.divmod(entries, max(width, 1))
        values = self._weights[indices]
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        indptr = np.searchsorted(rows, np.arange(len(cells) + 1)).astype(np.int32)
        return sp.csr_array((values, indices.astype(np.int32), indptr), (len(cells), width))


def _positions(values: pa.Array, among: pa.Array) -> np.ndarray:
    return pc.index_in(values, among).fill_null(-1).to_numpy()
