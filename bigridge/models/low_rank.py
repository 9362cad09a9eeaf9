"""The double ridge: a penalised low-rank fit of a fully observed matrix."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bigridge.fitting.linear.measuring import Measures
from bigridge.fitting.linear.plan import OVERSAMPLES
from bigridge.fitting.linear.problem import Regression, make_problem
from bigridge.fitting.linear.svd import Decomposition, leading_singular_vectors
from bigridge.models import options
from bigridge.models.facts import facts_of, rare_facts
from bigridge.models.job import Job
from bigridge.models.linear import linear_predictions
from bigridge.models.overlap import sampled_hashes
from bigridge.models.saving import SavedModel
from bigridge.models.using import warn_if_unconverged
from bigridge.store.location import PathLike

DEFAULT_MAX_ITER = 1000
_COUNTS_TO_RANK = 1e-4  # a singular value, over the largest
# A vector's error is its residual over the gap to its neighbours, so the solver aims below `tol`.
_MARGIN = 1e-2


class LowRank(SavedModel, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A matrix's leading components, with shrunken singular values.

    Minimises ‖X − ABᵀ‖² + α‖A‖² + α‖B‖² over factors of a given rank. Absent entries are zeros.

    Among the factorisations of M = ABᵀ, the least penalty is 2α times the sum of M's singular
    values. That leaves M's singular vectors free, and by von Neumann's trace inequality the best
    are X's leading ones. Each singular value d of X then gives (d − m)² + 2αm, which is least at
    m = max(d − α, 0). So the fit is a soft-thresholded truncated SVD, the very limit of alternating
    ridge regressions, and block Lanczos reaches it in fewer passes than they do.

    Args:
        rank: The most components to keep. There are fewer if X has fewer singular values above α.
        alpha: The penalty α. With 0, the result is the truncated SVD.
        tol: Each singular vector q ends with ‖Gq − d²q‖ within tol·d², where G is XᵀX or X Xᵀ.
        max_iter: The most products with G, by default 1,000.
        memory_limit: Peak memory of the process, such as "2GB"; by default half the machine's.
        checkpoint: A folder in which to save the work as it goes. The same fit resumes from it.
        verbose: Whether to write the plan and progress to standard error.
        random_state: The seed of the starting vectors.

    Attributes:
        components_: The fit's right singular vectors, as orthonormal rows.
        singular_values_: The fit's positive singular values d − α, falling.
        rank_: How many of them are above 1e-4 of the largest.
        convergence_: Whether `tol` was met, the largest ‖Gq − d²q‖/d², and the work done.
        n_iter_: The products with G that were taken.
    """

    def __init__(
        self,
        rank: int = 32,
        *,
        alpha: float = 0.0,
        tol: float = 1e-6,
        max_iter: int | None = None,
        memory_limit: int | str | None = None,
        checkpoint: PathLike | None = None,
        verbose: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.rank = rank
        self.alpha = alpha
        self.tol = tol
        self.max_iter = max_iter
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to anything that `Ridge.fit` takes. Targets and weights are not used."""
        rank, parameters = options.whole_number(self.rank, "rank", 1), self.get_params(deep=False)
        alpha = options.single_number(self.alpha, "alpha")
        settings, job = options.solver_settings(parameters, DEFAULT_MAX_ITER), Job(X, parameters)
        n_columns, shorter = job.data.shape[1], min(job.data.shape)
        rank = min(rank, shorter)
        job.budget.require(
            8 * (rank * (n_columns + 4 * shorter) + n_columns), f"A fit of rank {rank:,}"
        )
        with job.fitting("LowRank") as checkpoint:
            regression = Regression.without_targets(len(job.data), centre=False)
            problem = make_problem(job.engine, regression, checkpoint.keep("measures", Measures))
            checkpoint.offer()
            stricter = replace(settings, tol=_MARGIN * settings.tol, rank=rank)
            state = checkpoint.keep("decomposition", Decomposition)
            found = checkpoint.follow(
                leading_singular_vectors(problem, OVERSAMPLES, stricter, state)
            )
            values = found.values[found.values > alpha] - alpha
            self.components_ = checkpoint.keep("components", found.right, slice(values.size))

        self.singular_values_, self.n_iter_ = values, found.outcome.iterations
        self.rank_ = int(np.count_nonzero(values > _COUNTS_TO_RANK * values.max(initial=0)))
        self._columns = job.data._columns.in_memory()
        columns = problem.design.columns
        facts = rare_facts(job.data, columns) | sampled_hashes(job.data._source)
        baseline = columns.squared_norms.sum() / len(job.data) / n_columns
        self._facts_ = facts_of(job.data, baseline=baseline, **facts)
        self.convergence_ = job.convergence(found.outcome, settings, penalty="rank")
        return self

    def transform(self, X: Any) -> np.ndarray:
        """X·`components_`ᵀ in one pass, for anything that `fit` takes.

        These scores are not shrunk. With s for `singular_values_`, the fitted matrix is
        `scores * (s / (s + alpha)) @ components_`, which is dense.
        """
        check_is_fitted(self)
        warn_if_unconverged(self.convergence_)
        name = type(self).__name__
        return linear_predictions(X, self.components_, 0, self._columns, name, self.memory_limit).T

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
