"""The one loop under every iterative method: its limit, its progress and its safe points."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from statistics import fmean

from bigridge.core import progress
from bigridge.core.checkpoint import Work

DEFAULT_MAX_ITER = 10_000
DEFAULT_RANK = 50


@dataclass(frozen=True)
class Settings:
    solver: str = "auto"
    tol: float = 1e-6
    max_iter: int = DEFAULT_MAX_ITER
    seed: int | None = 0
    rank: int = DEFAULT_RANK  # of the randomized SVD
    truncate: bool = False  # use only so many singular vectors, whatever the error
    phase: str = "Fitting"  # what progress reports call the work


@dataclass
class Outcome:
    """How the worst of some solves ended."""

    error: float = 0.0
    iterations: int = 0
    solver: str = "direct"
    cause: str = "rounding"  # of falling short; or "limit", "stalled", "predictions" or "memory"
    shortfall: str = ""  # of memory, if that is the cause

    def __post_init__(self) -> None:
        # Every comparison with NaN is false, so it would never count as the worst.
        self.error = math.inf if math.isnan(self.error) else self.error

    def include(self, other: "Outcome") -> None:
        if other.error > self.error:
            self.error, self.cause = other.error, other.cause
        self.iterations = max(self.iterations, other.iterations)
        self.solver = max(self.solver, other.solver, key=("direct", "cg", "rsvd", "cd").index)


@dataclass
class Iterations:
    """Those that one solve has taken, over all of its methods, and the most that it may."""

    phase: str
    limit: int
    tol: float
    used: int = 0
    # With a window, the rate over that many steps is watched. A method has stalled if it would not
    # finish within the limit even at `speedup` times that rate.
    window: int = 0
    speedup: float = 1.0
    has_stalled: bool = False
    logs: list[float] = field(default_factory=list)  # of the distances in the run in hand
    goal: float = 0.0  # about the error at which that run ends, if it is above `tol`
    first_error: float = math.inf

    @classmethod
    def of_cg(cls, settings: Settings, used: int = 0) -> "Iterations":
        """Conjugate gradients can crawl for long and then speed up, so they get much patience."""
        window = max(250, settings.max_iter // 20)
        return cls(settings.phase, settings.max_iter, settings.tol, used, window, speedup=4)

    @property
    def is_over(self) -> bool:
        return self.has_stalled or self.used >= self.limit

    @property
    def cause(self) -> str:
        return "stalled" if self.has_stalled else "limit" if self.is_over else "rounding"

    def watch(self, distance: float) -> None:
        logs = self.logs
        logs.append(math.log(max(distance, 1)))
        window, left = self.window, self.limit - self.used
        if window and left and len(logs) >= 2 * window and len(logs) % window == 0:
            rate = (fmean(logs[-2 * window : -window]) - fmean(logs[-window:])) / window
            self.has_stalled = logs[-1] > max(0, self.speedup * rate * left)


def iterate(
    distances: Iterator[float],
    iterations: Iterations,
    measure: Callable[[], progress.Measure] | None = None,
) -> Work[bool]:
    """Run a method of `linalg`, or one like them. Returns whether it met its stopping rule."""
    tol = max(iterations.tol, 1e-16)
    unit, distance, fraction = max(iterations.goal, tol), next(distances), 0.0
    while distance > 1 and not iterations.is_over:
        if iterations.first_error == math.inf:
            iterations.first_error = distance * unit
        distance = next(distances)
        iterations.used += 1
        if iterations.window:
            iterations.watch(distance)

        # Convergence is roughly linear, so progress is measured in digits gained.
        if tol < iterations.first_error < math.inf:
            left = math.log(max(distance, 1) * unit / tol) / math.log(iterations.first_error / tol)
            fraction = max(fraction, 1 - left)
        fraction = max(fraction, iterations.used / iterations.limit)
        shown = measure() if measure else progress.Measure("error", distance * unit)
        progress.report(iterations.phase, fraction, f"iteration {iterations.used}", shown)
        yield
    iterations.logs = []
    return not distance > 1
