"""Logistic regression: for two classes or many, for rates, or for several labels a row."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy.special import expit

from bigridge.core.errors import DataError
from bigridge.core.family import Family, Link
from bigridge.engine import vec
from bigridge.engine.dataset import Dataset
from bigridge.fitting.linear.losses import Binomial, Multinomial
from bigridge.fitting.linear.problem import Regression
from bigridge.formats.tables.lazy import computing_together
from bigridge.models.classifier import Classifier
from bigridge.models.glm import GeneralisedLinear
from bigridge.models.job import Job, given_targets
from bigridge.models.parameters import estimator
from bigridge.models.tuned import Tuned


def _as_rates(data: Dataset, y: Any) -> np.ndarray | None:
    """Targets that are shares of a row's trials or a matrix of several labels, and else None."""
    given = given_targets(data, y)
    if np.ma.is_masked(given):
        return None
    values = given.toarray() if sp.issparse(given) else given
    values = values if vec.is_in_parts(values) else np.asarray(values)
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or not values.size:
        return None
    n_outside, n_between = vec.summed(_counts_in_ranges, values.T)
    is_matrix = values.ndim == 2 and values.shape[1] > 1
    return values if not n_outside and (is_matrix or n_between) else None


def _counts_in_ranges(y: np.ndarray) -> tuple[Any, Any]:
    """Of the values that are not from 0 to 1, and of those strictly between."""
    return np.count_nonzero((y < 0) | (y > 1)), np.count_nonzero((y > 0) & (y < 1))


@estimator
class _Logistic(Classifier, GeneralisedLinear):
    _has_many_labels_ = False
    _loss_name = "log loss"

    def _regression(self, job: Job, y: Any, sample_weight: Any, offset: Any) -> Regression:
        if (rates := _as_rates(job.data, y)) is not None:
            return self._of_rates(job, rates, sample_weight, offset)
        codes, weights = self._codes_and_weights(job, y, sample_weight)
        count, self._has_many_labels_ = self.classes_.size, False
        loss = Binomial() if count == 2 else Multinomial(count)
        regression = job.with_offset(codes, weights, offset, loss.n_scores)
        if regression.offset is not None and len(regression.offset) < loss.n_scores:
            raise DataError(
                f"An offset that is the same for all {count} classes changes nothing.\n"
                "Give it a column for each class, or leave it out."
            )
        return regression._replace(loss=loss)

    def _of_rates(self, job: Job, rates: np.ndarray, sample_weight: Any, offset: Any) -> Regression:
        if self.class_weight is not None:
            raise ValueError(
                "class_weight needs one class a row, and y has rates or several labels."
            )
        regression = job.with_offset(rates, sample_weight, offset)._replace(loss=Binomial())
        ones, zeros = vec.summed(
            lambda y, w: (y @ w, (1 - y) @ w), regression.targets, regression.row_weights
        )
        if (is_constant := (ones == 0) | (zeros == 0)).any():
            label = is_constant.argmax()
            raise DataError(
                f"y, column {label}: every row has {ones[label] > 0:d}, and a label needs 0 and 1."
                "\nDrop that column."
            )
        self._has_many_labels_ = ones.size > 1
        self.classes_, self._class_counts_ = np.arange(max(2, ones.size)), None
        return regression

    def _labels(self, regression: Regression) -> np.ndarray | None:
        is_classes = regression.y.ndim == 1 and not np.count_nonzero(regression.y % 1)
        return regression.y.astype(np.intp) if is_classes else None

    @property
    def _link(self) -> Link:
        return "logit" if self.classes_.size == 2 or self._has_many_labels_ else "softmax"

    @computing_together
    def predict_proba(self, X: Any, *, offset: ArrayLike | None = None) -> np.ndarray:
        """Of shape (rows, classes), in the order of `classes_`, or (rows, labels)."""
        scores = self._linear_predictor(X, offset)
        return expit(scores * [-1, 1]) if scores.shape[1] == 1 else Family.of(self).means(scores)

    def _accuracy(self, data: Dataset, y: Any, predicted: np.ndarray, weights: Any) -> float:
        """Of rates or several labels, the share of all trials or cells that are right."""
        if (rates := _as_rates(data, y)) is None:
            return super()._accuracy(data, y, predicted, weights)
        is_second = (predicted == self.classes_[1]).reshape(rates.shape)
        right = np.ma.masked_invalid(np.where(is_second, rates, 1.0 - rates))
        return float(np.ma.average(right, axis=0, weights=weights).mean())


@estimator
class LogisticRidge(_Logistic):
    """A classifier: logistic regression with a ridge penalty, or with a lasso's too.

    Minimises Σ wᵢ devianceᵢ + α Σ cⱼ((1 − ρ)βⱼ² + 2ρ|βⱼ|), where the deviance is twice the log
    loss, and β is taken from the prior mean.

    Two classes have one vector β. More have one each, joined by a softmax. Labels may be numbers,
    text or booleans. y may also be a rate from 0 to 1, whose trials are the row's weight, or a
    matrix of 0 and 1 with a column for each of several labels.

    Args:
        alpha: The penalty α, which is 1/C in scikit-learn.
        l1_ratio: ρ, from 0 for ridge to 1 for the lasso.
        class_weight: A factor on the weights of each label's rows, by default 1, or "balanced"
            to give every class the same total.
        tol: The objective ends within tol² times the intercept-only deviance of its minimum. With
            ρ above 0 that is 2·tol times, by the duality gap.
        max_iter: The most Newton steps, or with ρ above 0 outer iterations, by default 200.
        random_state: Unused, as nothing is drawn at random.

    The other arguments are those of `Ridge`.

    Attributes:
        classes_: The labels, sorted. They are 0 and 1 for rates, and positions for several labels.
        coef_: β, of shape (1, columns) for two classes, and else (classes, columns).
        intercept_: One for each row of `coef_`.
        convergence_: Whether `tol` was met, the error, and the steps and passes taken.
        n_iter_: The steps taken.
        solver_: "newton-cg", or "newton-cd" with ρ above 0.
        standardize_: What `standardize` came to.
    """

    alpha: float = 1.0


@estimator
class LogisticRidgeCV(Tuned, _Logistic):
    """`LogisticRidge` with α chosen by cross-validation. Folds and penalties share each pass.

    Args:
        alphas: The penalties to try. By default they fall from strong ones until past the best.
        cv: "auto" for five shuffled folds; a number of unshuffled ones; a scikit-learn splitter;
            or a list of (training rows, held-out rows). Folds are stratified, or follow groups.
        random_state: The seed of the shuffle.

    The other arguments, and the attributes not listed here, are those of `LogisticRidge`.

    Attributes:
        alpha_: The chosen penalty.
        alphas_: The penalties tried: yours in the order given, or the default ones.
        cv_errors_: For each, the weighted mean held-out deviance. Near the best they are within
            0.2%, and further off they are rougher.
        cv_method_: "kfold".
    """
