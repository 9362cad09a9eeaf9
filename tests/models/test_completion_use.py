"""A fitted completion: predicting, recommending, folding in and saving."""

import pickle
import shutil

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import bigridge as br
from bigridge.models import factors as factor_models


@pytest.fixture(scope="module")
def ratings():
    """Integer users and zero-padded films. User 100 has rated every film, and 101 all but two."""
    rng = np.random.default_rng(1)
    known = rng.random((30, 20)) < 0.4
    known[0], known[1] = True, np.arange(20) >= 2
    i, j = known.nonzero()
    values = (3 + rng.normal(size=(30, 2)) @ rng.normal(size=(2, 20)))[i, j]
    return pd.DataFrame({"user": 100 + i, "film": [f"{n:03}" for n in j], "stars": values})


@pytest.fixture(scope="module")
def model(ratings):
    penalties = {"alpha": 0.3, "count_power": 0.5, "bias_alpha": 2}
    return br.MatrixCompletion(4, fit_picks=False, **penalties).fit(ratings)


def all_scores(model):
    scores = model.row_factors_.astype(float) @ model.column_factors_.T + model.mean_
    scores += model.row_bias_[:, None].astype(float) + model.column_bias_
    return pd.DataFrame(scores, model.row_ids_.tolist(), model.column_ids_.tolist())


def test_predictions_are_by_id_and_fall_back_for_unseen_ones(model):
    with pytest.warns(UserWarning, match="3 of 4 pairs") as caught:
        predicted = model.predict([103, 103, 7, 7], ["005", "5", "005", "new"])
    assert len(caught) == 1
    g, h = float(model.row_bias_[3]), float(model.column_bias_[5])
    expected = [all_scores(model).loc[103, "005"], model.mean_ + g, model.mean_ + h, model.mean_]
    np.testing.assert_allclose(predicted, expected)
    assert model.predict([], []).shape == (0,)
    with pytest.raises(br.DataError, match="rows has 2 ids, but columns has 3"):
        model.predict([100, 101], ["000"] * 3)


def test_predictions_stay_within_the_range_of_the_ratings(ratings):
    stars = ratings.assign(stars=ratings.stars.clip(2, 4))
    model = br.MatrixCompletion(4, alpha=0.1).fit(stars)
    plain = all_scores(model)
    assert plain.min(axis=None) < 2 < 4 < plain.max(axis=None)
    assert model.rating_range_ == (2, 4)
    predicted = [model.predict(user, model.column_ids_) for user in model.row_ids_]
    np.testing.assert_allclose(predicted, plain.clip(2, 4))


@pytest.mark.parametrize("added", ["new ratings", "all its ratings, changed"])
def test_a_history_gives_a_known_row_the_ridge_regression_on_all_its_ratings(ratings, added):
    model = br.MatrixCompletion(4, alpha=1, fit_picks=False, tol=0, max_iter=100).fit(ratings)
    own = ratings[ratings.user == 105]
    history = everything = own.assign(stars=own.stars.to_numpy()[::-1])
    if added == "new ratings":
        films = np.setdiff1d(model.column_ids_.tolist(), own.film)[:3]
        history = pd.DataFrame({"user": 105, "film": films, "stars": [5.0, 0, 2]})
        everything = pd.concat([own, history])
    films = everything.film.astype(int).to_numpy()
    B = np.column_stack([model.column_factors_, np.ones(20)])
    targets = everything.stars - model.mean_ - model.column_bias_[films]
    x = np.linalg.solve(B[films].T @ B[films] + np.diag([1] * 4 + [5]), B[films].T @ targets)
    table = model.recommend(history=history, k=20)
    assert set(table.column) == set(model.column_ids_.tolist()) - set(everything.film)
    expected = (B @ x + model.mean_ + model.column_bias_)[table.column.astype(int)]
    np.testing.assert_allclose(table.score, expected, atol=2e-3)


def test_two_unseen_ids_get_the_mean():
    model = br.MatrixCompletion().fit(pd.DataFrame([("u1", "a", 4), ("u2", "b", 4)]))
    predicted, n_unseen = model._predict_counting_unseen(["u3"], ["c"])
    assert (list(predicted), n_unseen) == ([4], 1)


def test_text_and_integers_match_when_the_text_is_a_plain_integer():
    large = 2**62 + 1
    model = br.MatrixCompletion().fit(pd.DataFrame([(large, "7", 1), (-3, "08", 5)]))
    expected = model.predict([large, -3], ["7", "7"])
    np.testing.assert_array_equal(model.predict([str(large), "-3"], [7, 7]), expected)
    np.testing.assert_array_equal(model.predict([-3.0], [7.0]), expected[1:])
    for row, column in ((large - 1, 7), ("-03", 7), (-3, 8)):
        assert model._predict_counting_unseen([row], [column])[1] == 1


