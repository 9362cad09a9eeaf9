"""Completion of the `ratings` workload: against cmfrec and libmf, and with defaults."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import dask.config
import numpy as np
import scipy.sparse as sp

import bigridge as br
from workflows.benchmarks import workloads
from workflows.benchmarks.measuring import Figure, speedup, timed

RANK, SWEEPS, THREADS = 50, 10, 2
ALPHA = 0.08  # times the count of each row or column
# The quickest to that error, of those tried. A larger step diverges.
LIBMF = {"lambda_p2": 0.02, "lambda_q2": 0.02, "lambda_p1": 0, "lambda_q1": 0, "eta": 0.15}
MOST_ROUNDS = 20  # sweeps, or epochs


class _Split(NamedTuple):
    train: sp.coo_array
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def rmse(self, model: Any) -> float:
        return self.rmse_of(model.predict(self.rows, self.columns))

    def rmse_of(self, predictions: np.ndarray) -> float:
        """bigridge keeps its predictions within the ratings' range, so the peers' are too."""
        errors = predictions.clip(self.train.data.min(), self.train.data.max()) - self.values
        return float(np.sqrt(np.mean(errors**2, dtype=np.float64)))


def _tenth_held_out() -> _Split:
    rows, columns, values = workloads.ratings()
    test, train = slice(values.size // 10), slice(values.size // 10, None)  # they come shuffled
    shape = rows.max() + 1, columns.max() + 1
    matrix = sp.coo_array((values[train], (rows[train], columns[train])), shape)
    return _Split(matrix, rows[test], columns[test], values[test])


def against_peers(folder: Path, repeats: int) -> Iterator[Figure | str]:
    """Peers start from triplets in memory, and bigridge from a store."""
    split = _tenth_held_out()
    store = br.to_zarr(folder / "ratings.zarr", split.train)
    _bigridge(split, store, 1, 1)  # compiles the kernels
    ours, error = _bigridge(split, store, repeats, SWEEPS)
    theirs, their_error = _cmfrec(split, repeats)
    yield speedup("Completion", ours, theirs, target=6, peer="cmfrec")
    measured, allowed = f"{error:.4f} (cmfrec {their_error:.4f})", their_error + 0.002
    yield Figure("  test RMSE", measured, f"≤ {allowed:.4f}", error <= allowed, is_answer=True)

    if find_spec("libmf") is None:
        yield "libmf is left out, as it is not installed."
        return
    sweeps, ours, error = _until(allowed, partial(_bigridge, split, store), repeats)
    epochs, theirs, their_error = _until(allowed, partial(_libmf, split), repeats)
    yield speedup("Until that RMSE", ours, theirs, target=1.2, peer="libmf")
    measured = f"{error:.4f}, {sweeps} sweeps (libmf {their_error:.4f}, {epochs} epochs)"
    yield Figure("  test RMSE", measured, f"≤ {allowed:.4f}", error <= allowed, is_answer=True)


def _until(
    allowed: float, fit: Callable[[int, int], tuple[float, float]], repeats: int
) -> tuple[int, float, float]:
    """The fewest rounds that reach an error, their seconds, and the test RMSE."""
    enough = (n for n in range(1, MOST_ROUNDS) if fit(1, n)[1] <= allowed)
    return (rounds := next(enough, MOST_ROUNDS)), *fit(repeats, rounds)


def _bigridge(split: _Split, store: Any, repeats: int, sweeps: int) -> tuple[float, float]:
    """The seconds and the test RMSE."""
    model = br.MatrixCompletion(RANK, alpha=ALPHA, count_power=1, tol=0, max_iter=sweeps)
    with dask.config.set(num_workers=THREADS):
        seconds, _ = timed(partial(model.fit, store), repeats)
    return seconds, split.rmse(model)


def _cmfrec(split: _Split, repeats: int) -> tuple[float, float]:
    from cmfrec import CMF  # type: ignore[import-untyped, import-not-found, unused-ignore]

    model = CMF(
        k=RANK,
        lambda_=ALPHA,
        scale_lam=True,
        niter=SWEEPS,
        nthreads=THREADS,
        use_cg=True,
        use_float=True,
        finalize_chol=False,  # or its last sweep would be a slower, exact one
        precompute_for_predictions=False,
        verbose=False,
    )
    seconds, _ = timed(partial(model.fit, sp.coo_matrix(split.train)), repeats)
    return seconds, split.rmse(model)


def _libmf(split: _Split, repeats: int, epochs: int) -> tuple[float, float]:
    from libmf import mf  # type: ignore[import-untyped, import-not-found, unused-ignore]

    model = mf.MF(k=RANK, nr_threads=THREADS, nr_bins=20, nr_iters=epochs, quiet=True, **LIBMF)
    triplets = np.column_stack([*split.train.coords, split.train.data]).astype(np.float32)
    seconds, _ = timed(partial(model.fit, triplets), repeats)
    rows, columns = model.p_factors()[split.rows], model.q_factors()[split.columns]
    # An id that it did not see has NaN for its factors.
    predictions = np.nan_to_num(np.einsum("ik,ik->i", rows, columns), nan=split.train.data.mean())
    return seconds, split.rmse_of(predictions)


def with_defaults() -> Iterator[Figure]:
    split = _tenth_held_out()
    seconds, model = timed(lambda: br.MatrixCompletion().fit(split.train))
    error = split.rmse(model)
    measured = f"RMSE {error:.4f} ({len(model.history_)} sweeps, {seconds:.1f} s)"
    yield Figure("Completion, defaults", measured, "≤ 0.765", error <= 0.765, is_answer=True)
