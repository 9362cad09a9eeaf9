"""From the `cv` option to a curve of held-out error against α."""

import warnings
from functools import partial
from typing import Any

import numpy as np

from bigridge.core.checkpoint import Checkpoint
from bigridge.core.errors import DataError
from bigridge.fitting.iteration import Settings
from bigridge.fitting.linear.baselines import constant_error
from bigridge.fitting.linear.cross_validation import Search, Tuning, tune
from bigridge.fitting.linear.curve import Curve
from bigridge.fitting.linear.problem import Problem, Regression
from bigridge.fitting.linear.spectrum import Spectrum
from bigridge.models.facts import fold_facts
from bigridge.models.job import Job
from bigridge.models.splits import make_folds, times_to_follow

_BY_ROW = ("loo", "approximate_loo", "gcv")


class Validation:
    """Construction checks `cv` and makes no pass. `choose` does the work.

    Attributes:
        method: "loo", "approximate_loo", "gcv" or "kfold". Until `choose` has run, also "auto".
        facts: The number of folds and a constant's error, once `choose` has run.
    """

    def __init__(
        self,
        cv: Any,
        job: Job,
        regression: Regression,
        groups: np.ndarray | None,
        settings: Settings,
    ) -> None:
        self._settings, self._regression = settings, regression
        self.facts: dict[str, Any] = {}
        self.method = cv if isinstance(cv, str) else "kfold"
        if isinstance(cv, str) and cv not in (*_BY_ROW, "auto"):
            raise ValueError(
                f"cv must be one of auto, {', '.join(_BY_ROW)}, a number of folds, a splitter or "
                f"a list of splits, not {cv!r}.\nSaving keeps only a splitter's description."
            )
        if np.count_nonzero(regression.row_weights) < 2:
            raise DataError("Cross-validation needs 2 rows with weight, and there is 1 sample.")
        is_dependent = groups is not None or times_to_follow(job.data, groups) is not None
        if is_dependent and self.method == "auto":
            self.method = "kfold"
        elif groups is not None and self.method in _BY_ROW:
            warnings.warn(
                f'cv="{cv}" leaves out rows, not groups, and may flatter the model. Folds keep '
                "groups together.",
                stacklevel=3,
            )
        self._make_folds = partial(make_folds, cv, job, regression, groups, settings.seed)
        self._folds = self._make_folds() if self.method == "kfold" else None

    def choose(
        self,
        problem: Problem,
        spectrum: Spectrum | None,
        alphas: np.ndarray | None,
        per_target: bool,
        checkpoint: Checkpoint,
    ) -> Tuning:
        """For "auto", leave one out if there is a spectrum and it can judge every α."""

        def tune_by(method: str) -> Tuning:
            self.method = method
            folds = (self._folds or self._make_folds()) if method == "kfold" else None
            self.facts = fold_facts(constant_error(self._regression, folds), folds)
            search = Search(method, alphas, per_target, folds)
            return checkpoint.run(method, tune, problem, search, spectrum, self._settings)

        if self.method != "auto":
            tuning = tune_by(self.method)
            self._flag_unjudged(tuning.curve)
            return tuning
        if spectrum is not None:
            tuning = tune_by("loo")
            if np.isfinite(tuning.curve.errors).all() and tuning.curve.outcome.error <= tuning.tol:
                return tuning
        with problem.design.engine.budget.temporarily():
            return tune_by("kfold")

    def _flag_unjudged(self, curve: Curve) -> None:
        unjudged = curve.alphas[np.isinf(curve.errors).any(axis=1)]
        if unjudged.size:
            message = (
                f'cv="{self.method}" cannot judge alpha up to {unjudged.max():g}, where rows are '
                "fitted almost exactly.\nA number of folds can."
            )
            if unjudged.size == curve.alphas.size:
                raise DataError(message)
            warnings.warn(message, stacklevel=4)
