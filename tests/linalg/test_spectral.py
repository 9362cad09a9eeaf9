"""Decompositions that serve every shift, against dense inverses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bigridge.linalg.spectral import eigh, interpolative_decomposition, joint_eigh
from tests.linalg.matrices import definite, normal, with_eigenvalues


def decompose(A, C):
    return joint_eigh(A, C, A.diagonal() + C, 1e-13)[:2]


def inverse(c, V, alpha):
    return (V.T / (1 - c + alpha * c)) @ V


def test_eigenvalues_rise_and_eigenvectors_are_rows_in_the_memory_of_the_matrix():
    A = with_eigenvalues(np.arange(20.0, 0, -1))
    overwritten = A.copy()
    values, vectors = eigh(overwritten)
    assert_allclose(values, np.arange(1, 21))
    assert_allclose(vectors @ vectors.T, np.eye(20), atol=1e-12)
    assert_allclose(vectors @ A, values[:, None] * vectors, atol=1e-12)
    assert np.shares_memory(vectors, overwritten)


@pytest.mark.parametrize("C", [np.linspace(1, 9, 20), np.arange(20.0) % 3], ids=["full", "zeros"])
def test_one_joint_decomposition_gives_the_inverse_at_every_alpha(C):
    A = definite(20)
    c, V = decompose(A, C)
    assert_allclose(V @ A @ V.T, np.diag(1 - c), atol=1e-12)
    assert_allclose((V * C) @ V.T, np.diag(c), atol=1e-12)
    assert 0 <= c.min() <= c.max() <= 1
    for alpha in (0, 0.01, 1, 1000):
        assert_allclose(inverse(c, V, alpha), np.linalg.inv(A + alpha * np.diag(C)), atol=1e-11)


def test_a_joint_decomposition_keeps_the_digits_of_tiny_unknowns():
    scales = np.geomspace(1e-10, 1e10, 20)
    both = np.outer(scales, scales)
    A = definite(20)
    c, V = decompose(A * both, np.ones(20))
    expected = np.linalg.inv(A + np.diag(3 / scales**2))
    sizes = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    assert_allclose(inverse(c, V, 3) * both / sizes, expected / sizes, atol=1e-10)


def test_a_direction_that_neither_matrix_sees_is_left_out():
    X = normal(30, 6)
    X[:, 1] = X[:, 0]
    y = normal(30, seed=1)
    C = np.array([0.0, 0, 1, 1, 1, 1])
    c, V = decompose(X.T @ X, C)
    assert V.shape == (5, 6)
    expected = np.linalg.lstsq(X.T @ X + 2 * np.diag(C), y @ X, rcond=1e-10)[0]
    assert_allclose(inverse(c, V, 2) @ (y @ X), expected, atol=1e-12)


@pytest.mark.parametrize("tol", [1e-2, 1e-6, 1e-10])
def test_a_few_rows_of_a_smooth_family_give_the_rest_within_the_tolerance(tol):
    rows = 1 / (np.geomspace(1, 100, 200) + np.geomspace(0.1, 100, 60)[:, None])
    few, W = interpolative_decomposition(rows, tol)
    assert np.abs(W.T @ rows[few] - rows).max() <= tol
    assert few.size <= np.linalg.matrix_rank(rows, tol) + 1


@pytest.mark.parametrize(
    ("shape", "rank"), [((12, 30), 3), ((5, 30), 5), ((12, 4), 4), ((1, 9), 1)]
)
def test_as_many_rows_are_chosen_as_the_rank(shape, rank):
    rows = normal(shape[0], rank) @ normal(rank, shape[1], seed=1)
    few, W = interpolative_decomposition(rows, 1e-10)
    assert few.size == rank
    assert_allclose(W.T @ rows[few], rows, atol=1e-10)
