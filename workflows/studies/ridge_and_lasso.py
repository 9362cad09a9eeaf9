"""Ridge shrinks the coefficients but keeps them all. The lasso zeroes them, the idle ones first."""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

import bigridge as br

ROWS = 100
BETA = np.array([3, -2, 1.5, 0, 0, 0, 0, 0, 0, 0])
LASSO_ALPHAS = np.geomspace(4, 0.002, 30)
RIDGE_ALPHAS = np.geomspace(20_000, 0.5, 30)


def study(figure: Figure) -> dict[str, ArrayLike]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROWS, BETA.size)) + 0.5 * rng.standard_normal((ROWS, 1))
    y = X @ BETA + 2 * rng.standard_normal(ROWS)
    ridge = br.ridge_path(X, y, RIDGE_ALPHAS)
    lasso = br.enet_path(X, y, LASSO_ALPHAS, l1_ratio=1)

    axes = figure.subplots(1, 2, sharey=True)
    for ax, title, path in zip(axes, ("Ridge", "Lasso"), (ridge, lasso), strict=True):
        idle = ax.semilogx(path.alphas, path.coefs[:, BETA == 0], color="C1", linewidth=1)
        real = ax.semilogx(path.alphas, path.coefs[:, BETA != 0], color="C0")
        ax.set(title=title, xlabel="penalty α")
    axes[0].set_ylabel("coefficient")
    axes[0].legend([real[0], idle[0]], ["column with an effect", "idle column"])
    exactly_right = ((lasso.coefs != 0) == (BETA != 0)).all(axis=1)
    return {
        "ridge's fewest columns": np.count_nonzero(ridge.coefs, axis=1).min(),
        "the lasso's fewest columns": np.count_nonzero(lasso.coefs, axis=1).min(),
        "alphas at which it keeps just the true three": lasso.alphas[exactly_right],
    }
