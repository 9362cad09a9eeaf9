"""The whole spectrum of a small short dimension, which makes every α almost free.

(G + αC)⁻¹ = Vᵀ diag(1/(λ + αc)) V, as in `linalg.spectral`. Cost: one pass; about 10m³ operations.
"""

from dataclasses import dataclass

import numpy as np

from bigridge.core import progress
from bigridge.engine import vec
from bigridge.fitting.linear import workspace
from bigridge.fitting.linear.costs import Costs
from bigridge.fitting.linear.forms import Form, Primal, short_form
from bigridge.fitting.linear.plan import describe
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.systems import Solutions, Systems
from bigridge.fitting.plan import Plan
from bigridge.linalg.spectral import eigh, joint_eigh
from bigridge.linalg.vectors import EPSILON

# Eigenvalues are accurate relative to the largest, so squared columns may differ only so much.
_WILD = 1e7


@dataclass(frozen=True)
class Spectrum:
    form: Form
    values: np.ndarray  # λ. The primal omits those that are 0.
    penalties: np.ndarray  # c
    vectors: np.ndarray  # V
    components: np.ndarray  # V b, for each target
    largest: float  # to which the rounding of λ is relative

    @property
    def least_value(self) -> float:
        return self.form.resolution * self.largest or 1.0

    def reciprocals(self, alphas: np.ndarray) -> np.ndarray:
        """1/(λ + αc), on a new last axis. In the dual, the limit α → 0 stands for α = 0."""
        least = 0.0 if self.form.is_primal else self.least_value
        return 1 / (self.values + np.maximum(alphas, least)[..., None] * self.penalties)

    def inverse(self, alpha: np.ndarray) -> np.ndarray:
        root = np.sqrt(self.reciprocals(alpha))[:, None] * self.vectors
        return root.T @ root

    def solutions(self, alphas: np.ndarray, targets: slice = slice(None)) -> np.ndarray:
        """Of shape (positions, targets, m), for `alphas` that broadcast to the first two."""
        return (self.reciprocals(alphas) * self.components[targets]) @ self.vectors

    def guesses(self, alphas: np.ndarray) -> Solutions:
        """At penalties of shape (positions, first few targets), for Newton's method to check."""
        x = self.solutions(alphas, slice(alphas.shape[1])).swapaxes(0, 1).reshape(alphas.size, -1)
        systems, dimension = Systems.every(alphas, 0.0), len(self.form.problem.weights.F)
        return Solutions.guessed(systems, self.form.is_primal, x, dimension)

    def rounding(self, alphas: np.ndarray) -> float:
        """About the largest relative error of a 1/(λ + αc) at the positive ones of `alphas`."""
        weights = self.form.problem.weights
        # In the dual, the zeros that are due to P and to rows without weight play no part.
        n_idle = len(weights.F) + self.form.size - weights.n_weighted
        used = slice(0 if self.form.is_primal else n_idle, None)
        shifted = self.values[used] + alphas[alphas > 0, None] * self.penalties[used]
        return float(EPSILON * self.largest / shifted.min(initial=np.inf))

    def degrees_of_freedom(self, alphas: np.ndarray) -> np.ndarray:
        n_projected = len(self.form.problem.weights.F) - self.form.problem.design.fit_intercept
        return self.reciprocals(alphas) @ self.values + n_projected

    @property
    def singular_values(self) -> np.ndarray | None:
        """Falling, where the decomposition gives them."""
        return None if _is_joint(self.form) else np.sqrt(self.values[self.values > 0][::-1])


def find_spectrum(problem: Problem, *, is_required: bool) -> Spectrum | None:
    """Unless it is required, only if it fits with memory to spare and costs less than iterating."""
    columns = problem.design.columns
    # A huge column would swamp the dual, and no scaling of that can help.
    is_swamped = columns.squared_norms.max() > _WILD * columns.typical_eigenvalue
    form = (Primal if is_swamped else short_form)(problem)
    plan = Plan(describe(form), "eigendecomposition", workspace.spectrum(form))

    def is_cheap() -> bool:
        fits = form.held_size > 0 and 1.5 * plan.nbytes <= form.blocks.free_bytes
        return fits and Costs(form).decomposing_is_cheap()

    if not (is_required or problem.measures.spectrum or is_cheap()):
        return None
    purpose = 'Exact leave-one-out (which cv="approximate_loo" or folds can replace)'
    if is_swamped and problem.design.is_wide:
        [column] = vec.largest(columns.squared_norms, 1)
        purpose = f"Column {column} dwarfs the others, which standardize=True would mend. {purpose}"
    plan.begin(form.blocks, purpose)
    problem.design.engine.require_whole(form.axis.other, purpose)
    progress.report("Decomposing", None)
    problem.measures.spectrum = problem.measures.spectrum or _decompose(form)
    spectrum = Spectrum(form, *problem.measures.spectrum)
    problem.design.engine.budget.hold(spectrum.vectors.nbytes + spectrum.components.nbytes, purpose)
    return spectrum


def _is_joint(form: Form) -> bool:
    """Whether G and C must be diagonalised together."""
    columns = form.problem.design.columns
    smallest = np.where(columns.squared_norms > 0, columns.squared_norms, np.inf).min()
    is_wild = columns.squared_norms.max() > _WILD * smallest
    return form.is_primal and (columns.penalised is not None or bool(is_wild))


def _decompose(form: Form) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]:
    rhs = form.evaluate(None, Systems.every(np.ones((1, len(form.problem.y))), 0.0)).residuals
    return decompose(form, form.dense(np.zeros(1, int))(0), rhs)


def decompose(
    form: Form, gram: np.ndarray, rhs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]:
    """The fields of a `Spectrum`, for any fold's G, which is overwritten."""
    columns = form.problem.design.columns
    if _is_joint(form):
        anchor = columns.typical_eigenvalue
        C = form.penalised(np.full(form.size, anchor))
        c, vectors, largest = joint_eigh(gram, C, form.diagonal(anchor), form.resolution)
        values, penalties, unit = 1 - c, c / anchor, 1.0
    else:
        values, vectors = eigh(gram)
        penalties = np.ones(len(values))
        largest = unit = max(values[-1], columns.squared_norms.max() * form.is_primal)
    values[values < (form.resolution * unit or 1.0)] = 0
    kept = values > 0 if form.is_primal else slice(None)
    return values[kept], penalties[kept], vectors[kept], rhs @ vectors[kept].T, largest
