"""The randomly pivoted Cholesky factor, against the matrix and its eigenvalues."""

from copy import deepcopy
from dataclasses import asdict
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from bigridge.linalg.pivoted_cholesky import (
    STRIP,
    CholeskyState,
    pivoted_cholesky,
    whiten,
)
from tests.linalg.matrices import normal, with_eigenvalues

DECAYING = 0.9 ** np.arange(200)


def empty(A, capacity):
    return CholeskyState(np.zeros((capacity, len(A))), A.diagonal().copy())


def advance(A, state, goal=1e-12, seed=0, draws=100):
    def read_rows(rows, out):
        out[:] = A[rows]

    return list(islice(pivoted_cholesky(read_rows, A.diagonal(), goal, seed, state), 1 + draws))


def remainder(A, state):
    F = state.F[: state.rank]
    return A - F.T @ F


@pytest.mark.parametrize("size", [50, STRIP + 30])
def test_a_matrix_of_low_rank_is_recovered_with_no_more_rows_than_its_rank(size):
    X = normal(size, 7)
    A = X @ X.T
    state = empty(A, 40)
    advance(A, state)
    assert state.rank == 7
    assert np.abs(remainder(A, state)).max() < 1e-10


def test_it_stops_once_the_trace_that_is_left_meets_the_goal():
    A = with_eigenvalues(DECAYING)
    state = empty(A, 200)
    distances = advance(A, state, goal=1e-3)
    assert distances[0] == pytest.approx(np.trace(A) / 1e-3)
    assert distances[-1] == pytest.approx(np.trace(remainder(A, state)) / 1e-3)
    assert min(distances[:-1]) > 1 >= distances[-1]
    assert state.rank < 150


def test_a_full_factor_is_near_the_best_of_its_rank_and_never_exceeds_the_matrix():
    A = with_eigenvalues(DECAYING)
    state = empty(A, 50)
    assert advance(A, state)[-1] == 0
    left = remainder(A, state)
    assert state.rank == 50
    assert_allclose(state.unexplained, left.diagonal(), atol=1e-13)
    assert np.linalg.eigvalsh(left).min() > -1e-13
    assert np.trace(left) < 10 * DECAYING[50:].sum()


def test_rows_are_drawn_by_their_diagonal_so_a_few_heavy_ones_are_found():
    diagonal = np.full(300, 1e-6)
    diagonal[[17, 150, 299]] = 1
    A = np.diag(diagonal)
    state = empty(A, 3)
    advance(A, state)
    assert np.abs(remainder(A, state)).max() == pytest.approx(1e-6)


def test_a_matrix_of_zeros_takes_no_draw():
    A = np.zeros((5, 5))
    state = empty(A, 3)
    assert advance(A, state) == [0]
    assert state.draws == state.rank == 0


def test_it_gives_up_when_each_draw_gains_only_one_row():
    A = np.diag(1e-4 ** np.arange(60))
    state = empty(A, 60)
    assert advance(A, state, goal=1e-300)[-1] == 0
    assert state.rank == state.draws < 60


@pytest.mark.parametrize("stop", [0, 1, 3])
def test_a_copy_of_the_state_resumes_to_the_very_same_result(stop):
    A = with_eigenvalues(DECAYING)
    expected = empty(A, 120)
    distances = advance(A, expected)

    state = empty(A, 120)
    advance(A, state, draws=stop)
    resumed = deepcopy(state)
    assert advance(A, resumed) == distances[stop:]
    assert_equal(asdict(resumed), asdict(expected))


def test_another_seed_draws_other_rows():
    A = with_eigenvalues(DECAYING)
    first = empty(A, 10)
    second = empty(A, 10)
    advance(A, first, seed=0)
    advance(A, second, seed=1)
    assert not np.array_equal(first.unexplained == 0, second.unexplained == 0)


def test_whitening_keeps_independent_rows_and_makes_them_orthonormal():
    X = normal(6, 10)
    X[2] = 0
    X[4] = X[0] + X[1]
    gram = X @ X.T
    rows, T = whiten(gram, 1e-9)
    assert rows.size == 4
    assert_allclose(T @ X[rows] @ X[rows].T @ T.T, np.eye(4), atol=1e-12)
    assert_array_equal(gram, X @ X.T)


def test_whitening_keeps_no_row_if_all_are_below_the_least_pivot():
    rows, T = whiten(1e-12 * np.eye(3), 1e-9)
    assert rows.size == T.size == 0
