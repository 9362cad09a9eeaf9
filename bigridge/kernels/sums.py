"""Sums in twice the precision, so that the order of their terms does not show in the result."""

from numpy import ndarray

from bigridge.kernels.jit import kernel


@kernel
def add_columns(values: ndarray, sums: ndarray) -> None:
    """Add each column, but for NaN, to `sums[0]`, and its rounding errors to `sums[1]` (TwoSum)."""
    for j in range(values.shape[1]):
        total, error = sums[0, j], sums[1, j]
        for value in values[:, j]:
            if value == value:
                before, total = total, total + value
                added = total - before
                error += (before - (total - added)) + (value - added)
        sums[0, j], sums[1, j] = total, error
