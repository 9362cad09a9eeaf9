import pickle
import shutil
from unittest import mock

import dask
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

import bigridge as br
from bigridge.core.block import Block
from bigridge.core.memory import MemoryBudget
from bigridge.engine.temporary import temporary_array, temporary_store
from bigridge.engine.writing import Rows
from bigridge.models import values
from bigridge.models.splits import ShuffledFolds
from bigridge.store.columns import Columns
from tests.reference import text_like

X, Y = text_like(60, 25, per_row=6)
NAMES = [f"wört {j}" for j in range(25)]
TWO = np.column_stack([Y, -(Y**2)])
MODELS = {
    "ridge": (br.Ridge(np.float32(2), penalty_factor=np.arange(25)), Y),
    "two targets": (br.Ridge(), TWO),
    "tuned": (br.RidgeCV(cv=3, alpha_per_target=True, standardize=True), Y),
    "an alpha each": (br.RidgeCV(cv=3, alpha_per_target=True, standardize=True), TWO),
    "ridge classifier": (br.RidgeClassifierCV(), np.digitize(Y, [0, 4])),
    "gamma": (br.TweedieRidgeCV([1], cv=2, power=2, l1_ratio=0.5), np.abs(Y)),
    "rates": (br.LogisticRidge(), np.abs(np.sin(Y))),
    "several labels": (br.LogisticRidge(l1_ratio=1), 1.0 * (np.median(TWO, axis=0) < TWO)),
}


@pytest.mark.parametrize(("model", "y"), MODELS.values(), ids=MODELS)
def test_a_loaded_model_is_the_same_and_needs_no_other_store(model, y, tmp_path):
    model.fit(br.to_zarr(tmp_path / "x.zarr", X, y, column_ids=NAMES)).save(tmp_path / "m.zarr")
    loaded = br.load_model(tmp_path / "m.zarr")
    shutil.rmtree(tmp_path)
    assert type(loaded) is type(model)
    assert vars(loaded).keys() == vars(model).keys()
    for name in vars(model).keys() - {"_columns", "_facts_"}:
        np.testing.assert_array_equal(getattr(loaded, name), getattr(model, name))
    np.testing.assert_equal(vars(loaded._facts_), vars(model._facts_))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    assert list(loaded.coefficients().index) == NAMES


def test_a_splitter_is_kept_as_a_description(tmp_path):
    br.RidgeCV([1], cv=KFold(3)).fit(X, Y).save(tmp_path / "m.zarr")
    assert br.load_model(tmp_path / "m.zarr").cv == repr(KFold(3))


def test_a_users_subclass_is_saved_as_the_model_that_it_extends(tmp_path):
    class Mine(br.Ridge):
        pass

    Mine(3).fit(X, Y).save(tmp_path / "m.zarr")
    assert repr(br.load_model(tmp_path / "m.zarr")) == "Ridge(alpha=3)"


def test_what_saving_and_loading_refuse(tmp_path):
    with pytest.raises(NotFittedError):
        br.Ridge().save(tmp_path / "m.zarr")
    model = br.Ridge().fit(br.to_zarr(tmp_path / "x.zarr", X, Y))
    model.save(tmp_path / "m.zarr")
    with pytest.raises(FileExistsError, match="overwrite"):
        model.save(tmp_path / "m.zarr")
    with pytest.raises(FileExistsError, match="not a bigridge model"):
        model.save(tmp_path / "x.zarr", overwrite=True)
    with pytest.raises(br.DataError, match="holds a dataset"):
        br.load_model(tmp_path / "x.zarr")
    (tmp_path / "m.zarr" / "coef_" / "c" / "0").unlink()
    with pytest.raises(br.DataError, match="coef_/c/0 is missing"):
        br.load_model(tmp_path / "m.zarr")


def test_how_a_model_ran_is_not_stored(tmp_path):
    model = br.Ridge().fit(X, Y)
    model.set_params(memory_limit="1MB", checkpoint="ftp://me:sesame@host/saved", verbose=True)
    model.save(tmp_path / "m.zarr")
    assert "sesame" not in (tmp_path / "m.zarr/zarr.json").read_text()
    assert repr(br.load_model(tmp_path / "m.zarr")) == "Ridge()"


def as_0_2_0_saved(model, path, **parameters):
    encode = values.encode_parameters
    with mock.patch.object(values, "encode_parameters", lambda *x: encode(*x) | parameters):
        model.save(path)
    return br.load_model(path)


def test_how_an_old_model_ran_is_ignored(tmp_path):
    ran = {"memory_limit": "1MB", "checkpoint": "saved", "verbose": True}
    assert repr(as_0_2_0_saved(br.Ridge().fit(X, Y), tmp_path / "m.zarr", **ran)) == "Ridge()"


@pytest.mark.filterwarnings("ignore:The best alpha")
def test_a_loaded_model_with_shuffled_folds_is_fitted_again_alike(tmp_path):
    model = br.LogisticRidgeCV([1, 10], cv=ShuffledFolds(3, 7, True)).fit(X, np.median(Y) < Y)
    model.save(tmp_path / "new")
    old = as_0_2_0_saved(model, tmp_path / "old", cv="ShuffledFolds(n_splits=3, seed=7)")
    for loaded in (old, br.load_model(tmp_path / "new")):
        again = clone(loaded).fit(X, np.median(Y) < Y)
        np.testing.assert_allclose(again.cv_errors_, model.cv_errors_)


@pytest.mark.parametrize(
    "value",
    [
        br.Ridge([1.0, 2.0], standardize="numbers"),
        [("city", "zone"), ("age", 3)],
        {"a": {"b": [1, 2]}, 3: None},
        [],
    ],
    ids=repr,
)
def test_a_parameter_is_stored_by_its_type_whatever_its_name(value, tmp_path):
    br.Ridge().fit(X, Y).set_params(solver=value).save(tmp_path / "m.zarr")
    assert repr(br.load_model(tmp_path / "m.zarr").solver) == repr(value)


def test_a_list_of_splits_is_not_stored(tmp_path):
    br.RidgeCV([1], cv=list(KFold(3).split(X))).fit(X, Y).save(tmp_path / "m.zarr")
    assert br.load_model(tmp_path / "m.zarr").cv == "<list>"


def in_temporary_store(matrix):
    source = temporary_store([Rows(Block.from_scipy(matrix))], None, MemoryBudget())
    return br.Dataset(source, Columns(matrix.shape[1]))


@pytest.mark.parametrize("kind", ["coefficients", "kernel", "recommender"])
def test_a_pickle_outlasts_the_temporary_stores_of_its_model(kind, tmp_path):
    def answer(model):
        return model.recommend(k=2).score if kind == "recommender" else model.predict(X)

    with dask.config.set({"temporary-directory": tmp_path}):
        if kind == "coefficients":
            model = br.Ridge().fit(X, Y)
            model.coef_ = temporary_array([model.coef_], model.coef_.shape)
        elif kind == "kernel":
            model = br.KernelRidge().fit(in_temporary_store(X.tocsr())[5:], Y[5:])
        else:
            model = br.EASE(1.0).fit(in_temporary_store(X.tocsr()))
    expected, pickled = answer(model), pickle.dumps(model)
    assert list(tmp_path.iterdir())
    shutil.rmtree(tmp_path)
    np.testing.assert_allclose(answer(pickle.loads(pickled)), expected)
