"""What a fitted linear model can do, however it was fitted."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bigridge.core.block import Axis
from bigridge.core.convergence import Convergence
from bigridge.core.memory import MemoryBudget
from bigridge.engine.passes import Engine
from bigridge.formats.arrays import as_dataset
from bigridge.models.regression_job import RegressionJob, targets_and_weights
from bigridge.models.saving import SavedModel
from bigridge.operators.products import multiply
from bigridge.solvers.fits import RidgeFits
from bigridge.store.arrays import TEXT
from bigridge.store.columns import Columns


def linear_predictions(
    X: Any,
    coefficients: np.ndarray,
    intercepts: np.ndarray | float,
    columns: Columns,
    model_name: str,
    memory_limit: int | str | None,
) -> np.ndarray:
    """b + Xβ in one pass. Where `coefficients` has its columns, the result has the rows of X."""
    budget = MemoryBudget(memory_limit)
    data = as_dataset(X, budget, like=columns)
    columns.check_same(data._columns, data._name, model_name)
    shape = (*coefficients.shape[:-1], len(data))
    if len(data) == 0:
        return np.empty(shape)
    engine = Engine(data._source, budget)
    try:
        predictions = multiply(
            engine, coefficients.reshape(-1, columns.count), Axis.ROWS, "Predicting"
        )
    finally:
        engine.release()
    predictions += np.reshape(intercepts, (-1, 1))
    return predictions.reshape(shape)


def headings(stem: str, columns: Columns, n_targets: int) -> list[str]:
    """For a table with a column for each target: by the target's name, or else its position."""
    if n_targets == 1:
        return [stem]
    names = columns.encoding.target if columns.encoding else []
    return [f"{stem}_{name}" for name in (names if len(names) == n_targets else range(n_targets))]


def rows_with_targets(y: np.ndarray) -> slice | np.ndarray:
    """A table that is lined up with a model keeps its rows that have no target, with NaN there."""
    is_known = ~np.isnan(y.reshape(len(y), -1)).any(axis=1)
    return slice(None) if is_known.all() else is_known


class LinearModel(SavedModel, MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Predicts b + Xβ."""

    memory_limit: int | str | None
    coef_: np.ndarray
    intercept_: float | np.ndarray
    convergence_: Convergence

    def _adopt(self, job: RegressionJob, fits: RidgeFits) -> None:
        """Take the first of some fits as this model's result."""
        [coefficients] = fits.coefficients([0])
        [intercepts] = fits.intercepts()
        self.coef_ = coefficients[0] if job.n_targets == 1 else coefficients
        self.intercept_ = float(intercepts[0]) if job.y.ndim == 1 else intercepts
        self.n_iter_ = np.full(job.n_targets, fits.iterations)
        self.solver_ = fits.solver
        self._columns = job.data._columns.in_memory()

    def predict(self, X: Any) -> np.ndarray:
        """Predictions of shape (rows,) or (rows, targets), for anything that `fit` takes."""
        check_is_fitted(self)
        name = type(self).__name__
        return linear_predictions(
            X, self.coef_, self.intercept_, self._columns, name, self.memory_limit
        ).T

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², averaged over targets. A dataset brings its own targets and weights."""
        check_is_fitted(self)
        data = as_dataset(X, MemoryBudget(self.memory_limit), like=self._columns)
        if y is None and sample_weight is None and data.y is not None and np.isnan(data.y).any():
            data = data[rows_with_targets(data.y)]
        y, weights = targets_and_weights(data, y, sample_weight)
        return float(r2_score(y, self.predict(data), sample_weight=weights))

    def coefficients(self) -> pd.DataFrame:
        """`coef_` as a table, indexed by the columns' ids, or else by their positions."""
        check_is_fitted(self)
        ids = self._columns.ids
        if ids is None:
            index = pd.RangeIndex(self.n_features_in_, name="column")
        else:
            index = pd.Index(ids.astype(object) if ids.dtype == TEXT else ids, name="column")
        coefficients = np.atleast_2d(self.coef_)
        names = headings("coefficient", self._columns, len(coefficients))
        return pd.DataFrame(coefficients.T, index, names, copy=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
