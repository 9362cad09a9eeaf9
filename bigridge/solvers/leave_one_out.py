"""Exact leave-one-out and GCV from the spectrum: row i's left-out residual is rᵢ/(1 − Hᵢᵢ).

Wide: I − H = αP(G + αI)⁻¹P, whose diagonal needs no pass.
Tall: one pass finds xᵀ(G + αI)⁻¹x for every row, at a cost of its length squared. As functions of
λ, the 1/(λ + α) of a whole grid span only a few dimensions, so the inverses at a few chosen α give
those at all the others, and the pass carries only them.
"""

from collections.abc import Iterator

import numpy as np
import scipy.linalg

from bigridge.core import progress
from bigridge.operators.leverage import LeftOut, left_out_errors, left_out_sums, triangle_bytes
from bigridge.operators.primal import PrimalSystem
from bigridge.solvers.spectral import Spectrum
from bigridge.solvers.tuning import Curve, gcv_errors

_LEVERAGE_ERROR = 1e-10  # the most that mixing a few inverses may change a leverage


def exact_curve(spectrum: Spectrum, alphas: np.ndarray, *, generalised: bool) -> Curve:
    progress.report("Leaving one out", None)
    system, design = spectrum.system, spectrum.system.problem.design
    if isinstance(system, PrimalSystem):
        sums = LeftOut(*map(np.concatenate, zip(*_tall(system, spectrum, alphas), strict=True)))
    else:
        sums = _wide(spectrum, alphas)
    errors = (
        gcv_errors(sums.squares, sums.slack / design.n_weighted) if generalised else sums.errors
    )
    return Curve(alphas, errors / design.total_weight, 0.0, 0)


def _wide(spectrum: Spectrum, alphas: np.ndarray) -> LeftOut:
    problem = spectrum.system.problem
    weights = (
        np.ones(spectrum.system.size) if problem.design.weights is None else problem.design.weights
    )
    basis = problem.basis * np.sqrt(weights)
    spectrum.system.blocks.reserve(2 * spectrum.vectors.nbytes, "Leaving one out", resident=False)
    vectors = spectrum.vectors - (spectrum.vectors @ basis.T) @ basis
    shrinkage = np.maximum(alphas, spectrum.least_value)[:, None] * spectrum.reciprocals(alphas)
    parts = problem.project_rows(problem.targets.copy()) @ vectors.T
    squares = ((shrinkage[:, None] * parts) @ vectors) ** 2
    slack = shrinkage @ np.square(vectors, out=vectors)
    # Here a tiny slack is no rounding: α is a factor of both it and the residual.
    errors = left_out_errors(squares, slack, (weights > 0) * vectors.sum(axis=0), least=0)
    return LeftOut(errors, squares.sum(axis=2), slack @ (weights > 0))


def _tall(system: PrimalSystem, spectrum: Spectrum, alphas: np.ndarray) -> Iterator[LeftOut]:
    """Sums for consecutive runs of `alphas`: one, unless its inverses do not fit in memory."""
    reciprocals, problem = spectrum.reciprocals(alphas), system.problem
    chosen, mixtures = _skeleton(reciprocals)
    n_vectors = 4 * alphas.size * (len(problem.targets) + len(problem.basis))
    needed = triangle_bytes(system.size, chosen.size) + 8 * system.size * (
        2 * system.size + n_vectors
    )
    if needed > system.blocks.room and alphas.size > 1:
        for half in np.array_split(alphas, 2):
            yield from _tall(system, spectrum, half)
        return
    system.blocks.reserve(needed, "Leaving one out", resident=False)

    def inverse_at(index: int) -> np.ndarray:
        root = np.sqrt(reciprocals[chosen[index]])[:, None] * spectrum.vectors
        return root.T @ root

    yield left_out_sums(system, inverse_at, mixtures, spectrum.solutions(alphas))


def _skeleton(reciprocals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few of the rows, and for each row its mixture of those (an interpolative decomposition)."""
    if reciprocals.size == 0:
        return np.zeros(1, int), np.ones((1, len(reciprocals)))
    # Leverages are at most 1, so errors relative to the smallest α's row are absolute ones.
    scaled = (reciprocals / reciprocals.max(axis=0)).T
    orthogonal, triangle, order = scipy.linalg.qr(scaled, mode="economic", pivoting=True)
    count = 1
    while np.abs(orthogonal[:, count:] @ triangle[count:]).max() > _LEVERAGE_ERROR:
        count += 1
    mixtures = scipy.linalg.solve_triangular(triangle[:count, :count], triangle[:count])
    return order[:count], mixtures[:, np.argsort(order)]
