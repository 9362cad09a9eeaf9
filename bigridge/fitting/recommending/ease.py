"""EASE (Steck 2019): with a zero diagonal in B, minimise ‖W^½(X − XB)‖² + α‖D^½B‖².

W weights a row of n entries by n^−ρ, and D scales the penalty of a column of n entries by n^ν.
Let G = XᵀWX.

Exact: with P = (G + αD)⁻¹, Bᵢⱼ = −Pᵢⱼ/Pⱼⱼ. Cost: one pass; p³ operations for each penalty.
On neighbours: column j is regressed only on the K columns i of largest Gᵢⱼ/√(Gᵢᵢ + αDᵢᵢ). G is kept
sparse, on disk if need be, and each task reads it once for as many regressions as its memory holds.
A regression takes K³ operations, so the search uses fewer neighbours than the final fit.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import cached_property, partial

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from bigridge.core import progress
from bigridge.core.blas import blas_threads_at_most
from bigridge.core.block import Axis, Block
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.engine import Engine
from bigridge.engine.passes import LazyBlocks
from bigridge.engine.sources import Cut, Source, SparseSource, as_stored, in_runs_of, rewritten
from bigridge.engine.temporary import gathered
from bigridge.fitting.plan import Plan
from bigridge.fitting.recommending.clicks import WORTH_A_STEP, Tuned, ladders_of_worth
from bigridge.fitting.recommending.ranking import by_weights
from bigridge.fitting.recommending.sample import CUTOFF, Sample
from bigridge.fitting.recommending.search import Choice, Ladder, Trial, best_of, climb, first_choice
from bigridge.fitting.recommending.weighting import scaled, shares
from bigridge.operators import products
from bigridge.operators.columns import column_counts
from bigridge.operators.cooccurrence import (
    choose_neighbours,
    column_sums,
    equation_bytes,
    gram_rows,
    lower_triangle,
    regress,
)

DEFAULT_NEIGHBOURS = 200
LARGEST_EXACT = 46_340  # columns, so that B's indptr is 32-bit
LARGEST_EXACT_SEARCH = 2_000  # columns, up to which a trial's inversion takes under a second
_NEIGHBOURS_IN_A_TRIAL = 50
_FIRST_PENALTY = 20  # times a weighted entry's mean square and the root of a column's mean count
_ROW_POWERS = Ladder((0.0, 0.25, 0.5, 0.75, 1.0), 2)
_COLUMN_POWERS = Ladder((0.0, 0.3, 0.6, 0.9), 2)
_MOST_TRIALS = 20
_BYTES_A_WEIGHT = 24  # its column and value, and their copies as B is transposed
_LARGEST_STEP = 2**29  # bytes. More would gain little, and might not fit on a worker.


def exact_bytes(n_columns: int, threads: int) -> int:
    """The Gram matrix, its inverse and B, or each thread's sum of the first."""
    return 8 * n_columns**2 * max(3, threads + 1)


def require_for_neighbours(size: int, count: int, budget: MemoryBudget) -> None:
    regressions = 4 * equation_bytes(count) * budget.threads + 200 * size
    purpose = f"EASE on {count:,} neighbours of {size:,} columns"
    budget.require(_BYTES_A_WEIGHT * size * count + regressions, purpose)


def fit_ease(
    engine: Engine, clicks: Source, choice: Choice, n_neighbours: int | None, checkpoint: Checkpoint
) -> sp.csr_array:
    """`clicks` are weighted by their counts and ages already. `n_neighbours` is None for all."""
    with engine.reading(clicks), checkpoint.part("final") as part:
        degrees = np.ones(engine.shape[1])
        if choice["column_power"]:
            degrees = part.keep("degrees", lambda: column_counts(engine.along(Axis.ROWS)))
        penalties = _penalties(choice, degrees)
        solver = _solver(engine, choice["row_power"], n_neighbours, penalties)
        return solver.weights(penalties, "Fitting", part)


def search_ease(
    n_neighbours: int | None,
    engine: Engine,
    sample: Sample,
    request: Choice,
    checkpoint: Checkpoint,
) -> Tuned:
    if n_neighbours is not None or engine.shape[1] > LARGEST_EXACT_SEARCH:
        n_neighbours = min(n_neighbours or _NEIGHBOURS_IN_A_TRIAL, _NEIGHBOURS_IN_A_TRIAL)
    # The first two share a Gram matrix, and each step of the others takes a new one.
    ladders = {
        "alpha": Ladder.of_powers(2.0),
        "column_power": _COLUMN_POWERS.unless(request["column_power"]),
        **ladders_of_worth(sample, request),
        "row_power": _ROW_POWERS.unless(request["row_power"]),
    }
    with closing(_Trying(engine, sample, n_neighbours)) as trying:
        if not sample.can_validate:
            return Tuned(trying.resolved(first_choice(ladders)), [])
        trials = climb(
            trying.attempt, ladders, checkpoint, most_trials=_MOST_TRIALS, worth_a_step=WORTH_A_STEP
        )
    return Tuned(best_of(trials).settings, trials)


