"""A job whose matrix comes with targets, weights and the options of a linear model."""

from functools import cached_property
from typing import Any

import numpy as np

from bigridge.core.convergence import Convergence
from bigridge.core.errors import DataError
from bigridge.core.limits import check_scale
from bigridge.engine.dataset import Dataset
from bigridge.formats.fields import as_targets, as_weights
from bigridge.models import options
from bigridge.models.job import Job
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
    if weights is not None:
        check_scale(weights.max(), "sample_weight")
    return as_targets(y, len(data)), weights


class RegressionJob(Job):
    """Checked input and options. `parameters` are the estimator's, by name."""

    def __init__(self, X: Any, y: Any, sample_weight: Any, parameters: dict[str, Any]) -> None:
        self.settings = options.solver_settings(
            parameters.get("solver", "auto"),
            *(parameters[name] for name in ("tol", "max_iter", "random_state")),
        )
        self.fit_intercept = options.flag(parameters["fit_intercept"], "fit_intercept")
        self.standardize = options.flag(parameters.get("standardize", False), "standardize")
        super().__init__(X, parameters)
        n_rows, n_columns = self.data.shape
        self.budget.require(2 * 8 * n_rows, "Reading the targets")
        self.y, self.weights = targets_and_weights(self.data, y, sample_weight)
        weight_bytes = 0 if self.weights is None else 2 * self.weights.nbytes
        self.budget.hold(self.y.nbytes + weight_bytes, "Reading the targets")
        self.inputs.update(y=self.y, weights=self.weights)
        self.n_targets = 1 if self.y.ndim == 1 else self.y.shape[1]
        self.penalty_factors = options.penalty_factors(parameters.get("penalty_factor"), n_columns)

    @cached_property
    def design(self) -> Design:
        return Design(
            self.engine,
            self.weights,
            fit_intercept=self.fit_intercept,
            standardize=self.standardize,
            penalty_factor=self.penalty_factors,
        )

    def for_each_target(self, alpha: np.ndarray) -> np.ndarray:
        if alpha.size not in (1, self.n_targets):
            raise ValueError(f"alpha has {alpha.size} values, but y has {self.n_targets} targets.")
        return np.broadcast_to(alpha, self.n_targets)

    def verdict(self, error: float, iterations: int, subject: str = "The fit") -> Convergence:
        subspace = self.settings.subspace
        if subspace.truncate:
            advice = f"as refine=False keeps only rank {subspace.rank}. Use refine=True to meet it"
        else:
            advice = self.advice(iterations)
            advice += ", or try standardize=True if columns differ much in size"
        return self.record(error, self.settings.tol, iterations, subject=subject, advice=advice)

    def advice(self, iterations: int, if_rounding: str = "") -> str:
        """For a solve that stopped short: why, and what to try."""
        if iterations >= (self.settings.max_iter or DEFAULT_MAX_ITER):
            return f"after max_iter={iterations} iterations. Raise max_iter, alpha or tol"
        return f"where rounding errors allow no further gain. Raise tol or alpha{if_rounding}"
