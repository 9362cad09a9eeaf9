"""Exact kernel ridge: (P S K S P + αI)u = P S y, at n²/2 kernel values an iteration.

The preconditioner is as large a randomly pivoted Cholesky factor as pays and fits. One factor
serves every fold and penalty.
"""

from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from bigridge.core import progress
from bigridge.core.checkpoint import Work
from bigridge.fitting.iteration import Settings
from bigridge.fitting.kernel import workspace
from bigridge.fitting.kernel.solver import KernelSolver
from bigridge.fitting.linear.forms import Evaluation, LeastSquares, evaluate_dual
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.systems import Solutions, Systems
from bigridge.fitting.plan import CG, Plan
from bigridge.fitting.workspace import Workspace
from bigridge.linalg.pivoted_cholesky import STRIP, CholeskyState, pivoted_cholesky
from bigridge.linalg.spectral import eigh
from bigridge.linalg.vectors import EPSILON
from bigridge.operators.dual import DualGram
from bigridge.operators.kernel_matrix import KernelMatrix

# A factor of rank 16√n costs about as much as twenty passes.
_RANK_PER_ROOT_OF_ROWS = 16
# The preconditioner subtracts along each eigenvector, and would lose a smaller shift in rounding.
_LEAST_SHIFT = 1e-11


@dataclass
class Approximation:
    """K ≈ LᵀL, so that a fold's G is about FᵀF with F = L S P."""

    rank: int = 0  # the most that there is room for
    factor: CholeskyState | None = None  # of S K S while it grows, and then L
    is_grown: bool = False
    # For each fold, the eigenvalues of F Fᵀ, and its eigenvectors as rows.
    spectra: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)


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


class ExactSolver(KernelSolver):
    purpose = "Exact kernel ridge"

    def __init__(
        self, matrix: KernelMatrix, problem: Problem, settings: Settings, state: Approximation
    ) -> None:
        super().__init__(matrix, problem, settings)
        self._state, self._equations = state, _Exact(matrix, problem)

    def plan(self, systems: Systems, saved: list[Plan] | None) -> list[Plan]:
        self._state.rank = self._state.rank or self._largest_rank(len(systems))
        return super().plan(systems, saved)

    def _largest_rank(self, n_systems: int) -> int:
        """The systems' vectors come first, up to half of the memory."""
        size, free = self.matrix.size, self.matrix.blocks.free_bytes
        counts = range(1, n_systems + 1)
        count = max(1, bisect_right(counts, free / 2, key=lambda k: self._needed(k, 1).total))
        ranks = range(1, min(size, int(_RANK_PER_ROOT_OF_ROWS * size**0.5)) + 1)
        return max(1, bisect_right(ranks, free, key=lambda rank: self._needed(count, rank).total))

    def _needed(self, count: int, rank: int) -> Workspace:
        n_folds = self.problem.weights.n_folds
        is_built = len(self._state.spectra) == n_folds
        return workspace.exact_kernel(self.matrix, count, rank, n_folds, is_built=is_built)

    def _plan_for(self, count: int) -> Plan:
        rank, form = self._state.rank, f"dual, with {self.matrix.size:,} unknowns"
        preconditioner = f"randomly pivoted Cholesky, of rank up to {rank:,}"
        return Plan(form, CG, dict(self._needed(count, rank)), preconditioner)

    def _prepare(self, alpha: float) -> Work[LeastSquares]:
        state = self._state
        if not state.is_grown:
            yield from self._grow(alpha)
        while (fold := len(state.spectra)) < self.problem.weights.n_folds:
            state.spectra.append(self._spectrum(fold))
            yield
        return self._equations

    def _grow(self, goal: float) -> Work[None]:
        """Once the trace that the factor leaves out is α, the condition number is about 2."""
        state, weights = self._state, self.problem.weights
        roots = np.sqrt(weights.of())
        diagonal = roots**2 * self.matrix.diagonal

        def read_rows(rows: np.ndarray, out: np.ndarray) -> None:
            self.matrix.rows(rows, out)
            out *= roots
            out *= roots[rows, None]

        factor = state.factor = state.factor or CholeskyState.empty(state.rank, diagonal)
        draws = pivoted_cholesky(read_rows, diagonal, goal, self.settings.seed, factor)
        for _ in islice(draws, 1, None):
            progress.report("Preconditioning", factor.rank / state.rank, f"rank {factor.rank:,}")
            yield
        # Centring here leaves little for each fold's own centring to cancel.
        folds = np.zeros(1, int)
        for row in self._L:
            row[:] = weights.unweigh(weights.project(row[None], folds), folds)
        state.is_grown = True

    @property
    def _L(self) -> np.ndarray:
        assert self._state.factor is not None
        return self._state.factor.F[: self._state.factor.rank]

    def _spectrum(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        L, weights = self._L, self.problem.weights
        own = weights.of(fold)
        sums = L @ (weights.F * own).T
        gram, rows = -sums @ weights.inverses[fold] @ sums.T, np.flatnonzero(own)
        for start in range(0, rows.size, STRIP):
            some = rows[start : start + STRIP]
            strip = L[:, some]
            strip *= np.sqrt(own[some])
            gram += strip @ strip.T
            del strip
        eigenvalues, vectors = eigh(gram)
        return np.maximum(eigenvalues, 0), vectors

    def _precondition(self, residuals: np.ndarray, systems: Systems) -> np.ndarray:
        """(FᵀF + shift·I)⁻¹ by Woodbury's identity. The shift has the mean of what F leaves out."""
        assert self._state.factor is not None
        weights, folds = self.problem.weights, systems.fold
        shifts = systems.alpha + self._state.factor.unexplained.mean()
        small = self._equations.gram.multipliers(residuals, folds) @ self._L.T
        for fold in np.unique(folds):
            (eigenvalues, vectors), own = self._state.spectra[fold], folds == fold
            shifts[own] = np.maximum(shifts[own], _LEAST_SHIFT * eigenvalues.max(initial=0))
            small[own] = (small[own] @ vectors.T / (eigenvalues + shifts[own, None])) @ vectors
        solved = weights.weigh(small @ self._L, folds)
        np.subtract(residuals, solved, out=solved)
        solved /= shifts[:, None]
        return weights.project(solved, folds)

    def _expanded(self, x: np.ndarray, folds: np.ndarray) -> tuple[np.ndarray, float]:
        return self._equations.gram.multipliers(x, folds), 0.0
