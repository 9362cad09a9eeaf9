"""From a kernel model's options to its solver, and to the search for its penalty."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bigridge.core.checkpoint import Checkpoint, State
from bigridge.fitting.iteration import Settings
from bigridge.fitting.kernel.exact import Approximation, ExactSolver
from bigridge.fitting.kernel.nystrom import NystromSolver, Span
from bigridge.fitting.kernel.problem import KernelMeasures, find_scaling, kernel_problem
from bigridge.fitting.kernel.solver import KernelSolver
from bigridge.fitting.linear.final import Extras
from bigridge.fitting.linear.grids import grid_for
from bigridge.fitting.linear.problem import Problem, Regression
from bigridge.fitting.linear.tune import Folding, Search
from bigridge.models.job import Job
from bigridge.models.validation import Choice, Validation
from bigridge.operators.design import Standardize
from bigridge.operators.kernel_matrix import KernelMatrix
from bigridge.operators.kernel_tiles import KernelFunction


@dataclass
class Kernels:
    """A job's kernel matrix under each scaling of the columns that it tries."""

    job: Job
    function: KernelFunction
    n_centres: int | None
    _matrices: dict[Standardize, KernelMatrix] = field(default_factory=dict)

    def problem(self, regression: Regression, checkpoint: Checkpoint) -> Problem:
        measures = _measures(regression, checkpoint)
        matrix, problem = kernel_problem(self.job.engine, self.function, regression, measures)
        self._matrices[regression.options.standardize] = matrix
        checkpoint.offer()
        return problem

    def solver(
        self, regression: Regression, problem: Problem, settings: Settings, checkpoint: Checkpoint
    ) -> KernelSolver:
        """A preconditioner may fill the memory, so only the latest scaling's is kept."""
        standardize = regression.options.standardize
        matrix, kept = self._matrices[standardize], self.preconditioners(checkpoint)
        if (name := str(standardize)) not in kept:
            kept.clear()
            kept[name] = Approximation() if self.n_centres is None else Span()
        if self.n_centres is None:
            return ExactSolver(matrix, problem, settings, kept[name])
        return NystromSolver(matrix, problem, settings, self.n_centres, kept[name])

    @staticmethod
    def preconditioners(checkpoint: Checkpoint) -> State:
        return checkpoint.keep("preconditioners", dict)


def _measures(regression: Regression, checkpoint: Checkpoint) -> KernelMeasures:
    return checkpoint.keep(f"measures {regression.options.standardize}", KernelMeasures)


class KernelValidation(Validation):
    """Always by folds, since a kernel matrix's spectrum is out of reach."""

    def __init__(
        self, kernels: Kernels, regression: Regression, groups: object, settings: Settings
    ) -> None:
        super().__init__(kernels.job, regression, groups, settings, None)
        self._kernels = kernels

    def _checked_method(self) -> str:
        return "kfold"

    def _may_gain(self, choice: Choice, scaled: Regression, checkpoint: Checkpoint) -> bool:
        """Columns that are all too large or too small for γ are as bad as uneven ones."""
        measures = _measures(scaled, checkpoint)
        return find_scaling(self._job.engine, self._kernels.function, scaled, measures).matters

    def _choose_for(self, regression: Regression, start: Any, checkpoint: Checkpoint) -> Choice:
        n_folds, settings = len(self.folds.train) - 1, self._settings
        problem = self._kernels.problem(regression, checkpoint)
        problem = problem.with_folds(self._with_latest(self.folds))
        saved = self._saved_search(regression, checkpoint)
        # A search that is over needs no solver, and must not displace a later one's preconditioner.
        solvers = (
            []
            if "is over" in saved.state
            else [self._kernels.solver(regression, problem, settings, checkpoint)]
        )
        folding = Folding(problem, [*solvers], n_folds, False, settings, self.alphas is None)
        tuning = self._tune("kfold", folding, grid_for(problem, self.alphas), Search(), saved)
        saved.state["is over"] = True
        alphas = np.repeat(tuning.curve.alphas[tuning.curve.best(False)], regression.n_targets)
        extras = Extras(tuning.search.best, scored_folds=(n_folds + 1,) * self.has_latest)
        return Choice(regression, problem, alphas, extras, tuning)
