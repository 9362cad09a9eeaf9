"""Ridge at many penalties, for about the cost of the smallest."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bigridge.core.checkpoint import Checkpoint
from bigridge.fitting.linear.constraint import alpha_at_norm
from bigridge.fitting.linear.curve import grid_around
from bigridge.fitting.linear.diagnostics import degrees_of_freedom
from bigridge.fitting.linear.fits import RidgeFits, fit_ridge
from bigridge.fitting.linear.problem import MOST_PROJECTED, make_problem
from bigridge.fitting.linear.spectrum import find_spectrum
from bigridge.formats.tables.lazy import computing_together
from bigridge.models import options
from bigridge.models.job import SCALING_HINT, Job
from bigridge.models.linear import linear_predictions
from bigridge.models.regularization_path import RegularizationPath
from bigridge.models.ridge import Ridge
from bigridge.models.svd import warn_if_reduced
from bigridge.operators.design import Standardize
from bigridge.store.location import PathLike


class RidgePath(RegularizationPath):
    """The path that `ridge_path` returns."""

    _function, _hint = "ridge_path", SCALING_HINT

    def _follow(
        self, alphas: np.ndarray | None, checkpoint: Checkpoint
    ) -> tuple[np.ndarray, RidgeFits]:
        self._problem = make_problem(self._job.engine, self._regression, checkpoint)
        columns = self._problem.design.columns
        if self._settings.truncate and columns.penalised is not None:
            raise ValueError(
                f"refine=False needs the unpenalised columns to be at most {MOST_PROJECTED}, "
                "and to fit in memory."
            )
        grid = grid_around(columns.typical_eigenvalue) if alphas is None else alphas
        per_target = np.broadcast_to(grid[:, None], (grid.size, len(self._problem.y)))
        return grid, fit_ridge(self._problem, per_target, self._settings, checkpoint)

    def _solve(self, alphas: np.ndarray) -> RidgeFits:
        per_target = np.broadcast_to(alphas, (1, len(self._problem.y)))
        return fit_ridge(self._problem, per_target, self._settings, Checkpoint())

    def _alpha_at_norm(self, radius: float, target: int) -> float:
        def norm_at(alpha: float) -> float:
            with self._job.budget.temporarily():
                alone, alphas = self._problem_of(target), np.full((1, 1), alpha)
                return fit_ridge(alone, alphas, self._settings, Checkpoint()).norms.item()

        norms = self._fits.norms[:, target]
        return alpha_at_norm(radius, norm_at, self.alphas, norms, self._settings.tol)

    def _predictions(self, X: Any) -> np.ndarray:
        columns = self._job.data._columns
        return linear_predictions(
            X, self.coefs, self.intercepts, columns, "the path", self._model.memory_limit
        )

    @cached_property
    def df(self) -> np.ndarray:
        """Exact ridge's degrees of freedom, without the intercept, found on first use.

        They are exact where the short dimension is small, and else estimated from random probes.
        """
        with self._running():
            spectrum = find_spectrum(self._problem, Checkpoint(), is_required=False)
            return degrees_of_freedom(
                self._problem, spectrum, self.alphas, self._settings, Checkpoint()
            )


@computing_together
def ridge_path(
    X: Any,
    y: ArrayLike | None = None,
    alphas: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: Standardize = False,
    penalty_factor: ArrayLike | None = None,
    solver: str = "auto",
    rank: int | None = None,
    refine: bool = True,
    tol: float = 1e-6,
    max_iter: int | None = None,
    memory_limit: int | str | None = None,
    checkpoint: PathLike | None = None,
    verbose: bool = False,
    random_state: int | None = 0,
) -> RidgePath:
    """Fit ridge at every α, in passes that they share.

    Args:
        alphas: The penalties. By default, four a decade for two decades above and below the
            data's scale.
        rank: How many singular vectors the randomized SVD aims for, by default 50. Giving it, or
            `refine=False`, makes "auto" mean "rsvd".
        refine: Whether to carry on until `tol` is met. If not, the path is that of the rank-k
            approximation, and `errors` bounds its distance from exact ridge, which can be large.

    The other arguments are those of `Ridge` and its `fit`.
    """
    grid = options.grid(alphas)
    truncate = not options.flag(refine, "refine")
    if rank is not None or truncate:
        if solver not in ("auto", "rsvd"):
            raise ValueError(f'rank and refine=False are options of solver="rsvd", not {solver!r}.')
        solver = "rsvd"
    model = Ridge(
        fit_intercept=fit_intercept,
        standardize=standardize,
        penalty_factor=penalty_factor,
        solver=solver,
        tol=tol,
        max_iter=max_iter,
        memory_limit=memory_limit,
        checkpoint=checkpoint,
        verbose=verbose,
        random_state=random_state,
    )
    settings = replace(options.solver_settings(model.get_params()), truncate=truncate)
    job = Job(X, model.get_params())
    regression = job.regression(y, sample_weight)
    if rank is not None:
        settings = replace(
            settings, rank=min(options.whole_number(rank, "rank", 1), *job.data.shape)
        )
        warn_if_reduced(rank, settings.rank)
    job.inputs.update(alphas=grid, rank=settings.rank, truncate=truncate)
    return RidgePath(job, regression, grid, settings, model)
