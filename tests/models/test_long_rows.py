"""Fits whose targets, weights, folds and scores are never whole, against those that are."""

import tracemalloc
from unittest import mock

import dask.config
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_predict

import bigridge as br
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.memory import MemoryBudget
from bigridge.engine import plan, vec
from bigridge.engine.dataset import FieldInParts
from bigridge.models import evaluation, splits
from bigridge.models.job import Job
from tests import splitting

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha")

N = 3000
rng = np.random.default_rng(0)
X = sp.hstack(
    [*(np.eye(k)[rng.integers(0, k, N)] for k in (5, 30)), sp.csr_array(100 + rng.random((N, 1)))],
    "csr",
)
SCORES = (X @ rng.normal(size=(36, 3))).T
SCORES -= SCORES.mean(axis=1, keepdims=True)
Y = SCORES + rng.normal(size=(3, N))
WEIGHTS, OFFSET = rng.random(N) * (rng.random(N) < 0.9), rng.normal(size=N)


@pytest.fixture(autouse=True)
def short_parts(monkeypatch):
    monkeypatch.setattr(vec, "LONG", 1000)
    monkeypatch.setattr(vec.parts, "CHUNK_LENGTH", 1100)
    monkeypatch.setattr(plan, "ROWS_CUT_AT_ONCE", 1700)
    with dask.config.set({"bigridge.block-size": 70_000}):
        yield


def in_parts(model, data, block_bytes=70_000, part_length=1100):
    with splitting.in_parts(splitting.ROWS, block_bytes, part_length):
        return clone(model).fit(data)


CASES = {
    "ridge": (br.Ridge(3), Y[0]),
    "ridge by cg": (br.Ridge(3, solver="cg", standardize=True), Y.T),
    "no intercept": (br.Ridge(3, fit_intercept=False), Y[0]),
    "leaving one out": (br.RidgeCV(), Y.T),
    "folds in order": (br.RidgeCV(cv=4), Y[0]),
    "folds by cg": (br.RidgeCV([1, 30], cv=splits.ShuffledFolds(3, 0), solver="cg"), Y[0]),
    "dropout": (br.DropoutRidge(), Y[0]),
    "two classes": (br.LogisticRidge(class_weight="balanced"), Y[0] > 1),
    "three classes": (br.LogisticRidge(), np.array(["b", "a", "é"])[Y.argmax(axis=0)]),
    "rates": (br.LogisticRidge(), 1 / (1 + np.exp(Y[0]))),
    "labels": (br.LogisticRidge(), (Y > 0).T.astype(float)),
    "amounts": (br.TweedieRidge(), np.exp(Y[0] / 3) * (Y[1] > 0)),
    "signs": (br.RidgeClassifier(), 7 * Y.argmax(axis=0)),
    "tuned signs": (br.RidgeClassifierCV([1, 100]), Y.argmax(axis=0)),
    "tuned classes": (br.LogisticRidgeCV([1, 100], cv=2), Y[0] > 1),
    "a prior": (br.Ridge(3, prior_mean=0.5, penalty_factor=[0, *[1] * 35]), Y[0]),
}


@pytest.mark.slow
@pytest.mark.parametrize("is_plain", [True, False], ids=["plain", "weights and offset"])
@pytest.mark.parametrize("case", CASES)
def test_a_fit_in_parts_is_the_whole_one(case, is_plain, tmp_path):
    model, y = CASES[case]
    offset = None if case == "three classes" else OFFSET
    more = {} if is_plain else {"sample_weight": WEIGHTS, "offset": offset}
    data = br.to_zarr(tmp_path / "data", X, y, **more)
    found, expected = in_parts(model, data), clone(model).fit(data)
    for name in ("coef_", "intercept_", "cv_errors_", "df_"):
        if hasattr(expected, name):
            np.testing.assert_allclose(getattr(found, name), getattr(expected, name), 1e-5, 1e-6)
    assert list(getattr(found, "classes_", ())) == list(getattr(expected, "classes_", ()))
    for name in ("checksum", "weights_checksum", "offset_checksum", "n_folds"):
        assert getattr(found._facts_, name) == getattr(expected._facts_, name)
    assert found._facts_.baseline == pytest.approx(expected._facts_.baseline)
    assert (found._facts_.held_out or {}) == pytest.approx(expected._facts_.held_out or {}, 2e-3)


def test_a_number_of_folds_means_what_it_does_in_scikit_learn(tmp_path):
    model = in_parts(br.RidgeCV([3], cv=7), br.to_zarr(tmp_path / "data", X, Y[0]))
    predicted = cross_val_predict(linear_model.Ridge(3), X.toarray(), Y[0], cv=KFold(7))
    assert model.cv_errors_[0] == pytest.approx(np.mean((Y[0] - predicted) ** 2), rel=1e-8)


