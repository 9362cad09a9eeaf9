"""Fits at many penalties, in passes that they share."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

from numpy.typing import ArrayLike

from bigridge.formats.tables.lazy import computing_together
from bigridge.inputs.arrays import as_dataset
from bigridge.models import options
from bigridge.models.elastic_net import ElasticNet
from bigridge.models.job import Job
from bigridge.models.regularization_path import RegularizationPath
from bigridge.models.ridge import Ridge
from bigridge.models.svd import warn_if_reduced
from bigridge.operators.design import Standardize
from bigridge.store.location import PathLike


@computing_together
def ridge_path(
    X: Any,
    y: ArrayLike | None = None,
    alphas: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: Standardize | Literal["auto"] = "auto",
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
    job = Job(X, model.get_params(), partial(as_dataset, y=y))
    regression = job.with_offset(y, sample_weight, offset)
    if rank is not None:
        settings = replace(
            settings, rank=min(options.whole_number(rank, "rank", 1), *job.data.shape)
        )
        warn_if_reduced(rank, settings.rank)
    job.inputs.update(alphas=grid, rank=settings.rank, truncate=truncate)
    return RegularizationPath("ridge_path", job, regression, grid, settings, model)


@computing_together
def enet_path(
    X: Any,
    y: ArrayLike | None = None,
    alphas: ArrayLike | None = None,
    *,
    l1_ratio: float = 0.5,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    standardize: Standardize | Literal["auto"] = "auto",
    penalty_factor: ArrayLike | None = None,
    tol: float = 1e-6,
    max_iter: int | None = None,
    memory_limit: int | str | None = None,
    checkpoint: PathLike | None = None,
    verbose: bool = False,
    random_state: int | None = 0,
) -> RegularizationPath:
    """Fit the elastic net at every α, from the largest down, in about one pass for each.

    If the selected columns outgrow `memory_limit`, the path holds the penalties that were finished,
    and counts as unconverged.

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
    selection = model._selection()
    settings = options.solver_settings(model.get_params())
    job = Job(X, model.get_params(), partial(as_dataset, y=y), blas_threads=False)
    job.inputs.update(alphas=grid)
    regression = job.with_offset(y, sample_weight, offset)._replace(selection=selection)
    return RegularizationPath("enet_path", job, regression, grid, settings, model)
