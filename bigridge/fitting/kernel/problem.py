"""The first passes of a kernel model: they scale the columns, measure the rows and lay them out."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bigridge.core import progress
from bigridge.core.block import Axis
from bigridge.engine.engine import Engine
from bigridge.fitting.kernel import workspace
from bigridge.fitting.linear.measuring import moments_workspace
from bigridge.fitting.linear.problem import Problem, Regression
from bigridge.operators.columns import column_moments
from bigridge.operators.design import ColumnSummary, Design, Unpenalised
from bigridge.operators.kernel_matrix import KernelMatrix, RowSizes, fine_blocks, measure_rows
from bigridge.operators.kernel_tiles import WELL_FILLED, KernelFunction

_SAMPLED_ROWS = 128  # from which the layout of panels is chosen
_SWAYING = 0.05  # of the rows: a column with fewer entries hardly sways the kernel
_NEAR = 2.0  # times: how far a column may be from a standard one, and still suit the default γ


class Scaling(NamedTuple):
    function: KernelFunction  # of the standardised columns
    matters: bool  # whether the columns are far from standard as they are


@dataclass
class KernelMeasures:
    """What passes have found out under one `standardize`, for a resumed job to keep."""

    scaling: Scaling | None = None
    sizes: RowSizes | None = None
    layout: tuple[KernelFunction, float] | None = None


def find_scaling(
    engine: Engine, function: KernelFunction, regression: Regression, measures: KernelMeasures
) -> Scaling:
    """In one pass or two. Only well-filled columns are centred, so that sparse ones stay sparse."""
    if measures.scaling is not None:
        return measures.scaling
    progress.report("Measuring columns", None)
    blocks, weights = engine.along(Axis.ROWS, fine_blocks), regression.row_weights
    blocks.reserve(moments_workspace(blocks).total + weights.nbytes, "Measuring the columns")
    means, squares, counts, has_numbers = column_moments(blocks, regression.weights)
    is_scaled, n_rows = regression.options.standardized(has_numbers), np.count_nonzero(weights)
    scales = np.where(is_scaled, 0.0, np.ones(means.size))
    varies = is_scaled & (squares > 0)
    scales[varies] = np.sqrt(weights.sum() / squares[varies])
    # Centring would give the linear kernel an intercept.
    may_centre = regression.options.fit_intercept or function.name != "linear"
    centred = np.flatnonzero(varies & (counts > WELL_FILLED * n_rows) & may_centre)
    shifts = means[centred] * scales[centred]

    # A sparse column is judged by the size of its entries.
    swaying = varies & (counts > _SWAYING * n_rows)
    sizes = np.sqrt(n_rows / counts[swaying]) / scales[swaying]
    is_far = np.any((sizes > _NEAR) | (sizes < 1 / _NEAR))
    is_off_centre = function.name != "rbf" and np.any(np.abs(shifts) > _NEAR)
    function = replace(function, scales=scales, full=centred.astype(np.int32), shifts=shifts)
    measures.scaling = Scaling(function, bool(is_far or is_off_centre))
    return measures.scaling


def kernel_problem(
    engine: Engine, function: KernelFunction, regression: Regression, measures: KernelMeasures
) -> tuple[KernelMatrix, Problem]:
    """It takes two passes. The design holds only the intercept, so that P centres the kernel."""
    if regression.options.standardize:
        function = find_scaling(engine, function, regression, measures).function
    progress.report("Measuring rows", None)
    blocks, n = engine.along(Axis.ROWS, fine_blocks), engine.shape[0]
    engine.budget.hold(6 * 8 * n + function.nbytes, "Measuring and weighting the rows")
    panels = workspace.kernel_tiles(blocks, function, blocks.lazy_blocks)
    blocks.reserve(8 * n + blocks.collect_bytes(2) + panels, "Measuring the rows")
    sizes = measures.sizes = measures.sizes or measure_rows(blocks, function)
    measures.layout = measures.layout or _lay_out(KernelMatrix(blocks, function, *sizes))
    function, variance = measures.layout

    fit_intercept, weights = regression.options.fit_intercept, regression.row_weights
    columns = ColumnSummary(typical_eigenvalue=variance * weights[weights > 0].mean())
    design = Design(engine, fit_intercept, Unpenalised.ones(fit_intercept, weights), columns)
    problem = Problem.of(design, regression.targets, regression.weights)
    return KernelMatrix(blocks, function, *sizes), problem


def _lay_out(matrix: KernelMatrix) -> tuple[KernelFunction, float]:
    """From a sample, which also gives the mean eigenvalue of the centred kernel matrix."""

    def needed(rows: np.ndarray) -> int:
        # The dense part has at most four values an entry, and is copied for the medians.
        return workspace.picked_rows(matrix, rows) + 2 * 4 * 8 * int(matrix.lengths[rows].sum())

    rows = np.arange(0, matrix.size, -(-matrix.size // _SAMPLED_ROWS))
    while rows.size > 1 and needed(rows) > matrix.blocks.free_bytes:
        rows = rows[::2]
    matrix.blocks.reserve(needed(rows), "Sampling the rows")
    sample = matrix.pick(rows)
    function = matrix.function.suited_to(sample)
    panel = function.panel(sample)
    tile = function.tile(panel, panel)
    variance = float(tile.diagonal().mean() - tile.mean())
    return function, variance if variance > 0 else 1.0
