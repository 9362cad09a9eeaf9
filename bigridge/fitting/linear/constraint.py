"""The constraint form: least squares subject to ‖β‖ ≤ r is ridge at the α where ‖β(α)‖ = r.

1/‖β(α)‖ rises and is nearly linear in α (Moré and Sorensen 1983), so Brent's method finds that α
in a handful of solves. The lasso's ‖β(α)‖₁ is itself piecewise linear.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

_WIDENING = 100
# The lasso selects more columns as α falls, so it must not overshoot by much.
_FRACTIONS, _L1_FRACTIONS = 0.01 ** np.arange(3), 0.5 ** np.arange(21)


def alpha_at_norm(
    radius: float,
    norm_at: Callable[[float], float],
    alphas: np.ndarray,
    norms: np.ndarray,
    tol: float,
    *,
    is_l1: bool = False,
) -> float:
    """`alphas` and `norms` are points already known, from which the search starts."""
    known = dict(zip(alphas.tolist(), norms.tolist(), strict=True))

    def excess(alpha: float) -> float:
        if alpha not in known:
            known[alpha] = norm_at(alpha)
        if is_l1:
            return known[alpha] / radius - 1
        return 1 - radius / known[alpha] if known[alpha] > 0 else -1.0

    # Least squares itself is the dearest solve, so it comes only after some smaller penalties.
    for alpha in (*(min(known) * (_L1_FRACTIONS if is_l1 else _FRACTIONS)).tolist(), 0.0):
        if excess(alpha) > 0:
            break
    else:
        return 0.0
    while excess(max(known)) > 0:
        excess(max(known) * _WIDENING or 1.0)
    high = min(alpha for alpha in known if excess(alpha) <= 0)
    low = max(alpha for alpha in known if alpha < high and excess(alpha) > 0)
    rtol = max(tol, 1e-14)
    return float(brentq(excess, low, high, xtol=rtol * high if is_l1 else 1e-300, rtol=rtol))
