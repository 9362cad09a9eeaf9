"""Fits on all rows at a list of penalties, kept in the compact form that solvers give."""

import numpy as np

from bigridge.operators.problem import Lanes, Problem, System
from bigridge.solvers.ridge import Settings, solve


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

        self.errors, self.norms = np.empty(alphas.shape), np.empty(alphas.shape)
        self.iterations, self.solver = 0, "direct"
        self._solutions: dict[tuple[int, int], tuple[System, np.ndarray]] = {}
        coordinates = np.empty((len(alphas), n_targets, len(problem.basis)))
        for system, solver, iterations, found in solve(
            problem, Lanes.every(alphas, 1), settings, ready
        ):
            if design.is_wide and system.is_primal:
                design.budget.hold(found.vectors.nbytes, "Keeping the solutions")
            place = found.lanes.position, found.lanes.target
            self.errors[place], self.norms[place] = found.errors, found.norms
            coordinates[place] = found.coordinates
            for position, target, vector in zip(place[0], place[1], found.vectors, strict=True):
                self._solutions[position, target] = system, vector
            self.iterations = max(self.iterations, iterations)
            self.solver = max(self.solver, solver, key=("direct", "cg", "rsvd").index)
        self._unpenalised = coordinates @ design.unpenalised.to_coefficients

    def coefficients(self, positions: list[int]) -> np.ndarray:
        """β in the data's units, of shape (positions, targets, columns)."""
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
                out[tuple(np.transpose(some))] = system.some_coefficients(vectors, columns)
        _, here, there = np.intersect1d(columns, design.unpenalised.columns, return_indices=True)
        out[..., here] = self._unpenalised[..., 1 + there]
        return out

    def intercepts(self) -> np.ndarray:
        """Of shape (penalties, targets)."""
        intercepts = self._problem.target_means + self._unpenalised[..., 0]
        offsets = self._problem.design.offsets
        if offsets is None:
            return intercepts
        return intercepts - self.some_coefficients(offsets.means.indices) @ offsets.means.data
