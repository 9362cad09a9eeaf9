"""What every regression model has in common, however it predicts."""

from abc import abstractmethod
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bigridge.core.convergence import Convergence
from bigridge.core.memory import MemoryBudget
from bigridge.formats.in_memory.arrays import as_dataset
from bigridge.models.job import targets_and_weights
from bigridge.models.saving import SavedModel


def rows_with_targets(y: np.ndarray) -> slice | np.ndarray:
    """A table that is lined up with a model keeps its rows that have no target, with NaN there."""
    is_known = ~np.isnan(y.reshape(len(y), -1)).any(axis=1)
    return slice(None) if is_known.all() else is_known


class Regressor(SavedModel, MultiOutputMixin, RegressorMixin, BaseEstimator):
    memory_limit: int | str | None
    intercept_: float | np.ndarray
    convergence_: Convergence

    @abstractmethod
    def predict(self, X: Any) -> np.ndarray: ...

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², averaged over targets. A dataset brings its own targets and weights."""
        check_is_fitted(self)
        data = as_dataset(X, MemoryBudget(self.memory_limit), like=self._columns)
        if y is None and sample_weight is None and data.y is not None and np.isnan(data.y).any():
            data = data[rows_with_targets(data.y)]
        y, weights = targets_and_weights(data, y, sample_weight)
        return float(r2_score(y, self.predict(data), sample_weight=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
