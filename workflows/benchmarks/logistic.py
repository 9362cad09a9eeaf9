"""Logistic ridge: against scikit-learn, and on a matrix larger than the memory limit."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

import bigridge as br
from workflows.benchmarks.measuring import (
    MEMORY_LIMIT,
    Figure,
    agreement,
    in_fresh_process,
    peak,
    speedup,
    timed,
)
from workflows.benchmarks.speed import Workload

TOL = 1e-4
_ROWS_AT_ONCE = 20_000
_RARE = 0.05  # the share of the rows in the smaller class


def labels(y: np.ndarray) -> np.ndarray:
    """Two classes, a third of the rows in the second."""
    return (y > np.quantile(y, 2 / 3)).astype(np.int8)


def one_fit(workload: Workload) -> Iterator[Figure | str]:
    X, y, store = workload.X, labels(workload.y), workload.stored()
    ours, model = workload.timed_warm(lambda: br.LogisticRidge(tol=TOL).fit(store, y))

    def excess(peer: LogisticRegression) -> float:
        return _objective(model, X, y) / _objective(peer, X, y) - 1

    with threadpool_limits(1):
        newton = LogisticRegression(solver="newton-cg", tol=1e-8)
        theirs, peer = timed(partial(newton.fit, X.tocsc(), y), workload.repeats)
    yield speedup("Logistic, newton-cg", ours, theirs, target=4)
    yield f"  {model.convergence_.passes} passes"
    yield agreement("excess objective", excess(peer), allowed=1e-6)

    dual = LogisticRegression(solver="liblinear", dual=True, random_state=0)
    theirs, peer = timed(partial(dual.fit, X, y), workload.repeats)
    yield speedup("Logistic, liblinear", ours, theirs, target=1, peer="its dual solver")
    yield agreement("excess objective", excess(peer), allowed=1e-6)


def tuned(workload: Workload) -> Iterator[Figure | str]:
    """The peer gets the same folds, and the grid that bigridge's search ended with."""
    X, y = workload.X, workload.y > np.quantile(workload.y, _RARE)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    ours, model = workload.timed_warm(lambda: br.LogisticRidgeCV(cv=folds).fit(X, y))
    search = LogisticRegressionCV(
        Cs=1 / model.alphas_[::-1],
        cv=folds,
        scoring="neg_log_loss",
        solver="newton-cg",
        tol=1e-6,
        n_jobs=2,
    )
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=FutureWarning):
        theirs, peer = workload.timed_warm(partial(search.fit, X, y))
    yield speedup("Tuned logistic", ours, theirs, target=3)
    yield f"  {model.convergence_.passes} passes, {model.alphas_.size} penalties"
    # Before scikit-learn 1.10, the peer's results are repeated for each class.
    scores = peer.scores_[True] if isinstance(peer.scores_, dict) else peer.scores_
    errors = -2 * scores.mean(axis=0).ravel()
    chosen, least = model.alphas_[::-1][errors.argmin()], errors.min()
    yield agreement("gap in alpha", abs(model.alpha_ / chosen - 1), allowed=1e-9)
    yield agreement("gap at the best", abs(model.cv_errors_.min() / least - 1), allowed=2e-3)


def _objective(model: Any, X: sp.csr_array, y: np.ndarray) -> float:
    scores = X @ model.coef_[0] + model.intercept_[0]
    return float(2 * np.logaddexp(0, (1 - 2 * y) * scores).sum() + np.sum(model.coef_**2))


def at_scale(store: Path) -> Iterator[Figure | str]:
    saved = store.with_suffix(".logistic")
    usage = in_fresh_process(partial(_fit, store, saved))
    yield peak("Logistic fit", usage, MEMORY_LIMIT)
    model = br.load_model(saved)
    yield f"  {model.convergence_.passes} passes, in {model.n_iter_} Newton steps"
    yield agreement("gradient bound", _gradient_bound(model, br.open_zarr(store)), 2 * model.tol)


def _fit(store: Path, saved: Path) -> None:
    y = labels(np.asarray(br.open_zarr(store).y))
    br.LogisticRidge(memory_limit=MEMORY_LIMIT).fit(store, y).save(saved, overwrite=True)


def _gradient_bound(model: br.LogisticRidge, data: br.Dataset) -> float:
    """What `convergence_.error` claims, found by SciPy."""
    y, [coef] = labels(np.asarray(data.y)), model.coef_
    gradient = coef.copy()
    for start in range(0, len(data), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        X = data[rows].to_scipy().astype(float)
        gradient += X.T @ (expit(X @ coef + model.intercept_) - y[rows])
    null_deviance = -2 * np.log(np.where(y, y.mean(), 1 - y.mean())).sum()
    return float(np.linalg.norm(gradient) / np.sqrt(null_deviance))
