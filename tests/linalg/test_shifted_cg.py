"""Conjugate gradients at many shifts, against a dense solve for each."""

from copy import deepcopy
from dataclasses import asdict
from itertools import islice

import numpy as np
import pytest
import scipy.sparse.linalg
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from bigridge.linalg.shifted_cg import ShiftedState, shifted_conjugate_gradients
from tests.linalg.matrices import definite, normal, with_eigenvalues

GOAL = 1e-10


def images(state):
    return np.array([state.image(system) for system in range(state.rhs_of.size)])


class Solver:
    """It follows T x, and counts the products for each right-hand side."""

    def __init__(self, A, rhs, shifts, rhs_of=None, T=None, goals=GOAL):
        self.A = A
        self.rhs = rhs
        self.shifts = np.array(shifts, float)
        self.rhs_of = np.zeros(len(shifts), int) if rhs_of is None else np.array(rhs_of)
        self.T = np.eye(len(A)) if T is None else T
        self.goals = np.full(len(shifts), goals)
        self.products = np.zeros(len(rhs), int)

    def product(self, vectors, which):
        self.products[which] += 1
        return vectors @ self.A, vectors @ self.T.T

    def at_zero(self):
        return ShiftedState.at_zero(
            self.rhs.copy(), self.rhs_of, np.full(len(self.shifts), len(self.T))
        )

    def steps(self, state):
        steps = shifted_conjugate_gradients(self.product, self.shifts, self.goals, state)
        # A method that never ends should fail its test, and not hang it.
        return islice(steps, 2000)

    def solve(self):
        state = self.at_zero()
        self.distances = list(self.steps(state))
        return state

    def exact(self):
        matrices = [self.A + shift * np.eye(len(self.A)) for shift in self.shifts]
        return np.array(list(map(np.linalg.solve, matrices, self.rhs[self.rhs_of])))

    def true_residuals(self, x):
        return self.rhs[self.rhs_of] - x @ self.A - self.shifts[:, None] * x


def test_each_system_is_solved_at_its_shift_for_its_right_hand_side():
    solver = Solver(definite(40), normal(3, 40), [0, 1e-3, 1, 1e4, 1], rhs_of=[2, 0, 1, 0, 2])
    assert_allclose(images(solver.solve()), solver.exact(), atol=GOAL)
    assert min(solver.distances[:-1]) > 1 >= solver.distances[-1]


def test_the_iterates_are_those_of_plain_conjugate_gradients_at_each_shift():
    solver = Solver(definite(40), normal(1, 40), [0.1, 30])
    state = solver.at_zero()
    list(islice(solver.steps(state), 1 + 6))
    for shift, x in zip(solver.shifts, images(state), strict=True):
        shifted = solver.A + shift * np.eye(40)
        expected, _ = scipy.sparse.linalg.cg(shifted, solver.rhs[0], maxiter=6)
        assert_allclose(x, expected, atol=1e-12)
    assert_allclose(
        state.residuals[:, None] * state.v, solver.true_residuals(images(state)), atol=1e-12
    )


def test_many_shifts_take_only_the_products_of_the_smallest():
    alone = Solver(definite(40), normal(1, 40), [0.01])
    together = Solver(definite(40), normal(1, 40), np.geomspace(0.01, 1000, 20))
    alone.solve()
    together.solve()
    assert together.products[0] == alone.products[0] > 10


def test_a_right_hand_side_takes_no_products_once_its_systems_are_done():
    solver = Solver(definite(40), normal(3, 40), [1e5, 0.1, 100], rhs_of=[0, 1, 2])
    assert_allclose(images(solver.solve()), solver.exact(), atol=GOAL)
    assert solver.products[0] < solver.products[2] < solver.products[1]


def test_each_system_stops_at_its_own_goal():
    goals = np.array([1e-2, 1e-5, 1e-8])
    solver = Solver(definite(80), normal(1, 80), [1, 1, 1], goals=goals)
    norms = np.linalg.norm(solver.true_residuals(images(solver.solve())), axis=1)
    assert (norms <= goals).all()
    assert (norms > goals / 10).all()


def test_a_linear_image_can_be_followed_in_place_of_the_solution():
    T = normal(3, 40, seed=1)
    solver = Solver(definite(40), normal(2, 40), [0.1, 10, 1], rhs_of=[0, 0, 1], T=T)
    assert_allclose(images(solver.solve()), solver.exact() @ T.T, atol=10 * GOAL)


def test_zeros_take_no_product_and_an_eigenvector_takes_one():
    rhs = np.array([[0.0, 0, 0], [0, 5, 0], [1, 1, 1]])
    solver = Solver(np.diag([1.0, 2, 3]), rhs, [1, 1, 1], rhs_of=[0, 1, 2])
    assert_allclose(images(solver.solve()), solver.exact(), atol=GOAL)
    assert_array_equal(solver.products, [0, 1, 3])


@pytest.mark.parametrize("stop", [0, 1, 20])
def test_a_copy_of_the_state_resumes_to_the_very_same_result(stop):
    # The first right-hand side has finished by the last of the stops.
    arguments = definite(40), normal(2, 40), [1e4, 0.1, 10], [0, 1, 1]
    unbroken = Solver(*arguments)
    expected = unbroken.solve()

    solver = Solver(*arguments)
    state = solver.at_zero()
    list(islice(solver.steps(state), 1 + stop))
    resumed = deepcopy(state)
    assert list(solver.steps(resumed)) == unbroken.distances[stop:]
    assert_equal(asdict(resumed), asdict(expected))
    assert_array_equal(solver.products, unbroken.products)


def test_a_shift_that_leaves_the_matrix_indefinite_stops_its_system_and_no_other():
    solver = Solver(with_eigenvalues(np.linspace(-1, 5, 30)), normal(1, 30), [0.1, 2])
    state = solver.solve()
    assert_array_equal(state.pivots > 0, [False, True])
    assert_allclose(state.image(1), solver.exact()[1], atol=GOAL)

    # The one that stopped still reports its residual truly.
    norm = np.linalg.norm(solver.true_residuals(images(state))[0])
    assert abs(state.residuals[0]) == pytest.approx(norm)
    assert norm > 0.1
