"""Clocks, peak memory, and the figures that they give."""

import multiprocessing
import platform
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, TypeVar

from dask.system import CPU_COUNT
from distributed import system

import bigridge

Result = TypeVar("Result")

MEMORY_LIMIT = 10**9
_PACKAGES = ("numpy", "scipy", "scikit-learn", "numba", "dask", "zarr")


@dataclass(frozen=True)
class Figure:
    """A measurement beside its target."""

    name: str
    measured: str
    target: str
    met: bool
    is_answer: bool = False  # a miss then means a wrong result, and not just a slow one

    def __str__(self) -> str:
        verdict = "met" if self.met else "WRONG" if self.is_answer else "MISSED"
        return f"{self.name:<22}{self.measured:<44}target {self.target:<14}{verdict}"


def speedup(
    name: str, ours: float, theirs: float, target: float, peer: str = "scikit-learn"
) -> Figure:
    measured = f"{theirs / ours:.1f}× ({ours:.2f} s, {peer} {theirs:.2f} s)"
    return Figure(name, measured, f"≥ {target:g}×", theirs / ours >= target)


def agreement(name: str, error: float, allowed: float) -> Figure:
    return Figure(f"  {name}", f"{error:.2g}", f"≤ {allowed:g}", error <= allowed, is_answer=True)


def timed(work: Callable[[], Result], repeats: int = 1) -> tuple[float, Result]:
    """The median time in seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int
    cpu_seconds: float = 0.0  # of all threads


def peak(name: str, usage: Usage, limit: int) -> Figure:
    measured = f"peak {usage.peak_bytes / 1e6:.0f} MB ({usage.seconds:.0f} s)"
    return Figure(name, measured, f"< {limit // 10**6} MB", usage.peak_bytes < limit)


def in_fresh_process(work: Callable[[], object]) -> Usage:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_usage_of, work).result()


def _usage_of(work: Callable[[], object]) -> Usage:
    before = time.process_time()
    return Usage(timed(work)[0], peak_resident_bytes(), time.process_time() - before)


def peak_resident_bytes() -> int:
    if sys.platform == "linux":
        # There ru_maxrss carries a parent's peak across fork and exec. VmHWM starts afresh.
        return 1024 * int(_proc_field("self/status", "VmHWM").split()[0])
    else:
        import resource

        scale = 1 if sys.platform == "darwin" else 1024
        return scale * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _proc_field(file: str, name: str) -> str:
    lines = Path("/proc", file).read_text().splitlines() if sys.platform == "linux" else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), "")


def describe_machine() -> str:
    processor = _proc_field("cpuinfo", "model name") or platform.machine()
    memory = system.MEMORY_LIMIT / 1e9
    found = {"bigridge": bigridge.__version__} | {name: version(name) for name in _PACKAGES}
    versions = ", ".join(f"{name} {number}" for name, number in found.items())
    return (
        f"{processor}, {CPU_COUNT} cores, {memory:.0f} GB, {platform.system()}\n"
        f"Python {platform.python_version()}, {versions}"
    )
