"""What the three recommenders share, against dense scores and scikit-learn's NDCG."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score
from sklearn.metrics.pairwise import cosine_similarity

import bigridge as br

_rng = np.random.default_rng(0)
USERS, ITEMS = np.array([f"u{i:03}" for i in range(300)]), np.arange(40) * 10
_draws = _rng.random((300, 40)) / np.linspace(2, 0.5, 40)
VALUES = _rng.uniform(1, 5, (300, 40)) * (_draws < 0.25)
HELD_OUT = (_draws > 0.25) & (_draws < 0.3)


def frame_of(values, users=USERS):
    i, j = values.nonzero()
    return pd.DataFrame({"user": users[i], "item": ITEMS[j], "value": values[i, j] * 1.0})


@pytest.fixture(
    scope="module",
    params=[br.MatrixCompletion(4, alpha=3), br.ImplicitALS(4, alpha=3, confidence=1), br.EASE(50)],
    ids=["ratings", "implicit", "ease"],
)
def model(request):
    return request.param.fit(frame_of(VALUES))


def dense_scores(model):
    if isinstance(model, br.EASE):
        return VALUES @ model.weights_.toarray()
    if isinstance(model, br.ImplicitALS):
        return model.row_factors_ @ model.column_factors_.T
    ratings = np.array([model.predict(user, ITEMS) for user in USERS])
    return (VALUES > 0).mean(axis=0) * liking(ratings)


def liking(ratings):
    low, high = VALUES[VALUES > 0].min(), VALUES.max()
    return (ratings - low) / (high - low)


def best(scores, k):
    return np.argsort(-scores, kind="stable")[:, :k]


def test_rows_get_their_best_columns_among_those_that_they_lack(model):
    scores = np.where(VALUES > 0, -np.inf, dense_scores(model))
    table = model.recommend(k=5)
    assert table.row.tolist() == USERS.repeat(5).tolist()
    assert table.column.tolist() == ITEMS[best(scores, 5)].ravel().tolist()
    np.testing.assert_allclose(table.score, -np.sort(-scores)[:, :5].ravel(), atol=1e-5)


def test_candidates_are_kept_to_and_may_run_out(model):
    with pytest.warns(UserWarning, match="1 of 5 candidates"):
        table = model.recommend(USERS[[9, 2]], k=50, columns=[30, 0, 390, 30, 5])
    everything = model.recommend(USERS[[9, 2]], k=50)
    assert len(everything) == np.sum(VALUES[[9, 2]] == 0)
    expected = everything[everything.column.isin([0, 30, 390])].reset_index(drop=True)
    pd.testing.assert_frame_equal(table, expected, atol=1e-5)


def test_a_new_row_is_ranked_for_as_its_twin_in_the_fit(model):
    history = frame_of(VALUES[:2], np.array(["new", "next"]))
    table = model.recommend(["next", "u007", "new"], k=3, history=history)
    twins = model.recommend(["u001", "u007", "u000"], k=3)
    assert table.row.tolist() == ["next"] * 3 + ["u007"] * 3 + ["new"] * 3
    np.testing.assert_allclose(table.score, twins.score, atol=0.03)
    assert model.recommend(history=history, k=1).row.tolist() == ["new", "next"]


def test_a_history_adds_to_what_a_row_had(model):
    added = np.zeros((2, 40))
    added[1, np.flatnonzero(VALUES[1] == 0)[:4]] = 4
    table = model.recommend(["u001", "u002"], k=40, history=frame_of(added))
    whole = frame_of(VALUES[1:2] + added[1:], np.array(["twin"]))
    expected = pd.concat([model.recommend(history=whole, k=40), model.recommend("u002", k=40)])
    assert table.column.tolist() == expected.column.tolist()
    np.testing.assert_allclose(table.score, expected.score, atol=2e-3)


def test_seen_columns_can_be_kept(model):
    table, scores = model.recommend(USERS[:9], k=40, keep_seen=True), dense_scores(model)[:9]
    np.testing.assert_allclose(table.score, -np.sort(-scores).ravel(), atol=1e-5)
    assert len(table) == 9 * 40


def test_pairs_are_scored_in_any_order(model):
    i, j = _rng.integers(300, size=500), _rng.integers(40, size=500)
    predicted = model.predict(USERS[i], ITEMS[j])
    if isinstance(model, br.MatrixCompletion):
        table = model.recommend(k=2)
        np.testing.assert_allclose(table.prediction, model.predict(table.row, table.column))
        return
    np.testing.assert_allclose(predicted, dense_scores(model)[i, j], atol=1e-5)
    with pytest.warns(UserWarning, match="3 of 3 pairs have an unseen id"):
        predicted = model.predict(["nobody", "u000", "nobody"], [10, 5, 5])
    assert predicted.tolist() == [np.count_nonzero(VALUES[:, 1]), 0, 0]


@pytest.mark.parametrize(
    "model", [br.MatrixCompletion(3, alpha=1), br.ImplicitALS(3, alpha=1, confidence=1)]
)
def test_columns_with_a_handful_of_entries_do_not_top_the_similar_ones(model):
    rare = pd.DataFrame({"user": USERS[:200], "item": 1000 + np.arange(200) // 2, "value": 5.0})
    model.set_params(tol=0, max_iter=10).fit(pd.concat([frame_of(VALUES), rare]))
    cosines = cosine_similarity(model.column_factors_) - 2 * np.eye(140)
    assert np.any(cosines[:40].argmax(axis=1) >= 40)
    assert model.similar(ITEMS, k=1).similar.max() < 1000


def test_an_unknown_row_gets_the_popular_columns_and_is_marked(model):
    with pytest.warns(UserWarning, match="1 of 2 rows are unseen"):
        table = model.recommend(["nobody", "u000"], k=3)
    if isinstance(model, br.MatrixCompletion):
        order = np.argsort(-(VALUES > 0).sum(axis=0) * liking(model.mean_ + model.column_bias_))
        assert list(table) == ["row", "column", "score", "prediction"]
    else:
        order = np.argsort(-(VALUES > 0).sum(axis=0), kind="stable")
        assert table.popular.tolist() == [True] * 3 + [False] * 3
    assert table.column[:3].tolist() == ITEMS[order[:3]].tolist()


def test_similar_columns(model):
    is_ease = isinstance(model, br.EASE)
    scores = model.weights_.toarray() if is_ease else cosine_similarity(model.column_factors_)
    np.fill_diagonal(scores, -np.inf)
    table = model.similar([50, 0], k=4)
    assert table.column.tolist() == [50] * 4 + [0] * 4
    assert table.similar.tolist() == ITEMS[best(scores[[5, 0]], 4)].ravel().tolist()
    with pytest.raises(br.DataError, match='no column "5"'):
        model.similar([5])
    with pytest.warns(UserWarning, match="1 of 3 columns are unseen"):
        pd.testing.assert_frame_equal(model.similar([50, 5, 0], k=4), table)


@pytest.mark.parametrize("k", [1, 7])
def test_the_figures_match_separate_code(model, k):
    scored, expected = HELD_OUT.any(axis=1), {}
    popularity = (VALUES > 0).sum(axis=0) - np.arange(40) / 100  # The first of equals wins.
    for prefix, scores in (("", dense_scores(model)), ("popular_", popularity)):
        scores, wanted = np.where(VALUES > 0, -1e9, scores)[scored], HELD_OUT[scored]
        hits = np.take_along_axis(wanted, best(scores, k), axis=1).sum(axis=1)
        expected[prefix + "recall"] = np.mean(hits / wanted.sum(axis=1))
        expected[prefix + "ndcg"] = ndcg_score(wanted, scores, k=k)
    assert model.evaluate(frame_of(HELD_OUT)[["user", "item"]], k) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:.*unseen")
def test_several_cutoffs_and_new_rows_are_scored_as_they_would_be_alone(model):
    known, new = frame_of(HELD_OUT), frame_of(HELD_OUT[:9], USERS + "!")
    scores = model.evaluate(pd.concat([known, new]), [7, 2])
    for group, held_out in {"known": known, "new": new}.items():
        assert scores[f"{group}_rows"] == held_out.user.nunique()
        for k in (2, 7):
            alone = model.evaluate(held_out, k)
            assert scores[f"{group}_recall@{k}"] == pytest.approx(alone["recall"])
            assert scores[f"popular_{group}_ndcg@{k}"] == pytest.approx(alone["popular_ndcg"])


def test_an_entry_in_an_unknown_column_counts_as_missed(model):
    first = model.recommend("u000", k=1).column[0]
    held_out = pd.DataFrame({"user": "u000", "item": [first, 12345]})
    with pytest.warns(UserWarning, match="count as missed"):
        assert model.evaluate(held_out, k=5)["recall"] == 0.5


def test_a_saved_model_ranks_the_same(model, tmp_path):
    model.save(tmp_path / "model")
    loaded, history = br.load_model(tmp_path / "model"), frame_of(VALUES[:3])
    for ask in (lambda x: x.recommend(), lambda x: x.recommend(history=history)):
        pd.testing.assert_frame_equal(ask(loaded), ask(model), atol=1e-5)
    assert loaded.evaluate(frame_of(HELD_OUT)) == model.evaluate(frame_of(HELD_OUT))


@pytest.mark.parametrize(
    ("held_out", "warning"),
    [
        (frame_of(HELD_OUT).assign(item=7), '1 of 1 columns are unseen.* first is "7"'),
        (frame_of(HELD_OUT, USERS + "!"), "rows are unseen"),
        (frame_of(VALUES), "were trained on"),
    ],
)
def test_held_out_data_that_does_not_match_is_remarked_on(model, held_out, warning):
    with pytest.warns(UserWarning, match=warning):
        model.evaluate(held_out)
