"""What the generators share: blocks from a seed, a linear target, and writing to a store."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import scipy.sparse as sp
from dask.utils import parse_bytes

import bigridge

# Blocks do not follow the memory limit, so that a seed gives the same data under any limit.
BLOCK_NONZEROS = 250_000
_BLOCK_BYTES = 80 * BLOCK_NONZEROS  # with the temporaries of drawing it
_STREAMS = ("columns", "coefficients", "rows", "noise")


@dataclass(frozen=True)
class LinearData(ABC):
    """y = intercept + X·coefficients + noise, where a subclass draws X.

    Attributes:
        rows, columns: The shape of X.
        noise: The noise's standard deviation, over that of X·coefficients.
        dtype: "float32" or "float64". The targets are computed from the values as stored.
    """

    rows: int
    columns: int
    noise: float = 0.7
    intercept: float = 3.0
    seed: int = 0
    dtype: str = "float64"

    bytes_per_column: ClassVar[int]  # in tables that live as long as the generator

    def __post_init__(self) -> None:
        check_shape(self.rows, self.columns)
        if not 0 <= self.noise < np.inf:
            raise ValueError(f"noise must be 0 or more, not {self.noise}.")
        if self.dtype not in ("float32", "float64"):
            raise ValueError(f'dtype must be "float32" or "float64", not {self.dtype!r}.')

    @property
    @abstractmethod
    def _block_rows(self) -> int: ...

    @abstractmethod
    def _draw_rows(self, rng: np.random.Generator, count: int) -> sp.csr_array: ...

    def _rng(self, stream: str, number: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, _STREAMS.index(stream), number])

    @cached_property
    def coefficients(self) -> np.ndarray:
        """The true coefficients, which are standard normal."""
        return self._rng("coefficients").standard_normal(self.columns)

    @cached_property
    def noise_sd(self) -> float:
        """The noise's standard deviation, scaled by the signal in the first blocks."""
        numbers = range(min(8, -(-200 // self._block_rows)))
        signal = np.concatenate([self._block(number) @ self.coefficients for number in numbers])
        return float(self.noise * signal.std())

    def _block(self, number: int) -> sp.csr_array:
        block = self._draw_rows(self._rng("rows", number), self._block_rows)
        return block.astype(self.dtype, copy=False)

    def blocks(self) -> Iterator[tuple[sp.csr_array, np.ndarray]]:
        """(X, y) for consecutive rows. Asking for more rows leaves the earlier ones the same."""
        for number, first in enumerate(range(0, self.rows, self._block_rows)):
            X = self._block(number)[: self.rows - first]
            noise = self._rng("noise", number).normal(0, self.noise_sd, X.shape[0])
            yield X, self.intercept + X @ self.coefficients + noise

    def in_memory(self) -> tuple[sp.csr_array, np.ndarray]:
        """All of X and y."""
        matrices, targets = zip(*self.blocks(), strict=True)
        return sp.vstack(matrices, format="csr"), np.concatenate(targets)

    def write(
        self,
        store: str | os.PathLike[str],
        *,
        memory_limit: int | str | None = None,
        overwrite: bool = False,
    ) -> bigridge.Dataset:
        """Write a store. `memory_limit` covers the generator as well as bigridge."""
        own_bytes = self.bytes_per_column * self.columns
        return write_store(store, self.blocks(), own_bytes, memory_limit, overwrite)


def check_shape(rows: int, columns: int) -> None:
    if not (1 <= rows < 2**31 and 1 <= columns <= 2**30):
        raise ValueError(
            f"rows must be from 1 to {2**31 - 1:,} and columns from 1 to {2**30:,}, not "
            f"{rows:,} and {columns:,}."
        )


def write_store(
    store: str | os.PathLike[str],
    blocks: Iterator[object],
    own_bytes: int,
    memory_limit: int | str | None,
    overwrite: bool,
) -> bigridge.Dataset:
    """Give bigridge what the generator's tables and one block leave of the memory limit."""
    if memory_limit is None:
        return bigridge.to_zarr(store, blocks, overwrite=overwrite)
    own_bytes += _BLOCK_BYTES
    left = max(1, parse_bytes(memory_limit) - own_bytes)
    try:
        return bigridge.to_zarr(store, blocks, memory_limit=left, overwrite=overwrite)
    except MemoryError as error:
        raise MemoryError(
            f"{error}\nThe generator needs another {-(-own_bytes // 10**6)}MB, which these "
            "amounts leave out."
        ) from error
