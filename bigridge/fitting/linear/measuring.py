"""The first passes of a linear model, which make a design of the matrix."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bigridge.core import progress
from bigridge.core.block import Axis
from bigridge.engine import vec
from bigridge.engine.engine import Engine
from bigridge.engine.foreign import only_axis
from bigridge.engine.passes import Blocks
from bigridge.fitting.workspace import Workspace, floats, larger
from bigridge.kernels.moments import N_MOMENTS, N_SUMS
from bigridge.operators.columns import column_moments, dense_columns
from bigridge.operators.design import (
    ColumnSummary,
    Design,
    Options,
    Unpenalised,
    centring,
    summarise,
)

# Projected columns are held dense. Past this many, they stay in the system with a zero penalty.
MOST_PROJECTED = 64
_LONGEST_EXCHANGED = 2**17  # entries
_MOMENT_BYTES = 21  # of a column, in `Moments`


@dataclass
class Measures:
    """What passes have found out about the matrix. A resumed job need not make them again."""

    prior_scores: np.ndarray | None = None
    columns: ColumnSummary | None = None
    unpenalised: Unpenalised | None = None  # unless that is only the intercept
    row_squares: np.ndarray | None = None  # the diagonal of the dual's K
    C: dict[int, np.ndarray] = field(default_factory=dict)  # the primal's, by fold
    spectrum: tuple | None = None


def measure(engine: Engine, options: Options, rows: Any, measures: Measures) -> Design:
    """In one pass or two, and in one more if some columns have no penalty.

    `rows` are the rows' weights, or None for ones.
    """
    progress.report("Measuring columns", None)
    in_parts = Axis.ROWS in engine.in_parts
    weights = vec.full(engine.shape[:1], 1.0, in_parts=in_parts) if rows is None else rows
    columns = measures.columns = measures.columns or _summarise(engine, options, rows, weights)
    held = design_workspace((engine.held(Axis.ROWS), engine.held(Axis.COLUMNS)), columns)
    engine.budget.hold(held.total, "Describing the columns")
    axis, cut = blocks_axis(engine, projects=columns.penalised is None), centring(columns, weights)
    if columns.free.size and not measures.unpenalised:
        measures.unpenalised = _span(engine.along(axis, cut), columns, options, weights)
    unpenalised = measures.unpenalised or Unpenalised.ones(options.fit_intercept, weights)
    return Design(engine, options.fit_intercept, unpenalised, columns, cut, axis is Axis.COLUMNS)


def blocks_axis(engine: Engine, *, projects: bool) -> Axis:
    """Of the blocks whose passes gather and scatter on the short dimension: columns if X is wide.

    A store with only one axis is read along that. Only the primal can have zeros in its penalty.
    A block's row is never cut, so an exchange could not hold all that a long column names.
    """
    (n_rows, n_columns), stored = engine.shape, only_axis(engine.source)
    is_wide = n_columns > n_rows if stored is None else stored is Axis.COLUMNS
    if is_wide and stored is None and Axis.ROWS in engine.in_parts:
        is_wide = engine.source.longest(Axis.COLUMNS) <= _LONGEST_EXCHANGED
    return Axis.COLUMNS if is_wide and projects else Axis.ROWS


def _summarise(engine: Engine, options: Options, rows: Any, weights: Any) -> ColumnSummary:
    factors, budget = options.penalty_factor, engine.budget
    n_free = 0 if factors is None else int(np.count_nonzero(factors == 0))
    fits = _projection_workspace(engine.shape[0], n_free).total < budget.free / 2
    projects = n_free == 0 or options.must_project or (n_free <= MOST_PROJECTED and fits)
    blocks = engine.along(blocks_axis(engine, projects=projects))
    blocks.reserve(moments_workspace(blocks).total + weights.nbytes, "Measuring the columns")
    moments, is_wide = column_moments(blocks, rows), blocks.axis is Axis.COLUMNS
    return summarise(moments, weights, options, projects=projects, is_wide=is_wide)


def _span(
    blocks: Blocks, columns: ColumnSummary, options: Options, weights: np.ndarray
) -> Unpenalised:
    needed = _projection_workspace(weights.size, columns.free.size)
    blocks.reserve(needed.total, "Projecting out unpenalised columns")
    free, whole = dense_columns(blocks, columns.free), vec.whole(weights)
    found = Unpenalised.spanned_by(options.fit_intercept, free, columns.free_means, whole)
    return replace(found, basis=vec.placed(found.basis, in_parts=vec.is_in_parts(weights)))


def moments_workspace(blocks: Blocks) -> Workspace:
    """Measuring the columns, and finding their scales and norms from that."""
    p = blocks.held_height if blocks.axis else blocks.held_width
    if blocks.axis is Axis.COLUMNS:
        sums = blocks.collect_bytes(2 * N_MOMENTS + N_SUMS)
    else:
        sums = floats(p, N_SUMS * blocks.sums_held + 1 + N_MOMENTS) - _MOMENT_BYTES * p
    summarising = {"summary": floats(3, p), "masks": 4 * p, "parts": vec.part_bytes(1, p)}
    return Workspace(moments=_MOMENT_BYTES * p, **larger({"sums": sums}, summarising))


def design_workspace(shape: tuple[int, int], columns: ColumnSummary) -> Workspace:
    """What stays, once the columns are measured."""
    return Workspace(
        norms=floats(shape[1]),
        spreads=floats(shape[1]) + shape[1],
        counts=4 * shape[1],
        scales=0 if columns.scale is None else floats(2, shape[1]),
        basis=floats(1 + columns.free.size, shape[0]),
    )


def _projection_workspace(n_rows: int, n_free: int) -> Workspace:
    """Finding the unpenalised basis."""
    return Workspace(columns=floats(2, n_free, n_rows), svd=floats(4, 1 + n_free, n_rows))
