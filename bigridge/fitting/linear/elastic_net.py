"""The elastic net along falling penalties, each started from the last, with sparse results."""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from bigridge.core import progress
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.errors import MemoryLimitError
from bigridge.engine.passes import Engine
from bigridge.fitting.iteration import Iterations, Outcome, Settings, iterate
from bigridge.fitting.linear.outer_iterations import OuterIterations, Penalty, Search, Support
from bigridge.fitting.linear.problem import Problem, Regression, make_problem
from bigridge.fitting.linear.rounding import prediction_rounding
from bigridge.fitting.linear.systems import Systems
from bigridge.fitting.linear.working_set import WorkingSet

_MOST_SYSTEMS = 32  # that share a working set, which is the union of what each one needs
_GRID_SIZE = 100
# Past the usual grid, so many steps must lower the held-out error by this fraction.
_PATIENCE, _LEAST_GAIN = 5, 1e-3
_LEAST_L1_RATIO = 1e-3  # for the grid of ridge, which has no α at which all coefficients are zero
_ENDLESS = 1e200  # a penalty that no column within the limits of size overcomes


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
    systems_at_once: int
    free_bytes: int  # the least that the path has had
    shortfall: str | None = None
    iterations: int = 0
    first_system: int = 0
    position: int = 0
    search: Search | None = None
    in_hand: Iterations | None = None

    @classmethod
    def empty(cls, n_alphas: int, problem: Problem, systems_at_once: int) -> "PathSoFar":
        gaps = np.zeros((n_alphas, problem.weights.n_folds, len(problem.y)))
        squares, intercepts, largest = np.zeros((3, n_alphas, len(problem.y)))
        results = gaps, squares, intercepts, largest, np.empty((3, 0), np.int64), np.empty(0)
        return cls(*results, n_alphas, systems_at_once, problem.design.engine.budget.free)


def elastic_net_problem(
    engine: Engine,
    regression: Regression,
    l1_ratio: float,
    checkpoint: Checkpoint,
    positive: bool = False,
) -> tuple[Problem, Penalty]:
    """The penalty factors stay out of the design, as no scaling of columns can stand for them."""
    factors = regression.options.penalty_factor
    unfactored = regression.options._replace(penalty_factor=None)
    engine.budget.hold(0 if factors is None else factors.nbytes, "Describing the columns")
    problem = make_problem(engine, regression._replace(options=unfactored), checkpoint)
    return problem, Penalty(l1_ratio, factors, problem.design.columns.scale, positive)


def fit_at(
    problem: Problem,
    alphas: np.ndarray,
    penalty: Penalty,
    settings: Settings,
    checkpoint: Checkpoint,
    start: Support | None = None,
) -> "ElasticNetFits":
    """One fit, at one α for all targets or at one for each."""
    largest = alphas.max(keepdims=True)
    ratios = alphas / largest if largest else 1.0
    return fit_elastic_net(problem, largest, penalty, settings, checkpoint, ratios, start)


