"""Block Lanczos, against dense eigendecompositions and solves."""

from copy import deepcopy
from dataclasses import asdict
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from bigridge.linalg.lanczos import KrylovSpace, block_lanczos
from tests.linalg.matrices import definite, normal, with_eigenvalues

DECAYING = 1 / np.arange(1, 121)


def never(space):
    return np.inf


def leading_four(space):
    if space.done < 4:
        return np.inf
    _, coordinates = space.ritz_pairs(4)
    return space.residual_norms(coordinates).max() / 1e-10


def advance(A, space, distance=never, steps=300):
    return list(islice(block_lanczos(lambda block: block @ A, distance, space), 1 + steps))


def assert_is_a_projection(space, A):
    basis = space.Q[: space.filled]
    assert_allclose(basis @ basis.T, np.eye(space.filled), atol=1e-11)
    H = space.H[: space.done, : space.filled]
    assert_allclose(H, basis[: space.done] @ A @ basis.T, atol=1e-11)


@pytest.mark.parametrize("capacity", [126, 30, 12], ids=["roomy", "restarting", "two blocks"])
def test_the_leading_eigenpairs_are_found_at_any_capacity(capacity):
    A = with_eigenvalues(DECAYING)
    space = KrylovSpace.spanned_by(normal(6, 120), capacity)
    distances = advance(A, space, leading_four)
    assert min(distances[:-1]) > 1 >= distances[-1]
    assert len(distances) == 1 + space.steps
    has_restarted = space.done < 6 * space.steps
    assert has_restarted == (capacity < 126)

    values, coordinates = space.ritz_pairs(4)
    exact_vectors = np.linalg.eigh(A).eigenvectors[:, ::-1][:, :4]
    assert_allclose(values, DECAYING[:4], rtol=1e-12)
    assert_allclose(np.abs(space.vectors(coordinates) @ exact_vectors), np.eye(4), atol=1e-8)


@pytest.mark.parametrize("capacity", [60, 17, 8])
def test_after_each_step_the_basis_is_orthonormal_and_the_residuals_are_true(capacity):
    A = with_eigenvalues(DECAYING)
    space = KrylovSpace.spanned_by(normal(4, 120), capacity)
    for _ in range(10):
        advance(A, space, steps=1)
        assert_is_a_projection(space, A)
        values, coordinates = space.ritz_pairs()
        vectors = space.vectors(coordinates)
        residuals = np.linalg.norm(vectors @ A - values[:, None] * vectors, axis=1)
        assert_allclose(space.residual_norms(coordinates), residuals, atol=1e-11)


def test_restarts_rotate_the_whole_of_very_long_vectors():
    diagonal = 1 / np.arange(40_000, 0, -1)
    space = KrylovSpace.spanned_by(normal(6, diagonal.size), 18)
    list(islice(block_lanczos(lambda block: block * diagonal, leading_four, space), 100))
    values, coordinates = space.ritz_pairs(4)
    assert space.steps > 3
    assert_allclose(values, diagonal[::-1][:4])
    assert_allclose(np.abs(space.vectors(coordinates)[:, ::-1][:, :4]), np.eye(4), atol=1e-8)


def test_a_block_finds_every_copy_of_a_repeated_eigenvalue():
    A = with_eigenvalues(np.r_[2, 2, 2, DECAYING])
    space = KrylovSpace.spanned_by(normal(4, 123), 40)
    advance(A, space, leading_four)
    assert_allclose(space.ritz_pairs(4)[0], [2, 2, 2, 1])


def test_it_ends_by_itself_once_the_basis_spans_everything():
    A = definite(22)
    space = KrylovSpace.spanned_by(normal(5, 22), 27)
    assert advance(A, space) == [np.inf] * 5 + [0]
    assert_allclose(space.ritz_pairs()[0], np.linalg.eigvalsh(A)[::-1])


def test_a_start_within_an_invariant_subspace_gives_its_eigenvalues_exactly():
    A = np.diag(np.arange(1.0, 31))
    block = np.zeros((2, 30))
    block[:, :6] = normal(2, 6)
    space = KrylovSpace.spanned_by(block, 32)
    assert advance(A, space)[-1] == 0
    assert space.done == space.filled == 6
    assert_allclose(space.ritz_pairs()[0], [6, 5, 4, 3, 2, 1])


@pytest.mark.parametrize("rank", [0, 3])
def test_a_matrix_of_lower_rank_than_the_block_is_captured_in_two_steps(rank):
    eigenvalues = np.r_[np.arange(rank, 0, -1), np.zeros(50 - rank)]
    A = with_eigenvalues(eigenvalues)
    space = KrylovSpace.spanned_by(normal(5, 50), 30)
    advance(A, space, steps=2)
    values, _ = space.ritz_pairs()
    assert_is_a_projection(space, A)
    assert_allclose(values, eigenvalues[: values.size], atol=1e-12)
    assert values.min() >= 0


def test_the_first_block_spans_rows_that_repeat_or_differ_wildly_in_size():
    block = normal(4, 30) * np.array([[1e12], [1], [1e-12], [1]])
    block[3] = block[1]
    space = KrylovSpace.spanned_by(block, 8)
    basis = space.Q[: space.filled]
    directions = block / np.linalg.norm(block, axis=1, keepdims=True)
    assert_allclose(basis @ basis.T, np.eye(space.filled), atol=1e-12)
    assert_allclose(directions @ basis.T @ basis, directions, atol=1e-12)


def test_a_shifted_solve_knows_its_residual_and_converges_to_the_dense_one():
    A = with_eigenvalues(DECAYING)
    shifted = A + 0.1 * np.eye(120)
    rhs = normal(3, 120)
    space = KrylovSpace.spanned_by(rhs.copy(), 90)
    for steps in (3, 17):
        advance(A, space, steps=steps)
        coordinates = space.solve_shifted(0.1, rhs @ space.Q[: space.done].T)
        x = space.vectors(coordinates)
        residuals = np.linalg.norm(rhs - x @ shifted, axis=1)
        assert_allclose(space.residual_norms(coordinates), residuals, atol=1e-11)
    assert_allclose(x, np.linalg.solve(shifted, rhs.T).T, atol=1e-9)


def test_a_singular_matrix_can_be_solved_with_no_shift():
    A = with_eigenvalues(np.r_[1, 2, 3, np.zeros(17)])
    rhs = normal(1, 20) @ A
    space = KrylovSpace.spanned_by(normal(4, 20, seed=1), 24)
    advance(A, space)
    x = space.vectors(space.solve_shifted(0.0, rhs @ space.Q[: space.done].T))
    assert_allclose(x @ A, rhs, atol=1e-10)


@pytest.mark.parametrize("stop", [0, 1, 7])
def test_a_copy_of_the_space_resumes_to_the_very_same_result(stop):
    # The basis has been restarted by the last of the stops.
    A = with_eigenvalues(DECAYING)
    expected = KrylovSpace.spanned_by(normal(6, 120), 24)
    distances = advance(A, expected, leading_four)

    space = KrylovSpace.spanned_by(normal(6, 120), 24)
    advance(A, space, leading_four, steps=stop)
    resumed = deepcopy(space)
    assert advance(A, resumed, leading_four) == distances[stop:]
    assert_equal(asdict(resumed), asdict(expected))
