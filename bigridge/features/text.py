"""Free text as features: the words and pairs of words that a cell has, weighted by their rarity.

A term's weight is ln((1 + cells) / (1 + cells with it)) + 1, and a cell's vector has length 1.
A word is in two pairs, so a pair's weight is divided by √2. A pair must be in two cells: those in
only one would take most of the length, and cross-validation would then choose too small a penalty.
Words are numbered, so that a pair is one integer and no Python object is made for any term.
"""

import unicodedata
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bigridge.core.block import Block, stacked
from bigridge.formats.tables.cells import as_mask, as_text, match, without_nulls
from bigridge.kernels.terms import split_words

MOST_TERMS = 2**18  # of one column
SAMPLE_BYTES = 2**24  # of a column's text, from which they are chosen
BYTES_TO_LEARN = 7  # for each of those
LONGEST_WORD = 100_000  # bytes
_BYTES_AT_ONCE = 2**20
_ROUNDS = 8  # in which pairs are counted, to spare memory
# ASCII is lowered, or 0 if it is in no word. Other characters are dealt with before.
_LETTERS = np.arange(256, dtype=np.uint8)
_LETTERS[:128] = [ord(x.lower()) * (x.isalnum() or x == "_") for x in map(chr, range(128))]
# Emoji end in a selector, which Unicode counts among the marks.
_IN_NO_WORD = r"[^\x00-\x7f\pL\pN\pM]|[\x{fe00}-\x{fe0f}]"
_IN_NO_WORD_OR_A_MARK = r"[^\x00-\x7f\pL\pN]"


class Terms(NamedTuple):
    terms: pa.Array  # in order
    weights: np.ndarray


class _Words(NamedTuple):
    words: pa.Array
    hashes: np.ndarray
    rows: np.ndarray


def have_long_words(cells: pa.Array) -> np.ndarray:
    is_long = pc.binary_length(without_nulls(cells)).to_numpy() > LONGEST_WORD
    for row in np.flatnonzero(is_long):
        words = _words(cells.slice(row, 1), _IN_NO_WORD).words
        is_long[row] = (pc.max(pc.binary_length(words)).as_py() or 0) > LONGEST_WORD
    return is_long


def are_sentences(text: pa.Array) -> np.ndarray:
    """Names and addresses have capitals throughout. Names are short, and addresses have digits."""
    has_small_word = as_mask(pc.match_substring_regex(text, r"\s[\p{Ll}\p{Lo}]").fill_null(False))
    is_headline = match(text, r"(\S+\s+){5}\S") & ~match(text, r"\d")
    return is_headline | (match(text, r"(\S+\s+){2}\S") & has_small_word)


def learn_terms(cells: pa.Array, counts: np.ndarray) -> Terms:
    """Those in the most rows, from distinct cells and the number of rows that have each."""
    words, ids, rows = _numbered_words(cells)
    keys, frequencies = np.empty(0, np.int64), np.empty(0)
    for remainder in range(_ROUNDS):
        at = np.flatnonzero(ids % _ROUNDS == remainder)
        singles = _key(ids[at], -1, len(words)), rows[at]
        for terms, least in ((singles, 1), (_pairs(ids, rows, at, len(words)), 2)):
            found, in_rows = _frequencies(*terms, counts)
            keys = np.append(keys, found[in_rows >= least])
            frequencies = np.append(frequencies, in_rows[in_rows >= least])
        best = _largest(frequencies, MOST_TERMS)
        keys, frequencies = keys[best], frequencies[best]
    first, second = np.divmod(keys, len(words) + 1)
    followers = words.take(pa.array(second - 1, mask=second == 0))
    terms = pc.binary_join_element_wise(words.take(first), followers, " ", null_handling="skip")
    order = pc.sort_indices(terms).to_numpy()
    weights = np.log((1 + counts.sum()) / (1 + frequencies)) + 1
    weights[second > 0] /= np.sqrt(2)
    return Terms(terms.take(order), weights[order])


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """A mask for so many of them. Among equals, the first are taken."""
    least = np.partition(values, -count)[-count] if values.size > count else -np.inf
    is_above, is_equal = values > least, values == least
    return is_above | (is_equal & (is_equal.cumsum() <= count - is_above.sum()))


def _numbered_words(cells: pa.Array) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The distinct words, and then each word's position among them, and its row."""
    pieces, rows = [], []
    for start, some in _pieces(cells):
        found = _words(some, _IN_NO_WORD)
        pieces.append(found.words.dictionary_encode())
        rows.append(found.rows + start)
    words = pa.chunked_array(pieces).unify_dictionaries().combine_chunks()
    return words.dictionary, words.indices.to_numpy(), np.concatenate(rows)


