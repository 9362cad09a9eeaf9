"""Alternating ridge regressions for X ≈ ABᵀ converge to the soft-thresholded SVD, `LowRank`."""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

import bigridge as br

ROWS, COLUMNS, TRUE_RANK = 60, 40, 4
RANK, ALPHA, SWEEPS = 10, 20.0, 25


def study(figure: Figure) -> dict[str, ArrayLike]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROWS, TRUE_RANK)) @ rng.standard_normal((TRUE_RANK, COLUMNS))
    X += rng.standard_normal(X.shape)
    model = br.LowRank(RANK, alpha=ALPHA).fit(X)
    shrunk = model.singular_values_
    direct = model.transform(X) * (shrunk / (shrunk + ALPHA)) @ model.components_

    ridge = br.Ridge(ALPHA, fit_intercept=False, tol=1e-12)
    A, gaps = rng.standard_normal((ROWS, RANK)), []
    for _ in range(SWEEPS):
        B = ridge.fit(A, X).coef_
        A = ridge.fit(B, X.T).coef_
        gaps.append(np.linalg.norm(A @ B.T - direct) / np.linalg.norm(direct))

    left, right = figure.subplots(1, 2)
    places = np.arange(1, RANK + 1)
    left.plot(places, np.linalg.svdvals(X)[:RANK], "s", color="grey", label="X")
    left.plot(places, np.linalg.svdvals(direct)[:RANK], "o", ms=9, mfc="none", label="LowRank")
    left.plot(places, np.linalg.svdvals(A @ B.T)[:RANK], ".", label="alternating ridge")
    left.axhline(ALPHA, color="grey", linestyle="--", linewidth=1, label="α")
    left.set(xlabel="position", ylabel="singular value")
    left.legend()
    right.semilogy(np.arange(1, SWEEPS + 1), gaps, ".-", color="C1")
    right.set(xlabel="sweep", ylabel="relative distance from LowRank")
    return {"rank of the fit": model.rank_, f"relative distance after {SWEEPS} sweeps": gaps[-1]}
