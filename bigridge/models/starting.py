"""An earlier model as the start of a fit, matched to the new data by its columns' names or ids."""

import os
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bigridge.core.errors import DataError
from bigridge.fitting.linear.problem import Regression
from bigridge.fitting.linear.starting import Start
from bigridge.models.ids import UNSEEN, IdIndex
from bigridge.models.job import Job
from bigridge.models.linear import Linear
from bigridge.models.saving import load_model
from bigridge.store.columns import Columns


class Earlier(NamedTuple):
    """What is used of a model, which may be the very one that is being fitted again."""

    coefficients: np.ndarray  # (scores, columns)
    intercepts: np.ndarray
    columns: Columns
    classes: np.ndarray | None
    alpha: float | None

    def in_columns_of(self, job: Job, regression: Regression, classes: np.ndarray | None) -> Start:
        """New columns and new classes begin at zero."""
        job.budget.hold(3 * 8 * regression.n_scores * job.data.shape[1], "Holding the start")
        scores = self._scores_for(regression.n_scores, classes)
        columns = self._places(job.data._columns)
        coefficients = self.coefficients[np.ix_(scores, columns)]
        if regression.prior_mean is not None:
            coefficients -= regression.prior_mean
        coefficients[scores == UNSEEN] = coefficients[:, columns == UNSEEN] = 0
        start = Start(coefficients, self.intercepts[scores] * (scores != UNSEEN), self.alpha)
        job.inputs["start"] = tuple(start)
        return start

    def _scores_for(self, count: int, classes: np.ndarray | None) -> np.ndarray:
        if count > 1 < len(self.intercepts) and classes is not None and self.classes is not None:
            known = {label: place for place, label in enumerate(self.classes.tolist())}
            return np.array([known.get(label, UNSEEN) for label in classes.tolist()])
        if count != len(self.intercepts):
            raise DataError(
                f"start has {len(self.intercepts)} rows of coefficients, and this fit has {count}."
            )
        return np.arange(count)

    def _places(self, columns: Columns) -> np.ndarray:
        """Among the model's columns. Those without names are matched by position."""
        ours, theirs = columns.ids, self.columns.ids
        if ours is None or theirs is None or ours.dtype.kind != theirs.dtype.kind:
            positions = np.arange(columns.count)
            return np.where(positions < self.columns.count, positions, UNSEEN)
        if ((places := IdIndex(np.asarray(theirs)).find(np.asarray(ours))) == UNSEEN).all():
            raise DataError("start has none of this data's columns.")
        return places


def check_can_start(start: Any, model: Linear) -> None:
    if not isinstance(start, Linear) or start._loss_name != model._loss_name:
        raise ValueError(
            f"start must be a fitted model with the loss of a {type(model).__name__}, and is a "
            f"{type(start).__name__}."
        )
    check_is_fitted(start)


def start_from(start: Any, model: Linear) -> Earlier | None:
    if start is None:
        return None
    if isinstance(start, str | os.PathLike):
        start = load_model(start, memory_limit=model.memory_limit)
    check_can_start(start, model)
    kinds = {type(one).__name__.removesuffix("CV") for one in (start, model)}
    # Penalties are on one scale only within one kind of model.
    alpha = np.mean(start.alpha_) if hasattr(start, "alpha_") and len(kinds) == 1 else 0
    coefficients, intercepts = np.atleast_2d(start.coef_), np.atleast_1d(start.intercept_)
    classes = getattr(start, "classes_", None)
    return Earlier(coefficients, intercepts, start._columns, classes, float(alpha) or None)
