"""The leading singular values and vectors of a matrix of any size."""

import warnings
from typing import Any

import numpy as np

from bigridge.fitting.iteration import Settings
from bigridge.fitting.linear.measuring import Measures
from bigridge.fitting.linear.plan import LANCZOS_STEPS, OVERSAMPLES
from bigridge.fitting.linear.problem import Regression, make_problem
from bigridge.fitting.linear.svd import Decomposition, leading_singular_vectors
from bigridge.models import options
from bigridge.models.job import Job
from bigridge.store import location
from bigridge.store.factors import check_free, write_factors
from bigridge.store.location import PathLike

_TOL = 1e-9


def randomized_svd(
    X: Any,
    rank: int,
    *,
    center: bool = False,
    n_oversamples: int = OVERSAMPLES,
    n_iter: int | str = "auto",
    out: PathLike | None = None,
    memory_limit: int | str | None = None,
    checkpoint: PathLike | None = None,
    verbose: bool = False,
    random_state: int | None = 0,
) -> tuple[Any, np.ndarray, Any]:
    """An approximation X ≈ U diag(s) Vt, from a block Krylov space of random vectors.

    Args:
        X: Anything that `Ridge.fit` takes. A dataset's weights are not used.
        rank: How many singular values to find. If the matrix has fewer, or some are below 3e-7 of
            the largest, fewer are returned, with a warning.
        center: Whether to subtract each column's mean. X stays sparse.
        n_oversamples: Extra random vectors, which speed up the last of the singular values.
        n_iter: The most products with X Xᵀ or XᵀX after the first, each one pass. "auto" is 7.
            Fewer are made if the vectors converge.
        out: A new store's path. U and Vt are then written there, a few vectors at a time, and
            returned as Zarr arrays.
        memory_limit: Peak memory of the process, such as "2GB".
        checkpoint: A folder in which to save the work as it goes. The same fit resumes from it.
        verbose: Whether to write the plan and progress to standard error.
        random_state: The seed of the random vectors.

    Returns:
        U of shape (rows, rank), s in falling order, and Vt of shape (rank, columns).
    """
    rank, center = options.whole_number(rank, "rank", 1), options.flag(center, "center")
    n_oversamples = options.whole_number(n_oversamples, "n_oversamples", 0)
    max_iter = LANCZOS_STEPS if n_iter == "auto" else options.whole_number(n_iter, "n_iter", 0) + 1
    seed, url = options.seed(random_state), None if out is None else location.resolve(out)
    if url is not None:
        check_free(url)
    running = {"memory_limit": memory_limit, "checkpoint": checkpoint, "verbose": verbose}
    job = Job(X, running | {"random_state": random_state})
    job.inputs.update(rank=rank, center=center, n_oversamples=n_oversamples, max_iter=max_iter)
    shape, budget = job.data.shape, job.budget
    possible = min(rank, *shape)
    if url is None:
        purpose = f"Returning factors of rank {possible:,} (which out= would write to a store)"
        budget.require(8 * (possible * (sum(shape) + 3 * min(shape)) + shape[1]), purpose)

    settings = Settings(tol=_TOL, max_iter=max_iter, seed=seed, rank=possible)
    with job.fitting("randomized_svd") as saved:
        problem = make_problem(
            job.engine,
            Regression.without_targets(shape[0], center),
            saved.keep("measures", Measures),
        )
        saved.offer()
        state = saved.keep("decomposition", Decomposition)
        found = saved.follow(leading_singular_vectors(problem, n_oversamples, settings, state))
        warn_if_reduced(rank, found.values.size)
        if url is None:
            return found.left().T, found.values, found.right()
        at_once = max(1, budget.free // (2 * 8 * (sum(shape) + 4 * min(shape))))
        U, Vt = write_factors(url, shape, found.values, found.left, found.right, at_once)
    return U, found.values, Vt


def warn_if_reduced(rank: int, found: int) -> None:
    if found < rank:
        warnings.warn(
            f"rank={rank} is more than the matrix's own, and is reduced to {found}.", stacklevel=3
        )
