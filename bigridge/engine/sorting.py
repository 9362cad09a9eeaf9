"""A stable external sort of a matrix's entries by a key, which is their row or their column.

Keys are cut into buckets, and each run of entries is sorted by bucket into a scratch file. Buckets
that together fit in memory form a panel, which collects its part of every file. A bucket that is
too large is first sorted again in the same way. A file is read in at most one part for each bucket,
so the number of reads grows in step with the entries.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bigridge.engine.plan import ROW_OVERHEAD, entry_bytes
from bigridge.engine.scratch import write_scratch

Part = Callable[[], np.ndarray]  # reads a panel's records in one file


def record_type(dtype: np.dtype) -> np.dtype:
    return np.dtype([("key", np.int32), ("index", np.int32), ("value", dtype)])


class Runs(NamedTuple):
    """The files of a sort, which are numbered from 0."""

    n_files: int
    starts: np.ndarray  # the records before each bucket, in all files together


@dataclass(frozen=True)
class ExternalSort:
    folder: Path
    keys: range
    dtype: np.dtype  # of the values
    cut: Callable[[range], np.ndarray]  # gives the keys at which buckets begin and end
    panel_bytes: int  # A panel of several keys takes at most twice this, as a block.
    run_length: int

    @cached_property
    def edges(self) -> np.ndarray:
        return self.cut(self.keys)

    @property
    def buckets(self) -> range:
        return range(self.edges.size - 1)

    @cached_property
    def bucket_table(self) -> np.ndarray:
        """The bucket of each key, counted from the first."""
        return np.repeat(np.arange(len(self.buckets), dtype=np.uint16), np.diff(self.edges))

    def write_runs(self, records: Iterable[np.ndarray]) -> Runs:
        n_files, totals = 0, np.zeros(len(self.buckets), np.int64)
        for run in _in_batches(records, np.empty(self.run_length, record_type(self.dtype))):
            n_files, totals = n_files + 1, totals + self.sort_run(n_files, run)
        return Runs(n_files, np.append(0, np.cumsum(totals)))

    def sort_run(self, number: int, run: np.ndarray) -> np.ndarray:
        """Write it as the file of this number. Returns how many records each bucket has."""
        buckets = self._buckets_of(run["key"])
        counts = np.bincount(buckets, minlength=len(self.buckets))
        # NumPy's stable sort of 16-bit numbers is a radix sort.
        self.write_run(number, counts, run.take(np.argsort(buckets, kind="stable")))
        return counts

    def write_run(self, number: int, counts: np.ndarray, records: np.ndarray) -> None:
        """The offset in bytes at which each bucket starts and the last ends, then the records."""
        offsets = 8 * (counts.size + 1) + records.itemsize * np.append(0, np.cumsum(counts))
        write_scratch(self._path(number), offsets.data, records.view(np.uint8).data)

    def panels(self, runs: Runs, buckets: range) -> Iterator[tuple[range, list[Part]]]:
        """Each panel's keys and parts, in order. A key's records come in their first order."""
        costs = runs.starts * entry_bytes(self.dtype) + self.edges * ROW_OVERHEAD
        first = buckets.start
        while first < buckets.stop:
            fitting = int(np.searchsorted(costs, costs[first] + self.panel_bytes, "right")) - 1
            stop = min(max(fitting, first + 1), buckets.stop)
            keys = range(self.edges[first], self.edges[stop])
            files = range(runs.n_files if runs.starts[stop] > runs.starts[first] else 0)
            parts: list[Part] = [partial(self._read, number, first, stop) for number in files]
            if len(keys) > 1 and costs[stop] - costs[first] > 2 * self.panel_bytes:
                inner = replace(self, keys=keys)
                yield from inner.panels(inner.write_runs(read() for read in parts), inner.buckets)
            else:
                yield keys, parts
            first = stop

    def _buckets_of(self, keys: np.ndarray) -> np.ndarray:
        """Even buckets need no table, so their keys may be too many to have one."""
        widths, keys = np.diff(self.edges), keys - self.keys.start
        is_even = np.all(widths[:-1] == (width := int(widths.max())))
        return (keys // width).astype(np.uint16) if is_even else self.bucket_table[keys]

    def _path(self, number: int) -> Path:
        return self.folder / f"{self.keys.start}-{self.keys.stop}-{number}"

    def _read(self, number: int, first_bucket: int, stop_bucket: int) -> np.ndarray:
        record = record_type(self.dtype)
        with self._path(number).open("rb") as file:
            file.seek(8 * first_bucket)
            count = stop_bucket + 1 - first_bucket  # With counts, a file that was cut short fails.
            start, stop = np.frombuffer(file.read(8 * count), np.int64, count)[[0, -1]]
            file.seek(start)
            return np.frombuffer(file.read(stop - start), record, (stop - start) // record.itemsize)


def _in_batches(arrays: Iterable[np.ndarray], batch: np.ndarray) -> Iterator[np.ndarray]:
    """Their items in order, in a buffer that is filled again and again."""
    filled = 0
    for array in arrays:
        while count := min(array.size, batch.size - filled):
            batch[filled : filled + count], array = array[:count], array[count:]
            if (filled := (filled + count) % batch.size) == 0:
                yield batch
    if filled:
        yield batch[:filled]
