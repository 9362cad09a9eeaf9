"""Fitting on a DataFrame with text, and predicting for another."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import bigridge as br

rng = np.random.default_rng(0)
TRAIN = pd.DataFrame(
    {
        "city": rng.choice(["Oslo", "Lyon", "a=b"], 60),
        "age": rng.normal(size=60),
        "shop": pd.Categorical(rng.integers(1, 4, 60)),
        "rooms": pd.array(rng.integers(0, 5, 60), "Int64"),
    }
)
Y = rng.normal(size=60)
NEW = pd.DataFrame({"rooms": [1, 2], "shop": [3.0, 1.0], "x": "?", "city": "Oslo", "age": [0.5, 0]})


def peer_predictions(frame):
    encoder = (OneHotEncoder(handle_unknown="ignore"), ["city", "shop"])
    columns = make_column_transformer(encoder, remainder=StandardScaler(), sparse_threshold=0)
    return make_pipeline(columns, Ridge()).fit(TRAIN, Y).predict(frame[list(TRAIN)])


@pytest.fixture(scope="module")
def model():
    return br.Ridge(tol=1e-12).fit(TRAIN, Y)


def test_the_encoding_survives_stores_and_pickling(model, tmp_path):
    model.save(tmp_path / "m.zarr")
    stored = br.Ridge(tol=1e-12).fit(br.to_zarr(tmp_path / "d.zarr", TRAIN, Y))
    for each in (model, br.load_model(tmp_path / "m.zarr"), pickle.loads(pickle.dumps(stored))):
        np.testing.assert_allclose(each.predict(NEW), peer_predictions(NEW))
    assert list(model.coefficients().index[:4]) == ["age", "rooms", "city=Lyon", "city=Oslo"]
    assert model.score(TRAIN.iloc[:, ::-1], Y) == model.score(TRAIN, Y)


def test_an_unseen_level_counts_for_nothing(model):
    new = NEW.assign(city=["Bern", "Lyon"])
    with pytest.warns(UserWarning, match='1, such as "Bern" in column "city"'):
        np.testing.assert_allclose(model.predict(new), peer_predictions(new))


def test_a_frame_of_numbers_is_lined_up_by_name():
    numbers = TRAIN[["age", "rooms"]].astype(float)
    model = br.Ridge().fit(numbers, Y)
    expected = model.predict(NEW[["age", "rooms"]].to_numpy())
    for frame in (NEW, NEW[["rooms", "shop", "age"]]):
        np.testing.assert_array_equal(model.predict(frame), expected)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (NEW.drop(columns="city"), 'no columns named "city"'),
        (NEW.assign(age=[1, "old"]), 'X, row 1: "old" in column "age" is not a number'),
    ],
)
def test_bad_frames(model, frame, message):
    with pytest.raises(br.DataError, match=message):
        model.predict(frame)


def test_a_stray_word_does_not_make_a_column_categorical():
    with pytest.raises(br.DataError, match=r'(?s)row 2: "x" in column "a".*categorical='):
        br.Ridge().fit(pd.DataFrame({"a": [1.5, 2, "x"]}), [1, 2, 3])


def test_blocks_cannot_have_text(tmp_path):
    with pytest.raises(br.DataError, match="levels cannot be known from one block"):
        br.to_zarr(tmp_path / "d.zarr", [TRAIN, TRAIN])


def test_codes_stay_apart_in_either_kind_of_category():
    codes = pa.array([2**60, None, 2**60 + 1])
    arrow = pd.arrays.ArrowExtensionArray(codes.dictionary_encode())
    for column in (arrow, pd.Categorical.from_codes([0, -1, 1], [2**60, 2**60 + 1])):
        model = br.Ridge().fit(pd.DataFrame({"c": column}), [1, 2, 3])
        assert list(model.coefficients().index[:2]) == [f"c={2**60}", f"c={2**60 + 1}"]


@pytest.mark.parametrize(
    ("name", "cell", "place"),
    [("a", "\udce9", 'X, column "a"'), ("\udce9", "b", "X.columns"), ("\udce9", 1, "X.columns")],
)
def test_a_lone_surrogate_is_named(name, cell, place):
    frame = pd.DataFrame(np.array([[cell]] * 2), columns=pd.Index([name], dtype=object), dtype="O")
    with pytest.raises(br.DataError, match=f"{place}: .*lone surrogate"):
        br.Ridge().fit(frame.astype(float) if cell == 1 else frame, [1, 2])


def test_a_tuned_model_finds_codes_in_a_frame_of_integers():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(0, 40, 2000), rng.normal(size=40)
    frame, y = pd.DataFrame({"shop": 1000 + 7 * codes}), effects[codes]
    assert br.RidgeCV().fit(frame, y + 0.1 * rng.normal(size=2000)).score(frame, y) > 0.99
    assert br.Ridge().fit(frame, y).coef_.shape == (1,)
