"""The driver for ridge when this process cannot hold the vectors.

It solves (G + αI)x = b, as `forms` has it, by conjugate gradients with a diagonal preconditioner,
one target after another. The error is the bound that a fresh residual gives.
Cost: one pass an iteration, and two for each fresh residual.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bigridge.core import progress
from bigridge.core.block import Axis
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.limits import check_scale
from bigridge.engine.passes import Engine
from bigridge.engine.split import Split
from bigridge.fitting.iteration import Iterations, Outcome, Settings, iterate
from bigridge.fitting.linear.newton import MARGIN, MOST_GAIN
from bigridge.fitting.linear.objective import TINY
from bigridge.fitting.linear.problem import Regression
from bigridge.fitting.plan import CG
from bigridge.fitting.splitting import plan_split, split_matrix
from bigridge.linalg.cg import CGState, conjugate_gradients
from bigridge.linalg.vectors import EPSILON, axpy, norms
from bigridge.operators.split_design import ROW_BYTES, SplitDesign, measure_columns

_THE_SYSTEM = np.zeros(1, np.intp)  # A split vector is always that of a single system.


class SplitFit(NamedTuple):
    """For one target."""

    coefficients: Split
    intercept: float
    outcome: Outcome


@dataclass
class SplitSolution:
    """The state between corrections."""

    x: Split
    residual: Split  # b − (G + αI)x
    coefficients: Split
    intercept: float
    error: float  # of the fitted values, over ‖y‖


def can_split(regression: Regression, alphas: np.ndarray, settings: Settings) -> bool:
    """Without a penalty on every column, a residual bounds no error."""
    factors = regression.options.penalty_factor
    is_penalised = alphas.all() and (factors is None or factors.all())
    is_ridge = not (regression.loss or regression.selection or regression.options.is_by_size)
    return is_ridge and bool(is_penalised) and settings.solver in ("auto", "cg")


def fit_split(
    engine: Engine,
    regression: Regression,
    alphas: np.ndarray,
    settings: Settings,
    checkpoint: Checkpoint,
) -> list[SplitFit]:
    """At one α for each target."""
    matrix, options = split_matrix(engine, ROW_BYTES, checkpoint), regression.options
    form = "primal" if matrix.axis is Axis.ROWS else "dual"
    form += f", with {matrix.shape[matrix.axis.other]:,} unknowns"
    progress.explain(plan_split(matrix, form, CG, "the diagonal"))
    progress.report("Measuring columns", None)
    columns = checkpoint.keep("columns", measure_columns, matrix, regression.weights, options)
    checkpoint.offer()
    design = SplitDesign(matrix, options.fit_intercept, columns)
    fit = partial(_fit_target, design, regression, settings)
    return [checkpoint.run(f"target {k}", fit, k, float(alpha)) for k, alpha in enumerate(alphas)]


def _fit_target(
    design: SplitDesign,
    regression: Regression,
    settings: Settings,
    target: int,
    alpha: float,
    checkpoint: Checkpoint,
) -> SplitFit:
    y, y_mean, y_norm = checkpoint.keep("y", _centred_target, design, regression, target)
    system = _System(design, y, y_mean, y_norm, alpha)
    iterations = checkpoint.keep("iterations", Iterations.of_cg, settings)
    state = checkpoint.keep("solution", system.at_zero)
    errors = checkpoint.keep("errors", lambda: [np.inf])
    # A correction that does not halve the error shows that only rounding is left.
    while settings.tol < state.error < errors[-1] / 2:
        with checkpoint.part(f"correction {len(errors)}") as part:
            cg = part.keep("cg", CGState.at_zero, replace(state.residual))
            goal = max(MARGIN * settings.tol, MOST_GAIN * state.error)
            part.follow(iterate(system.steps(cg, goal), iterations))
        axpy(np.ones(1), cg.x, state.x, _THE_SYSTEM)
        errors.append(state.error)
        state = checkpoint.state["solution"] = system.evaluate(state.x)
        if iterations.is_over:
            break
        checkpoint.offer()

    coefficients = state.coefficients
    if regression.prior_mean is not None:
        prior_mean = design.matrix.split(Axis.COLUMNS, regression.prior_mean[target])
        coefficients = coefficients.map(np.add, prior_mean)
    outcome = Outcome(state.error, iterations.used, "cg", iterations.cause)
    return SplitFit(coefficients, state.intercept, outcome)


def _centred_target(
    design: SplitDesign, regression: Regression, target: int
) -> tuple[Split, float, float]:
    """What the offset and the prior mean leave of y, with its mean and its weighted norm."""
    matrix, (y, _, _, offset, prior_mean, *_) = design.matrix, regression
    y = y.reshape(len(y), -1)[:, target]
    check_scale(max(-y.min(), y.max()), "y")
    left = matrix.split(Axis.ROWS, y)
    if offset is not None:
        left = left.map(np.subtract, matrix.split(Axis.ROWS, offset[target % len(offset)]))
    if prior_mean is not None:
        scores = design.predictions(matrix.split(Axis.COLUMNS, prior_mean[target]))
        left = left.map(np.subtract, scores)
    # Centring again removes the rounding of the first time, so a constant target becomes zero.
    mean = design.centre(left) + design.centre(left)
    return left, mean, float(norms(design.weighted(left))[0])


@dataclass(frozen=True)
class _System:
    design: SplitDesign
    y: Split
    y_mean: float
    y_norm: float
    alpha: float

    def at_zero(self) -> SplitSolution:
        x, coefficients = (
            vector.map(np.zeros_like)
            for vector in (self.design.columns.diagonal, self.design.columns.scale)
        )
        return self._solution(x, coefficients, replace(self.y))

    def evaluate(self, x: Split) -> SplitSolution:
        design = self.design
        coefficients = design.scaled(x if design.is_primal else design.transpose_times(x))
        misfits = self.y.map(np.subtract, design.predictions(coefficients))
        return self._solution(x, coefficients, misfits)

    def _solution(self, x: Split, coefficients: Split, misfits: Split) -> SplitSolution:
        """The residual comes from the rows' misfits, which loses fewer digits than b − G x."""
        design = self.design
        intercept = self.y_mean + design.centre(misfits)
        residual = design.weighted(misfits)
        residual = design.transpose_times(residual) if design.is_primal else residual
        axpy(np.array([-self.alpha]), x, residual, _THE_SYSTEM)
        [error] = self._bounds(residual)
        if self.y_norm:
            error += EPSILON * design.columns.total_weight**0.5 * abs(intercept) / self.y_norm
        return SplitSolution(x, residual, coefficients, intercept, float(error))

    def _bounds(self, residual: Split) -> np.ndarray:
        factor = self.alpha**-0.5 if self.design.is_primal else 1.0
        return factor * norms(residual) / max(self.y_norm, TINY)

    def steps(self, cg: CGState, goal: float) -> Iterator[float]:
        diagonal, (n_rows, n_columns) = self.design.columns.diagonal, self.design.matrix.shape
        # Along the long axis α is an eigenvalue many times over. Scaling all of the unknowns would
        # scatter that cluster, so only the largest are brought down.
        is_long = len(diagonal) > min(n_rows, n_columns)
        floor = diagonal.sum(np.sum) / min(n_rows, n_columns) if is_long else 0.0

        def product(p: Split, which: np.ndarray) -> Split:
            axpy(np.array([self.alpha]), p, Gp := self.design.gram_times(p), which)
            return Gp

        def precondition(r: Split, which: np.ndarray) -> Split:
            return r.map(partial(_over_diagonal, floor, self.alpha), diagonal)

        return conjugate_gradients(product, precondition, lambda r, _: self._bounds(r) / goal, cg)


def _over_diagonal(floor: float, alpha: float, r: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    return r / (np.maximum(diagonal, floor) + alpha)
