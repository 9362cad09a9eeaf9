"""`Features`, the scikit-learn transformer."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.features.frames import encode_frame, is_frame, learn_frame, opened
from bigridge.features.options import MIN_COUNT, Column, TableOptions
from bigridge.features.summary import columns_by_kind
from bigridge.formats.tables.dialect import Dialect
from bigridge.formats.tables.lazy import computing_together
from bigridge.store.columns import Columns

Names = Column | Sequence[Column]


class Features(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """The step from a table to a sparse matrix, which reads each column as a person would.

    Give it to a model as `features=`, or use it alone. `convert` takes the same keywords. Columns
    are given by name or by position, and one that is not named is judged by its cells.

    Args:
        drop: Columns to leave out.
        categorical: Columns that get a feature for each value, exactly as it is written.
        numbers: Columns that are quantities and nothing else.
        dates: Columns that become a trend, a month, a weekday and an hour.
        text: Columns whose words and pairs of words become features.
        cross: Pairs of categories, such as `[("city", "shop")]`, or "all". Each pair of their
            levels that `min_count` rows have becomes a feature.
        splines: Numbers whose effect may bend, or "all".
        missing: How to fill a gap in a number: "mean", which also marks it, or "zero".
        time: The column of dates or numbers by which to validate on later rows.
        date_format: How dates are written, such as "%d/%m/%Y", where their cells leave it open.
        decimal: "." or ",", where the cells leave it open.
        min_count: The fewest rows in which a pair of levels must occur.

    Attributes:
        kinds_: For each way of reading a column, the columns that were read so.
    """

    def __init__(
        self,
        *,
        drop: Names | None = None,
        categorical: Names | None = None,
        numbers: Names | None = None,
        dates: Names | None = None,
        text: Names | None = None,
        cross: str | Sequence[Names] | None = None,
        splines: Names | None = None,
        missing: str = "mean",
        time: Column | None = None,
        date_format: str | None = None,
        decimal: str | None = None,
        min_count: int = MIN_COUNT,
    ) -> None:
        self.drop = drop
        self.categorical = categorical
        self.numbers = numbers
        self.dates = dates
        self.text = text
        self.cross = cross
        self.splines = splines
        self.missing = missing
        self.time = time
        self.date_format = date_format
        self.decimal = decimal
        self.min_count = min_count

    @computing_together
    def fit(self, X: Any, y: Any = None) -> "Features":
        """Learn the columns of a DataFrame or an array. `y` tells which whole numbers are codes."""
        budget = MemoryBudget()
        with opened(as_frame(X), budget) as table:
            self._columns = learn_frame(table, options_of(self), y, budget)
        self.kinds_ = columns_by_kind(self._columns)
        return self

    def transform(self, X: Any) -> sp.csr_array:
        """A row of features for each row of X, whose columns are found by name."""
        check_is_fitted(self)
        budget = MemoryBudget()
        with opened(as_frame(X, self._columns), budget) as table:
            return encode_frame(table, self._columns, None, budget)[0].to_scipy()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Such as "area", "city=Oslo" and "sold:month=05"."""
        check_is_fitted(self)
        return np.asarray(self._columns.names).astype(object)

    @property
    def n_features_in_(self) -> int:
        """The number of columns in X."""
        return len(self._columns.inputs)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names."""
        return np.array(self._columns.inputs, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def options_of(features: Features | None) -> TableOptions:
    if features is None:
        return TableOptions()
    if not isinstance(features, Features):
        raise ValueError(f"features must be a Features, or None, not {features!r}.")
    return TableOptions.of(Dialect(None, decimal=features.decimal), features.get_params())


def as_frame(X: Any, like: Columns | None = None) -> Any:
    """An array's columns are called x0, x1 and so on, unless they stand for those of `like`."""
    if is_frame(X):
        return X
    if isinstance(X, Dataset | str | os.PathLike):
        raise DataError(
            "Features reads a DataFrame or an array, and a store's features are already made.\n"
            "Give its keywords to convert."
        )
    cells = np.array(X, object) if isinstance(X, list | tuple) else X  # or numbers become text
    frame = pd.DataFrame(check_array(cells, dtype=None, ensure_all_finite=False)).infer_objects()
    names = like.inputs if like else [f"x{j}" for j in range(frame.shape[1])]
    if len(names) != frame.shape[1]:
        raise DataError(
            f"X has {frame.shape[1]} features, but Features is expecting {len(names)} features "
            "as input."
        )
    return frame.set_axis(names, axis="columns")
