"""Least squares on copies of the rows, with noise of variance α/n added, tends to ridge at α."""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

import bigridge as br
from workflows.studies.copies import approach

ROWS, COLUMNS, ALPHA = 40, 15, 20.0


def study(figure: Figure) -> dict[str, ArrayLike]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROWS, COLUMNS))
    y = X @ rng.standard_normal(COLUMNS) + rng.standard_normal(ROWS)

    def add_noise(rows: np.ndarray) -> np.ndarray:
        return rng.normal(rows, np.sqrt(ALPHA / ROWS))

    return approach(figure, X, y, add_noise, br.Ridge(ALPHA))
