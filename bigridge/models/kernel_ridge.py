"""Kernel ridge regression, exact or on centres."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bigridge.core.block import Block
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.engine.sources import SparseSource
from bigridge.fitting.iteration import Settings
from bigridge.fitting.kernel import exact
from bigridge.fitting.kernel.exact import KernelFit
from bigridge.fitting.kernel.nystrom import Centres, fit_on_centres, threads_for_centres
from bigridge.fitting.linear.problem import Regression
from bigridge.formats.tables.lazy import computing_together
from bigridge.inputs.arrays import as_dataset
from bigridge.models import options
from bigridge.models.facts import regression_facts
from bigridge.models.job import Job
from bigridge.models.regressor import Regressor
from bigridge.models.training_rows import copy_bytes, open_rows, private_copy, write_rows
from bigridge.models.using import warn_if_unconverged
from bigridge.operators.kernel_tiles import KernelFunction
from bigridge.store.container import Container, ContainerWriter
from bigridge.store.location import PathLike

KERNELS = ("linear", "polynomial", "rbf")
_SCALING_HINT = " or, for a linear or polynomial kernel, centre and scale the columns"


class KernelRidge(Regressor, BaseEstimator):
    """Nonlinear regression, from each row's similarity k to the training rows.

    Minimises Σ wᵢ(yᵢ − b − f(xᵢ))² + α‖f‖² over f(x) = Σ aᵢ k(x, xᵢ), in bounded memory.

    Args:
        alpha: The penalty α, as in scikit-learn, or one for each target. It must be above 0.
        kernel: "rbf" for exp(−γ‖x − z‖²), "polynomial" (or "poly") for (γ x·z + coef0)^degree,
            or "linear" for x·z.
        gamma: γ, by default one over the number of columns.
        degree: The polynomial's degree, a whole number.
        coef0: The polynomial's constant, which must not be negative.
        n_centers: None for the exact fit, whose time grows with the square of the rows. With a
            number, only that many randomly drawn rows get a coefficient: the Nyström form.
        fit_intercept: Whether to fit b, which is never penalised. scikit-learn's model has none.
        tol: The fitted values end within tol·‖y‖ of the minimiser's, with y centred and weighted.
        max_iter: The most iterations, by default 10,000.
        memory_limit: Peak memory of the process, such as "2GB"; by default half the machine's.
        checkpoint: A folder in which to save the work as it goes. The same fit resumes from it.
        verbose: Whether to write the plan and progress to standard error.
        random_state: The seed of the centres and of the preconditioner.

    Attributes:
        dual_coef_: a, of shape (rows,) or (rows, targets). It is 0 for a row that is not a centre.
        intercept_: b, a number or one for each target.
        convergence_: Whether `tol` was met, the error, and the iterations and passes taken.
        n_iter_: The iterations taken, repeated for each target.
        solver_: "cg".
    """

    def __init__(
        self,
        alpha: float | ArrayLike = 1.0,
        *,
        kernel: str = "rbf",
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1,
        n_centers: int | None = None,
        fit_intercept: bool = True,
        tol: float = 1e-6,
        max_iter: int | None = None,
        memory_limit: int | str | None = None,
        checkpoint: PathLike | None = None,
        verbose: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.alpha = alpha
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.n_centers = n_centers
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state

    @computing_together
    def fit(
        self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit to anything that `Ridge.fit` takes."""
        alpha, function = options.non_negative(self.alpha, "alpha"), self._checked_kernel()
        if not alpha.all():
            raise ValueError("alpha must be above 0, as a kernel matrix can be singular.")
        parameters = self.get_params(deep=False)
        # Tasks call BLAS, and Dask owns the threads.
        settings, job = options.solver_settings(parameters), Job(X, parameters, blas_threads=False)
        regression = job.regression(y, sample_weight)
        alphas = options.for_each_target(alpha, regression.n_targets)
        n_rows, n_columns = job.data.shape
        if self.gamma is None:
            function = replace(function, gamma=1 / n_columns)
        if self.n_centers is not None:
            count = min(options.whole_number(self.n_centers, "n_centers", 1), n_rows)
            job.budget.threads = threads_for_centres(count, job.budget)

        with job.fitting("KernelRidge") as checkpoint:
            arguments = job, function, regression, alphas, settings
            function, centres, fit = checkpoint.run("fit", self._solve, *arguments)

        if centres is None:
            coefficients, self._rows = (
                fit.coefficients.T,
                private_copy(job.data._source, job.budget),
            )
        else:
            coefficients = np.zeros((n_rows, regression.n_targets))
            coefficients[centres.rows] = fit.coefficients.T
            self._rows = SparseSource(Block(*centres.entries, n_columns).to_scipy())
        self._centres_ = None if centres is None else centres.rows
        self.dual_coef_ = coefficients.reshape(regression.y.shape)
        self.intercept_ = float(fit.intercepts[0]) if regression.y.ndim == 1 else fit.intercepts
        self.n_iter_, self.solver_ = np.full(regression.n_targets, fit.outcome.iterations), "cg"
        self._function, self._columns = function, job.data._columns.in_memory()
        self._facts_ = regression_facts(job.data, y, regression, None)
        self.convergence_ = job.convergence(fit.outcome, settings, hint=_SCALING_HINT)
        return self

    def _checked_kernel(self) -> KernelFunction:
        name = "polynomial" if self.kernel == "poly" else self.kernel
        if name not in KERNELS:
            raise ValueError(f"kernel must be one of {', '.join(KERNELS)}, not {self.kernel!r}.")
        return KernelFunction(
            name,
            1.0 if self.gamma is None else options.single_number(self.gamma, "gamma"),
            options.whole_number(self.degree, "degree", 1),
            options.single_number(self.coef0, "coef0"),
            full=np.empty(0, np.int32),
            shifts=np.empty(0),
        )

    def _solve(
        self,
        job: Job,
        function: KernelFunction,
        regression: Regression,
        alphas: np.ndarray,
        settings: Settings,
        checkpoint: Checkpoint,
    ) -> tuple[KernelFunction, Centres | None, KernelFit]:
        matrix, problem = exact.kernel_problem(job.engine, function, regression, checkpoint)
        if self.n_centers is None:
            return (
                matrix.function,
                None,
                exact.fit_exactly(matrix, problem, alphas, settings, checkpoint),
            )
        return matrix.function, *fit_on_centres(
            matrix, problem, alphas, self.n_centers, settings, checkpoint
        )

    def predict(self, X: Any) -> np.ndarray:
        """Predictions of shape (rows,) or (rows, targets), for anything that `fit` takes."""
        check_is_fitted(self)
        warn_if_unconverged(self.convergence_)
        return self._linear_scores(X)

    def _linear_scores(self, X: Any) -> np.ndarray:
        if isinstance(X, Dataset) and len(X) == 0:
            return np.empty((0, *self.dual_coef_.shape[1:]))
        job = Job(
            X,
            self.get_params(deep=False),
            partial(as_dataset, like=self._columns),
            blas_threads=False,
        )
        self._columns.check_same(job.data._columns, job.data._name, type(self).__name__)
        job.budget.hold(self._held_bytes(), "Holding the model")
        used = self.dual_coef_ if self._centres_ is None else self.dual_coef_[self._centres_]
        with job.running():
            vectors = np.array(used.T, ndmin=2, order="C")
            predictions = exact.predict(job.engine, self._function, self._rows, vectors).T
        predictions += self.intercept_
        return predictions[:, 0] if self.dual_coef_.ndim == 1 else predictions

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _held_bytes(self) -> int:
        is_in_memory = isinstance(self._rows, SparseSource)
        return self.dual_coef_.nbytes + is_in_memory * copy_bytes(self._rows)

    def _write_bulk(self, container: ContainerWriter) -> None:
        budget = MemoryBudget(self.memory_limit)
        budget.hold(self._held_bytes(), "Holding the model")
        write_rows(container, self._rows, budget)
        function = self._function
        container.description["kernel"] = {
            name: getattr(function, name) for name in ("name", "gamma", "degree", "coef0")
        }
        container.add_array("full_columns", function.full)
        container.add_array("shifts", function.shifts)

    def _open_bulk(self, container: Container) -> None:
        self._rows = open_rows(container)
        self._function = KernelFunction(
            **container.description["kernel"],
            full=container.read("full_columns"),
            shifts=container.read("shifts"),
        )
