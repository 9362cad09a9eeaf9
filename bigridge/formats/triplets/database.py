"""A private DuckDB database that keeps to the memory budget by spilling to a scratch folder."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from bigridge.core.errors import MemoryLimitError
from bigridge.core.memory import MemoryBudget
from bigridge.core.stopping import Stopped, Supervisor, supervisor
from bigridge.engine.scratch import MORE_SCRATCH, scratch_folder

Database = duckdb.DuckDBPyConnection

_LEAST_BYTES_PER_THREAD = 100_000_000
_SHARE_OF_WORKSPACE = 0.75
_COUNTED_SHARE = 0.7  # DuckDB's limit leaves out its results and what its allocator keeps


@contextmanager
def database(budget: MemoryBudget, purpose: str) -> Iterator[Database]:
    """It takes most of the free workspace. `hold_beside` sets aside some of the rest."""
    budget.require(_LEAST_BYTES_PER_THREAD / _SHARE_OF_WORKSPACE, purpose)
    share = int(_SHARE_OF_WORKSPACE * budget.free)
    config: dict = {
        "memory_limit": f"{int(_COUNTED_SHARE * share)}B",
        "threads": max(1, min(budget.threads, share // _LEAST_BYTES_PER_THREAD)),
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
    }
    with (
        scratch_folder() as folder,
        duckdb.connect(config=config | {"temp_directory": str(folder / "spilled")}) as connection,
    ):
        connection.execute("SET enable_progress_bar = false")
        try:
            yield connection
        except duckdb.OutOfMemoryException as error:
            raise MemoryLimitError(
                f"{purpose} ran out of memory or of temporary disk space, at a limit of "
                f"{budget.limit // 10**6}MB.\nRaise memory_limit (--memory-limit), or "
                f"{MORE_SCRATCH}."
            ) from error
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # how DuckDB passes on a signal
                is_stopped = (supervisor.get() or Supervisor()).wants_stop
                raise (Stopped("Stopped.") if is_stopped else KeyboardInterrupt()) from None
            raise


def hold_beside(budget: MemoryBudget, nbytes: int, purpose: str) -> None:
    """The database's share grows with the limit, so a refusal has to ask for that much more."""
    budget.hold(nbytes / (1 - _SHARE_OF_WORKSPACE), purpose)
