"""Least squares under dropout, in closed form."""

from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bigridge.core.block import Axis
from bigridge.core.checkpoint import remembered
from bigridge.models.linear import LinearModel
from bigridge.models.regression_job import RegressionJob
from bigridge.operators.columns import column_moments
from bigridge.operators.problem import Problem
from bigridge.solvers.fits import RidgeFits
from bigridge.store.location import PathLike


class DropoutRidge(LinearModel):
    """Minimises the mean squared error over all dropout masks, without drawing any.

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

    def fit(
        self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit to anything that `Ridge.fit` takes."""
        rate: Any = self.rate
        if not isinstance(rate, Real) or not 0 <= float(rate) < 1:
            raise ValueError(f"rate must be at least 0 and less than 1, not {self.rate!r}.")
        job = RegressionJob(X, y, sample_weight, self.get_params(deep=False))
        with job.fitting("DropoutRidge"):
            job.budget.hold(8 * job.data.shape[1], "Describing the columns")
            job.penalty_factors = remembered("column squares", partial(_column_squares, job))
            alphas = np.full((1, job.n_targets), float(rate) / (1 - float(rate)))
            fits = RidgeFits(Problem(job.design, job.y), alphas, job.settings)
            self._adopt(job, fits)
        error, iterations = fits.errors.max(), fits.iterations
        advice = f"after {iterations} iterations. Raise max_iter, rate or tol"
        self.convergence_ = job.record(
            error, job.settings.tol, iterations, subject="The fit", advice=advice
        )
        return self


def _column_squares(job: RegressionJob) -> np.ndarray:
    n_rows, n_columns = job.data.shape
    blocks = job.engine.along(Axis.COLUMNS if n_columns > n_rows else Axis.ROWS)
    means, squares, _ = column_moments(blocks, job.weights)
    squares = squares + means**2 * (n_rows if job.weights is None else job.weights.sum())
    # An empty column gets 0 at any penalty, and an unpenalised one would be held dense.
    squares[squares == 0] = 1
    return squares
