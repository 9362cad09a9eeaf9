"""Writing and fitting a matrix larger than the memory limit, with peak memory from the system."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import dask.config
import numpy as np
import scipy.sparse as sp
import zarr

import bigridge as br
from data_generators import Text
from workflows.benchmarks.measuring import Figure, agreement, in_fresh_process, peak

FULL_SIZE = Text(1_000_000, 5_000_000, per_row=300, dtype="float32")
ALPHAS = np.geomspace(0.1, 1000, 5)
MEMORY_LIMIT = 10**9
# `tol` bounds the error of the fitted values, which Xᵀ magnifies in the residual.
ALLOWED_RESIDUAL = 1e-4
_STORE = "scale.zarr"
_CHECKED_AT_ONCE = 20_000_000  # nonzeros


def require_disk(generator: Text, folder: Path) -> None:
    """Room for both orientations uncompressed, the transpose's scratch files, and the answer."""
    entry = 4 + np.dtype(generator.dtype).itemsize
    needed = generator.rows * generator.per_row * (3 * entry + 4)
    needed += 8 * (ALPHAS.size + 1) * generator.columns
    if (free := shutil.disk_usage(folder).free) < needed:
        raise OSError(
            f"The scale run needs {needed / 1e9:.1f} GB of disk, and {folder.parent} has "
            f"{free / 1e9:.1f} GB free.\nFree some space, or choose another disk with --folder."
        )


def larger_than_memory(generator: Text, folder: Path) -> Iterator[Figure]:
    store, answer = folder / _STORE, folder / "scale-answer.npz"
    usage = in_fresh_process(partial(_write, generator, store))
    data = br.open_zarr(store)
    yield peak(f"Write {data.nnz:,}", usage, MEMORY_LIMIT)
    usage = in_fresh_process(partial(_fit, store, answer))
    yield peak(f"Fit {ALPHAS.size} penalties", usage, MEMORY_LIMIT)
    with np.load(answer) as saved:
        residuals = relative_residuals(store, ALPHAS, saved["coefs"], saved["intercepts"])
    yield agreement("largest residual", residuals.max(), ALLOWED_RESIDUAL)


def stored(generator: Text, folder: Path) -> Path:
    """The store that `larger_than_memory` left, or a new one."""
    if not (store := folder / _STORE).exists():
        _write(generator, store)
    return store


def _write(generator: Text, store: Path) -> None:
    with dask.config.set({"temporary-directory": str(store.parent)}):
        generator.write(store, memory_limit=MEMORY_LIMIT)


def _fit(store: Path, answer: Path) -> None:
    path = br.ridge_path(store, alphas=ALPHAS, memory_limit=MEMORY_LIMIT)
    np.savez(answer, coefs=path.coefs, intercepts=path.intercepts)


def relative_residuals(
    store: Path, alphas: np.ndarray, coefs: np.ndarray, intercepts: np.ndarray
) -> np.ndarray:
    """For each α, the objective's gradient over its size at β = 0, by Zarr and SciPy alone."""
    y = np.asarray(zarr.open_array(store / "y", mode="r"))
    # A first column for β = 0 with the best intercept, which gives the scale.
    betas = np.column_stack([np.zeros(coefs.shape[1]), *coefs])
    intercepts = np.array([y.mean(), *intercepts])
    gradients, residual_sums = -np.array([0, *alphas]) * betas, np.zeros(intercepts.size)
    for rows, X in row_blocks(store, coefs.shape[1]):
        residuals = y[rows, None] - intercepts - X @ betas
        gradients += X.T @ residuals
        residual_sums += residuals.sum(axis=0)
    # The intercept counts as one more column, of unit length.
    norms = np.hypot(np.linalg.norm(gradients, axis=0), residual_sums / np.sqrt(y.size))
    return norms[1:] / norms[0]


def row_blocks(store: Path, n_columns: int) -> Iterator[tuple[slice, sp.csr_array]]:
    data, indices, indptr = (
        zarr.open_array(store / "X" / part, mode="r") for part in ("data", "indices", "indptr")
    )
    n_rows = indptr.shape[0] - 1
    step = max(1, _CHECKED_AT_ONCE * n_rows // data.shape[0])
    for start in range(0, n_rows, step):
        offsets = np.asarray(indptr[start : start + step + 1])
        entries = slice(offsets[0], offsets[-1])
        arrays = (data[entries], indices[entries], offsets - offsets[0])
        yield slice(start, start + step), sp.csr_array(arrays, (offsets.size - 1, n_columns), float)
