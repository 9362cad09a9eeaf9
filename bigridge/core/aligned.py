"""Arrays that start on a cache line, so that no row of a tile or a table straddles two."""

import math

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    padded = np.zeros(nbytes + _CACHE_LINE, np.uint8)
    start = -padded.ctypes.data % _CACHE_LINE
    return padded[start : start + nbytes].view(dtype).reshape(shape)
