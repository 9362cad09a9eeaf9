"""What the two kernel solvers share. They serve `fit_path`, as the linear solvers do."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from bigridge.core.block import Axis
from bigridge.core.checkpoint import Work
from bigridge.engine.engine import Engine
from bigridge.engine.sources import Source
from bigridge.engine.temporary import readable_along
from bigridge.fitting.iteration import Outcome, Settings
from bigridge.fitting.kernel import workspace
from bigridge.fitting.linear.forms import LeastSquares
from bigridge.fitting.linear.inner import Krylov
from bigridge.fitting.linear.newton import Judge, Newton, Receive, hand_over, minimise
from bigridge.fitting.linear.path import Path, fit_path
from bigridge.fitting.linear.plan import in_runs
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.systems import Systems, nearest, one_by_one
from bigridge.fitting.plan import Plan
from bigridge.operators.kernel_matrix import KernelMatrix, fine_blocks, times_other
from bigridge.operators.kernel_tiles import KernelFunction


class Centres(NamedTuple):
    rows: np.ndarray  # rising positions in the training data
    entries: tuple[np.ndarray, np.ndarray, np.ndarray]  # the arrays of their block


class KernelFit(NamedTuple):
    """Each system's fit is its intercept plus Σ coefficient·k(x, row)."""

    function: KernelFunction
    centres: Centres | None
    coefficients: np.ndarray  # (systems, rows) or (systems, centres)
    intercepts: np.ndarray
    outcome: Outcome


class KernelSolver(ABC):
    """Preconditioned conjugate gradients. A batch's systems share every value of the kernel."""

    purpose: str

    def __init__(self, matrix: KernelMatrix, problem: Problem, settings: Settings) -> None:
        self.matrix, self.problem, self.settings = matrix, problem, settings

    @property
    def centres(self) -> Centres | None:
        return None

    @abstractmethod
    def _plan_for(self, count: int) -> Plan:
        """For a batch of so many systems."""

    @abstractmethod
    def _prepare(self, alpha: float) -> Work[LeastSquares]:
        """Build the preconditioner of all folds, unless that is done, for penalties from α up."""

    @abstractmethod
    def _precondition(self, residuals: np.ndarray, systems: Systems) -> np.ndarray: ...

    @abstractmethod
    def _expanded(self, x: np.ndarray, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """The rows' or the centres' coefficients, and what they add to the intercepts."""

    def plan(self, systems: Systems, saved: list[Plan] | None) -> list[Plan]:
        free = self.matrix.blocks.free_bytes
        if saved and saved[0].nbytes <= free:
            return saved
        batches = in_runs(systems, lambda some: self._plan_for(len(some)).nbytes, free)
        plan = self._plan_for(max(map(len, batches)))
        plan.batches = batches
        return [plan]

    def solve(self, plan: Plan, path: Path, receive: Receive, judge: Judge | None) -> Work[None]:
        self.matrix.blocks.reserve(plan.nbytes, self.purpose)
        equations, batch = (yield from self._prepare(path.systems.alpha.min())), plan.batches[0]
        if path.in_hand is None:
            starts = nearest(path.starts, batch, equations.is_primal)
            path.in_hand = Newton.at(equations, equations.at(batch, starts), self.settings)
        newton, inner = path.in_hand, Krylov(lambda *_: self._precondition)
        yield from minimise(equations, inner, newton, receive, judge)
        if len(newton.points):
            hand_over(newton, newton.points, receive)

    def fit(self, path: Path) -> Work[KernelFit]:
        """Of every system, in the path's order."""
        yield from fit_path([self], path)
        found = sorted(one_by_one(path.found), key=lambda one: one.systems.index[0])
        coefficients, shifts = self._expanded(
            np.vstack([one.x for one in found]), path.systems.fold
        )
        coordinates = np.vstack([one.coordinates for one in found])
        intercepts = self.problem.intercepts(coordinates, path.systems.target) + shifts
        return KernelFit(self.matrix.function, self.centres, coefficients, intercepts, path.outcome)


def predict(
    engine: Engine, function: KernelFunction, rows: Source, vectors: np.ndarray
) -> np.ndarray:
    """Σⱼ vⱼ k(x, zⱼ) for each v and each row x, where z are the model's rows."""
    blocks, budget = engine.along(Axis.ROWS, fine_blocks), engine.budget
    others = fine_blocks(readable_along(Axis.ROWS, rows, budget), Axis.ROWS, budget.block_bytes)
    needed = workspace.kernel_prediction(blocks, function, others, vectors)
    blocks.reserve(needed.total, "Predicting", resident=False)
    return times_other(blocks, function, others, vectors)
