"""Ridge at many penalties, for about the cost of the smallest."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bigridge.models import options
from bigridge.models.linear import linear_predictions
from bigridge.models.regression_job import RegressionJob
from bigridge.operators.problem import Problem
from bigridge.solvers import tuning
from bigridge.solvers.fits import RidgeFits


class RegularizationPath:
    """The fits along a grid of penalties, as `ridge_path` returns them. It keeps its dataset.

    Arrays have one entry for each α, in the order of `alphas`. With several targets they have an
    axis for those next, except `errors`, which is the largest over them.

    Attributes:
        alphas: The penalties.
        norms: √(Σ cⱼβⱼ²), the quantity that the penalty acts on.
        errors: How far each fit can be from exact, as in `convergence`.
        convergence: The record of the whole path.
    """

    def __init__(
        self, job: RegressionJob, alphas: np.ndarray | None, memory_limit: int | str | None
    ) -> None:
        self._job, self._memory_limit = job, memory_limit
        with job.running():
            self._problem = Problem(job.design, job.y)
            self.alphas = (
                tuning.grid_around(job.design.typical_eigenvalue) if alphas is None else alphas
            )
            self._fits = self._solve(self.alphas)
        self.norms, self.errors = self._shaped(self._fits.norms), self._fits.errors.max(axis=1)
        self.convergence = job.verdict(self.errors.max(), self._fits.iterations, "The path")

    def _solve(self, alphas: np.ndarray) -> RidgeFits:
        per_target = np.repeat(alphas[:, None], self._job.n_targets, axis=1)
        return RidgeFits(self._problem, per_target, replace(self._job.settings, precondition=False))

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values[:, 0] if self._job.n_targets == 1 else values

    def coef(self, alpha: float) -> np.ndarray:
        """The coefficients at one α. If it is not on the grid, that takes a new solve."""
        wanted = options.non_negative(alpha, "alpha")
        if wanted.ndim:
            raise ValueError(f"alpha must be a single number, not {alpha!r}.")
        on_grid = np.flatnonzero(np.isclose(self.alphas, wanted, rtol=1e-12, atol=0))
        if on_grid.size and "coefs" in vars(self):
            return self.coefs[on_grid[0]].copy()
        with self._job.running(), self._job.budget.temporarily():
            if on_grid.size:
                return self._shaped(self._fits.coefficients([on_grid[0]]))[0]
            fits = self._solve(wanted.reshape(1))
            self._job.verdict(fits.errors.max(), fits.iterations)
            return self._shaped(fits.coefficients([0]))[0]

    @cached_property
    def coefs(self) -> np.ndarray:
        """All coefficients, built on first use. `coef` needs the memory of just one α's."""
        with self._job.running():
            coefficients = self._fits.coefficients(list(range(self.alphas.size)))
        self._job.budget.hold(coefficients.nbytes, "Keeping the coefficients")
        return self._shaped(coefficients)

    @cached_property
    def intercepts(self) -> np.ndarray:
        with self._job.running():
            return self._shaped(
                np.array([self._fits.intercepts(i) for i in range(self.alphas.size)])
            )

    def predict(self, X: Any) -> np.ndarray:
        """Predictions of shape (alphas, rows) or (alphas, rows, targets), in one pass over X."""
        columns = self._job.data._columns
        predictions = linear_predictions(
            X, self.coefs, self.intercepts, columns, "the path", self._memory_limit
        )
        return np.moveaxis(predictions, -1, 1)

    def __repr__(self) -> str:
        return (
            f"<RegularizationPath of {self.alphas.size} alphas from {self.alphas.min():g} to "
            f"{self.alphas.max():g}, error {self.convergence.error:.1e}>"
        )


def ridge_path(
    X: Any,
    y: ArrayLike | None = None,
    alphas: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    penalty_factor: ArrayLike | None = None,
    solver: str = "auto",
    tol: float = 1e-6,
    max_iter: int | None = None,
    memory_limit: int | str | None = None,
    verbose: bool = False,
    random_state: int | None = 0,
) -> RegularizationPath:
    """Fit ridge at every α from one Krylov run.

    Args:
        alphas: The penalties. By default, four a decade for two decades on each side of the
            data's own scale.

    The other arguments are those of `Ridge` and its `fit`.
    """
    parameters = dict(locals())
    grid = None if alphas is None else options.non_negative(alphas, "alphas").ravel()
    return RegularizationPath(RegressionJob(X, y, sample_weight, parameters), grid, memory_limit)
