"""The record of how far a fit can be from the exact one."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Convergence:
    """How a fit ended.

    Attributes:
        converged: Whether `tol` was met.
        error: The distance of the fitted values from the exact fit's, over the norm of the
            centred target, at its largest over targets and penalties. It is a bound wherever
            floating point can give one, and an estimate elsewhere (see docs/methods.md). For
            the lasso and the elastic net it is the duality gap over ‖y‖²/n. Other models say
            under `tol` what they measure.
        iterations: The most steps that any one solve took.
        passes: How many times this run read the matrix. Sweeps over the preconditioner's copy of
            the heavy columns are not counted.
    """

    converged: bool
    error: float
    iterations: int
    passes: int
