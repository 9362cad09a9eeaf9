"""What a click is worth, by its count, its age and its row's and column's counts of entries."""

import numpy as np
import pandas as pd
import pytest

import bigridge as br
from bigridge.fitting.recommending import clicks as searching
from tests.models.test_clicks import COUNTS, X, weighted_ridge
from workflows.benchmarks.workloads import clicks

DAYS = np.random.default_rng(2).integers(0, 60, COUNTS.shape)
WORTH = {"raw": COUNTS, "log": np.log2(1 + COUNTS), "binary": np.sign(COUNTS)}
OF_ROWS, OF_COLUMNS = (np.count_nonzero(COUNTS, axis=axis).clip(1) for axis in (1, 0))


def log_of(counts, days):
    i, j = counts.nonzero()
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(days[i, j], "D")
    return pd.DataFrame({"user": i, "item": j, "count": counts[i, j], "time": times})


@pytest.mark.parametrize(("counts", "n_neighbors"), [("raw", None), ("log", 23), ("binary", None)])
def test_ease_is_a_weighted_ridge_for_each_column(counts, n_neighbors):
    options = {"row_power": 0.5, "column_power": 0.6, "counts": counts, "n_neighbors": n_neighbors}
    model, worth = br.EASE(2, **options).fit(X), WORTH[counts]
    B, G = model.weights_.toarray(), worth.T / OF_ROWS**0.5 @ worth
    for j in range(25):
        used = np.arange(25) != j if n_neighbors is None else B[:, j] != 0
        equations = G[np.ix_(used, used)] + np.diag(2 * OF_COLUMNS[used] ** 0.6)
        np.testing.assert_allclose(B[used, j], np.linalg.solve(equations, G[used, j]), atol=1e-5)
    np.testing.assert_allclose(model.predict(5, range(25)), worth[5] @ B, atol=1e-5)


def test_als_gives_each_click_its_weight_as_confidence():
    options = {"row_power": 0.5, "column_power": 0.25, "counts": "log", "tol": 0, "max_iter": 150}
    model = br.ImplicitALS(3, alpha=2, confidence=9, **options).fit(X)
    weights = WORTH["log"] / OF_ROWS[:, None] ** 0.5 / OF_COLUMNS**0.25
    A, B = model.row_factors_, model.column_factors_
    np.testing.assert_allclose(A, weighted_ridge(weights, B, 2, 9), atol=2e-3)
    np.testing.assert_allclose(B, weighted_ridge(weights.T, A, 2, 9), atol=2e-3)
    pd.testing.assert_frame_equal(
        model.recommend(history=X[:5]), model.recommend(range(5)), atol=2e-3
    )


def test_clicks_fade_by_their_age_in_days_also_in_a_history(tmp_path):
    log = log_of(COUNTS, DAYS)
    br.EASE(1, half_life=10, counts="log").fit(log).save(tmp_path / "model")
    model = br.load_model(tmp_path / "model")
    worth = WORTH["log"] * 0.5 ** ((DAYS[COUNTS > 0].max() - DAYS) / 10)
    worth = worth[np.ix_(model.row_ids_, model.column_ids_)]
    expected = br.EASE(1).fit(worth).weights_.toarray()
    np.testing.assert_allclose(model.weights_.toarray(), expected, atol=1e-5)
    twin = model.recommend(history=log[log.user == 0].assign(user=99))
    pd.testing.assert_frame_equal(twin, model.recommend(0).assign(row=99), atol=1e-5)
    with pytest.raises(br.DataError, match="has no times"):
        br.EASE(1, half_life=10).fit(log, time="none")


@pytest.mark.parametrize("counts", WORTH)
def test_a_count_in_a_history_adds_to_the_count_in_the_fit(counts):
    model = br.EASE(1, counts=counts).fit(log := log_of(COUNTS, DAYS))
    again = log[log.user == 0][:2]
    twin = pd.concat([log[log.user == 0], again]).assign(user=99)
    expected = model.recommend(history=twin).assign(row=0)
    pd.testing.assert_frame_equal(model.recommend(history=again), expected, atol=1e-5)


def test_the_search_does_not_trust_counts_that_mean_nothing():
    plays = clicks(600, 120, 12)
    plays.data = np.random.default_rng(0).pareto(0.7, plays.nnz).round() + 1
    model = br.EASE(row_power=0, column_power=0).fit(plays)
    recalls = model.trials_.groupby("counts").recall.max()
    assert model.counts_ == "binary"
    assert recalls["binary"] > recalls["log"]
    assert set(model.trials_.row_power) == {0}


def test_with_times_the_search_finds_that_tastes_have_changed():
    """Each user had another taste until day 50."""
    rng = np.random.default_rng(0)
    before, now = np.arange(240) % 8 == rng.integers(8, size=(2, 600, 1))
    days = rng.integers(0, 50, now.shape) + 50 * now
    log = log_of(1 * (before | now) * (rng.random(now.shape) < 0.4), days)
    past, future = log[log.time < "2024-04-01"], log[log.time >= "2024-04-01"]
    by_time, timeless = (br.EASE(row_power=0).fit(past, time=x) for x in (None, "none"))
    assert 3 < by_time.half_life_ < 50
    assert timeless.half_life_ is None
    assert by_time.evaluate(future)["recall"] > 1.3 * timeless.evaluate(future)["recall"]


def test_a_log_of_one_moment_is_tuned_on_random_entries():
    log = log_of(COUNTS, 0 * DAYS)
    model, timeless = (
        br.EASE(row_power=0, column_power=0).fit(log, time=x) for x in (None, "none")
    )
    assert model.half_life_ is None
    assert model.trials_.recall.tolist() == timeless.trials_.recall.tolist() != []


def test_settings_from_a_sample_of_the_rows_suit_them_all(monkeypatch):
    everything = clicks(3000, 150, 12)
    is_held_out = np.random.default_rng(1).random(everything.nnz) < 0.2
    held_out = everything.copy()
    held_out.data *= is_held_out
    held_out.eliminate_zeros()
    whole = br.EASE().fit(everything - held_out)
    monkeypatch.setattr(searching, "_MOST_ENTRIES", everything.nnz // 5)
    sampled = br.EASE().fit(everything - held_out)
    assert sampled.trials_.recall.max() < whole.trials_.recall.max()
    assert sampled.evaluate(held_out)["recall"] > 0.98 * whole.evaluate(held_out)["recall"]


@pytest.mark.parametrize("kind", [br.EASE, br.ImplicitALS])
@pytest.mark.parametrize(
    "option", [{"counts": "sqrt"}, {"half_life": 0}, {"half_life": "3d"}, {"row_power": 2}], ids=str
)
def test_a_bad_option_is_named(kind, option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} must be"):
        kind(**option).fit(X)
