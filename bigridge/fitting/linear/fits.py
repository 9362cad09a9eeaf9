"""The one result: fits on all rows, kept as compactly as their solver gave them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from bigridge.core.block import Block
from bigridge.core.checkpoint import Work
from bigridge.core.errors import MemoryLimitError
from bigridge.engine import vec
from bigridge.engine.column_copy import selected
from bigridge.fitting.iteration import Outcome, Settings
from bigridge.fitting.linear.forms import Dual, Form, Primal
from bigridge.fitting.linear.path import Path, fit_path
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.solvers import solvers_for
from bigridge.fitting.linear.systems import Solutions, one_by_one
from bigridge.operators.weights import spanned


def fit_all(problem: Problem, settings: Settings, path: Path) -> Work["Fits"]:
    """Every system of a path, with room to keep their solutions."""
    with problem.design.engine.budget.temporarily():
        hold_solutions(problem, len(path.systems))
        yield from fit_path(solvers_for(problem, settings), path)
    strongest = path.systems.position[path.systems.alpha.argmax()]
    if not path.is_solved[path.systems.position == strongest].all():
        raise MemoryLimitError(path.shortfall)
    return Fits(problem, path.found, path.outcome)


def hold_solutions(problem: Problem, count: int) -> None:
    design, budget = problem.design, problem.design.engine.budget
    budget.require(2 * 8 * design.held_columns * problem.y_means.size, "The coefficients")
    budget.hold(count * solution_bytes(problem), "Keeping the solutions")


def solution_bytes(problem: Problem) -> int:
    """Of one system. Those that an ℓ1 penalty leaves are counted as they come."""
    design = problem.design
    short = design.held_rows if design.is_wide else design.held_columns
    scores = 0 if problem.loss is None else design.held_rows
    return 0 if problem.selection else 8 * problem.n_scores * (short + scores)


class Fits:
    """Arrays have an axis for the penalties, and then one for the targets or for all their scores.

    In the dual, coefficients cost a pass whenever they are asked for.

    Attributes:
        positions: Those of the penalties that every target has finished.
    """

    def __init__(self, problem: Problem, found: list[Solutions], outcome: Outcome) -> None:
        self.problem, self.outcome = problem, outcome
        each = one_by_one(found)
        places = {(one.systems.position[0], one.systems.target[0]): one for one in each}
        targets = sorted({target for _, target in places})
        positions = sorted({position for position, _ in places})
        self.positions = [k for k in positions if all((k, t) in places for t in targets)]
        self._each = [[places[k, target] for target in targets] for k in self.positions]
        self.errors = np.array([[one.errors[0] for one in row] for row in self._each])
        self.norms = np.array([[one.norms[0] for one in row] for row in self._each])
        nbytes = sum(_nbytes(some.x) + some.scores.nbytes for some in found)
        problem.design.engine.budget.hold(nbytes, "Keeping the solutions")

    def solutions(self, places: Any = slice(None)) -> list[Solutions]:
        return [one for k in np.arange(len(self._each))[places] for one in self._each[k]]

    def coefficients(self, places: Any = slice(None), columns: Any = None) -> np.ndarray:
        """β in the data's units, at all columns or at a few."""
        count = np.arange(len(self._each))[places].size
        flat = coefficients_of(self.problem, self.solutions(places), columns)
        return flat.reshape(count, len(flat) // count, flat.shape[1])

    def intercepts(self, centred: np.ndarray | None = None) -> np.ndarray:
        """`centred` is β at the columns that are centred as they are read, if it is at hand."""
        columns = self.problem.design.columns
        if centred is None:
            centred = self.coefficients(columns=columns.centred)
        own = _unpenalised(self.problem, self.solutions())[:, 0].reshape(len(self._each), -1)
        return self.problem.y_means + own - centred @ columns.centred_means


def _nbytes(x: Any) -> int:
    return 12 * x.nnz if sp.issparse(x) else x.nbytes


def _unpenalised(problem: Problem, found: list[Solutions]) -> np.ndarray:
    """For each score, its intercept and the coefficients of the projected columns."""
    basis = problem.design.unpenalised
    shapes = ((one.x.shape[1] // _form_of(problem, one).size, len(basis.basis)) for one in found)
    coordinates = [one.coordinates.reshape(shape) for one, shape in zip(found, shapes, strict=True)]
    # Only the differences between classes are determined.
    coordinates = [some - (len(some) > 1) * some.mean(axis=0) for some in coordinates]
    return np.concatenate(coordinates) @ basis.to_coefficients


def _form_of(problem: Problem, found: Solutions) -> Form:
    return (Primal if found.is_primal[0] else Dual)(problem)


def _vectors(form: Form, found: list[Solutions]) -> np.ndarray:
    """x, with a row for each score."""
    if not sp.issparse(found[0].x):
        return np.concatenate([one.x.reshape(-1, form.size) for one in found])
    x = _sparse_vectors(form, found)
    out = vec.zeros(x.shape, in_parts=not form.held_size)
    for vector, entries in zip(out, map(slice, x.indptr, x.indptr[1:]), strict=True):
        vector[x.indices[entries]] = x.data[entries]
    return out


def _sparse_vectors(form: Form, found: list[Solutions]) -> sp.csr_array:
    return sp.vstack([one.x.reshape(-1, form.size) for one in found], "csr")


def _folds(form: Form, found: list[Solutions]) -> np.ndarray:
    """Of each row of `_vectors`."""
    return np.concatenate([one.systems.fold.repeat(one.x.shape[1] // form.size) for one in found])


def coefficients_of(
    problem: Problem, found: list[Solutions], columns: np.ndarray | None = None
) -> np.ndarray:
    """β for each score of some single solutions in split 0, which share any pass."""
    design, budget = problem.design, problem.design.engine.budget
    counts = [one.x.shape[1] // _form_of(problem, one).size for one in found]
    is_primal = np.repeat([one.is_primal[0] for one in found], counts)
    purpose = f"Building {sum(counts):,} vectors of {design.n_columns:,} coefficients"
    if columns is None:
        budget.require(8 * design.held_columns * sum(counts) * (1 + np.ptp(is_primal * 2)), purpose)
    parts = {}
    for value in np.unique(is_primal):
        some = [one for one in found if one.is_primal[0] == value]
        form = _form_of(problem, some[0])
        if columns is None:
            parts[value] = form.coefficients(_vectors(form, some), _folds(form, some), purpose)
        else:
            runs = _in_runs(some, budget.free // (4 * 8 * form.held_size * problem.n_scores + 1))
            parts[value] = np.concatenate([_at_columns(form, run, columns) for run in runs])
    out = parts[is_primal[0]]
    if len(parts) > 1:
        out = np.empty_like(out, shape=(is_primal.size, out.shape[1]))
        out[is_primal], out[~is_primal] = parts[np.True_], parts[np.False_]

    free, here = _unpenalised(problem, found)[:, 1:], design.columns.free
    if columns is not None:
        _, here, there = np.intersect1d(columns, design.columns.free, return_indices=True)
        free = free[:, there]
    out[:, here] = free
    return out


def _in_runs(found: list[Solutions], most: int) -> Iterator[list[Solutions]]:
    return (found[start : start + max(1, most)] for start in range(0, len(found), max(1, most)))


def _at_columns(form: Form, found: list[Solutions], columns: np.ndarray) -> np.ndarray:
    if not sp.issparse(found[0].x):
        return form.coefficients_at(_vectors(form, found), _folds(form, found), columns)
    x = selected(Block.from_scipy(_sparse_vectors(form, found)), columns)
    return x.to_scipy().toarray() * form.problem.design.scale_at(columns)


def first_scores(problem: Problem, found: Solutions) -> Solutions:
    """With all but the first score of each left out."""
    size, dimension = _form_of(problem, found).size, len(problem.weights.F)
    kept = found.x[:, :size].copy(), found.coordinates[:, :dimension], np.empty((len(found), 0))
    return replace(found, x=kept[0], coordinates=kept[1], scores=kept[2])


def held_out_scores(problem: Problem, found: list[Solutions]) -> Iterator[tuple[int, int, Any]]:
    """Each solution's fold and target, and its η on the rows that the fold holds out.

    It takes a pass, unless the solutions have their scores.
    """
    each = one_by_one(found)
    design, budget = problem.design, problem.design.engine.budget
    for is_primal in (True, False):
        form = (Primal if is_primal else Dual)(problem)
        some = [one for one in each if one.is_primal[0] == is_primal]
        most = budget.free // (8 * 8 * (form.held_size + design.held_rows) * problem.n_scores + 1)
        for run in _in_runs(some, most):
            scores: Any = [one.scores for one in run]
            if not all(map(np.size, scores)):
                folds = np.repeat([one.systems.fold[0] for one in run], problem.n_scores)
                scores = form.scores(_vectors(form, run), folds).reshape(
                    len(run), -1, design.n_rows
                )
            for one, own in zip(run, scores, strict=True):
                fold, target = int(one.systems.fold[0]), int(one.systems.target[0])
                eta = own.reshape(-1, design.n_rows) + problem.offset_of(target)
                eta += spanned(one.coordinates.reshape(len(eta), -1), problem.weights.F)
                eta += problem.y_means[target]
                yield fold, target, problem.weights.held_out_part(eta, fold)
