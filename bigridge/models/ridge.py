"""Ridge regression at a given penalty."""

from typing import Any, Self

from numpy.typing import ArrayLike

from bigridge.models import options
from bigridge.models.linear import LinearModel
from bigridge.models.regression_job import RegressionJob
from bigridge.operators.problem import Problem
from bigridge.solvers.fits import RidgeFits
from bigridge.store.location import PathLike


class Ridge(LinearModel):
    """Minimises Σ wᵢ(yᵢ − b − xᵢ·β)² + α Σ cⱼβⱼ², on a matrix of any size.

    Args:
        alpha: The penalty α, as in scikit-learn, or one for each target. With 0, the result is
            the least-squares fit of least norm.
        fit_intercept: Whether to fit b, which is never penalised.
        standardize: Whether to multiply each cⱼ by its column's weighted variance. Coefficients
            stay in the data's units, and a constant column gets 0.
        penalty_factor: The factors cⱼ, which default to 1. A zero leaves a column unpenalised.
        solver: "cg" for conjugate gradients, "direct" for a factorisation on the shorter side of
            the matrix, "rsvd" for a randomized SVD that carries on until it meets `tol`, or "auto"
            for whichever is likely to be fastest.
        tol: The fitted values end within tol·‖y‖ of the exact fit's, with y centred and weighted.
        max_iter: The most iterations of one solve, by default 10,000.
        memory_limit: Peak memory of the process, such as "2GB"; by default half the machine's.
        checkpoint: A folder in which to save the work as it goes. The same fit resumes from it.
        verbose: Whether to write progress to standard error.
        random_state: The seed of the randomized SVD.

    Attributes:
        coef_: β, of shape (columns,) or (targets, columns).
        intercept_: b, a number or one for each target.
        convergence_: Whether `tol` was met, the error, and the iterations and passes taken.
        n_iter_: The iterations taken, repeated for each target.
        solver_: The solver that was used.
    """

    def __init__(
        self,
        alpha: float | ArrayLike = 1.0,
        *,
        fit_intercept: bool = True,
        standardize: bool = False,
        penalty_factor: ArrayLike | None = None,
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        memory_limit: int | str | None = None,
        checkpoint: PathLike | None = None,
        verbose: bool = False,
        random_state: int | None = 0,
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

    def fit(
        self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the model.

        Args:
            X: A Dataset or a store's path, which bring their own targets and weights; or any SciPy
                sparse type, a NumPy array, a DataFrame, or a Dask array.
            y: Targets, of shape (rows,) or (rows, targets).
            sample_weight: A non-negative weight for each row.
        """
        alpha = options.non_negative(self.alpha, "alpha")
        job = RegressionJob(X, y, sample_weight, self.get_params(deep=False))
        alphas = job.for_each_target(alpha)
        with job.fitting("Ridge"):
            fits = RidgeFits(Problem(job.design, job.y), alphas[None], job.settings)
            self._adopt(job, fits)
        self.convergence_ = job.verdict(fits.errors.max(), fits.iterations)
        return self
