"""Short texts hashed into 2²² columns, so that what the columns have does not fit in the limit."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import expit
from sklearn.base import clone

import bigridge as br
from workflows.benchmarks import workloads
from workflows.benchmarks.measuring import Figure, agreement, in_fresh_process, peak
from workflows.benchmarks.residuals import ALLOWED_RESIDUAL

COLUMNS, LIMIT, MOST_PASSES = 2**22, 750_000_000, 35
_MODELS = br.Ridge(10), br.RidgeCV(), br.Lasso(0.002), br.LogisticRidge()


def within_the_limit(
    folder: Path, data: tuple[sp.csr_array, np.ndarray] | None = None
) -> Iterator[Figure]:
    """`data` are counts and ratings, by default generated."""
    counts, y = data or workloads.counts(10_000)
    places = np.random.default_rng(0).permutation(COLUMNS)[counts.indices]
    X = sp.csr_array((counts.data, places, counts.indptr), (len(y), COLUMNS))
    for model in _MODELS:
        name, is_classifier = type(model).__name__, isinstance(model, br.LogisticRidge)
        store, saved = folder / f"{name}-data.zarr", folder / f"{name}.zarr"
        br.to_zarr(store, X, target := 1.0 * (y > np.median(y)) if is_classifier else y)
        yield peak(name, in_fresh_process(partial(_fit, model, store, saved)), LIMIT)
        fitted = br.load_model(saved)
        if type(model) is br.Ridge:
            passes = fitted.convergence_.passes
            yield Figure("  passes", str(passes), f"≤ {MOST_PASSES}", passes <= MOST_PASSES)
        yield agreement("residual", _residual(fitted, X, target), ALLOWED_RESIDUAL)


def _fit(model: br.Ridge, store: Path, saved: Path) -> None:
    clone(model).set_params(memory_limit=LIMIT).fit(store).save(saved)


def _residual(model: Any, X: sp.csr_array, y: np.ndarray) -> float:
    """The objective's least subgradient, over its gradient at zero."""
    beta = np.asarray(model.coef_).ravel()
    scores, alpha = X @ beta + model.intercept_, getattr(model, "alpha_", None) or model.alpha
    gradient = X.T @ ((expit(scores) if isinstance(model, br.LogisticRidge) else scores) - y)
    if isinstance(model, br.Lasso):
        bound = alpha * y.size
        gradient += np.where(beta == 0, -gradient.clip(-bound, bound), bound * np.sign(beta))
    else:
        gradient += alpha * beta
    return float(np.linalg.norm(gradient) / np.linalg.norm(X.T @ (y - y.mean())))
