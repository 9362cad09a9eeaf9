"""From a regression's data to a family of problems: each fold and target, at any penalty."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bigridge.core.block import Axis
from bigridge.core.limits import check_scale
from bigridge.engine.passes import Engine, Sliced
from bigridge.fitting.linear.deviance import Deviance
from bigridge.fitting.linear.losses import Loss
from bigridge.fitting.linear.measuring import Measures, measure
from bigridge.fitting.multiply import multiply
from bigridge.operators.curvature import diagonal
from bigridge.operators.design import (
    Design,
    Options,
    Unpenalised,
)
from bigridge.operators.held_gram import HeldGram
from bigridge.operators.weights import Folds, Weights


class Selection(NamedTuple):
    """A penalty that sets coefficients to zero: α Σ cⱼ((1 − ρ)βⱼ² + 2ρ|βⱼ|), perhaps with β ≥ 0."""

    l1_ratio: float  # ρ
    positive: bool = False
    is_per_row: bool = False  # whether α multiplies the rows' total weight, as the lasso's does
    factors: np.ndarray | None = None  # c, for which no scaling of the columns can stand


class Regression(NamedTuple):
    """What comes with the matrix, once it has been checked."""

    y: np.ndarray  # (rows,) or (rows, targets)
    weights: np.ndarray | None
    options: Options
    offset: np.ndarray | None = None  # (1 or scores, rows)
    prior_mean: np.ndarray | None = None  # (scores, columns)
    loss: Loss | None = None  # None for the squared error
    selection: Selection | None = None  # None for ridge's penalty

    @classmethod
    def without_targets(cls, n_rows: int, centre: bool) -> "Regression":
        """For a decomposition."""
        return cls(np.empty((n_rows, 0)), None, Options(fit_intercept=centre))

    @property
    def n_targets(self) -> int:
        return 1 if self.y.ndim == 1 else self.y.shape[1]

    @property
    def n_scores(self) -> int:
        """Of all targets together."""
        return self.n_targets * (1 if self.loss is None else self.loss.n_scores)

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weights is None else self.weights


@dataclass(frozen=True)
class Problem:
    design: Design
    weights: Weights
    y: np.ndarray  # (targets, rows). For the squared error, less its offset and its mean.
    y_means: np.ndarray  # for each score of each target
    measures: Measures = field(default_factory=Measures)
    selection: Selection | None = None
    held_gram: HeldGram | None = None  # of the form with the shorter vectors
    offset: np.ndarray | None = None  # with the prior mean's scores
    # The rest is for other losses than the squared error.
    loss: Loss | None = None
    null_deviances: np.ndarray | None = None  # of each target, with an intercept alone
    curvature: float = 1.0  # the Hessian weights there, over the rows' weights

    @classmethod
    def of(cls, design: Design, y: np.ndarray, rows: np.ndarray | None) -> "Problem":
        """Least squares, for any targets and weights of the rows. It takes no pass."""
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

    def with_targets(self, y: np.ndarray) -> "Problem":
        """Least squares for these, of shape (targets, rows), with all that has been measured."""
        other = Problem.of(self.design, y.T, self.weights.rows)
        return replace(self, y=other.y, y_means=other.y_means)

    def with_weights(self, rows: np.ndarray) -> "Problem":
        """Without targets. The columns keep their scales, so the penalty means what it did."""
        design, ratio = self.design, rows.sum() / self.weights.of().sum()
        columns = replace(
            design.columns,
            squared_norms=ratio * design.columns.squared_norms,  # Their sizes are all that counts.
            typical_eigenvalue=ratio * design.columns.typical_eigenvalue,
        )
        design = replace(design, unpenalised=design.unpenalised.under(rows), columns=columns)
        return Problem.of(design, np.empty((rows.size, 0)), rows)

    def with_folds(self, folds: Folds | None) -> "Problem":
        return replace(self, weights=replace(self.weights, folds=folds))

    @property
    def n_scores(self) -> int:
        """Of each target."""
        return 1 if self.loss is None else self.loss.n_scores

    @property
    def typical_alpha(self) -> float:
        """The penalty that is about as large as the Hessian's eigenvalues."""
        return self.design.columns.typical_eigenvalue * self.curvature

    def offset_of(self, target: int) -> np.ndarray | float:
        return offset_of(self.offset, target, len(self.y))

    def deviance(self, fold: int, target: int) -> Deviance:
        assert self.loss is not None
        offset, weights = self.offset_of(target), self.weights.of(fold)
        return Deviance(self.loss, self.y[target], offset, self.design.unpenalised, weights)

    def intercepts(self, coordinates: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """For the columns as the solver sees them, from the coordinates of fits in the basis F."""
        return self.y_means[targets] + coordinates @ self.design.unpenalised.to_coefficients[:, 0]

    @cached_property
    def y_norms(self) -> np.ndarray:
        """What `tol` multiplies, for each fold and target: ‖y‖, or the null deviance's root."""
        if self.null_deviances is not None:
            return np.tile(np.sqrt(self.null_deviances), (self.weights.n_folds, 1))
        weights = map(self.weights.of, range(self.weights.n_folds))
        return np.sqrt([np.einsum("tn,tn,n->t", self.y, self.y, w) for w in weights])

    @cached_property
    def y_coordinates(self) -> np.ndarray:
        """Each fold's least-squares fit of each target by the unpenalised basis."""
        out = np.empty((self.weights.n_folds, len(self.y), len(self.weights.F)))
        for fold, target in np.ndindex(out.shape[:2]):
            out[fold, target] = self.weights.residualise(self.y[[target]], np.array([fold]))
        return out

    @cached_property
    def sliced_y(self) -> Sliced:
        return Sliced(self.y)


def make_problem(
    engine: Engine, regression: Regression, measures: Measures | None = None
) -> Problem:
    measures, selection = measures or Measures(), regression.selection
    if selection is not None:
        selection = selection._replace(factors=regression.options.penalty_factor)
        regression = regression._replace(options=regression.options._replace(penalty_factor=None))
    offset = _whole_offset(engine, regression, measures)
    design = measure(engine, regression.options, regression.weights, measures)
    y = regression.y.reshape(len(regression.y), -1)
    if regression.loss is None:
        problem = Problem.of(design, y if offset is None else y - offset.T, regression.weights)
        return replace(problem, measures=measures, selection=selection, offset=offset)
    engine.budget.hold(y.nbytes + 8 * 3 * len(y), "Holding the targets and their weights")
    engine.budget.require(8 * 8 * regression.loss.n_scores * len(y), "Fitting the intercept")
    targets, means = np.array(y.T, order="C"), np.zeros(regression.n_scores)
    weights, null = Weights(design.unpenalised, regression.weights), _null_fits(regression, targets)
    return Problem(
        design, weights, targets, means, measures, selection, None, offset, regression.loss, *null
    )


def _whole_offset(engine: Engine, regression: Regression, measures: Measures) -> np.ndarray | None:
    """With the prior mean's scores X m, which leaves a plain penalty on β − m."""
    if regression.prior_mean is None or regression.y.size == 0:
        return regression.offset
    purpose = "The prior mean's predictions"
    if measures.prior_scores is None:
        blocks = engine.along_either()
        measures.prior_scores = multiply(blocks, regression.prior_mean, Axis.ROWS, purpose)
    engine.budget.hold(2 * measures.prior_scores.nbytes, purpose)
    return measures.prior_scores + (0 if regression.offset is None else regression.offset)


def offset_of(offset: np.ndarray | None, target: int, n_targets: int) -> np.ndarray | float:
    if offset is None:
        return 0.0
    return offset if len(offset) == 1 else np.split(offset, n_targets)[target]


def _null_fits(regression: Regression, targets: np.ndarray) -> tuple[np.ndarray, float]:
    """The deviances of an intercept alone, and the mean curvature there."""
    assert regression.loss is not None
    weights, deviances, curvatures = regression.row_weights, [], []
    ones = Unpenalised.ones(regression.options.fit_intercept, weights)
    for target, y in enumerate(targets):
        offset = offset_of(regression.offset, target, len(targets))
        deviance = Deviance(regression.loss, y, offset, ones, weights)
        coordinates = deviance.first_coordinates()
        h = deviance.fit_basis(0.0, coordinates, 0.0).h
        # A constant target leaves only rounding to be relative to.
        deviances.append(max(deviance.at(deviance.eta(0.0, coordinates)), 1e-14 * h.sum(), 1e-300))
        curvatures.append(diagonal(h).mean(axis=0).sum() / weights.sum())
    return np.array(deviances), float(np.mean(curvatures)) or 1.0
