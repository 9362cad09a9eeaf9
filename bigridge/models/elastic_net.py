"""The elastic net and the lasso at a given penalty."""

from typing import Any, Self

from numpy.typing import ArrayLike

from bigridge.models import options
from bigridge.models.elastic_net_job import ElasticNetJob
from bigridge.models.linear import LinearModel
from bigridge.operators.problem import Problem
from bigridge.store.location import PathLike


class ElasticNet(LinearModel):
    """Minimises (1/2n) Σ wᵢ(yᵢ − b − xᵢ·β)² + α Σ cⱼ(ρ|βⱼ| + ½(1 − ρ)βⱼ²), with Σ wᵢ scaled to n.

    Only the columns that may be selected are held in memory. The others get exactly zero.

    Args:
        alpha: The penalty α, as in scikit-learn, or one for each target.
        l1_ratio: ρ, from 0 for ridge to 1 for the lasso.
        standardize: Whether to penalise each βⱼ times its column's weighted standard deviation.
            Coefficients stay in the data's units, and a constant column gets 0.
        tol: The objective ends within tol·‖y‖²/n of its minimum, by the duality gap, with y
            centred and weighted.
        max_iter: The most rounds at one α, by default 10,000. A round is a solve in memory and a
            pass over all columns.
        random_state: Unused, as nothing is drawn at random.

    The other arguments, and the attributes, are those of `Ridge`.
    """

    def __init__(
        self,
        alpha: float | ArrayLike = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        standardize: bool = False,
        penalty_factor: ArrayLike | None = None,
        tol: float = 1e-6,
        max_iter: int | None = None,
        memory_limit: int | str | None = None,
        checkpoint: PathLike | None = None,
        verbose: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.tol = tol
        self.max_iter = max_iter
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the model. The arguments are those of `Ridge.fit`."""
        alpha = options.non_negative(self.alpha, "alpha")
        job = ElasticNetJob(X, y, sample_weight, self.get_params(deep=False))
        alphas = job.for_each_target(alpha)
        with job.fitting(type(self).__name__):
            fits = job.fit_at(Problem(job.design, job.y), alphas, job.settings)
            self._adopt(job, fits)
        self.convergence_ = job.verdict(fits.worst_error, fits.iterations)
        return self


class Lasso(ElasticNet):
    """`ElasticNet` with `l1_ratio=1`: minimises (1/2n) Σ wᵢ(yᵢ − b − xᵢ·β)² + α Σ cⱼ|βⱼ|."""

    def __init__(
        self,
        alpha: float | ArrayLike = 1.0,
        *,
        fit_intercept: bool = True,
        standardize: bool = False,
        penalty_factor: ArrayLike | None = None,
        tol: float = 1e-6,
        max_iter: int | None = None,
        memory_limit: int | str | None = None,
        checkpoint: PathLike | None = None,
        verbose: bool = False,
        random_state: int | None = 0,
    ) -> None:
        super().__init__(
            alpha,
            l1_ratio=1.0,
            fit_intercept=fit_intercept,
            standardize=standardize,
            penalty_factor=penalty_factor,
            tol=tol,
            max_iter=max_iter,
            memory_limit=memory_limit,
            checkpoint=checkpoint,
            verbose=verbose,
            random_state=random_state,
        )
