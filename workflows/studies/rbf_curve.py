"""With an RBF kernel, ridge recovers the curve t + t·cos(6t) from noisy points."""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

import bigridge as br

POINTS, NOISE, BANDWIDTH, ALPHA = 200, 0.8, 0.2, 0.3


def curve(t: np.ndarray) -> np.ndarray:
    return (t + t * np.cos(6 * t)).ravel()


def study(figure: Figure) -> dict[str, ArrayLike]:
    rng = np.random.default_rng(0)
    t, grid = rng.uniform(0, 3, (POINTS, 1)), np.linspace(0, 3, 300)[:, None]
    y = curve(t) + NOISE * rng.standard_normal(POINTS)
    bent = br.KernelRidge(ALPHA, gamma=1 / (2 * BANDWIDTH**2)).fit(t, y).predict(grid)
    straight = br.Ridge(ALPHA).fit(t, y).predict(grid)

    ax = figure.subplots()
    ax.plot(t, y, ".", color="silver")
    ax.plot(grid, curve(grid), "k--", label="t + t·cos(6t)")
    ax.plot(grid, bent, label="KernelRidge")
    ax.plot(grid, straight, label="Ridge")
    ax.set(xlabel="t", ylabel="y")
    ax.legend()
    return {
        "RMS distance from the curve, KernelRidge": np.sqrt(np.mean((bent - curve(grid)) ** 2)),
        "RMS distance from the curve, Ridge": np.sqrt(np.mean((straight - curve(grid)) ** 2)),
    }
