"""The elastic net along falling penalties, each started from the last, with sparse results."""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from bigridge.core import progress
from bigridge.core.checkpoint import record, remembered
from bigridge.core.errors import MemoryLimitError
from bigridge.operators.problem import Lanes, Problem
from bigridge.operators.working_set import WorkingSet, lane_bytes
from bigridge.solvers.loop import Allowance, iterate
from bigridge.solvers.ridge import DEFAULT_MAX_ITER, Settings
from bigridge.solvers.rounds import Penalty, Rounds, Search

_MOST_LANES = 32  # that share a working set, which is the union of what each one needs
_GRID_SIZE = 100
_LEAST_L1_RATIO = 1e-3  # for the grid of ridge, which has no α at which all coefficients are zero
_ENDLESS = 1e200  # a penalty that no column within the limits of size overcomes


@record
@dataclass
class PathSoFar:
    """Results, with a row for each α in falling order, and the place that the work has reached."""

    gaps: np.ndarray  # (alphas, folds, targets)
    held_out_squares: np.ndarray  # (alphas, targets), over all folds
    # The rest is of fold 0 alone.
    intercepts: np.ndarray  # (alphas, targets)
    largest_outside: np.ndarray  # (alphas, targets)
    nonzeros: np.ndarray  # (3, count): α·targets + target, the column, and its count of entries
    values: np.ndarray
    n_alphas: int  # fewer than were asked for, once a working set has outgrown the limit
    lanes_at_once: int
    room: int  # the least free memory that the path has had
    shortfall: str | None = None
    iterations: int = 0
    first_lane: int = 0
    position: int = 0
    search: Search | None = None
    allowance: Allowance | None = None


