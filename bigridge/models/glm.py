"""What logistic and Poisson ridge share: the fit at a given or a chosen penalty."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from bigridge.core.convergence import Convergence
from bigridge.fitting.linear.baselines import constant_deviance
from bigridge.fitting.linear.glm import GLM, GLMFit
from bigridge.fitting.linear.losses import Loss
from bigridge.fitting.linear.problem import Regression
from bigridge.formats.tables.lazy import computing_together
from bigridge.models import options
from bigridge.models.facts import fold_facts, regression_facts
from bigridge.models.job import SCALING_HINT, Job
from bigridge.models.linear import Linear
from bigridge.models.splits import make_folds
from bigridge.models.tuned import Tuned
from bigridge.operators.weights import Folds

DEFAULT_MAX_ITER = 200
_UNIT = "Newton steps"


class GeneralisedLinear(Linear, BaseEstimator):
    convergence_: Convergence

    @abstractmethod
    def _loss(self, job: Job, y: Any, sample_weight: Any, offset: Any) -> tuple[Regression, Loss]:
        """Check the targets and all that comes with them."""

    def _take(self, job: Job, fit: GLMFit) -> None:
        self.coef_, self.intercept_ = fit.coefficients, fit.intercepts
        self.n_iter_, self.solver_ = fit.outcome.iterations, "newton-cg"
        self._columns = job.data._columns.in_memory()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class AtOnePenalty(GeneralisedLinear):
    alpha: float

    @computing_together
    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Fit the model. The arguments are those of `Ridge.fit`, but y has one value a row."""
        alpha, parameters = options.single_number(self.alpha, "alpha"), self.get_params(deep=False)
        settings = options.solver_settings(parameters, DEFAULT_MAX_ITER)
        job = Job(X, parameters, blas_threads=False)
        regression, loss = self._loss(job, y, sample_weight, offset)
        with job.fitting(type(self).__name__) as checkpoint:
            glm = GLM(job.engine, regression, loss, np.array([alpha]), checkpoint)
            fit = checkpoint.run("fit", glm.fit, alpha, None, settings)
        self._take(job, fit)
        self._facts_ = regression_facts(job.data, y, regression, glm.columns)
        self.convergence_ = job.convergence(fit.outcome, settings, hint=SCALING_HINT, unit=_UNIT)
        return self


class CrossValidated(Tuned, GeneralisedLinear):
    alphas: ArrayLike | None
    cv: Any
    _error_name = "mean deviance"

    @computing_together
    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Choose α, then fit on all rows. The arguments are those of `RidgeCV.fit`."""
        grid = options.grid(self.alphas)
        parameters = self.get_params(deep=False)
        settings = options.solver_settings(parameters, DEFAULT_MAX_ITER)
        job = Job(X, parameters, blas_threads=False)
        regression, loss = self._loss(job, y, sample_weight, offset)
        folds = self._folds(job, regression, job.groups(groups), settings.seed)
        with job.fitting(type(self).__name__) as checkpoint:
            glm = GLM(job.engine, regression, loss, grid, checkpoint)
            tuned = checkpoint.run("folds", glm.cross_validate, grid, folds, settings)
            curve, self._is_settled_, start = tuned
            self.alpha_ = float(curve.alphas[curve.best(False)[0]])
            fit = checkpoint.run("fit", glm.fit, self.alpha_, start, settings)
        self._take(job, fit)
        held_out = fold_facts(constant_deviance(regression, loss, folds), folds)
        self._facts_ = regression_facts(job.data, y, regression, glm.columns, **held_out)
        self.alphas_, self.cv_errors_, self.cv_method_ = curve.alphas, curve.errors[:, 0], "kfold"
        self._warn_of_edges()
        outcome, subject = fit.outcome, "The fit"
        if curve.outcome.error > max(settings.tol, outcome.error):
            outcome, subject = curve.outcome, "A fit within cross-validation"
        self.convergence_ = job.convergence(
            outcome, settings, subject, hint=SCALING_HINT, unit=_UNIT
        )
        return self

    def _folds(self, job: Job, regression: Regression, groups: Any, seed: int | None) -> Folds:
        return make_folds(self.cv, job, regression, groups, seed)
