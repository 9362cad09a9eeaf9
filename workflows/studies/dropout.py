"""Least squares under sampled dropout masks tends to the closed form, `DropoutRidge`."""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

import bigridge as br
from workflows.studies.copies import approach

ROWS, COLUMNS, RATE = 80, 30, 0.5


def study(figure: Figure) -> dict[str, ArrayLike]:
    rng = np.random.default_rng(0)
    # Columns of unequal size and mean, on which dropout and plain ridge differ.
    X = rng.normal(rng.uniform(0, 1, COLUMNS), rng.uniform(0.5, 2, COLUMNS), (ROWS, COLUMNS))
    y = X @ rng.standard_normal(COLUMNS) + rng.standard_normal(ROWS)

    def drop(rows: np.ndarray) -> np.ndarray:
        return rows * (rng.random(rows.shape) >= RATE) / (1 - RATE)

    return approach(figure, X, y, drop, br.DropoutRidge(RATE))
