"""What every fit starts and ends with: input, memory, progress and the verdict."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bigridge.core import progress
from bigridge.core.convergence import Convergence
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.engine.passes import Engine
from bigridge.formats.arrays import as_dataset
from bigridge.formats.fields import as_targets, as_weights
from bigridge.models import options
from bigridge.operators.design import Design
from bigridge.solvers.ridge import DEFAULT_MAX_ITER


def targets_and_weights(
    data: Dataset, y: Any, sample_weight: Any
) -> tuple[np.ndarray, np.ndarray | None]:
    """Those given, or else the dataset's own."""
    y = data.y if y is None else y
    if y is None:
        raise DataError(
            f"This model requires y to be passed, but the target y is None, and {data._name} "
            "holds no targets."
        )
    sample_weight = data.sample_weight if sample_weight is None else sample_weight
    weights = None if sample_weight is None else np.array(as_weights(sample_weight, len(data)))
    if weights is not None and not weights.any():
        raise DataError("Every sample_weight is zero, so no row counts.")
    return as_targets(y, len(data)), weights


class Job:
    """Checked input and options. `parameters` are the estimator's, by name."""

    def __init__(self, X: Any, y: Any, sample_weight: Any, parameters: dict[str, Any]) -> None:
        self.settings = options.solver_settings(
            parameters["solver"], parameters["tol"], parameters["max_iter"]
        )
        self._fit_intercept = options.flag(parameters["fit_intercept"], "fit_intercept")
        self._standardize = options.flag(parameters["standardize"], "standardize")
        self._verbose = parameters["verbose"]
        self.budget = MemoryBudget(parameters["memory_limit"])
        self.data = as_dataset(X, self.budget)
        if len(self.data) == 0:
            raise DataError(f"The chosen rows of {self.data._name} are none.")
        self.budget.require(2 * 8 * len(self.data), "Reading the targets")
        self.y, self.weights = targets_and_weights(self.data, y, sample_weight)
        self.budget.hold(
            self.y.nbytes + 16 * len(self.data) * (self.weights is not None), "Reading the targets"
        )
        self.n_targets = 1 if self.y.ndim == 1 else self.y.shape[1]
        self._factors = options.penalty_factors(parameters["penalty_factor"], self.data.shape[1])
        self.engine = Engine(self.data._source, self.budget)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around all passes. Resident blocks are let go at its end."""
        with progress.listening(*[progress.LogLines()] * bool(self._verbose)):
            try:
                yield
            finally:
                self.engine.release()

    @cached_property
    def design(self) -> Design:
        return Design(
            self.engine,
            self.weights,
            fit_intercept=self._fit_intercept,
            standardize=self._standardize,
            penalty_factor=self._factors,
        )

    def verdict(self, error: float, iterations: int, subject: str = "The fit") -> Convergence:
        """The record of the fit, with a warning if it stopped short."""
        tol = self.settings.tol
        if not error <= tol:
            if iterations >= (self.settings.max_iter or DEFAULT_MAX_ITER):
                cause = f"after max_iter={iterations} iterations. Raise max_iter, alpha or tol"
            else:
                cause = "where rounding errors allow no further gain. Raise tol or alpha"
            warnings.warn(
                f"{subject} stopped at an error of {error:.2g}, short of tol={tol:g}, {cause}, or "
                "try standardize=True if columns differ much in size.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return Convergence(bool(error <= tol), float(error), iterations, self.engine.passes)
