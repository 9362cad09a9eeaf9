"""The standard errors and leverages of a weighted ridge problem.

With G = XᵀW X and S = (G + αC)⁻¹, coefficient j is the product of its **influence** √W X S eⱼ with
the weighted targets √W y. For noise of variance 1, its posterior variance is Sⱼⱼ, and its sampling
variance is the influence's squared norm. If rows come in groups, the influence times the weighted
residuals is summed over each group before it is squared (Liang and Zeger 1986).

The variances come from the whole inverse on the short dimension, or from a solve for each column
that is asked for, or else from random probes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from bigridge.core import progress
from bigridge.core.block import Axis
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.errors import DataError
from bigridge.fitting.iteration import Iterations, Settings, iterate
from bigridge.fitting.linear import workspace
from bigridge.fitting.linear.final import degrees_of_freedom
from bigridge.fitting.linear.fits import fit_all
from bigridge.fitting.linear.forms import Form, Primal, short_form
from bigridge.fitting.linear.path import Path
from bigridge.fitting.linear.plan import describe, plan_ridge
from bigridge.fitting.linear.preconditioning import primal_preconditioner
from bigridge.fitting.linear.probes import Probing, probes_for
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.systems import Systems
from bigridge.fitting.multiply import multiply
from bigridge.fitting.plan import Plan
from bigridge.linalg.cg import CGState, conjugate_gradients
from bigridge.linalg.vectors import dots
from bigridge.operators import products
from bigridge.operators.leverage import quadratic_forms_of

N_PROBES = 64
_PURPOSE = "Finding the standard errors"
_GAIN = 1e-10  # in the residual of a column's solve
_PROBING_TOL = 1e-4
# The dual subtracts from 1/α, which cancels digits where a column is this much larger than α.
_LARGEST_IN_DUAL = 1e7
_QUICK_TO_INVERT = 2000
_MOST_ROUNDING = 1e-6  # in a sampling variance, relative to it


class Errors(NamedTuple):
    posterior: np.ndarray  # (targets, columns)
    sampling: np.ndarray
    is_exact: np.ndarray  # (columns,)
    dispersions: np.ndarray  # (targets,)


def standard_errors(
    problem: Problem,
    alpha: float,
    columns: np.ndarray | None,
    gradients: np.ndarray,
    squares: np.ndarray,
    groups: np.ndarray | None,
    dispersion: float | None,
    settings: Settings,
) -> Errors:
    """For any smooth loss, whose Hessian's weights are those of `problem`.

    Args:
        columns: Positions, whose errors are then exact at any size, or None for all.
        gradients: Of half of each row's weighted deviance by its score, as (targets, rows). For
            ridge that is w times the residual, of either sign.
        squares: Each target's weighted sum of squared Pearson residuals.
        groups: Each row's group, numbered from 0.
        dispersion: σ², or None to estimate it from `squares`.
    """
    design, roots = problem.design, np.sqrt(problem.weights.of())
    places = np.arange(design.n_columns) if columns is None else columns
    residuals = np.divide(gradients, roots, np.zeros(gradients.shape), where=roots > 0)
    noise = Noise() if groups is None else Noise.in_groups(residuals, groups)

    one_by_one, is_exact = np.isin(places, design.columns.free), np.ones(places.size, bool)
    is_quick = min(design.engine.shape) <= _QUICK_TO_INVERT
    is_worth_inverting = columns is None or dispersion is None or is_quick
    df = None
    if inverse := Inverse.if_it_fits(problem, alpha) if is_worth_inverting else None:
        variances, df = inverse.variances(places, noise), inverse.degrees_of_freedom()
    elif columns is None:
        variances, is_exact[:] = _probed_variances(problem, alpha, noise, settings), False
    else:
        variances, one_by_one[:] = np.zeros((1 + noise.count, places.size)), True
    del inverse
    if one_by_one.any():
        solved = _solved_variances(problem, alpha, places[one_by_one], noise, settings)
        variances[:, one_by_one], is_exact[one_by_one] = solved

    dispersions = np.full((len(gradients), 1), dispersion or 0.0)
    if dispersion is None:
        if df is None:
            [df] = Checkpoint().follow(degrees_of_freedom(problem, np.array([alpha]), settings))
        if (freedom := problem.weights.n_weighted - df - design.fit_intercept) < 1e-6:
            raise DataError(
                "The fit leaves no residual from which to estimate the noise.\nPass noise=."
            )
        dispersions[:, 0] = squares / freedom
    posterior, sampling = np.split(np.maximum(variances, 0), [1])
    if groups is None:
        sampling = dispersions * sampling
    return Errors(np.sqrt(dispersions * posterior), np.sqrt(sampling), is_exact, dispersions[:, 0])


def leverages(problem: Problem, alpha: float, settings: Settings) -> tuple[np.ndarray, bool]:
    """The hat matrix's diagonal, and whether it is exact."""
    if inverse := Inverse.if_it_fits(problem, alpha):
        return inverse.leverages(), True
    with problem.design.engine.budget.temporarily():
        probes = Checkpoint().follow(probes_for(problem, settings, Probing()))
        return Checkpoint().follow(probes.leverages(np.array([alpha])))[0], False


