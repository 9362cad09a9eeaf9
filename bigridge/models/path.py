"""Ridge at many penalties, for about the cost of the smallest."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from bigridge.core.errors import DataError
from bigridge.models import options
from bigridge.models.linear import linear_predictions
from bigridge.models.regression_job import RegressionJob
from bigridge.models.ridge import Ridge
from bigridge.models.svd import warn_if_reduced
from bigridge.operators.design import MOST_PROJECTED
from bigridge.operators.problem import Problem
from bigridge.report.plots import plot_path
from bigridge.solvers import diagnostics, tuning
from bigridge.solvers.constraint import alpha_at_norm
from bigridge.solvers.fits import RidgeFits
from bigridge.store.location import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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

    def __init__(self, job: RegressionJob, alphas: np.ndarray | None, model: Ridge) -> None:
        self._job, self._model, self._signature = job, model, job.engine.source.signature()
        with job.fitting("ridge_path"):
            design = job.design
            if job.settings.subspace.truncate and design.penalised is not None:
                raise ValueError(
                    f"refine=False needs the unpenalised columns to be at most {MOST_PROJECTED}, "
                    "and to fit in memory."
                )
            self._problem = Problem(design, job.y)
            self.alphas = (
                tuning.grid_around(design.typical_eigenvalue) if alphas is None else alphas
            )
            self._fits = self._solve(self.alphas[:, None], precondition=False)
        self.norms, self.errors = self._shaped(self._fits.norms), self._fits.errors.max(axis=1)
        self.convergence = job.verdict(self.errors.max(), self._fits.iterations, "The path")

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Around later passes, which must read the matrix that the path was fitted to."""
        if self._job.engine.source.signature() != self._signature:
            raise DataError("X was changed after the path was fitted.\nGive ridge_path a copy.")
        with self._job.running(), self._job.budget.temporarily():
            yield

    def _solve(self, alphas: np.ndarray, *, precondition: bool = True) -> RidgeFits:
        per_target = np.broadcast_to(alphas, (len(alphas), self._job.n_targets))
        settings = replace(self._job.settings, precondition=precondition)
        return RidgeFits(self._problem, per_target, settings)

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
        with self._running():
            if on_grid.size:
                return self._shaped(self._fits.coefficients([on_grid[0]]))[0]
            fits = self._solve(wanted.reshape(1, 1))
            self._job.verdict(fits.errors.max(), fits.iterations)
            return self._shaped(fits.coefficients([0]))[0]

    @cached_property
    def coefs(self) -> np.ndarray:
        """All coefficients, built on first use. `coef` needs the memory of just one α's."""
        with self._running():
            coefficients = self._fits.coefficients(list(range(self.alphas.size)))
        self._job.budget.hold(coefficients.nbytes, "Keeping the coefficients")
        return self._shaped(coefficients)

    @cached_property
    def intercepts(self) -> np.ndarray:
        with self._running():
            return self._shaped(self._fits.intercepts())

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

    def at_norm(self, r: float) -> Ridge:
        """The least-squares fit subject to √(Σ cⱼβⱼ²) ≤ r, for each target, as a fitted model.

        Its `alpha` is the penalty that gives this norm, or 0 if least squares is within it.
        """
        radius = options.non_negative(r, "r")
        if radius.ndim or radius == 0:
            raise ValueError(f"r must be a single number above 0, not {r!r}.")
        job = self._job

        def norm_at(target: int, alpha: float) -> float:
            with job.budget.temporarily():
                alone = Problem(job.design, job.y.reshape(len(job.y), -1)[:, target])
                return RidgeFits(alone, np.full((1, 1), alpha), job.settings).norms.item()

        with self._running():
            alphas = np.array(
                [
                    alpha_at_norm(
                        float(radius),
                        partial(norm_at, target),
                        self.alphas,
                        norms,
                        job.settings.tol,
                    )
                    for target, norms in enumerate(self._fits.norms.T)
                ]
            )
            model = clone(self._model).set_params(
                alpha=alphas if alphas.size > 1 else alphas.item()
            )
            fits = self._solve(alphas[None])
            model._adopt(job, fits)
        model.convergence_ = job.verdict(fits.errors.max(), fits.iterations)
        return model

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw, against α, the first target's coefficients that are largest at the smallest α."""
        with self._running():
            [freest] = self._fits.coefficients([int(self.alphas.argmin())])[:, 0]
            columns = diagnostics.largest_columns(freest)
            traced = self._fits.some_coefficients(columns)[:, 0]
        ids = self._job.data.column_ids
        return plot_path(self.alphas, traced, columns if ids is None else ids[columns], ax=ax)

    def predict(self, X: Any) -> np.ndarray:
        """Predictions of shape (alphas, rows) or (alphas, rows, targets), in one pass over X."""
        columns = self._job.data._columns
        predictions = linear_predictions(
            X, self.coefs, self.intercepts, columns, "the path", self._model.memory_limit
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
    rank: int | None = None,
    refine: bool = True,
    tol: float = 1e-6,
    max_iter: int | None = None,
    memory_limit: int | str | None = None,
    checkpoint: PathLike | None = None,
    verbose: bool = False,
    random_state: int | None = 0,
) -> RegularizationPath:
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
    return RegularizationPath(job, grid, model)
