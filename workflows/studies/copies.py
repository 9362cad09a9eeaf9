"""What two studies share: least squares on many perturbed copies of the rows."""

from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

import bigridge as br

COPIES = (1, 4, 16, 64, 256, 1024)


def approach(
    figure: Figure,
    X: np.ndarray,
    y: np.ndarray,
    perturb: Callable[[np.ndarray], np.ndarray],
    limit: "br.Ridge | br.DropoutRidge",
) -> dict[str, ArrayLike]:
    """Draw how the coefficients approach those of the model `limit` as the copies grow."""
    target, plain = limit.fit(X, y).coef_, br.Ridge(0).fit(X, y).coef_
    coefs = [br.Ridge(0).fit(perturb(np.tile(X, (k, 1))), np.tile(y, k)).coef_ for k in COPIES]
    gaps = np.linalg.norm(np.array([plain, *coefs]) - target, axis=1) / np.linalg.norm(target)

    name, (left, right) = type(limit).__name__, figure.subplots(1, 2)
    left.loglog(COPIES, gaps[1:], "o-", label="least squares on the copies")
    left.loglog(COPIES, gaps[1] / np.sqrt(COPIES), "--", color="grey", label="1/√copies")
    left.set(xlabel="copies of the rows", ylabel=f"relative distance from {name}")
    left.legend()
    right.axline((0, 0), slope=1, color="grey", linewidth=1)
    right.plot(target, plain, "x", color="C1", label="on the rows as they are")
    right.plot(target, coefs[-1], "o", label=f"on {COPIES[-1]:,} copies")
    right.set(xlabel=f"coefficient of {name}", ylabel="coefficient of least squares")
    right.legend()
    return {"copies": COPIES, "relative distance": gaps[1:], "that of plain least squares": gaps[0]}
