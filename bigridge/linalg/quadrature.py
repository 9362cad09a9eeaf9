"""Gauss quadrature for bᵀf(A)b, from the Lanczos recurrence (Golub and Meurant 2010).

After k products, the eigenvalues of the tridiagonal matrix are the nodes of a rule that is exact
for polynomials of degree 2k − 1. One run therefore serves every f, such as 1/(λ + α) and log(λ + α)
at every α. With b of random signs, bᵀf(A)b estimates tr f(A). Rounding makes the vectors lose their
orthogonality, which repeats some nodes but leaves the sums right. Cost: two vectors a b.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg

from bigridge.linalg.vectors import dots, norms


class Rule(NamedTuple):
    """bᵀf(A)b ≈ Σ masses·f(nodes)."""

    nodes: np.ndarray
    masses: np.ndarray

    def sum(self, f: Callable[[np.ndarray], np.ndarray]) -> float:
        return float(np.einsum("k,k", self.masses, f(self.nodes)))

    def with_zero(self, mass: float) -> "Rule":
        return Rule(np.append(self.nodes, 0), np.append(self.masses, mass))


@dataclass
class Recurrences:
    """One for each vector b. Each may have taken its own number of steps."""

    lengths: np.ndarray  # ‖b‖
    v: np.ndarray
    previous: np.ndarray
    steps: np.ndarray
    diagonals: np.ndarray  # (vectors, most steps), of the tridiagonal matrices
    couplings: np.ndarray  # the same, of each step with the next
    basis: np.ndarray  # (first few vectors, first few steps, size), from which solutions are made

    @classmethod
    def starting(cls, b: np.ndarray, n_kept: int, capacity: int) -> "Recurrences":
        lengths, (count, size) = norms(b), b.shape
        none, basis = np.zeros((count, 0)), np.zeros((n_kept, capacity, size))
        return cls(lengths, _over(b, lengths), 0 * b, np.zeros(count, int), none, none, basis)

    def step(self, which: np.ndarray, product: Callable[[np.ndarray], np.ndarray]) -> None:
        """Advance some of them, whose vectors share one product."""
        v, steps = self.v[which], self.steps[which]
        w = product(v)
        if steps.max() == self.diagonals.shape[1]:
            self.diagonals = np.pad(self.diagonals, ((0, 0), (0, 1)))
            self.couplings = np.pad(self.couplings, ((0, 0), (0, 1)))
        w -= self.couplings[which, steps - 1, None] * self.previous[which]  # At first it is zero.
        self.diagonals[which, steps] = a = dots(w, v)
        w -= a[:, None] * v
        self.couplings[which, steps] = couplings = norms(w)
        is_kept = (which < len(self.basis)) & (steps < self.basis.shape[1])
        self.basis[which[is_kept], steps[is_kept]] = v[is_kept]
        self.previous[which], self.v[which] = v, _over(w, couplings)
        self.steps[which] += 1

    def rule(self, k: int) -> Rule:
        nodes, vectors = self._eigenpairs(k, self.steps[k])
        return Rule(nodes, (self.lengths[k] * vectors[0]) ** 2)

    def residuals(self, shifts: np.ndarray) -> np.ndarray:
        """The norms of those that conjugate gradients would have, each at its own shift."""
        residuals, pivots, before = self.lengths.copy(), np.ones(shifts.size), 0.0
        for step, (a, after) in enumerate(zip(self.diagonals.T, self.couplings.T, strict=True)):
            is_taken = step < self.steps
            pivots = np.where(is_taken, a + shifts - before**2 / pivots, 1)
            residuals *= np.where(is_taken, np.abs(after / pivots), 1)
            before = after
        return residuals

    def solution(self, k: int, shift: float) -> np.ndarray:
        """(A + shift·I)⁻¹b, as far as the basis was kept."""
        if (count := min(self.steps[k], self.basis.shape[1])) == 0:
            return np.zeros(self.v.shape[1])
        nodes, vectors = self._eigenpairs(k, count)
        return vectors @ (self.lengths[k] * vectors[0] / (nodes + shift)) @ self.basis[k, :count]

    def _eigenpairs(self, k: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        # The default driver can fail on the clusters that repeated nodes make.
        nodes, vectors = scipy.linalg.eigh_tridiagonal(
            self.diagonals[k, :count], self.couplings[k, : count - 1], lapack_driver="stev"
        )
        return np.maximum(nodes, 0), vectors


def _over(vectors: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return vectors / np.where(lengths > 0, lengths, 1)[:, None]
