"""A column's distinct values, with sums over the rows of each. All that is learnt comes from it.

A tally that outgrows its limit keeps the values of smallest hash, each with all of its rows
(distinct sampling; Gibbons 2001). So it never depends on how the rows were cut into batches.
"""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

COPIES = 3  # of a tally's size, while it is merged
_BYTES_PER_VALUE = 35  # beside its text and its sums
_BYTES_PER_BATCH, _FEW_BYTES = 500, 2000
_SHARE_THAT_WAITS = 0.25
# Arrow's hash tables take up to 100 bytes a value, so more values than these are sorted instead.
_MOST_TO_MERGE, _MOST_TO_NUMBER = 2**18, 2**20
_NO_THRESHOLD = 2**64 - 1


class Tally:
    """`sums` has a row for each of `values`. Its first column counts the table's rows."""

    def __init__(self, values: pa.Array, sums: np.ndarray, limit: int | None = None) -> None:
        """Equal values are added up. `limit` is that of `size`."""
        self._values, self._sums = grouped(values, sums)
        self._limit, self._threshold = limit, _NO_THRESHOLD
        self._hashes: np.ndarray | None = None
        self._waiting: list[Tally] = []
        self._waiting_bytes = 0

    @property
    def size(self) -> int:
        """In bytes, without the batches that wait."""
        return _BYTES_PER_VALUE * len(self._sums) + self._sums.nbytes + self._text_bytes

    @property
    def _text_bytes(self) -> int:
        return self._values.nbytes - 8 * len(self._values)  # which are numbers, or offsets

    def add(self, other: "Tally") -> None:
        """Batches wait until they are worth a merge, so that the work is linear."""
        if self._hashes is not None:
            other._keep(np.flatnonzero(other._hashed() < self._threshold))
        self._waiting.append(other)
        self._waiting_bytes += other.size + _BYTES_PER_BATCH
        if self._waiting_bytes > max(_SHARE_THAT_WAITS * self.size, _FEW_BYTES):
            self._merge()

    def finish(self) -> "Tally":
        """Sorts the values, which may then be read."""
        self._merge()
        self._keep(pc.sort_indices(self._values).to_numpy())
        self.values, self.sums, self.counts = self._values, self._sums, self._sums[:, 0]
        self.is_sampled = self._threshold < _NO_THRESHOLD
        return self

    def _merge(self) -> None:
        may_outgrow = self._limit is not None and self.size + self._waiting_bytes > self._limit
        is_large = self._hashes is not None or len(self._values) > _MOST_TO_MERGE
        parts, self._waiting, self._waiting_bytes = [self, *self._waiting], [], 0
        hashes = np.concatenate([x._hashed() for x in parts]) if may_outgrow or is_large else None
        self._sums = np.concatenate([part._sums for part in parts])
        self._values = pa.concat_arrays([part._values for part in parts])
        del parts
        if hashes is None:
            self._values, self._sums = grouped(self._values, self._sums)
        else:
            self._sample(hashes)

    def _sample(self, hashes: np.ndarray) -> None:
        """Values are told apart by their hashes here, which spares memory."""
        hashes, firsts, codes = np.unique(hashes, return_index=True, return_inverse=True)
        sizes = np.full(firsts.size, _BYTES_PER_VALUE + 8 * self._sums.shape[1])
        if pa.types.is_large_string(self._values.type):
            sizes += pc.binary_length(self._values).to_numpy()[firsts]
        count = max(1, int(np.sum(sizes.cumsum() <= (self._limit or np.inf))))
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
    codes, distinct = numbered(values)
    return distinct, _added_up(codes, len(distinct), sums)


def numbered(values: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each value's position among the distinct ones, and those."""
    if len(values) <= _MOST_TO_NUMBER:
        encoded = pc.dictionary_encode(values, null_encoding="encode")
        return encoded.indices.to_numpy(), encoded.dictionary
    codes = pc.rank(values, tiebreaker="dense").to_numpy().astype(np.intp) - 1
    examples = np.empty(codes.max() + 1, np.intp)
    examples[codes] = np.arange(codes.size)
    return codes, values.take(examples)


def _added_up(codes: np.ndarray, count: int, sums: np.ndarray) -> np.ndarray:
    codes, totals = codes.astype(np.intp, copy=False), np.empty((count, sums.shape[1]))
    for total, column in zip(totals.T, sums.T, strict=True):
        total[:] = np.bincount(codes, column, count)
    return totals


def quantiles(values: np.ndarray, counts: np.ndarray, n: int) -> np.ndarray:
    """The distinct ones among n evenly spaced quantiles of sorted values, from first to last."""
    ends = counts.cumsum()
    return np.unique(values[np.searchsorted(ends, np.linspace(0, ends[-1], n))])
