"""Ridge's leverages, and its coefficients' variances when the noise has a variance of 1.

With S = (XᵀX + αC)⁻¹, the posterior variances are the diagonal of S, and the sampling ones that of
S XᵀX S. They come from the whole inverse on the short dimension, or from a solve for each column
that is asked for, or else from random probes. Variances have the shape (2, columns).
"""

from dataclasses import replace

import numpy as np
import scipy.linalg

from bigridge.core import progress
from bigridge.core.block import Axis
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.errors import DataError
from bigridge.fitting.iteration import Iterations, Settings, iterate
from bigridge.fitting.linear import workspace
from bigridge.fitting.linear.fits import fit_ridge
from bigridge.fitting.linear.forms import Form, Primal, short_form
from bigridge.fitting.linear.plan import Plan, describe, plan_ridge
from bigridge.fitting.linear.preconditioning import PrimalPreconditioner
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.systems import Systems
from bigridge.fitting.multiply import multiply
from bigridge.linalg.cg import CGState, conjugate_gradients
from bigridge.linalg.vectors import dots
from bigridge.operators import products
from bigridge.operators.leverage import quadratic_forms_of

N_PROBES = 64
_GAIN = 1e-10  # in the residual of a column's solve
_PROBING_TOL = 1e-4
# The dual subtracts from 1/α, which cancels digits where a column is this much larger than α.
_LARGEST_IN_DUAL = 1e7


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

    def variances(self) -> np.ndarray:
        """With zeros for projected columns."""
        form, M, design = self._form, self._M, self._form.problem.design
        if form.is_primal:
            variances = np.array([M.diagonal(), np.einsum("ij,ij->i", M @ self._gram, M)])
            return design.scaled(design.scaled(variances))
        forms = quadratic_forms_of(form.blocks, [M, M @ M], np.sqrt(self._weights.of()))
        explained, sampling = design.scaled(design.scaled(forms))
        return design.scaled(design.scaled(np.array([(1 - explained) / self._alpha, sampling])))


def variances_at(
    problem: Problem, alpha: float, columns: np.ndarray, settings: Settings
) -> tuple[np.ndarray, bool]:
    """By conjugate gradients in the primal. Also returns whether every solve converged."""
    form, design = Primal(problem), problem.design
    systems = Systems.every(np.full((1, columns.size), alpha))
    out, has_converged = np.zeros((2, columns.size)), True
    for plan in plan_ridge(form, systems, replace(settings, solver="cg")):
        for batch in plan.batches:
            plan.begin(form.blocks, "Solving for the standard errors")
            wanted, rhs = columns[batch.target], np.zeros((len(batch), form.size))
            rhs[range(len(batch)), wanted] = design.scale_at(wanted)
            # A projected column's coefficient is T(F W y − Cγ), whose two parts are independent.
            T = design.unpenalised.to_coefficients[:, 1:] @ (design.columns.free[:, None] == wanted)
            rhs -= T.T @ form.gram.C(0)
            x, posterior, is_done = _solve(form, batch, plan.rank, rhs, settings)
            sampling = dots(x, form.times(x, batch.fold))
            out[:, batch.target] = np.array([posterior, sampling]) + np.sum(T**2, axis=0)
            has_converged &= is_done
    return out, has_converged


def _solve(
    form: Primal, systems: Systems, n_heavy: int, rhs: np.ndarray, settings: Settings
) -> tuple[np.ndarray, np.ndarray, bool]:
    """x, xᵀb, and whether they converged."""
    alpha = systems.alpha[0]
    precondition, diagonal = PrimalPreconditioner(form, systems, n_heavy), form.diagonal(alpha)
    goals = np.maximum(_GAIN**2 * dots(rhs, rhs / diagonal), 1e-300)
    cg = CGState.at_zero(rhs)
    steps = conjugate_gradients(
        lambda p, which: form.times(p, systems.fold[which]) + alpha * form.penalised(p),
        lambda r, which: precondition(r, systems[which]),
        lambda r, which: np.sqrt(dots(r, r / diagonal) / goals[which]),
        cg,
    )
    is_done = iterate(steps, Iterations.of_cg(settings), Checkpoint())
    return cg.x, cg.xb, is_done and not cg.broke_down.any()


def probed_variances(problem: Problem, alpha: float, settings: Settings) -> np.ndarray:
    """The fit of pure noise z has the sampling variance. Fitting with the prior mean z/√α adds the
    rest of the posterior's (Papandreou and Yuille 2010). Each is a mean over `N_PROBES` draws.
    """
    design, budget = problem.design, problem.design.engine.budget
    rng, roots = np.random.default_rng(settings.seed), np.sqrt(problem.weights.of())
    settings, sums = replace(settings, tol=_PROBING_TOL), np.zeros((2, design.n_columns))
    most = max(1, budget.free // (8 * 8 * (design.n_rows + design.n_columns)))
    counts = np.diff([*range(0, N_PROBES, most), N_PROBES])

    def fits(y: np.ndarray) -> np.ndarray:
        with budget.temporarily():
            probed = Problem.of(design, y.T, problem.weights.rows)
            alphas = np.full((1, len(y)), alpha)
            return fit_ridge(probed, alphas, settings, Checkpoint()).coefficients([0])[0]

    for count in counts:
        with budget.temporarily():
            budget.hold(8 * count * (design.n_rows + design.n_columns), "The probes")
            noise = rng.choice([-1.0, 1.0], (count, design.n_rows)) / np.where(roots > 0, roots, 1)
            sums[1] += np.sum(fits(noise) ** 2, axis=0)
            if alpha > 0:
                signs = rng.choice([-1.0, 1.0], (count, design.n_columns))
                means = design.scaled(Primal(problem).penalised(signs)) / np.sqrt(alpha)
                blocks = design.blocks(Axis.COLUMNS if design.is_wide else Axis.ROWS)
                means -= fits(multiply(blocks, means, Axis.ROWS, "The probes"))
                sums[0] += np.sum(means**2, axis=0)
    return np.array([sums.sum(axis=0), sums[1]]) / N_PROBES
