"""Recommenders that begin from yesterday's model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import bigridge as br
from bigridge.models.reporting import html_of
from tests.cli.invoking import facts, run
from workflows.benchmarks.workloads import clicks

_rng, _pairs = np.random.default_rng(0), clicks(500, 100, 14).tocoo()
_stars = np.einsum(
    "kr,kr->k", _rng.normal(size=(500, 2))[_pairs.row], _rng.normal(size=(100, 2))[_pairs.col]
)
EVERYTHING = pd.DataFrame(
    {"user": _pairs.row, "item": _pairs.col, "rating": 5 + _stars.clip(-4, 4)}
)
HELD_OUT = EVERYTHING.sample(frac=0.2, random_state=0)
TODAY = EVERYTHING.drop(HELD_OUT.index)
# The new users and items sort first, so every position moves.
YESTERDAY = TODAY.query("user >= 20 and item >= 3").sample(frac=0.97, random_state=0)
SETTINGS = ["alpha_", "confidence_", "counts_", "row_power_", "count_power_", "bias_alpha_"]


@pytest.fixture(
    scope="module",
    params=[br.MatrixCompletion(4), br.ImplicitALS(8), br.EASE()],
    ids=["ratings", "implicit", "ease"],
)
def yesterday(request):
    return request.param.fit(YESTERDAY)


def test_a_started_fit_ranks_as_a_cold_one_in_few_passes(yesterday):
    started, cold = type(yesterday)().fit(TODAY, start=yesterday), clone(yesterday).fit(TODAY)
    for name in SETTINGS:
        assert getattr(started, name, None) == getattr(yesterday, name, None)
    assert started.row_ids_.size == cold.row_ids_.size > yesterday.row_ids_.size
    assert started.convergence_.passes < cold.convergence_.passes / 2
    scores = started.evaluate(HELD_OUT)
    assert scores["recall"] > 0.95 * cold.evaluate(HELD_OUT)["recall"]
    assert scores["recall"] > 1.2 * scores["popular_recall"]
    assert b"an earlier model" in html_of(started)


@pytest.mark.parametrize("kind", [br.MatrixCompletion, br.ImplicitALS])
def test_factors_are_matched_by_id(kind):
    model = kind(
        4, alpha=3, tol=0, max_iter=60, **({"confidence": 1} if kind is br.ImplicitALS else {})
    )
    best = clone(model).fit(TODAY).history_.objective.iloc[-1]
    start = clone(model).fit(YESTERDAY)
    model.set_params(max_iter=2)
    warm, cold = (model.fit(TODAY, start=x).history_.objective.iloc[-1] for x in (start, None))
    assert warm - best < 0.3 * (cold - best)


def test_what_is_given_wins_over_the_start():
    start = br.ImplicitALS(2, alpha=3, confidence=1, counts="log", tol=1e-2).fit(YESTERDAY)
    model = br.ImplicitALS(5, confidence=2, tol=1e-3, max_iter=99).fit(TODAY, start=start)
    assert (model.rank_, model.alpha_, model.confidence_, model.counts_) == (5, 3, 2, "log")
    assert np.linalg.norm(model.column_factors_, axis=0).min() > 1


def test_a_start_that_cannot_serve_is_refused():
    start = br.ImplicitALS(2, alpha=3, confidence=1, tol=0, max_iter=1).fit(YESTERDAY)
    with pytest.raises(ValueError, match="must be a fitted EASE, and is a ImplicitALS"):
        br.EASE().fit(TODAY, start=start)
    with pytest.raises(br.DataError, match="none of this data's columns"):
        br.ImplicitALS().fit(TODAY.assign(item=TODAY.item + 1000), start=start)


def test_the_command_takes_the_kind_of_model_from_its_start(yesterday, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yesterday.save("old.zarr")
    TODAY.to_csv("today.csv", index=False)
    result = facts("complete today.csv --start old.zarr --out new.zarr")
    assert (result["model"], result["alpha"]) == (type(yesterday).__name__, yesterday.alpha_)
    expected = type(yesterday)().fit(TODAY, start=yesterday).evaluate(HELD_OUT)
    assert br.load_model("new.zarr").evaluate(HELD_OUT) == pytest.approx(expected, abs=5e-3)
    assert "old.zarr" in run("complete today.csv --start old.zarr --out old.zarr", 2).stderr
