"""From a regression's data to a family of problems: each fold and target, at any penalty."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from bigridge.core.block import Axis
from bigridge.core.limits import check_scale
from bigridge.engine import vec
from bigridge.engine.engine import Engine
from bigridge.engine.passes import Sliced
from bigridge.fitting.linear.deviance import Deviance
from bigridge.fitting.linear.losses import Loss
from bigridge.fitting.linear.measuring import Measures, measure
from bigridge.fitting.linear.systems import Systems
from bigridge.fitting.multiply import multiply
from bigridge.operators.curvature import diagonal
from bigridge.operators.design import (
    Design,
    Options,
    Unpenalised,
)
from bigridge.operators.gaps import Gaps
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

    y: Any  # (rows,) or (rows, targets). Like the weights and the offset, an array or a `Vec`.
    weights: Any  # None for ones
    options: Options
    offset: Any = None  # (1 or scores, rows)
    prior_mean: np.ndarray | None = None  # (scores, columns)
    loss: Loss | None = None  # None for the squared error
    selection: Selection | None = None  # None for ridge's penalty
    gaps: Gaps | None = None

    @classmethod
    def without_targets(cls, n_rows: int, centre: bool) -> "Regression":
        """For a decomposition."""
        return cls(np.empty((n_rows, 0)), None, Options(fit_intercept=centre))

    def placed(self, engine: Engine) -> "Regression":
        """With what its rows have either whole or in parts, as the job's plan has it."""
        arrays = self.y.T, self.weights, self.offset
        for array in arrays:
            if vec.is_in_parts(array) and engine.held(Axis.ROWS):
                engine.budget.hold(array.size * array.dtype.itemsize, "Reading the targets")
        y, weights, offset = (engine.placed(Axis.ROWS, array) for array in arrays)
        return self._replace(y=y.T, weights=weights, offset=offset)

    @property
    def n_targets(self) -> int:
        return 1 if self.y.ndim == 1 else self.y.shape[1]

    @property
    def n_scores(self) -> int:
        """Of all targets together."""
        return self.n_targets * (1 if self.loss is None else self.loss.n_scores)

    @property
    def targets(self) -> Any:
        """y, of shape (targets, rows)."""
        return vec.long_last(self.y)

    @property
    def row_weights(self) -> Any:
        if self.weights is None:
            return vec.full(self.y.shape[:1], 1.0, in_parts=vec.is_in_parts(self.y))
        return self.weights

    def each_target(self) -> Iterator["Regression"]:
        """For the targets' own losses: alone, and with no weight on the rows that it lacks."""
        assert self.gaps is not None
        for target, pattern in enumerate(self.gaps.pattern_of):
            offset = None if self.offset is None else offset_of(self.offset, target, self.n_targets)
            weights = self.row_weights * self.gaps.is_known[pattern]
            yield Regression(self.y[:, target], weights, self.options, offset, loss=self.loss)


