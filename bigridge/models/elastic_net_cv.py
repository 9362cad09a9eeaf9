"""The elastic net at the penalty that predicts held-out rows best."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bigridge.fitting.linear.baselines import constant_error
from bigridge.fitting.linear.curve import Curve
from bigridge.fitting.linear.diagnostics import largest_columns
from bigridge.fitting.linear.elastic_net import (
    continued,
    default_alphas,
    elastic_net_problem,
    fit_elastic_net,
)
from bigridge.fitting.linear.problem import Regression
from bigridge.formats.tables.lazy import computing_together
from bigridge.models import options
from bigridge.models.enet_path import warn_if_cut_short
from bigridge.models.facts import fold_facts, regression_facts
from bigridge.models.job import Job
from bigridge.models.linear import LinearModel
from bigridge.models.splits import make_folds
from bigridge.models.tuned import Tuned
from bigridge.operators.design import Standardize
from bigridge.operators.weights import Folds
from bigridge.store.location import PathLike


class ElasticNetCV(Tuned, LinearModel):
    """`ElasticNet` with α chosen by cross-validation. The folds and the final fit share each pass.

    Args:
        alphas: The penalties to try, by default those of `enet_path`. With standardize="numbers",
            those go on to weaker ones for as long as the held-out error falls.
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
        standardize: Standardize = False,
        penalty_factor: ArrayLike | None = None,
        tol: float = 1e-6,
        max_iter: int | None = None,
        memory_limit: int | str | None = None,
        checkpoint: PathLike | None = None,
        verbose: bool = False,
        random_state: int | None = 0,
        positive: bool = False,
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
        self.positive = positive

    @computing_together
    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose α, and fit on all rows. The arguments are those of `RidgeCV.fit`."""
        grid = options.grid(self.alphas)
        l1_ratio = options.fraction(self.l1_ratio, "l1_ratio")
        positive = options.flag(self.positive, "positive")
        parameters = self.get_params(deep=False)
        settings = replace(options.solver_settings(parameters), phase="Cross-validating")
        job = Job(X, parameters, blas_threads=False)
        regression = job.regression(y, sample_weight)
        folds = self._folds(job, regression, job.groups(groups), settings.seed)
        with job.fitting(type(self).__name__) as checkpoint:
            problem, penalty = elastic_net_problem(
                job.engine, regression, l1_ratio, checkpoint, positive
            )
            if grid is None:
                grid = default_alphas(problem, penalty, checkpoint)
            # Beside scaled numbers, rare levels and words join only at far weaker penalties.
            goes_on = self.alphas is None and regression.options.standardize == "numbers"
            grid, problem = continued(grid) if goes_on else grid, problem.with_folds(folds)
            fits = fit_elastic_net(
                problem, grid, penalty, settings, checkpoint, may_end_early=goes_on
            )
            errors = fits.held_out_squares / problem.weights.held_out_total()
            [best] = Curve(fits.alphas, errors, fits.outcome).best(False)
            self._adopt(job, regression, fits.only(best))

        self.alpha_, self.alphas_ = float(fits.alphas[best]), fits.alphas
        self.cv_errors_, self.cv_method_ = errors.mean(axis=1), "kfold"
        # For the report, which has only the saved model to go on.
        held_out = fold_facts(constant_error(regression, folds), folds)
        self._facts_ = regression_facts(job.data, y, regression, problem.design.columns, **held_out)
        self._traced_columns_ = largest_columns(self._facts_.effects(np.atleast_2d(self.coef_)[0]))
        self._traced_coefs_ = fits.some_coefficients(self._traced_columns_)[:, 0]
        # No larger α can change a fit that has selected nothing.
        is_empty = self.alphas is None or not fits.norms[best].any()
        self._is_settled_ = bool(np.ptp(grid) == 0 or (is_empty and self.alpha_ == grid.max()))
        self._is_settled_ |= fits.shortfall is None and fits.alphas.size < grid.size
        warn_if_cut_short(fits, grid.size)
        self._warn_of_edges()
        self.convergence_ = job.convergence(fits.outcome, settings)
        return self

    def _folds(self, job: Job, regression: Regression, groups: Any, seed: int | None) -> Folds:
        """The folds of `cv`, after one that trains on all rows and holds none out."""
        folds = make_folds(self.cv, job, regression, groups, seed)
        job.budget.hold(folds.train.nbytes + folds.test.nbytes, "Keeping the folds")
        return Folds(np.insert(folds.train, 0, 1, axis=0), np.insert(folds.test, 0, 0, axis=0))


class LassoCV(ElasticNetCV):
    """`Lasso` with α chosen by cross-validation.

    It is `ElasticNetCV` with `l1_ratio=1`, and has that class's other arguments and attributes.
    """

    def __init__(
        self,
        alphas: ArrayLike | None = None,
        *,
        cv: Any = 5,
        positive: bool = False,
        fit_intercept: bool = True,
        standardize: Standardize = False,
        penalty_factor: ArrayLike | None = None,
        tol: float = 1e-6,
        max_iter: int | None = None,
        memory_limit: int | str | None = None,
        checkpoint: PathLike | None = None,
        verbose: bool = False,
        random_state: int | None = 0,
    ) -> None:
        super().__init__(
            alphas,
            l1_ratio=1.0,
            cv=cv,
            positive=positive,
            fit_intercept=fit_intercept,
            standardize=standardize,
            penalty_factor=penalty_factor,
            tol=tol,
            max_iter=max_iter,
            memory_limit=memory_limit,
            checkpoint=checkpoint,
            verbose=verbose,
            random_state=random_state,
        )
