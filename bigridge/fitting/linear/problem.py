"""From a regression's data to a family of ridge problems: each fold and target, at any penalty."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bigridge.core import progress
from bigridge.core.block import Axis
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.limits import check_scale
from bigridge.engine.foreign import only_axis
from bigridge.engine.passes import Engine, Sliced
from bigridge.engine.sources import Cut
from bigridge.fitting.linear import workspace
from bigridge.fitting.multiply import multiply
from bigridge.operators.columns import Moments, column_moments, dense_columns, holds_numbers
from bigridge.operators.design import (
    ColumnSummary,
    Design,
    Options,
    Unpenalised,
    centring,
    summarise,
)
from bigridge.operators.weights import Folds, Weights

# Projected columns are held dense. Past this many, they stay in the system with a zero penalty.
MOST_PROJECTED = 64
# What `make_problem` keeps in a checkpoint. It is all that there is until a solver starts.
MEASUREMENTS = ("prior's scores", "columns", "unpenalised")


class Regression(NamedTuple):
    """What comes with the matrix, once it has been checked."""

    y: np.ndarray  # (rows,) or (rows, targets)
    weights: np.ndarray | None
    options: Options
    offset: np.ndarray | None = None  # (1 or targets, rows)
    prior_mean: np.ndarray | None = None  # (targets, columns)

    @classmethod
    def without_targets(cls, n_rows: int, centre: bool) -> "Regression":
        """For a decomposition."""
        return cls(np.empty((n_rows, 0)), None, Options(fit_intercept=centre))

    @property
    def n_targets(self) -> int:
        return 1 if self.y.ndim == 1 else self.y.shape[1]

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weights is None else self.weights


@dataclass(frozen=True)
class Problem:
    design: Design
    weights: Weights
    y: np.ndarray  # (targets, rows), centred if there is an intercept
    y_means: np.ndarray

    @classmethod
    def of(cls, design: Design, y: np.ndarray, rows: np.ndarray | None) -> "Problem":
        """For any targets and weights of the rows. It takes no pass."""
        design.engine.budget.hold(y.nbytes, "Centring the targets")
        centred = np.array(y.T, order="C", ndmin=2)
        y_means = np.zeros(len(centred))
        for target in centred:
            check_scale(max(-target.min(), target.max()), "y")
        # Centring again removes the rounding of the first time, so a constant target becomes zero.
        for _ in range(2 * design.fit_intercept):
            means = np.array([np.average(target, weights=rows) for target in centred])
            centred -= means[:, None]
            y_means += means
        return cls(design, Weights(design.unpenalised, rows), centred, y_means)

    def with_folds(self, folds: Folds | None) -> "Problem":
        return replace(self, weights=replace(self.weights, folds=folds))

    def intercepts(self, coordinates: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """For the columns as the solver sees them, from the coordinates of fits in the basis F."""
        return self.y_means[targets] + coordinates @ self.design.unpenalised.to_coefficients[:, 0]

    @cached_property
    def y_norms(self) -> np.ndarray:
        """The ‖y‖ that `tol` multiplies, for each fold and target."""
        weights = map(self.weights.of, range(self.weights.n_folds))
        return np.sqrt([np.einsum("tn,tn,n->t", self.y, self.y, w) for w in weights])

    @cached_property
    def y_coordinates(self) -> np.ndarray:
        """Each fold's fit of each target by the unpenalised basis."""
        out = np.empty((self.weights.n_folds, len(self.y), len(self.weights.F)))
        for fold, target in np.ndindex(out.shape[:2]):
            out[fold, target] = self.weights.residualise(self.y[[target]], np.array([fold]))
        return out

    @cached_property
    def sliced_y(self) -> Sliced:
        return Sliced(self.y)


