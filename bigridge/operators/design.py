"""The matrix as ridge sees it, without changing a stored value.

Every option reduces to plain ridge on A = P S X D. D scales each column to a penalty factor of 1.
S holds the roots of the rows' weights. P projects out what is not penalised: the intercept, and the
columns with a penalty factor of zero. A `Design` is X D and a basis F for that unpenalised space,
and it serves for any `Weights`, which give S and P.
"""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from bigridge.core.block import Axis, Block
from bigridge.engine import vec
from bigridge.engine.engine import Engine
from bigridge.engine.passes import Blocks, Sliced, sliced
from bigridge.engine.plan import Span
from bigridge.engine.sources import Cut, as_stored, rewritten
from bigridge.kernels.moments import log_squares
from bigridge.operators.columns import Moments, weight_sums

Standardize = bool | Literal["numbers"]

MOST_HEAVY = 8192
# A column is centred as it is read when its squared mean is this many times its variance.
_CENTRING_RATIO = 16
_WELL_FILLED = 0.05  # of the rows


def _no_columns() -> np.ndarray:
    return np.empty(0, np.intp)


def _no_values() -> np.ndarray:
    return np.empty(0)


class Options(NamedTuple):
    fit_intercept: bool = False
    standardize: Standardize = False
    penalty_factor: np.ndarray | None = None
    first_unscaled: float = np.inf  # from here on columns are a table's words and splines
    is_by_size: bool = False  # whether each factor is multiplied by Σ w x², as dropout's is
    # Counts from 0 to 2 lose no digits by being centred late, and no variant is a heavy column.
    are_genotypes: bool = False
    must_project: bool = False  # the unpenalised columns, however many they are

    def standardized(self, has_numbers: np.ndarray) -> np.ndarray | bool:
        """Given which columns have values other than 0 and 1."""
        if self.standardize != "numbers":
            return bool(self.standardize)
        standardized = has_numbers > 0
        standardized[int(min(self.first_unscaled, standardized.size)) :] = False
        return standardized

    def penalties(
        self,
        squares: np.ndarray,
        squared_norms: np.ndarray,
        total_weight: float,
        standardized: np.ndarray | bool,
        factors: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each column's factor c in the data's units, and whether it can affect the fit."""
        matters = np.where(standardized | self.fit_intercept, squares > 0, squared_norms > 0)
        penalties = np.empty_like(squares)
        penalties[...] = 1.0 if factors is None else factors
        np.multiply(penalties, squares, out=penalties, where=standardized)
        np.divide(penalties, total_weight, out=penalties, where=standardized)
        return penalties, matters


@dataclass(frozen=True)
class ColumnSummary:
    """What the options make of each column."""

    # The diagonal of D, or None for I. It is 0 for a column that is projected out or has no effect.
    scale: np.ndarray | None = None
    # Of the columns of S X D. Rounding errors are relative to these.
    squared_norms: np.ndarray = field(default_factory=_no_values)
    # Which columns have a penalty, if those without one were too many to project out.
    penalised: np.ndarray | None = None
    # A mean eigenvalue of AᵀA, which outlying columns do not sway.
    typical_eigenvalue: float = 1.0
    # The columns that are centred as they are read.
    centred: np.ndarray = field(default_factory=_no_columns)
    centred_means: np.ndarray = field(default_factory=_no_values)
    # The columns that are projected out.
    free: np.ndarray = field(default_factory=_no_columns)
    free_means: np.ndarray = field(default_factory=_no_values)
    # The columns that a preconditioner should treat exactly, the most deserving first.
    heavy: np.ndarray = field(default_factory=_no_columns)
    counts: np.ndarray = field(default_factory=_no_columns)  # of each column's entries
    # For a report: each column's standard deviation, and whether its mean is above ½.
    spreads: np.ndarray | None = None
    is_common: np.ndarray | None = None
    # How many times larger the entries of some well-filled columns are than those of others.
    unevenness: float = 1.0


def summarise(
    moments: Moments,
    weights: np.ndarray,
    options: Options,
    *,
    projects: bool,
    is_wide: bool,
) -> ColumnSummary:
    """It overwrites `moments`. `projects` is whether unpenalised columns are projected out."""
    (means, squares, counts, has_numbers), factors = moments, options.penalty_factor
    fit_intercept, standardized = options.fit_intercept, options.standardized(has_numbers)
    total, n_weighted = weight_sums(weights)
    spreads, is_common = np.divide(squares, total), means > 0.5
    np.sqrt(spreads, out=spreads)
    unevenness = _unevenness(squares, counts, n_weighted)
    full = np.flatnonzero((counts > n_weighted / 2) & (fit_intercept and not options.are_genotypes))
    centred = full[total * means[full] ** 2 > _CENTRING_RATIO * squares[full]]
    centred_means, means[centred] = means[centred], 0
    unpenalised_means = _no_values() if factors is None else means[factors == 0]
    squared_norms = np.square(means, out=means)
    squared_norms *= total
    squared_norms += squares

    scale, penalised, free, free_means = None, None, _no_columns(), _no_values()
    if options.standardize or options.is_by_size or factors is not None:
        penalties, matters = options.penalties(squares, squared_norms, total, standardized, factors)
        if options.is_by_size:
            uncentred = penalties[centred] * (squares[centred] + total * centred_means**2)
            penalties *= squared_norms
            penalties[centred] = uncentred
        is_free = matters & (penalties == 0)
        if projects and factors is not None:
            free, free_means = np.flatnonzero(is_free), unpenalised_means[is_free[factors == 0]]
            matters &= ~is_free
        elif not projects:
            penalised, penalties[is_free] = ~is_free, 1.0
        scale = np.sqrt(penalties, out=penalties)
        np.divide(1, scale, out=scale, where=matters)
        scale[~matters] = 0
        for values in (squared_norms, squares) * 2:
            values *= scale

    # The trace if every entry had the geometric mean size, which no one column sways.
    entries, logs = vec.summed(_log_squares, squares if fit_intercept else squared_norms, counts)
    trace = entries * np.exp(logs / entries) if entries else 0.0
    rank = min(n_weighted, int(np.count_nonzero(squared_norms)))
    # In the dual, long columns make large eigenvalues. The primal's diagonal takes care of length,
    # and what is left is correlation, which is mostly between full columns.
    merits = squared_norms if is_wide else counts * (squared_norms > 0)
    heavy = vec.largest(merits, 0 if options.are_genotypes else min(rank, MOST_HEAVY))
    return ColumnSummary(
        vec.settled(scale),
        vec.settled(squared_norms),
        vec.settled(penalised),
        trace / rank if trace > 0 else 1.0,
        centred,
        centred_means,
        free,
        free_means * fit_intercept,
        heavy,
        counts,
        spreads,
        is_common,
        unevenness,
    )


def _log_squares(squares: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    return log_squares(np.ascontiguousarray(squares), np.ascontiguousarray(counts))


def _unevenness(squares: np.ndarray, counts: np.ndarray, n_rows: int) -> float:
    """Sparse columns are judged by their entries, as rare words are no smaller than common ones."""
    if not (n_varying := np.count_nonzero(squares)):
        return 1.0

    def of_part(squares: np.ndarray, counts: np.ndarray) -> tuple[list, list]:
        sizes, counts = squares[squares > 0] / counts[squares > 0], counts[squares > 0]
        return [sizes[counts > _WELL_FILLED * n_rows]], [sizes[:: 1 + n_varying // 10_000].copy()]

    well_filled, sample = map(np.concatenate, vec.summed(of_part, squares, counts))
    sizes = np.append(well_filled, np.partition(sample, sample.size // 2)[sample.size // 2])
    return float(np.sqrt(sizes.max() / sizes.min()))


@dataclass(frozen=True)
class Unpenalised:
    """The space that P removes."""

    basis: Any  # F, of shape (dimension, rows), as an array or a `Vec`
    to_coefficients: np.ndarray  # (dimension, 1 + free columns): a basis vector's intercept and β
    norms: np.ndarray  # of the free columns

    @property
    def has_intercept(self) -> bool:
        """If so, it is the first vector of the basis."""
        return len(self.basis) > 0 and not self.to_coefficients[0, 1:].any()

    @classmethod
    def ones(cls, fit_intercept: bool, weights: np.ndarray) -> "Unpenalised":
        """The intercept's alone, which is empty if there is none."""
        count, value = int(fit_intercept), weight_sums(weights)[0] ** -0.5
        basis = vec.full((count, weights.size), value, in_parts=vec.is_in_parts(weights))
        return cls(basis, np.full((count, 1), value), _no_values())

    def under(self, weights: np.ndarray) -> "Unpenalised":
        """The same space, with F orthonormal under other weights. Any intercept stays first."""
        if len(self.basis) == 0:
            return self
        lower = np.transpose(np.linalg.qr((self.basis * np.sqrt(weights)).T, mode="r"))
        basis, to_coefficients = (
            scipy.linalg.solve_triangular(lower, x, lower=True)
            for x in (self.basis, self.to_coefficients)
        )
        return Unpenalised(basis, to_coefficients, self.norms)

    @classmethod
    def spanned_by(
        cls, fit_intercept: bool, columns: np.ndarray, means: np.ndarray, weights: np.ndarray
    ) -> "Unpenalised":
        """For the free columns, given as dense rows. F is orthonormal under these weights."""
        ones = cls.ones(fit_intercept, weights)
        to_coefficients = np.pad(ones.to_coefficients, ((0, 0), (0, len(columns))))
        columns -= means[:, None]
        weighted = columns * np.sqrt(weights)
        norms = np.linalg.norm(weighted, axis=1)
        weighted /= norms[:, None]
        U, singular_values, _ = scipy.linalg.svd(weighted, full_matrices=False)
        independent = singular_values > 1e-11 * singular_values[0]
        whitening = (U[:, independent] / singular_values[independent]).T / norms
        return cls(
            np.vstack([ones.basis, whitening @ columns]),
            np.vstack([to_coefficients, np.column_stack([-whitening @ means, whitening])]),
            norms,
        )


def centring(columns: ColumnSummary, weights: np.ndarray) -> Cut:
    """Subtract their means from a few nearly full columns as blocks are read.

    Centring after a product is exact on paper, but loses the digits by which a column's mean
    exceeds its spread. Such a column has few absent entries, so filling them in costs little.
    Rows without weight are left as they are, so they must have none in other `Weights` either.
    """
    if columns.centred.size == 0:
        return as_stored
    entries = columns.centred_means, columns.centred, [0, columns.centred.size]
    means = sp.csr_array(entries, (1, columns.squared_norms.size))
    return rewritten(partial(_centred, means, vec.mapped(np.not_equal, weights, 0)))


def _centred(means: sp.csr_array, mask: Any, block: Block, axis: Axis, span: Span) -> Block:
    if axis is Axis.ROWS:
        along, across = sp.csr_array(vec.part(mask, span)[:, None]), means
    else:
        along, across = means[:, span].T.tocsr(), sp.csr_array(vec.whole(mask)[None])
    if along.nnz == 0:
        return block
    # The difference is a view of a larger buffer, which a copy lets go.
    return Block.from_scipy((block.to_scipy() - along @ across).copy())


@dataclass(frozen=True)
class Design:
    engine: Engine
    fit_intercept: bool
    unpenalised: Unpenalised
    columns: ColumnSummary = field(default_factory=ColumnSummary)
    cut: Cut = as_stored
    is_wide: bool = True  # so that it is solved in the dual

    @property
    def n_rows(self) -> int:
        return self.engine.shape[0]

    @property
    def is_in_parts(self) -> bool:
        """Whether each vector with an entry for every row is a `Vec`."""
        return not self.held_rows

    @property
    def held_rows(self) -> int:
        """The length that such a vector has in memory."""
        return self.engine.held(Axis.ROWS)

    @property
    def held_columns(self) -> int:
        return self.engine.held(Axis.COLUMNS)

    @property
    def n_columns(self) -> int:
        return self.engine.shape[1]

    @cached_property
    def entries_a_row(self) -> float:
        return self.engine.source.nnz / self.n_rows

    def blocks(self, axis: Axis) -> Blocks:
        return self.engine.along(axis, self.cut)

    def scaled(self, vectors: np.ndarray) -> np.ndarray:
        """D v for each v."""
        return vectors if self.columns.scale is None else vectors * self.columns.scale

    def scale_at(self, columns: np.ndarray) -> np.ndarray:
        scale = self.columns.scale
        return np.ones(columns.size) if scale is None else scale[columns]

    @cached_property
    def squared_scale(self) -> Sliced | None:
        """D², for a pass over blocks of columns."""
        return sliced(None if self.columns.scale is None else self.columns.scale**2)
