"""The randomized SVD and the choice of α, against scikit-learn and SciPy."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn import linear_model
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.utils.extmath import randomized_svd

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
from workflows.benchmarks.peers import TOL, Setting
from workflows.benchmarks.speed import ALPHAS, Workload

RANK = 20


def decomposition(workload: Workload) -> Iterator[Figure]:
    X, store = workload.X, workload.stored()
    ours, (U, _, _) = workload.timed_warm(partial(br.randomized_svd, store, RANK))
    fastest = X.tocsc().astype(np.float32)  # and it captures as much as in float64
    theirs, (peer_U, _, _) = timed(partial(randomized_svd, fastest, RANK, random_state=0))
    yield speedup(f"Rank-{RANK} SVD", ours, theirs, target=4)
    # The better approximation is the one whose orthonormal U captures more of X.
    bases = (np.linalg.qr(vectors.astype(float))[0] for vectors in (U, peer_U))
    captured, peer_captured = (np.sum((X.T @ basis) ** 2) for basis in bases)
    yield agreement("shortfall in ‖UᵀX‖²", 1 - captured / peer_captured, allowed=1e-9)


def five_folds(workload: Workload) -> Iterator[Figure]:
    store = workload.stored()
    ours, model = workload.timed_warm(lambda: br.RidgeCV(ALPHAS, cv=5, tol=TOL).fit(store))
    search = GridSearchCV(
        linear_model.Ridge(solver="sparse_cg", tol=TOL),
        {"alpha": ALPHAS},
        scoring="neg_mean_squared_error",
        cv=5,
        n_jobs=2,
    )
    X = Setting.best_for(workload.X).prepare(workload.X)
    theirs, _ = timed(partial(search.fit, X, workload.y))
    yield speedup("Five folds", ours, theirs, target=50)
    yield agreement("gap in alpha", abs(model.alpha_ - search.best_params_["alpha"]), allowed=0)
    gaps = np.abs(model.cv_errors_ / -search.cv_results_["mean_test_score"] - 1)
    is_near = model.cv_errors_ < 1.05 * model.cv_errors_.min()
    yield agreement("gap near the best", gaps[is_near].max(), allowed=2e-3)


def tuned_passes(workload: Workload) -> Iterator[Figure]:
    """The default search, with its error at the best α found again by scikit-learn."""
    folds = KFold(5, shuffle=True, random_state=0)
    X, y, labels = workload.X, workload.y, workload.y > np.median(workload.y)
    for model, target, most in (
        (br.RidgeCV(cv=folds), y, 55),
        (br.LogisticRidgeCV(cv=folds), labels, 120),
    ):
        passes, alpha = model.fit(X, target).convergence_.passes, model.alpha_
        yield Figure(type(model).__name__, f"{passes} passes", f"≤ {most}", passes <= most)
        if target is y:
            peer = linear_model.Ridge(alpha, solver="sparse_cg", tol=1e-8)
            exact = mean_squared_error(y, cross_val_predict(peer, X, y, cv=folds))
        else:
            peer = linear_model.LogisticRegression(C=1 / alpha, solver="newton-cg", tol=1e-8)
            exact = 2 * log_loss(
                labels, cross_val_predict(peer, X, labels, cv=folds, method="predict_proba")
            )
        yield agreement("gap at the best", abs(model.cv_errors_.min() / exact - 1), allowed=2e-3)


def leave_one_out(workload: Workload) -> Iterator[Figure]:
    X, store = workload.X, workload.stored()
    ours, model = workload.timed_warm(partial(_tune, store, ALPHAS, "loo"))
    theirs, gram = timed(lambda: X.T @ X, workload.repeats)
    measured = f"{ours / theirs:.2f}× ({ours:.2f} s, SciPy's XᵀX {theirs:.2f} s)"
    yield Figure("Leave-one-out time", measured, "≤ 1.5×", ours <= 1.5 * theirs)
    usage = in_fresh_process(partial(_tune, store, ALPHAS, "loo"))
    yield peak("Leave-one-out memory", usage, MEMORY_LIMIT)
    some = [3, 15]
    exact = [_dense_leave_one_out(X, workload.y, gram.toarray(), ALPHAS[i]) for i in some]
    yield agreement("gap in the curve", np.abs(model.cv_errors_[some] / exact - 1).max(), 1e-9)


def default_tuning(workload: Workload) -> Iterator[Figure]:
    for cv in ("auto", "approximate_loo"):
        usage = in_fresh_process(partial(_tune, workload.stored(), None, cv))
        yield peak(f"cv={cv}", usage, MEMORY_LIMIT)


def _tune(store: Path, alphas: np.ndarray | None, cv: str) -> br.RidgeCV:
    return br.RidgeCV(alphas, cv=cv, memory_limit=MEMORY_LIMIT).fit(store)


def _dense_leave_one_out(X: sp.csr_array, y: np.ndarray, gram: np.ndarray, alpha: float) -> float:
    """By the textbook formula, with a column of ones for the intercept."""
    n, p = X.shape
    sums = X.sum(axis=0)
    inverse = np.linalg.inv(np.block([[n, sums], [sums[:, None], gram + alpha * np.eye(p)]]))
    design = sp.hstack([np.ones((n, 1)), X], format="csr")
    residuals = y - design @ (inverse @ (design.T @ y))
    parts = (design[start : start + 10_000] for start in range(0, n, 10_000))
    leverages = np.concatenate([part.multiply(part @ inverse).sum(axis=1) for part in parts])
    return float(np.mean((residuals / (1 - leverages)) ** 2))