def test_shuffled_folds_hold_out_each_row_once_and_mix_the_rows(tmp_path):
    job = Job(br.to_zarr(tmp_path / "data", X, Y[0]), br.RidgeCV().get_params())
    folds = splits.make_folds("auto", job, job.regression(None, None), None, 0)
    train, test = vec.whole(folds.train[1:]), vec.whole(folds.test[1:])
    assert (test.sum(axis=0) == 1).all()
    assert (train == 1 - test).all()
    np.testing.assert_allclose(test.reshape(5, 3, -1).mean(axis=2), 0.2, atol=0.05)


@pytest.mark.slow
def test_workers_read_and_write_their_own_parts(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(vec.parts, "_FEW_PARTS", 2)
    data = br.to_zarr(tmp_path / "data", X, Y[0] > 1, sample_weight=WEIGHTS)
    peer = linear_model.LogisticRegression(tol=1e-10, solver="newton-cholesky")
    peer.fit(X.toarray(), Y[0] > 1, WEIGHTS)
    np.testing.assert_allclose(in_parts(br.LogisticRidge(), data).coef_, peer.coef_, atol=1e-4)
    data = br.to_zarr(tmp_path / "numbers", X, Y[0], sample_weight=WEIGHTS)
    found = in_parts(br.RidgeCV([3], cv=3), data)
    peer = linear_model.Ridge(3).fit(X.toarray(), Y[0], WEIGHTS)
    np.testing.assert_allclose(found.coef_, peer.coef_, atol=1e-6)


@pytest.mark.slow
def test_scores_in_files_are_saved_and_resumed(tmp_path):
    data = br.to_zarr(tmp_path / "data", X, Y.argmax(axis=0))
    model, follow = br.LogisticRidge(checkpoint=tmp_path / "saved"), Checkpoint.follow

    def stopped(work):
        for _ in range(8):
            yield next(work)
        raise KeyboardInterrupt

    stop = mock.patch.object(Checkpoint, "follow", lambda x, work, *a: follow(x, stopped(work), *a))
    with (
        dask.config.set({"bigridge.checkpoint-interval": "0s"}),
        stop,
        pytest.raises(KeyboardInterrupt),
    ):
        in_parts(model, data)
    resumed, unbroken = in_parts(model, data), in_parts(br.LogisticRidge(), data)
    assert resumed.convergence_.passes < unbroken.convergence_.passes
    np.testing.assert_array_equal(resumed.coef_, unbroken.coef_)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [br.RidgeCV([1], cv=5), br.LogisticRidge()], ids=["folds", "logistic"]
)
def test_no_vector_along_the_rows_is_held(model, tmp_path, monkeypatch):
    n = 400_000
    monkeypatch.setattr(plan, "ROWS_CUT_AT_ONCE", 2**14)
    monkeypatch.setattr("bigridge.store.arrays.CHUNK_LENGTH", 2**14)
    levels = np.arange(n) % 3
    ones = sp.csr_array((np.ones(n), levels, np.arange(n + 1)))
    data = br.to_zarr(tmp_path / "data", ones, np.arange(n) % 7 > levels)
    in_parts(model, br.to_zarr(tmp_path / "small", ones[:3000], data.y[:3000]))  # which compiles
    data = br.open_zarr(tmp_path / "data")
    streamed = mock.patch("bigridge.engine.schedulers.Threads.allow")
    with streamed:
        tracemalloc.start()
        in_parts(model, data, 300_000, 2**11)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8 * n


def test_a_bad_target_is_named_by_its_row(tmp_path):
    y = Y[0].copy()
    y[2500] = np.nan
    stored = vec.read_by(N, y.__getitem__)
    data = br.to_zarr(tmp_path / "data", X, Y[0])
    with mock.patch.object(FieldInParts, "as_vec", return_value=stored):
        for model in (br.Ridge(), br.RidgeClassifier()):
            y[:] = y.round() if isinstance(model, br.RidgeClassifier) else y
            with pytest.raises(br.DataError, match="row 2500"):
                in_parts(model, data)


@pytest.mark.parametrize(
    "case", ["ridge by cg", "two classes", "three classes", "rates", "amounts"]
)
def test_scores_in_parts_are_the_whole_ones(case, tmp_path):
    model, y = CASES[case]
    model = clone(model).fit(X, y)
    data = br.to_zarr(tmp_path / "data", X, y, sample_weight=WEIGHTS)
    y = data.y.copy()
    y[5::9] = "" if y.dtype.kind == "T" else np.nan
    data._readers["y"] = FieldInParts(N, lambda start, stop: y[start:stop])
    data._fields.clear()
    with mock.patch.object(vec, "LONG", N):
        expected = evaluation.evaluated(model, data, MemoryBudget()).scores
    with mock.patch.multiple(evaluation, _VECTORS_TO_SCORE=10**9):
        found = evaluation.evaluated(model, data, MemoryBudget())
    assert vec.is_in_parts(found.eta)
    assert found.scores.pop("auc", 0) == pytest.approx(expected.pop("auc", 0), abs=2e-3)
    assert found.scores == pytest.approx(expected, rel=1e-12)
    assert found.scores["rows_scored"] == N - y[5::9].shape[0]
