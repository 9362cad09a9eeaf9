"""Half-star ratings of known low rank, with a few very active rows and very popular columns."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import scipy.sparse as sp

import bigridge
from data_generators.linear import BLOCK_NONZEROS, check_shape, write_store

MEAN, BIAS_SD, FIRST_FACTOR_SD = 3.5, 0.4, 0.45
ZIPF_SHIFT = 50
_STREAMS = ("lengths", "popularity", "biases", "factors", "ratings", "order")


@dataclass(frozen=True)
class Ratings:
    """rating = 3.5 + two biases + a product of factors + noise, in half stars from 0.5 to 5.

    Attributes:
        count: The exact number of ratings. No pair repeats, and every row has one at least.
        noise: The noise's standard deviation, in stars.
    """

    rows: int
    columns: int
    count: int
    rank: int = 10
    noise: float = 0.75
    seed: int = 0

    def __post_init__(self) -> None:
        check_shape(self.rows, self.columns)
        if not self.rows <= self.count <= self.rows * self.columns:
            raise ValueError(
                f"count must be from {self.rows:,} (one a row) to {self.rows * self.columns:,}, "
                f"not {self.count:,}."
            )
        if self.rank < 0 or not 0 <= self.noise < np.inf:
            raise ValueError(f"rank and noise must be 0 or more, not {self.rank} and {self.noise}.")

    def _rng(self, stream: str, number: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, _STREAMS.index(stream), number])

    @cached_property
    def row_bias(self) -> np.ndarray:
        return self._rng("biases", 0).normal(0, BIAS_SD, self.rows)

    @cached_property
    def column_bias(self) -> np.ndarray:
        return self._rng("biases", 1).normal(0, BIAS_SD, self.columns)

    @cached_property
    def row_factors(self) -> np.ndarray:
        factors = self._rng("factors", 0).standard_normal((self.rows, self.rank), np.float32)
        factors *= FIRST_FACTOR_SD / np.sqrt(np.arange(1, self.rank + 1))
        return factors

    @cached_property
    def column_factors(self) -> np.ndarray:
        return self._rng("factors", 1).standard_normal((self.columns, self.rank), np.float32)

    def expected(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The ratings of these pairs before noise and rounding."""
        products = np.einsum("ij,ij->i", self.row_factors[rows], self.column_factors[columns])
        return MEAN + self.row_bias[rows] + self.column_bias[columns] + products

    @cached_property
    def _lengths(self) -> np.ndarray:
        """Log-normal shares of `count`. What a full row cannot take is dealt out again."""
        rng, lengths = self._rng("lengths"), np.ones(self.rows, np.int64)
        activity = rng.lognormal(0, 1, self.rows)
        while left := self.count - lengths.sum():
            activity[lengths == self.columns] = 0
            lengths += rng.multinomial(left, activity / activity.sum())
            lengths.clip(max=self.columns, out=lengths)
        return lengths

    @cached_property
    def _columns_by_popularity(self) -> np.ndarray:
        return self._rng("popularity").permutation(self.columns)

    @cached_property
    def _runs(self) -> list[tuple[int, int]]:
        """The first row of each block, and the one after its last."""
        _, firsts = np.unique(np.cumsum(self._lengths) // BLOCK_NONZEROS, return_index=True)
        return list(pairwise([*firsts.tolist(), self.rows]))

    def _draw(self, first: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rng, lengths = self._rng("ratings", first), self._lengths[first:stop]
        rows = np.repeat(np.arange(first, stop), lengths)
        columns = self._columns_by_popularity[_distinct_ranks(rng, lengths, self.columns)]
        values = self.expected(rows, columns) + rng.normal(0, self.noise, rows.size)
        return rows, columns, (np.round(2 * values) / 2).clip(0.5, 5).astype(np.float32)

    def blocks(self) -> Iterator[sp.csr_array]:
        """Consecutive rows."""
        for first, stop in self._runs:
            rows, columns, values = self._draw(first, stop)
            yield sp.csr_array((values, (rows - first, columns)), (stop - first, self.columns))

    def tables(self) -> Iterator[pd.DataFrame]:
        """The same ratings as triplets. Blocks are shuffled, and so is each one's content."""
        rng = self._rng("order")
        for first, stop in rng.permutation(self._runs):
            triplets = zip(("row", "column", "rating"), self._draw(first, stop), strict=True)
            yield pd.DataFrame(dict(triplets)).sample(frac=1, random_state=rng, ignore_index=True)

    def write(
        self,
        store: str | os.PathLike[str],
        *,
        memory_limit: int | str | None = None,
        overwrite: bool = False,
    ) -> bigridge.Dataset:
        """Write a store. `memory_limit` covers the generator as well as bigridge."""
        own_bytes = (4 * self.rank + 48) * (self.rows + self.columns)
        own_bytes += 8 * self.rank * BLOCK_NONZEROS  # both factors of each rating in a block
        return write_store(store, self.blocks(), own_bytes, memory_limit, overwrite)

    def write_csv(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write lines of row,column,rating under that header."""
        write = partial(pa.csv.write_csv, write_options=pa.csv.WriteOptions(include_header=False))
        with Path(path).open("wb" if overwrite else "xb") as file:
            file.write(b"row,column,rating\n")
            for table in self.tables():
                write(pa.table(table), file)


def _distinct_ranks(rng: np.random.Generator, lengths: np.ndarray, n: int) -> np.ndarray:
    """For each row, that many ranks below n by Zipf's law. A repeat moves to the next free rank."""
    starts = np.cumsum(lengths) - lengths
    place = np.arange(lengths.sum()) - np.repeat(starts, lengths)  # within the row
    ranks = ZIPF_SHIFT * np.expm1(rng.random(place.size) * np.log1p(n / ZIPF_SHIFT))
    # Each row is lifted clear of the one before, so one sort and one running maximum serve all.
    lift = np.repeat(2 * n * np.arange(lengths.size), lengths)
    passed_over = np.maximum.accumulate(np.sort(lift + ranks.astype(np.int64)) - place) - lift
    return place + np.minimum(passed_over, np.repeat(n - lengths, lengths))
