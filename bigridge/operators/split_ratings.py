"""The half-sweeps of `ratings`, for factor matrices that are split.

A block holds whole rows along one axis, and solves them as `ratings` does, in one pass. A row along
the other axis has entries in many blocks, and a popular one would need more factors than a task can
hold. So its steps of conjugate gradients are taken between passes, which add up its products.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from bigridge.core.block import Axis
from bigridge.engine.split import Split
from bigridge.engine.split_matrix import CompactBlock, SplitMatrix
from bigridge.kernels.completion import SOLVED, TINY, entry_products
from bigridge.kernels.factor_rows import LANES
from bigridge.operators.ratings import FactorMatrix, Holdout, RowProblem, solve_block


class _Entries(NamedTuple):
    """Makes a block into what is fitted."""

    mean: float
    holdout: Holdout

    def is_held_out(self, compact: CompactBlock) -> np.ndarray:
        block = compact.block
        if not self.holdout.fraction:
            return np.zeros(block.indices.size, bool)
        in_matrix = block._replace(indices=compact.needed[block.indices])
        positions = np.arange(compact.start, compact.start + block.height)
        return self.holdout.mask(in_matrix, compact.axis, positions)

    def of(self, compact: CompactBlock, *, held_out: bool = False) -> CompactBlock:
        if held_out or self.holdout.fraction:
            compact = compact.where(self.is_held_out(compact) == held_out)
        centred = compact.block.values - np.float64(self.mean)
        return compact.with_values(centred.astype(np.float32))


class SplitHalfSweeps:
    """See `HalfSweeps` for each method's promise."""

    def __init__(self, matrix: SplitMatrix, axis: Axis) -> None:
        self._matrix, self._axis = matrix, axis
        self._along = partial(matrix.along, axis)

    def zeros(self, width: int) -> Split:
        return self._matrix.made(self._axis, partial(_zeros, width))

    def tally(self, mean: float, holdout: Holdout) -> Split:
        return self._along("tally", partial(_tally, self._axis, _Entries(mean, holdout)))

    def solve_biases(
        self, fixed: Split, counts: Split, penalties: np.ndarray, mean: float, holdout: Holdout
    ) -> tuple[Split, np.ndarray]:
        context = self._axis, _Entries(mean, holdout)
        sums = self._along("biases", partial(_residual_sums, *context), fixed)
        biases = sums.map(partial(_shrunk, penalties.astype(np.float32)), counts)
        return biases, self._matrix.sum("losses", partial(_bias_losses, *context), biases, fixed)

    def solve_factors(
        self,
        unknown: FactorMatrix,
        fixed: FactorMatrix,
        counts: Split,
        problem: RowProblem,
        mean: float,
        holdout: Holdout,
        *,
        measures: bool,
    ) -> np.ndarray | None:
        x, fixed_table, entries = unknown.table, fixed.table, _Entries(mean, holdout)
        assert isinstance(x, Split)
        assert isinstance(fixed_table, Split)
        if self._axis is self._matrix.axis:
            kernel = partial(_solve, entries, problem)
            x.parts = self._along("half-sweep", kernel, x, fixed_table).parts
        else:
            self._solve_between_passes(x, fixed_table, counts, problem, entries)
        if not measures:
            return None
        kernel = partial(_losses, self._axis, entries, problem.confidence)
        losses = self._matrix.sum("losses", kernel, x, fixed_table)
        if problem.confidence is not None:
            losses[0] += x.sum(partial(_shared_loss, problem.roles[2]))
        return losses

    def _solve_between_passes(
        self, x: Split, fixed: Split, counts: Split, problem: RowProblem, entries: _Entries
    ) -> None:
        """The steps of `kernels.completion.solve_factors`, for all rows at once."""
        context = self._axis, entries, problem.confidence
        x.update(partial(_clear_if_empty, problem), counts)
        sums = self._along("gradient", partial(_descent_and_diagonal, *context), x, fixed)
        r = sums.map(partial(_descent, problem), x, counts)
        inverse = sums.map(partial(_preconditioner, problem), counts)
        del sums
        p = inverse.map(np.multiply, r)
        rz = first_rz = p.map(_dots, r)
        for step in range(1, problem.steps + 1):
            Ap = self._along("product", partial(_product, *context), p, fixed)
            Ap.update(partial(_add_ridge, problem), p, counts)
            length = p.map(_step_length, Ap, rz, first_rz)
            x.update(_add_multiple, length, p)
            if step < problem.steps:
                r.update(_subtract_multiple, length, Ap)
                last_rz, rz = rz, r.map(_preconditioned_dots, inverse)
                p = p.map(_next_direction, r, inverse, rz, last_rz)


# The kernels. `x` is a table along `axis`, and `fixed` is one along the other.


def _tally(axis: Axis, entries: _Entries, compact: CompactBlock) -> np.ndarray:
    deviations = compact.block.values - np.float64(entries.mean)
    terms = np.ones_like(deviations), ~entries.is_held_out(compact), deviations, deviations**2
    ones = np.ones(compact.along(axis).shape[1])
    return np.column_stack([compact.with_values(term).along(axis) @ ones for term in terms])


def _residual_sums(
    axis: Axis, entries: _Entries, compact: CompactBlock, fixed: np.ndarray
) -> np.ndarray:
    trained = entries.of(compact)
    pattern = trained.with_values(np.ones_like(trained.block.values))
    totals = trained.along(axis) @ np.ones(len(fixed), np.float32)
    return totals[:, None] - pattern.along(axis) @ fixed


