"""How every kernel is compiled."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Dask owns the threads, so the GIL is released.

    Call a kernel from a plain function rather than putting it in a task: a kernel pickles by
    value and would be compiled again on every worker.
    """
    return cast(Function, numba.njit(nogil=True, cache=True, error_model="numpy")(function))
