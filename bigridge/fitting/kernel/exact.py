"""The driver for kernel ridge: preconditioned conjugate gradients, with no kernel matrix held.

Exact: (P S K S P + αI)u = P S y, at n²/2 kernel values an iteration. The preconditioner is as large
a randomly pivoted Cholesky factor as pays and fits.
"""

from bisect import bisect_right
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from bigridge.core import progress
from bigridge.core.block import Axis
from bigridge.core.checkpoint import Checkpoint
from bigridge.engine.passes import Engine
from bigridge.engine.sources import Source
from bigridge.engine.temporary import readable_along
from bigridge.fitting.iteration import Outcome, Settings
from bigridge.fitting.kernel import workspace
from bigridge.fitting.linear.forms import Evaluation, LeastSquares, evaluate_dual
from bigridge.fitting.linear.inner import Krylov, Preconditioner
from bigridge.fitting.linear.newton import Newton, hand_over, minimise
from bigridge.fitting.linear.problem import Problem, Regression
from bigridge.fitting.linear.systems import Solutions, Systems, one_by_one
from bigridge.fitting.plan import CG, Plan
from bigridge.linalg.pivoted_cholesky import CholeskyState, orthogonalise, pivoted_cholesky
from bigridge.linalg.preconditioners import shifted_low_rank
from bigridge.linalg.vectors import EPSILON
from bigridge.operators.design import Design, Unpenalised
from bigridge.operators.dual import DualGram
from bigridge.operators.kernel_matrix import KernelMatrix, fine_blocks, measure_rows, times_other
from bigridge.operators.kernel_tiles import KernelFunction

_SAMPLED_ROWS = 128  # from which the layout of panels is chosen
# A factor of rank 16√n costs about as much as twenty passes.
_RANK_PER_ROOT_OF_ROWS = 16
# The preconditioner subtracts along each eigenvector, and would lose a smaller shift in rounding.
_LEAST_SHIFT = 1e-11


class KernelFit(NamedTuple):
    """Each target's fit is its intercept plus Σ coefficient·k(x, row)."""

    coefficients: np.ndarray  # (targets, rows) or (targets, centres)
    intercepts: np.ndarray
    outcome: Outcome


class Approximation(NamedTuple):
    """G ≈ FᵀF + remainder·I, where the rows of F are orthogonal."""

    F: np.ndarray
    eigenvalues: np.ndarray  # the rows' squared lengths
    remainder: float


def kernel_problem(
    engine: Engine, function: KernelFunction, regression: Regression, checkpoint: Checkpoint
) -> tuple[KernelMatrix, Problem]:
    """It takes two passes. The design holds only the intercept, so that P centres the kernel."""
    progress.report("Measuring rows", None)
    blocks = engine.along(Axis.ROWS, fine_blocks)
    n = engine.shape[0]
    fit_intercept = regression.options.fit_intercept
    engine.budget.hold(6 * 8 * n, "Measuring and weighting the rows")
    blocks.reserve(8 * n + blocks.collect_bytes(2), "Measuring the rows")
    sizes = checkpoint.keep("row sizes", measure_rows, blocks, function)
    function = checkpoint.keep("layout", _lay_out, KernelMatrix(blocks, function, *sizes))
    design = Design(engine, fit_intercept, Unpenalised.ones(fit_intercept, regression.row_weights))
    problem = Problem.of(design, regression.y, regression.weights)
    return KernelMatrix(blocks, function, *sizes), problem


