"""The elastic net at many penalties, each fit starting from the last."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bigridge.core.block import Axis
from bigridge.core.memory import MemoryBudget
from bigridge.engine.passes import Engine
from bigridge.formats.in_memory.arrays import as_dataset
from bigridge.models import options
from bigridge.models.elastic_net import ElasticNet
from bigridge.models.elastic_net_job import ElasticNetJob
from bigridge.models.regularization_path import RegularizationPath
from bigridge.operators.screening import combine
from bigridge.solvers.constraint import alpha_at_norm
from bigridge.solvers.elastic_net import ElasticNetFits, default_alphas
from bigridge.solvers.ridge import Settings
from bigridge.store.location import PathLike

_FINEST_GAP = 1e-13


class ElasticNetPath(RegularizationPath):
    """The path that `enet_path` returns. It keeps only the coefficients that are not zero."""

    _function = "enet_path"
    _job: ElasticNetJob
    _fits: ElasticNetFits

    def _follow(self, alphas: np.ndarray | None) -> tuple[np.ndarray, ElasticNetFits]:
        job = self._job
        if alphas is None:
            alphas = default_alphas(self._problem, job.penalty, job.settings)
        fits = ElasticNetFits(self._problem, alphas, job.penalty, job.settings)
        job.warn_if_cut_short(fits, alphas.size)
        return fits.alphas, fits

    @property
    def _fine_settings(self) -> Settings:
        """A norm is only as accurate as the root of the gap, so `at_norm` needs tol²."""
        tol = self._job.settings.tol
        return replace(self._job.settings, tol=min(tol, max(tol**2, _FINEST_GAP)))

    def _nearest(self, alpha: float) -> int:
        return int(np.abs(self.alphas - alpha).argmin())

    def _solve(self, alphas: np.ndarray) -> ElasticNetFits:
        start = self._fits.support(self._nearest(alphas.max()))
        return self._job.fit_at(self._problem, alphas, self._fine_settings, start)

    def _alpha_at_norm(self, radius: float, target: int) -> float:
        job, norms = self._job, self._fits.norms[:, target]
        # Where the norm stays level, the smallest α is the one that the search goes on from.
        closest = np.lexsort((self.alphas, np.abs(norms - radius)))[0]
        columns, counts, coefs = self._fits.support(closest)
        start = columns, counts, coefs[[target]]

        def norm_at(alpha: float) -> float:
            nonlocal start
            with job.budget.temporarily():
                alone = self._problem_of(target)
                fits = job.fit_at(alone, np.array([alpha]), self._fine_settings, start)
            start = fits.support(0)
            return fits.norms.item()

        return alpha_at_norm(radius, norm_at, self.alphas, norms, job.settings.tol, is_l1=True)

    def _predictions(self, X: Any) -> np.ndarray:
        budget, columns = MemoryBudget(self._model.memory_limit), self._job.data._columns
        data = as_dataset(X, budget, like=columns)
        columns.check_same(data._columns, data._name, "the path")
        selected, shape = self._fits.columns, (*self.intercepts.shape, len(data))
        if len(data) == 0:
            return np.empty(shape)
        engine, count = Engine(data._source, budget), self.intercepts.size
        try:
            blocks = engine.along(Axis.ROWS if engine.can_read(Axis.ROWS) else Axis.COLUMNS)
            sums = 2 if blocks.axis is Axis.ROWS else blocks.sums_held
            needed = 8 * count * (3 * selected.size + sums * len(data))
            blocks.reserve(needed, "Predicting", resident=False)
            coefs = self._fits.some_coefficients(selected).reshape(count, selected.size)
            predictions = combine(blocks, selected, coefs).reshape(shape)
        finally:
            engine.release()
        predictions += self.intercepts[..., None]
        return predictions


def enet_path(
    X: Any,
    y: ArrayLike | None = None,
    alphas: ArrayLike | None = None,
    *,
    l1_ratio: float = 0.5,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: bool = False,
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
    grid = None if alphas is None else options.non_negative(alphas, "alphas").ravel()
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
    job = ElasticNetJob(X, y, sample_weight, model.get_params())
    job.inputs.update(alphas=grid)
    return ElasticNetPath(job, grid, model)
