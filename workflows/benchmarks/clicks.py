"""Recommending from clicks: against the package `implicit`, and on 100 million clicks."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

import bigridge as br
from workflows.benchmarks import workloads
from workflows.benchmarks.measuring import Figure, agreement, in_fresh_process, peak, speedup, timed

RANK, SWEEPS, ALPHA, CONFIDENCE, TOP = 64, 15, 30.0, 40.0, 20
MEMORY_LIMIT = 2 * 10**9
_ROWS_A_BLOCK = 10_000


def against_implicit(
    folder: Path, clicks: sp.csr_array | None = None, held_out: Any = None, repeats: int = 3
) -> Iterator[Figure | str]:
    """The peer starts from memory, and bigridge from a store."""
    from implicit.cpu.als import (  # type: ignore[import-untyped, import-not-found, unused-ignore]
        AlternatingLeastSquares,
    )

    if clicks is None:
        clicks, held_out = _split(workloads.clicks(30_000, 41_000, 35))
    store, rows = br.to_zarr(folder / "clicks.zarr", clicks), np.arange(clicks.shape[0])
    model = br.ImplicitALS(RANK, alpha=ALPHA, confidence=CONFIDENCE, tol=0, max_iter=SWEEPS)
    model.fit(store).recommend([0])  # compiles the kernels
    fit, _ = timed(partial(model.fit, store), repeats)
    ranking, table = timed(partial(model.recommend, k=TOP), repeats)

    # Its confidence is alpha·x, where ours is 1 + confidence·x.
    settings = {"regularization": ALPHA, "alpha": 1 + CONFIDENCE, "iterations": SWEEPS}
    matrix = sp.csr_matrix(clicks)

    def their_fit() -> Any:
        peer = AlternatingLeastSquares(RANK, **settings, random_state=0)
        peer.fit(matrix, show_progress=False)
        return peer

    with threadpool_limits(1, "blas"):  # as it asks
        their_seconds, peer = timed(their_fit, repeats)
        rankings = [timed(partial(peer.recommend, rows, matrix, N=TOP), repeats)]
    rankings.append(timed(partial(peer.recommend, rows, matrix, N=TOP), repeats))
    yield speedup("Implicit ALS", fit, their_seconds, target=2, peer="implicit")
    quickest = min(seconds for seconds, _ in rankings)
    yield speedup(f"Top {TOP} for all rows", ranking, quickest, target=1, peer="implicit")
    ours = recall(table["column"].to_numpy().reshape(-1, TOP), held_out)
    theirs = recall(rankings[0][1][0], held_out)
    yield f"  recall at {TOP} is {ours:.4f}, and implicit's {theirs:.4f}"
    objective = _objective(clicks, model.row_factors_, model.column_factors_)
    excess = objective / _objective(clicks, peer.user_factors, peer.item_factors) - 1
    yield agreement("excess objective", excess, allowed=1e-3)


def _objective(clicks: sp.csr_array, A: np.ndarray, B: np.ndarray) -> float:
    """As if every cell were empty, and then corrected at the clicks."""
    (i, j), A, B = clicks.nonzero(), A.astype(float), B.astype(float)
    scores = np.einsum("kr,kr->k", A[i], B[j])
    at_clicks = np.sum((1 + CONFIDENCE) * (1 - scores) ** 2 - scores**2)
    return float(np.sum(A.T @ A * (B.T @ B)) + at_clicks + ALPHA * (np.sum(A**2) + np.sum(B**2)))


def recall(top: np.ndarray, held_out: sp.csr_array) -> float:
    wanted = np.split(held_out.indices, held_out.indptr[1:-1])
    return float(
        np.mean([np.isin(x, row).mean() for x, row in zip(wanted, top, strict=True) if x.size])
    )


def _split(clicks: sp.csr_array) -> tuple[sp.csr_array, sp.csr_array]:
    kept = clicks.copy()
    kept.data[np.random.default_rng(0).random(kept.nnz) < 0.2] = 0
    kept.eliminate_zeros()
    return kept, clicks - kept


def at_scale(
    folder: Path, n_rows: int = 1_000_000, n_columns: int = 50_000, per_row: int = 115
) -> Iterator[Figure | str]:
    """The last rows are not in the fit. They are ranked for from a part of their clicks."""
    starts = range(0, n_rows, _ROWS_A_BLOCK)
    sizes = (min(_ROWS_A_BLOCK, n_rows - start) for start in starts)
    blocks = (workloads.clicks(n, n_columns, per_row, seed) for seed, n in enumerate(sizes, 1))
    yield f"  {br.to_zarr(store := folder / 'clicks.zarr', blocks).nnz:,} clicks"
    history, held_out = _split(workloads.clicks(500, n_columns, per_row))
    popularity = np.tile(np.bincount(history.indices, minlength=n_columns), (500, 1))
    popularity[history.nonzero()] = -1
    popular = recall(np.argsort(-popularity)[:, :TOP], held_out)
    als = br.ImplicitALS(alpha=100, confidence=10, tol=0, max_iter=4)
    for model in (als, br.EASE(1000)):
        name = type(model).__name__
        usage = in_fresh_process(partial(_fit, model, store, saved := folder / name))
        yield peak(name, usage, MEMORY_LIMIT)
        table = br.load_model(saved).recommend(history=history, k=TOP)
        found = recall(table["column"].to_numpy().reshape(-1, TOP), held_out)
        target = f"> {popular:.4f}"
        yield Figure("  new rows' recall", f"{found:.4f}", target, found > popular, is_answer=True)


def _fit(model: Any, store: Path, saved: Path) -> None:
    model.set_params(memory_limit=MEMORY_LIMIT).fit(store).save(saved)
    model.recommend(np.arange(min(100_000, model.row_ids_.size)), TOP)
