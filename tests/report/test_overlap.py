"""How many of some rows a model was fitted on, from the hashes that it keeps of a few."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp

from bigridge.engine.sources import DenseSource, RowSubset, SparseSource
from bigridge.models import overlap

SOURCES = {
    "dense": DenseSource,
    "rows": lambda X: SparseSource(sp.csr_array(X.astype(np.float32))),
    "columns": lambda X: SparseSource(sp.csc_array(X)),
    "subset": lambda X: RowSubset(DenseSource(X[::-1]), np.arange(len(X))[::-1]),
}


def share(X, y, trained, given, fitted_as="dense", given_as="dense"):
    sample = overlap.sampled_hashes(SOURCES[fitted_as](X[trained]), y[trained])
    facts = SimpleNamespace(n_rows=len(y[trained]), **sample)
    return overlap.share_trained_on(facts, SOURCES[given_as](X[given]), y[given], slice(None))


@pytest.mark.parametrize("fitted_as", SOURCES)
@pytest.mark.parametrize("given_as", SOURCES)
def test_the_share_is_found_however_each_matrix_is_kept(fitted_as, given_as, monkeypatch):
    monkeypatch.setattr(overlap, "_BLOCK_BYTES", 30_000)
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(5000, 8)) * (rng.random((5000, 8)) < 0.9), rng.integers(2, size=5000)
    given = rng.permutation(np.arange(3000, 5000))
    assert share(X, y, slice(4000), given, fitted_as, given_as) == pytest.approx(0.5, abs=0.1)
    assert share(X, y, slice(3000), given, fitted_as, given_as) == 0


@pytest.mark.parametrize("n_levels", [2, 30, 1000, 30_000])
def test_rows_that_repeat_by_chance_are_not_taken_for_training_rows(n_levels):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        n_trained, n_given = rng.choice([20, 300, 5000], 2)
        X = rng.integers(n_levels, size=(n_trained + n_given, 1)) + 1.0
        y = rng.integers(2, size=len(X))
        assert share(X, y, slice(n_trained), slice(n_trained, None)) == 0
        if n_trained <= 300:
            assert share(X, y, slice(n_trained), rng.permutation(n_trained)) == 1


def test_rows_without_weight_were_not_trained_on():
    source, y = DenseSource(np.arange(100.0)[:, None]), np.ones(100)
    facts = SimpleNamespace(n_rows=100, **overlap.sampled_hashes(source, y, np.arange(100) < 60))
    assert overlap.share_trained_on(facts, source, y[60:], slice(60, None)) == 0
    assert overlap.share_trained_on(facts, source, y[:30], slice(30)) == 1


def test_the_same_rows_with_other_targets_are_new():
    X, y = np.tile(np.arange(50.0), 2)[:, None], np.arange(100)
    assert share(X, y, slice(50), slice(50, None)) == 0
