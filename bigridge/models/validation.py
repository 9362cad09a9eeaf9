"""From the `cv` option to a curve of held-out error against α."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bigridge.core.checkpoint import remembered
from bigridge.core.errors import DataError
from bigridge.models.regression_job import RegressionJob
from bigridge.models.splits import make_folds
from bigridge.operators.design import Design
from bigridge.operators.problem import Problem
from bigridge.solvers import tuning
from bigridge.solvers.diagnostics import cheap_spectrum
from bigridge.solvers.leave_one_out import exact_curve
from bigridge.solvers.probes import Probes
from bigridge.solvers.spectral import Spectrum, spectral_system
from bigridge.solvers.tuning import Curve

_BY_ROW = ("loo", "approximate_loo", "gcv")
_EXACT_ENOUGH = 1e-6  # no iteration could improve on a decomposition's rounding


class Validation:
    """Construction checks `cv` and makes no pass. `choose` does the work.

    Attributes:
        method: "loo", "approximate_loo", "gcv" or "kfold", once `choose` has run.
        tol: What the fits behind the curve were solved to.
        spectrum: The whole spectrum, where it was needed or cheap.
        singular_values: All of them, the leading ones, or None.
    """

    def __init__(self, cv: Any, job: RegressionJob, groups: np.ndarray | None) -> None:
        self._job, self.tol = job, job.settings.tol
        self._settings = replace(job.settings, phase="Cross-validating")
        self.spectrum: Spectrum | None = None
        self.singular_values: np.ndarray | None = None
        self.method = cv if isinstance(cv, str) else "kfold"
        if self.method not in (*_BY_ROW, "auto", "kfold") or (
            isinstance(cv, str) and cv == "kfold"
        ):
            raise ValueError(
                f"cv must be one of auto, {', '.join(_BY_ROW)}, a number of folds, a splitter or "
                f"a list of splits, not {cv!r}.\nSaving keeps only a splitter's description."
            )
        n_weighted = len(job.data) if job.weights is None else np.count_nonzero(job.weights)
        if n_weighted < 2:
            raise DataError("Cross-validation needs 2 rows with weight, and there is 1 sample.")
        if groups is not None and self.method == "auto":
            self.method = "kfold"
        elif groups is not None and self.method in _BY_ROW:
            warnings.warn(
                f'cv="{cv}" leaves out rows, not groups, and may flatter the model. Folds keep '
                "groups together.",
                stacklevel=3,
            )
        self._make_folds = partial(make_folds, cv, job, groups, job.settings.subspace.seed)
        self._folds = self._make_folds() if self.method == "kfold" else None

    def choose(
        self, problem: Problem, alphas: np.ndarray | None, per_target: bool
    ) -> tuple[Curve, bool]:
        """The curve, and whether its grid is known to reach far enough."""
        design = problem.design
        if self.method == "loo":
            system = spectral_system(problem)
            self.spectrum = Spectrum(system, _exact_purpose(design, system.is_primal))
        else:
            self.spectrum = cheap_spectrum(problem)
        if self.spectrum is not None:
            self.singular_values = self.spectrum.singular_values

        def measure() -> tuple[Curve, bool, float, np.ndarray | None]:
            curve_at = self._criterion()
            if alphas is None:
                found = tuning.search(curve_at, design.typical_eigenvalue, per_target, self.tol)
            else:
                found = curve_at(alphas), len(set(alphas)) == 1
            return *found, self.tol, self.singular_values

        def run(method: str) -> tuple[Curve, bool]:
            self.method = method
            with self._job.budget.temporarily():
                curve, is_settled, self.tol, self.singular_values = remembered(method, measure)
            return curve, is_settled

        if self.method != "auto":
            curve, is_settled = run(self.method)
            self._flag_unjudged(curve)
            return curve, is_settled
        if self.spectrum is not None:
            curve, is_settled = run("loo")
            if np.isfinite(curve.errors).all() and curve.solver_error <= self.tol:
                return curve, is_settled
        return run("kfold")

    def _flag_unjudged(self, curve: Curve) -> None:
        unjudged = curve.alphas[np.isinf(curve.errors).any(axis=1)]
        if unjudged.size:
            message = (
                f'cv="{self.method}" cannot judge alpha up to {unjudged.max():g}, where rows are '
                "fitted almost exactly.\nA number of folds can."
            )
            if unjudged.size == curve.alphas.size:
                raise DataError(message)
            warnings.warn(message, stacklevel=4)

    def _criterion(self) -> Callable[[np.ndarray], Curve]:
        design, y, generalised = self._job.design, self._job.y, self.method == "gcv"
        self.tol = self._settings.tol
        if self.method == "kfold":
            problem = Problem(design, y, self._folds or self._make_folds())
            return partial(tuning.fold_curve, problem, settings=self._settings)
        if self.spectrum is not None and self.method != "approximate_loo":
            self.tol = max(self.tol, _EXACT_ENOUGH)
            return partial(exact_curve, self.spectrum, generalised=generalised)
        probes = Probes(design, y, self._settings)
        self.tol = probes.tol
        if self.singular_values is None and probes.singular_values.size:
            self.singular_values = probes.singular_values
        return partial(probes.curve, generalised=generalised)


def _exact_purpose(design: Design, is_primal: bool) -> str:
    purpose = 'Exact leave-one-out (which cv="approximate_loo" or folds can replace)'
    if design.is_wide and is_primal:
        column = design.magnitudes.argmax()
        return f"Column {column} dwarfs the others, which standardize=True would mend. {purpose}"
    return purpose
