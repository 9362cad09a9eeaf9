"""Least squares under dropout, in closed form."""

from dataclasses import KW_ONLY
from numbers import Real
from typing import Any

import numpy as np

from bigridge.fitting.linear.problem import Regression
from bigridge.models.job import Job
from bigridge.models.parameters import estimator
from bigridge.models.regressor import LinearRegressor
from bigridge.models.tuned import Searched


@estimator
class DropoutRidge(Searched, LinearRegressor):
    """The linear model that training with dropout would give.

    Minimises the mean squared error over all dropout masks, without drawing any.

    Dropping each entry with probability φ, and scaling the rest by 1/(1 − φ), leaves its mean and
    gives it the variance x²φ/(1 − φ). The expected loss is therefore ridge's, with α = φ/(1 − φ)
    and the penalty factors cⱼ = Σ wᵢxᵢⱼ², taken before centring. Rescaling a column therefore
    changes no prediction, but shifting one does. The penalty grows with the rows, so more data
    calls for a lower rate.

    Args:
        rate: φ, at least 0 and less than 1, or "auto" to choose it as `RidgeCV` chooses α.

    The other arguments and attributes are those of `Ridge`, and with "auto" of `RidgeCV`.

    Attributes:
        rate_: The rate, as given or chosen.
    """

    rate: float | str = "auto"
    _: KW_ONLY
    solver: str = "auto"

    _penalty_name = "rate"

    def _given_alpha(self) -> np.ndarray | None:
        rate: Any = self.rate
        if isinstance(rate, str) and rate == "auto":
            return None
        if not isinstance(rate, Real) or not 0 <= float(rate) < 1:
            raise ValueError(f'rate must be at least 0 and less than 1, or "auto", not {rate!r}.')
        return np.array(float(rate) / (1 - float(rate)))

    def _regression(self, job: Job, y: Any, sample_weight: Any, offset: Any) -> Regression:
        regression = job.with_offset(y, sample_weight, offset)
        return regression._replace(options=regression.options._replace(is_by_size=True))

    @property
    def rate_(self) -> float:
        return self.alpha_ / (1 + self.alpha_) if isinstance(self.rate, str) else float(self.rate)
