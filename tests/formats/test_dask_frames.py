"""A Dask DataFrame's rows stay with their targets, in whatever order they are computed."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client

import bigridge as br

N_ROWS = 400


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plain():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=N_ROWS), "known": rng.normal(size=N_ROWS) / 9})
    return frame.assign(
        y=np.round(np.exp(frame.x)), w=rng.uniform(1, 2, N_ROWS), row=np.arange(N_ROWS)
    )


def restless():
    """Its rows come in another order each time, as they may after a merge."""
    rng = np.random.default_rng(1)
    lazy = dd.from_pandas(plain(), npartitions=3)
    shuffled = lazy.map_partitions(Shuffler(rng), meta=lazy._meta)
    return shuffled.merge(dd.from_pandas(pd.DataFrame({"row": range(N_ROWS)}), npartitions=3))


class Shuffler:
    def __init__(self, rng):
        self._rng = rng

    def __call__(self, part):
        return part.iloc[self._rng.permutation(len(part))]


@pytest.mark.parametrize(
    "make", [br.Ridge, br.ElasticNet, br.PoissonRidge, lambda: br.RidgeCV(alphas=[1.0])]
)
def test_a_fit_and_a_score_are_those_of_the_frame_in_memory(make):
    lazy, frame = restless(), plain()
    model = make().fit(lazy[["x"]], lazy.y, sample_weight=lazy.w)
    expected = make().fit(frame[["x"]], frame.y, sample_weight=frame.w)
    np.testing.assert_allclose(model.coef_, expected.coef_, rtol=1e-5)
    score = expected.score(frame[["x"]], frame.y)
    assert model.score(lazy[["x"]], lazy.y) == pytest.approx(score, rel=1e-5)


def check_stored():
    lazy, frame = restless(), plain()
    fields = {"sample_weight": lazy.w, "groups": lazy.row, "offset": lazy.known}
    data = br.to_zarr("a.zarr", lazy[["x"]], lazy.y, row_ids=lazy.row, **fields)
    assert sorted(data.row_ids) == list(range(N_ROWS))
    stored = [data.to_scipy().toarray()[:, 0], data.offset, data.y, data.sample_weight, data.groups]
    np.testing.assert_array_equal(np.transpose(stored), frame.iloc[data.row_ids])


def test_every_field_is_stored_with_its_row():
    check_stored()


def test_on_a_cluster():
    place = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=2, threads_per_worker=1, **place):
        check_stored()
        check_refusals()


def check_refusals():
    lazy = restless()
    X = lazy[["x"]]
    for pair in [(X, lazy.y.values), (X.values, lazy.y.values), (X.values, lazy.y), (X, plain().y)]:
        with pytest.raises(br.DataError, match="X and y may not line up"):
            br.Ridge().fit(*pair)
    kept, frame = lazy.persist(), plain()
    found = br.Ridge().fit(kept[["x"]].values, kept.y.compute()).coef_
    np.testing.assert_allclose(found, br.Ridge().fit(frame[["x"]], frame.y).coef_, rtol=1e-5)


def test_what_cannot_be_computed_together_is_refused():
    check_refusals()
    polars = pytest.importorskip("polars").from_pandas(plain()).lazy()
    with pytest.raises(br.DataError, match="y is lazy"):
        br.Ridge().fit(polars.select("x"), polars.select("y"))
