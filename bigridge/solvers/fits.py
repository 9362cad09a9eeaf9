"""Fits on all rows at a list of penalties, kept in the compact form that solvers give."""

import numpy as np

from bigridge.core.checkpoint import remembered
from bigridge.operators.dual import DualSystem
from bigridge.operators.primal import PrimalSystem
from bigridge.operators.problem import Problem, System
from bigridge.solvers.refinement import Solutions
from bigridge.solvers.ridge import Settings, Solved, solve

_Batches = list[tuple[bool, Solutions]]  # each with whether it is primal


class RidgeFits:
    """Solves on construction. For a wide matrix, coefficients cost one more pass when asked for.

    Attributes:
        errors, norms: Of shape (penalties, targets), like the `alphas` given.
    """

    def __init__(
        self, problem: Problem, alphas: np.ndarray, settings: Settings, ready: System | None = None
    ) -> None:
        self._problem, design = problem, problem.design
        n_targets = len(problem.targets)
        size = design.n_rows if design.is_wide else design.n_columns
        design.budget.hold(8 * size * alphas.size, "Keeping the solutions")
        design.budget.require(2 * 8 * design.n_columns * n_targets, "The coefficients")

        systems = {} if ready is None else {ready.is_primal: ready}

        def hold_long(is_primal: bool, found: Solutions) -> None:
            if design.is_wide and is_primal:
                design.budget.hold(found.vectors.nbytes, "Keeping the solutions")

        def keep(batches: _Batches, system: System, found: Solutions) -> None:
            hold_long(system.is_primal, found)
            systems[system.is_primal] = system
            batches.append((system.is_primal, found))

        with design.budget.temporarily():
            solved: Solved[_Batches] = solve(problem, alphas, settings, [], keep, ready)
        self.iterations, self.solver = solved.iterations, solved.solver
        self.errors, self.norms = np.empty(alphas.shape), np.empty(alphas.shape)
        self._solutions: dict[tuple[int, int], tuple[System, np.ndarray]] = {}
        self._coordinates = np.empty((len(alphas), n_targets, len(problem.basis)))
        for is_primal, found in solved.totals:
            hold_long(is_primal, found)
            if is_primal not in systems:  # the batch comes from a checkpoint
                systems[is_primal] = PrimalSystem(problem) if is_primal else DualSystem(problem)
            place = found.lanes.position, found.lanes.target
            self.errors[place], self.norms[place] = found.errors, found.norms
            self._coordinates[place] = found.coordinates
            for position, target, vector in zip(place[0], place[1], found.vectors, strict=True):
                self._solutions[position, target] = systems[is_primal], vector
        self._unpenalised = self._coordinates @ design.unpenalised.to_coefficients

    def coefficients(self, positions: list[int]) -> np.ndarray:
        """β in the data's units, of shape (positions, targets, columns)."""
        return remembered("coefficients", lambda: self._coefficients(positions))

    def _coefficients(self, positions: list[int]) -> np.ndarray:
        design, targets = self._problem.design, range(len(self._problem.targets))
        wanted = [self._solutions[position, target] for position in positions for target in targets]
        purpose = f"Building {len(wanted):,} vectors of {design.n_columns:,} coefficients"
        systems = list(dict.fromkeys(system for system, _ in wanted))
        copies = 1 + 2 * (len(systems) > 1)
        design.budget.require(8 * design.n_columns * len(wanted) * copies, purpose)

        def built_by(system: System) -> np.ndarray:
            vectors = np.stack([vector for owner, vector in wanted if owner is system])
            return system.coefficients(vectors, purpose)

        if len(systems) == 1:
            flat = built_by(systems[0])
        else:
            flat = np.empty((len(wanted), design.n_columns))
            for system in systems:
                flat[[owner is system for owner, _ in wanted]] = built_by(system)
        coefficients = flat.reshape(len(positions), len(targets), -1)
        coefficients[..., design.unpenalised.columns] = self._unpenalised[positions, :, 1:]
        return coefficients

    def some_coefficients(self, columns: np.ndarray) -> np.ndarray:
        """β at a few columns, of shape (penalties, targets, columns), in about one pass."""
        design = self._problem.design
        out = np.empty((*self.errors.shape, columns.size))
        for system in dict.fromkeys(system for system, _ in self._solutions.values()):
            places = [place for place, (owner, _) in self._solutions.items() if owner is system]
            step = max(1, design.budget.free // (4 * 8 * system.size))
            for start in range(0, len(places), step):
                some = places[start : start + step]
                vectors = np.stack([self._solutions[place][1] for place in some])
                own = tuple(np.transpose(some))
                out[own] = coefficients_at(columns, system, vectors, self._coordinates[own])
        return out

    def intercepts(self) -> np.ndarray:
        """Of shape (penalties, targets)."""
        intercepts = self._problem.target_means + self._unpenalised[..., 0]
        offsets = self._problem.design.offsets
        if offsets is None:
            return intercepts
        columns, means = offsets.means.indices, offsets.means.data
        return remembered(
            "intercepts", lambda: intercepts - self.some_coefficients(columns) @ means
        )


def coefficients_at(
    columns: np.ndarray, system: System, vectors: np.ndarray, coordinates: np.ndarray
) -> np.ndarray:
    """β at a few columns, penalised or not, for solutions with these unpenalised parts."""
    unpenalised = system.problem.design.unpenalised
    out = system.some_coefficients(vectors, columns)
    _, here, there = np.intersect1d(columns, unpenalised.columns, return_indices=True)
    out[:, here] = coordinates @ unpenalised.to_coefficients[:, 1 + there]
    return out
