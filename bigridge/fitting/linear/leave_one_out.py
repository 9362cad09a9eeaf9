"""Exact leave-one-out and GCV from the spectrum: row i's left-out residual is rᵢ/(1 − Hᵢᵢ).

Wide: I − H = αP(G + αI)⁻¹P, whose diagonal needs no pass.
Tall: one pass finds xᵀ(G + αI)⁻¹x for every row, at a cost of its length squared. As functions of
λ, the 1/(λ + α) of a whole grid span only a few dimensions, so the inverses at a few chosen α give
those at all the others, and the pass carries only them.
"""

from collections.abc import Iterator

import numpy as np

from bigridge.core import progress
from bigridge.core.checkpoint import Work
from bigridge.fitting.iteration import Outcome
from bigridge.fitting.linear import workspace
from bigridge.fitting.linear.curve import Curve, gcv_errors
from bigridge.fitting.linear.forms import Primal
from bigridge.fitting.linear.spectrum import Spectrum
from bigridge.linalg.spectral import interpolative_decomposition
from bigridge.operators.leverage import LEAST_COMPLEMENT, LeftOut, left_out_errors, left_out_sums

_EXACT_ENOUGH = 1e-6, 1e-5  # No iteration could improve on a decomposition's rounding.
_MOST_MAGNIFIED = 1e2
_LEVERAGE_ERROR = 1e-10  # the most that interpolating from a few inverses may change a leverage


def exact_errors_at(
    spectrum: Spectrum, generalised: bool, alphas: np.ndarray, search: object
) -> Work[Curve]:
    yield
    return exact_curve(spectrum, alphas, generalised=generalised)


def exact_curve(spectrum: Spectrum, alphas: np.ndarray, *, generalised: bool) -> Curve:
    progress.report("Leaving one out", None)
    form, weights = spectrum.form, spectrum.form.problem.weights
    rounding = spectrum.rounding(alphas)
    if isinstance(form, Primal):
        sums = _joined(_tall(form, spectrum, alphas, interpolates=True))
        # Where the error of interpolating would be magnified, none is done.
        if (is_high := ~(_magnifications(sums) < _MOST_MAGNIFIED)).any() and not generalised:
            exact = _joined(_tall(form, spectrum, alphas[is_high], interpolates=False))
            sums.errors[is_high], sums.sensitivities[is_high] = exact.errors, exact.sensitivities
        if not generalised:
            each = np.array([spectrum.rounding(alpha) for alpha in alphas[:, None]])
            rounding = np.fmax.reduce(each * _magnifications(sums), initial=rounding)
    else:
        sums = _joined(_wide(spectrum, alphas))
    mean_complements = sums.complements / weights.n_weighted
    errors = gcv_errors(sums.squares, mean_complements) if generalised else sums.errors
    tol = float(np.clip(rounding, *_EXACT_ENOUGH))
    return Curve(alphas, errors / weights.totals[0], Outcome(rounding), tol=tol)


def _magnifications(sums: LeftOut) -> np.ndarray:
    """Of an error in the leverages, as a small 1 − Hᵢᵢ divides it. NaN if α cannot be judged."""
    with np.errstate(invalid="ignore"):
        return sums.sensitivities / sums.errors.sum(axis=1)


def _joined(parts: Iterator[LeftOut]) -> LeftOut:
    return LeftOut(*map(np.concatenate, zip(*parts, strict=True)))


def _wide(spectrum: Spectrum, alphas: np.ndarray) -> Iterator[LeftOut]:
    form, weights = spectrum.form, spectrum.form.problem.weights
    needed = workspace.leave_one_out(form, 1, 0).total
    form.blocks.reserve(needed, "Leaving one out", resident=False)
    roots = np.sqrt(weights.of())
    basis = weights.F * roots
    vectors = spectrum.vectors - (spectrum.vectors @ basis.T) @ basis
    components, squared = weights.project_rows(form.problem.y.copy()) @ vectors.T, vectors**2
    # A row that P removes is fitted exactly. In any other a tiny 1 − Hᵢᵢ is no rounding, as α is a
    # factor of both it and the residual.
    squared[:, squared.sum(axis=0) < LEAST_COMPLEMENT] = 0
    for alpha, reciprocals in zip(alphas, spectrum.reciprocals(alphas), strict=True):
        shrinkage = max(alpha, spectrum.least_value) * reciprocals[None]
        squares, complements = ((shrinkage * components) @ vectors)[None] ** 2, shrinkage @ squared
        errors = left_out_errors(squares, complements, least=0)
        yield LeftOut(errors, squares.sum(axis=2), complements @ (roots > 0), np.zeros(1))


def _tall(
    form: Primal, spectrum: Spectrum, alphas: np.ndarray, *, interpolates: bool
) -> Iterator[LeftOut]:
    """Sums for consecutive runs of `alphas`: one, unless its inverses do not fit in memory."""
    reciprocals, problem = spectrum.reciprocals(alphas), form.problem
    chosen, interpolation = np.arange(alphas.size), np.eye(alphas.size)
    if interpolates and reciprocals.size:
        # Leverages are at most 1, so errors relative to the smallest α's row are absolute ones.
        relative = reciprocals / reciprocals.max(axis=0)
        chosen, interpolation = interpolative_decomposition(relative, _LEVERAGE_ERROR)
    needed = workspace.leave_one_out(form, alphas.size, chosen.size).total
    if needed > form.blocks.free_bytes and alphas.size > 1:
        for half in np.array_split(alphas, 2):
            yield from _tall(form, spectrum, half, interpolates=interpolates)
        return
    form.blocks.reserve(needed, "Leaving one out", resident=False)
    inverses, solutions = map(spectrum.inverse, alphas[chosen]), spectrum.solutions(alphas[:, None])
    y = problem.y, problem.y_coordinates[0]
    yield left_out_sums(form.gram, inverses, interpolation, solutions, *y)
