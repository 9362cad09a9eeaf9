"""What the elastic net's models and path have in common."""

import warnings
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from bigridge.core.convergence import Convergence
from bigridge.models.job import depth_of_caller
from bigridge.models.regression_job import RegressionJob
from bigridge.operators.design import Design
from bigridge.operators.problem import Problem
from bigridge.solvers.elastic_net import ElasticNetFits
from bigridge.solvers.ridge import Settings
from bigridge.solvers.rounds import Penalty


class ElasticNetJob(RegressionJob):
    wants_blas_threads = False

    def __init__(self, X: Any, y: Any, sample_weight: Any, parameters: dict[str, Any]) -> None:
        ratio = parameters.get("l1_ratio", 1.0)
        if isinstance(ratio, bool) or not isinstance(ratio, Real) or not 0 <= float(ratio) <= 1:
            raise ValueError(f"l1_ratio must be a single number from 0 to 1, not {ratio!r}.")
        self._l1_ratio = float(ratio)
        super().__init__(X, y, sample_weight, parameters)

    @cached_property
    def design(self) -> Design:
        """Without the penalty factors, which no scaling of the columns can stand for here."""
        if self.penalty_factors is not None:
            self.budget.hold(self.penalty_factors.nbytes, "Describing the columns")
        return Design(
            self.engine,
            self.weights,
            fit_intercept=self.fit_intercept,
            standardize=self.standardize,
            penalty_factor=None,
        )

    @property
    def penalty(self) -> Penalty:
        return Penalty(self._l1_ratio, self.penalty_factors, self.design.scale)

    def fit_at(
        self,
        problem: Problem,
        alphas: np.ndarray,
        settings: Settings,
        start: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None,
    ) -> ElasticNetFits:
        """One fit, at one α for all targets or at one for each."""
        largest = alphas.max()
        ratios = np.broadcast_to(alphas / largest if largest else 1.0, len(problem.targets))
        return ElasticNetFits(
            problem, np.array([largest]), self.penalty, settings, ratios=ratios, start=start
        )

    def warn_if_cut_short(self, fits: ElasticNetFits, n_wanted: int) -> None:
        if fits.shortfall is not None:
            warnings.warn(
                f"Only the {fits.alphas.size} largest of {n_wanted} alphas were fitted, down to "
                f"{fits.alphas.min():g}. {fits.shortfall}",
                stacklevel=depth_of_caller(),
            )

    def verdict(self, error: float, iterations: int, subject: str = "The fit") -> Convergence:
        advice = self.advice(iterations)
        return self.record(error, self.settings.tol, iterations, subject=subject, advice=advice)
