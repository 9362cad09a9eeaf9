"""The half-sweeps of `ratings` for the axis across the blocks, when the other's table is in parts.

A row on this axis has entries in many blocks, and a popular one would need more factors than a task
can hold. So its steps of conjugate gradients are taken between passes, which add up its products.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bigridge.core.block import Block
from bigridge.engine.exchange import Totals
from bigridge.engine.passes import Blocks, Sliced
from bigridge.kernels.completion import SOLVED, TINY, add_terms, entry_products
from bigridge.kernels.factor_rows import LANES
from bigridge.operators.ratings import (
    Entries,
    FactorMatrix,
    Holdout,
    RowProblem,
    across,
    positions_of,
)
from bigridge.operators.tables import mapped, summed, update, upright, zero_table


class HalfSweepsAcross:
    """See `HalfSweeps` for each method's promise."""

    def __init__(self, blocks: Blocks) -> None:
        self.blocks, self._positions = blocks, positions_of(blocks)

    def zeros(self, width: int) -> Any:
        return zero_table(self.blocks.width, width, in_parts=not self.blocks.held_width)

    def tally(self, mean: float, holdout: Holdout) -> Any:
        entries = Entries(mean, holdout, self.blocks.axis), *self._positions
        return self.blocks.sum_across("tally", _tally, Totals.table(4), *entries).T

    def solve_biases(
        self, fixed: Any, counts: Any, penalties: np.ndarray, mean: float, holdout: Holdout
    ) -> tuple[Any, np.ndarray]:
        entries = Entries(mean, holdout, self.blocks.axis)
        sums = self._sums("biases", _add_residuals, LANES, entries, fixed)
        biases = mapped(partial(_shrunk, penalties), sums, counts)
        arguments = entries, *self._positions, Sliced(fixed.T), across(biases)
        return biases, self.blocks.sum("losses", _add_bias_losses, (LANES,), *arguments)

    def solve_factors(
        self,
        unknown: FactorMatrix,
        fixed: FactorMatrix,
        counts: Any,
        problem: RowProblem,
        mean: float,
        holdout: Holdout,
        *,
        measures: bool,
    ) -> np.ndarray | None:
        x, entries = unknown.table, Entries(mean, holdout, self.blocks.axis)
        self._improve(x, fixed.table, counts, problem, entries)
        if not measures:
            return None
        arguments = entries, *self._positions, Sliced(fixed.table.T), across(x), problem.confidence
        losses = self.blocks.sum("losses", _add_losses, (2,), *arguments)
        if problem.confidence is not None:
            losses[0] += summed(partial(_shared_loss, problem.roles[2]), x)
        return losses

    def _improve(
        self, x: Any, fixed: Any, counts: Any, problem: RowProblem, entries: Entries
    ) -> None:
        """The steps of `kernels.completion.solve_factors`, for all rows at once."""
        width, confidence = x.shape[1], problem.confidence
        update(partial(_clear_if_empty, problem), x, counts)
        sums = self._sums(
            "gradient", _add_descent, 2 * width, entries, fixed, across(x), confidence
        )
        r = mapped(partial(_descent, problem), sums, x, counts)
        inverse = mapped(partial(_preconditioner, problem), sums, counts)
        del sums
        p = mapped(np.multiply, inverse, r)
        rz = first_rz = mapped(_dots, p, r)
        steps, enough, relaxation = problem.effort
        for step in range(1, steps + 1):
            sums = self._sums("product", _add_product, width, entries, fixed, across(p), confidence)
            Ap = mapped(partial(_with_ridge, problem), sums, p, counts)
            del sums
            length = mapped(partial(_step_length, enough), p, Ap, rz, first_rz)
            update(partial(_add_multiple, relaxation), x, length, p)
            if step < steps:
                update(_subtract_multiple, r, length, Ap)
                last_rz, rz = rz, mapped(_preconditioned_dots, r, inverse)
                p = mapped(_next_direction, p, r, inverse, rz, last_rz)
            del Ap

    def _sums(
        self, name: str, add: Callable, count: int, entries: Entries, fixed: Any, *others: Any
    ) -> Any:
        """A table of so many sums over each row's entries to train on."""
        arguments = entries, *self._positions, Sliced(fixed.T), *others
        kernel = partial(_on_trained, add)
        return self.blocks.sum_across(name, kernel, Totals.table(count), *arguments).T


# The kernels. `fixed` has a row for each of a block's, and `x` one for each of its indices.


def _centred(block: Block, entries: Entries, *positions: np.ndarray, held_out: bool) -> Block:
    if held_out or entries.holdout.fraction:
        block = block.where(entries.are_held_out(block, *positions) == held_out)
    return block._replace(values=(block.values - np.float64(entries.mean)).astype(np.float32))


def _on_trained(
    add: Callable,
    block: Block,
    total: np.ndarray,
    entries: Entries,
    rows: np.ndarray,
    columns: np.ndarray,
    fixed: np.ndarray,
    *others: Any,
) -> None:
    add(_centred(block, entries, rows, columns, held_out=False), total, upright(fixed), *others)


