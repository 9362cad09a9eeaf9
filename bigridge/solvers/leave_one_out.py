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
from bigridge.core.checkpoint import remembered, safe_point
from bigridge.operators.leverage import (
    NO_SLACK,
    LeftOut,
    left_out_errors,
    left_out_sums,
    triangle_bytes,
)
from bigridge.operators.primal import PrimalSystem
from bigridge.solvers.spectral import Spectrum
from bigridge.solvers.tuning import Curve, gcv_errors

_LEVERAGE_ERROR = 1e-10  # the most that mixing a few inverses may change a leverage


def exact_curve(spectrum: Spectrum, alphas: np.ndarray, *, generalised: bool) -> Curve:
    progress.report("Leaving one out", None)
    curve = remembered("curve", lambda: _curve(spectrum, alphas, generalised))
    safe_point()
    return curve


def _curve(spectrum: Spectrum, alphas: np.ndarray, generalised: bool) -> Curve:
    system, design = spectrum.system, spectrum.system.problem.design
    if isinstance(system, PrimalSystem):
        sums = _joined(_tall(system, spectrum, alphas, may_mix=True))
        # Dividing by a small 1 − Hᵢᵢ magnifies the error of mixing, so such an α is done alone.
        if (tight := sums.n_tight > 0).any() and not generalised:
            sums.errors[tight] = _joined(
                _tall(system, spectrum, alphas[tight], may_mix=False)
            ).errors
    else:
        sums = _joined(_wide(spectrum, alphas))
    mean_slack = sums.slack / design.n_weighted
    errors = gcv_errors(sums.squares, mean_slack) if generalised else sums.errors
    return Curve(alphas, errors / design.total_weight, spectrum.rounding(alphas), 0)


def _joined(parts: Iterator[LeftOut]) -> LeftOut:
    return LeftOut(*map(np.concatenate, zip(*parts, strict=True)))


def _wide(spectrum: Spectrum, alphas: np.ndarray) -> Iterator[LeftOut]:
    problem, weights = spectrum.system.problem, spectrum.system.problem.design.weights
    roots = np.ones(spectrum.system.size) if weights is None else np.sqrt(weights)
    needed = 2 * spectrum.vectors.nbytes + 4 * problem.targets.nbytes
    spectrum.system.blocks.reserve(needed, "Leaving one out", resident=False)
    basis = problem.basis * roots
    vectors = spectrum.vectors - (spectrum.vectors @ basis.T) @ basis
    parts, squared = problem.project_rows(problem.targets.copy()) @ vectors.T, vectors**2
    # A row that P removes is fitted exactly. In any other a tiny slack is no rounding, as α is a
    # factor of both it and the residual.
    squared[:, squared.sum(axis=0) < NO_SLACK] = 0
    for alpha, reciprocals in zip(alphas, spectrum.reciprocals(alphas), strict=True):
        shrinkage = max(alpha, spectrum.least_value) * reciprocals[None]
        squares, slack = ((shrinkage * parts) @ vectors)[None] ** 2, shrinkage @ squared
        errors = left_out_errors(squares, slack, least=0)
        yield LeftOut(errors, squares.sum(axis=2), slack @ (roots > 0), np.zeros(1))


def _tall(
    system: PrimalSystem, spectrum: Spectrum, alphas: np.ndarray, *, may_mix: bool
) -> Iterator[LeftOut]:
    """Sums for consecutive runs of `alphas`: one, unless its inverses do not fit in memory."""
    reciprocals, problem, size = spectrum.reciprocals(alphas), system.problem, system.size
    every = np.arange(alphas.size), np.eye(alphas.size)
    chosen, mixtures = _skeleton(reciprocals) if may_mix and reciprocals.size else every
    n_vectors = 4 * alphas.size * (len(problem.targets) + len(problem.basis))
    needed = triangle_bytes(size, chosen.size) + 8 * size * (2 * size + n_vectors)
    if needed > system.blocks.free_bytes and alphas.size > 1:
        for half in np.array_split(alphas, 2):
            yield from _tall(system, spectrum, half, may_mix=may_mix)
        return
    system.blocks.reserve(needed, "Leaving one out", resident=False)

    def inverse_at(index: int) -> np.ndarray:
        root = np.sqrt(reciprocals[chosen[index]])[:, None] * spectrum.vectors
        return root.T @ root

    yield left_out_sums(system, inverse_at, mixtures, spectrum.solutions(alphas))


def _skeleton(reciprocals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few of the rows, and for each row its mixture of those (an interpolative decomposition)."""
    # Leverages are at most 1, so errors relative to the smallest α's row are absolute ones.
    scaled = (reciprocals / reciprocals.max(axis=0)).T
    orthogonal, triangle, order = scipy.linalg.qr(scaled, mode="economic", pivoting=True)
    count = 1
    while np.abs(orthogonal[:, count:] @ triangle[count:]).max() > _LEVERAGE_ERROR:
        count += 1
    mixtures = scipy.linalg.solve_triangular(triangle[:count, :count], triangle[:count])
    return order[:count], mixtures[:, np.argsort(order)]
