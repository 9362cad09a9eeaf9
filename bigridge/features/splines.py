"""Cubic B-splines, which stand for a number whose effect bends. They are flat past the knots."""

import numpy as np

from bigridge.features.tally import quantiles

FEWEST_VALUES = 5
_KNOTS, _DEGREE = 6, 3


def knots_of(values: np.ndarray, counts: np.ndarray) -> list[float]:
    """At quantiles of the rows, from a column's sorted values."""
    return quantiles(values, counts, _KNOTS).tolist()


def percentiles_of(values: np.ndarray, counts: np.ndarray) -> list[float]:
    """The middle value of each hundredth of the rows."""
    ends = counts.cumsum()
    return values[np.searchsorted(ends, (np.arange(100) + 0.5) / 100 * ends[-1])].tolist()


def spline_names(column: str, knots: list[float]) -> np.ndarray:
    return np.array([f"{column}:spline {k + 1}" for k in range(len(knots) + _DEGREE - 1)])


def spline_entries(numbers: np.ndarray, knots: list[float]) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each of the four splines that are not zero at a number, every row's place and value."""
    from scipy.interpolate import BSpline  # Loading it is slow.

    padded = np.pad(knots, _DEGREE, mode="edge")
    matrix = BSpline.design_matrix(np.clip(numbers, knots[0], knots[-1]), padded, _DEGREE)
    places, values = (x.reshape(-1, _DEGREE + 1).T for x in (matrix.indices, matrix.data))
    return list(zip(places, values, strict=True))
