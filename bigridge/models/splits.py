"""From the `cv` option to the rows of each fold."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np

from bigridge.core.errors import DataError
from bigridge.engine import vec
from bigridge.engine.dataset import Dataset
from bigridge.fitting.linear.problem import Regression
from bigridge.models.job import Job
from bigridge.operators.weights import Folds

AUTOMATIC_FOLDS = 5
_LATEST = 1 / 5  # of the rows
_FEWEST_TIMES = 10  # Rows with fewer distinct times may be sorted by chance, or be a few batches.
_PATTERN = 65_537  # rows. As it is prime, a period in the data is unlikely to match it.
_NOTHING_HELD_OUT = "cv holds out no row that has any weight."
Splits = Iterable[tuple[Any, Any]]


@dataclass(frozen=True)
class DrawnFolds(Folds):
    """With what they were drawn by, for a model's facts."""

    has_groups: bool = False
    validates_later: bool = False


@dataclass(frozen=True)
class ShuffledFolds:
    """Folds drawn at random, as real files are often sorted. A group's rows stay together."""

    n_splits: int
    seed: int | None
    stratified: bool = field(default=False, repr=False)

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Any, Any]]:
        can_stratify = self.stratified and np.bincount(y).max() >= self.n_splits
        kind = _kind_of_folds(groups, can_stratify)
        with warnings.catch_warnings():  # A class that is too rare for some folds does no harm.
            warnings.filterwarnings("ignore", "The least populated class")
            splitter = kind(self.n_splits, shuffle=True, random_state=self.seed)
            splits = splitter.split(X, y, groups)
            return chain([next(splits)], splits)


def _kind_of_folds(groups: Any, stratified: bool) -> Any:
    from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold  # Loading it is slow.

    return GroupKFold if groups is not None else StratifiedKFold if stratified else KFold


def make_folds(
    cv: Any,
    job: Job,
    regression: Regression,
    groups: np.ndarray | None,
    seed: int | None,
    labels: np.ndarray | None = None,
) -> DrawnFolds:
    """With the rows' classes as `labels`, folds are stratified, or for long rows shuffled."""
    times = times_to_follow(job.data, groups) if isinstance(cv, str) and cv == "auto" else None
    is_plain = all(structure is None for structure in (groups, times, regression.gaps))
    if len(job.data) > vec.LONG and follows_positions(cv) and is_plain:
        is_shuffled = isinstance(cv, str) or (labels is not None and isinstance(cv, Integral))
        cv = ShuffledFolds(count_folds(cv), seed) if is_shuffled else cv
        folds = _by_position(cv, len(job.data))
    else:
        job.budget.require(6 * 8 * len(job.data), "Splitting the rows into folds")
        y = vec.whole((regression.y if labels is None else labels).T).T
        cv = cv if times is None else _later_rows(times)
        folds = _listed(_splits(cv, y, groups, seed, labels is not None), job)

    def totals(counts: Any) -> np.ndarray:
        return vec.summed(partial(np.einsum, "kn,n->k"), counts, regression.row_weights)[1:]

    if not (trained := totals(folds.train)).all():
        raise DataError(f"Fold {trained.argmin()} has no training row with any weight.")
    if not totals(test := folds.test).any():
        raise DataError(_NOTHING_HELD_OUT)
    if labels is not None and regression.loss is not None:
        test = _of_known_classes(folds, labels, regression.row_weights)
        if not totals(test).any():
            raise DataError("No fold holds out a row of a class that it also trains on.")
    return DrawnFolds(folds.train, test, groups is not None, times is not None)


def _listed(splits: Splits, job: Job) -> Folds:
    train, test = [], []
    for train_rows, test_rows in splits:
        train.append(_counts(train_rows, len(job.data)))
        test.append(_counts(test_rows, len(job.data)))
        job.budget.hold(train[-1].nbytes + test[-1].nbytes, f"Keeping {len(train):,} folds")
    if not train:
        raise DataError(_NOTHING_HELD_OUT)
    return Folds.of(train, test)


def _of_known_classes(folds: Folds, labels: Any, weights: Any) -> Any:
    """A row is not scored by a fold that has never seen its class, as no α could help it."""
    n_classes = int(labels.max()) + 1

    def totals(train: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(labels, x * weights, n_classes) for x in train])

    is_known = vec.summed(totals, folds.train, labels, weights) > 0
    if is_known.all():
        return folds.test
    return vec.mapped(lambda test, labels: test * is_known[:, labels], folds.test, labels)


