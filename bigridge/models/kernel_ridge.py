"""Kernel ridge regression, exact or on centres: at a given penalty, or at the best one."""

from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bigridge.core.block import Axis, Block
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.engine.sources import SparseSource
from bigridge.fitting.iteration import Settings
from bigridge.fitting.kernel.nystrom import threads_for_centres
from bigridge.fitting.kernel.solver import Centres, KernelFit, predict
from bigridge.fitting.linear.final import Extras, Final, final_path
from bigridge.fitting.linear.problem import Regression
from bigridge.formats.tables.lazy import computing_together
from bigridge.inputs.arrays import as_dataset
from bigridge.models import options, values
from bigridge.models.facts import regression_facts
from bigridge.models.job import Job, row_weights
from bigridge.models.kernel_search import Kernels, KernelValidation
from bigridge.models.parameters import Supervised, estimator
from bigridge.models.regressor import Regressor
from bigridge.models.training_rows import copy_bytes, open_rows, private_copy, write_rows
from bigridge.models.tuned import KeepsSearch
from bigridge.models.using import warn_if_unconverged
from bigridge.models.validation import Choice
from bigridge.operators.design import Standardize
from bigridge.operators.kernel_tiles import KernelFunction
from bigridge.store.container import Container, ContainerWriter

KERNELS = ("linear", "polynomial", "rbf")
_SCALING_HINT = " or, for a linear or polynomial kernel, try standardize=True"
_OF_A_SEARCH = ("alphas_", "cv_errors_", "alpha_", "cv_method_", "_is_settled_")


@estimator
class KernelModel(Regressor, Supervised, BaseEstimator):
    _: KW_ONLY
    kernel: str = "rbf"
    gamma: float | None = None
    degree: int = 3
    coef0: float = 1
    n_centers: int | None = None
    standardize: Standardize | Literal["auto"] = "auto"

    def _begin(
        self, X: Any, y: Any, sample_weight: Any, penalties: np.ndarray | None
    ) -> tuple[Kernels, Regression, Settings]:
        """Check the options and the data. It takes no pass."""
        if penalties is not None and not penalties.all():
            raise ValueError("alpha must be above 0, as a kernel matrix can be singular.")
        function, parameters = self._checked_kernel(), self.get_params(deep=False)
        settings = options.solver_settings(parameters)
        read = partial(as_dataset, features=self.features, y=y, finds_codes=penalties is None)
        # Tasks call BLAS, and Dask owns the threads.
        job = Job(X, parameters, read, blas_threads=False)
        regression, count = job.regression(y, sample_weight), None
        if self.gamma is None:
            function = replace(function, gamma=1 / job.data.shape[1])
        if self.n_centers is not None:
            count = min(options.whole_number(self.n_centers, "n_centers", 1), len(job.data))
            job.budget.threads = threads_for_centres(count, job.budget)
        return Kernels(job, function, count), regression, settings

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

    def _adopt(self, job: Job, y: Any, regression: Regression, fit: KernelFit) -> None:
        """The fit's first systems are those on all rows."""
        n_rows, count = len(job.data), regression.n_targets
        if fit.centres is None:
            coefficients = fit.coefficients[:count].T
            self._rows = private_copy(job.data._source, job.budget)
        else:
            coefficients = np.zeros((n_rows, count))
            coefficients[fit.centres.rows] = fit.coefficients[:count].T
            self._rows = _as_source(job, fit.centres)
        self._centres_ = None if fit.centres is None else fit.centres.rows
        self.dual_coef_ = coefficients.reshape(regression.y.shape)
        intercepts = fit.intercepts[:count]
        self.intercept_ = float(intercepts[0]) if regression.y.ndim == 1 else intercepts
        self.n_iter_, self.solver_ = np.full(count, fit.outcome.iterations), "cg"
        self._function, self._columns = fit.function, job.data._columns.in_memory()
        self.standardize_ = regression.options.standardize
        self._facts_ = regression_facts(job.data, y, regression, None)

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
            predictions = predict(job.engine, self._function, self._rows, vectors).T
        predictions += self.intercept_
        return predictions[:, 0] if self.dual_coef_.ndim == 1 else predictions

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _held_bytes(self) -> int:
        is_in_memory = isinstance(self._rows, SparseSource)
        return (
            self.dual_coef_.nbytes + self._function.nbytes + is_in_memory * copy_bytes(self._rows)
        )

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
        if function.scales is not None:
            container.add_array("scales", function.scales)

    def _open_bulk(self, container: Container) -> None:
        self._rows, self.standardize_ = open_rows(container), getattr(self, "standardize_", False)
        self._function = KernelFunction(
            **container.description["kernel"],
            full=container.read("full_columns"),
            shifts=container.read("shifts"),
            scales=container.read("scales") if self.standardize_ else None,
        )


def _fit_final(
    kernels: Kernels, choice: Choice, settings: Settings, checkpoint: Checkpoint
) -> KernelFit:
    problem = choice.problem
    with checkpoint.part("final fit") as part:
        path = part.keep("path", final_path, problem, choice.alphas, settings, choice.extras)
        solver = kernels.solver(choice.regression, problem, settings, checkpoint)
        fit = checkpoint.follow(solver.fit(path), "final")
    kernels.preconditioners(checkpoint).clear()
    if choice.tuning and fit.outcome.iterations == 0:  # The search has done it all.
        fit.outcome.iterations = max(1, choice.tuning.curve.outcome.iterations)
    return fit


