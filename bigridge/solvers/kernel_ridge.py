"""Kernel ridge by preconditioned conjugate gradients, without ever holding the kernel matrix.

Exact: n²/2 kernel values an iteration, preconditioned by as large a randomly pivoted Cholesky
factor as pays and fits.
Nyström: the fit is confined to the span of m centres, at n·m kernel values an iteration, as in
FALKON (Rudi, Carratino and Rosasco 2017). Its preconditioner comes from a sketch of all rows, and
so stays good at small penalties (Díaz, Epperly, Frangella, Tropp and Webber 2023).
"""

from bisect import bisect_right
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg

from bigridge.core import progress
from bigridge.core.block import Block
from bigridge.core.checkpoint import record, remembered, safe_point
from bigridge.core.memory import MemoryBudget
from bigridge.operators.kernel_centres import SKETCH_TILES, CentreColumns
from bigridge.operators.kernel_matrix import KernelMatrix
from bigridge.operators.kernel_systems import ExactSystem, Features, NystromSystem, RowDesign
from bigridge.operators.kernel_tiles import tile_rows
from bigridge.operators.problem import Lanes, Problem
from bigridge.solvers import cg, pivoted_cholesky
from bigridge.solvers.accuracy import EPSILON, Accuracy
from bigridge.solvers.loop import Allowance
from bigridge.solvers.refinement import refine
from bigridge.solvers.ridge import DEFAULT_MAX_ITER, Settings

_VECTORS_PER_LANE = cg.VECTORS_PER_LANE + 6
# A factor of rank 16√n costs about as much as twenty passes.
_RANK_PER_ROOT_OF_ROWS = 16
# A centre is dropped if its squared sine to the span of the others is less: that is rounding.
_LEAST_INDEPENDENCE = 1e-11
_SKETCH_ROWS_PER_CENTRE = 16


@record
class KernelFit(NamedTuple):
    """Each target's fit is its intercept plus Σ coefficient·k(x, row)."""

    coefficients: np.ndarray  # (targets, rows) or (targets, centres)
    intercepts: np.ndarray
    error: float
    iterations: int


@record
class Centres(NamedTuple):
    rows: np.ndarray  # rising positions in the training data
    entries: tuple[np.ndarray, np.ndarray, np.ndarray]  # the arrays of their block


