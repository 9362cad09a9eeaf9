"""What a fit learns of its data, for its report and its standard errors."""

import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bigridge.core.limits import FEWEST_TO_NAME
from bigridge.engine import vec
from bigridge.engine.dataset import Dataset, source_of
from bigridge.engine.temporary import for_a_model
from bigridge.fitting.linear.problem import Regression
from bigridge.models.overlap import sampled_hashes
from bigridge.models.splits import DrawnFolds
from bigridge.operators.design import ColumnSummary
from bigridge.operators.weights import Folds

BY_COLUMN = ("spreads", "is_common", "is_rare")  # the facts that stay in a store if they do not fit


@dataclass(frozen=True)
class Facts:
    """A model keeps these as `_facts_`. Any may be unknown, as all are if 0.1.0 saved it."""

    source: str | None = None  # the files or the store
    n_rows: int | None = None
    n_entries: int | None = None
    targets: list[str] = field(default_factory=list)
    target_rows: list[int] | None = None  # under REML, how many rows count for each target
    # Of the targets, the weights and the offset, by which the training data is known again.
    checksum: int | None = None
    weights_checksum: int | None = None
    offset_checksum: int | None = None
    is_weighted: bool = False
    has_offset: bool = False
    has_exposure: bool = False  # whose logarithm the offset is
    # Of each column: the weighted standard deviation, and whether the mean is above ½. Together
    # they give the share of the rows that have a category's level.
    spreads: Any = None  # an array, a `StoredArray` or None
    is_common: Any = None
    is_rare: Any = None  # whether too few rows have the column for a report to name it
    # Of some training rows, over so many of the first columns.
    row_hashes: np.ndarray | None = None
    hashed_columns: int | None = None
    # The score of a constant, or of popularity, by the measure that chose the settings.
    baseline: float | None = None
    is_started: bool = False  # whether a recommender took settings from an earlier one
    n_folds: int | None = None
    has_groups: bool = False  # that the fit was given, or found in repeated ids
    validates_later: bool = False  # whether each fold's held-out rows follow its training rows
    # What `scores_of` gives for the rows that the folds held out, and for the latest fifth of the
    # rows as predicted from those before.
    held_out: dict[str, Any] | None = None
    latest: dict[str, Any] | None = None
    # Of a classifier: those two under its class weights, and the folds' `confusion_of`.
    class_weighted: dict[str, Any] = field(default_factory=dict)
    confusion: np.ndarray | None = None

    def effects(self, coefficients: np.ndarray, columns: Any = slice(None)) -> np.ndarray:
        """What one standard deviation of each of these columns adds to the score, if known."""
        return coefficients if self.spreads is None else coefficients * self.spreads[columns]


def facts_of(data: Dataset, **more: Any) -> Facts:
    return Facts(source_of(data._name), len(data), data.nnz, **more)


def regression_facts(
    data: Dataset, y: Any, regression: Regression, columns: ColumnSummary | None, **more: Any
) -> Facts:
    """`y` is as the user gave it."""
    if columns is not None:
        more["spreads"], more["is_common"] = map(for_a_model, (columns.spreads, columns.is_common))
        more |= rare_facts(data, columns)
    more |= sampled_hashes(data._source, regression.targets[0], regression.weights)
    more["has_exposure"] = data.exposure is not None
    return facts_of(data, targets=_target_names(data, y), **row_facts(regression), **more)


def rare_facts(data: Dataset, columns: ColumnSummary) -> dict[str, Any]:
    """Columns without names give nothing away."""
    if not data._columns.read_names:
        return {}
    return {"is_rare": for_a_model(columns.counts < FEWEST_TO_NAME)}


def row_facts(regression: Regression) -> dict[str, Any]:
    """An offset of zeros is none."""
    offset, weights = regression.offset, regression.weights
    offset = offset.T if offset is not None and vec.summed(np.count_nonzero, offset) else None
    return {
        "checksum": checksum_of(regression.y),
        "weights_checksum": checksum_of(regression.row_weights),
        "offset_checksum": None if offset is None else checksum_of(offset),
        "is_weighted": weights is not None,
        "has_offset": offset is not None,
    }


def rows_by_target(regression: Regression) -> list[int]:
    if (gaps := regression.gaps) is not None:
        return gaps.is_known.sum(axis=1)[gaps.pattern_of].tolist()
    return [int(vec.summed(np.count_nonzero, regression.row_weights))] * regression.n_targets


def fold_facts(baseline: float, folds: Folds | None) -> dict[str, Any]:
    if folds is None:
        return {"baseline": baseline}
    sizes = vec.summed(lambda counts: np.count_nonzero(counts[1:], axis=1), folds.test)
    facts = {"baseline": baseline, "n_folds": int(np.count_nonzero(sizes))}
    if isinstance(folds, DrawnFolds):
        facts |= {"has_groups": folds.has_groups, "validates_later": folds.validates_later}
    return facts


def checksum_of(y: np.ndarray) -> int:
    checksum = 0
    for _, some in vec.in_order(y.T):
        checksum = zlib.crc32(some.T.astype(float).tobytes(), checksum)
    return checksum


def _target_names(data: Dataset, y: Any) -> list[str]:
    """A table's targets have names, and so may a Series or a DataFrame."""
    if y is None:
        return list(data._columns.targets)
    names: list[Any] = list(y.columns) if hasattr(y, "columns") else [getattr(y, "name", None)]
    return names if all(isinstance(name, str) and name for name in names) else []
