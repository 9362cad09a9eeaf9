"""Ridge regression at the penalty that predicts held-out rows best."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bigridge.fitting.linear import diagnostics
from bigridge.fitting.linear.fits import fit_ridge
from bigridge.fitting.linear.problem import make_problem
from bigridge.fitting.linear.spectrum import find_spectrum
from bigridge.formats.tables.lazy import computing_together
from bigridge.models import options
from bigridge.models.facts import regression_facts
from bigridge.models.inference import RidgeModel
from bigridge.models.job import SCALING_HINT, Job
from bigridge.models.tuned import Tuned
from bigridge.models.validation import Validation
from bigridge.operators.design import Standardize
from bigridge.store.location import PathLike


class RidgeCV(Tuned, RidgeModel):
    """`Ridge` with α chosen by cross-validation. Folds, probes and penalties share each pass.

    Args:
        alphas: The penalties to try. By default, four a decade around the data's scale,
            extended for as long as the best is at an edge.
        cv: "loo" for exact leave-one-out, which is refused if it cannot fit in memory;
            "approximate_loo" or "gcv", which run at any size; a number of unshuffled folds; a
            scikit-learn splitter; or a list of (training rows, held-out rows). "auto" is "loo"
            where that is cheap and there are no groups, and else five shuffled folds.
        alpha_per_target: Whether each target gets its own α.
        random_state: The seed of the shuffle, the probes and the randomized SVD.

    The other arguments, and the attributes not listed here, are those of `Ridge`.

    Attributes:
        alpha_: The chosen penalty, or with `alpha_per_target` one for each target.
        alphas_: The penalties tried: yours in the order given, or the default ones rising.
        cv_errors_: For each, the weighted mean squared held-out residual, averaged over targets;
            with `alpha_per_target`, of shape (alphas, targets).
        cv_method_: How the errors were found: "loo", "approximate_loo", "gcv" or "kfold".
        df_: The degrees of freedom at `alpha_`, without the intercept. It is exact where the short
            dimension is small, and else estimated from random probes.
    """

    alpha_: float | np.ndarray
    df_: float | np.ndarray

    def __init__(
        self,
        alphas: ArrayLike | None = None,
        *,
        cv: Any = "auto",
        alpha_per_target: bool = False,
        fit_intercept: bool = True,
        standardize: Standardize = False,
        penalty_factor: ArrayLike | None = None,
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        memory_limit: int | str | None = None,
        checkpoint: PathLike | None = None,
        verbose: bool = False,
        random_state: int | None = 0,
        prior_mean: ArrayLike | None = None,
    ) -> None:
        self.alphas = alphas
        self.cv = cv
        self.alpha_per_target = alpha_per_target
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state
        self.prior_mean = prior_mean

    @computing_together
    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Choose α, then fit on all rows.

        Args:
            groups: A label for each row; no group is split between training and held-out rows.
                A dataset brings its own. The other arguments are those of `Ridge.fit`.
        """
        alphas = options.grid(self.alphas)
        per_target = options.flag(self.alpha_per_target, "alpha_per_target")
        parameters = self.get_params(deep=False)
        settings, job = options.solver_settings(parameters), Job(X, parameters)
        regression = job.with_offset(y, sample_weight, offset)
        per_target &= regression.y.ndim == 2
        validation = Validation(self.cv, job, regression, job.groups(groups), settings)

        job.budget.hold(8 * job.data.shape[1] * regression.n_targets, "Keeping the coefficients")
        with job.fitting("RidgeCV") as checkpoint:
            problem = make_problem(job.engine, regression, checkpoint)
            spectrum = find_spectrum(problem, checkpoint, is_required=validation.method == "loo")
            tuning = validation.choose(problem, spectrum, alphas, per_target, checkpoint)
            curve = tuning.curve
            chosen = curve.alphas[curve.best(per_target)]
            final = np.broadcast_to(chosen, (1, regression.n_targets))
            is_direct = settings.solver in ("auto", "direct")
            starts = spectrum.starts(final) if spectrum and is_direct else None
            fits = fit_ridge(problem, final, settings, checkpoint, starts)
            if starts and fits.outcome.iterations == 0:  # the decomposition was the one solve
                fits.outcome.iterations, fits.outcome.solver = 1, "direct"
            self._adopt(job, regression, fits, checkpoint)

            df = diagnostics.degrees_of_freedom(problem, spectrum, chosen, settings, checkpoint)
            # For the report, which has only the saved model to go on.
            self._facts_ = facts = regression_facts(
                job.data, y, regression, problem.design.columns, **validation.facts
            )
            self._spectrum_ = tuning.singular_values
            first = np.atleast_2d(self.coef_)[0]
            self._traced_columns_ = diagnostics.largest_columns(facts.effects(first))
            tracing = problem, spectrum, curve.alphas, self._traced_columns_, settings
            self._traced_coefs_ = checkpoint.run("traced", diagnostics.trace_coefficients, *tracing)
            if regression.prior_mean is not None:
                self._traced_coefs_ = (
                    self._traced_coefs_ + regression.prior_mean[0, self._traced_columns_]
                )

        self.alpha_, self.df_ = (chosen, df) if per_target else (float(chosen[0]), float(df[0]))
        self.alphas_, self.cv_method_ = curve.alphas, validation.method
        self.cv_errors_ = curve.errors if per_target else curve.errors.mean(axis=1)
        self._is_settled_ = tuning.is_settled
        self._warn_of_edges()
        outcome, subject = fits.outcome, "The fit"
        if curve.outcome.error > max(tuning.tol, outcome.error):
            outcome, subject = curve.outcome, "A fit within cross-validation"
        self.convergence_ = job.convergence(outcome, settings, subject, hint=SCALING_HINT)
        return self
