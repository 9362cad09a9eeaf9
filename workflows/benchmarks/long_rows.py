"""A one-hot table whose targets alone are larger than the memory limit."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from click.testing import CliRunner
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

import bigridge as br
from bigridge.cli.main import main
from workflows.benchmarks.measuring import (
    MEMORY_LIMIT,
    Figure,
    Usage,
    agreement,
    in_fresh_process,
    peak,
)

ROWS = 200_000_000
LEVELS = (10, 40)
_AT_ONCE, _MOST_GROWTH = 1_000_000, 1.2
_MODELS: dict[str, Any] = {"folds": partial(br.RidgeCV, cv=5), "logistic": br.LogisticRidge}


def one_hot(folder: Path, n_rows: int = ROWS) -> Iterator[Figure | str]:
    """Rows differ only in their pair of levels, so counts by pair give the answers again."""
    peaks: dict[str, int] = {}
    for size in (n_rows // 10, n_rows):
        store, tally = folder / f"{size}.zarr", np.zeros((2, np.prod(LEVELS)))
        br.to_zarr(store, _blocks(size, tally), memory_limit=MEMORY_LIMIT)
        yield f"{size:,} rows"
        for name in _MODELS:
            saved = folder / f"{size}-{name}.zarr"
            usage = in_fresh_process(partial(_fit, name, store, saved))
            model = br.load_model(saved)
            yield from _memory(f"{name}, {model.convergence_.passes} passes", usage, peaks, name)
            yield agreement("error", _error(model, *tally), allowed=1e-6)
        usage = in_fresh_process(partial(_evaluate, saved, store, result := folder / "scores"))
        yield from _memory("evaluate", usage, peaks, "evaluate")
        found, expected = json.loads(result.read_text()), _scores(model, *tally)
        for key, value in expected.items():
            yield agreement(f"gap in {key}", abs(found[key] - value), allowed=1e-9)


def _memory(title: str, usage: Usage, peaks: dict[str, int], step: str) -> Iterator[Figure]:
    yield peak(title, usage, MEMORY_LIMIT)
    if step in peaks:
        growth = usage.peak_bytes / peaks[step]
        yield Figure("  growth", f"{growth:.2f}×", f"≤ {_MOST_GROWTH}×", growth <= _MOST_GROWTH)
    peaks[step] = usage.peak_bytes


def _cells() -> sp.csr_array:
    """A row for each pair of levels."""
    places = np.indices(LEVELS).reshape(2, -1)
    return sp.csr_array(np.hstack([np.eye(k)[x] for k, x in zip(LEVELS, places, strict=True)]))


def _blocks(n_rows: int, tally: np.ndarray) -> Iterator[tuple[sp.csr_array, np.ndarray]]:
    """`tally` gets each pair's rows, and then its ones."""
    rng, cells = np.random.default_rng(0), _cells().astype(np.float32)
    chances = expit(cells @ rng.normal(scale=0.5, size=cells.shape[1]))
    for start in range(0, n_rows, _AT_ONCE):
        which = rng.integers(0, chances.size, min(_AT_ONCE, n_rows - start))
        y = (rng.random(which.size) < chances[which]).astype(float)
        tally += [np.bincount(which, weights, chances.size) for weights in (None, y)]
        yield cells[which], y


def _fit(name: str, store: Path, saved: Path) -> None:
    _MODELS[name](memory_limit=MEMORY_LIMIT).fit(store).save(saved)


def _evaluate(saved: Path, store: Path, result: Path) -> None:
    arguments = f"--json --quiet --memory-limit {MEMORY_LIMIT}".split()
    result.write_text(
        CliRunner().invoke(main, ["evaluate", str(saved), str(store), *arguments]).stdout
    )


def _scores(model: br.LogisticRidge, counts: np.ndarray, ones: np.ndarray) -> dict[str, float]:
    chances = np.tile(expit(_cells() @ model.coef_[0] + model.intercept_), 2)
    labels, weights = np.repeat([1, 0], counts.size), np.r_[ones, counts - ones]
    measures = {"log_loss": log_loss, "auc": roc_auc_score}
    return {key: f(labels, chances, sample_weight=weights) for key, f in measures.items()}


def _error(model: br.RidgeCV | br.LogisticRidge, counts: np.ndarray, ones: np.ndarray) -> float:
    """The size of a dense Newton step from the model, over that of the centred targets."""
    design = np.c_[_cells().toarray(), np.ones(counts.size)]
    beta = np.r_[model.coef_.ravel(), model.intercept_]
    means, weights, alpha = design @ beta, counts, getattr(model, "alpha_", 1.0)
    if isinstance(model, br.LogisticRidge):
        means = expit(means)
        weights = counts * means * (1 - means)
    penalties = alpha * (np.arange(beta.size) < beta.size - 1)
    gradient = design.T @ (counts * means - ones) + penalties * beta
    hessian = design.T @ (weights[:, None] * design) + np.diag(penalties)
    spread = ones.sum() * (1 - ones.sum() / counts.sum())
    return float(np.sqrt(gradient @ np.linalg.solve(hessian, gradient) / spread))