def make_problem(engine: Engine, regression: Regression, checkpoint: Checkpoint) -> Problem:
    """Measure the columns, in one pass or two, and read any that have no penalty in one more."""
    if regression.y.size:
        regression = regression._replace(y=_unexplained(engine, regression, checkpoint))
    progress.report("Measuring columns", None)
    columns = checkpoint.keep("columns", _summarise, engine, regression)
    engine.budget.hold(workspace.design(engine.shape, columns).total, "Describing the columns")
    axis = _short_axis(engine, projects=columns.penalised is None)
    cut, fit_intercept = centring(columns, regression.row_weights), regression.options.fit_intercept
    unpenalised = checkpoint.keep("unpenalised", _span, engine, axis, cut, columns, regression)
    checkpoint.offer()
    design = Design(engine, fit_intercept, unpenalised, columns, cut, axis is Axis.COLUMNS)
    return Problem.of(design, regression.y, regression.weights)


def _unexplained(engine: Engine, regression: Regression, checkpoint: Checkpoint) -> np.ndarray:
    """y less its offset and the prior mean's prediction, which leaves plain ridge for β − m."""
    y = regression.y
    if regression.offset is not None:
        y = y.reshape(len(y), -1) - regression.offset.T
    if regression.prior_mean is not None:
        y = y.reshape(len(y), -1) - prior_scores(engine, regression.prior_mean, checkpoint).T
    return y


def prior_scores(engine: Engine, prior_mean: np.ndarray, checkpoint: Checkpoint) -> np.ndarray:
    """X m, in one pass."""
    arguments = engine.along_either(), prior_mean, Axis.ROWS, "The prior mean's predictions"
    scores = checkpoint.keep("prior's scores", multiply, *arguments)
    engine.budget.hold(scores.nbytes, arguments[-1])
    return scores


def measure_columns(engine: Engine, weights: np.ndarray | None, *, projects: bool) -> Moments:
    blocks = engine.along(_short_axis(engine, projects=projects))
    blocks.reserve(workspace.moments(blocks).total, "Measuring the columns")
    return column_moments(blocks, weights)


def _short_axis(engine: Engine, *, projects: bool) -> Axis:
    """Of the blocks whose passes gather and scatter on the short dimension: columns if X is wide.

    A store with only one axis is read along that. Only the primal can have zeros in its penalty.
    """
    (n_rows, n_columns), stored = engine.shape, only_axis(engine.source)
    is_wide = n_columns > n_rows if stored is None else stored is Axis.COLUMNS
    return Axis.COLUMNS if is_wide and projects else Axis.ROWS


def _summarise(engine: Engine, regression: Regression) -> ColumnSummary:
    factors, budget = regression.options.penalty_factor, engine.budget
    n_free = 0 if factors is None else int(np.count_nonzero(factors == 0))
    fits = workspace.projection(engine.shape[0], n_free).total < budget.free / 2
    projects = n_free == 0 or (n_free <= MOST_PROJECTED and fits)
    moments = measure_columns(engine, regression.weights, projects=projects)
    axis, options = _short_axis(engine, projects=projects), regression.options
    standardized: np.ndarray | bool = bool(options.standardize)
    if options.standardize == "numbers":
        standardized = holds_numbers(engine.along(axis), regression.weights)
        standardized[standardized.size - options.n_words :] = False
    weights, is_wide = regression.row_weights, axis is Axis.COLUMNS
    return summarise(moments, weights, options, standardized, projects=projects, is_wide=is_wide)


def _span(
    engine: Engine, axis: Axis, cut: Cut, columns: ColumnSummary, regression: Regression
) -> Unpenalised:
    fit_intercept, weights = regression.options.fit_intercept, regression.row_weights
    if columns.free.size == 0:
        return Unpenalised.ones(fit_intercept, weights)
    blocks, needed = engine.along(axis, cut), workspace.projection(weights.size, columns.free.size)
    blocks.reserve(needed.total, "Projecting out unpenalised columns")
    free = dense_columns(blocks, columns.free)
    return Unpenalised.spanned_by(fit_intercept, free, columns.free_means, weights)
