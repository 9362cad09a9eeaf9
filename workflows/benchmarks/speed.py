"""Bigridge from a store against scikit-learn in memory, with their answers compared."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn import linear_model
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import bigridge as br
from workflows.benchmarks.measuring import Figure, Result, agreement, speedup, timed

TOL = 1e-6
ALPHAS = np.geomspace(0.1, 1000, 20)
METHOD = (
    "Times are medians, taken after one untimed run of bigridge that compiles its kernels and\n"
    "leaves its files in the system's cache. They include opening the store and getting the\n"
    "coefficients. Peers have the matrix in memory, and run once where they take minutes.\n"
    "Peak memory is that of a fresh process, as the system reports it."
)


class Workload(NamedTuple):
    X: sp.csr_array
    y: np.ndarray
    folder: Path
    repeats: int

    def stored(self) -> Path:
        path = self.folder / "workload.zarr"
        if not path.exists():
            br.to_zarr(path, self.X, self.y)
        return path

    def timed_warm(self, work: Callable[[], Result]) -> tuple[float, Result]:
        work()
        return timed(work, self.repeats)

    def reference(self, alpha: float) -> linear_model.Ridge:
        return linear_model.Ridge(alpha, solver="sparse_cg", tol=TOL).fit(self.X, self.y)

    def distance(self, reference: linear_model.Ridge, coef: np.ndarray, intercept: float) -> float:
        """Between two fits, in the objective's own norm, over ‖y − ȳ‖: the scale of `tol`."""
        step = coef - reference.coef_
        fitted = self.X @ step + intercept - reference.intercept_
        squared = fitted @ fitted + reference.alpha * (step @ step)
        return float(np.sqrt(squared) / np.linalg.norm(self.y - self.y.mean()))


def one_fit(workload: Workload) -> Iterator[Figure]:
    store = workload.stored()

    def fit() -> tuple[np.ndarray, float]:
        model = br.Ridge(1.0, tol=TOL).fit(br.open_zarr(store))
        return model.coef_, float(model.intercept_)

    ours, answer = workload.timed_warm(fit)
    theirs, reference = timed(partial(workload.reference, 1.0), workload.repeats)
    yield speedup("One fit", ours, theirs, target=4)
    yield agreement("distance", workload.distance(reference, *answer), allowed=10 * TOL)


def from_memory(workload: Workload) -> Iterator[Figure]:
    ours, theirs, distance = _both_from_memory(workload)
    yield speedup("One fit, from SciPy", ours, theirs, target=2)
    yield distance


def small_fit(workload: Workload) -> Iterator[Figure]:
    ours, theirs, distance = _both_from_memory(workload._replace(repeats=10 * workload.repeats))
    measured = f"{ours / theirs:.2f}× ({1e3 * ours:.1f} ms, scikit-learn {1e3 * theirs:.1f} ms)"
    yield Figure("A small fit's time", measured, "≤ 3×", ours <= 3 * theirs)
    yield distance


def _both_from_memory(workload: Workload) -> tuple[float, float, Figure]:
    ours, model = workload.timed_warm(lambda: br.Ridge(1.0, tol=TOL).fit(workload.X, workload.y))
    theirs, reference = timed(partial(workload.reference, 1.0), workload.repeats)
    distance = workload.distance(reference, model.coef_, float(model.intercept_))
    return ours, theirs, agreement("distance", distance, allowed=10 * TOL)


def timed_path(workload: Workload) -> tuple[float, np.ndarray, np.ndarray]:
    """The seconds, the coefficients and the intercepts."""
    store = workload.stored()

    def fit() -> tuple[np.ndarray, np.ndarray]:
        path = br.ridge_path(br.open_zarr(store), alphas=ALPHAS, tol=TOL)
        return path.coefs, path.intercepts

    seconds, answers = workload.timed_warm(fit)
    return seconds, *answers


def many_penalties(workload: Workload) -> Iterator[Figure]:
    ours, *answers = timed_path(workload)
    theirs, references = timed(lambda: [workload.reference(alpha) for alpha in ALPHAS])
    yield speedup(f"{ALPHAS.size} penalties", ours, theirs, target=25)
    distances = list(map(workload.distance, references, *answers))
    yield agreement("largest distance", np.max(distances), allowed=10 * TOL)


def conversion(workload: Workload) -> Iterator[Figure]:
    source = workload.folder / "workload.svm"
    dump_svmlight_file(workload.X, workload.y, str(source))
    stores = (workload.folder / f"converted-{number}.zarr" for number in count())

    ours, data = workload.timed_warm(lambda: br.convert(source, next(stores)))
    theirs, (X, y) = timed(partial(load_svmlight_file, source), workload.repeats)
    yield speedup("svmlight conversion", ours, theirs, target=3)
    different = np.inf
    if data.shape == X.shape:
        different = (data.to_scipy() != X).nnz + np.count_nonzero(data.y != y)
    yield agreement("values that differ", different, allowed=0)
