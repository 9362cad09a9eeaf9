"""What every fit starts and ends with: input, memory, progress and the verdict."""

import inspect
import traceback
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

from bigridge.core import progress
from bigridge.core.convergence import Convergence
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.passes import Engine
from bigridge.formats.arrays import as_dataset

# On small matrices BLAS threads gain nothing, and on a busy machine they wait for each other.
_WORTH_BLAS_THREADS = 1000


class Job:
    """One piece of work on a matrix, within one memory budget."""

    def __init__(self, X: Any, budget: MemoryBudget, *, verbose: bool) -> None:
        self.budget, self._verbose = budget, verbose
        self.data = as_dataset(X, budget)
        if len(self.data) == 0:
            raise DataError(f"The subset of {self.data._name} has no rows.")
        self.engine = Engine(self.data._source, budget)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around all passes. Resident blocks are let go at its end."""
        listeners = [progress.LogLines()] if self._verbose else []
        threads = self.budget.threads if min(self.data.shape) > _WORTH_BLAS_THREADS else 1
        with progress.listening(*listeners), _blas_threads_at_most(threads):
            try:
                yield
            finally:
                self.engine.release()

    def record(
        self, error: float, tol: float, iterations: int, *, subject: str, advice: str
    ) -> Convergence:
        """How the work ended, with a warning if it stopped short."""
        if not error <= tol:
            warnings.warn(
                f"{subject} stopped at an error of {error:.2g}, short of tol={tol:g}, {advice}.",
                ConvergenceWarning,
                stacklevel=_depth_of_caller(),
            )
        return Convergence(bool(error <= tol), float(error), iterations, self.engine.passes)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _blas_threads_at_most(threads: int) -> AbstractContextManager[object]:
    current = [library["num_threads"] for library in _blas().info()]
    return _blas().limit(limits=min([threads, *current]))


def _depth_of_caller() -> int:
    """The `stacklevel` at which the function that calls this finds the first frame not ours."""
    modules = (
        frame.f_globals.get("__name__", "")
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    return next(
        (depth for depth, name in enumerate(modules) if not name.startswith("bigridge.")), 1
    )
