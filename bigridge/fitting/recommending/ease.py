"""EASE (Steck 2019): minimise ‖X − XB‖² + α‖B‖² with a zero diagonal.

Exact: with P = (XᵀX + αI)⁻¹, Bᵢⱼ = −Pᵢⱼ/Pⱼⱼ. Cost: one pass; p³ operations for each α.
On neighbours: column j is regressed only on the K columns i of largest Gᵢⱼ/√(Gᵢᵢ + α₀), where
G = XᵀX and α₀ is the penalty given, or the search's first. G is kept sparse, on disk if need be,
and each task reads it once for as many regressions as its memory holds.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.sparse as sp

from bigridge.core import progress
from bigridge.core.blas import blas_threads_at_most
from bigridge.core.block import Axis, Block
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.errors import DataError
from bigridge.engine.passes import Engine, LazyBlocks
from bigridge.engine.sources import Cut, Source, SparseSource, as_stored, in_runs_of, rewritten
from bigridge.engine.temporary import gathered
from bigridge.fitting.plan import Plan
from bigridge.fitting.recommending.clicks import CUTOFF, Levels, Validation, check_counts, climb
from bigridge.fitting.recommending.ranking import by_weights
from bigridge.kernels.ranking import offer_neighbours
from bigridge.operators import products
from bigridge.operators.cooccurrence import column_sums, equation_bytes, gram_rows, regress
from bigridge.operators.ranking import empty_heaps

DEFAULT_NEIGHBOURS = 200
_FIRST_ALPHA = 15  # times the root of a column's mean count
_STEP, _MOST_TRIALS = 2.0, 10
_BYTES_A_WEIGHT = 24  # its column and value, and their copies as B is transposed
_LARGEST_STEP = 2**29  # bytes. More would gain little, and might not fit on a worker.
LARGEST_EXACT = 46_340  # columns, so that B's indptr is 32-bit


class EaseFit(NamedTuple):
    weights: sp.csr_array
    alpha: float
    n_neighbours: int | None
    trials: pd.DataFrame
    popular_recall: float | None


def exact_bytes(n_columns: int, threads: int) -> int:
    """The Gram matrix, its inverse and B, or each thread's sum of the first."""
    return 8 * n_columns**2 * max(3, threads + 1)


def fit_ease(
    engine: Engine,
    alpha: float | None,
    n_neighbours: int | None,
    seed: int | None,
    checkpoint: Checkpoint,
) -> EaseFit:
    """`alpha` is None for "auto", and `n_neighbours` for all."""
    n_columns, budget = engine.shape[1], engine.budget
    mean_square = checkpoint.keep("mean square", lambda: check_counts(engine).mean_square)
    first = alpha or _FIRST_ALPHA * mean_square * math.sqrt(engine.source.nnz / n_columns)

    def solver(cut: Cut) -> "_Exact | _OnNeighbours":
        if n_neighbours is None:
            return _Exact(engine, cut)
        return _OnNeighbours(engine, cut, n_neighbours, first)

    def search() -> tuple[dict[Levels, float], float | None]:
        if (validation := Validation.of(engine, np.random.default_rng(seed))) is None:
            return {}, None
        trained = solver(rewritten(validation.holdout.left_out))

        def score(levels: Levels, number: int, part: Checkpoint) -> float:
            phase = f"Choosing the penalty, trial {number}"
            B = trained.weights(first * _STEP ** levels[0], phase, part)
            candidates = np.arange(n_columns)
            return validation.recall(by_weights(validation.history, B, candidates, CUTOFF, budget))

        return climb(score, [(1,)], _MOST_TRIALS, checkpoint), validation.popular_recall(budget)

    with budget.temporarily():
        scores, popular_recall = search() if alpha is None else ({}, None)
    [level] = max(scores, key=scores.__getitem__, default=(0,))
    with checkpoint.part("final") as part:
        weights = solver(as_stored).weights(first * _STEP**level, "Fitting", part)
    tried = [(first * _STEP**level, recall) for (level,), recall in scores.items()]
    trials = pd.DataFrame(tried, columns=["alpha", "recall"], dtype=float)
    return EaseFit(weights, first * _STEP**level, n_neighbours, trials, popular_recall)


def _too_weak(alpha: float) -> DataError:
    return DataError(f"At alpha {alpha:g}, rounding makes the equations singular.\nRaise alpha.")


