"""Completion of the `ratings` workload: against cmfrec at the same settings, and with defaults."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import dask.config
import numpy as np
import scipy.sparse as sp

import bigridge as br
from workflows.benchmarks import workloads
from workflows.benchmarks.measuring import Figure, timed

RANK, SWEEPS, THREADS = 50, 10, 2
# On factors and biases alike, not scaled by counts, and near the best such penalty here. A weaker
# one overfits, and so rewards whichever solver is further from the minimum after ten sweeps.
ALPHA = 27.0


class _Split(NamedTuple):
    train: sp.coo_array
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def rmse(self, model: Any) -> float:
        errors = model.predict(self.rows, self.columns) - self.values
        return float(np.sqrt(np.mean(errors**2, dtype=np.float64)))


def _tenth_held_out() -> _Split:
    rows, columns, values = workloads.ratings()
    test, train = slice(values.size // 10), slice(values.size // 10, None)  # they come shuffled
    shape = rows.max() + 1, columns.max() + 1
    matrix = sp.coo_array((values[train], (rows[train], columns[train])), shape)
    return _Split(matrix, rows[test], columns[test], values[test])


def against_cmfrec(repeats: int) -> Iterator[Figure]:
    """Both start from the same shuffled triplets in memory, so both times include sorting them."""
    from cmfrec import CMF  # type: ignore[import-untyped, import-not-found, unused-ignore]

    split = _tenth_held_out()
    ours = br.MatrixCompletion(
        RANK, alpha=ALPHA, count_power=0, bias_alpha=ALPHA, tol=0, max_iter=SWEEPS
    )
    theirs = CMF(
        k=RANK,
        lambda_=ALPHA,
        niter=SWEEPS,
        nthreads=THREADS,
        use_cg=True,
        use_float=True,
        finalize_chol=False,  # or its last sweep would be a slower, exact one
        precompute_for_predictions=False,
        verbose=False,
    )
    with dask.config.set(num_workers=THREADS):
        ours.fit(split.train)  # compiles the kernels
        our_seconds, _ = timed(lambda: ours.fit(split.train), repeats)
    their_seconds, _ = timed(lambda: theirs.fit(sp.coo_matrix(split.train)), repeats)

    ratio = their_seconds / our_seconds
    measured = f"{ratio:.1f}× ({our_seconds:.2f} s, cmfrec {their_seconds:.2f} s)"
    yield Figure("Completion", measured, "≥ 3×", ratio >= 3)
    error, allowed = split.rmse(ours), split.rmse(theirs) + 0.002
    measured = f"{error:.4f} (cmfrec {split.rmse(theirs):.4f})"
    yield Figure("  test RMSE", measured, f"≤ {allowed:.4f}", error <= allowed, is_answer=True)


def with_defaults() -> Iterator[Figure]:
    split = _tenth_held_out()
    seconds, model = timed(lambda: br.MatrixCompletion().fit(split.train))
    error = split.rmse(model)
    measured = f"RMSE {error:.4f} ({len(model.history_)} sweeps, {seconds:.1f} s)"
    yield Figure("Completion, defaults", measured, "≤ 0.765", error <= 0.765, is_answer=True)
