"""What every classifier has in common, and the one that is ridge on targets of ±1."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from bigridge.core.errors import DataError
from bigridge.core.family import Family
from bigridge.engine import vec
from bigridge.fitting.iteration import Outcome
from bigridge.fitting.linear.problem import Regression
from bigridge.formats.tables.lazy import computing_together
from bigridge.models.classes import class_totals, class_weights, find_classes, labels_of
from bigridge.models.evaluation import rows_to_score
from bigridge.models.fitting import LinearEstimator
from bigridge.models.job import Job, row_weights
from bigridge.models.parameters import WithPrior, estimator
from bigridge.models.tuned import Tuned


@estimator
class Classifier(ClassifierMixin, LinearEstimator):
    _: KW_ONLY
    class_weight: Mapping[Any, float] | str | None = None

    def _codes_and_weights(
        self, job: Job, y: Any, sample_weight: Any
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Each row's position among `classes_`, which this sets, and its weight."""
        self.classes_, codes = find_classes(job.data, y)
        self._class_counts_: Any = class_totals(self.classes_, codes, None)
        weights = row_weights(job.data, sample_weight)
        weights = class_weights(self.class_weight, self.classes_, codes, weights)
        if (present := self.classes_[class_totals(self.classes_, codes, weights) > 0]).size < 2:
            raise DataError(
                f"y has only one class{' with any weight' * (self.classes_.size > 1)}, "
                f'"{present[0]}", and a classifier needs two.'
            )
        return codes, weights

    def _take(
        self, regression: Regression, coefficients: Any, intercepts: np.ndarray, outcome: Outcome
    ) -> None:
        super()._take(regression, coefficients, intercepts, outcome)
        self.coef_, self.intercept_ = coefficients, intercepts
        labels = {"b": "boolean", "O": "text", "U": "text"}.get(self.classes_.dtype.kind)
        self._columns = replace(self._columns, labels=labels)  # New files are read in that way.

    def _output_names(self) -> list[str]:
        if Family.of(self).classes is None:
            return super()._output_names()
        return list(map(str, self.classes_))

    @computing_together
    def decision_function(self, X: Any, *, offset: ArrayLike | None = None) -> np.ndarray:
        """The score of the second of two classes, or a score for each of more."""
        scores = self._linear_predictor(X, offset)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @computing_together
    def predict(self, X: Any, *, offset: ArrayLike | None = None) -> np.ndarray:
        """The likeliest class of each row. With several labels a row, a matrix of 0 and 1."""
        scores, family = self._linear_predictor(X, offset), Family.of(self)
        if family.classes is None:
            return (scores > 0).astype(np.int64)
        return self.classes_[family.best_classes(scores)]

    @computing_together
    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: ArrayLike | None = None
    ) -> float:
        """The accuracy. A dataset brings its own labels and weights."""
        data = rows_to_score(self._lined_up(X), y, sample_weight, offset)
        return self._accuracy(
            data, y, self.predict(data, offset=offset), row_weights(data, sample_weight)
        )

    def _accuracy(self, data: Any, y: Any, predicted: np.ndarray, weights: Any) -> float:
        return float(accuracy_score(labels_of(data, y), predicted, sample_weight=weights))


@estimator
class _RidgeOnSigns(Classifier, WithPrior):
    _: KW_ONLY
    solver: str = "auto"

    _loss_name = "squared error of signs"

    def _regression(self, job: Job, y: Any, sample_weight: Any, offset: Any) -> Regression:
        codes, weights = self._codes_and_weights(job, y, sample_weight)
        classes = np.arange(self.classes_.size) if self.classes_.size > 2 else np.ones(1, int)
        job.budget.require(2 * classes.size * codes.nbytes, "A target for each class")
        signs = vec.mapped(lambda codes: np.where(codes == classes[:, None], 1.0, -1.0), codes)
        return job.with_offset(signs.T, weights, offset)

    def _labels(self, regression: Regression) -> np.ndarray:
        if len(signs := regression.targets) == 1:
            return (signs[0] > 0).astype(np.intp)
        return vec.mapped(lambda signs: signs.argmax(axis=0), signs)


@estimator
class RidgeClassifier(_RidgeOnSigns):
    """A classifier that is fast with many classes, but gives no probabilities.

    It is ridge on one target of ±1 for each class, or on a single one for two classes.

    Args:
        alpha: The penalty α, as in scikit-learn.
        class_weight: As in `LogisticRidge`.

    The other arguments are those of `Ridge`. `classes_`, `coef_` and `intercept_` are as in
    `LogisticRidge`, and the other attributes as in `Ridge`.
    """

    alpha: float = 1.0


@estimator
class RidgeClassifierCV(Tuned, _RidgeOnSigns):
    """`RidgeClassifier` with α chosen by the held-out squared error of its targets.

    `alphas`, `cv` and the attributes about the penalty are those of `RidgeCV`. Folds are
    stratified, or follow groups.
    """
