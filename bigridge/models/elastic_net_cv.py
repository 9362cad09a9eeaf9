"""The elastic net at the penalty that predicts held-out rows best."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bigridge.formats.fields import as_labels
from bigridge.models import options
from bigridge.models.elastic_net_job import ElasticNetJob
from bigridge.models.linear import LinearModel
from bigridge.models.splits import make_folds
from bigridge.models.tuned import Tuned
from bigridge.operators.problem import Folds, Problem
from bigridge.solvers.diagnostics import largest_columns
from bigridge.solvers.elastic_net import ElasticNetFits, default_alphas
from bigridge.solvers.tuning import Curve
from bigridge.store.location import PathLike


class ElasticNetCV(Tuned, LinearModel):
    """`ElasticNet` with α chosen by cross-validation. The folds and the final fit share each pass.

    Args:
        alphas: The penalties to try, by default those of `enet_path`.
        cv: A number of unshuffled folds; "auto" for five shuffled ones; a scikit-learn splitter;
            or a list of (training rows, held-out rows).
        random_state: The seed of the shuffle.

    The other arguments, and the attributes not listed here, are those of `ElasticNet`.

    Attributes:
        alpha_: The chosen penalty, which all targets share.
        alphas_: The penalties tried: yours in the order given, or the default ones falling.
        cv_errors_: For each, the weighted mean squared held-out residual, averaged over targets.
        cv_method_: "kfold".
    """

    def __init__(
        self,
        alphas: ArrayLike | None = None,
        *,
        l1_ratio: float = 0.5,
        cv: Any = 5,
        fit_intercept: bool = True,
        standardize: bool = False,
        penalty_factor: ArrayLike | None = None,
        tol: float = 1e-6,
        max_iter: int | None = None,
        memory_limit: int | str | None = None,
        checkpoint: PathLike | None = None,
        verbose: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.alphas = alphas
        self.l1_ratio = l1_ratio
        self.cv = cv
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.tol = tol
        self.max_iter = max_iter
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose α, and fit on all rows. The arguments are those of `RidgeCV.fit`."""
        grid = None if self.alphas is None else options.non_negative(self.alphas, "alphas").ravel()
        job = ElasticNetJob(X, y, sample_weight, self.get_params(deep=False))
        folds = self._folds(job, job.data.groups if groups is None else groups)
        with job.fitting("ElasticNetCV"):
            design = job.design  # which holds its memory for good
            if grid is None:
                with job.budget.temporarily():
                    grid = default_alphas(Problem(design, job.y), job.penalty, job.settings)
            problem = Problem(design, job.y, folds)
            settings = replace(job.settings, phase="Cross-validating")
            fits = ElasticNetFits(problem, grid, job.penalty, settings)
            errors = fits.held_out_squares / problem.held_out_weight()
            [best] = Curve(fits.alphas, errors, fits.worst_error, fits.iterations).best(False)
            self._adopt(job, fits.only(best))

        self.alpha_, self.alphas_ = float(fits.alphas[best]), fits.alphas
        self.cv_errors_, self.cv_method_ = errors.mean(axis=1), "kfold"
        # For the report, which has only the saved model to go on.
        self._traced_columns_ = largest_columns(np.atleast_2d(self.coef_)[0])
        self._traced_coefs_ = fits.some_coefficients(self._traced_columns_)[:, 0]
        # No larger α can change a fit that has selected nothing.
        is_empty = self.alphas is None or not fits.norms[best].any()
        self._is_settled_ = bool(np.ptp(grid) == 0 or (is_empty and self.alpha_ == grid.max()))
        job.warn_if_cut_short(fits, grid.size)
        for notice in self._edge_notices():
            warnings.warn(notice, stacklevel=2)
        self.convergence_ = job.verdict(fits.worst_error, fits.iterations)
        return self

    def _folds(self, job: ElasticNetJob, groups: Any) -> Folds:
        """The folds of `cv`, after one that trains on all rows and holds none out."""
        if isinstance(self.cv, str) and self.cv != "auto":
            raise ValueError(
                'For the elastic net, cv must be "auto", a number of folds, a splitter or a list '
                f"of splits, not {self.cv!r}.\nSaving keeps only a splitter's description."
            )
        labels = None if groups is None else as_labels(groups, len(job.data), "groups")
        folds = make_folds(self.cv, job, labels, job.settings.subspace.seed)
        job.budget.hold(folds.train.nbytes + folds.test.nbytes, "Keeping the folds")
        return Folds(np.insert(folds.train, 0, 1, axis=0), np.insert(folds.test, 0, 0, axis=0))
