"""Least squares is at its worst with as many rows as columns. At α = σ²p, ridge has no peak."""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

import bigridge as br

NOISE, REPEATS = 0.5, 30
RATIOS = np.array([0.1, 0.25, 0.5, 0.7, 0.85, 1, 1.15, 1.35, 1.6, 2, 2.5, 3])
FIXED_COLUMNS, FIXED_ROWS = 200, 100


def risks(n: int, p: int, rng: np.random.Generator) -> np.ndarray:
    """The mean ‖β̂ − β‖² of least squares and of ridge, over random β of unit length."""
    X, betas = rng.standard_normal((n, p)), rng.standard_normal((REPEATS, p))
    betas /= np.linalg.norm(betas, axis=1, keepdims=True)
    Y = X @ betas.T + NOISE * rng.standard_normal((n, REPEATS))
    path = br.ridge_path(X, Y, [0, NOISE**2 * p], fit_intercept=False, solver="direct")
    return np.sum((path.coefs - betas) ** 2, axis=2).mean(axis=1)


def study(figure: Figure) -> dict[str, ArrayLike]:
    rng = np.random.default_rng(0)
    rows, columns = (np.rint(RATIOS * fixed).astype(int) for fixed in (FIXED_COLUMNS, FIXED_ROWS))
    sweeps = {
        "rows": (rows, [risks(n, FIXED_COLUMNS, rng) for n in rows], f"{FIXED_COLUMNS} columns"),
        "columns": (columns, [risks(FIXED_ROWS, p, rng) for p in columns], f"{FIXED_ROWS} rows"),
    }
    findings: dict[str, ArrayLike] = {}
    for ax, name in zip(figure.subplots(1, 2, sharey=True), sweeps, strict=True):
        sizes, found, title = sweeps[name]
        least_squares, ridge = np.transpose(found)
        ax.semilogy(sizes, least_squares, "o-", label="least squares of least norm")
        ax.semilogy(sizes, ridge, "o-", label="ridge at α = σ²p")
        ax.set(title=title, xlabel=name, ylim=(0.02, 20))
        findings[f"{name} at least squares' peak"] = sizes[least_squares.argmax()]
        findings[f"least squares' risk by {name}"] = least_squares
        findings[f"ridge's risk by {name}"] = ridge
    figure.axes[0].set_ylabel("risk")
    figure.axes[0].legend()
    return findings
