"""How every kernel is compiled."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Dask owns the threads, so the GIL is released.

    Call a kernel from a plain function rather than putting it in a task: a kernel pickles by
    value and would be compiled again on every worker.
    """
    # Numba watches only a kernel's own file, and its cache outlives an upgrade. It files code
    # under this name, so code that was built with another version's helpers is never found.
    function.__qualname__ += f"_{_digest_of_kernels()}"
    compiled = partial(numba.njit, function, nogil=True, error_model="numpy")
    try:
        return cast(Function, compiled(cache=True))
    except RuntimeError:  # Numba has tried NUMBA_CACHE_DIR, __pycache__ and the user's cache
        _warn_once()
        return cast(Function, compiled())


@cache
def _digest_of_kernels() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]


@cache
def _warn_once() -> None:
    logging.getLogger("bigridge").warning(
        "There is nowhere to keep compiled code, so each process compiles it again. "
        "Set NUMBA_CACHE_DIR to a folder that you can write to."
    )
