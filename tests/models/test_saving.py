import shutil

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

import bigridge as br
from tests.reference import text_like

X, Y = text_like(60, 25, per_row=6)
NAMES = [f"wört {j}" for j in range(25)]


@pytest.mark.parametrize("y", [Y, np.column_stack([Y, -(Y**2)])], ids=["one target", "two"])
@pytest.mark.parametrize(
    "model",
    [
        br.Ridge(np.float32(2), penalty_factor=np.arange(25), memory_limit="2GB"),
        br.RidgeCV(cv=3, alpha_per_target=True, standardize=True),
    ],
    ids=["Ridge", "RidgeCV"],
)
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


@pytest.mark.parametrize("limit", ["1MB", "plenty"])
def test_a_model_opens_whatever_limit_it_was_saved_with(limit, tmp_path):
    model = br.Ridge().fit(X, Y)
    model.set_params(memory_limit=limit).save(tmp_path / "m.zarr")
    np.testing.assert_array_equal(
        br.load_model(tmp_path / "m.zarr").coef_, model.coef_, strict=True
    )
