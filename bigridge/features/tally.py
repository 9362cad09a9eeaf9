"""A column's distinct values, with sums over the rows of each. All that is learnt comes from it.

A tally that outgrows its limit keeps the values of smallest hash, each with all of its rows
(distinct sampling; Gibbons 2001). So it never depends on how the rows were cut into batches.
"""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_BYTES_PER_VALUE = 16  # beside its text and its sums
_BYTES_PER_BATCH = 500
_NO_THRESHOLD = 2**64 - 1


class Tally:
    """`sums` has a row for each of `values`. Its first column counts the table's rows."""

    def __init__(self, values: pa.Array, sums: np.ndarray, limit: int | None = None) -> None:
        """Equal values are added up. `limit` is in bytes."""
        self._values, self._sums = grouped(values, sums)
        self._limit, self._threshold = limit, _NO_THRESHOLD
        self._waiting: list[Tally] = []
        self._waiting_bytes = 0

    @property
    def nbytes(self) -> int:
        own = self._values.nbytes + self._sums.nbytes + _BYTES_PER_BATCH
        return own + self._waiting_bytes

    def add(self, other: "Tally") -> None:
        """Batches wait until they match what is known, so that the work is linear."""
        self._waiting.append(other)
        self._waiting_bytes += other.nbytes
        if 2 * self._waiting_bytes > self.nbytes:
            self._merge()

    def finish(self) -> "Tally":
        """Sorts the values, which may then be read."""
        self._merge()
        order = pc.sort_indices(self._values).to_numpy()
        self.values = self._values = self._values.take(order)
        self.sums = self._sums = self._sums[order]
        self.counts, self.is_sampled = self.sums[:, 0], self._threshold < _NO_THRESHOLD
        return self

    def _merge(self) -> None:
        parts = [self, *self._waiting]
        self._values, self._sums = grouped(
            pa.concat_arrays([part._values for part in parts]),
            np.concatenate([part._sums for part in parts]),
        )
        self._waiting, self._waiting_bytes = [], 0
        if self._limit is not None:
            self._sample(self._limit)

    def _sample(self, limit: int) -> None:
        sizes = np.full(len(self._sums), _BYTES_PER_VALUE + 8 * self._sums.shape[1])
        if pa.types.is_large_string(self._values.type):
            sizes += pc.binary_length(self._values).to_numpy()
        if self._threshold == _NO_THRESHOLD and sizes.sum() <= limit:
            return
        hashes = pd.util.hash_array(self._values.to_numpy(zero_copy_only=False), categorize=False)
        order = np.argsort(hashes)
        count = max(1, int(np.searchsorted(sizes[order].cumsum(), limit, "right")))
        if count < order.size:
            self._threshold = min(self._threshold, int(hashes[order[count]]))
        is_kept = hashes < self._threshold
        self._values, self._sums = self._values.filter(is_kept), self._sums[is_kept]


def grouped(values: pa.Array, sums: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """The distinct values, none of which may be null, and the sums of their rows."""
    if pa.types.is_string(values.type):
        values = values.cast(pa.large_string())
    encoded = values.dictionary_encode()
    codes, count = encoded.indices.to_numpy().astype(np.intp), len(encoded.dictionary)
    totals = np.empty((count, sums.shape[1]))
    for total, column in zip(totals.T, sums.T, strict=True):
        total[:] = np.bincount(codes, column, count)
    return encoded.dictionary, totals


def quantiles(values: np.ndarray, counts: np.ndarray, n: int) -> np.ndarray:
    """The distinct ones among n evenly spaced quantiles of sorted values, from first to last."""
    ends = counts.cumsum()
    return np.unique(values[np.searchsorted(ends, np.linspace(0, ends[-1], n))])
