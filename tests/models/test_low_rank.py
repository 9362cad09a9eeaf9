import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import bigridge as br
from bigridge.engine.engine import Engine
from tests.reference import text_like

shapes = pytest.mark.parametrize("shape", [(300, 700), (700, 300)], ids=["wide", "tall"])


def fitted_matrix(model, X):
    shrinkage = model.singular_values_ / (model.singular_values_ + model.alpha)
    return model.transform(X) * shrinkage @ model.components_


def soft_thresholded(dense, rank, alpha):
    U, d, Vt = np.linalg.svd(dense, full_matrices=False)
    values = np.maximum(d[:rank] - alpha, 0)
    return U[:, :rank] * values @ Vt[:rank], values[values > 0]


@pytest.mark.slow
@pytest.mark.filterwarnings("default")
@parametrize_with_checks([br.LowRank(), br.LowRank(2, alpha=0.1)])
def test_estimator_checks(estimator, check):
    check(estimator)


@shapes
@pytest.mark.parametrize("share", [0, 0.5, 1.02], ids=["no penalty", "rank binds", "alpha binds"])
def test_matches_the_soft_thresholded_svd(shape, share):
    # Noise has the narrowest gaps between singular values, which is the hard case.
    X = sp.random_array(shape, density=0.05, format="csr", rng=0)
    alpha = share * np.linalg.svd(X.toarray(), compute_uv=False)[11]
    expected, values = soft_thresholded(X.toarray(), 12, alpha)
    model = br.LowRank(12, alpha=alpha).fit(X)
    np.testing.assert_allclose(fitted_matrix(model, X), expected, atol=1e-6)
    np.testing.assert_allclose(model.singular_values_, values, atol=1e-8)
    assert model.rank_ == values.size
    assert model.convergence_.converged


def test_is_the_limit_of_alternating_ridge():
    rng = np.random.default_rng(0)
    X, alpha = rng.normal(size=(20, 9)), 3.0
    B = rng.normal(size=(9, 4))
    for _ in range(2000):
        A = X @ B @ np.linalg.inv(B.T @ B + alpha * np.eye(4))
        B = X.T @ A @ np.linalg.inv(A.T @ A + alpha * np.eye(4))
    model = br.LowRank(4, alpha=alpha).fit(X)
    np.testing.assert_allclose(fitted_matrix(model, X), A @ B.T, atol=1e-8)


@pytest.mark.slow
@shapes
def test_a_store_on_a_cluster(shape, tmp_path, cluster):
    X, _ = text_like(*shape, per_row=20)
    data = br.to_zarr(tmp_path / "x.zarr", X)
    model = br.LowRank(5, alpha=2).fit(data)
    expected, _ = soft_thresholded(X.toarray(), 5, 2)
    np.testing.assert_allclose(fitted_matrix(model, data), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("matrix", "alpha", "rank"),
    [
        (np.diag([3.0, 0, 2, 0]), 1, 2),
        (np.eye(10, 14), 0.5, 10),
        (np.ones((40, 30)), 0, 1),
        (np.zeros((4, 6)), 0, 0),
        (np.eye(3), 5, 0),
        (np.diag([1, 5e-5]), 0, 1),
    ],
)
def test_degenerate_matrices_at_too_high_a_rank_saved_and_loaded(matrix, alpha, rank, tmp_path):
    br.LowRank(15, alpha=alpha).fit(sp.csr_array(matrix)).save(tmp_path / "model.zarr")
    model = br.load_model(tmp_path / "model.zarr")
    expected, _ = soft_thresholded(matrix, 15, alpha)
    np.testing.assert_allclose(fitted_matrix(model, matrix), expected, atol=1e-9)
    assert model.rank_ == rank


def test_column_names_are_kept_and_checked():
    table = pd.DataFrame(np.random.default_rng(0).random((6, 3)), columns=["a", "b", "c"])
    model = br.LowRank(2).set_output(transform="pandas").fit(table)
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    assert list(model.transform(table)) == ["lowrank0", "lowrank1"]
    pd.testing.assert_frame_equal(model.transform(table[["c", "b", "a"]]), model.transform(table))
    with pytest.raises(br.DataError, match='no columns named "a"'):
        model.transform(table[["c", "b"]])


def test_stopping_short_warns():
    X = sp.random_array((300, 200), density=0.05, rng=0)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model = br.LowRank(5, max_iter=2).fit(X)
    assert (model.convergence_.converged, model.n_iter_) == (False, 2)


def test_factors_that_cannot_fit_are_refused_before_any_pass(monkeypatch):
    monkeypatch.setattr(Engine, "along", lambda *_: pytest.fail("The matrix was read."))
    X = sp.random_array((60, 400_000), density=1e-4, format="csc", rng=0)
    with pytest.raises(MemoryError, match=r"rank 40 needs a memory limit of at least \d+MB"):
        br.LowRank(40, memory_limit="500MB").fit(X)


@pytest.mark.parametrize("options", [{"rank": 0}, {"alpha": -1}, {"alpha": [1, 2]}, {"tol": 2}])
def test_bad_options(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        br.LowRank(**options).fit(np.eye(3))
