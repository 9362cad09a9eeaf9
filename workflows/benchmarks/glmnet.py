"""A ridge path against R's glmnet, at glmnet's default accuracy."""

import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from workflows.benchmarks.measuring import Figure, agreement, speedup
from workflows.benchmarks.peers import TOL
from workflows.benchmarks.speed import ALPHAS, Workload, timed_path


def many_penalties(workload: Workload) -> Iterator[Figure | str]:
    if shutil.which("Rscript") is None:
        yield "glmnet is left out, as Rscript is not on the PATH. conda-forge's r-glmnet has both."
        return
    ours, *our_answer = timed_path(workload)
    theirs, version, *their_answer = _glmnet_path(workload)
    yield speedup(f"{ALPHAS.size} penalties", ours, theirs, target=5, peer=f"glmnet {version}")
    excess = _objectives(workload, *their_answer) / _objectives(workload, *our_answer) - 1
    yield agreement("our excess objective", -excess.min(), allowed=TOL)
    yield agreement("its excess objective", excess.max(), allowed=1e-2)


def _glmnet_path(workload: Workload) -> tuple[float, str, np.ndarray, np.ndarray]:
    """Its seconds, without loading or saving, its version, the coefficients and the intercepts."""
    X, y, folder = workload.X.tocsc(), workload.y, workload.folder
    arrays = {
        "indices": X.indices.astype(np.int32),
        "offsets": X.indptr.astype(np.int32),
        "values": X.data,
        "y": y,
        # glmnet averages the loss, scales y to unit variance, and goes from large to small.
        "lambdas": ALPHAS[::-1] * y.std() / y.size,
    }
    for name, array in arrays.items():
        array.tofile(folder / name)
    command = ["Rscript", str(Path(__file__).with_suffix(".R")), str(folder), *map(str, X.shape)]
    seconds, version = subprocess.check_output(command, text=True).split()
    coefs = np.fromfile(folder / "coefs").reshape(ALPHAS.size, -1)
    return float(seconds), version, coefs[::-1], np.fromfile(folder / "intercepts")[::-1]


def _objectives(workload: Workload, coefs: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
    residuals = workload.y[:, None] - intercepts - workload.X @ coefs.T
    return np.sum(residuals**2, axis=0) + ALPHAS * np.sum(coefs**2, axis=1)
