"""Ridge regression at a given penalty."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bigridge.core.checkpoint import Checkpoint
from bigridge.engine.temporary import temporary_array
from bigridge.fitting.iteration import Outcome, Settings
from bigridge.fitting.linear.fits import fit_ridge
from bigridge.fitting.linear.problem import Regression, make_problem
from bigridge.fitting.linear.split_ridge import can_split, fit_split
from bigridge.fitting.splitting import whole_or_split
from bigridge.formats.tables.lazy import computing_together
from bigridge.models import options
from bigridge.models.facts import regression_facts
from bigridge.models.inference import RidgeModel
from bigridge.models.job import SCALING_HINT, Job
from bigridge.operators.design import ColumnSummary, Standardize
from bigridge.store.location import PathLike


class Ridge(RidgeModel):
    """Ridge regression at a given penalty, on a matrix of any size.

    Minimises Σ wᵢ(yᵢ − b − oᵢ − xᵢ·β)² + α Σ cⱼ(βⱼ − mⱼ)², where w holds the rows' weights
    and o their offsets. `RidgeCV` chooses α for you.

    Args:
        alpha: The penalty α, as in scikit-learn, or one for each target. With 0, the result is
            the least-squares fit of least norm.
        fit_intercept: Whether to fit b, which is never penalised.
        standardize: Whether to multiply each cⱼ by its column's weighted variance. Coefficients
            stay in the data's units, and a constant column gets 0. "numbers" leaves alone a
            table's words, and the columns that hold only 0 and 1.
        penalty_factor: The factors cⱼ, which default to 1. A zero leaves a column unpenalised.
        solver: "cg" for conjugate gradients, "direct" for a factorisation on the matrix's short
            dimension, "rsvd" for a randomized SVD that carries on until it meets `tol`, or "auto"
            for whichever of the first two is likely to be faster.
        tol: The fitted values end within tol·‖y‖ of the exact fit's, with y centred and weighted.
        max_iter: The most iterations of one solve, by default 10,000.
        memory_limit: Peak memory of the process, such as "2GB"; by default half the machine's.
        checkpoint: A folder in which to save the work as it goes. The same fit resumes from it.
        verbose: Whether to write the plan and progress to standard error.
        random_state: The seed of the randomized SVD.
        prior_mean: The m that coefficients are drawn towards, by default 0: a number, one for each
            column, or an array like `coef_`.

    Attributes:
        coef_: β, of shape (columns,) or (targets, columns). If it is too large for `memory_limit`,
            it stays in a store, and indexing reads from there.
        intercept_: b, a number or one for each target.
        convergence_: Whether `tol` was met, the error, and the iterations and passes taken.
        n_iter_: The iterations taken, repeated for each target.
        solver_: The solver that was used.
    """

    _streamed = ("coef_",)

    def __init__(
        self,
        alpha: float | ArrayLike = 1.0,
        *,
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
        self.alpha = alpha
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
        *,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Fit the model.

        Args:
            X: A Dataset or a store's path, which bring their own targets and weights; or any SciPy
                sparse type, a NumPy array, a DataFrame, or a Dask array.
            y: Targets, of shape (rows,) or (rows, targets).
            sample_weight: A non-negative weight for each row.
            offset: A known part of each row's prediction, shaped like y or with one value a row.
        """
        alpha, parameters = options.non_negative(self.alpha, "alpha"), self.get_params(deep=False)
        settings, job = options.solver_settings(parameters), Job(X, parameters)
        regression = job.with_offset(y, sample_weight, offset)
        alphas = options.for_each_target(alpha, regression.n_targets)
        with job.fitting("Ridge") as checkpoint:
            whole = partial(self._fit_whole, job, regression, alphas, settings, checkpoint)
            split = partial(self._fit_split, job, regression, alphas, settings, checkpoint)
            if can_split(regression, alphas, settings):
                outcome, columns = whole_or_split(job.engine, checkpoint, whole, split)
            else:
                outcome, columns = whole()
        self._facts_ = regression_facts(job.data, y, regression, columns)
        self.convergence_ = job.convergence(outcome, settings, hint=SCALING_HINT)
        return self

    def _fit_whole(
        self,
        job: Job,
        regression: Regression,
        alphas: np.ndarray,
        settings: Settings,
        checkpoint: Checkpoint,
    ) -> tuple[Outcome, ColumnSummary | None]:
        problem = make_problem(job.engine, regression, checkpoint)
        fits = fit_ridge(problem, alphas[None], settings, checkpoint)
        self._adopt(job, regression, fits, checkpoint)
        return fits.outcome, problem.design.columns

    def _fit_split(
        self,
        job: Job,
        regression: Regression,
        alphas: np.ndarray,
        settings: Settings,
        checkpoint: Checkpoint,
    ) -> tuple[Outcome, ColumnSummary | None]:
        fits, outcome = fit_split(job.engine, regression, alphas, settings, checkpoint), Outcome()
        for fit in fits:
            outcome.include(fit.outcome)
        # They leave the workers a part at a time, so that the model outlasts its cluster.
        slabs = (slab for fit in fits for slab in fit.coefficients.slabs())
        coefficients = temporary_array(slabs, (len(fits), job.data.shape[1]))
        intercepts = np.array([fit.intercept for fit in fits])
        self._adopt_solution(job, regression, coefficients, intercepts, outcome)
        self._read_what_fits()
        return outcome, None
