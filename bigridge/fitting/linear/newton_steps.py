"""A Newton step as weighted ridge, in the primal or the dual, for systems that share their passes.

With A = X D, the gradient g and Hessian W of the loss in the scores, and the unpenalised basis F:

Primal: x is γ, and the step solves ([A, Fᵀ]ᵀW[A, Fᵀ] + αI)δ = −(Aᵀg + αγ, F g).
Dual: γ = Aᵀx, and the step solves (A Aᵀ + αW⁻¹)δ + Fᵀθ = −W⁻¹(g + αx) with F δ = 0. Conjugate
gradients stay in that subspace because the preconditioner does (Gould, Hribar and Nocedal 2001).

Both preconditioners treat the heavy columns and F exactly, and the rest by a diagonal. Arrays have
the axes (systems, scores, entries).
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bigridge.engine.passes import Sliced
from bigridge.fitting.linear.forms import Dual, Form, Primal
from bigridge.fitting.linear.preconditioning import SAFETY, factor, least_diagonal
from bigridge.fitting.linear.problem import Problem
from bigridge.linalg.cg import BySystem
from bigridge.linalg.preconditioners import Cholesky
from bigridge.linalg.vectors import EPSILON
from bigridge.operators import products
from bigridge.operators.curvature import (
    BasisFit,
    curved,
    diagonal,
    heavy_gram,
    hessian_times,
    spanned,
)
from bigridge.operators.heavy import HeavyColumns

_LEAST_CURVATURE = 1e-10  # over a row's weight. The dual divides by it.


class NewtonSystem(NamedTuple):
    """What conjugate gradients need."""

    rhs: np.ndarray
    product: BySystem
    precondition: BySystem
    norms: BySystem  # of residuals


def flat(vectors: np.ndarray) -> np.ndarray:
    return vectors.reshape(-1, vectors.shape[-1])


def squares(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Each system's inner product."""
    return np.einsum("skn,skn->s", a, b)


def _balanced(vectors: np.ndarray) -> np.ndarray:
    """The classes' best coefficients add up to zero, and other directions converge slowly."""
    return vectors - vectors.mean(axis=1, keepdims=True) if vectors.shape[1] > 1 else vectors