@estimator
class KernelRidge(KernelModel):
    """Nonlinear regression, from each row's similarity k to the training rows.

    Minimises Σ wᵢ(yᵢ − b − f(xᵢ))² + α‖f‖² over f(x) = Σ aᵢ k(x, xᵢ), in bounded memory.
    `KernelRidgeCV` chooses α for you.

    Args:
        alpha: The penalty α, as in scikit-learn, or one for each target. It must be above 0.
        kernel: "rbf" for exp(−γ‖x − z‖²), "polynomial" (or "poly") for (γ x·z + coef0)^degree,
            or "linear" for x·z.
        gamma: γ, by default one over the number of columns. An RBF's bandwidth h gives 1/(2h²).
        degree: The polynomial's degree, a whole number.
        coef0: The polynomial's constant, which must not be negative.
        n_centers: None for the exact fit, whose time grows with the square of the rows. With a
            number, only that many randomly drawn rows get a coefficient: the Nyström form.
        features: A `Features` that says how a DataFrame's columns are read.
        standardize: Whether k sees each column divided by its standard deviation, and centred if
            over a quarter of it is filled. "numbers" leaves alone a table's words, and the columns
            that hold only 0 and 1. "auto" is "numbers" for a table and False for a matrix.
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
        standardize_: What `standardize` came to.
    """

    alpha: float | ArrayLike = 1.0

    @computing_together
    def fit(
        self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit to anything that `Ridge.fit` takes."""
        alpha = options.non_negative(self.alpha, "alpha")
        kernels, regression, settings = self._begin(X, y, sample_weight, alpha)
        job, alphas = kernels.job, options.for_each_target(alpha, regression.n_targets)
        with job.fitting("KernelRidge") as checkpoint:
            choice = Choice(regression, kernels.problem(regression, checkpoint), alphas, Extras())
            fit = _fit_final(kernels, choice, settings, checkpoint)
        self._adopt(job, y, regression, fit)
        for name in _OF_A_SEARCH:
            self.__dict__.pop(name, None)
        self.convergence_ = job.convergence(fit.outcome, settings, hint=_SCALING_HINT)
        return self

    _edge_notices = KeepsSearch._edge_notices

    def _open_bulk(self, container: Container) -> None:
        """0.2.0's command chose α outside of the model, and stored its curve among the facts."""
        super()._open_bulk(container)
        facts = container.description["attributes"].get("_facts_", {}).get("facts", {})
        if (search := values.decode(facts.get("search"), container)) is not None:
            found = *search, self.alpha, "kfold", not np.ptp(search[0])
            self.__dict__.update(zip(_OF_A_SEARCH, found, strict=True))


@estimator
class KernelRidgeCV(KeepsSearch, KernelModel):
    """`KernelRidge` with α chosen by cross-validation. Folds and penalties share each pass.

    Args:
        alphas: The penalties to try, all above 0. By default, four a decade around the kernel's
            scale, extended for as long as the best is at an edge.
        cv: "auto" for five shuffled folds, or for later rows if the rows follow a time; a number
            of unshuffled folds; a scikit-learn splitter; or a list of (training rows, held-out
            rows). All folds have the same scaling and the same centres.
        standardize: With "auto" and the default `alphas`, a matrix whose columns are far from a
            standard deviation of 1 is tried both as it is and with "numbers".
        random_state: The seed of the shuffle, the centres and the preconditioner.

    The other arguments, and the attributes not listed here, are those of `KernelRidge`.

    Attributes:
        alpha_: The chosen penalty.
        alphas_: The penalties tried: yours in the order given, or the default ones rising.
        cv_errors_: For each, the weighted mean squared held-out residual, averaged over targets.
            Near the best they are within 0.2%, and further off they are rougher.
        cv_method_: "kfold".
    """

    alphas: ArrayLike | None = None
    _: KW_ONLY
    cv: Any = "auto"

    @computing_together
    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit to anything that `RidgeCV.fit` takes. No group is split between folds."""
        kernels, regression, settings = self._begin(X, y, sample_weight, options.grid(self.alphas))
        job, validation = kernels.job, KernelValidation(kernels, regression, groups, settings)
        with job.fitting("KernelRidgeCV") as checkpoint:
            choice = validation.choose(None, checkpoint)
            fit = _fit_final(kernels, choice, settings, checkpoint)
            held_out = checkpoint.keep("latest", _latest_scores, job, choice, fit)
        self._adopt(job, y, choice.regression, fit)
        final = Final(fit.coefficients, fit.intercepts, fit.outcome, held_out=held_out)
        weights = row_weights(job.data, sample_weight)
        outcome, subject = self._adopt_search(validation, choice, final, weights)
        self.convergence_ = job.convergence(outcome, settings, subject, hint=_SCALING_HINT)
        return self


def _latest_scores(job: Job, choice: Choice, fit: KernelFit) -> dict[int, np.ndarray]:
    """The predictions of the fold that holds out the latest rows, if there is one, in a pass."""
    if not choice.extras.scored_folds:
        return {}
    [fold], own = choice.extras.scored_folds, slice(choice.regression.n_targets, None)
    rows = (
        job.engine.source_along(Axis.ROWS) if fit.centres is None else _as_source(job, fit.centres)
    )
    with job.budget.temporarily():
        job.budget.hold(fit.coefficients.nbytes, "Keeping the solutions")
        scores = predict(job.engine, fit.function, rows, fit.coefficients[own])
    return {fold: choice.problem.weights.held_out_part(scores + fit.intercepts[own, None], fold)}


def _as_source(job: Job, centres: Centres) -> SparseSource:
    return SparseSource(Block(*centres.entries, job.data.shape[1]).to_scipy())