@dataclass(frozen=True)
class Noise:
    """The covariance UᵀU of the weighted targets: one U for each target, or I for them all.

    Variances have a row for the posterior, and then one for each of these.
    """

    factors: tuple[sp.csr_array | None, ...] = (None,)

    @classmethod
    def in_groups(cls, residuals: np.ndarray, groups: np.ndarray) -> "Noise":
        """Each row of U holds one group's residuals."""
        return cls(tuple(sp.csr_array((x, (groups, np.arange(x.size)))) for x in residuals))

    @property
    def count(self) -> int:
        return len(self.factors)

    @property
    def is_independent(self) -> bool:
        return self.factors[0] is None

    def of(self, influences: np.ndarray) -> np.ndarray:
        """The sampling variances of the coefficients that have these influences."""
        sums = (influences.T if U is None else U @ influences.T for U in self.factors)
        return np.array([np.einsum("kj,kj->j", x, x) for x in sums])


class Inverse:
    """(G + αI)⁻¹, on the short dimension."""

    def __init__(self, form: Form, alpha: float) -> None:
        self._form, self._alpha, self._weights = form, alpha, form.problem.weights
        progress.report("Inverting", None)
        self._gram = form.dense(np.zeros(1, int))(0)
        roots = np.sqrt(form.diagonal(alpha))
        shifted = self._gram / roots / roots[:, None]
        # A column that has been scaled to zero has no coefficient to vary.
        is_idle = (
            form.problem.design.scale_at(np.arange(form.size)) == 0 if form.is_primal else False
        )
        shifted.flat[:: form.size + 1] += form.penalised(alpha) / roots**2 + is_idle
        try:
            factor = scipy.linalg.cho_factor(shifted, overwrite_a=True, check_finite=False)
            is_singular = factor[0].diagonal().min() ** 2 < form.resolution
        except scipy.linalg.LinAlgError:
            is_singular = True
        if is_singular:
            raise DataError(
                f"At alpha {alpha:g} the columns are dependent, so their coefficients are not "
                "determined.\nRaise alpha, or drop a column of each dependent set."
            )
        self._M = scipy.linalg.cho_solve(factor, np.diag(1 / roots).T, overwrite_b=True)
        self._M /= roots[:, None]
        if not form.is_primal:
            basis = self._weights.F * np.sqrt(self._weights.of())
            self._M -= basis.T @ (basis @ self._M)  # P commutes with it.

    @classmethod
    def if_it_fits(cls, problem: Problem, alpha: float) -> "Inverse | None":
        largest = problem.design.columns.squared_norms.max()
        for form in (short_form(problem), Primal(problem))[: 1 + problem.design.is_wide]:
            if form.is_primal or _LARGEST_IN_DUAL * alpha > largest:
                plan = Plan(describe(form), "inversion", workspace.inverse(form))
                if plan.nbytes > form.blocks.free_bytes:
                    return None
                plan.begin(form.blocks, "Inverting", resident=False)
                return cls(form, alpha)
        return None

    def degrees_of_freedom(self) -> float:
        n_projected = len(self._weights.F) - self._form.problem.design.fit_intercept
        return float(np.einsum("ij,ij", self._M, self._gram)) + n_projected

    def leverages(self) -> np.ndarray:
        form, M, F, w = self._form, self._M, self._weights.F, self._weights.of()
        if not isinstance(form, Primal):
            return w * np.sum(F**2, axis=0) + np.einsum("ij,ij->i", self._gram, M)
        scale, C = form.problem.design.scale_at(np.arange(form.size)), form.gram.C(0)
        [leverages] = quadratic_forms_of(form.blocks, [M], scale)
        if len(F):
            linear = (np.eye(len(F)) + C @ M @ C.T) @ F
            linear -= 2 * products.times(form.blocks, C @ M * scale)
            leverages += np.sum(linear * F, axis=0)
        return w * leverages

    def variances(self, columns: np.ndarray, noise: Noise) -> np.ndarray:
        """With zeros for projected columns.

        Where columns are dependent, as a category's levels are, M has entries of 1/α. They cancel
        in the sampling variance, whose formula squares them first. A column for which that may
        lose too many digits gets its influence instead, in which they cancel before the squaring.
        """
        form, design = self._form, self._form.problem.design
        formulas = self._primal_variances if form.is_primal else self._dual_variances
        variances, rounding = (x[:, columns] for x in formulas(noise))
        unsure = np.flatnonzero(np.any(rounding > _MOST_ROUNDING * variances[1:], axis=0))

        def influences(span: slice) -> np.ndarray:
            some = columns[unsure[span]]
            if form.is_primal:
                return _weighted_scores(form, self._M[some])
            return _weighted_scores(form, _unit_vectors(some, design.n_columns)) @ self._M

        held = self._M.nbytes + self._gram.nbytes + 2 * variances.nbytes
        variances[1:, unsure] = _sampling(form, noise, influences, unsure.size, held)
        return variances * design.scale_at(columns) ** 2

    def _primal_variances(self, noise: Noise) -> tuple[np.ndarray, np.ndarray]:
        """Of the scaled coefficients, and a bound on the rounding of the sampling ones."""
        form, M = self._form, self._M
        variances = np.zeros((1 + noise.count, form.size))
        variances[0] = M.diagonal()
        if not noise.is_independent:  # G says nothing of groups.
            return variances, np.full((1, form.size), np.inf)
        variances[1] = np.einsum("ij,ij->i", M @ self._gram, M)
        sizes = np.einsum("ij,ij,j->i", M, M, form.problem.design.columns.squared_norms)
        return variances, form.resolution * sizes[None]

    def _dual_variances(self, noise: Noise) -> tuple[np.ndarray, np.ndarray]:
        form, M, design = self._form, self._M, self._form.problem.design
        roots, rows, largest = np.sqrt(self._weights.of()), [], []
        for U in noise.factors:
            half = M if U is None else U @ M
            square = half.T @ half
            del half
            explained, sampling = quadratic_forms_of(form.blocks, [M, square], roots)
            rows.append(design.scaled(design.scaled(sampling)))
            largest.append(square.diagonal().max())
        posterior = (1 - design.scaled(design.scaled(explained))) / self._alpha
        rounding = form.resolution * np.outer(largest, design.columns.squared_norms)
        return np.array([posterior, *rows]), rounding


