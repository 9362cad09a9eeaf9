"""The one loop under every iterative method: its limit, its progress and its checkpoints."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean

from bigridge.core import progress
from bigridge.core.checkpoint import Checkpoint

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
    cause: str = "rounding"  # if it fell short: "limit", "stalled", "rounding" or "predictions"

    def __post_init__(self) -> None:
        # Every comparison with NaN is false, so it would never count as the worst.
        self.error = math.inf if math.isnan(self.error) else self.error

    def include(self, other: "Outcome") -> None:
        if other.error > self.error:
            self.error, self.cause = other.error, other.cause
        self.iterations = max(self.iterations, other.iterations)
        self.solver = max(self.solver, other.solver, key=("direct", "cg", "rsvd").index)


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

    def watch(self, logs: list[float]) -> None:
        """Given the logarithm of the distance after each step so far."""
        window, left = self.window, self.limit - self.used
        if window and left and len(logs) >= 2 * window and len(logs) % window == 0:
            rate = (fmean(logs[-2 * window : -window]) - fmean(logs[-window:])) / window
            self.has_stalled = logs[-1] > max(0, self.speedup * rate * left)


def iterate(
    distances: Iterator[float],
    iterations: Iterations,
    checkpoint: Checkpoint,
    measure: Callable[[], progress.Measure] | None = None,
) -> bool:
    """Run a method of `linalg`, or one like them. Returns whether it met its stopping rule.

    To resume, the method's state and `iterations` must be kept in the checkpoint or above it.
    """
    logs: list[float] = checkpoint.keep("log distances", list) if iterations.window else []
    first = distance = next(distances)
    fraction = 0.0
    while distance > 1 and not iterations.is_over:
        distance = next(distances)
        iterations.used += 1
        logs.append(math.log(max(distance, 1)))
        iterations.watch(logs)

        # Convergence is roughly linear, so progress is measured in digits gained.
        first = first if math.isfinite(first) else distance
        if 1 < first < math.inf:
            fraction = max(fraction, 1 - logs[-1] / math.log(first))
        fraction = max(fraction, iterations.used / iterations.limit)
        shown = measure() if measure else progress.Measure("error", distance * iterations.tol)
        progress.report(iterations.phase, fraction, f"iteration {iterations.used}", shown)
        checkpoint.offer()
    return not distance > 1
