"""Kernel ridge on kernels far larger than the memory limit, with peak memory from the system."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import scipy.linalg
from sklearn.metrics.pairwise import rbf_kernel

import bigridge as br
from workflows.benchmarks.measuring import Figure, agreement, in_fresh_process, peak

COLUMNS, GAMMA, ALPHA, TOL = 10, 0.1, 1.0, 1e-6
PREDICTED = 2_000
_CHECKED_AT_ONCE = 4_000_000  # kernel values


def exact(folder: Path, rows: int = 40_000, limit: int = 10**9) -> Iterator[Figure]:
    yield from _measure(f"Exact, {rows:,} rows", folder / "kernel-exact", rows, None, limit)


def on_centres(
    folder: Path, rows: int = 1_000_000, centres: int = 2_000, limit: int = 2 * 10**9
) -> Iterator[Figure]:
    name = f"{rows:,} on {centres:,}"
    yield from _measure(name, folder / "kernel-centres", rows, centres, limit)


def surface(rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Normal columns, and a noisy target that no linear model fits."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, COLUMNS))
    signal = np.sin(X[:, 0] + X[:, 1]) + X[:, 2] * X[:, 3] / 2 + np.abs(X[:, 4])
    return X, signal + 0.5 * rng.standard_normal(rows)


def _measure(
    name: str, folder: Path, rows: int, centres: int | None, limit: int
) -> Iterator[Figure]:
    X, y = surface(rows)
    folder.mkdir()
    br.to_zarr(folder / "data.zarr", X, y)
    yield peak(name, in_fresh_process(partial(_fit_and_predict, folder, centres, limit)), limit)

    model = br.load_model(folder / "model.zarr")
    check = exact_error if centres is None else error_on_centres
    yield agreement("error bound", check(X, y, model.dual_coef_, model.intercept_), TOL)
    used = np.flatnonzero(model.dual_coef_)
    tiles = _tiles(surface(PREDICTED, seed=1)[0], X[used])
    expected = model.intercept_ + np.concatenate([K @ model.dual_coef_[used] for _, K in tiles])
    gap = np.abs(np.load(folder / "predictions.npy") - expected).max()
    yield agreement("predictions differ", gap, 1e-8)


def _fit_and_predict(folder: Path, centres: int | None, limit: int) -> None:
    model = br.KernelRidge(ALPHA, gamma=GAMMA, n_centers=centres, tol=TOL, memory_limit=limit)
    model.fit(folder / "data.zarr").save(folder / "model.zarr")
    loaded = br.load_model(folder / "model.zarr", memory_limit=limit)
    predictions = loaded.predict(surface(PREDICTED, seed=1)[0])
    np.save(folder / "predictions.npy", predictions)


def exact_error(X: np.ndarray, y: np.ndarray, a: np.ndarray, intercept: float) -> float:
    """The larger residual of K a + b + αa = y and Σa = 0, over ‖y‖."""
    residuals = y - intercept - ALPHA * a - np.concatenate([K @ a for _, K in _tiles(X, X)])
    largest = max(np.linalg.norm(residuals), ALPHA * abs(a.sum()))
    return float(largest / np.linalg.norm(y - y.mean()))


def error_on_centres(X: np.ndarray, y: np.ndarray, a: np.ndarray, intercept: float) -> float:
    """A bound on the fitted values' error over ‖y‖, from the objective's gradient."""
    centres, a = X[a != 0], a[a != 0]
    gram = rbf_kernel(centres, gamma=GAMMA)
    gradient, column_sums, residual_sum = -ALPHA * gram @ a, np.zeros(a.size), 0.0
    for rows, K in _tiles(X, centres):
        residuals = y[rows] - intercept - K @ a
        gradient += residuals @ K
        column_sums += K.sum(axis=0)
        residual_sum += residuals.sum()
    gradient -= column_sums * residual_sum / y.size
    whitened = scipy.linalg.solve_triangular(np.linalg.cholesky(gram), gradient, lower=True)
    bound = np.sqrt(whitened @ whitened / ALPHA + residual_sum**2 / y.size)
    return bound / np.linalg.norm(y - y.mean())


def _tiles(X: np.ndarray, Z: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    step = max(1, _CHECKED_AT_ONCE // len(Z))
    for start in range(0, len(X), step):
        yield slice(start, start + step), rbf_kernel(X[start : start + step], Z, gamma=GAMMA)
