"""Kernel ridge on m centres: plain ridge on features Φ, at n·m kernel values an iteration.

The fit is confined to the span of the centres, as in FALKON (Rudi, Carratino and Rosasco 2017). Its
preconditioner comes from a sketch of all rows, and so stays good at small penalties (Díaz, Epperly,
Frangella, Tropp and Webber 2023).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg

from bigridge.core import progress
from bigridge.core.block import Block
from bigridge.core.checkpoint import Work
from bigridge.core.memory import MemoryBudget
from bigridge.fitting.iteration import Settings
from bigridge.fitting.kernel import workspace
from bigridge.fitting.kernel.solver import Centres, KernelSolver
from bigridge.fitting.linear.forms import Evaluation, LeastSquares
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.systems import Systems
from bigridge.fitting.plan import CG, Plan
from bigridge.linalg.pivoted_cholesky import whiten
from bigridge.linalg.vectors import dots
from bigridge.operators.kernel_centres import CentreColumns
from bigridge.operators.kernel_matrix import KernelMatrix

# A centre is dropped if its squared sine to the span of the others is less: that is rounding.
_LEAST_INDEPENDENCE = 1e-11
_SKETCH_ROWS_PER_CENTRE = 16


class Features(NamedTuple):
    """Φ = (C − means)Tᵀ, where C is the kernel between the rows and the centres.

    The features are orthonormal functions under the penalty. Once they are rotated, they are also
    nearly orthogonal over the rows.
    """

    centres: Centres
    T: np.ndarray
    means: np.ndarray  # of C's columns in each fold, or zeros without an intercept
    squares: np.ndarray  # about the diagonal of ΦᵀWΦ, once they are rotated


@dataclass
class Span:
    """The features, as far as they have been built. All folds have the same centres."""

    features: Features | None = None
    is_rotated: bool = False


class _Nystrom(LeastSquares):
    """(ΦᵀWΦ + αI)β = ΦᵀW y. The centres' coefficients are Tᵀβ."""

    is_primal = True

    def __init__(self, problem: Problem, columns: CentreColumns, features: Features) -> None:
        super().__init__(problem, len(features.T))
        self._columns, self._features = columns, features

    def times(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        _, T, means, _ = self._features
        return -self._columns.misfits(vectors @ T, means[folds], folds)[0] @ T.T

    def evaluate(self, x: np.ndarray | None, systems: Systems) -> Evaluation:
        (_, T, means, _), problem, folds = self._features, self.problem, systems.fold
        x = np.zeros((len(systems), self.size)) if x is None else x
        coordinates = problem.y_coordinates[folds, systems.target]
        y_means = coordinates @ problem.design.unpenalised.to_coefficients[:, 0]
        gradients, losses = self._columns.misfits(
            x @ T, means[folds], folds, problem.sliced_y, systems.target, y_means
        )
        residuals = gradients @ T.T - systems.alpha[:, None] * x
        return Evaluation(residuals, coordinates, np.zeros(len(x)), losses)

    def diagonal(self, alpha: float, fold: int = 0) -> np.ndarray:
        return self._features.squares + alpha


def threads_for_centres(count: int, budget: MemoryBudget) -> int:
    """Each thread has a sketch and a square matrix. Together they take a third of the memory."""
    thread_bytes = 8 * count**2 + workspace.sketch(count)
    return max(1, min(budget.threads, budget.free // (3 * thread_bytes)))


class NystromSolver(KernelSolver):
    """For the fit in the span of `count` rows, drawn evenly from those that have weight."""

    def __init__(
        self, matrix: KernelMatrix, problem: Problem, settings: Settings, count: int, state: Span
    ) -> None:
        super().__init__(matrix, problem, settings)
        self._state, self._rng = state, np.random.default_rng(settings.seed)
        candidates = np.flatnonzero(problem.weights.of())
        self._rows = np.sort(self._rng.choice(candidates, min(count, candidates.size), False))
        self.purpose = f"A fit on {self._rows.size:,} centres"
        totals = [problem.weights.of(fold).sum() for fold in range(problem.weights.n_folds)]
        self._shares = np.divide(totals, totals[0])

    @property
    def _features(self) -> Features:
        assert self._state.features is not None
        return self._state.features

    @property
    def centres(self) -> Centres:
        return self._features.centres

    def _plan_for(self, count: int) -> Plan:
        needed = dict(workspace.nystrom(self.matrix, self.problem, count, self._rows))
        return Plan(f"primal, on {self._rows.size:,} centres", CG, needed, "a sketch of all rows")

    def _prepare(self, alpha: float) -> Work[LeastSquares]:
        state = self._state
        if state.features is None:
            state.features = self._unrotated()
            yield
        columns = CentreColumns(self.matrix, self.centres.entries, self.problem.weights)
        if not state.is_rotated:
            state.features, state.is_rotated = self._rotated(columns), True
            yield
        return _Nystrom(self.problem, columns, self._features)

    def _unrotated(self) -> Features:
        centres, T = _independent_centres(self.matrix, self._rows)
        means = np.zeros((self._shares.size, centres.rows.size))
        if self.problem.design.fit_intercept:
            means = CentreColumns(self.matrix, centres.entries, self.problem.weights).means()
        return Features(centres, T, means, np.empty(0))

    def _rotated(self, columns: CentreColumns) -> Features:
        """With random signs, sums of rows have the Gram matrix of the rows on average."""
        progress.report("Preconditioning", None, f"{columns.count:,} centres")
        (centres, T, means, _), size = self._features, self.matrix.size
        multipliers = np.sqrt(self.problem.weights.of())
        multipliers *= self._rng.choice(np.array([-1, 1], np.int8), size)
        merged = -(-size // (_SKETCH_ROWS_PER_CENTRE * columns.count))
        gram = columns.sketched_gram(T, means[0], multipliers, merged)
        squares, vectors = scipy.linalg.eigh(gram.T, lower=False, overwrite_a=True)
        del gram
        return Features(centres, vectors.T @ T, means, np.maximum(squares, 0))

    def _precondition(self, residuals: np.ndarray, systems: Systems) -> np.ndarray:
        squares = self._shares[systems.fold, None] * self._features.squares
        return residuals / (squares + systems.alpha[:, None])

    def _expanded(self, x: np.ndarray, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        coefficients = x @ self._features.T
        return coefficients, -dots(coefficients, self._features.means[folds])


def _independent_centres(matrix: KernelMatrix, rows: np.ndarray) -> tuple[Centres, np.ndarray]:
    """The rows that add to the span, and T such that T K Tᵀ = I between them."""
    progress.report("Choosing centres", None)
    function, block = matrix.function, matrix.pick(rows)
    panel, lengths = function.panel(block), np.sqrt(matrix.diagonal[rows])
    lengths[lengths == 0] = 1
    cosines = function.tile(panel, panel) / lengths / lengths[:, None]
    kept, T = whiten(cosines, _LEAST_INDEPENDENCE)
    del cosines
    if kept.size == 0:  # every centre is the zero function
        kept, T = np.zeros(1, np.intp), np.zeros((1, 1))
    T /= lengths[kept]
    order = np.argsort(kept)
    entries = Block.from_scipy(block.to_scipy()[kept[order]]).arrays
    return Centres(rows[kept[order]], entries), np.ascontiguousarray(T[:, order])