class KernelSolver:
    def __init__(
        self,
        matrix: KernelMatrix,
        design: RowDesign,
        y: np.ndarray,
        alphas: np.ndarray,
        settings: Settings,
    ) -> None:
        self._matrix, self._design, self._settings = matrix, design, settings
        self._problem, self._lanes = Problem(design, y), Lanes.every(alphas[None], 1)
        self._blocks, self._seed = matrix.blocks, settings.subspace.seed

    def exact(self) -> KernelFit:
        matrix, design, n = self._matrix, self._design, self._matrix.size
        ranks = range(1, min(n, int(_RANK_PER_ROOT_OF_ROWS * n**0.5)) + 1)
        rank = max(1, bisect_right(ranks, self._blocks.free_bytes, key=self._exact_bytes))
        self._blocks.reserve(self._exact_bytes(rank), "Exact kernel ridge")
        # Once the trace that it leaves out is α, the condition number is about 2.
        enough = self._lanes.alpha.min()
        low_rank = remembered(
            "preconditioner",
            partial(pivoted_cholesky.approximate, matrix, design, rank, enough, self._seed),
        )
        if len(low_rank.factor) > rank:  # from a checkpoint that was made with more memory
            self._blocks.reserve(self._exact_bytes(len(low_rank.factor)), "Resuming")
        fit = self._solve(ExactSystem(self._problem, design, matrix, low_rank))

        # A residual cannot show what rounding has taken from the kernel's values themselves.
        trace = design.row_weights @ matrix.diagonal
        lost = EPSILON * np.sqrt(trace * (fit.coefficients**2 @ matrix.diagonal))
        norms = self._problem.norms[0]
        return fit._replace(error=np.max(lost[norms > 0] / norms[norms > 0], initial=fit.error))

    def _exact_bytes(self, rank: int) -> int:
        matrix, blocks, drawn = self._matrix, self._blocks, pivoted_cholesky.round_size(rank)
        building = blocks.collect_bytes(drawn) + matrix.picked_bytes(matrix.longest_rows(drawn))
        building += 8 * (5 * matrix.size + 3 * rank * (rank + pivoted_cholesky.STRIP))
        solving = 8 * matrix.size * len(self._lanes) * (_VECTORS_PER_LANE + blocks.sums_held)
        return 8 * rank * matrix.size + max(building, solving) + matrix.task_bytes()

    def on_centres(self, count: int) -> tuple[Centres, KernelFit]:
        """The fit in the span of `count` rows, drawn evenly from those that have weight."""
        candidates = np.flatnonzero(self._design.row_weights)
        rng = np.random.default_rng(self._seed)
        rows = np.sort(rng.choice(candidates, min(count, candidates.size), replace=False))
        del candidates
        self._blocks.reserve(self._nystrom_bytes(rows), f"A fit on {rows.size:,} centres")
        centres, features = remembered("features", partial(self._features, rows, rng))
        safe_point()
        columns = CentreColumns(self._matrix, centres.entries, self._design.row_weights)
        return centres, self._solve(NystromSystem(self._problem, columns, features))

    def _nystrom_bytes(self, rows: np.ndarray) -> int:
        matrix, m, lanes = self._matrix, rows.size, len(self._lanes)
        squares = max(5, self._blocks.sums_held + 1) * m**2
        sketches = matrix.local_tasks * _sketch_values(m)
        vectors = (3 + 2 * lanes) * matrix.size + lanes * m * _VECTORS_PER_LANE
        return 8 * (squares + sketches + vectors) + matrix.picked_bytes(rows) + matrix.task_bytes(m)

    def _features(self, rows: np.ndarray, rng: np.random.Generator) -> tuple[Centres, Features]:
        design = self._design
        centres, transform = remembered("centres", partial(self._independent_centres, rows))
        columns = CentreColumns(self._matrix, centres.entries, design.row_weights)
        means = np.zeros(columns.count)
        if design.fit_intercept:
            means = remembered("means", columns.means)
        progress.report("Preconditioning", None, f"{columns.count:,} centres")
        safe_point()

        # With random signs, sums of rows have the Gram matrix of the rows on average.
        multipliers = design.roots * rng.choice(np.array([-1, 1], np.int8), design.n_rows)
        merged = -(-design.n_rows // (_SKETCH_ROWS_PER_CENTRE * columns.count))
        gram = columns.sketched_gram(transform, means, multipliers, merged)
        squares, vectors = scipy.linalg.eigh(gram.T, lower=False, overwrite_a=True)
        del gram
        return centres, Features(vectors.T @ transform, means, np.maximum(squares, 0))

    def _independent_centres(self, rows: np.ndarray) -> tuple[Centres, np.ndarray]:
        """The rows that add to the span, and T such that T K Tᵀ = I between them."""
        progress.report("Choosing centres", None)
        function, block = self._matrix.function, self._matrix.pick(rows)
        panel, lengths = function.panel(block), np.sqrt(self._matrix.diagonal[rows])
        lengths[lengths == 0] = 1
        cosines = function.tile(panel, panel) / lengths / lengths[:, None]
        kept, transform = pivoted_cholesky.whiten(cosines, _LEAST_INDEPENDENCE)
        del cosines
        if kept.size == 0:  # every centre is the zero function
            kept, transform = np.zeros(1, np.intp), np.zeros((1, 1))
        transform /= lengths[kept]
        order = np.argsort(kept)
        entries = Block.from_scipy(block.to_scipy()[kept[order]]).arrays
        return Centres(rows[kept[order]], entries), np.ascontiguousarray(transform[:, order])

    def _solve(self, system: ExactSystem | NystromSystem) -> KernelFit:
        settings, limit = self._settings, self._settings.max_iter or DEFAULT_MAX_ITER
        allowance = remembered("allowance", lambda: Allowance(settings.phase, limit, settings.tol))
        accuracy = Accuracy(system, settings.tol)
        found = refine(system, self._lanes, None, cg.correct_by_cg, accuracy, allowance)
        return KernelFit(
            system.dual_coefficients(found.vectors),
            self._problem.target_means + found.coordinates,
            float(found.errors.max()),
            allowance.used,
        )


def threads_for_centres(count: int, budget: MemoryBudget) -> int:
    """Each thread has a sketch and a square matrix. Together they take a third of the room."""
    thread_bytes = 8 * (count**2 + _sketch_values(count))
    return max(1, min(budget.threads, budget.free // (3 * thread_bytes)))


def _sketch_values(count: int) -> int:
    """A task's sketch, its features, and the last one's."""
    return 3 * SKETCH_TILES * tile_rows(count) * count
