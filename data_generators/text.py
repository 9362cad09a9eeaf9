"""Documents over a Zipf vocabulary with topics, as unit-length TF-IDF rows.

Uniformly random sparse matrices are well conditioned and evenly loaded, so every solver looks
good on them. These have the skewed column counts and row lengths of real text.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from data_generators.linear import BLOCK_NONZEROS, LinearData

TOPICS = 50
TOPIC_SHARE = 0.4  # of a document's words, which follow its topic's own ranking
ZIPF_POWER, ZIPF_SHIFT = 1.05, 10  # a word's frequency goes as (rank + shift) ** -power
LENGTH_SIGMA = 0.6  # of the logarithm of a row's length
_MOST_REDRAWS = 12


@dataclass(frozen=True)
class Text(LinearData):
    """Text-like data, usually with more columns than rows.

    Attributes:
        per_row: The mean number of nonzeros in a row, once repeated words have merged.
    """

    per_row: int = 100

    bytes_per_column = 16  # a coefficient, a place in the shuffled vocabulary, and a weight

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.per_row <= self.columns:
            raise ValueError(
                f"per_row must be from 1 to the {self.columns:,} columns, not {self.per_row}."
            )

    @property
    def _block_rows(self) -> int:
        # 1, 2 or 5 times a power of ten divides round numbers of rows, whose total is then exact.
        sizes = (step * 10**power for power in range(6) for step in (1, 2, 5))
        return max((size for size in sizes if size * self.per_row <= BLOCK_NONZEROS), default=1)

    def _draw_rows(self, rng: np.random.Generator, count: int) -> sp.csr_array:
        lengths = self._draw_lengths(rng, count)
        topics = rng.integers(TOPICS, size=count)
        counts = sp.csr_array((count, self.columns))
        # A repeated word adds no nonzero, so draw again for as many as each row still lacks.
        for _ in range(_MOST_REDRAWS):
            if (missing := lengths - np.diff(counts.indptr)).any():
                counts = counts + self._draw_words(rng, missing, topics)
        counts = counts + self._draw_unused(rng, lengths - np.diff(counts.indptr), counts)
        counts.data *= self._inverse_frequency[counts.indices]
        counts.data /= np.repeat(
            np.sqrt(np.add.reduceat(counts.data**2, counts.indptr[:-1])), lengths
        )
        return counts

    def _draw_lengths(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Log-normal lengths from 1 to the number of columns, whose mean is exactly `per_row`."""
        weights = rng.lognormal(0, LENGTH_SIGMA, count)
        lengths = np.ones(count, np.int64)
        while unplaced := count * self.per_row - lengths.sum():
            growing = np.flatnonzero(lengths < self.columns)
            lengths[growing] += rng.multinomial(unplaced, weights[growing] / weights[growing].sum())
            lengths = lengths.clip(max=self.columns)
        return lengths

    def _draw_words(
        self, rng: np.random.Generator, lengths: np.ndarray, topics: np.ndarray
    ) -> sp.csr_array:
        """How often each document draws each word."""
        size = lengths.sum()
        # Inverting the continuous power law needs no table, and no search.
        first, last = _zipf_tail(0), _zipf_tail(self.columns)
        ranks = rng.uniform(last, first, size) ** (1 / (1 - ZIPF_POWER)) - ZIPF_SHIFT
        on_topic = rng.random(size) < TOPIC_SHARE
        terms = ranks.astype(np.int64) + on_topic * np.repeat(self._topic_start(topics), lengths)
        return self._tally(self._column_of_term.take(terms, mode="wrap"), lengths)

    def _draw_unused(
        self, rng: np.random.Generator, missing: np.ndarray, counts: sp.csr_array
    ) -> sp.csr_array:
        """Words that rows do not hold yet, picked evenly: a full row would wait long for them."""
        columns = [np.empty(0, np.int32)]
        for row in np.flatnonzero(missing):
            used = counts.indices[counts.indptr[row] : counts.indptr[row + 1]]
            picked = rng.choice(self.columns - used.size, missing[row], replace=False)
            columns.append(picked + np.searchsorted(used - np.arange(used.size), picked, "right"))
        return self._tally(np.concatenate(columns), missing)

    def _tally(self, columns: np.ndarray, lengths: np.ndarray) -> sp.csr_array:
        # One flat sort is several times as fast as SciPy's sort of each row.
        cells = np.sort(np.repeat(np.arange(lengths.size) << 32, lengths) | columns)
        offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
        entries = (np.ones(cells.size), cells.astype(np.int32), offsets)
        counts = sp.csr_array(entries, (lengths.size, self.columns))
        counts.sum_duplicates()
        return counts

    def _topic_start(self, topics: np.ndarray) -> np.ndarray:
        """The term that is most frequent in each topic."""
        return (topics + 1) * self.columns // (TOPICS + 1)

    @cached_property
    def _column_of_term(self) -> np.ndarray:
        columns = np.arange(self.columns, dtype=np.int32)
        self._rng("columns").shuffle(columns)
        return columns

    @cached_property
    def _inverse_frequency(self) -> np.ndarray:
        """1 − log of the share of documents expected to hold each column's word."""
        weights = np.empty(self.columns, np.float32)
        starts = self._topic_start(np.arange(-1, TOPICS))
        for first in range(0, self.columns, BLOCK_NONZEROS):
            terms = np.arange(first, min(first + BLOCK_NONZEROS, self.columns))
            topic_ranks = terms - starts[np.searchsorted(starts, terms, side="right") - 1]
            # A term is rare in all topics but the one that starts just before it.
            share = self._share_holding(terms, 1 - TOPIC_SHARE)
            share += self._share_holding(topic_ranks, TOPIC_SHARE) / TOPICS
            weights[self._column_of_term[terms]] = 1 - np.log(share.clip(max=1))
        return weights

    def _share_holding(self, ranks: np.ndarray, share_of_words: float) -> np.ndarray:
        total = _zipf_tail(0) - _zipf_tail(self.columns)
        chance = (_zipf_tail(ranks) - _zipf_tail(ranks + 1)) / total
        return -np.expm1(-share_of_words * self.per_row * chance)


@dataclass(frozen=True)
class Tall(Text):
    """The same kind of data in short rows, for many more rows than columns."""

    per_row: int = 20


def _zipf_tail(rank: np.ndarray | int) -> np.ndarray:
    """The frequency of all words from this rank on, up to a factor."""
    return np.power(rank + ZIPF_SHIFT, 1 - ZIPF_POWER)
