"""`fit`, which every linear model shares. A model says only what its loss and its penalty are."""

from contextlib import ExitStack
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Tags

from bigridge.engine import vec
from bigridge.engine.temporary import for_a_model
from bigridge.fitting.iteration import DEFAULT_MAX_ITER, Outcome, Settings
from bigridge.fitting.linear.final import Final, final_path, fit_final
from bigridge.fitting.linear.needs import Outline, needs_of
from bigridge.fitting.linear.problem import Regression, Selection
from bigridge.fitting.placement import keep_to_the_plan, plan_memory
from bigridge.formats.tables.lazy import computing_together
from bigridge.inputs.arrays import as_dataset
from bigridge.models import options
from bigridge.models.facts import regression_facts
from bigridge.models.gaps import filled
from bigridge.models.job import SCALING_HINT, Job, row_weights
from bigridge.models.linear import Linear
from bigridge.models.parameters import Supervised, estimator
from bigridge.models.starting import start_from
from bigridge.models.validation import Choice, Validation, given_penalty
from bigridge.operators.design import ColumnSummary, Standardize


@estimator
class LinearEstimator(Linear, Supervised, BaseEstimator):
    _max_iter = DEFAULT_MAX_ITER
    _step_name, _penalty_name = "iterations", "alpha"
    _has_lassos_alpha = False  # which multiplies the rows' total weight

    def _regression(self, job: Job, y: Any, sample_weight: Any, offset: Any) -> Regression:
        """Check the targets and all that comes with them, and say what the loss is."""
        return job.with_offset(y, sample_weight, offset)

    def _labels(self, regression: Regression) -> np.ndarray | None:
        """Each row's class, if folds are to be stratified."""
        return None

    def _given_alpha(self) -> np.ndarray | None:
        """None if the model chooses it."""
        return options.non_negative(self.alpha, "alpha") if hasattr(self, "alpha") else None

    def _selection(self) -> Selection | None:
        l1_ratio = options.fraction(getattr(self, "l1_ratio", 0), "l1_ratio")
        positive = options.flag(getattr(self, "positive", False), "positive")
        selects = l1_ratio > 0 or self._has_lassos_alpha
        return Selection(l1_ratio, positive, self._has_lassos_alpha) if selects else None

    def _plan(self, job: Job, regression: Regression, groups: Any, settings: Settings) -> None:
        search = Outline()
        if self._given_alpha() is None:
            search = Validation.foreseen(job, regression, groups, is_classifier(self))
        needs = needs_of(job.engine, regression, settings.solver, search)
        plan_memory(job.engine, needs, "Fitting a {:,} × {:,} matrix".format(*job.data.shape))

    @computing_together
    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        start: Any = None,
    ) -> Self:
        """Fit the model, first choosing α if it is not given.

        Args:
            X: A Dataset or a store's path, which bring their own targets, weights, groups and
                offset; or any SciPy sparse type, a NumPy array, a DataFrame, or a Dask array.
            y: Targets, of shape (rows,) or (rows, targets).
            sample_weight: A non-negative weight for each row.
            groups: A label for each row. No group is split between training and held-out rows.
            offset: A known part of each row's score, shaped like y or with one value a row.
            start: An earlier model of this kind, or its path, to begin from. Its columns and
                classes are matched by name. The result is as exact as without it.
        """
        alpha: Any = self._given_alpha()
        selection = self._selection()
        parameters = self.get_params(deep=False)
        settings = options.solver_settings(parameters, self._max_iter)
        is_free = alpha is None and getattr(self, "alphas", None) is None
        read = partial(as_dataset, features=self.features, y=y, finds_codes=is_free)
        job = Job(X, parameters, read, blas_threads=hasattr(self, "solver"))
        if all(x is None for x in (y, sample_weight, offset)):
            job.read_rows_in_parts()
        earlier = start_from(start, self)
        self._check_takes_exposure(job.data, offset)
        targets, own_weights, gaps = filled(job.data, y, sample_weight)
        job.inputs["gaps"] = gaps and (gaps.is_known, gaps.pattern_of)
        regression = self._regression(job, targets, own_weights, offset)
        regression = regression._replace(selection=selection, gaps=gaps)
        with ExitStack() as stack:
            stack.enter_context(job.shown(name := type(self).__name__))  # A plan may await workers.
            self._plan(job, regression, groups, settings)
            begin = earlier and earlier.in_columns_of(
                job, regression, getattr(self, "classes_", None)
            )
            validation = None
            if alpha is None:
                validation = Validation(job, regression, groups, settings, self._labels(regression))
            else:
                alpha = options.for_each_target(alpha, regression.n_targets)

            checkpoint = stack.enter_context(job.fitting(name))
            keep_to_the_plan(job.engine, checkpoint)
            if validation:
                choice = validation.choose(begin, checkpoint)
            else:
                choice = given_penalty(job, regression, alpha, begin, checkpoint)
            problem, alphas, extras = choice.problem, choice.alphas, choice.extras
            with checkpoint.part("final fit") as part:
                path = part.keep("path", final_path, problem, alphas, settings, extras)
                final = checkpoint.follow(fit_final(problem, settings, path, extras), "final")
            _credit_the_search(final.outcome, choice)
            self._adopt(job, y, choice.regression, final, problem.design.columns)

        outcome, subject = final.outcome, "The fit"
        if validation:
            weights = row_weights(job.data, own_weights)
            outcome, subject = self._adopt_search(validation, choice, final, weights)
        hint = SCALING_HINT if hasattr(self, "standardize") and selection is None else ""
        self.convergence_ = job.convergence(
            outcome, settings, subject, penalty=self._penalty_name, hint=hint, unit=self._step_name
        )
        return self

    def _adopt(
        self, job: Job, y: Any, regression: Regression, final: Final, columns: ColumnSummary
    ) -> None:
        coefficients = final.coefficients
        if regression.prior_mean is not None:
            coefficients = coefficients + regression.prior_mean
        self._columns = job.data._columns.in_memory()
        self.standardize_ = regression.options.standardize
        self._facts_ = regression_facts(job.data, y, regression, columns)
        self._take(regression, for_a_model(coefficients), final.intercepts, final.outcome)
        if vec.is_in_parts(coefficients):
            self._read_what_fits()

    def _take(
        self, regression: Regression, coefficients: Any, intercepts: np.ndarray, outcome: Outcome
    ) -> None:
        """Each has a row for each score. The coefficients may be a `StoredArray`."""
        self.coef_ = coefficients.ravel() if regression.n_targets == 1 else coefficients
        self.intercept_ = float(intercepts[0]) if regression.y.ndim == 1 else intercepts
        self.n_iter_: Any = np.full(regression.n_targets, outcome.iterations)
        self.solver_ = outcome.solver

    def _adopt_search(
        self, validation: Validation, choice: Choice, final: Final, weights: np.ndarray | None
    ) -> tuple[Outcome, str]:
        raise NotImplementedError

    @property
    def _scaling(self) -> Standardize:
        """What `standardize` came to. Models of 0.2.0 and before have only the parameter."""
        return getattr(self, "standardize_", getattr(self, "standardize", False))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _credit_the_search(outcome: Outcome, choice: Choice) -> None:
    """If it has left the final fit nothing to do."""
    if choice.tuning and outcome.iterations == 0:
        searched = choice.tuning.curve.outcome
        outcome.iterations, outcome.solver = max(1, searched.iterations), searched.solver