def _tally(block: Block, total: np.ndarray, entries: Entries, *positions: np.ndarray) -> None:
    deviations, ones = block.values - np.float64(entries.mean), np.ones((block.height, 1))
    is_trained = ~entries.are_held_out(block, *positions)
    terms = np.ones_like(deviations), is_trained.astype(float), deviations, deviations**2
    for place, term in enumerate(terms):
        add_terms(block.indptr, block.indices, term, ones, total, place)


def _add_residuals(block: Block, total: np.ndarray, fixed: np.ndarray) -> None:
    add_terms(*block.arrays, np.ones_like(fixed), total, 0)
    add_terms(block.indptr, block.indices, -np.ones_like(block.values), fixed, total, 0)


def _add_bias_losses(
    block: Block,
    total: np.ndarray,
    entries: Entries,
    rows: np.ndarray,
    columns: np.ndarray,
    fixed: np.ndarray,
    x: np.ndarray,
) -> None:
    held_out = _centred(block, entries, rows, columns, held_out=True).to_scipy().tocoo()
    residuals = held_out.data[:, None] - fixed.T[held_out.row] - x[held_out.col]
    total += np.einsum("kl,kl->l", residuals, residuals, dtype=np.float64)


def _fitted(block: Block, fixed: np.ndarray, x: np.ndarray) -> np.ndarray:
    """At each entry."""
    return entry_products(block.indptr, block.indices, fixed, x, (0,) * (x.shape[1] // LANES))


def _weights(values: np.ndarray, confidence: float | None) -> np.ndarray:
    """Of the entries' terms in a row's equations: 1 for ratings, and c − 1 for clicks."""
    return np.ones_like(values) if confidence is None else np.float32(confidence) * values


def _add_descent(
    block: Block, total: np.ndarray, fixed: np.ndarray, x: np.ndarray, confidence: float | None
) -> None:
    """With the diagonal beside it."""
    fitted, weights = _fitted(block, fixed, x), _weights(block.values, confidence)
    residuals = block.values - fitted if confidence is None else weights * (1 - fitted) + 1
    add_terms(block.indptr, block.indices, residuals, fixed, total, 0)
    add_terms(block.indptr, block.indices, weights, np.square(fixed), total, x.shape[1])


def _add_product(
    block: Block, total: np.ndarray, fixed: np.ndarray, x: np.ndarray, confidence: float | None
) -> None:
    weighted = _fitted(block, fixed, x) * _weights(block.values, confidence)
    add_terms(block.indptr, block.indices, weighted, fixed, total, 0)


def _add_losses(
    block: Block,
    total: np.ndarray,
    entries: Entries,
    rows: np.ndarray,
    columns: np.ndarray,
    fixed: np.ndarray,
    x: np.ndarray,
    confidence: float | None,
) -> None:
    for held_out in (False, True):
        some = _centred(block, entries, rows, columns, held_out=held_out)
        fitted = _fitted(some, upright(fixed), x)
        if confidence is None or held_out:
            terms = np.square(some.values - fitted)
        else:
            terms = _weights(some.values, confidence) * np.square(1 - fitted) + 1 - 2 * fitted
        total[int(held_out)] += terms.sum(dtype=np.float64)


# The arithmetic between passes. Each row of an array belongs to a system of its own.


def _shrunk(penalties: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return (sums / (penalties + counts[:, None] + TINY)).astype(np.float32)


def _shared_loss(shared: np.ndarray, x: np.ndarray) -> float:
    return np.einsum("ik,ik->k", x, x, dtype=np.float64) @ shared


def _clear_if_empty(problem: RowProblem, x: np.ndarray, counts: np.ndarray) -> None:
    x[counts == 0] *= 1 - problem.is_free


def _descent(
    problem: RowProblem, sums: np.ndarray, x: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    return sums[:, : x.shape[1]].astype(np.float32) - problem.ridge(counts) * x


def _preconditioner(problem: RowProblem, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    diagonal = sums[:, sums.shape[1] // 2 :].astype(np.float32)
    return problem.is_free / (diagonal + problem.ridge(counts) + TINY)


def _with_ridge(
    problem: RowProblem, sums: np.ndarray, p: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    return sums.astype(np.float32) + problem.ridge(counts) * p


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ik,ik->i", a, b)[:, None]


def _preconditioned_dots(r: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    return _dots(inverse * r, r)


def _step_length(
    enough: float, p: np.ndarray, Ap: np.ndarray, rz: np.ndarray, first_rz: np.ndarray
) -> np.ndarray:
    """Zero for a system that is solved."""
    pAp = _dots(p, Ap)
    is_unsolved = (rz > enough * first_rz + TINY) & (pAp > SOLVED * rz)
    return np.divide(rz, pAp, np.zeros_like(rz), where=is_unsolved)


def _add_multiple(relaxation: float, x: np.ndarray, length: np.ndarray, p: np.ndarray) -> None:
    x += relaxation * length * p


def _subtract_multiple(r: np.ndarray, length: np.ndarray, Ap: np.ndarray) -> None:
    r -= length * Ap


def _next_direction(
    p: np.ndarray, r: np.ndarray, inverse: np.ndarray, rz: np.ndarray, last_rz: np.ndarray
) -> np.ndarray:
    return inverse * r + rz / (last_rz + TINY) * p
