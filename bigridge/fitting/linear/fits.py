"""Ridge fits on all rows at a list of penalties, kept as compactly as the solver gives them."""

from collections.abc import Iterator

import numpy as np

from bigridge.core.checkpoint import Checkpoint
from bigridge.fitting.iteration import Outcome, Settings
from bigridge.fitting.linear.forms import Dual, Form, Primal
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.refinement import Solutions
from bigridge.fitting.linear.ridge import Starts, solve

Batches = list[tuple[bool, Solutions]]  # each with whether it is primal


def fit_ridge(
    problem: Problem,
    alphas: np.ndarray,
    settings: Settings,
    checkpoint: Checkpoint,
    starts: Starts | None = None,
) -> "RidgeFits":
    """For penalties of shape (positions, targets)."""
    design, budget = problem.design, problem.design.engine.budget
    with budget.temporarily():
        short = design.n_rows if design.is_wide else design.n_columns
        budget.hold(8 * short * alphas.size, "Keeping the solutions")
        budget.require(2 * 8 * design.n_columns * len(problem.y), "The coefficients")
        batches, outcome = checkpoint.run("ridge", _solve_all, problem, alphas, settings, starts)
    budget.hold(sum(solutions.x.nbytes for _, solutions in batches), "Keeping the solutions")
    return RidgeFits(problem, alphas.shape, batches, outcome)


def _solve_all(
    problem: Problem,
    alphas: np.ndarray,
    settings: Settings,
    starts: Starts | None,
    checkpoint: Checkpoint,
) -> tuple[Batches, Outcome]:
    batches: Batches = checkpoint.keep("batches", list)
    outcome = checkpoint.keep("outcome", Outcome)
    for solved in solve(problem, alphas, settings, checkpoint, starts):
        if problem.design.is_wide and solved.form.is_primal:
            problem.design.engine.budget.hold(solved.solutions.x.nbytes, "Keeping the solutions")
        batches.append((solved.form.is_primal, solved.solutions))
        outcome.include(solved.outcome)
    return batches, outcome


class RidgeFits:
    """For a wide matrix, coefficients cost one more pass when they are asked for.

    Attributes:
        errors, norms: Of shape (penalties, targets).
    """

    def __init__(
        self, problem: Problem, shape: tuple[int, ...], batches: Batches, outcome: Outcome
    ) -> None:
        self._problem, self.outcome = problem, outcome
        self.errors, self.norms = np.empty(shape), np.empty(shape)
        self._coordinates = np.empty((*shape, len(problem.weights.F)))
        self._is_primal, self._x = np.empty(shape, bool), np.empty(shape, object)
        for is_primal, found in batches:
            places = found.systems.position, found.systems.target
            self.errors[places], self.norms[places] = found.errors, found.norms
            self._coordinates[places], self._is_primal[places] = found.coordinates, is_primal
            for position, target, x in zip(*places, found.x, strict=True):
                self._x[position, target] = x
        self._unpenalised = self._coordinates @ problem.design.unpenalised.to_coefficients

    def _by_form(self, is_primal: np.ndarray) -> Iterator[tuple[Form, np.ndarray]]:
        """Each form that is in use, and where among these solutions."""
        for value in np.unique(is_primal):
            yield (Primal if value else Dual)(self._problem), np.flatnonzero(is_primal == value)

    def coefficients(self, positions: list[int]) -> np.ndarray:
        """β in the data's units, of shape (positions, targets, columns)."""
        design, x = self._problem.design, self._x[positions].ravel()
        purpose = f"Building {x.size:,} vectors of {design.n_columns:,} coefficients"
        groups = list(self._by_form(self._is_primal[positions].ravel()))
        copies = 1 if len(groups) == 1 else 3
        design.engine.budget.require(8 * design.n_columns * x.size * copies, purpose)
        parts = [form.coefficients(np.stack(list(x[places])), purpose) for form, places in groups]
        order = np.argsort(np.concatenate([places for _, places in groups]))
        flat = parts[0] if len(parts) == 1 else np.concatenate(parts)[order]
        coefficients = flat.reshape(len(positions), -1, design.n_columns)
        coefficients[..., design.columns.free] = self._unpenalised[positions, :, 1:]
        return coefficients

    def some_coefficients(self, columns: np.ndarray) -> np.ndarray:
        """β at a few columns, of shape (penalties, targets, columns), in about one pass."""
        x, coordinates = self._x.ravel(), self._coordinates.reshape(self._x.size, -1)
        out = np.empty((x.size, columns.size))
        for form, places in self._by_form(self._is_primal.ravel()):
            at_once = max(1, self._problem.design.engine.budget.free // (4 * 8 * form.size))
            for some in np.split(places, range(at_once, places.size, at_once)):
                stacked = np.stack(list(x[some]))
                out[some] = form.coefficients_at(stacked, coordinates[some], columns)
        return out.reshape(*self._x.shape, columns.size)

    def intercepts(self) -> np.ndarray:
        """Of shape (penalties, targets)."""
        columns = self._problem.design.columns
        shifts = self.some_coefficients(columns.centred) @ columns.centred_means
        return self._problem.y_means + self._unpenalised[..., 0] - shifts