class ElasticNetFits:
    """Solves on construction, for every fold. Coefficients are kept for fold 0 only.

    Args:
        ratios: What multiplies `alphas` for each target.
        start: Coefficients to start from, as `support` gives them.

    Attributes:
        alphas: Those that were finished, in the order given. Other arrays follow them.
        shortfall: If that is not all of them, why.
        errors: The duality gap over Σ w y², of shape (alphas, targets), in fold 0.
        worst_error: The largest over all folds.
        norms: Σ cⱼ|sⱼβⱼ|, of shape (alphas, targets).
    """

    solver = "cd"

    def __init__(
        self,
        problem: Problem,
        alphas: np.ndarray,
        penalty: Penalty,
        settings: Settings,
        *,
        ratios: np.ndarray | None = None,
        start: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None,
    ) -> None:
        self._problem, self._penalty, self._settings = problem, penalty, settings
        self._start, n_targets, design = start, len(problem.targets), problem.design
        design.budget.require(2 * 8 * design.n_columns * n_targets, "The coefficients")
        order = np.argsort(-alphas, kind="stable")
        ratios = np.ones(n_targets) if ratios is None else ratios
        path = self._solve(alphas[order], Lanes.every(ratios[None], problem.n_folds))

        rows = np.argsort(order[: path.n_alphas])
        self.alphas = alphas[order[rows]]
        self.shortfall, self.iterations = path.shortfall, path.iterations
        self.errors, self.worst_error = path.gaps[rows, 0], float(path.gaps[rows].max())
        self.held_out_squares = path.held_out_squares[rows]
        self.largest_outside = path.largest_outside[rows]
        self._intercepts = path.intercepts[rows]

        # Only the columns that some α selects get a place, so nothing here grows with the rest.
        design.budget.hold(2 * path.nonzeros.nbytes, "Keeping the solutions")
        fit, column, count = path.nonzeros
        self.columns, first, place = np.unique(column, return_index=True, return_inverse=True)
        shape = (alphas.size * n_targets, self.columns.size)
        self._counts, self._n_targets = count[first], n_targets
        self._coefs = sp.csr_array((path.values, (fit, place)), shape)[self._rows(rows)]
        factors, sizes = penalty.at(self.columns)
        self.norms = (abs(self._coefs) @ (factors * sizes)).reshape(-1, n_targets)

    def _solve(self, alphas: np.ndarray, lanes: Lanes) -> PathSoFar:
        problem, budget = self._problem, self._problem.design.budget
        size, n_targets = alphas.size, len(problem.targets)
        affordable = min(max(1, budget.free // (3 * lane_bytes(problem))), _MOST_LANES, len(lanes))

        def from_the_start() -> PathSoFar:
            return PathSoFar(
                np.zeros((size, problem.n_folds, n_targets)),
                np.zeros((size, n_targets)),
                np.zeros((size, n_targets)),
                np.zeros((size, n_targets)),
                np.empty((3, 0), np.int64),
                np.empty(0),
                size,
                affordable,
                budget.free,
            )

        path = remembered("path", from_the_start)
        is_cramped = path.first_lane < len(lanes) and path.lanes_at_once > affordable
        if is_cramped or (path.shortfall and budget.free > path.room):  # resumed with other memory
            vars(path).update(vars(from_the_start()))
        path.room = min(path.room, budget.free)
        while path.first_lane < len(lanes):
            batch = lanes[path.first_lane : path.first_lane + path.lanes_at_once]
            try:
                self._follow(path, alphas, batch)
            except MemoryLimitError as error:
                path.n_alphas = path.position
                path.shortfall = self._advice(error, alphas[path.position])
                if path.n_alphas == 0:
                    raise MemoryLimitError(path.shortfall) from None
            path.first_lane += len(batch)
            path.position, path.search, path.allowance = 0, None, None
        return path

    def _follow(self, path: PathSoFar, alphas: np.ndarray, lanes: Lanes) -> None:
        """Take some lanes from where they are to the end of the path."""
        problem, settings, budget = self._problem, self._settings, self._problem.design.budget
        working = WorkingSet(problem, lanes, self._penalty.factors)
        search = path.search = path.search or self._first_search(lanes)
        while (k := path.position) < path.n_alphas:
            limit = settings.max_iter or DEFAULT_MAX_ITER
            path.allowance = path.allowance or Allowance(settings.phase, limit, settings.tol)
            here, ahead = float(alphas[k]), float(alphas[min(k + 1, path.n_alphas - 1)])
            rounds = Rounds(problem, lanes, working, self._penalty, settings.tol, here, ahead)
            with budget.temporarily(), progress.as_part("alpha", k, alphas.size):
                budget.hold(3 * path.nonzeros.nbytes, "Keeping the solutions")
                iterate(rounds, search, path.allowance, _measure)
            _note(path, search, lanes)
            path.iterations = max(path.iterations, path.allowance.used)
            path.position, path.allowance = k + 1, None
            search.next_alpha()

    def _first_search(self, lanes: Lanes) -> Search:
        if self._start is None:
            return Search.from_zero(len(lanes))
        columns, counts, coefs = self._start
        return Search.starting(columns, counts, coefs[lanes.target])

    def _advice(self, error: MemoryLimitError, alpha: float) -> str:
        if self._penalty.l1_ratio * alpha == 0:
            return f"{error} With no ℓ1 penalty every column is selected: Ridge runs at any size."
        return f"{error} Or select fewer columns, with a larger alpha or l1_ratio."

    def _rows(self, positions: np.ndarray | list[int]) -> np.ndarray:
        return np.add.outer(np.multiply(positions, self._n_targets), range(self._n_targets)).ravel()

    def only(self, position: int) -> "ElasticNetFits":
        """The fit at one α."""
        one = copy(self)
        one._coefs = self._coefs[self._rows([position])]
        for name in ("alphas", "errors", "norms", "_intercepts"):
            setattr(one, name, getattr(self, name)[[position]])
        return one

    def support(self, position: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At one α: the selected columns, their counts of entries, and β (targets, selected)."""
        coefs = self._coefs[self._rows([position])]
        places = np.unique(coefs.indices)
        return self.columns[places], self._counts[places], coefs[:, places].toarray()

    def coefficients(self, positions: list[int]) -> np.ndarray:
        """β in the data's units, of shape (positions, targets, columns)."""
        design, coefs = self._problem.design, self._coefs[self._rows(positions)].tocoo()
        purpose = f"Building {coefs.shape[0]:,} vectors of {design.n_columns:,} coefficients"
        design.engine.release()
        design.budget.require(8 * design.n_columns * coefs.shape[0], purpose)
        out = np.zeros((coefs.shape[0], design.n_columns))
        out[coefs.row, self.columns[coefs.col]] = coefs.data
        return out.reshape(len(positions), self._n_targets, -1)

    def some_coefficients(self, columns: np.ndarray) -> np.ndarray:
        """β at some columns, of shape (alphas, targets, columns)."""
        _, here, there = np.intersect1d(columns, self.columns, return_indices=True)
        out = np.zeros((self._coefs.shape[0], columns.size))
        out[:, here] = self._coefs[:, there].toarray()
        return out.reshape(self.alphas.size, self._n_targets, columns.size)

    def intercepts(self) -> np.ndarray:
        """Of shape (alphas, targets)."""
        intercepts = self._problem.target_means + self._intercepts
        if (offsets := self._problem.design.offsets) is None:
            return intercepts
        return intercepts - self.some_coefficients(offsets.means.indices) @ offsets.means.data


def _measure(search: Search) -> progress.Measure:
    return progress.Measure("error", float(search.gaps.max()))


def _note(path: PathSoFar, search: Search, lanes: Lanes) -> None:
    k, kept = path.position, lanes.fold == 0
    path.gaps[k, lanes.fold, lanes.target] = search.gaps
    np.add.at(path.held_out_squares[k], lanes.target, search.held_out_squares)
    targets, coefs = lanes.target[kept], search.coefs[kept]
    path.intercepts[k, targets] = search.intercepts[kept]
    path.largest_outside[k, targets] = search.largest_outside[kept]
    lane, place = np.nonzero(coefs)
    fit = k * path.intercepts.shape[1] + targets[lane]
    found = np.stack([fit, search.pool.columns[place], search.pool.counts[place]])
    path.nonzeros = np.hstack([path.nonzeros, found])
    path.values = np.concatenate([path.values, coefs[lane, place]])


def default_alphas(problem: Problem, penalty: Penalty, settings: Settings) -> np.ndarray:
    """Falling from the least α that selects nothing: by two decades if X is wide, else by three."""

    def largest_pull() -> float:
        opening = replace(settings, tol=0.0, max_iter=None, phase="Finding the largest alpha")
        lasso = replace(penalty, l1_ratio=1.0)
        fits = ElasticNetFits(problem, np.array([_ENDLESS]), lasso, opening)
        return float(fits.largest_outside.max())

    largest = remembered("largest pull", largest_pull) / max(penalty.l1_ratio, _LEAST_L1_RATIO)
    decades = 2 if problem.design.n_columns > problem.design.n_rows else 3
    return (largest or 1.0) * np.logspace(0, -decades, _GRID_SIZE)
