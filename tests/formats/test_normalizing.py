"""Raw counts on every route, against the formula on a dense array."""

from pathlib import Path

import anndata
import dask.config
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import Ridge

import bigridge as br
from tests.cli.invoking import run
from tests.formats.single_cell import write, write_10x

rng = np.random.default_rng(0)
RAW = rng.poisson(rng.uniform(0.2, 4, (40, 1)) * rng.uniform(0, 2, 6)).astype(float)
RAW[3] = 0
GENES, Y = list("abcdef"), rng.normal(size=40)
NORMAL = np.log1p(1e4 * RAW / np.maximum(RAW.sum(axis=1, keepdims=True), 1))
EXPECTED = Ridge(2).fit(NORMAL, Y)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set({"bigridge.block-size": 1000}):
        yield


def cells(X=RAW, genes=GENES):
    index = pd.DataFrame(index=[f"c{i}" for i in range(X.shape[0])])
    return anndata.AnnData(X, index, pd.DataFrame(index=genes))


def from_svmlight():
    dump_svmlight_file(RAW, Y, "a.svm")
    return br.convert("a.svm", "s.zarr", normalize="counts")


ROUTES = {
    "10x": lambda: br.convert(write_10x(RAW), "s.zarr"),
    "h5ad": lambda: br.convert(write("a.h5ad", RAW, "csc"), "s.zarr"),
    "in place by rows": lambda: br.open_zarr(write("a.zarr", RAW)),
    "in place by columns": lambda: write("a.zarr", RAW, "csc"),
    "in place and dense": lambda: br.open_zarr(write("a.zarr", RAW, "dense"))[np.arange(40)],
    "object": cells,
    "sparse view": lambda: cells(sp.csc_matrix(np.vstack([RAW, RAW])))[:40],
    "backed": lambda: anndata.read_h5ad(write("a.h5ad", RAW), backed="r"),
    "stored object": lambda: br.to_zarr("s.zarr", cells()),
    "blocks": lambda: br.to_zarr("s.zarr", iter([RAW[:9], RAW[9:]]), normalize="counts"),
    "objects as blocks": lambda: br.to_zarr("s.zarr", [cells()[:9], cells()[9:]]),
    "svmlight": from_svmlight,
}


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_gives_one_model_that_normalises_new_data_once(route):
    data = ROUTES[route]()
    br.Ridge(2, tol=1e-10).fit(data, Y).save("m.zarr")
    model = br.load_model("m.zarr")
    np.testing.assert_allclose(model.coef_, EXPECTED.coef_, atol=1e-8)
    for new in (data, RAW, sp.csc_array(RAW), NORMAL):
        np.testing.assert_allclose(model.predict(new), EXPECTED.predict(NORMAL), atol=1e-7)


def test_an_object_brings_its_names_and_is_matched_by_them():
    raw = cells(sp.csr_matrix(RAW))
    model = br.Ridge(2, tol=1e-10).fit(raw, Y)
    assert model.coefficients().index.tolist() == GENES
    np.testing.assert_array_equal(raw.X.toarray(), RAW)
    wider = cells(np.column_stack([RAW[:, ::-1], RAW[:, 0]]), [*GENES[::-1], "new"])
    with pytest.warns(UserWarning, match="in 1 column that the training data does not have"):
        np.testing.assert_allclose(model.predict(wider), EXPECTED.predict(NORMAL), atol=1e-7)
    with pytest.raises(br.DataError, match="lacks 5 of the training data's 6 columns"):
        model.predict(cells(genes=list("aBCDEF")))


def test_the_command_line_remembers_it_for_every_format():
    write("a.zarr", RAW, obs={"y": Y}, genes=GENES)
    run("fit a.zarr --target y --alpha 2 --out m.zarr")
    np.save("b.npy", RAW)
    pd.DataFrame(RAW, columns=GENES).to_csv("c.csv", index=False)
    write("done.h5ad", NORMAL, genes=GENES)
    for source in ("a.zarr", "b.npy", "c.csv", "done.h5ad", "done.h5ad --normalize none"):
        run(f"predict m.zarr {source} --out p.csv --overwrite")
        found = pd.read_csv("p.csv").prediction
        np.testing.assert_allclose(found, EXPECTED.predict(NORMAL), atol=1e-5)
    write("other.h5ad", np.log1p(RAW), genes=GENES)
    assert "--normalize none" in run("predict m.zarr other.h5ad --out q.csv", 2).stderr
    assert not Path("q.csv").exists()


def test_a_model_of_counts_as_they_are_never_gets_them_normalised():
    data = br.convert(write("a.zarr", RAW), "s.zarr", normalize="none")
    model, expected = br.Ridge(2, tol=1e-10).fit(data, Y), Ridge(2).fit(RAW, Y).predict(RAW)
    lined_up = br.convert("a.zarr", "t.zarr", like=model)
    for new in ("a.zarr", br.open_zarr("a.zarr")[:], lined_up, cells(genes=list(data.column_ids))):
        np.testing.assert_allclose(model.predict(new), expected, atol=1e-7)
    with pytest.raises(br.DataError, match="was normalised as counts"):
        model.predict(br.convert("a.zarr", "u.zarr"))


@pytest.mark.parametrize("X", [NORMAL, RAW - 1, RAW.clip(0, 2)], ids=["logs", "signed", "doses"])
def test_other_values_are_left_as_they_are(X):
    np.testing.assert_array_equal(br.to_zarr("s.zarr", cells(X)).to_scipy().toarray(), X)


def test_estimated_counts_are_normalised_when_that_is_asked_for():
    model = br.Ridge(2, tol=1e-10).fit(br.to_zarr("s.zarr", RAW / 3, Y, normalize="counts"))
    np.testing.assert_allclose(model.predict(RAW / 7), EXPECTED.predict(NORMAL), atol=1e-7)
    with pytest.raises(br.DataError, match="holds -1"):
        br.to_zarr("t.zarr", RAW - 1, normalize="counts")


def test_workers_normalise_their_own_blocks(cluster):
    model = br.Ridge(2, tol=1e-10).fit(write("a.zarr", RAW, "csc"), Y)
    np.testing.assert_allclose(model.coef_, EXPECTED.coef_, atol=1e-8)
