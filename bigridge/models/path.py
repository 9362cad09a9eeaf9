"""Ridge at many penalties, for about the cost of the smallest."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bigridge.models import options
from bigridge.models.linear import linear_predictions
from bigridge.models.regression_job import RegressionJob
from bigridge.models.regularization_path import RegularizationPath
from bigridge.models.ridge import Ridge
from bigridge.models.svd import warn_if_reduced
from bigridge.operators.design import MOST_PROJECTED
from bigridge.solvers import diagnostics, tuning
from bigridge.solvers.constraint import alpha_at_norm
from bigridge.solvers.fits import RidgeFits
from bigridge.store.location import PathLike


class RidgePath(RegularizationPath):
    """The path that `ridge_path` returns."""

    _function = "ridge_path"

    def _follow(self, alphas: np.ndarray | None) -> tuple[np.ndarray, RidgeFits]:
        job, design = self._job, self._job.design
        if job.settings.subspace.truncate and design.penalised is not None:
            raise ValueError(
                f"refine=False needs the unpenalised columns to be at most {MOST_PROJECTED}, "
                "and to fit in memory."
            )
        grid = tuning.grid_around(design.typical_eigenvalue) if alphas is None else alphas
        per_target = np.broadcast_to(grid[:, None], (grid.size, job.n_targets))
        return grid, RidgeFits(self._problem, per_target, replace(job.settings, precondition=False))

    def _solve(self, alphas: np.ndarray) -> RidgeFits:
        per_target = np.broadcast_to(alphas, (1, self._job.n_targets))
        return RidgeFits(self._problem, per_target, self._job.settings)

    def _alpha_at_norm(self, radius: float, target: int) -> float:
        budget, settings = self._job.budget, self._job.settings

        def norm_at(alpha: float) -> float:
            with budget.temporarily():
                alone = self._problem_of(target)
                return RidgeFits(alone, np.full((1, 1), alpha), settings).norms.item()

        norms = self._fits.norms[:, target]
        return alpha_at_norm(radius, norm_at, self.alphas, norms, settings.tol)

    def _predictions(self, X: Any) -> np.ndarray:
        columns = self._job.data._columns
        return linear_predictions(
            X, self.coefs, self.intercepts, columns, "the path", self._model.memory_limit
        )

    @cached_property
    def df(self) -> np.ndarray:
        """Exact ridge's degrees of freedom, without the intercept, found on first use.

        They are exact where the short side is small, and else estimated from random probes.
        """
        settings = self._job.settings
        settings = replace(settings, subspace=replace(settings.subspace, truncate=False))
        with self._running():
            spectrum = diagnostics.cheap_spectrum(self._problem)
            return diagnostics.degrees_of_freedom(self._problem, spectrum, self.alphas, settings)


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
    rank: int | None = None,
    refine: bool = True,
    tol: float = 1e-6,
    max_iter: int | None = None,
    memory_limit: int | str | None = None,
    checkpoint: PathLike | None = None,
    verbose: bool = False,
    random_state: int | None = 0,
) -> RidgePath:
    """Fit ridge at every α from one Krylov run.

    Args:
        alphas: The penalties. By default, four a decade for two decades on each side of the
            data's own scale.
        rank: How many singular vectors the randomized SVD aims for, by default 50. Giving it, or
            `refine=False`, makes "auto" mean "rsvd".
        refine: Whether to carry on until `tol` is met. If not, the path is that of the rank-k
            approximation, and `errors` bounds its distance from exact ridge, which can be large.

    The other arguments are those of `Ridge` and its `fit`.
    """
    grid = None if alphas is None else options.non_negative(alphas, "alphas").ravel()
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
    job = RegressionJob(X, y, sample_weight, model.get_params())
    subspace = replace(job.settings.subspace, truncate=truncate)
    if rank is not None:
        subspace = replace(
            subspace, rank=min(options.whole_number(rank, "rank", 1), *job.data.shape)
        )
        warn_if_reduced(rank, subspace.rank)
    job.settings = replace(job.settings, subspace=subspace)
    job.inputs.update(alphas=grid, rank=subspace.rank, truncate=truncate)
    return RidgePath(job, grid, model)
