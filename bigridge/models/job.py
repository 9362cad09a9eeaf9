"""What every fit starts and ends with: input, memory, progress, checkpoints and convergence."""

import inspect
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bigridge.core import progress
from bigridge.core.blas import blas_threads_at_most
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.convergence import Convergence
from bigridge.core.errors import DataError
from bigridge.core.limits import check_scale
from bigridge.core.memory import MemoryBudget
from bigridge.engine import vec
from bigridge.engine.dataset import Dataset, source_of
from bigridge.engine.engine import Engine
from bigridge.engine.genotypes import with_means
from bigridge.fitting.iteration import Outcome, Settings
from bigridge.fitting.linear.problem import Regression
from bigridge.formats.fields import as_labels, as_offset, as_targets, as_weights
from bigridge.inputs.arrays import as_dataset
from bigridge.models import options
from bigridge.models.gaps import has_gaps, of_complete_rows
from bigridge.models.resuming import checkpointing, job_fingerprint
from bigridge.operators.design import Options
from bigridge.report.live import card, show_convergence, shown_live

# On small matrices BLAS threads gain nothing, and on a busy machine they wait for each other.
_WORTH_BLAS_THREADS = 1000
HOW_IT_RUNS = ("memory_limit", "checkpoint", "verbose")  # which a resumed job may change
# Why a solve stopped short, and what to try.
_ADVICE = {
    "limit": "after max_iter={iterations} {unit}. Raise max_iter, {penalty} or tol{hint}",
    "stalled": (
        "after {iterations} iterations, as it gained too slowly to finish within max_iter. "
        "Raise {penalty} or tol{hint}"
    ),
    "rounding": "where rounding errors allow no further gain. Raise tol or {penalty}{hint}",
    "predictions": (
        "as predictions add up terms so large that rounding alone takes them that far off. "
        "Subtract y's mean, centre and scale columns such as timestamps, drop those that nearly "
        "repeat others, or raise tol"
    ),
    "memory": "as the weaker penalties could not be fitted. {shortfall}",
    "truncated": "as refine=False keeps only rank {rank}. Use refine=True to meet it",
}
SCALING_HINT = ", or try standardize=True if columns differ much in size"


