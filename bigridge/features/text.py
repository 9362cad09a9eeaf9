"""Free text as features: which words and pairs of words a cell has, as a vector of length 1."""

import unicodedata
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from bigridge.features.levels import bytes_for_levels

MOST_TERMS = 2**18  # of one column
_TERM_BYTES = 16


def _vectorizer(vocabulary: list[str] | None = None) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer  # Loading it is slow.

    # Stored models depend on these, so none is left to the library's defaults.
    return CountVectorizer(
        preprocessor=_normalised,
        token_pattern=r"\b\w\w+\b",
        ngram_range=(1, 2),
        binary=True,
        vocabulary=vocabulary,
        dtype=np.float64,
    )


def _normalised(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


class Vocabulary:
    """The terms that are in the most cells of a column.

    Whenever there are twice as many as are kept, the rarer half is forgotten. That is checked
    after each cell, so the result does not depend on the batches or on the memory limit.
    """

    def __init__(self, column: str) -> None:
        self._column, self._counts = column, Counter[str]()
        self._terms_of = _vectorizer().build_analyzer()

    def add(self, cells: pa.Array) -> None:
        for cell in cells.to_pylist():
            self._counts.update(dict.fromkeys(self._terms_of(cell)).keys())
            if len(self._counts) > 2 * MOST_TERMS:
                self._counts = Counter(dict(self._counts.most_common(MOST_TERMS)))

    @property
    def nbytes(self) -> int:
        return bytes_for_levels(len(self._counts), _TERM_BYTES * len(self._counts))

    def names(self) -> np.ndarray:
        terms = sorted(term for term, _ in self._counts.most_common(MOST_TERMS))
        return np.array([f"{self._column}:{term}" for term in terms], object)


class TextEncoder:
    """For the matrix's columns that have these `names`. Other terms count for nothing."""

    def __init__(self, column: str, names: np.ndarray) -> None:
        terms = [name.removeprefix(f"{column}:") for name in names]
        self._vectorizer = _vectorizer(terms) if terms else None

    def matrix(self, cells: pa.Array) -> sp.csr_array:
        if self._vectorizer is None:
            return sp.csr_array((len(cells), 0))
        matrix = sp.csr_array(self._vectorizer.transform(cells.to_pylist()))
        counts = np.diff(matrix.indptr)
        matrix.data /= np.sqrt(np.repeat(counts, counts))
        return matrix
