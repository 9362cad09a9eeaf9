"""Writing and fitting a matrix larger than the memory limit, with peak memory from the system."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dask.config
import numpy as np

import bigridge as br
from data_generators import Text
from workflows.benchmarks.measuring import (
    MEMORY_LIMIT,
    Figure,
    agreement,
    in_fresh_process,
    peak,
    timed,
)
from workflows.benchmarks.residuals import ALLOWED_RESIDUAL, relative_residuals


class Size(NamedTuple):
    generator: Text
    n_penalties: int = 5
    memory_limit: int = MEMORY_LIMIT
    least_penalty: float = 0.1

    @property
    def alphas(self) -> np.ndarray:
        return self.least_penalty * np.geomspace(1, 10_000, self.n_penalties)

    @property
    def nnz(self) -> int:
        return self.generator.rows * self.generator.per_row

    def store_in(self, folder: Path) -> Path:
        return folder / f"scale-{self.nnz}.zarr"


TENFOLD = tuple(
    Size(Text(10_000 * times, 50_000 * times, per_row=300, dtype="float32"))
    for times in (1, 10, 100)
)
BILLIONS = Size(
    Text(2_000_000, 20_000_000, per_row=1100, dtype="float32"),
    n_penalties=10,
    memory_limit=2 * MEMORY_LIMIT,
    least_penalty=1.0,  # as weak as α = 0.1 on `wide`, which has a tenth of the rows
)


def require_disk(size: Size, folder: Path) -> None:
    """Room for both orientations uncompressed, the transpose's scratch files, and the answer."""
    generator = size.generator
    entry = 4 + np.dtype(generator.dtype).itemsize
    needed = size.nnz * (3 * entry + 4)
    needed += 8 * (size.n_penalties + 1) * generator.columns
    if (free := shutil.disk_usage(folder).free) < needed:
        raise OSError(
            f"The scale run needs {needed / 1e9:.1f} GB of disk, and {folder.parent} has "
            f"{free / 1e9:.1f} GB free.\nFree some space, or choose another disk with --folder."
        )


def write_and_fit(size: Size, folder: Path) -> Iterator[Figure | str]:
    usage = in_fresh_process(partial(write, size, store := size.store_in(folder)))
    yield peak(f"Write {size.nnz:,}", usage, size.memory_limit)
    yield f"  {1e9 * usage.seconds / size.nnz:.0f} ns a nonzero"
    yield from fit_and_check(size, store)


def fit_and_check(size: Size, store: Path) -> Iterator[Figure | str]:
    usage = in_fresh_process(partial(fit, size, store))
    yield peak(f"Fit {size.n_penalties} penalties", usage, size.memory_limit)
    with np.load(store.with_suffix(".npz")) as saved:
        intercepts, passes = saved["intercepts"], saved["passes"]
        yield f"  {passes} passes, {1e9 * saved['seconds'] / passes / size.nnz:.1f} ns a nonzero"
    coefs = np.memmap(store.with_suffix(".coefs"), np.float64, "r").reshape(size.n_penalties, -1)
    residuals = relative_residuals(store, size.alphas, coefs, intercepts)
    yield agreement("largest residual", residuals.max(), ALLOWED_RESIDUAL)


def stored(size: Size, folder: Path) -> Path:
    """The store that `write_and_fit` left, or a new one."""
    if not (store := size.store_in(folder)).exists():
        write(size, store)
    return store


def write(size: Size, store: Path) -> None:
    with dask.config.set({"temporary-directory": str(store.parent)}):
        size.generator.write(store, memory_limit=size.memory_limit)


def fit(size: Size, store: Path) -> None:
    """Leaves the answer beside the store. All the coefficients together may outgrow the limit."""
    seconds, path = timed(
        partial(br.ridge_path, store, alphas=size.alphas, memory_limit=size.memory_limit)
    )
    passes = path.convergence.passes
    np.savez(store.with_suffix(".npz"), intercepts=path.intercepts, passes=passes, seconds=seconds)
    with store.with_suffix(".coefs").open("wb") as file:
        for alpha in size.alphas:
            path.coef(alpha).tofile(file)
