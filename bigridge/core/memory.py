"""How `memory_limit` is divided.

    limit = runtime + block buffers + workspace + slack

The runtime is the interpreter, the libraries and the compiler. Block buffers hold what threads
are reading. The workspace holds vectors and results, and resident blocks take what is left of it.
Slack covers memory that the allocator has not yet given back.

Workers that bigridge starts are within the limit too. Each has a runtime of its own, and together
they take most of what is beyond all runtimes.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real

import dask.config
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from bigridge.core.errors import MemoryLimitError
from bigridge.core.machine import machine_memory

RUNTIME_BYTES = 400_000_000
DEFAULT_SHARE_OF_MACHINE = 0.5
WORKSPACE_SHARE = 0.7
BUFFER_SHARE = 0.2
BUFFERS_PER_THREAD = 3  # a block, the chunks it is decoded from, and a kernel's temporaries
SMALLEST_BLOCK = 2_000_000
LARGEST_BLOCK = 64_000_000

WORKER_RUNTIME_BYTES = 300_000_000
WORKER_USABLE_SHARE = 0.7  # of a worker's limit. Past it Dask spills, and at 0.8 it pauses.
_LEAST_WORKER_LIMIT = 500_000_000
_WORKERS_SHARE = 0.6

is_alone: ContextVar[bool] = ContextVar("is_alone", default=False)


@contextmanager
def working_alone() -> Iterator[None]:
    """For a job that is itself one of a worker's tasks. It gets one thread, and no cluster."""
    token = is_alone.set(True)
    try:
        yield
    finally:
        is_alone.reset(token)


class MemoryBudget:
    """One job's share of memory, and the threads and block size that follow from it."""

    def __init__(self, memory_limit: int | float | str | None = None) -> None:
        if memory_limit is None:
            self.limit = int(machine_memory() * DEFAULT_SHARE_OF_MACHINE)
        else:
            self.limit = _to_bytes(memory_limit, "memory_limit")
        self._workers: int = 0 if is_alone.get() else dask.config.get("bigridge._own_workers", 0)
        self._runtime = RUNTIME_BYTES + self._workers * _LEAST_WORKER_LIMIT
        self._own_share = 1 - _WORKERS_SHARE if self._workers else 1.0
        self._held = self._expected = 0
        self.require(0, "Running bigridge")

        buffers = int(BUFFER_SHARE * self._own_bytes) // BUFFERS_PER_THREAD
        wanted = 1 if is_alone.get() else dask.config.get("num_workers", None) or CPU_COUNT
        self.threads: int = min(wanted, buffers // SMALLEST_BLOCK)
        configured = dask.config.get("bigridge.block-size", None)
        if configured is None:
            self.block_bytes = min(buffers // self.threads, LARGEST_BLOCK)
        else:
            self.block_bytes = min(_to_bytes(configured, "bigridge.block-size"), 2**31)
            self.hold(
                BUFFERS_PER_THREAD * max(0, self.block_bytes * self.threads - buffers),
                "Reading blocks of the configured bigridge.block-size",
            )

    @property
    def _own_bytes(self) -> float:
        return self._own_share * (self.limit - self._runtime)

    @property
    def worker_limit(self) -> int:
        """For each of the workers that bigridge starts."""
        extra = _WORKERS_SHARE * (self.limit - self._runtime) / self._workers
        return _LEAST_WORKER_LIMIT + int(extra)

    @property
    def free(self) -> int:
        """The bytes of workspace that nothing holds."""
        return int(WORKSPACE_SHARE * self._own_bytes) - self._held

    def expect(self, nbytes: float) -> None:
        """So much more workspace is enough for the whole job. No refusal then asks for less."""
        self._expected = self._held + int(nbytes)

    def _limit_for(self, workspace: float) -> float:
        buffers = BUFFERS_PER_THREAD * SMALLEST_BLOCK + 1
        beyond_runtime = max(workspace / WORKSPACE_SHARE, buffers / BUFFER_SHARE)
        return self._runtime + beyond_runtime / self._own_share

    def require(self, nbytes: float, purpose: str) -> None:
        """Refuse the job unless `nbytes` of workspace are free."""
        if self._limit_for(self._held + nbytes) > self.limit:
            needed = self._limit_for(max(self._held + nbytes, self._expected) + 1)
            in_workers = ", here and in each worker" if self._workers else ""
            raise MemoryLimitError(
                f"{purpose} needs a memory limit of at least {megabytes(needed)}, and the "
                f"limit is {self.limit // 10**6}MB.\nRaise memory_limit (--memory-limit), which "
                f"includes {megabytes(self._runtime)} for Python and its libraries{in_workers}."
            )

    def hold(self, nbytes: float, purpose: str) -> None:
        """Set aside workspace for something that lives until the job ends."""
        self.require(nbytes, purpose)
        self._held += int(nbytes)

    @contextmanager
    def temporarily(self) -> Iterator["MemoryBudget"]:
        """Give back, at the end of the block, whatever is held within it."""
        before = self._held, self._expected
        try:
            yield self
        finally:
            self._held, self._expected = before


def megabytes(nbytes: float) -> str:
    return f"{math.ceil(nbytes / 1e6)}MB"


def _to_bytes(amount: object, name: str) -> int:
    try:
        if not isinstance(amount, bool) and isinstance(amount, Real | str):
            nbytes = parse_bytes(amount) if isinstance(amount, str) else int(float(amount))
            if nbytes > 0:
                return nbytes
    except (ValueError, OverflowError):
        pass
    raise ValueError(f'{name} must be a number of bytes or a size such as "2GB", not {amount!r}.')
