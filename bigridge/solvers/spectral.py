"""The whole spectrum of a small short side, which makes every α almost free.

(G + αC)⁻¹ = Vᵀ diag(1/(λ + αc)) V, with C the diagonal of penalties. Usually C = I and V holds G's
eigenvectors. Where columns differ wildly in size, or some have no penalty, V diagonalises G and C
together after a scaling that loses no digits. Cost: one pass; about 10m³ operations.
"""

import numpy as np
import scipy.linalg

from bigridge.core import progress
from bigridge.core.checkpoint import remembered
from bigridge.operators.design import Design
from bigridge.operators.primal import PrimalSystem
from bigridge.operators.problem import Lanes, Problem, System
from bigridge.operators.systems import short_side
from bigridge.solvers.accuracy import EPSILON, gram_rounding
from bigridge.solvers.refinement import check_of_zero

_MATRICES = 4  # beside G: a copy, the eigenvectors and LAPACK's workspace
# Eigenvalues are accurate relative to the largest, so squared columns may differ only so much.
_WILD = 1e7


def spectral_system(problem: Problem) -> System:
    """The short side, unless a huge column would swamp the dual, which no scaling can help."""
    design = problem.design
    is_swamped = design.magnitudes.max() > _WILD * design.typical_eigenvalue
    return PrimalSystem(problem) if is_swamped else short_side(problem)


def spectrum_bytes(system: System) -> int:
    sides = 4 * 8 * system.size * len(system.problem.targets)
    return system.nbytes + sides + max(system.dense_bytes(1), 8 * system.size**2 * (1 + _MATRICES))


class Spectrum:
    """Attributes `vectors`, `values` and `penalties` are V, λ and c. The primal omits λ = 0."""

    def __init__(self, system: System, purpose: str) -> None:
        self.system, design = system, system.problem.design
        system.blocks.reserve(spectrum_bytes(system), purpose)
        progress.report("Decomposing", None)
        self._is_plain = not (system.is_primal and _needs_scaling(design))
        self.values, self.penalties, self.vectors, self._parts, self._largest = remembered(
            "spectrum", self._decompose
        )
        design.budget.hold(2 * 8 * system.size**2 + self._parts.nbytes, purpose)
        self.least_value = self._resolution(self._largest)

    def _resolution(self, largest: float) -> float:
        return gram_rounding(self.system) * largest or 1.0

    def _decompose(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]:
        system, problem = self.system, self.system.problem
        sides = Lanes.every(np.ones((1, len(problem.targets))), 1)
        right_hand_sides = check_of_zero(system, sides).residuals
        [gram] = system.dense(np.zeros(1, int))
        if self._is_plain:
            values, vectors = _eigh(gram.copy())
            penalties = np.ones(len(values))
            largest = max(values[-1], problem.design.magnitudes.max() * system.is_primal)
        else:
            (values, penalties, vectors), largest = _joint_eigh(system, gram), 1.0
        values[values < self._resolution(largest)] = 0
        kept = values > 0 if system.is_primal else slice(None)
        vectors = vectors[kept]
        return values[kept], penalties[kept], vectors, right_hand_sides @ vectors.T, largest

    def reciprocals(self, alphas: np.ndarray) -> np.ndarray:
        """1/(λ + αc), one row an α. In the dual, the limit α → 0 stands for α = 0."""
        least = 0.0 if self.system.is_primal else self.least_value
        return 1 / (self.values + np.maximum(alphas, least)[:, None] * self.penalties)

    def rounding(self, alphas: np.ndarray) -> float:
        """About the largest relative error of a 1/(λ + αc) at the positive ones of `alphas`."""
        design = self.system.problem.design
        # In the dual, the zeros that are due to P and to rows without weight play no part.
        n_idle = len(design.unpenalised.basis) + design.n_rows - design.n_weighted
        used = slice(0 if self.system.is_primal else n_idle, None)
        shifted = self.values[used] + alphas[alphas > 0, None] * self.penalties[used]
        return float(EPSILON * self._largest / shifted.min(initial=np.inf))

    def solutions(self, alphas: np.ndarray, targets: slice = slice(None)) -> np.ndarray:
        """Of shape (alphas, targets, m)."""
        return (self.reciprocals(alphas)[:, None] * self._parts[targets]) @ self.vectors

    def degrees_of_freedom(self, alphas: np.ndarray) -> np.ndarray:
        design = self.system.problem.design
        n_projected = len(design.unpenalised.basis) - design.fit_intercept
        return self.reciprocals(alphas) @ self.values + n_projected

    @property
    def singular_values(self) -> np.ndarray | None:
        """Falling, where the decomposition gives them."""
        return np.sqrt(self.values[self.values > 0][::-1]) if self._is_plain else None


def _needs_scaling(design: Design) -> bool:
    smallest = design.magnitudes.min(initial=np.inf, where=design.magnitudes > 0)
    return design.penalised is not None or bool(design.magnitudes.max() > _WILD * smallest)


def _eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rising eigenvalues, and eigenvectors as rows, in the matrix's own memory."""
    values, vectors = scipy.linalg.eigh(
        matrix.T, overwrite_a=True, check_finite=False, driver="evd"
    )
    return values, vectors.T


def _joint_eigh(system: System, gram: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """λ, c and V with V G Vᵀ = diag(λ) and V C Vᵀ = diag(c), by way of G + α₀C."""
    anchor = system.problem.design.typical_eigenvalue
    lane = Lanes.every(np.full((1, 1), anchor), 1)
    penalty, scale = system.penalty(lane)[0], system.diagonal(lane)[0] ** -0.5
    matrix = gram * np.outer(scale, scale)
    matrix.flat[:: system.size + 1] += penalty * scale**2
    values, whitening = _eigh(matrix)
    kept = values > gram_rounding(system) * max(1.0, values[-1])
    whitening = whitening[kept] / np.sqrt(values[kept, None]) * scale
    del matrix
    shares, rotation = _eigh((whitening * penalty) @ whitening.T)
    shares = np.clip(shares, 0, 1)
    return 1 - shares, shares / anchor, rotation @ whitening
