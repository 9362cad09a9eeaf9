"""What a fitted linear model can do, however it was fitted."""

from typing import Any, Protocol

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from bigridge.core.block import Axis
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.memory import MemoryBudget
from bigridge.engine.passes import Engine
from bigridge.fitting.iteration import Outcome
from bigridge.fitting.multiply import multiply
from bigridge.fitting.problem import Regression
from bigridge.formats.in_memory.arrays import as_dataset
from bigridge.models.job import Job
from bigridge.models.regressor import Regressor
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
        vectors = coefficients.reshape(-1, columns.count)
        predictions = multiply(engine.along_either(), vectors, Axis.ROWS, "Predicting")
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


class Fits(Protocol):
    """Fits on all rows. Arrays have an axis for the penalties, and then one for the targets."""

    errors: np.ndarray
    norms: np.ndarray
    outcome: Outcome

    def coefficients(self, positions: list[int]) -> np.ndarray: ...

    def some_coefficients(self, columns: np.ndarray) -> np.ndarray: ...

    def intercepts(self) -> np.ndarray: ...


class LinearModel(Regressor):
    """Predicts b + Xβ."""

    coef_: np.ndarray

    def _adopt(
        self, job: Job, regression: Regression, fits: Fits, checkpoint: Checkpoint | None = None
    ) -> None:
        """Take the first of some fits as this model's result. For wide ridge that takes a pass."""
        checkpoint = checkpoint or Checkpoint()
        [coefficients] = checkpoint.keep("coefficients", fits.coefficients, [0])
        [intercepts] = checkpoint.keep("intercepts", fits.intercepts)
        self.coef_ = coefficients[0] if regression.n_targets == 1 else coefficients
        self.intercept_ = float(intercepts[0]) if regression.y.ndim == 1 else intercepts
        self.n_iter_ = np.full(regression.n_targets, fits.outcome.iterations)
        self.solver_ = fits.outcome.solver
        self._columns = job.data._columns.in_memory()

    def predict(self, X: Any) -> np.ndarray:
        """Predictions of shape (rows,) or (rows, targets), for anything that `fit` takes."""
        check_is_fitted(self)
        name = type(self).__name__
        return linear_predictions(
            X, self.coef_, self.intercept_, self._columns, name, self.memory_limit
        ).T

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
