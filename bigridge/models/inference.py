"""What a ridge fit can say about its own uncertainty, given its training data again."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bigridge.core.errors import DataError
from bigridge.fitting.iteration import Settings
from bigridge.fitting.linear.inference import leverages, standard_errors
from bigridge.fitting.linear.problem import Problem, Regression, make_problem
from bigridge.formats.tables.lazy import computing_together
from bigridge.inputs.arrays import as_dataset
from bigridge.models import options
from bigridge.models.fitting import LinearEstimator
from bigridge.models.ids import UNSEEN, IdIndex, as_ids
from bigridge.models.job import Job, depth_of_caller
from bigridge.models.using import check_training_columns, check_training_rows, warn_if_unconverged


class WithStandardErrors(LinearEstimator):
    @computing_together
    def standard_errors(
        self,
        X: Any,
        y: ArrayLike | None = None,
        *,
        columns: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        noise: float | None = None,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """The coefficients' standard errors, with S = (XᵀX + αC)⁻¹.

        Args:
            X, y, sample_weight, offset: The training data, in its order. Any other is refused.
            columns: Ids or positions, by default all. Those asked for are exact at any size.
            noise: The noise's standard deviation σ. By default σ² = RSS/(n − df − 1).
            groups: A label for each row. Rows of one group may share their noise, and `sampling`
                is then the clustered error. A dataset brings its own.

        Returns:
            A table of `column`, `coefficient`, `posterior` (σ√Sⱼⱼ), `sampling` (σ√(S XᵀX S)ⱼⱼ),
            and `exact`, which is False for an estimate from random probes. With several targets,
            each has its rows, and `target` comes first.
        """
        dispersion = None if noise is None else options.single_number(noise, "noise") ** 2
        job, settings = self._job_on(X)
        warn_if_unconverged(self.convergence_)
        coefficients = self._whole_coefficients(job.budget)
        wanted = None if columns is None else self._places_of(columns)
        places = np.arange(self._columns.count) if wanted is None else wanted
        codes = self._group_codes(job, groups)
        if dispersion is None or codes is not None:
            regression = job.with_offset(y, sample_weight, offset, len(coefficients))
            gradients = self._gradients(job, regression, offset)
        else:
            regression = self._without_targets(job, sample_weight)
            gradients = regression.y.T

        alphas, ids, tables = np.array(self._alphas()), self._columns.ids, {}
        with job.running():
            problem = self._problem(job, regression)
            unseen = _prior_variances(problem, regression)[places]
            for alpha in np.unique(alphas):
                targets = np.flatnonzero(alphas == alpha)
                errors = standard_errors(
                    problem, alpha, wanted, gradients[targets], codes, dispersion, settings
                )
                priors = np.outer(errors.dispersions, unseen / alpha if alpha else 0)
                for k, target in enumerate(targets.tolist()):
                    tables[target] = {
                        "column": places if ids is None else ids[places].tolist(),
                        "coefficient": coefficients[target, places],
                        "posterior": np.sqrt(errors.posterior[k] ** 2 + priors[k]),
                        "sampling": errors.sampling[k],
                        "exact": errors.is_exact,
                    }
        frames = (pd.DataFrame({"target": k} | tables[k]) for k in range(alphas.size))
        table = pd.concat(frames, ignore_index=True)
        return table if self.coef_.ndim == 2 else table.drop(columns="target")

    @computing_together
    def leverages(self, X: Any, *, sample_weight: ArrayLike | None = None) -> np.ndarray:
        """The diagonal of the hat matrix, with the intercept, for the training data X.

        Where the short dimension is too large to invert they are estimated, with a warning. If
        targets have different penalties, each has a column.
        """
        job, settings = self._job_on(X)
        regression = self._without_targets(job, sample_weight)
        with job.running():
            problem = self._problem(job, regression)
            found = {alpha: leverages(problem, alpha, settings) for alpha in set(self._alphas())}
        if not all(is_exact for _, is_exact in found.values()):
            warnings.warn(
                "The leverages are estimates from random probes, as the short dimension is too "
                "large to invert within memory_limit.",
                stacklevel=depth_of_caller(),
            )
        by_target = [found[alpha][0] for alpha in self._alphas()]
        return by_target[0] if len(found) == 1 else np.column_stack(by_target)

    def _gradients(self, job: Job, regression: Regression, offset: Any) -> np.ndarray:
        """Of each training row's weighted loss, of shape (targets, rows)."""
        if regression.n_targets != (count := np.size(self.intercept_)):
            raise DataError(f"y has {regression.n_targets} targets, and the model {count}.")
        check_training_rows(self._facts_, job.data, regression, with_targets=True)
        job.budget.hold(5 * regression.y.nbytes, "Finding the residuals")
        fitted = np.atleast_2d(self._linear_scores(job.data, offset).T)
        return (fitted - regression.y.T) * regression.row_weights

    def _without_targets(self, job: Job, sample_weight: Any) -> Regression:
        zeros = np.zeros((len(job.data), np.size(self.intercept_)))
        regression = job.with_offset(zeros, sample_weight, None)
        check_training_rows(self._facts_, job.data, regression, with_targets=False)
        return regression

    def _group_codes(self, job: Job, given: Any) -> np.ndarray | None:
        if (groups := job.groups(given)) is None:
            if self._facts_.has_groups:
                raise DataError(
                    "The model was fitted with groups, without which its errors are too small.\n"
                    "Give them as groups= (--group)."
                )
            return None
        codes = np.unique(groups, return_inverse=True)[1]
        if not codes.any():
            raise DataError("Clustered errors need several groups, and all rows are in one.")
        return codes

    def _problem(self, job: Job, regression: Regression) -> Problem:
        """It needs no targets."""
        regression = regression._replace(y=np.empty((len(job.data), 0)))
        problem = make_problem(job.engine, regression)
        check_training_columns(self._facts_, job.data, problem.design.columns.spreads)
        return problem

    def _alphas(self) -> list[float]:
        alpha = getattr(self, "alpha_", None)
        alpha = self.get_params(deep=False)["alpha"] if alpha is None else alpha
        return np.broadcast_to(np.asarray(alpha, float), np.size(self.intercept_)).tolist()

    def _job_on(self, X: Any) -> tuple[Job, Settings]:
        check_is_fitted(self)
        parameters = self.get_params(deep=False) | {"solver": "auto", "standardize": self._scaling}
        job = Job(X, parameters, partial(as_dataset, like=self._columns))
        self._columns.check_same(job.data._columns, job.data._name, type(self).__name__)
        return job, options.solver_settings(parameters)

    def _places_of(self, columns: ArrayLike) -> np.ndarray:
        positions, ids = np.arange(self._columns.count), self._columns.ids
        wanted = as_ids(columns, "columns")
        by_position = ids is None or (wanted.dtype.kind in "iu" and ids.dtype.kind == "T")
        places = IdIndex(positions if by_position or ids is None else ids).find(wanted)
        if (places == UNSEEN).any():
            raise ValueError(f'columns has "{wanted[places.argmin()]}", and the model has not.')
        return places


def _prior_variances(problem: Problem, regression: Regression) -> np.ndarray:
    """At α = 1, for the columns that the design drops as the data says nothing about them."""
    (_, standardize, factors, *_), scale = regression.options, problem.design.columns.scale
    variances = np.zeros(problem.design.n_columns)
    if scale is not None and standardize is not True:
        factors = np.ones(scale.size) if factors is None else factors
        np.divide(1, factors, out=variances, where=(scale == 0) & (factors > 0))
    return variances
