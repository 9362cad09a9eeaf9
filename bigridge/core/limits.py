"""The largest input that bigridge accepts, and other limits that users are told of."""

import numpy as np

from bigridge.core.errors import DataError

MAX_ROWS = 2**31 - 1  # positions are stored as int32
MAX_COLUMNS = 2**30
MAX_LINE_BYTES = 2**28
MAX_VALUE = 1e40  # a squared gradient multiplies six such numbers
FEWEST_TO_NAME = 5  # rows. A report names no level or word that fewer have.


def check_shape(shape: tuple[int, int], name: str) -> None:
    """Refuse a matrix that is empty or past the limits."""
    for size, limit, unit in zip(shape, (MAX_ROWS, MAX_COLUMNS), ("rows", "columns"), strict=True):
        if size < 1:
            raise DataError(f"{name} has no {unit}.")
        if size > limit:
            raise DataError(f"{name} has {size:,} {unit}, past the limit of {limit:,}.")


def check_scale(largest: float, name: str) -> None:
    """Refuse values whose products would overflow or vanish in float64, given the largest."""
    if not largest <= MAX_VALUE or 0 < largest < 1 / MAX_VALUE:
        raise DataError(
            f"{name}: the values are too {'small' if largest < 1 else 'large'} to compute with, as "
            f"their size is outside {1 / MAX_VALUE:g} to {MAX_VALUE:g}.\nRescale them."
        )


NO_EXPOSURE = "A row that was never at risk says nothing about rates, so remove it."


def check_exposure(exposure: np.ndarray, name: str) -> None:
    if not (is_valid := np.isfinite(exposure) & (exposure > 0)).all():
        row = is_valid.argmin()
        raise DataError(f"{name}, row {row}: {exposure[row]:g} is not above 0.\n{NO_EXPOSURE}")