def count_folds(cv: Any) -> int:
    """As far as can be told without drawing them."""
    count = cv if isinstance(cv, Integral) else getattr(cv, "n_splits", AUTOMATIC_FOLDS)
    return len(cv) if isinstance(cv, list | tuple) else max(0, int(count))


def follows_positions(cv: Any) -> bool:
    """Whether, but for groups and times, a row's position alone gives its fold."""
    if isinstance(cv, ShuffledFolds):
        return follows_positions(cv.n_splits)
    return cv == "auto" if isinstance(cv, str) else isinstance(cv, Integral) and 1 < int(cv) < 256


def _by_position(cv: Any, n_rows: int) -> Folds:
    """So many rows need no list of folds. Shuffled ones repeat one random pattern."""
    count = count_folds(cv)
    if isinstance(cv, ShuffledFolds):
        order = np.random.default_rng(cv.seed).permutation(_PATTERN)
        ids = partial(_repeating, (order % count).astype(np.uint8))
    else:
        sizes = n_rows // count + (np.arange(count) < n_rows % count)
        ids = partial(_in_runs, np.cumsum([0, *sizes]))
    return Folds(*(vec.read_by(n_rows, partial(_counts_of, ids, count, x)) for x in (False, True)))


def _repeating(pattern: np.ndarray, span: slice) -> np.ndarray:
    return np.resize(np.roll(pattern, -span.start), span.stop - span.start)


def _in_runs(bounds: np.ndarray, span: slice) -> np.ndarray:
    lengths = np.diff(bounds.clip(span.start, span.stop))
    return np.arange(lengths.size, dtype=np.uint8).repeat(lengths)


def _counts_of(
    ids: Callable[[slice], np.ndarray], count: int, is_held_out: bool, span: slice
) -> Any:
    counts = np.ones((1 + count, span.stop - span.start), np.uint8)
    compare = np.equal if is_held_out else np.not_equal
    compare(ids(span), np.arange(count, dtype=np.uint8)[:, None], out=counts[1:])
    return counts


def times_to_follow(data: Dataset, groups: np.ndarray | None) -> np.ndarray | None:
    """The rows' times, if the default folds validate on later rows. Then no row is left out alone.

    A time that the user named always counts. One by which the rows happen to be sorted gives way
    to groups, as `latest_fifth` still tests the model on later rows.
    """
    if (times := data.time) is None:
        return None
    if (encoding := data._columns.encoding) and encoding.is_time_named:
        return times
    steps = np.diff(times[~np.isnan(times)])
    is_sorted = np.all(steps >= 0) or np.all(steps <= 0)
    has_many = np.count_nonzero(steps) + 1 >= _FEWEST_TIMES
    return times if groups is None and is_sorted and has_many else None


def latest_fifth(data: Dataset, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray] | None:
    """The counts of a fold that holds out the latest rows. None if none are later than others."""
    if data.time is None or not (cuts := _cuts(data.time, [1 - _LATEST])).size:
        return None
    test = data.time >= cuts[0]
    if not (_has_weight(test, weights) and _has_weight(~test, weights)):
        return None
    return (~test).astype(np.uint8), test.astype(np.uint8)


def _later_rows(times: np.ndarray) -> Splits:
    """Each tenth of the later half is predicted from all rows before it.

    Folds that began earlier would train on few rows, and so choose too strong a penalty. A row
    whose time is unknown is always trained on.
    """
    cuts = _cuts(times, np.linspace(0.5, 1, AUTOMATIC_FOLDS, endpoint=False))
    if not cuts.size:
        raise DataError(
            "All rows have the same time, so none are later than others.\n"
            "Name another column as time= (--time), or leave it out."
        )
    for start, stop in zip(cuts, [*cuts[1:], np.inf], strict=True):
        yield ~(times >= start), (times >= start) & (times < stop)


def _cuts(times: np.ndarray, shares: Any) -> np.ndarray:
    """Distinct times before which lie about these shares of the rows, and never none of them."""
    known = np.sort(times[~np.isnan(times)])
    if not known.size or known[0] == known[-1]:
        return np.empty(0)
    first_later = np.searchsorted(known, known[0], side="right")
    places = np.round(np.multiply(shares, known.size)).astype(np.intp)
    return np.unique(known[places.clip(first_later, known.size - 1)])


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
    return bool((counts if weights is None else counts * weights).any())
