"""Conjugate gradients, against dense solves and SciPy's iterates."""

from copy import deepcopy
from dataclasses import asdict
from itertools import islice

import numpy as np
import pytest
import scipy.sparse.linalg
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from bigridge.linalg.cg import CGState, conjugate_gradients
from tests.linalg.matrices import definite, normal, with_eigenvalues

GOAL = 1e-10


class Solver:
    """System k has the k-th matrix. It counts each system's products."""

    def __init__(self, matrices, inverses=None):
        self.matrices = np.array(matrices)
        self.inverses = inverses
        self.products = np.zeros(len(matrices), int)

    def product(self, vectors, which):
        self.products[which] += 1
        return np.einsum("sij,sj->si", self.matrices[which], vectors)

    def precondition(self, residuals, which):
        if self.inverses is None:
            return residuals.copy()
        return np.einsum("sij,sj->si", np.array(self.inverses)[which], residuals)

    def distance(self, residuals, which):
        return np.linalg.norm(residuals, axis=1) / GOAL

    def steps(self, state):
        steps = conjugate_gradients(self.product, self.precondition, self.distance, state)
        # A method that never ends should fail its test, and not hang it.
        return islice(steps, 2000)

    def solve(self, rhs):
        state = CGState.at_zero(rhs.copy())
        self.distances = list(self.steps(state))
        return state


def test_each_system_gets_the_solution_for_its_own_matrix():
    matrices = [definite(40, seed=seed) for seed in (1, 2, 3)]
    rhs = normal(3, 40)
    state = Solver(matrices).solve(rhs)
    for A, b, x, xb in zip(matrices, rhs, state.x, state.xb, strict=True):
        exact = np.linalg.solve(A, b)
        assert_allclose(x, exact, atol=GOAL)
        assert xb == pytest.approx(exact @ b)
    assert not state.broke_down.any()


def test_the_iterates_are_those_of_scipy():
    A = definite(40)
    inverse = np.diag(np.linspace(1, 2, 40))
    rhs = normal(1, 40)
    state = CGState.at_zero(rhs.copy())
    list(islice(Solver([A], [inverse]).steps(state), 1 + 6))
    expected, _ = scipy.sparse.linalg.cg(A, rhs[0], M=inverse, maxiter=6)
    assert_allclose(state.x[0], expected, atol=1e-12)
    assert_allclose(state.r, rhs - state.x @ A, atol=1e-12)


def test_it_yields_the_worst_distance_before_each_step_and_at_the_end():
    rhs = normal(2, 30)
    solver = Solver([definite(30)] * 2)
    solver.solve(rhs)
    assert solver.distances[0] == pytest.approx(np.linalg.norm(rhs, axis=1).max() / GOAL)
    assert min(solver.distances[:-1]) > 1 >= solver.distances[-1]
    assert len(solver.distances) == 1 + solver.products.max()


def test_a_system_takes_one_product_for_each_distinct_eigenvalue_and_then_no_more():
    counts = [5, 1, 8, 3]
    matrices = [with_eigenvalues(1 + np.arange(40) % count) for count in counts]
    rhs = normal(4, 40)
    solver = Solver(matrices)
    state = solver.solve(rhs)
    assert_array_equal(solver.products, counts)
    assert_allclose(state.x, list(map(np.linalg.solve, matrices, rhs)), atol=GOAL)


def test_a_right_hand_side_of_zeros_takes_no_product():
    solver = Solver([definite(10)])
    state = solver.solve(np.zeros((1, 10)))
    assert solver.distances == [0]
    assert not solver.products.any()
    assert not state.x.any()


def test_a_better_preconditioner_takes_fewer_iterations_to_the_same_answer():
    scales = np.geomspace(1, 100, 60)
    A = definite(60, condition=4) * np.outer(scales, scales)
    rhs = np.tile(normal(60), (3, 1))
    solver = Solver([A] * 3, [np.eye(60), np.diag(1 / A.diagonal()), np.linalg.inv(A)])
    state = solver.solve(rhs)
    plain, diagonal, exact = solver.products
    assert exact == 1
    assert diagonal < plain / 4
    assert_allclose(state.x, np.linalg.solve(A, rhs.T).T, atol=GOAL)


@pytest.mark.parametrize("stop", [0, 1, 20])
def test_a_copy_of_the_state_resumes_to_the_very_same_result(stop):
    # The first system has finished by the last of the stops.
    matrices = [definite(40, condition=1.1), definite(40)]
    rhs = normal(2, 40)
    unbroken = Solver(matrices)
    expected = unbroken.solve(rhs)

    solver = Solver(matrices)
    state = CGState.at_zero(rhs.copy())
    list(islice(solver.steps(state), 1 + stop))
    resumed = deepcopy(state)
    assert list(solver.steps(resumed)) == unbroken.distances[stop:]
    assert_equal(asdict(resumed), asdict(expected))
    assert_array_equal(solver.products, unbroken.products)


def test_an_indefinite_matrix_stops_its_system_and_no_other():
    matrices = [with_eigenvalues(np.linspace(-1, 5, 30)), definite(30)]
    rhs = normal(2, 30)
    solver = Solver(matrices)
    state = solver.solve(rhs)
    assert_array_equal(state.broke_down, [True, False])
    assert 1 < solver.products[0] < solver.products[1]
    assert_allclose(state.x[1], np.linalg.solve(matrices[1], rhs[1]), atol=GOAL)

    # It is left at the last iterate before the direction of negative curvature.
    last, _ = scipy.sparse.linalg.cg(matrices[0], rhs[0], maxiter=solver.products[0] - 1)
    assert_allclose(state.x[0], last, atol=1e-10)


@pytest.mark.parametrize(
    ("matrix", "inverse"),
    [(-1, 1), (0, 1), (1, -1)],
    ids=["negative matrix", "zero matrix", "negative preconditioner"],
)
def test_a_system_that_breaks_down_at_once_stays_at_zero_even_when_resumed(matrix, inverse):
    solver = Solver([matrix * np.eye(5)], [inverse * np.eye(5)])
    state = solver.solve(normal(1, 5))
    assert list(solver.steps(state)) == [0]
    assert state.broke_down.all()
    assert not state.x.any()
    assert_array_equal(solver.products, [1])


def test_a_singular_system_that_is_consistent_gets_the_solution_of_least_norm():
    A = with_eigenvalues(np.r_[np.zeros(10), np.linspace(1, 9, 20)])
    rhs = normal(1, 30) @ A
    state = Solver([A]).solve(rhs)
    assert_allclose(state.x[0], np.linalg.lstsq(A, rhs[0], rcond=1e-10)[0], atol=GOAL)