def fit_elastic_net(
    problem: Problem,
    alphas: np.ndarray,
    penalty: Penalty,
    settings: Settings,
    checkpoint: Checkpoint,
    ratios: np.ndarray | float = 1.0,
    start: Support | None = None,
    *,
    may_end_early: bool = False,
) -> "ElasticNetFits":
    """Solve every fold at each α, times each target's entry in `ratios`.

    With `may_end_early`, it goes past the usual grid's size only while held-out error falls.
    """
    design, budget, n_targets = problem.design, problem.design.engine.budget, len(problem.y)
    budget.require(2 * 8 * design.n_columns * n_targets, "The coefficients")
    order = np.argsort(-alphas, kind="stable")
    systems = Systems.every(np.full((1, n_targets), ratios), problem.weights.n_folds)
    # A third of the memory may go to each system's weights, and its residuals plain and in a tile.
    system_bytes = 3 * 8 * design.n_rows
    affordable = max(1, min(budget.free // (3 * system_bytes), _MOST_SYSTEMS, len(systems)))

    fresh = PathSoFar.empty(alphas.size, problem, affordable)
    path = checkpoint.keep("elastic net", lambda: fresh)
    # A job that resumes with other memory may have to start again, or may now get further.
    is_cramped = path.first_system < len(systems) and path.systems_at_once > affordable
    if is_cramped or (path.shortfall and budget.free > path.free_bytes):
        path = checkpoint.state["elastic net"] = fresh
    path.free_bytes = min(path.free_bytes, budget.free)

    while path.first_system < len(systems):
        batch = systems[path.first_system : path.first_system + path.systems_at_once]
        path.search = path.search or Search.starting(start, batch.target)
        try:
            _follow(
                problem, alphas[order], penalty, batch, path, settings, checkpoint, may_end_early
            )
        except MemoryLimitError as error:
            path.n_alphas = path.position
            path.shortfall = f"{error} {_way_out(penalty.l1_ratio * alphas[order[path.position]])}"
            if path.n_alphas == 0:
                raise MemoryLimitError(path.shortfall) from None
        path.first_system += len(batch)
        path.position, path.search, path.in_hand = 0, None, None
    budget.hold(2 * path.nonzeros.nbytes, "Keeping the solutions")
    return ElasticNetFits(problem, alphas, order, penalty, path, settings)


def _follow(
    problem: Problem,
    alphas: np.ndarray,
    penalty: Penalty,
    systems: Systems,
    path: PathSoFar,
    settings: Settings,
    checkpoint: Checkpoint,
    may_end_early: bool,
) -> None:
    """Take some systems from where they are to the end of the path."""
    working, search = WorkingSet(problem, systems, penalty.factors), path.search
    assert search is not None
    while (k := path.position) < path.n_alphas:
        path.in_hand = path.in_hand or Iterations(settings.phase, settings.max_iter, settings.tol)
        here, ahead = float(alphas[k]), float(alphas[min(k + 1, path.n_alphas - 1)])
        method = OuterIterations(problem, systems, working, penalty, settings.tol, here, ahead)
        with (
            problem.design.engine.budget.temporarily() as budget,
            progress.as_part("alpha", k, alphas.size),
        ):
            budget.hold(3 * path.nonzeros.nbytes, "Keeping the solutions")
            iterate(method.run(search), path.in_hand, checkpoint, search.measure)
        _note(path, search, systems)
        path.iterations = max(path.iterations, path.in_hand.used)
        path.position, path.in_hand = k + 1, None
        search.next_alpha()
        if may_end_early and path.position >= _GRID_SIZE and _has_levelled_off(path):
            path.n_alphas = path.position


def _has_levelled_off(path: PathSoFar) -> bool:
    earlier, latest = path.held_out_squares[[path.position - 1 - _PATIENCE, path.position - 1]]
    return bool(latest.sum() > (1 - _LEAST_GAIN) * earlier.sum())


def _way_out(l1: float) -> str:
    if l1 == 0:
        return "With no ℓ1 penalty every column is selected: Ridge runs at any size."
    return "Or select fewer columns, with a larger alpha or l1_ratio."


class ElasticNetFits:
    """A path's results. Coefficients are kept for fold 0 only.

    Attributes:
        alphas: Those that were finished, in the order given. Other arrays follow them.
        shortfall: If that is not all of them, why.
        errors: The duality gap over Σ w y², of shape (alphas, targets), in fold 0.
        outcome: The worst over all folds.
        norms: Σ cⱼ|sⱼβⱼ|, of shape (alphas, targets).
    """

    def __init__(
        self,
        problem: Problem,
        alphas: np.ndarray,
        order: np.ndarray,
        penalty: Penalty,
        path: PathSoFar,
        settings: Settings,
    ) -> None:
        self._problem, self._n_targets = problem, len(problem.y)
        rows = np.argsort(order[: path.n_alphas])
        self.alphas, self.shortfall = alphas[order[rows]], path.shortfall
        self.held_out_squares = path.held_out_squares[rows]
        self.largest_outside = path.largest_outside[rows]
        self._intercepts = problem.y_means + path.intercepts[rows]

        # Only the columns that some α selects get a place, so nothing here grows with the rest.
        fit, column, count = path.nonzeros
        self.columns, first, place = np.unique(column, return_index=True, return_inverse=True)
        shape, self._counts = (alphas.size * self._n_targets, self.columns.size), count[first]
        self._coefs = sp.csr_array((path.values, (fit, place)), shape)[self._rows(rows)]
        factors, sizes = penalty.at(self.columns)
        self.norms = (abs(self._coefs) @ (factors * sizes)).reshape(-1, self._n_targets)

        gap, rounding = path.gaps[rows].max(), self._rounding(sizes)
        self.errors = path.gaps[rows, 0] + rounding
        cause = "limit" if path.iterations >= settings.max_iter else "rounding"
        cause = "predictions" if rounding.max() > gap else cause
        self.outcome = Outcome(self.errors.max(initial=gap), path.iterations, "cd", cause)

    def _rounding(self, sizes: np.ndarray) -> np.ndarray:
        """What the rounding of predictions adds to the objective, over Σ w y²."""
        problem, columns = self._problem, self._problem.design.columns
        terms = np.sqrt(self._coefs**2 @ (columns.squared_norms[self.columns] * sizes**2))
        centred = self.some_coefficients(columns.centred).reshape(terms.size, columns.centred.size)
        rounding = prediction_rounding(problem, self._intercepts.ravel(), centred, terms)
        norms = np.where(problem.y_norms[0] > 0, problem.y_norms[0], np.inf)
        return (rounding.reshape(self._intercepts.shape) / norms) ** 2 / 2

    def _rows(self, positions: np.ndarray | list[int]) -> np.ndarray:
        return np.add.outer(np.multiply(positions, self._n_targets), range(self._n_targets)).ravel()

    def only(self, position: int) -> "ElasticNetFits":
        """The fit at one α."""
        one = copy(self)
        one._coefs = self._coefs[self._rows([position])]
        for name in ("alphas", "errors", "norms", "_intercepts"):
            setattr(one, name, getattr(self, name)[[position]])
        return one

    def support(self, position: int) -> Support:
        """The selected columns at one α."""
        coefs = self._coefs[self._rows([position])]
        places = np.unique(coefs.indices)
        return self.columns[places], self._counts[places], coefs[:, places].toarray()

    def coefficients(self, positions: list[int]) -> np.ndarray:
        """β in the data's units, of shape (positions, targets, columns)."""
        design, coefs = self._problem.design, self._coefs[self._rows(positions)].tocoo()
        purpose = f"Building {coefs.shape[0]:,} vectors of {design.n_columns:,} coefficients"
        design.engine.release()
        design.engine.budget.require(8 * design.n_columns * coefs.shape[0], purpose)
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
        columns = self._problem.design.columns
        return self._intercepts - self.some_coefficients(columns.centred) @ columns.centred_means


def _note(path: PathSoFar, search: Search, systems: Systems) -> None:
    k, kept = path.position, systems.fold == 0
    path.gaps[k, systems.fold, systems.target] = search.gaps
    np.add.at(path.held_out_squares[k], systems.target, search.held_out_squares)
    targets, coefs = systems.target[kept], search.coefs[kept]
    path.intercepts[k, targets] = search.intercepts[kept]
    path.largest_outside[k, targets] = search.largest_outside[kept]
    system, place = np.nonzero(coefs)
    fit = k * path.intercepts.shape[1] + targets[system]
    found = np.stack([fit, search.pool.columns[place], search.pool.counts[place]])
    path.nonzeros = np.hstack([path.nonzeros, found])
    path.values = np.concatenate([path.values, coefs[system, place]])


def default_alphas(problem: Problem, penalty: Penalty, checkpoint: Checkpoint) -> np.ndarray:
    """Falling from the least α that selects nothing: by two decades if X is wide, else by three."""
    largest = checkpoint.run("largest gradient", _largest_gradient, problem, penalty)
    largest /= max(penalty.l1_ratio, _LEAST_L1_RATIO)
    decades = 2 if problem.design.n_columns > problem.design.n_rows else 3
    return (largest or 1.0) * np.logspace(0, -decades, _GRID_SIZE)


def continued(alphas: np.ndarray) -> np.ndarray:
    """The default grid, and as many steps again."""
    return np.concatenate([alphas, alphas[1:] * (alphas[-1] / alphas[0])])


def _largest_gradient(problem: Problem, penalty: Penalty, checkpoint: Checkpoint) -> float:
    lasso = replace(penalty, l1_ratio=1.0)
    settings = Settings(tol=0.0, phase="Finding the largest alpha")
    with problem.design.engine.budget.temporarily():
        fits = fit_elastic_net(problem, np.array([_ENDLESS]), lasso, settings, checkpoint)
    return float(fits.largest_outside.max())
