"""Ridge regression at the penalty that predicts held-out rows best."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bigridge.formats.fields import as_labels
from bigridge.models import options
from bigridge.models.linear import LinearModel
from bigridge.models.regression_job import RegressionJob
from bigridge.models.splits import make_folds
from bigridge.operators.problem import Problem
from bigridge.solvers import tuning
from bigridge.solvers.fits import RidgeFits


class RidgeCV(LinearModel):
    """`Ridge` with α chosen by cross-validation. All folds and penalties share each pass.

    Args:
        alphas: The penalties to try. By default, four a decade around the data's own scale,
            extended for as long as the best is at an edge.
        cv: "auto" for five shuffled folds; a number of unshuffled folds; a scikit-learn splitter;
            or a list of (training rows, held-out rows). The first two keep groups together.
        alpha_per_target: Whether each target gets its own α.
        random_state: The seed of the shuffle.

    The other arguments, and the attributes not listed here, are those of `Ridge`.

    Attributes:
        alpha_: The chosen penalty, or with `alpha_per_target` one for each target.
        alphas_: The penalties tried: yours in the order given, or the default ones rising.
        cv_errors_: For each, the weighted mean squared held-out residual, averaged over targets;
            with `alpha_per_target`, of shape (alphas, targets).
        cv_method_: How the errors were found: "kfold".
    """

    def __init__(
        self,
        alphas: ArrayLike | None = None,
        *,
        cv: Any = "auto",
        alpha_per_target: bool = False,
        fit_intercept: bool = True,
        standardize: bool = False,
        penalty_factor: ArrayLike | None = None,
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        memory_limit: int | str | None = None,
        verbose: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.alphas = alphas
        self.cv = cv
        self.alpha_per_target = alpha_per_target
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.memory_limit = memory_limit
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose α, then fit on all rows.

        Args:
            groups: A label for each row; no group is split between training and held-out rows.
                A dataset brings its own. The other arguments are those of `Ridge.fit`.
        """
        alphas = (
            None if self.alphas is None else options.non_negative(self.alphas, "alphas").ravel()
        )
        per_target = options.flag(self.alpha_per_target, "alpha_per_target")
        job = RegressionJob(X, y, sample_weight, self.get_params(deep=False))
        per_target &= job.y.ndim == 2
        groups = job.data.groups if groups is None else groups
        labels = None if groups is None else as_labels(groups, len(job.data), "groups")
        folds = make_folds(self.cv, job, labels, self.random_state)

        with job.running():
            settings = replace(job.settings, phase="Cross-validating")
            curve_at = partial(
                tuning.fold_curve, Problem(job.design, job.y, folds), settings=settings
            )
            if alphas is None:
                scale = job.design.typical_eigenvalue
                curve, is_settled = tuning.search(curve_at, scale, per_target, settings.tol)
            else:
                curve, is_settled = curve_at(alphas), np.unique(alphas).size == 1
            chosen = curve.alphas[curve.best(per_target)]
            problem = Problem(job.design, job.y)
            fits = RidgeFits(problem, np.broadcast_to(chosen, (1, job.n_targets)), job.settings)
            self._adopt(job, fits)

        self.alpha_ = chosen if per_target else float(chosen[0])
        self.alphas_, self.cv_method_ = curve.alphas, "kfold"
        self.cv_errors_ = curve.errors if per_target else curve.errors.mean(axis=1)
        if not is_settled:
            _warn_at_edge(chosen, curve.alphas)
        if curve.solver_error > max(settings.tol, fits.errors.max()):
            self.convergence_ = job.verdict(curve.solver_error, curve.iterations, "A fold's fit")
        else:
            self.convergence_ = job.verdict(fits.errors.max(), fits.iterations)
        return self


def _warn_at_edge(chosen: np.ndarray, alphas: np.ndarray) -> None:
    for edge, side in ((alphas.min(), "smaller"), (alphas.max(), "larger")):
        if edge > 0 and edge in chosen:
            warnings.warn(
                f"The best alpha, {edge:g}, is at the edge of the grid, so a {side} one may be "
                f"better. Add {side} values to alphas.",
                stacklevel=3,
            )
