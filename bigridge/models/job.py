"""What every fit starts and ends with: input, memory, progress, checkpoints and the verdict."""

import inspect
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from numbers import Integral
from typing import Any

from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

from bigridge.core import progress
from bigridge.core.convergence import Convergence
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.engine.passes import Engine
from bigridge.formats.in_memory.arrays import as_dataset
from bigridge.models.resuming import checkpointing, job_fingerprint
from bigridge.report.live import shown_live

# On small matrices BLAS threads gain nothing, and on a busy machine they wait for each other.
_WORTH_BLAS_THREADS = 1000
_HOW_IT_RUNS = ("memory_limit", "checkpoint", "verbose")  # which a resumed job may change


class Job:
    """One piece of work on a matrix, within one memory budget.

    `parameters` are the model's, by name, with `memory_limit`, `checkpoint` and `verbose`.
    """

    wants_blas_threads = True

    def __init__(
        self,
        X: Any,
        parameters: dict[str, Any],
        read: Callable[[Any, MemoryBudget], Dataset] = as_dataset,
    ) -> None:
        self._parameters, self.budget = parameters, MemoryBudget(parameters["memory_limit"])
        self.data = read(X, self.budget)
        if len(self.data) == 0:
            raise DataError(f"The subset of {self.data._name} has no rows.")
        self.engine = Engine(self.data._source, self.budget)
        # Beside X and the parameters, what the result depends on: arrays, numbers and text.
        self.inputs: dict[str, Any] = {}

    @contextmanager
    def fitting(self, name: str) -> Iterator[None]:
        """Around a fit's passes: `running`, on the dashboard, and with its checkpoints."""
        with self.running(), shown_live(name, self.engine), ExitStack() as stack:
            if (folder := self._parameters["checkpoint"]) is not None:
                stack.enter_context(checkpointing(folder, self._fingerprint(name), self.engine))
            yield

    def _fingerprint(self, name: str) -> str:
        settings = self._parameters | dict.fromkeys(_HOW_IT_RUNS)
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
        is_worth_threads = self.wants_blas_threads and min(self.data.shape) > _WORTH_BLAS_THREADS
        threads = self.budget.threads if is_worth_threads else 1
        with _blas_threads_at_most(threads), ExitStack() as stack:
            stack.callback(self.engine.release)
            if self._parameters["verbose"]:
                stack.enter_context(progress.listening(progress.LogLines()))
                stack.enter_context(progress.log_on_stderr())
            yield

    def record(
        self, error: float, tol: float, iterations: int, *, subject: str, advice: str
    ) -> Convergence:
        """How the work ended, with a warning if it stopped short."""
        if not error <= tol:
            warnings.warn(
                f"{subject} stopped at an error of {error:.2g}, short of tol={tol:g}, {advice}.",
                ConvergenceWarning,
                stacklevel=depth_of_caller(),
            )
        return Convergence(bool(error <= tol), float(error), iterations, self.engine.passes)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _blas_threads_at_most(threads: int) -> AbstractContextManager[object]:
    current = [library["num_threads"] for library in _blas().info()]
    return _blas().limit(limits=min([threads, *current]))


def depth_of_caller() -> int:
    """The `stacklevel` at which the function that calls this finds the first frame not ours."""
    modules = (
        frame.f_globals.get("__name__", "")
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    return next(
        (depth for depth, name in enumerate(modules) if not name.startswith("bigridge.")), 1
    )
