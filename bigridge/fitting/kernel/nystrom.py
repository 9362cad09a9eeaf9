"""Kernel ridge on m centres: plain ridge on features Φ, at n·m kernel values an iteration.

The fit is confined to the span of the centres, as in FALKON (Rudi, Carratino and Rosasco 2017). Its
preconditioner comes from a sketch of all rows, and so stays good at small penalties (Díaz, Epperly,
Frangella, Tropp and Webber 2023).
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from bigridge.core import progress
from bigridge.core.block import Block
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.memory import MemoryBudget
from bigridge.fitting.iteration import Settings
from bigridge.fitting.kernel import workspace
from bigridge.fitting.kernel.exact import KernelFit, solve
from bigridge.fitting.linear.forms import Evaluation, LeastSquares
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.systems import Systems
from bigridge.fitting.plan import CG, Plan
from bigridge.linalg.pivoted_cholesky import whiten
from bigridge.operators.kernel_centres import CentreColumns
from bigridge.operators.kernel_matrix import KernelMatrix

# A centre is dropped if its squared sine to the span of the others is less: that is rounding.
_LEAST_INDEPENDENCE = 1e-11
_SKETCH_ROWS_PER_CENTRE = 16


class Centres(NamedTuple):
    rows: np.ndarray  # rising positions in the training data
    entries: tuple[np.ndarray, np.ndarray, np.ndarray]  # the arrays of their block


class Features(NamedTuple):
    """Φ = (C − means)Tᵀ, where C is the kernel between the rows and the centres.

    The features are orthonormal functions under the penalty, and nearly orthogonal over the rows.
    """

    T: np.ndarray
    means: np.ndarray  # of C's columns, or zeros without an intercept
    squares: np.ndarray  # about the diagonal of ΦᵀWΦ


class _Nystrom(LeastSquares):
    """(ΦᵀWΦ + αI)β = ΦᵀW y. The centres' coefficients are Tᵀβ."""

    is_primal = True

    def __init__(self, problem: Problem, columns: CentreColumns, features: Features) -> None:
        super().__init__(problem, len(features.T))
        self._columns, self._features = columns, features

    def _gradients(self, vectors: np.ndarray, y: np.ndarray | None) -> np.ndarray:
        """ΦᵀW(y − Φv), where None is zero."""
        T, means, _ = self._features
        return self._columns.times_misfits(vectors @ T, means, y) @ T.T

    def times(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        return -self._gradients(vectors, None)

    def evaluate(self, x: np.ndarray | None, systems: Systems) -> Evaluation:
        """Only residuals are of use here."""
        x = np.zeros((len(systems), self.size)) if x is None else x
        residuals = self._gradients(x, self.problem.y[systems.target]) - systems.alpha[:, None] * x
        coordinates = np.zeros((len(x), len(self.problem.weights.F)))
        return Evaluation(residuals, coordinates, np.zeros(len(x)), np.zeros(len(x)))

    def diagonal(self, alpha: float, fold: int = 0) -> np.ndarray:
        return self._features.squares + alpha


def threads_for_centres(count: int, budget: MemoryBudget) -> int:
    """Each thread has a sketch and a square matrix. Together they take a third of the memory."""
    thread_bytes = 8 * count**2 + workspace.sketch(count)
    return max(1, min(budget.threads, budget.free // (3 * thread_bytes)))


def fit_on_centres(
    matrix: KernelMatrix,
    problem: Problem,
    alphas: np.ndarray,
    count: int,
    settings: Settings,
    checkpoint: Checkpoint,
) -> tuple[Centres, KernelFit]:
    """The fit in the span of `count` rows, drawn evenly from those that have weight."""
    weights, rng = problem.weights.of(), np.random.default_rng(settings.seed)
    candidates = np.flatnonzero(weights)
    rows = np.sort(rng.choice(candidates, min(count, candidates.size), replace=False))
    needed = workspace.nystrom(matrix, alphas.size, rows)
    plan = Plan(f"primal, on {rows.size:,} centres", CG, needed, "a sketch of all rows")
    plan.begin(matrix.blocks, f"A fit on {rows.size:,} centres")
    centres, features = checkpoint.run("features", _features, matrix, problem, rows, rng)
    checkpoint.offer()

    def precondition(residuals: np.ndarray, systems: Systems) -> np.ndarray:
        return residuals / (features.squares + systems.alpha[:, None])

    equations = _Nystrom(problem, CentreColumns(matrix, centres.entries, weights), features)
    x, _, outcome = solve(equations, precondition, alphas, settings, checkpoint)
    coefficients = x @ features.T
    intercepts = problem.y_means - coefficients @ features.means
    return centres, KernelFit(coefficients, intercepts, outcome)


def _features(
    matrix: KernelMatrix,
    problem: Problem,
    rows: np.ndarray,
    rng: np.random.Generator,
    checkpoint: Checkpoint,
) -> tuple[Centres, Features]:
    weights = problem.weights.of()
    centres, T = checkpoint.keep("centres", _independent_centres, matrix, rows)
    columns = CentreColumns(matrix, centres.entries, weights)
    means = np.zeros(columns.count)
    if problem.design.fit_intercept:
        means = checkpoint.keep("means", columns.means)
    progress.report("Preconditioning", None, f"{columns.count:,} centres")
    checkpoint.offer()

    # With random signs, sums of rows have the Gram matrix of the rows on average.
    multipliers = np.sqrt(weights) * rng.choice(np.array([-1, 1], np.int8), matrix.size)
    merged = -(-matrix.size // (_SKETCH_ROWS_PER_CENTRE * columns.count))
    gram = columns.sketched_gram(T, means, multipliers, merged)
    squares, vectors = scipy.linalg.eigh(gram.T, lower=False, overwrite_a=True)
    del gram
    return centres, Features(vectors.T @ T, means, np.maximum(squares, 0))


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
