"""What a path of fits offers, whichever penalty it follows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone

from bigridge.core.block import Axis
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.engine import Engine
from bigridge.fitting.iteration import Outcome, Settings
from bigridge.fitting.linear.constraint import alpha_at_norm
from bigridge.fitting.linear.final import Final, degrees_of_freedom, largest_columns
from bigridge.fitting.linear.fits import Fits, fit_all
from bigridge.fitting.linear.grids import grid_for
from bigridge.fitting.linear.measuring import MOST_PROJECTED, Measures
from bigridge.fitting.linear.path import Path
from bigridge.fitting.linear.problem import Regression, make_problem
from bigridge.fitting.linear.spectrum import find_spectrum
from bigridge.fitting.linear.systems import Solutions, Systems
from bigridge.formats.tables.lazy import computing_together
from bigridge.inputs.arrays import as_dataset
from bigridge.models import options
from bigridge.models.facts import Facts, row_facts
from bigridge.models.fitting import LinearEstimator
from bigridge.models.job import SCALING_HINT, Job, offsets
from bigridge.models.linear import linear_predictions
from bigridge.models.using import require_offset, warn_if_unconverged
from bigridge.operators.screening import combine
from bigridge.report.plots import plot_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FINEST_GAP = 1e-13


class RegularizationPath:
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

    def __init__(
        self,
        function: str,
        job: Job,
        regression: Regression,
        alphas: np.ndarray | None,
        settings: Settings,
        model: LinearEstimator,
    ) -> None:
        self._function, self._job, self._model = function, job, model
        self._regression, self._signature = regression, job.engine.source.signature()
        self._hint = "" if regression.selection else SCALING_HINT
        with job.fitting(function) as checkpoint:
            measures = checkpoint.keep("measures", Measures)
            self._problem = problem = make_problem(job.engine, regression, measures)
            if settings.truncate and problem.design.columns.penalised is not None:
                raise ValueError(
                    f"refine=False needs the unpenalised columns to be at most {MOST_PROJECTED}, "
                    "and to fit in memory."
                )
            if alphas is None:
                planned = checkpoint.keep("grid", grid_for, problem, None).planned
                alphas = planned if regression.selection else planned[::-1]
            systems = Systems.every(np.tile(alphas[:, None], len(problem.y)), settings.tol)
            path = checkpoint.keep("path", Path, systems)
            self._fits = checkpoint.follow(fit_all(problem, settings, path))
            outcome = self._fits.outcome
            if path.shortfall:
                del checkpoint.state["path"]  # A run with more memory should get further.
                outcome = Outcome(np.inf, outcome.iterations, "cd", "memory", path.shortfall)
        self.alphas = alphas[self._fits.positions]
        self.norms, self.errors = self._shaped(self._fits.norms), self._fits.errors.max(axis=1)
        self.convergence = job.convergence(outcome, settings, "The path", hint=self._hint)
        # Under an ℓ1 penalty a norm is only as accurate as the root of the gap.
        self._settings, fine = settings, min(settings.tol, max(settings.tol**2, _FINEST_GAP))
        self._fine_settings = replace(settings, tol=fine) if regression.selection else settings

    def _solve(self, alphas: np.ndarray, targets: Any = slice(None), near: Any = None) -> Fits:
        """One fit, at one α for all targets or at one for each. It may start `near` another."""
        every = np.broadcast_to(alphas, (1, len(self._problem.y)))
        systems = Systems.every(every, self._fine_settings.tol)[targets]
        starts = (near or self._fits).solutions() if self._regression.selection else []
        path = Path(replace(systems, index=np.arange(len(systems))), starts)
        return Checkpoint().follow(fit_all(self._problem, self._fine_settings, path))

    def _alpha_at_norm(self, radius: float, target: int) -> float:
        last = None

        def norm_at(alpha: float) -> float:
            nonlocal last
            with self._job.budget.temporarily():
                last = self._solve(np.array([alpha]), [target], last)
            return last.norms.item()

        known, is_l1 = self._fits.norms[:, target], self._regression.selection is not None
        return alpha_at_norm(radius, norm_at, self.alphas, known, self._settings.tol, is_l1=is_l1)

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
            coefficients = self._fits.coefficients()
        self._job.budget.hold(coefficients.nbytes, "Keeping the coefficients")
        return self._shaped(coefficients)

    @cached_property
    def intercepts(self) -> np.ndarray:
        """The intercept at each α."""
        with self._running():
            return self._shaped(self._fits.intercepts())

    @cached_property
    def df(self) -> np.ndarray:
        """Exact ridge's degrees of freedom, without the intercept, found on first use.

        They are exact where the short dimension is small, and else estimated from random probes.
        """
        if self._regression.selection:
            raise AttributeError("Only a path of ridge has df.")
        with self._running():
            if spectrum := find_spectrum(self._problem, is_required=False):
                return spectrum.degrees_of_freedom(self.alphas)
            return Checkpoint().follow(
                degrees_of_freedom(self._problem, self.alphas, self._settings)
            )

    def at_norm(self, r: float) -> LinearEstimator:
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
            final = Final(fits.coefficients()[0], fits.intercepts()[0], fits.outcome)
        y, columns = self._regression.y, self._problem.design.columns
        given = None if job.data.y is not None and np.array_equal(job.data.y, y) else y
        model._adopt(job, given, self._regression, final, columns)
        model.convergence_ = job.convergence(fits.outcome, self._settings, hint=self._hint)
        return model

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw, against α, the first target's coefficients that are largest at the smallest α."""
        with self._running():
            [freest] = self._fits.coefficients([int(self.alphas.argmin())])[:, 0]
            columns = largest_columns(freest)
            traced = self._fits.coefficients(columns=columns)[:, 0]
        ids = self._job.data.column_ids
        return plot_path(self.alphas, traced, columns if ids is None else ids[columns], ax=ax)

    @computing_together
    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Predictions of shape (alphas, rows) or (alphas, rows, targets), in one pass over X."""
        warn_if_unconverged(self.convergence)
        budget, columns = MemoryBudget(self._model.memory_limit), self._job.data._columns
        data = as_dataset(X, budget, like=columns)
        require_offset(Facts(**row_facts(self._regression)), data, offset)
        if self._regression.selection and len(data):
            columns.check_same(data._columns, data._name, "the path")
            predictions = self._from_selected(Engine(data._source, budget))
        else:
            arguments = self.coefs, self.intercepts, columns, "the path", self._model.memory_limit
            predictions = linear_predictions(data, *arguments)
        if (added := offsets(data, offset, self._regression.n_targets)) is not None:
            predictions += added if predictions.ndim == 3 else added[0]
        return np.moveaxis(predictions, -1, 1)

    def _from_selected(self, engine: Engine) -> np.ndarray:
        """Without dense coefficients, which may not fit."""
        found: list[Solutions] = self._fits.solutions()
        selected = np.unique(np.concatenate([one.x.indices for one in found]))
        try:
            blocks, n_rows = engine.along_either(), engine.shape[0]
            sums = 2 if blocks.axis is Axis.ROWS else blocks.sums_held
            needed = 8 * len(found) * (3 * selected.size + sums * n_rows)
            blocks.reserve(needed, "Predicting", resident=False)
            coefs = self._fits.coefficients(columns=selected).reshape(len(found), selected.size)
            predictions = combine(blocks, selected, coefs).reshape(*self.intercepts.shape, n_rows)
        finally:
            engine.release()
        predictions += self.intercepts[..., None]
        return predictions

    def __repr__(self) -> str:
        return (
            f"<RegularizationPath of {self.alphas.size} alphas from {self.alphas.min():g} to "
            f"{self.alphas.max():g}, error {self.convergence.error:.1e}>"
        )
