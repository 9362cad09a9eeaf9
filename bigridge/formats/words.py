"""Words of a text file as numbers, and as they appear in a message."""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from bigridge.core.block import describe_not_finite
from bigridge.core.errors import DataError
from bigridge.kernels.words import Packed

LONGEST_QUOTE = 40


class NotANumberError(Exception):
    """For a format's reader to explain."""

    def __init__(self, position: int, word: bytes) -> None:
        self.position, self.word = position, word


def read_numbers(packed: Packed, dtype: np.dtype, place_of: Callable[[int], str]) -> np.ndarray:
    """The nearest finite number to each word. `place_of` gives the file and line of the kth."""
    buffers = [None, pa.py_buffer(packed.offsets), pa.py_buffer(packed.text)]
    words = pa.Array.from_buffers(pa.binary(), packed.offsets.size - 1, buffers)
    exact = _as_floats(words)
    if exact is None:
        # Arrow does not say which word it refused.
        bad = bisect_left(range(len(words)), True, key=lambda k: _as_floats(words[: k + 1]) is None)
        raise NotANumberError(bad, words[bad].as_py())
    with np.errstate(over="ignore"):
        numbers = exact.astype(dtype)
    if not np.isfinite(numbers).all():
        bad = int(np.isfinite(numbers).argmin())
        place, word = place_of(bad), quoted(words[bad].as_py())
        if np.isfinite(exact[bad]):
            raise DataError(
                f"{place}: {word} is too large for float32.\n"
                'Pass dtype="float64" (--dtype float64).'
            )
        raise DataError(f"{place}, at {word}: {describe_not_finite(exact[bad])}")
    return numbers


def _as_floats(words: pa.Array) -> np.ndarray | None:
    try:
        # Arrow's own pool holds on to what it frees, beyond the reach of the memory budget.
        return words.cast(pa.float64(), memory_pool=pa.system_memory_pool()).to_numpy()
    except pa.ArrowInvalid:
        return None


def quoted(word: bytes) -> str:
    """Short, and with invisible characters spelled out."""
    shown = repr(word[:LONGEST_QUOTE].decode(errors="replace"))[1:-1]
    return f'"{shown}..."' if len(word) > LONGEST_QUOTE else f'"{shown}"'
