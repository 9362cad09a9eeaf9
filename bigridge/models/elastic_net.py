"""The elastic net and the lasso at a given penalty."""

from typing import Any, Self

from numpy.typing import ArrayLike

from bigridge.fitting.linear.elastic_net import elastic_net_problem, fit_at
from bigridge.formats.tables.lazy import computing_together
from bigridge.models import options
from bigridge.models.facts import regression_facts
from bigridge.models.job import Job
from bigridge.models.linear import LinearModel
from bigridge.operators.design import Standardize
from bigridge.store.location import PathLike


class ElasticNet(LinearModel):
    """Linear regression that selects columns, by a mix of the lasso's and ridge's penalties.

    Minimises (1/2n) Σ wᵢ(yᵢ − b − xᵢ·β)² + α Σ cⱼ(ρ|βⱼ| + ½(1 − ρ)βⱼ²), with Σ wᵢ scaled to n.

    Only the columns that may be selected are held in memory. The others get exactly zero.

    Args:
        alpha: The penalty α, as in scikit-learn, or one for each target.
        l1_ratio: ρ, from 0 for ridge to 1 for the lasso.
        standardize: Whether to penalise each βⱼ times its column's weighted standard deviation.
            Coefficients stay in the data's units, and a constant column gets 0. "numbers" leaves
            alone words, and the columns that hold only 0 and 1.
        tol: The objective ends within tol·‖y‖²/n of its minimum, by the duality gap, with y
            centred and weighted.
        max_iter: The most outer iterations at one α, by default 10,000. Each is a solve in
            memory and a pass over all columns.
        random_state: Unused, as nothing is drawn at random.
        positive: Whether coefficients must be at least 0.

    The other arguments, and the attributes, are those of `Ridge`.
    """

    def __init__(
        self,
        alpha: float | ArrayLike = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        standardize: Standardize = False,
        penalty_factor: ArrayLike | None = None,
        tol: float = 1e-6,
        max_iter: int | None = None,
        memory_limit: int | str | None = None,
        checkpoint: PathLike | None = None,
        verbose: bool = False,
        random_state: int | None = 0,
        positive: bool = False,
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
        self.positive = positive

    @computing_together
    def fit(
        self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the model. The arguments are those of `Ridge.fit`."""
        alpha, parameters = options.non_negative(self.alpha, "alpha"), self.get_params(deep=False)
        l1_ratio = options.fraction(parameters.get("l1_ratio", 1.0), "l1_ratio")
        positive = options.flag(self.positive, "positive")
        settings, job = options.solver_settings(parameters), Job(X, parameters, blas_threads=False)
        regression = job.regression(y, sample_weight)
        alphas = options.for_each_target(alpha, regression.n_targets)
        with job.fitting(type(self).__name__) as checkpoint:
            problem, penalty = elastic_net_problem(
                job.engine, regression, l1_ratio, checkpoint, positive
            )
            fits = fit_at(problem, alphas, penalty, settings, checkpoint)
            self._adopt(job, regression, fits)
        self._facts_ = regression_facts(job.data, y, regression, problem.design.columns)
        self.convergence_ = job.convergence(fits.outcome, settings)
        return self


class Lasso(ElasticNet):
    """Linear regression that sets most coefficients to zero.

    Minimises (1/2n) Σ wᵢ(yᵢ − b − xᵢ·β)² + α Σ cⱼ|βⱼ|. It is `ElasticNet` with `l1_ratio=1`, and
    has that class's other arguments and attributes.
    """

    def __init__(
        self,
        alpha: float | ArrayLike = 1.0,
        *,
        fit_intercept: bool = True,
        standardize: Standardize = False,
        penalty_factor: ArrayLike | None = None,
        tol: float = 1e-6,
        max_iter: int | None = None,
        memory_limit: int | str | None = None,
        checkpoint: PathLike | None = None,
        verbose: bool = False,
        random_state: int | None = 0,
        positive: bool = False,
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
            positive=positive,
        )