@dataclass(frozen=True)
class Problem:
    design: Design
    weights: Weights
    y: Any  # (targets, rows). For the squared error, less its offset and its mean.
    y_means: np.ndarray  # for each score of each target
    measures: Measures = field(default_factory=Measures)
    selection: Selection | None = None
    held_gram: HeldGram | None = None  # of the form with the shorter vectors
    offset: np.ndarray | None = None  # with the prior mean's scores
    # The rest is for other losses than the squared error.
    loss: Loss | None = None
    null_deviances: np.ndarray | None = None  # of each target, with an intercept alone
    curvature: float = 1.0  # the Hessian weights there, over the rows' weights
    gaps: Gaps | None = None

    @classmethod
    def of(cls, design: Design, y: Any, rows: Any) -> "Problem":
        """Least squares, for any targets of shape (targets, rows) and weights. It takes no pass."""
        design.engine.budget.hold(y.nbytes, "Centring the targets")
        weights, means = Weights(design.unpenalised, rows), np.zeros((2, len(y), 1))
        for size in reduce(np.maximum, vec.results(lambda y: np.abs(y).max(axis=1), y)):
            check_scale(size, "y")

        def centred(y: np.ndarray) -> np.ndarray:
            out = np.subtract(y, means[0], order="C")
            return np.subtract(out, means[1], out=out)

        # Centring again removes the rounding of the first time, so a constant target becomes zero.
        for mean in means[: 2 * design.fit_intercept]:
            sums = weights.summed(lambda w, F, y: np.sum(centred(y) * w, axis=1), y)
            mean[:, 0] = sums / weights.totals[0]
        return cls(design, weights, vec.mapped(centred, y), means.sum(axis=(0, 2)))

    def with_targets(self, y: np.ndarray) -> "Problem":
        """Least squares for these, of shape (targets, rows), with all that has been measured."""
        other = Problem.of(self.design, y, self.weights.rows)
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
        return Problem.of(design, np.empty((0, rows.size)), rows)

    def with_folds(self, folds: Folds | None) -> "Problem":
        if self.gaps is not None:
            folds = self.gaps.within(folds)
            self.design.engine.budget.hold(2 * folds.train.nbytes, "A fold for each target's gaps")
        if folds is not None:
            placed = partial(self.design.engine.placed, Axis.ROWS)
            folds = Folds(placed(folds.train), placed(folds.test))
        return replace(self, weights=replace(self.weights, folds=folds))

    def systems(
        self, alphas: np.ndarray, tol: float, splits: Sequence[int] = (0,), **more: bool
    ) -> Systems:
        """`Systems.every`, each with the rows that its target has."""
        systems = Systems.every(alphas, tol, splits, **more)
        if self.gaps is None:
            return systems
        return replace(systems, fold=self.gaps.folds_of(systems.split, systems.target))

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
        squares = self.weights.summed(lambda w, F, y: np.einsum("tn,tn,kn->kt", y, y, w), self.y)
        return np.sqrt(squares)

    @cached_property
    def y_coordinates(self) -> np.ndarray:
        """Each fold's least-squares fit of each target by the unpenalised basis."""
        sums = self.weights.summed(partial(np.einsum, "kn,fn,tn->ktf"), self.y)
        return np.einsum("kfg,ktg->ktf", self.weights.inverses, sums)

    @cached_property
    def sliced_y(self) -> Sliced:
        return Sliced(self.y)


def make_problem(
    engine: Engine, regression: Regression, measures: Measures | None = None
) -> Problem:
    problem = _on_all_rows(engine, regression, measures or Measures())
    return replace(problem, gaps=regression.gaps).with_folds(None)


def _on_all_rows(engine: Engine, regression: Regression, measures: Measures) -> Problem:
    selection = regression.selection
    if selection is not None:
        selection = selection._replace(factors=regression.options.penalty_factor)
        regression = regression._replace(options=regression.options._replace(penalty_factor=None))
    y, offset = regression.targets, _whole_offset(engine, regression, measures)
    design = measure(engine, regression.options, regression.weights, measures)
    if regression.loss is None:
        y = y if offset is None else vec.mapped(np.subtract, y, offset)
        problem = Problem.of(design, y, regression.weights)
        return replace(problem, measures=measures, selection=selection, offset=offset)
    vector_bytes = 8 * design.held_rows
    engine.budget.hold((len(y) + 3) * vector_bytes, "Holding the targets and their weights")
    engine.budget.require(8 * regression.loss.n_scores * vector_bytes, "Fitting the intercept")
    targets, means = engine.zeros(Axis.ROWS, len(y)), np.zeros(regression.n_scores)
    targets[:] = y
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
    count = len(offset) // n_targets
    return offset if len(offset) == 1 else offset[target * count : (target + 1) * count]


def _null_fits(regression: Regression, targets: np.ndarray) -> tuple[np.ndarray, float]:
    """The deviances of an intercept alone, and the mean curvature there."""
    assert regression.loss is not None
    if regression.gaps is not None:
        nulls, means = zip(
            *(_null_fits(x, x.targets) for x in regression.each_target()), strict=True
        )
        return np.concatenate(nulls), float(np.mean(means))
    weights, deviances, curvatures = regression.row_weights, [], []
    ones = Unpenalised.ones(regression.options.fit_intercept, weights)
    for target, y in enumerate(targets):
        offset = offset_of(regression.offset, target, len(targets))
        deviance = Deviance(regression.loss, y, offset, ones, weights)
        coordinates = deviance.first_coordinates()
        h = deviance.fit_basis(0.0, coordinates, 0.0).both[1]
        total, on_diagonal = vec.summed(lambda h: (h.sum(), diagonal(h).sum() / len(h)), h)
        # A constant target leaves only rounding to be relative to.
        deviances.append(max(deviance.at(deviance.eta(0.0, coordinates)), 1e-14 * total, 1e-300))
        curvatures.append(on_diagonal / vec.summed(np.sum, weights))
    return np.array(deviances), float(np.mean(curvatures)) or 1.0
