"""Estimates of a method's passes and seconds, for the planner.

They need be right only to a small factor, as methods differ by far more wherever the choice
matters. The constants are for one core of a current server.
"""

import math
from typing import NamedTuple

import numpy as np

from bigridge.engine import vec
from bigridge.engine.plan import entry_bytes
from bigridge.fitting.linear.forms import Form
from bigridge.fitting.linear.systems import Systems
from bigridge.operators.products import is_dense_enough
from bigridge.operators.tiles import WIDEST

_TASK, _GRAPH, _REMOTE_GRAPH = 1e-4, 7e-4, 1.5e-2  # to schedule a pass
_ROW = 1.2e-8  # of a block, whose end the processor cannot foresee
# For each nonzero. A product takes longer as its vectors outgrow the cache.
_VECTOR_SIZES, _PRODUCT = (1e5, 1e6), (2e-9, 5e-9)
_PANEL, _SWEEP, _SELECTION = 8e-10, 1e-9, 4e-9
_DECODING, _REREADING = 9e-9, 2e-9  # from a store, and from a scratch file
_FURTHER_VECTOR = 0.2  # in a tile, over the first
# For each pair of nonzeros in a row, in a Gram matrix that fits the cache and in a large one.
_GRAM_SIZES, _PAIR = (500, 2000), (8e-10, 3.5e-9)
# For each entry of a vector or of a dense matrix, and for an operation of BLAS.
_CG_STEP, _SHIFTED_STEP, _TRIANGULAR_SOLVE, _MATRIX_COPIES = 1.5e-8, 1e-9, 5e-10, 1e-8
_FLOP = 2e-11

_LEAST_EIGENVALUE = 0.03  # of the light columns' Gram matrix, over its diagonal
_PRIMAL_ITERATIONS = 60  # with a preconditioner. They follow from correlations, which are unknown.
_NEWTON_STEPS = 7
_OUTLIERS = np.r_[0, 2 ** np.arange(14)]


class Cost(NamedTuple):
    seconds: float
    passes: float

    def __add__(self, other: "Cost") -> "Cost":  # type: ignore[override]
        return Cost(self.seconds + other.seconds, self.passes + other.passes)


def _in_tiles(counts: np.ndarray | int) -> np.ndarray:
    """The time of so many vectors in a kernel, over that of one."""
    tiles = np.ceil(counts / WIDEST)
    return tiles + _FURTHER_VECTOR * (counts - tiles)


