"""`Features` on its own, and the crosses and splines that it adds."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer
from sklearn.utils.estimator_checks import check_estimator

import bigridge as br

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "city": rng.choice(["Oslo", "Lyon", "Graz", None], 200),
        "shop": rng.choice([f"s{k}" for k in range(30)], 200),
        "size": rng.choice(["big", "small"], 200),
        "floor": rng.integers(0, 3, 200),
        "area": rng.lognormal(size=200),
    }
)


def as_frame(features, X):
    return pd.DataFrame(features.transform(X).toarray(), columns=features.get_feature_names_out())


def test_it_passes_the_checks_of_scikit_learn():
    check_estimator(br.Features(), on_skip=None)


def test_it_works_in_a_pipeline_and_on_arrays():
    y = TABLE.area + (TABLE.city == "Oslo")
    pipeline = clone(make_pipeline(br.Features(drop="shop"), Ridge(1e-6))).fit(TABLE, y)
    assert pickle.loads(pickle.dumps(pipeline)).score(TABLE, y) > 0.999
    assert pipeline[0].feature_names_in_.tolist() == list(TABLE)
    of_array = br.Features(drop=1).fit_transform(TABLE.to_numpy(), y)
    assert (of_array != pipeline[0].transform(TABLE)).nnz == 0


@pytest.mark.parametrize(
    ("cross", "pairs"),
    [
        ("shop:city,size:floor", [("shop", "city"), ("size", "floor")]),
        ([("shop", 0)], [("shop", "city")]),
        ("all", list(combinations(["city", "shop", "size"], 2))),
    ],
)
def test_crosses_are_the_pairs_that_enough_rows_have(cross, pairs):
    found = as_frame(br.Features(cross=cross, min_count=3).fit(TABLE), TABLE).filter(like="&")
    cells = TABLE.astype("string")
    names = [f"{a}=" + cells[a] + f" & {b}=" + cells[b] for a, b in pairs]
    pooled = [
        column.mask(column.map(column.value_counts()).fillna(3) < 3, f"{a} & {b}:rare")
        for column, (a, b) in zip(names, pairs, strict=True)
    ]
    expected = pd.concat([pd.get_dummies(column, dtype=float) for column in pooled], axis=1)
    assert {*found} == {*expected}
    np.testing.assert_array_equal(found, expected[found.columns])


def test_a_new_pair_is_rare_and_a_gap_is_in_no_pair():
    table = pd.DataFrame({"a": ["x", "x", "y"], "b": ["p", "p", "q"]})
    features = br.Features(cross="all").fit(table)
    found = as_frame(features, pd.DataFrame({"a": ["x", "x", None], "b": ["p", "q", "q"]}))
    assert found.filter(like="&").to_dict("list") == {
        "a=x & b=p": [1, 0, 0],
        "a & b:rare": [0, 1, 0],
    }


def test_splines_are_those_of_scikit_learn_and_flat_beyond_the_data():
    features = br.Features(splines="all").fit(TABLE)
    assert features.kinds_["splines"] == ["area"]
    [knots] = features._columns.encoding.spline_knots
    shares = np.linspace(0, 1, len(knots))
    np.testing.assert_allclose(knots, np.quantile(TABLE.area, shares), rtol=0.02)
    new = TABLE.assign(area=TABLE.area * 3 - 1)
    ours = as_frame(features, new).filter(like="spline").to_numpy()
    theirs = SplineTransformer(knots=np.c_[knots]).fit(TABLE[["area"]]).transform(new[["area"]])
    # The two bases differ at the ends, and span the same functions.
    np.testing.assert_allclose(ours @ np.linalg.lstsq(ours, theirs)[0], theirs, atol=1e-9)
    assert features._columns.encoding.n_unscaled == ours.shape[1] == theirs.shape[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cross": "city"}, "cross must be"),
        ({"cross": "city:area"}, '"area" is given to cross.*categories or whole numbers'),
        ({"cross": "city:shop", "drop": "shop"}, '"shop" is no feature'),
        ({"splines": "city"}, '"city" is given to splines.*numbers'),
        ({"min_count": 0}, "min_count must"),
        ({"missing": "drop"}, "dropna"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        br.Features(**options).fit(TABLE)
