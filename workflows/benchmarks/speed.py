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
from workflows.benchmarks.peers import TOL, Setting

ALPHAS = np.geomspace(0.1, 1000, 20)
METHOD = (
    "Times are medians, taken after one untimed run of bigridge that compiles its kernels and\n"
    "leaves its files in the system's cache. They include opening the store and getting the\n"
    "coefficients. Peers have the matrix in memory, in their best layout, and run once if slow.\n"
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

    def peer(self, setting: Setting | None = None) -> Callable[..., linear_model.Ridge]:
        """From a penalty to scikit-learn's fit, by default at its best."""
        setting = setting or Setting.best_for(self.X)
        return partial(setting.fit, setting.prepare(self.X), self.y)

    def distance(self, reference: linear_model.Ridge, coef: np.ndarray, intercept: float) -> float:
        """Between two fits, in the objective's own norm, over ‖y − ȳ‖: the scale of `tol`."""
        step = coef - reference.coef_
        fitted = self.X @ step + intercept - reference.intercept_
        squared = fitted @ fitted + reference.alpha * (step @ step)
        return float(np.sqrt(squared) / np.linalg.norm(self.y - self.y.mean()))


def peer_settings(workload: Workload) -> Iterator[str]:
    """A setting is out if its answer is not within `tol` of a far more exact one."""
    best, exact = Setting.best_for(workload.X), workload.peer()(1.0, tol=1e-11)
    for setting in (best, *best.rivals()):
        seconds, fit = timed(partial(workload.peer(setting), 1.0), workload.repeats)
        distance = workload.distance(exact, fit.coef_, fit.intercept_)
        yield f"{setting!s:<44}{seconds:<8.3g}s  distance {distance:.1e}" + ", out" * (
            distance > TOL
        )


def one_fit(workload: Workload) -> Iterator[Figure | str]:
    yield from _against(
        timed(partial(workload.peer(), 1.0), workload.repeats), workload, target=4.5
    )


def raw_counts(workload: Workload) -> Iterator[Figure | str]:
    """Here the peer's faster layout depends on the size, so it runs once in each."""
    runs = [timed(partial(workload.peer(Setting(layout)), 1.0)) for layout in ("csc", "csr")]
    yield f"scikit-learn takes {runs[0][0]:.1f} s on CSC, and {runs[1][0]:.1f} s on CSR"
    yield from _against(min(runs, key=lambda run: run[0]), workload, target=10)


def _against(
    run: tuple[float, linear_model.Ridge], workload: Workload, target: float
) -> Iterator[Figure | str]:
    store, (theirs, reference) = workload.stored(), run
    ours, model = workload.timed_warm(lambda: br.Ridge(1.0, tol=TOL).fit(store))
    yield speedup("One fit", ours, theirs, target)
    yield f"  {model.convergence_.passes} passes"
    distance = workload.distance(reference, model.coef_, float(model.intercept_))
    yield agreement("distance", distance, allowed=10 * TOL)


def from_memory(workload: Workload) -> Iterator[Figure]:
    ours, theirs, distance = _both_from_memory(workload)
    yield speedup("One fit, from SciPy", ours, theirs, target=2)
    yield distance


def small_fit(workload: Workload) -> Iterator[Figure]:
    ours, theirs, distance = _both_from_memory(workload._replace(repeats=10 * workload.repeats))
    measured = f"{theirs / ours:.2f}× ({1e3 * ours:.1f} ms, scikit-learn {1e3 * theirs:.1f} ms)"
    yield Figure("A small fit", measured, "≥ 1×", ours <= theirs)
    yield distance


def _both_from_memory(workload: Workload) -> tuple[float, float, Figure]:
    X = Setting.best_for(workload.X).prepare(workload.X)
    ours, model = workload.timed_warm(lambda: br.Ridge(1.0, tol=TOL).fit(X, workload.y))
    theirs, reference = timed(partial(workload.peer(), 1.0), workload.repeats)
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
    peer = workload.peer()
    theirs, references = timed(lambda: [peer(alpha) for alpha in ALPHAS])
    yield speedup(f"{ALPHAS.size} penalties", ours, theirs, target=22)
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