class Costs:
    def __init__(self, form: Form, tol: float = 1e-6) -> None:
        design, self._blocks = form.problem.design, form.blocks
        self._form, self._digits = form, -math.log10(max(tol, 1e-16)) / 6
        stored_bytes = max(1, self._blocks.nnz * entry_bytes(design.engine.source.dtype))
        is_local = not self._blocks.is_remote
        self._streamed = is_local * max(0.0, 1 - self._blocks.free_bytes / stored_bytes)
        self._reading = self._streamed * self._blocks.nnz * _DECODING
        each = np.interp(form.size, _VECTOR_SIZES, _PRODUCT)
        self._product = float(self._blocks.nnz * each + self._blocks.height * _ROW)
        if self._blocks.are_dense:
            self._product, self._reading, self._streamed = self._blocks.nnz * _PANEL, 0.0, 0.0
        if form.is_held and form.is_primal:
            self._product, self._reading = self.gram_entries() * _SWEEP, 0.0

        squared_norms = design.columns.squared_norms
        self._leading = np.append(-np.sort(-squared_norms[design.columns.heavy]), 0.0)
        self._heavy_nnz = np.append(
            0, np.cumsum(design.columns.counts[design.columns.heavy], dtype=float)
        )
        # The typical diagonal of G, once the first h columns are taken out of it.
        if form.is_primal:
            sample = vec.whole(squared_norms[:: 1 + form.size // 10_000])
            shortest = np.quantile(sample[sample > 0], 0.05) if sample.any() else 0.0
            self._diagonals = np.full(self._leading.size, shortest * (not design.is_wide))
        else:
            light = squared_norms.sum() - np.cumsum(self._leading) + self._leading
            self._diagonals = np.maximum(light, 0) / form.problem.weights.n_weighted

    def gram_entries(self, share: float = 1.0) -> int:
        """About the most nonzeros of G over a share of the rows.

        A column meets the full columns once, and of the others only those that share a row with it.
        """
        design, size = self._form.problem.design, self._form.size
        if not self._form.is_primal:
            return size**2
        counts = design.columns.counts
        is_full = counts > design.n_rows / 2
        others = counts.sum(where=~is_full, dtype=float) / design.n_rows
        met = np.minimum(share * counts * others + is_full.sum(), size)
        return int(np.where(is_full, size, met).sum())

    def heavy_nnz(self, n_heavy: int) -> int:
        return int(self._heavy_nnz[n_heavy])

    def iterations(self, alphas: np.ndarray, n_heavy: int = 0) -> np.ndarray:
        """Sparse columns are nearly orthogonal, so their squared norms stand in for the spectrum.

        Six digits take about 6√κ iterations. Each large eigenvalue that κ leaves out adds a quarter
        to that, as rounding keeps bringing it back. On text this is right to a factor of about 1.5.
        """
        largest = 1.5 * self._leading[np.minimum(n_heavy + _OUTLIERS, self._leading.size - 1)]
        diagonal, alphas = self._diagonals[n_heavy], alphas[:, None]
        least = np.maximum(alphas + _LEAST_EIGENVALUE * diagonal, 1e-16 * largest[0] + 1e-300)
        conditions = (alphas + diagonal + largest) / least
        return 6 * self._digits * np.min((1 + _OUTLIERS / 4) * np.sqrt(conditions), axis=1)

    def _run(self, seconds: np.ndarray | float) -> np.ndarray:
        """From one core's time for a pass to the time that it takes."""
        if self._blocks.is_remote:
            return np.asarray(_REMOTE_GRAPH + seconds / self._blocks.threads)
        return np.minimum(_TASK + seconds, _GRAPH + seconds / self._blocks.threads)

    def one_pass(self, counts: np.ndarray | int) -> np.ndarray:
        """The seconds of a product with so many vectors, and of a step's work on them."""
        product = self._run(self._product * _in_tiles(counts) + self._reading)
        return product + counts * self._form.size * _CG_STEP

    def _gram(self, nnz: float, n_rows: int, size: int) -> float:
        """Rows vary in length, so they have about half as many pairs again as even ones would."""
        if is_dense_enough(nnz, n_rows, size):
            return float(self._run(n_rows * size**2 * _FLOP + nnz * _SELECTION))
        pairs, each = 0.75 * nnz**2 / n_rows, float(np.interp(size, _GRAM_SIZES, _PAIR))
        return float(self._run(pairs * each))

    @property
    def _whole_gram(self) -> float:
        return self._gram(self._blocks.nnz, self._blocks.height, self._blocks.width)

    def _factorisations(self, size: int, count: int) -> float:
        return count * (size**3 / 3 * _FLOP + size**2 * _MATRIX_COPIES)

    def set_up(self, systems: Systems, n_heavy: int) -> float:
        """The seconds to build the preconditioners."""
        if n_heavy == 0:
            return 0.0
        count, n_rows = len(set(systems.preconditioners())), self._form.problem.design.n_rows
        grams = systems.n_folds if self._form.is_primal else count
        selecting = self._run(self._blocks.nnz * _SELECTION + self._reading)
        gram = grams * self._gram(self.heavy_nnz(n_heavy), n_rows, n_heavy)
        reading = 0.0 if self._form.is_held and self._form.is_primal else float(selecting) + gram
        return reading + self._factorisations(n_heavy, count)

    def overhead(self, systems: Systems, n_heavy: int) -> float:
        """The seconds that the primal's block adds to a typical solve."""
        solves = _PRIMAL_ITERATIONS * len(systems) * n_heavy**2 * _TRIANGULAR_SOLVE
        return self.set_up(systems, n_heavy) + solves

    def cg(self, systems: Systems, n_heavy: int) -> Cost:
        iterations = -np.sort(-self.iterations(systems.alpha, n_heavy))
        if self._form.is_primal:
            iterations = np.minimum(iterations, _PRIMAL_ITERATIONS)
        # Systems drop out as they finish. The first and the last pass carry all of them.
        counts, steps = 1 + np.arange(len(systems)), -np.diff(iterations, append=0)
        seconds = self.one_pass(counts) + counts * n_heavy**2 * _TRIANGULAR_SOLVE
        if n_heavy and not self._form.is_primal:
            seconds += 2 * self._sweep(counts, n_heavy)
        total = steps @ seconds + 2 * self.one_pass(len(systems)) + self.set_up(systems, n_heavy)
        return Cost(float(total), iterations[0] + 2 + (n_heavy > 0))

    def _sweep(self, counts: np.ndarray | int, n_heavy: int) -> np.ndarray:
        nnz, n_rows = self.heavy_nnz(n_heavy), self._form.problem.design.n_rows
        sweep = (nnz * _SWEEP + n_rows * _ROW) * _in_tiles(counts)
        return self._run(sweep + nnz * _REREADING * (self._streamed > 0))

    def newton_set_up(self, n_systems: int, n_scores: int, n_heavy: int) -> float:
        """The seconds to build one Newton step's preconditioners."""
        if n_heavy == 0:
            return 0.0
        gram = self._gram(self.heavy_nnz(n_heavy), self._form.problem.design.n_rows, n_heavy)
        grams = math.comb(n_scores + 1, 2) * (gram + float(self._sweep(1, n_heavy)))
        return n_systems * (grams + self._factorisations(n_scores * n_heavy, 1))

    def newton_in_dual(self, n_systems: int, n_scores: int, n_heavy: int, alpha: float) -> Cost:
        """For a loss whose curvature is 1. Restarts take about half as many iterations again."""
        count = n_systems * n_scores
        [iterations] = 1.5 * self.iterations(np.array([alpha]), n_heavy)
        seconds = self.one_pass(count) + n_systems * (n_scores * n_heavy) ** 2 * _TRIANGULAR_SOLVE
        seconds += 2 * self._sweep(count, n_heavy) * (n_heavy > 0)
        copying = self._run(self._blocks.nnz * _SELECTION + self._reading) * (n_heavy > 0)
        set_ups = _NEWTON_STEPS * self.newton_set_up(n_systems, n_scores, n_heavy)
        return Cost(float(iterations * seconds + set_ups + copying), iterations)

    def shifted_cg(self, systems: Systems) -> Cost:
        iterations, n_rhs = self.iterations(systems.alpha), len(systems.distinct_rhs()[0])
        updates = iterations.sum() * self._form.size * _SHIFTED_STEP
        total = iterations.max() * self.one_pass(n_rhs) + updates + self.one_pass(len(systems))
        return Cost(float(total), iterations.max() + 1)

    def direct(self, systems: Systems) -> float:
        n_folds, n_alphas = systems.n_folds, np.unique(systems.alpha).size
        grams = (n_folds if self._form.is_primal else 1) * self._whole_gram
        factorising = self._factorisations(self._form.size, n_folds * n_alphas)
        return factorising if self._form.is_held else grams + factorising

    def decomposing_is_cheap(self) -> bool:
        """Whether all eigenvectors, and leverages from them, cost less than five folds would."""
        size = self._form.size
        decomposing = self._factorisations(size, 1) + 20 * size**3 * _FLOP
        if not self._form.is_primal:
            decomposing += self._whole_gram
        elif not self._form.is_held:  # The primal's leverages cost as much as three more.
            decomposing += 4 * self._whole_gram
        return bool(decomposing < 300 * self.one_pass(5 * len(self._form.problem.y)))
