"""Least squares under dropout, in closed form."""

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bigridge.fitting.linear.fits import fit_ridge
from bigridge.fitting.linear.problem import Regression, make_problem, measure_columns
from bigridge.formats.tables.lazy import computing_together
from bigridge.models import options
from bigridge.models.facts import regression_facts
from bigridge.models.job import Job
from bigridge.models.linear import LinearModel
from bigridge.store.location import PathLike


class DropoutRidge(LinearModel):
    """The linear model that training with dropout would give.

    Minimises the mean squared error over all dropout masks, without drawing any.

    Dropping each entry with probability φ, and scaling the rest by 1/(1 − φ), leaves its mean and
    gives it the variance x²φ/(1 − φ). The expected loss is therefore ridge's, with α = φ/(1 − φ)
    and the penalty factors cⱼ = Σ wᵢxᵢⱼ², taken before centring.

    Args:
        rate: φ, at least 0 and less than 1.

    The other arguments and the attributes are those of `Ridge`.
    """

    def __init__(
        self,
        rate: float = 0.5,
        *,
        fit_intercept: bool = True,
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        memory_limit: int | str | None = None,
        checkpoint: PathLike | None = None,
        verbose: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.rate = rate
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state

    @computing_together
    def fit(
        self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit to anything that `Ridge.fit` takes."""
        rate: Any = self.rate
        if not isinstance(rate, Real) or not 0 <= float(rate) < 1:
            raise ValueError(f"rate must be at least 0 and less than 1, not {self.rate!r}.")
        parameters = self.get_params(deep=False)
        settings, job = options.solver_settings(parameters), Job(X, parameters)
        regression = job.regression(y, sample_weight)
        alphas = np.full((1, regression.n_targets), float(rate) / (1 - float(rate)))
        with job.fitting("DropoutRidge") as checkpoint:
            job.budget.hold(8 * job.data.shape[1], "Describing the columns")
            factors = checkpoint.keep("column squares", _column_squares, job, regression)
            linear = regression.options._replace(penalty_factor=factors)
            problem = make_problem(job.engine, regression._replace(options=linear), checkpoint)
            fits = fit_ridge(problem, alphas, settings, checkpoint)
            self._adopt(job, regression, fits, checkpoint)
        self._facts_ = regression_facts(job.data, y, regression, problem.design.columns)
        self.convergence_ = job.convergence(fits.outcome, settings, penalty="rate")
        return self


def _column_squares(job: Job, regression: Regression) -> np.ndarray:
    means, squares, _ = measure_columns(job.engine, regression.weights, projects=True)
    squares = squares + means**2 * regression.row_weights.sum()
    # An empty column gets 0 at any penalty, and an unpenalised one would be held dense.
    squares[squares == 0] = 1
    return squares