class Steps(ABC):
    form: Form

    def __init__(self, form: Form) -> None:
        self.form, self._design = form, form.problem.design
        self._F = form.problem.weights.F

    @abstractmethod
    def scores(self, x: np.ndarray) -> np.ndarray:
        """Aγ, in one pass."""

    def inner(self, vector: np.ndarray, step: np.ndarray, its_scores: np.ndarray) -> float:
        """The inner product in γ of one system's vector and step."""
        return float(np.einsum("km,km", vector, step if self.form.is_primal else its_scores))

    @abstractmethod
    def gradients(
        self, x: np.ndarray, g: np.ndarray, alpha: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Half the objective's gradient in this form's terms, and its norm in γ, in one pass."""

    @abstractmethod
    def system(
        self, gradients: np.ndarray, h: np.ndarray, alpha: float, heavy: HeavyColumns
    ) -> NewtonSystem: ...

    @abstractmethod
    def coefficients(self, x: np.ndarray) -> np.ndarray:
        """One system's β, with zeros for projected columns."""

    def rounding(self, x: np.ndarray, h: np.ndarray) -> np.ndarray | float:
        """About how far rounding leaves the coefficients' scores from those that are kept."""
        return 0.0

    def _factor(self, heavy: HeavyColumns, h: np.ndarray, shifts: np.ndarray | float) -> Cholesky:
        """Of UᵀW U plus a shift for each heavy column."""
        gram = heavy_gram(heavy, h)
        shift = SAFETY * self.form.resolution * np.abs(gram.diagonal()).reshape(len(h), -1)
        shift = np.tile(shift.max(axis=0), (len(h), 1))
        shift[:, : heavy.scale.size] += shifts
        return factor(gram, np.where(shift > 0, shift, 1).ravel())


class PrimalSteps(Steps):
    def __init__(self, problem: Problem) -> None:
        super().__init__(Primal(problem))
        self._sliced_F = Sliced(self._F)

    def scores(self, x: np.ndarray) -> np.ndarray:
        scores = products.times(self.form.blocks, self._design.scaled(flat(x)))
        return scores.reshape(*x.shape[:2], -1)

    def gradients(
        self, x: np.ndarray, g: np.ndarray, alpha: float
    ) -> tuple[np.ndarray, np.ndarray]:
        out = self._design.scaled(products.transpose_times(self.form.blocks, flat(g)))
        out = out.reshape(x.shape) + alpha * self.form.penalised(x)
        return out, np.sqrt(squares(out, out))

    def system(
        self, gradients: np.ndarray, h: np.ndarray, alpha: float, heavy: HeavyColumns
    ) -> NewtonSystem:
        p, sliced_h = self.form.size, Sliced(h)
        columns = self._design.columns.heavy[: heavy.scale.size]
        block = np.concatenate([columns, p + np.arange(len(self._F))])
        shifts = self.form.penalised(np.full(p, alpha))
        factors = [self._factor(heavy, weights, shifts[columns]) for weights in h]
        diagonals = self._diagonals(h, shifts)

        def product(vectors: np.ndarray, which: np.ndarray) -> np.ndarray:
            out = hessian_times(self._design, self._sliced_F, sliced_h, vectors, which)
            out[..., :p] += shifts * vectors[..., :p]
            return out

        def precondition(residuals: np.ndarray, which: np.ndarray) -> np.ndarray:
            out = residuals / diagonals[which]
            for r, z, system in zip(residuals, out, which, strict=True):
                z[:, block] = factors[system].solve(r[:, block].ravel()).reshape(len(r), -1)
            return _balanced(out)

        def norms(residuals: np.ndarray, which: np.ndarray) -> np.ndarray:
            return np.sqrt(squares(residuals, residuals / diagonals[which]))

        # θ is at its best already, so its part of the gradient is zero.
        rhs = np.pad(-_balanced(gradients), ((0, 0), (0, 0), (0, len(self._F))))
        return NewtonSystem(rhs, product, precondition, norms)

    def _diagonals(self, h: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        weights, design = flat(diagonal(h)), self._design
        columns = design.scaled(design.scaled(products.gram_diagonals(self.form.blocks, weights)))
        columns = np.maximum(columns, least_diagonal(columns, self.form.problem.weights.n_weighted))
        basis = np.einsum("sn,fn,fn->sf", weights, self._F, self._F)
        diagonals = np.hstack([columns + shifts, basis])
        return np.where(diagonals > 0, diagonals, 1).reshape(*h.shape[:2], -1)

    def coefficients(self, x: np.ndarray) -> np.ndarray:
        return self.form.coefficients(x.copy(), "The coefficients")


class DualSteps(Steps):
    form: Dual

    def __init__(self, problem: Problem, cache: dict) -> None:
        super().__init__(Dual(problem, cache))

    def scores(self, x: np.ndarray) -> np.ndarray:
        return self.form.gram.times_K(flat(x)).reshape(x.shape)

    def gradients(
        self, x: np.ndarray, g: np.ndarray, alpha: float
    ) -> tuple[np.ndarray, np.ndarray]:
        out = g + alpha * x
        return out, np.sqrt(np.abs(squares(out, self.scores(out))))

    def system(
        self, gradients: np.ndarray, h: np.ndarray, alpha: float, heavy: HeavyColumns
    ) -> NewtonSystem:
        # A row without weight has no gradient either, and stays out of the system.
        takes_part = ((h > 0) | (gradients != 0)).any(axis=1, keepdims=True)
        h = np.maximum(h, self._least_curvature) * takes_part
        ridge = np.divide(alpha, h, np.zeros(h.shape), where=h > 0)
        light = np.maximum(self.form.row_squares() - heavy.row_squares(), 0)
        q = h / (alpha + light * h)  # the inverse of the diagonal part
        fits = [BasisFit(self._F, weights) for weights in q]
        factors = [self._factor(heavy, weights, 1.0) for weights in q if heavy.scale.size]

        def projected(scores: np.ndarray, which: np.ndarray) -> np.ndarray:
            """Without their part along F, which would drown the rest in rounding."""
            for vectors, system in zip(scores, which, strict=True):
                vectors -= spanned(fits[system].coordinates(vectors), self._F)
            return scores

        def product(vectors: np.ndarray, which: np.ndarray) -> np.ndarray:
            out = self.scores(vectors)
            out += ridge[which] * vectors
            return projected(out, which)

        def precondition(residuals: np.ndarray, which: np.ndarray) -> np.ndarray:
            if not factors:
                return curved(q[which], residuals)
            folds = np.zeros(which.size * h.shape[1], int)
            small = heavy.transpose_times(flat(curved(q[which], residuals)), folds)
            for vector, system in zip(small.reshape(which.size, -1), which, strict=True):
                vector[:] = factors[system].solve(vector)
            rest = residuals - heavy.times(small, folds).reshape(residuals.shape)
            return curved(q[which], projected(rest, which))

        def norms(residuals: np.ndarray, which: np.ndarray) -> np.ndarray:
            """They bound the step's error, in the norm of the primal's Hessian."""
            return np.sqrt(np.abs(squares(residuals, curved(h[which], residuals))))

        rhs = projected(gradients * ridge / -alpha, np.arange(len(h)))
        return NewtonSystem(rhs, product, precondition, norms)

    def rounding(self, x: np.ndarray, h: np.ndarray) -> np.ndarray:
        largest = self._design.columns.squared_norms.max() / self.form.problem.weights.of().mean()
        return EPSILON * largest * np.sqrt(squares(x, x) * h.mean(axis=(1, 2)))

    @cached_property
    def _least_curvature(self) -> np.ndarray:
        return _LEAST_CURVATURE * self.form.problem.weights.of()

    def coefficients(self, x: np.ndarray) -> np.ndarray:
        return self.form.combination_of_rows(x, "The coefficients")
