"""The design matrix as ridge sees it, without changing a stored value.

Every option reduces to plain ridge on A = P S X D. S holds the roots of the weights, D scales each
column so that its penalty is 1, and P projects out what is not penalised: the intercept, and the
columns with a penalty factor of zero.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from bigridge.core import progress
from bigridge.core.block import Axis
from bigridge.core.checkpoint import record, remembered, safe_point
from bigridge.engine.foreign import only_axis
from bigridge.engine.passes import Engine
from bigridge.kernels.moments import robust_trace
from bigridge.operators.columns import Offsets, column_moments, dense_columns

# Projected columns are held dense. Past this many, they stay in the system with a zero penalty.
MOST_PROJECTED = 64
# A column is centred as it is read when its squared mean is this many times its variance.
_OFFSET_RATIO = 16


@record
@dataclass(frozen=True)
class Unpenalised:
    """The space that P removes."""

    basis: np.ndarray  # (dimension, rows), orthonormal under the weights
    columns: np.ndarray  # the columns of X in it
    to_coefficients: np.ndarray  # (dimension, 1 + columns): a basis vector's intercept and β


@record
class ColumnSummary(NamedTuple):
    """See `Design`."""

    scale: np.ndarray | None
    magnitudes: np.ndarray
    penalised: np.ndarray | None
    typical_eigenvalue: float
    offset_columns: np.ndarray  # centred as they are read
    offset_means: np.ndarray
    free_columns: np.ndarray  # to be projected out
    free_means: np.ndarray


class Design:
    """What the options make of each column. Building it takes up to three passes.

    Attributes:
        scale: The diagonal of D, or None for the identity. It is 0 for a column that is projected
            out or has no effect.
        magnitudes: The squared length of each column of S X D, to which rounding is relative.
        penalised: None, or which columns are penalised if there were too many to project out.
        typical_eigenvalue: A mean eigenvalue of A Aᵀ or AᵀA, which outlying columns do not sway.
    """

    def __init__(
        self,
        engine: Engine,
        weights: np.ndarray | None,
        *,
        fit_intercept: bool,
        standardize: bool,
        penalty_factor: np.ndarray | None,
    ) -> None:
        self.engine, self.budget = engine, engine.budget
        self.n_rows, self.n_columns = engine.shape
        self.weights, self.fit_intercept = weights, fit_intercept
        self.total_weight = float(self.n_rows if weights is None else weights.sum())
        self.n_weighted = self.n_rows if weights is None else int(np.count_nonzero(weights))

        n_free = 0 if penalty_factor is None else int(np.count_nonzero(penalty_factor == 0))
        has_room = self._projection_bytes(n_free) < self.budget.free / 2
        projects = remembered(
            "projects", lambda: n_free == 0 or (n_free <= MOST_PROJECTED and has_room)
        )
        # A store that has only its rows, or only its columns, is solved on that side.
        axis = only_axis(engine.source)
        prefers_columns = self.n_columns > self.n_rows if axis is None else axis is Axis.COLUMNS
        self.is_wide = prefers_columns and projects
        n_kept = 1 + 2 * (standardize or penalty_factor is not None)
        self.budget.hold(
            8 * (n_kept * self.n_columns + (1 + n_free * projects) * self.n_rows),
            "Describing the columns",
        )

        progress.report("Measuring columns", None)
        self._axis = Axis.COLUMNS if self.is_wide else Axis.ROWS
        summary = remembered(
            "columns", lambda: self._summarise(standardize, penalty_factor, projects)
        )
        self.scale, self.magnitudes, self.penalised, self.typical_eigenvalue = summary[:4]
        self.offsets = self._centre_as_read(summary.offset_columns, summary.offset_means)
        self.unpenalised = remembered(
            "unpenalised", lambda: self._span_of(summary.free_columns, summary.free_means)
        )
        safe_point()

    def _summarise(
        self, standardize: bool, penalty_factor: np.ndarray | None, projects: bool
    ) -> ColumnSummary:
        means, squares, counts = column_moments(self.engine.along(self._axis), self.weights)
        full = np.flatnonzero((2 * counts > self.n_weighted) & self.fit_intercept)
        offset = full[self.total_weight * means[full] ** 2 > _OFFSET_RATIO * squares[full]]
        offset_means, means[offset] = means[offset], 0
        magnitudes = squares + self.total_weight * means**2

        scale, penalised, free = None, None, np.empty(0, np.intp)
        if standardize or penalty_factor is not None:
            matters = (squares if standardize or self.fit_intercept else magnitudes) > 0
            penalties = np.ones(self.n_columns) if penalty_factor is None else penalty_factor.copy()
            if standardize:
                penalties *= squares / self.total_weight
            is_free = matters & (penalties == 0)
            if projects:
                free, matters = np.flatnonzero(is_free), matters & ~is_free
            else:
                penalised, penalties[is_free] = ~is_free, 1.0
            np.sqrt(penalties, out=penalties)
            scale = np.divide(1, penalties, np.zeros(self.n_columns), where=matters)
            del penalties
            magnitudes *= scale**2
            squares *= scale**2

        trace = robust_trace(squares if self.fit_intercept else magnitudes, counts)
        rank = min(self.n_weighted, int(np.count_nonzero(magnitudes)))
        typical, free_means = trace / rank if trace > 0 else 1.0, means[free] * self.fit_intercept
        return ColumnSummary(
            scale, magnitudes, penalised, typical, offset, offset_means, free, free_means
        )

    def _projection_bytes(self, n_free: int) -> int:
        return 8 * self.n_rows * (1 + n_free) * (self.budget.threads + 5)

    def _centre_as_read(self, columns: np.ndarray, means: np.ndarray) -> Offsets | None:
        if columns.size == 0:
            return None
        offsets = Offsets(
            sp.csr_array((means, columns, [0, columns.size]), (1, self.n_columns)),
            np.ones(self.n_rows, bool) if self.weights is None else self.weights > 0,
        )
        self.engine.rewrite_blocks(offsets)
        return offsets

    def _span_of(self, columns: np.ndarray, means: np.ndarray) -> Unpenalised:
        n_constant = int(self.fit_intercept)
        constant = np.full((n_constant, self.n_rows), self.total_weight**-0.5)
        to_coefficients = np.eye(n_constant, 1 + columns.size) * self.total_weight**-0.5
        if columns.size == 0:
            return Unpenalised(constant, columns, to_coefficients)

        blocks = self.engine.along(self._axis)
        blocks.reserve(self._projection_bytes(columns.size), "Projecting out unpenalised columns")
        centred = dense_columns(blocks, columns) - means[:, None]
        weighted = centred * (1.0 if self.weights is None else np.sqrt(self.weights))
        lengths = np.linalg.norm(weighted, axis=1, keepdims=True)
        left, values, _ = scipy.linalg.svd(weighted / lengths, full_matrices=False)
        independent = values > 1e-11 * values[0]
        mixtures = (left[:, independent] / values[independent] / lengths).T
        return Unpenalised(
            np.vstack([constant, mixtures @ centred]),
            columns,
            np.vstack([to_coefficients, np.column_stack([-mixtures @ means, mixtures])]),
        )