def _frequencies(
    keys: np.ndarray, rows: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, and how many of the table's rows have each."""
    codes, distinct = pd.factorize(keys)
    codes, rows = np.divmod(_distinct(codes, rows, len(counts)), len(counts))
    return distinct, np.bincount(codes, counts[rows])


def _distinct(major: np.ndarray, minor: np.ndarray, size: int) -> np.ndarray:
    """The distinct values of major × size + minor, in order."""
    pairs = np.sort(major.astype(np.int64) * size + minor)
    return pairs[np.diff(pairs, prepend=-1) > 0]


def _pairs(
    ids: np.ndarray, rows: np.ndarray, at: np.ndarray, n_words: int
) -> tuple[np.ndarray, np.ndarray]:
    """The keys and the rows of the pairs that start at some words. An id of −1 is in no pair."""
    at = at[at + 1 < ids.size]
    at = at[(rows[at] == rows[at + 1]) & (ids[at + 1] >= 0)]
    return _key(ids[at], ids[at + 1], n_words), rows[at]


def _key(first: np.ndarray, second: np.ndarray | int, n_words: int) -> np.ndarray:
    """A term's, from its words' ids. The second is −1 if it has only one."""
    return first.astype(np.int64) * (n_words + 1) + second + 1


def _pieces(cells: pa.Array) -> Iterator[tuple[int, pa.Array]]:
    """Runs of cells, each with its first row. There is at least one."""
    starts = [0]
    if cells.nbytes > _BYTES_AT_ONCE:
        ends = pc.binary_length(cells).fill_null(0).to_numpy().cumsum()
        starts = np.flatnonzero(np.diff(ends // _BYTES_AT_ONCE, prepend=-1)).tolist()
    for start, stop in zip(starts, [*starts[1:], len(cells)], strict=True):
        yield start, cells[start:stop]


def _words(cells: pa.Array, in_no_word: str) -> _Words:
    """The runs of two or more letters, digits or vowel signs, in lower case."""
    cells = without_nulls(as_text(cells))
    if (is_wide := ~as_mask(pc.string_is_ascii(cells))).any():
        lowered = [unicodedata.normalize("NFC", x).lower() for x in cells.filter(is_wide).tolist()]
        blanked = pc.replace_substring_regex(pa.array(lowered, pa.string()), in_no_word, " ")
        cells = pc.replace_with_mask(cells, is_wide, blanked)
    return _split(cells)


def _split(cells: pa.Array) -> _Words:
    _, offsets, text = cells.buffers()
    offsets = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    nbytes = int(offsets[-1] - offsets[0])
    packed, ends = np.empty(nbytes, np.uint8), np.zeros(nbytes // 2 + 1, np.int32)
    hashes, rows = np.empty(nbytes // 2, np.uint64), np.empty(nbytes // 2, np.int32)
    count = split_words(
        np.frombuffer(text, np.uint8), offsets, _LETTERS, packed, ends, hashes, rows
    )
    words = pa.StringArray.from_buffers(count, pa.py_buffer(ends), pa.py_buffer(packed))
    return _Words(words, hashes[:count], rows[:count])


class TextEncoder:
    """Other terms count for nothing. A word is known by its hash of 64 bits."""

    def __init__(self, terms: Terms, *, splits_at_marks: bool) -> None:
        self._in_no_word = _IN_NO_WORD_OR_A_MARK if splits_at_marks else _IN_NO_WORD
        self._weights = terms.weights
        _, hashes, of_term = _split(terms.terms.cast(pa.string()))
        ids, self._hashes = pd.factorize(hashes)
        self._pair_keys, self._pair_terms = _pairs(
            ids, of_term, np.arange(ids.size), self._hashes.size
        )
        is_single = ~np.isin(of_term, self._pair_terms)
        self._single_terms = np.full(self._hashes.size, -1)
        self._single_terms[ids[is_single]] = of_term[is_single]

    def block(self, cells: pa.Array) -> Block:
        return stacked([self._block(some) for _, some in _pieces(cells)])

    def _block(self, cells: pa.Array) -> Block:
        _, hashes, rows = _words(cells, self._in_no_word)
        (known_words, known_pairs), width = self._indexes, self._weights.size
        at = np.flatnonzero((ids := known_words.get_indexer(hashes)) >= 0)
        keys, pair_rows = _pairs(ids, rows, at, self._hashes.size)
        is_known = (pairs := known_pairs.get_indexer(keys)) >= 0
        terms = np.concatenate([self._single_terms[ids[at]], self._pair_terms[pairs[is_known]]])
        rows = np.concatenate([rows[at], pair_rows[is_known]])
        entries = _distinct(rows[terms >= 0], terms[terms >= 0], width)
        rows, indices = np.divmod(entries, max(width, 1))
        values = self._weights[indices]
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        indptr = np.searchsorted(rows, np.arange(len(cells) + 1)).astype(np.int32)
        return Block(indptr, indices.astype(np.int32), values, width)

    @cached_property
    def _indexes(self) -> tuple[pd.Index, pd.Index]:
        indexes = pd.Index(self._hashes), pd.Index(self._pair_keys)
        for index in indexes:
            index.get_indexer(index[:1])  # It builds the hash table, for which threads would race.
        return indexes
