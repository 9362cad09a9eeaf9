"""What a path of fits offers, whichever penalty it follows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone

from bigridge.core.checkpoint import Checkpoint
from bigridge.core.errors import DataError
from bigridge.fitting.iteration import Settings
from bigridge.fitting.linear.diagnostics import largest_columns
from bigridge.fitting.linear.problem import Problem, Regression
from bigridge.models import options
from bigridge.models.facts import regression_facts
from bigridge.models.job import Job
from bigridge.models.linear import Fits, LinearModel
from bigridge.models.using import warn_if_unconverged
from bigridge.report.plots import plot_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class RegularizationPath(ABC):
    """The fits along a grid of penalties, from `ridge_path` or `enet_path`. It keeps its dataset.

    Arrays have one entry for each α, in the order of `alphas`. With several targets they have an
    axis for those next, except `errors`, which is the largest over them.

    Attributes:
        alphas: The penalties.
        norms: For ridge √(Σ cⱼβⱼ²), and for the elastic net Σ cⱼ|βⱼ|. With `standardize`, each βⱼ
            is first multiplied by its column's standard deviation.
        errors: How far each fit can be from exact, as in `convergence`.
        convergence: The record of the whole path.
        df: For ridge only, the degrees of freedom.
    """

    _function: str  # that makes this kind of path
    _problem: Problem
    _hint = ""  # for a fit that stops short

    def __init__(
        self,
        job: Job,
        regression: Regression,
        alphas: np.ndarray | None,
        settings: Settings,
        model: LinearModel,
    ) -> None:
        self._job, self._model, self._signature = job, model, job.engine.source.signature()
        self._regression, self._settings = regression, settings
        with job.fitting(self._function) as checkpoint:
            self.alphas, self._fits = self._follow(alphas, checkpoint)
        self.norms, self.errors = self._shaped(self._fits.norms), self._fits.errors.max(axis=1)
        self.convergence = job.convergence(
            self._fits.outcome, settings, "The path", hint=self._hint
        )

    @abstractmethod
    def _follow(self, alphas: np.ndarray | None, checkpoint: Checkpoint) -> tuple[np.ndarray, Fits]:
        """Set `_problem`, and return the grid and the fits along it."""

    @abstractmethod
    def _solve(self, alphas: np.ndarray) -> Fits:
        """One fit, at one α for all targets or at one for each."""

    @abstractmethod
    def _alpha_at_norm(self, radius: float, target: int) -> float: ...

    @abstractmethod
    def _predictions(self, X: Any) -> np.ndarray:
        """Like `intercepts`, with one more axis for the rows."""

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Around later passes, which must read the matrix that the path was fitted to."""
        if self._job.engine.source.signature() != self._signature:
            raise DataError(
                f"X was changed after the path was fitted.\nGive {self._function} a copy."
            )
        with self._job.running(), self._job.budget.temporarily():
            yield

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values[:, 0] if self._regression.n_targets == 1 else values

    def _problem_of(self, target: int) -> Problem:
        y, weights = self._regression.y, self._regression.weights
        return Problem.of(self._problem.design, y.reshape(len(y), -1)[:, target], weights)

    def coef(self, alpha: float) -> np.ndarray:
        """The coefficients at one α. If it is not on the grid, that takes a new solve."""
        wanted = options.single_number(alpha, "alpha")
        on_grid = np.flatnonzero(np.isclose(self.alphas, wanted, rtol=1e-12, atol=0))
        if on_grid.size and "coefs" in vars(self):
            return self.coefs[on_grid[0]].copy()
        with self._running():
            if on_grid.size:
                return self._shaped(self._fits.coefficients([on_grid[0]]))[0]
            fits = self._solve(np.array([wanted]))
            self._job.convergence(fits.outcome, self._settings, hint=self._hint)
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
        """The intercept at each α."""
        with self._running():
            return self._shaped(self._fits.intercepts())

    def at_norm(self, r: float) -> LinearModel:
        """The fit whose norm, as in `norms`, is r for each target, as a fitted model.

        For ridge and the lasso that is least squares subject to a norm of at most r. The model's
        `alpha` is the penalty that gives this norm, or 0 if least squares is within it.
        """
        radius = options.non_negative(r, "r")
        if radius.ndim or radius == 0:
            raise ValueError(f"r must be a single number above 0, not {r!r}.")
        job = self._job
        with self._running():
            alphas = np.array(
                [self._alpha_at_norm(float(radius), t) for t in range(len(self._problem.y))]
            )
            model = clone(self._model).set_params(
                alpha=alphas if alphas.size > 1 else alphas.item()
            )
            fits = self._solve(alphas)
            model._adopt(job, self._regression, fits)
        y, columns = self._regression.y, self._problem.design.columns
        given = None if job.data.y is not None and np.array_equal(job.data.y, y) else y
        model._facts_ = regression_facts(job.data, given, self._regression, columns)
        model.convergence_ = job.convergence(fits.outcome, self._settings, hint=self._hint)
        return model

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw, against α, the first target's coefficients that are largest at the smallest α."""
        with self._running():
            [freest] = self._fits.coefficients([int(self.alphas.argmin())])[:, 0]
            columns = largest_columns(freest)
            traced = self._fits.some_coefficients(columns)[:, 0]
        ids = self._job.data.column_ids
        return plot_path(self.alphas, traced, columns if ids is None else ids[columns], ax=ax)

    def predict(self, X: Any) -> np.ndarray:
        """Predictions of shape (alphas, rows) or (alphas, rows, targets), in one pass over X."""
        warn_if_unconverged(self.convergence)
        return np.moveaxis(self._predictions(X), -1, 1)

    def __repr__(self) -> str:
        return (
            f"<RegularizationPath of {self.alphas.size} alphas from {self.alphas.min():g} to "
            f"{self.alphas.max():g}, error {self.convergence.error:.1e}>"
        )
