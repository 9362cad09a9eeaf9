"""What a fitted linear model can do, however it was fitted."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from bigridge.core.block import Axis
from bigridge.core.convergence import Convergence
from bigridge.core.errors import DataError
from bigridge.core.family import Family
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.engine.engine import Engine
from bigridge.features.one_row import plain_row
from bigridge.fitting.multiply import multiply, multiply_stored
from bigridge.inputs.arrays import as_dataset
from bigridge.models.job import offsets
from bigridge.models.saving import SavedModel
from bigridge.models.using import require_offset, warn_if_unconverged
from bigridge.store.arrays import TEXT
from bigridge.store.columns import Columns
from bigridge.store.stored_array import StoredArray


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
    return _predictions(data, coefficients, intercepts, columns, model_name, budget)


def _predictions(
    data: Dataset,
    coefficients: np.ndarray | StoredArray,
    intercepts: np.ndarray | float,
    columns: Columns,
    model_name: str,
    budget: MemoryBudget,
) -> np.ndarray:
    columns.check_same(data._columns, data._name, model_name)
    shape = (*coefficients.shape[:-1], len(data))
    if len(data) == 0:
        return np.empty(shape)
    is_local = isinstance(coefficients, StoredArray) and coefficients._is_temporary
    engine = Engine(data._source, budget, is_local=is_local)
    try:
        if isinstance(coefficients, StoredArray):
            predictions = multiply_stored(engine, coefficients.ravel(), "Predicting")
        else:
            vectors = coefficients.reshape(-1, columns.count)
            predictions = multiply(engine.along_either(), vectors, Axis.ROWS, "Predicting")
    finally:
        engine.release()
    predictions += np.reshape(intercepts, (-1, 1))
    return predictions.reshape(shape)


def headings(stem: str, model: SavedModel, count: int) -> list[str]:
    """For a table with a column for each target or class: by its name, or else its position."""
    if count == 1:
        return [stem]
    names = model._output_names()
    return [f"{stem}_{name}" for name in (names if len(names) == count else range(count))]


class Linear(SavedModel):
    """A model whose scores are b + offset + Xβ."""

    coef_: Any  # an array, or a `StoredArray` if it does not fit
    _streamed = ("coef_",)
    intercept_: float | np.ndarray
    convergence_: Convergence
    _loss_name = "squared error"  # Only a model with the same loss can start a fit.
    _takes_exposure = False  # Only under the log link does log(exposure) multiply the mean.

    def _check_takes_exposure(self, data: Dataset, offset: Any) -> None:
        if not self._takes_exposure and offset is None and data.exposure is not None:
            raise DataError(
                f"{data._name} has an exposure, which only Poisson, Gamma and Tweedie models take."
                "\nUse one of them (--model poisson), or leave the exposure out."
            )

    def _linear_predictor(self, X: Any, offset: Any) -> np.ndarray:
        """What every method that predicts starts from."""
        check_is_fitted(self)
        warn_if_unconverged(self.convergence_)
        return self._linear_scores(X, offset)

    def _linear_scores(self, X: Any, offset: Any = None) -> np.ndarray:
        """Of shape (rows,) if `coef_` is one vector, and else (rows, scores)."""
        budget = MemoryBudget(self.memory_limit)
        has_offset = offset is not None or self._facts_.has_offset
        is_simple = isinstance(self.coef_, np.ndarray) and not has_offset
        if is_simple and (row := plain_row(X, self._columns, budget)):
            features, values = row
            return (self.coef_[..., features] @ values + self.intercept_)[np.newaxis]
        data = as_dataset(X, budget, like=self._columns)
        require_offset(self._facts_, data, offset)
        self._check_takes_exposure(data, offset)
        name = type(self).__name__
        scores = _predictions(data, self.coef_, self.intercept_, self._columns, name, budget)
        if (added := offsets(data, offset, np.size(self.intercept_))) is not None:
            scores += added if scores.ndim == 2 else added[0]
        return scores.T

    def coefficients(self) -> pd.DataFrame:
        """`coef_` as a table, indexed by the columns' ids, or else by their positions.

        With two classes, the name of its `columns` is the one that positive signs favour.
        """
        check_is_fitted(self)
        warn_if_unconverged(self.convergence_)
        coefficients = self._whole_coefficients(MemoryBudget(self.memory_limit))
        ids = self._columns.ids
        if ids is None:
            index = pd.RangeIndex(self._columns.count, name="column")
        else:
            index = pd.Index(ids.astype(object) if ids.dtype == TEXT else ids, name="column")
        names = pd.Index(headings("coefficient", self, len(coefficients)))
        if (positive := Family.of(self).positive_class) is not None:
            names.name = f"for {positive}"
        return pd.DataFrame(coefficients.T, index, names, copy=True)

    def _whole_coefficients(self, budget: MemoryBudget) -> np.ndarray:
        """`coef_` in memory, with a row for each score. A table of them takes as much again."""
        if isinstance(self.coef_, StoredArray):
            budget.hold(2 * self.coef_.nbytes, f"Reading {self.coef_.size:,} coefficients")
        return np.atleast_2d(self.coef_)
