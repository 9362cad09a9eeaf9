"""Logistic ridge, for two classes or many."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from bigridge.core.errors import DataError
from bigridge.core.family import Link
from bigridge.fitting.linear.glm import GLMFit
from bigridge.fitting.linear.losses import Binomial, Loss, Multinomial
from bigridge.fitting.linear.problem import Regression
from bigridge.formats.tables.lazy import computing_together
from bigridge.models.classes import class_weights, find_classes, labels_of
from bigridge.models.evaluation import rows_to_score
from bigridge.models.glm import AtOnePenalty, CrossValidated, GeneralisedLinear
from bigridge.models.job import Job, row_weights
from bigridge.models.splits import make_folds
from bigridge.operators.design import Standardize
from bigridge.operators.weights import Folds
from bigridge.store.location import PathLike

ClassWeight = Mapping[Any, float] | str | None


class Classifier(ClassifierMixin, GeneralisedLinear):
    classes_: np.ndarray
    class_weight: ClassWeight

    def _loss(self, job: Job, y: Any, sample_weight: Any, offset: Any) -> tuple[Regression, Loss]:
        self.classes_, codes = find_classes(labels_of(job.data, y))
        weights = row_weights(job.data, sample_weight)
        weights = class_weights(self.class_weight, self.classes_, codes, weights)
        if (present := self.classes_[np.bincount(codes, weights) > 0]).size < 2:
            raise DataError(
                f"y has only one class{' with any weight' * (self.classes_.size > 1)}, "
                f'"{present[0]}", and a classifier needs two.'
            )
        count = self.classes_.size
        loss = Binomial(codes) if count == 2 else Multinomial(codes, count)
        regression = job.with_offset(codes, weights, offset, loss.n_scores)
        if regression.offset is not None and len(regression.offset) < loss.n_scores:
            raise DataError(
                f"An offset that is the same for all {count} classes changes nothing.\n"
                "Give it a column for each class, or leave it out."
            )
        return regression, loss

    def _take(self, job: Job, fit: GLMFit) -> None:
        super()._take(job, fit)
        labels = {"b": "boolean", "O": "text", "U": "text"}.get(self.classes_.dtype.kind)
        self._columns = replace(self._columns, labels=labels)  # New files are read in that way.

    @property
    def _link(self) -> Link:
        return "logit" if self.classes_.size == 2 else "softmax"

    def _output_names(self) -> list[str]:
        return list(map(str, self.classes_))

    @computing_together
    def decision_function(self, X: Any, *, offset: ArrayLike | None = None) -> np.ndarray:
        """The log-odds of the second of two classes, or a score for each of more."""
        scores = self._linear_predictor(X, offset)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @computing_together
    def predict_proba(self, X: Any, *, offset: ArrayLike | None = None) -> np.ndarray:
        """Of shape (rows, classes), in the order of `classes_`."""
        scores = self._linear_predictor(X, offset)
        return expit(scores * [-1, 1]) if scores.shape[1] == 1 else softmax(scores, axis=1)

    @computing_together
    def predict(self, X: Any, *, offset: ArrayLike | None = None) -> np.ndarray:
        """The likeliest class of each row."""
        scores = self.decision_function(X, offset=offset)
        return self.classes_[
            (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        ]

    @computing_together
    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: ArrayLike | None = None
    ) -> float:
        """The accuracy. A dataset brings its own labels and weights."""
        data = rows_to_score(self._lined_up(X), y, sample_weight, offset)
        labels, weights = labels_of(data, y), row_weights(data, sample_weight)
        return float(
            accuracy_score(labels, self.predict(data, offset=offset), sample_weight=weights)
        )


class LogisticRidge(Classifier, AtOnePenalty):
    """A classifier: logistic regression with a ridge penalty.

    Minimises Σ wᵢ devianceᵢ + α Σ cⱼ(βⱼ − mⱼ)², where the deviance is twice the log loss.

    Two classes have one vector β. More have one each, joined by a softmax. Labels may be numbers,
    text or booleans.

    Args:
        alpha: The penalty α, which is 1/C in scikit-learn.
        class_weight: A factor on the weights of each label's rows, by default 1, or "balanced"
            to give every class the same total.
        prior_mean: The m that coefficients are drawn towards: a number, one for each column, or
            an array like `coef_`.
        tol: The objective ends within tol² times the intercept-only deviance of its minimum.
        max_iter: The most Newton steps, by default 200.
        random_state: Unused, as nothing is drawn at random.

    The other arguments are those of `Ridge`.

    Attributes:
        classes_: The labels, sorted.
        coef_: β, of shape (1, columns) for two classes, and else (classes, columns).
        intercept_: One for each row of `coef_`.
        convergence_: Whether `tol` was met, the error, and the Newton steps and passes taken.
        n_iter_: The Newton steps taken.
        solver_: "newton-cg".
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        class_weight: ClassWeight = None,
        prior_mean: ArrayLike | None = None,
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
        self.alpha = alpha
        self.class_weight = class_weight
        self.prior_mean = prior_mean
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.tol = tol
        self.max_iter = max_iter
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state


class LogisticRidgeCV(Classifier, CrossValidated):
    """`LogisticRidge` with α chosen by cross-validation. The folds share each pass.

    Args:
        alphas: The penalties to try. By default, four a decade, from strong ones until past the
            best.
        cv: A number of unshuffled folds; "auto" for five shuffled ones; a scikit-learn splitter;
            or a list of (training rows, held-out rows). Folds are stratified, or follow groups.
        random_state: The seed of the shuffle.

    The other arguments, and the attributes not listed here, are those of `LogisticRidge`.

    Attributes:
        alpha_: The chosen penalty.
        alphas_: The penalties tried: yours in the order given, or the default ones rising.
        cv_errors_: For each, the weighted mean held-out deviance.
        cv_method_: "kfold".
    """

    def __init__(
        self,
        alphas: ArrayLike | None = None,
        *,
        cv: Any = 5,
        class_weight: ClassWeight = None,
        prior_mean: ArrayLike | None = None,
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
        self.alphas = alphas
        self.cv = cv
        self.class_weight = class_weight
        self.prior_mean = prior_mean
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.tol = tol
        self.max_iter = max_iter
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state

    def _folds(self, job: Job, regression: Regression, groups: Any, seed: int | None) -> Folds:
        """A row is not scored by a fold that has never seen its class, as no α could help it."""
        folds = make_folds(self.cv, job, regression, groups, seed, stratified=True)
        codes = regression.y.astype(np.intp)
        for train, test in zip(folds.train, folds.test, strict=True):
            test *= (np.bincount(codes, train * regression.row_weights) > 0)[codes]
        if not folds.test[:, regression.row_weights > 0].any():
            raise DataError("No fold holds out a row of a class that it also trains on.")
        return folds
