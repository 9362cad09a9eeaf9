"""Models of counts, rates and amounts, whose mean is the exponential of the score."""

from dataclasses import KW_ONLY
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_tweedie_score
from sklearn.utils import Tags

from bigridge.core.errors import DataError
from bigridge.core.limits import check_scale
from bigridge.engine import vec
from bigridge.fitting.linear.losses import Tweedie, bounded_exp
from bigridge.fitting.linear.problem import Regression
from bigridge.formats.tables.lazy import computing_together
from bigridge.models.classes import one_a_row
from bigridge.models.evaluation import rows_to_score
from bigridge.models.exposure import refuse_raw_exposure
from bigridge.models.glm import GeneralisedLinear
from bigridge.models.job import Job, offsets, targets_and_weights
from bigridge.models.parameters import estimator
from bigridge.models.tuned import Tuned


def _as_amounts(y: np.ndarray, power: float) -> np.ndarray:
    amounts = vec.long_last(y)[0] if vec.is_in_parts(y) and y.size == len(y) else one_a_row(y)
    for span, some in vec.in_order(amounts):
        row, least = span.start + some.argmin(), some.min()
        if least < 0:
            raise DataError(
                f"y, row {row}: {least:g} is negative, and this model needs counts or amounts.\n"
                "Fix the value, or fit ridge."
            )
        if least == 0 and power == 2:
            raise DataError(
                f"y, row {row}: a Gamma model needs amounts above 0.\n"
                "Leave out the rows with 0, or fit a Tweedie model with a power below 2."
            )
    check_scale(vec.extremes(amounts)[1], "y")
    return amounts


class _LogLinear(RegressorMixin, GeneralisedLinear):
    power: float
    _link = _loss_name = "log"
    _takes_exposure = True

    def _regression(self, job: Job, y: Any, sample_weight: Any, offset: Any) -> Regression:
        power: Any = self.power
        if not isinstance(power, Real) or not 1 <= float(power) <= 2:
            raise ValueError(f"power must be from 1 (Poisson) to 2 (Gamma), not {power!r}.")
        y, weights = targets_and_weights(job.data, y, sample_weight)
        amounts = _as_amounts(y, self.power)
        if not vec.summed(lambda y, w: np.sum(y * w), amounts, 1 if weights is None else weights):
            raise DataError("Every count is zero, so the rate has no finite logarithm.")
        regression = job.with_offset(amounts, weights, offset)
        loss = Tweedie(float(power))
        if regression.offset is not None:
            job.budget.require(12 * 8 * min(amounts.size, vec.LONG), "Checking the offset")
            given = None if offset is None else regression.offset
            refuse_raw_exposure(job.data, loss, amounts, regression.row_weights, given)
        return regression._replace(loss=loss)

    @computing_together
    def predict(self, X: Any, *, offset: ArrayLike | None = None) -> np.ndarray:
        """The means, exp(b + offset + Xβ). A dataset brings its own offset or exposure."""
        return bounded_exp(self._linear_predictor(X, offset))

    @computing_together
    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: ArrayLike | None = None
    ) -> float:
        """D², the fraction of the deviance about the mean that is explained."""
        data = rows_to_score(self._lined_up(X), y, sample_weight, offset)
        y, weights = targets_and_weights(data, y, sample_weight)
        means = np.maximum(self.predict(data, offset=offset), np.finfo(float).tiny)
        amounts = _as_amounts(y, self.power)
        weights = np.ones(len(data)) if weights is None else weights
        given = None if offset is None else offsets(data, offset, 1)
        refuse_raw_exposure(data, Tweedie(self.power), amounts, weights, given)
        return float(d2_tweedie_score(amounts, means, sample_weight=weights, power=self.power))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


@estimator
class PoissonRidge(_LogLinear):
    """A model of counts: Poisson regression with a ridge penalty, or with a lasso's too.

    Minimises Σ wᵢ devianceᵢ plus the penalty of `LogisticRidge`, for counts whose mean is
    exp(b + offset + x·β). Counts need not be whole. If rows were at risk for different times, pass
    `offset=np.log(exposure)`, or a dataset that has an exposure.

    Args:
        alpha: The penalty α, which is scikit-learn's times the sum of the weights.

    The other arguments are those of `LogisticRidge`.

    Attributes:
        coef_, intercept_: β, of shape (columns,), and b.
        convergence_, n_iter_, solver_, standardize_: As in `LogisticRidge`.
    """

    alpha: float = 1.0

    power = 1.0


@estimator
class PoissonRidgeCV(Tuned, _LogLinear):
    """`PoissonRidge` with α chosen by cross-validation.

    `alphas`, `cv` and the attributes about the penalty are those of `LogisticRidgeCV`, but the
    folds are not stratified.
    """

    power = 1.0


@estimator
class TweedieRidge(_LogLinear):
    """A model of amounts, such as costs, whose variance grows as a power of their mean.

    Args:
        power: From 1, which is `PoissonRidge`, to 2, which is the Gamma model and needs amounts
            above 0. Between them, amounts may be exactly 0.

    The other arguments, and the attributes, are those of `PoissonRidge`.
    """

    alpha: float = 1.0
    _: KW_ONLY
    power: float = 1.5


@estimator
class TweedieRidgeCV(Tuned, _LogLinear):
    """`TweedieRidge` with α chosen as `PoissonRidgeCV` chooses it."""

    _: KW_ONLY
    power: float = 1.5