def _bias_losses(
    axis: Axis, entries: _Entries, compact: CompactBlock, x: np.ndarray, fixed: np.ndarray
) -> np.ndarray:
    held_out = entries.of(compact, held_out=True).along(axis).tocoo()
    residuals = held_out.data[:, None] - x[held_out.row] - fixed[held_out.col]
    return np.einsum("kl,kl->l", residuals, residuals, dtype=np.float64)


def _solve(
    entries: _Entries,
    problem: RowProblem,
    compact: CompactBlock,
    x: np.ndarray,
    fixed: np.ndarray,
) -> np.ndarray:
    block = entries.of(compact).block
    nothing_held_out = np.arange(block.height), 0.0, Holdout().along(compact.axis)
    return solve_block(block, x.T, *nothing_held_out, *problem, fixed)[0].T


def _fitted(axis: Axis, compact: CompactBlock, x: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """At each entry."""
    tables = (x, fixed) if axis is compact.axis else (fixed, x)
    width = (0,) * (x.shape[1] // LANES)
    return entry_products(compact.block.indptr, compact.block.indices, *tables, width)


def _weights(values: np.ndarray, confidence: float | None) -> np.ndarray:
    """Of the entries' terms in a row's equations: 1 for ratings, and c − 1 for clicks."""
    return np.ones_like(values) if confidence is None else np.float32(confidence) * values


def _descent_and_diagonal(
    axis: Axis,
    entries: _Entries,
    confidence: float | None,
    compact: CompactBlock,
    x: np.ndarray,
    fixed: np.ndarray,
) -> np.ndarray:
    trained = entries.of(compact)
    values, fitted = trained.block.values, _fitted(axis, trained, x, fixed)
    weights = _weights(values, confidence)
    residuals = values - fitted if confidence is None else weights * (1 - fitted) + 1
    sums = np.empty((len(x), 2, x.shape[1]), np.float32)
    sums[:, 0] = trained.with_values(residuals).along(axis) @ fixed
    sums[:, 1] = trained.with_values(weights).along(axis) @ np.square(fixed)
    return sums


def _product(
    axis: Axis,
    entries: _Entries,
    confidence: float | None,
    compact: CompactBlock,
    x: np.ndarray,
    fixed: np.ndarray,
) -> np.ndarray:
    trained = entries.of(compact)
    weighted = _fitted(axis, trained, x, fixed) * _weights(trained.block.values, confidence)
    return trained.with_values(weighted).along(axis) @ fixed


def _losses(
    axis: Axis,
    entries: _Entries,
    confidence: float | None,
    compact: CompactBlock,
    x: np.ndarray,
    fixed: np.ndarray,
) -> np.ndarray:
    losses = np.zeros(2)
    for held_out in (False, True):
        some = entries.of(compact, held_out=held_out)
        values, fitted = some.block.values, _fitted(axis, some, x, fixed)
        if confidence is None or held_out:
            terms = np.square(values - fitted)
        else:
            terms = _weights(values, confidence) * np.square(1 - fitted) + 1 - 2 * fitted
        losses[int(held_out)] = terms.sum(dtype=np.float64)
    return losses


# The arithmetic between passes. Each row of an array belongs to a system of its own.


def _zeros(width: int, span: slice) -> np.ndarray:
    return np.zeros((span.stop - span.start, width), np.float32)


def _shrunk(penalties: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return sums / (penalties + counts[:, None].astype(np.float32) + TINY)


def _shared_loss(shared: np.ndarray, x: np.ndarray) -> float:
    return np.einsum("ik,ik->k", x, x, dtype=np.float64) @ shared


def _clear_if_empty(problem: RowProblem, x: np.ndarray, counts: np.ndarray) -> None:
    x[counts == 0] *= 1 - problem.is_free


def _descent(
    problem: RowProblem, sums: np.ndarray, x: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    return sums[:, 0] - problem.ridge(counts) * x


def _preconditioner(problem: RowProblem, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return problem.is_free / (sums[:, 1] + problem.ridge(counts) + TINY)


def _add_ridge(problem: RowProblem, Ap: np.ndarray, p: np.ndarray, counts: np.ndarray) -> None:
    Ap += problem.ridge(counts) * p


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ik,ik->i", a, b)[:, None]


def _preconditioned_dots(r: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    return _dots(inverse * r, r)


def _step_length(p: np.ndarray, Ap: np.ndarray, rz: np.ndarray, first_rz: np.ndarray) -> np.ndarray:
    """Zero for a system that is solved."""
    pAp = _dots(p, Ap)
    is_unsolved = (rz > SOLVED * first_rz + TINY) & (pAp > SOLVED * rz)
    return np.divide(rz, pAp, np.zeros_like(rz), where=is_unsolved)


def _add_multiple(x: np.ndarray, length: np.ndarray, p: np.ndarray) -> None:
    x += length * p


def _subtract_multiple(r: np.ndarray, length: np.ndarray, Ap: np.ndarray) -> None:
    r -= length * Ap


def _next_direction(
    p: np.ndarray, r: np.ndarray, inverse: np.ndarray, rz: np.ndarray, last_rz: np.ndarray
) -> np.ndarray:
    return inverse * r + rz / (last_rz + TINY) * p
