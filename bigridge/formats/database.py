"""A private DuckDB database that keeps to the memory budget by spilling to a scratch folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from bigridge.core.errors import MemoryLimitError
from bigridge.core.memory import MemoryBudget

Database = duckdb.DuckDBPyConnection

_LEAST_BYTES_PER_THREAD = 100_000_000
_COUNTED_SHARE = 0.7  # DuckDB's limit leaves out its results and what its allocator keeps


@contextmanager
def database(folder: Path, budget: MemoryBudget, purpose: str) -> Iterator[Database]:
    """It holds three quarters of the free workspace, and leaves the rest for what it returns."""
    budget.require(_LEAST_BYTES_PER_THREAD / 0.75, purpose)
    share = int(0.75 * budget.free)
    config: dict = {
        "memory_limit": f"{int(_COUNTED_SHARE * share)}B",
        "threads": max(1, min(budget.threads, share // _LEAST_BYTES_PER_THREAD)),
        "temp_directory": str(folder / "spilled"),
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
    }
    with budget.temporarily(), duckdb.connect(config=config) as connection:
        budget.hold(share, purpose)
        connection.execute("SET enable_progress_bar = false")
        try:
            yield connection
        except duckdb.OutOfMemoryException as error:
            raise MemoryLimitError(
                f"{purpose} ran out of memory or of temporary disk space, at a limit of "
                f"{budget.limit // 10**6}MB.\nRaise memory_limit (--memory-limit), or point "
                "DASK_TEMPORARY_DIRECTORY at a larger disk."
            ) from error
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # how DuckDB passes on Ctrl-C
                raise KeyboardInterrupt from None
            raise
