"""What a fit can say about its own uncertainty, given its training data again."""

import warnings
from collections.abc import Iterator
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bigridge.core.errors import DataError
from bigridge.core.family import Family
from bigridge.fitting.iteration import Settings
from bigridge.fitting.linear.inference import leverages, standard_errors
from bigridge.fitting.linear.losses import Tweedie
from bigridge.fitting.linear.problem import Problem, Regression, make_problem
from bigridge.formats.tables.lazy import computing_together
from bigridge.inputs.arrays import as_dataset
from bigridge.models import options
from bigridge.models.fitting import LinearEstimator
from bigridge.models.ids import UNSEEN, IdIndex, as_ids
from bigridge.models.job import Job, depth_of_caller, row_weights
from bigridge.models.using import check_training_columns, check_training_rows, warn_if_unconverged


class _Residuals(NamedTuple):
    """Of the training rows, with their weights, and with a row for each target."""

    gradients: np.ndarray
    squares: np.ndarray  # the sums of squared Pearson residuals, where the dispersion needs them
    curvatures: np.ndarray | None = None  # the Hessian's weights, if they are not the rows' own
    dispersion: float | None = None  # if the loss fixes it

    @classmethod
    def at(cls, eta: np.ndarray, regression: Regression) -> "_Residuals":
        eta, y = np.atleast_2d(eta, regression.y.T)
        loss, weights = regression.loss, regression.row_weights
        if loss is None:
            return cls((eta - y) * weights, (eta - y) ** 2 @ weights)
        gradients, curvatures = (x * weights for x in loss.derivatives(eta, y))
        if isinstance(loss, Tweedie) and loss.power > 1:
            return cls(gradients, loss.pearson_squares(eta, y) @ weights, curvatures)
        return cls(gradients, np.zeros(len(y)), curvatures, 1.0)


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
        """The coefficients' standard errors, with S = (G + αC)⁻¹.

        G is the Hessian of half the loss, which for ridge is XᵀX. A model with `l1_ratio` above 0,
        or with over two classes, is refused.

        Args:
            X, y, sample_weight, offset: The training data, in its order. Any other is refused.
            columns: Ids or positions, by default all. Those asked for are exact at any size.
            noise: σ, the root of the dispersion. It is 1 for logistic and Poisson models. For
                others σ² is the sum of squared Pearson residuals over n − df − 1.
            groups: A label for each row. Rows of one group may share their noise, and `sampling`
                is then the clustered error. A dataset brings its own.

        Returns:
            A table of `column`, `coefficient`, `posterior` (σ√Sⱼⱼ), `sampling` (σ√(S G S)ⱼⱼ),
            and `exact`, which is False for an estimate from random probes. With several targets,
            each has its rows, and `target` comes first.
        """
        check_is_fitted(self)
        self._check_has_errors()
        dispersion = None if noise is None else options.single_number(noise, "noise") ** 2
        job, settings = self._job_on(X)
        warn_if_unconverged(self.convergence_)
        coefficients = self._whole_coefficients(job.budget)
        wanted = None if columns is None else self._places_of(columns)
        places = np.arange(self._columns.count) if wanted is None else wanted
        codes = self._group_codes(job, groups)
        regression, residuals = self._residuals(
            job, y, sample_weight, offset, needs_targets=dispersion is None or codes is not None
        )
        dispersion = residuals.dispersion if dispersion is None else dispersion
        gradients = residuals.gradients
        if codes is None and getattr(self, "class_weight", None) is not None:
            codes, gradients = np.arange(len(job.data)), _of_trials(job, gradients, sample_weight)

        alphas, ids, tables = np.array(self._alphas()), self._columns.ids, {}
        with job.running():
            problem = self._problem(job, regression)
            unseen = _prior_variances(problem, regression)[places]
            for own, alpha, targets in _sharing_a_hessian(problem, alphas, residuals.curvatures):
                some = gradients[targets], residuals.squares[targets]
                errors = standard_errors(own, alpha, wanted, *some, codes, dispersion, settings)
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
        has_targets = self.coef_.ndim == 2 and Family.of(self).classes is None
        return table if has_targets else table.drop(columns="target")

    def _check_has_errors(self) -> None:
        if self._selection() is not None:
            raise ValueError(
                "A model with l1_ratio above 0 has no standard errors, as it chose its columns "
                "from the same data.\nFit it with l1_ratio=0."
            )
        if (family := Family.of(self)).link == "softmax":
            raise ValueError(
                f"Standard errors are for two classes, and this model has {family.n_scores}.\n"
                "Fit one class against another, or against the rest."
            )

    def _residuals(
        self, job: Job, y: Any, sample_weight: Any, offset: Any, *, needs_targets: bool
    ) -> tuple[Regression, _Residuals]:
        if not needs_targets and Family.of(self).link == "identity":
            regression = self._without_targets(job, sample_weight)
            return regression, _Residuals(regression.y.T, np.zeros(regression.n_targets))
        if Family.of(self).link == "identity":  # The prior mean's shape is the model's.
            regression = job.with_offset(y, sample_weight, offset, np.size(self.intercept_))
        else:  # A classifier takes its classes from the targets, and this one's must stay.
            regression = copy(self)._regression(job, y, sample_weight, offset)
        if regression.n_scores != (count := np.size(self.intercept_)):
            raise DataError(f"y has {regression.n_scores} targets, and the model {count}.")
        check_training_rows(self._facts_, job.data, regression, with_targets=True)
        job.budget.hold(8 * regression.y.nbytes, "Finding the residuals")
        return regression, _Residuals.at(self._linear_scores(job.data, offset).T, regression)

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
        regression = regression._replace(y=np.empty((len(job.data), 0)), offset=None, loss=None)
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
        if Family.of(self).link != "identity":
            parameters["max_iter"] = None  # The model's own counts Newton steps.
        return job, options.solver_settings(parameters)

    def _places_of(self, columns: ArrayLike) -> np.ndarray:
        positions, ids = np.arange(self._columns.count), self._columns.ids
        wanted = as_ids(columns, "columns")
        by_position = ids is None or (wanted.dtype.kind in "iu" and ids.dtype.kind == "T")
        places = IdIndex(positions if by_position or ids is None else ids).find(wanted)
        if (places == UNSEEN).any():
            raise ValueError(f'columns has "{wanted[places.argmin()]}", and the model has not.')
        return places


