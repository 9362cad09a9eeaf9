"""`fit`, which every linear model shares. A model says only what its loss and its penalty are."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from bigridge.core.checkpoint import Checkpoint
from bigridge.engine import vec
from bigridge.engine.schedulers import active_client
from bigridge.engine.temporary import temporary_array
from bigridge.fitting.iteration import DEFAULT_MAX_ITER, Outcome, Settings
from bigridge.fitting.linear.final import Final, final_path, fit_final
from bigridge.fitting.linear.problem import Regression, Selection
from bigridge.fitting.linear.split_ridge import can_split, fit_split
from bigridge.fitting.splitting import is_split, splitting_if_refused
from bigridge.formats.tables.lazy import computing_together
from bigridge.inputs.arrays import as_dataset
from bigridge.models import options, splits
from bigridge.models.facts import regression_facts
from bigridge.models.gaps import filled
from bigridge.models.job import SCALING_HINT, Job, row_weights
from bigridge.models.linear import Linear
from bigridge.models.parameters import Supervised, estimator
from bigridge.models.starting import start_from
from bigridge.models.validation import Choice, Validation, given_penalty
from bigridge.operators.design import ColumnSummary, Standardize

_BYTES_A_POSITION = 256  # about what a fit holds for each row, or each column, if it is whole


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

    def _has_long_rows(self, job: Job) -> bool:
        """Whether vectors along the rows would crowd the memory, and this fit can do without."""
        (n_rows, n_columns), data, parameters = job.data.shape, job.data, job.parameters
        is_crowded = _BYTES_A_POSITION * n_rows > job.budget.free > _BYTES_A_POSITION * n_columns
        needs_whole = (parameters.get(name) for name in ("penalty_factor", "prior_mean"))
        if n_rows <= vec.LONG or not is_crowded or any(x is not None for x in needs_whole):
            return False
        if self._selection() is not None:
            return False
        if self._given_alpha() is not None:
            # A loss that curves keeps its scores in this process's files.
            return hasattr(self, "solver") or active_client() is None
        cv = parameters.get("cv", "auto")
        is_by_position = splits.follows_positions(cv) or (isinstance(cv, str) and cv == "loo")
        has_structure = data._readers.keys() & {"groups", "row_ids", "time"}
        return is_by_position and not has_structure and self._loss_name == "squared error"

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
        if all(x is None for x in (y, sample_weight, groups, offset)) and self._has_long_rows(job):
            job.read_rows_in_parts()
        earlier = start_from(start, self)
        self._check_takes_exposure(job.data, offset)
        targets, own_weights, gaps = filled(job.data, y, sample_weight)
        job.inputs["gaps"] = gaps and (gaps.is_known, gaps.pattern_of)
        regression = self._regression(job, targets, own_weights, offset)
        regression = regression._replace(selection=selection, gaps=gaps)
        begin = earlier and earlier.in_columns_of(job, regression, getattr(self, "classes_", None))
        validation, may_split = None, False
        if alpha is None:
            validation = Validation(job, regression, groups, settings, self._labels(regression))
        else:
            alpha = options.for_each_target(alpha, regression.n_targets)
            may_split = can_split(regression, alpha, settings) and not (job.is_in_parts or gaps)

        with job.fitting(type(self).__name__) as checkpoint:
            with splitting_if_refused(job.engine, checkpoint, may_split):
                if not is_split(checkpoint):
                    if validation:
                        choice = validation.choose(begin, checkpoint)
                    else:
                        choice = given_penalty(job, regression, alpha, begin, checkpoint)
                    problem, alphas, extras = choice.problem, choice.alphas, choice.extras
                    with checkpoint.part("final fit") as part:
                        path = part.keep("path", final_path, problem, alphas, settings, extras)
                        work = fit_final(problem, settings, path, extras)
                        final = checkpoint.follow(work, "final")
                    _credit_the_search(final.outcome, choice)
                    self._adopt(job, y, choice.regression, final, problem.design.columns)
            if is_split(checkpoint):
                final = _fit_in_parts(job, regression, alpha, settings, checkpoint)
                self._adopt(job, y, regression, final, None)
                self._read_what_fits()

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
        self, job: Job, y: Any, regression: Regression, final: Final, columns: ColumnSummary | None
    ) -> None:
        coefficients = final.coefficients
        if regression.prior_mean is not None and columns is not None:
            coefficients = coefficients + regression.prior_mean
        self._columns = job.data._columns.in_memory()
        self.standardize_ = regression.options.standardize
        self._facts_ = regression_facts(job.data, y, regression, columns)
        self._take(regression, coefficients, final.intercepts, final.outcome)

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


def _fit_in_parts(
    job: Job, regression: Regression, alphas: Any, settings: Settings, checkpoint: Checkpoint
) -> Final:
    """Its coefficients include the prior mean."""
    fits, outcome = fit_split(job.engine, regression, alphas, settings, checkpoint), Outcome()
    for fit in fits:
        outcome.include(fit.outcome)
    # They leave the workers a part at a time, so that the model outlasts its cluster.
    slabs = (slab for fit in fits for slab in fit.coefficients.slabs())
    coefficients: Any = temporary_array(slabs, (len(fits), job.data.shape[1]))
    return Final(coefficients, np.array([fit.intercept for fit in fits]), outcome)
