import re

import dask
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.utils.extmath import randomized_svd as peer_svd

import bigridge as br
from bigridge.fitting.linear import svd
from tests.reference import cases, text_like

shapes = pytest.mark.parametrize("shape", [(300, 900), (900, 300)], ids=["wide", "tall"])


def assert_leading_triplets(dense, U, s, Vt, atol):
    exact = np.linalg.svd(dense, compute_uv=False)
    np.testing.assert_allclose(s, exact[: s.size], atol=atol * exact[0])
    # Squaring the matrix costs the small singular values some digits.
    rounding = 1e-14 * (exact[0] / s.min(initial=np.inf)) ** 2 + 1e-12
    np.testing.assert_allclose(U.T @ U, np.eye(s.size), atol=rounding)
    np.testing.assert_allclose(Vt @ Vt.T, np.eye(s.size), atol=rounding)
    np.testing.assert_allclose(U.T @ dense @ Vt.T, np.diag(s), atol=atol * exact[0])


@pytest.mark.filterwarnings("ignore:rank=")
@settings(max_examples=80)
@given(cases(), st.integers(1, 12), st.booleans(), st.sampled_from([600, "1MB"]))
def test_against_a_dense_decomposition(case, rank, center, block_size):
    dense = case.X.toarray().astype(float)
    dense -= dense.mean(axis=0) * center
    with dask.config.set({"bigridge.block-size": block_size}):
        U, s, Vt = br.randomized_svd(case.X, rank, center=center)
    assert s.size == min(rank, np.linalg.matrix_rank(dense, 1e-9))
    assert_leading_triplets(dense, U, s, Vt, atol=1e-8)


@shapes
def test_at_least_as_accurate_as_scikit_learn_and_seeded(shape):
    X, _ = text_like(*shape, per_row=20)
    exact = np.linalg.svd(X.toarray(), compute_uv=False)[:20]
    U, s, _ = br.randomized_svd(X, 20, n_iter=3)
    assert (
        np.abs(s - exact).max() < np.abs(peer_svd(X, 20, n_iter=3, random_state=0)[1] - exact).max()
    )
    np.testing.assert_array_equal(br.randomized_svd(X, 20, n_iter=3)[0], U)
    assert not np.array_equal(br.randomized_svd(X, 20, n_iter=3, random_state=1)[1], s)


@shapes
def test_a_basis_of_two_blocks_still_converges(shape, monkeypatch):
    monkeypatch.setattr(svd, "_MOST_BLOCKS", 2)
    X, _ = text_like(*shape, per_row=20)
    assert_leading_triplets(X.toarray(), *br.randomized_svd(X, 6, n_iter=80), atol=1e-9)


@shapes
def test_factors_written_to_a_store_by_a_cluster(shape, tmp_path, cluster):
    X, _ = text_like(*shape, per_row=20)
    data, out = br.to_zarr(tmp_path / "x.zarr", X), tmp_path / "factors.zarr"
    U, s, Vt = br.randomized_svd(data, 4, center=True, n_iter=12, out=out)
    assert isinstance(U, zarr.Array)
    assert_leading_triplets(X.toarray() - X.mean(axis=0), U[:], s, Vt[:], atol=1e-8)
    np.testing.assert_array_equal(zarr.open_group(out)["s"][:], s)
    with pytest.raises(FileExistsError):
        br.randomized_svd(data, 4, out=out)


@pytest.mark.parametrize(
    ("matrix", "found"), [(np.eye(3, 5), 3), (np.ones((40, 30)), 1), (np.zeros((4, 6)), 0)]
)
def test_a_rank_beyond_the_matrixs_is_reduced(matrix, found):
    with pytest.warns(UserWarning, match=f"reduced to {found}"):
        U, s, Vt = br.randomized_svd(matrix, 8)
    np.testing.assert_allclose(U * s @ Vt, matrix, atol=1e-12)


def test_factors_too_large_for_memory_are_refused_with_the_alternative(tmp_path):
    X = sp.random_array((60, 400_000), density=1e-3, format="csc", rng=0)
    with pytest.raises(MemoryError, match=re.compile(r"out=.* at least \d+MB")):
        br.randomized_svd(X, 40, memory_limit="500MB")
    U, s, Vt = br.randomized_svd(X, 40, memory_limit="500MB", out=tmp_path / "f.zarr")
    np.testing.assert_allclose(Vt[-1] * s[-1], X.T @ U[:, -1], atol=1e-12)


@pytest.mark.parametrize(
    "arguments",
    [{"rank": 0}, {"rank": 2.5}, {"rank": 1, "n_iter": "many"}, {"rank": 1, "center": 2}],
)
def test_bad_arguments(arguments):
    with pytest.raises(ValueError, match="must be"):
        br.randomized_svd(np.eye(3), **arguments)
