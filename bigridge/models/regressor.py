"""What every model of a number has in common."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin

from bigridge.formats.tables.lazy import computing_together
from bigridge.models.evaluation import rows_to_score
from bigridge.models.fitting import LinearEstimator
from bigridge.models.gaps import filled
from bigridge.models.job import targets_and_weights
from bigridge.models.saving import SavedModel


class Regressor(SavedModel, MultiOutputMixin, RegressorMixin):
    @abstractmethod
    def predict(self, X: Any) -> np.ndarray: ...

    @computing_together
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², averaged over targets. A dataset brings its own targets and weights."""
        return self._r2(X, y, sample_weight)

    def _r2(self, X: Any, y: Any, sample_weight: Any, **for_predict: Any) -> float:
        from sklearn.metrics import r2_score  # Loading it is slow.

        data = rows_to_score(self._lined_up(X), y, sample_weight, *for_predict.values())
        y, weights, gaps = filled(data, y, sample_weight)
        y, weights = targets_and_weights(data, y, weights)
        predicted = self.predict(data, **for_predict)
        if gaps is None:
            return float(r2_score(y, predicted, sample_weight=weights))
        counted = gaps.is_known[gaps.pattern_of] * (1.0 if weights is None else weights)
        each = zip(y.T, predicted.T, counted, strict=True)
        return float(np.mean([r2_score(a, b, sample_weight=w) for a, b, w in each]))


class LinearRegressor(Regressor, LinearEstimator):
    @computing_together
    def predict(self, X: Any, *, offset: ArrayLike | None = None) -> np.ndarray:
        """b + offset + Xβ, of shape (rows,) or (rows, targets). A dataset brings its own offset."""
        return self._linear_predictor(X, offset)

    @computing_together
    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: ArrayLike | None = None
    ) -> float:
        """R², averaged over targets. A dataset brings its own targets, weights and offset."""
        return self._r2(X, y, sample_weight, offset=offset)