def test_the_last_of_a_repeated_pair_wins():
    with pytest.warns(UserWarning, match="replaced by a later one for the same pair: 2"):
        model = br.MatrixCompletion().fit(
            pd.DataFrame({"u": 1, "i": [1, 2, 1, 1], "r": [9, 0, 7, 2]})
        )
    assert model.mean_ == 1


def test_repeated_ids_are_refused(tmp_path):
    data = br.to_zarr(tmp_path / "x.zarr", np.eye(3), row_ids=["a", "b", "a"])
    with pytest.raises(br.DataError, match='row_ids has "a" more than once'):
        br.MatrixCompletion().fit(data)


@pytest.mark.parametrize("rows", [None, [129, 100, 101, 105, 129]])
@pytest.mark.parametrize("k", [3, 50])
def test_recommendations_are_the_best_unrated_columns(model, ratings, rows, k, monkeypatch):
    scores, expected = all_scores(model), []
    for user in rows or scores.index:
        unrated = scores.loc[user].drop(ratings.film[ratings.user == user])
        expected += [(user, *best) for best in unrated.sort_values(ascending=False)[:k].items()]
    monkeypatch.setattr(factor_models, "_VALUES_AT_ONCE", 50)
    with dask.config.set({"bigridge.block-size": "1kB"}):
        table = model.recommend(rows, k)
    expected = pd.DataFrame(expected, columns=["row", "column", "score"])
    expected["prediction"] = expected.score.clip(ratings.stars.min(), ratings.stars.max())
    pd.testing.assert_frame_equal(table, expected)


def test_an_unseen_row_gets_the_columns_of_highest_bias(model):
    with pytest.warns(UserWarning, match="1 of 2 rows are unseen"):
        table = model.recommend([100, 7], k=3)
    assert list(table.row) == [7] * 3
    assert list(table.column) == list(model.column_ids_[np.argsort(-model.column_bias_)[:3]])
    assert model.recommend([]).shape == (0, 4)


def test_transform_solves_each_new_rows_ridge_regression(model):
    films, stars = [2, 3, 5, 7, 11, 13], np.array([0.0, 5, 3, 1, 4, 2])
    B = np.column_stack([model.column_factors_[films], np.ones(6)])
    ridge = np.diag([0.3 * 6**0.5] * 4 + [2])
    targets = stars - model.mean_ - model.column_bias_[films]
    expected = [np.linalg.solve(B.T @ B + ridge, B.T @ targets)[:4], np.zeros(4)]

    by_position = sp.csr_array((stars, ([0] * 6, films)), (2, 20))
    np.testing.assert_allclose(model.transform(by_position), expected, atol=1e-4)
    rated = [("a", f"{film:03}", x) for film, x in zip(films, stars, strict=True)]
    with pytest.warns(UserWarning, match="1 of 7 columns are unseen"):
        factors = model.transform(pd.DataFrame([("b", "00", 1), ("a", "00", 5), *rated]))
    np.testing.assert_allclose(factors, expected, atol=1e-4)
    with pytest.raises(br.DataError, match="19 columns and no ids, but the model has 20"):
        model.transform(by_position[:, 1:])


def test_a_saved_model_needs_nothing_else(tmp_path, ratings):
    dense = ratings.pivot(index="user", columns="film", values="stars")
    ids = {"row_ids": dense.index, "column_ids": dense.columns}
    data = br.to_zarr(tmp_path / "x.zarr", sp.csr_array(dense.fillna(0)), **ids)
    model = br.MatrixCompletion(4).fit(data)
    model.save(tmp_path / "m.zarr")
    expected = model.recommend()
    shutil.rmtree(tmp_path / "x.zarr")

    br.load_model(tmp_path / "m.zarr").save(tmp_path / "m.zarr", overwrite=True)
    loaded = pickle.loads(pickle.dumps(br.load_model(tmp_path / "m.zarr")))
    assert (loaded.get_params(), loaded.convergence_) == (model.get_params(), model.convergence_)
    pd.testing.assert_frame_equal(loaded.history_, model.history_)
    pd.testing.assert_frame_equal(loaded.recommend(), expected)
    pd.testing.assert_frame_equal(loaded.recommend(["101"]), expected[:2].assign(row="101"))
    np.testing.assert_array_equal(loaded.transform(ratings), model.transform(ratings))


def test_a_loaded_model_reads_the_rated_pairs_only_to_recommend(tmp_path, model):
    model.save(tmp_path / "m.zarr")
    shutil.rmtree(tmp_path / "m.zarr" / "X" / "indices" / "c")
    loaded = br.load_model(tmp_path / "m.zarr")
    assert loaded.predict(100, "000") == model.predict(100, "000")
    with pytest.raises(br.DataError, match="X/indices/c/0 is missing"):
        loaded.recommend()
