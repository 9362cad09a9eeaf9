"""REML on PLINK files: against BOLT-LMM and dense algebra, and beyond the memory limit."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from dask.system import CPU_COUNT
from scipy.optimize import minimize_scalar

import bigridge as br
from data_generators import Cohort
from workflows.benchmarks.measuring import (
    MEMORY_LIMIT,
    Figure,
    Usage,
    agreement,
    peak,
    speedup,
    timed,
)

MEDIUM, LARGE = Cohort(10_000, 40_000), Cohort(50_000, 200_000)
SMALL = Cohort(5200, 6000)  # just large enough to get the fewest probes
MOST_PASSES, LEAST_SPEEDUP = 30, 10
_ESTIMATE = r"Estimated \(pseudo-\)heritability: h2g = (\S+)"
_BOLT_TRIALS = 3  # behind its first estimate, whose variance is so a third above the sample's
_SAVES_BEFORE_THE_KILL = 6


def against_bolt(folder: Path, cohort: Cohort = MEDIUM) -> Iterator[Figure | str]:
    """Both start from the same files. bigridge's command also starts Python and saves its model."""
    Cohort(2100, 100).write(small := folder / "small.bed")
    _fit(small)  # This only compiles the kernels.
    cohort.write(bed := folder / "cohort.bed")
    ours, (found, _) = timed(lambda: _fit(bed), repeats=3)
    br.RidgeCV().fit(small)
    imported, _ = timed(lambda: br.RidgeCV().fit(bed), repeats=3)
    passes = found["passes"]
    yield Figure("Passes of REML", str(passes), f"≤ {MOST_PASSES}", passes <= MOST_PASSES)
    yield _near_the_truth(found, cohort)
    if shutil.which("bolt") is None:
        yield "BOLT-LMM is not installed. Debian has it as bolt-lmm."
        return
    # Its own threads and those of its BLAS can get in each other's way.
    settings = dict.fromkeys([(CPU_COUNT, CPU_COUNT), (CPU_COUNT, 1), (1, CPU_COUNT)])
    trials = {x: timed(partial(_bolt, bed, *x, r"iter (3):"))[0] for x in settings}
    for (threads, in_blas), seconds in trials.items():
        yield f"BOLT-LMM, {threads} threads and {in_blas} of BLAS: 3 iterations in {seconds:.1f} s"
    theirs, estimate = timed(lambda: _bolt(bed, *min(trials, key=trials.__getitem__), _ESTIMATE))
    yield speedup("REML, as a command", ours, theirs, LEAST_SPEEDUP, "BOLT-LMM")
    yield speedup("  in a running Python", imported, theirs, LEAST_SPEEDUP, "BOLT-LMM")
    allowed = 3 * found["heritability_se"] / _BOLT_TRIALS**0.5
    yield agreement("off BOLT-LMM's", abs(found["heritability"] - estimate), round(allowed, 3))


def against_dense(folder: Path, cohort: Cohort = SMALL, seeds: int = 40) -> Iterator[Figure | str]:
    """The genotypes and the trait stay the same, and each seed draws other probes."""
    cohort.write(bed := folder / "cohort.bed")
    data = br.open_plink(bed)
    exact = _dense_heritability(cohort, np.loadtxt(bed.with_suffix(".fam"), usecols=5))
    models = (br.RidgeCV(solver="cg", random_state=seed).fit(data) for seed in range(seeds))
    misses, errors = np.array([(x.heritability_ - exact, x.heritability_se_) for x in models]).T
    yield f"Dense REML gives {exact:.4f}, and the stated error is {errors.mean():.4f}."
    yield f"{seeds} seeds are off it by {misses.mean():+.4f} ± {misses.std(ddof=1):.4f}."
    yield agreement("largest miss, in stated errors", np.max(np.abs(misses) / errors), 1)


def _dense_heritability(cohort: Cohort, y: np.ndarray) -> float:
    """By NumPy on the generator's own genotypes, standardised so that K's mean diagonal is 1."""
    X = np.vstack([copies for _, copies in cohort.blocks()]).astype(float)
    X -= X.mean(axis=1, keepdims=True)
    X /= X.std(axis=1, keepdims=True) * len(X) ** 0.5
    values, vectors = np.linalg.eigh(X.T @ X - 1 / y.size)  # The intercept's value is then first.
    values, squares = values[1:], (y @ vectors)[1:] ** 2

    def deviance(heritability: float) -> float:
        variances = heritability * values + 1 - heritability
        return float(values.size * np.log(np.sum(squares / variances)) + np.log(variances).sum())

    return float(minimize_scalar(deviance, bounds=(0, 1), options={"xatol": 1e-7}).x)