class WithLeverages(WithStandardErrors):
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


def _sharing_a_hessian(
    problem: Problem, alphas: np.ndarray, curvatures: np.ndarray | None
) -> Iterator[tuple[Problem, float, np.ndarray]]:
    """Each Hessian as a problem and a penalty, with the targets that have it."""
    if curvatures is None:
        yield from ((problem, x, np.flatnonzero(alphas == x)) for x in np.unique(alphas))
        return
    for target, weights in enumerate(curvatures):
        yield problem.with_weights(weights), alphas[target], np.array([target])


def _of_trials(job: Job, gradients: np.ndarray, sample_weight: Any) -> np.ndarray:
    """Gradients whose squares estimate the rows' variances, for a model with class weights.

    A class's weight adds no trials, so it counts squared. A row's own weight counts once.
    """
    if (trials := row_weights(job.data, sample_weight)) is None:
        return gradients
    return gradients / np.sqrt(np.where(trials > 0, trials, 1))


def _prior_variances(problem: Problem, regression: Regression) -> np.ndarray:
    """At α = 1, for the columns that the design drops as the data says nothing about them."""
    (_, standardize, factors, *_), scale = regression.options, problem.design.columns.scale
    variances = np.zeros(problem.design.n_columns)
    if scale is not None and standardize is not True:
        factors = np.ones(scale.size) if factors is None else factors
        np.divide(1, factors, out=variances, where=(scale == 0) & (factors > 0))
    return variances
