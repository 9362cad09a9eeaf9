"""Poisson ridge, for counts and rates."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_tweedie_score
from sklearn.utils import Tags

from bigridge.core.errors import DataError
from bigridge.core.limits import check_scale
from bigridge.fitting.linear.glm import GLMFit
from bigridge.fitting.linear.losses import Loss, Poisson, expected_counts
from bigridge.fitting.linear.problem import Regression
from bigridge.formats.tables.lazy import computing_together
from bigridge.models.classes import one_a_row
from bigridge.models.evaluation import rows_to_score
from bigridge.models.glm import AtOnePenalty, CrossValidated, GeneralisedLinear
from bigridge.models.job import Job, depth_of_caller, targets_and_weights
from bigridge.operators.design import Standardize
from bigridge.store.location import PathLike

_WIDEST_LOG = 25  # Exposures seldom differ by a factor of 10¹¹.


def as_counts(y: np.ndarray) -> np.ndarray:
    counts = one_a_row(y)
    if counts[row := counts.argmin()] < 0:
        raise DataError(
            f"y, row {row}: {counts[row]:g} is negative, and a Poisson model needs counts.\n"
            "Fix the value, or fit ridge."
        )
    check_scale(counts.max(), "y")
    return counts


class CountModel(RegressorMixin, GeneralisedLinear):
    _link = "log"

    def _loss(self, job: Job, y: Any, sample_weight: Any, offset: Any) -> tuple[Regression, Loss]:
        y, weights = targets_and_weights(job.data, y, sample_weight)
        counts = as_counts(y)
        if not (counts if weights is None else counts * weights).any():
            raise DataError("Every count is zero, so the rate has no finite logarithm.")
        regression = job.with_offset(counts, weights, offset)
        if regression.offset is not None and (spread := np.ptp(regression.offset)) > _WIDEST_LOG:
            warnings.warn(
                f"The offset ranges over {spread:g}, which is a lot for a logarithm.\n"
                "If it is the exposure itself, give its logarithm.",
                stacklevel=depth_of_caller(),
            )
        return regression, Poisson(counts)

    def _take(self, job: Job, fit: GLMFit) -> None:
        super()._take(job, fit)
        self.coef_, self.intercept_ = fit.coefficients[0], float(fit.intercepts[0])

    @computing_together
    def predict(self, X: Any, *, offset: ArrayLike | None = None) -> np.ndarray:
        """The expected counts, exp(b + offset + Xβ). A dataset brings its own offset."""
        return expected_counts(self._linear_predictor(X, offset))

    @computing_together
    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: ArrayLike | None = None
    ) -> float:
        """D², the fraction of the deviance about the mean count that is explained."""
        data = rows_to_score(self._lined_up(X), y, sample_weight, offset)
        y, weights = targets_and_weights(data, y, sample_weight)
        means = np.maximum(self.predict(data, offset=offset), np.finfo(float).tiny)
        return float(d2_tweedie_score(as_counts(y), means, sample_weight=weights, power=1))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


class PoissonRidge(CountModel, AtOnePenalty):
    """A model of counts: Poisson regression with a ridge penalty.

    Minimises Σ wᵢ devianceᵢ + α Σ cⱼ(βⱼ − mⱼ)², for counts whose mean is exp(b + offset + x·β).

    Counts need not be whole. For rates, give the logarithm of the exposure as the offset.

    Args:
        alpha: The penalty α, which is scikit-learn's times the sum of the weights.

    The other arguments are those of `LogisticRidge`.

    Attributes:
        coef_, intercept_: β, of shape (columns,), and b.
        convergence_, n_iter_, solver_: As in `LogisticRidge`.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        prior_mean: ArrayLike | None = None,
        fit_intercept: bool = True,
        standardize: Standardize = False,
        penalty_factor: ArrayLike | None = None,
        tol: float = 1e-6,
        max_iter: int | None = None,
        memory_limit: int | str | None = None,
        checkpoint: PathLike | None = None,
        verbose: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.alpha = alpha
        self.prior_mean = prior_mean
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.tol = tol
        self.max_iter = max_iter
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state


class PoissonRidgeCV(CountModel, CrossValidated):
    """`PoissonRidge` with α chosen by cross-validation.

    `alphas`, `cv` and the attributes about the penalty are those of `LogisticRidgeCV`, but the
    folds are not stratified.
    """

    def __init__(
        self,
        alphas: ArrayLike | None = None,
        *,
        cv: Any = 5,
        prior_mean: ArrayLike | None = None,
        fit_intercept: bool = True,
        standardize: Standardize = False,
        penalty_factor: ArrayLike | None = None,
        tol: float = 1e-6,
        max_iter: int | None = None,
        memory_limit: int | str | None = None,
        checkpoint: PathLike | None = None,
        verbose: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.alphas = alphas
        self.cv = cv
        self.prior_mean = prior_mean
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.tol = tol
        self.max_iter = max_iter
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state
