"""From the `cv` option to the rows of each fold."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold

from bigridge.core.errors import DataError
from bigridge.fitting.linear.problem import Regression
from bigridge.models.job import Job
from bigridge.operators.weights import Folds

AUTOMATIC_FOLDS = 5
Splits = Iterable[tuple[Any, Any]]


@dataclass(frozen=True)
class ShuffledFolds:
    """Folds drawn at random, as real files are often sorted. A group's rows stay together."""

    n_splits: int
    seed: int | None
    stratified: bool = field(default=False, repr=False)

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Any, Any]]:
        kind = _kind_of_folds(groups, self.stratified)
        return kind(self.n_splits, shuffle=True, random_state=self.seed).split(X, y, groups)


def _kind_of_folds(groups: Any, stratified: bool) -> Any:
    return GroupKFold if groups is not None else StratifiedKFold if stratified else KFold


def make_folds(
    cv: Any,
    job: Job,
    regression: Regression,
    groups: np.ndarray | None,
    seed: int | None,
    *,
    stratified: bool = False,
) -> Folds:
    n_rows = len(job.data)
    job.budget.require(6 * 8 * n_rows, "Splitting the rows into folds")
    train, test = [], []
    for train_rows, test_rows in _splits(cv, regression.y, groups, seed, stratified):
        train.append(_counts(train_rows, n_rows))
        test.append(_counts(test_rows, n_rows))
        job.budget.hold(train[-1].nbytes + test[-1].nbytes, f"Keeping {len(train):,} folds")
        if not _has_weight(train[-1], regression.weights):
            raise DataError(f"Fold {len(train) - 1} has no training row with any weight.")
    if not any(_has_weight(counts, regression.weights) for counts in test):
        raise DataError("cv holds out no row that has any weight.")
    folds = Folds(np.stack(train), np.stack(test))
    job.inputs["folds"] = folds.train, folds.test
    return folds


def _splits(
    cv: Any, y: np.ndarray, groups: np.ndarray | None, seed: int | None, stratified: bool
) -> Splits:
    n_rows = len(y)
    if groups is not None:
        groups = np.unique(groups, return_inverse=True)[1]
    n_units, unit = (n_rows, "sample") if groups is None else (int(groups.max()) + 1, "group")

    def check_count(n_folds: int) -> int:
        if n_folds < 2:
            raise ValueError(f"cv must be at least 2 folds, not {n_folds}.")
        if n_folds > n_units:
            raise DataError(
                f"{n_folds} folds need at least {n_folds} {unit}s, and there "
                f"{f'is 1 {unit}' if n_units == 1 else f'are {n_units}'}."
            )
        return n_folds

    if isinstance(cv, str) and cv != "auto":
        raise ValueError(
            'For this model, cv must be "auto", a number of folds, a splitter or a list of splits, '
            f"not {cv!r}.\nSaving keeps only a splitter's description."
        )
    if isinstance(cv, str):
        cv = ShuffledFolds(min(AUTOMATIC_FOLDS, max(2, n_units)), seed, stratified)
    elif isinstance(cv, Integral):
        cv = _kind_of_folds(groups, stratified)(check_count(int(cv)))
    if isinstance(cv, ShuffledFolds):
        check_count(cv.n_splits)
    if not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise ValueError(
            f"cv must be a name, a number of folds, a splitter or a list of splits, not {cv!r}."
        )
    # Splitters look only at the number of rows.
    return cv.split(np.empty((n_rows, 0)), y, groups) if hasattr(cv, "split") else cv


def _counts(rows: Any, n_rows: int) -> np.ndarray:
    try:
        counts = np.bincount(np.arange(n_rows)[np.asarray(rows)], minlength=n_rows)
    except (IndexError, ValueError) as error:
        raise DataError(f"A split in cv is not a list of rows of X: {error}.") from error
    return counts.astype(np.min_scalar_type(counts.max()))


def _has_weight(counts: np.ndarray, weights: np.ndarray | None) -> bool:
    return bool(counts.any() if weights is None else weights[counts > 0].any())
