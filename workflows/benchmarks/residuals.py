"""Checking a ridge fit on a store by Zarr and SciPy alone."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import zarr

# `tol` bounds the error of the fitted values, which Xᵀ magnifies in the residual.
ALLOWED_RESIDUAL = 1e-4
_CHECKED_AT_ONCE = 20_000_000  # nonzeros


def relative_residuals(
    store: Path, alphas: np.ndarray, coefs: np.ndarray, intercepts: np.ndarray
) -> np.ndarray:
    """For each α, the objective's gradient over its size at β = 0."""
    y = np.asarray(zarr.open_array(store / "y", mode="r"))
    # A first column for β = 0 with the best intercept, which gives the scale.
    betas = np.column_stack([np.zeros(coefs.shape[1]), *coefs])
    residuals = y[:, None] - np.array([y.mean(), *intercepts])
    for rows, X in line_blocks(store / "X", len(betas)):
        residuals[rows] -= X @ betas
    # The intercept counts as one more column, of unit length.
    squares = residuals.sum(axis=0) ** 2 / y.size
    for columns, X_transposed in line_blocks(store / "X_csc", y.size):
        gradients = X_transposed @ residuals - np.array([0, *alphas]) * betas[columns]
        squares += np.sum(gradients**2, axis=0)
    return np.sqrt(squares[1:] / squares[0])


def line_blocks(group: Path, width: int) -> Iterator[tuple[slice, sp.csr_array]]:
    """Runs of the rows in a store's X, or of the columns in its X_csc."""
    data, indices, indptr = (
        zarr.open_array(group / part, mode="r") for part in ("data", "indices", "indptr")
    )
    starts = np.asarray(indptr)
    cuts = np.searchsorted(starts, np.arange(0, starts[-1], _CHECKED_AT_ONCE))
    for first, end in pairwise(np.unique([*cuts, starts.size - 1])):
        entries = slice(starts[first], starts[end])
        arrays = (data[entries], indices[entries], starts[first : end + 1] - starts[first])
        yield slice(first, end), sp.csr_array(arrays, (end - first, width), float)
