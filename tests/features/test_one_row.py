"""One row of a frame gets what it would get among others: the value, the warning or the error."""

import pickle
import warnings
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import bigridge as br
from bigridge.core.memory import MemoryBudget
from bigridge.features.one_row import plain_row

N = 300
rng = np.random.default_rng(0)
k, effects = rng.integers(0, 6, N), rng.normal(size=6)
TRAIN = pd.DataFrame(
    {
        "area": np.where(k == 0, np.nan, rng.normal(size=N)),
        "bend": rng.normal(size=N),
        "shop": 100 + 7 * k,
        "city": rng.choice(["Oslo", "Lyon", "7", "Zürich"], N),
        "pool": rng.choice(["NA", "big"], N),
        "fence": rng.choice(["NA", "wood", ""], N),
        "sold": np.datetime64("2020-01-01T06") + 31 * rng.integers(0, 900, N),
        "opened": (np.datetime64("1969-12-29T00") + 60 * k).astype("datetime64[s]").astype(str),
        "note": [f"a fine w{j % 140} with room w{j % 7}" for j in range(N)],
    }
)
Y = 5 * effects[k] + TRAIN.bend**2 + rng.normal(size=N)
FEATURES = br.Features(splines="bend", cross=[("city", "shop")], text="note")
GAPS = [None, np.nan, pd.NA]
PLAIN = {
    "area": [0.0, 3, True, np.float32(0.1), 2**60 + 1, *GAPS],
    "bend": [-50.0, 0.3, None],
    "shop": [107, 114.0, None],
    "city": ["Lyon", " Oslo ", 7, "", *GAPS],
    "pool": ["NA", None],
    "sold": ["2021-03-04", "2021-03-04T23:10Z", "2021-03-04 05:06:07", datetime(2019, 2, 3, 4)],
    "opened": ["1969-12-29", "1969-12-31 12:00", pd.Timestamp("1969-12-31 12:00:00.7")],
    "note": ["", "Fine W3, with new words"],
}
ODD = {
    "area": ["1,5", "$3", "NA", "old", np.inf, 10**30, Decimal("0.1"), pd.Timestamp(0)],
    "shop": [5, 107.5],
    "city": ["OSLO", "Bern", 7.0, True, "Zu\u0308rich", "\ud800", ["Oslo"]],
    "fence": [None, ""],
    "sold": [
        *("2021-02-30", "1900-01-01", "2021-03-04T23:10+02:00", "4 Mar 2021", "soon", 20210304),
        *(date(2021, 3, 4), pd.Timestamp("2021-03-04", tz="Asia/Tokyo"), pd.NaT, None),
    ],
    "note": [None, 5, "w" * 100_001, "\ud800"],
}


@pytest.fixture(scope="module")
def model():
    model = br.Ridge(0.1, features=FEATURES).fit(TRAIN, Y)
    assert {"shop", "opened"} <= {*model._columns.encoding.text_columns}
    return model


def outcome(predict, frame):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            return predict(frame)[0], len(caught)
        except br.DataError as error:
            return str(error), 0


def check(model, row, *, is_plain, method="predict"):
    predict = getattr(model, method)
    expected, n_warnings = outcome(predict, pd.concat([row, row]))
    if not isinstance(expected, str):
        expected = pytest.approx(expected, rel=1e-12)
    assert outcome(predict, row) == (expected, n_warnings)
    assert (plain_row(row, model._columns, MemoryBudget()) is not None) == is_plain


@pytest.mark.parametrize("is_plain", [True, False])
def test_any_cell_is_read_as_among_other_rows(model, is_plain):
    for name, cells in (PLAIN if is_plain else ODD).items():
        for cell in cells:
            row = TRAIN[:1].assign(fence="wood")
            as_given = pd.Series([cell], dtype=object)
            check(model, row.assign(**{name: as_given}), is_plain=is_plain)
            if not isinstance(cell, str) or cell.isprintable():
                check(model, row.assign(**{name: as_given.infer_objects()}), is_plain=is_plain)


def test_columns_are_found_again_whenever_their_names_or_types_change(model):
    row = TRAIN[TRAIN.fence == "wood"][:1]
    for frame in (
        row.iloc[:, ::-1].assign(more=1),
        row.rename(columns=str.upper),
        row.convert_dtypes(),
        row.convert_dtypes(dtype_backend="pyarrow"),
        row.astype({"city": "category", "shop": "category"}),
    ):
        check(model, frame, is_plain=True)
    with pytest.raises(br.DataError, match='no columns named "city"'):
        model.predict(row.drop(columns="city"))
    assert pickle.loads(pickle.dumps(model))._columns.cache == {}


def test_every_shape_of_model_gives_its_shape_of_result():
    numbers, labels = TRAIN[["bend", "shop"]], np.array(["a", "b", "c"])[k % 3]
    for model, method in [
        (br.Ridge().fit(numbers, np.c_[Y, -Y]), "predict"),
        (br.Ridge(features=br.Features(missing="zero")).fit(TRAIN[["area"]], Y), "predict"),
        (br.RidgeClassifier().fit(numbers, k < 3), "decision_function"),
        (br.LogisticRidge().fit(numbers, labels), "predict_proba"),
    ]:
        for j in (k.argmin(), k.argmax()):
            check(model, TRAIN[j : j + 1], is_plain=True, method=method)
    check(model, TRAIN[:1].assign(bend=np.nan), is_plain=False, method=method)


def test_an_offset_is_never_left_out(tmp_path):
    table = TRAIN[["bend", "city"]].assign(base=3.0, y=Y)
    data = br.convert(table, tmp_path / "data", target="y", offset="base")
    check(br.Ridge().fit(data), table[:1], is_plain=False)
    model = br.Ridge().fit(table[["bend"]], Y)
    assert model.predict(table[:1], offset=[2]) == pytest.approx(model.predict(table[:1]) + 2)
    with pytest.raises(br.DataError, match="fitted with an offset"):
        model.fit(table[["bend"]], Y, offset=table.base).predict(table[:1])
