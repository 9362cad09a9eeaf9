"""Each cheap inverse, against a dense solve with the matrix that it stands for."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bigridge.linalg.preconditioners import Cholesky, block_jacobi, woodbury
from tests.linalg.matrices import definite, normal


def assert_solves(found, matrices, residuals):
    assert_allclose(found, list(map(np.linalg.solve, matrices, residuals)), atol=1e-11)


@pytest.mark.parametrize("size", [0, 1, 15])
def test_a_cholesky_factor_solves_with_the_shifted_matrix(size):
    X = normal(3, size)
    shift = np.linspace(1, 2, size)
    rhs = normal(size, seed=1)
    found = Cholesky(X.T @ X, shift).solve(rhs)
    assert_array_equal(rhs, normal(size, seed=1))
    assert_solves([found], [X.T @ X + np.diag(shift)], [rhs])


def test_a_cholesky_factor_refuses_an_indefinite_matrix():
    with pytest.raises(np.linalg.LinAlgError):
        Cholesky(np.diag([1.0, -2.0]), np.ones(2))


def test_block_jacobi_is_exact_in_the_block_and_diagonal_elsewhere():
    block = np.array([1, 4, 5, 9])
    diagonal = np.linspace(1, 5, 12)
    with_block = np.diag(diagonal)
    with_block[np.ix_(block, block)] = definite(4)
    factors = [Cholesky(definite(4), np.zeros(4)), None, None]

    residuals = normal(3, 12)
    found = block_jacobi(residuals, [diagonal, diagonal, 2.0], block, factors)
    assert_array_equal(residuals, normal(3, 12))
    assert_solves(found, [with_block, np.diag(diagonal), 2 * np.eye(12)], residuals)


@pytest.mark.parametrize("rank", [0, 4])
def test_woodbury_inverts_each_diagonal_plus_a_term_of_low_rank(rank):
    U = normal(20, rank, seed=1)
    weights = np.linspace(1, 50, rank)
    diagonals = [np.linspace(1, 5, 20), np.full(20, 0.1)]
    capacitances = [Cholesky((U.T / D) @ U, 1 / weights) for D in diagonals]

    residuals = normal(2, 20)
    found = woodbury(
        residuals,
        [partial(np.multiply, 1 / D) for D in diagonals],
        lambda v: v @ U.T,
        lambda v: v @ U,
        capacitances,
    )
    assert_array_equal(residuals, normal(2, 20))
    assert_solves(found, [np.diag(D) + (U * weights) @ U.T for D in diagonals], residuals)


def test_woodbury_with_infinite_weights_solves_in_the_complement_of_their_columns():
    U = normal(20, 2, seed=1)
    D = np.linspace(1, 5, 20)
    capacitance = Cholesky((U.T / D) @ U, np.zeros(2))
    residuals = normal(1, 20)
    found = woodbury(
        residuals, [lambda r: r / D], lambda v: v @ U.T, lambda v: v @ U, [capacitance]
    )
    P = np.eye(20) - U @ np.linalg.pinv(U)
    assert_allclose(found, residuals @ np.linalg.pinv((P * D) @ P, 1e-10), atol=1e-12)
