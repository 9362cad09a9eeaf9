"""`fit_path`, the driver of every linear model: it works through systems, a batch at a time.

A solver plans the systems that it can take, and leaves the others to the next one. A driver is a
generator over plain state, and yields wherever that state is fit to be saved.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from bigridge.core import progress
from bigridge.core.checkpoint import Work
from bigridge.fitting.iteration import Outcome
from bigridge.fitting.linear.newton import Judge, Receive
from bigridge.fitting.linear.systems import Solutions, Systems
from bigridge.fitting.plan import Plan


@dataclass
class Path:
    """The state of `fit_path`."""

    systems: Systems
    starts: list[Solutions] = field(default_factory=list)  # a system begins at the nearest
    found: list[Solutions] = field(default_factory=list)
    outcome: Outcome = field(default_factory=Outcome)
    is_solved: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    solvers_done: int = 0
    plans: list[Plan] | None = None  # with the batches that are left
    in_hand: Any = None  # the solver's state, for the first of those
    shortfall: str = ""  # why weak penalties were given up, if they were

    def __post_init__(self) -> None:
        if self.is_solved.size == 0:
            self.is_solved = np.zeros(len(self.systems), bool)


class Solver(Protocol):
    def plan(self, systems: Systems, saved: list[Plan] | None) -> list[Plan]:
        """The `saved` plans themselves, if they still fit in memory.

        Under new plans the batch in hand starts again, and finished systems are kept.
        """

    def solve(self, plan: Plan, path: Path, receive: Receive, judge: Judge | None) -> Work[None]:
        """Of the plan's first batch."""


# Makes use of some solutions, and returns any that are to stay in `found`.
Keep = Callable[[Solutions], Solutions | None]


def fit_path(
    solvers: list[Solver], path: Path, keep: Keep | None = None, judge: Judge | None = None
) -> Work[None]:
    """With a `judge`, systems end as soon as their held-out losses are known well enough."""

    def receive(solutions: Solutions, outcome: Outcome) -> None:
        path.is_solved[solutions.systems.index] = True
        path.outcome.include(outcome)
        if kept := solutions if keep is None else keep(solutions):
            path.found.append(kept)

    for solver in solvers[path.solvers_done :]:
        if path.is_solved.all():
            break
        plans = solver.plan(path.systems[~path.is_solved], path.plans)
        if plans is not path.plans:
            path.plans, path.in_hand = plans, None
        while plans:
            progress.explain(plans[0])
            while plans[0].batches:
                yield from solver.solve(plans[0], path, receive, judge)
                del plans[0].batches[0]
                path.in_hand = None
                if plans[0].batches:
                    yield
            del plans[0]
        path.plans, path.solvers_done = None, path.solvers_done + 1
    path.plans, path.in_hand, path.starts = None, None, []
