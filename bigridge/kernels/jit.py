"""How every kernel is compiled."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., object])


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Dask owns the threads, so the GIL is released.

    Call a kernel from a plain function rather than putting it in a task: a kernel pickles by
    value and would be compiled again on every worker.
    """
    # Numba watches only a kernel's own file, and its cache outlives an upgrade. It files code
    # under this name, so code that was built with another version's helpers is never found.
    function.__qualname__ += f"_{_digest_of_kernels()}"
    compiled: Any = numba.njit(function, nogil=True, error_model="numpy")
    try:
        compiled._cache = _Cache(function)  # as `cache=True` sets Numba's own
    except RuntimeError:  # Numba has tried NUMBA_CACHE_DIR, __pycache__ and the user's cache
        _warn_once()
    return cast(Function, compiled)


class _Cache(FunctionCache):
    """Whatever is wrong with it costs a compilation, and never the fit."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        self._cache_file: Any = _CheckedFiles(self._cache_file)

    def load_overload(self, signature: object, context: object) -> object:
        # Numba's own method first loads all that the compiler knows, which takes a third as long
        # as importing scikit-learn. Compiled code needs only the allocator.
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except Exception:  # A file that was cut short fails in any way as it is unpickled.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: object, compiled: object) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception:
            _warn_once()


class _CheckedFiles:
    """Keeps each key beside its code.

    Two processes that save at once can take the same file for different types or processors.
    Numba's index then leads one of them to the other's code.
    """

    def __init__(self, files: Any) -> None:
        self._files, self.flush = files, files.flush

    def save(self, key: object, code: object) -> None:
        self._files.save(key, (key, code))

    def load(self, key: object) -> object:
        saved_key, code = self._files.load(key) or (None, None)
        return code if saved_key == key else None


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
