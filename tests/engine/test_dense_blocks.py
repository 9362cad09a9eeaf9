"""A dense array goes through BLAS, and gives what its sparse copy gives."""

import dask
import numpy as np
import pytest
import scipy.sparse as sp

import bigridge as br
from bigridge.core import dense_block
from bigridge.core.block import Axis
from bigridge.core.memory import MemoryBudget
from bigridge.engine.engine import Engine
from bigridge.engine.sources import DenseSource

MODELS = {
    "iterative": br.Ridge(3.0, solver="cg", standardize=True, tol=1e-10),
    "direct": br.Ridge(3.0, solver="direct"),
    "folds": br.RidgeCV([3.0], cv=3, solver="cg", tol=1e-10),
    "logistic": br.LogisticRidge(3.0, tol=1e-10),
    "lasso": br.ElasticNet(0.03, tol=1e-12),
}


@pytest.mark.parametrize(("density", "is_dense"), [(0.9, True), (0.05, False)])
def test_only_a_full_array_is_multiplied_in_panels(density, is_dense):
    X = sp.random_array((200, 30), density=density, rng=0).toarray()
    assert Engine(DenseSource(X), MemoryBudget()).along(Axis.ROWS).are_dense == is_dense


@pytest.mark.parametrize("shape", [(90, 20), (30, 70)])
@pytest.mark.parametrize("name", MODELS)
def test_a_dense_array_gives_what_its_sparse_copy_does(name, shape, monkeypatch):
    monkeypatch.setattr(dense_block, "_FEWEST_ROWS", 7)
    monkeypatch.setattr(dense_block, "_PANEL_VALUES", 1)
    rng = np.random.default_rng(0)
    X = (rng.normal(0.5, size=shape) * (rng.random(shape) < 0.7)).astype(np.float32)
    y, weights = 1.0 * (X[:, :3].sum(axis=1) > rng.normal(1, size=len(X))), rng.random(len(X))
    with dask.config.set({"bigridge.block-size": 6000}):
        expected = MODELS[name].fit(sp.csr_array(X), y, weights).coef_.copy()
        np.testing.assert_allclose(MODELS[name].fit(X, y, weights).coef_, expected, atol=1e-6)
