"""The elastic net against scikit-learn and skglm, and a lasso path on a store beyond the limit."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import zarr
from sklearn import linear_model

import bigridge as br
from workflows.benchmarks import workloads
from workflows.benchmarks.measuring import (
    MEMORY_LIMIT,
    Figure,
    agreement,
    in_fresh_process,
    peak,
    speedup,
    timed,
)
from workflows.benchmarks.peers import TOL
from workflows.benchmarks.residuals import line_blocks
from workflows.benchmarks.speed import Workload

L1_RATIO = 0.5
SELECTED = 5000
PATH_LENGTH = 12


def matrix() -> tuple[sp.csr_array, np.ndarray]:
    """50,000 documents by 500,000 terms, about 5 million nonzeros."""
    return workloads.text(50_000, 500_000, 100)


def one_fit(workload: Workload) -> Iterator[Figure]:
    """At a twentieth of the least α that selects nothing. Peers get the columns that they want."""
    import skglm

    store, X, y = workload.stored(), sp.csc_matrix(workload.X), workload.y
    alpha = np.abs(X.T @ (y - y.mean())).max() / (y.size * L1_RATIO) / 20
    options = {"alpha": alpha, "l1_ratio": L1_RATIO, "tol": TOL}

    def objective(model: Any) -> float:
        beta, residuals = model.coef_, y - model.intercept_ - X @ model.coef_
        penalty = L1_RATIO * np.abs(beta).sum() + (1 - L1_RATIO) / 2 * (beta @ beta)
        return float(np.mean(residuals**2) / 2 + alpha * penalty)

    ours, model = workload.timed_warm(lambda: br.ElasticNet(**options).fit(br.open_zarr(store)))
    slow, reference = timed(lambda: linear_model.ElasticNet(**options).fit(X, y), workload.repeats)
    fast, rival = workload.timed_warm(lambda: skglm.ElasticNet(**options).fit(X, y))
    yield speedup("Elastic net", ours, slow, target=5)
    measured = f"{ours / fast:.2f}× the time ({ours:.2f} s, skglm {fast:.2f} s)"
    yield Figure("Elastic net, skglm", measured, "≤ 1.5×", ours <= 1.5 * fast)
    spread = np.ptp([objective(fit) for fit in (model, reference, rival)]) / y.var()
    yield agreement("objectives' spread", spread, allowed=TOL)


def lasso_path(store: Path, selected: int = SELECTED) -> Iterator[Figure]:
    """Down to at least `selected` columns. The answer is saved beside the store."""
    answer, (_, n_columns) = store.with_name("lasso-answer.npz"), br.open_zarr(store).shape
    y = np.asarray(zarr.open_array(store / "y", mode="r"))
    gradients = np.sort(np.abs(_gradient(store, y, np.zeros(n_columns), y.mean())[0]))
    # Columns share their signal, so far fewer are selected than start with a gradient above α.
    alphas = np.geomspace(gradients[-1], 0.45 * gradients[-selected], PATH_LENGTH)
    usage = in_fresh_process(partial(_fit_path, store, alphas, answer))
    with np.load(answer) as saved:
        alpha, beta, intercept = saved["alpha"], saved["beta"], saved["intercept"]
    yield peak("Lasso path", usage, MEMORY_LIMIT)
    count = np.count_nonzero(beta)
    yield Figure("  selected columns", f"{count:,}", f"≥ {selected:,}", bool(count >= selected))

    gradient, squares = _gradient(store, y, beta, intercept)
    scaling = min(1, alpha / np.abs(gradient).max())
    gap = (1 - scaling) ** 2 * squares / 2 + alpha * np.abs(beta).sum() - scaling * gradient @ beta
    yield agreement("duality gap", gap / y.var(), allowed=TOL)


def _fit_path(store: Path, alphas: np.ndarray, answer: Path) -> None:
    path = br.enet_path(store, alphas=alphas, l1_ratio=1, tol=TOL, memory_limit=MEMORY_LIMIT)
    last = path.alphas[-1]
    np.savez(answer, alpha=last, beta=path.coef(last), intercept=path.intercepts[-1])


def _gradient(
    store: Path, y: np.ndarray, beta: np.ndarray, intercept: float
) -> tuple[np.ndarray, float]:
    """Xᵀr/n and ‖r‖²/n, by Zarr and SciPy alone."""
    gradient, squares = np.zeros(beta.size), 0.0
    for rows, X in line_blocks(store / "X", beta.size):
        residuals = y[rows] - intercept - X @ beta
        gradient += X.T @ residuals
        squares += residuals @ residuals
    return gradient / y.size, squares / y.size