class _Trying:
    """Fits to a sample, which keep the last Gram matrix. Settings are stated for all the rows."""

    def __init__(self, engine: Engine, sample: Sample, n_neighbours: int | None) -> None:
        self._engine, self._sample, self._n_neighbours = engine, sample, n_neighbours
        self._weighting: tuple[object, ...] = ()
        self._holding = ExitStack()

    def resolved(self, choice: Choice) -> Choice:
        """α is so far a multiple of the first guess."""
        clicks = self._sample.weighted(choice["counts"], choice["half_life"])
        values = scaled(choice["row_power"] / 2, None, clicks).values
        if not values.any():
            return choice
        mean_square, degree = np.square(values, dtype=float).mean(), self._sample.degrees.mean()
        first = _FIRST_PENALTY * mean_square * degree ** (0.5 - choice["column_power"])
        return choice | {"alpha": float(choice["alpha"] * first)}

    def attempt(self, choice: Choice, number: int, checkpoint: Checkpoint) -> Trial:
        sample, engine = self._sample, self._engine
        clicks = sample.weighted(choice["counts"], choice["half_life"])
        weighting = choice["counts"], choice["half_life"], choice["row_power"]
        if weighting != self._weighting:
            self.close()
            self._holding.enter_context(engine.reading(SparseSource(clicks.to_scipy())))
            # The neighbours must not depend on which trial came first, as a job may be resumed.
            first = self.resolved(choice | {"alpha": 1.0, "column_power": 0.5})
            shrinkage = self._penalties(first)
            self._solver = _solver(engine, choice["row_power"], self._n_neighbours, shrinkage)
            self._weighting = weighting
        choice, phase = self.resolved(choice), f"Choosing the settings, trial {number}"
        B = self._solver.weights(self._penalties(choice), phase, checkpoint)
        popular = np.argsort(-sample.degrees, kind="stable")
        ranked = by_weights(sample.history(clicks), B, popular, CUTOFF, engine.budget)
        return Trial(choice, *sample.recall(ranked))

    def _penalties(self, choice: Choice) -> np.ndarray:
        """The best penalty grows about as the root of the number of rows."""
        return _penalties(choice, self._sample.degrees) * math.sqrt(self._sample.fraction)

    def close(self) -> None:
        self.__dict__.pop("_solver", None)
        self._holding.close()


def _penalties(choice: Choice, degrees: np.ndarray) -> np.ndarray:
    return choice["alpha"] / shares(degrees, choice["column_power"])


def _solver(
    engine: Engine, row_power: float, n_neighbours: int | None, shrinkage: np.ndarray
) -> "_Exact | _OnNeighbours":
    cut = rewritten(partial(scaled, row_power / 2, None)) if row_power else as_stored
    if n_neighbours is None:
        return _Exact(engine, cut)
    return _OnNeighbours(engine, cut, n_neighbours, shrinkage)


def _too_weak() -> DataError:
    return DataError("At so small an alpha, rounding makes the equations singular.\nRaise alpha.")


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

    def weights(self, penalties: np.ndarray, phase: str, checkpoint: Checkpoint) -> sp.csr_array:
        progress.report(phase, None, "inverting")
        P, size = self._gram.copy(), len(self._gram)
        P.flat[:: size + 1] += penalties
        # The transpose is in Fortran's order, so LAPACK works in place, on P's upper triangle.
        _, failed = scipy.linalg.lapack.dpotrf(P.T, lower=True, overwrite_a=True)
        if failed or scipy.linalg.lapack.dpotri(P.T, lower=True, overwrite_c=True)[1]:
            raise _too_weak()
        values = np.empty((size, size - 1), np.float32)
        indices, diagonal = np.empty(values.shape, np.int32), P.diagonal()
        for i in range(size):
            indices[i] = np.delete(np.arange(size), i)
            values[i] = -np.concatenate([P[:i, i], P[i, i + 1 :]]) / diagonal[indices[i]]
        indptr = np.arange(size + 1, dtype=np.int32) * (size - 1)
        return sp.csr_array((values.ravel(), indices.ravel(), indptr), (size, size))


class _OnNeighbours:
    def __init__(self, engine: Engine, cut: Cut, count: int, shrinkage: np.ndarray) -> None:
        self._engine, self._cut, self._budget = engine, cut, engine.budget
        self._count, self._shrinkage, self._size = count, shrinkage, engine.shape[1]

    @cached_property
    def _prepared(self) -> tuple[Source, np.ndarray]:
        """G's lower triangle, and each column's neighbours in order, followed by −1."""
        budget, size, count = self._budget, self._size, self._count
        require_for_neighbours(size, count, budget)
        budget.hold(_BYTES_A_WEIGHT * size * count, "The weights")
        blocks = self._engine.along(Axis.ROWS, self._cut)
        for_rows = min(blocks.free_bytes // 3, _LARGEST_STEP)
        needed = {"weights": _BYTES_A_WEIGHT * size * count, "rows of the Gram matrix": for_rows}
        progress.explain(
            Plan(f"{count:,} neighbours of each column", "a small ridge for each", needed)
        )
        # `gathered` keeps up to a quarter of what is free.
        blocks.reserve(for_rows + blocks.free_bytes // 4, "The Gram matrix")
        squares, bounds = column_sums(blocks)
        scales, neighbours = (squares + self._shrinkage) ** -0.5, np.empty((size, count), np.int32)

        def rows() -> Iterator[Block]:
            first = 0
            for block in gram_rows(blocks, bounds, for_rows):
                choose_neighbours(block, first, scales, neighbours[first:])
                yield lower_triangle(block, first)
                first += block.height
                progress.report("Finding neighbours", first / size)
            self._engine.release()

        gram, nbytes = gathered(rows(), budget, only_rows=True)
        budget.hold(nbytes, "The Gram matrix")
        return gram, neighbours

    def weights(self, penalties: np.ndarray, phase: str, checkpoint: Checkpoint) -> sp.csr_array:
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
                    regress(blocks, first, lazy_gram, penalties, values[run])
            except np.linalg.LinAlgError:
                raise _too_weak() from None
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
