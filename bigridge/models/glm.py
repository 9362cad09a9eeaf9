"""What the models with a loss other than the squared error share."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from bigridge.fitting.iteration import Outcome
from bigridge.fitting.linear.problem import Regression
from bigridge.models import options
from bigridge.models.inference import WithStandardErrors
from bigridge.models.parameters import WithPrior, estimator


@estimator
class GeneralisedLinear(WithStandardErrors, WithPrior):
    _: KW_ONLY
    l1_ratio: float = 0.0

    _max_iter, _step_name = 200, "Newton steps"

    def _given_alpha(self) -> np.ndarray | None:
        return (
            np.array(options.single_number(self.alpha, "alpha")) if hasattr(self, "alpha") else None
        )

    def _take(
        self, regression: Regression, coefficients: Any, intercepts: np.ndarray, outcome: Outcome
    ) -> None:
        super()._take(regression, coefficients, intercepts, outcome)
        self.n_iter_ = outcome.iterations
        self.solver_ = "newton-cg" if regression.selection is None else "newton-cd"
