"""What a model keeps of the search that chose its penalty."""

import warnings
from collections.abc import Iterator
from dataclasses import KW_ONLY, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bigridge.core.block import Axis
from bigridge.core.family import Family
from bigridge.engine import vec
from bigridge.fitting.iteration import Outcome
from bigridge.fitting.linear.final import Final
from bigridge.models.facts import Facts, fold_facts, rows_by_target
from bigridge.models.fitting import LinearEstimator
from bigridge.models.heritability import adopt_estimates
from bigridge.models.job import depth_of_caller
from bigridge.models.parameters import estimator
from bigridge.models.scores import class_weighted_scores, confusion_of, scores_of
from bigridge.models.validation import Choice, Tuning, Validation
from bigridge.report.plots import METHODS, plot_curve

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class KeepsSearch:
    """For linear and kernel models alike."""

    tol: float
    _facts_: Facts

    def _adopt_search(
        self, validation: Validation, choice: Choice, final: Final, weights: np.ndarray | None
    ) -> tuple[Outcome, str]:
        """Returns how the worst of all its fits ended, and which that was."""
        tuning, per_target = choice.tuning, validation.per_target
        assert tuning is not None
        default = tuning.curve.alphas[:: 1 if choice.problem.selection else -1]
        curve = tuning.curve.at(default if validation.alphas is None else validation.alphas)
        self.alpha_: Any = np.array(choice.alphas) if per_target else float(choice.alphas[0])
        self.alphas_, self.cv_method_ = curve.alphas, tuning.method
        self.cv_errors_ = curve.errors if per_target else curve.errors.mean(axis=1)
        is_empty = bool(choice.problem.selection) and not final.coefficients.any()
        self._is_settled_ = _is_settled(tuning, per_target, is_empty=is_empty)
        self._adopt_diagnostics(choice, tuning, final, per_target)
        adopt_estimates(self, tuning.estimates, per_target=per_target)
        held_out = _held_out_facts(self, validation, choice, final, weights)
        rows = None if tuning.estimates is None else rows_by_target(choice.regression)
        self._facts_ = replace(self._facts_, target_rows=rows, **held_out)
        for notice in self._edge_notices():
            warnings.warn(notice, stacklevel=depth_of_caller())

        outcome, found = final.outcome, curve.outcome
        shortfall = tuning.search.shortfall
        if shortfall and not tuning.grid.is_past_best(tuning.curve, per_target):
            return Outcome(np.inf, outcome.iterations, "cd", "memory", shortfall), "The search"
        if found.error > max(self.tol, curve.tol, outcome.error):
            return found, "A fit within cross-validation"
        return outcome, "The fit"

    def _adopt_diagnostics(
        self, choice: Choice, tuning: Tuning, final: Final, per_target: bool
    ) -> None:
        """For the report, which has only the saved model to go on."""
        distinct, places = np.unique(choice.alphas, return_inverse=True)
        df = final.df if tuning.spectrum is None else tuning.spectrum.degrees_of_freedom(distinct)
        if df is not None:
            self.df_ = df[places] if per_target else float(df[0])
            self._spectrum_ = tuning.singular_values
        for name in ("_traced_columns_", "_traced_coefs_", *["df_"] * (df is None)):
            self.__dict__.pop(name, None)
        if final.traced_coefs is not None and len(final.traced_coefs) == tuning.curve.alphas.size:
            rows = np.searchsorted(-tuning.curve.alphas, -self.alphas_)
            self._traced_columns_ = final.traced_columns
            self._traced_coefs_ = final.traced_coefs[rows]
            if (prior_mean := choice.regression.prior_mean) is not None:
                self._traced_coefs_ += prior_mean[0, self._traced_columns_]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the held-out error against α, on `ax` or on a new figure."""
        check_is_fitted(self, "alphas_")
        curve = self.alphas_, self.cv_errors_, self.cv_method_, self.alpha_
        label = METHODS["reml"] if self.cv_method_ == "reml" else self._error_name
        return plot_curve(*curve, ax, label, self._facts_.targets or None)

    @property
    def _error_name(self) -> str:
        return "mean squared error" if Family.of(self).link == "identity" else "mean deviance"

    def _edge_notices(self) -> Iterator[str]:
        for edge, beyond in ((self.alphas_.min(), "smaller"), (self.alphas_.max(), "larger")):
            if not self._is_settled_ and edge > 0 and edge in np.ravel(self.alpha_):
                yield (
                    f"The best alpha, {edge:g}, is at the edge of the grid, so a {beyond} one may "
                    f"be better. Add {beyond} values to alphas."
                )


class Searched(KeepsSearch, LinearEstimator):
    """A linear model that chooses its penalty."""


@estimator
class Tuned(Searched):
    alphas: ArrayLike | None = None
    _: KW_ONLY
    cv: Any = "auto"


def _is_settled(tuning: Tuning, per_target: bool, *, is_empty: bool) -> bool:
    """Whether the grid is known to reach far enough."""
    grid, curve = tuning.grid, tuning.curve
    if tuning.search.shortfall:  # That is reported as such.
        return True
    if grid.per_decade is not None:
        return not grid.is_exhausted(curve)
    # No larger α can change a fit that has selected nothing.
    return curve.alphas.size == 1 or (is_empty and not curve.best(per_target).any())


def _held_out_facts(
    model: Any, validation: Validation, choice: Choice, final: Final, weights: np.ndarray | None
) -> dict[str, Any]:
    """`weights` are the rows' own, as `evaluate` takes them."""
    assert choice.tuning is not None
    method, curve, scored = choice.tuning.method, choice.tuning.curve, dict(final.held_out)
    regression, folds = choice.regression, choice.problem.weights
    constants = validation.constant_errors(method)
    facts = fold_facts(float(constants.mean()), validation.folds if method == "kfold" else None)

    family, facts["class_weighted"] = Family.of(model), {}

    def score(name: str, etas: dict[int, np.ndarray]) -> None:
        def held_out(values: Any) -> Any:
            values = choice.problem.design.engine.placed(Axis.ROWS, values)
            return vec.chained([folds.held_out_part(values, fold) for fold in etas])

        parts = [folds.held_out_part(folds.of(fold, held_out=True), fold) for fold in etas]
        if not (is_held_out := vec.chained(parts) > 0).any():
            return
        y = held_out((regression.y if validation.labels is None else validation.labels).T).T
        offset = None if regression.offset is None else held_out(regression.offset).T
        own = is_held_out * (1.0 if weights is None else held_out(weights))
        eta = vec.chained(list(etas.values())).T
        facts[name] = scores_of(family, eta, y, own, offset)
        if weighted := class_weighted_scores(model, eta, y, own):
            facts["class_weighted"][name] = weighted
        if name == "held_out":
            facts["confusion"] = confusion_of(family, eta, y, is_held_out)

    if validation.has_latest and (last := folds.n_folds - 1) in scored:
        score("latest", {last: scored.pop(last)})
    if scored:
        score("held_out", scored)
    elif regression.loss is None and method != "reml":
        errors = curve.errors[curve.best(validation.per_target), range(regression.n_targets)]
        ratios = np.divide(errors, constants, np.ones(errors.size), where=constants > 0)
        facts["held_out"] = {
            "r2": float(1 - ratios.mean()),
            "constant_r2": 0.0,
            "rmse": float(np.sqrt(errors).mean()),
            "constant_rmse": float(np.sqrt(constants).mean()),
        }
    return facts