def _unit_vectors(places: np.ndarray, size: int) -> np.ndarray:
    vectors = np.zeros((places.size, size))
    vectors[np.arange(places.size), places] = 1
    return vectors


def _weighted_scores(form: Form, x: np.ndarray) -> np.ndarray:
    """A x for each x, in one pass."""
    scaled = form.problem.design.scaled(x)
    return form.problem.weights.project_rows(multiply(form.blocks, scaled, Axis.ROWS, _PURPOSE))


def _sampling(
    form: Form, noise: Noise, influences: Callable[[slice], np.ndarray], count: int, held: int
) -> np.ndarray:
    """For as many coefficients at once as fit beside `held` bytes."""
    engine, out = form.problem.design.engine, np.empty((noise.count, count))
    each = 3 * 8 * sum(engine.shape)
    step = max(1, min(count, (engine.budget.free - held) // (3 * each)))
    with engine.budget.temporarily():
        engine.budget.hold(bool(count) * (held + step * each), _PURPOSE)
        for start in range(0, count, step):
            progress.report(_PURPOSE, start / count)
            span = slice(start, start + step)
            out[:, span] = noise.of(influences(span))
    return out


def _solved_variances(
    problem: Problem, alpha: float, columns: np.ndarray, noise: Noise, settings: Settings
) -> tuple[np.ndarray, bool]:
    """By conjugate gradients in the primal. Also returns whether every solve converged."""
    form, design = Primal(problem), problem.design
    systems = Systems.every(np.full((1, columns.size), alpha), settings.tol)
    out, has_converged = np.zeros((1 + noise.count, columns.size)), True
    for plan in plan_ridge(form, systems, replace(settings, solver="cg")):
        for batch in plan.batches:
            plan.begin(form.blocks, _PURPOSE)
            wanted = columns[batch.target]
            # A projected column's coefficient is T(F W y − Cγ), whose two parts are orthogonal.
            T = design.unpenalised.to_coefficients[:, 1:] @ (design.columns.free[:, None] == wanted)
            rhs = design.scaled(_unit_vectors(wanted, form.size)) - T.T @ form.gram.C(0)
            x, posterior, is_done = _solve(form, batch, plan.rank, rhs, settings)
            out[0, batch.target] = posterior + np.sum(T**2, axis=0)
            influences = partial(_solved_influences, form, x, T)
            out[1:, batch.target] = _sampling(form, noise, influences, len(x), 2 * x.nbytes)
            has_converged &= is_done
    return out, has_converged


def _solved_influences(form: Primal, x: np.ndarray, T: np.ndarray, span: slice) -> np.ndarray:
    weights = form.problem.weights
    return _weighted_scores(form, x[span]) + T[:, span].T @ weights.F * np.sqrt(weights.of())


def _solve(
    form: Primal, systems: Systems, n_heavy: int, rhs: np.ndarray, settings: Settings
) -> tuple[np.ndarray, np.ndarray, bool]:
    """x, xᵀb, and whether they converged."""
    alpha = systems.alpha[0]
    precondition, diagonal = primal_preconditioner(form, systems, n_heavy), form.diagonal(alpha)
    goals = np.maximum(_GAIN**2 * dots(rhs, rhs / diagonal), 1e-300)
    cg = CGState.at_zero(rhs)
    steps = conjugate_gradients(
        lambda p, which: form.times(p, systems.fold[which]) + alpha * form.penalised(p),
        lambda r, which: precondition(r, systems[which]),
        lambda r, which: np.sqrt(dots(r, r / diagonal) / goals[which]),
        cg,
    )
    is_done = Checkpoint().follow(iterate(steps, Iterations.of_cg(settings)))
    return cg.x, cg.xb, is_done and not cg.broke_down.any()


def _probed_variances(
    problem: Problem, alpha: float, noise: Noise, settings: Settings
) -> np.ndarray:
    """The fit of pure noise z has the sampling variance. Fitting with the prior mean z/√α adds the
    rest of the posterior's (Papandreou and Yuille 2010). Each is a mean over `N_PROBES` draws.
    """
    design, budget = problem.design, problem.design.engine.budget
    rng, roots = np.random.default_rng(settings.seed), np.sqrt(problem.weights.of())
    settings = replace(settings, tol=_PROBING_TOL)
    sums = np.zeros((1 + noise.count, design.n_columns))
    most = max(1, budget.free // (8 * 8 * (design.n_rows + design.n_columns)))
    counts = np.diff([*range(0, N_PROBES, most), N_PROBES])

    def fits(y: np.ndarray) -> np.ndarray:
        with budget.temporarily():
            path = Path(Systems.every(np.full((1, len(y)), alpha), settings.tol))
            work = fit_all(problem.with_targets(y), settings, path)
            return Checkpoint().follow(work).coefficients()[0]

    def signs(*shape: int) -> np.ndarray:
        return rng.choice([-1.0, 1.0], shape)

    def squared_fits(weighted: np.ndarray) -> np.ndarray:
        return np.sum(fits(weighted / np.where(roots > 0, roots, 1)) ** 2, axis=0)

    for count in counts:
        with budget.temporarily():
            budget.hold(8 * count * (design.n_rows + design.n_columns), "The probes")
            independent = squared_fits(signs(count, design.n_rows))
            sums[0] += independent
            for total, U in zip(sums[1:], noise.factors, strict=True):
                total += independent if U is None else squared_fits(signs(count, U.shape[0]) @ U)
            if alpha > 0:
                means = Primal(problem).penalised(signs(count, design.n_columns))
                means = design.scaled(means) / np.sqrt(alpha)
                blocks = design.blocks(Axis.COLUMNS if design.is_wide else Axis.ROWS)
                means -= fits(multiply(blocks, means, Axis.ROWS, "The probes"))
                sums[0] += np.sum(means**2, axis=0)
    return sums / N_PROBES
