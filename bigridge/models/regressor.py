"""What every regression model has in common, however it predicts."""

from abc import abstractmethod
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from bigridge.core.convergence import Convergence
from bigridge.formats.tables.lazy import computing_together
from bigridge.models.evaluation import rows_to_score
from bigridge.models.job import targets_and_weights
from bigridge.models.saving import SavedModel


class Regressor(SavedModel, MultiOutputMixin, RegressorMixin, BaseEstimator):
    intercept_: float | np.ndarray
    convergence_: Convergence

    @abstractmethod
    def predict(self, X: Any) -> np.ndarray: ...

    @computing_together
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², averaged over targets. A dataset brings its own targets and weights."""
        return self._r2(X, y, sample_weight)

    def _r2(self, X: Any, y: Any, sample_weight: Any, **for_predict: Any) -> float:
        data = rows_to_score(self._lined_up(X), y, sample_weight, *for_predict.values())
        y, weights = targets_and_weights(data, y, sample_weight)
        return float(r2_score(y, self.predict(data, **for_predict), sample_weight=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
