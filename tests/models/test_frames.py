"""DataFrames of each library, as features and as triplets."""

import io
import tracemalloc

import dask.dataframe
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.linear_model import Ridge

import bigridge as br
from bigridge.engine import temporary

LIBRARIES = {
    "pandas": lambda frame: frame,
    "Arrow": pa.Table.from_pandas,
    "Arrow batch": pa.RecordBatch.from_pandas,
    "Polars": pl.from_pandas,
    "lazy Polars": lambda frame: pl.from_pandas(frame).lazy(),
    "Dask": lambda frame: dask.dataframe.from_pandas(frame, npartitions=2),
    "DuckDB": duckdb.from_df,
}
each_library = pytest.mark.parametrize("made", LIBRARIES.values(), ids=list(LIBRARIES))
TRIPLETS = pd.DataFrame([(10, 7, 5), (10, 8, 3), (20, 7, 4), (30, 8, 2)], columns=["u", "i", "r"])
rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"a": rng.normal(size=30), "b": np.arange(30), "c": rng.random(30) < 0.5})
TABLE["city"], Y = rng.choice(["Oslo", "Lyon"], 30), rng.normal(size=30)


@each_library
@pytest.mark.parametrize("columns", [["a", "b", "c"], list(TABLE)], ids=["numbers", "text"])
def test_features_are_found_by_name(made, columns):
    frame, dummies = TABLE[columns], pd.get_dummies(TABLE[columns])
    expected = Ridge().fit(dummies, Y).predict(dummies)
    for training in (frame, made(frame)):
        model = br.Ridge(standardize=False, tol=1e-12).fit(training, Y)
        np.testing.assert_allclose(model.predict(made(frame.iloc[:, ::-1])), expected)


@each_library
def test_triplets(made):
    model = br.MatrixCompletion(1, alpha=0.1).fit(made(TRIPLETS))
    assert model.mean_ == 3.5
    assert (model.row_ids_.tolist(), model.column_ids_.tolist()) == ([10, 20, 30], [7, 8])
    assert model.recommend(k=1).column.tolist() == [8, 7]
    reordered = model.transform(made(TRIPLETS[["r", "i", "u"]]))
    np.testing.assert_array_equal(reordered, model.transform(TRIPLETS))


@each_library
def test_line_numbers_are_not_taken_for_users(made):
    with pytest.raises(br.DataError, match="first column has no name"):
        br.MatrixCompletion().fit(made(pd.read_csv(io.StringIO(TRIPLETS.to_csv()))))


def test_line_numbers_with_a_name_are_passed_over():
    model = br.MatrixCompletion(1, alpha=1).fit(TRIPLETS.reset_index())
    assert model.row_ids_.tolist() == [10, 20, 30]


def test_a_dask_frame_is_computed_once():
    calls = []
    counted = LIBRARIES["Dask"](TABLE).map_partitions(lambda x: calls.append(1) or x, meta=TABLE)
    br.Ridge().fit(counted, Y)
    assert len(calls) == 2


RATED = [[5, 3, 1, np.nan], [4, 2, 1, 1], [1, 1, 5, 4]]


@pytest.mark.parametrize(
    "matrix",
    [
        pd.DataFrame(RATED),
        pd.DataFrame(RATED, list("xyz"), list("abcd")) * [1, 1, 1, 100],
        pd.DataFrame(np.array(RATED) * [1, 1, 1, 100]),
        TRIPLETS.pivot(index="i", columns="u", values="r").fillna(0),
    ],
)
def test_a_matrix_of_users_and_items_is_refused_with_advice_that_works(matrix):
    with pytest.raises(br.DataError, match=r"X\.stack\(\)\.dropna\(\)\.reset_index\(\)"):
        br.MatrixCompletion().fit(matrix)
    model = br.MatrixCompletion(1, alpha=1).fit(matrix.stack().dropna().reset_index())
    assert model.mean_ == pytest.approx(np.nanmean(matrix))


def test_triplets_may_have_gaps_in_another_column():
    timed = TRIPLETS.assign(time=[1e9, np.nan, 1e9, 1e9])
    assert br.MatrixCompletion(1, alpha=1).fit(timed).mean_ == 3.5


@pytest.mark.parametrize("sparse", [True, False])
def test_dummies_beside_a_number_are_not_made_a_dense_array(sparse):
    codes = np.arange(20_000) % 400
    frame = pd.get_dummies(pd.DataFrame({"c": codes.astype(str)}), sparse=sparse)
    frame.insert(7, "x", np.linspace(0, 1, codes.size))
    model = br.Ridge(memory_limit="500MB").fit(frame, codes % 3 + frame.x)
    tracemalloc.start()
    predictions = model.predict(frame)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * frame.size / 4
    some = frame[:500].astype(float).to_numpy()
    np.testing.assert_allclose(predictions[:500], some @ model.coef_ + model.intercept_)
    np.testing.assert_allclose(predictions, codes % 3 + frame.x, atol=0.03)


def test_a_frame_too_large_to_copy_goes_to_disk(monkeypatch):
    expected = br.Ridge().fit(TABLE, Y).coef_
    monkeypatch.setattr(temporary, "_SHARE_FOR_A_COPY", 5e-8)
    with dask.config.set({"bigridge.block-size": 1000}):
        np.testing.assert_allclose(br.Ridge().fit(TABLE, Y).coef_, expected)
