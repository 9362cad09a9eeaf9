"""What a ridge fit can say about its own uncertainty, given its training data again."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bigridge.core.checkpoint import Checkpoint
from bigridge.core.errors import DataError
from bigridge.fitting.iteration import Settings
from bigridge.fitting.linear.diagnostics import degrees_of_freedom
from bigridge.fitting.linear.inference import Inverse, probed_variances, variances_at
from bigridge.fitting.linear.probes import Probes
from bigridge.fitting.linear.problem import Problem, Regression, make_problem
from bigridge.formats.tables.lazy import computing_together
from bigridge.inputs.arrays import as_dataset
from bigridge.models import options
from bigridge.models.ids import UNSEEN, IdIndex, as_ids
from bigridge.models.job import Job
from bigridge.models.linear import LinearModel

_QUICK_TO_INVERT = 2000


class RidgeModel(LinearModel):
    @computing_together
    def predict(self, X: Any, *, offset: ArrayLike | None = None) -> np.ndarray:
        """b + offset + Xβ, of shape (rows,) or (rows, targets). A dataset brings its own offset."""
        return self._linear_predictor(X, offset)

    @computing_together
    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: ArrayLike | None = None
    ) -> float:
        """R², averaged over targets. A dataset brings its own targets, weights and offset."""
        return self._r2(X, y, sample_weight, offset=offset)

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
    ) -> pd.DataFrame:
        """The coefficients' standard errors, with S = (XᵀX + αC)⁻¹.

        Args:
            X, y, sample_weight, offset: The training data.
            columns: Ids or positions, by default all. Those asked for are exact at any size.
            noise: The noise's standard deviation σ. By default σ² = RSS/(n − df − 1).

        Returns:
            A table of `column`, `coefficient`, `posterior` (σ√Sⱼⱼ), `sampling` (σ√(S XᵀX S)ⱼⱼ),
            and `exact`, which is False for an estimate from random probes. With several targets,
            each has its rows, and `target` comes first.
        """
        sigma = None if noise is None else options.single_number(noise, "noise")
        job, settings = self._job_on(X)
        coefficients, places = self._whole_coefficients(job.budget), self._places_of(columns)
        targets = y if sigma is None else np.zeros((len(job.data), len(coefficients)))
        regression = job.with_offset(targets, sample_weight, None)
        if regression.n_targets != len(coefficients):
            raise DataError(
                f"y has {regression.n_targets} targets, and the model {len(coefficients)}."
            )
        if sigma is None:
            fitted = np.atleast_2d(self.predict(job.data, offset=offset).T)
            squares = (regression.y.T - fitted) ** 2 @ regression.row_weights

        ids, tables = self._columns.ids, []
        with job.running():
            problem = _problem(job, regression)
            is_whole = columns is None or sigma is None or min(job.data.shape) <= _QUICK_TO_INVERT
            unseen = _prior_variances(problem, regression)[places]
            found = {
                alpha: _variances(
                    problem, alpha, places, settings, is_whole, columns is not None, sigma is None
                )
                for alpha in set(self._alphas())
            }
        for target, alpha in enumerate(self._alphas()):
            variances, is_exact, freedom = found[alpha]
            variances = variances + np.outer([1 / alpha if alpha else 0, 0], unseen)
            scale = sigma if sigma is not None else np.sqrt(squares[target] / freedom)
            posterior, sampling = scale * np.sqrt(np.maximum(variances, 0))
            table = {
                "column": places if ids is None else ids[places].tolist(),
                "coefficient": coefficients[target, places],
                "posterior": posterior,
                "sampling": sampling,
                "exact": is_exact,
            }
            tables.append(
                pd.DataFrame(({"target": target} if self.coef_.ndim == 2 else {}) | table)
            )
        return pd.concat(tables, ignore_index=True)

    @computing_together
    def leverages(self, X: Any, *, sample_weight: ArrayLike | None = None) -> np.ndarray:
        """The diagonal of the hat matrix, with the intercept, for the training data X.

        Where the short dimension is too large to invert they are estimated, with a warning. If
        targets have different penalties, each has a column.
        """
        job, settings = self._job_on(X)
        regression = job.with_offset(
            np.zeros((len(job.data), len(self._alphas()))), sample_weight, None
        )
        with job.running():
            problem = _problem(job, regression)
            found = {alpha: _leverages(problem, alpha, settings) for alpha in set(self._alphas())}
        by_target = [found[alpha] for alpha in self._alphas()]
        return by_target[0] if len(found) == 1 else np.column_stack(by_target)

    def _alphas(self) -> list[float]:
        alpha = getattr(self, "alpha_", None)
        alpha = self.get_params(deep=False)["alpha"] if alpha is None else alpha
        return np.broadcast_to(np.asarray(alpha, float), np.size(self.intercept_)).tolist()

    def _job_on(self, X: Any) -> tuple[Job, Settings]:
        check_is_fitted(self)
        parameters = self.get_params(deep=False) | {"solver": "auto"}
        job = Job(X, parameters, partial(as_dataset, like=self._columns))
        self._columns.check_same(job.data._columns, job.data._name, type(self).__name__)
        return job, options.solver_settings(parameters)

    def _places_of(self, columns: ArrayLike | None) -> np.ndarray:
        positions, ids = np.arange(self.n_features_in_), self._columns.ids
        if columns is None:
            return positions
        wanted = as_ids(columns, "columns")
        by_position = ids is None or (wanted.dtype.kind in "iu" and ids.dtype.kind == "T")
        places = IdIndex(positions if by_position or ids is None else ids).find(wanted)
        if (places == UNSEEN).any():
            raise ValueError(f'columns has "{wanted[places.argmin()]}", and the model has not.')
        return places


def _problem(job: Job, regression: Regression) -> Problem:
    """Variances and leverages do not depend on the targets."""
    return make_problem(
        job.engine, regression._replace(y=np.empty((len(job.data), 0))), Checkpoint()
    )


def _prior_variances(problem: Problem, regression: Regression) -> np.ndarray:
    """At α = 1, for the columns that the design drops as the data says nothing about them."""
    (_, standardize, factors, _), scale = regression.options, problem.design.columns.scale
    variances = np.zeros(problem.design.n_columns)
    if scale is not None and standardize is not True:
        factors = np.ones(scale.size) if factors is None else factors
        np.divide(1, factors, out=variances, where=(scale == 0) & (factors > 0))
    return variances


def _variances(
    problem: Problem,
    alpha: float,
    places: np.ndarray,
    settings: Settings,
    may_invert: bool,
    must_be_exact: bool,
    needs_freedom: bool,
) -> tuple[np.ndarray, np.ndarray, float]:
    """The variances, whether each is exact, and the residuals' degrees of freedom."""
    variances, is_exact, df = np.zeros((2, places.size)), np.ones(places.size, bool), 0.0
    one_by_one = np.isin(places, problem.design.columns.free)
    if inverse := Inverse.if_it_fits(problem, alpha) if may_invert else None:
        variances, df = inverse.variances()[:, places], inverse.degrees_of_freedom()
    elif must_be_exact:
        one_by_one[:] = True
    else:
        variances, is_exact[:] = probed_variances(problem, alpha, settings)[:, places], False
    if needs_freedom and not inverse:
        [df] = degrees_of_freedom(problem, None, np.array([alpha]), settings, Checkpoint())
    del inverse
    if one_by_one.any():
        solved = variances_at(problem, alpha, places[one_by_one], settings)
        variances[:, one_by_one], is_exact[one_by_one] = solved
    freedom = problem.weights.n_weighted - df - problem.design.fit_intercept
    if needs_freedom and freedom < 1e-6:
        raise DataError(
            "The fit leaves no residual from which to estimate the noise.\nPass noise=."
        )
    return variances, is_exact, freedom


def _leverages(problem: Problem, alpha: float, settings: Settings) -> np.ndarray:
    if inverse := Inverse.if_it_fits(problem, alpha):
        return inverse.leverages()
    warnings.warn(
        "The leverages are estimates from random probes, as the short dimension is too large to "
        "invert within memory_limit.",
        stacklevel=4,
    )
    with problem.design.engine.budget.temporarily():
        return Probes(problem, settings, Checkpoint()).leverages(np.array([alpha]))[0]
