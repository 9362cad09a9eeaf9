"""The parts of every report."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from bigridge.report.names import Phrase, marked
from bigridge.report.page import Answer, Check, Level, Panel, Section

SETTING = "Which setting, and why?"
GIVEN = "It was given or left at its default, and no other was tried."
UNRECORDED = "as the model has no such record"
_LONGEST_NAME, _LONGEST_PATH = 40, 24


class Score(NamedTuple):
    """How well a model does on some data."""

    answer: Answer
    gain: float | None = None  # the share of the baseline's error that the model avoids
    is_held_out: bool = True
    rows: str = "held-out data"  # what was scored, as the verdict calls it


class Draft(NamedTuple):
    """What a model says of itself. Any data to score it on adds to this."""

    kind: str
    title: str
    summary: str
    score: Score
    setting: Answer
    checks: Sequence[Check]
    sections: Sequence[Section]
    details: Sequence[Panel]
    if_poor: str = ""  # the likely cause of a score that is near the baseline's, and what to do


def counted(count: int, unit: str, units: str = "") -> str:
    return f"{count:,} {unit if count == 1 else units or f'{unit}s'}"


def listed(items: Iterable[str], word: str = "and") -> str:
    *others, last = items
    return f"{', '.join(others)} {word} {last}" if others else last


def short(name: object) -> str:
    return name if isinstance(name, Phrase) else marked(name, _LONGEST_NAME)


def quoted(name: object) -> str:
    return name if isinstance(name, Phrase) else f"“{short(name)}”"


def listed_names(names: Sequence[object], word: str = "and") -> str:
    """In quotes if the commas and words between them could be taken for part of one."""
    own = [str(name) for name in names if not isinstance(name, Phrase)]
    is_unclear = len(names) > 1 and any(re.search(r"[\s,،、，]", name) for name in own)
    return listed(map(quoted if is_unclear else short, names), word)


def source_name(source: str) -> str:
    """A long path is known by its end."""
    if len(source) > _LONGEST_PATH and "/" in source[1:-1]:
        source = "…/" + source.rstrip("/").rpartition("/")[2]
    return short(source)


def percent(share: float) -> str:
    """With enough digits to tell it from none and from all."""
    nearest = min(abs(share), abs(1 - share))
    if 0 < nearest < 0.0005:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{share:.{int(0 < nearest < 0.05)}%}"


def selects(model: Any) -> bool:
    """Whether the penalty has an ℓ1 part."""
    return getattr(model, "l1_ratio", 0) > 0


def convergence_check(model: Any) -> Check:
    if model.convergence_.converged:
        return Check(Level.GOOD, "The solver converged.")
    return Check(
        Level.BAD,
        f"This fit did not converge: it stopped at an error of {model.convergence_.error:.2g}, "
        f"short of tol={model.tol:g}. Every figure here is approximate.",
    )


def distance_from(exact: str) -> str:
    """What the error of a ridge fit means."""
    return (
        f"how far the fitted values can be from {exact}, over the norm of the centred target: "
        "a bound where floating point can give one, and an estimate elsewhere"
    )


def convergence_panel(model: Any, meaning_of_error: str, **more: object) -> Panel:
    record = model.convergence_
    facts = {
        "converged": record.converged,
        "error": float(f"{record.error:.2g}"),
        "tolerance": model.tol,
        "iterations": record.iterations,
        "passes over the data": record.passes,
    }
    return Panel("Convergence", facts | more, f"The error is {meaning_of_error}.")