class Job:
    """The work of one call on a matrix, within one memory budget.

    `parameters` are the model's, by name, with `memory_limit`, `checkpoint` and `verbose`. Work
    with little dense algebra does better without `blas_threads`.
    """

    def __init__(
        self,
        X: Any,
        parameters: dict[str, Any],
        read: Callable[[Any, MemoryBudget], Dataset] = as_dataset,
        *,
        blas_threads: bool = True,
    ) -> None:
        self._blas_threads = blas_threads
        self.parameters, self.budget = parameters, MemoryBudget(parameters["memory_limit"])
        self.data = read(X, self.budget)
        if len(self.data) == 0:
            raise DataError(f"The subset of {self.data._name} has no rows.")
        self.engine = Engine(self.data._source, self.budget)
        # Beside X and the parameters, what the result depends on: arrays, numbers and text.
        self.inputs: dict[str, Any] = {}
        self._shown_as: str | None = None  # the fit's id on the dashboard, until it is judged

    def read_rows_in_parts(self) -> None:
        """A long store's targets, weights and offsets are then whole only once a plan says so."""
        if len(self.data) > vec.LONG and (data := self.data._in_parts()) and not has_gaps(data):
            self.data = data

    def regression(self, y: Any, sample_weight: Any) -> Regression:
        """Check the targets, the weights and the options of a model that takes no offset."""
        if self.data.offset is not None:
            raise DataError(
                f"{self.data._name} has an offset, which only linear models take.\n"
                "Leave it out, and subtract it from y."
            )
        return self._regression(y, sample_weight)

    def with_offset(
        self, y: Any, sample_weight: Any, offset: Any, n_scores: int | None = None
    ) -> Regression:
        """The same, with any offset and prior mean, for a score for each target or `n_scores`."""
        regression = self._regression(y, sample_weight)
        shape = n_scores or regression.n_targets, self.data.shape[1]
        prior_mean = options.prior_means(self.parameters.get("prior_mean"), shape)
        if (offset := offsets(self.data, offset, shape[0])) is not None:
            self.inputs["offset"] = offset
        nbytes = sum(array.nbytes for array in (offset, prior_mean) if array is not None)
        self.budget.hold(nbytes, "Reading the offset and the prior mean")
        return regression._replace(offset=offset, prior_mean=prior_mean)

    def _regression(self, y: Any, sample_weight: Any) -> Regression:
        (n_rows, n_columns), parameters = self.data.shape, self.parameters
        encoding = self.data._columns.encoding
        linear = Options(
            options.flag(parameters["fit_intercept"], "fit_intercept"),
            options.standardization(parameters.get("standardize", False), is_table=bool(encoding)),
            options.penalty_factors(parameters.get("penalty_factor"), n_columns),
            n_columns - (encoding.n_unscaled if encoding else 0),
        )
        if (variants := self.data._columns.variants) is not None:
            linear = options.for_genotypes(linear, parameters, len(variants), n_columns)
        vector_bytes = 0 if vec.is_in_parts(self.data.y if y is None else y) else 8 * n_rows
        self.budget.require(2 * vector_bytes, "Reading the targets")
        y, weights = targets_and_weights(self.data, *of_complete_rows(self.data, y, sample_weight))
        self.budget.hold(y.nbytes + (weights is not None) * 2 * vector_bytes, "Reading the targets")
        self.inputs.update(y=y, weights=weights)
        return Regression(y, weights, linear)

    def groups(self, given: Any) -> np.ndarray | None:
        """Each row's group: those given, or else the dataset's, or else its id if ids repeat."""
        groups = self.data.groups if given is None else given
        if groups is None and (ids := self.data.row_ids) is not None:
            self.budget.require(2 * ids.nbytes, "Looking for repeated ids")
            ordered = np.sort(ids)
            groups = ids if np.any(ordered[1:] == ordered[:-1]) else None
        return None if groups is None else as_labels(groups, len(self.data), "groups")

    def shown(self, name: str) -> AbstractContextManager[object]:
        """For a card on the dashboard that begins before `fitting` does."""
        return card(name, source_of(self.data._name))

    @contextmanager
    def fitting(self, name: str) -> Iterator[Checkpoint]:
        """Around a fit's passes: `running`, on the dashboard, and with its checkpoints."""
        shown = shown_live(name, self.engine, source_of(self.data._name))
        with self.running(), shown as self._shown_as:
            if (folder := self.parameters["checkpoint"]) is None:
                yield Checkpoint()
                return
            with checkpointing(folder, self._fingerprint(name), self.engine) as checkpoint:
                yield checkpoint

    def _fingerprint(self, name: str) -> str:
        settings = self.parameters | dict.fromkeys(HOW_IT_RUNS)
        settings.pop("class_weight", None)  # It is in the weights.
        settings.pop("features", None)  # They are in the matrix.
        if not isinstance(seed := settings.get("random_state", 0), Integral):
            raise ValueError(
                "With a checkpoint, random_state must be a whole number, so that a resumed fit "
                f"draws the same numbers, not {seed!r}."
            )
        if not isinstance(settings.get("cv"), str):
            settings["cv"] = None  # the folds that it gave are among the inputs
        matrix = self.engine.source.fingerprint(self.budget.block_bytes)
        return job_fingerprint(name, matrix, settings, self.inputs)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around all passes. Resident blocks are let go at its end."""
        is_worth_threads = self._blas_threads and min(self.data.shape) > _WORTH_BLAS_THREADS
        threads = self.budget.threads if is_worth_threads else 1
        with blas_threads_at_most(threads), self.engine.running(), ExitStack() as stack:
            if self.parameters["verbose"]:
                stack.enter_context(progress.listening(progress.LogLines()))
                stack.enter_context(progress.log_on_stderr())
                stack.enter_context(progress.explaining())
            self.data = with_means(self.data, self.engine)
            yield

    def convergence(
        self,
        outcome: Outcome,
        settings: Settings,
        subject: str = "The fit",
        *,
        penalty: str = "alpha",
        hint: str = "",
        unit: str = "iterations",
    ) -> Convergence:
        """How the work ended, with a warning if it stopped short."""
        error, iterations, tol = float(outcome.error), int(outcome.iterations), settings.tol
        remark = f"It met tol={tol:g}, with an error of {error:.2g}."
        if not error <= tol:
            cause = "truncated" if settings.truncate else outcome.cause
            advice = _ADVICE[cause].format(
                iterations=iterations,
                penalty=penalty,
                hint=hint,
                unit=unit,
                rank=settings.rank,
                shortfall=outcome.shortfall.removesuffix("."),
            )
            remark = (
                f"{subject} stopped at an error of {error:.2g}, short of tol={tol:g}, {advice}."
            )
        show_convergence(self._shown_as, error <= tol, remark)
        self._shown_as = None  # What a path solves later, on request, is not that fit.
        if not error <= tol:
            warnings.warn(remark, ConvergenceWarning, stacklevel=depth_of_caller())
        return Convergence(error <= tol, error, iterations, self.engine.passes)


def targets_and_weights(
    data: Dataset, y: Any, sample_weight: Any
) -> tuple[np.ndarray, np.ndarray | None]:
    """Those given, or else the dataset's own."""
    y, weights = given_targets(data, y), row_weights(data, sample_weight)
    if not vec.is_in_parts(y):
        return as_targets(y, len(data)), weights
    for span, some in vec.in_order(y.T):
        for target in np.atleast_2d(some):  # Rows in parts can have no gaps.
            as_targets(target, None, span.start)
    return vec.mapped(lambda some: some.astype(float, copy=False), y.T).T, weights


def given_targets(data: Dataset, y: Any) -> Any:
    if (y := data.y if y is None else y) is None:
        raise DataError(
            f"This model requires y to be passed, but the target y is None, and {data._name} "
            "holds no targets."
        )
    return y


def row_weights(data: Dataset, sample_weight: Any) -> np.ndarray | None:
    if (sample_weight := data.sample_weight if sample_weight is None else sample_weight) is None:
        return None
    weights = sample_weight
    if not vec.is_in_parts(weights):  # Those were checked as they were stored.
        weights = np.array(as_weights(weights, len(data)))
    if (largest := vec.extremes(weights)[1] if len(data) else 0) == 0:
        raise DataError("Every sample_weight is zero, so no row counts.")
    check_scale(largest, "sample_weight")
    return weights


def offsets(data: Dataset, offset: Any, n_scores: int) -> np.ndarray | None:
    """The one given, or else the dataset's, of shape (1 or scores, rows)."""
    if (offset := data.offset if offset is None else offset) is None:
        return None
    offset = offset if vec.is_in_parts(offset) else as_offset(offset, len(data))
    if offset.shape[1:] not in ((), (1,), (n_scores,)):
        raise DataError(f"offset must have one column or {n_scores}, not {offset.shape[1]}.")
    return vec.mapped(lambda some: np.array(some, order="C", ndmin=2), offset.T)


def depth_of_caller() -> int:
    """The `stacklevel` at which the function that calls this finds the first frame not ours."""
    modules = (
        frame.f_globals.get("__name__", "")
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    return next(
        (depth for depth, name in enumerate(modules) if not name.startswith("bigridge.")), 1
    )
