"""The elastic net at many penalties, each fit starting from the last."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bigridge.core.block import Axis
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.memory import MemoryBudget
from bigridge.engine.passes import Engine
from bigridge.fitting.iteration import Settings
from bigridge.fitting.linear.constraint import alpha_at_norm
from bigridge.fitting.linear.elastic_net import (
    ElasticNetFits,
    default_alphas,
    elastic_net_problem,
    fit_at,
    fit_elastic_net,
)
from bigridge.formats.tables.lazy import computing_together
from bigridge.inputs.arrays import as_dataset
from bigridge.models import options
from bigridge.models.elastic_net import ElasticNet
from bigridge.models.job import Job, depth_of_caller
from bigridge.models.regularization_path import RegularizationPath
from bigridge.operators.design import Standardize
from bigridge.operators.screening import combine
from bigridge.store.location import PathLike

_FINEST_GAP = 1e-13


def warn_if_cut_short(fits: ElasticNetFits, n_wanted: int) -> None:
    if fits.shortfall is not None:
        warnings.warn(
            f"Only the {fits.alphas.size} largest of {n_wanted} alphas were fitted, down to "
            f"{fits.alphas.min():g}. {fits.shortfall}",
            stacklevel=depth_of_caller(),
        )


class ElasticNetPath(RegularizationPath):
    """The path that `enet_path` returns. It keeps only the coefficients that are not zero."""

    _function = "enet_path"
    _model: ElasticNet
    _fits: ElasticNetFits

    def _follow(
        self, alphas: np.ndarray | None, checkpoint: Checkpoint
    ) -> tuple[np.ndarray, ElasticNetFits]:
        self._problem, self._penalty = elastic_net_problem(
            self._job.engine, self._regression, float(self._model.l1_ratio), checkpoint
        )
        if alphas is None:
            alphas = default_alphas(self._problem, self._penalty, checkpoint)
        fits = fit_elastic_net(self._problem, alphas, self._penalty, self._settings, checkpoint)
        warn_if_cut_short(fits, alphas.size)
        return fits.alphas, fits

    @property
    def _fine_settings(self) -> Settings:
        """A norm is only as accurate as the root of the gap, so `at_norm` needs tol²."""
        tol = self._settings.tol
        return replace(self._settings, tol=min(tol, max(tol**2, _FINEST_GAP)))

    def _nearest(self, alpha: float) -> int:
        return int(np.abs(self.alphas - alpha).argmin())

    def _solve(self, alphas: np.ndarray) -> ElasticNetFits:
        start = self._fits.support(self._nearest(alphas.max()))
        return fit_at(
            self._problem, alphas, self._penalty, self._fine_settings, Checkpoint(), start
        )

    def _alpha_at_norm(self, radius: float, target: int) -> float:
        job, norms = self._job, self._fits.norms[:, target]
        # Where the norm stays level, the smallest α is the one that the search goes on from.
        closest = np.lexsort((self.alphas, np.abs(norms - radius)))[0]
        columns, counts, coefs = self._fits.support(closest)
        start = columns, counts, coefs[[target]]

        def norm_at(alpha: float) -> float:
            nonlocal start
            with job.budget.temporarily():
                alone, alphas = self._problem_of(target), np.array([alpha])
                fits = fit_at(
                    alone, alphas, self._penalty, self._fine_settings, Checkpoint(), start
                )
            start = fits.support(0)
            return fits.norms.item()

        return alpha_at_norm(radius, norm_at, self.alphas, norms, self._settings.tol, is_l1=True)

    def _predictions(self, X: Any) -> np.ndarray:
        budget, columns = MemoryBudget(self._model.memory_limit), self._job.data._columns
        data = as_dataset(X, budget, like=columns)
        columns.check_same(data._columns, data._name, "the path")
        selected, shape = self._fits.columns, (*self.intercepts.shape, len(data))
        if len(data) == 0:
            return np.empty(shape)
        engine, count = Engine(data._source, budget), self.intercepts.size
        try:
            blocks = engine.along_either()
            sums = 2 if blocks.axis is Axis.ROWS else blocks.sums_held
            needed = 8 * count * (3 * selected.size + sums * len(data))
            blocks.reserve(needed, "Predicting", resident=False)
            coefs = self._fits.some_coefficients(selected).reshape(count, selected.size)
            predictions = combine(blocks, selected, coefs).reshape(shape)
        finally:
            engine.release()
        predictions += self.intercepts[..., None]
        return predictions


@computing_together
def enet_path(
    X: Any,
    y: ArrayLike | None = None,
    alphas: ArrayLike | None = None,
    *,
    l1_ratio: float = 0.5,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: Standardize = False,
    penalty_factor: ArrayLike | None = None,
    tol: float = 1e-6,
    max_iter: int | None = None,
    memory_limit: int | str | None = None,
    checkpoint: PathLike | None = None,
    verbose: bool = False,
    random_state: int | None = 0,
) -> ElasticNetPath:
    """Fit the elastic net at every α, from the largest down, in about one pass for each.

    If the selected columns outgrow `memory_limit`, it warns, and the path holds the penalties that
    were finished.

    Args:
        alphas: The penalties. By default 100, from the least that selects no column down to a
            hundredth of that if X has more columns than rows, and else to a thousandth.

    The other arguments are those of `ElasticNet` and its `fit`.
    """
    grid = options.grid(alphas)
    model = ElasticNet(
        l1_ratio=l1_ratio,
        fit_intercept=fit_intercept,
        standardize=standardize,
        penalty_factor=penalty_factor,
        tol=tol,
        max_iter=max_iter,
        memory_limit=memory_limit,
        checkpoint=checkpoint,
        verbose=verbose,
        random_state=random_state,
    )
    options.fraction(l1_ratio, "l1_ratio")
    settings = options.solver_settings(model.get_params())
    job = Job(X, model.get_params(), blas_threads=False)
    job.inputs.update(alphas=grid)
    return ElasticNetPath(job, job.regression(y, sample_weight), grid, settings, model)
