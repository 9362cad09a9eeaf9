"""The parts of every report."""

from typing import Any

from bigridge.report.page import Section


def counted(count: int, unit: str) -> str:
    return f"{count:,} {unit}{'' if count == 1 else 's'}"


def convergence_cautions(model: Any) -> list[str]:
    if model.convergence_.converged:
        return []
    return [
        f"This fit did not converge: it stopped at an error of {model.convergence_.error:.2g}, "
        f"short of tol={model.tol:g}. Every figure below is approximate."
    ]


def distance_from(exact: str) -> str:
    """What the error of a ridge fit means."""
    return (
        f"how far the fitted values can be from {exact}, over the norm of the centred target: "
        "a bound where floating point can give one, and an estimate elsewhere"
    )


def closing_sections(model: Any, meaning_of_error: str, **more: object) -> list[Section]:
    """How the fit ended, and what it was asked for."""
    record = model.convergence_
    facts = {
        "converged": record.converged,
        "error": float(f"{record.error:.2g}"),
        "tolerance": model.tol,
        "iterations": record.iterations,
        "passes over the data": record.passes,
    }
    return [
        Section("Convergence", f"The error is {meaning_of_error}.", facts=facts | more),
        Section("Settings", facts=model.get_params(deep=False)),
    ]