def beyond_memory(folder: Path, cohort: Cohort = LARGE) -> Iterator[Figure | str]:
    """The command is killed during its Lanczos run, and then given again."""
    cohort.write(bed := folder / "large.bed")
    checkpoint = folder / "checkpoint"
    flags = "--memory-limit", str(MEMORY_LIMIT), "--checkpoint", str(checkpoint)
    started, process = time.perf_counter(), _start(bed, *flags)
    while _saves(checkpoint) < _SAVES_BEFORE_THE_KILL and _is_running(process):
        time.sleep(0.01)
    os.kill(process.pid, signal.SIGKILL)
    yield peak("REML, until a kill", _usage(process, started), MEMORY_LIMIT)
    found, usage = _fit(bed, *flags)
    yield peak("  and resumed", usage, MEMORY_LIMIT)
    passes, steps = found["passes"], found["iterations"]
    # A fit that starts afresh takes five passes beside its iterations.
    yield Figure("  passes, resumed", str(passes), f"< {steps + 5}", passes < steps + 5, True)
    yield _near_the_truth(found, cohort)
    yield agreement("fresh residual", _residual(bed, cohort), 1e-5)


def _near_the_truth(found: dict[str, Any], cohort: Cohort) -> Figure:
    estimate, error = found["heritability"], found["heritability_se"]
    is_near = abs(estimate - cohort.heritability) < 3 * error
    measured = f"{estimate:.3f} ± {error:.3f}"
    return Figure("  heritability", measured, f"{cohort.heritability:g}", is_near, is_answer=True)


def _residual(bed: Path, cohort: Cohort) -> float:
    """Of ridge's equations, xⱼᵀr = α var(xⱼ) βⱼ, by NumPy on the generator's own genotypes."""
    model = br.load_model(bed.with_suffix(".zarr"))
    residuals = np.loadtxt(bed.with_suffix(".fam"), usecols=5) - model.intercept_
    for span, copies in cohort.blocks():
        residuals -= np.einsum("v,vp->p", model.coef_[span], copies)
    span, copies = next(cohort.blocks())
    expected = model.alpha_ * copies.var(axis=1) * model.coef_[span]
    return float(np.linalg.norm(copies @ residuals - expected) / np.linalg.norm(expected))


def _start(bed: Path, *flags: str) -> subprocess.Popen[str]:
    command = ["fit", str(bed), "--out", str(bed.with_suffix(".zarr")), "--overwrite", "--json"]
    return subprocess.Popen(
        [sys.executable, "-m", "bigridge", *command, *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )


def _saves(checkpoint: Path) -> int:
    return max((int(x.name) for x in checkpoint.glob("*/*") if x.name.isdecimal()), default=0)


def _is_running(process: subprocess.Popen[str]) -> bool:
    """Unlike `poll`, it leaves an ended process for `_usage` to measure."""
    return os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None


def _usage(process: subprocess.Popen[str], started: float) -> Usage:
    """Linux counts this process's own peak too, so the figure can only be too high."""
    _, process.returncode, used = os.wait4(process.pid, 0)
    return Usage(time.perf_counter() - started, 1024 * used.ru_maxrss)


def _fit(bed: Path, *flags: str) -> tuple[dict[str, Any], Usage]:
    started = time.perf_counter()
    with _start(bed, *flags) as process:
        assert process.stdout is not None
        output, usage = process.stdout.read(), _usage(process, started)
    if process.returncode:
        raise RuntimeError(f"bigridge fit failed: {output}")
    return json.loads(output), usage


def _bolt(bed: Path, threads: int, blas_threads: int, until: str) -> float:
    """The number in the first line of its log that matches. It is then stopped."""
    options = f"--bfile={bed.with_suffix('')}", "--reml", "--phenoUseFam", f"--numThreads={threads}"
    with subprocess.Popen(
        ["stdbuf", "-oL", "bolt", *options],
        env=os.environ | {"OPENBLAS_NUM_THREADS": str(blas_threads)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            for line in process.stdout or ():
                if match := re.search(until, line):
                    return float(match[1])
        finally:
            process.kill()
    raise RuntimeError(f"BOLT-LMM ended without a line that matches {until}.")
