"""`fit --start`."""

import numpy as np
import pandas as pd
import pytest

import bigridge as br
from tests.cli.invoking import facts, run

FIT = "--target visits --model poisson --alpha 1"


@pytest.fixture(autouse=True)
def two_days(tmp_path, monkeypatch):
    """Today has a new shop, which sorts before all of yesterday's."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    shops = np.r_[rng.integers(1, 30, 990), np.zeros(10, int)]
    visits = rng.poisson(np.exp(rng.normal(1, 1, 30))[shops])
    table = pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "visits": visits})
    table[:990].to_csv("yesterday.csv", index=False)
    table.to_csv("today.csv", index=False)
    run(f"fit yesterday.csv {FIT} --out old")


def test_a_start_saves_passes_and_changes_no_coefficient():
    cold = facts(f"fit today.csv {FIT} --out cold")
    warm = facts(f"fit today.csv {FIT} --start old --out warm")
    assert warm["passes"] < cold["passes"]
    found, expected = (br.load_model(name).coefficients() for name in ("warm", "cold"))
    assert "shop=s0" in found.index
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_start_is_an_input_of_the_job():
    command = f"fit today.csv {FIT} --start old --out new"
    assert [facts(command)["reused"] for _ in range(2)] == [False, True]
    run(f"fit today.csv {FIT} --out old --overwrite")
    assert "--overwrite" in run(command, 2).output
    assert "input" in run(f"fit today.csv {FIT} --start old --out old --overwrite", 2).output


@pytest.mark.parametrize(("model", "message"), [("ridge", "with the loss"), ("kernel", "linear")])
def test_a_start_of_another_kind_is_refused(model, message):
    command = f"fit today.csv --target visits --model {model} --start old --out new"
    assert message in run(command, 2).output


def test_a_start_that_has_seen_the_held_out_rows_does_not_flatter_them():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(120, 60)), rng.integers(0, 2, 120)
    search = br.LogisticRidgeCV([0.1])
    cold = search.fit(X, y).cv_errors_
    warm = search.fit(X, y, start=br.LogisticRidge(0.1).fit(X, y)).cv_errors_
    np.testing.assert_allclose(warm, cold, rtol=1e-9)
