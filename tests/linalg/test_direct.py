"""The dense solve, against NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bigridge.linalg.direct import solve_dense
from tests.linalg.matrices import definite, normal, with_eigenvalues


def solve(A, shift, rhs, noise=1e-9):
    diagonal = A.diagonal() + shift
    diagonal[diagonal == 0] = 1
    noise = np.full(len(rhs), noise)
    return solve_dense(A, shift, rhs, diagonal=diagonal, resolution=1e-13, noise=noise)


@pytest.mark.parametrize(
    "shift",
    [np.full(20, 0.5), np.linspace(1, 9, 20), np.arange(20.0) % 2, np.zeros(20)],
    ids=["even", "uneven", "partly zero", "zero"],
)
def test_a_definite_system_is_solved_and_its_inputs_are_left_alone(shift):
    A = definite(20)
    rhs = normal(3, 20)
    found = solve(A, shift, rhs)
    assert_array_equal(A, definite(20))
    assert_array_equal(rhs, normal(3, 20))

    exact = np.linalg.solve(A + np.diag(shift), rhs.T).T
    assert_allclose(found.x, exact, atol=1e-12)
    assert_allclose(found.xb, np.sum(exact * rhs, axis=1))
    assert found.is_whole.all()


@pytest.mark.parametrize("shift", [0.0, 0.5])
def test_unknowns_of_wildly_different_scales_all_keep_their_digits(shift):
    scales = np.geomspace(1e-12, 1e12, 20)
    A = definite(20)
    rhs = normal(2, 20)
    found = solve(A * np.outer(scales, scales), shift * scales**2, rhs * scales)
    exact = np.linalg.solve(A + shift * np.eye(20), rhs.T).T
    assert_allclose(found.x, exact / scales, rtol=1e-9)


@pytest.mark.parametrize("shift", [0.0, 1e-20], ids=["no shift", "a shift lost in rounding"])
@pytest.mark.parametrize("spread", [1, 1000])
def test_a_singular_system_gets_the_least_norm_in_the_unscaled_unknowns(spread, shift):
    X = normal(8, 20) * np.geomspace(1, spread, 20)
    y = normal(2, 8, seed=1)
    found = solve(X.T @ X, np.full(20, shift), y @ X)
    exact = np.linalg.lstsq(X, y.T, rcond=None)[0].T
    assert_allclose(found.x, exact, atol=1e-9 * np.abs(exact).max())
    assert_allclose(found.xb, np.sum(y**2, axis=1))
    assert found.is_whole.all()


def test_repeated_columns_split_their_coefficient_and_an_empty_one_gets_none():
    column = normal(10)
    X = np.column_stack([column, column, np.zeros(10)])
    found = solve(X.T @ X, np.zeros(3), 6 * column[None] @ X)
    assert_allclose(found.x, [[3, 3, 0]], atol=1e-12)


def test_a_component_in_the_null_space_is_dropped_and_reported_if_above_the_noise():
    A = with_eigenvalues(np.arange(10.0))
    null = np.linalg.eigh(A).eigenvectors[:, 0]
    rhs = normal(10) @ A + np.outer([0, 1e-8, 1e-4, 1], null)
    found = solve(A, np.zeros(10), rhs, noise=1e-6)
    assert_array_equal(found.is_whole, [True, True, False, False])
    assert_allclose(found.x, np.linalg.lstsq(A, rhs.T, rcond=1e-10)[0].T, atol=1e-11)


def test_a_matrix_of_zeros_gives_zeros():
    found = solve(np.zeros((4, 4)), np.zeros(4), np.array([np.zeros(4), np.ones(4)]))
    assert not found.x.any()
    assert_array_equal(found.is_whole, [True, False])
