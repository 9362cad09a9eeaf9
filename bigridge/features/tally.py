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
_SHARE_THAT_WAITS = 0.25
_NO_THRESHOLD = 2**64 - 1


class Tally:
    """`sums` has a row for each of `values`. Its first column counts the table's rows."""

    def __init__(self, values: pa.Array, sums: np.ndarray, limit: int | None = None) -> None:
        """Equal values are added up. `limit` is in bytes."""
        self._values, self._sums = grouped(values, sums)
        self._limit, self._threshold = limit, _NO_THRESHOLD
        self._hashes: np.ndarray | None = None
        self._waiting: list[Tally] = []
        self._waiting_bytes = 0

    @property
    def nbytes(self) -> int:
        own = self._values.nbytes + self._sums.nbytes + _BYTES_PER_BATCH
        return own + self._waiting_bytes

    def add(self, other: "Tally") -> None:
        """Batches wait until they are worth a merge, so that the work is linear."""
        if self._hashes is not None:
            other._keep(np.flatnonzero(other._hashed() < self._threshold))
        self._waiting.append(other)
        self._waiting_bytes += other.nbytes
        if self._waiting_bytes > _SHARE_THAT_WAITS * self.nbytes:
            self._merge()

    def finish(self) -> "Tally":
        """Sorts the values, which may then be read."""
        self._merge()
        self._keep(pc.sort_indices(self._values).to_numpy())
        self.values, self.sums, self.counts = self._values, self._sums, self._sums[:, 0]
        self.is_sampled = self._threshold < _NO_THRESHOLD
        return self

    def _merge(self) -> None:
        may_outgrow = self._limit is not None and 2 * self.nbytes > self._limit
        parts, self._waiting, self._waiting_bytes = [self, *self._waiting], [], 0
        hashes = None
        if may_outgrow or self._hashes is not None:
            hashes = np.concatenate([part._hashed() for part in parts])
        self._sums = np.concatenate([part._sums for part in parts])
        self._values = pa.concat_arrays([part._values for part in parts])
        del parts
        if hashes is None:
            self._values, self._sums = grouped(self._values, self._sums)
        else:
            self._sample(hashes)

    def _sample(self, hashes: np.ndarray) -> None:
        """Values are told apart by their hashes here, which spares copies of long text."""
        hashes, firsts, codes = np.unique(hashes, return_index=True, return_inverse=True)
        sizes = np.full(firsts.size, _BYTES_PER_VALUE + 8 * self._sums.shape[1])
        if pa.types.is_large_string(self._values.type):
            sizes += pc.binary_length(self._values).to_numpy()[firsts]
        count = max(1, int(np.sum(sizes.cumsum() <= self._limit)))
        if count < hashes.size:
            self._threshold = int(hashes[count])
        self._values, self._hashes = self._values.take(firsts[:count]), hashes[:count]
        self._sums = _added_up(codes, hashes.size, self._sums)[:count]

    def _hashed(self) -> np.ndarray:
        if self._hashes is None:
            values = self._values.to_numpy(zero_copy_only=False)
            self._hashes = pd.util.hash_array(values, categorize=False)
        return self._hashes

    def _keep(self, positions: np.ndarray) -> None:
        self._values, self._sums = self._values.take(positions), self._sums[positions]
        self._hashes = None if self._hashes is None else self._hashes[positions]


def grouped(values: pa.Array, sums: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """The distinct values, none of which may be null, and the sums of their rows."""
    if pa.types.is_string(values.type):
        values = values.cast(pa.large_string())
    encoded = values.dictionary_encode()
    return encoded.dictionary, _added_up(encoded.indices.to_numpy(), len(encoded.dictionary), sums)


def _added_up(codes: np.ndarray, count: int, sums: np.ndarray) -> np.ndarray:
    codes, totals = codes.astype(np.intp, copy=False), np.empty((count, sums.shape[1]))
    for total, column in zip(totals.T, sums.T, strict=True):
        total[:] = np.bincount(codes, column, count)
    return totals


def quantiles(values: np.ndarray, counts: np.ndarray, n: int) -> np.ndarray:
    """The distinct ones among n evenly spaced quantiles of sorted values, from first to last."""
    ends = counts.cumsum()
    return np.unique(values[np.searchsorted(ends, np.linspace(0, ends[-1], n))])