class _Exact:
    def __init__(self, engine: Engine, cut: Cut) -> None:
        self._engine, self._cut = engine, cut

    @cached_property
    def _gram(self) -> np.ndarray:
        blocks, n_columns = self._engine.along(Axis.ROWS, self._cut), self._engine.shape[1]
        needed = {"matrices": exact_bytes(n_columns, self._engine.budget.threads)}
        plan = Plan(f"exact, with {n_columns:,} columns", "inversion", needed)
        plan.begin(blocks, "Exact EASE", resident=False)
        return products.gram_matrices(blocks, None, None)[0]

    def weights(self, alpha: float, phase: str, checkpoint: Checkpoint) -> sp.csr_array:
        progress.report(phase, None, "inverting")
        P, size = self._gram.copy(), len(self._gram)
        P.flat[:: size + 1] += alpha
        # The transpose is in Fortran's order, so LAPACK works in place, on P's upper triangle.
        _, failed = scipy.linalg.lapack.dpotrf(P.T, lower=True, overwrite_a=True)
        if failed or scipy.linalg.lapack.dpotri(P.T, lower=True, overwrite_c=True)[1]:
            raise _too_weak(alpha)
        values = np.empty((size, size - 1), np.float32)
        indices, diagonal = np.empty(values.shape, np.int32), P.diagonal()
        for i in range(size):
            indices[i] = np.delete(np.arange(size), i)
            values[i] = -np.concatenate([P[:i, i], P[i, i + 1 :]]) / diagonal[indices[i]]
        indptr = np.arange(size + 1, dtype=np.int32) * (size - 1)
        return sp.csr_array((values.ravel(), indices.ravel(), indptr), (size, size))


class _OnNeighbours:
    def __init__(self, engine: Engine, cut: Cut, count: int, shrinkage: float) -> None:
        self._engine, self._cut, self._budget = engine, cut, engine.budget
        self._count, self._shrinkage, self._size = count, shrinkage, engine.shape[1]

    @cached_property
    def _prepared(self) -> tuple[Source, np.ndarray]:
        """G, and each column's neighbours in order, followed by −1."""
        budget, size, count = self._budget, self._size, self._count
        budget.hold(
            _BYTES_A_WEIGHT * size * count, f"EASE on {count:,} neighbours of {size:,} columns"
        )
        blocks = self._engine.along(Axis.ROWS, self._cut)
        budget.require(4 * equation_bytes(count) * budget.threads + 200 * size, "The regressions")
        for_rows = min(blocks.free_bytes // 3, _LARGEST_STEP)
        needed = {"weights": _BYTES_A_WEIGHT * size * count, "rows of the Gram matrix": for_rows}
        progress.explain(
            Plan(f"{count:,} neighbours of each column", "a small ridge for each", needed)
        )
        # `gathered` keeps up to a quarter of what is free.
        blocks.reserve(for_rows + blocks.free_bytes // 4, "The Gram matrix")
        squares, bounds = column_sums(blocks)
        scales, (scores, neighbours) = (squares + self._shrinkage) ** -0.5, empty_heaps(size, count)

        def rows() -> Iterator[Block]:
            first = 0
            for block in gram_rows(blocks, bounds, for_rows):
                offer_neighbours(*block.arrays, first, scales, scores[first:], neighbours[first:])
                first += block.height
                progress.report("Finding neighbours", first / size)
                yield block
            self._engine.release()

        gram, nbytes = gathered(rows(), budget, only_rows=True)
        budget.hold(nbytes, "The Gram matrix")
        neighbours.view(np.uint32).sort(axis=1)
        return gram, neighbours

    def weights(self, alpha: float, phase: str, checkpoint: Checkpoint) -> sp.csr_array:
        (gram, neighbours), budget, size = self._prepared, self._budget, self._size
        values = checkpoint.keep("weights", np.zeros, neighbours.shape, np.float32)
        done = checkpoint.keep("done", lambda: [0])
        lazy_gram = LazyBlocks(gram.lazy_blocks(Axis.ROWS, budget.block_bytes))
        at_once = min(budget.free, _LARGEST_STEP) // equation_bytes(self._count)
        at_once = max(at_once, budget.threads)
        while (first := done[0]) < size:
            progress.report(phase, first / size)
            run = slice(first, min(first + at_once, size))
            lists = _as_matrix(neighbours[run], values[run], size)
            engine = Engine(SparseSource(lists), budget)
            try:
                blocks = engine.along(Axis.ROWS, in_runs_of(at_once // budget.threads, 1))
                with blas_threads_at_most(1):
                    regress(blocks, first, lazy_gram, alpha, values[run])
            except np.linalg.LinAlgError:
                raise _too_weak(alpha) from None
            finally:
                engine.release()
            done[0] = run.stop
            checkpoint.offer()
        return _as_matrix(neighbours, values, size).T.tocsr()


def _as_matrix(neighbours: np.ndarray, values: np.ndarray, width: int) -> sp.csr_array:
    is_used = neighbours >= 0
    indptr = np.append(0, np.cumsum(is_used.sum(axis=1)))
    indptr = indptr.astype(np.int32) if indptr[-1] < 2**31 else indptr
    return sp.csr_array((values[is_used], neighbours[is_used], indptr), (len(values), width))
