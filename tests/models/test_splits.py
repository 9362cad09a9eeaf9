"""The default folds: shuffled, with repeated ids together, or on later rows."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import bigridge as br
from bigridge.core.memory import MemoryBudget
from bigridge.inputs.arrays import as_dataset
from bigridge.models.job import Job
from bigridge.models.splits import latest_fifth, make_folds
from bigridge.store.encoding import Encoding

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha")

rng = np.random.default_rng(0)
N = 100
X, Y = rng.normal(size=(N, 3)), rng.normal(size=N)
DAYS, IDS = np.arange(N) // 2 * 86400.0, np.arange(N) % 20


def dataset(is_named=False, **fields):
    plain = as_dataset(X, MemoryBudget())
    encoding = Encoding(3, time="day", is_time_named=is_named)
    readers = {name: values.copy for name, values in (fields | {"y": Y}).items()}
    return br.Dataset(plain._source, replace(plain._columns, encoding=encoding), readers)


def folds_of(data, cv="auto"):
    job = Job(data, br.Ridge().get_params())
    folds = make_folds(cv, job, job.regression(None, None), job.groups(None), 0)
    return list(zip(folds.train[1:] > 0, folds.test[1:] > 0, strict=True))


@pytest.mark.parametrize("ids", [IDS, np.array([f"p{k}" for k in IDS], "T")])
@pytest.mark.parametrize("cv", ["auto", 4])
def test_rows_with_the_same_id_stay_together(ids, cv):
    for train, test in folds_of(dataset(row_ids=ids, time=DAYS), cv):
        assert not set(IDS[train]) & set(IDS[test])


@pytest.mark.parametrize("time", [rng.permutation(DAYS), np.arange(N) // 25 * 1.0])
def test_distinct_ids_and_times_in_no_telling_order_leave_the_folds_shuffled(time):
    expected = folds_of(dataset())
    np.testing.assert_array_equal(folds_of(dataset(row_ids=np.arange(N), time=time)), expected)
    assert all(np.ptp(np.flatnonzero(test)) > N / 2 for _, test in expected)


@pytest.mark.parametrize(
    ("time", "is_named"), [(DAYS, False), (DAYS[::-1], False), (rng.permutation(DAYS), True)]
)
def test_each_tenth_of_the_later_half_is_predicted_from_the_rows_before(time, is_named):
    data, errors = dataset(is_named, time=time), []
    for day in range(25, 50, 5):
        train, test = time < day * 86400, (time >= day * 86400) & (time < (day + 5) * 86400)
        errors.append(np.mean((Y[test] - Ridge(2).fit(X[train], Y[train]).predict(X[test])) ** 2))
    model = br.RidgeCV([2], standardize=False).fit(data)
    assert model.cv_errors_ == pytest.approx([np.mean(errors)])
    assert model._facts_.validates_later
    assert np.flatnonzero(folds_of(data, 5)[0][1]).tolist() == list(range(20))


def test_a_row_without_a_time_is_only_trained_on():
    time = np.where(np.arange(N) % 10 == 9, np.nan, DAYS)
    for train, test in folds_of(dataset(time=time)):
        assert np.nanmax(time[train]) < time[test].min()
        assert train[9::10].all()


def test_a_named_time_must_vary():
    with pytest.raises(br.DataError, match="same time"):
        folds_of(dataset(True, time=np.zeros(N)))


def test_the_latest_fifth():
    time = rng.permutation(DAYS)
    train, test = latest_fifth(dataset(time=time), None)
    np.testing.assert_array_equal(test, time >= 40 * 86400)
    np.testing.assert_array_equal(train, 1 - test)
    assert latest_fifth(dataset(time=time), 1.0 * train) is None
    for data in (dataset(), dataset(time=np.zeros(N)), dataset(time=np.full(N, np.nan))):
        assert latest_fifth(data, None) is None


@pytest.mark.parametrize("labels", [[0] * 40 + [1] * 3, [0, 1] * 3], ids=["rare", "all rare"])
def test_the_default_folds_take_rare_classes_without_a_word(labels):
    columns = np.c_[labels] + 0.1 * np.random.default_rng(0).normal(size=(len(labels), 2))
    assert br.RidgeClassifierCV().fit(columns, labels).score(columns, labels) == 1
