"""The one loop under every iterative solver: stopping, progress and checkpoints.

A solver is a state, which holds nothing but arrays, and a step that advances it. For the loop to
resume, its state and its allowance must be `remembered`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from bigridge.core import checkpoint, progress

State = TypeVar("State", contravariant=True)


class Method(Protocol[State]):
    def step(self, state: State) -> None:
        """Advance the state in place."""

    def distance(self, state: State) -> float:
        """By what factor the worst lane is short of its goal. At 1 or below, all are done."""


@checkpoint.record
@dataclass
class Allowance:
    """The steps that one solve may take, over all of its methods, to reach an error of `tol`."""

    phase: str
    limit: int
    tol: float
    used: int = 0

    @property
    def is_spent(self) -> bool:
        return self.used >= self.limit


def iterate(
    method: Method[State],
    state: State,
    allowance: Allowance,
    measure: Callable[[State], progress.Measure] | None = None,
) -> None:
    """Step until the method is done or the allowance is spent."""
    first = distance = method.distance(state)
    fraction = 0.0
    while distance > 1 and not allowance.is_spent:
        method.step(state)
        allowance.used += 1
        distance = method.distance(state)
        # Convergence is roughly linear, so progress is measured in digits gained.
        first = first if math.isfinite(first) else distance
        if 1 < first < math.inf:
            fraction = max(fraction, 1 - math.log(max(distance, 1)) / math.log(first))
        shown = measure(state) if measure else progress.Measure("error", distance * allowance.tol)
        fraction = max(fraction, allowance.used / allowance.limit)
        progress.report(allowance.phase, fraction, f"iteration {allowance.used}", shown)
        checkpoint.safe_point()