def _lay_out(matrix: KernelMatrix) -> KernelFunction:
    def needed(rows: np.ndarray) -> int:
        # The dense part has at most four values an entry, and is copied for the medians.
        return workspace.picked_rows(matrix, rows) + 2 * 4 * 8 * int(matrix.lengths[rows].sum())

    rows = np.arange(0, matrix.size, -(-matrix.size // _SAMPLED_ROWS))
    while rows.size > 1 and needed(rows) > matrix.blocks.free_bytes:
        rows = rows[::2]
    matrix.blocks.reserve(needed(rows), "Sampling the rows")
    return matrix.function.suited_to(matrix.pick(rows))


class _Exact(LeastSquares):
    is_primal = False

    def __init__(self, matrix: KernelMatrix, problem: Problem) -> None:
        super().__init__(problem, matrix.size)
        self._diagonal, self.gram = matrix.diagonal, DualGram(matrix.times, problem.weights)

    def times(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        return self.gram.times(vectors, folds)

    def evaluate(self, x: np.ndarray | None, systems: Systems) -> Evaluation:
        return evaluate_dual(self.gram, self.problem.y, x, systems)

    def rounding(self, found: Solutions) -> np.ndarray:
        """A residual cannot show what rounding has taken from the kernel's values themselves."""
        trace = self.problem.weights.of() @ self._diagonal
        coefficients = self.gram.multipliers(found.x, found.systems.fold)
        lost = EPSILON * np.sqrt(trace * (coefficients**2 @ self._diagonal))
        return lost + super().rounding(found)


def fit_exactly(
    matrix: KernelMatrix,
    problem: Problem,
    alphas: np.ndarray,
    settings: Settings,
    checkpoint: Checkpoint,
) -> KernelFit:
    needed = partial(workspace.exact_kernel, matrix, alphas.size)
    ranks = range(1, min(matrix.size, int(_RANK_PER_ROOT_OF_ROWS * matrix.size**0.5)) + 1)
    fitting = bisect_right(ranks, matrix.blocks.free_bytes, key=lambda rank: needed(rank).total)
    rank = checkpoint.keep("rank", max, 1, fitting)
    preconditioner = f"randomly pivoted Cholesky, of rank up to {rank:,}"
    plan = Plan(f"dual, with {matrix.size:,} unknowns", CG, needed(rank), preconditioner)
    plan.begin(matrix.blocks, "Exact kernel ridge")
    # Once the trace that it leaves out is α, the condition number is about 2.
    F, eigenvalues, remainder = checkpoint.run(
        "preconditioner", _approximate, matrix, problem, rank, alphas.min(), settings.seed
    )

    def precondition(residuals: np.ndarray, systems: Systems) -> np.ndarray:
        shifts = np.maximum(systems.alpha + remainder, _LEAST_SHIFT * eigenvalues.max(initial=0))
        solved = shifted_low_rank(residuals, F, eigenvalues, shifts)
        return problem.weights.project(solved, systems.fold)

    equations = _Exact(matrix, problem)
    x, coordinates, outcome = solve(equations, precondition, alphas, settings, checkpoint)
    intercepts = problem.intercepts(coordinates, np.arange(alphas.size))
    return KernelFit(equations.gram.multipliers(x, np.zeros(len(x), int)), intercepts, outcome)


def _approximate(
    matrix: KernelMatrix,
    problem: Problem,
    rank: int,
    goal: float,
    seed: int | None,
    checkpoint: Checkpoint,
) -> Approximation:
    roots = np.sqrt(problem.weights.of())
    diagonal = roots**2 * matrix.diagonal

    def read_rows(rows: np.ndarray, out: np.ndarray) -> None:
        matrix.rows(rows, out)
        out *= roots
        out *= roots[rows, None]

    state = checkpoint.keep("factor", CholeskyState.empty, rank, diagonal)
    for _ in islice(pivoted_cholesky(read_rows, diagonal, goal, seed, state), 1, None):
        progress.report("Preconditioning", state.rank / rank, f"rank {state.rank:,}")
        checkpoint.offer()
    F = state.F[: state.rank]
    for row in F:
        row[:] = problem.weights.project(row[None], np.zeros(1, int))
    return Approximation(F, orthogonalise(F), float(state.unexplained.mean()))


def solve(
    equations: LeastSquares,
    precondition: Preconditioner,
    alphas: np.ndarray,
    settings: Settings,
    checkpoint: Checkpoint,
) -> tuple[np.ndarray, np.ndarray, Outcome]:
    """x and θ, at one α for each target."""
    systems = Systems.every(alphas[None], settings.tol)
    state = checkpoint.keep(
        "newton",
        lambda: Newton.at(equations, equations.at(systems, [None] * len(systems)), settings),
    )
    found, outcome = checkpoint.keep("found", list), checkpoint.keep("outcome", Outcome)

    def receive(solutions: Solutions, its_outcome: Outcome) -> None:
        found.extend(one_by_one([solutions]))
        outcome.include(its_outcome)

    checkpoint.follow(minimise(equations, Krylov(lambda *_: precondition), state, receive))
    if len(state.points):
        hand_over(state, state.points, receive)
    found.sort(key=lambda one: one.systems.target[0])
    return (
        np.vstack([one.x for one in found]),
        np.vstack([one.coordinates for one in found]),
        outcome,
    )


def predict(
    engine: Engine, function: KernelFunction, rows: Source, vectors: np.ndarray
) -> np.ndarray:
    """Σⱼ vⱼ k(x, zⱼ) for each v and each row x, where z are the model's rows."""
    blocks, budget = engine.along(Axis.ROWS, fine_blocks), engine.budget
    others = fine_blocks(readable_along(Axis.ROWS, rows, budget), Axis.ROWS, budget.block_bytes)
    needed = workspace.kernel_prediction(blocks, function, others, vectors)
    blocks.reserve(needed.total, "Predicting", resident=False)
    return times_other(blocks, function, others, vectors)
